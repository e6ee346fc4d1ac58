/* The vector code of convolution with a small filter.
 *
 * A vector of weights may hold `fold` adjacent terms of each of its columns, and so fewer columns.
 * That fills the lanes which 3, 8 or 24 outputs would leave idle. */
#pragma once

#include "kernels/nn/gemm/product.h"
#include "kernels/simd/isa.h"

#define GRUN_SMALL_FOLDS 4 /* 1, 2, 4 and a whole vector */
#define GRUN_SMALL_VECTORS 3

/* Adjacent output pixels, and one panel of the filter. */
typedef struct grun_segment {
    const float *const *runs; /* what the first pixel reads, `depth` floats of each */
    size_t run_count, depth;
    size_t pixels, step; /* each reads `step` floats further on than the last */
    const float *weights;
    size_t columns;
    grun_target target; /* a smooth activation is left out */
} grun_segment;

typedef struct grun_small_conv {
    size_t lanes;
    size_t even_pixels; /* a multiple of this many wastes no time */
    /* By fold, and vectors - 1. */
    void (*multiply[GRUN_SMALL_FOLDS][GRUN_SMALL_VECTORS])(const grun_segment *segment);
    /* Copies `count` floats between so many zeros. It may write a vector more. */
    void (*pad)(float *to, const float *from, size_t before, size_t count, size_t after);
} grun_small_conv;
GRUN_SIMD_DECLARE(grun_small_conv, grun_small_conv_code)
