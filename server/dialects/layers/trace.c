/* Naming nodes and tensors, finding weights, and routing masks. */
#include "server/dialects/layers/trace.h"

#include <string.h>

#include "server/compile/match.h"

#define MOST_NODES 100000
#define MOST_WORK (MOST_NODES * 200)

static grun_status no_memory(grun_error *err)
{
    return grun_no_memory(err, "a model's graph");
}

grun_status grun_tracer_start(grun_tracer *t, grun_error *err)
{
    GRUN_TRY(grun_store_new(&t->store, err));
    GRUN_TRY(grun_ir_new(&t->ir, err));
    t->ir->stop = t->stop;
    t->ir->stores = (grun_stores){ t->store, t->store };
    return GRUN_OK;
}

void grun_tracer_clear(grun_tracer *t)
{
    grun_ir_free(t->ir);
    grun_store_unref(t->store);
    grun_free(t->nodes.items);
    grun_map_clear(&t->node_names);
    grun_map_clear(&t->tensor_names);
}

grun_status grun_tracer_finish(grun_tracer *t, grun_graph_draft *out, grun_error *err)
{
    for (size_t i = 0; i < t->weights->list.count; i++)
        if (!t->weights->list.items[i]->traced)
            return grun_invalid(err, "the weight \"%.400s\" belongs to no layer",
                                t->weights->list.items[i]->name);
    out->dialect = &grun_layers_dialect;
    out->count = t->nodes.count;
    out->nodes = grun_arena_copy(t->arena, t->nodes.items, t->nodes.count * sizeof *out->nodes);
    return out->nodes ? GRUN_OK : no_memory(err);
}

grun_status grun_tracer_spend(grun_tracer *t, size_t work, grun_error *err)
{
    t->work += work;
    if (t->nodes.count > MOST_NODES || t->work > MOST_WORK)
        return grun_invalid(err, "the model expands past the limit of %d nodes of ordinary size",
                            MOST_NODES);
    return grun_stop_check(t->stop, err);
}

grun_status grun_flows_new(grun_tracer *t, size_t count, grun_flows *out, grun_error *err)
{
    GRUN_TRY(grun_tracer_spend(t, count, err));
    *out = (grun_flows){ GRUN_ARENA_NEW(&t->ir->arena, grun_flow, count), count };
    return out->items ? GRUN_OK : no_memory(err);
}

/* Gives `stem`, which may be NULL for want of memory, or else it with the next free number. */
static grun_status claim(grun_tracer *t, grun_map *taken, const char *stem, char separator,
                         const char **out, grun_error *err)
{
    size_t *fresh = GRUN_ARENA_NEW(&t->ir->arena, size_t, 1);
    if (!stem || !fresh)
        return no_memory(err);
    GRUN_TRY(grun_tracer_spend(t, strlen(stem), err));
    const char *name = stem;
    size_t *repeats = grun_map_get(taken, stem, strlen(stem));
    while (repeats && grun_map_get(taken, name, strlen(name)))
        if (!(name = grun_arena_format(t->arena, "%s%c%zu", stem, separator, ++*repeats)))
            return no_memory(err);
    *out = name;
    return grun_map_put(taken, name, strlen(name), fresh, err);
}

grun_status grun_trace_name(grun_tracer *t, const char *prefix, const char *name, const char **out,
                            grun_error *err)
{
    return claim(t, &t->node_names, grun_arena_format(t->arena, "%s%s", prefix, name), '@', out,
                 err);
}

/* Adds a node whose outputs are `values`, and are named after `stem` as TF.js would. */
static grun_status add_node(grun_tracer *t, grun_node_draft node, grun_layers_node record,
                            const char *stem, grun_value *const *values, const grun_traced **out,
                            grun_error *err)
{
    size_t count = node.output_names.count;
    const char **names = GRUN_ARENA_NEW(t->arena, const char *, count);
    grun_declaration *declared = GRUN_ARENA_NEW(t->arena, grun_declaration, count);
    grun_traced *traced = GRUN_ARENA_NEW(&t->ir->arena, grun_traced, count);
    record.declared = declared;
    node.definition = grun_arena_copy(t->arena, &record, sizeof record);
    node.output_names.items = names;
    if (!names || !declared || !traced || !node.definition)
        return no_memory(err);
    for (size_t i = 0; i < count; i++) {
        GRUN_TRY(claim(t, &t->tensor_names, stem, '_', &names[i], err));
        traced[i] = (grun_traced){ names[i], i ? names[i] : node.name, values[i] };
        declared[i] = (grun_declaration){ values[i]->fact.dtype, values[i]->fact.shape,
                                          .placeholder = !record.row && !record.weight,
                                          .constant = record.weight != NULL };
    }
    *out = traced;
    return GRUN_PUSH(&t->nodes, node, err);
}

/* An input, or a weight. Both are feeds here, so that nothing is computed. */
static grun_status add_source(grun_tracer *t, const char *name, const grun_tensor *tensor,
                              const grun_traced **out, grun_error *err)
{
    grun_node_draft node = { .op = tensor->data ? "Weight" : "InputLayer",
                             .output_names.count = 1 };
    GRUN_TRY(grun_trace_name(t, "", name, &node.name, err));
    grun_value *value = grun_ir_feed(t->ir, tensor->dtype, &tensor->shape);
    GRUN_TRY(grun_ir_status(t->ir, err));
    grun_layers_node record = { .weight = tensor->data ? tensor : NULL };
    return add_node(t, node, record, node.name, &value, out, err);
}

grun_status grun_trace_input(grun_tracer *t, const char *name, grun_dtype dtype,
                             const grun_shape *shape, grun_flow *out, grun_error *err)
{
    *out = (grun_flow){ 0 };
    return add_source(t, name, &(grun_tensor){ dtype, *shape }, &out->tensor, err);
}

/* A node that is being traced. */
typedef struct trial {
    grun_tracer *tracer;
    const grun_layer_site *site;
    GRUN_VEC(const char *) edges;
    GRUN_VEC(grun_value *) values;
    int weights; /* how many it has asked for */
} trial;

static void trial_clear(trial *n)
{
    grun_free(n->edges.items);
    grun_free(n->values.items);
}

static grun_status add_edge(trial *n, const grun_traced *from, grun_error *err)
{
    GRUN_TRY(GRUN_PUSH(&n->edges, from->name, err));
    return GRUN_PUSH(&n->values, from->value, err);
}

static grun_status add_weight(trial *n, const char *own, const grun_traced **out, grun_error *err)
{
    grun_tracer *t = n->tracer;
    const char *scope = n->site->scope, *last = strrchr(own, '/');
    const char *name = grun_arena_format(&t->ir->arena, "%s/%s", scope, own);
    /* Models that were converted from .keras files number their weights. */
    const char *numbered = grun_arena_format(&t->ir->arena, "%s/%.*s%d", scope,
                                             last ? (int)(last + 1 - own) : 0, own, n->weights++);
    if (!name || !numbered)
        return no_memory(err);
    GRUN_TRY(grun_tracer_spend(t, strlen(name), err));
    grun_weight *weight = grun_weights_find(t->weights, name);
    if (!weight && !(weight = grun_weights_find(t->weights, numbered)))
        return grun_invalid(err, "the manifest has no weight \"%.400s\"", name);
    if (!weight->traced)
        GRUN_TRY(add_source(t, name, &weight->tensor, &weight->traced, err));
    *out = weight->traced;
    return GRUN_PUSH(&n->edges, weight->traced->name, err);
}

static grun_value *take_weight(grun_layer_call *call, const char *name)
{
    const grun_traced *weight = NULL;
    grun_ir *ir = call->ir;
    return GRUN_IR_TRY(ir, add_weight(call->context, name, &weight, &ir->error)) ? weight->value
                                                                                 : &ir->dummy;
}

/* Gives the node's outputs, of which there are none if it would make a mask and there is none. */
static grun_status try_node(grun_tracer *t, const grun_layer_site *site, bool makes_mask,
                            grun_flows in, const grun_traced **out, size_t *count, grun_error *err)
{
    const grun_layer_class *row = site->row;
    GRUN_SCOPED(trial) n = { t, site };
    bool *masked = GRUN_ARENA_NEW(t->arena, bool, in.count);
    if (!masked)
        return no_memory(err);
    for (size_t i = 0; i < in.count; i++)
        GRUN_TRY(add_edge(&n, in.items[i].tensor, err));
    for (size_t i = 0; i < in.count; i++) {
        const grun_flow *flow = &in.items[i];
        masked[i] = flow->mask &&
                    (makes_mask ? !flow->mask_is_stale : !i && row->traits & GRUN_LAYER_READS_MASK);
        if (masked[i])
            GRUN_TRY(add_edge(&n, flow->mask, err));
    }

    grun_layers_node record = { row, makes_mask ? row->mask : row->lower, site->config,
                                (int)in.count, masked };
    grun_value *values[GRUN_LAYER_MOST_OUTPUTS] = { 0 };
    grun_layer_call call = { t->ir, .name = site->node, .out = values, .take_weight = take_weight,
                             .context = &n };
    grun_layers_apply(&record, n.values.items, &call);
    GRUN_TRY(grun_ir_status(t->ir, err));
    *count = values[0] ? (size_t)call.outputs : 0;
    if (!*count)
        return GRUN_OK;

    grun_node_draft node = { site->node, makes_mask ? "Mask" : row->name,
                             .input_count = n.edges.count, .output_names.count = *count };
    node.inputs = grun_arena_copy(t->arena, n.edges.items, n.edges.count * sizeof *node.inputs);
    if (!node.inputs)
        return no_memory(err);
    if (makes_mask)
        GRUN_TRY(grun_trace_name(t, site->node, "/mask", &node.name, err));
    const char *stem =
        makes_mask ? node.name : grun_arena_format(t->arena, "%s/%s", site->own, site->own);
    return add_node(t, node, record, stem, values, out, err);
}

/* The mask that an output has if the layer makes none. */
static grun_flow pass_mask(const grun_layer_class *row, grun_flows in, const grun_traced *output)
{
    const grun_flow *from = in.items;
    for (size_t i = 1; row->mask && !from->mask && i < in.count; i++)
        from = &in.items[i];
    bool kept = row->traits & GRUN_LAYER_KEEPS_MASK &&
                grun_rank_of(output->value) == grun_rank_of(from->tensor->value);
    return (grun_flow){ output, from->mask, from->mask_is_stale || !kept };
}

static grun_status trace_layer(grun_tracer *t, const grun_layer_site *site, grun_flows in,
                               grun_flows *out, grun_error *err)
{
    const grun_traced *outputs = NULL, *mask = NULL;
    size_t count, masks;
    GRUN_TRY(try_node(t, site, false, in, &outputs, &count, err));
    if (site->row->mask)
        GRUN_TRY(try_node(t, site, true, in, &mask, &masks, err));
    GRUN_TRY(grun_flows_new(t, count, out, err));
    for (size_t i = 0; i < count; i++)
        out->items[i] =
            mask ? (grun_flow){ &outputs[i], mask } : pass_mask(site->row, in, &outputs[i]);
    return GRUN_OK;
}

grun_status grun_trace_layer(grun_tracer *t, const grun_layer_site *site, grun_flows in,
                             grun_flows *out, grun_error *err)
{
    if (trace_layer(t, site, in, out, err) != GRUN_OK)
        return grun_node_blame(&(grun_node){ site->node, site->row->name }, err);
    return GRUN_OK;
}
