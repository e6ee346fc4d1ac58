/* TensorFlow Serving's descriptions of a model, whatever the transport. */
#pragma once

#include "proto/tensorflow/serving.pb-c.h"
#include "server/api/serving/model.h"

/* Borrows from the message. Refuses NULL, an empty name and a negative version. */
GRUN_MUST_CHECK grun_status grun_serving_spec_read(const Tensorflow__Serving__ModelSpec *message,
                                                   grun_model_spec *out, grun_error *err);

/* Says what answered a request. `signature` may be NULL. */
GRUN_MUST_CHECK grun_status grun_serving_spec_write(const grun_serving_model *model,
                                                    const grun_model_signature *signature,
                                                    Tensorflow__Serving__ModelSpec **out,
                                                    grun_error *err);

/* The model's signatures. Every message field within them is set. */
GRUN_MUST_CHECK grun_status grun_serving_metadata(const grun_serving_model *model,
                                                  Tensorflow__Serving__SignatureDefMap *out,
                                                  grun_error *err);

/* The version that `spec` numbers or labels, or else all of them, newest first. Every message field
 * is set, and lasts as long as `arena`. */
GRUN_MUST_CHECK grun_status grun_serving_status(grun_runtime *runtime, const grun_model_spec *spec,
                                                grun_arena *arena,
                                                Tensorflow__Serving__GetModelStatusResponse *out,
                                                grun_error *err);
