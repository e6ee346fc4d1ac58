/* The float32 GEMM core: batches of A * B, blocked for the caches and shared among threads. */
#pragma once

#include "kernels/nn/gemm/panels.h"
#include "kernels/nn/gemm/patches.h"

#define GRUN_LINE_FLOATS (GRUN_ALIGNMENT / sizeof(float))

/* Rounds a stride up to an odd number of cache lines, which spreads rows over a cache's sets. */
static inline size_t grun_odd_lines(size_t floats)
{
    return (GRUN_CEIL_DIV(floats, GRUN_LINE_FLOATS) | 1) * GRUN_LINE_FLOATS;
}

typedef struct grun_gemm {
    /* Set by the caller. No size is zero. */
    size_t batch, rows;
    grun_panels b;               /* initialised */
    bool packed;                 /* whether B is given as panels, or else in the source's form */
    size_t a_stride, a_step;     /* between rows, and between matrices */
    bool a_transposed;           /* its rows are adjacent, and `a_stride` is between columns */
    const grun_patches *patches; /* if set, A is an image, and `a_stride` is unused */
    const grun_pairing *pairing; /* the matrices of A and B for each product; NULL pairs in order */
    /* Where the results of product i start in the target: i times each of these. */
    size_t row_step, column_step;
    bool serial; /* keeps to the calling thread */
    /* B lies in this thread's scratch, so what follows it is another's, and is not prefetched. */
    bool b_is_own;
    /* The ops around it divide the rows among threads, so it does too unless B is large. */
    bool keeps_rows;
    bool finite; /* B is known to be, so a zero of A adds nothing */

    /* Set by grun_gemm_plan(). */
    size_t scratch_bytes;
    bool one_pass; /* each result is written once, and so may replace its residual */
    bool packs;    /* each block of B is packed into scratch just before it is used */
    bool rows_outermost;
    size_t runs, depth;             /* a row of A */
    size_t block_runs, block_depth; /* the part of it that is summed in one pass */
    size_t row_blocks, panels, grain;
    size_t packed_floats;
} grun_gemm;

void grun_gemm_plan(grun_gemm *gemm);

typedef struct grun_gemm_operands {
    const float *a, *b;
    grun_target target;
    void *scratch;
    const grun_stop *stop;
} grun_gemm_operands;

void grun_gemm_run(const grun_gemm *gemm, const grun_gemm_operands *operands);

/* Packs input 1 if it is a constant, plans, and fills in the results of `op` other than its kernel
 * and params. Gives the packed weights, or NULL. */
GRUN_MUST_CHECK grun_status grun_gemm_prepare(grun_prepare *op, grun_gemm *gemm,
                                              const grun_epilogue *epilogue, const float **packed,
                                              grun_error *err);
