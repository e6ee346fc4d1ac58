/* Reading an image as the left operand of the GEMM core, without copying it.
 *
 * Each output pixel of a convolution is a row, and each tap of the filter is a run of that row. */
#pragma once

#include "kernels/nn/conv/window.h"
#include "kernels/nn/gemm/tiles.h"

/* The most floats that are read through one pointer at a time, and so the length of the zeros that
 * stand for padding. */
#define GRUN_MAX_RUN 512
extern const float grun_padding_zeros[GRUN_MAX_RUN];

typedef struct grun_patches {
    grun_geometry geometry;
    size_t runs, depth;
    /* With few channels, the taps along x are adjacent in memory and make one run together. */
    int64_t merged_taps;
    const struct grun_patch_run *run_list;
    grun_span inner_z, inner_y, inner_x; /* the outputs that read no padding */
} grun_patches;

/* `channels` of each pixel are read: those of one group. */
GRUN_MUST_CHECK grun_status grun_patches_init(grun_patches *patches, const grun_geometry *geometry,
                                              size_t channels, grun_arena *arena, grun_error *err);

/* Fills in `tile->a` for `rows` pixels, starting at `*at` and moving it past them. The tile's runs
 * start at `first_run`, `skip` floats into it, and total at most GRUN_MAX_RUN floats. Those that
 * are partly padding are assembled in `staging`, which holds that many floats for each row. */
void grun_patches_locate(const grun_patches *patches, const float *image, grun_pixel *at,
                         size_t rows, size_t first_run, size_t skip, const grun_gemm_tile *tile,
                         float *staging);
