/* Functions of grun_vf32 that are worth inlining into a hot loop.
 *
 * Each is within 3 ulp of the exact result, and right for NaN, infinities and signed zero. The
 * polynomials are minimax fits. */
#pragma once

#include <math.h>

#include "common/half.h"
#include "kernels/simd/vector.h"

/* Horner's rule; the coefficients start at the highest power. */
#define GRUN_VPOLYNOMIAL(x, ...) \
    grun_vpolynomial_(x, (const float[]){ __VA_ARGS__ }, GRUN_COUNT(((float[]){ __VA_ARGS__ })))

GRUN_INLINE grun_vf32 grun_vpolynomial_(grun_vf32 x, const float *coefficients, size_t count)
{
    grun_vf32 sum = grun_vsplat(coefficients[0]);
#pragma GCC unroll 16
    for (size_t i = 1; i < count; i++)
        sum = grun_vfma(sum, x, grun_vsplat(coefficients[i]));
    return sum;
}

GRUN_INLINE grun_vf32 grun_vclamp(grun_vf32 x, float low, float high)
{
    return grun_vat_most(grun_vat_least(x, grun_vsplat(low)), grun_vsplat(high));
}

GRUN_INLINE grun_vf32 grun_vsqrt(grun_vf32 x)
{
#if defined(GRUN_BUILD_AVX512)
    return _mm512_sqrt_ps(x);
#elif defined(GRUN_BUILD_AVX2)
    return _mm256_sqrt_ps(x);
#else
    return (grun_vf32){ sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3]) };
#endif
}

/* Adding this to a small number rounds it to an integer, which lands in the low bits of the sum. */
#define GRUN_ROUNDER_ 0x1.8p23F

/* x * 2^n, for an integer n in [-252, 254]. */
GRUN_INLINE grun_vf32 grun_vscale_(grun_vf32 x, grun_vf32 n)
{
#if defined(GRUN_BUILD_AVX512)
    return _mm512_scalef_ps(x, n);
#else
    /* In two halves, since 2^n may be no normal float although the product is. The shifts drop the
     * rounder's own bits. */
    grun_vu32 biased = (grun_vu32)(n + (GRUN_ROUNDER_ + 2 * 127)), half = biased >> 1;
    return x * (grun_vf32)(half << 23) * (grun_vf32)((biased - half) << 23);
#endif
}

/* Splits x into n * ln 2 + the result, for |x| < 170. */
GRUN_INLINE grun_vf32 grun_vexp_reduce_(grun_vf32 x, grun_vf32 *n)
{
    *n = grun_vfma(x, grun_vsplat((float)M_LOG2E), grun_vsplat(GRUN_ROUNDER_)) - GRUN_ROUNDER_;
    /* ln 2 in two parts, the first short enough that its product with n is exact. */
    grun_vf32 r = grun_vfma(*n, grun_vsplat(-0x1.62e4p-1F), x);
    return grun_vfma(*n, grun_vsplat((float)(0x1.62e4p-1 - M_LN2)), r);
}

/* Of (e^r - 1 - r) / r^2, for such a result. */
#define GRUN_EXP_CURVE_ 0.00138825248F, 0.00836656243F, 0.0416672006F, 0.166665435F, 0.49999997F

/* Splits e^x into 2^n * (1 + the result). */
GRUN_INLINE grun_vf32 grun_vexp_split_(grun_vf32 x, grun_vf32 *n)
{
    grun_vf32 r = grun_vexp_reduce_(x, n);
    return grun_vfma(GRUN_VPOLYNOMIAL(r, GRUN_EXP_CURVE_), r * r, r);
}

/* For x from -105 to 89, or NaN. */
GRUN_INLINE grun_vf32 grun_vexp_in_range(grun_vf32 x)
{
    grun_vf32 n, rest = grun_vexp_split_(x, &n);
    return grun_vscale_(rest + 1, n);
}

GRUN_INLINE grun_vf32 grun_vexp(grun_vf32 x)
{
    return grun_vexp_in_range(grun_vclamp(x, -105, 89));
}

GRUN_INLINE grun_vf32 grun_vexpm1(grun_vf32 x)
{
    grun_vf32 n, rest = grun_vexp_split_(grun_vclamp(x, -18, 89), &n);
    grun_vf32 one = grun_vscale_(grun_vsplat(1), -grun_vat_most(n, grun_vsplat(64)));
    return grun_vwith_sign(grun_vabs(grun_vscale_(rest + (1 - one), n)), x);
}

/* scale * sigmoid(x). Where the sigmoid is below FLT_MIN, it may be taken for 0. */
GRUN_INLINE grun_vf32 grun_vgate(grun_vf32 scale, grun_vf32 x)
{
    /* From 18 on the sigmoid is 1. So n is at least -26, and at 128 the power is infinite. */
    grun_vf32 n, r = grun_vexp_reduce_(-grun_vclamp(x, -89, 18), &n);
    grun_vf32 power = (grun_vf32)((grun_vu32)(n + (GRUN_ROUNDER_ + 127)) << 23);
    return scale / grun_vfma(GRUN_VPOLYNOMIAL(r, GRUN_EXP_CURVE_, 1, 1), power, grun_vsplat(1));
}

GRUN_INLINE grun_vf32 grun_vsigmoid(grun_vf32 x)
{
    return grun_vgate(grun_vsplat(1), x);
}

GRUN_INLINE grun_vf32 grun_vtanh(grun_vf32 x)
{
    /* With m = e^2x - 1, tanh x = m / (m + 2), and nothing cancels. */
    grun_vf32 n, rest = grun_vexp_split_(grun_vat_most(2 * grun_vabs(x), grun_vsplat(20)), &n);
    grun_vf32 power = grun_vscale_(grun_vsplat(1), n), m = grun_vfma(rest, power, power - 1);
    return grun_vwith_sign(m / (m + 2), x);
}

GRUN_INLINE grun_vf32 grun_verf(grun_vf32 x)
{
    grun_vf32 size = grun_vat_most(grun_vabs(x), grun_vsplat(4));
    grun_vf32 excess =
        GRUN_VPOLYNOMIAL(size * size, 7.85377415e-05F, -0.000801016926F, 0.00518832495F,
                         -0.026853811F, 0.112835854F, -0.37612626F, 0.128379166F);
    grun_vf32 log_erfc =
        GRUN_VPOLYNOMIAL(size - 1, 0.000133159832F, -0.00160283851F, 0.00956705306F, -0.0413041338F,
                         -0.843167126F, -2.63896275F, -1.84960556F);
    grun_vf32 near = grun_vfma(excess, size, size), far = 1 - grun_vexp_in_range(log_erfc);
    return grun_vwith_sign(grun_vselect(size < 1, near, far), x);
}

/* e^(-x^2) times a curve in 1 / (|x| + 3). Doubles give the curve, and what the square has lost. */
GRUN_INLINE grun_vf32 grun_verfc(grun_vf32 x)
{
    typedef double doubles __attribute__((vector_size(8 * GRUN_LANES)));
    static const double curve[] = { 3267.17355267172,  -5709.06302438494, 3482.62457671662,
                                    -950.526726356222, 290.189395708849,  0.243761772961831,
                                    15.4817433775435,  4.63431534767143,  1.69794256047872,
                                    0.564111206977944 };
    grun_vf32 size = grun_vat_most(grun_vabs(x), grun_vsplat(10.5F)), square = size * size;
    doubles wide = __builtin_convertvector(size, doubles), t = 1 / (wide + 3), sum = curve[0] * t;
    GRUN_UNROLLED (i, GRUN_COUNT(curve) - 1)
        sum = (sum + curve[i + 1]) * t;
    sum *= 1 - (wide * wide - __builtin_convertvector(square, doubles));
    grun_vf32 tail = grun_vexp(-square) * __builtin_convertvector(sum, grun_vf32);
    return grun_vselect(x < 0, 2 - tail, tail);
}

/* To an integer; grun_vround() takes ties to even. */
#if defined(GRUN_BUILD_AVX512)
#define GRUN_VROUND_(x, mode, scalar) _mm512_roundscale_ps(x, _MM_FROUND_##mode)
#elif defined(GRUN_BUILD_AVX2)
#define GRUN_VROUND_(x, mode, scalar) _mm256_round_ps(x, _MM_FROUND_##mode)
#else
#define GRUN_VROUND_(x, mode, scalar)                                  \
    (grun_vf32)                                                        \
    {                                                                  \
        scalar((x)[0]), scalar((x)[1]), scalar((x)[2]), scalar((x)[3]) \
    }
#endif

GRUN_INLINE grun_vf32 grun_vfloor(grun_vf32 x)
{
    return GRUN_VROUND_(x, FLOOR, floorf);
}

GRUN_INLINE grun_vf32 grun_vceil(grun_vf32 x)
{
    return GRUN_VROUND_(x, CEIL, ceilf);
}

GRUN_INLINE grun_vf32 grun_vround(grun_vf32 x)
{
    return GRUN_VROUND_(x, NINT, rintf);
}

/* Between floats and the bits of float16, as in common/half.h. */
GRUN_INLINE grun_vf32 grun_vload_f16(const uint16_t *from, size_t n)
{
#if defined(GRUN_BUILD_AVX512)
    return _mm512_cvtph_ps(_mm256_maskz_loadu_epi16((__mmask16)((1U << n) - 1), from));
#else
    uint16_t halves[GRUN_LANES] = { 0 };
    memcpy(halves, from, 2 * n);
#if defined(GRUN_BUILD_AVX2)
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)halves));
#elif defined(GRUN_BUILD_NEON)
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(halves)));
#else
    return (grun_vf32){ grun_f16_to_f32(halves[0]), grun_f16_to_f32(halves[1]),
                        grun_f16_to_f32(halves[2]), grun_f16_to_f32(halves[3]) };
#endif
#endif
}

GRUN_INLINE void grun_vstore_f16(uint16_t *to, grun_vf32 x, size_t n)
{
#if defined(GRUN_BUILD_AVX512)
    _mm256_mask_storeu_epi16(to, (__mmask16)((1U << n) - 1), _mm512_cvtps_ph(x, _MM_FROUND_NINT));
#elif defined(GRUN_BUILD_AVX2)
    __m128i halves = _mm256_cvtps_ph(x, _MM_FROUND_NINT);
    memcpy(to, &halves, 2 * n);
#elif defined(GRUN_BUILD_NEON)
    float16x4_t halves = vcvt_f16_f32(x);
    memcpy(to, &halves, 2 * n);
#else
    for (size_t i = 0; i < n; i++)
        to[i] = grun_f32_to_f16(x[i]);
#endif
}
