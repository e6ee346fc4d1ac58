/* One KServe inference, from a decoded request to its reply, on any transport. */
#pragma once

#include "common/rpc/encode.h"
#include "proto/kserve/inference.pb-c.h"
#include "server/runtime/execution/pipeline.h"

/* What an inference needs of its transport. */
typedef struct grun_kserve_transport {
    grun_runtime *runtime;
    grun_principal principal;
    grun_caller caller;
    grun_outgoing *outgoing; /* receives all that the reply points to */
    /* NULL, or a tensor for each input, read by the transport. One that is a handle has none. */
    const grun_tensor *inputs;
    const grun_pipeline *pipeline; /* if set, runs in place of the request's model */
    /* It is given the caller's `context`. */
    grun_status (*send)(void *context, Inference__InferResponse *reply, grun_error *err);
} grun_kserve_transport;

/* Runs the request and sends the reply. A failure, of `send` too, neither keeps nor releases any
 * handle. See grun_kserve_read() for what the inputs must be. */
GRUN_MUST_CHECK grun_status grun_kserve_infer(const grun_kserve_transport *transport,
                                              const Inference__InferRequest *request,
                                              grun_error *err);
