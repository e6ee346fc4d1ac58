/* Running a program. */
#pragma once

#include "server/compile/planning/program.h"
#include "server/runtime/run.h"

/* Stores one result for each fetch of the run that the program was compiled for, or nothing if it
 * fails. Sets `*unplannable` if the fault was in the shapes, and came to light before their stage
 * ran. */
GRUN_MUST_CHECK grun_status grun_execute(const grun_program *program, const grun_run *run,
                                         const grun_host *host, grun_tensor *results,
                                         bool *unplannable, grun_error *err);
