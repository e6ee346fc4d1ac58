/* The vector code of products of bytes. A quad is four adjacent terms of a sum, in a word. */
#pragma once

#include "kernels/nn/quantised/byte_image.h"
#include "kernels/nn/quantised/quantised.h"
#include "kernels/simd/isa.h"

/* The results of a whole product, and the operands of its epilogue, each of which may be NULL. */
typedef struct grun_byte_target {
    const grun_byte_attrs *attrs;
    void *out;
    size_t stride; /* between the rows of `out` and of `residual` */
    const float *scale, *bias;
    const void *residual;
} grun_byte_target;

/* Some rows of A times one panel of B. All sums wrap. */
typedef struct grun_byte_block {
    /* Each row is read where it lies, as stretches of `quads` that start at a + corner + run. */
    const uint8_t *a;
    const size_t *corners, *runs;
    size_t rows, run_count, quads;
    bool wide;         /* as in byte_panels.h */
    const uint32_t *b; /* a panel */
    size_t columns;

    /* A depthwise product has no corners or runs: it gathers its quads from the image's source. */
    const grun_byte_image *image;
    uint32_t *gathered; /* room for grun_byte_gathered_words() */

    uint32_t a_zero;
    const uint32_t *b_zeros;  /* whole vectors; NULL if all are 0 */
    const uint32_t *row_sums; /* of A less its zero; needed with those, unless depthwise */
    const uint32_t *offsets;  /* or NULL */

    const grun_byte_target *target;
    size_t row, column;
} grun_byte_block;

/* The most pixels that a depthwise product gathers at once. */
static inline size_t grun_byte_strip_pixels(size_t runs)
{
    return GRUN_MIN(GRUN_CEIL_DIV(1024, runs), 32);
}

static inline size_t grun_byte_gathered_words(size_t runs, size_t lanes)
{
    return (grun_byte_strip_pixels(runs) * runs + 1) * 4 * lanes;
}

typedef struct grun_byte_tiles {
    size_t lanes, max_vectors; /* a depthwise panel may always have four */
    void (*multiply)(const grun_byte_block *block);
    void (*multiply_depthwise)(const grun_byte_block *block);
    /* Passes a row of sums, which is read in whole vectors, to the first row of the target. */
    void (*finish)(const grun_byte_target *target, const uint32_t *sums, size_t columns);
    /* Works out a block's `row_sums`, for runs of `depth` terms. */
    void (*sum_rows)(const grun_byte_block *block, size_t depth, uint32_t *sums);
    void (*look_up)(uint8_t *to, const uint8_t *from, size_t count, const uint8_t *table);
} grun_byte_tiles;
GRUN_SIMD_DECLARE(grun_byte_tiles, grun_byte_code)
