/* Recognises layer norm and RMS norm where they are spelled out, and moves a scale and a bias into
 * them. With c = x - mean(x), and r = 1 / sqrt(mean(c * c) + epsilon), the forms are
 *
 *     c * r                                          as ONNX exporters write it; RMS norm if c = x
 *     x * (r * scale) + (bias - mean(x) * (r * scale))   as Keras does
 *
 * The fused op rounds differently, and loses less to a large mean. */
#include "kernels/array/operands.h"
#include "kernels/math/elementwise.h"
#include "kernels/math/reduce.h"
#include "kernels/nn/norm/normalise.h"
#include "server/compile/passes/passes.h"

/* The operands of `value`, if it is of that op and has that many uses; otherwise NULL. */
static grun_value *const *operands(const grun_value *value, const grun_op *op, int uses)
{
    return grun_made_by(value, op) && value->uses == uses ? value->producer->in : NULL;
}

/* What `value` is the mean of, over the last `*count` axes, which it keeps; or NULL. */
static grun_value *averaged(const grun_value *value, int uses, int *count)
{
    grun_value *const *in = operands(value, &grun_op_reduce_mean, uses);
    grun_ints axes;
    if (!in || !((const grun_reduce_attrs *)value->producer->attrs)->keep_dims ||
        !grun_is_ints(in[1], &axes) || !axes.count)
        return NULL;
    int rank = in[0]->fact.shape.rank;
    uint64_t found = 0;
    for (int i = 0; i < axes.count; i++) {
        int64_t after = (axes.items[i] < 0 ? -1 : rank - 1) - axes.items[i];
        if (after < 0 || after >= axes.count || found >> after & 1)
            return NULL;
        found |= UINT64_C(1) << after;
    }
    *count = axes.count;
    return in[0];
}

/* A value that some statistic is taken of, and the uses that taking it accounts for. */
typedef struct rows {
    grun_value *x;
    int uses;
    int axes;
    double epsilon;
} rows;

/* mean(x * x) + epsilon */
static bool match_mean_square(const grun_value *value, rows *out)
{
    grun_value *const *sum = operands(value, &grun_op_add, 1);
    if (!sum)
        return false;
    int first = grun_fact_known(&sum[0]->fact);
    const grun_value *squares = averaged(sum[first], 1, &out->axes);
    if (!squares || !grun_dtype_is_float(squares->fact.dtype) ||
        !grun_is_number(sum[!first], squares, &out->epsilon))
        return false;
    grun_value *const *product = operands(squares, &grun_op_mul, 1);
    grun_value *const *power = operands(squares, &grun_op_pow, 1);
    out->x = product && product[0] == product[1]               ? product[0]
             : power && grun_is_exactly(power[1], power[0], 2) ? power[0]
                                                               : NULL;
    out->uses = product ? 2 : 1;
    return out->x;
}

static bool match_deviation(const grun_value *value, rows *out)
{
    grun_value *const *root = operands(value, &grun_op_sqrt, 1);
    return root && match_mean_square(root[0], out);
}

static bool match_inverse_deviation(const grun_value *value, int uses, rows *out)
{
    grun_value *const *root = operands(value, &grun_op_rsqrt, uses);
    grun_value *const *ratio = operands(value, &grun_op_div, uses);
    if (root)
        return match_mean_square(root[0], out);
    return ratio && grun_is_exactly(ratio[0], ratio[1], 1) && match_deviation(ratio[1], out);
}

/* The operands of x - mean(x), if that is what the rows are; otherwise NULL. */
static grun_value *const *centring(const rows *r, int other_uses, int mean_uses)
{
    grun_value *const *in = operands(r->x, &grun_op_sub, r->uses + other_uses);
    int axes = 0;
    return in && averaged(in[1], mean_uses, &axes) == in[0] && axes == r->axes ? in : NULL;
}

static grun_value *normalised(grun_ir *ir, const rows *r, grun_value *const *centred)
{
    grun_normalise_attrs attrs = { -r->axes, r->epsilon, .centres = centred != NULL };
    return GRUN_EMIT_WITH(ir, normalise, &attrs, centred ? centred[0] : r->x);
}

/* Whether an operand is known to hold one row, to repeat over the others. */
static bool is_row(const grun_value *operand, const grun_ir_node *norm, grun_shape *row)
{
    const grun_shape *x = &norm->out->fact.shape, *shape = &operand->fact.shape;
    int64_t axis = ((const grun_normalise_attrs *)norm->attrs)->axis;
    if (x->rank < 0 || shape->rank > x->rank || !grun_shape_known(shape))
        return false;
    grun_shape last = { 0 };
    grun_shape_append(row, x, (int)(axis < 0 ? axis + x->rank : axis), x->rank);
    grun_shape_append(&last, shape, GRUN_MAX(shape->rank - row->rank, 0), shape->rank);
    return grun_shape_equal(&last, row) && grun_shape_count(shape) == grun_shape_count(row);
}

/* `y * operand` or `y + operand` as one op, if `y` is a norm that can take it in; or NULL. */
static grun_value *absorb(grun_ir *ir, const grun_op *op, const grun_value *y, grun_value *operand)
{
    const grun_ir_node *norm = grun_made_by(y, &grun_op_normalise);
    grun_shape row = { 0 };
    if (!norm || y->uses > 1 || !is_row(operand, norm, &row))
        return NULL;
    grun_normalise_attrs attrs = *(const grun_normalise_attrs *)norm->attrs;
    if (norm->inputs > (op == &grun_op_add ? 1 + attrs.has_scale : 1))
        return NULL;
    attrs.has_scale |= op == &grun_op_mul;
    if (operand->fact.shape.rank != row.rank)
        operand = GRUN_EMIT(ir, reshape, operand, grun_ir_ints(ir, row.dims, row.rank));
    return norm->inputs == 1
               ? GRUN_EMIT_WITH(ir, normalise, &attrs, norm->in[0], operand)
               : GRUN_EMIT_WITH(ir, normalise, &attrs, norm->in[0], norm->in[1], operand);
}

/* The other operand of a commutative op that has `known` as one; or NULL. */
static grun_value *partner(const grun_value *value, const grun_op *op, const grun_value *known)
{
    grun_value *const *in = operands(value, op, 1);
    return !in ? NULL : in[0] == known ? in[1] : in[1] == known ? in[0] : NULL;
}

static bool is_negated_product(const grun_value *value, const grun_value *mean,
                               const grun_value *gain)
{
    const grun_value *factor = partner(value, &grun_op_mul, gain);
    grun_value *const *negated = factor ? operands(factor, &grun_op_neg, 1) : NULL;
    return negated && negated[0] == mean;
}

/* bias - mean * gain, in which there may be no bias */
static bool match_shift(const grun_value *value, const grun_value *mean, const grun_value *gain,
                        grun_value **bias)
{
    grun_value *const *difference = operands(value, &grun_op_sub, 1);
    grun_value *const *sum = operands(value, &grun_op_add, 1);
    if (difference) {
        *bias = difference[0];
        return partner(difference[1], &grun_op_mul, gain) == mean;
    }
    for (int i = 0; sum && i < 2; i++) {
        *bias = sum[!i];
        if (is_negated_product(sum[i], mean, gain))
            return true;
    }
    *bias = NULL;
    return is_negated_product(value, mean, gain);
}

/* x * gain + shift */
static grun_value *fuse_moments(grun_ir *ir, const grun_value *x, const grun_value *gain,
                                const grun_value *shift)
{
    rows r;
    grun_value *scale = NULL, *bias;
    grun_value *const *factors = operands(gain, &grun_op_mul, 2);
    for (int i = 0; factors && !scale && i < 2; i++)
        scale = match_inverse_deviation(factors[i], 1, &r) ? factors[!i] : NULL;
    if (!scale && !match_inverse_deviation(gain, 2, &r))
        return NULL;
    grun_value *const *centred = centring(&r, 0, 2);
    if (!centred || centred[0] != x || !match_shift(shift, centred[1], gain, &bias))
        return NULL;
    grun_value *y = normalised(ir, &r, centred);
    y = scale ? GRUN_EMIT(ir, mul, y, scale) : y;
    return bias ? GRUN_EMIT(ir, add, y, bias) : y;
}

static grun_value *recognise_in_order(grun_ir *ir, const grun_op *op, grun_value *a, grun_value *b)
{
    if (op == &grun_op_add) {
        grun_value *const *product = operands(a, &grun_op_mul, 1);
        grun_value *y = product ? fuse_moments(ir, product[0], product[1], b) : NULL;
        return y || !product ? y : fuse_moments(ir, product[1], product[0], b);
    }
    rows r;
    bool found = op == &grun_op_div ? match_deviation(b, &r) : match_inverse_deviation(b, 1, &r);
    return found && r.x == a ? normalised(ir, &r, centring(&r, 1, 1)) : NULL;
}

static grun_value *recognise(grun_ir *ir, const grun_ir_node *node)
{
    const grun_op *op = node->op;
    if (op != &grun_op_add && op != &grun_op_mul && op != &grun_op_div)
        return NULL;
    grun_value *y = recognise_in_order(ir, op, node->in[0], node->in[1]);
    return y || op == &grun_op_div ? y : recognise_in_order(ir, op, node->in[1], node->in[0]);
}

static grun_value *absorb_either(grun_ir *ir, const grun_ir_node *node)
{
    if (node->op != &grun_op_add && node->op != &grun_op_mul)
        return NULL;
    return absorb(ir, node->op, node->in[0], node->in[1])
               ?: absorb(ir, node->op, node->in[1], node->in[0]);
}

void grun_fuse_norms(grun_ir *ir)
{
    grun_ir_replace_each(ir, recognise);
    grun_ir_replace_each(ir, absorb_either);
}
