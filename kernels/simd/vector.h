/* The vector type that all SIMD code is written against. C's operators work on it lane by lane, and
 * a comparison gives a grun_vi32 of all ones or zeros. Intrinsics stay in the vector headers. */
#pragma once

#include <string.h>

#include "kernels/simd/isa.h"

#if defined(GRUN_BUILD_AVX512)
#include <immintrin.h>
#define GRUN_LANES 16
#define GRUN_REGISTERS 32
#elif defined(GRUN_BUILD_AVX2)
#include <immintrin.h>
#define GRUN_LANES 8
#define GRUN_REGISTERS 16
#elif defined(GRUN_BUILD_NEON)
#include <arm_neon.h>
#define GRUN_LANES 4
#define GRUN_REGISTERS 32
#else
#define GRUN_LANES 4
#define GRUN_REGISTERS 16
#endif

#define GRUN_INLINE static inline __attribute__((always_inline))

/* A loop that disappears, so that the arrays it indexes can live in registers. The sanitizers keep
 * them in memory anyway, and take minutes to instrument every copy of the body. */
#if defined(__SANITIZE_ADDRESS__)
#define GRUN_UNROLLED(i, count) for (size_t i = 0; i < (count); i++)
#else
#define GRUN_UNROLLED(i, count) _Pragma("GCC unroll 32") for (size_t i = 0; i < (count); i++)
#endif

typedef float grun_vf32 __attribute__((vector_size(4 * GRUN_LANES)));
typedef int32_t grun_vi32 __attribute__((vector_size(4 * GRUN_LANES)));
typedef uint32_t grun_vu32 __attribute__((vector_size(4 * GRUN_LANES)));

GRUN_INLINE grun_vf32 grun_vsplat(float x)
{
    return x - (grun_vf32){ 0 }; /* subtracting keeps the sign of a zero */
}

/* Loads and stores need no alignment. */
GRUN_INLINE grun_vf32 grun_vload(const float *from)
{
    typedef float unaligned __attribute__((vector_size(4 * GRUN_LANES), aligned(4)));
    return *(const unaligned *)from;
}

GRUN_INLINE void grun_vstore(float *to, grun_vf32 x)
{
    typedef float unaligned __attribute__((vector_size(4 * GRUN_LANES), aligned(4)));
    *(unaligned *)to = x;
}

/* 0, 1, 2... */
GRUN_INLINE grun_vi32 grun_vlanes(void)
{
    static const int32_t numbers[] = { 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15 };
    grun_vi32 lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes;
}

/* A comparison that holds in the first `n` lanes. */
GRUN_INLINE grun_vi32 grun_vfirst(size_t n)
{
    return grun_vlanes() < (int32_t)n;
}

/* The first `n` <= GRUN_LANES lanes. The others load as zero, and their memory is not touched. */
GRUN_INLINE grun_vf32 grun_vload_part(const float *from, size_t n)
{
#if defined(GRUN_BUILD_AVX512)
    return _mm512_maskz_loadu_ps((__mmask16)((1U << n) - 1), from);
#elif defined(GRUN_BUILD_AVX2)
    return _mm256_maskload_ps(from, (__m256i)grun_vfirst(n));
#else
    return (grun_vf32){ n > 0 ? from[0] : 0, n > 1 ? from[1] : 0, n > 2 ? from[2] : 0,
                        n > 3 ? from[3] : 0 };
#endif
}

GRUN_INLINE void grun_vstore_part(float *to, grun_vf32 x, size_t n)
{
#if defined(GRUN_BUILD_AVX512)
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << n) - 1), x);
#elif defined(GRUN_BUILD_AVX2)
    _mm256_maskstore_ps(to, (__m256i)grun_vfirst(n), x);
#else
    for (size_t i = 0; i < GRUN_LANES; i++)
        if (i < n)
            to[i] = x[i];
#endif
}

/* Runs a statement for each vector of `count` elements, with `i` its first and `lanes` their
 * number. That is a constant in all but the tail, so the two functions below cost no branch. */
#define GRUN_EACH_VECTOR(i, lanes, count, ...)              \
    do {                                                    \
        const size_t count_ = (count);                      \
        size_t i = 0;                                       \
        for (; i + GRUN_LANES <= count_; i += GRUN_LANES) { \
            const size_t lanes = GRUN_LANES;                \
            __VA_ARGS__;                                    \
        }                                                   \
        if (i < count_) {                                   \
            const size_t lanes = count_ % GRUN_LANES;       \
            __VA_ARGS__;                                    \
        }                                                   \
    } while (0)

GRUN_INLINE grun_vf32 grun_vload_some(const float *from, size_t lanes)
{
    return lanes == GRUN_LANES ? grun_vload(from) : grun_vload_part(from, lanes);
}

GRUN_INLINE void grun_vstore_some(float *to, grun_vf32 x, size_t lanes)
{
    if (lanes == GRUN_LANES)
        grun_vstore(to, x);
    else
        grun_vstore_part(to, x, lanes);
}

/* The same, where `lanes` is all that is left of a row, and may be more than a vector. */
GRUN_INLINE grun_vf32 grun_vload_upto(const float *from, size_t lanes)
{
    return lanes >= GRUN_LANES ? grun_vload(from) : grun_vload_part(from, lanes);
}

GRUN_INLINE void grun_vstore_upto(float *to, grun_vf32 x, size_t lanes)
{
    if (lanes >= GRUN_LANES)
        grun_vstore(to, x);
    else
        grun_vstore_part(to, x, lanes);
}

/* a * b + c, rounded once where the CPU can. */
GRUN_INLINE grun_vf32 grun_vfma(grun_vf32 a, grun_vf32 b, grun_vf32 c)
{
#if defined(GRUN_BUILD_AVX512)
    return _mm512_fmadd_ps(a, b, c);
#elif defined(GRUN_BUILD_AVX2)
    return _mm256_fmadd_ps(a, b, c);
#elif defined(GRUN_BUILD_NEON)
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

GRUN_INLINE grun_vf32 grun_vselect(grun_vi32 mask, grun_vf32 yes, grun_vf32 no)
{
    return (grun_vf32)((mask & (grun_vi32)yes) | (~mask & (grun_vi32)no));
}

GRUN_INLINE grun_vf32 grun_vabs(grun_vf32 x)
{
    return (grun_vf32)((grun_vi32)x & INT32_MAX);
}

GRUN_INLINE grun_vi32 grun_visnan(grun_vf32 x)
{
    return x != x; /* NOLINT(misc-redundant-expression) */
}

/* `x`, raised or lowered to a bound that is not NaN. A NaN in `x` stays. */
GRUN_INLINE grun_vf32 grun_vat_least(grun_vf32 x, grun_vf32 bound)
{
#if defined(GRUN_BUILD_AVX512)
    return _mm512_max_ps(bound, x);
#elif defined(GRUN_BUILD_AVX2)
    return _mm256_max_ps(bound, x);
#else
    return grun_vselect(x < bound, bound, x);
#endif
}

GRUN_INLINE grun_vf32 grun_vat_most(grun_vf32 x, grun_vf32 bound)
{
#if defined(GRUN_BUILD_AVX512)
    return _mm512_min_ps(bound, x);
#elif defined(GRUN_BUILD_AVX2)
    return _mm256_min_ps(bound, x);
#else
    return grun_vselect(x > bound, bound, x);
#endif
}

/* The larger or smaller of two values, or NaN if either is. */
GRUN_INLINE grun_vf32 grun_vmax(grun_vf32 a, grun_vf32 b)
{
    return grun_vselect(grun_visnan(b), b, grun_vat_least(a, b));
}

GRUN_INLINE grun_vf32 grun_vmin(grun_vf32 a, grun_vf32 b)
{
    return grun_vselect(grun_visnan(b), b, grun_vat_most(a, b));
}

/* `size`, which must have no sign, with the sign of `sign`. */
GRUN_INLINE grun_vf32 grun_vwith_sign(grun_vf32 size, grun_vf32 sign)
{
    return (grun_vf32)((grun_vi32)size | ((grun_vi32)sign & INT32_MIN));
}

/* Lane i is lane `from[i]` of `x`. */
GRUN_INLINE grun_vf32 grun_vpermute(grun_vf32 x, grun_vi32 from)
{
#if defined(__clang__)
    grun_vf32 moved = x;
    for (int lane = 0; lane < GRUN_LANES; lane++)
        moved[lane] = x[from[lane]];
    return moved;
#else
    return __builtin_shuffle(x, from);
#endif
}

/* For the folds, which take a function. */
GRUN_INLINE grun_vf32 grun_vadd(grun_vf32 a, grun_vf32 b)
{
    return a + b;
}

/* Combines all the lanes of `x`, in pairs. */
GRUN_INLINE float grun_vfold(grun_vf32 x, grun_vf32 (*combine)(grun_vf32, grun_vf32))
{
#pragma GCC unroll 4
    for (int distance = GRUN_LANES / 2; distance > 0; distance /= 2)
        x = combine(x, grun_vpermute(x, grun_vlanes() ^ distance));
    return x[0];
}

/* Whether any lane of a comparison holds. */
GRUN_INLINE bool grun_vany(grun_vi32 mask)
{
#if defined(GRUN_BUILD_AVX512)
    return _mm512_movepi32_mask((__m512i)mask);
#elif defined(GRUN_BUILD_AVX2)
    return _mm256_movemask_ps((__m256)mask);
#else
    return mask[0] | mask[1] | mask[2] | mask[3];
#endif
}

/* The first `n` <= GRUN_LANES lanes, to and from narrower unsigned integers, which they must fit.
 */
GRUN_INLINE grun_vu32 grun_vload_u8(const uint8_t *from, size_t n)
{
#if defined(GRUN_BUILD_AVX512)
    return (grun_vu32)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8((__mmask16)((1U << n) - 1), from));
#elif defined(GRUN_BUILD_AVX2)
    int64_t bytes = 0;
    memcpy(&bytes, from, n);
    return (grun_vu32)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bytes));
#else
    uint8_t __attribute__((vector_size(GRUN_LANES))) narrow = { 0 };
    memcpy(&narrow, from, n);
    return __builtin_convertvector(narrow, grun_vu32);
#endif
}

GRUN_INLINE grun_vu32 grun_vload_u16(const uint16_t *from, size_t n)
{
#if defined(GRUN_BUILD_AVX512)
    return (grun_vu32)_mm512_cvtepu16_epi32(
        _mm256_maskz_loadu_epi16((__mmask16)((1U << n) - 1), from));
#else
    uint16_t __attribute__((vector_size(2 * GRUN_LANES))) narrow = { 0 };
    memcpy(&narrow, from, 2 * n);
#if defined(GRUN_BUILD_AVX2)
    return (grun_vu32)_mm256_cvtepu16_epi32((__m128i)narrow);
#else
    return __builtin_convertvector(narrow, grun_vu32);
#endif
#endif
}

#if defined(GRUN_BUILD_AVX2)
GRUN_INLINE __m128i grun_vnarrow_(grun_vu32 x)
{
    return _mm_packus_epi32(_mm256_castsi256_si128((__m256i)x),
                            _mm256_extracti128_si256((__m256i)x, 1));
}
#endif

GRUN_INLINE void grun_vstore_u8(uint8_t *to, grun_vu32 x, size_t n)
{
#if defined(GRUN_BUILD_AVX512)
    _mm_mask_storeu_epi8(to, (__mmask16)((1U << n) - 1), _mm512_cvtepi32_epi8((__m512i)x));
#elif defined(GRUN_BUILD_AVX2)
    __m128i narrow = _mm_packus_epi16(grun_vnarrow_(x), _mm_setzero_si128());
    memcpy(to, &narrow, n);
#else
    uint8_t __attribute__((vector_size(GRUN_LANES))) narrow =
        __builtin_convertvector(x, typeof(narrow));
    memcpy(to, &narrow, n);
#endif
}

GRUN_INLINE void grun_vstore_u16(uint16_t *to, grun_vu32 x, size_t n)
{
#if defined(GRUN_BUILD_AVX512)
    _mm256_mask_storeu_epi16(to, (__mmask16)((1U << n) - 1), _mm512_cvtepi32_epi16((__m512i)x));
#elif defined(GRUN_BUILD_AVX2)
    __m128i narrow = grun_vnarrow_(x);
    memcpy(to, &narrow, 2 * n);
#else
    uint16_t __attribute__((vector_size(2 * GRUN_LANES))) narrow =
        __builtin_convertvector(x, typeof(narrow));
    memcpy(to, &narrow, 2 * n);
#endif
}
