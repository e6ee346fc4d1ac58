/* Watching the gRPC calls that wait for their clients, and cutting off those that wait too long or
 * bring more than memory can hold. Thread-safe. */
#pragma once

#include <grpc/grpc.h>
#include <pthread.h>
#include <sys/queue.h>

#include "common/stop.h"

typedef enum grun_awaited {
    GRUN_AWAIT_NOTHING,
    GRUN_AWAIT_REQUEST,
    GRUN_AWAIT_ANY_REQUEST, /* which the client is free not to send */
    GRUN_AWAIT_READER,
} grun_awaited;

/* One call. */
typedef struct grun_waiter {
    grpc_call *grpc;
    _Atomic int64_t since_ms;
    _Atomic grun_awaited awaited;
    atomic_bool cut_off;
    LIST_ENTRY(grun_waiter) peers;
} grun_waiter;

static inline void grun_waiter_await(grun_waiter *waiter, grun_awaited awaited)
{
    if (awaited != GRUN_AWAIT_NOTHING)
        atomic_store_explicit(&waiter->since_ms, grun_now_ms(), memory_order_relaxed);
    atomic_store_explicit(&waiter->awaited, awaited, memory_order_release);
}

typedef struct grun_waiters {
    pthread_mutex_t *lock; /* over the list */
    LIST_HEAD(, grun_waiter) list;
    int64_t timeout_ms; /* or 0 for none */

    int64_t checked_ms;
    int unexplained; /* overflows since then, for which no call was to blame */
} grun_waiters;

/* A grun_patrol over grun_waiters. */
void grun_waiters_patrol(void *context, bool overflowing);
