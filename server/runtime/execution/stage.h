/* Running one planned stage. */
#pragma once

#include "server/compile/planning/plan.h"
#include "server/runtime/run.h"

/* Reads the stage's imports from `slots`, and stores its exports there. `*memory` is for its
 * intermediate values: it starts as NULL, grows as needed, and is the caller's to unref. */
GRUN_MUST_CHECK grun_status grun_stage_run(const grun_stage *stage, const grun_plan *plan,
                                           const grun_run *run, grun_tensor *slots,
                                           grun_buffer **memory, grun_error *err);
