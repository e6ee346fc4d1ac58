/* Reading requests into runs, and writing outputs as typed lists. */
#include "server/api/serving/tensors.h"

#include "common/rpc/tensorflow.h"

/* Listing this many elements, or filling them in from a list, is slow work. */
#define MANY_ELEMENTS 16384

static void clear_tensor(void *tensor)
{
    grun_tensor_clear(tensor);
}

static grun_status read_tensor(const grun_run *run, const Tensorflow__TensorProto *message,
                               grun_arena *arena, grun_tensor *out, grun_error *err)
{
    if (!message)
        return grun_invalid(err, "has no tensor");
    grun_shape shape;
    GRUN_TRY(grun_tf_shape_read(message->tensor_shape, &shape, err));
    if (!message->tensor_content.len && grun_shape_count(&shape) >= MANY_ELEMENTS)
        grun_run_is_slow(run);
    GRUN_TRY(grun_tf_tensor_read(message, out, err));
    return grun_arena_defer(arena, clear_tensor, out, err);
}

static grun_status read_feeds(const grun_run *run, grun_arena *arena,
                              Tensorflow__NamedTensorProto *const *messages, size_t count,
                              grun_feed **out, grun_error *err)
{
    grun_feed *feeds = GRUN_ARENA_NEW(arena, grun_feed, count);
    if (!feeds)
        return grun_no_memory(err, "the inputs");
    *out = feeds;
    for (size_t i = 0; i < count; i++) {
        feeds[i].name = messages[i]->name;
        if (read_tensor(run, messages[i]->tensor, arena, &feeds[i].value, err) != GRUN_OK)
            return grun_error_prefix(err, "input \"%.100s\"", feeds[i].name);
    }
    return GRUN_OK;
}

static const char *signature_name(const Tensorflow__Serving__ModelSpec *spec)
{
    return spec ? spec->signature_name : "";
}

grun_status grun_serving_predict_read(const grun_serving_model *model,
                                      const Tensorflow__Serving__PredictRequest *request,
                                      grun_run *run, const grun_model_signature **out,
                                      grun_error *err)
{
    grun_feed *feeds;
    GRUN_TRY(grun_serving_signature(model, signature_name(request->model_spec), out, err));
    GRUN_TRY(read_feeds(run, model->arena, request->inputs, request->n_inputs, &feeds, err));
    run->feeds = feeds;
    run->feed_count = request->n_inputs;
    run->fetches = (const char *const *)request->output_filter;
    run->fetch_count = request->n_output_filter;
    return GRUN_OK;
}

grun_status grun_serving_session_run_read(const grun_serving_model *model,
                                          const Tensorflow__Serving__SessionRunRequest *request,
                                          grun_run *run, const grun_model_signature **out,
                                          grun_error *err)
{
    const grun_model_signature *signature = NULL;
    if (request->tensor_name_is_alias)
        GRUN_TRY(
            grun_serving_signature(model, signature_name(request->model_spec), &signature, err));
    grun_feed *feeds;
    GRUN_TRY(read_feeds(run, model->arena, request->feed, request->n_feed, &feeds, err));
    for (size_t i = 0; signature && i < request->n_feed; i++)
        GRUN_TRY(
            grun_serving_spell(model, signature, GRUN_FED, feeds[i].name, &feeds[i].name, err));

    size_t count = request->n_fetch + request->n_target;
    if (!count)
        return grun_invalid(err, "a run needs at least one fetch or target");
    const char **goals = GRUN_ARENA_NEW(model->arena, const char *, count);
    if (!goals)
        return grun_no_memory(err, "the fetches");
    for (size_t i = 0; i < request->n_fetch; i++) {
        goals[i] = request->fetch[i];
        if (signature)
            GRUN_TRY(grun_serving_spell(model, signature, GRUN_FETCHED, goals[i], &goals[i], err));
    }
    for (size_t i = request->n_fetch; i < count; i++) {
        goals[i] = grun_arena_format(model->arena, "^%s", request->target[i - request->n_fetch]);
        if (!goals[i])
            return grun_no_memory(err, "the targets");
    }
    run->feeds = feeds;
    run->feed_count = request->n_feed;
    *out = signature;
    run->fetches = goals;
    run->fetch_count = count;
    return GRUN_OK;
}

/* Elements that are narrower than their list's. A half goes as its bits. */
static grun_status widen(const grun_tensor *tensor, grun_arena *arena, int32_t **out,
                         grun_error *err)
{
    size_t count = grun_tensor_count(tensor);
    grun_dtype dtype = grun_dtype_is_half(tensor->dtype) ? GRUN_U16 : tensor->dtype;
    int32_t *wide = GRUN_ARENA_NEW(arena, int32_t, count);
    if (!wide)
        return grun_no_memory(err, "a reply");
    for (size_t i = 0; i < count; i++)
        wide[i] = (int32_t)grun_element_int(dtype, tensor->data, i);
    *out = wide;
    return GRUN_OK;
}

/* Moves a message's content to the list for its type. */
static grun_status list_elements(const grun_tensor *tensor, grun_arena *arena,
                                 Tensorflow__TensorProto *message, grun_error *err)
{
    size_t count = grun_tensor_count(tensor);
    message->tensor_content = (ProtobufCBinaryData){ 0 };
#define POINT(list)               \
    message->n_##list = count;    \
    message->list = tensor->data; \
    return GRUN_OK
#define WIDEN(list)            \
    message->n_##list = count; \
    return widen(tensor, arena, &message->list, err)

    switch (tensor->dtype) {
    case GRUN_STRING:
        return GRUN_OK;
    case GRUN_F32:
        POINT(float_val);
    case GRUN_F64:
        POINT(double_val);
    case GRUN_I32:
        POINT(int_val);
    case GRUN_U32:
        POINT(uint32_val);
    case GRUN_I64:
        POINT(int64_val);
    case GRUN_U64:
        POINT(uint64_val);
    case GRUN_BOOL:
        WIDEN(bool_val);
    case GRUN_F16:
    case GRUN_BF16:
        WIDEN(half_val);
    default:
        WIDEN(int_val);
    }
#undef POINT
#undef WIDEN
}

static grun_status write_tensor(grun_call *call, const grun_tensor *tensor, bool as_content,
                                Tensorflow__TensorProto **out, grun_error *err)
{
    if (tensor->dtype == GRUN_NO_DTYPE)
        return grun_invalid(err, "is an op, and not a tensor");
    bool is_lent = as_content && tensor->dtype != GRUN_STRING;
    if (!is_lent && grun_tensor_count(tensor) >= MANY_ELEMENTS)
        grun_call_slow(call);
    GRUN_TRY(grun_tf_tensor_write(tensor, &call->outgoing, out, err));
    return is_lent ? GRUN_OK : list_elements(tensor, &call->outgoing.arena, *out, err);
}

grun_status grun_serving_outputs_write(grun_call *call, const grun_serving_outputs *outputs,
                                       bool as_content, Tensorflow__NamedTensorProto ***out,
                                       grun_error *err)
{
    Tensorflow__NamedTensorProto **list = grun_messages_new(
        &call->outgoing.arena, &tensorflow__named_tensor_proto__descriptor, outputs->count);
    if (!list)
        return grun_no_memory(err, "a reply");
    for (size_t i = 0; i < outputs->count; i++) {
        list[i]->name = (char *)outputs->names[i];
        if (write_tensor(call, &outputs->values[i], as_content, &list[i]->tensor, err) != GRUN_OK)
            return grun_error_prefix(err, "output \"%.100s\"", outputs->names[i]);
    }
    *out = list;
    return GRUN_OK;
}
