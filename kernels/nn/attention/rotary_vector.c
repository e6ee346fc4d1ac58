/* Turns each element of a row's first half together with its partner in the second. */
#include "kernels/nn/attention/rotary.h"
#include "kernels/simd/vector.h"

static void row(float *to, const float *x, const float *cosines, const float *sines, size_t half,
                size_t later)
{
    GRUN_EACH_VECTOR(i, lanes, half, {
        size_t j = half + i;
        grun_vf32 a = grun_vload_some(x + i, lanes);
        grun_vf32 b = grun_vload_some(x + j, lanes);
        grun_vf32 first =
            a * grun_vload_some(cosines + i, lanes) - b * grun_vload_some(sines + i, lanes);
        grun_vf32 second = b * grun_vload_some(cosines + later + i, lanes) +
                           a * grun_vload_some(sines + later + i, lanes);
        grun_vstore_some(to + i, first, lanes);
        grun_vstore_some(to + j, second, lanes);
    });
}

const grun_rotating GRUN_SIMD(grun_rotating_code) = { row };
