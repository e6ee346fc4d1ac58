/* Blocking calls on gRPC's C core. Each call borrows a completion queue and polls it. */
#include "client/transport/channel.h"

#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/transport/pass.h"
#include "client/transport/thread.h"
#include "common/id.h"
#include "common/rpc/log.h"
#include "common/rpc/spin.h"
#include "common/rpc/transport.h"

#define SERVICE graphrun__graph_run__descriptor

/* A broken connection is tried again well within a lease's grace period. */
#define FIRST_RETRY_MS 100
#define LONGEST_RETRY_MS 1000
#define REDIAL_MS 250

/* A cancelled call ends at once, unless its connection is blocked in the middle of a write. */
#define STUCK_MS 50

#define REPLICA_HEADER "graphrun-replica"

/* All that gRPC writes to in the course of a call, so that one that is stuck can be left behind. */
typedef struct grun_flight {
    grpc_completion_queue *queue; /* which alone is kept from call to call */
    grpc_call *call;
    grpc_metadata own_headers[2];
    grpc_metadata_array headers, trailers;
    grpc_byte_buffer *sent, *received;
    grpc_status_code code;
    grpc_slice details;
    struct grun_flight *next_idle;
} grun_flight;

struct grun_channel {
    grun_address_string address;
    grun_pass pass;
    grpc_channel *grpc;
    atomic_bool slow; /* the last answer took longer than a spin */
    atomic_uint mishaps;
    pthread_mutex_t lock;
    grun_flight *idle;
    void *methods[]; /* registered with gRPC, in the order of the service */
};

static bool forked;

static void note_fork(void)
{
    forked = true;
}

bool grun_is_forked(void)
{
    return forked;
}

/* gRPC is never shut down, since its threads may outlive that. */
static void start_grpc(void)
{
    if (!getenv("GRPC_VERBOSITY"))
        grun_grpc_log_nothing();
    pthread_atfork(NULL, NULL, note_fork);
    grpc_init();
}

static grpc_channel *dial(const grun_address *address, const grun_pass *pass)
{
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start_grpc);

    grun_transport_args args = grun_transport_defaults();
    grun_transport_set(&args, GRPC_ARG_MINIMAL_STACK, 1); /* perform() keeps the deadlines */
    grun_transport_set(&args, GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    /* Otherwise a new client would inherit another's failure to connect. */
    grun_transport_set(&args, GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    grun_transport_set(&args, GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, FIRST_RETRY_MS);
    grun_transport_set(&args, GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, LONGEST_RETRY_MS);
    grpc_channel_credentials *credentials = grun_pass_for_channel(pass);
    grpc_channel *channel = grpc_channel_create(grun_address_for_channel(address).text, credentials,
                                                &(grpc_channel_args){ args.count, args.items });
    grpc_channel_credentials_release(credentials);
    return channel;
}

grpc_channel *grun_dial(const grun_address *address)
{
    return dial(address, &(grun_pass){ 0 });
}

grun_status grun_channel_new(const char *text, const grun_credentials *credentials,
                             grun_channel **out, grun_error *err)
{
    grun_address address;
    GRUN_TRY(grun_address_parse(text, &address, err));
    GRUN_SCOPED(grun_pass) pass = { 0 };
    if (credentials)
        GRUN_TRY(grun_pass_init(&pass, credentials, &address, err));
    grun_channel *channel =
        grun_alloc_zeroed(1, sizeof *channel + SERVICE.n_methods * sizeof *channel->methods);
    if (!channel)
        return grun_no_memory(err, "a connection");

    pthread_mutex_init(&channel->lock, NULL);
    channel->address = grun_address_text(&address);
    channel->pass = GRUN_MOVE(pass);
    channel->grpc = dial(&address, &channel->pass);
    for (unsigned i = 0; i < SERVICE.n_methods; i++) {
        char path[128];
        snprintf(path, sizeof path, "/%s/%s", SERVICE.name, SERVICE.methods[i].name);
        channel->methods[i] = grpc_channel_register_call(channel->grpc, path, NULL, NULL);
    }
    *out = channel;
    return GRUN_OK;
}

static void flight_free(grun_flight *flight)
{
    grpc_completion_queue_destroy(flight->queue);
    grun_free(flight);
}

void grun_channel_free(grun_channel *channel)
{
    if (!channel || forked)
        return;
    grpc_channel_destroy(channel->grpc);
    for (grun_flight *flight = channel->idle, *next; flight; flight = next) {
        next = flight->next_idle;
        flight_free(flight);
    }
    grun_pass_clear(&channel->pass);
    pthread_mutex_destroy(&channel->lock);
    grun_free(channel);
}

const char *grun_channel_address(const grun_channel *channel)
{
    return channel->address.text;
}

unsigned grun_channel_mishaps(const grun_channel *channel)
{
    return channel->mishaps;
}

/* NULL if memory is refused. */
static grun_flight *take_flight(grun_channel *channel)
{
    pthread_mutex_lock(&channel->lock);
    grun_flight *flight = channel->idle;
    if (flight)
        channel->idle = flight->next_idle;
    pthread_mutex_unlock(&channel->lock);
    if (!flight && (flight = grun_alloc_zeroed(1, sizeof *flight)))
        flight->queue = grpc_completion_queue_create_for_pluck(NULL);
    return flight;
}

static void end_call(grun_flight *flight)
{
    grpc_byte_buffer_destroy(flight->sent);
    grpc_byte_buffer_destroy(flight->received);
    grpc_metadata_array_destroy(&flight->headers);
    grpc_metadata_array_destroy(&flight->trailers);
    grpc_slice_unref(flight->details);
    grpc_call_unref(flight->call);
}

static void return_flight(grun_channel *channel, grun_flight *flight)
{
    pthread_mutex_lock(&channel->lock);
    *flight = (grun_flight){ flight->queue, .next_idle = channel->idle };
    channel->idle = flight;
    pthread_mutex_unlock(&channel->lock);
}

static gpr_timespec after_ms(int64_t delay_ms)
{
    return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_millis(delay_ms, GPR_TIMESPAN));
}

static gpr_timespec deadline_of(const grun_stop *stop)
{
    return stop->deadline_ms ? after_ms(stop->deadline_ms - grun_now_ms())
                             : gpr_inf_future(GPR_CLOCK_MONOTONIC);
}

grun_exchange grun_exchange_begin(grun_channel *channel, grun_call_options options)
{
    int64_t deadline_ms = 0;
    if (options.timeout_ms &&
        __builtin_add_overflow(grun_now_ms(), GRUN_MAX(options.timeout_ms, 0), &deadline_ms))
        deadline_ms = 0;
    return (grun_exchange){ channel, { .deadline_ms = deadline_ms }, options };
}

void grun_exchange_redial(grun_exchange *exchange)
{
    grpc_channel *grpc = exchange->channel->grpc;
    if (grpc_channel_check_connectivity_state(grpc, false) != GRPC_CHANNEL_TRANSIENT_FAILURE)
        return;
    grpc_channel_reset_connect_backoff(grpc);
    grpc_completion_queue *queue = grpc_completion_queue_create_for_pluck(NULL);
    gpr_timespec until = gpr_time_min(after_ms(REDIAL_MS), deadline_of(&exchange->stop));
    grpc_channel_watch_connectivity_state(grpc, GRPC_CHANNEL_TRANSIENT_FAILURE, until, queue,
                                          queue);
    grpc_completion_queue_pluck(queue, queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    grpc_completion_queue_destroy(queue);
}

void grun_exchange_report(const grun_exchange *exchange, size_t done_bytes, size_t total_bytes)
{
    if (exchange->options.on_progress)
        exchange->options.on_progress(
            exchange->options.context, exchange->done_bytes + done_bytes,
            GRUN_MAX(exchange->total_bytes, exchange->done_bytes + total_bytes));
}

void grun_exchange_clear(grun_exchange *exchange)
{
    grun_outgoing_clear(&exchange->outgoing);
    /* A call that failed may end before the transport has dropped what it was sending. */
    while (exchange->keeper && exchange->keeper->refs > 1) {
        grpc_completion_queue *queue = grpc_completion_queue_create_for_pluck(NULL);
        grpc_completion_queue_pluck(queue, exchange, after_ms(1), NULL);
        grpc_completion_queue_destroy(queue);
    }
    grun_buffer_unref(GRUN_MOVE(exchange->keeper));
}

grun_status grun_exchange_keeper(grun_exchange *exchange, grun_buffer **out, grun_error *err)
{
    if (!exchange->keeper)
        exchange->keeper = grun_buffer_new(0);
    if (!exchange->keeper)
        return grun_no_memory(err, "a request");
    *out = exchange->keeper;
    return GRUN_OK;
}

static grun_status open_stream(grun_stream *stream, const ProtobufCMessageDescriptor *request,
                               grun_error *err)
{
    unsigned i = 0;
    while (SERVICE.methods[i].input != request)
        i++;
    grun_channel *channel = stream->exchange->channel;
    grun_flight *flight = stream->flight = take_flight(channel);
    if (!flight)
        return grun_no_memory(err, "a call");
    stream->method = &SERVICE.methods[i];
    stream->ask_at_ms = grun_now_ms() + GRUN_ASK_EVERY_MS;
    flight->call = grpc_channel_create_registered_call(channel->grpc, NULL, GRPC_PROPAGATE_DEFAULTS,
                                                       flight->queue, channel->methods[i],
                                                       deadline_of(&stream->exchange->stop), NULL);
    return GRUN_OK;
}

void grun_stream_clear(grun_stream *stream)
{
    if (!stream->flight)
        return;
    end_call(stream->flight);
    return_flight(stream->exchange->channel, GRUN_MOVE(stream->flight));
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

/* Why the caller no longer wants the answer, or GRUN_OK. */
grun_status grun_exchange_reason_to_stop(grun_exchange *exchange, int64_t *ask_at_ms)
{
    if (exchange->options.should_cancel && grun_now_ms() >= *ask_at_ms) {
        *ask_at_ms = grun_now_ms() + GRUN_ASK_EVERY_MS;
        if (!exchange->stop.cancelled && exchange->options.should_cancel(exchange->options.context))
            exchange->stop.cancelled = true;
    }
    return grun_stop_reason(&exchange->stop);
}

static grpc_event pluck(grun_flight *flight, gpr_timespec until)
{
    return grpc_completion_queue_pluck(flight->queue, flight, until, NULL);
}

static void *see_out(void *flight)
{
    pluck(flight, gpr_inf_future(GPR_CLOCK_MONOTONIC));
    end_call(flight);
    flight_free(flight);
    return NULL;
}

/* Times out if the call is stuck. A thread then has it, until the connection moves or breaks. */
static grpc_event cancel(const batch *work, grun_stream *stream, grun_status reason)
{
    grpc_call_cancel_with_status(stream->flight->call, (grpc_status_code)reason,
                                 "the call was cancelled", NULL);
    grpc_event event = pluck(stream->flight, after_ms(STUCK_MS));
    if (event.type != GRPC_QUEUE_TIMEOUT)
        return event;
    pthread_t thread;
    grun_error ignored;
    if (work->lends || grun_thread_start(&thread, see_out, stream->flight, &ignored) != GRUN_OK)
        return pluck(stream->flight, gpr_inf_future(GPR_CLOCK_MONOTONIC));
    pthread_detach(thread);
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
        gpr_timespec until = deadline_of(&exchange->stop);
        if (exchange->options.should_cancel)
            until = gpr_time_min(until, after_ms(GRUN_ASK_EVERY_MS));
        grpc_event event = pluck(stream->flight, until);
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
        grpc_event event = pluck(stream->flight, gpr_inf_past(GPR_CLOCK_MONOTONIC));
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
    return grun_fail(err, GRUN_INTERNAL, "the daemon ended %s early", stream->method->name);
}

static grun_status decode(const grun_stream *stream, grun_bulk bulk, grun_arena *arena, void *reply,
                          grun_error *err)
{
    if (!stream->flight->received)
        return ended_early(stream, err);
    return grun_decode(stream->method->output, stream->flight->received, bulk, arena, reply, err);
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
            pluck(stream->flight, gpr_inf_past(GPR_CLOCK_MONOTONIC)).type != GRPC_QUEUE_TIMEOUT;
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
    if (forked)
        return;
    GRUN_SCOPED(grun_exchange)
    exchange = grun_exchange_begin(channel, (grun_call_options){ timeout_ms });
    exchange.place.replica = replica;
    grun_error err;
    grun_status ignored = grun_exchange_call(&exchange, request, NULL, NULL, &err);
    (void)ignored;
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
