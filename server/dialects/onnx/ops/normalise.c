/* Normalisations. Statistics are taken in float32 or the input's type, whichever is wider, so
 * "stash_type" sets only the type of those that are outputs. */
#include <inttypes.h>

#include "kernels/nn/nn.h"
#include "kernels/nn/norm/group_norm.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/channels.h"
#include "server/compile/compose/compose.h"
#include "server/compile/compose/normalise.h"
#include "server/dialects/onnx/operands.h"

static double read_epsilon(grun_onnx_call *op)
{
    return grun_onnx_float(op, "epsilon", 1e-5F);
}

static grun_value *per_channel(grun_onnx_call *op, int input, const char *what)
{
    return grun_ir_per_channel(op->ir, op->in[input], what, op->in[0], true);
}

/* Moves a running estimate toward the batch's statistic. */
static grun_value *updated(grun_onnx_call *op, grun_value *estimate, grun_value *statistic)
{
    grun_ir *ir = op->ir;
    double momentum = grun_onnx_float(op, "momentum", 0.9F);
    grun_dtype dtype = statistic->fact.dtype;
    statistic = GRUN_EMIT(ir, reshape, statistic, grun_ir_dims(ir, estimate));
    statistic = GRUN_EMIT(ir, mul, statistic, grun_ir_scalar(ir, dtype, 1 - momentum));
    grun_value *kept =
        GRUN_EMIT(ir, mul, grun_ir_cast(ir, estimate, dtype), grun_ir_scalar(ir, dtype, momentum));
    return grun_ir_cast(ir, GRUN_EMIT(ir, add, kept, statistic), estimate->fact.dtype);
}

static grun_value *batch_norm(grun_onnx_call *op)
{
    static const char *const names[] = { NULL, "the scale", "the bias", "the mean",
                                         "the variance" };
    grun_ir *ir = op->ir;
    grun_value *x = grun_onnx_floating(op, op->in[0]), *in[GRUN_COUNT(names)];
    /* Otherwise there is a parameter for each element of a sample. A vector is of one channel. */
    bool by_channel = grun_onnx_int(op, "spatial", 1) && x->fact.shape.rank != 1;
    for (int i = 1; i < (int)GRUN_COUNT(names); i++)
        in[i] = by_channel ? per_channel(op, i, names[i]) : op->in[i];
    grun_batch_norm by = { in[3], in[4], in[1], in[2], read_epsilon(op) };
    if (!grun_onnx_int(op, "training_mode", 0)) {
        for (int i = 1; i < op->outputs; i++)
            if (grun_onnx_wants(op, i))
                return grun_onnx_unsupported(op, "training needs opset 14 and \"training_mode\"");
        return grun_ir_batch_norm(ir, x, &by);
    }
    grun_moments batch =
        grun_ir_moments(ir, x, by_channel ? grun_ir_other_axes(ir, x, true) : GRUN_INTS(ir, 0));
    op->out[1] = updated(op, op->in[3], batch.mean);
    op->out[2] = updated(op, op->in[4], batch.variance);
    by.mean = grun_ir_zero(ir, batch.mean->fact.dtype);
    by.variance = batch.variance;
    return grun_ir_cast(ir, grun_ir_batch_norm(ir, batch.centred, &by), x->fact.dtype);
}

static grun_value *layer_norm(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = op->in[0];
    int64_t axis = grun_onnx_int(op, "axis", -1);
    grun_value *y = grun_ir_layer_norm(ir, x, axis, read_epsilon(op), op->in[1], op->in[2]);
    if (grun_onnx_wants(op, 1) || grun_onnx_wants(op, 2)) {
        grun_dtype stash = grun_onnx_dtype(op, "stash_type", GRUN_F32);
        grun_moments row = grun_ir_moments(ir, x, grun_ir_axes_from(ir, x, axis));
        op->out[1] = grun_ir_cast(ir, row.mean, stash);
        op->out[2] =
            grun_ir_cast(ir, grun_ir_inverse_deviation(ir, row.variance, read_epsilon(op)), stash);
    }
    return y;
}

static grun_value *rms_norm(grun_onnx_call *op)
{
    grun_value *x = op->in[0], *scale = op->in[1];
    if (scale->fact.dtype == GRUN_F64 || grun_dtype_is_half(x->fact.dtype))
        x = grun_ir_cast(op->ir, x, scale->fact.dtype == GRUN_F64 ? GRUN_F64 : GRUN_F32);
    x = grun_ir_rms_norm(op->ir, x, grun_onnx_int(op, "axis", -1), read_epsilon(op), scale);
    return grun_ir_cast(op->ir, x, scale->fact.dtype);
}

/* Unknown if the input is not known to be an image. */
static int64_t channels_of(const grun_onnx_call *op)
{
    const grun_shape *image = &op->in[0]->fact.shape;
    return image->rank < 3 ? GRUN_UNKNOWN_DIM : image->dims[1];
}

/* NULL unless all is float32, and the scale and the bias are known to have that length. */
static grun_value *as_one_op(grun_onnx_call *op, int64_t groups, int64_t length)
{
    bool suits = channels_of(op) > 0;
    for (int i = 0; i < 3; i++)
        suits &= op->in[i]->fact.dtype == GRUN_F32 &&
                 (!i || grun_shape_equal(&op->in[i]->fact.shape, &GRUN_SHAPE(length)));
    grun_group_norm_attrs attrs = { groups, read_epsilon(op) };
    return suits ? GRUN_EMIT_WITH(op->ir, group_norm, &attrs, op->in[0], op->in[1], op->in[2])
                 : NULL;
}

static grun_value *instance_norm(grun_onnx_call *op)
{
    grun_value *fused = as_one_op(op, channels_of(op), channels_of(op));
    if (fused)
        return fused;
    grun_value *scale = per_channel(op, 1, "the scale"), *bias = per_channel(op, 2, "the bias");
    return grun_ir_layer_norm(op->ir, op->in[0], 2, read_epsilon(op), scale, bias);
}

/* Before opset 21 the scale and the bias have an element for each group, not for each channel. */
static grun_value *group_norm(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = op->in[0];
    int64_t groups = grun_onnx_int(op, grun_onnx_required(op, "num_groups"), 1);
    if (groups < 1 || (x->fact.shape.rank > 1 && GRUN_MAX(x->fact.shape.dims[1], 0) % groups))
        return grun_onnx_invalid(op, "the channels do not divide into %" PRId64 " groups", groups);
    grun_value *fused = as_one_op(op, groups, op->opset < 21 ? groups : channels_of(op));
    if (fused)
        return fused;
    grun_value *each = GRUN_EMIT(ir, div, grun_ir_some_dims(ir, x, 1, 1), grun_ir_int(ir, groups));
    grun_value *shape = GRUN_JOIN(ir, GRUN_INTS(ir, 0, groups), each, GRUN_INTS(ir, -1));
    grun_value *grouped = GRUN_EMIT(ir, reshape_keeping, x, shape), *affine[2];
    for (int i = 0; i < 2; i++) {
        affine[i] = grun_ir_per_channel(ir, op->in[i + 1], i ? "the bias" : "the scale",
                                        op->opset < 21 ? grouped : x, true);
        affine[i] = GRUN_EMIT(ir, reshape, affine[i], GRUN_INTS(ir, groups, -1, 1));
    }
    grun_value *y = grun_ir_layer_norm(ir, grouped, 2, read_epsilon(op), affine[0], affine[1]);
    return GRUN_EMIT(ir, reshape, y, grun_ir_dims(ir, x));
}

static grun_value *standardise(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = grun_onnx_floating(op, op->in[0]);
    grun_value *axes = grun_onnx_ints_or_input(op, "axes", 1);
    if (!axes)
        axes = GRUN_INTS(ir, 0, 2, 3);
    else if (!grun_shape_count(&axes->fact.shape))
        axes = grun_ir_all_axes(ir, x);
    grun_moments moments = grun_ir_moments(ir, x, axes);
    grun_value *deviation = grun_ir_plus(ir, GRUN_EMIT(ir, sqrt, moments.variance),
                                         grun_onnx_float(op, "epsilon", 1e-9F));
    return grun_ir_cast_like(ir, GRUN_EMIT(ir, div, moments.centred, deviation), x);
}

/* As [batch, channels, the rest], the input is a core image whose one dimension is its channels. */
static grun_value *local_response(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    int64_t size = grun_onnx_int(op, grun_onnx_required(op, "size"), 1);
    if (size < 1)
        return grun_onnx_invalid(op, "\"size\" is %" PRId64 ", but must be positive", size);
    grun_pool_attrs nearby = { grun_window_unit(1), { size }, GRUN_DIVISOR_ONE };
    nearby.window.padding = GRUN_PADDING_SAME;
    grun_value *x = grun_ir_widen(ir, grun_onnx_floating(op, op->in[0]));
    x = GRUN_EMIT(ir, reshape_keeping, x, GRUN_INTS(ir, 0, 0, -1));
    grun_value *base = GRUN_EMIT_WITH(ir, average_pool, &nearby, GRUN_EMIT(ir, mul, x, x));
    base = grun_ir_scaled(ir, base, grun_onnx_float(op, "alpha", 1e-4F) / (double)size);
    base = grun_ir_plus(ir, base, grun_onnx_float(op, "bias", 1));
    x = grun_ir_damp(ir, x, base, grun_onnx_float(op, "beta", 0.75));
    x = grun_ir_cast_like(ir, x, op->in[0]);
    return GRUN_EMIT(ir, reshape, x, grun_ir_dims(ir, op->in[0]));
}

const grun_onnx_op grun_onnx_normalise_ops[] = {
    { "BatchNormalization", 5, 5, "epsilon momentum spatial training_mode", batch_norm },
    { "GroupNormalization", 3, 3, "epsilon num_groups stash_type", group_norm },
    { "LRN", 1, 1, "alpha beta bias size", local_response },
    { "MeanVarianceNormalization", 1, 1, "axes epsilon", standardise },
    { "InstanceNormalization", 3, 3, "epsilon", instance_norm },
    { "LayerNormalization", 2, 3, "axis epsilon stash_type", layer_norm },
    { "RMSNormalization", 2, 2, "axis epsilon stash_type", rms_norm },
    { 0 },
};
