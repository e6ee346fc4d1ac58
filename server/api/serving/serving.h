/* TensorFlow Serving's gRPC services, over the runtime's served models. */
#pragma once

#include "server/api/grpc/service.h"
#include "server/api/models/watcher.h"

/* Must outlive the services. */
typedef struct grun_serving {
    grun_runtime *runtime;
    grun_watcher *watcher;
    bool predicts_content; /* Predict replies in `tensor_content`, and not in the typed lists */
} grun_serving;

grun_service grun_serving_prediction_service(grun_serving *serving);
grun_service grun_serving_model_service(grun_serving *serving);
grun_service grun_serving_session_service(grun_serving *serving);
