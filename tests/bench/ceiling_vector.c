#include "kernels/nn/gemm/epilogue_vector.h"
#include "tests/bench/ceiling.h"

#define CHAINS 12 /* enough to hide an FMA's latency, and few enough for any set of registers */
#define STREAMS 4

static void keep(grun_vf32 x)
{
    volatile float kept = x[0];
    (void)kept;
}

static double multiply(size_t rounds)
{
    grun_vf32 sums[CHAINS], factor = grun_vsplat(1.0F / (float)rounds);
    GRUN_UNROLLED (i, CHAINS)
        sums[i] = grun_vsplat((float)i);
    for (size_t round = 0; round < rounds; round++)
        GRUN_UNROLLED (i, CHAINS)
            sums[i] = grun_vfma(sums[i], factor, factor);
    GRUN_UNROLLED (i, CHAINS)
        keep(sums[i]);
    return 2.0 * (double)rounds * CHAINS * GRUN_LANES;
}

static void read(const float *from, size_t count)
{
    grun_vf32 sums[STREAMS] = { 0 };
    size_t length = count / STREAMS;
    for (size_t at = 0; at + GRUN_LANES <= length; at += GRUN_LANES)
        GRUN_UNROLLED (i, STREAMS)
            sums[i] += grun_vload(from + i * length + at);
    GRUN_UNROLLED (i, STREAMS)
        keep(sums[i]);
}

const ceiling_loops GRUN_SIMD(ceiling_code) = { multiply, read };
