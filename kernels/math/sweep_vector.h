/* What the float32 loops along an axis share. A row, whose elements are adjacent, is spread over
 * the lanes of a vector. Columns have a lane each. */
#pragma once

#include "kernels/math/sweep.h"
#include "kernels/simd/vector.h"

#define GRUN_FOLD_CHAINS 4  /* independent chains, to cover the latency of one */
#define GRUN_ROWS_AT_ONCE 8 /* of columns, between visits to the running results */

/* In softmax_vector.c. */
grun_line_loop GRUN_SIMD(grun_softmax_lines);

typedef grun_vf32 grun_combiner(grun_vf32 a, grun_vf32 b);

GRUN_INLINE grun_vf32 grun_vload_padded(const float *from, size_t lanes, float padding)
{
    return grun_vselect(grun_vfirst(lanes), grun_vload_part(from, lanes), grun_vsplat(padding));
}

static inline grun_vf32 grun_vitself(grun_vf32 x)
{
    return x;
}

typedef struct grun_reduction {
    grun_combiner *combine;
    float identity;
    grun_vf32 (*term)(grun_vf32 x); /* keeps the identity */
} grun_reduction;

GRUN_INLINE grun_vf32 grun_reduction_take(grun_reduction by, grun_vf32 total, grun_vf32 x)
{
    return by.combine(total, by.term(x));
}

/* Leaves a part of the result in each lane. */
GRUN_INLINE grun_vf32 grun_fold_to_lanes(const float *from, size_t length, grun_reduction by)
{
    grun_vf32 total = grun_vsplat(by.identity);
    size_t i = 0;
    if (length >= GRUN_FOLD_CHAINS * GRUN_LANES) {
        grun_vf32 chains[GRUN_FOLD_CHAINS] = { total, total, total, total };
        for (; i + GRUN_FOLD_CHAINS * GRUN_LANES <= length; i += GRUN_FOLD_CHAINS * GRUN_LANES)
            for (size_t k = 0; k < GRUN_FOLD_CHAINS; k++)
                chains[k] =
                    grun_reduction_take(by, chains[k], grun_vload(from + i + k * GRUN_LANES));
        total = by.combine(by.combine(chains[0], chains[1]), by.combine(chains[2], chains[3]));
    }
    for (; i + GRUN_LANES <= length; i += GRUN_LANES)
        total = grun_reduction_take(by, total, grun_vload(from + i));
    if (i < length)
        total =
            grun_reduction_take(by, total, grun_vload_padded(from + i, length - i, by.identity));
    return total;
}

GRUN_INLINE float grun_fold_row(const float *from, size_t length, grun_combiner *combine,
                                float identity)
{
    return grun_vfold(
        grun_fold_to_lanes(from, length, (grun_reduction){ combine, identity, grun_vitself }),
        combine);
}

/* The first place of a number that is in the row, without a branch to mispredict. */
GRUN_INLINE size_t grun_locate_in_row(const float *from, size_t length, float wanted)
{
    grun_vf32 places = __builtin_convertvector(grun_vlanes(), grun_vf32);
    grun_vf32 least = grun_vsplat(INFINITY);
    GRUN_EACH_VECTOR(i, lanes, length, {
        least = grun_vselect(grun_vload_some(from + i, lanes) == wanted,
                             grun_vat_most(least, places), least);
        places += GRUN_LANES;
    });
    return (size_t)(int32_t)grun_vfold(least, grun_vat_most);
}
