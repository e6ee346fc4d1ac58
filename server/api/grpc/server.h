/* The gRPC server: one set of listeners that carries every service. */
#pragma once

#include "server/api/grpc/listen.h"
#include "server/api/grpc/service.h"

typedef struct grun_server grun_server;

typedef struct grun_server_options {
    const char *channel_arguments; /* "KEY=VALUE,...", or NULL */
    int most_slow_calls;           /* up to GRUN_MAX_SLOW_CALLS */
    int64_t client_timeout_ms;     /* or 0 for none */
} grun_server_options;

/* `services` is borrowed until the server is freed. */
GRUN_MUST_CHECK grun_status grun_server_new(const grun_service *services, size_t service_count,
                                            const grun_server_options *options, grun_server **out,
                                            grun_error *err);

/* grun_listen(), for a server that has not started. All doors must be of one gate. */
GRUN_MUST_CHECK grun_status grun_server_listen(grun_server *server, grun_address *address,
                                               const grun_door *door, grun_error *err);

/* Answers calls from now on, on threads of its own. */
void grun_server_start(grun_server *server);

/* Refuses new calls, ends lingering ones, and waits for the rest. Cancels those that are left after
 * `grace_ms`, and returns whether there were none. */
bool grun_server_drain(grun_server *server, int64_t grace_ms);

/* Drains with no grace, if that has not been done. */
void grun_server_free(grun_server *server);
GRUN_DEFINE_AUTO(grun_server, grun_server_free)
