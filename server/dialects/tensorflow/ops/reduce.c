/* Reductions, and the other ops that work along an axis. */
#include "kernels/math/reduce.h"
#include "kernels/math/elementwise.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/guards.h"

/* The row's core op of `x`, along the node's axes. */
static grun_value *reduce_value(grun_tf_call *op, grun_value *x)
{
    grun_reduce_attrs attrs = { grun_tf_bool(op, "keep_dims", false) };
    return GRUN_EMIT_OP(op->ir, op->row->core, &attrs, sizeof attrs, x, op->in[1]);
}

static grun_value *reduce(grun_tf_call *op)
{
    return reduce_value(op, op->in[0]);
}

/* Integers are summed in 64 bits. */
static grun_value *mean(grun_tf_call *op)
{
    grun_value *x = op->in[0];
    if (grun_dtype_is_integer(x->fact.dtype))
        x = grun_ir_cast(op->ir, x, grun_dtype_is_signed(x->fact.dtype) ? GRUN_I64 : GRUN_U64);
    return grun_tf_narrow(op, reduce_value(op, x));
}

static grun_value *euclidean_norm(grun_tf_call *op)
{
    grun_value *x = grun_ir_widen(op->ir, op->in[0]);
    grun_value *sum = reduce_value(op, GRUN_EMIT(op->ir, mul, x, x));
    if (grun_dtype_is_integer(sum->fact.dtype))
        sum = grun_ir_cast(op->ir, sum, GRUN_F64);
    return grun_tf_narrow(op, GRUN_EMIT(op->ir, sqrt, sum));
}

static grun_value *l2_loss(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = grun_ir_widen(ir, grun_ir_flat(ir, op->in[0]));
    grun_value *sum = GRUN_EMIT_WITH(ir, reduce_sum, &(grun_reduce_attrs){ 0 },
                                     GRUN_EMIT(ir, mul, x, x), grun_ir_int(ir, 0));
    return grun_tf_narrow(op, GRUN_EMIT(ir, mul, sum, grun_ir_like(ir, sum, 0.5)));
}

static grun_value *axis_of(grun_tf_call *op)
{
    return grun_ir_ranked(op->ir, op->in[1], "the axis", 0);
}

static grun_value *position(grun_tf_call *op)
{
    grun_value *index = GRUN_EMIT_OP(op->ir, op->row->core, NULL, 0, op->in[0], axis_of(op));
    return grun_ir_cast(op->ir, index, grun_tf_dtype(op, "output_type", GRUN_I64));
}

static grun_value *along_last_axis(grun_tf_call *op)
{
    return GRUN_EMIT_OP(op->ir, op->row->core, NULL, 0, op->in[0], grun_ir_int(op->ir, -1));
}

static grun_value *scan(grun_tf_call *op)
{
    grun_scan_attrs attrs = { grun_tf_bool(op, "exclusive", false),
                              grun_tf_bool(op, "reverse", false) };
    return GRUN_EMIT_OP(op->ir, op->row->core, &attrs, sizeof attrs, op->in[0], axis_of(op));
}

const grun_tf_op grun_tf_reduce_ops[] = {
    { "Sum", "T Tidx -> T", reduce, &grun_op_reduce_sum },
    { "Mean", "T Tidx -> T", mean, &grun_op_reduce_mean },
    { "Prod", "T Tidx -> T", reduce, &grun_op_reduce_prod },
    { "Min", "T Tidx -> T", reduce, &grun_op_reduce_min },
    { "Max", "T Tidx -> T", reduce, &grun_op_reduce_max },
    { "All", "bool Tidx -> bool", reduce, &grun_op_reduce_min },
    { "Any", "bool Tidx -> bool", reduce, &grun_op_reduce_max },
    { "EuclideanNorm", "T Tidx -> T", euclidean_norm, &grun_op_reduce_sum },
    { "L2Loss", "T -> T", l2_loss },
    { "ArgMin", "T Tidx -> output_type=int64", position, &grun_op_argmin },
    { "ArgMax", "T Tidx -> output_type=int64", position, &grun_op_argmax },
    { "Softmax", "T -> T", along_last_axis, &grun_op_softmax },
    { "LogSoftmax", "T -> T", along_last_axis, &grun_op_log_softmax },
    { "Cumsum", "T Tidx -> T", scan, &grun_op_cumsum },
    { "Cumprod", "T Tidx -> T", scan, &grun_op_cumprod },
    { "CumulativeLogsumexp", "T Tidx -> T", scan, &grun_op_cumulative_log_sum_exp },
    { 0 },
};
