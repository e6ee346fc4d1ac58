/* Reductions, and the other ops that work along an axis. */
#include <float.h>

#include "kernels/math/reduce.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/onnx/operands.h"

static const grun_reduce_attrs keep = { .keep_dims = true };

/* No axes means all of them, unless the node says otherwise. */
static grun_value *reduced_axes(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *axes = grun_onnx_ints_or_input(op, "axes", 1), *zero = grun_ir_int(ir, 0);
    axes = axes ? axes : grun_ir_ints(ir, NULL, 0);
    int64_t count = grun_shape_count(&axes->fact.shape);
    if (count > 0 || grun_onnx_int(op, "noop_with_empty_axes", 0))
        return axes;
    grun_value *rank = grun_ir_rank(ir, op->in[0]);
    if (count == 0)
        return grun_ir_count_to(ir, rank);
    axes = grun_ir_cast(ir, grun_ir_flat(ir, axes), GRUN_I64);
    grun_value *is_empty = GRUN_EMIT(ir, equal, grun_ir_length(ir, axes, GRUN_I64), zero);
    return GRUN_EMIT(ir, concat, zero, axes,
                     grun_ir_count_to(ir, GRUN_EMIT(ir, select, is_empty, rank, zero)));
}

/* The row's core op of `x`, along the node's axes. */
static grun_value *reduce_value(grun_onnx_call *op, grun_value *x)
{
    grun_reduce_attrs attrs = { grun_onnx_int(op, "keepdims", 1) != 0 };
    return GRUN_EMIT_OP(op->ir, op->row->core, &attrs, sizeof attrs, x, reduced_axes(op));
}

/* The input in a type that has roots and logarithms. */
static grun_value *real_input(grun_onnx_call *op)
{
    grun_value *x = op->in[0];
    return grun_dtype_is_integer(x->fact.dtype) ? grun_ir_cast(op->ir, x, GRUN_F64)
                                                : grun_ir_widen(op->ir, x);
}

static grun_value *narrow(grun_onnx_call *op, grun_value *result)
{
    return grun_ir_cast_like(op->ir, result, op->in[0]);
}

static grun_value *reduce(grun_onnx_call *op)
{
    return reduce_value(op, op->in[0]);
}

static grun_value *l1_norm(grun_onnx_call *op)
{
    return reduce_value(op, GRUN_EMIT(op->ir, abs, op->in[0]));
}

static grun_value *sum_of_squares(grun_onnx_call *op)
{
    grun_value *x = grun_ir_widen(op->ir, op->in[0]);
    return narrow(op, reduce_value(op, GRUN_EMIT(op->ir, mul, x, x)));
}

static grun_value *l2_norm(grun_onnx_call *op)
{
    grun_value *x = real_input(op);
    return narrow(op, GRUN_EMIT(op->ir, sqrt, reduce_value(op, GRUN_EMIT(op->ir, mul, x, x))));
}

static grun_value *log_sum(grun_onnx_call *op)
{
    return narrow(op, GRUN_EMIT(op->ir, log, reduce_value(op, real_input(op))));
}

/* Shifts by the maximum so that the powers cannot overflow, but never by an infinity. */
static grun_value *log_sum_exp(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = real_input(op), *axes = reduced_axes(op);
    double largest = x->fact.dtype == GRUN_F64 ? DBL_MAX : FLT_MAX;
    grun_value *peak = GRUN_EMIT_WITH(ir, reduce_max, &keep, x, axes);
    peak = GRUN_EMIT(ir, max, GRUN_EMIT(ir, min, peak, grun_ir_like(ir, x, largest)),
                     grun_ir_like(ir, x, -largest));
    grun_value *sum = reduce_value(op, GRUN_EMIT(ir, exp, GRUN_EMIT(ir, sub, x, peak)));
    peak = GRUN_EMIT(ir, reshape, peak, grun_ir_dims(ir, sum));
    return narrow(op, GRUN_EMIT(ir, add, GRUN_EMIT(ir, log, sum), peak));
}

static grun_value *axis_of(grun_onnx_call *op, int64_t absent)
{
    return grun_ir_int(op->ir, grun_onnx_int(op, "axis", absent));
}

static grun_value *position(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = op->in[0], *axis = axis_of(op, 0);
    grun_value *axes = GRUN_EMIT(ir, reshape, axis, GRUN_INTS(ir, 1));
    bool last = grun_onnx_int(op, "select_last_index", 0);
    grun_value *index =
        GRUN_EMIT_OP(ir, op->row->core, NULL, 0, last ? GRUN_EMIT(ir, reverse, x, axes) : x, axis);
    if (last)
        index = GRUN_EMIT(ir, sub, grun_ir_plus(ir, grun_ir_sizes(ir, x, axis), -1), index);
    return grun_onnx_int(op, "keepdims", 1) ? GRUN_EMIT(ir, expand_dims, index, axes) : index;
}

/* Softmax or its logarithm, or else 1 at the first maximum and 0 elsewhere. */
static grun_value *weigh(grun_onnx_call *op, grun_value *x, int64_t axis)
{
    grun_ir *ir = op->ir;
    grun_value *along = grun_ir_int(ir, axis);
    if (op->row->core)
        return GRUN_EMIT_OP(ir, op->row->core, NULL, 0, x, along);
    grun_value *index = GRUN_EMIT(ir, argmax, x, along);
    int rank = x->fact.shape.rank;
    grun_one_hot_attrs attrs = { axis < 0 && rank > 0 ? axis + rank : axis };
    return GRUN_EMIT_WITH(ir, one_hot, &attrs, index, grun_ir_sizes(ir, x, along),
                          grun_ir_like(ir, x, 1), grun_ir_like(ir, x, 0));
}

/* Before opset 13, all the dimensions from the axis on count as one. */
static grun_value *softmax(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = grun_onnx_floating(op, op->in[0]);
    int64_t axis = grun_onnx_int(op, "axis", op->opset < 13 ? 1 : -1);
    int rank = x->fact.shape.rank, resolved;
    if (rank >= 0 && !GRUN_IR_TRY(ir, grun_axis_resolve(axis, rank, &resolved, &ir->error)))
        return &ir->dummy;
    if (op->opset >= 13 || axis == -1 || (rank > 0 && axis == rank - 1))
        return weigh(op, x, axis);

    grun_value *dims = grun_ir_dims(ir, x), *at = GRUN_INTS(ir, axis), *step = GRUN_INTS(ir, 1);
    grun_value *outer = GRUN_EMIT_WITH(
        ir, strided_slice, &(grun_strided_slice_attrs){ .no_begin = 1 }, dims, at, at, step);
    grun_value *inner = GRUN_EMIT_WITH(
        ir, strided_slice, &(grun_strided_slice_attrs){ .no_end = 1 }, dims, at, at, step);
    grun_value *zero = grun_ir_int(ir, 0);
    grun_value *shape =
        GRUN_EMIT(ir, concat, zero, outer, GRUN_EMIT_WITH(ir, reduce_prod, &keep, inner, zero));
    return GRUN_EMIT(ir, reshape, weigh(op, GRUN_EMIT(ir, reshape, x, shape), -1), dims);
}

/* A line of zeros stays so. */
static grun_value *normalise(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    int64_t order = grun_onnx_int(op, "p", 2);
    if (order != 1 && order != 2)
        return grun_onnx_invalid(op, "p must be 1 or 2");
    grun_value *x = grun_ir_widen(ir, grun_onnx_floating(op, op->in[0]));
    grun_value *terms = order == 1 ? GRUN_EMIT(ir, abs, x) : GRUN_EMIT(ir, mul, x, x);
    grun_value *norm = GRUN_EMIT_WITH(ir, reduce_sum, &keep, terms, axis_of(op, -1));
    norm = order == 1 ? norm : GRUN_EMIT(ir, sqrt, norm);
    grun_value *zero = grun_ir_like(ir, x, 0), *is_zero = GRUN_EMIT(ir, equal, norm, zero);
    return narrow(op, GRUN_EMIT(ir, select, is_zero, zero, GRUN_EMIT(ir, div, x, norm)));
}

static grun_value *scan(grun_onnx_call *op)
{
    grun_scan_attrs attrs = { grun_onnx_int(op, "exclusive", 0) != 0,
                              grun_onnx_int(op, "reverse", 0) != 0 };
    grun_value *axis = op->in[1] ? grun_ir_only(op->ir, op->in[1]) : axis_of(op, 0);
    return GRUN_EMIT_OP(op->ir, op->row->core, &attrs, sizeof attrs, op->in[0], axis);
}

/* Reverses the order of numbers exactly, and is its own inverse. */
static grun_value *mirrored(grun_ir *ir, grun_value *x)
{
    return grun_dtype_is_integer(x->fact.dtype) ? GRUN_EMIT(ir, invert, x) : GRUN_EMIT(ir, neg, x);
}

/* The results are sorted even where they need not be. */
static grun_value *top_k(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_top_k_attrs attrs = { grun_onnx_int(op, "axis", -1) };
    bool largest = grun_onnx_int(op, "largest", 1);
    grun_value *k = op->in[1] ? grun_ir_only(ir, op->in[1])
                              : grun_ir_int(ir, grun_onnx_int(op, grun_onnx_required(op, "k"), 0));
    grun_value *x = op->in[0], *found[2];
    grun_value *in[] = { largest ? x : mirrored(ir, x), k };
    grun_ir_add(ir, &(grun_ir_call){ &grun_op_top_k, &attrs, sizeof attrs, in, 2 }, found);
    op->out[1] = found[1];
    return largest ? found[0] : mirrored(ir, found[0]);
}

#define REDUCTION(name, lower, core)                                                    \
    {                                                                                   \
        name, 1, 2, "axes keepdims noop_with_empty_axes", lower, &grun_op_reduce_##core \
    }

const grun_onnx_op grun_onnx_reduce_ops[] = {
    REDUCTION("ReduceSum", reduce, sum),
    REDUCTION("ReduceMean", reduce, mean),
    REDUCTION("ReduceProd", reduce, prod),
    REDUCTION("ReduceMin", reduce, min),
    REDUCTION("ReduceMax", reduce, max),
    REDUCTION("ReduceL1", l1_norm, sum),
    REDUCTION("ReduceL2", l2_norm, sum),
    REDUCTION("ReduceSumSquare", sum_of_squares, sum),
    REDUCTION("ReduceLogSum", log_sum, sum),
    REDUCTION("ReduceLogSumExp", log_sum_exp, sum),
    { "ArgMin", 1, 1, "axis keepdims select_last_index", position, &grun_op_argmin },
    { "ArgMax", 1, 1, "axis keepdims select_last_index", position, &grun_op_argmax },
    { "Softmax", 1, 1, "axis", softmax, &grun_op_softmax },
    { "LogSoftmax", 1, 1, "axis", softmax, &grun_op_log_softmax },
    { "Hardmax", 1, 1, "axis", softmax },
    { "LpNormalization", 1, 1, "axis p", normalise },
    { "CumSum", 2, 2, "exclusive reverse", scan, &grun_op_cumsum },
    { "CumProd", 2, 2, "exclusive reverse", scan, &grun_op_cumprod },
    { "LogCumSumExp", 1, 1, "axis", scan, &grun_op_cumulative_log_sum_exp },
    { "TopK", 1, 2, "axis k largest sorted", top_k },
    { 0 },
};
