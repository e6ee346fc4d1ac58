/* Running a served model by TensorFlow Serving's rules, whatever the transport.
 *
 *     GRUN_TRY(grun_serving_find(runtime, &spec, arena, &model, err));
 *     GRUN_TRY(grun_serving_signature(&model, "", &signature, err));
 *     GRUN_TRY(grun_serving_predict(&model, signature, &run, &outputs, err));
 */
#pragma once

#include "server/graph/signatures.h"
#include "server/runtime/served.h"
#include "server/runtime/session.h"

/* One request's hold on a version. It, and all that is made from it, lasts as long as `arena`. */
typedef struct grun_serving_model {
    const char *name; /* borrowed from the spec */
    int64_t version;
    grun_session *session;
    const grun_signatures *signatures; /* never NULL, but may be empty */
    grun_arena *arena;
} grun_serving_model;

/* Borrows the name and the session. */
grun_serving_model grun_serving_model_of(const char *name, int64_t version, grun_session *session,
                                         grun_arena *arena);

/* What is not available is GRUN_NOT_FOUND or, if a label asked for it, GRUN_INVALID_ARGUMENT. */
GRUN_MUST_CHECK grun_status grun_serving_find(grun_runtime *runtime, const grun_model_spec *spec,
                                              grun_arena *arena, grun_serving_model *out,
                                              grun_error *err);

/* An empty name means the default signature. An unknown one is GRUN_FAILED_PRECONDITION. */
GRUN_MUST_CHECK grun_status grun_serving_signature(const grun_serving_model *model,
                                                   const char *name,
                                                   const grun_model_signature **out,
                                                   grun_error *err);

static inline const char *grun_serving_method(const grun_model_signature *signature)
{
    return signature->method ? signature->method : "tensorflow/serving/predict";
}

/* NULL if that side of the signature has no such alias. */
const grun_port *grun_serving_port(const grun_model_signature *signature, grun_side side,
                                   const char *alias);

/* The name by which a run reaches an alias. An unknown one is GRUN_INVALID_ARGUMENT. */
GRUN_MUST_CHECK grun_status grun_serving_spell(const grun_serving_model *model,
                                               const grun_model_signature *signature,
                                               grun_side side, const char *alias, const char **out,
                                               grun_error *err);

/* The arena clears the values. */
typedef struct grun_serving_outputs {
    const char *const *names;
    grun_tensor *values;
    size_t count;
} grun_serving_outputs;

/* Runs with no signature: the names are the graph's. A TensorFlow graph takes feeds of any shape
 * that its ops accept. */
GRUN_MUST_CHECK grun_status grun_serving_run(const grun_serving_model *model, const grun_run *run,
                                             grun_serving_outputs *out, grun_error *err);

/* The feeds are the signature's inputs, by alias, less any that have defaults. Each fetch is the
 * alias of an output or the name of any tensor, and no fetches mean all of the outputs. */
GRUN_MUST_CHECK grun_status grun_serving_predict(const grun_serving_model *model,
                                                 const grun_model_signature *signature,
                                                 const grun_run *run, grun_serving_outputs *out,
                                                 grun_error *err);
