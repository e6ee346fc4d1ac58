/* Lifetimes and leases in the native service. */
#include <inttypes.h>
#include <stdio.h>

#include "server/api/native/methods.h"

#define DEFAULT_GRACE_MS 30000

grun_status grun_native_check_duration(const char *field, int64_t duration_ms, grun_error *err)
{
    if (duration_ms < 1 || duration_ms > GRUN_YEAR_MS)
        return grun_invalid(err, "%s is %" PRId64 ", but must be from 1 to %" PRId64 " (a year)",
                            field, duration_ms, GRUN_YEAR_MS);
    return GRUN_OK;
}

grun_status grun_native_lifetime(const Graphrun__Lifetime *asked, grun_lifetime *out,
                                 grun_error *err)
{
    grun_lifetime lifetime = { .idle_ms = GRUN_DEFAULT_IDLE_MS };
    if (asked && asked->until_case == GRAPHRUN__LIFETIME__UNTIL_IDLE_MS) {
        GRUN_TRY(grun_native_check_duration("idle_ms", asked->idle_ms, err));
        lifetime.idle_ms = asked->idle_ms;
    } else if (asked && asked->until_case == GRAPHRUN__LIFETIME__UNTIL_LEASE && *asked->lease) {
        lifetime = (grun_lifetime){ .owner = asked->lease };
    }
    *out = lifetime;
    return GRUN_OK;
}

Graphrun__Lifetime grun_native_lifetime_message(grun_lifetime lifetime)
{
    Graphrun__Lifetime message = GRAPHRUN__LIFETIME__INIT;
    if (lifetime.owner) {
        message.until_case = GRAPHRUN__LIFETIME__UNTIL_LEASE;
        message.lease = (char *)lifetime.owner;
    } else {
        message.until_case = GRAPHRUN__LIFETIME__UNTIL_IDLE_MS;
        message.idle_ms = lifetime.idle_ms;
    }
    return message;
}

static void let_go(void *context)
{
    const grun_call *call = context;
    const grun_id *lease = call->state;
    grun_lease_let_go(call->context, call->principal, lease->text);
}

GRUN_NATIVE_HANDLER(hold_lease)
{
    const Graphrun__HoldLeaseRequest *request = message;
    Graphrun__HoldLeaseResponse reply = GRAPHRUN__HOLD_LEASE_RESPONSE__INIT;
    grun_id *lease = call->state = GRUN_ARENA_NEW(&call->arena, grun_id, 1);
    if (!lease)
        return grun_no_memory(err, "a lease");

    if (*request->lease) {
        GRUN_TRY(grun_lease_hold(call->context, call->principal, request->lease, err));
        snprintf(lease->text, sizeof lease->text, "%s", request->lease);
    } else {
        reply.grace_ms = request->grace_ms ? request->grace_ms : DEFAULT_GRACE_MS;
        GRUN_TRY(grun_native_check_duration("grace_ms", reply.grace_ms, err));
        GRUN_TRY(grun_lease_open(call->context, call->principal, reply.grace_ms, lease, err));
    }
    GRUN_TRY(grun_arena_defer(&call->arena, let_go, call, err));

    reply.lease = lease->text;
    call->next = GRUN_NEXT_LINGER;
    return grun_call_send(call, &reply.base, err);
}

GRUN_NATIVE_HANDLER(close_lease)
{
    const Graphrun__CloseLeaseRequest *request = message;
    grun_call_slow(call);
    GRUN_TRY(grun_lease_close(call->context, call->principal, request->lease, err));
    Graphrun__CloseLeaseResponse reply = GRAPHRUN__CLOSE_LEASE_RESPONSE__INIT;
    return grun_call_send(call, &reply.base, err);
}
