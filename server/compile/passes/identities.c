/* Drops ops that give back their input exactly. Adding zero is not one: it turns -0 into +0. */
#include "kernels/array/array.h"
#include "kernels/math/elementwise.h"
#include "server/compile/passes/passes.h"

/* Whether a SliceAxes goes forward, and leaves each of its axes as long as it was. */
static bool slices_all(const grun_ir_node *node)
{
    const grun_shape *from = &node->in[0]->fact.shape, *to = &node->out->fact.shape;
    grun_ints axes, steps = { 0 };
    if (from->rank < 1 || !grun_fact_known(&node->in[1]->fact) ||
        !grun_fact_known(&node->in[2]->fact) || !grun_is_ints(node->in[3], &axes) ||
        (node->inputs > 4 && !grun_is_ints(node->in[4], &steps)))
        return false;
    for (int i = 0; i < axes.count; i++) {
        int64_t axis = axes.items[i] + (axes.items[i] < 0 ? from->rank : 0);
        if (from->dims[axis] < 0 || from->dims[axis] != to->dims[axis] ||
            (i < steps.count && steps.items[i] < 0))
            return false;
    }
    return true;
}

static bool are_zeros(const grun_value *amounts)
{
    grun_ints known;
    if (!grun_is_ints(amounts, &known))
        return false;
    while (known.count && !known.items[known.count - 1])
        known.count--;
    return !known.count;
}

static grun_value *same_as(grun_ir *ir, const grun_ir_node *node)
{
    (void)ir;
    const grun_op *op = node->op;
    grun_value *const *in = node->in;
    if ((op == &grun_op_mul || op == &grun_op_div) && grun_is_exactly(in[1], in[0], 1))
        return in[0];
    if (op == &grun_op_mul && grun_is_exactly(in[0], in[1], 1))
        return in[1];
    if (op == &grun_op_slice_axes && slices_all(node))
        return in[0];
    if ((op == &grun_op_pad || op == &grun_op_crop) && in[0]->fact.shape.rank >= 0 &&
        are_zeros(in[1]))
        return in[0];

    bool keeps_elements = op->traits & GRUN_OP_VIEW || op == &grun_op_broadcast;
    if (keeps_elements && in[0]->fact.dtype == node->out->fact.dtype &&
        grun_shape_known(&in[0]->fact.shape) &&
        grun_shape_equal(&in[0]->fact.shape, &node->out->fact.shape) &&
        (node->inputs == 1 || grun_fact_known(&in[1]->fact)))
        return in[0];
    return NULL;
}

void grun_drop_identities(grun_ir *ir)
{
    grun_ir_replace_each(ir, same_as);
}
