/* Opening and closing partial runs in the native service. Their steps are calls of Run. */
#include "server/runtime/execution/partial.h"

#include "server/api/native/methods.h"

GRUN_NATIVE_HANDLER(open_partial_run)
{
    const Graphrun__OpenPartialRunRequest *request = message;
    grun_call_slow(call);
    Graphrun__Lifetime asked =
        grun_native_lifetime_message((grun_lifetime){ .idle_ms = request->idle_ms });
    grun_lifetime lifetime;
    GRUN_TRY(grun_native_lifetime(request->idle_ms ? &asked : NULL, &lifetime, err));
    grun_partial_options options = {
        .session = request->session,
        .outline = { (const char *const *)request->feeds, request->n_feeds,
                     (const char *const *)request->fetches, request->n_fetches },
        .idle_ms = lifetime.idle_ms,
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
