/* Finding the caches of a decoder, which can grow in place (kernels/array/room.h). */
#pragma once

#include "server/compile/planning/sketch.h"

/* Marks the feeds that grow, and the locals that they grow into, in a program that has its stages.
 */
GRUN_MUST_CHECK grun_status grun_program_find_growths(grun_program *program, grun_arena *arena,
                                                      grun_error *err);

/* Whether a feed grows into the local, which will only be kept. */
static inline bool grun_may_have_room(const grun_occasion *occasion, int local)
{
    size_t growth = occasion->stage->locals[local].growth;
    return growth && occasion->keeps && occasion->keeps[growth - 1];
}

/* Gives room to each such local that attention reads, and nothing else does. The sketch has the
 * stage's locals. */
GRUN_MUST_CHECK grun_status grun_sketch_leave_room(const grun_sketch *sketch,
                                                   const grun_occasion *occasion, grun_error *err);
