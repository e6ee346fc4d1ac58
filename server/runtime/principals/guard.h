/* What keeps a served model's state from those who only call it. */
#pragma once

#include "server/runtime/run.h"

/* Lowers another run of the same model. The IR points into `arena`. */
typedef grun_status grun_relower(void *context, const grun_run *run, grun_arena *arena,
                                 grun_ir **out, grun_error *err);

typedef struct grun_guarded_model {
    const char *name;
    const grun_graph *graph; /* which is never extended */
    grun_relower *lower;
    void *context;
} grun_guarded_model;

bool grun_ir_may_write(const grun_ir *ir);

/* GRUN_PERMISSION_DENIED if `ir`, the run's, could write state, unless the run feeds exactly the
 * inputs of a signature and makes no write that the signature does not. The answer depends on
 * nothing but grun_run_key(). */
GRUN_MUST_CHECK grun_status grun_guard_writes(const grun_guarded_model *model, const grun_run *run,
                                              const grun_ir *ir, grun_error *err);

/* GRUN_PERMISSION_DENIED if a value is a way to state: a resource, a dataset, or a list that holds
 * one. Values that a partial run carries between its steps are no caller's, and so pass. */
GRUN_MUST_CHECK grun_status grun_guard_feeds(const grun_run *run, grun_error *err);
GRUN_MUST_CHECK grun_status grun_guard_results(const grun_run *run, const grun_tensor *results,
                                               grun_error *err);
