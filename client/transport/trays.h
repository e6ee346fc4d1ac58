/* The client's end of its trays. Thread-safe. */
#pragma once

#include <pthread.h>

#include "client/transport/stream.h"
#include "common/rpc/tray.h"

typedef struct grun_own_tray {
    grun_tray memory;
    char id[40]; /* empty if there is no tray */
} grun_own_tray;

/* Asks the daemon for a tray, and maps it. False if that cannot be done. */
bool grun_tray_open(grun_exchange *exchange, size_t wanted_bytes, grun_own_tray *out);
void grun_tray_unmap(grun_own_tray *tray);

/* All zeros is an empty stock. */
typedef struct grun_trays {
    pthread_mutex_t lock;
    grun_own_tray idle[4];
    size_t idle_count;
    size_t wanted_bytes; /* by the latest run */
    int64_t retry_at_ms; /* after a failure to get one, as when the daemon is on another machine */
} grun_trays;

void grun_trays_clear(grun_trays *trays);

/* Gives a tray that would have suited the latest run, if that needed one and one can be had. So a
 * program that runs once never pays for the fresh pages. */
grun_own_tray grun_trays_take(grun_trays *trays, grun_exchange *exchange);

/* A tray is `reusable` unless it has ended, or the daemon may yet write to it. */
void grun_trays_return(grun_trays *trays, grun_own_tray *tray, size_t wanted_bytes, bool reusable);
