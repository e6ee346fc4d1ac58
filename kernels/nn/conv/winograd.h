/* The vector code of Winograd's convolution with a 3x3 filter.
 *
 * A square of n by n outputs, n being 2 or 4, needs a square of n + 2 inputs. Both that and the
 * filter are transformed into (n + 2)^2 points, which are multiplied point by point. */
#pragma once

#include "kernels/nn/gemm/patches.h"

#define GRUN_WINOGRAD_MAX_SIDE 6

/* Point i of a transform is a row of channels at `i * step`, filled up to a whole vector. */
typedef struct grun_winograd_transforms {
    /* From taps that are `tap_step` apart. */
    void (*filter)(float *points, size_t step, const float *taps, size_t tap_step, size_t channels);
    /* From pixels, line by line, of at most GRUN_MAX_RUN channels. */
    void (*input)(float *points, size_t step, const float *const *pixels, size_t channels);
    /* To the first `height` lines and `width` pixels of the square that starts at the target, whose
     * lines are `line_rows` apart. Returns whether every sum was finite. */
    bool (*output)(const grun_target *target, size_t line_rows, size_t height, size_t width,
                   const float *points, size_t step, size_t channels);
} grun_winograd_transforms;

typedef struct grun_winograd {
    grun_winograd_transforms of_2, of_4;
} grun_winograd;
GRUN_SIMD_DECLARE(grun_winograd, grun_winograd_code)
