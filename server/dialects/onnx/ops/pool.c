/* Pooling. */
#include <inttypes.h>

#include "kernels/array/operands.h"
#include "kernels/math/elementwise.h"
#include "kernels/math/reduce.h"
#include "kernels/scatter/scatter.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/onnx/operands.h"
#include "server/dialects/onnx/window.h"

static grun_pool_attrs read_pool(grun_onnx_call *op)
{
    grun_onnx_required(op, "kernel_shape");
    return grun_onnx_window(op, op->in[0]);
}

static grun_value *pool(grun_ir *ir, const grun_op *core, const grun_pool_attrs *attrs,
                        grun_value *x)
{
    int rank = attrs->window.rank + 2;
    x = grun_ir_channels_last(ir, x, rank);
    return grun_ir_channels_first(ir, GRUN_EMIT_OP(ir, core, attrs, sizeof *attrs, x), rank);
}

/* The index that ONNX gives to each element of `x`, in the order of a channels-last image. */
static grun_value *numbering(grun_ir *ir, grun_value *x, int rank, bool column_major)
{
    int64_t order[GRUN_MAX_SPATIAL + 2];
    for (int i = 0; i < rank; i++)
        order[i] = column_major && i >= 2 ? rank + 1 - i : i;
    grun_value *axes = grun_ir_ints(ir, order, rank), *zero = grun_ir_int(ir, 0);
    grun_value *dims =
        GRUN_EMIT_WITH(ir, gather, &(grun_gather_attrs){ 0 }, grun_ir_dims(ir, x), axes, zero);
    grun_value *numbers = GRUN_EMIT(ir, range, zero, grun_ir_product(ir, dims), grun_ir_int(ir, 1));
    numbers = GRUN_EMIT(ir, transpose, GRUN_EMIT(ir, reshape, numbers, dims), axes);
    return grun_ir_flat(ir, grun_ir_channels_last(ir, numbers, rank));
}

static grun_value *max_pool(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_pool_attrs attrs = read_pool(op);
    grun_value *x = op->in[0], *y = pool(ir, &grun_op_max_pool, &attrs, x);
    if (!grun_onnx_wants(op, 1))
        return y;
    bool column_major = grun_onnx_int(op, "storage_order", 0);
    x = grun_dtype_is_float(x->fact.dtype) ? x : grun_ir_cast(ir, x, GRUN_F64);
    if (column_major || attrs.window.rank == GRUN_MAX_SPATIAL)
        op->out[1] = grun_ir_gather(ir, numbering(ir, x, attrs.window.rank + 2, column_major),
                                    pool(ir, &grun_op_argmax_pool, &attrs, x), 0);
    else
        op->out[1] = grun_ir_pool_planes(ir, &grun_op_argmax_pool, attrs, x);
    return y;
}

static grun_value *unpooled_shape(grun_onnx_call *op, grun_value *x, int spatial)
{
    grun_ir *ir = op->ir;
    int64_t sizes[GRUN_MAX_RANK] = { 0 }, pads[2 * GRUN_MAX_RANK] = { 0 };
    int64_t strides[GRUN_MAX_RANK], terms[GRUN_MAX_RANK] = { 0 };
    for (int i = 0; i < GRUN_MAX_RANK; i++)
        strides[i] = 1;
    grun_onnx_spatial_ints(op, "kernel_shape", spatial, 1, sizes);
    grun_onnx_spatial_ints(op, "strides", spatial, 1, strides + 2);
    grun_onnx_spatial_ints(op, "pads", 2 * spatial, 0, pads);
    for (int i = 0; i < spatial; i++)
        terms[i + 2] = sizes[i] - strides[i + 2] - pads[i] - pads[spatial + i];
    grun_value *shape =
        GRUN_EMIT(ir, mul, grun_ir_dims(ir, x), grun_ir_ints(ir, strides, spatial + 2));
    return GRUN_EMIT(ir, add, shape, grun_ir_ints(ir, terms, spatial + 2));
}

/* (maxima, their indices, optional shape of the result) */
static grun_value *max_unpool(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    size_t spatial;
    grun_onnx_ints(op, grun_onnx_required(op, "kernel_shape"), &spatial);
    if (!GRUN_IR_TRY(ir, grun_expect_rank_fits((int64_t)spatial + 2, &ir->error)))
        return &ir->dummy;
    int rank = (int)spatial + 2;
    grun_value *x = grun_ir_ranked(ir, op->in[0], "the input", rank);
    grun_value *shape = op->in[2] ? GRUN_EMIT(ir, ensure_shape, op->in[2], GRUN_INTS(ir, rank))
                                  : unpooled_shape(op, x, rank - 2);
    grun_value *zeros = grun_ir_zeros(ir, x->fact.dtype, shape);
    grun_value *y = GRUN_EMIT_WITH(ir, scatter, &(grun_scatter_attrs){ GRUN_COMBINE_REPLACE },
                                   grun_ir_flat(ir, zeros), op->in[1], x);
    return GRUN_EMIT(ir, reshape, y, shape);
}

static grun_value *average_pool(grun_onnx_call *op)
{
    grun_pool_attrs attrs = read_pool(op);
    attrs.divisor = grun_onnx_int(op, "count_include_pad", 0) ? GRUN_DIVISOR_PADDED : 0;
    /* Whether an overhang counts as padding is not specified. PyTorch and ONNX Runtime say no, and
     * ONNX's reference says yes. PyTorch's models settle it, but they have no dilated averages. */
    for (int i = 0; i < attrs.window.rank; i++)
        if (attrs.divisor && attrs.window.padding == GRUN_PADDING_OVERHANG &&
            attrs.window.dilations[i] > 1)
            return grun_onnx_unsupported(
                op,
                "dilations with both \"ceil_mode\" and \"count_include_pad\" are not supported");
    return pool(op->ir, &grun_op_average_pool, &attrs, op->in[0]);
}

static grun_value *over_space(grun_onnx_call *op, const grun_op *reduction, grun_value *x)
{
    const grun_reduce_attrs keep = { .keep_dims = true };
    if (!GRUN_IR_TRY(op->ir, grun_expect_least_rank(&x->fact, "the input", 2, &op->ir->error)))
        return &op->ir->dummy;
    return GRUN_EMIT_OP(op->ir, reduction, &keep, sizeof keep, x, grun_ir_axes_from(op->ir, x, 2));
}

static grun_value *global_pool(grun_onnx_call *op)
{
    return over_space(op, op->row->core, op->in[0]);
}

/* The variant says whether it is global. */
static grun_value *lp_pool(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    int64_t p = grun_onnx_int(op, "p", 2);
    if (p < 1)
        return grun_onnx_invalid(op, "\"p\" is %" PRId64 ", but must be positive", p);
    grun_value *y = GRUN_EMIT(ir, abs, grun_ir_widen(ir, grun_onnx_floating(op, op->in[0])));
    y = p == 2 ? GRUN_EMIT(ir, mul, y, y) : GRUN_EMIT(ir, pow, y, grun_ir_like(ir, y, (double)p));
    if (op->row->variant) {
        y = over_space(op, &grun_op_reduce_sum, y);
    } else {
        grun_pool_attrs attrs = read_pool(op);
        attrs.divisor = GRUN_DIVISOR_ONE;
        y = pool(ir, &grun_op_average_pool, &attrs, y);
    }
    y = p == 2 ? GRUN_EMIT(ir, sqrt, y) : GRUN_EMIT(ir, pow, y, grun_ir_like(ir, y, 1 / (double)p));
    return grun_ir_cast_like(ir, y, op->in[0]);
}

#define POOL_ATTRS GRUN_ONNX_WINDOW_ATTRS " ceil_mode"

const grun_onnx_op grun_onnx_pool_ops[] = {
    { "MaxPool", 1, 1, POOL_ATTRS " storage_order", max_pool },
    { "MaxUnpool", 2, 3, "kernel_shape pads strides", max_unpool },
    { "AveragePool", 1, 1, POOL_ATTRS " count_include_pad", average_pool },
    { "LpPool", 1, 1, POOL_ATTRS " p", lp_pool },
    { "GlobalMaxPool", 1, 1, "", global_pool, &grun_op_reduce_max },
    { "GlobalAveragePool", 1, 1, "", global_pool, &grun_op_reduce_mean },
    { "GlobalLpPool", 1, 1, "p", lp_pool, .variant = true },
    { 0 },
};
