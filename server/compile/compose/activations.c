#include "server/compile/compose/activations.h"

#include <math.h>

#include "server/compile/compose/arithmetic.h"

grun_value *grun_ir_relu(grun_ir *ir, grun_value *x)
{
    return GRUN_EMIT(ir, max, x, grun_ir_like(ir, x, 0));
}

grun_value *grun_ir_clamp(grun_ir *ir, grun_value *x, double low, double high)
{
    grun_value *raised = GRUN_EMIT(ir, max, x, grun_ir_like(ir, x, low));
    return GRUN_EMIT(ir, min, raised, grun_ir_like(ir, x, high));
}

static grun_value *is_above(grun_ir *ir, grun_value *x, double threshold)
{
    return GRUN_EMIT(ir, less, grun_ir_like(ir, x, threshold), x);
}

grun_value *grun_ir_prelu(grun_ir *ir, grun_value *x, grun_value *slopes)
{
    return GRUN_EMIT(ir, select, is_above(ir, x, 0), x, GRUN_EMIT(ir, mul, x, slopes));
}

grun_value *grun_ir_leaky_relu(grun_ir *ir, grun_value *x, double slope)
{
    return grun_ir_prelu(ir, x, grun_ir_like(ir, x, slope));
}

grun_value *grun_ir_thresholded_relu(grun_ir *ir, grun_value *x, double threshold)
{
    return GRUN_EMIT(ir, select, is_above(ir, x, threshold), x, grun_ir_like(ir, x, 0));
}

grun_value *grun_ir_selu(grun_ir *ir, grun_value *x, double alpha, double scale)
{
    grun_value *wide = grun_ir_widen(ir, x);
    grun_value *below = grun_ir_scaled(ir, GRUN_EMIT(ir, expm1, wide), scale * alpha);
    grun_value *above = grun_ir_scaled(ir, wide, scale);
    grun_value *y = GRUN_EMIT(ir, select, grun_ir_is_negative(ir, wide), below, above);
    return grun_ir_cast_like(ir, y, x);
}

grun_value *grun_ir_elu(grun_ir *ir, grun_value *x, double alpha)
{
    return grun_ir_selu(ir, x, alpha, 1);
}

/* Arranged so that the power cannot overflow. */
grun_value *grun_ir_softplus(grun_ir *ir, grun_value *x)
{
    grun_value *wide = grun_ir_widen(ir, x);
    grun_value *power = GRUN_EMIT(ir, exp, GRUN_EMIT(ir, neg, GRUN_EMIT(ir, abs, wide)));
    grun_value *ramp = grun_ir_relu(ir, wide);
    return grun_ir_cast_like(ir, GRUN_EMIT(ir, add, ramp, GRUN_EMIT(ir, log1p, power)), x);
}

grun_value *grun_ir_softsign(grun_ir *ir, grun_value *x)
{
    grun_value *wide = grun_ir_widen(ir, x);
    grun_value *divisor = grun_ir_plus(ir, GRUN_EMIT(ir, abs, wide), 1);
    return grun_ir_cast_like(ir, GRUN_EMIT(ir, div, wide, divisor), x);
}

grun_value *grun_ir_hard_sigmoid(grun_ir *ir, grun_value *x, double slope, double offset)
{
    grun_value *line = grun_ir_plus(ir, grun_ir_scaled(ir, grun_ir_widen(ir, x), slope), offset);
    return grun_ir_cast_like(ir, grun_ir_clamp(ir, line, 0, 1), x);
}

grun_value *grun_ir_hard_swish(grun_ir *ir, grun_value *x)
{
    grun_value *wide = grun_ir_widen(ir, x), *gate = grun_ir_hard_sigmoid(ir, wide, 1.0 / 6, 0.5);
    return grun_ir_cast_like(ir, GRUN_EMIT(ir, mul, wide, gate), x);
}

grun_value *grun_ir_swish(grun_ir *ir, grun_value *x, double alpha)
{
    grun_value *wide = grun_ir_widen(ir, x);
    grun_value *gate = GRUN_EMIT(ir, sigmoid, grun_ir_scaled(ir, wide, alpha));
    return grun_ir_cast_like(ir, GRUN_EMIT(ir, mul, wide, gate), x);
}

/* x tanh(log(1 + p)), where p = e^x. The gate is n / (n + 2) for n = p (p + 2), and 1 from 20 on.
 */
grun_value *grun_ir_mish(grun_ir *ir, grun_value *x)
{
    grun_value *wide = grun_ir_widen(ir, x);
    grun_value *power = GRUN_EMIT(ir, exp, GRUN_EMIT(ir, min, wide, grun_ir_like(ir, wide, 20)));
    grun_value *n = GRUN_EMIT(ir, mul, power, grun_ir_plus(ir, power, 2));
    grun_value *gate = GRUN_EMIT(ir, div, n, grun_ir_plus(ir, n, 2));
    return grun_ir_cast_like(ir, GRUN_EMIT(ir, mul, wide, gate), x);
}

/* tanh(sqrt(2 / pi) * (x + 0.044715 x^3)) */
static grun_value *nearly_erf(grun_ir *ir, grun_value *x)
{
    const double slope = M_2_SQRTPI * M_SQRT1_2;
    grun_value *bend = grun_ir_scaled(ir, GRUN_EMIT(ir, mul, x, x), slope * 0.044715);
    return GRUN_EMIT(ir, tanh, GRUN_EMIT(ir, mul, x, grun_ir_plus(ir, bend, slope)));
}

grun_value *grun_ir_gelu(grun_ir *ir, grun_value *x, bool approximate)
{
    grun_value *wide = grun_ir_widen(ir, x);
    grun_value *curve = approximate ? nearly_erf(ir, wide)
                                    : GRUN_EMIT(ir, erf, grun_ir_scaled(ir, wide, M_SQRT1_2));
    grun_value *half = grun_ir_scaled(ir, wide, 0.5);
    return grun_ir_cast_like(ir, GRUN_EMIT(ir, mul, half, grun_ir_plus(ir, curve, 1)), x);
}
