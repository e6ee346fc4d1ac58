/* Moves what follows a product into its epilogue: a scale and a bias for each channel, as batch
 * norm is, then a residual, then an activation. The weights are never touched.
 *
 * Scale and bias are applied with one rounding. A second scale or bias is merged into the first
 * only where it looks like part of a batch norm, so an epsilon or a rounding trick keeps its own
 * step. */
#include <math.h>
#include <string.h>

#include "kernels/array/array.h"
#include "kernels/math/elementwise.h"
#include "kernels/nn/quantised/quantised.h"
#include "server/compile/compose/compose.h"
#include "server/compile/passes/passes.h"

#define MOST_VIEWS 3

/* A product taken apart, to be added again with more in its epilogue. */
typedef struct product {
    const grun_ir_node *node;
    grun_value *result; /* the node's, or a reshape of that */
    union {
        grun_epilogue epilogue; /* the first member of the others */
        grun_conv_attrs conv;
        grun_matmul_attrs matmul;
        grun_byte_attrs bytes;
    } attrs;
    int own_inputs; /* those before the epilogue's */
    grun_value *scale, *bias, *residual;
} product;

/* The dense layer that `value` is a reshape of, if its rows stay whole; or else what makes `value`.
 * Exporters flatten a sequence round each layer, which can as well take its input in the new shape.
 */
static const grun_ir_node *maker_of(const grun_measures *measures, const grun_value *value)
{
    const grun_ir_node *node = value->producer;
    for (int views = 0; node && node->op->traits & GRUN_OP_VIEW && views < MOST_VIEWS; views++)
        node =
            grun_is_read(measures, node->in[0], 1) && !node->guard ? node->in[0]->producer : NULL;
    if (!node || node == value->producer || node->op != &grun_op_matmul || node->guard)
        return value->producer;
    const grun_matmul_attrs *attrs = node->attrs;
    const grun_shape *weights = &node->in[1]->fact.shape, *shape = &value->fact.shape;
    bool keeps_rows = weights->rank == 2 && grun_shape_count(weights) > 0 && shape->rank >= 2 &&
                      shape->dims[shape->rank - 1] == weights->dims[!attrs->transpose_b];
    return keeps_rows && !attrs->transpose_a && !attrs->epilogue.has_residual ? node
                                                                              : value->producer;
}

/* The input of such a layer, in the shape that gives its result the shape wanted. */
static grun_value *reshaped_input(grun_ir *ir, const product *p)
{
    int64_t terms = p->node->in[1]->fact.shape.dims[!!p->attrs.matmul.transpose_b];
    grun_value *rows = grun_ir_some_dims(ir, p->result, 0, grun_rank_of(p->result) - 1);
    return GRUN_EMIT(ir, reshape, p->node->in[0], GRUN_JOIN(ir, rows, GRUN_INTS(ir, terms)));
}

/* Whether `value` is a float32 product with that many reads. If it is measured too, the old product
 * stays behind for that, and must be one that need not run. */
static bool take_apart(const grun_measures *measures, grun_value *value, int reads, product *out)
{
    const grun_ir_node *node = maker_of(measures, value);
    const grun_shape *shape = &value->fact.shape;
    if (!node || value->fact.dtype != GRUN_F32 || shape->rank < 1 ||
        !grun_is_read(measures, value, reads))
        return false;
    bool of_bytes = node->op == &grun_op_byte_conv || node->op == &grun_op_byte_matmul;
    if (of_bytes ? shape->dims[shape->rank - 1] < 0
                 : node->op != &grun_op_conv && node->op != &grun_op_matmul)
        return false;
    if (value->uses > reads && (of_bytes || node->guard))
        return false;
    *out = (product){ node, value };
    memcpy(&out->attrs, node->attrs, node->attrs_bytes);
    out->own_inputs = of_bytes ? 4 + out->attrs.bytes.has_offsets : 2;
    grun_value **next = node->in + out->own_inputs;
    out->scale = out->attrs.epilogue.has_scale ? *next++ : NULL;
    out->bias = out->attrs.epilogue.has_bias ? *next++ : NULL;
    out->residual = out->attrs.epilogue.has_residual ? *next : NULL;
    return true;
}

static grun_value *put_together(grun_ir *ir, product *p)
{
    grun_value *in[8];
    memcpy(in, p->node->in, (size_t)p->own_inputs * sizeof(grun_value *));
    if (p->result != p->node->out) {
        if (ir->guard) /* the old product would have to run, to be measured */
            return NULL;
        in[0] = reshaped_input(ir, p);
    }
    grun_ir_call call = { p->node->op, &p->attrs, p->node->attrs_bytes, in, p->own_inputs };
    grun_value *extras[] = { p->scale, p->bias, p->residual };
    for (size_t i = 0; i < GRUN_COUNT(extras); i++)
        if (extras[i])
            in[call.inputs++] = extras[i];
    p->attrs.epilogue.has_scale = p->scale != NULL;
    p->attrs.epilogue.has_bias = p->bias != NULL;
    p->attrs.epilogue.has_residual = p->residual != NULL;
    ir->origin = p->node->origin;
    return grun_ir_add_one(ir, &call);
}

static bool is_linear(const product *p)
{
    return !p->residual && p->attrs.epilogue.activation == GRUN_ACTIVATION_NONE;
}

static int64_t channels_of(const product *p)
{
    const grun_shape *shape = &p->result->fact.shape;
    return shape->dims[shape->rank - 1];
}

/* Whether an operand holds one number for each channel, or one constant for all. */
static bool is_per_channel(const product *p, const grun_value *operand)
{
    const grun_shape *shape = &operand->fact.shape;
    int64_t channels = channels_of(p);
    double number;
    if (channels < 1)
        return false;
    return grun_is_number(operand, p->result, &number) ||
           (shape->rank >= 1 && shape->rank <= p->result->fact.shape.rank &&
            grun_shape_count(shape) == channels && shape->dims[shape->rank - 1] == channels);
}

static grun_value *as_vector(grun_ir *ir, const product *p, grun_value *operand)
{
    if (operand->fact.shape.rank != 1)
        operand = grun_ir_flat(ir, operand);
    if (operand->fact.shape.dims[0] != channels_of(p))
        operand = GRUN_EMIT(ir, broadcast, operand, GRUN_INTS(ir, channels_of(p)));
    return operand;
}

/* Whether a vector may be merged with one that is in the epilogue already, or NULL. */
static bool may_merge(const grun_value *operand, const grun_value *present)
{
    return !present || (grun_shape_count(&operand->fact.shape) > 1 && grun_is_tame(operand) &&
                        grun_is_tame(present));
}

static grun_value *fuse_scale(grun_ir *ir, product *p, grun_value *factor)
{
    if (!is_linear(p) || !is_per_channel(p, factor) || !may_merge(factor, p->scale) ||
        !may_merge(factor, p->bias))
        return NULL;
    factor = as_vector(ir, p, factor);
    p->scale = p->scale ? GRUN_EMIT(ir, mul, p->scale, factor) : factor;
    p->bias = p->bias ? GRUN_EMIT(ir, mul, p->bias, factor) : NULL;
    return put_together(ir, p);
}

static grun_value *fuse_bias(grun_ir *ir, product *p, grun_value *term, bool subtract)
{
    if (!is_linear(p) || !is_per_channel(p, term) || !may_merge(term, p->bias))
        return NULL;
    if (p->bias && grun_magnitude(term) != 0 &&
        grun_magnitude(term) < grun_magnitude(p->bias) * 0x1p-12F)
        return NULL;
    term = as_vector(ir, p, term);
    term = subtract ? GRUN_EMIT(ir, neg, term) : term;
    p->bias = p->bias ? GRUN_EMIT(ir, add, p->bias, term) : term;
    return put_together(ir, p);
}

static grun_value *fuse_sum(grun_ir *ir, product *p, grun_value *term)
{
    grun_value *fused = fuse_bias(ir, p, term, false);
    if (fused || !is_linear(p) || !grun_shape_equal(&term->fact.shape, &p->result->fact.shape))
        return fused;
    p->residual = term;
    return put_together(ir, p);
}

static grun_value *fuse_bound(grun_ir *ir, product *p, const grun_value *bound, bool is_lower)
{
    grun_epilogue *epilogue = &p->attrs.epilogue;
    double number;
    if (!grun_is_number(bound, p->result, &number) || isnan(number))
        return NULL;
    if (epilogue->activation == GRUN_ACTIVATION_NONE) {
        epilogue->activation = GRUN_ACTIVATION_CLAMP;
        epilogue->low = -INFINITY;
        epilogue->high = INFINITY;
    }
    if (epilogue->activation != GRUN_ACTIVATION_CLAMP)
        return NULL;
    float (*limit)(float, float) = is_lower ? fmaxf : fminf;
    epilogue->low = limit(epilogue->low, (float)number);
    epilogue->high = limit(epilogue->high, (float)number);
    return put_together(ir, p);
}

static grun_value *fuse_activation(grun_ir *ir, product *p, const grun_op *op)
{
    static const grun_op *const ops[GRUN_ACTIVATIONS] = {
        [GRUN_ACTIVATION_HARD_SWISH] = &grun_op_hard_swish,
        [GRUN_ACTIVATION_SIGMOID] = &grun_op_sigmoid,
        [GRUN_ACTIVATION_SWISH] = &grun_op_swish,
        [GRUN_ACTIVATION_GELU] = &grun_op_gelu,
        [GRUN_ACTIVATION_GELU_TANH] = &grun_op_gelu_tanh,
    };
    for (grun_activation each = 0; each < GRUN_ACTIVATIONS; each++) {
        if (ops[each] == op && p->attrs.epilogue.activation == GRUN_ACTIVATION_NONE) {
            p->attrs.epilogue.activation = each;
            return put_together(ir, p);
        }
    }
    return NULL;
}

/* select(0 < y, y, y * slope), where those are all the uses of y. */
static grun_value *fuse_leak(grun_ir *ir, const grun_measures *measures, const grun_ir_node *node)
{
    grun_value *y = node->in[1];
    const grun_ir_node *test = grun_made_by(node->in[0], &grun_op_less);
    const grun_ir_node *leak = grun_made_by(node->in[2], &grun_op_mul);
    double slope;
    product p;
    if (!test || test->out->uses != 1 || test->in[1] != y || !grun_is_exactly(test->in[0], y, 0) ||
        !leak || leak->out->uses != 1 || leak->in[0] != y ||
        !grun_is_number(leak->in[1], y, &slope) || !take_apart(measures, y, 3, &p) ||
        p.attrs.epilogue.activation != GRUN_ACTIVATION_NONE)
        return NULL;
    p.attrs.epilogue.activation = GRUN_ACTIVATION_LEAKY;
    p.attrs.epilogue.low = (float)slope;
    return put_together(ir, &p);
}

/* Tries a commutative op with `x` as the product. */
static grun_value *fuse_either(grun_ir *ir, const grun_measures *measures, const grun_op *op,
                               grun_value *x, grun_value *other)
{
    product p;
    if (!take_apart(measures, x, 1, &p))
        return NULL;
    if (op == &grun_op_mul)
        return fuse_scale(ir, &p, other);
    if (op == &grun_op_add)
        return fuse_sum(ir, &p, other);
    return fuse_bound(ir, &p, other, op == &grun_op_max);
}

static grun_value *fuse(grun_ir *ir, const grun_measures *measures, const grun_ir_node *node)
{
    const grun_op *op = node->op;
    grun_value *const *in = node->in;
    product p;
    if (node->inputs == 1 && take_apart(measures, in[0], 1, &p))
        return fuse_activation(ir, &p, op);
    if (op == &grun_op_select)
        return fuse_leak(ir, measures, node);
    if (op == &grun_op_sub && take_apart(measures, in[0], 1, &p))
        return fuse_bias(ir, &p, in[1], true);
    if (op != &grun_op_add && op != &grun_op_mul && op != &grun_op_min && op != &grun_op_max)
        return NULL;
    /* Of two products prefer the later, which need not move far from its own input. */
    int first = in[1]->id > in[0]->id;
    grun_value *fused = fuse_either(ir, measures, op, in[first], in[!first]);
    return fused ? fused : fuse_either(ir, measures, op, in[!first], in[first]);
}

void grun_fuse_epilogues(grun_ir *ir)
{
    grun_ir_replace_measured(ir, fuse);
}
