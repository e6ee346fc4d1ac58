/* model.json as a whole, and the model's inputs and outputs as its one signature. */
#include "server/dialects/layers/model.h"

#include <string.h>

#include "server/dialects/layers/topology.h"
#include "server/graph/signatures.h"
#include "server/json.h"

#define MOST_JSON_MIB 8

/* The tree lasts as long as `arena`. */
static grun_status parse(grun_string text, grun_arena *arena, const json_t **out, grun_error *err)
{
    if (text.size > (size_t)MOST_JSON_MIB << 20)
        return grun_invalid(err, "the JSON is over the limit of %d MiB", MOST_JSON_MIB);
    size_t mark = text.size >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    return grun_json_load((grun_string){ text.data + mark, text.size - mark },
                          JSON_DECODE_INT_AS_REAL, arena, out, err);
}

static grun_status find_topology(const json_t *root, const json_t **out, grun_error *err)
{
    const json_t *topology = grun_layers_member(root, "model_topology");
    if (strcmp(grun_layers_text(root, "format"), "graph-model") == 0 ||
        json_object_get(topology, "node"))
        return grun_fail(err, GRUN_UNIMPLEMENTED,
                         "this is a TF.js graph model, and only layers models are read: load the "
                         "SavedModel that it was converted from");
    /* The converter wraps it, and Keras's own JSON is the topology alone. */
    topology = topology ? topology : root;
    const json_t *wrapped = grun_layers_member(topology, "model_config");
    *out = wrapped ? wrapped : topology;
    return grun_layers_is_model(*out)
               ? GRUN_OK
               : grun_invalid(err, "not a TF.js layers model: it has no \"modelTopology\" that "
                                   "describes a sequential or functional model");
}

static grun_status list_ports(grun_flows flows, grun_arena *arena, grun_ports *out, grun_error *err)
{
    *out = (grun_ports){ GRUN_ARENA_NEW(arena, grun_port, flows.count), flows.count };
    if (!out->items)
        return grun_no_memory(err, "a model's inputs and outputs");
    for (size_t i = 0; i < flows.count; i++) {
        const grun_traced *tensor = flows.items[i].tensor;
        const grun_fact *fact = &tensor->value->fact;
        out->items[i] = (grun_port){ tensor->alias, tensor->name, fact->dtype, fact->shape };
    }
    return GRUN_OK;
}

static grun_status add_signature(grun_flows inputs, grun_flows outputs, grun_graph_draft *draft,
                                 grun_error *err)
{
    grun_signatures *all = grun_signatures_single(&draft->arena);
    if (!all)
        return grun_no_memory(err, "a model's inputs and outputs");
    grun_model_signature *only = all->items;
    GRUN_TRY(list_ports(inputs, &draft->arena, &only->sides[GRUN_FED], err));
    GRUN_TRY(list_ports(outputs, &draft->arena, &only->sides[GRUN_FETCHED], err));
    draft->signatures = all;
    return grun_signatures_index(all, &draft->arena, err);
}

grun_status grun_layers_read(const grun_model_source *source, grun_model_draft *out,
                             grun_error *err)
{
    grun_graph_draft *draft = &out->graph;
    const json_t *root, *topology;
    GRUN_TRY(parse(source->contents, &draft->arena, &root, err));
    GRUN_TRY(find_topology(root, &topology, err));
    GRUN_SCOPED(grun_weights) weights = { 0 };
    GRUN_TRY(grun_weights_read(grun_layers_member(root, "weights_manifest"), source, &draft->arena,
                               &weights, err));

    GRUN_SCOPED(grun_tracer) tracer = { &draft->arena, &weights, source->stop };
    GRUN_TRY(grun_tracer_start(&tracer, err));
    grun_flows inputs, outputs;
    GRUN_TRY(grun_trace_model(&tracer, topology, &inputs, &outputs, err));
    GRUN_TRY(grun_tracer_finish(&tracer, draft, err));
    return add_signature(inputs, outputs, draft, err);
}
