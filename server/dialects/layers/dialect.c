/* The dialect's entry points. Every node was checked when the model was read. */
#include "server/compile/match.h"
#include "server/dialects/layers/node.h"
#include "server/dialects/rows.h"

#define LIST(name) grun_layer_##name##_classes,
static const void *const families[] = { GRUN_LAYER_FAMILIES(LIST) NULL };
static grun_row_index rows = GRUN_ROW_INDEX(families, grun_layer_class);

const grun_layer_class *const *grun_layer_classes(size_t *count)
{
    return (const grun_layer_class *const *)grun_rows_sorted(&rows, count);
}

const grun_layer_class *grun_layer_class_find(const char *name)
{
    return grun_rows_find(&rows, name);
}

static bool supports(const grun_graph *library, const grun_node *node)
{
    (void)library;
    (void)node;
    return true;
}

static int count_outputs(const grun_graph *library, const grun_node *node)
{
    (void)library;
    return (int)node->output_names.count;
}

static grun_status declare(const grun_node *node, int output, grun_declaration *out,
                           grun_error *err)
{
    const grun_layers_node *record = node->definition;
    if ((size_t)output >= node->output_names.count)
        return grun_invalid(err, "has no output %d, since it has %zu", output,
                            node->output_names.count);
    *out = record->declared[output];
    return GRUN_OK;
}

static grun_status find_function(const grun_graph *library, const char *name,
                                 const grun_function **out, grun_error *err)
{
    (void)library;
    (void)out;
    return grun_invalid(err, "the model has no function named \"%.400s\"", name);
}

static void check_inputs(grun_layer_call *call)
{
    const grun_layer_class *row = call->row;
    if (call->inputs > 1 && !(row->traits & GRUN_LAYER_TAKES_MANY))
        grun_layer_invalid(call, "has %d inputs, but takes one", call->inputs);
    for (int i = 0; i < call->inputs; i++)
        if (grun_rank_of(call->in[i]) < 1)
            grun_layer_invalid(call, "input %d has no batch dimension", i);
    if (row->rank && grun_rank_of(call->in[0]) != row->rank)
        grun_layer_invalid(call, "the input has shape %s, but must have rank %d",
                           grun_shape_text(&call->in[0]->fact.shape).text, row->rank);
}

void grun_layers_apply(const grun_layers_node *node, grun_value *const *edges,
                       grun_layer_call *call)
{
    grun_ir *ir = call->ir;
    int count = node->inputs;
    call->row = node->row;
    call->config = node->config;
    call->inputs = count;
    call->outputs = 1;
    call->in = grun_ir_alloc(ir, 2 * (size_t)count, sizeof(grun_value *));
    if (!call->in)
        return;
    call->masks = call->in + count;
    grun_value *const *mask = edges + count;
    for (int i = 0; i < count; i++) {
        bool keeps_type = node->row->traits & GRUN_LAYER_KEEPS_TYPE;
        call->in[i] = keeps_type ? edges[i] : grun_ir_cast(ir, edges[i], GRUN_F32);
        call->masks[i] = node->masked[i] ? *mask++ : NULL;
    }
    check_inputs(call);
    if (ir->status == GRUN_OK) {
        grun_value *first = node->lower(call);
        call->out[0] = first;
    }
}

static grun_value *next_weight(grun_layer_call *call, const char *name)
{
    (void)name;
    grun_value ***next = call->context;
    return *(*next)++;
}

static void lower_layer(grun_lowering *lowering, const grun_layers_node *record)
{
    grun_value **weights = lowering->in + record->inputs;
    for (int i = 0; i < record->inputs; i++)
        weights += record->masked[i];
    size_t outputs = lowering->node->output_names.count;
    grun_layer_call call = { lowering->ir, .name = lowering->node->name,
                             .out = grun_ir_alloc(lowering->ir, outputs, sizeof(grun_value *)),
                             .take_weight = next_weight, .context = (void *)&weights };
    if (!call.out)
        return;
    grun_layers_apply(record, lowering->in, &call);
    lowering->out = call.out;
    lowering->outputs = (int)outputs;
}

static void lower(grun_lowering *lowering)
{
    const grun_layers_node *record = lowering->node->definition;
    if (record->row) {
        lower_layer(lowering, record);
        return;
    }
    lowering->outputs = 1;
    lowering->out[0] = record->weight
                           ? grun_ir_constant(lowering->ir, record->weight)
                           : grun_ir_fail(lowering->ir, GRUN_INVALID_ARGUMENT,
                                          "the run needs this input, and it was not fed");
}

const grun_dialect grun_layers_dialect = { "layers", supports, count_outputs,
                                           declare,  lower,    find_function };
