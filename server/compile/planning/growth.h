/* Finding the caches of a decoder. */
#pragma once

#include "server/compile/planning/program.h"

/* Fills in the growths of a program that has its stages, and marks their locals. */
GRUN_MUST_CHECK grun_status grun_program_find_growths(grun_program *program, grun_arena *arena,
                                                      grun_error *err);
