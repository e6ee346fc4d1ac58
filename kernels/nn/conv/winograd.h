/* The squares and the vector code of Winograd's convolution with a 3x3 filter.
 *
 * A square of n by n outputs, n being 2 or 4, needs a square of n + 2 inputs. Both that and the
 * filter are transformed into (n + 2)^2 points, which are multiplied point by point. */
#pragma once

#include "kernels/nn/gemm/patches.h"

#define GRUN_WINOGRAD_MAX_SIDE 6

static inline bool grun_squares_fit_axis(const grun_axis *axis)
{
    return axis->taps == 3 && axis->stride == 1 && axis->dilation == 1 && axis->outputs >= 4;
}

static inline bool grun_squares_fit(const grun_geometry *g)
{
    return grun_squares_fit_axis(&g->x) && grun_squares_fit_axis(&g->y);
}

/* How the result is cut up. The last squares of a line or a plane may hang over its end. */
typedef struct grun_squares {
    size_t side, across, down, planes;
    size_t count; /* in the whole batch */
} grun_squares;

static inline grun_squares grun_squares_of(const grun_geometry *g, size_t side)
{
    size_t across = GRUN_CEIL_DIV((size_t)g->x.outputs, side);
    size_t down = GRUN_CEIL_DIV((size_t)g->y.outputs, side), planes = (size_t)g->z.outputs;
    return (grun_squares){ side, across, down, planes, g->batch * planes * down * across };
}

/* The first output pixel of a square. */
static inline grun_pixel grun_squares_corner(const grun_squares *s, size_t square)
{
    size_t line = square / s->across, plane = line / s->down;
    return (grun_pixel){ plane / s->planes, plane % s->planes, line % s->down * s->side,
                         square % s->across * s->side };
}

/* Lists the pixels that a square reads in the plane under one tap of z, line by line. */
static inline void grun_square_inputs(const grun_geometry *g, size_t side, const grun_pixel *corner,
                                      size_t tap_z, const float *image, const float **pixels)
{
    int64_t left = grun_axis_input(&g->x, corner->x, 0), span = (int64_t)side + 2;
    for (int64_t y = 0; y < span; y++) {
        int64_t line = grun_geometry_line(g, corner, (int64_t)tap_z, y);
        for (int64_t x = left; x < left + span; x++)
            *pixels++ = line >= 0 && grun_axis_holds(&g->x, x) ? image + line + x * g->channels
                                                               : grun_padding_zeros;
    }
}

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
    /* The transposes of `output` and `filter` for squares of 2, which carry a gradient back. The
     * second returns whether every tap is finite. */
    void (*output_gradient)(float *points, size_t step, const float *const *pixels,
                            size_t channels);
    bool (*filter_gradient)(float *taps, size_t tap_step, const float *points, size_t step,
                            size_t channels);
} grun_winograd;
GRUN_SIMD_DECLARE(grun_winograd, grun_winograd_code)
