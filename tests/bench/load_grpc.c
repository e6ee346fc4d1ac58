/* The load generator's unary calls, on gRPC's core. */
#include <grpc/byte_buffer.h>
#include <grpc/byte_buffer_reader.h>

#include "client/transport/channel.h"
#include "server/api/grpc/locks.h"
#include "tests/bench/load.h"

typedef struct pending {
    grpc_call *grpc;
    grpc_byte_buffer *sent, *received;
    grpc_metadata_array headers, trailers;
    grpc_status_code code;
    grpc_slice details;
} pending;

typedef struct connection {
    grpc_channel *channel;
    void *method;
    pending call;
} connection;

static connection connections[GRUN_LOAD_MAX_CLIENTS];
static grpc_completion_queue *queue;
static grpc_slice last_reply;

static grun_status connect_all(const grun_load *load, grun_error *err)
{
    (void)err;
    grun_locks_skip_checks();
    for (connection *each = connections; each < connections + load->clients; each++) {
        each->channel = grun_dial(&load->address);
        each->method = grpc_channel_register_call(each->channel, load->method, NULL, NULL);
    }
    queue = grpc_completion_queue_create_for_next(NULL);
    return GRUN_OK;
}

static grun_status begin_call(const grun_load *load, size_t client, grun_error *err)
{
    connection *self = &connections[client];
    grpc_slice bytes = grpc_slice_from_static_buffer(load->request.items, load->request.count);
    pending *call = &self->call;
    *call = (pending){
        grpc_channel_create_registered_call(self->channel, NULL, GRPC_PROPAGATE_DEFAULTS, queue,
                                            self->method, gpr_inf_future(GPR_CLOCK_MONOTONIC),
                                            NULL),
        grpc_raw_byte_buffer_create(&bytes, 1),
    };
    grpc_op ops[] = {
        { GRPC_OP_SEND_INITIAL_METADATA },
        { GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = call->sent },
        { GRPC_OP_SEND_CLOSE_FROM_CLIENT },
        { GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = { &call->headers } },
        { GRPC_OP_RECV_MESSAGE, .data.recv_message = { &call->received } },
        { GRPC_OP_RECV_STATUS_ON_CLIENT,
          .data.recv_status_on_client = { &call->trailers, &call->code, &call->details } },
    };
    if (grpc_call_start_batch(call->grpc, ops, GRUN_COUNT(ops), self, NULL) != GRPC_CALL_OK)
        return grun_fail(err, GRUN_INTERNAL, "gRPC refused a call");
    return GRUN_OK;
}

static grpc_slice flatten(grpc_byte_buffer *message)
{
    grpc_byte_buffer_reader reader;
    if (!message || !grpc_byte_buffer_reader_init(&reader, message))
        return grpc_empty_slice();
    grpc_slice whole = grpc_byte_buffer_reader_readall(&reader);
    grpc_byte_buffer_reader_destroy(&reader);
    return whole;
}

static grun_status await_call(const grun_load *load, grun_outcome *out, grun_error *err)
{
    (void)load;
    gpr_timespec patience = gpr_time_from_millis(GRUN_LOAD_PATIENCE_MS, GPR_TIMESPAN);
    grpc_event event = grpc_completion_queue_next(
        queue, gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), patience), NULL);
    if (event.type != GRPC_OP_COMPLETE)
        return grun_fail(err, GRUN_DEADLINE_EXCEEDED, "the server has stopped answering");
    connection *self = event.tag;
    pending *call = &self->call;
    grpc_slice_unref(last_reply);
    last_reply = flatten(call->received);
    *out = (grun_outcome){
        (size_t)(self - connections),
        (int)call->code,
        { (const char *)GRPC_SLICE_START_PTR(last_reply), GRPC_SLICE_LENGTH(last_reply) },
    };
    grpc_byte_buffer_destroy(call->sent);
    grpc_byte_buffer_destroy(call->received);
    grpc_metadata_array_destroy(&call->headers);
    grpc_metadata_array_destroy(&call->trailers);
    grpc_slice_unref(call->details);
    grpc_call_unref(call->grpc);
    return GRUN_OK;
}

const grun_load_transport grun_load_grpc = { connect_all, begin_call, await_call };
