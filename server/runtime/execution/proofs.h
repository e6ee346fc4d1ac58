/* Remembers, for each program, the shapes for which it treats rows apart. Thread-safe. */
#pragma once

#include "server/compile/planning/program.h"
#include "server/runtime/run.h"

/* Adds all but the first dimension of each feed to a key. */
GRUN_MUST_CHECK grun_status grun_trailing_key(const grun_run *run, grun_bytes *key,
                                              grun_error *err);

/* As grun_prove_rowwise(), for the run's feeds. */
GRUN_MUST_CHECK grun_status grun_program_check_rows(const grun_program *program,
                                                    const grun_run *run, int64_t rows,
                                                    grun_error *err);

/* Refuses a run whose parts might get other results than they would alone. */
GRUN_MUST_CHECK grun_status grun_program_check_parts(const grun_program *program,
                                                     const grun_run *run, grun_error *err);
