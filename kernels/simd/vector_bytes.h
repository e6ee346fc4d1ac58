/* Vectors of bytes: the steps of an exact product, conversions, and tables. */
#pragma once

#include "kernels/simd/vector_math.h"

/* GRUN_X86_() names an intrinsic at this build's width. The dot product's would need a build of its
 * own, so that is assembly, for use where grun_isa_dots_bytes(). Packing and unpacking stay within
 * each 16 bytes, so words are dealt out to those beforehand, or collected afterwards. */
#if defined(GRUN_BUILD_AVX512)
#define GRUN_X86_(name) _mm512_##name
#define GRUN_VDOT_ "vpdpbusd"
#define GRUN_VDEALT_                                         \
    {                                                        \
        0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15 \
    }
#define GRUN_VUNDEALT_ GRUN_VDEALT_
typedef __m512i grun_vx86_;
#elif defined(GRUN_BUILD_AVX2)
#define GRUN_X86_(name) _mm256_##name
#define GRUN_VDOT_ "%{vex%} vpdpbusd"
#define GRUN_VDEALT_           \
    {                          \
        0, 2, 4, 6, 1, 3, 5, 7 \
    }
#define GRUN_VUNDEALT_         \
    {                          \
        0, 4, 1, 5, 2, 6, 3, 7 \
    }
typedef __m256i grun_vx86_;
#endif

#if defined(GRUN_VDOT_)
#define GRUN_VDOT_MAY_BE_NATIVE 1
#else
#define GRUN_VDOT_MAY_BE_NATIVE 0
#endif

/* Whether some of a vector's bytes are as cheap to load or store as all. */
#if defined(GRUN_BUILD_AVX512)
#define GRUN_MASKS_BYTES 1
#else
#define GRUN_MASKS_BYTES 0
#endif

typedef uint8_t grun_vu8 __attribute__((vector_size(4 * GRUN_LANES)));
typedef uint16_t grun_vu16_ __attribute__((vector_size(4 * GRUN_LANES)));
typedef int16_t grun_vi16_ __attribute__((vector_size(4 * GRUN_LANES)));

GRUN_INLINE grun_vu32 grun_vload_words(const void *from)
{
    grun_vu32 x;
    memcpy(&x, from, sizeof x);
    return x;
}

GRUN_INLINE void grun_vstore_words(void *to, grun_vu32 x)
{
    memcpy(to, &x, sizeof x);
}

/* The first `n` bytes of a vector, which are fewer than all. The others load as zero. */
GRUN_INLINE grun_vu8 grun_vload_few(const uint8_t *from, size_t n)
{
#if defined(GRUN_BUILD_AVX512)
    return (grun_vu8)_mm512_maskz_loadu_epi8(((uint64_t)1 << n) - 1, from);
#else
    grun_vu8 x = { 0 };
    memcpy(&x, from, n);
    return x;
#endif
}

/* Stores the first `n` bytes, which end in that quarter of the vector, counting from 1. */
GRUN_INLINE void grun_vstore_quarters(uint8_t *to, grun_vu8 x, size_t quarters, size_t n)
{
#if defined(GRUN_BUILD_AVX512)
    uint64_t mask = UINT64_MAX >> (64 - n);
    if (quarters > 2)
        _mm512_mask_storeu_epi8(to, mask, (__m512i)x);
    else if (quarters > 1)
        _mm256_mask_storeu_epi8(to, (__mmask32)mask, _mm512_castsi512_si256((__m512i)x));
    else
        _mm_mask_storeu_epi8(to, (__mmask16)mask, _mm512_castsi512_si128((__m512i)x));
#else
    if (n == quarters * GRUN_LANES) {
        memcpy(to, &x, quarters * GRUN_LANES);
    } else {
        grun_vu8 spilled = x;
        memcpy(to, &spilled, n);
    }
#endif
}

/* ---- Products. Sums wrap. */

/* The odd bytes of each lane, as a pair of int16. */
GRUN_INLINE grun_vu32 grun_vodd_bytes(grun_vu32 x)
{
    return (grun_vu32)((grun_vi16_)x >> 8);
}

/* Adds to each lane the products of its two halves, which hold unsigned bytes in `a` and signed
 * ones in `b`. */
GRUN_INLINE grun_vu32 grun_vdot_pairs(grun_vu32 sums, grun_vu32 a, grun_vu32 b)
{
#if defined(GRUN_X86_)
    grun_vu32 products; /* a compiler would regroup the sums, and run out of registers */
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+v"(sums), "=&v"(products)
            : "v"(a), "v"(b));
    return sums;
#else
    grun_vu32 products = (grun_vu32)((grun_vu16_)a * (grun_vu16_)b);
    return sums + (grun_vu32)(((grun_vi32)(products << 16) >> 16) + ((grun_vi32)products >> 16));
#endif
}

/* Likewise of its four bytes. `native` must be a constant. */
GRUN_INLINE grun_vu32 grun_vdot(grun_vu32 sums, grun_vu32 a, grun_vu32 b, bool native)
{
#if defined(GRUN_VDOT_)
    if (native) {
        __asm__(GRUN_VDOT_ " %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
        return sums;
    }
#endif
    (void)native;
    sums = grun_vdot_pairs(sums, a & 0xff00ff, grun_vodd_bytes(b << 8));
    return grun_vdot_pairs(sums, (grun_vu32)((grun_vu16_)a >> 8), grun_vodd_bytes(b));
}

/* Lanes whose total is that of the bytes. */
GRUN_INLINE grun_vu32 grun_vsum_bytes(grun_vu8 x)
{
#if defined(GRUN_X86_)
    return (grun_vu32)GRUN_X86_(sad_epu8)((grun_vx86_)x, (grun_vx86_){ 0 });
#else
    grun_vu32 pairs = (grun_vu32)(((grun_vu16_)x & UINT8_MAX) + ((grun_vu16_)x >> 8));
    return (pairs & UINT16_MAX) + (pairs >> 16);
#endif
}

GRUN_INLINE uint32_t grun_vsum_words(grun_vu32 x)
{
#pragma GCC unroll 4
    for (int distance = GRUN_LANES / 2; distance > 0; distance /= 2)
        x += (grun_vu32)grun_vpermute((grun_vf32)x, grun_vlanes() ^ distance);
    return x[0];
}

/* For a sum that leaves its loop. Otherwise GCC keeps it there twice, once for each signedness. */
GRUN_INLINE grun_vu32 grun_vsettled(grun_vu32 sum)
{
#if defined(GRUN_X86_)
    __asm__("" : "+v"(sum));
#endif
    return sum;
}

/* ---- Conversions */

/* The lanes of two vectors of unsigned integers that have these numbers. */
#if defined(__clang__)
#define GRUN_VPICK_(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define GRUN_VPICK_(a, b, ...) __builtin_shuffle(a, b, (typeof(a)){ __VA_ARGS__ })
#endif

/* Byte k of lane i, counting on through the four results, is byte i of x[k]. */
GRUN_INLINE void grun_vinterleave(grun_vu32 quads[4], const grun_vu8 x[4])
{
#if defined(GRUN_X86_)
    const grun_vi32 order = GRUN_VDEALT_;
    grun_vx86_ in[4];
    for (size_t k = 0; k < 4; k++)
        in[k] = (grun_vx86_)grun_vpermute((grun_vf32)x[k], order);
    grun_vx86_ pairs[2][2] = {
        { GRUN_X86_(unpacklo_epi8)(in[0], in[1]), GRUN_X86_(unpacklo_epi8)(in[2], in[3]) },
        { GRUN_X86_(unpackhi_epi8)(in[0], in[1]), GRUN_X86_(unpackhi_epi8)(in[2], in[3]) },
    };
    for (size_t i = 0; i < 2; i++) {
        quads[2 * i] = (grun_vu32)GRUN_X86_(unpacklo_epi16)(pairs[i][0], pairs[i][1]);
        quads[2 * i + 1] = (grun_vu32)GRUN_X86_(unpackhi_epi16)(pairs[i][0], pairs[i][1]);
    }
#else
    grun_vu16_ pairs[2][2];
    for (size_t k = 0; k < 2; k++) {
        pairs[0][k] = (grun_vu16_)GRUN_VPICK_(x[2 * k], x[2 * k + 1], 0, 16, 1, 17, 2, 18, 3, 19, 4,
                                              20, 5, 21, 6, 22, 7, 23);
        pairs[1][k] = (grun_vu16_)GRUN_VPICK_(x[2 * k], x[2 * k + 1], 8, 24, 9, 25, 10, 26, 11, 27,
                                              12, 28, 13, 29, 14, 30, 15, 31);
    }
    for (size_t i = 0; i < 2; i++) {
        quads[2 * i] = (grun_vu32)GRUN_VPICK_(pairs[i][0], pairs[i][1], 0, 8, 1, 9, 2, 10, 3, 11);
        quads[2 * i + 1] =
            (grun_vu32)GRUN_VPICK_(pairs[i][0], pairs[i][1], 4, 12, 5, 13, 6, 14, 7, 15);
    }
#endif
}

/* For numbers below 2^22. */
GRUN_INLINE grun_vf32 grun_vround_small(grun_vf32 x)
{
#if defined(GRUN_BUILD_PORTABLE)
    return x + GRUN_ROUNDER_ - GRUN_ROUNDER_;
#else
    return grun_vround(x);
#endif
}

/* Whole bounds that are at most 255 apart, and a number to add after them. */
typedef struct grun_vrange {
    grun_vi16_ low;
    grun_vu8 span, first;
} grun_vrange;

GRUN_INLINE grun_vrange grun_vrange_of(int low, int high, int zero)
{
    return (grun_vrange){ (grun_vi16_){ 0 } + (int16_t)low, (grun_vu8){ 0 } + (uint8_t)(high - low),
                          (grun_vu8){ 0 } + (uint8_t)(low + zero) };
}

/* Rounds up to four vectors, whose lanes are below 2^31, and gives the bytes that a range makes of
 * them. */
GRUN_INLINE grun_vu8 grun_vnarrow(const grun_vf32 *x, size_t vectors, const grun_vrange *range)
{
#if defined(GRUN_X86_)
    grun_vx86_ halves[2];
    for (size_t i = 0; i < 2; i++)
        halves[i] = GRUN_X86_(subs_epi16)(
            GRUN_X86_(packs_epi32)(GRUN_X86_(cvtps_epi32)(x[2 * i % vectors]),
                                   GRUN_X86_(cvtps_epi32)(x[(2 * i + 1) % vectors])),
            (grun_vx86_)range->low);
    grun_vx86_ bytes = GRUN_X86_(min_epu8)(GRUN_X86_(packus_epi16)(halves[0], halves[vectors > 2]),
                                           (grun_vx86_)range->span);
    const grun_vi32 order = GRUN_VUNDEALT_;
    return (grun_vu8)grun_vpermute((grun_vf32)bytes, order) + range->first;
#else
    grun_vu16_ words[4] = { 0 }, halves[2];
    float low = range->low[0], high = low + (float)range->span[0];
    for (size_t v = 0; v < vectors; v++)
        words[v] = (grun_vu16_)(grun_vclamp(x[v], low, high) + GRUN_ROUNDER_);
    for (size_t i = 0; i < 2; i++)
        halves[i] = GRUN_VPICK_(words[2 * i], words[2 * i + 1], 0, 2, 4, 6, 8, 10, 12, 14);
    grun_vu8 bytes = GRUN_VPICK_((grun_vu8)halves[0], (grun_vu8)halves[1], 0, 2, 4, 6, 8, 10, 12,
                                 14, 16, 18, 20, 22, 24, 26, 28, 30);
    return bytes + (uint8_t)(range->first[0] - range->low[0]);
#endif
}

/* A byte for every lane. */
GRUN_INLINE grun_vu32 grun_vload_bytes(const uint8_t *from)
{
#if defined(GRUN_BUILD_AVX512)
    return (grun_vu32)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)from));
#else
    return grun_vload_u8(from, GRUN_LANES);
#endif
}

/* The same for the first `n` lanes, where that is seldom fewer than all. */
GRUN_INLINE grun_vu32 grun_vload_some_bytes(const uint8_t *from, size_t n)
{
#if !defined(GRUN_BUILD_AVX512)
    if (n == GRUN_LANES)
        return grun_vload_bytes(from);
#endif
    return grun_vload_u8(from, n);
}

/* ---- Tables */

GRUN_INLINE bool grun_vlook_up_is_native(void)
{
#if defined(GRUN_BUILD_AVX512)
    return __builtin_cpu_supports("avx512vbmi");
#else
    return false;
#endif
}

/* The entries of a table of 256 bytes. `native` must be a constant. */
GRUN_INLINE grun_vu8 grun_vlook_up(const uint8_t *table, grun_vu8 places, bool native)
{
    grun_vu8 found = { 0 };
    (void)native;
#if defined(GRUN_BUILD_AVX512)
    if (native) {
        __m512i halves[2] = { _mm512_loadu_si512(table), _mm512_loadu_si512(table + 128) };
        for (size_t i = 0; i < 2; i++)
            __asm__("vpermt2b %2, %1, %0"
                    : "+v"(halves[i])
                    : "v"(places), "v"(_mm512_loadu_si512(table + 128 * i + 64)));
        return (grun_vu8)_mm512_mask_blend_epi8(_mm512_movepi8_mask((__m512i)places), halves[0],
                                                halves[1]);
    }
#endif
#if defined(GRUN_BUILD_AVX512) || defined(GRUN_BUILD_AVX2)
    /* A shuffle reads sixteen entries, and gives 0 for a place whose highest bit is set. */
    for (size_t first = 0; first <= UINT8_MAX; first += 16, places -= 16) {
        __m128i some = _mm_loadu_si128((const __m128i *)(table + first));
#if defined(GRUN_BUILD_AVX512)
        found |= (grun_vu8)_mm512_shuffle_epi8(
            _mm512_broadcast_i32x4(some),
            _mm512_adds_epu8((__m512i)places, _mm512_set1_epi8(0x70)));
#else
        found |= (grun_vu8)_mm256_shuffle_epi8(
            _mm256_broadcastsi128_si256(some),
            _mm256_adds_epu8((__m256i)places, _mm256_set1_epi8(0x70)));
#endif
    }
#else
    for (size_t i = 0; i < sizeof found; i++)
        found[i] = table[places[i]];
#endif
    return found;
}
