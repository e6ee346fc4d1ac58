/* The named tensors of TensorFlow Serving's gRPC requests and replies. */
#pragma once

#include "server/api/grpc/service.h"
#include "server/api/serving/messages.h"

/* These give `run` its feeds and fetches, which last as long as the model's arena and the request.
 * The first is for grun_serving_predict(). The second is for grun_serving_run(): its targets follow
 * its fetches, and its signature is NULL unless the request uses aliases. */
GRUN_MUST_CHECK grun_status grun_serving_predict_read(
    const grun_serving_model *model, const Tensorflow__Serving__PredictRequest *request,
    grun_run *run, const grun_model_signature **out, grun_error *err);
GRUN_MUST_CHECK grun_status grun_serving_session_run_read(
    const grun_serving_model *model, const Tensorflow__Serving__SessionRunRequest *request,
    grun_run *run, const grun_model_signature **out, grun_error *err);

/* Puts the elements in the `*_val` lists or, unless they are strings, in `tensor_content`. */
GRUN_MUST_CHECK grun_status grun_serving_outputs_write(grun_call *call,
                                                       const grun_serving_outputs *outputs,
                                                       bool as_content,
                                                       Tensorflow__NamedTensorProto ***out,
                                                       grun_error *err);
