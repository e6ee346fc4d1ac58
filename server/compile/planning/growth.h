/* Finding the caches of a decoder, which can grow in place (kernels/array/room.h). */
#pragma once

#include "server/compile/planning/sketch.h"

/* Fills in the growths of a program that has its stages, and marks their locals. */
GRUN_MUST_CHECK grun_status grun_program_find_growths(grun_program *program, grun_arena *arena,
                                                      grun_error *err);

/* Gives room to the result of each growth that attention reads, and nothing else does. The sketch
 * has the stage's locals. */
GRUN_MUST_CHECK grun_status grun_sketch_leave_room(const grun_sketch *sketch,
                                                   const grun_stage *stage, grun_error *err);
