/* Layer, RMS and batch normalisation. */
#include "server/compile/compose/normalise.h"

#include "kernels/math/elementwise.h"
#include "kernels/math/reduce.h"
#include "kernels/nn/norm/normalise.h"

static grun_dtype working_dtype(const grun_value *x)
{
    return grun_dtype_is_half(x->fact.dtype) ? GRUN_F32 : x->fact.dtype;
}

/* passes/norms.c moves the scale and the bias into the op, where their shapes allow. */
static grun_value *normalise(grun_ir *ir, grun_value *x, const grun_normalise_attrs *attrs,
                             grun_value *scale, grun_value *bias)
{
    grun_dtype dtype = working_dtype(x);
    grun_value *y = GRUN_EMIT_WITH(ir, normalise, attrs, grun_ir_cast(ir, x, dtype));
    if (scale)
        y = GRUN_EMIT(ir, mul, y, grun_ir_cast(ir, scale, dtype));
    if (bias)
        y = GRUN_EMIT(ir, add, y, grun_ir_cast(ir, bias, dtype));
    return grun_ir_cast(ir, y, x->fact.dtype);
}

grun_value *grun_ir_layer_norm(grun_ir *ir, grun_value *x, int64_t axis, double epsilon,
                               grun_value *scale, grun_value *bias)
{
    return normalise(ir, x, &(grun_normalise_attrs){ axis, epsilon, .centres = true }, scale, bias);
}

grun_value *grun_ir_rms_norm(grun_ir *ir, grun_value *x, int64_t axis, double epsilon,
                             grun_value *scale)
{
    return normalise(ir, x, &(grun_normalise_attrs){ axis, epsilon }, scale, NULL);
}

grun_moments grun_ir_moments(grun_ir *ir, grun_value *x, grun_value *axes)
{
    const grun_reduce_attrs keep = { .keep_dims = true };
    x = grun_ir_cast(ir, x, working_dtype(x));
    grun_value *mean = GRUN_EMIT_WITH(ir, reduce_mean, &keep, x, axes);
    grun_value *centred = GRUN_EMIT(ir, sub, x, mean);
    grun_value *squares = GRUN_EMIT(ir, mul, centred, centred);
    return (grun_moments){ mean, GRUN_EMIT_WITH(ir, reduce_mean, &keep, squares, axes), centred };
}

grun_value *grun_ir_inverse_deviation(grun_ir *ir, grun_value *variance, double epsilon)
{
    grun_value *margin = grun_ir_scalar(ir, variance->fact.dtype, epsilon);
    return GRUN_EMIT(ir, rsqrt, GRUN_EMIT(ir, add, variance, margin));
}

grun_value *grun_ir_batch_norm(grun_ir *ir, grun_value *x, const grun_batch_norm *by)
{
    grun_dtype dtype = working_dtype(x);
    grun_value *gain =
        grun_ir_inverse_deviation(ir, grun_ir_cast(ir, by->variance, dtype), by->epsilon);
    if (by->scale)
        gain = GRUN_EMIT(ir, mul, gain, grun_ir_cast(ir, by->scale, dtype));
    grun_value *shift = GRUN_EMIT(ir, mul, grun_ir_cast(ir, by->mean, dtype), gain);
    shift = by->bias ? GRUN_EMIT(ir, sub, grun_ir_cast(ir, by->bias, dtype), shift)
                     : GRUN_EMIT(ir, neg, shift);
    grun_value *scaled = GRUN_EMIT(ir, mul, grun_ir_cast(ir, x, dtype), gain);
    return grun_ir_cast(ir, GRUN_EMIT(ir, add, scaled, shift), x->fact.dtype);
}
