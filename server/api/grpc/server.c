/* Setting up gRPC's server, accepting its calls, and stopping it. */
#include "server/api/grpc/server.h"

#include <assert.h>
#include <stdlib.h>

#include "common/rpc/log.h"
#include "common/rpc/transport.h"
#include "common/thread.h"
#include "server/api/grpc/call.h"
#include "server/api/grpc/channel.h"
#include "server/api/grpc/hatch.h"
#include "server/api/grpc/locks.h"
#include "server/api/log.h"
#include "server/runtime/steward.h"

/* Below this, gRPC's own bookkeeping would count as memory pressure. */
#define MIN_QUOTA_BYTES ((size_t)32 << 20)

/* For vital calls, and for threads that have left their seats but are not yet back. */
#define SPARE_THREADS 32

/* How long clients get to read their last replies and hang up. Closing a socket first could reset
 * it and lose a reply, but an idle client may not notice the server's farewell for seconds. */
#define HANG_UP_MS 250

/* The listeners behind one door. gRPC does not say which listener a call came by, so each door has
 * a server of its own, and all share the queue. */
typedef struct wing {
    grun_server *server;
    grpc_server *grpc;
    grun_door door;
    struct wing *next;

    /* The next call to arrive. */
    grun_event arrival;
    grpc_call *call;
    grpc_call_details details;
    grpc_metadata_array metadata;

    grun_event shutdown;
} wing;

struct grun_server {
    grun_channel_arguments arguments;
    grpc_resource_quota *quota;
    wing *wings;
    grun_calls calls;
    bool started, drained;
    sem_t no_arrivals, no_connections; /* each wing posts once */
};

static void log_for_grpc(bool is_error, const char *message)
{
    grun_log_event(is_error ? GRUN_LOG_ERROR : GRUN_LOG_INFO, "grpc", NULL, "%s", message);
}

static grun_status choose_arguments(const grun_server_options *options, grun_channel_arguments *out,
                                    grun_error *err)
{
    const char *given = options->channel_arguments;
    grun_transport_args args = grun_transport_defaults();
    grun_transport_set(&args, GRPC_ARG_ALLOW_REUSEPORT, 0);
    /* A deadline reaches its handler through grun_stop, which needs no timer for each call. But an
     * operator's limits on the age of connections and the size of messages need gRPC's filters. */
    grun_transport_set(&args, GRPC_ARG_MINIMAL_STACK, !given);
    if (options->client_timeout_ms)
        grun_transport_set(&args, GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS,
                           (int)GRUN_MIN(options->client_timeout_ms, INT32_MAX));
    /* Or a connection with no calls would never be found to be dead. */
    grun_transport_set(&args, GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    /* These reach us still compressed. */
    grun_transport_set(&args, GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET,
                       1 << GRPC_COMPRESS_NONE | 1 << GRPC_COMPRESS_DEFLATE |
                           1 << GRPC_COMPRESS_GZIP);
    for (size_t i = 0; i < args.count; i++)
        GRUN_TRY(grun_channel_arguments_put(out, args.items[i], err));
    if (given && grun_channel_arguments_parse(out, given, err) != GRUN_OK)
        return grun_error_prefix(err, "--grpc_channel_arguments");
    return GRUN_OK;
}

/* gRPC holds a whole message before we see it. Past its quota it cancels calls at random, even
 * leases, so where the patrol can choose better ones, the quota is only a last resort. */
static grun_status add_quota(grun_server *server, grun_error *err)
{
    size_t quota_bytes = grun_memory_limit() / 4 * (grun_steward_measures() ? 5 : 2);
    server->quota = grpc_resource_quota_create("graphrund");
    grpc_resource_quota_resize(server->quota, GRUN_MAX(quota_bytes, MIN_QUOTA_BYTES));
    grpc_arg quota = {
        GRPC_ARG_POINTER,
        GRPC_ARG_RESOURCE_QUOTA,
        { .pointer = { server->quota, grpc_resource_quota_arg_vtable() } },
    };
    return GRUN_PUSH(&server->arguments.list, quota, err);
}

grun_status grun_server_new(const grun_service *services, size_t service_count,
                            const grun_server_options *options, grun_server **out, grun_error *err)
{
    GRUN_AUTO(grun_server) server = calloc(1, sizeof *server);
    if (!server)
        return grun_no_memory(err, "the server");
    grun_grpc_log_to(log_for_grpc);
    grun_locks_skip_checks();
    grpc_init();
    sem_init(&server->no_arrivals, 0, 0);
    sem_init(&server->no_connections, 0, 0);
    grun_calls_init(&server->calls, options->most_slow_calls, options->client_timeout_ms);
    grun_steward_set_patrol(grun_waiters_patrol, &server->calls.waiters);
    server->calls.services = services;
    server->calls.service_count = service_count;
    size_t threads =
        (size_t)options->most_slow_calls + GRUN_MAX_STANDING + GRUN_MAX_HATCHES + SPARE_THREADS;
    GRUN_TRY(grun_poller_new(threads, &server->calls.poller, err));
    GRUN_TRY(choose_arguments(options, &server->arguments, err));
    GRUN_TRY(add_quota(server, err));
    *out = GRUN_MOVE(server);
    return GRUN_OK;
}

static grun_status add_wing(grun_server *server, const grun_door *door, wing **out, grun_error *err)
{
    wing *added = malloc(sizeof *added);
    if (!added)
        return grun_no_memory(err, "a listener");
    grpc_channel_args args = { server->arguments.list.count, server->arguments.list.items };
    *added = (wing){ server, grpc_server_create(&args, NULL), *door, server->wings };
    grpc_server_register_completion_queue(added->grpc, grun_poller_queue(server->calls.poller),
                                          NULL);
    *out = server->wings = added;
    return GRUN_OK;
}

grun_status grun_server_listen(grun_server *server, grun_address *address, const grun_door *door,
                               grun_error *err)
{
    wing *found = server->wings;
    while (found && found->door.principal != door->principal)
        found = found->next;
    if (!found)
        GRUN_TRY(add_wing(server, door, &found, err));
    return grun_listen(found->grpc, address, door, err);
}

/* Methods are not registered with gRPC, which would receive a request before we know its sender. */
static void await_arrival(wing *self)
{
    grpc_completion_queue *queue = grun_poller_queue(self->server->calls.poller);
    grpc_call_details_init(&self->details);
    self->metadata.count = 0;
    if (grpc_server_request_call(self->grpc, &self->call, &self->details, &self->metadata, queue,
                                 queue, &self->arrival) != GRPC_CALL_OK)
        assert(!"the queue is the server's own");
}

static void on_arrival(void *context, bool ok)
{
    wing *self = context;
    if (ok)
        grun_calls_begin(&self->server->calls, &self->door, self->call, &self->details,
                         &self->metadata);
    grpc_call_details_destroy(&self->details);
    if (ok)
        await_arrival(self);
    else
        sem_post(&self->server->no_arrivals);
}

void grun_server_start(grun_server *server)
{
    server->started = true;
    for (wing *each = server->wings; each; each = each->next) {
        grpc_server_start(each->grpc);
        each->arrival = (grun_event){ on_arrival, each };
        await_arrival(each);
    }
}

static void on_shutdown(void *context, bool ok)
{
    (void)ok;
    sem_post(&((grun_server *)context)->no_connections);
}

bool grun_server_drain(grun_server *server, int64_t grace_ms)
{
    /* gRPC lets go of its listeners only by way of a start. */
    if (!server->started)
        grun_server_start(server);
    server->drained = true;
    for (wing *each = server->wings; each; each = each->next) {
        each->shutdown = (grun_event){ on_shutdown, server };
        grpc_server_shutdown_and_notify(each->grpc, grun_poller_queue(server->calls.poller),
                                        &each->shutdown);
        grun_sem_wait_until(&server->no_arrivals, grun_at_ms(GRUN_FOREVER));
    }
    grun_calls_drain(&server->calls);

    bool finished = grun_calls_await(&server->calls, grun_now_ms() + grace_ms);
    struct timespec hang_up = grun_at_ms(grun_now_ms() + (finished ? HANG_UP_MS : 0));
    for (const wing *each = server->wings; each; each = each->next) {
        if (grun_sem_wait_until(&server->no_connections, hang_up))
            continue;
        for (const wing *any = server->wings; any; any = any->next)
            grpc_server_cancel_all_calls(any->grpc);
        grun_sem_wait_until(&server->no_connections, grun_at_ms(GRUN_FOREVER));
    }
    grun_calls_await(&server->calls, GRUN_FOREVER);
    return finished;
}

void grun_server_free(grun_server *server)
{
    if (!server)
        return;
    if (!server->drained)
        grun_server_drain(server, 0);
    for (wing *each = server->wings; each; each = each->next)
        grpc_server_destroy(each->grpc);
    grun_steward_set_patrol(NULL, NULL);
    grun_poller_free(server->calls.poller);
    for (wing *each = server->wings, *next; each; each = next) {
        next = each->next;
        grpc_metadata_array_destroy(&each->metadata);
        free(each);
    }
    grun_channel_arguments_clear(&server->arguments);
    if (server->quota)
        grpc_resource_quota_unref(server->quota);
    grpc_shutdown_blocking();
    free(server);
}
