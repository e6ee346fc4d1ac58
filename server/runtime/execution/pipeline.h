/* One run that spans several models, later steps fed by earlier ones. */
#pragma once

#include "server/runtime/run.h"
#include "server/runtime/runtime.h"

#define GRUN_MAX_PIPELINE_STEPS 64

typedef struct grun_link {
    const char *name;   /* of the tensor to feed, in the step's own graph */
    const char *source; /* "STEP/TENSOR", of an earlier step */
} grun_link;

/* Text that does not apply is empty. */
typedef struct grun_pipeline_step {
    const char *name;
    const char *model, *version; /* as for grun_model_spec_of() */
    const char *session;         /* an id, in place of those two */
    const char *signature;       /* whose aliases come before the default signature's */
    const grun_link *links;
    size_t link_count;
} grun_pipeline_step;

typedef struct grun_pipeline {
    const grun_pipeline_step *steps;
    size_t count;
} grun_pipeline;

/* Refuses a number of steps that is out of bounds. */
GRUN_MUST_CHECK grun_status grun_pipeline_check_size(size_t count, grun_error *err);

/* As grun_session_run(), with each feed and fetch spelt "STEP/TENSOR". Finds every step's model
 * before any runs, and then runs those that the fetches need, in order. An error names its step. */
GRUN_MUST_CHECK grun_status grun_pipeline_run(grun_runtime *runtime, grun_principal principal,
                                              const grun_pipeline *pipeline, const grun_run *run,
                                              grun_tensor *results, grun_error *err);
