/* How Winograd's method cuts up the result of a convolution whose stride is 1.
 *
 * The pixels of a square are as far apart as the filter's taps, so a dilated filter has squares
 * that interleave. If the filter has only one line, so has each square. The last may hang over the
 * end. */
#pragma once

#include "kernels/nn/gemm/patches.h"

typedef struct grun_squares {
    size_t height, width; /* of each, in outputs */
    size_t across, down;
    size_t count; /* in the whole batch */
} grun_squares;

static inline size_t grun_squares_along(const grun_axis *axis, size_t side)
{
    size_t apart = side > 1 ? (size_t)axis->dilation : 1, outputs = (size_t)axis->outputs;
    return outputs / (side * apart) * apart + GRUN_MIN(outputs % (side * apart), apart);
}

static inline grun_squares grun_squares_of(const grun_geometry *g, size_t side)
{
    grun_squares s = { g->y.taps > 1 ? side : 1, side };
    s.across = grun_squares_along(&g->x, s.width);
    s.down = grun_squares_along(&g->y, s.height);
    s.count = g->batch * (size_t)g->z.outputs * s.down * s.across;
    return s;
}

/* Whether few enough of them would hang over. */
static inline bool grun_squares_fit_axis(const grun_axis *axis)
{
    return axis->stride == 1 && axis->outputs / axis->dilation >= (axis->dilation > 1 ? 7 : 4);
}

/* Whether the filter has so many taps along a line, and one line or as many. */
static inline bool grun_squares_fit(const grun_geometry *g, int64_t taps, int64_t lines)
{
    return g->x.taps == taps && g->y.taps == lines && grun_squares_fit_axis(&g->x) &&
           (lines == 1 || (g->y.dilation == g->x.dilation && grun_squares_fit_axis(&g->y)));
}

static inline int64_t grun_square_start(const grun_axis *axis, size_t side, size_t index)
{
    size_t apart = (size_t)axis->dilation;
    return (int64_t)(apart == 1 ? index * side : index / apart * apart * side + index % apart);
}

/* The first output pixel of a square. */
static inline grun_pixel grun_square_corner(const grun_geometry *g, const grun_squares *s,
                                            size_t square)
{
    size_t line = square / s->across, plane = line / s->down, planes = (size_t)g->z.outputs;
    return (grun_pixel){ plane / planes, plane % planes,
                         grun_square_start(&g->y, s->height, line % s->down),
                         grun_square_start(&g->x, s->width, square % s->across) };
}

/* How many of the `side` outputs of a square that starts at `first` are not past the end. */
static inline size_t grun_square_extent(const grun_axis *axis, size_t side, int64_t first)
{
    while (first + (int64_t)(side - 1) * axis->dilation >= axis->outputs)
        side--;
    return side;
}

/* Lists the pixels that a square reads in the plane under one tap of z, line by line. */
static inline void grun_square_inputs(const grun_geometry *g, const grun_squares *s,
                                      const grun_pixel *corner, size_t tap_z, const float *image,
                                      const float **pixels)
{
    const grun_axis x = g->x; /* which no store can alias */
    int64_t width = (int64_t)s->width + x.taps - 1;
    for (int64_t y = 0; y < (int64_t)s->height + g->y.taps - 1; y++) {
        int64_t line = grun_geometry_line(g, corner, (int64_t)tap_z, y);
        for (int64_t i = 0, at = grun_axis_input(&x, corner->x, 0); i < width;
             i++, at += x.dilation)
            *pixels++ = line >= 0 && grun_axis_holds(&x, at) ? image + line + at * g->channels
                                                             : grun_padding_zeros;
    }
}
