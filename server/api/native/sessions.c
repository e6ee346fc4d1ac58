/* Creating, extending and closing sessions in the native service. */
#include "server/api/native/methods.h"
#include "server/dialects/tensorflow/tensorflow.h"
#include "server/runtime/models.h"
#include "server/runtime/principals/checkpoints.h"
#include "server/runtime/served.h"

static grun_status read_uploaded(grun_call *call, const char *handle, grun_graph_draft *out,
                                 grun_error *err)
{
    GRUN_SCOPED(grun_tensor) bytes = { 0 };
    GRUN_TRY(grun_handle_read(call->context, call->principal, handle, grun_caller_of(call), &bytes,
                              err));
    if (bytes.dtype != GRUN_U8)
        return grun_invalid(err, "a graph's handle must hold uint8, not %s",
                            grun_dtype_text(bytes.dtype));
    return grun_tf_graph_read(bytes.data, grun_tensor_bytes(&bytes), out, err);
}

/* No graph, or one with no source, has no nodes. */
static grun_status read_graph(grun_call *call, const Graphrun__Graph *graph, grun_graph_draft *out,
                              grun_error *err)
{
    static const Graphrun__Graph empty = GRAPHRUN__GRAPH__INIT;
    graph = graph ? graph : &empty;
    if (graph->format != GRAPHRUN__GRAPH__FORMAT__TENSORFLOW_GRAPH_DEF)
        return grun_invalid(err, "graph format %d is unknown", (int)graph->format);

    grun_call_slow(call);
    GRUN_TRY(grun_stop_check(&call->stop, err));
    if (graph->source_case == GRAPHRUN__GRAPH__SOURCE_HANDLE)
        return read_uploaded(call, graph->handle, out, err);
    if (graph->source_case == GRAPHRUN__GRAPH__SOURCE_DATA)
        return grun_tf_graph_read(graph->data.data, graph->data.len, out, err);
    return grun_tf_graph_read(NULL, 0, out, err);
}

grun_status grun_native_temporary(const grun_call *call, const ProtobufCBinaryData *graph,
                                  grun_temporary *out, grun_error *err)
{
    if (graph->len)
        GRUN_TRY(grun_principal_need(call->principal, GRUN_MAY_SEND_GRAPHS,
                                     "send a temporary graph", err));
    *out = (grun_temporary){ graph->data, graph->len, grun_tf_graph_read };
    return GRUN_OK;
}

static grun_status add_file(grun_call *call, const Graphrun__Model__File *file, grun_files *files,
                            grun_error *err)
{
    GRUN_SCOPED(grun_tensor) bytes = { 0 };
    if (file->source_case == GRAPHRUN__MODEL__FILE__SOURCE_HANDLE) {
        GRUN_TRY(grun_handle_read(call->context, call->principal, file->handle,
                                  grun_caller_of(call), &bytes, err));
    } else {
        ProtobufCBinaryData data = file->source_case ? file->data : (ProtobufCBinaryData){ 0 };
        GRUN_TRY(grun_payload_share(&data, &bytes.buffer, err));
        bytes = (grun_tensor){ GRUN_U8, GRUN_SHAPE((int64_t)data.len), bytes.buffer->data,
                               bytes.buffer };
    }
    return grun_files_add(files, file->path, &bytes, err);
}

/* The session keeps the version that is the latest now, whatever replaces it. */
static grun_status share_served(grun_runtime *runtime, const char *name, int64_t *version,
                                grun_session **out, grun_error *err)
{
    GRUN_SCOPED(grun_served) served = { 0 };
    GRUN_TRY(
        grun_served_find(runtime, &(grun_model_spec){ name, GRUN_LATEST_VERSION }, &served, err));
    *version = served.version;
    return grun_session_share(served.session, out, err);
}

static grun_status make_session(grun_call *call, const Graphrun__CreateSessionRequest *request,
                                grun_missing_files *missing, int64_t *version, grun_session **out,
                                grun_error *err)
{
    if (!!request->graph + !!request->model + !!*request->served_model > 1)
        return grun_invalid(err, "only one of graph, model and served_model may be given");
    if (*request->served_model) {
        GRUN_TRY(grun_principal_need(call->principal, GRUN_MAY_CALL, "open a served model", err));
        return share_served(call->context, request->served_model, version, out, err);
    }

    GRUN_TRY(grun_principal_need(call->principal, GRUN_MAY_SEND_GRAPHS, "send a graph", err));
    grun_session_options options = { 0 };
    GRUN_TRY(grun_checkpoints_of(call->context, call->principal, &options.files, err));
    if (!request->model) {
        GRUN_SCOPED(grun_graph_draft) draft = { 0 };
        GRUN_TRY(read_graph(call, request->graph, &draft, err));
        return grun_session_new(call->context, &draft, &options, out, err);
    }
    grun_call_slow(call);
    GRUN_AUTO(grun_files) files = NULL;
    GRUN_TRY(grun_files_in_memory(&files, err));
    for (size_t i = 0; i < request->model->n_files; i++)
        GRUN_TRY(add_file(call, request->model->files[i], files, err));
    return grun_model_load(call->context, files, request->model->path, &options, &call->stop,
                           request->model->list_missing_files ? missing : NULL, out, err);
}

GRUN_NATIVE_HANDLER(create_session)
{
    const Graphrun__CreateSessionRequest *request = message;
    grun_lifetime lifetime;
    GRUN_TRY(grun_native_lifetime(request->lifetime, &lifetime, err));
    grun_session *session;
    GRUN_SCOPED(grun_missing_files) missing = { 0 };
    Graphrun__CreateSessionResponse reply = GRAPHRUN__CREATE_SESSION_RESPONSE__INIT;
    grun_status status =
        make_session(call, request, &missing, &reply.served_version, &session, err);
    if (status == GRUN_NOT_FOUND && missing.names.count) {
        reply.missing_files = missing.names.items;
        reply.n_missing_files = missing.names.count;
        return grun_call_send(call, &reply.base, err);
    }
    GRUN_TRY(status);
    grun_id id;
    GRUN_TRY(grun_session_register_take(session, call->principal, lifetime, &id, err));

    Graphrun__Lifetime stated = grun_native_lifetime_message(lifetime);
    reply.session = id.text;
    reply.lifetime = &stated;
    /* A client that has given up would never learn of its session. */
    if (grun_stop_check(&call->stop, err) == GRUN_OK &&
        grun_call_send(call, &reply.base, err) == GRUN_OK)
        return GRUN_OK;
    grun_error ignored;
    GRUN_IGNORE(grun_session_close(call->context, call->principal, id.text, &ignored));
    return err->status;
}

GRUN_NATIVE_HANDLER(extend_session)
{
    const Graphrun__ExtendSessionRequest *request = message;
    GRUN_AUTO(grun_session) session = NULL;
    GRUN_TRY(grun_session_find(call->context, call->principal, request->session, &session, err));
    GRUN_SCOPED(grun_graph_draft) draft = { 0 };
    GRUN_TRY(read_graph(call, request->graph, &draft, err));
    Graphrun__ExtendSessionResponse reply = GRAPHRUN__EXTEND_SESSION_RESPONSE__INIT;
    int64_t expected = request->version > 0 ? request->version - 1 : GRUN_ANY_VERSION;
    GRUN_TRY(grun_session_extend(session, &draft, expected, &reply.version, err));
    return grun_call_send(call, &reply.base, err);
}

GRUN_NATIVE_HANDLER(close_session)
{
    const Graphrun__CloseSessionRequest *request = message;
    grun_call_slow(call);
    GRUN_TRY(grun_session_close(call->context, call->principal, request->session, err));
    Graphrun__CloseSessionResponse reply = GRAPHRUN__CLOSE_SESSION_RESPONSE__INIT;
    return grun_call_send(call, &reply.base, err);
}
