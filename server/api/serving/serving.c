/* The handlers of TensorFlow Serving's gRPC methods. */
#include "server/api/serving/serving.h"

#include <string.h>

#include "server/api/run_options.h"
#include "server/api/serving/examples.h"
#include "server/api/serving/tensors.h"

#define METADATA_FIELD "signature_def"

static grun_runtime *runtime_of(const grun_call *call)
{
    return ((const grun_serving *)call->context)->runtime;
}

static grun_status find_model(grun_call *call, const Tensorflow__Serving__ModelSpec *message,
                              grun_serving_model *out, grun_error *err)
{
    grun_model_spec spec;
    GRUN_TRY(grun_serving_spec_read(message, &spec, err));
    return grun_serving_find(runtime_of(call), &spec, &call->outgoing.arena, out, err);
}

static grun_status predict(grun_call *call, const void *message, grun_error *err)
{
    const Tensorflow__Serving__PredictRequest *request = message;
    grun_serving_model model;
    const grun_model_signature *signature;
    grun_run run = grun_run_for(call->principal, grun_caller_of(call));
    GRUN_TRY(find_model(call, request->model_spec, &model, err));
    GRUN_TRY(grun_serving_predict_read(&model, request, &run, &signature, err));
    grun_serving_outputs outputs;
    GRUN_TRY(grun_serving_predict(&model, signature, &run, &outputs, err));

    Tensorflow__Serving__PredictResponse reply = TENSORFLOW__SERVING__PREDICT_RESPONSE__INIT;
    reply.n_outputs = outputs.count;
    bool as_content = ((const grun_serving *)call->context)->predicts_content;
    GRUN_TRY(grun_serving_outputs_write(call, &outputs, as_content, &reply.outputs, err));
    GRUN_TRY(grun_serving_spec_write(&model, signature, &reply.model_spec, err));
    return grun_call_send(call, &reply.base, err);
}

/* ---- Examples */

static grun_status multi_inference(grun_call *call, const void *message, grun_error *err)
{
    Tensorflow__Serving__MultiInferenceResponse reply;
    grun_run run = grun_run_for(call->principal, grun_caller_of(call));
    GRUN_TRY(
        grun_serving_infer(runtime_of(call), message, &run, &call->outgoing.arena, &reply, err));
    return grun_call_send(call, &reply.base, err);
}

static grun_status infer_one(grun_call *call, const Tensorflow__Serving__ExamplesRequest *request,
                             char *method, const Tensorflow__Serving__InferenceResult **out,
                             grun_error *err)
{
    grun_serving_model model;
    grun_run run = grun_run_for(call->principal, grun_caller_of(call));
    GRUN_TRY(find_model(call, request->model_spec, &model, err));
    return grun_serving_infer_one(&model, request, method, &run, out, err);
}

static grun_status classify(grun_call *call, const void *message, grun_error *err)
{
    const Tensorflow__Serving__InferenceResult *result;
    GRUN_TRY(infer_one(call, message, GRUN_SERVING_CLASSIFY, &result, err));
    Tensorflow__Serving__ClassificationResponse reply =
        TENSORFLOW__SERVING__CLASSIFICATION_RESPONSE__INIT;
    reply.result = result->classification_result;
    reply.model_spec = result->model_spec;
    return grun_call_send(call, &reply.base, err);
}

static grun_status regress(grun_call *call, const void *message, grun_error *err)
{
    const Tensorflow__Serving__InferenceResult *result;
    GRUN_TRY(infer_one(call, message, GRUN_SERVING_REGRESS, &result, err));
    Tensorflow__Serving__RegressionResponse reply = TENSORFLOW__SERVING__REGRESSION_RESPONSE__INIT;
    reply.result = result->regression_result;
    reply.model_spec = result->model_spec;
    return grun_call_send(call, &reply.base, err);
}

/* ---- Descriptions */

static grun_status get_model_metadata(grun_call *call, const void *message, grun_error *err)
{
    const Tensorflow__Serving__GetModelMetadataRequest *request = message;
    if (!request->n_metadata_field)
        return grun_invalid(err, "metadata_field must list \"" METADATA_FIELD "\"");
    for (size_t i = 0; i < request->n_metadata_field; i++)
        if (strcmp(request->metadata_field[i], METADATA_FIELD) != 0)
            return grun_invalid(err, "metadata_field \"%.100s\" is not \"" METADATA_FIELD "\"",
                                request->metadata_field[i]);
    grun_serving_model model;
    Tensorflow__Serving__SignatureDefMap signatures;
    GRUN_TRY(find_model(call, request->model_spec, &model, err));
    GRUN_TRY(grun_serving_metadata(&model, &signatures, err));

    Tensorflow__Serving__GetModelMetadataResponse__Any any =
        TENSORFLOW__SERVING__GET_MODEL_METADATA_RESPONSE__ANY__INIT;
    any.type_url = "type.googleapis.com/tensorflow.serving.SignatureDefMap";
    any.value = &signatures;
    Tensorflow__Serving__GetModelMetadataResponse__Entry entry =
        TENSORFLOW__SERVING__GET_MODEL_METADATA_RESPONSE__ENTRY__INIT;
    entry.key = METADATA_FIELD;
    entry.value = &any;
    Tensorflow__Serving__GetModelMetadataResponse__Entry *entries[] = { &entry };
    Tensorflow__Serving__GetModelMetadataResponse reply =
        TENSORFLOW__SERVING__GET_MODEL_METADATA_RESPONSE__INIT;
    reply.metadata = entries;
    reply.n_metadata = GRUN_COUNT(entries);
    GRUN_TRY(grun_serving_spec_write(&model, NULL, &reply.model_spec, err));
    return grun_call_send(call, &reply.base, err);
}

static grun_status get_model_status(grun_call *call, const void *message, grun_error *err)
{
    const Tensorflow__Serving__GetModelStatusRequest *request = message;
    grun_model_spec spec;
    Tensorflow__Serving__GetModelStatusResponse reply;
    GRUN_TRY(grun_serving_spec_read(request->model_spec, &spec, err));
    GRUN_TRY(grun_serving_status(runtime_of(call), &spec, &call->outgoing.arena, &reply, err));
    return grun_call_send(call, &reply.base, err);
}

/* ---- Reloading the config */

static grun_status reload_config(grun_call *call, const void *message, grun_error *err)
{
    const Tensorflow__Serving__ReloadConfigRequest *request = message;
    const grun_serving *serving = call->context;
    grun_call_slow(call);
    GRUN_SCOPED(grun_catalog) catalog = { 0 };
    grun_arena_merge(&catalog.arena, &call->outgoing.arena); /* which holds the request */
    if (grun_catalog_add_config(&catalog, request->config, err) != GRUN_OK)
        return grun_error_prefix(err, "config");
    GRUN_TRY(grun_watcher_reconfigure(serving->watcher, &catalog, &call->stop, err));

    Tensorflow__Serving__StatusProto ok = TENSORFLOW__SERVING__STATUS_PROTO__INIT;
    Tensorflow__Serving__ReloadConfigResponse reply =
        TENSORFLOW__SERVING__RELOAD_CONFIG_RESPONSE__INIT;
    reply.status = &ok;
    return grun_call_send(call, &reply.base, err);
}

/* ---- SessionRun */

static grun_status session_run(grun_call *call, const void *message, grun_error *err)
{
    const Tensorflow__Serving__SessionRunRequest *request = message;
    grun_serving_model model;
    const grun_model_signature *signature;
    grun_run run = grun_run_for(call->principal, grun_caller_of(call));
    GRUN_TRY(find_model(call, request->model_spec, &model, err));
    GRUN_TRY(grun_serving_session_run_read(&model, request, &run, &signature, err));

    grun_stop stop = grun_tf_run_stop(request->options, 0, &call->stop);
    run.stop = &stop;
    GRUN_SCOPED(grun_trace) trace = { 0 };
    if (request->options && request->options->trace_level)
        run.trace = &trace;
    grun_serving_outputs outputs;
    GRUN_TRY(grun_serving_run(&model, &run, &outputs, err));

    Tensorflow__Serving__SessionRunResponse reply = TENSORFLOW__SERVING__SESSION_RUN_RESPONSE__INIT;
    outputs.names = (const char *const *)request->fetch;
    outputs.count = reply.n_tensor = request->n_fetch;
    GRUN_TRY(grun_serving_outputs_write(call, &outputs, false, &reply.tensor, err));
    GRUN_TRY(grun_serving_spec_write(&model, signature, &reply.model_spec, err));
    if (run.trace) {
        grun_call_slow(call);
        GRUN_TRY(grun_tf_run_metadata(&trace, model.arena, &reply.metadata, err));
    }
    return grun_call_send(call, &reply.base, err);
}

/* ---- The services */

#define REQUEST(name) &tensorflow__serving__##name##_request__descriptor

grun_service grun_serving_prediction_service(grun_serving *serving)
{
    static const grun_method methods[] = {
        { "Predict", REQUEST(predict), predict, GRUN_FOR_CALLERS },
        { "Classify", REQUEST(examples), classify, GRUN_FOR_CALLERS },
        { "Regress", REQUEST(examples), regress, GRUN_FOR_CALLERS },
        { "MultiInference", REQUEST(multi_inference), multi_inference, GRUN_FOR_CALLERS },
        { "GetModelMetadata", REQUEST(get_model_metadata), get_model_metadata, GRUN_FOR_CALLERS },
    };
    return (grun_service){ "tensorflow.serving.PredictionService", methods, GRUN_COUNT(methods),
                           serving };
}

grun_service grun_serving_model_service(grun_serving *serving)
{
    static const grun_method methods[] = {
        { "GetModelStatus", REQUEST(get_model_status), get_model_status, GRUN_FOR_CALLERS },
        { "HandleReloadConfigRequest", REQUEST(reload_config), reload_config, GRUN_FOR_ADMINS },
    };
    return (grun_service){ "tensorflow.serving.ModelService", methods, GRUN_COUNT(methods),
                           serving };
}

grun_service grun_serving_session_service(grun_serving *serving)
{
    static const grun_method method = { "SessionRun", REQUEST(session_run), session_run,
                                        GRUN_FOR_CALLERS };
    return (grun_service){ "tensorflow.serving.SessionService", &method, 1, serving };
}
