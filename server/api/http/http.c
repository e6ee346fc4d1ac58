/* HTTP on libmicrohttpd: admitting a request, gathering its body, routing it and replying. */
#include "server/api/http/http.h"

#include <microhttpd.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/api/access/papers.h"
#include "server/api/bind.h"
#include "server/api/body.h"
#include "server/api/http/origin.h"
#include "server/api/http/watch.h"
#include "server/api/log.h"
#include "server/api/requests.h"

/* A client that is still sending would miss the error, so this much of a refused body is read. */
#define MAX_DISCARDED_BYTES (4 * GRUN_MAX_BODY_BYTES)
#define MAX_CONNECTIONS 2048U
#define DRAIN_POLL_MS 5

typedef struct listener {
    grun_http *http;
    struct MHD_Daemon *daemon;
    grun_exposure exposure;
    int closed_socket; /* ours once it takes no more connections; -1 until then */
    struct listener *next;
} listener;

struct grun_http {
    const grun_routes *protocols;
    size_t protocol_count;
    int run_timeout_ms;
    grun_door door;
    int64_t client_timeout_ms; /* or 0 */
    listener *listeners;
    grun_watch *watch;      /* from the first listener on */
    atomic_size_t requests; /* from their headers to the end of their replies */
    atomic_bool closed;
    int64_t grace_end_ms;
    grun_stop stop;
};

typedef struct request {
    const grun_route *route;
    void *context;
    grun_principal principal;
    grun_admission admission;
    grun_body body;
    grun_coding coding; /* of the body */
    size_t received_bytes;
    int64_t arrived_ns;
    unsigned refusal; /* the HTTP status that goes with `err`, or 0 */
    grun_error err;
} request;

static unsigned http_status(grun_status status)
{
    switch (status) {
    case GRUN_INVALID_ARGUMENT:
    case GRUN_FAILED_PRECONDITION:
    case GRUN_OUT_OF_RANGE:
        return MHD_HTTP_BAD_REQUEST;
    case GRUN_UNAUTHENTICATED:
        return MHD_HTTP_UNAUTHORIZED;
    case GRUN_PERMISSION_DENIED:
        return MHD_HTTP_FORBIDDEN;
    case GRUN_NOT_FOUND:
        return MHD_HTTP_NOT_FOUND;
    case GRUN_ALREADY_EXISTS:
    case GRUN_ABORTED:
        return MHD_HTTP_CONFLICT;
    case GRUN_RESOURCE_EXHAUSTED:
        return MHD_HTTP_TOO_MANY_REQUESTS;
    case GRUN_UNIMPLEMENTED:
        return MHD_HTTP_NOT_IMPLEMENTED;
    case GRUN_CANCELLED:
    case GRUN_UNAVAILABLE:
        return MHD_HTTP_SERVICE_UNAVAILABLE;
    case GRUN_DEADLINE_EXCEEDED:
        return MHD_HTTP_GATEWAY_TIMEOUT;
    default:
        return MHD_HTTP_INTERNAL_SERVER_ERROR;
    }
}

static const char *header(struct MHD_Connection *connection, const char *name)
{
    return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

static bool fits(const grun_route *route, const char *method, const char *path)
{
    size_t size = strlen(path), prefix = strlen(route->prefix), suffix = strlen(route->suffix);
    return strcmp(method, route->method) == 0 && size >= prefix + suffix &&
           memcmp(path, route->prefix, prefix) == 0 &&
           strcmp(path + size - suffix, route->suffix) == 0;
}

/* Names the routes that begin as the path does. */
static grun_status refuse_path(const grun_http *http, const char *method, const char *path,
                               grun_error *err)
{
    grun_error_set(err, GRUN_NOT_FOUND, "nothing answers %s %s", method, path);
    int named = 0;
    for (size_t i = 0; i < http->protocol_count; i++)
        for (size_t j = 0; j < http->protocols[i].count; j++) {
            const grun_route *route = &http->protocols[i].items[j];
            if (*route->suffix && strncmp(path, route->prefix, strlen(route->prefix)) == 0)
                grun_error_append(err, "%s %s %sMODEL%s", named++ ? "," : "; try", route->method,
                                  route->prefix, route->suffix);
        }
    return GRUN_NOT_FOUND;
}

static grun_status admit(const listener *self, struct MHD_Connection *connection,
                         const char *method, const char *path, request *r)
{
    const grun_http *http = self->http;
    GRUN_TRY(grun_origin_check(header(connection, MHD_HTTP_HEADER_HOST),
                               header(connection, MHD_HTTP_HEADER_ORIGIN), self->exposure,
                               &r->err));
    if (http->closed)
        return grun_fail(&r->err, GRUN_UNAVAILABLE, "the server is stopping");
    for (const grun_routes *routes = http->protocols;
         routes < http->protocols + http->protocol_count; routes++)
        for (size_t i = 0; i < routes->count; i++)
            if (fits(&routes->items[i], method, path)) {
                r->route = &routes->items[i];
                r->context = routes->context;
                GRUN_TRY(grun_admit_http(&http->door, connection, r->route->audience, &r->principal,
                                         &r->err));
                return grun_admission_init(&r->admission, r->principal, r->route->manner, &r->err);
            }
    return refuse_path(http, method, path, &r->err);
}

static size_t header_size(struct MHD_Connection *connection, const char *name)
{
    const char *text = header(connection, name);
    return text ? strtoull(text, NULL, 10) : 0;
}

/* Takes the outcome of a step that gathers the body. */
static void check_body(request *r, grun_status status)
{
    if (status == GRUN_OK)
        return;
    r->refusal = status == GRUN_OUT_OF_RANGE ? MHD_HTTP_CONTENT_TOO_LARGE : http_status(status);
    grun_body_clear(&r->body);
}

/* For when there is no memory to say more. */
static enum MHD_Result refuse_for_memory(struct MHD_Connection *connection)
{
    static char text[] = "{\"error\": \"no memory for a reply: see the memory limit\"}\n";
    struct MHD_Response *response =
        MHD_create_response_from_buffer(sizeof text - 1, text, MHD_RESPMEM_PERSISTENT);
    if (!response)
        return MHD_NO;
    bool queued =
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, "application/json") &&
        MHD_queue_response(connection, http_status(GRUN_RESOURCE_EXHAUSTED), response);
    MHD_destroy_response(response);
    return queued ? MHD_YES : MHD_NO;
}

/* `json_bytes` is as `reply_json_bytes` in an exchange. */
static enum MHD_Result reply_take(struct MHD_Connection *connection, unsigned status,
                                  grun_json_writer *json, size_t json_bytes, grun_coding coding,
                                  const char *type)
{
    struct MHD_Response *response = json->failed
                                        ? NULL
                                        : MHD_create_response_from_buffer_with_free_callback(
                                              json->bytes.count, json->bytes.items, grun_free);
    if (!response) {
        grun_bytes_clear(&json->bytes);
        return refuse_for_memory(connection);
    }
    if (!type)
        type = json_bytes ? "application/octet-stream" : "application/json";
    char length[GRUN_JSON_NUMBER_BYTES];
    snprintf(length, sizeof length, "%zu", json_bytes);
    bool queued =
        (coding == GRUN_IDENTITY ||
         MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_ENCODING,
                                 grun_coding_name(coding))) &&
        (!json_bytes || MHD_add_response_header(response, GRUN_JSON_LENGTH_HEADER, length)) &&
        (status != MHD_HTTP_UNAUTHORIZED ||
         MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer")) &&
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type) &&
        MHD_add_response_header(response, MHD_HTTP_HEADER_X_CONTENT_TYPE_OPTIONS, "nosniff") &&
        MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return queued ? MHD_YES : MHD_NO;
}

static void record(const request *r, const grun_error *failure)
{
    const grun_route *route = r->route;
    static const grun_endpoint unknown = { &unknown, "http", { "unknown" } };
    grun_endpoint endpoint = unknown;
    if (route) {
        const char *subject = strrchr(route->prefix, '/')[1] ? "" : "*";
        endpoint = (grun_endpoint){ route,
                                    "http",
                                    { route->method, " ", route->prefix, subject, route->suffix } };
    }
    grun_requests_record(&endpoint, r->arrived_ns, failure);
}

static enum MHD_Result refuse(struct MHD_Connection *connection, const request *r)
{
    record(r, &r->err);
    grun_pay_as(GRUN_PAYER_VITAL);
    grun_json_writer json = { 0 };
    grun_json_put(&json, "{");
    grun_json_put_member(&json, "error", r->err.message);
    grun_json_put(&json, "}\n");
    return reply_take(connection, r->refusal, &json, 0, GRUN_IDENTITY, NULL);
}

static grun_status handle(request *r, const char *path, grun_exchange *exchange)
{
    path += strlen(r->route->prefix);
    exchange->subject =
        grun_arena_text(&exchange->arena, path, strlen(path) - strlen(r->route->suffix));
    if (!exchange->subject)
        return grun_no_memory(&r->err, "the path");
    GRUN_TRY(grun_body_add(&r->body, "", 0, &r->err));
    exchange->body = r->body.data;
    exchange->body_bytes = (uint32_t)r->body.size_bytes;
    exchange->body_buffer = r->body.buffer;
    GRUN_TRY(r->route->handler(exchange, &r->err));
    if (!exchange->reply_json_bytes && !exchange->content_type)
        grun_json_put(&exchange->reply, "\n");
    return exchange->reply.failed ? grun_no_memory(&r->err, "the reply") : GRUN_OK;
}

static enum MHD_Result answer(const grun_http *http, struct MHD_Connection *connection,
                              const char *path, request *r)
{
    grun_exchange exchange = {
        .context = r->context,
        .principal = r->principal,
        .json_length = header(connection, GRUN_JSON_LENGTH_HEADER),
        .stop = { .deadline_ms = grun_now_ms() + http->run_timeout_ms, .parent = &http->stop },
    };
    grun_watched watched = {
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
        &exchange.stop,
    };
    grun_watch_add(http->watch, &watched);
    grun_status status = handle(r, path, &exchange);
    grun_watch_remove(http->watch, &watched);
    grun_arena_clear(&exchange.arena);
    grun_body_clear(&r->body);

    grun_coding coding = grun_coding_choose(
        exchange.compressible ? header(connection, MHD_HTTP_HEADER_ACCEPT_ENCODING) : NULL);
    if (status == GRUN_OK)
        status = grun_reply_compress(&exchange.reply.bytes, coding, &r->err);
    if (status == GRUN_OK) {
        record(r, NULL);
        return reply_take(connection, MHD_HTTP_OK, &exchange.reply, exchange.reply_json_bytes,
                          coding, exchange.content_type);
    }
    grun_bytes_clear(&exchange.reply.bytes);
    r->refusal = http_status(status);
    return refuse(connection, r);
}

static enum MHD_Result begin(const listener *self, struct MHD_Connection *connection,
                             const char *method, const char *path, request *r)
{
    self->http->requests++;
    r->arrived_ns = grun_now_ns();
    grun_tally_reset(); /* the connection keeps its thread */
    size_t declared_bytes = header_size(connection, MHD_HTTP_HEADER_CONTENT_LENGTH);
    r->body.expected_bytes = declared_bytes;
    r->body.aligned_at = header_size(connection, GRUN_JSON_LENGTH_HEADER);
    if (admit(self, connection, method, path, r) != GRUN_OK)
        r->refusal = http_status(r->err.status);
    else if (grun_coding_read(header(connection, MHD_HTTP_HEADER_CONTENT_ENCODING), &r->coding,
                              &r->err) != GRUN_OK)
        r->refusal = MHD_HTTP_UNSUPPORTED_MEDIA_TYPE;
    else if (declared_bytes > GRUN_MAX_BODY_BYTES)
        check_body(r, grun_fail(&r->err, GRUN_OUT_OF_RANGE,
                                "Content-Length %zu: the body is over the limit of %zu MiB",
                                declared_bytes, GRUN_MAX_BODY_BYTES >> 20));
    if (r->refusal &&
        (header(connection, MHD_HTTP_HEADER_EXPECT) || declared_bytes > MAX_DISCARDED_BYTES))
        return refuse(connection, r);
    return MHD_YES;
}

static grun_status gather(request *r, const char *data, size_t size_bytes)
{
    GRUN_TRY(grun_stranger_check(r->principal,
                                 GRUN_MAX(r->body.expected_bytes, r->received_bytes + size_bytes),
                                 r->coding != GRUN_IDENTITY, &r->err));
    return grun_body_add(&r->body, data, size_bytes, &r->err);
}

/* The library times out a client that is silent, but not one that trickles. */
static bool is_overdue(const grun_http *http, const request *r)
{
    return http->client_timeout_ms &&
           (grun_now_ns() - r->arrived_ns) / 1000000 > http->client_timeout_ms;
}

/* The state of a request that there was no memory to remember. Its body is read before it is
 * refused, unless that could go on for too long. */
static char forgotten;

static enum MHD_Result forget(struct MHD_Connection *connection, void **state)
{
    *state = &forgotten;
    bool is_short = !header(connection, MHD_HTTP_HEADER_TRANSFER_ENCODING) &&
                    header_size(connection, MHD_HTTP_HEADER_CONTENT_LENGTH) <= MAX_DISCARDED_BYTES;
    return is_short ? MHD_YES : refuse_for_memory(connection);
}

/* Called with the headers, then with each piece of the body, and then with nothing. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *data, size_t *size_bytes, void **state)
{
    (void)version;
    const listener *self = context;
    if (*state == &forgotten)
        return GRUN_MOVE(*size_bytes) ? MHD_YES : refuse_for_memory(connection);
    request *r = *state;
    if (!r) {
        *state = r = calloc(1, sizeof *r);
        return r ? begin(self, connection, method, path, r) : forget(connection, state);
    }
    grun_admission_weigh(&r->admission,
                         r->coding == GRUN_IDENTITY ? r->received_bytes + *size_bytes : SIZE_MAX);
    grun_pay_as(r->admission.payer);
    if (*size_bytes) {
        if (!r->refusal)
            check_body(r, gather(r, data, *size_bytes));
        r->received_bytes += GRUN_MOVE(*size_bytes);
        return r->received_bytes <= MAX_DISCARDED_BYTES && !is_overdue(self->http, r) ? MHD_YES
                                                                                      : MHD_NO;
    }
    if (!r->refusal && r->received_bytes && grun_body_decompress(&r->body, r->coding, &r->err))
        check_body(r,
                   grun_error_prefix(&r->err, "Content-Encoding %s", grun_coding_name(r->coding)));
    return r->refusal ? refuse(connection, r) : answer(self->http, connection, path, r);
}

static void on_end(void *context, struct MHD_Connection *connection, void **state,
                   enum MHD_RequestTerminationCode why)
{
    (void)connection;
    (void)why;
    grun_http *http = context;
    request *r = GRUN_MOVE(*state);
    if (!r || (void *)r == &forgotten)
        return;
    grun_body_clear(&r->body);
    grun_admission_clear(&r->admission);
    free(r);
    http->requests--;
}

grun_status grun_http_new(const grun_routes *protocols, size_t protocol_count, int run_timeout_ms,
                          int64_t client_timeout_ms, grun_http **out, grun_error *err)
{
    grun_http *http = calloc(1, sizeof *http);
    if (!http)
        return grun_no_memory(err, "the HTTP server");
    http->protocols = protocols;
    http->protocol_count = protocol_count;
    http->run_timeout_ms = run_timeout_ms;
    http->client_timeout_ms = client_timeout_ms;
    *out = http;
    return GRUN_OK;
}

/* Nearly all that it says is about a client that misbehaved or left. */
GRUN_PRINTF(2, 0)
static void log_for_library(void *context, const char *format, va_list args)
{
    (void)context;
    char text[512] = "";
    vsnprintf(text, sizeof text, format, args);
    size_t length = strlen(text);
    length -= length && text[length - 1] == '\n';
    grun_log_event(GRUN_LOG_DEBUG, "libmicrohttpd", NULL, "%.*s", (int)length, text);
}

static grun_status add_listener(void *context, const struct sockaddr *address, socklen_t size_bytes,
                                int *port, grun_error *err)
{
    (void)size_bytes;
    grun_http *http = context;
    listener *self = malloc(sizeof *self);
    if (!self)
        return grun_no_memory(err, "a listener");
    grun_exposure open = grun_is_loopback(address) ? GRUN_OPEN_ON_LOOPBACK : GRUN_OPEN_TO_NETWORK;
    *self = (listener){ http, .exposure = http->door.gate ? GRUN_GUARDED : open,
                        .closed_socket = -1, .next = http->listeners };
    unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
                     MHD_USE_ERROR_LOG | (address->sa_family == AF_INET6 ? MHD_USE_DUAL_STACK : 0);
    struct MHD_OptionItem options[] = {
        { MHD_OPTION_EXTERNAL_LOGGER, (intptr_t)log_for_library }, /* which must come first */
        { MHD_OPTION_SOCK_ADDR, 0, (void *)address },
        { MHD_OPTION_CONNECTION_LIMIT, MAX_CONNECTIONS },
        { MHD_OPTION_CONNECTION_TIMEOUT, (http->client_timeout_ms + 999) / 1000 },
        { MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)on_end, http },
        { MHD_OPTION_END },
    };
    grun_http_security security = grun_door_http_options(&http->door);
    self->daemon =
        MHD_start_daemon(flags | security.flags, 0, NULL, NULL, on_request, self, MHD_OPTION_ARRAY,
                         options, MHD_OPTION_ARRAY, security.options, MHD_OPTION_END);
    if (!self->daemon) {
        free(self);
        return grun_fail(err, GRUN_UNAVAILABLE, "libmicrohttpd could not bind it%s",
                         http->door.tls ? ", or use the certificate" : "");
    }
    http->listeners = self;
    *port = MHD_get_daemon_info(self->daemon, MHD_DAEMON_INFO_BIND_PORT)->port;
    return GRUN_OK;
}

grun_status grun_http_listen(grun_http *http, grun_address *address, const grun_door *door,
                             grun_error *err)
{
    if (!http->watch)
        GRUN_TRY(grun_watch_new(&http->watch, err));
    http->door = *door;
    if (grun_bind_tcp(add_listener, http, address, door->keep_loopback, err) != GRUN_OK)
        return grun_error_prefix(err, "cannot serve HTTP on %s", grun_address_text(address).text);
    return GRUN_OK;
}

void grun_http_close(grun_http *http, int64_t grace_ms)
{
    http->closed = true;
    http->grace_end_ms = grun_now_ms() + grace_ms;
    for (listener *each = http->listeners; each; each = each->next) {
        /* The library's thread may be polling the socket still, so it cannot be closed yet. */
        each->closed_socket = MHD_quiesce_daemon(each->daemon);
        shutdown(each->closed_socket, SHUT_RDWR);
    }
}

bool grun_http_drain(grun_http *http)
{
    while (http->requests && grun_now_ms() < http->grace_end_ms)
        poll(NULL, 0, DRAIN_POLL_MS);
    bool finished = !http->requests;
    http->stop.cancelled = true;
    return finished;
}

void grun_http_free(grun_http *http)
{
    if (!http)
        return;
    http->stop.cancelled = true;
    while (http->listeners) {
        listener *first = http->listeners;
        http->listeners = first->next;
        MHD_stop_daemon(first->daemon);
        if (first->closed_socket >= 0)
            close(first->closed_socket);
        free(first);
    }
    grun_watch_free(http->watch);
    free(http);
}
