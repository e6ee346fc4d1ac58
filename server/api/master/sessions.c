/* Creating, extending, closing and resetting MasterService's sessions. */
#include <inttypes.h>
#include <string.h>

#include "server/api/master/methods.h"
#include "server/api/run_options.h"
#include "server/dialects/tensorflow/tensorflow.h"
#include "server/runtime/principals/checkpoints.h"
#include "server/runtime/registry.h"

/* The protocol has no lease, so nothing else ends the session of a client that died. */
#define SESSION_IDLE_MS ((int64_t)24 * 60 * 60 * 1000)

static void lend(void *object, void *out)
{
    grun_master_state *state = object;
    state->refs++;
    *(grun_master_state **)out = state;
}

static void unref(void *object)
{
    grun_master_state *state = object;
    if (!state || --state->refs)
        return;
    grun_callables_clear(&state->callables);
    grun_free(state);
}

static const grun_kind state_kind = {
    .noun = "TensorFlow session",
    .why_missing = "was closed or reset, expired",
    .lend = lend,
    .end = unref,
};

grun_status grun_master_find(const grun_call *call, const char *id, grun_master_session *out,
                             grun_error *err)
{
    grun_runtime *runtime = grun_master_runtime(call);
    if (grun_registry_get(runtime, call->principal, &state_kind, id, &out->state, err) ||
        grun_session_find(runtime, call->principal, out->state->session.text, &out->runs, err))
        return err->status = GRUN_ABORTED;
    return GRUN_OK;
}

void grun_master_session_clear(grun_master_session *session)
{
    grun_session_unref(GRUN_MOVE(session->runs));
    unref(GRUN_MOVE(session->state));
}

/* Another call may have closed it first. */
static void discard(const grun_call *call, const grun_id *session)
{
    grun_error ignored;
    GRUN_IGNORE(
        grun_session_close(grun_master_runtime(call), call->principal, session->text, &ignored));
}

/* Makes a session of the runtime one of this protocol, and sends its id. */
static grun_status adopt(grun_call *call, const grun_id *session, int64_t timeout_ms,
                         grun_error *err)
{
    grun_master_state *state = grun_alloc(1, sizeof *state);
    if (!state)
        return grun_no_memory(err, "a session");
    *state = (grun_master_state){ 1, *session, timeout_ms };
    grun_entry entry = { &state_kind, state, { .owner = session->text } };
    grun_id id;
    GRUN_TRY(grun_registry_add(grun_master_runtime(call), call->principal, &entry, &id, err));

    Tensorflow__CreateSessionResponse reply = TENSORFLOW__CREATE_SESSION_RESPONSE__INIT;
    reply.session_handle = id.text;
    /* A client that has given up would never learn of its session. */
    GRUN_TRY(grun_stop_check(&call->stop, err));
    return grun_call_send(call, &reply.base, err);
}

GRUN_MASTER_HANDLER(create_session)
{
    static const Tensorflow__ConfigProto defaults = TENSORFLOW__CONFIG_PROTO__INIT;
    const Tensorflow__CreateSessionRequest *request = message;
    const Tensorflow__ConfigProto *config = request->config ? request->config : &defaults;
    grun_call_slow(call);
    GRUN_SCOPED(grun_graph_draft) draft = { 0 };
    GRUN_TRY(grun_tf_graph_take(request->graph_def, &call->outgoing.arena, &draft, err));

    grun_session_options options = { .lifetime.idle_ms = SESSION_IDLE_MS };
    GRUN_TRY(grun_checkpoints_of(grun_master_runtime(call), call->principal, &options.files, err));
    if (!config->isolate_session_state)
        GRUN_TRY(grun_master_store(call, &options.shared, err));
    grun_id session;
    GRUN_TRY(grun_session_open(grun_master_runtime(call), call->principal, &draft, &options,
                               &session, err));
    grun_status status = adopt(call, &session, config->operation_timeout_in_ms, err);
    if (status != GRUN_OK)
        discard(call, &session);
    return status;
}

GRUN_MASTER_HANDLER(extend_session)
{
    const Tensorflow__ExtendSessionRequest *request = message;
    int64_t version = request->current_graph_version;
    if (version < 0)
        return grun_fail(err, GRUN_ABORTED, "no graph has version %" PRId64, version);
    grun_call_slow(call);
    GRUN_SCOPED(grun_master_session) session = { 0 };
    GRUN_TRY(grun_master_find(call, request->session_handle, &session, err));
    GRUN_SCOPED(grun_graph_draft) draft = { 0 };
    GRUN_TRY(grun_tf_graph_take(request->graph_def, &call->outgoing.arena, &draft, err));

    Tensorflow__ExtendSessionResponse reply = TENSORFLOW__EXTEND_SESSION_RESPONSE__INIT;
    GRUN_TRY(grun_session_extend(session.runs, &draft, version, &reply.new_graph_version, err));
    return grun_call_send(call, &reply.base, err);
}

GRUN_MASTER_HANDLER(close_session)
{
    const Tensorflow__CloseSessionRequest *request = message;
    grun_call_slow(call);
    GRUN_SCOPED(grun_master_session) session = { 0 };
    GRUN_TRY(grun_master_find(call, request->session_handle, &session, err));
    discard(call, &session.state->session);
    Tensorflow__CloseSessionResponse reply = TENSORFLOW__CLOSE_SESSION_RESPONSE__INIT;
    return grun_call_send(call, &reply.base, err);
}

GRUN_MASTER_HANDLER(list_devices)
{
    const Tensorflow__ListDevicesRequest *request = message;
    GRUN_SCOPED(grun_master_session) session = { 0 };
    if (*request->session_handle && grun_master_find(call, request->session_handle, &session, err))
        return err->status = GRUN_INVALID_ARGUMENT;

    Tensorflow__DeviceAttributes cpu = TENSORFLOW__DEVICE_ATTRIBUTES__INIT;
    cpu.name = GRUN_TF_DEVICE;
    cpu.device_type = "CPU";
    cpu.memory_limit = (int64_t)GRUN_MIN(grun_memory_limit(), (size_t)INT64_MAX);
    Tensorflow__ListDevicesResponse reply = TENSORFLOW__LIST_DEVICES_RESPONSE__INIT;
    reply.local_device = &(Tensorflow__DeviceAttributes *){ &cpu };
    reply.n_local_device = 1;
    return grun_call_send(call, &reply.base, err);
}

typedef GRUN_VEC(grun_id) id_list;

static grun_status list_session(void *context, const grun_id *id, const grun_entry *entry,
                                grun_error *err)
{
    (void)id;
    id_list *list = context;
    const grun_master_state *state = entry->object;
    return GRUN_PUSH(list, state->session, err);
}

GRUN_MASTER_HANDLER(reset)
{
    const Tensorflow__ResetRequest *request = message;
    grun_call_slow(call);
    grun_store *store;
    GRUN_TRY(grun_master_store(call, &store, err));
    GRUN_SCOPED_VEC id_list sessions = { 0 };
    GRUN_TRY(grun_registry_visit(grun_master_runtime(call), call->principal, &state_kind, NULL,
                                 list_session, &sessions, err));
    for (size_t i = 0; i < sessions.count; i++)
        discard(call, &sessions.items[i]);

    if (!request->n_container)
        grun_store_empty(store, (grun_string){ "", 0 });
    for (size_t i = 0; i < request->n_container; i++)
        grun_store_empty(store,
                         (grun_string){ request->container[i], strlen(request->container[i]) });
    Tensorflow__ResetResponse reply = TENSORFLOW__RESET_RESPONSE__INIT;
    return grun_call_send(call, &reply.base, err);
}
