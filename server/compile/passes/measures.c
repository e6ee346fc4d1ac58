/* Spares computing a float of which only the shape is read, as fusing can leave it. The shape rule
 * of its op still runs, on the shapes of the inputs. */
#include "kernels/array/array.h"
#include "kernels/array/operands.h"
#include "kernels/nn/attention/attention.h"
#include "server/compile/passes/passes.h"

#define MAX_OPERANDS 8

typedef struct outline_attrs {
    const grun_ir_node *node; /* no longer in the list */
    int32_t output;
    grun_shape_attrs shape;
} outline_attrs;

/* (the node's value inputs, and the shapes of its others) -> the shape of one of its outputs */
static grun_status infer_outline(grun_infer *op, grun_error *err)
{
    const outline_attrs *attrs = op->attrs;
    const grun_ir_node *node = attrs->node;
    grun_fact in[MAX_OPERANDS], out[MAX_OPERANDS];
    for (int i = 0; i < node->inputs; i++) {
        in[i] = op->in[i];
        if (grun_op_reads_value(node->op, i))
            continue;
        in[i] = (grun_fact){ node->in[i]->fact.dtype };
        GRUN_TRY(grun_read_shape(&op->in[i], &in[i].shape, NULL, err));
    }
    GRUN_TRY(grun_op_infer(
        &(grun_infer){ node->op, node->attrs, node->inputs, node->outputs, in, out, op->arena },
        err));
    return grun_op_infer(&(grun_infer){ &grun_op_shape, &attrs->shape, 1, 1, &out[attrs->output],
                                        op->out, op->arena },
                         err);
}

static const grun_op grun_op_outline = {
    .name = "Outline",
    .min_inputs = 1,
    .max_inputs = MAX_OPERANDS,
    .outputs = 1,
    .traits = GRUN_OP_SHAPE_ONLY,
    .value_inputs = GRUN_INPUT(MAX_OPERANDS) - 1,
    .infer = infer_outline,
};

static bool is_measure(const grun_ir_node *node)
{
    return node->op == &grun_op_shape && !node->guard;
}

int *grun_count_measures(grun_ir *ir)
{
    int *measures = grun_ir_notes(ir, sizeof *measures);
    if (!measures)
        return NULL;
    GRUN_EACH_NODE (node, ir)
        if (is_measure(node))
            measures[node->in[0]->id]++;
    return measures;
}

struct grun_measures {
    grun_measured_replacer *replacer;
    GRUN_VEC(int) counts; /* by the id of a value */
};

static int measures_of(const grun_measures *measures, const grun_value *value)
{
    return (size_t)value->id < measures->counts.count ? measures->counts.items[value->id] : 0;
}

/* A replacement is measured in its turn. */
static void apply_measured(grun_ir *ir, grun_ir_node *node, void *context)
{
    grun_measures *measures = context;
    grun_value *with = node->outputs == 1 ? measures->replacer(ir, measures, node) : NULL;
    if (!with)
        return;
    grun_ir_replace(ir, node->out, with);
    while (measures->counts.count <= (size_t)with->id)
        if (!GRUN_IR_TRY(ir, GRUN_PUSH(&measures->counts, 0, &ir->error)))
            return;
    measures->counts.items[with->id] += measures_of(measures, node->out);
}

void grun_ir_replace_measured(grun_ir *ir, grun_measured_replacer *replacer)
{
    grun_measures measures = { replacer, { .items = grun_count_measures(ir) } };
    measures.counts.count = measures.counts.capacity = (size_t)ir->values;
    if (measures.counts.items)
        grun_ir_rewrite(ir, apply_measured, &measures);
    grun_free(measures.counts.items);
}

bool grun_is_read(const grun_measures *measures, const grun_value *value, int times)
{
    return value->uses - measures_of(measures, value) == times;
}

/* An op that may fail on the elements of its inputs must run. */
static bool is_only_measured(const grun_ir_node *node, const int *measures)
{
    const grun_op *op = node->op;
    if (node->guard || op->run || op->traits & GRUN_OP_EFFECT || !node->inputs || !node->outputs ||
        node->inputs > MAX_OPERANDS || node->outputs > MAX_OPERANDS)
        return false;
    for (int i = 0; i < node->inputs; i++)
        if (op->index_inputs & GRUN_INPUT(i) && !grun_fact_known(&node->in[i]->fact))
            return false;
    for (const grun_value *out = node->out; out < node->out + node->outputs; out++)
        if (out->fact.dtype != GRUN_F32 || out->uses != measures[out->id])
            return false;
    return op->traits & (GRUN_OP_MOVES | GRUN_OP_VIEW | GRUN_OP_WIDENS) || op->elementwise ||
           op == &grun_op_attention;
}

/* By the id of a value. `inputs` is set if it is spared, and holds those of its outline. */
typedef struct note {
    grun_value **inputs;
} note;

/* The shapes that this pass makes have no notes. */
static bool is_spared(const note *notes, const grun_value *x)
{
    return x->fact.dtype == GRUN_F32 && notes[x->id].inputs;
}

static grun_value *shape_of(grun_ir *ir, const note *notes, grun_value *x, grun_shape_attrs shape)
{
    if (!is_spared(notes, x))
        return GRUN_EMIT_WITH(ir, shape, &shape, x);
    outline_attrs attrs = { x->producer, (int32_t)(x - x->producer->out), shape };
    ir->origin = x->producer->origin;
    return grun_ir_add_one(ir, &(grun_ir_call){ &grun_op_outline, &attrs, sizeof attrs,
                                                notes[x->id].inputs, x->producer->inputs });
}

static void outline(grun_ir *ir, grun_ir_node *node, void *context)
{
    const note *notes = context;
    if (is_measure(node) && is_spared(notes, node->in[0]))
        grun_ir_replace(ir, node->out,
                        shape_of(ir, notes, node->in[0], *(const grun_shape_attrs *)node->attrs));
    grun_value **inputs = node->outputs ? notes[node->out->id].inputs : NULL;
    for (int i = 0; inputs && i < node->inputs; i++)
        inputs[i] = grun_op_reads_value(node->op, i)
                        ? node->in[i]
                        : shape_of(ir, notes, node->in[i], (grun_shape_attrs){ GRUN_I64 });
}

void grun_spare_measured(grun_ir *ir)
{
    GRUN_AUTO_FREE int *measures = grun_count_measures(ir);
    GRUN_AUTO_FREE note *notes = grun_ir_notes(ir, sizeof *notes);
    if (!measures || !notes)
        return;
    GRUN_EACH_NODE_REVERSED (node, ir) {
        if (!is_only_measured(node, measures))
            continue;
        grun_value **inputs = grun_ir_alloc(ir, (size_t)node->inputs, sizeof(grun_value *));
        for (int i = 0; i < node->outputs; i++)
            notes[node->out[i].id].inputs = inputs;
        for (int i = 0; i < node->inputs; i++)
            measures[node->in[i]->id] += !grun_op_reads_value(node->op, i);
    }
    grun_ir_rewrite(ir, outline, notes);
}
