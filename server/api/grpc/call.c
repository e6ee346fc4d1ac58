/* The life of one call: receive a request, run the handler, send, and do what it asks for next.
 *
 * These steps form one chain of batches, so only one thread at a time works on a call. A second
 * batch, started only for slow or lingering calls, waits for the client to cancel. */
#include "server/api/grpc/call.h"

#include <assert.h>
#include <string.h>

#include "common/thread.h"
#include "server/api/access/papers.h"
#include "server/api/grpc/hatch.h"
#include "server/api/grpc/inflate.h"
#include "server/api/requests.h"

/* A call serves its hatch for no longer, so that the gate and a server's stopping reach it. */
#define HATCH_MS 20

typedef struct server_call {
    grun_call public;
    grun_calls *calls;
    grpc_call *grpc;
    const grun_service *service;
    const grun_method *method;
    atomic_int refs; /* the chain's and the watch's */
    grun_admission admission;
    grun_waiter waiter;

    grun_event step;
    grpc_byte_buffer *received, *reply;
    int64_t arrived_ns; /* of the request that has had no answer yet, or 0 */
    bool handled;       /* the handler has run */
    bool sent_metadata; /* which must precede all else */

    bool is_slow;  /* in this run of the handler */
    bool refused;  /* a thread for slow work */
    bool at_hatch; /* its thread has left the polling to others */
    grun_seat seat;
    int64_t deadline_ms; /* the client's */

    grun_event watch;
    bool watching;
    int cancelled;

    struct server_call *next_lingering, **lingering_at;
} server_call;

static void run_handler(server_call *call);

/* ---- Ending */

static void forget(server_call *call)
{
    grun_calls *calls = call->calls;
    pthread_mutex_lock(&calls->lock);
    if (call->lingering_at) {
        *call->lingering_at = call->next_lingering;
        if (call->next_lingering)
            call->next_lingering->lingering_at = call->lingering_at;
    }
    LIST_REMOVE(&call->waiter, peers);
    if (LIST_EMPTY(&calls->waiters.list))
        pthread_cond_broadcast(&calls->none_left);
    pthread_mutex_unlock(&calls->lock);
}

static void drop_message(grpc_byte_buffer **message)
{
    if (*message)
        grpc_byte_buffer_destroy(GRUN_MOVE(*message));
}

static void unref(server_call *call)
{
    if (atomic_fetch_sub_explicit(&call->refs, 1, memory_order_acq_rel) != 1)
        return;
    drop_message(&call->received);
    drop_message(&call->reply);
    grun_arena_clear(&call->public.arena);
    grun_admission_clear(&call->admission);
    forget(call);
    grpc_call_unref(call->grpc);
    grun_free(call);
}

/* Another thread may go on with the call before this returns. */
static void start_batch(server_call *call, const grpc_op *ops, size_t count, grun_event *event,
                        void (*then)(void *call, bool ok))
{
    *event = (grun_event){ then, call };
    if (grpc_call_start_batch(call->grpc, ops, count, event, NULL) != GRPC_CALL_OK)
        assert(!"a call's batches follow gRPC's rules");
}

static grpc_op await_close(server_call *call)
{
    call->watching = true;
    return (grpc_op){ .op = GRPC_OP_RECV_CLOSE_ON_SERVER,
                      .data.recv_close_on_server.cancelled = &call->cancelled };
}

/* Adds up to two ops that send the reply, if there is one, and returns their count. */
static size_t add_reply(server_call *call, grpc_op *ops)
{
    size_t count = 0;
    grun_waiter_await(&call->waiter, GRUN_AWAIT_READER);
    if (!call->sent_metadata)
        ops[count++] = (grpc_op){ .op = GRPC_OP_SEND_INITIAL_METADATA };
    call->sent_metadata = true;
    if (call->reply)
        ops[count++] =
            (grpc_op){ .op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = call->reply };
    return count;
}

static void on_finished(void *call, bool ok)
{
    (void)ok;
    unref(call);
}

/* `message` is NULL for success. */
static void finish(server_call *call, grun_status status, const char *message)
{
    grpc_slice details = message ? grpc_slice_from_copied_string(message) : grpc_empty_slice();
    grpc_op ops[4];
    size_t count = add_reply(call, ops);
    ops[count++] = (grpc_op){
        .op = GRPC_OP_SEND_STATUS_FROM_SERVER,
        .data.send_status_from_server = { .status = (grpc_status_code)status,
                                          .status_details = message ? &details : NULL },
    };
    if (!call->watching)
        ops[count++] = await_close(call);
    start_batch(call, ops, count, &call->step, on_finished);
    grpc_slice_unref(details);
}

/* A stream has as many requests as it has answers that follow a message from the client. */
static void record(server_call *call, const grun_error *failure)
{
    if (!call->arrived_ns && !failure)
        return;
    static const grun_endpoint unknown = { &unknown, "grpc", { "unknown" } };
    grun_endpoint endpoint = unknown;
    if (call->method)
        endpoint = (grun_endpoint){ call->method,
                                    "grpc",
                                    { call->service->name, "/", call->method->name } };
    grun_requests_record(&endpoint, call->arrived_ns ? call->arrived_ns : grun_now_ns(), failure);
    call->arrived_ns = 0;
}

/* Takes back what a run of the handler had: its seat, and its principal's account. */
static void end_work(server_call *call)
{
    grun_pay_as(GRUN_PAYER_HOUSE);
    if (!GRUN_MOVE(call->is_slow))
        return;
    grun_seat_leave(&call->calls->seats, &call->seat);
    if (!call->at_hatch)
        grun_poller_take_back(call->calls->poller);
    call->public.stop.deadline_ms = call->deadline_ms;
}

static void fail(server_call *call, grun_error *err)
{
    bool stood_too_long =
        call->public.stop.deadline_ms != call->deadline_ms && err->status == GRUN_DEADLINE_EXCEEDED;
    if (stood_too_long || (call->refused && err->status == GRUN_CANCELLED))
        grun_seats_explain(&call->calls->seats, err);
    end_work(call);
    record(call, err);
    drop_message(&call->reply);
    finish(call, err->status, err->message);
}

/* ---- Slow and lingering calls */

static void on_closed(void *context, bool ok)
{
    server_call *call = context;
    if (!ok || call->cancelled)
        call->public.stop.cancelled = true;
    unref(call);
}

static void watch(server_call *call)
{
    if (call->watching)
        return;
    call->refs++;
    grpc_op op = await_close(call);
    start_batch(call, &op, 1, &call->watch, on_closed);
}

void grun_call_slow(void *context)
{
    server_call *call = context;
    if (call->is_slow)
        return;
    call->is_slow = true;
    watch(call);
    if (call->admission.payer == GRUN_PAYER_VITAL) {
        grun_poller_hand_off(call->calls->poller); /* or else it goes on where it is */
        return;
    }
    grun_seat_take(&call->calls->seats, call->public.principal, call->grpc, &call->seat);
    int64_t until_ms = grun_now_ms() + GRUN_STANDING_MS;
    if (call->seat.kind == GRUN_STANDING && (!call->deadline_ms || until_ms < call->deadline_ms))
        call->public.stop.deadline_ms = until_ms;
    if (call->seat.kind == GRUN_NO_PLACE || !grun_poller_hand_off(call->calls->poller)) {
        call->refused = true;
        call->public.stop.cancelled = true;
    }
}

/* Fails if the last reference has gone, and the call only waits for the lock to be forgotten. */
static bool revive(server_call *call)
{
    int refs = call->refs;
    while (refs && !atomic_compare_exchange_weak(&call->refs, &refs, refs + 1))
        continue;
    return refs;
}

/* Takes up the chain of a lingering call again, to finish it. The calls are locked. */
static void dismiss(server_call *call)
{
    static const char why[] = "the server is stopping";
    if (!call->public.farewell) {
        grpc_call_cancel_with_status(call->grpc, GRPC_STATUS_UNAVAILABLE, why, NULL);
    } else if (revive(call)) {
        GRUN_IGNORE(grun_call_send(&call->public, call->public.farewell, &(grun_error){ 0 }));
        finish(call, GRUN_UNAVAILABLE, why);
    }
}

/* Ends the chain, and leaves the call to the watch. */
static void linger(server_call *call)
{
    watch(call);
    grun_calls *calls = call->calls;
    pthread_mutex_lock(&calls->lock);
    call->next_lingering = calls->lingering;
    if (calls->lingering)
        calls->lingering->lingering_at = &call->next_lingering;
    call->lingering_at = &calls->lingering;
    calls->lingering = call;
    if (calls->draining)
        dismiss(call);
    pthread_mutex_unlock(&calls->lock);
    unref(call);
}

/* ---- The chain */

static grun_status decode_request(server_call *call, void *request, grun_error *err)
{
    if (!call->received)
        return call->handled ? GRUN_OK : grun_invalid(err, "the call has no request");
    bool is_compressed = grun_message_is_compressed(call->received);
    size_t size_bytes = grpc_byte_buffer_length(call->received);
    GRUN_TRY(grun_audience_check(call->method->audience, call->public.principal, err));
    GRUN_TRY(grun_stranger_check(call->public.principal, size_bytes, is_compressed, err));
    grun_admission_weigh(&call->admission, is_compressed ? SIZE_MAX : size_bytes);
    grun_pay_as(call->admission.payer);
    if (is_compressed || size_bytes >= GRUN_SLOW_BYTES) {
        grun_call_slow(call);
        GRUN_TRY(grun_stop_check(&call->public.stop, err));
    }
    if (is_compressed)
        GRUN_TRY(grun_message_inflate(&call->received, err));
    GRUN_TRY(grun_decode(call->method->request, call->received, call->method->bulk,
                         &call->public.outgoing.arena, request, err));
    if (call->method->bulk == GRUN_BULK_LIFT)
        drop_message(&call->received);
    return GRUN_OK;
}

static void on_received(void *context, bool ok)
{
    server_call *call = context;
    grun_waiter_await(&call->waiter, GRUN_AWAIT_NOTHING);
    if (call->received && !call->arrived_ns)
        call->arrived_ns = grun_now_ns();
    if (!ok || call->waiter.cut_off)
        unref(call);
    else
        run_handler(call);
}

static void receive(server_call *call)
{
    grpc_op op = { .op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &call->received };
    bool may_idle = call->method->manner == GRUN_MAY_IDLE;
    grun_waiter_await(&call->waiter, may_idle ? GRUN_AWAIT_ANY_REQUEST : GRUN_AWAIT_REQUEST);
    start_batch(call, &op, 1, &call->step, on_received);
}

static void on_sent(void *context, bool ok)
{
    server_call *call = context;
    grun_waiter_await(&call->waiter, GRUN_AWAIT_NOTHING);
    drop_message(&call->reply);
    if (!ok)
        unref(call);
    else if (call->public.next == GRUN_NEXT_RECEIVE)
        receive(call);
    else if (call->public.next == GRUN_NEXT_RESUME)
        run_handler(call);
    else
        linger(call);
}

/* Runs the handler once, on what has been received, if anything has. */
static grun_status handle(server_call *call, grun_error *err)
{
    const void *request = NULL;
    grun_status status = decode_request(call, &request, err);
    grun_tally_reset();
    if (status == GRUN_OK) {
        call->handled = true;
        call->public.next = GRUN_NEXT_FINISH;
        grun_pay_as(call->admission.payer);
        status = call->method->handler(&call->public, request, err);
    }
    grun_outgoing_clear(&call->public.outgoing);
    drop_message(&call->received);
    GRUN_TRY(status);
    if (call->reply || call->public.next == GRUN_NEXT_FINISH)
        record(call, NULL);
    end_work(call);
    return GRUN_OK;
}

/* Each request from a hatch is admitted and counted as a call is. It may leave a reply to send. */
static grun_status answer_at_hatch(server_call *call, grun_error *err)
{
    grun_hatch *hatch = call->public.hatch;
    int64_t until_ms = grun_now_ms() + HATCH_MS;
    while (grun_now_ms() < until_ms && grun_hatch_answer(hatch, call->reply)) {
        drop_message(&call->reply);
        grun_admission_clear(&call->admission);
        call->received = grun_hatch_await(hatch);
        if (!call->received)
            break;
        call->arrived_ns = grun_now_ns();
        GRUN_TRY(grun_admission_init(&call->admission, call->public.principal, call->method->manner,
                                     err));
        GRUN_TRY(handle(call, err));
    }
    return GRUN_OK;
}

static grun_status serve_hatch(server_call *call, grun_error *err)
{
    grun_calls *calls = call->calls;
    if (!grun_hatch_can_answer(call->public.hatch, call->reply))
        return GRUN_OK;
    if (++calls->hatches <= GRUN_MIN(GRUN_MAX_HATCHES, calls->seats.count))
        call->at_hatch = grun_poller_step_aside(calls->poller);
    grun_status status = call->at_hatch ? answer_at_hatch(call, err) : GRUN_OK;
    call->at_hatch = false;
    calls->hatches--;
    return status;
}

static void run_handler(server_call *call)
{
    grun_error err;
    grun_status status = handle(call, &err);
    if (call->public.hatch) {
        if (status == GRUN_OK)
            status = serve_hatch(call, &err);
        grun_hatch_decline(call->public.hatch);
    }
    if (status != GRUN_OK) {
        fail(call, &err);
        return;
    }
    if (call->public.next == GRUN_NEXT_FINISH) {
        finish(call, GRUN_OK, NULL);
    } else {
        /* With nothing to send the batch is empty, and completes at once. */
        grpc_op ops[2];
        start_batch(call, ops, call->reply ? add_reply(call, ops) : 0, &call->step, on_sent);
    }
}

grun_status grun_call_send(grun_call *call, const ProtobufCMessage *reply, grun_error *err)
{
    grpc_byte_buffer **encoded = &((server_call *)call)->reply;
    assert(!*encoded);
    return grun_encode(&call->outgoing, reply, encoded, err);
}

/* ---- Beginning */

/* If `*path` starts with "/" and `name`, steps past them. */
static bool take_segment(grun_string *path, const char *name)
{
    size_t length = 1 + strlen(name);
    if (path->size < length || *path->data != '/' || memcmp(path->data + 1, name, length - 1) != 0)
        return false;
    *path = (grun_string){ path->data + length, path->size - length };
    return true;
}

static grun_status route(server_call *call, const grpc_slice *method, grun_error *err)
{
    grun_string path = { (const char *)GRPC_SLICE_START_PTR(*method), GRPC_SLICE_LENGTH(*method) };
    for (size_t s = 0; s < call->calls->service_count; s++) {
        const grun_service *service = &call->calls->services[s];
        grun_string tail = path;
        if (!take_segment(&tail, service->name))
            continue;
        for (size_t m = 0; m < service->method_count; m++) {
            grun_string rest = tail;
            if (take_segment(&rest, service->methods[m].name) && rest.size == 0) {
                call->service = service;
                call->method = &service->methods[m];
                call->public.context = service->context;
                return GRUN_OK;
            }
        }
    }
    return grun_fail(err, GRUN_UNIMPLEMENTED, "graphrund has no method %.*s", (int)path.size,
                     path.data);
}

/* gRPC's clock has an origin of its own. The precise clock keeps a deadline from coming early. */
static int64_t deadline_ms_of(gpr_timespec deadline)
{
    if (deadline.tv_sec == INT64_MAX)
        return 0;
    gpr_timespec left = gpr_time_sub(deadline, gpr_now(deadline.clock_type));
    int64_t left_s = GRUN_MIN(GRUN_MAX(left.tv_sec, -1), INT32_MAX);
    return left_s * 1000 + (grun_now_ns() + left.tv_nsec) / 1000000 + 1;
}

void grun_calls_init(grun_calls *calls, int seats, int64_t client_timeout_ms)
{
    *calls = (grun_calls){
        .seats = { PTHREAD_MUTEX_INITIALIZER, seats },
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .none_left = PTHREAD_COND_INITIALIZER,
        .waiters = { &calls->lock, .timeout_ms = client_timeout_ms },
    };
}

void grun_calls_begin(grun_calls *calls, const grun_door *door, grpc_call *grpc,
                      const grpc_call_details *details, const grpc_metadata_array *headers)
{
    grun_error err;
    grun_poller_note_call(calls->poller);
    grun_pay_as(GRUN_PAYER_VITAL); /* as the call may prove to be */
    server_call *call = grun_alloc_zeroed(1, sizeof *call);
    grun_pay_as(GRUN_PAYER_HOUSE);
    if (!call) {
        grun_memory_explain(&err, "a call");
        grpc_call_cancel_with_status(grpc, GRPC_STATUS_RESOURCE_EXHAUSTED, err.message, NULL);
        grpc_call_unref(grpc);
        return;
    }
    call->calls = calls;
    call->grpc = call->waiter.grpc = grpc;
    call->refs = 1;
    call->arrived_ns = grun_now_ns();
    call->public.stop.deadline_ms = call->deadline_ms = deadline_ms_of(details->deadline);
    call->public.principal = GRUN_STRANGER;

    pthread_mutex_lock(&calls->lock);
    LIST_INSERT_HEAD(&calls->waiters.list, &call->waiter, peers);
    pthread_mutex_unlock(&calls->lock);

    grun_tally_reset();
    /* Who is calling is settled here, before any of the request is accepted. */
    if (route(call, &details->method, &err) == GRUN_OK &&
        grun_admit_grpc(door, grpc, headers, call->method->audience, &call->public.principal,
                        &err) == GRUN_OK &&
        grun_admission_init(&call->admission, call->public.principal, call->method->manner, &err) ==
            GRUN_OK)
        receive(call);
    else
        fail(call, &err);
}

void grun_calls_drain(grun_calls *calls)
{
    pthread_mutex_lock(&calls->lock);
    calls->draining = true;
    for (server_call *call = calls->lingering; call; call = call->next_lingering)
        dismiss(call);
    pthread_mutex_unlock(&calls->lock);
}

bool grun_calls_await(grun_calls *calls, int64_t until_ms)
{
    pthread_mutex_lock(&calls->lock);
    while (!LIST_EMPTY(&calls->waiters.list) &&
           grun_cond_wait_until(&calls->none_left, &calls->lock, grun_at_ms(until_ms)))
        continue;
    bool none = LIST_EMPTY(&calls->waiters.list);
    pthread_mutex_unlock(&calls->lock);
    return none;
}
