/* Depthwise convolution of strips of pixels.
 *
 * A table of pointers to the input pixels is built for each strip and serves all its channels, so
 * the arithmetic never meets a border. For the usual widths and strides, neighbouring pixels share
 * their loads. A line of any other filter is taken as several lines of such a width, or of width 1.
 *
 * Groups that fit in a vector are done alike: each channel of a group in turn is spread over the
 * group's lanes, and multiplied as in a depthwise filter. */
#include "kernels/nn/conv/depthwise.h"
#include "kernels/nn/gemm/epilogue_vector.h"

#define MAX_WIDTH 7
#define MAX_SPAN (2 * GRUN_STRIP_PIXELS + MAX_WIDTH)

typedef enum grouping {
    SINGLE,
    IN_VECTOR,
    WHOLE_VECTOR /* so a channel is spread as it is loaded */
} grouping;

/* Constant in each kernel. */
typedef struct strip_shape {
    size_t pixels, width, stride, dilation;
    grouping grouped;
} strip_shape;

/* The input pixels that one line of the filter reads. */
GRUN_INLINE size_t span_of(strip_shape shape)
{
    return (shape.pixels - 1) * shape.stride + (shape.width - 1) * shape.dilation + 1;
}

/* Returns whether a later strip of the line, if it ends within the image, is this one moved on. */
GRUN_INLINE bool locate(const grun_strips *s, const grun_pixel *at, strip_shape shape)
{
    const grun_geometry *g = s->geometry;
    const float *image = s->image, **next = s->pointers;
    int64_t span = (int64_t)span_of(shape), step = shape.width > 1 ? 1 : g->x.stride;
    int64_t parts = g->x.taps / (int64_t)shape.width;
    size_t channels = g->channels;
    bool inside = grun_axis_input(&g->x, at->x, 0) >= 0;
    for (int64_t z = 0; z < g->z.taps; z++) {
        for (int64_t y = 0; y < g->y.taps; y++) {
            int64_t line = grun_geometry_line(g, at, z, y);
            uint64_t inputs = line < 0 ? 0 : (uint64_t)g->x.inputs;
            inside &= line >= 0;
            for (int64_t part = 0; part < parts; part++, next += span) {
                uint64_t x = (uint64_t)grun_axis_input(&g->x, at->x, part * (int64_t)shape.width);
                for (int64_t i = 0; i < span; i++, x += step)
                    next[i] = x < inputs ? image + (line + x * channels) : grun_padding_zeros;
            }
        }
    }
    return inside;
}

/* Adds input `i` of a line to the sums whose windows hold it. */
GRUN_INLINE void add_input(grun_vf32 *sums, grun_vf32 x, size_t i, const grun_vf32 *weights,
                           strip_shape shape)
{
    GRUN_UNROLLED (tap, shape.width) {
        size_t reach = tap * shape.dilation, p = (i - reach) / shape.stride;
        if (reach <= i && (i - reach) % shape.stride == 0 && p < shape.pixels)
            sums[p] = grun_vfma(x, weights[tap], sums[p]);
    }
}

/* The inputs are `offset` floats from where the table points. */
GRUN_INLINE void sum_lines(grun_vf32 *sums, const grun_strips *s, size_t lines, size_t channel,
                           size_t offset, size_t lanes, strip_shape shape)
{
    size_t group = shape.grouped ? s->group : 1;
    const float *const *inputs = s->pointers, *filter = s->filter + channel * s->channel_stride;
    GRUN_UNROLLED (p, shape.pixels)
        sums[p] = grun_vsplat(0);
    for (size_t line = 0; line < lines; line++, inputs += span_of(shape)) {
        grun_vf32 x[MAX_SPAN], weights[MAX_WIDTH];
        if (shape.grouped == IN_VECTOR)
            GRUN_UNROLLED (i, span_of(shape))
                x[i] = grun_vload_upto(inputs[i] + offset, lanes);
        grun_vi32 member = grun_vlanes() & -(int32_t)group;
        for (size_t k = 0; k < group; k++, member += 1) {
            GRUN_UNROLLED (tap, shape.width)
                weights[tap] = grun_vload_upto(
                    filter + ((line * shape.width + tap) * group + k) * s->row_stride, lanes);
            GRUN_UNROLLED (i, span_of(shape))
                add_input(sums,
                          shape.grouped == IN_VECTOR ? grun_vpermute(x[i], member)
                          : shape.grouped            ? grun_vsplat(inputs[i][offset + k])
                                                     : grun_vload_upto(inputs[i] + offset, lanes),
                          i, weights, shape);
        }
    }
}

GRUN_INLINE void convolve(const grun_strips *strips, strip_shape shape)
{
    grun_strips s = *strips; /* which no store can alias */
    grun_activation later = s.target.activation;
    if (grun_activation_is_smooth(later))
        s.target.activation = GRUN_ACTIVATION_NONE;
    s.target.adds = false;
    const grun_geometry *g = s.geometry;
    grun_pixel at = s.at;
    size_t row = grun_geometry_index(g, &at), moved = 0;
    size_t lines = (size_t)(g->z.taps * g->y.taps * g->x.taps) / shape.width;
    bool movable = false;
    for (size_t i = 0; i < s.count; i++) {
        int64_t last = grun_axis_input(&g->x, at.x + (int64_t)shape.pixels - 1, g->x.taps - 1);
        if (movable && at.x && last < g->x.inputs) {
            moved += shape.pixels * (size_t)g->x.stride * g->channels;
        } else {
            movable = locate(&s, &at, shape);
            moved = 0;
        }
        size_t pixels = GRUN_MIN(shape.pixels, (size_t)(g->x.outputs - at.x));
        for (size_t channel = 0; channel < s.channels; channel += GRUN_LANES) {
            grun_vf32 sums[GRUN_STRIP_PIXELS];
            size_t left = s.channels - channel;
            if (left >= GRUN_LANES)
                sum_lines(sums, &s, lines, channel, moved + channel, GRUN_LANES, shape);
            else
                sum_lines(sums, &s, lines, channel, moved + channel, left, shape);
            if (left < GRUN_LANES && pixels == shape.pixels)
                grun_finish_vectors(&s.target, row, channel, sums, shape.pixels, 1, left, false);
            else
                grun_finish_tile(&s.target, row, channel, sums, shape.pixels, 1, pixels, left);
        }
        if (grun_activation_is_smooth(later))
            GRUN_SIMD(grun_gemm_code)
                .activate(later, s.target.out + row * s.target.stride, s.target.stride, pixels,
                          s.channels);
        row += pixels;
        grun_geometry_advance(g, &at, (int64_t)pixels);
    }
}

/* X(width, stride, dilation, grouped). Those of width 1 take any filter. */
#define EACH_FILTER(X)       \
    X(7, 1, 1, SINGLE)       \
    X(5, 1, 1, SINGLE)       \
    X(5, 2, 1, SINGLE)       \
    X(3, 1, 1, SINGLE)       \
    X(3, 2, 1, SINGLE)       \
    X(5, 1, 2, SINGLE)       \
    X(3, 1, 2, SINGLE)       \
    X(1, 1, 1, SINGLE)       \
    X(3, 1, 1, WHOLE_VECTOR) \
    X(3, 2, 1, WHOLE_VECTOR) \
    X(3, 1, 1, IN_VECTOR)    \
    X(3, 2, 1, IN_VECTOR)    \
    X(1, 1, 1, IN_VECTOR)

#define DEFINE_KERNELS(width, stride, dilation, grouped)                                        \
    static void shorter_##width##_##stride##_##dilation##_##grouped(const grun_strips *strips)  \
    {                                                                                           \
        convolve(strips,                                                                        \
                 (strip_shape){ GRUN_STRIP_PIXELS - 1, width, stride, dilation, grouped });     \
    }                                                                                           \
    static void longer_##width##_##stride##_##dilation##_##grouped(const grun_strips *strips)   \
    {                                                                                           \
        convolve(strips, (strip_shape){ GRUN_STRIP_PIXELS, width, stride, dilation, grouped }); \
    }
EACH_FILTER(DEFINE_KERNELS)

#define LIST_KERNELS(width, stride, dilation, grouped)     \
    { width,                                               \
      stride,                                              \
      dilation,                                            \
      grouped,                                             \
      shorter_##width##_##stride##_##dilation##_##grouped, \
      longer_##width##_##stride##_##dilation##_##grouped },

static grun_strips_kernel choose(const grun_axis *x, size_t strip_pixels, size_t group)
{
    static const struct kernel {
        int64_t width, stride, dilation;
        grouping grouped;
        grun_strips_kernel shorter, longer;
    } kernels[] = { EACH_FILTER(LIST_KERNELS) };
    const struct kernel *k = kernels;
    while ((k->grouped == SINGLE) != (group == 1) ||
           (k->grouped == WHOLE_VECTOR && group != GRUN_LANES) ||
           (k->width > 1 &&
            (x->dilation != k->dilation || x->taps % k->width || x->stride != k->stride)))
        k++;
    return strip_pixels == GRUN_STRIP_PIXELS ? k->longer : k->shorter;
}

static void add_to_image(float *image, const float *weights, const float *gradient,
                         grun_tap_line line)
{
    GRUN_EACH_VECTOR(c, lanes, line.channels, {
        grun_vf32 weight = grun_vload_some(weights + c, lanes);
        for (size_t i = 0; i < line.pixels; i++) {
            float *sum = image + i * line.image_stride + c;
            grun_vf32 term = grun_vload_some(gradient + i * line.channels + c, lanes);
            grun_vstore_some(sum, grun_vfma(term, weight, grun_vload_some(sum, lanes)), lanes);
        }
    });
}

static void add_to_weights(float *weights, const float *image, const float *gradient,
                           grun_tap_line line)
{
    GRUN_EACH_VECTOR(c, lanes, line.channels, {
        grun_vf32 sum = grun_vsplat(0);
        for (size_t i = 0; i < line.pixels; i++)
            sum = grun_vfma(grun_vload_some(image + i * line.image_stride + c, lanes),
                            grun_vload_some(gradient + i * line.channels + c, lanes), sum);
        grun_vstore_some(weights + c, grun_vload_some(weights + c, lanes) + sum, lanes);
    });
}

const grun_depthwise GRUN_SIMD(grun_depthwise_code) = { GRUN_LANES, choose, add_to_image,
                                                        add_to_weights };
