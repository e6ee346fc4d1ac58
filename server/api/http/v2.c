/* KServe's HTTP routes, and the handlers of those that describe the server and its models. */
#include "server/api/http/v2.h"

#include <string.h>

#include "server/api/kserve/models.h"
#include "server/runtime/replica.h"

#define VERSIONS "/versions/"

Inference__ModelRequest grun_v2_model(grun_exchange *exchange)
{
    Inference__ModelRequest model = INFERENCE__MODEL_REQUEST__INIT;
    model.name = exchange->subject;
    char *versions = strstr(model.name, VERSIONS);
    if (versions) {
        *versions = '\0';
        model.version = versions + strlen(VERSIONS);
    }
    return model;
}

static void put_dims(grun_json_writer *out, const char *key, const int64_t *dims, size_t rank)
{
    grun_json_put_key(out, key);
    grun_json_put(out, "[");
    for (size_t i = 0; i < rank; i++) {
        grun_json_separate(out);
        grun_json_put_integer(out, dims[i]);
    }
    grun_json_put(out, "]");
}

static void open_named(grun_json_writer *out, const char *name)
{
    grun_json_separate(out);
    grun_json_put(out, "{");
    grun_json_put_member(out, "name", name);
}

void grun_v2_open_tensor(grun_json_writer *out, const char *name, const char *datatype,
                         const int64_t *dims, size_t rank)
{
    open_named(out, name);
    grun_json_put_member(out, "datatype", datatype);
    put_dims(out, "shape", dims, rank);
}

static grun_status say(grun_exchange *exchange, const char *json, grun_error *err)
{
    grun_json_put(&exchange->reply, json);
    return grun_exchange_expect_no_subject(exchange, err);
}

static grun_status server_live(grun_exchange *exchange, grun_error *err)
{
    return say(exchange, "{\"live\":true}", err);
}

static grun_status server_ready(grun_exchange *exchange, grun_error *err)
{
    if (grun_replica_is_leaving())
        return grun_fail(err, GRUN_UNAVAILABLE, "the server is about to stop");
    return say(exchange, "{\"ready\":true}", err);
}

static grun_status server_metadata(grun_exchange *exchange, grun_error *err)
{
    return say(exchange,
               "{\"name\":\"graphrun\",\"version\":\"" GRUN_VERSION "\",\"extensions\":"
               "[\"binary_tensor_data\",\"classification\",\"model_configuration\",\"parameters\","
               "\"handles\"]}",
               err);
}

static grun_status model_ready(grun_exchange *exchange, grun_error *err)
{
    Inference__ModelRequest request = grun_v2_model(exchange);
    GRUN_SCOPED(grun_served) model = { 0 };
    GRUN_TRY(grun_kserve_find(exchange->context, request.name, request.version, &model, err));
    grun_json_put(&exchange->reply, "{");
    grun_json_put_member(&exchange->reply, "name", request.name);
    grun_json_put(&exchange->reply, ",\"ready\":true}");
    return GRUN_OK;
}

static void put_tensors(grun_json_writer *out, Inference__TensorMetadata **tensors, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const Inference__TensorMetadata *t = tensors[i];
        grun_v2_open_tensor(out, t->name, t->datatype, t->shape, t->n_shape);
        grun_json_put(out, "}");
    }
}

/* Starts the reply with the model's name and platform. */
static grun_status open_model(grun_exchange *exchange, Inference__ModelMetadata *model,
                              grun_error *err)
{
    Inference__ModelRequest request = grun_v2_model(exchange);
    GRUN_TRY(grun_kserve_metadata(exchange->context, &request, &exchange->arena, model, err));
    grun_json_put(&exchange->reply, "{");
    grun_json_put_member(&exchange->reply, "name", model->name);
    grun_json_put_member(&exchange->reply, "platform", model->platform);
    return GRUN_OK;
}

static grun_status model_metadata(grun_exchange *exchange, grun_error *err)
{
    Inference__ModelMetadata model = INFERENCE__MODEL_METADATA__INIT;
    GRUN_TRY(open_model(exchange, &model, err));
    grun_json_writer *out = &exchange->reply;
    grun_json_put(out, ",\"versions\":[");
    for (size_t i = 0; i < model.n_versions; i++) {
        grun_json_separate(out);
        grun_json_put_string(out, model.versions[i], strlen(model.versions[i]));
    }
    grun_json_put(out, "],\"inputs\":[");
    put_tensors(out, model.inputs, model.n_inputs);
    grun_json_put(out, "],\"outputs\":[");
    put_tensors(out, model.outputs, model.n_outputs);
    grun_json_put(out, "]}");
    return GRUN_OK;
}

/* A configuration spells FP32 as TYPE_FP32 and so on, but BYTES as TYPE_STRING. */
static void put_configs(grun_json_writer *out, Inference__TensorMetadata **tensors, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const Inference__TensorMetadata *t = tensors[i];
        open_named(out, t->name);
        grun_json_put(out, ",\"data_type\":\"TYPE_");
        grun_json_put(out, strcmp(t->datatype, "BYTES") == 0 ? "STRING" : t->datatype);
        grun_json_put(out, "\"");
        put_dims(out, "dims", t->shape, t->n_shape);
        grun_json_put(out, "}");
    }
}

static grun_status model_config(grun_exchange *exchange, grun_error *err)
{
    Inference__ModelMetadata model = INFERENCE__MODEL_METADATA__INIT;
    GRUN_TRY(open_model(exchange, &model, err));
    grun_json_writer *out = &exchange->reply;
    grun_json_put(out, ",\"max_batch_size\":0,\"input\":[");
    put_configs(out, model.inputs, model.n_inputs);
    grun_json_put(out, "],\"output\":[");
    put_configs(out, model.outputs, model.n_outputs);
    grun_json_put(out, "]}");
    return GRUN_OK;
}

static grun_status repository_index(grun_exchange *exchange, grun_error *err)
{
    GRUN_TRY(grun_exchange_expect_no_subject(exchange, err));
    Inference__IndexRequest request = INFERENCE__INDEX_REQUEST__INIT;
    if (exchange->body_bytes) {
        const grun_json *body;
        GRUN_TRY(
            grun_json_parse(exchange->body, exchange->body_bytes, &exchange->arena, &body, err));
        const grun_json *ready = grun_json_member(body, "ready");
        request.ready = ready && ready->kind == GRUN_JSON_TRUE;
    }
    Inference__IndexResponse index = INFERENCE__INDEX_RESPONSE__INIT;
    GRUN_TRY(grun_kserve_index(exchange->context, &request, &exchange->arena, &index, err));
    grun_json_writer *out = &exchange->reply;
    grun_json_put(out, "[");
    for (size_t i = 0; i < index.n_models; i++) {
        open_named(out, index.models[i]->name);
        grun_json_put_member(out, "version", index.models[i]->version);
        grun_json_put_member(out, "state", index.models[i]->state);
        grun_json_put_member(out, "reason", index.models[i]->reason);
        grun_json_put(out, "}");
    }
    grun_json_put(out, "]");
    return GRUN_OK;
}

static grun_status pipeline(grun_exchange *exchange, grun_error *err)
{
    GRUN_TRY(grun_exchange_expect_no_subject(exchange, err));
    return grun_v2_pipeline(exchange, err);
}

grun_routes grun_v2_routes(grun_runtime *runtime)
{
    static const grun_route routes[] = {
        { "POST", "/v2/models/", "/infer", grun_v2_infer, GRUN_FOR_CALLERS },
        { "POST", "/v2/pipeline", "", pipeline, GRUN_FOR_CALLERS },
        { "POST", "/v2/repository/index", "", repository_index, GRUN_FOR_CALLERS },
        { "GET", "/v2/models/", "/ready", model_ready, GRUN_FOR_CALLERS, GRUN_VITAL },
        { "GET", "/v2/models/", "/config", model_config, GRUN_FOR_CALLERS },
        { "GET", "/v2/models/", "", model_metadata, GRUN_FOR_CALLERS },
        { "GET", "/v2/health/live", "", server_live, GRUN_FOR_ALL, GRUN_VITAL },
        { "GET", "/v2/health/ready", "", server_ready, GRUN_FOR_ALL, GRUN_VITAL },
        { "GET", "/v2", "", server_metadata, GRUN_FOR_PRINCIPALS },
    };
    return (grun_routes){ routes, GRUN_COUNT(routes), runtime };
}
