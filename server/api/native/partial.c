/* Opening and closing partial runs in the native service. Their steps are calls of Run. */
#include "server/runtime/execution/partial.h"

#include "server/api/native/methods.h"

GRUN_NATIVE_HANDLER(open_partial_run)
{
    const Graphrun__OpenPartialRunRequest *request = message;
    grun_call_slow(call);
    int64_t idle_ms = request->idle_ms ? request->idle_ms : GRUN_DEFAULT_IDLE_MS;
    GRUN_TRY(grun_native_check_duration("idle_ms", idle_ms, err));
    grun_partial_options options = {
        .session = request->session,
        .outline = { (const char *const *)request->feeds, request->n_feeds,
                     (const char *const *)request->fetches, request->n_fetches },
        .idle_ms = idle_ms,
    };
    grun_id id;
    GRUN_TRY(grun_partial_begin(call->context, call->principal, &options, &id, err));
    Graphrun__OpenPartialRunResponse reply = GRAPHRUN__OPEN_PARTIAL_RUN_RESPONSE__INIT;
    reply.partial_run = id.text;
    return grun_call_send(call, &reply.base, err);
}

GRUN_NATIVE_HANDLER(close_partial_run)
{
    const Graphrun__ClosePartialRunRequest *request = message;
    grun_call_slow(call);
    grun_partial_end(call->context, call->principal, request->partial_run);
    Graphrun__ClosePartialRunResponse reply = GRAPHRUN__CLOSE_PARTIAL_RUN_RESPONSE__INIT;
    return grun_call_send(call, &reply.base, err);
}
