/* Times `y = x + 1` through libgraphrun, in turns with a bare gRPC echo of as many bytes, and
 * prints the two medians in seconds.
 *
 *     roundtrip DAEMON ECHO GRAPH FLOATS SECONDS */
#include <graphrun.h>
#include <grpc/byte_buffer.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/transport/channel.h"
#include "common/vec.h"

#define TURN_S 0.02

typedef struct contest {
    float *x;
    size_t count;
    grun_session *session;
    grpc_channel *channel;
    void *method;
    grpc_completion_queue *queue;
} contest;

typedef struct side {
    /* With `check`, it also looks at the answer. */
    grun_status (*call)(const contest *, bool check, grun_error *);
    GRUN_VEC(double) times_s;
} side;

static grun_status run_graph(const contest *self, bool check, grun_error *err)
{
    grun_feed feed = { "x", { GRUN_F32, 1, { (int64_t)self->count }, self->x } };
    grun_result *y;
    GRUN_TRY(grun_session_run(self->session, &feed, 1, &(grun_fetch){ "y" }, NULL, &y, err));
    bool right = y->array.dtype == GRUN_F32 && grun_array_count(&y->array) == self->count;
    for (size_t i = 0; check && right && i < self->count; i++)
        right = ((const float *)y->array.data)[i] == self->x[i] + 1;
    grun_result_free(y);
    return right ? GRUN_OK : grun_fail(err, GRUN_DATA_LOSS, "the daemon's answer is wrong");
}

/* Sends with no copy, and leaves the reply in the pieces that it came in. */
static grun_status echo(const contest *self, bool check, grun_error *err)
{
    gpr_timespec never = gpr_inf_future(GPR_CLOCK_MONOTONIC);
    grpc_slice bytes = grpc_slice_from_static_buffer(self->x, self->count * sizeof *self->x);
    grpc_byte_buffer *sent = grpc_raw_byte_buffer_create(&bytes, 1), *received = NULL;
    grpc_metadata_array headers = { 0 }, trailers = { 0 };
    grpc_status_code code = GRPC_STATUS_UNKNOWN;
    grpc_slice details = grpc_empty_slice();
    grpc_op ops[] = {
        { GRPC_OP_SEND_INITIAL_METADATA },
        { GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = sent },
        { GRPC_OP_SEND_CLOSE_FROM_CLIENT },
        { GRPC_OP_RECV_INITIAL_METADATA, .data.recv_initial_metadata = { &headers } },
        { GRPC_OP_RECV_MESSAGE, .data.recv_message = { &received } },
        { GRPC_OP_RECV_STATUS_ON_CLIENT,
          .data.recv_status_on_client = { &trailers, &code, &details } },
    };
    grpc_call *call = grpc_channel_create_registered_call(
        self->channel, NULL, GRPC_PROPAGATE_DEFAULTS, self->queue, self->method, never, NULL);
    if (grpc_call_start_batch(call, ops, GRUN_COUNT(ops), ops, NULL) != GRPC_CALL_OK)
        abort();
    grpc_completion_queue_pluck(self->queue, ops, never, NULL);

    bool right = code == GRPC_STATUS_OK && received &&
                 (!check || grpc_byte_buffer_length(received) == GRPC_SLICE_LENGTH(bytes));
    grpc_slice_unref(details);
    grpc_metadata_array_destroy(&headers);
    grpc_metadata_array_destroy(&trailers);
    grpc_byte_buffer_destroy(sent);
    grpc_byte_buffer_destroy(received);
    grpc_call_unref(call);
    return right ? GRUN_OK : grun_fail(err, GRUN_DATA_LOSS, "the echo failed");
}

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* The first call checks the answer and warms the caches, and is not timed. */
static grun_status take_turn(const contest *self, side *turn, grun_error *err)
{
    GRUN_TRY(turn->call(self, true, err));
    double end = now_s() + TURN_S;
    while (now_s() < end) {
        double start = now_s();
        GRUN_TRY(turn->call(self, false, err));
        GRUN_TRY(GRUN_PUSH(&turn->times_s, now_s() - start, err));
    }
    return GRUN_OK;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_s(side *timed)
{
    qsort(timed->times_s.items, timed->times_s.count, sizeof(double), compare);
    return timed->times_s.items[timed->times_s.count / 2];
}

static grun_status measure(contest *self, char **argv, grun_error *err)
{
    grun_client *client;
    GRUN_TRY(grun_client_connect(argv[1], NULL, &client, err));
    GRUN_TRY(grun_session_load_file(client, argv[3], NULL, &self->session, err));
    grun_address address;
    GRUN_TRY(grun_address_parse(argv[2], &address, err));
    self->channel = grun_dial(&address);
    self->method = grpc_channel_register_call(self->channel, "/bench.Floor/Echo", NULL, NULL);
    self->queue = grpc_completion_queue_create_for_pluck(NULL);

    side ours = { run_graph }, floor = { echo };
    double end = now_s() + strtod(argv[5], NULL);
    do {
        GRUN_TRY(take_turn(self, &ours, err));
        GRUN_TRY(take_turn(self, &floor, err));
    } while (now_s() < end);
    printf("%g %g\n", median_s(&ours), median_s(&floor));
    grun_session_close(self->session);
    grun_client_close(client);
    return GRUN_OK;
}

int main(int argc, char **argv)
{
    if (argc != 6) {
        fputs("usage: roundtrip DAEMON ECHO GRAPH FLOATS SECONDS\n", stderr);
        return EXIT_FAILURE;
    }
    contest self = { .count = strtoul(argv[4], NULL, 10) };
    GRUN_AUTO_FREE float *x = self.x = grun_alloc(self.count, sizeof *x);
    if (!x)
        return EXIT_FAILURE;
    for (size_t i = 0; i < self.count; i++)
        x[i] = (float)i;
    grun_error err;
    if (measure(&self, argv, &err) == GRUN_OK)
        return EXIT_SUCCESS;
    fprintf(stderr, "roundtrip: %s\n", err.message);
    return EXIT_FAILURE;
}
