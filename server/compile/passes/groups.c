/* Recognises a group norm as PyTorch exports it: an instance norm of the image reshaped to
 * [batch, groups, the rest], reshaped back, and then scaled and biased by channel.
 *
 * The constant scales and biases are merged, which rounds differently. */
#include "kernels/array/array.h"
#include "kernels/math/elementwise.h"
#include "kernels/nn/norm/group_norm.h"
#include "server/compile/compose/compose.h"
#include "server/compile/passes/passes.h"

static bool keeps_batch(const grun_ir_node *reshape)
{
    int64_t batch = reshape->in[0]->fact.shape.dims[0];
    grun_ints dims;
    return (batch >= 0 && batch == reshape->out->fact.shape.dims[0]) ||
           (reshape->op == &grun_op_reshape_keeping && grun_is_ints(reshape->in[1], &dims) &&
            dims.items[0] == 0);
}

/* Whether a reshape of as many elements as `x` has gives them its shape. */
static bool restores(const grun_ir_node *reshape, const grun_value *x)
{
    const grun_ir_node *measure = grun_made_by(reshape->in[1], &grun_op_shape);
    const grun_shape *shape = &x->fact.shape;
    return (measure && measure->in[0] == x) || (grun_shape_span(shape, 1, shape->rank) > 0 &&
                                                grun_shape_equal(shape, &reshape->out->fact.shape));
}

static const grun_ir_node *sole_norm(const grun_value *value)
{
    return value->uses == 1 ? grun_made_by(value, &grun_op_group_norm) : NULL;
}

static grun_value *unwrap(grun_ir *ir, const grun_ir_node *back)
{
    const grun_ir_node *norm = sole_norm(back->in[0]);
    if (!norm || !grun_is_reshape(norm->in[0]->producer))
        return NULL;
    const grun_group_norm_attrs *attrs = norm->attrs;
    const grun_ir_node *there = norm->in[0]->producer;
    grun_value *x = there->in[0];
    const grun_shape *shape = &x->fact.shape;
    if (attrs->groups != there->out->fact.shape.dims[1] || shape->rank < 3 || shape->dims[1] < 1 ||
        shape->dims[1] % attrs->groups || !keeps_batch(there) || !restores(back, x))
        return NULL;
    return GRUN_EMIT_WITH(ir, group_norm, attrs, x, norm->in[1], norm->in[2]);
}

/* Whether a constant lines up with the channels of an image, and with nothing else. */
static bool is_per_channel(const grun_value *operand, const grun_shape *image)
{
    const grun_shape *shape = &operand->fact.shape;
    int axis = shape->rank - (image->rank - 1);
    return grun_fact_known(&operand->fact) && (axis == 0 || axis == 1) &&
           shape->dims[axis] == image->dims[1] && grun_shape_count(shape) == image->dims[1];
}

/* Each operand has an element for every channel, or for every group. */
static grun_value *combine(grun_ir *ir, const grun_op *op, int64_t groups, grun_value *a,
                           grun_value *b)
{
    a = GRUN_EMIT(ir, reshape, a, GRUN_INTS(ir, groups, -1));
    b = GRUN_EMIT(ir, reshape, b, GRUN_INTS(ir, groups, -1));
    return grun_ir_flat(ir, GRUN_EMIT_OP(ir, op, NULL, 0, a, b));
}

static grun_value *absorb(grun_ir *ir, const grun_op *op, const grun_value *y, grun_value *operand)
{
    const grun_ir_node *norm = sole_norm(y);
    if (!norm || !is_per_channel(operand, &y->fact.shape) || !grun_is_tame(operand))
        return NULL;
    const grun_group_norm_attrs *attrs = norm->attrs;
    grun_value *scale =
        op == &grun_op_mul ? combine(ir, op, attrs->groups, norm->in[1], operand) : norm->in[1];
    grun_value *bias = combine(ir, op, attrs->groups, norm->in[2], operand);
    return GRUN_EMIT_WITH(ir, group_norm, attrs, norm->in[0], scale, bias);
}

static grun_value *fuse(grun_ir *ir, const grun_ir_node *node)
{
    if (grun_is_reshape(node))
        return unwrap(ir, node);
    if (node->op != &grun_op_add && node->op != &grun_op_mul)
        return NULL;
    return absorb(ir, node->op, node->in[0], node->in[1])
               ?: absorb(ir, node->op, node->in[1], node->in[0]);
}

/* Every group norm is still channels-first. */
void grun_fuse_group_norms(grun_ir *ir)
{
    grun_ir_replace_each(ir, fuse);
}
