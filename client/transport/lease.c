/* Keeping a lease by holding it for a moment, several times in each grace period.
 *
 * A stream that stayed open would need a thread to poll it, and gRPC would then wake that thread
 * for the replies to everyone's calls. A renewal also needs no telling that the connection broke.
 */
#include "client/transport/lease.h"

#include "common/thread.h"

#define RENEWALS_PER_GRACE 5

struct grun_lease {
    grun_channel *channel;
    int64_t patience_ms;
    int replica;
    grun_arena arena;
    Graphrun__HoldLeaseResponse *terms;
    pthread_t renewer;
    sem_t closing;
};

static grun_status hold(grun_exchange *exchange, const Graphrun__HoldLeaseRequest *request,
                        grun_arena *arena, Graphrun__HoldLeaseResponse **reply, grun_error *err)
{
    GRUN_SCOPED(grun_stream) stream = { exchange };
    GRUN_TRY(grun_stream_send(&stream, &request->base, true, err));
    return grun_stream_receive(&stream, arena, reply, err);
}

grun_status grun_lease_renew(grun_exchange *exchange, const char *id, grun_error *err)
{
    Graphrun__HoldLeaseRequest request = GRAPHRUN__HOLD_LEASE_REQUEST__INIT;
    request.lease = (char *)id;
    GRUN_SCOPED(grun_arena) arena = { 0 };
    Graphrun__HoldLeaseResponse *reply;
    return hold(exchange, &request, &arena, &reply, err);
}

/* Returns false if the time passes first. */
static bool await_closing(grun_lease *lease, int64_t delay_ms)
{
    return grun_sem_wait_until(&lease->closing, grun_at_ms(grun_now_ns() / 1000000 + delay_ms));
}

static void *renew(void *context)
{
    grun_lease *lease = context;
    int64_t period_ms = GRUN_MAX(lease->terms->grace_ms / RENEWALS_PER_GRACE, 1);
    while (!await_closing(lease, period_ms)) {
        GRUN_SCOPED(grun_exchange)
        exchange = grun_exchange_begin(lease->channel, (grun_call_options){ lease->patience_ms });
        exchange.place.replica = lease->replica;
        grun_error err;
        if (grun_lease_renew(&exchange, lease->terms->lease, &err) == GRUN_NOT_FOUND)
            break;
    }
    return NULL;
}

static void lease_free(grun_lease *lease)
{
    if (!lease)
        return;
    sem_destroy(&lease->closing);
    grun_arena_clear(&lease->arena);
    grun_free(lease);
}
GRUN_DEFINE_AUTO(grun_lease, lease_free)

grun_status grun_lease_open(grun_exchange *exchange, int64_t grace_ms, int64_t patience_ms,
                            grun_lease **out, grun_error *err)
{
    GRUN_AUTO(grun_lease) lease = grun_alloc(1, sizeof *lease);
    if (!lease)
        return grun_no_memory(err, "a lease");
    *lease = (grun_lease){ exchange->channel, patience_ms };
    sem_init(&lease->closing, 0, 0);

    Graphrun__HoldLeaseRequest request = GRAPHRUN__HOLD_LEASE_REQUEST__INIT;
    request.grace_ms = grace_ms;
    GRUN_TRY(hold(exchange, &request, &lease->arena, &lease->terms, err));
    lease->replica = exchange->answered_by;
    GRUN_TRY(grun_thread_start(&lease->renewer, NULL, renew, lease, err));
    *out = GRUN_MOVE(lease);
    return GRUN_OK;
}

void grun_lease_close(grun_lease *lease)
{
    if (!lease || grun_is_forked()) {
        lease_free(lease);
        return;
    }
    sem_post(&lease->closing);
    pthread_join(lease->renewer, NULL);

    Graphrun__CloseLeaseRequest request = GRAPHRUN__CLOSE_LEASE_REQUEST__INIT;
    request.lease = lease->terms->lease;
    grun_channel_notify(lease->channel, lease->replica, &request.base, lease->patience_ms);
    lease_free(lease);
}

const char *grun_lease_id(const grun_lease *lease)
{
    return lease->terms->lease;
}
