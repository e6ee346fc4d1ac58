/* Starting gRPC, dialling, and lending each call a completion queue. */
#include "client/transport/channel.h"

#include <stdio.h>
#include <stdlib.h>

#include "client/transport/flight.h"
#include "common/rpc/log.h"
#include "common/rpc/transport.h"
#include "common/thread.h"

#define SERVICE graphrun__graph_run__descriptor

/* A broken connection is tried again well within a lease's grace period. */
#define FIRST_RETRY_MS 100
#define LONGEST_RETRY_MS 1000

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
    grun_transport_set(&args, GRPC_ARG_MINIMAL_STACK, 1); /* stream.c keeps the deadlines */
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

grun_flight *grun_flight_begin(grun_channel *channel, const ProtobufCMessageDescriptor *request,
                               gpr_timespec deadline)
{
    unsigned i = 0;
    while (SERVICE.methods[i].input != request)
        i++;
    grun_flight *flight = take_flight(channel);
    if (!flight)
        return NULL;
    flight->method = &SERVICE.methods[i];
    flight->call =
        grpc_channel_create_registered_call(channel->grpc, NULL, GRPC_PROPAGATE_DEFAULTS,
                                            flight->queue, channel->methods[i], deadline, NULL);
    return flight;
}

void grun_flight_end(grun_channel *channel, grun_flight *flight)
{
    end_call(flight);
    pthread_mutex_lock(&channel->lock);
    *flight = (grun_flight){ flight->queue, .next_idle = channel->idle };
    channel->idle = flight;
    pthread_mutex_unlock(&channel->lock);
}

static void *see_out(void *flight)
{
    grun_flight_pluck(flight, gpr_inf_future(GPR_CLOCK_MONOTONIC));
    end_call(flight);
    flight_free(flight);
    return NULL;
}

bool grun_flight_abandon(grun_flight *flight)
{
    pthread_t thread;
    if (grun_thread_start(&thread, NULL, see_out, flight, &(grun_error){ 0 }) != GRUN_OK)
        return false;
    pthread_detach(thread);
    return true;
}
