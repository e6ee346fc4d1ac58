/* The calls that a server has in progress. Thread-safe. */
#pragma once

#include <pthread.h>

#include "server/api/access/gate.h"
#include "server/api/grpc/patrol.h"
#include "server/api/grpc/poller.h"
#include "server/api/grpc/seats.h"
#include "server/api/grpc/service.h"

typedef struct grun_calls {
    const grun_service *services;
    size_t service_count;
    grun_poller *poller;
    grun_seats seats;
    atomic_int hatches; /* that are being served */

    pthread_mutex_t lock;
    pthread_cond_t none_left;
    grun_waiters waiters; /* every call */
    struct server_call *lingering;
    bool draining;
} grun_calls;

/* Fill in the services and the poller afterwards. */
void grun_calls_init(grun_calls *calls, int seats, int64_t client_timeout_ms);

/* Takes over a call that has just arrived, and sees it to its end. */
void grun_calls_begin(grun_calls *calls, const grun_door *door, grpc_call *grpc,
                      const grpc_call_details *details, const grpc_metadata_array *headers);

/* Ends the calls that linger, now or later, with their farewells and GRUN_UNAVAILABLE. */
void grun_calls_drain(grun_calls *calls);

/* Waits until there are no calls, and says so. `until_ms` may be GRUN_FOREVER. */
bool grun_calls_await(grun_calls *calls, int64_t until_ms);
