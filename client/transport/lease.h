/* The lease that ties a client's sessions and handles to its life. */
#pragma once

#include "client/transport/stream.h"

typedef struct grun_lease grun_lease;

/* Opens a lease, and renews it until it is closed. The exchange's channel is borrowed until then. A
 * grace period of 0 is the daemon's default, and no later call waits longer than `patience_ms`. */
GRUN_MUST_CHECK grun_status grun_lease_open(grun_exchange *exchange, int64_t grace_ms,
                                            int64_t patience_ms, grun_lease **out, grun_error *err);

/* Renews one now. GRUN_NOT_FOUND if it has ended. */
GRUN_MUST_CHECK grun_status grun_lease_renew(grun_exchange *exchange, const char *id,
                                             grun_error *err);

/* Ends the lease on the daemon, if that can be reached. */
void grun_lease_close(grun_lease *lease);

/* Borrowed until the lease is closed. */
const char *grun_lease_id(const grun_lease *lease);
