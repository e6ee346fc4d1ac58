/* Connecting and closing, and the queue of handles to release. */
#include "client/client.h"

#include <string.h>

#include "common/rpc/tensors.h"

#define DEFAULT_PATIENCE_MS 5000
#define DEFAULT_INLINE_BYTES ((size_t)64 << 20)

/* A private daemon dies with its client, so the lease need only survive a pause in a debugger. */
#define PRIVATE_GRACE_MS ((int64_t)365 * 24 * 3600 * 1000)

static grun_client_options with_defaults(const grun_client_options *given, bool private)
{
    grun_client_options options = given ? *given : (grun_client_options){ 0 };
    if (options.patience_ms <= 0)
        options.patience_ms = DEFAULT_PATIENCE_MS;
    if (!options.grace_ms && private)
        options.grace_ms = PRIVATE_GRACE_MS;
    if (!options.inline_bytes)
        options.inline_bytes = DEFAULT_INLINE_BYTES;
    options.inline_bytes = GRUN_MIN(options.inline_bytes, GRUN_MAX_INLINE_BYTES);
    return options;
}

GRUN_DEFINE_AUTO(grun_client, grun_client_close)

grun_status grun_client_connect(const char *address, const grun_client_options *options,
                                grun_client **out, grun_error *err)
{
    if (grun_is_forked())
        return grun_refuse_fork(err);
    GRUN_AUTO(grun_client) client = grun_alloc(1, sizeof *client);
    if (!client)
        return grun_no_memory(err, "a client");
    *client = (grun_client){
        .refs = 1,
        .options = with_defaults(options, !address),
        .homes = { .options = &client->options, .lock = PTHREAD_MUTEX_INITIALIZER },
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    if (client->options.replica < 0 || client->options.replica > GRUN_MAX_REPLICA)
        return grun_invalid(err, "replicas are numbered from 1 to %d, not %d", GRUN_MAX_REPLICA,
                            client->options.replica);
    if (!address) {
        GRUN_TRY(grun_daemon_start(client->options.daemon_path, client->options.patience_ms,
                                   &client->daemon, err));
        address = grun_daemon_address(client->daemon);
    }
    const grun_credentials *credentials = client->daemon ? NULL : &client->options.credentials;
    GRUN_TRY(grun_channel_new(address, credentials, &client->channel, err));
    client->homes.channel = client->channel;
    GRUN_TRY(grun_homes_open(&client->homes, err));
    *out = GRUN_MOVE(client);
    return GRUN_OK;
}

void grun_client_close(grun_client *client)
{
    if (!client)
        return;
    if (client->options.no_lease)
        grun_client_flush(client);
    client->closed = true;
    grun_homes_close(&client->homes);
    grun_daemon_stop(GRUN_MOVE(client->daemon));
    grun_client_unref(client);
    grun_memory_trim();
}

const char *grun_client_address(const grun_client *client)
{
    return grun_channel_address(client->channel);
}

int grun_client_replica(const grun_client *client)
{
    return grun_homes_replica(&client->homes);
}

grun_client *grun_client_ref(grun_client *client)
{
    client->refs++;
    return client;
}

void grun_client_unref(grun_client *client)
{
    if (--client->refs)
        return;
    grun_homes_clear(&client->homes);
    grun_hatches_clear(&client->hatches, client->channel);
    grun_channel_free(client->channel);
    grun_trays_clear(&client->trays);
    grun_ids_clear(&client->dropped);
    grun_arena_clear(&client->arena);
    pthread_mutex_destroy(&client->lock);
    grun_free(client);
}

grun_status grun_client_begin(const grun_client *client, const grun_call_options *options,
                              grun_exchange *out, grun_error *err)
{
    if (grun_is_forked())
        return grun_refuse_fork(err);
    if (client->closed)
        return grun_fail(err, GRUN_FAILED_PRECONDITION, "the client is closed");
    *out = grun_exchange_begin(client->channel, options ? *options : (grun_call_options){ 0 });
    return GRUN_OK;
}

static int replica_of(const grun_client *client, const char *id)
{
    return client->homes.proxied ? grun_id_replica(id) : 0;
}

grun_status grun_client_begin_at(grun_client *client, const char *id_or_name,
                                 const grun_call_options *options, grun_exchange *out,
                                 grun_error *err)
{
    GRUN_TRY(grun_client_begin(client, options, out, err));
    if (!grun_is_id(id_or_name))
        return grun_homes_settle(&client->homes, 0, GRUN_CHECK_ALWAYS, out, err);
    out->place.replica = replica_of(client, id_or_name);
    return GRUN_OK;
}

grun_status grun_client_call(grun_client *client, const char *id_or_name,
                             const grun_call_options *options, const ProtobufCMessage *request,
                             grun_arena *arena, void *reply, grun_error *err)
{
    GRUN_SCOPED(grun_exchange) exchange = { 0 };
    GRUN_TRY(grun_client_begin_at(client, id_or_name, options, &exchange, err));
    return grun_exchange_call(&exchange, request, arena, reply, err);
}

void grun_ids_clear(grun_ids *ids)
{
    for (size_t i = 0; i < ids->count; i++)
        grun_free(ids->items[i]);
    grun_free(GRUN_MOVE(*ids).items);
}

void grun_client_let_go(const grun_client *client, const char *id, const ProtobufCMessage *request)
{
    if (!client->closed || client->options.no_lease)
        grun_channel_notify(client->channel, replica_of(client, id), request,
                            client->options.patience_ms);
}

void grun_client_drop(grun_client *client, const char *id)
{
    if (grun_is_forked()) /* the lock may have been held */
        return;
    size_t size_bytes = strlen(id) + 1;
    char *copy = grun_alloc(size_bytes, 1);
    if (!copy)
        return;
    memcpy(copy, id, size_bytes);
    grun_error ignored;
    pthread_mutex_lock(&client->lock);
    if (GRUN_PUSH(&client->dropped, copy, &ignored) != GRUN_OK)
        grun_free(copy);
    pthread_mutex_unlock(&client->lock);
}

grun_ids grun_client_take_dropped(grun_client *client, int replica)
{
    grun_ids taken = { 0 }, *dropped = &client->dropped;
    grun_error ignored;
    size_t left = 0;
    pthread_mutex_lock(&client->lock);
    for (size_t i = 0; i < dropped->count; i++) {
        char *id = dropped->items[i];
        if (replica_of(client, id) != replica || GRUN_PUSH(&taken, id, &ignored) != GRUN_OK)
            dropped->items[left++] = id;
    }
    dropped->count = left;
    pthread_mutex_unlock(&client->lock);
    return taken;
}

/* -1 if no handle has been dropped. */
static int replica_with_dropped(grun_client *client)
{
    pthread_mutex_lock(&client->lock);
    int replica = client->dropped.count ? replica_of(client, client->dropped.items[0]) : -1;
    pthread_mutex_unlock(&client->lock);
    return replica;
}

void grun_client_flush(grun_client *client)
{
    /* Other threads may drop more all the while, so each replica is asked once. */
    bool asked[GRUN_MAX_REPLICA + 1] = { false };
    for (int replica;
         !grun_is_forked() && (replica = replica_with_dropped(client)) >= 0 && !asked[replica];) {
        asked[replica] = true;
        GRUN_SCOPED(grun_ids) dropped = grun_client_take_dropped(client, replica);
        Graphrun__ReleaseHandlesRequest request = GRAPHRUN__RELEASE_HANDLES_REQUEST__INIT;
        request.handles = dropped.items;
        request.n_handles = dropped.count;
        grun_channel_notify(client->channel, replica, &request.base, client->options.patience_ms);
    }
}
