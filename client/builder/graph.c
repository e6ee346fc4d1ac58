/* Graph mode. The graph is its serialized nodes, so a session lacks only the bytes at the end. */
#include <string.h>

#include "client/builder/builder.h"
#include "client/result.h"
#include "client/session.h"
#include "common/rpc/encode.h"

static void write_inputs(grun_graphdef *nodes, const grun_record *record)
{
    for (size_t i = 0; i < record->input_count; i++) {
        const char *name = grun_output_spelling(record->inputs[i]);
        if (name)
            grun_graphdef_input(nodes, name);
        else
            nodes->refused = true;
    }
    for (size_t i = 0; i < record->after_count; i++) {
        char name[1 + sizeof(grun_name)] = "^";
        grun_name after = grun_record_name(record->inputs[record->input_count + i]->record);
        memcpy(name + 1, after.text, strlen(after.text));
        grun_graphdef_input(nodes, name);
    }
}

grun_status grun_builder_add_node(grun_builder *builder, grun_record *record,
                                  const grun_typing *typing, grun_error *err)
{
    GRUN_TRY(grun_name_table_add(&builder->names, record, err));
    grun_graphdef *nodes = &builder->nodes;
    size_t before_bytes = nodes->bytes.count;
    size_t mark = grun_graphdef_begin_node(nodes, grun_record_name(record).text, record->op);
    write_inputs(nodes, record);
    grun_typing_write(typing, nodes);
    grun_graphdef_end_node(nodes, mark);

    grun_status status = grun_graphdef_status(nodes, err);
    if (status == GRUN_OK && nodes->bytes.count > GRUN_MAX_MESSAGE_BYTES)
        status = grun_fail(err, GRUN_OUT_OF_RANGE, "a GraphDef cannot exceed 2 GiB");
    if (status != GRUN_OK)
        grun_graphdef_rewind(nodes, before_bytes);
    return status;
}

static grun_status require_graph_mode(const grun_builder *builder, grun_error *err)
{
    if (builder->mode == GRUN_MODE_GRAPH)
        return GRUN_OK;
    return grun_fail(err, GRUN_FAILED_PRECONDITION, "only a builder in graph mode has a graph");
}

/* Copies the nodes that lie past `*offset`, and moves that to their end. */
static void copy_nodes(grun_builder *builder, size_t *offset, grun_graphdef *out)
{
    GRUN_LOCK(builder);
    const grun_bytes *nodes = &builder->nodes.bytes;
    if (*offset < nodes->count)
        grun_graphdef_append(out, nodes->items + *offset, nodes->count - *offset);
    *offset = nodes->count;
}

grun_status grun_builder_serialize(grun_builder *builder, grun_result **out, grun_error *err)
{
    GRUN_TRY(require_graph_mode(builder, err));
    GRUN_SCOPED(grun_graphdef) graph = { 0 };
    copy_nodes(builder, &(size_t){ 0 }, &graph);
    grun_graphdef_version(&graph);
    GRUN_TRY(grun_graphdef_status(&graph, err));

    GRUN_AUTO(grun_result) result = NULL;
    GRUN_TRY(grun_result_new(&result, err));
    grun_bytes bytes = GRUN_MOVE(graph.bytes);
    GRUN_TRY(grun_arena_defer(grun_result_arena(result), grun_free, bytes.items, err));
    result->kind = GRUN_KIND_ARRAY;
    result->array = (grun_array){ GRUN_U8, 1, { (int64_t)bytes.count }, bytes.items };
    *out = GRUN_MOVE(result);
    return GRUN_OK;
}

/* How far a session has followed a builder. */
typedef struct follower {
    grun_builder *builder;
    pthread_mutex_t lock;
    size_t sent_bytes;
    grun_graphdef unconfirmed; /* nodes that were sent, and that the daemon may or may not have */
} follower;

static grun_status confirm(follower *self, grun_session *session, const grun_call_options *options,
                           grun_error *err)
{
    const grun_bytes *bytes = &self->unconfirmed.bytes;
    if (!bytes->count)
        return GRUN_OK;
    grun_status status = grun_session_extend_to(session, session->version + 1, bytes->items,
                                                bytes->count, options, err);
    if (status == GRUN_ABORTED) /* an earlier try got through */
        session->version++;
    else
        GRUN_TRY(status);
    grun_graphdef_clear(&self->unconfirmed);
    return GRUN_OK;
}

static grun_status send_news(follower *self, grun_session *session,
                             const grun_call_options *options, grun_error *err)
{
    GRUN_TRY(confirm(self, session, options, err));
    GRUN_SCOPED(grun_graphdef) news = { 0 };
    size_t offset = self->sent_bytes;
    copy_nodes(self->builder, &offset, &news);
    if (offset == self->sent_bytes)
        return GRUN_OK;
    grun_graphdef_version(&news);
    GRUN_TRY(grun_graphdef_status(&news, err));
    self->sent_bytes = offset;
    self->unconfirmed = GRUN_MOVE(news);
    return confirm(self, session, options, err);
}

static grun_status refresh(void *context, grun_session *session, const grun_call_options *options,
                           grun_error *err)
{
    follower *self = context;
    pthread_mutex_lock(&self->lock);
    grun_status status = send_news(self, session, options, err);
    pthread_mutex_unlock(&self->lock);
    return status;
}

static void detach(void *context)
{
    follower *self = context;
    grun_graphdef_clear(&self->unconfirmed);
    grun_builder_unref(self->builder);
    grun_free(self);
}

grun_status grun_builder_session(grun_builder *builder, const grun_call_options *options,
                                 grun_session **out, grun_error *err)
{
    GRUN_TRY(require_graph_mode(builder, err));
    GRUN_AUTO_FREE follower *self = grun_alloc(1, sizeof *self);
    if (!self)
        return grun_no_memory(err, "a session");
    options = grun_builder_options(builder, options);
    GRUN_TRY(grun_session_load(builder->client, NULL, 0, options, out, err));
    *self = (follower){ grun_builder_ref(builder), PTHREAD_MUTEX_INITIALIZER };
    (*out)->source = (grun_node_source){ refresh, detach, GRUN_MOVE(self) };
    return GRUN_OK;
}
