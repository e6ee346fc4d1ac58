/* The native service's Run: flattens the fetch tree, runs, and answers in the same structure. */
#include <string.h>

#include "common/vec.h"
#include "server/api/native/methods.h"
#include "server/runtime/execution/partial.h"
#include "server/runtime/principals/access.h"
#include "server/runtime/served.h"

typedef struct run {
    grun_call *call;
    grun_arena *arena;
    grun_lifetime lifetime;
    grun_tray tray;
    bool is_plain; /* no pipeline or partial run, so a cache may keep its room */
    grun_feed *feeds;
    size_t feed_count;

    /* One of each for every fetch. */
    GRUN_VEC(const char *) names;
    GRUN_VEC(Graphrun__Result *) leaves; /* the places in the reply's tree */
    GRUN_VEC(bool) keeps;
    grun_tensor *values;
    grun_trace trace;

    Graphrun__RunResponse reply;
    size_t inline_bytes; /* left for elements in the reply */
    grun_map sent;       /* from an identity to its place in reply.tensors */
    /* The handles made so far, which a failure takes back. */
    const char **made;
    size_t made_count;
} run;

/* Two values are one tensor if these agree. A reshaped tensor shares only its data. */
typedef struct identity {
    const void *data;
    grun_dtype dtype;
    int rank;
    int64_t dims[GRUN_MAX_RANK];
} identity;

static void run_clear(run *r)
{
    for (size_t i = 0; i < r->made_count; i++)
        grun_native_discard(r->call, r->made[i]);
    for (size_t i = 0; i < r->feed_count; i++)
        grun_tensor_clear(&r->feeds[i].value);
    if (r->values)
        grun_tensors_clear(r->values, r->names.count);
    grun_trace_clear(&r->trace);
    grun_map_clear(&r->sent);
    grun_free(r->names.items);
    grun_free(r->leaves.items);
    grun_free(r->keeps.items);
}

/* ---- Feeds */

static grun_status read_feed(run *r, const Graphrun__Feed *feed, grun_tensor *out, grun_error *err)
{
    grun_call *call = r->call;
    if (feed->value_case == GRAPHRUN__FEED__VALUE_HANDLE && r->is_plain)
        return grun_handle_read_with_room(call->context, call->principal, feed->handle,
                                          grun_caller_of(call), out, err);
    if (feed->value_case == GRAPHRUN__FEED__VALUE_HANDLE)
        return grun_handle_read(call->context, call->principal, feed->handle, grun_caller_of(call),
                                out, err);
    if (feed->value_case != GRAPHRUN__FEED__VALUE_TENSOR)
        return grun_invalid(err, "it has neither a tensor nor a handle");
    if (feed->consume)
        return grun_invalid(err, "only a handle can be consumed");
    return grun_tray_read(&r->tray, feed->tensor, NULL, out, err);
}

static grun_status read_feeds(run *r, const Graphrun__RunRequest *request, grun_error *err)
{
    r->feeds = GRUN_ARENA_NEW(r->arena, grun_feed, request->n_feeds);
    if (!r->feeds)
        return grun_no_memory(err, "the feeds");
    for (; r->feed_count < request->n_feeds; r->feed_count++) {
        const Graphrun__Feed *feed = request->feeds[r->feed_count];
        r->feeds[r->feed_count].name = feed->name;
        if (read_feed(r, feed, &r->feeds[r->feed_count].value, err) != GRUN_OK)
            return grun_error_prefix(err, "feed \"%s\"", feed->name);
    }
    return GRUN_OK;
}

/* ---- The fetch tree */

static grun_status mirror(run *r, const Graphrun__Fetch *fetch, int depth, Graphrun__Result **out,
                          grun_error *err);

static grun_status mirror_sequence(run *r, const Graphrun__Fetch__Sequence *fetch, int depth,
                                   Graphrun__Result__Sequence **out, grun_error *err)
{
    Graphrun__Result__Sequence *sequence =
        grun_message_new(r->arena, &graphrun__result__sequence__descriptor);
    Graphrun__Result **items = GRUN_ARENA_NEW(r->arena, Graphrun__Result *, fetch->n_items);
    if (!sequence || !items)
        return grun_no_memory(err, "the fetches");
    for (size_t i = 0; i < fetch->n_items; i++)
        GRUN_TRY(mirror(r, fetch->items[i], depth, &items[i], err));
    sequence->items = items;
    sequence->n_items = fetch->n_items;
    *out = sequence;
    return GRUN_OK;
}

static grun_status mirror_dict(run *r, const Graphrun__Fetch__Dict *fetch, int depth,
                               Graphrun__Result__Dict **out, grun_error *err)
{
    Graphrun__Result__Dict *dict = grun_message_new(r->arena, &graphrun__result__dict__descriptor);
    Graphrun__Result__Entry **entries =
        grun_messages_new(r->arena, &graphrun__result__entry__descriptor, fetch->n_entries);
    if (!dict || !entries)
        return grun_no_memory(err, "the fetches");
    for (size_t i = 0; i < fetch->n_entries; i++) {
        entries[i]->key = fetch->entries[i]->key;
        GRUN_TRY(mirror(r, fetch->entries[i]->value, depth, &entries[i]->value, err));
    }
    dict->entries = entries;
    dict->n_entries = fetch->n_entries;
    *out = dict;
    return GRUN_OK;
}

static grun_status add_leaf(run *r, const char *name, Graphrun__Result *place, bool is_kept,
                            grun_error *err)
{
    GRUN_TRY(GRUN_PUSH(&r->leaves, place, err));
    GRUN_TRY(GRUN_PUSH(&r->keeps, is_kept, err));
    return GRUN_PUSH(&r->names, name, err);
}

/* Builds the reply's tree, with leaves still to be filled in. `depth` containers are around it. */
static grun_status mirror(run *r, const Graphrun__Fetch *fetch, int depth, Graphrun__Result **out,
                          grun_error *err)
{
    if (!fetch || fetch->kind_case == GRAPHRUN__FETCH__KIND__NOT_SET)
        return grun_invalid(err, "a fetch is missing or empty: it must be a name, a request to "
                                 "keep, a list, a tuple or a dict");
    Graphrun__Result *result = *out = grun_message_new(r->arena, &graphrun__result__descriptor);
    if (!result)
        return grun_no_memory(err, "the fetches");
    if (fetch->kind_case == GRAPHRUN__FETCH__KIND_NAME)
        return add_leaf(r, fetch->name, result, false, err);
    if (fetch->kind_case == GRAPHRUN__FETCH__KIND_KEEP)
        return add_leaf(r, fetch->keep, result, true, err);

    if (depth == GRUN_MAX_FETCH_DEPTH)
        return grun_invalid(err, "the fetches are nested too deeply: the limit is %d levels",
                            GRUN_MAX_FETCH_DEPTH);
    switch (fetch->kind_case) {
    case GRAPHRUN__FETCH__KIND_LIST:
        result->kind_case = GRAPHRUN__RESULT__KIND_LIST;
        return mirror_sequence(r, fetch->list, depth + 1, &result->list, err);
    case GRAPHRUN__FETCH__KIND_TUPLE:
        result->kind_case = GRAPHRUN__RESULT__KIND_TUPLE;
        return mirror_sequence(r, fetch->tuple, depth + 1, &result->tuple, err);
    default:
        result->kind_case = GRAPHRUN__RESULT__KIND_DICT;
        return mirror_dict(r, fetch->dict, depth + 1, &result->dict, err);
    }
}

/* ---- The reply */

static grun_status keep(run *r, const grun_tensor *value, Graphrun__Handle **out, grun_error *err)
{
    GRUN_TRY(grun_native_keep(r->call, value, r->lifetime, out, err));
    r->made[r->made_count++] = (*out)->id;
    return GRUN_OK;
}

static grun_status write_tensor(run *r, const grun_tensor *value, Graphrun__Tensor **out,
                                grun_error *err)
{
    size_t size_bytes = grun_native_weigh(r->call, value);
    if (size_bytes <= r->inline_bytes) {
        r->inline_bytes -= size_bytes;
        return grun_tray_write(&r->tray, value, &r->call->outgoing, out, err);
    }
    Graphrun__Tensor *tensor = *out = grun_message_new(r->arena, &graphrun__tensor__descriptor);
    if (!tensor)
        return grun_no_memory(err, "the reply");
    Graphrun__Handle *handle;
    GRUN_TRY(keep(r, value, &handle, err));
    tensor->dtype = handle->dtype;
    tensor->shape = handle->shape;
    tensor->n_shape = handle->n_shape;
    tensor->overflow_handle = handle->id;
    return GRUN_OK;
}

/* Gives the value's index in the reply's table, adding it unless it is there. */
static grun_status index_tensor(run *r, const grun_tensor *value, uint32_t *out, grun_error *err)
{
    identity key = { value->data, value->dtype, value->shape.rank };
    memcpy(key.dims, value->shape.dims, (size_t)key.rank * sizeof *key.dims);
    Graphrun__Tensor **place = grun_map_get(&r->sent, &key, sizeof key);
    if (!place) {
        place = &r->reply.tensors[r->reply.n_tensors++];
        GRUN_TRY(write_tensor(r, value, place, err));
        bool more_follow = value + 1 < r->values + r->names.count;
        if (more_follow) {
            const identity *lasting = grun_arena_copy(r->arena, &key, sizeof key);
            if (!lasting)
                return grun_no_memory(err, "the reply");
            GRUN_TRY(grun_map_put(&r->sent, lasting, sizeof key, place, err));
        }
    }
    *out = (uint32_t)(place - r->reply.tensors);
    return GRUN_OK;
}

static grun_status fill_leaf(run *r, size_t i, grun_error *err)
{
    static const Graphrun__Result__Op op = GRAPHRUN__RESULT__OP__INIT;
    Graphrun__Result *result = r->leaves.items[i];
    const grun_tensor *value = &r->values[i];
    if (value->dtype == GRUN_NO_DTYPE) {
        result->kind_case = GRAPHRUN__RESULT__KIND_OP;
        result->op = (Graphrun__Result__Op *)&op;
        return r->keeps.items[i] ? grun_invalid(err, "it is an op, with no value to keep")
                                 : GRUN_OK;
    }
    if (r->keeps.items[i]) {
        result->kind_case = GRAPHRUN__RESULT__KIND_HANDLE;
        return keep(r, value, &result->handle, err);
    }
    result->kind_case = GRAPHRUN__RESULT__KIND_TENSOR;
    return index_tensor(r, value, &result->tensor, err);
}

static grun_status write_steps(run *r, grun_error *err)
{
    size_t count = r->reply.n_steps = r->trace.steps.count;
    r->reply.steps = grun_messages_new(r->arena, &graphrun__step__descriptor, count);
    if (!r->reply.steps)
        return grun_no_memory(err, "the run's trace");
    for (size_t i = 0; i < count; i++) {
        const grun_traced_step *traced = &r->trace.steps.items[i];
        Graphrun__Step *step = r->reply.steps[i];
        step->node = (char *)traced->node;
        step->op = (char *)traced->op;
        step->kernel = (char *)traced->kernel;
        step->start_ns = traced->start_ns;
        step->duration_ns = traced->duration_ns;
    }
    return GRUN_OK;
}

static grun_status send_reply(run *r, grun_error *err)
{
    GRUN_TRY(write_steps(r, err));
    r->reply.tensors = GRUN_ARENA_NEW(r->arena, Graphrun__Tensor *, r->names.count);
    r->made = GRUN_ARENA_NEW(r->arena, const char *, r->names.count);
    if (!r->reply.tensors || !r->made)
        return grun_no_memory(err, "the reply");
    for (size_t i = 0; i < r->names.count; i++)
        if (fill_leaf(r, i, err) != GRUN_OK)
            return grun_error_prefix(err, "fetch \"%s\"", r->names.items[i]);
    /* A client that has given up would never learn of its handles. */
    GRUN_TRY(grun_stop_check(&r->call->stop, err));
    GRUN_TRY(grun_call_send(r->call, &r->reply.base, err));
    r->made_count = 0;
    return GRUN_OK;
}

/* ---- The call */

static grun_status run_served(const run *r, const Graphrun__RunRequest *request, grun_run *work,
                              grun_error *err)
{
    if (*request->session || *request->partial_run || request->n_pipeline)
        return grun_invalid(err, "served_model takes no session, partial run or pipeline");
    GRUN_TRY(grun_principal_need(r->call->principal, GRUN_MAY_CALL, "run a served model", err));
    GRUN_SCOPED(grun_served) served = { 0 };
    grun_model_spec spec = { request->served_model, request->served_version };
    if (grun_served_find(r->call->context, &spec, &served, err) != GRUN_OK)
        return err->status = GRUN_ABORTED;
    GRUN_AUTO(grun_session) session = NULL;
    GRUN_TRY(grun_session_share(served.session, &session, err));
    work->only_reads = true;
    return grun_session_run(session, work, r->values, err);
}

static grun_status execute(run *r, const Graphrun__RunRequest *request, grun_error *err)
{
    grun_call *call = r->call;
    r->values = GRUN_ARENA_NEW(r->arena, grun_tensor, r->names.count);
    if (!r->values)
        return grun_no_memory(err, "the results");
    grun_run work = grun_run_for(call->principal, grun_caller_of(call));
    work.feeds = r->feeds;
    work.feed_count = r->feed_count;
    work.fetches = r->names.items;
    work.fetch_count = r->names.count;
    work.keeps = r->is_plain ? r->keeps.items : NULL;
    work.trace = request->profile ? &r->trace : NULL;
    GRUN_TRY(grun_native_temporary(call, &request->temporary_graph, &work.temporary, err));
    if (*request->served_model)
        return run_served(r, request, &work, err);
    if (request->n_pipeline)
        return grun_native_pipeline(call, request, &work, r->values, err);
    GRUN_AUTO(grun_session) session = NULL;
    GRUN_TRY(grun_session_find(call->context, call->principal, request->session, &session, err));
    if (!*request->partial_run)
        return grun_session_run(session, &work, r->values, err);
    grun_partial_name partial = { call->context, call->principal, session, request->partial_run };
    return grun_partial_step(&partial, &work, r->values, err);
}

GRUN_NATIVE_HANDLER(run)
{
    const Graphrun__RunRequest *request = message;
    GRUN_SCOPED(run)
    r = {
        .call = call,
        .arena = &call->outgoing.arena,
        .is_plain = !request->n_pipeline && !*request->partial_run,
        .reply = GRAPHRUN__RUN_RESPONSE__INIT,
        .inline_bytes = request->max_inline_bytes
                            ? GRUN_MIN(request->max_inline_bytes, GRUN_MAX_INLINE_BYTES)
                            : GRUN_MAX_INLINE_BYTES,
    };

    grun_native_hatch(call, request->hatch);
    GRUN_TRY(grun_native_tray(call, request->tray, &r.tray, err));
    /* After the feeds, which may use these handles; before the run, which may need their room. */
    grun_status fed = read_feeds(&r, request, err);
    for (size_t i = 0; i < request->n_release; i++)
        grun_native_discard(call, request->release[i]);
    GRUN_TRY(fed);

    GRUN_TRY(grun_native_lifetime(request->lifetime, &r.lifetime, err));
    GRUN_TRY(mirror(&r, request->fetch, 0, &r.reply.result, err));
    GRUN_TRY(execute(&r, request, err));
    GRUN_TRY(send_reply(&r, err));
    for (size_t i = 0; i < request->n_feeds; i++)
        if (request->feeds[i]->consume)
            grun_native_discard(call, request->feeds[i]->handle);
    return GRUN_OK;
}
