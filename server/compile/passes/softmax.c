/* Finds a softmax, or its logarithm, that a graph spells out:
 *
 *     shifted = x - max(x);  exp(shifted) / sum(exp(shifted))  or  shifted - log(sum(exp(shifted)))
 *
 * The one op makes fewer passes over memory. It rounds less, too: half floats only at the end, and
 * the logarithm of a probability near 1 keeps its digits. */
#include "kernels/math/elementwise.h"
#include "kernels/math/reduce.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/compile/passes/passes.h"

static bool is_narrow_float(const grun_value *value)
{
    return value->fact.dtype == GRUN_F32 || grun_dtype_is_half(value->fact.dtype);
}

/* Looks through casts between float32 and the half floats. */
static grun_value *unrounded(grun_value *value)
{
    while (is_narrow_float(value) && grun_made_by(value, &grun_op_cast) &&
           is_narrow_float(value->producer->in[0]))
        value = value->producer->in[0];
    return value;
}

static const grun_ir_node *made_by(grun_value *value, const grun_op *op)
{
    return grun_made_by(unrounded(value), op);
}

/* The reduction that makes `value`, if it is of that op, and keeps its one known axis. */
static const grun_ir_node *reduction(grun_value *value, const grun_op *op, int64_t *axis)
{
    const grun_ir_node *node = made_by(value, op);

    bool keeps = node && ((const grun_reduce_attrs *)node->attrs)->keep_dims;
    return keeps && grun_is_int(node->in[1], axis) ? node : NULL;
}

static grun_value *fuse(grun_ir *ir, const grun_ir_node *node)
{
    const grun_ir_node *logarithm =
        node->op == &grun_op_sub ? made_by(node->in[1], &grun_op_log) : NULL;
    if (!logarithm && node->op != &grun_op_div)
        return NULL;
    int64_t axis, peak_axis;
    const grun_ir_node *sum =
        reduction(logarithm ? logarithm->in[0] : node->in[1], &grun_op_reduce_sum, &axis);
    const grun_ir_node *power = sum ? made_by(sum->in[0], &grun_op_exp) : NULL;
    const grun_ir_node *shift = power ? made_by(power->in[0], &grun_op_sub) : NULL;
    const grun_ir_node *peak =
        shift ? reduction(shift->in[1], &grun_op_reduce_max, &peak_axis) : NULL;
    if (!peak || peak_axis != axis || unrounded(peak->in[0]) != unrounded(shift->in[0]) ||
        unrounded(node->in[0]) != (logarithm ? shift : power)->out)
        return NULL;
    grun_value *y = GRUN_EMIT_OP(ir, logarithm ? &grun_op_log_softmax : &grun_op_softmax, NULL, 0,
                                 grun_ir_widen(ir, shift->in[0]), grun_ir_int(ir, axis));
    return grun_ir_cast_like(ir, y, node->out);
}

void grun_fuse_softmax(grun_ir *ir)
{
    grun_ir_replace_each(ir, fuse);
}
