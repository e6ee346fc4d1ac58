/* A connection to the native service, and blocking calls on it.
 *
 * The calling thread does the call's I/O itself, so no call waits for another thread to wake. */
#pragma once

#include <graphrun.h>
#include <grpc/grpc.h>

#include "common/rpc/address.h"
#include "common/rpc/encode.h"
#include "common/stop.h"
#include "proto/graphrun.pb-c.h"

/* Starts gRPC if need be, and makes a bare channel with the library's settings. */
grpc_channel *grun_dial(const grun_address *address);

/* Whether this process is a fork of one that had started gRPC, which is then unusable. */
bool grun_is_forked(void);

/* Thread-safe. */
typedef struct grun_channel grun_channel;

/* Connects with the first call. With NULL for `credentials` it shows none at all. */
GRUN_MUST_CHECK grun_status grun_channel_new(const char *address,
                                             const grun_credentials *credentials,
                                             grun_channel **out, grun_error *err);
void grun_channel_free(grun_channel *channel);

const char *grun_channel_address(const grun_channel *channel);

/* Counts the calls that were GRUN_UNAVAILABLE or GRUN_NOT_FOUND, as all are to a daemon that has
 * been lost or restarted. */
unsigned grun_channel_mishaps(const grun_channel *channel);

/* Makes a call whose outcome does not matter, as when freeing what would expire in any case. */
void grun_channel_notify(grun_channel *channel, int replica, const ProtobufCMessage *request,
                         int64_t timeout_ms);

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

/* Calls the method that takes `request`. The reply is decoded into `arena`, and `reply` is the
 * address of a pointer to its struct, or NULL to ignore it. */
GRUN_MUST_CHECK grun_status grun_exchange_call(grun_exchange *exchange,
                                               const ProtobufCMessage *request, grun_arena *arena,
                                               void *reply, grun_error *err);

/* A call in which either side streams. Set `exchange`, and leave the rest zero. */
typedef struct grun_stream {
    grun_exchange *exchange;
    const ProtobufCMethodDescriptor *method;
    struct grun_flight *flight; /* from the first message on */
    bool began_receiving;
    bool has_ended;    /* as grun_stream_poll() has found */
    int64_t ask_at_ms; /* when next to ask whether to cancel */
} grun_stream;

/* Cancels the call if it has not ended. */
void grun_stream_clear(grun_stream *stream);

/* grun_exchange_call(), but with GRUN_BULK_LEAVE: the bulk lasts until the stream is cleared. */
GRUN_MUST_CHECK grun_status grun_stream_call(grun_stream *stream, const ProtobufCMessage *request,
                                             grun_arena *arena, void *reply, grun_error *err);

/* The same in steps, which copy all of the request. A call that has started must be awaited, under
 * any exchange of its channel. grun_stream_poll() says whether that would return at once. */
GRUN_MUST_CHECK grun_status grun_stream_start(grun_stream *stream, const ProtobufCMessage *request,
                                              grun_error *err);
bool grun_stream_poll(grun_stream *stream);
GRUN_MUST_CHECK grun_status grun_stream_await(grun_stream *stream, grun_error *err);
GRUN_MUST_CHECK grun_status grun_stream_read(const grun_stream *stream, grun_arena *arena,
                                             void *reply, grun_error *err);

/* The first message chooses the method, and `last` says that no more follow. */
GRUN_MUST_CHECK grun_status grun_stream_send(grun_stream *stream, const ProtobufCMessage *message,
                                             bool last, grun_error *err);

/* Decodes the next message, with GRUN_BULK_LEAVE: its bulk lasts until the stream is used again.
 * The call's end is an error here. */
GRUN_MUST_CHECK grun_status grun_stream_receive(grun_stream *stream, grun_arena *arena, void *reply,
                                                grun_error *err);

/* Waits for the call to end, and returns its status. */
GRUN_MUST_CHECK grun_status grun_stream_finish(grun_stream *stream, grun_error *err);
