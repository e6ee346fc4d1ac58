/* Callables: steps whose names and options are sent once, and whose tensors go by position. */
#include <inttypes.h>
#include <string.h>

#include "server/api/master/step.h"
#include "server/compile/lowering/outline.h"

#define MOST_CALLABLES 16384

typedef struct callable {
    atomic_size_t refs;
    int64_t handle;
    const char **feeds;
    size_t feed_count;
    grun_goals goals;
    Tensorflow__RunOptions options;
    grun_arena arena;
} callable;

static void callable_unref(callable *each)
{
    if (!each || --each->refs)
        return;
    grun_arena_clear(&each->arena);
    grun_free(each);
}
GRUN_DEFINE_AUTO(callable, callable_unref)

void grun_callables_clear(grun_callables *callables)
{
    for (size_t i = 0; i < callables->by_handle.capacity; i++)
        callable_unref(callables->by_handle.slots[i].value);
    grun_map_clear(&callables->by_handle);
}

static grun_status read_options(callable *made, const Tensorflow__CallableOptions *options,
                                grun_error *err)
{
    if (!options || !(options->n_fetch + options->n_target))
        return grun_invalid(err, "a callable needs at least one fetch or target");
    if (options->n_tensor_connection)
        return grun_fail(err, GRUN_UNIMPLEMENTED,
                         "a callable's tensor_connection is not supported");
    if (options->run_options) {
        made->options.trace_level = options->run_options->trace_level;
        made->options.timeout_in_ms = options->run_options->timeout_in_ms;
    }
    made->feeds = GRUN_ARENA_NEW(&made->arena, const char *, options->n_feed);
    if (!made->feeds)
        return grun_no_memory(err, "a callable");
    made->feed_count = options->n_feed;
    for (size_t i = 0; i < options->n_feed; i++) {
        made->feeds[i] = grun_arena_text(&made->arena, options->feed[i], strlen(options->feed[i]));
        if (!made->feeds[i])
            return grun_no_memory(err, "a callable");
    }
    return grun_goals_read(GRUN_NAME_LIST(options, fetch), GRUN_NAME_LIST(options, target),
                           &made->arena, &made->goals, err);
}

static grun_status check_names(const callable *made, grun_session *session, grun_error *err)
{
    grun_outline outline = { made->feeds, made->feed_count, made->goals.names, made->goals.count };
    grun_boundary cut;
    GRUN_SCOPED(grun_pruned) pruned = { 0 };
    grun_status status =
        grun_outline_prune(grun_session_lock_graph(session), &outline, &cut, &pruned, err);
    grun_session_unlock_graph(session);
    return status;
}

/* Gives it its handle. */
static grun_status add(grun_callables *callables, callable *made, grun_error *err)
{
    grun_status status;
    pthread_mutex_lock(&callables->lock);
    made->handle = callables->made++;
    if (callables->by_handle.count == MOST_CALLABLES)
        status = grun_fail(err, GRUN_RESOURCE_EXHAUSTED,
                           "a session may have %d callables; release some", MOST_CALLABLES);
    else
        status = grun_map_put(&callables->by_handle, &made->handle, sizeof made->handle, made, err);
    made->refs += status == GRUN_OK;
    pthread_mutex_unlock(&callables->lock);
    return status;
}

/* Gives a new reference. */
static grun_status find(grun_callables *callables, int64_t handle, callable **out, grun_error *err)
{
    pthread_mutex_lock(&callables->lock);
    callable *found = grun_map_get(&callables->by_handle, &handle, sizeof handle);
    if (found)
        found->refs++;
    pthread_mutex_unlock(&callables->lock);
    if (!found)
        return grun_invalid(err, "there is no callable %" PRId64 ": it was released, or never made",
                            handle);
    *out = found;
    return GRUN_OK;
}

GRUN_MASTER_HANDLER(make_callable)
{
    const Tensorflow__MakeCallableRequest *request = message;
    grun_call_slow(call);
    GRUN_TRY(grun_master_admit(call, request->request_id, err));
    GRUN_SCOPED(grun_master_session) session = { 0 };
    GRUN_TRY(grun_master_find(call, request->session_handle, &session, err));
    GRUN_AUTO(callable) made = grun_alloc(1, sizeof *made);
    if (!made)
        return grun_no_memory(err, "a callable");
    *made = (callable){ .refs = 1, .options = TENSORFLOW__RUN_OPTIONS__INIT };
    GRUN_TRY(read_options(made, request->options, err));
    GRUN_TRY(check_names(made, session.runs, err));
    GRUN_TRY(add(&session.state->callables, made, err));

    Tensorflow__MakeCallableResponse reply = TENSORFLOW__MAKE_CALLABLE_RESPONSE__INIT;
    reply.handle = made->handle;
    return grun_call_send(call, &reply.base, err);
}

static grun_status take_step(grun_master_step *step, const callable *called,
                             const Tensorflow__RunCallableRequest *request, grun_error *err)
{
    if (request->n_feed != called->feed_count)
        return grun_invalid(err, "the callable takes %zu feeds, but was given %zu",
                            called->feed_count, request->n_feed);
    for (size_t i = 0; i < request->n_feed; i++)
        GRUN_TRY(grun_step_feed(step, called->feeds[i], request->feed[i], err));
    GRUN_TRY(grun_step_run(step, &called->goals, &called->options, err));

    Tensorflow__RunCallableResponse reply = TENSORFLOW__RUN_CALLABLE_RESPONSE__INIT;
    reply.metadata = step->metadata;
    reply.n_fetch = called->goals.fetch_count;
    reply.fetch =
        GRUN_ARENA_NEW(&step->call->outgoing.arena, Tensorflow__TensorProto *, reply.n_fetch);
    if (!reply.fetch)
        return grun_no_memory(err, "a reply");
    for (size_t i = 0; i < reply.n_fetch; i++)
        GRUN_TRY(grun_step_result(step, i, &reply.fetch[i], err));
    return grun_call_send(step->call, &reply.base, err);
}

GRUN_MASTER_HANDLER(run_callable)
{
    const Tensorflow__RunCallableRequest *request = message;
    GRUN_SCOPED(grun_master_step) step = { 0 };
    GRUN_TRY(grun_step_begin(&step, call, request->session_handle, request->request_id, err));
    GRUN_AUTO(callable) called = NULL;
    GRUN_TRY(find(&step.session.state->callables, request->handle, &called, err));
    return take_step(&step, called, request, err) == GRUN_OK ? GRUN_OK : grun_step_fail(&step, err);
}

/* As in TensorFlow, releasing a callable that is not there is no error. */
GRUN_MASTER_HANDLER(release_callable)
{
    const Tensorflow__ReleaseCallableRequest *request = message;
    GRUN_SCOPED(grun_master_session) session = { 0 };
    GRUN_TRY(grun_master_find(call, request->session_handle, &session, err));
    grun_callables *callables = &session.state->callables;
    pthread_mutex_lock(&callables->lock);
    callable_unref(
        grun_map_remove(&callables->by_handle, &request->handle, sizeof request->handle));
    pthread_mutex_unlock(&callables->lock);
    Tensorflow__ReleaseCallableResponse reply = TENSORFLOW__RELEASE_CALLABLE_RESPONSE__INIT;
    return grun_call_send(call, &reply.base, err);
}
