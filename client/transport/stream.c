/* Blocking calls on gRPC's C core. Each polls the completion queue of its flight. */
#include "client/transport/stream.h"

#include <assert.h>
#include <string.h>

#include "client/transport/flight.h"
#include "common/id.h"
#include "common/rpc/spin.h"

/* A cancelled call ends at once, unless its connection is blocked in the middle of a write. */
#define STUCK_MS 50

#define REPLICA_HEADER "graphrun-replica"

static grun_status open_stream(grun_stream *stream, const ProtobufCMessageDescriptor *request,
                               grun_error *err)
{
    const grun_exchange *exchange = stream->exchange;
    stream->ask_at_ms = grun_now_ms() + GRUN_ASK_EVERY_MS;
    stream->flight =
        grun_flight_begin(exchange->channel, request, grun_gpr_deadline(&exchange->stop));
    return stream->flight ? GRUN_OK : grun_no_memory(err, "a call");
}

void grun_stream_clear(grun_stream *stream)
{
    if (stream->flight)
        grun_flight_end(stream->exchange->channel, GRUN_MOVE(stream->flight));
}

/* Operations that gRPC starts together. */
typedef struct batch {
    grpc_op ops[6];
    size_t count;
    bool copies;
    bool lends; /* the caller's memory, so it must be waited for */
    bool succeeded;
} batch;

static grpc_op *add(batch *work, grpc_op_type type)
{
    work->ops[work->count].op = type;
    return &work->ops[work->count++];
}

static void add_headers(batch *work, const grun_stream *stream)
{
    grpc_metadata *headers = stream->flight->own_headers;
    size_t count = 0;
    const grun_pass *pass = &stream->exchange->channel->pass;
    if (pass->has_token)
        headers[count++] = pass->authorization;
    int replica = stream->exchange->place.replica;
    const char digits[] = { (char)('0' + replica / 10), (char)('0' + replica % 10) };
    /* So short a slice holds its bytes itself, and needs no unref. */
    if (replica)
        headers[count++] = (grpc_metadata){ grpc_slice_from_static_string(REPLICA_HEADER),
                                            grpc_slice_from_copied_buffer(digits, sizeof digits) };
    grpc_op *op = add(work, GRPC_OP_SEND_INITIAL_METADATA);
    op->data.send_initial_metadata.metadata = headers;
    op->data.send_initial_metadata.count = count;
}

static int replica_in(const grpc_metadata_array *headers)
{
    for (size_t i = 0; i < headers->count; i++) {
        const grpc_metadata *header = &headers->metadata[i];
        if (!grpc_slice_str_cmp(header->key, REPLICA_HEADER) &&
            GRPC_SLICE_LENGTH(header->value) == 2)
            return grun_replica_read((const char *)GRPC_SLICE_START_PTR(header->value));
    }
    return 0;
}

static grun_status add_send(batch *work, grun_stream *stream, const ProtobufCMessage *message,
                            bool last, grun_error *err)
{
    if (!stream->flight) {
        GRUN_TRY(open_stream(stream, message->descriptor, err));
        add_headers(work, stream);
    }
    /* Nothing takes a loan back from gRPC, so a call that must end on time sends a copy. */
    static const grun_outgoing no_loans;
    const grun_exchange *exchange = stream->exchange;
    work->lends = exchange->outgoing.loans.count && !exchange->stop.deadline_ms && !work->copies;
    grpc_byte_buffer **sent = &stream->flight->sent;
    GRUN_TRY(grun_encode(work->lends ? &exchange->outgoing : &no_loans, message, sent, err));
    add(work, GRPC_OP_SEND_MESSAGE)->data.send_message.send_message = *sent;
    if (last)
        add(work, GRPC_OP_SEND_CLOSE_FROM_CLIENT);
    return GRUN_OK;
}

static void add_receive(batch *work, grun_stream *stream)
{
    grun_flight *flight = stream->flight;
    if (!stream->began_receiving)
        add(work, GRPC_OP_RECV_INITIAL_METADATA)->data.recv_initial_metadata.recv_initial_metadata =
            &flight->headers;
    stream->began_receiving = true;
    grpc_byte_buffer_destroy(GRUN_MOVE(flight->received));
    add(work, GRPC_OP_RECV_MESSAGE)->data.recv_message.recv_message = &flight->received;
}

/* The status is held back until the messages before it have been received, so this receives too. */
static void add_finish(batch *work, grun_stream *stream)
{
    add_receive(work, stream);
    grpc_op *op = add(work, GRPC_OP_RECV_STATUS_ON_CLIENT);
    op->data.recv_status_on_client.trailing_metadata = &stream->flight->trailers;
    op->data.recv_status_on_client.status = &stream->flight->code;
    op->data.recv_status_on_client.status_details = &stream->flight->details;
}

/* Times out if the call is stuck. A thread then has it, until the connection moves or breaks. */
static grpc_event cancel(const batch *work, grun_stream *stream, grun_status reason)
{
    grpc_call_cancel_with_status(stream->flight->call, (grpc_status_code)reason,
                                 "the call was cancelled", NULL);
    grpc_event event = grun_flight_pluck(stream->flight, grun_gpr_after_ms(STUCK_MS));
    if (event.type != GRPC_QUEUE_TIMEOUT)
        return event;
    if (work->lends || !grun_flight_abandon(stream->flight))
        return grun_flight_pluck(stream->flight, gpr_inf_future(GPR_CLOCK_MONOTONIC));
    stream->flight = NULL;
    return event;
}

static grpc_event sleep_on(const batch *work, grun_stream *stream)
{
    const grun_exchange *exchange = stream->exchange;
    for (;;) {
        grun_status reason = grun_exchange_reason_to_stop(stream->exchange, &stream->ask_at_ms);
        if (reason != GRUN_OK)
            return cancel(work, stream, reason);
        gpr_timespec until = grun_gpr_deadline(&exchange->stop);
        if (exchange->options.should_cancel)
            until = gpr_time_min(until, grun_gpr_after_ms(GRUN_ASK_EVERY_MS));
        grpc_event event = grun_flight_pluck(stream->flight, until);
        if (event.type != GRPC_QUEUE_TIMEOUT)
            return event;
    }
}

static grpc_event await(const batch *work, grun_stream *stream)
{
    grun_channel *channel = stream->exchange->channel;
    gpr_timespec end = grun_spin_begin();
    bool spins = !channel->slow &&
                 grun_exchange_reason_to_stop(stream->exchange, &stream->ask_at_ms) == GRUN_OK;
    for (; spins; spins = grun_spin_again(end)) {
        grpc_event event = grun_flight_pluck(stream->flight, gpr_inf_past(GPR_CLOCK_MONOTONIC));
        if (event.type != GRPC_QUEUE_TIMEOUT)
            return event;
    }
    grpc_event event = sleep_on(work, stream);
    channel->slow = grun_spin_is_over(end);
    return event;
}

static grun_status explain(const grun_stream *stream, grun_status status, grpc_slice details,
                           grun_error *err)
{
    grun_channel *channel = stream->exchange->channel;
    const char *address = channel->address.text;
    if (status == GRUN_DEADLINE_EXCEEDED)
        return grun_fail(err, status, "the daemon at %s did not answer before the deadline",
                         address);
    grun_error_set(err, status, "%.*s", (int)GRPC_SLICE_LENGTH(details),
                   (const char *)GRPC_SLICE_START_PTR(details));
    /* A proxy that loses a replica in the middle of its reply can only reset the stream. */
    if (stream->exchange->answered_by && (status == GRUN_CANCELLED || status == GRUN_INTERNAL) &&
        strstr(err->message, "Received RST_STREAM"))
        status = err->status = GRUN_UNAVAILABLE;
    int replica = stream->exchange->place.replica;
    if (status == GRUN_UNAVAILABLE && replica)
        grun_error_prefix(err, "replica %d does not answer at %s", replica, address);
    else if (status == GRUN_UNAVAILABLE)
        grun_error_prefix(err, "no daemon answers at %s", address);
    if (status == GRUN_UNAVAILABLE && channel->pass.advice && !stream->exchange->place.replica)
        grun_error_append(err, "; %s", channel->pass.advice);
    if (status == GRUN_UNAVAILABLE || status == GRUN_NOT_FOUND)
        channel->mishaps++;
    return status;
}

static void start(const batch *work, grun_flight *flight)
{
    grpc_call_error refused =
        grpc_call_start_batch(flight->call, work->ops, work->count, flight, NULL);
    assert(refused == GRPC_CALL_OK);
    (void)refused;
}

/* Fails only if the call had to be left behind. If an operation fails, the call's status says why.
 */
static grun_status complete(batch *work, grun_stream *stream, grun_error *err)
{
    grun_flight *flight = stream->flight;
    grpc_event event = await(work, stream);
    if (!stream->flight)
        return explain(stream,
                       stream->exchange->stop.cancelled ? GRUN_CANCELLED : GRUN_DEADLINE_EXCEEDED,
                       grpc_slice_from_static_string("the call was cancelled"), err);
    grpc_byte_buffer_destroy(GRUN_MOVE(flight->sent));
    stream->exchange->answered_by = replica_in(&flight->headers);
    work->succeeded = event.success;
    return GRUN_OK;
}

static grun_status perform(batch *work, grun_stream *stream, grun_error *err)
{
    start(work, stream->flight);
    return complete(work, stream, err);
}

static grun_status status_of(const grun_stream *stream, grun_error *err)
{
    grun_status status = (grun_status)stream->flight->code;
    return status == GRUN_OK ? GRUN_OK : explain(stream, status, stream->flight->details, err);
}

static grun_status finish(batch *work, grun_stream *stream, grun_error *err)
{
    add_finish(work, stream);
    GRUN_TRY(perform(work, stream, err));
    return status_of(stream, err);
}

static grun_status ended_early(const grun_stream *stream, grun_error *err)
{
    return grun_fail(err, GRUN_INTERNAL, "the daemon ended %s early", stream->flight->method->name);
}

static grun_status decode(const grun_stream *stream, grun_bulk bulk, grun_arena *arena, void *reply,
                          grun_error *err)
{
    if (!stream->flight->received)
        return ended_early(stream, err);
    return grun_decode(stream->flight->method->output, stream->flight->received, bulk, arena, reply,
                       err);
}

static grun_status call(grun_stream *stream, const ProtobufCMessage *request, grun_bulk bulk,
                        grun_arena *arena, void *reply, grun_error *err)
{
    batch work = { 0 };
    GRUN_TRY(add_send(&work, stream, request, true, err));
    GRUN_TRY(finish(&work, stream, err));
    return reply ? decode(stream, bulk, arena, reply, err) : GRUN_OK;
}

grun_status grun_exchange_call(grun_exchange *exchange, const ProtobufCMessage *request,
                               grun_arena *arena, void *reply, grun_error *err)
{
    GRUN_SCOPED(grun_stream) stream = { exchange };
    return call(&stream, request, GRUN_BULK_LIFT, arena, reply, err);
}

grun_status grun_stream_call(grun_stream *stream, const ProtobufCMessage *request,
                             grun_arena *arena, void *reply, grun_error *err)
{
    return call(stream, request, GRUN_BULK_LEAVE, arena, reply, err);
}

grun_status grun_stream_start(grun_stream *stream, const ProtobufCMessage *request, grun_error *err)
{
    batch work = { .copies = true };
    GRUN_TRY(add_send(&work, stream, request, true, err));
    add_finish(&work, stream);
    start(&work, stream->flight);
    return GRUN_OK;
}

bool grun_stream_poll(grun_stream *stream)
{
    if (!stream->has_ended)
        stream->has_ended =
            grun_flight_pluck(stream->flight, gpr_inf_past(GPR_CLOCK_MONOTONIC)).type !=
            GRPC_QUEUE_TIMEOUT;
    return stream->has_ended;
}

grun_status grun_stream_await(grun_stream *stream, grun_error *err)
{
    if (!grun_stream_poll(stream))
        GRUN_TRY(complete(&(batch){ 0 }, stream, err));
    return status_of(stream, err);
}

grun_status grun_stream_read(const grun_stream *stream, grun_arena *arena, void *reply,
                             grun_error *err)
{
    return decode(stream, GRUN_BULK_LEAVE, arena, reply, err);
}

void grun_channel_notify(grun_channel *channel, int replica, const ProtobufCMessage *request,
                         int64_t timeout_ms)
{
    if (grun_is_forked())
        return;
    GRUN_SCOPED(grun_exchange)
    exchange = grun_exchange_begin(channel, (grun_call_options){ timeout_ms });
    exchange.place.replica = replica;
    grun_error ignored;
    GRUN_IGNORE(grun_exchange_call(&exchange, request, NULL, NULL, &ignored));
}

grun_status grun_stream_finish(grun_stream *stream, grun_error *err)
{
    return finish(&(batch){ 0 }, stream, err);
}

grun_status grun_stream_send(grun_stream *stream, const ProtobufCMessage *message, bool last,
                             grun_error *err)
{
    batch work = { 0 };
    GRUN_TRY(add_send(&work, stream, message, last, err));
    GRUN_TRY(perform(&work, stream, err));
    if (work.succeeded)
        return GRUN_OK;
    GRUN_TRY(grun_stream_finish(stream, err));
    return ended_early(stream, err);
}

grun_status grun_stream_receive(grun_stream *stream, grun_arena *arena, void *reply,
                                grun_error *err)
{
    batch work = { 0 };
    add_receive(&work, stream);
    GRUN_TRY(perform(&work, stream, err));
    if (!work.succeeded || !stream->flight->received)
        GRUN_TRY(grun_stream_finish(stream, err));
    return grun_stream_read(stream, arena, reply, err);
}
