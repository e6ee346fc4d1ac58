/* Where a client keeps what it makes: a daemon, or one replica behind a proxy, and a lease there.
 *
 * New work goes to the current home, which is replaced once it is found to be lost. A client has
 * others on the replicas whose handles it has used, and on those that it has lost touch with, since
 * they may come back within the grace period. Thread-safe. */
#pragma once

#include <pthread.h>

#include "client/transport/lease.h"

typedef struct grun_home grun_home;

typedef struct grun_homes {
    grun_channel *channel;              /* borrowed */
    const grun_client_options *options; /* likewise */
    bool proxied;                       /* the channel leads to several replicas */
    _Atomic(grun_home *) current, newest;
    pthread_mutex_t lock;
} grun_homes;

/* Makes the first home, which shows that a daemon is there. */
GRUN_MUST_CHECK grun_status grun_homes_open(grun_homes *homes, grun_error *err);

/* Ends the leases. What has been settled stays valid until grun_homes_clear(). */
void grun_homes_close(grun_homes *homes);
void grun_homes_clear(grun_homes *homes);

/* When to spend a round trip on asking whether a home is still there. */
typedef enum grun_check {
    GRUN_CHECK_AFTER_MISHAP,
    GRUN_CHECK_ALWAYS
} grun_check;

/* Sets the exchange's place to the home on `replica`, or to the current one if that is 0. */
GRUN_MUST_CHECK grun_status grun_homes_settle(grun_homes *homes, int replica, grun_check check,
                                              grun_exchange *exchange, grun_error *err);

/* That of the current home, or 0. */
int grun_homes_replica(const grun_homes *homes);
