/* The work of one public function, which may take several calls. For one thread at a time. */
#pragma once

#include "client/transport/channel.h"
#include "common/rpc/encode.h"
#include "common/stop.h"

typedef struct grun_place {
    int replica;                  /* the routing key; with 0, a proxy chooses */
    Graphrun__Lifetime *lifetime; /* of what is made there */
} grun_place;

/* What the calls that serve one purpose share. */
typedef struct grun_exchange {
    grun_channel *channel;
    grun_stop stop;
    grun_call_options options;
    grun_place place;
    int answered_by; /* the replica that a proxy named in the last reply, or 0 */
    grun_outgoing outgoing;
    grun_buffer *keeper;            /* stands for the caller's memory while gRPC sends from it */
    size_t done_bytes, total_bytes; /* of several transfers that are reported as one */
} grun_exchange;

grun_exchange grun_exchange_begin(grun_channel *channel, grun_call_options options);

/* If the last attempt to connect failed, makes the next now, and waits a moment for it. */
void grun_exchange_redial(grun_exchange *exchange);

void grun_exchange_report(const grun_exchange *exchange, size_t done_bytes, size_t total_bytes);

#define GRUN_ASK_EVERY_MS 20

/* grun_stop_reason(), after asking the caller whether to cancel if it is time to. */
grun_status grun_exchange_reason_to_stop(grun_exchange *exchange, int64_t *ask_at_ms);

/* Returns once gRPC has let go of all the memory that was lent under `keeper`. */
void grun_exchange_clear(grun_exchange *exchange);

/* The keeper with which to lend memory that lasts as long as the exchange. It is borrowed. */
GRUN_MUST_CHECK grun_status grun_exchange_keeper(grun_exchange *exchange, grun_buffer **out,
                                                 grun_error *err);
