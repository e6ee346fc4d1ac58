/* The geometry of a sliding window, shared by convolution and pooling. */
#pragma once

#include "kernels/nn/nn.h"

/* Checks a window of `size` (whose items may be unknown) against an image of any rank. Gives the
 * shape of the result, with the image's channels. */
GRUN_MUST_CHECK grun_status grun_window_infer(const grun_window *window, const int64_t *size,
                                              const grun_shape *image, grun_shape *out,
                                              grun_error *err);

/* Reads an operand that gives the shape of an image or a filter. `what` names it in errors. */
GRUN_MUST_CHECK grun_status grun_window_read_shape(const grun_window *window,
                                                   const grun_fact *sizes, const char *what,
                                                   grun_shape *out, grun_error *err);

/* Refuses a gradient that does not have the shape of the result. */
GRUN_MUST_CHECK grun_status grun_window_expect_gradient(const grun_shape *image,
                                                        const grun_shape *result,
                                                        const grun_shape *gradient,
                                                        grun_error *err);

/* Tap t of output o reads input o * stride - before + t * dilation, which cannot overflow. */
typedef struct grun_axis {
    int64_t inputs, outputs, taps, stride, dilation, before, after;
} grun_axis;

/* A window of lower rank is given leading axes of size 1. */
typedef struct grun_geometry {
    grun_axis z, y, x;
    size_t batch, channels;
} grun_geometry;

/* For known shapes that passed grun_window_infer(). */
grun_geometry grun_geometry_of(const grun_window *window, const int64_t *size,
                               const grun_shape *image);

static inline size_t grun_geometry_taps(const grun_geometry *g)
{
    return (size_t)(g->z.taps * g->y.taps * g->x.taps);
}

/* These count the pixels of one image of the batch. */
static inline size_t grun_geometry_inputs(const grun_geometry *g)
{
    return (size_t)(g->z.inputs * g->y.inputs * g->x.inputs);
}

static inline size_t grun_geometry_outputs(const grun_geometry *g)
{
    return (size_t)(g->z.outputs * g->y.outputs * g->x.outputs);
}

static inline bool grun_axis_is_identity(const grun_axis *axis)
{
    return axis->taps == 1 && axis->stride == 1 && !axis->before && axis->outputs == axis->inputs;
}

/* Whether each output pixel reads just the input pixel of the same index. */
static inline bool grun_geometry_is_pointwise(const grun_geometry *g)
{
    return grun_axis_is_identity(&g->z) && grun_axis_is_identity(&g->y) &&
           grun_axis_is_identity(&g->x);
}

static inline int64_t grun_axis_input(const grun_axis *axis, int64_t output, int64_t tap)
{
    return output * axis->stride - axis->before + tap * axis->dilation;
}

static inline bool grun_axis_holds(const grun_axis *axis, int64_t input)
{
    return (uint64_t)input < (uint64_t)axis->inputs;
}

/* [begin, end), which is never reversed. */
typedef struct grun_span {
    int64_t begin, end;
} grun_span;

/* Those i in [0, count) for which first + i * step is an input, and not padding. */
static inline grun_span grun_axis_clip(const grun_axis *axis, int64_t first, int64_t step,
                                       int64_t count)
{
    grun_span span = { 0, count };
    if (first < 0)
        span.begin = GRUN_CEIL_DIV(-first, step);
    if (first + (count - 1) * step >= axis->inputs)
        span.end = first < axis->inputs ? GRUN_CEIL_DIV(axis->inputs - first, step) : 0;
    span.begin = GRUN_MIN(span.begin, span.end);
    return span;
}

/* The outputs that read no padding. */
static inline grun_span grun_axis_inner(const grun_axis *axis)
{
    grun_axis corners = *axis;
    corners.inputs -= (axis->taps - 1) * axis->dilation;
    return grun_axis_clip(&corners, -axis->before, axis->stride, axis->outputs);
}

/* A place in the input or the result. */
typedef struct grun_pixel {
    int64_t image, z, y, x;
} grun_pixel;

/* From the row-major index of an output pixel to its place, and back. */
grun_pixel grun_geometry_output(const grun_geometry *g, size_t index);

static inline size_t grun_geometry_index(const grun_geometry *g, const grun_pixel *at)
{
    return (size_t)(((at->image * g->z.outputs + at->z) * g->y.outputs + at->y) * g->x.outputs +
                    at->x);
}

/* Moves along a line of the output, and on to the start of the next if that passes its end. */
static inline void grun_geometry_advance(const grun_geometry *g, grun_pixel *at, int64_t pixels)
{
    if ((at->x += pixels) < g->x.outputs)
        return;
    at->x = 0;
    if (++at->y < g->y.outputs)
        return;
    at->y = 0;
    if (++at->z < g->z.outputs)
        return;
    at->z = 0;
    at->image++;
}

/* The index of the first element of the input line that taps (z, y) of an output pixel read, or -1
 * if they read padding. */
static inline int64_t grun_geometry_line(const grun_geometry *g, const grun_pixel *at,
                                         int64_t tap_z, int64_t tap_y)
{
    int64_t z = grun_axis_input(&g->z, at->z, tap_z), y = grun_axis_input(&g->y, at->y, tap_y);
    if (!grun_axis_holds(&g->z, z) || !grun_axis_holds(&g->y, y))
        return -1;
    return ((at->image * g->z.inputs + z) * g->y.inputs + y) * g->x.inputs * (int64_t)g->channels;
}
