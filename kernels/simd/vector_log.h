/* Logarithms that are cheap enough to be part of another function. */
#pragma once

#include "kernels/simd/vector_math.h"

/* Splits a positive normal x into 2^n * (1 + the result), where that sum is within sqrt 2 of 1. */
GRUN_INLINE grun_vf32 grun_vlog_reduce_(grun_vf32 x, grun_vf32 *n)
{
    grun_vi32 power = (grun_vi32)((grun_vu32)x - (grun_vu32)grun_vsplat((float)M_SQRT1_2)) >> 23;
    *n = __builtin_convertvector(power, grun_vf32);
    return (grun_vf32)((grun_vu32)x - ((grun_vu32)power << 23)) - 1;
}

/* n * ln 2 + log(1 + f) + `tiny`, for such a split. With s = f / (2 + f), the logarithm is
 * 2 atanh s, which is arranged as f and a small remainder. */
GRUN_INLINE grun_vf32 grun_vlog_finish_(grun_vf32 f, grun_vf32 n, grun_vf32 tiny)
{
    grun_vf32 s = f / (2 + f), z = s * s, half_square = 0.5F * f * f;
    grun_vf32 series = z * GRUN_VPOLYNOMIAL(z, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3);
    tiny = grun_vfma(n, grun_vsplat((float)(M_LN2 - 0x1.62e4p-1)), tiny);
    grun_vf32 rest = grun_vfma(s, half_square + series, tiny) - half_square;
    return grun_vfma(n, grun_vsplat(0x1.62e4p-1F), rest + f);
}

/* For a positive normal x. */
GRUN_INLINE grun_vf32 grun_vlog_normal(grun_vf32 x)
{
    grun_vf32 n, f = grun_vlog_reduce_(x, &n);
    return grun_vlog_finish_(f, n, grun_vsplat(0));
}

/* Within 1 ulp, for any x. */
GRUN_INLINE grun_vf32 grun_vlog1p(grun_vf32 x)
{
    /* Near 0 the sum is not needed. Elsewhere, what it has lost is made up for. */
    grun_vf32 sum = 1 + x, n, f = grun_vlog_reduce_(sum, &n);
    grun_vf32 lost = (x - (sum - 1)) / sum;
    grun_vf32 y = grun_vlog_finish_(grun_vselect(n == 0, x, f), n,
                                    grun_vselect(n == 0, grun_vsplat(0), lost));
    grun_vf32 beyond = grun_vselect(x < -1, grun_vsplat(NAN), x * INFINITY);
    return grun_vselect((x > -1) & (x < INFINITY), grun_vselect(x == 0, x, y), beyond);
}
