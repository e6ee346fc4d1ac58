/* KServe's /infer: turns a body into the protocol's request message, and its reply into a body. */
#include <inttypes.h>
#include <string.h>

#include "common/rpc/tensors.h"
#include "server/api/http/tensors.h"
#include "server/api/http/v2.h"
#include "server/api/kserve/infer.h"
#include "server/api/kserve/tensors.h"

typedef struct inference {
    grun_exchange *exchange;
    grun_arena *arena;
    Inference__InferRequest request;
    grun_tensor *inputs;
    ProtobufCBinaryData unread; /* of the binary data after the JSON */
    bool binary;                /* whether outputs are, unless they say otherwise */
    bool *binary_outputs;       /* for each that the request lists */
    grun_pipeline *pipeline;    /* NULL if the path names a model */
} inference;

/* ---- Members */

/* Gives NULL for a member that is absent or null. */
static grun_status find(const grun_json *object, const char *name, grun_json_kind kind,
                        const grun_json **out, grun_error *err)
{
    *out = NULL;
    if (object->kind != GRUN_JSON_OBJECT)
        return grun_invalid(err, "expected an object, not %s", grun_json_kind_text(object->kind));
    const grun_json *member = grun_json_member(object, name);
    if (!member || member->kind == GRUN_JSON_NULL)
        return GRUN_OK;
    if (member->kind != kind)
        return grun_invalid(err, "\"%s\" must be %s, not %s", name, grun_json_kind_text(kind),
                            grun_json_kind_text(member->kind));
    *out = member;
    return GRUN_OK;
}

static grun_status read_text(const grun_json *string, const char *name, char **out, grun_error *err)
{
    if (!string)
        return grun_invalid(err, "\"%s\" is missing", name);
    if (strlen(string->text) != string->size)
        return grun_invalid(err, "\"%s\" has a NUL in it", name);
    *out = (char *)string->text;
    return GRUN_OK;
}

static grun_status require_text(const grun_json *object, const char *name, char **out,
                                grun_error *err)
{
    const grun_json *string;
    GRUN_TRY(find(object, name, GRUN_JSON_STRING, &string, err));
    return read_text(string, name, out, err);
}

/* ---- Parameters */

/* No parameter takes any other kind of value, so the rest are left unset. */
static grun_status read_value(const grun_json *json, const char *name, Inference__Value *out,
                              grun_error *err)
{
    if (json->kind == GRUN_JSON_STRING) {
        out->kind_case = INFERENCE__VALUE__KIND_STRING_PARAM;
        return read_text(json, name, &out->string_param, err);
    }
    if (json->kind == GRUN_JSON_TRUE || json->kind == GRUN_JSON_FALSE) {
        out->kind_case = INFERENCE__VALUE__KIND_BOOL_PARAM;
        out->bool_param = json->kind == GRUN_JSON_TRUE;
    } else if (json->kind == GRUN_JSON_NUMBER &&
               grun_json_read_i64(json->text, json->size, &out->int64_param)) {
        out->kind_case = INFERENCE__VALUE__KIND_INT64_PARAM;
    }
    return GRUN_OK;
}

static grun_status read_parameters(grun_arena *arena, const grun_json *owner,
                                   Inference__Parameter ***list, size_t *count, grun_error *err)
{
    const grun_json *given;
    GRUN_TRY(find(owner, "parameters", GRUN_JSON_OBJECT, &given, err));
    if (!given)
        return GRUN_OK;
    *list = grun_messages_new(arena, &inference__parameter__descriptor, given->size / 2);
    Inference__Value **values =
        grun_messages_new(arena, &inference__value__descriptor, given->size / 2);
    if (!*list || !values)
        return grun_no_memory(err, "the parameters");
    GRUN_JSON_EACH_KEY (key, given) {
        Inference__Parameter *entry = (*list)[(*count)++];
        entry->value = *values++;
        GRUN_TRY(read_text(key, key->text, &entry->key, err));
        GRUN_TRY(read_value(key + 1, key->text, entry->value, err));
    }
    return GRUN_OK;
}

static const grun_json *parameter(const grun_json *owner, const char *name)
{
    const grun_json *parameters = grun_json_member(owner, "parameters");
    return parameters ? grun_json_member(parameters, name) : NULL;
}

/* Leaves `flag` alone if the parameter is absent. */
static grun_status read_flag(const grun_json *owner, const char *name, bool *flag, grun_error *err)
{
    const grun_json *value = parameter(owner, name);
    if (!value)
        return GRUN_OK;
    if (value->kind != GRUN_JSON_TRUE && value->kind != GRUN_JSON_FALSE)
        return grun_invalid(err, "parameter \"%s\" must be a boolean", name);
    *flag = value->kind == GRUN_JSON_TRUE;
    return GRUN_OK;
}

/* ---- The request */

static grun_status read_type(grun_arena *arena, const grun_json *json, Inference__Tensor *input,
                             grun_error *err)
{
    GRUN_TRY(require_text(json, "datatype", &input->datatype, err));
    const grun_json *shape;
    GRUN_TRY(find(json, "shape", GRUN_JSON_ARRAY, &shape, err));
    if (!shape)
        return grun_invalid(err, "\"shape\" is missing");
    grun_tensor dims;
    if (grun_json_to_tensor(shape, GRUN_I64, arena, &dims, err) != GRUN_OK)
        return grun_error_prefix(err, "\"shape\"");
    if (dims.shape.rank != 1)
        return grun_invalid(err, "\"shape\" must be an array of integers");
    input->shape = dims.data;
    input->n_shape = shape->size;
    return GRUN_OK;
}

/* A tensor that shares the body keeps all of it alive, perhaps as a handle, so it must be the bulk.
 */
static bool can_share(const grun_tensor *type, const ProtobufCBinaryData *raw,
                      const grun_buffer *body)
{
    return type->dtype != GRUN_STRING && raw->len == grun_tensor_bytes(type) &&
           (uintptr_t)raw->data % grun_dtype_bytes(type->dtype) == 0 &&
           raw->len > body->size_bytes - body->size_bytes / 8;
}

/* The tensors that this and the next give last as long as the exchange. */
static grun_status read_raw(grun_exchange *exchange, const Inference__Tensor *message,
                            const ProtobufCBinaryData *raw, grun_tensor *out, grun_error *err)
{
    GRUN_TRY(grun_kserve_read_type(message, out, err));
    if (can_share(out, raw, exchange->body_buffer)) {
        out->data = raw->data;
        out->buffer = exchange->body_buffer;
        return grun_tensor_check_elements(out, err);
    }
    GRUN_SCOPED(grun_tensor) tensor = { 0 };
    GRUN_TRY(grun_kserve_read_copy(message, raw, &tensor, err));
    *out = tensor;
    return grun_arena_hold(&exchange->arena, tensor.buffer, err);
}

static grun_status read_data(grun_arena *arena, const Inference__Tensor *input,
                             const grun_json *data, grun_tensor *out, grun_error *err)
{
    grun_tensor type = { 0 };
    GRUN_TRY(grun_kserve_read_type(input, &type, err));
    if (grun_json_to_tensor(data, type.dtype, arena, out, err) != GRUN_OK)
        return grun_error_prefix(err, "\"data\"");
    size_t count = grun_tensor_count(out);
    /* Triton takes any nesting. Other sizes at the same rank suggest a transposed array. */
    bool regrouped = out->shape.rank != type.shape.rank || !count;
    if (regrouped ? count != grun_tensor_count(&type) : !grun_shape_equal(&out->shape, &type.shape))
        return grun_invalid(err, "\"data\" has the shape %s, but \"shape\" is %s",
                            grun_shape_text(&out->shape).text, grun_shape_text(&type.shape).text);
    out->shape = type.shape;
    return GRUN_OK;
}

static grun_status read_contents(inference *job, const grun_json *json, Inference__Tensor *input,
                                 grun_tensor *out, grun_error *err)
{
    GRUN_TRY(read_parameters(job->arena, json, &input->parameters, &input->n_parameters, err));
    const grun_json *data, *size = parameter(json, "binary_data_size");
    GRUN_TRY(find(json, "data", GRUN_JSON_ARRAY, &data, err));
    if ((data != NULL) + (size != NULL) + (parameter(json, "handle") != NULL) != 1)
        return grun_invalid(err, "it needs exactly one of \"data\" and the parameters "
                                 "\"binary_data_size\" and \"handle\"");
    if (!data && !size)
        return GRUN_OK;
    GRUN_TRY(read_type(job->arena, json, input, err));
    if (data)
        return read_data(job->arena, input, data, out, err);

    uint64_t size_bytes;
    if (size->kind != GRUN_JSON_NUMBER ||
        !grun_json_read_u64(size->text, size->size, &size_bytes) || size_bytes > job->unread.len)
        return grun_invalid(err,
                            "\"binary_data_size\" must be an integer within the %zu bytes left",
                            job->unread.len);
    ProtobufCBinaryData raw = { size_bytes, job->unread.data };
    job->unread.data += size_bytes;
    job->unread.len -= size_bytes;
    return read_raw(job->exchange, input, &raw, out, err);
}

static grun_status read_inputs(inference *job, const grun_json *list, grun_error *err)
{
    Inference__InferRequest *request = &job->request;
    request->inputs = grun_messages_new(job->arena, &inference__tensor__descriptor, list->size);
    job->inputs = GRUN_ARENA_NEW(job->arena, grun_tensor, list->size);
    if (!request->inputs || !job->inputs)
        return grun_no_memory(err, "the inputs");
    const grun_json *json = list + 1;
    for (size_t i = 0; i < list->size; i++, json = grun_json_next(json)) {
        Inference__Tensor *input = request->inputs[request->n_inputs++];
        if (require_text(json, "name", &input->name, err) != GRUN_OK)
            return grun_error_prefix(err, "\"inputs\"[%zu]", i);
        if (read_contents(job, json, input, &job->inputs[i], err) != GRUN_OK)
            return grun_error_prefix(err, "input \"%s\"", input->name);
    }
    return GRUN_OK;
}

static grun_status read_outputs(inference *job, const grun_json *list, grun_error *err)
{
    Inference__InferRequest *request = &job->request;
    request->outputs =
        grun_messages_new(job->arena, &inference__requested_output__descriptor, list->size);
    job->binary_outputs = GRUN_ARENA_NEW(job->arena, bool, list->size);
    if (!request->outputs || !job->binary_outputs)
        return grun_no_memory(err, "the outputs");
    const grun_json *json = list + 1;
    for (size_t i = 0; i < list->size; i++, json = grun_json_next(json)) {
        Inference__RequestedOutput *output = request->outputs[request->n_outputs++];
        job->binary_outputs[i] = job->binary;
        if (require_text(json, "name", &output->name, err) != GRUN_OK ||
            read_parameters(job->arena, json, &output->parameters, &output->n_parameters, err) !=
                GRUN_OK ||
            read_flag(json, "binary_data", &job->binary_outputs[i], err) != GRUN_OK)
            return grun_error_prefix(err, "\"outputs\"[%zu]", i);
    }
    return GRUN_OK;
}

/* Parses the JSON, and leaves what follows it in `unread`. */
static grun_status split_body(inference *job, const grun_json **out, grun_error *err)
{
    grun_exchange *exchange = job->exchange;
    const char *length = exchange->json_length;
    uint64_t json_bytes = exchange->body_bytes;
    if (length && (!grun_json_read_u64(length, strlen(length), &json_bytes) ||
                   json_bytes > exchange->body_bytes))
        return grun_invalid(err, "%s must be an integer within the body's %" PRIu32 " bytes",
                            GRUN_JSON_LENGTH_HEADER, exchange->body_bytes);
    char *end = exchange->body + json_bytes, displaced = *end;
    job->unread = (ProtobufCBinaryData){ exchange->body_bytes - json_bytes, (uint8_t *)end };
    *end = '\0';
    GRUN_TRY(grun_json_parse(exchange->body, (uint32_t)json_bytes, job->arena, out, err));
    *end = displaced;
    return GRUN_OK;
}

static grun_status read_request(inference *job, grun_error *err)
{
    Inference__InferRequest *request = &job->request;
    const grun_json *body = NULL, *id, *inputs, *outputs;
    GRUN_TRY(split_body(job, &body, err));
    GRUN_TRY(find(body, "id", GRUN_JSON_STRING, &id, err));
    GRUN_TRY(find(body, "inputs", GRUN_JSON_ARRAY, &inputs, err));
    GRUN_TRY(find(body, "outputs", GRUN_JSON_ARRAY, &outputs, err));
    GRUN_TRY(read_parameters(job->arena, body, &request->parameters, &request->n_parameters, err));
    GRUN_TRY(read_flag(body, "binary_data_output", &job->binary, err));
    if (job->pipeline)
        GRUN_TRY(grun_v2_read_steps(body, job->arena, job->pipeline, err));
    if (id)
        GRUN_TRY(read_text(id, "id", &request->id, err));
    if (inputs)
        GRUN_TRY(read_inputs(job, inputs, err));
    if (outputs)
        GRUN_TRY(read_outputs(job, outputs, err));
    if (job->unread.len)
        return grun_invalid(err, "no \"binary_data_size\" accounts for the last %zu bytes",
                            job->unread.len);
    return GRUN_OK;
}

/* ---- The reply */

/* Only an output that is kept has parameters, and it has no data. */
static bool is_binary(const inference *job, const Inference__InferResponse *reply, size_t i)
{
    return !reply->outputs[i]->n_parameters &&
           (i < job->request.n_outputs ? job->binary_outputs[i] : job->binary);
}

static void put_parameters(grun_json_writer *out, const Inference__Tensor *output)
{
    grun_json_put(out, ",\"parameters\":{");
    for (size_t i = 0; i < output->n_parameters; i++) {
        const Inference__Parameter *entry = output->parameters[i];
        if (entry->value->kind_case == INFERENCE__VALUE__KIND_STRING_PARAM) {
            grun_json_put_member(out, entry->key, entry->value->string_param);
        } else {
            grun_json_put_key(out, entry->key);
            grun_json_put_integer(out, entry->value->int64_param);
        }
    }
    grun_json_put(out, "}");
}

static grun_status put_output(inference *job, const Inference__InferResponse *reply, size_t i,
                              grun_error *err)
{
    grun_json_writer *out = &job->exchange->reply;
    const Inference__Tensor *output = reply->outputs[i];
    grun_v2_open_tensor(out, output->name, output->datatype, output->shape, output->n_shape);
    if (output->n_parameters) {
        put_parameters(out, output);
    } else if (is_binary(job, reply, i)) {
        grun_json_put(out, ",\"parameters\":{\"binary_data_size\":");
        grun_json_put_integer(out, (int64_t)reply->raw_output_contents[i].len);
        grun_json_put(out, "}");
    } else {
        GRUN_SCOPED(grun_tensor) flat = { 0 };
        GRUN_TRY(grun_kserve_read_copy(output, &reply->raw_output_contents[i], &flat, err));
        flat.shape = (grun_shape){ 1, { grun_shape_count(&flat.shape) } };
        grun_json_put_key(out, "data");
        grun_json_put_tensor(out, &flat, 0, 0, false);
    }
    grun_json_put(out, "}");
    return GRUN_OK;
}

static grun_status put_reply(void *context, Inference__InferResponse *reply, grun_error *err)
{
    inference *job = context;
    grun_json_writer *out = &job->exchange->reply;
    grun_json_put(out, "{");
    if (!job->pipeline) {
        grun_json_put_member(out, "model_name", reply->model_name);
        grun_json_put_member(out, "model_version", reply->model_version);
    }
    if (*reply->id)
        grun_json_put_member(out, "id", reply->id);
    grun_json_put_key(out, "outputs");
    grun_json_put(out, "[");
    for (size_t i = 0; i < reply->n_outputs; i++)
        GRUN_TRY(put_output(job, reply, i, err));
    grun_json_put(out, "]}");

    size_t json_bytes = out->bytes.count;
    for (size_t i = 0; i < reply->n_outputs; i++) {
        if (!is_binary(job, reply, i))
            continue;
        job->exchange->reply_json_bytes = json_bytes;
        const ProtobufCBinaryData *raw = &reply->raw_output_contents[i];
        if (raw->len)
            GRUN_TRY(grun_bytes_add(&out->bytes, raw->data, raw->len, err));
    }
    return out->failed ? grun_no_memory(err, "the reply") : GRUN_OK;
}

static grun_status infer(grun_exchange *exchange, grun_pipeline *pipeline, grun_error *err)
{
    inference job = { exchange, &exchange->arena, INFERENCE__INFER_REQUEST__INIT,
                      .pipeline = pipeline };
    Inference__ModelRequest model = grun_v2_model(exchange);
    job.request.model_name = model.name;
    job.request.model_version = model.version;
    GRUN_TRY(read_request(&job, err));
    exchange->compressible = true;

    GRUN_SCOPED(grun_outgoing) outgoing = { 0 };
    grun_kserve_transport transport = {
        .runtime = exchange->context,
        .principal = exchange->principal,
        .caller = { &exchange->stop, .context = &job },
        .outgoing = &outgoing,
        .inputs = job.inputs,
        .pipeline = pipeline,
        .send = put_reply,
    };
    return grun_kserve_infer(&transport, &job.request, err);
}

grun_status grun_v2_infer(grun_exchange *exchange, grun_error *err)
{
    return infer(exchange, NULL, err);
}

grun_status grun_v2_pipeline(grun_exchange *exchange, grun_error *err)
{
    return infer(exchange, &(grun_pipeline){ 0 }, err);
}
