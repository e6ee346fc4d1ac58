/* Fuzzes every protocol. An input is a series of requests to a daemon that holds only the model
 * in served/. gRPC's go straight to their handlers, and HTTP's through a listener on loopback. */
#include <arpa/inet.h>
#include <assert.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "server/api/grpc/inflate.h"
#include "server/api/http/http.h"
#include "server/api/http/rest.h"
#include "server/api/http/v2.h"
#include "server/api/kserve/kserve.h"
#include "server/api/log.h"
#include "server/api/master/master.h"
#include "server/api/native/native.h"
#include "server/api/operations/health.h"
#include "server/api/operations/metrics.h"
#include "server/api/operations/reflection.h"
#include "server/api/serving/serving.h"
#include "tests/fuzz/harness.h"

#define ID_BYTES (sizeof(grun_id) - 1)
#define MOST_IDS 8
#define MOST_PIECES 4
#define CLIENT_TIMEOUT_MS 60000

/* The kinds of part. A method's messages follow its name, and a body follows its head. */
enum {
    METHOD = 1,
    MESSAGE,
    GZIP_MESSAGE,
    DEFLATE_MESSAGE,
    HEAD,
    BODY
};

static grun_address http_address = { .name = "127.0.0.1" };

/* ---- Ids. "@0@" and so on, padded to an id's length, stand for those that replies have given. */

static char ids[MOST_IDS][ID_BYTES];
static size_t id_count;

static void learn_ids(const char *reply, size_t size)
{
    for (size_t at = 0, digits = 0; at < size && id_count < MOST_IDS; at++) {
        digits = reply[at] && strchr("0123456789abcdef", reply[at]) ? digits + 1 : 0;
        if (digits == ID_BYTES)
            memcpy(ids[id_count++], reply + at + 1 - ID_BYTES, ID_BYTES);
    }
}

static grun_string with_ids(grun_string bytes, grun_arena *arena)
{
    char *text = grun_fuzz_text(bytes, arena);
    for (char *at = text; at + ID_BYTES <= text + bytes.size; at++)
        if (at[0] == '@' && at[2] == '@' && (size_t)(at[1] - '0') < id_count)
            memcpy(at, ids[at[1] - '0'], ID_BYTES);
    return (grun_string){ text, bytes.size };
}

/* ---- gRPC */

/* The linker puts these two in place of grun_call_send() and grun_call_slow(). */
grun_status send_reply(grun_call *call, const ProtobufCMessage *reply,
                       grun_error *err) __asm__("__wrap_grun_call_send");
void ignore_slow(void *call) __asm__("__wrap_grun_call_slow");

grun_status send_reply(grun_call *call, const ProtobufCMessage *reply, grun_error *err)
{
    grpc_byte_buffer *encoded;
    GRUN_TRY(grun_encode(&call->outgoing, reply, &encoded, err));
    const grpc_slice_buffer *slices = &encoded->data.raw.slice_buffer;
    for (const grpc_slice *s = slices->slices; s < slices->slices + slices->count; s++) {
        grun_tensor bytes = { GRUN_U8, GRUN_SHAPE((int64_t)GRPC_SLICE_LENGTH(*s)),
                              (uint8_t *)GRPC_SLICE_START_PTR(*s) };
        grun_fuzz_touch(&bytes);
        learn_ids(bytes.data, GRUN_MIN(grun_tensor_bytes(&bytes), GRUN_BULK_BYTES));
    }
    grpc_byte_buffer_destroy(encoded);
    return GRUN_OK;
}

void ignore_slow(void *call)
{
    (void)call;
}

/* In pieces, as it would come from the network. */
static grpc_byte_buffer *receive(grun_string bytes, uint64_t kind)
{
    grpc_slice pieces[MOST_PIECES];
    size_t count = 1 + bytes.size % MOST_PIECES;
    for (size_t i = 0; i < count; i++) {
        size_t from = bytes.size * i / count, to = bytes.size * (i + 1) / count;
        pieces[i] = grpc_slice_from_copied_buffer(bytes.data + from, to - from);
    }
    grpc_compression_algorithm coding = kind == GZIP_MESSAGE      ? GRPC_COMPRESS_GZIP
                                        : kind == DEFLATE_MESSAGE ? GRPC_COMPRESS_DEFLATE
                                                                  : GRPC_COMPRESS_NONE;
    grpc_byte_buffer *message = grpc_raw_compressed_byte_buffer_create(pieces, count, coding);
    for (size_t i = 0; i < count; i++)
        grpc_slice_unref(pieces[i]);
    return message;
}

static grun_status handle(const grun_method *method, grun_call *call, grpc_byte_buffer **message,
                          grun_error *err)
{
    const void *request = NULL;
    if (*message && grun_message_is_compressed(*message))
        GRUN_TRY(grun_message_inflate(message, err));
    if (*message)
        GRUN_TRY(grun_decode(method->request, *message, method->bulk, &call->outgoing.arena,
                             &request, err));
    call->next = GRUN_NEXT_FINISH;
    return method->handler(call, request, err);
}

/* NULL unless the next part is a message. */
static grpc_byte_buffer *take_message(grun_string *input, grun_arena *arena)
{
    grun_string rest = *input;
    grun_part part;
    if (!grun_part_take(&rest, &part) || part.kind < MESSAGE || part.kind > DEFLATE_MESSAGE)
        return NULL;
    *input = rest;
    return receive(with_ids(part.bytes, arena), part.kind);
}

static void call_method(const grun_service *service, const grun_method *method, grun_string *input)
{
    grun_call call = { service->context,
                       .stop.deadline_ms = grun_now_ms() + grun_fuzz_timeout_ms() };
    grpc_byte_buffer *message = take_message(input, &call.arena);
    for (bool goes_on = message; goes_on;) {
        grun_error err = { 0 };
        bool accepted = grun_fuzz_accepts(handle(method, &call, &message, &err), &err);
        grun_outgoing_clear(&call.outgoing);
        grpc_byte_buffer_destroy(message);
        message =
            accepted && call.next == GRUN_NEXT_RECEIVE ? take_message(input, &call.arena) : NULL;
        goes_on = accepted && (call.next == GRUN_NEXT_RECEIVE || call.next == GRUN_NEXT_RESUME);
    }
    grun_arena_clear(&call.arena);
}

/* `name` is a byte that numbers a service, and then the name of one of its methods. */
static void call_by_name(const grun_health *all, grun_string name, grun_string *input)
{
    if (!name.size)
        return;
    const grun_service *service = &all->services[(uint8_t)*name.data % all->service_count];
    for (const grun_method *m = service->methods; m < service->methods + service->method_count; m++)
        if (strlen(m->name) == name.size - 1 && memcmp(m->name, name.data + 1, name.size - 1) == 0)
            call_method(service, m, input);
}

/* ---- HTTP */

static int connect_to_listener(void)
{
    struct sockaddr_in to = { AF_INET,
                              htons((uint16_t)http_address.port),
                              { htonl(INADDR_LOOPBACK) } };
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    /* Closing then resets the connection, so that the machine does not run out of ports. */
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
    if (connect(fd, (struct sockaddr *)&to, sizeof to) != 0)
        assert(!"the listener takes connections");
    return fd;
}

/* `head` is the request's line and some headers. Returns once the server has hung up. */
static void post(grun_string head, grun_string body)
{
    char text[4096];
    int fd = connect_to_listener();
    int size =
        snprintf(text, sizeof text, "Connection: close\r\nContent-Length: %zu\r\n\r\n", body.size);
    send(fd, head.data, head.size, MSG_NOSIGNAL | MSG_MORE);
    send(fd, text, (size_t)size, MSG_NOSIGNAL | MSG_MORE);
    send(fd, body.data, body.size, MSG_NOSIGNAL);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)); /* which flushes them */
    for (ssize_t got = 1; got > 0 || (got < 0 && errno == EINTR);) {
        /* The head may have promised more, which is common enough that the wait must be brief. */
        if (!poll(&(struct pollfd){ fd, POLLIN }, 1, grun_fuzz_timeout_ms() / 100))
            shutdown(fd, SHUT_WR);
        got = recv(fd, text, sizeof text - 1, 0);
        text[GRUN_MAX(got, 0)] = '\0';
        learn_ids(text, strlen(text));
        grun_error err;
        if (strncmp(text, "HTTP/1.1 ", 9) == 0 && text[9] != '2')
            grun_fuzz_accepts(grun_invalid(&err, "%s", text), &err);
    }
    close(fd);
}

/* ---- An input */

static void play(const grun_health *services, grun_string input)
{
    grun_string head = { "", 0 };
    for (grun_part part; grun_part_take(&input, &part);) {
        GRUN_SCOPED(grun_arena) arena = { 0 };
        if (part.kind == METHOD)
            call_by_name(services, part.bytes, &input);
        else if (part.kind == HEAD)
            head = part.bytes;
        else if (part.kind == BODY)
            post(head, with_ids(part.bytes, &arena));
    }
}

/* ---- The daemon */

static struct {
    grun_runtime *runtime;
    grun_master *master;
    grun_metrics *metrics;
    grun_serving serving;
    grun_service services[8];
    grun_health health;
    grun_routes routes[3];
} world;

static void end_world(void)
{
    grun_master_free(world.master);
    grun_watcher_free(world.serving.watcher);
    grun_metrics_free(world.metrics);
    grun_runtime_free(world.runtime);
}

static grun_status begin_world(grun_error *err)
{
    static const grun_watcher_options models = { .models = { { "m", SERVED_MODEL } },
                                                 .model_count = 1 };
    GRUN_TRY(
        grun_runtime_new(&(grun_runtime_options){ grun_memory_limit() / 2 }, &world.runtime, err));
    world.serving.runtime = world.runtime;
    GRUN_TRY(grun_metrics_new(world.runtime, NULL, &world.metrics, err));
    GRUN_TRY(grun_watcher_new(world.runtime, &models, &world.serving.watcher, err));
    GRUN_TRY(grun_master_new(world.runtime, &world.master, err));

    /* Numbered as in requests_seeds.py. */
    const grun_service services[GRUN_COUNT(world.services)] = {
        grun_native_service(world.runtime),
        grun_master_service(world.master),
        grun_serving_prediction_service(&world.serving),
        grun_serving_model_service(&world.serving),
        grun_serving_session_service(&world.serving),
        grun_kserve_service(world.runtime),
        grun_health_service(&world.health),
        grun_reflection_service(&world.health),
    };
    memcpy(world.services, services, sizeof services);
    world.health = (grun_health){ world.services, GRUN_COUNT(services) };
    world.routes[0] = grun_rest_routes(world.runtime);
    world.routes[1] = grun_v2_routes(world.runtime);
    world.routes[2] = grun_metrics_routes(world.metrics);
    return GRUN_OK;
}

grun_status grun_fuzz_set_up(grun_error *err)
{
    static const grun_door door = { .principal = GRUN_ANONYMOUS };
    static grun_http *http;
    grun_log_configure(GRUN_LOG_TEXT, GRUN_LOG_ERROR);
    GRUN_TRY(begin_world(err));
    GRUN_TRY(grun_http_new(world.routes, GRUN_COUNT(world.routes), grun_fuzz_timeout_ms(),
                           CLIENT_TIMEOUT_MS, &http, err));
    return grun_http_listen(http, &http_address, &door, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    play(&world.health, (grun_string){ (const char *)data, size });
    /* Whatever an input leaves behind has an id. */
    if (GRUN_MOVE(id_count)) {
        grun_error err;
        end_world();
        grun_fuzz_require(begin_world(&err), &err);
    }
    return 0;
}
