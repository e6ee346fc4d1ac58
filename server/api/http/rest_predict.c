/* REST's :predict. In row form, "instances" gives "predictions"; in column form, "inputs" gives
 * "outputs". Where a signature has one input or one output, it needs no name. */
#include <string.h>

#include "server/api/http/rest.h"
#include "server/api/http/tensors.h"

static bool is_named(const grun_json *value)
{
    return value->kind == GRUN_JSON_OBJECT && !grun_json_is_base64(value);
}

/* Finds one input's part of an instance, or of "inputs". */
static const grun_json *part(const grun_json *given, const grun_port *input)
{
    return is_named(given) ? grun_json_member(given, input->alias) : given;
}

/* Refuses an instance, or "inputs", unless it has each input once and nothing else. */
static grun_status check_names(const grun_json *given, const grun_model_signature *signature,
                               grun_error *err)
{
    const grun_ports *inputs = &signature->sides[GRUN_FED];
    if (!is_named(given))
        return inputs->count == 1
                   ? GRUN_OK
                   : grun_invalid(err, "expected an object that names the %zu inputs, not %s",
                                  inputs->count, grun_json_kind_text(given->kind));
    GRUN_JSON_EACH_KEY (key, given) {
        if (!grun_serving_port(signature, GRUN_FED, key->text))
            return grun_invalid(err, "the signature has no input \"%s\"", key->text);
        if (grun_json_member(given, key->text) != key + 1)
            return grun_invalid(err, "input \"%s\" is given twice", key->text);
    }
    for (size_t i = 0; i < inputs->count; i++)
        if (!grun_json_member(given, inputs->items[i].alias))
            return grun_invalid(err, "input \"%s\" is missing", inputs->items[i].alias);
    return GRUN_OK;
}

static grun_status read_columns(const grun_json *given, const grun_model_signature *signature,
                                grun_arena *arena, grun_feed *feeds, grun_error *err)
{
    const grun_ports *inputs = &signature->sides[GRUN_FED];
    if (check_names(given, signature, err) != GRUN_OK)
        return grun_error_prefix(err, "\"inputs\"");
    for (size_t i = 0; i < inputs->count; i++) {
        const grun_port *input = &inputs->items[i];
        if (grun_json_to_tensor(part(given, input), input->dtype, arena, &feeds[i].value, err) !=
            GRUN_OK)
            return grun_error_prefix(err, "\"inputs\": input \"%s\"", input->alias);
    }
    return GRUN_OK;
}

static grun_status read_rows(const grun_json *instances, const grun_model_signature *signature,
                             grun_arena *arena, grun_feed *feeds, grun_error *err)
{
    const grun_ports *inputs = &signature->sides[GRUN_FED];
    if (instances->kind != GRUN_JSON_ARRAY || !instances->size)
        return grun_invalid(err, "\"instances\" must be an array of at least one instance");
    size_t count = instances->size;
    const grun_json *instance = instances + 1;
    for (size_t row = 0; row < count; row++, instance = grun_json_next(instance))
        if (check_names(instance, signature, err) != GRUN_OK)
            return grun_error_prefix(err, "\"instances\"[%zu]", row);

    GRUN_AUTO_FREE const grun_json **rows = grun_alloc(count, sizeof(grun_json *));
    if (!rows)
        return grun_no_memory(err, "the instances");
    for (size_t i = 0; i < inputs->count; i++) {
        const grun_port *input = &inputs->items[i];
        instance = instances + 1;
        for (size_t row = 0; row < count; row++, instance = grun_json_next(instance))
            rows[row] = part(instance, input);
        if (grun_json_rows_to_tensor(rows, count, input->dtype, arena, &feeds[i].value, err) !=
            GRUN_OK)
            return grun_error_prefix(err, "\"instances\": input \"%s\"", input->alias);
    }
    return GRUN_OK;
}

/* As in a PredictRequest. TensorFlow Serving's own REST API has no such member. */
static grun_status read_filter(const grun_json *names, grun_arena *arena, grun_run *run,
                               grun_error *err)
{
    if (names->kind != GRUN_JSON_ARRAY)
        return grun_invalid(err, "\"output_filter\" must be an array, not %s",
                            grun_json_kind_text(names->kind));
    const char **fetches = GRUN_ARENA_NEW(arena, const char *, names->size);
    if (!fetches)
        return grun_no_memory(err, "the outputs");
    for (size_t i = 0; i < names->size; i++) {
        const grun_json *name = names + 1 + i;
        if (name->kind != GRUN_JSON_STRING || strlen(name->text) != name->size)
            return grun_invalid(err, "\"output_filter\"[%zu] must be a tensor's name", i);
        fetches[i] = name->text;
    }
    run->fetches = fetches;
    run->fetch_count = names->size;
    return GRUN_OK;
}

static bool is_binary(const char *output)
{
    const char *suffix = strrchr(output, '_');
    return suffix && strcmp(suffix, "_bytes") == 0;
}

/* Writes the same slice of every output: see grun_json_put_tensor(). */
static void put_slices(grun_json_writer *out, const grun_serving_outputs *outputs, int axis,
                       size_t index)
{
    bool named = outputs->count != 1;
    grun_json_put(out, named ? "{" : "");
    for (size_t i = 0; i < outputs->count; i++) {
        if (named)
            grun_json_put_key(out, outputs->names[i]);
        grun_json_put_tensor(out, &outputs->values[i], axis, index, is_binary(outputs->names[i]));
    }
    grun_json_put(out, named ? "}" : "");
}

static grun_status reply(grun_json_writer *out, const grun_serving_outputs *outputs, bool in_rows,
                         grun_error *err)
{
    for (size_t i = 0; i < outputs->count; i++) {
        const grun_shape *shape = &outputs->values[i].shape;
        if (!grun_dtype_bytes(outputs->values[i].dtype))
            return grun_invalid(err, "output \"%s\" has no elements to send", outputs->names[i]);
        if (in_rows && (!shape->rank || shape->dims[0] != outputs->values[0].shape.dims[0]))
            return grun_invalid(
                err,
                "output \"%s\" has shape %s, so the outputs do not split into rows; "
                "send \"inputs\" in place of \"instances\"",
                outputs->names[i], grun_shape_text(shape).text);
    }
    if (!in_rows) {
        grun_json_put(out, "{\"outputs\":");
        put_slices(out, outputs, 0, 0);
        grun_json_put(out, "}");
        return GRUN_OK;
    }
    grun_json_put(out, "{\"predictions\":[");
    size_t count = outputs->count ? (size_t)outputs->values[0].shape.dims[0] : 0;
    for (size_t row = 0; row < count && !out->failed; row++) {
        grun_json_separate(out);
        put_slices(out, outputs, 1, row);
    }
    grun_json_put(out, "]}");
    return GRUN_OK;
}

grun_status grun_rest_predict(grun_exchange *exchange, grun_error *err)
{
    grun_arena *arena = &exchange->arena;
    grun_rest_post post;
    GRUN_TRY(grun_rest_post_read(exchange, &post, err));
    grun_serving_model model;
    GRUN_TRY(grun_serving_find(exchange->context, &post.model, arena, &model, err));
    const grun_model_signature *signature;
    GRUN_TRY(grun_serving_signature(&model, post.signature, &signature, err));

    const grun_json *rows = grun_json_member(post.body, "instances");
    const grun_json *columns = grun_json_member(post.body, "inputs");
    if (!rows == !columns)
        return grun_invalid(err,
                            "the body must be an object with either \"instances\" or \"inputs\"");
    const grun_ports *inputs = &signature->sides[GRUN_FED];
    grun_feed *feeds = GRUN_ARENA_NEW(arena, grun_feed, inputs->count);
    if (!feeds)
        return grun_no_memory(err, "the inputs");
    for (size_t i = 0; i < inputs->count; i++)
        feeds[i].name = inputs->items[i].alias;
    GRUN_TRY(rows ? read_rows(rows, signature, arena, feeds, err)
                  : read_columns(columns, signature, arena, feeds, err));

    grun_run run = grun_run_for(exchange->principal, (grun_caller){ &exchange->stop });
    run.feeds = feeds;
    run.feed_count = inputs->count;
    const grun_json *filter = grun_json_member(post.body, "output_filter");
    if (filter)
        GRUN_TRY(read_filter(filter, arena, &run, err));
    grun_serving_outputs outputs;
    GRUN_TRY(grun_serving_predict(&model, signature, &run, &outputs, err));
    return reply(&exchange->reply, &outputs, rows != NULL, err);
}
