/* Small formulas over the elementwise ops, for any lowering to use. */
#pragma once

#include "kernels/math/elementwise.h"
#include "server/compile/ir.h"

/* A scalar of the type of `x`. */
static inline grun_value *grun_ir_like(grun_ir *ir, const grun_value *x, double number)
{
    return grun_ir_scalar(ir, x->fact.dtype, number);
}

/* A formula of several steps works on half floats in float32, so that it rounds only once. */
static inline grun_value *grun_ir_widen(grun_ir *ir, grun_value *x)
{
    return grun_dtype_is_half(x->fact.dtype) ? grun_ir_cast(ir, x, GRUN_F32) : x;
}

/* `result`, in the type of `x`. */
static inline grun_value *grun_ir_cast_like(grun_ir *ir, grun_value *result, const grun_value *x)
{
    return grun_ir_cast(ir, result, x->fact.dtype);
}

static inline grun_value *grun_ir_scaled(grun_ir *ir, grun_value *x, double factor)
{
    return factor == 1 ? x : GRUN_EMIT(ir, mul, x, grun_ir_like(ir, x, factor));
}

static inline grun_value *grun_ir_plus(grun_ir *ir, grun_value *x, double term)
{
    return GRUN_EMIT(ir, add, x, grun_ir_like(ir, x, term));
}

/* a + b, of which either may be NULL. */
static inline grun_value *grun_ir_sum_of(grun_ir *ir, grun_value *a, grun_value *b)
{
    if (a && b)
        return GRUN_EMIT(ir, add, a, b);
    return a ? a : b;
}

static inline grun_value *grun_ir_is_negative(grun_ir *ir, grun_value *x)
{
    return GRUN_EMIT(ir, less, x, grun_ir_like(ir, x, 0));
}

/* x / base ^ exponent, for a base that is not negative. Roots are many times faster than powers,
 * and serve for the exponents that local response normalisation usually has. */
static inline grun_value *grun_ir_damp(grun_ir *ir, grun_value *x, grun_value *base,
                                       double exponent)
{
    if (exponent != 0.5 && exponent != 0.75)
        return GRUN_EMIT(ir, mul, x, GRUN_EMIT(ir, pow, base, grun_ir_like(ir, x, -exponent)));
    grun_value *root = GRUN_EMIT(ir, sqrt, base);
    return GRUN_EMIT(ir, div, x,
                     exponent == 0.5 ? root : GRUN_EMIT(ir, mul, root, GRUN_EMIT(ir, sqrt, root)));
}

/* `x` to a power that is one known number, if that is 2 or 3, as in GELU's approximation, or for a
 * float -1: products and quotients are many times faster. Otherwise NULL. */
static inline grun_value *grun_ir_small_power(grun_ir *ir, grun_value *x, double exponent)
{
    if (exponent == -1 && grun_dtype_is_float(x->fact.dtype))
        return GRUN_EMIT(ir, div, grun_ir_like(ir, x, 1), x);
    if (exponent != 2 && exponent != 3)
        return NULL;
    grun_value *wide = grun_ir_widen(ir, x), *square = GRUN_EMIT(ir, mul, wide, wide);
    return grun_ir_cast_like(ir, exponent == 2 ? square : GRUN_EMIT(ir, mul, square, wide), x);
}
