/* Folding many vectors at once, which takes a quarter of the shuffles of folding each. */
#pragma once

#include "kernels/simd/vector.h"

/* Lane i of the result combines all the lanes of x[i], in the order that grun_vfold() does.
 * Overwrites `x`. */
GRUN_INLINE grun_vf32 grun_vfold_each(grun_vf32 x[GRUN_LANES],
                                      grun_vf32 (*combine)(grun_vf32, grun_vf32))
{
#pragma GCC unroll 4
    for (int distance = GRUN_LANES / 2; distance > 0; distance /= 2) {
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
