/* Checking a sliding window, and working out its padding and the size of its result. */
#include "kernels/nn/conv/window.h"

#include "kernels/array/operands.h"

static grun_status check_range(const char *what, int axis, int64_t value, int64_t low,
                               grun_error *err)
{
    if (value >= low && value <= GRUN_MAX_ELEMENTS)
        return GRUN_OK;
    return grun_invalid(
        err, "the %s of spatial dimension %d must be from %" PRId64 " to 2^48, not %" PRId64, what,
        axis, low, value);
}

static bool is_explicit(const grun_window *window)
{
    return window->padding == GRUN_PADDING_EXPLICIT || window->padding == GRUN_PADDING_OVERHANG;
}

static grun_status check_axis(const grun_window *window, int i, int64_t taps, grun_error *err)
{
    GRUN_TRY(check_range("stride", i, window->strides[i], 1, err));
    GRUN_TRY(check_range("dilation", i, window->dilations[i], 1, err));
    if (is_explicit(window)) {
        GRUN_TRY(check_range("padding", i, window->before[i], 0, err));
        GRUN_TRY(check_range("padding", i, window->after[i], 0, err));
    }
    if (taps == GRUN_UNKNOWN_DIM)
        return GRUN_OK;
    GRUN_TRY(check_range("window size", i, taps, 1, err));
    if (taps - 1 > GRUN_MAX_ELEMENTS / window->dilations[i])
        return grun_invalid(err, "the dilated window of spatial dimension %d overflows 2^48", i);
    return GRUN_OK;
}

/* As in TensorFlow, a window that is a little too large gives no outputs, and one that is much too
 * large gives a negative number. */
static grun_axis resolve_axis(const grun_window *window, int i, int64_t taps, int64_t inputs)
{
    grun_axis axis = { inputs, 0, taps, window->strides[i], window->dilations[i] };
    int64_t extent = (taps - 1) * axis.dilation + 1;
    if (is_explicit(window)) {
        axis.before = window->before[i];
        axis.after = window->after[i];
        int64_t room = axis.before + inputs + axis.after - extent;
        axis.outputs = (room + axis.stride) / axis.stride;
        if (window->padding == GRUN_PADDING_OVERHANG && room > -axis.stride) {
            axis.outputs = (room + 2 * axis.stride - 1) / axis.stride;
            axis.outputs -= (axis.outputs - 1) * axis.stride >= axis.before + inputs;
        }
    } else {
        axis.outputs = GRUN_CEIL_DIV(inputs, axis.stride);
        int64_t padding = GRUN_MAX((axis.outputs - 1) * axis.stride + extent - inputs, 0);
        axis.before = (padding + (window->padding == GRUN_PADDING_SAME_BEFORE)) / 2;
        axis.after = padding - axis.before;
    }
    /* A step that is never taken must not overflow an offset either. */
    if (axis.outputs == 1)
        axis.stride = 1;
    if (taps == 1)
        axis.dilation = 1;
    return axis;
}

static grun_status check_rank(int rank, grun_error *err)
{
    if (rank < 1 || rank > GRUN_MAX_SPATIAL)
        return grun_invalid(err, "the window must have 1 to %d spatial dimensions, not %d",
                            GRUN_MAX_SPATIAL, rank);
    return GRUN_OK;
}

grun_status grun_window_infer(const grun_window *window, const int64_t *size,
                              const grun_shape *image, grun_shape *out, grun_error *err)
{
    int rank = window->rank;
    GRUN_TRY(check_rank(rank, err));
    if ((unsigned)window->padding > GRUN_PADDING_OVERHANG)
        return grun_invalid(err, "unknown kind of padding %d", (int)window->padding);
    if (image->rank >= 0 && image->rank != rank + 2)
        return grun_invalid(err, "the image must have rank %d, but has shape %s", rank + 2,
                            grun_shape_text(image).text);

    grun_shape shape = image->rank < 0 ? grun_shape_unknown(rank + 2) : *image;
    for (int i = 0; i < rank; i++) {
        GRUN_TRY(check_axis(window, i, size[i], err));
        int64_t *dim = &shape.dims[i + 1];
        if (*dim < 0 || (size[i] < 0 && is_explicit(window))) {
            *dim = GRUN_UNKNOWN_DIM;
            continue;
        }
        *dim = resolve_axis(window, i, GRUN_MAX(size[i], 1), *dim).outputs;
        if (*dim < 0)
            return grun_invalid(err,
                                "a window of %" PRId64 " with dilation %" PRId64
                                " does not fit spatial dimension %d of image %s",
                                size[i], window->dilations[i], i, grun_shape_text(image).text);
    }
    *out = shape;
    return GRUN_OK;
}

grun_status grun_window_read_shape(const grun_window *window, const grun_fact *sizes,
                                   const char *what, grun_shape *out, grun_error *err)
{
    GRUN_TRY(check_rank(window->rank, err));
    if (grun_read_shape(sizes, out, NULL, err) != GRUN_OK)
        return grun_error_prefix(err, "%s", what);
    grun_shape any = grun_shape_unknown(window->rank + 2);
    if (!grun_shape_merge(out, &any))
        return grun_invalid(err, "%s must have %d dimensions, not %d", what, any.rank, out->rank);
    return GRUN_OK;
}

grun_status grun_window_expect_gradient(const grun_shape *image, const grun_shape *result,
                                        const grun_shape *gradient, grun_error *err)
{
    if (grun_shape_compatible(result, gradient))
        return GRUN_OK;
    return grun_invalid(err, "the result for an image of shape %s has shape %s, not %s",
                        grun_shape_text(image).text, grun_shape_text(result).text,
                        grun_shape_text(gradient).text);
}

grun_geometry grun_geometry_of(const grun_window *window, const int64_t *size,
                               const grun_shape *image)
{
    const grun_axis unit = { .inputs = 1, .outputs = 1, .taps = 1, .stride = 1, .dilation = 1 };
    grun_axis axes[GRUN_MAX_SPATIAL] = { unit, unit, unit };
    for (int i = 0; i < window->rank; i++)
        axes[GRUN_MAX_SPATIAL - window->rank + i] =
            resolve_axis(window, i, size[i], image->dims[i + 1]);
    return (grun_geometry){ axes[0], axes[1], axes[2], (size_t)image->dims[0],
                            (size_t)image->dims[window->rank + 1] };
}

grun_pixel grun_geometry_output(const grun_geometry *g, size_t index)
{
    int64_t line = (int64_t)index / g->x.outputs, plane = line / g->y.outputs;
    return (grun_pixel){ plane / g->z.outputs, plane % g->z.outputs, line % g->y.outputs,
                         (int64_t)index % g->x.outputs };
}
