/* The rules by which ops that compute treat stacked rows apart. An op that has none may mix them.
 */
#include "server/compile/planning/stacking.h"

#include "kernels/array/array.h"
#include "kernels/image/image.h"
#include "kernels/math/elementwise.h"
#include "kernels/math/reduce.h"
#include "kernels/nn/attention/attention.h"
#include "kernels/nn/attention/rotary.h"
#include "kernels/nn/nn.h"
#include "kernels/nn/norm/group_norm.h"
#include "kernels/nn/norm/normalise.h"
#include "kernels/nn/quantised/quantised.h"
#include "kernels/nn/recurrent/recur.h"

static int from_end(const pair *value)
{
    return value->facts[ONE].shape.rank - 1 - value->axis;
}

/* Whether an op treats the positions along the axis of a stacked input apart and alike, as it does
 * those along the axis of `out`. Its other inputs are stacked, and pass the same test, or are the
 * same on both sides. */
typedef bool rule(const prover *p, const grun_ir_node *node, int i, const pair *out);

static bool broadcasts(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    return from_end(input(p, node, i)) == from_end(out);
}

static bool is_first(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    (void)p, (void)node, (void)out;
    return i == 0;
}

static bool spares_last_axis(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    return i == 0 && from_end(input(p, node, 0)) > 0 && broadcasts(p, node, 0, out);
}

static bool takes_images(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    return i == 0 && input(p, node, 0)->axis == 0 && broadcasts(p, node, 0, out);
}

/* The rows must come before the axes, since their place decides the order in which sums add. */
static bool takes_axes(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    (void)out;
    const pair *x = input(p, node, 0);
    grun_ints axes;
    grun_error ignored;
    if (i || grun_fact_ints(&input(p, node, 1)->facts[ONE], "axes", &axes, &ignored) != GRUN_OK)
        return false;
    for (int k = 0; k < axes.count; k++)
        if (axes.items[k] + (axes.items[k] < 0 ? x->facts[ONE].shape.rank : 0) <= x->axis)
            return false;
    return true;
}

static bool ranks(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    int64_t axis = ((const grun_top_k_attrs *)node->attrs)->axis;
    return i == 0 && broadcasts(p, node, 0, out) && axis != out->axis && axis != -1 - from_end(out);
}

static bool normalises(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    (void)p;
    int64_t first = ((const grun_normalise_attrs *)node->attrs)->axis;
    return i == 0 && (first < 0 ? from_end(out) >= -first : out->axis < first);
}

static bool looks_up(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    (void)p, (void)out;
    return i == 1 && !((const grun_gather_attrs *)node->attrs)->batch_dims;
}

static bool is_residual(const grun_ir_node *node, int i, const grun_epilogue *epilogue)
{
    return epilogue->has_residual && i == node->inputs - 1;
}

static bool convolves(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    if (is_residual(node, i, &((const grun_conv_attrs *)node->attrs)->epilogue))
        return broadcasts(p, node, i, out);
    return takes_images(p, node, i, out);
}

static bool multiplies_bytes(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    if (is_residual(node, i, &((const grun_byte_attrs *)node->attrs)->epilogue))
        return broadcasts(p, node, i, out);
    return (node->op == &grun_op_byte_conv ? takes_images : spares_last_axis)(p, node, i, out);
}

static bool multiplies(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    const grun_matmul_attrs *attrs = node->attrs;
    if (out->facts[ONE].dtype == GRUN_F64) /* OpenBLAS rounds by the size of the product */
        return false;
    if (i > 1)
        return is_residual(node, i, &attrs->epilogue) && broadcasts(p, node, i, out);
    int place = from_end(input(p, node, i));
    if (place < 2 && (i ? attrs->transpose_b : attrs->transpose_a))
        place = 1 - place;
    int summed = i; /* A's columns, and B's rows */
    return place != summed && place == from_end(out);
}

/* The place of a stacked value's axis among those of a view of it, from the last; or -1. */
static int seen_from_end(const grun_matrix_view *view, const pair *value)
{
    for (int i = 0; i < view->rank; i++)
        if (view->axes[i] == value->axis && !(view->length && view->cut_axis == value->axis))
            return view->rank - 1 - i;
    return -1;
}

static bool attends(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    const grun_attention_attrs *attrs = node->attrs;
    const pair *in = input(p, node, i);
    int place = i <= GRUN_VALUES ? seen_from_end(&attrs->views[i], in) : from_end(in);
    bool shares = attrs->views[GRUN_KEYS].is_shared || attrs->views[GRUN_VALUES].is_shared;
    return place >= (shares ? 3 : 2) && place == seen_from_end(&attrs->result, out);
}

static bool rotates(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    return input(p, node, i)->axis == 0 && out->axis == 0;
}

/* The batch is the last axis of the mask, and the last but one of the sums and the states. */
static bool recurs(const prover *p, const grun_ir_node *node, int i, const pair *out)
{
    const pair *in = input(p, node, i);
    return from_end(out) == 1 && from_end(in) == (in->facts[ONE].dtype != GRUN_BOOL);
}

static const struct {
    const grun_op *op;
    rule *holds;
} rules[] = {
    { &grun_op_map, broadcasts },
    { &grun_op_join_strings, broadcasts },
    { &grun_op_transpose, is_first },
    { &grun_op_one_hot, is_first },
    { &grun_op_gather, looks_up },
    { &grun_op_matmul, multiplies },
    { &grun_op_conv, convolves },
    { &grun_op_normalise, normalises },
    { &grun_op_group_norm, takes_images },
    { &grun_op_top_k, ranks },
    { &grun_op_byte_matmul, multiplies_bytes },
    { &grun_op_byte_conv, multiplies_bytes },
    { &grun_op_byte_map, is_first },
    { &grun_op_max_pool, takes_images },
    { &grun_op_average_pool, takes_images },
    { &grun_op_resize, takes_images },
    { &grun_op_reduce_sum, takes_axes },
    { &grun_op_reduce_mean, takes_axes },
    { &grun_op_reduce_prod, takes_axes },
    { &grun_op_reduce_min, takes_axes },
    { &grun_op_reduce_max, takes_axes },
    { &grun_op_argmin, takes_axes },
    { &grun_op_argmax, takes_axes },
    { &grun_op_softmax, takes_axes },
    { &grun_op_log_softmax, takes_axes },
    { &grun_op_cumsum, takes_axes },
    { &grun_op_cumprod, takes_axes },
    { &grun_op_attention, attends },
    { &grun_op_rotary, rotates },
    { &grun_op_recur, recurs },
};

static rule *rule_of(const grun_op *op)
{
    for (size_t i = 0; i < GRUN_COUNT(rules); i++)
        if (rules[i].op == op)
            return rules[i].holds;
    return op->elementwise ? broadcasts : NULL;
}

static bool stacks_by_rule(const prover *p, const grun_ir_node *node, pair *out)
{
    rule *holds = rule_of(node->op);
    if (!holds || !find_axis(p, out))
        return false;
    out->stretch = 0;
    for (int i = 0; i < node->inputs; i++) {
        const pair *in = input(p, node, i);
        if (in->relation == SAME)
            continue;
        if (in->relation != STACKED || grun_op_reads_value(node->op, i) ||
            !holds(p, node, i, out) || (out->stretch && out->stretch != in->stretch))
            return false;
        out->stretch = in->stretch;
    }
    return true;
}

/* The elements stay in their order, so the rows' turns must fit the new axis. */
static bool stacks_as_view(const prover *p, const pair *in, pair *out)
{
    if (in->relation != STACKED || !find_axis(p, out))
        return false;
    int64_t turn = in->stretch * step_of(in);
    out->stretch = turn / step_of(out);
    return turn % step_of(out) == 0 && out->facts[ONE].shape.dims[out->axis] % out->stretch == 0;
}

bool grun_op_stacks(const prover *p, const grun_ir_node *node)
{
    for (int i = 0; i < node->outputs; i++) {
        pair *out = output(p, node, i);
        if (!(node->op->traits & GRUN_OP_VIEW ? stacks_as_view(p, input(p, node, 0), out)
                                              : stacks_by_rule(p, node, out)))
            return false;
        out->relation = STACKED;
    }
    return true;
}
