/* The activations that are x times a gate. */
#pragma once

#include "kernels/simd/vector_math.h"

/* The functions named _each replace up to this many vectors, a constant number. They take each step
 * for all of them in turn, since a CPU looks too short a way ahead to overlap such long chains. */
#define GRUN_MOST_EACH 8

GRUN_INLINE void grun_vpolynomial_each_(grun_vf32 *to, const grun_vf32 *x, size_t count,
                                        const float *coefficients, size_t degree)
{
    GRUN_UNROLLED (i, count)
        to[i] = grun_vsplat(coefficients[0]);
    GRUN_UNROLLED (k, degree)
        GRUN_UNROLLED (i, count)
            to[i] = grun_vfma(to[i], x[i], grun_vsplat(coefficients[k + 1]));
}

/* 2^x, within 3e-7 of it, for x from -126 to 127. At 128 it is infinite. */
GRUN_INLINE void grun_vexp2_each(grun_vf32 *x, size_t count)
{
    static const float curve[] = { 0.00132647273F, 0.00967151299F, 0.0555073358F,
                                   0.240222424F,   0.693147004F,   1 };
    const float rounder = GRUN_ROUNDER_ + 127; /* leaves the exponent's field in the low bits */
    grun_vf32 rests[GRUN_MOST_EACH], powers[GRUN_MOST_EACH];
    GRUN_UNROLLED (i, count) {
        grun_vf32 rounded = x[i] + rounder;
        rests[i] = x[i] - (rounded - rounder);
        powers[i] = (grun_vf32)((grun_vu32)rounded << 23);
    }
    grun_vpolynomial_each_(x, rests, count, curve, GRUN_COUNT(curve) - 1);
    GRUN_UNROLLED (i, count)
        x[i] *= powers[i];
}

GRUN_INLINE grun_vf32 grun_vswish(grun_vf32 x)
{
    return grun_vgate(x, x);
}

/* Less work, for an error that is small only beside 1 where x is far below 0. */
GRUN_INLINE void grun_vswish_each(grun_vf32 *x, size_t count)
{
    grun_vf32 powers[GRUN_MOST_EACH];
    GRUN_UNROLLED (i, count)
        powers[i] = grun_vclamp(x[i] * (float)-M_LOG2E, -32, 128);
    grun_vexp2_each(powers, count);
    GRUN_UNROLLED (i, count)
        x[i] /= 1 + powers[i];
}

GRUN_INLINE grun_vf32 grun_vhard_swish(grun_vf32 x)
{
    return x * grun_vclamp(grun_vfma(x, grun_vsplat(1.0F / 6), grun_vsplat(0.5F)), 0, 1);
}

/* max(x, 0) - |x| * tail(|x|), where the normal distribution's tail is 2 to a polynomial. The tail
 * is within 1e-7, as (1 + erf) / 2 is in float32, and is 0 from 6 on. */
GRUN_INLINE void grun_vgelu_each(grun_vf32 *x, size_t count)
{
    static const float curve[] = { -1.82633948e-06F, 2.87912062e-05F, -0.000142739838F,
                                   -0.000225896147F, 0.00715957722F,  -0.0525494069F,
                                   -0.459194869F,    -1.15110624F,    -1 };
    grun_vf32 sizes[GRUN_MOST_EACH], tails[GRUN_MOST_EACH];
    GRUN_UNROLLED (i, count)
        sizes[i] = grun_vselect(grun_vabs(x[i]) < 6, grun_vabs(x[i]), grun_vsplat(0));
    grun_vpolynomial_each_(tails, sizes, count, curve, GRUN_COUNT(curve) - 1);
    grun_vexp2_each(tails, count);
    GRUN_UNROLLED (i, count)
        x[i] = grun_vfma(-sizes[i], tails[i], grun_vat_least(x[i], grun_vsplat(0)));
}

GRUN_INLINE grun_vf32 grun_vgelu(grun_vf32 x)
{
    grun_vgelu_each(&x, 1);
    return x;
}

/* (1 + tanh y) / 2 is sigmoid(2 y). */
GRUN_INLINE grun_vf32 grun_vgelu_tanh(grun_vf32 x)
{
    const float slope = (float)(M_2_SQRTPI * M_SQRT2);
    return grun_vgate(x, x * GRUN_VPOLYNOMIAL(x * x, slope * 0.044715F, slope));
}
