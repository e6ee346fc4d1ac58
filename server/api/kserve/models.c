/* Finding served models, and describing them as metadata, a configuration and an index. */
#include "server/api/kserve/models.h"

#include <inttypes.h>
#include <string.h>

#include "server/api/kserve/tensors.h"

#define PLATFORM "graphrun"

grun_status grun_kserve_find(grun_runtime *runtime, const char *name, const char *version,
                             grun_served *out, grun_error *err)
{
    grun_model_spec spec = grun_model_spec_of(name, version);
    return grun_served_find(runtime, &spec, out, err);
}

grun_ports grun_kserve_ports(const grun_served *model, grun_side side)
{
    const grun_signatures *all = grun_session_signatures(model->session);
    return all && all->chosen ? all->chosen->sides[side] : (grun_ports){ 0 };
}

/* A port as the protocol can say it, in the arena. */
typedef struct port {
    char *name;
    grun_kserve_type type;
    int64_t *dims;
    size_t rank;
} port;

typedef struct outline {
    port *ports[GRUN_SIDES];
    size_t counts[GRUN_SIDES];
} outline;

static bool copy_port(const grun_port *from, grun_arena *arena, port *out)
{
    /* The protocol has no unknown rank. */
    grun_shape shape = from->shape.rank < 0 ? grun_shape_unknown(1) : from->shape;
    out->name = grun_arena_text(arena, from->alias, strlen(from->alias));
    out->type = grun_kserve_type_of(from->dtype);
    out->rank = (size_t)shape.rank;
    out->dims = grun_arena_copy(arena, shape.dims, out->rank * sizeof *shape.dims);
    return out->name && out->dims;
}

static grun_status outline_model(grun_runtime *runtime, const Inference__ModelRequest *request,
                                 grun_arena *arena, outline *out, grun_error *err)
{
    GRUN_SCOPED(grun_served) model = { 0 };
    GRUN_TRY(grun_kserve_find(runtime, request->name, request->version, &model, err));
    for (grun_side side = 0; side < GRUN_SIDES; side++) {
        grun_ports ports = grun_kserve_ports(&model, side);
        out->counts[side] = ports.count;
        out->ports[side] = GRUN_ARENA_NEW(arena, port, ports.count);
        if (!out->ports[side])
            return grun_no_memory(err, "the reply");
        for (size_t i = 0; i < ports.count; i++)
            if (!copy_port(&ports.items[i], arena, &out->ports[side][i]))
                return grun_no_memory(err, "the reply");
    }
    return GRUN_OK;
}

/* ---- Metadata */

/* NULL if memory is refused. */
static Inference__TensorMetadata **write_tensors(const outline *model, grun_side side,
                                                 grun_arena *arena)
{
    Inference__TensorMetadata **all =
        grun_messages_new(arena, &inference__tensor_metadata__descriptor, model->counts[side]);
    for (size_t i = 0; all && i < model->counts[side]; i++) {
        const port *each = &model->ports[side][i];
        all[i]->name = each->name;
        all[i]->datatype = (char *)each->type.name;
        all[i]->shape = each->dims;
        all[i]->n_shape = each->rank;
    }
    return all;
}

grun_status grun_kserve_metadata(grun_runtime *runtime, const Inference__ModelRequest *request,
                                 grun_arena *arena, Inference__ModelMetadata *reply,
                                 grun_error *err)
{
    outline model;
    GRUN_TRY(outline_model(runtime, request, arena, &model, err));
    grun_model_status *versions;
    size_t count;
    GRUN_TRY(grun_served_list(runtime, request->name, arena, &versions, &count, err));

    reply->name = request->name;
    reply->platform = PLATFORM;
    reply->n_inputs = model.counts[GRUN_FED];
    reply->inputs = write_tensors(&model, GRUN_FED, arena);
    reply->n_outputs = model.counts[GRUN_FETCHED];
    reply->outputs = write_tensors(&model, GRUN_FETCHED, arena);
    reply->versions = GRUN_ARENA_NEW(arena, char *, count);
    if (!reply->inputs || !reply->outputs || !reply->versions)
        return grun_no_memory(err, "the reply");
    for (size_t i = 0; i < count; i++) {
        if (versions[i].state != GRUN_MODEL_AVAILABLE)
            continue;
        char *version = grun_arena_format(arena, "%" PRId64, versions[i].version);
        if (!version)
            return grun_no_memory(err, "the reply");
        reply->versions[reply->n_versions++] = version;
    }
    return GRUN_OK;
}

/* ---- The configuration. Its max_batch_size is 0, which says that `dims` are whole shapes. */

grun_status grun_kserve_config(grun_runtime *runtime, const Inference__ModelRequest *request,
                               grun_arena *arena, Inference__Config *reply, grun_error *err)
{
    outline model;
    GRUN_TRY(outline_model(runtime, request, arena, &model, err));
    reply->name = request->name;
    reply->platform = PLATFORM;

/* Inputs and outputs have the same fields, under different numbers. */
#define WRITE_SIDE(field, side)                                                               \
    reply->n_##field = model.counts[side];                                                    \
    reply->field =                                                                            \
        grun_messages_new(arena, &inference__config_##field##__descriptor, reply->n_##field); \
    for (size_t i = 0; reply->field && i < reply->n_##field; i++) {                           \
        const port *each = &model.ports[side][i];                                             \
        reply->field[i]->name = each->name;                                                   \
        reply->field[i]->data_type = each->type.config_number;                                \
        reply->field[i]->dims = each->dims;                                                   \
        reply->field[i]->n_dims = each->rank;                                                 \
    }
    WRITE_SIDE(input, GRUN_FED)
    WRITE_SIDE(output, GRUN_FETCHED)
#undef WRITE_SIDE
    return reply->input && reply->output ? GRUN_OK : grun_no_memory(err, "the reply");
}

/* ---- The index */

grun_status grun_kserve_index(grun_runtime *runtime, const Inference__IndexRequest *request,
                              grun_arena *arena, Inference__IndexResponse *reply, grun_error *err)
{
    static const char *const states[] = {
        [GRUN_MODEL_LOADING] = "LOADING",
        [GRUN_MODEL_AVAILABLE] = "READY",
        [GRUN_MODEL_ENDED] = "UNAVAILABLE",
    };
    if (*request->repository_name)
        return grun_fail(err, GRUN_UNIMPLEMENTED, "`repository_name` is not supported");
    grun_model_status *versions;
    size_t count;
    GRUN_TRY(grun_served_list(runtime, NULL, arena, &versions, &count, err));
    reply->models = grun_messages_new(arena, &inference__index_entry__descriptor, count);
    if (!reply->models)
        return grun_no_memory(err, "the reply");
    for (size_t i = 0; i < count; i++) {
        const grun_model_status *each = &versions[i];
        if (request->ready && each->state != GRUN_MODEL_AVAILABLE)
            continue;
        Inference__IndexEntry *entry = reply->models[reply->n_models++];
        entry->version = grun_arena_format(arena, "%" PRId64, each->version);
        if (!entry->version)
            return grun_no_memory(err, "the reply");
        entry->name = (char *)each->name;
        entry->state = (char *)states[each->state];
        if (each->message)
            entry->reason = (char *)each->message;
    }
    return GRUN_OK;
}
