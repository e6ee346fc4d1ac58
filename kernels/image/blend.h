/* Combining whole pixels, by weights. */
#pragma once

#include "common/dtype.h"
#include "kernels/simd/isa.h"

typedef struct grun_blend_term {
    const void *pixel;
    double weight;
} grun_blend_term;

/* Takes the terms into `out`, in order. If `fresh`, that counts as 0, and is not read. */
typedef void grun_blender(void *out, const grun_blend_term *terms, size_t count, size_t channels,
                          bool fresh);

/* A float32 image whose sides are at most GRUN_LONGEST_QUICK_SIDE. */
#define GRUN_LONGEST_QUICK_SIDE 32768
typedef struct grun_plane {
    const float *pixels;
    int32_t height, width;
    size_t channels;
} grun_plane;

/* Samples an image at `count` <= GRUN_SAMPLE_BATCH places, each a row and a column. Bit i of the
 * result is set if place i was left out, since it reaches over the border or is in the last pixels.
 */
#define GRUN_SAMPLE_BATCH 32
typedef uint32_t grun_sampler(float *out, const grun_plane *image, const float *places,
                              size_t count);

typedef struct grun_blend_table {
    grun_sampler *nearest, *linear;
    grun_blender *add[GRUN_DTYPES], *max[GRUN_DTYPES]; /* for float32 and float64 */
} grun_blend_table;
GRUN_SIMD_DECLARE(grun_blend_table, grun_blends)
