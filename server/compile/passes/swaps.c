/* Spares attention the transposition of its keys, which for a decoder are its whole cache. */
#include "kernels/array/array.h"
#include "kernels/math/elementwise.h"
#include "kernels/nn/nn.h"
#include "server/compile/passes/passes.h"

/* The value that `value` is with its last two axes swapped, or NULL. */
static grun_value *unswapped(const grun_value *value)
{
    grun_ints order;
    grun_value *source = grun_untransposed(value, &order);
    if (!source || order.count < 2)
        return NULL;
    for (int i = 0, last = order.count - 1; i <= last; i++)
        if (order.items[i] != (i < last - 1 ? i : 2 * last - 1 - i))
            return NULL;
    return source;
}

/* The vector that element `*i` of a slice or a concatenation comes from, with its place there; or
 * NULL. */
static const grun_value *source_of_element(const grun_value *list, int64_t *i)
{
    const grun_ir_node *node = grun_made_by(list, &grun_op_slice_axes);
    int64_t first;
    if (node && node->inputs == 4 && grun_is_int(node->in[1], &first)) {
        int64_t length = grun_shape_count(&node->in[0]->fact.shape);
        *i += first < 0 ? GRUN_MAX(first, -length) + length : first;
        return length < 0 ? NULL : node->in[0];
    }
    node = grun_made_by(list, &grun_op_concat);
    for (int part = 1; node && part < node->inputs; part++) {
        int64_t length = grun_shape_count(&node->in[part]->fact.shape);
        if (length < 0)
            return NULL;
        if (*i < length)
            return node->in[part];
        *i -= length;
    }
    return NULL;
}

/* Whether element `i` of what a reshape was asked for is sure to be that dimension of `x`. */
static bool asks_for(const grun_ir_node *reshape, int64_t i, const grun_value *x, int axis)
{
    int64_t size = x->fact.shape.dims[axis];
    if (size > 0)
        return reshape->out->fact.shape.dims[i] == size;
    for (const grun_value *list = reshape->in[1]; list; list = source_of_element(list, &i)) {
        const grun_ir_node *shape = grun_made_by(list, &grun_op_shape);
        if (shape)
            return shape->in[0] == x && i == axis;
    }
    return false;
}

static bool is_reshape(const grun_ir_node *node, int rank)
{
    return grun_is_reshape(node) && grun_rank_of(node->out) == rank;
}

/* PyTorch transposes keys [batch, heads, length, width] by merging the first two axes, swapping
 * the others, and parting the first two again. */
static grun_value *unwrap(grun_ir *ir, const grun_ir_node *node)
{
    const grun_value *merged = is_reshape(node, 4) ? unswapped(node->in[0]) : NULL;
    if (!merged || !is_reshape(merged->producer, 3))
        return NULL;
    const grun_ir_node *merge = merged->producer;
    grun_value *keys = merge->in[0];
    const grun_shape *shape = &keys->fact.shape;
    /* A size of 0 in those places could stand for another dimension. The number of heads is often
     * unknown, and if it proves to be 0 the reshapes fail on all but an empty batch. */
    if (shape->rank != 4 || shape->dims[1] == 0 || shape->dims[3] < 1)
        return NULL;
    const int64_t order[] = { 0, 1, 3, 2 };
    for (int i = 0; i < 4; i++)
        if (!asks_for(node, i, keys, (int)order[i]))
            return NULL;
    if (asks_for(merge, 1, keys, 2) && asks_for(merge, 2, keys, 3))
        return GRUN_EMIT(ir, transpose, keys, grun_ir_ints(ir, order, 4));
    return NULL;
}

void grun_unwrap_swaps(grun_ir *ir)
{
    grun_ir_replace_each(ir, unwrap);
}

/* A product reads its second operand transposed as it packs it, even through a scaling. */
static grun_value *absorb(grun_ir *ir, const grun_ir_node *node)
{
    if (node->op != &grun_op_matmul || node->inputs != 2 || node->out->fact.dtype != GRUN_F32)
        return NULL;
    const grun_value *operand = node->in[1];
    const grun_ir_node *scaling = grun_made_by(operand, &grun_op_mul);
    double factor;
    if (scaling && operand->uses == 1 && grun_is_number(scaling->in[1], scaling->in[0], &factor))
        operand = scaling->in[0];
    grun_value *source = operand->uses == 1 ? unswapped(operand) : NULL;
    if (!source)
        return NULL;
    if (scaling)
        source = GRUN_EMIT(ir, mul, source, scaling->in[1]);
    grun_matmul_attrs attrs = *(const grun_matmul_attrs *)node->attrs;
    attrs.transpose_b = !attrs.transpose_b;
    return GRUN_EMIT_WITH(ir, matmul, &attrs, node->in[0], source);
}

void grun_absorb_swaps(grun_ir *ir)
{
    grun_ir_replace_each(ir, absorb);
}
