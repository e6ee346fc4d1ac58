/* What the vector code of products of bytes shares: how a panel's sums start, and where they go. */
#pragma once

#include "kernels/nn/gemm/epilogue_vector.h"
#include "kernels/nn/quantised/byte_tiles.h"
#include "kernels/simd/vector_bytes.h"

#define MAX_ROWS 8
#define WIDEST ((size_t)4) /* vectors of sums, which make one of bytes */

/* A function that is copied for each shape of tile, except where a sanitizer would take minutes. */
#if defined(__SANITIZE_ADDRESS__)
#define FOR_EACH_SHAPE static __attribute__((noinline))
#else
#define FOR_EACH_SHAPE GRUN_INLINE
#endif

/* Some adjacent columns of a product. */
typedef struct grun_byte_columns {
    grun_vu32 starts[WIDEST]; /* the part of each sum that does not depend on its row */
    grun_vu32 zeros[WIDEST];  /* B's */
    grun_byte_target target;  /* from the first of them on */
    size_t count;

    /* For results that are bytes. */
    grun_vf32 scale[WIDEST], bias[WIDEST];
    grun_vrange range;
    grun_blend blend; /* with the product's bounds, since the range has the blend's */
    /* No scaled sum can reach 2^31, and the columns are whole vectors unless GRUN_MASKS_BYTES. */
    bool tame;
} grun_byte_columns;

/* `zero_terms` is the number of terms in a sum if the tiles take off B's zeros themselves, or 0. */
void GRUN_SIMD(grun_byte_plan)(grun_byte_columns *c, const grun_byte_block *block,
                               size_t zero_terms);

/* Passes up to MAX_ROWS rows of sums, which are WIDEST apart, through any epilogue. */
void GRUN_SIMD(grun_byte_finish)(const grun_byte_columns *c, const grun_vu32 *sums, size_t row,
                                 size_t rows);

/* As in grun_byte_tiles. */
void GRUN_SIMD(grun_byte_finish_row)(const grun_byte_target *target, const uint32_t *sums,
                                     size_t columns);
void GRUN_SIMD(grun_byte_depthwise)(const grun_byte_block *block);

GRUN_INLINE grun_vf32 grun_byte_floats(grun_vu32 x)
{
    return __builtin_convertvector((grun_vi32)x, grun_vf32);
}

/* Makes bytes of a tile of sums. The last four arguments should be constants. */
GRUN_INLINE void grun_byte_round(const grun_byte_columns *c, const grun_vu32 *sums, size_t row,
                                 size_t rows, size_t vectors, bool blends, bool tame)
{
    const size_t stride = c->target.stride, at = row * stride;
    const size_t count = tame && !GRUN_MASKS_BYTES ? vectors * GRUN_LANES : c->count;
    const uint8_t *residual = c->target.residual;
    uint8_t *out = c->target.out;
    /* Every residual is read first, since a load waits for a masked store that it comes near. */
    grun_vu8 bytes[MAX_ROWS];
    GRUN_UNROLLED (r, rows) {
        grun_vf32 y[WIDEST];
        GRUN_UNROLLED (v, vectors) {
            y[v] = grun_vfma(grun_byte_floats(sums[r * vectors + v]), c->scale[v], c->bias[v]);
            if (blends) {
                size_t i = v * GRUN_LANES, lanes = v + 1 < vectors ? GRUN_LANES : count - i;
                grun_vu32 codes = grun_vload_some_bytes(residual + at + r * stride + i, lanes);
                grun_vf32 other = grun_vfma(grun_byte_floats(codes), grun_vsplat(c->blend.residual),
                                            grun_vsplat(c->blend.bias));
                y[v] = grun_vround_small(grun_vclamp(y[v], c->blend.low, c->blend.high));
                y[v] = grun_vfma(y[v], grun_vsplat(c->blend.product), other);
            }
            y[v] = tame ? y[v] : grun_vat_most(y[v], grun_vsplat(INT16_MAX));
        }
        bytes[r] = grun_vnarrow(y, vectors, &c->range);
    }
    GRUN_UNROLLED (r, rows)
        grun_vstore_quarters(out + at + r * stride, bytes[r], vectors, count);
}
