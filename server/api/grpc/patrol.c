/* gRPC shows neither the size of a message nor its progress until all of it has arrived. So a
 * time-out covers a whole message, and an overflow is blamed on those that are slow to arrive. */
#include "server/api/grpc/patrol.h"

#include "common/memory.h"
#include "server/api/log.h"

#define CHECK_EVERY_MS 500
/* A small request arrives sooner than this. */
#define ARRIVAL_MS 20
/* After so many, the message must be on a stream that looks idle. */
#define MOST_UNEXPLAINED 4

/* Cuts off the calls that have awaited this for `least_ms`, and returns their number. */
static int cut_off(grun_waiters *waiters, grun_awaited awaited, int64_t least_ms,
                   const grun_error *why)
{
    int count = 0;
    int64_t now_ms = grun_now_ms();
    pthread_mutex_lock(waiters->lock);
    for (grun_waiter *each = LIST_FIRST(&waiters->list); each; each = LIST_NEXT(each, peers)) {
        if (each->awaited != awaited || now_ms - each->since_ms < least_ms ||
            atomic_exchange(&each->cut_off, true))
            continue;
        grpc_call_cancel_with_status(each->grpc, (grpc_status_code)why->status, why->message, NULL);
        count++;
    }
    pthread_mutex_unlock(waiters->lock);
    if (count)
        grun_log_event(GRUN_LOG_WARNING, "cut_off", GRUN_FIELDS({ "calls", .number = count }), "%s",
                       why->message);
    return count;
}

static void time_out(grun_waiters *waiters, grun_awaited awaited, const char *what)
{
    grun_error why;
    grun_error_set(&why, GRUN_DEADLINE_EXCEEDED, "%s within the client time-out of %g s", what,
                   (double)waiters->timeout_ms / 1000);
    cut_off(waiters, awaited, waiters->timeout_ms, &why);
}

static void shed(grun_waiters *waiters)
{
    grun_error why;
    grun_memory_explain(&why, "the requests that are arriving");
    if (!cut_off(waiters, GRUN_AWAIT_REQUEST, ARRIVAL_MS, &why) &&
        ++waiters->unexplained >= MOST_UNEXPLAINED)
        cut_off(waiters, GRUN_AWAIT_ANY_REQUEST, ARRIVAL_MS, &why);
}

void grun_waiters_patrol(void *context, bool overflowing)
{
    grun_waiters *waiters = context;
    if (overflowing) {
        shed(waiters);
    } else if (grun_now_ms() - waiters->checked_ms >= CHECK_EVERY_MS) {
        waiters->checked_ms = grun_now_ms();
        waiters->unexplained = 0;
        if (!waiters->timeout_ms)
            return;
        time_out(waiters, GRUN_AWAIT_REQUEST, "the request did not arrive");
        time_out(waiters, GRUN_AWAIT_READER, "the reply was not read");
    }
}
