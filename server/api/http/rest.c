/* The routes of TensorFlow Serving's REST API, and those that describe a model. */
#include "server/api/http/rest.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "server/api/serving/messages.h"

static const char *after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* The subject is NAME, NAME/versions/N or NAME/labels/L. */
static grun_status read_spec(grun_exchange *exchange, grun_model_spec *out, grun_error *err)
{
    grun_model_spec spec = { exchange->subject, GRUN_LATEST_VERSION };
    char *rest = strchrnul(exchange->subject, '/');
    const char *version = after(rest, "/versions/");
    spec.label = after(rest, "/labels/");
    if (version &&
        (!grun_json_read_i64(version, strlen(version), &spec.version) || spec.version < 0))
        return grun_invalid(err, "\"%s\" is not a version number", version);
    if (*rest && !version && !(spec.label && *spec.label))
        return grun_invalid(err, "\"%s\" is not NAME, NAME/versions/N or NAME/labels/L", spec.name);
    *rest = '\0';
    *out = spec;
    return GRUN_OK;
}

grun_status grun_rest_post_read(grun_exchange *exchange, grun_rest_post *out, grun_error *err)
{
    GRUN_TRY(read_spec(exchange, &out->model, err));
    GRUN_TRY(
        grun_json_parse(exchange->body, exchange->body_bytes, &exchange->arena, &out->body, err));
    const grun_json *name = grun_json_member(out->body, "signature_name");
    if (name && name->kind != GRUN_JSON_STRING)
        return grun_invalid(err, "\"signature_name\" must be a string, not %s",
                            grun_json_kind_text(name->kind));
    out->signature = name ? name->text : "";
    return GRUN_OK;
}

/* Protobuf's JSON quotes 64-bit integers. */
static void put_int64(grun_json_writer *out, const char *key, int64_t value)
{
    char text[GRUN_JSON_NUMBER_BYTES];
    snprintf(text, sizeof text, "%" PRId64, value);
    grun_json_put_member(out, key, text);
}

static void put_status(grun_json_writer *out, const Tensorflow__Serving__ModelVersionStatus *model)
{
    const ProtobufCEnumValue *state = protobuf_c_enum_descriptor_get_value(
        &tensorflow__serving__model_version_status__state__descriptor, (int)model->state);
    grun_json_separate(out);
    grun_json_put(out, "{");
    put_int64(out, "version", model->version);
    grun_json_put_member(out, "state", state->name);
    grun_json_put(out, ",\"status\":{");
    grun_json_put_member(out, "error_code",
                         grun_status_text((grun_status)model->status->error_code));
    grun_json_put_member(out, "error_message", model->status->error_message);
    grun_json_put(out, "}}");
}

static grun_status get_status(grun_exchange *exchange, grun_error *err)
{
    grun_model_spec spec;
    const char *verb = strrchr(exchange->subject, ':');
    Tensorflow__Serving__GetModelStatusResponse versions;
    if (read_spec(exchange, &spec, err) != GRUN_OK ||
        grun_serving_status(exchange->context, &spec, &exchange->arena, &versions, err) != GRUN_OK)
        return verb ? grun_error_append(err, "; a call such as :predict needs POST, not GET")
                    : err->status;
    grun_json_put(&exchange->reply, "{\"model_version_status\":[");
    for (size_t i = 0; i < versions.n_model_version_status; i++)
        put_status(&exchange->reply, versions.model_version_status[i]);
    grun_json_put(&exchange->reply, "]}");
    return GRUN_OK;
}

static const char *dtype_name(grun_dtype dtype)
{
    static const char *const names[GRUN_ALL_DTYPES] = {
        [GRUN_BOOL] = "DT_BOOL",       [GRUN_I8] = "DT_INT8",       [GRUN_I16] = "DT_INT16",
        [GRUN_I32] = "DT_INT32",       [GRUN_I64] = "DT_INT64",     [GRUN_U8] = "DT_UINT8",
        [GRUN_U16] = "DT_UINT16",      [GRUN_U32] = "DT_UINT32",    [GRUN_U64] = "DT_UINT64",
        [GRUN_F16] = "DT_HALF",        [GRUN_BF16] = "DT_BFLOAT16", [GRUN_F32] = "DT_FLOAT",
        [GRUN_F64] = "DT_DOUBLE",      [GRUN_STRING] = "DT_STRING", [GRUN_RESOURCE] = "DT_RESOURCE",
        [GRUN_VARIANT] = "DT_VARIANT",
    };
    return dtype < GRUN_COUNT(names) && names[dtype] ? names[dtype] : "DT_INVALID";
}

static void put_ports(grun_json_writer *out, const char *key, const grun_ports *ports)
{
    grun_json_put_key(out, key);
    grun_json_put(out, "{");
    for (size_t i = 0; i < ports->count; i++) {
        const grun_port *port = &ports->items[i];
        grun_json_put_key(out, port->alias);
        grun_json_put(out, "{");
        grun_json_put_member(out, "name", port->tensor);
        grun_json_put_member(out, "dtype", dtype_name(port->dtype));
        grun_json_put(out, ",\"tensor_shape\":{\"dim\":[");
        for (int axis = 0; axis < port->shape.rank; axis++) {
            grun_json_put(out, axis ? ",{" : "{");
            put_int64(out, "size", port->shape.dims[axis]);
            grun_json_put(out, ",\"name\":\"\"}");
        }
        grun_json_put(out, "],\"unknown_rank\":");
        grun_json_put(out, port->shape.rank == GRUN_UNKNOWN_RANK ? "true}}" : "false}}");
    }
    grun_json_put(out, "}");
}

static grun_status get_metadata(grun_exchange *exchange, grun_error *err)
{
    grun_model_spec spec;
    GRUN_TRY(read_spec(exchange, &spec, err));
    grun_serving_model model;
    GRUN_TRY(grun_serving_find(exchange->context, &spec, &exchange->arena, &model, err));

    grun_json_writer *out = &exchange->reply;
    grun_json_put(out, "{\"model_spec\":{");
    grun_json_put_member(out, "name", spec.name);
    grun_json_put_member(out, "signature_name", "");
    put_int64(out, "version", model.version);
    grun_json_put(out, "},\"metadata\":{\"signature_def\":{\"signature_def\":{");
    for (size_t i = 0; i < model.signatures->count; i++) {
        const grun_model_signature *signature = &model.signatures->items[i];
        grun_json_put_key(out, signature->name);
        grun_json_put(out, "{");
        put_ports(out, "inputs", &signature->sides[GRUN_FED]);
        put_ports(out, "outputs", &signature->sides[GRUN_FETCHED]);
        grun_json_put_member(out, "method_name", grun_serving_method(signature));
        grun_json_put(out, "}");
    }
    grun_json_put(out, "}}}}");
    return GRUN_OK;
}

grun_routes grun_rest_routes(grun_runtime *runtime)
{
    static const grun_route routes[] = {
        { "POST", "/v1/models/", ":predict", grun_rest_predict, GRUN_FOR_CALLERS },
        { "POST", "/v1/models/", ":classify", grun_rest_classify, GRUN_FOR_CALLERS },
        { "POST", "/v1/models/", ":regress", grun_rest_regress, GRUN_FOR_CALLERS },
        { "GET", "/v1/models/", "/metadata", get_metadata, GRUN_FOR_CALLERS },
        { "GET", "/v1/models/", "", get_status, GRUN_FOR_CALLERS },
    };
    return (grun_routes){ routes, GRUN_COUNT(routes), runtime };
}
