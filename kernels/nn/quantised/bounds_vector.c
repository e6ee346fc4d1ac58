/* Widening a range until it holds some floats. */
#include <math.h>

#include "kernels/nn/quantised/bounds.h"
#include "kernels/simd/vector_folds.h"

typedef struct chain {
    grun_vf32 low, high;
    grun_vi32 unordered;
} chain;

GRUN_INLINE void take(chain *c, grun_vf32 x)
{
    c->low = grun_vat_most(c->low, x);
    c->high = grun_vat_least(c->high, x);
    c->unordered |= grun_visnan(x);
}

static void widen(grun_bounds *bounds, const float *x, size_t count)
{
    chain even = { grun_vsplat(bounds->low), grun_vsplat(bounds->high) }, odd = even;
    size_t i = 0;
    for (; i + 2 * GRUN_LANES <= count; i += 2 * GRUN_LANES) {
        take(&even, grun_vload(x + i));
        take(&odd, grun_vload(x + i + GRUN_LANES));
    }
    GRUN_EACH_VECTOR(k, lanes, count - i, take(&even, grun_vload_some(x + i + k, lanes)));
    grun_vf32 spoiled =
        grun_vselect(even.unordered | odd.unordered, grun_vsplat(NAN), grun_vsplat(0));
    bounds->low = grun_vfold(grun_vmin(even.low, odd.low) + spoiled, grun_vmin);
    bounds->high = grun_vfold(grun_vmax(even.high, odd.high) + spoiled, grun_vmax);
}

const grun_bounding GRUN_SIMD(grun_bounding_code) = { widen };
