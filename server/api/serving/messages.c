/* Model specs, metadata and statuses, as TensorFlow Serving words them. */
#include "server/api/serving/messages.h"

#include <inttypes.h>

#include "common/rpc/tensorflow.h"

grun_status grun_serving_spec_read(const Tensorflow__Serving__ModelSpec *message,
                                   grun_model_spec *out, grun_error *err)
{
    if (!message || !*message->name)
        return grun_invalid(err, "model_spec must name a model");
    if (message->version && message->version->value < 0)
        return grun_fail(err, GRUN_NOT_FOUND, "model \"%.100s\" has no version %" PRId64,
                         message->name, message->version->value);
    int64_t version = message->version ? message->version->value : GRUN_LATEST_VERSION;
    *out = (grun_model_spec){ message->name, version, message->version_label };
    return GRUN_OK;
}

grun_status grun_serving_spec_write(const grun_serving_model *model,
                                    const grun_model_signature *signature,
                                    Tensorflow__Serving__ModelSpec **out, grun_error *err)
{
    Tensorflow__Serving__ModelSpec *spec =
        grun_message_new(model->arena, &tensorflow__serving__model_spec__descriptor);
    Tensorflow__Serving__ModelSpec__Version *version =
        grun_message_new(model->arena, &tensorflow__serving__model_spec__version__descriptor);
    if (!spec || !version)
        return grun_no_memory(err, "a reply");
    version->value = model->version;
    spec->name = (char *)model->name;
    spec->version = version;
    if (signature)
        spec->signature_name = (char *)signature->name;
    *out = spec;
    return GRUN_OK;
}

/* NULL if memory is refused. */
static Tensorflow__TensorInfo *describe_port(const grun_port *port, grun_arena *arena)
{
    size_t rank = (size_t)GRUN_MAX(port->shape.rank, 0);
    Tensorflow__TensorInfo *info = grun_message_new(arena, &tensorflow__tensor_info__descriptor);
    Tensorflow__TensorShapeProto *shape =
        grun_message_new(arena, &tensorflow__tensor_shape_proto__descriptor);
    Tensorflow__TensorShapeProto__Dim **dims =
        grun_messages_new(arena, &tensorflow__tensor_shape_proto__dim__descriptor, rank);
    if (!info || !shape || !dims)
        return NULL;
    for (size_t i = 0; i < rank; i++)
        dims[i]->size = port->shape.dims[i];
    shape->dim = dims;
    shape->n_dim = rank;
    shape->unknown_rank = port->shape.rank == GRUN_UNKNOWN_RANK;
    info->name = (char *)port->tensor;
    info->dtype = grun_tf_type_of(port->dtype);
    info->tensor_shape = shape;
    return info;
}

/* NULL if memory is refused. */
static Tensorflow__SignatureDef__Entry **describe_ports(const grun_ports *ports, grun_arena *arena)
{
    Tensorflow__SignatureDef__Entry **entries =
        grun_messages_new(arena, &tensorflow__signature_def__entry__descriptor, ports->count);
    for (size_t i = 0; entries && i < ports->count; i++) {
        entries[i]->key = (char *)ports->items[i].alias;
        entries[i]->value = describe_port(&ports->items[i], arena);
        if (!entries[i]->value)
            return NULL;
    }
    return entries;
}

/* NULL if memory is refused. */
static Tensorflow__SignatureDef *describe_signature(const grun_model_signature *signature,
                                                    grun_arena *arena)
{
    Tensorflow__SignatureDef *def = grun_message_new(arena, &tensorflow__signature_def__descriptor);
    if (!def)
        return NULL;
    def->method_name = (char *)grun_serving_method(signature);
    def->n_inputs = signature->sides[GRUN_FED].count;
    def->inputs = describe_ports(&signature->sides[GRUN_FED], arena);
    def->n_outputs = signature->sides[GRUN_FETCHED].count;
    def->outputs = describe_ports(&signature->sides[GRUN_FETCHED], arena);
    return def->inputs && def->outputs ? def : NULL;
}

grun_status grun_serving_metadata(const grun_serving_model *model,
                                  Tensorflow__Serving__SignatureDefMap *out, grun_error *err)
{
    const grun_signatures *all = model->signatures;
    Tensorflow__MetaGraphDef__Signature **entries = grun_messages_new(
        model->arena, &tensorflow__meta_graph_def__signature__descriptor, all->count);
    if (!entries)
        return grun_no_memory(err, "the metadata");
    for (size_t i = 0; i < all->count; i++) {
        entries[i]->key = (char *)all->items[i].name;
        entries[i]->value = describe_signature(&all->items[i], model->arena);
        if (!entries[i]->value)
            return grun_no_memory(err, "the metadata");
    }
    tensorflow__serving__signature_def_map__init(out);
    out->signature_def = entries;
    out->n_signature_def = all->count;
    return GRUN_OK;
}

static grun_status describe_version(const grun_model_status *version, grun_arena *arena,
                                    Tensorflow__Serving__ModelVersionStatus *out, grun_error *err)
{
    static const Tensorflow__Serving__ModelVersionStatus__State states[] = {
        [GRUN_MODEL_LOADING] = TENSORFLOW__SERVING__MODEL_VERSION_STATUS__STATE__LOADING,
        [GRUN_MODEL_AVAILABLE] = TENSORFLOW__SERVING__MODEL_VERSION_STATUS__STATE__AVAILABLE,
        [GRUN_MODEL_ENDED] = TENSORFLOW__SERVING__MODEL_VERSION_STATUS__STATE__END,
    };
    out->version = version->version;
    out->state = states[version->state];
    out->status = grun_message_new(arena, &tensorflow__serving__status_proto__descriptor);
    if (!out->status)
        return grun_no_memory(err, "a model's status");
    out->status->error_code = (int32_t)version->status;
    if (version->status != GRUN_OK)
        out->status->error_message = (char *)version->message;
    return GRUN_OK;
}

grun_status grun_serving_status(grun_runtime *runtime, const grun_model_spec *spec,
                                grun_arena *arena, Tensorflow__Serving__GetModelStatusResponse *out,
                                grun_error *err)
{
    int64_t wanted = spec->version;
    if (spec->label && *spec->label) {
        grun_serving_model labelled;
        GRUN_TRY(grun_serving_find(runtime, spec, arena, &labelled, err));
        wanted = labelled.version;
    }
    grun_model_status *versions;
    size_t count, kept = 0;
    GRUN_TRY(grun_served_list(runtime, spec->name, arena, &versions, &count, err));
    Tensorflow__Serving__ModelVersionStatus **list =
        grun_messages_new(arena, &tensorflow__serving__model_version_status__descriptor, count);
    if (!list)
        return grun_no_memory(err, "a model's status");
    for (size_t i = count; i--;)
        if (wanted == GRUN_LATEST_VERSION || versions[i].version == wanted)
            GRUN_TRY(describe_version(&versions[i], arena, list[kept++], err));
    if (!kept && wanted == GRUN_LATEST_VERSION)
        return grun_fail(err, GRUN_NOT_FOUND, "model \"%.100s\" has no versions", spec->name);
    if (!kept)
        return grun_fail(err, GRUN_NOT_FOUND, "model \"%.100s\" has no version %" PRId64,
                         spec->name, wanted);
    tensorflow__serving__get_model_status_response__init(out);
    out->model_version_status = list;
    out->n_model_version_status = kept;
    return GRUN_OK;
}
