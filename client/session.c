/* Loading, extending and closing sessions. */
#include "client/session.h"

#include <string.h>
#include <unistd.h>

#include "client/model_files.h"
#include "client/transport/transfer.h"

/* A larger file is sent while it is read, which is quicker than one message. */
#define LARGEST_INLINE_FILE_BYTES ((size_t)4 << 20)

/* Fills in `graph` with the bytes, or with a handle to them if they are too many for a message. */
static grun_status attach_graph(grun_client *client, grun_exchange *exchange, const void *data,
                                size_t size_bytes, Graphrun__Graph *graph, grun_error *err)
{
    grun_tensor bytes = { GRUN_U8, GRUN_SHAPE((int64_t)size_bytes), (void *)data };
    GRUN_TRY(grun_exchange_keeper(exchange, &bytes.buffer, err));
    if (size_bytes <= client->options.inline_bytes) {
        graph->source_case = GRAPHRUN__GRAPH__SOURCE_DATA;
        return grun_outgoing_lend(&exchange->outgoing, &graph->data, data, size_bytes, bytes.buffer,
                                  err);
    }
    Graphrun__Handle *kept;
    GRUN_TRY(grun_upload(client, exchange, &bytes, &exchange->outgoing.arena, &kept, err));
    graph->source_case = GRAPHRUN__GRAPH__SOURCE_HANDLE;
    graph->handle = kept->id;
    return GRUN_OK;
}

/* Makes a call whose request has a graph that was attached above. */
static grun_status call_with_graph(grun_client *client, grun_exchange *exchange,
                                   const ProtobufCMessage *request, const Graphrun__Graph *graph,
                                   void *reply, grun_error *err)
{
    grun_status status =
        grun_exchange_call(exchange, request, &exchange->outgoing.arena, reply, err);
    if (graph->source_case == GRAPHRUN__GRAPH__SOURCE_HANDLE) {
        grun_client_drop(client, graph->handle);
        if (status != GRUN_DEADLINE_EXCEEDED)
            grun_client_flush(client);
    }
    return status;
}

static grun_status adopt(grun_client *client, const grun_exchange *exchange,
                         const Graphrun__CreateSessionResponse *reply, const char *served_model,
                         grun_session **out, grun_error *err)
{
    size_t id_bytes = strlen(reply->session) + 1, name_bytes = strlen(served_model) + 1;
    grun_session *session = grun_alloc(1, sizeof *session + id_bytes + name_bytes);
    if (!session)
        return grun_no_memory(err, "a session");
    *session = (grun_session){
        grun_client_ref(client),
        .place = exchange->place,
        .roams = *served_model && client->homes.proxied && !client->options.replica,
        .served_version = reply->served_version,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    memcpy(session->id, reply->session, id_bytes);
    session->served_model = memcpy(session->id + id_bytes, served_model, name_bytes);
    *out = session;
    return GRUN_OK;
}

static Graphrun__Model__File as_file(const Graphrun__Graph *graph)
{
    Graphrun__Model__File file = GRAPHRUN__MODEL__FILE__INIT;
    file.path = "model";
    if (graph->source_case == GRAPHRUN__GRAPH__SOURCE_HANDLE) {
        file.source_case = GRAPHRUN__MODEL__FILE__SOURCE_HANDLE;
        file.handle = graph->handle;
    } else {
        file.source_case = GRAPHRUN__MODEL__FILE__SOURCE_DATA;
        file.data = graph->data;
    }
    return file;
}

grun_status grun_session_load(grun_client *client, const void *data, size_t size_bytes,
                              const grun_call_options *options, grun_session **out, grun_error *err)
{
    grun_format format;
    GRUN_TRY(grun_format_of("", data, size_bytes, &format, err));
    GRUN_SCOPED(grun_exchange) exchange = { 0 };
    GRUN_TRY(grun_client_begin_at(client, "", options, &exchange, err));
    Graphrun__Graph graph = GRAPHRUN__GRAPH__INIT;
    GRUN_TRY(attach_graph(client, &exchange, data, size_bytes, &graph, err));

    Graphrun__CreateSessionRequest request = GRAPHRUN__CREATE_SESSION_REQUEST__INIT;
    Graphrun__Model__File file = as_file(&graph), *files = &file;
    Graphrun__Model model = GRAPHRUN__MODEL__INIT;
    model.path = file.path;
    model.files = &files;
    model.n_files = 1;
    if (format != GRUN_GRAPH_DEF)
        request.model = &model;
    else if (size_bytes)
        request.graph = &graph;
    request.lifetime = exchange.place.lifetime;
    Graphrun__CreateSessionResponse *reply;
    GRUN_TRY(call_with_graph(client, &exchange, &request.base, &graph, &reply, err));
    return adopt(client, &exchange, reply, "", out, err);
}

grun_status grun_session_open_model(grun_client *client, const char *name,
                                    const grun_call_options *options, grun_session **out,
                                    grun_error *err)
{
    if (!*name)
        return grun_invalid(err, "the model's name is empty");
    GRUN_SCOPED(grun_exchange) exchange = { 0 };
    GRUN_TRY(grun_client_begin_at(client, "", options, &exchange, err));
    Graphrun__CreateSessionRequest request = GRAPHRUN__CREATE_SESSION_REQUEST__INIT;
    request.served_model = (char *)name;
    request.lifetime = exchange.place.lifetime;
    Graphrun__CreateSessionResponse *reply;
    GRUN_TRY(grun_exchange_call(&exchange, &request.base, &exchange.outgoing.arena, &reply, err));
    GRUN_TRY(adopt(client, &exchange, reply, name, out, err));
    /* A call by position needs the declared inputs, and must not depend on this replica for them.
     */
    grun_model_info *declared = NULL;
    if ((*out)->roams)
        GRUN_IGNORE(grun_session_describe(*out, NULL, options, &declared, &(grun_error){ 0 }));
    grun_model_info_free(declared);
    return GRUN_OK;
}

/* A model on its way to the daemon. Its files go in the request while that has room, and the rest
 * are uploaded first. */
typedef struct shipment {
    grun_client *client;
    grun_exchange exchange;
    grun_model_files files;
    Graphrun__Model model;
    size_t inline_bytes;
} shipment;

static void shipment_clear(shipment *s)
{
    grun_exchange_clear(&s->exchange);
    bool uploaded = false;
    for (size_t i = 0; i < s->model.n_files; i++) {
        if (s->model.files[i]->source_case == GRAPHRUN__MODEL__FILE__SOURCE_HANDLE) {
            grun_client_drop(s->client, s->model.files[i]->handle);
            uploaded = true;
        }
    }
    if (uploaded && grun_stop_reason(&s->exchange.stop) != GRUN_DEADLINE_EXCEEDED)
        grun_client_flush(s->client);
    grun_model_files_clear(&s->files);
}

/* Without `contents`, it reads the file. */
static grun_status upload_file(shipment *s, const grun_model_file *file, const grun_bytes *contents,
                               Graphrun__Model__File *message, grun_error *err)
{
    /* Its end waits for gRPC to let go of the contents. */
    GRUN_SCOPED(grun_exchange) own = grun_exchange_begin(s->exchange.channel, s->exchange.options);
    own.stop.deadline_ms = s->exchange.stop.deadline_ms;
    own.place = s->exchange.place;
    own.done_bytes = s->exchange.done_bytes;
    own.total_bytes = s->files.size_bytes;
    Graphrun__Handle *kept;
    if (contents) {
        grun_tensor bytes = { GRUN_U8, GRUN_SHAPE((int64_t)contents->count), contents->items };
        GRUN_TRY(grun_exchange_keeper(&own, &bytes.buffer, err));
        GRUN_TRY(grun_upload(s->client, &own, &bytes, &s->files.arena, &kept, err));
    } else {
        int fd;
        GRUN_TRY(grun_model_file_open(file, &fd, err));
        grun_status status =
            grun_upload_file(s->client, &own, fd, file->size_bytes, &s->files.arena, &kept, err);
        close(fd);
        GRUN_TRY(status);
    }
    message->source_case = GRAPHRUN__MODEL__FILE__SOURCE_HANDLE;
    message->handle = kept->id;
    return GRUN_OK;
}

static grun_status attach_file(shipment *s, const grun_model_file *file, grun_error *err)
{
    Graphrun__Model__File *message =
        grun_message_new(&s->files.arena, &graphrun__model__file__descriptor);
    if (!message)
        return grun_no_memory(err, "a model's files");
    s->model.files[s->model.n_files++] = message;
    message->path = (char *)file->name;
    if (file->size_bytes > LARGEST_INLINE_FILE_BYTES) {
        GRUN_TRY(upload_file(s, file, NULL, message, err));
        s->exchange.done_bytes += file->size_bytes;
        return GRUN_OK;
    }
    GRUN_SCOPED(grun_bytes) contents = { 0 };
    GRUN_TRY(grun_model_file_read(file, &s->exchange, &contents, err));
    size_t size_bytes = contents.count;
    if (size_bytes > s->client->options.inline_bytes - s->inline_bytes) {
        GRUN_TRY(upload_file(s, file, &contents, message, err));
    } else {
        s->inline_bytes += size_bytes;
        char *data = GRUN_MOVE(contents).items;
        GRUN_TRY(grun_arena_defer(&s->files.arena, grun_free, data, err));
        grun_buffer *keeper;
        GRUN_TRY(grun_exchange_keeper(&s->exchange, &keeper, err));
        message->source_case = GRAPHRUN__MODEL__FILE__SOURCE_DATA;
        GRUN_TRY(grun_outgoing_lend(&s->exchange.outgoing, &message->data, data, size_bytes, keeper,
                                    err));
    }
    s->exchange.done_bytes += size_bytes;
    return GRUN_OK;
}

/* Sends the files that are listed and not yet attached, and asks for a session. */
static grun_status offer(shipment *s, Graphrun__CreateSessionResponse **reply, grun_error *err)
{
    size_t count = s->files.all.count;
    Graphrun__Model__File **all = GRUN_ARENA_NEW(&s->files.arena, Graphrun__Model__File *, count);
    if (!all)
        return grun_no_memory(err, "a model's files");
    for (size_t i = 0; i < s->model.n_files; i++)
        all[i] = s->model.files[i];
    s->model.files = all;
    for (size_t i = s->model.n_files; i < count; i++) {
        const grun_model_file *file = &s->files.all.items[i];
        grun_status status = attach_file(s, file, err);
        if (status != GRUN_OK && file->name != s->model.path)
            grun_error_prefix(err, "%s", file->name);
        GRUN_TRY(status);
    }
    /* The last upload may not have been the last file. */
    if (s->inline_bytes && s->inline_bytes < s->exchange.done_bytes)
        grun_exchange_report(&s->exchange, 0, 0);

    Graphrun__CreateSessionRequest request = GRAPHRUN__CREATE_SESSION_REQUEST__INIT;
    request.model = &s->model;
    request.lifetime = s->exchange.place.lifetime;
    return grun_exchange_call(&s->exchange, &request.base, &s->files.arena, reply, err);
}

static grun_status list_missing(shipment *s, const Graphrun__CreateSessionResponse *reply,
                                grun_error *err)
{
    GRUN_SCOPED(grun_bytes) main = { 0 };
    GRUN_TRY(grun_model_file_read(&s->files.all.items[0], &s->exchange, &main, err));
    for (size_t i = 0; i < reply->n_missing_files; i++)
        GRUN_TRY(grun_model_files_add(&s->files, reply->missing_files[i], &main, err));
    return GRUN_OK;
}

/* Only the daemon parses the main file, and so it tells which others that names. */
static grun_status ship(grun_client *client, const char *path, const grun_call_options *options,
                        grun_session **out, grun_error *err)
{
    GRUN_SCOPED(shipment) s = { client, .model = GRAPHRUN__MODEL__INIT };
    GRUN_TRY(grun_client_begin_at(client, "", options, &s.exchange, err));
    GRUN_TRY(grun_model_files_find(path, &s.files, err));
    s.model.path = s.files.home.name;
    s.model.list_missing_files = s.files.all.items[0].size_bytes > 0; /* a pipe has no folder */
    Graphrun__CreateSessionResponse *reply;
    GRUN_TRY(offer(&s, &reply, err));
    if (reply->n_missing_files) {
        GRUN_TRY(list_missing(&s, reply, err));
        s.model.list_missing_files = false;
        GRUN_TRY(offer(&s, &reply, err));
    }
    return adopt(client, &s.exchange, reply, "", out, err);
}

grun_status grun_session_load_file(grun_client *client, const char *path,
                                   const grun_call_options *options, grun_session **out,
                                   grun_error *err)
{
    return ship(client, path, options, out, err) ? grun_error_prefix(err, "%s", path) : GRUN_OK;
}

grun_status grun_session_extend(grun_session *session, const void *data, size_t size_bytes,
                                const grun_call_options *options, grun_error *err)
{
    return grun_session_extend_to(session, 0, data, size_bytes, options, err);
}

grun_status grun_session_extend_to(grun_session *session, int64_t version, const void *data,
                                   size_t size_bytes, const grun_call_options *options,
                                   grun_error *err)
{
    GRUN_SCOPED(grun_exchange) exchange = { 0 };
    GRUN_TRY(grun_client_begin(session->client, options, &exchange, err));
    exchange.place = session->place;
    Graphrun__Graph graph = GRAPHRUN__GRAPH__INIT;
    GRUN_TRY(attach_graph(session->client, &exchange, data, size_bytes, &graph, err));

    Graphrun__ExtendSessionRequest request = GRAPHRUN__EXTEND_SESSION_REQUEST__INIT;
    request.session = session->id;
    request.graph = &graph;
    request.version = version;
    grun_status status =
        call_with_graph(session->client, &exchange, &request.base, &graph, NULL, err);
    pthread_mutex_lock(&session->lock);
    session->extends++;
    session->version += status == GRUN_OK;
    grun_model_info_free(GRUN_MOVE(session->declared));
    pthread_mutex_unlock(&session->lock);
    return status;
}

grun_status grun_session_begin(grun_session *session, const grun_call_options *options,
                               grun_exchange *out, grun_error *err)
{
    GRUN_TRY(grun_client_begin(session->client, options, out, err));
    out->place = session->place;
    const grun_node_source *source = &session->source;
    return source->refresh ? source->refresh(source->context, session, options, err) : GRUN_OK;
}

void grun_session_close(grun_session *session)
{
    if (!session)
        return;
    grun_client *client = session->client;
    Graphrun__CloseSessionRequest request = GRAPHRUN__CLOSE_SESSION_REQUEST__INIT;
    request.session = session->id;
    grun_client_let_go(client, session->id, &request.base);
    if (session->source.detach)
        session->source.detach(session->source.context);
    grun_model_info_free(session->declared);
    grun_client_unref(client);
    grun_free(session);
}
