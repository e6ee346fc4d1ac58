/* Folding many vectors at once, which takes a quarter of the shuffles of folding each. */
#pragma once

#include "kernels/simd/vector.h"

/* Lanes are in groups of `count`, a power of two. Lane i of each group of the result combines that
 * group of x[i]. Overwrites `x`. */
GRUN_INLINE grun_vf32 grun_vfold_groups(grun_vf32 *x, int count,
                                        grun_vf32 (*combine)(grun_vf32, grun_vf32))
{
#pragma GCC unroll 4
    for (int distance = count / 2; distance > 0; distance /= 2) {
        grun_vi32 lower = (grun_vlanes() & distance) == 0, partners = grun_vlanes() ^ distance;
#pragma GCC unroll 8
        for (int i = 0; i < distance; i++) {
            grun_vf32 a = x[i], b = x[i + distance];
            x[i] = combine(grun_vselect(lower, a, grun_vpermute(b, partners)),
                           grun_vselect(lower, grun_vpermute(a, partners), b));
        }
    }
    return x[0];
}

/* Lane i of the result combines all the lanes of x[i], in the order that grun_vfold() does.
 * Overwrites `x`. */
GRUN_INLINE grun_vf32 grun_vfold_each(grun_vf32 x[GRUN_LANES],
                                      grun_vf32 (*combine)(grun_vf32, grun_vf32))
{
    return grun_vfold_groups(x, GRUN_LANES, combine);
}

/* The same `count` floats in each group of that many lanes: 1, 2, 4 or all. */
GRUN_INLINE grun_vf32 grun_vload_repeated(const float *from, size_t count)
{
    if (count == 1)
        return grun_vsplat(*from);
    if (count == GRUN_LANES)
        return grun_vload(from);
    if (count == 2) {
        typedef uint64_t pairs __attribute__((vector_size(4 * GRUN_LANES)));
        uint64_t pair;
        memcpy(&pair, from, sizeof pair);
        return (grun_vf32)((pairs){ 0 } + pair);
    }
#if defined(GRUN_BUILD_AVX512)
    return _mm512_broadcast_f32x4(_mm_loadu_ps(from));
#elif defined(GRUN_BUILD_AVX2)
    return _mm256_broadcast_ps((const void *)from);
#else
    return grun_vload(from);
#endif
}
