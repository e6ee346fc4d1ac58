/* The vector code of Winograd's convolution.
 *
 * Along an axis, n outputs of a filter with r taps need n + r - 1 inputs, which is 4 or 6. Both
 * those and the filter are transformed into as many points, which are multiplied point by point. */
#pragma once

#include "kernels/nn/conv/squares.h"

#define GRUN_WINOGRAD_MAX_SIDE 6

#define GRUN_WINOGRAD_METHODS 6

/* Point i of a transform is a row of channels at `i * step`, filled up to a whole vector. */
typedef struct grun_winograd_transforms {
    size_t taps, lines, side, points;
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
    grun_winograd_transforms methods[GRUN_WINOGRAD_METHODS]; /* the better ones first */
    const grun_winograd_transforms *of_2; /* the one for a 3x3 filter that has squares of 2 */
    /* The transposes of `output` and `filter` for that one, which carry a gradient back. The
     * second returns whether every tap is finite. */
    void (*output_gradient)(float *points, size_t step, const float *const *pixels,
                            size_t channels);
    bool (*filter_gradient)(float *taps, size_t tap_step, const float *points, size_t step,
                            size_t channels);
} grun_winograd;
GRUN_SIMD_DECLARE(grun_winograd, grun_winograd_code)
