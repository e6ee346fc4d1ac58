/* The HTTP server: listeners that carry every protocol's routes. */
#pragma once

#include "common/rpc/address.h"
#include "server/api/access/gate.h"
#include "server/api/http/route.h"

typedef struct grun_http grun_http;

/* `protocols` is borrowed until the server is freed. */
GRUN_MUST_CHECK grun_status grun_http_new(const grun_routes *protocols, size_t protocol_count,
                                          int run_timeout_ms, int64_t client_timeout_ms,
                                          grun_http **out, grun_error *err);

/* Answers on a TCP address from now on, with a thread for each connection. Fills in a port of 0. */
GRUN_MUST_CHECK grun_status grun_http_listen(grun_http *http, grun_address *address,
                                             const grun_door *door, grun_error *err);

/* Refuses new connections and requests, and gives those under way `grace_ms` from now. */
void grun_http_close(grun_http *http, int64_t grace_ms);

/* After grun_http_close(): waits out the grace, cancels the requests that are left, and returns
 * whether there were none. */
bool grun_http_drain(grun_http *http);

/* Cancels any requests, and drops their connections. */
void grun_http_free(grun_http *http);
GRUN_DEFINE_AUTO(grun_http, grun_http_free)
