/* Blocking calls of the native service.
 *
 * The calling thread does the call's I/O itself, so no call waits for another thread to wake. */
#pragma once

#include "client/transport/exchange.h"

/* Makes a call whose outcome does not matter, as when freeing what would expire in any case. */
void grun_channel_notify(grun_channel *channel, int replica, const ProtobufCMessage *request,
                         int64_t timeout_ms);

/* Calls the method that takes `request`. The reply is decoded into `arena`, and `reply` is the
 * address of a pointer to its struct, or NULL to ignore it. */
GRUN_MUST_CHECK grun_status grun_exchange_call(grun_exchange *exchange,
                                               const ProtobufCMessage *request, grun_arena *arena,
                                               void *reply, grun_error *err);

/* A call in which either side streams. Set `exchange`, and leave the rest zero. */
typedef struct grun_stream {
    grun_exchange *exchange;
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
