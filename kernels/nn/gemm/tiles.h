/* The vector code of the GEMM core: products small enough to be summed in registers. */
#pragma once

#include "kernels/nn/gemm/product.h"
#include "kernels/simd/isa.h"

/* The largest tile of any instruction set. */
#define GRUN_TILE_ROWS 8
#define GRUN_TILE_VECTORS 4

/* Each row of A is read where it lies, as `runs` stretches of `depth` floats. A transposed A
 * has one run, which starts at a[0][0]: its rows are adjacent, and its columns `a_stride` apart. */
typedef struct grun_gemm_tile {
    const float *(*a)[GRUN_TILE_ROWS]; /* [run][row] */
    size_t runs, depth, a_stride;
    const float *b; /* runs * depth rows of whole vectors */
    size_t b_stride;
    size_t columns;
    /* For each row of B, a tile prefetches from one address. It need not be valid. */
    uintptr_t ahead;
    size_t ahead_step_bytes;
    grun_target target;
} grun_gemm_tile;

/* How much it prefetches there, which lets two tiles fetch a whole block of B between them. */
static inline size_t grun_tile_fetch_bytes(size_t row_bytes)
{
    const size_t line = GRUN_ALIGNMENT;
    return row_bytes > 2 * line ? 2 * line : line;
}

/* Does the tile that starts at `row` of the target. */
typedef void grun_tile_multiplier(const grun_gemm_tile *tile, size_t row);

typedef struct grun_gemm_tiles {
    size_t lanes, max_vectors;
    size_t max_rows[GRUN_TILE_VECTORS]; /* by vectors - 1 */
    /* By whether A is transposed, vectors - 1 and rows - 1. */
    grun_tile_multiplier *multiply[2][GRUN_TILE_VECTORS][GRUN_TILE_ROWS];
    /* One row, of one run, times `row_panels` adjacent panels of the greatest width, which lie
     * `panel_step` floats apart. It rounds as the tiles do, but has enough sums to hide their
     * latency. If there are `terms`, it takes only those, and `depth` counts them. */
    size_t row_panels;
    void (*multiply_row)(const grun_gemm_tile *tile, size_t panel_step, const uint16_t *terms);
    bool (*are_finite)(const float *x, size_t count);
    /* Adds to each of `count` sums the product of its row and `vector`. Each sum has a lane of its
     * own, so there must be room for whole vectors. */
    void (*add_dots)(float *sums, const float *vector, const float *rows, size_t row_stride,
                     size_t count, size_t depth);
    /* Passes sums through the epilogue. They may be the target's own elements. */
    void (*finish)(const grun_target *target, const float *sums, size_t sums_stride, size_t rows,
                   size_t columns);
    /* Applies a smooth activation in place, faster than a tile can. */
    void (*activate)(grun_activation activation, float *x, size_t stride, size_t rows,
                     size_t columns);
    /* Copies rows, and fills each with zeros up to a whole vector. */
    void (*pad_rows)(float *to, const float *from, size_t from_stride, size_t rows, size_t columns);
    void (*copy_rows)(float *to, size_t to_stride, const float *from, size_t from_stride,
                      size_t rows, size_t columns);
} grun_gemm_tiles;
GRUN_SIMD_DECLARE(grun_gemm_tiles, grun_gemm_code)
