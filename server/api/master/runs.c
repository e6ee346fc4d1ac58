/* RunStep, which names its feeds and fetches each time, and the setup of partial runs. */
#include "server/api/master/step.h"
#include "server/runtime/execution/partial.h"

/* The protocol has no way to end a partial run early. */
#define PARTIAL_IDLE_MS ((int64_t)60 * 60 * 1000)

static grun_status send_results(grun_master_step *step, const Tensorflow__RunStepRequest *request,
                                grun_error *err)
{
    grun_arena *arena = &step->call->outgoing.arena;
    Tensorflow__RunStepResponse reply = TENSORFLOW__RUN_STEP_RESPONSE__INIT;
    reply.metadata = step->metadata;
    reply.n_tensor = request->n_fetch;
    reply.tensor =
        grun_messages_new(arena, &tensorflow__named_tensor_proto__descriptor, reply.n_tensor);
    if (!reply.tensor)
        return grun_no_memory(err, "a reply");
    for (size_t i = 0; i < reply.n_tensor; i++) {
        reply.tensor[i]->name = request->fetch[i]; /* the client matches by exact spelling */
        GRUN_TRY(grun_step_result(step, i, &reply.tensor[i]->tensor, err));
    }
    return grun_call_send(step->call, &reply.base, err);
}

static grun_status take_step(grun_master_step *step, grun_call *call,
                             const Tensorflow__RunStepRequest *request, grun_error *err)
{
    GRUN_TRY(grun_step_begin(step, call, request->session_handle, request->request_id, err));
    grun_goals goals;
    GRUN_TRY(grun_goals_read(GRUN_NAME_LIST(request, fetch), GRUN_NAME_LIST(request, target),
                             &call->outgoing.arena, &goals, err));
    if (*request->partial_run_handle)
        step->partial_run = request->partial_run_handle;
    else if (!goals.count)
        return grun_invalid(err, "a step needs at least one fetch or target");
    for (size_t i = 0; i < request->n_feed; i++)
        GRUN_TRY(grun_step_feed(step, request->feed[i]->name, request->feed[i]->tensor, err));
    GRUN_TRY(grun_step_run(step, &goals, request->options, err));
    return send_results(step, request, err);
}

GRUN_MASTER_HANDLER(run_step)
{
    const Tensorflow__RunStepRequest *request = message;
    GRUN_SCOPED(grun_master_step) step = { 0 };
    if (take_step(&step, call, request, err) == GRUN_OK)
        return GRUN_OK;
    grun_status status = grun_step_fail(&step, err);
    /* The server has the last word on why a call was stopped. */
    if (!request->store_errors_in_response_body || grun_stop_reason(&call->stop) != GRUN_OK)
        return status;

    Tensorflow__RunStepResponse reply = TENSORFLOW__RUN_STEP_RESPONSE__INIT;
    reply.status_code = (int32_t)status;
    reply.status_error_message = err->message;
    return grun_call_send(call, &reply.base, err);
}

GRUN_MASTER_HANDLER(partial_run_setup)
{
    const Tensorflow__PartialRunSetupRequest *request = message;
    grun_call_slow(call);
    GRUN_TRY(grun_master_admit(call, request->request_id, err));
    GRUN_SCOPED(grun_master_session) session = { 0 };
    GRUN_TRY(grun_master_find(call, request->session_handle, &session, err));
    grun_goals goals;
    GRUN_TRY(grun_goals_read(GRUN_NAME_LIST(request, fetch), GRUN_NAME_LIST(request, target),
                             &call->outgoing.arena, &goals, err));
    grun_partial_options options = {
        .session = session.state->session.text,
        .outline = { (const char *const *)request->feed, request->n_feed, goals.names,
                     goals.count },
        .target_count = request->n_target,
        .idle_ms = PARTIAL_IDLE_MS,
    };
    grun_id id;
    GRUN_TRY(grun_partial_begin(grun_master_runtime(call), call->principal, &options, &id, err));
    Tensorflow__PartialRunSetupResponse reply = TENSORFLOW__PARTIAL_RUN_SETUP_RESPONSE__INIT;
    reply.partial_run_handle = id.text;
    return grun_call_send(call, &reply.base, err);
}
