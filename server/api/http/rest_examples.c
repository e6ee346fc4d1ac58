/* REST's :classify and :regress, which turn JSON objects into `tf.train.Example`s. */
#include "common/rpc/encode.h"
#include "proto/tensorflow/example.pb-c.h"
#include "server/api/http/rest.h"
#include "server/api/http/tensors.h"
#include "server/api/serving/examples.h"

/* JSON has no types, so the spelling decides. GRUN_NO_DTYPE for an empty list. */
static grun_dtype feature_dtype(const grun_json *value)
{
    const grun_json *item = value + (value->kind == GRUN_JSON_ARRAY), *end = grun_json_next(value);
    if (item == end)
        return GRUN_NO_DTYPE;
    if (item->kind == GRUN_JSON_STRING || grun_json_is_base64(item))
        return GRUN_STRING;
    for (int64_t whole; item < end; item++)
        if (item->kind == GRUN_JSON_NUMBER && !grun_json_read_i64(item->text, item->size, &whole))
            return GRUN_F32;
    return GRUN_I64;
}

static grun_status read_feature(const grun_json *value, grun_arena *arena, Tensorflow__Feature *out,
                                grun_error *err)
{
    grun_dtype dtype = feature_dtype(value);
    if (dtype == GRUN_NO_DTYPE)
        return GRUN_OK;
    grun_tensor tensor;
    GRUN_TRY(grun_json_to_tensor(value, dtype, arena, &tensor, err));
    if (tensor.shape.rank > 1)
        return grun_invalid(err, "expected a value or a flat list");
    size_t count = grun_tensor_count(&tensor);

    if (dtype == GRUN_F32) {
        Tensorflow__FloatList list = TENSORFLOW__FLOAT_LIST__INIT;
        list.n_value = count;
        list.value = tensor.data;
        out->float_list = grun_arena_copy(arena, &list, sizeof list);
    } else if (dtype == GRUN_I64) {
        Tensorflow__Int64List list = TENSORFLOW__INT64_LIST__INIT;
        list.n_value = count;
        list.value = tensor.data;
        out->int64_list = grun_arena_copy(arena, &list, sizeof list);
    } else {
        Tensorflow__BytesList list = TENSORFLOW__BYTES_LIST__INIT;
        list.n_value = count;
        list.value = GRUN_ARENA_NEW(arena, ProtobufCBinaryData, count);
        const grun_string *strings = tensor.data;
        for (size_t i = 0; list.value && i < count; i++)
            list.value[i] = (ProtobufCBinaryData){ strings[i].size, (uint8_t *)strings[i].data };
        out->bytes_list = list.value ? grun_arena_copy(arena, &list, sizeof list) : NULL;
    }
    return out->float_list || out->int64_list || out->bytes_list ? GRUN_OK
                                                                 : grun_no_memory(err, "a feature");
}

static grun_status serialise(const grun_json *object, grun_arena *arena, ProtobufCBinaryData *out,
                             grun_error *err)
{
    if (object->kind != GRUN_JSON_OBJECT)
        return grun_invalid(err, "expected an object, not %s", grun_json_kind_text(object->kind));
    GRUN_SCOPED(grun_arena) scratch = { 0 };
    Tensorflow__Features features = TENSORFLOW__FEATURES__INIT;
    features.feature =
        grun_messages_new(&scratch, &tensorflow__features__entry__descriptor, object->size / 2);
    if (!features.feature)
        return grun_no_memory(err, "an example");
    GRUN_JSON_EACH_KEY (key, object) {
        Tensorflow__Features__Entry *entry = features.feature[features.n_feature++];
        entry->key = (ProtobufCBinaryData){ key->size, (uint8_t *)key->text };
        entry->value = grun_message_new(&scratch, &tensorflow__feature__descriptor);
        if (!entry->value)
            return grun_no_memory(err, "a feature");
        if (read_feature(key + 1, &scratch, entry->value, err) != GRUN_OK)
            return grun_error_prefix(err, "feature \"%s\"", key->text);
    }

    Tensorflow__Example example = TENSORFLOW__EXAMPLE__INIT;
    example.n_features = 1;
    example.features = (Tensorflow__Features *[]){ &features };
    out->data = grun_arena_alloc(arena, protobuf_c_message_get_packed_size(&example.base), 1);
    if (!out->data)
        return grun_no_memory(err, "an example");
    out->len = protobuf_c_message_pack(&example.base, out->data);
    return GRUN_OK;
}

static grun_status read_examples(const grun_json *body, grun_arena *arena,
                                 Tensorflow__Serving__Input__Examples *out, grun_error *err)
{
    const grun_json *context = grun_json_member(body, "context");
    if (context && serialise(context, arena, &out->context, err) != GRUN_OK)
        return grun_error_prefix(err, "\"context\"");
    const grun_json *list = grun_json_member(body, "examples");
    if (!list || list->kind != GRUN_JSON_ARRAY || !list->size)
        return grun_invalid(err, "\"examples\" must be an array of at least one example");
    out->n_examples = list->size;
    out->examples = GRUN_ARENA_NEW(arena, ProtobufCBinaryData, list->size);
    if (!out->examples)
        return grun_no_memory(err, "the examples");
    const grun_json *example = list + 1;
    for (size_t i = 0; i < list->size; i++, example = grun_json_next(example))
        if (serialise(example, arena, &out->examples[i], err) != GRUN_OK)
            return grun_error_prefix(err, "\"examples\"[%zu]", i);
    return GRUN_OK;
}

static grun_status infer(grun_exchange *exchange, const char *method,
                         const Tensorflow__Serving__InferenceResult **out, grun_error *err)
{
    grun_rest_post post;
    GRUN_TRY(grun_rest_post_read(exchange, &post, err));
    Tensorflow__Serving__Input__Examples examples = TENSORFLOW__SERVING__INPUT__EXAMPLES__INIT;
    GRUN_TRY(read_examples(post.body, &exchange->arena, &examples, err));

    Tensorflow__Serving__ModelSpec spec = {
        .name = (char *)post.model.name,
        .version = &(Tensorflow__Serving__ModelSpec__Version){ .value = post.model.version },
        .signature_name = (char *)post.signature,
        .version_label = (char *)post.model.label,
    };
    if (post.model.version == GRUN_LATEST_VERSION)
        spec.version = NULL;
    Tensorflow__Serving__InferenceTask task = { .model_spec = &spec,
                                                .method_name = (char *)method };
    Tensorflow__Serving__MultiInferenceRequest request = {
        .n_tasks = 1,
        .tasks = (Tensorflow__Serving__InferenceTask *[]){ &task },
        .input = &(Tensorflow__Serving__Input){ .example_list_with_context = &examples },
    };
    Tensorflow__Serving__MultiInferenceResponse response;
    grun_run run = grun_run_for(exchange->principal, (grun_caller){ &exchange->stop });
    GRUN_TRY(
        grun_serving_infer(exchange->context, &request, &run, &exchange->arena, &response, err));
    *out = response.results[0];
    return GRUN_OK;
}

static void put_float(grun_json_writer *out, float value)
{
    grun_json_separate(out);
    grun_json_put_tensor(out, &(grun_tensor){ .dtype = GRUN_F32, .data = &value }, 0, 0, false);
}

static void put_classes(grun_json_writer *out, const Tensorflow__Serving__Classifications *list)
{
    grun_json_separate(out);
    grun_json_put(out, "[");
    for (size_t i = 0; i < list->n_classes; i++) {
        const Tensorflow__Serving__Class *each = list->classes[i];
        grun_json_put(out, i ? ",[" : "[");
        grun_json_put_string(out, (const char *)each->label.data, each->label.len);
        put_float(out, each->score);
        grun_json_put(out, "]");
    }
    grun_json_put(out, "]");
}

grun_status grun_rest_classify(grun_exchange *exchange, grun_error *err)
{
    const Tensorflow__Serving__InferenceResult *result;
    GRUN_TRY(infer(exchange, GRUN_SERVING_CLASSIFY, &result, err));
    grun_json_put(&exchange->reply, "{\"results\":[");
    for (size_t i = 0; i < result->classification_result->n_classifications; i++)
        put_classes(&exchange->reply, result->classification_result->classifications[i]);
    grun_json_put(&exchange->reply, "]}");
    return GRUN_OK;
}

grun_status grun_rest_regress(grun_exchange *exchange, grun_error *err)
{
    const Tensorflow__Serving__InferenceResult *result;
    GRUN_TRY(infer(exchange, GRUN_SERVING_REGRESS, &result, err));
    grun_json_put(&exchange->reply, "{\"results\":[");
    for (size_t i = 0; i < result->regression_result->n_regressions; i++)
        put_float(&exchange->reply, result->regression_result->regressions[i]->value);
    grun_json_put(&exchange->reply, "]}");
    return GRUN_OK;
}
