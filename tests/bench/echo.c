/* The least that a server on gRPC's core can do: one thread, the daemon's transport settings, and
 * no decoding. It echoes /bench.Floor/Echo, and tells a TensorFlow session that all went well. It
 * exits when its standard input closes. */
#include <grpc/byte_buffer.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/rpc/credentials.h"
#include "common/rpc/transport.h"
#include "server/api/grpc/locks.h"

/* A method, and the one call on it that is awaited or being answered. */
typedef struct method {
    const char *path;
    const char *answer; /* NULL to echo */
    void *registration;
    grpc_call *call;
    grpc_metadata_array headers;
    grpc_byte_buffer *message;
    gpr_timespec deadline;
    int cancelled;
    bool answering;
} method;

static grpc_server *server;
static grpc_completion_queue *queue;

static void await_call(method *self)
{
    *self = (method){ self->path, self->answer, self->registration };
    if (grpc_server_request_registered_call(server, self->registration, &self->call,
                                            &self->deadline, &self->headers, &self->message, queue,
                                            queue, self) != GRPC_CALL_OK)
        abort();
}

static void answer_call(method *self)
{
    if (self->answer || !self->message) {
        grpc_byte_buffer_destroy(self->message);
        grpc_slice bytes = grpc_slice_from_static_string(self->answer ? self->answer : "");
        self->message = grpc_raw_byte_buffer_create(&bytes, 1);
    }
    grpc_op ops[] = {
        { GRPC_OP_SEND_INITIAL_METADATA },
        { GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = self->message },
        { GRPC_OP_SEND_STATUS_FROM_SERVER },
        { GRPC_OP_RECV_CLOSE_ON_SERVER, .data.recv_close_on_server.cancelled = &self->cancelled },
    };
    self->answering = true;
    if (grpc_call_start_batch(self->call, ops, GRUN_COUNT(ops), self, NULL) != GRPC_CALL_OK)
        abort();
}

static void end_call(method *self)
{
    grpc_byte_buffer_destroy(self->message);
    grpc_metadata_array_destroy(&self->headers);
    grpc_call_unref(self->call);
    await_call(self);
}

static void *serve(void *unused)
{
    for (;;) {
        method *self =
            grpc_completion_queue_next(queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL).tag;
        (self->answering ? end_call : answer_call)(self);
    }
    return unused;
}

int main(void)
{
    static method methods[] = {
        { "/bench.Floor/Echo" },
        { "/tensorflow.MasterService/CreateSession", "\n\1s" }, /* session_handle: "s" */
        { "/tensorflow.MasterService/RunStep", "" },
        { "/tensorflow.MasterService/CloseSession", "" },
    };
    /* Freed memory is kept, or each large message would fault it in again. */
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 256 << 20);

    grun_locks_skip_checks();
    grpc_init();
    grun_transport_args args = grun_transport_defaults();
    grun_transport_set(&args, GRPC_ARG_MINIMAL_STACK, 1);
    server = grpc_server_create(&(grpc_channel_args){ args.count, args.items }, NULL);
    queue = grpc_completion_queue_create_for_next(NULL);
    grpc_server_register_completion_queue(server, queue, NULL);
    for (size_t i = 0; i < GRUN_COUNT(methods); i++)
        methods[i].registration = grpc_server_register_method(
            server, methods[i].path, NULL, GRPC_SRM_PAYLOAD_READ_INITIAL_BYTE_BUFFER, 0);
    int port = grpc_server_add_http2_port(server, "127.0.0.1:0",
                                          grpc_insecure_server_credentials_create());
    if (!port)
        return EXIT_FAILURE;
    grpc_server_start(server);
    for (size_t i = 0; i < GRUN_COUNT(methods); i++)
        await_call(&methods[i]);

    pthread_t thread;
    if (pthread_create(&thread, NULL, serve, NULL) != 0)
        return EXIT_FAILURE;
    printf("listening on 127.0.0.1:%d\n", port);
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    _exit(EXIT_SUCCESS);
}
