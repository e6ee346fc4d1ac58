/* Max and average pooling. Windows are clipped to the image, so vast padding costs no time.
 *
 * As in TensorFlow, a maximum starts from the lowest finite number and passes over NaN. */
#include "kernels/nn/conv/pooling.h"

#include <float.h>
#include <inttypes.h>

#include "kernels/nn/gemm/product.h"
#include "kernels/pool.h"

/* X(tag, C type, dtype, lowest value) */
#define EACH_PLAIN_MAXIMUM(X)            \
    X(i8, int8_t, GRUN_I8, INT8_MIN)     \
    X(i16, int16_t, GRUN_I16, INT16_MIN) \
    X(i32, int32_t, GRUN_I32, INT32_MIN) \
    X(i64, int64_t, GRUN_I64, INT64_MIN) \
    X(u16, uint16_t, GRUN_U16, 0)        \
    X(u32, uint32_t, GRUN_U32, 0)        \
    X(u64, uint64_t, GRUN_U64, 0)        \
    X(f64, double, GRUN_F64, -DBL_MAX)

#define DEFINE_MAXIMUM(tag, T, dtype, lowest)                                        \
    static void max_##tag(void *pixel, const void *corner, const grun_pool_box *box) \
    {                                                                                \
        T *restrict out = pixel;                                                     \
        const T *in = corner;                                                        \
        size_t channels = box->channels;                                             \
        for (size_t i = 0; i < channels; i++)                                        \
            out[i] = lowest;                                                         \
        GRUN_EACH_IN_BOX (box, offset)                                               \
            for (size_t i = 0; i < channels; i++)                                    \
                out[i] = GRUN_MAX(in[offset + i], out[i]);                           \
    }
EACH_PLAIN_MAXIMUM(DEFINE_MAXIMUM)

static void average_f64(void *pixel, const void *corner, const grun_pool_box *box)
{
    double *restrict out = pixel;
    const double *in = corner;
    for (size_t i = 0; i < box->channels; i++)
        out[i] = 0;
    GRUN_EACH_IN_BOX (box, offset)
        for (size_t i = 0; i < box->channels; i++)
            out[i] += in[offset + i];
    for (size_t i = 0; i < box->channels; i++)
        out[i] /= box->divisor;
}

grun_status grun_pool_shape(const grun_pool_attrs *attrs, const grun_shape *image, grun_shape *out,
                            grun_error *err)
{
    for (int i = 0; i < GRUN_MIN(attrs->window.rank, GRUN_MAX_SPATIAL); i++)
        if (attrs->size[i] < 1)
            return grun_invalid(err, "the window size must be positive, not %" PRId64,
                                attrs->size[i]);
    return grun_window_infer(&attrs->window, attrs->size, image, out, err);
}

static grun_status infer(grun_infer *op, grun_error *err)
{
    grun_dtype dtype = op->in[0].dtype;
    if (!grun_dtype_is_float(dtype) &&
        !(op->op == &grun_op_max_pool && grun_dtype_is_integer(dtype)))
        return grun_invalid(err, "cannot pool values of type %s", grun_dtype_text(dtype));
    op->out[0].dtype = dtype;
    return grun_pool_shape(op->attrs, &op->in[0].shape, &op->out[0].shape, err);
}

typedef struct params {
    grun_geometry geometry;
    grun_pool_line line; /* for float32 and uint8 */
    grun_pool_loop loop; /* for the rest */
    grun_span inner_x;
    size_t element_bytes, grain;
    int64_t divisor;
    /* In place of the loops above, for few channels. */
    grun_pool_bander pool_band;
    grun_pool_band band; /* what all have in common */
    size_t band_pixels;
} params;

/* An average's divisor is the product of this for each axis. */
static double counted_taps(const params *p, const grun_axis *axis, int64_t output, size_t inside)
{
    if (p->divisor != GRUN_DIVISOR_PADDED)
        return p->divisor == GRUN_DIVISOR_ONE ? 1 : (double)inside;
    int64_t room = axis->inputs + axis->after - grun_axis_input(axis, output, 0);
    return (double)GRUN_MIN(axis->taps, GRUN_CEIL_DIV(room, axis->dilation));
}

static double counted_lines(const params *p, const grun_pixel *at, const grun_pool_box *box)
{
    return counted_taps(p, &p->geometry.z, at->z, box->counts[0]) *
           counted_taps(p, &p->geometry.y, at->y, box->counts[1]);
}

static void pool_pixels(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const params *p = args->params;
    const grun_geometry *g = &p->geometry;
    grun_pool_walk walk = grun_pool_walk_from(g, grun_geometry_output(g, begin));
    for (size_t i = begin, pixels; i < end; i += pixels) {
        grun_pixel at = walk.at;
        size_t corner = grun_pool_walk_next(g, &walk);
        walk.box.divisor =
            counted_lines(p, &at, &walk.box) * counted_taps(p, &g->x, at.x, walk.box.counts[2]);
        void *out = (char *)args->out[0] + i * g->channels * p->element_bytes;
        const void *in = (const char *)args->in[0] + corner * p->element_bytes;
        pixels = 1;
        if (!p->line) {
            p->loop(out, in, &walk.box);
            continue;
        }
        if (at.x >= p->inner_x.begin && at.x + 1 < p->inner_x.end) {
            pixels = GRUN_MIN(end - i, (size_t)(p->inner_x.end - at.x));
            grun_geometry_advance(g, &walk.at, (int64_t)pixels - 1);
            walk.on_line = walk.at.x != 0;
        }
        p->line(out, in, &walk.box, pixels, (size_t)g->x.stride * g->channels);
    }
}

static void pool_bands(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const params *p = args->params;
    const grun_geometry *g = &p->geometry;
    grun_pool_band band = p->band;
    grun_pixel at = grun_geometry_output(g, begin);
    for (size_t pixels; begin < end; begin += pixels) {
        pixels = GRUN_MIN(GRUN_MIN(end - begin, p->band_pixels), (size_t)(g->x.outputs - at.x));
        int64_t line = grun_pool_lines_at(g, &at, &band.lines);
        int64_t left = grun_axis_input(&g->x, at.x, 0);
        int64_t right = grun_axis_input(&g->x, at.x + (int64_t)pixels - 1, g->x.taps - 1) + 1;
        int64_t first = GRUN_MIN(GRUN_MAX(left, 0), right);
        int64_t last = GRUN_MAX(GRUN_MIN(right, g->x.inputs), first);
        bool reads = first < last && grun_pool_box_count(&band.lines);
        band.first = (const float *)args->in[0] + (reads ? line + first * g->channels : 0);
        band.before = (size_t)(first - left) * g->channels;
        band.inside = reads ? (size_t)(last - first) * g->channels : 0;
        band.after = (size_t)(right - first) * g->channels - band.inside;
        band.results = pixels * g->channels;
        if (p->band.divisors) {
            band.divisors = p->band.divisors + at.x * g->channels;
            band.line_divisor = (float)counted_lines(p, &at, &band.lines);
        }
        p->pool_band((float *)args->out[0] + begin * g->channels, &band);
        grun_geometry_advance(g, &at, (int64_t)pixels);
    }
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const params *p = args->params;
    grun_parallel_for(args->stop, p->geometry.batch * grun_geometry_outputs(&p->geometry), p->grain,
                      p->pool_band ? pool_bands : pool_pixels, (void *)args);
    return GRUN_OK;
}

static bool suits_bands(const grun_geometry *g)
{
    const int64_t widest = GRUN_LONGEST_BAND / 4 / (int64_t)g->channels;
    return g->channels * 4 <= grun_pooling_code()->lanes && g->x.taps <= widest &&
           g->x.dilation <= widest / g->x.taps && g->x.stride <= widest;
}

static grun_status plan_bands(grun_prepare *op, params *p, bool averages, grun_error *err)
{
    const grun_pooling *code = grun_pooling_code();
    const grun_geometry *g = &p->geometry;
    grun_pool_band *band = &p->band;
    *band = (grun_pool_band){
        .lines = grun_pool_walk_from(g, (grun_pixel){ 0 }).box,
        .step = (size_t)g->x.stride * g->channels,
        .taps = (size_t)g->x.taps,
        .tap_step = (size_t)g->x.dilation * g->channels,
    };
    band->lines.counts[2] = 1;
    band->lines.divisor = 1;
    band->vector_pixels = (code->lanes - g->channels) / band->step + 1;
    p->band_pixels = (GRUN_LONGEST_BAND - band->taps * band->tap_step) / band->step;
    p->pool_band = averages ? code->average_band : code->max_band;
    p->grain *= band->vector_pixels;
    if (!averages)
        return GRUN_OK;
    float *divisors = GRUN_ARENA_NEW(op->arena, float, (size_t)g->x.outputs * g->channels);
    if (!divisors)
        return grun_no_memory(err, "a plan");
    band->divisors = divisors;
    for (int64_t x = 0; x < g->x.outputs; x++) {
        grun_span inside = grun_pool_taps_inside(&g->x, x);
        for (size_t i = 0; i < g->channels; i++)
            *divisors++ = (float)counted_taps(p, &g->x, x, (size_t)(inside.end - inside.begin));
    }
    return GRUN_OK;
}

#define LIST_MAXIMUM(tag, T, dtype, lowest) [dtype] = max_##tag,

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    static const grun_pool_loop maxima[GRUN_DTYPES] = { EACH_PLAIN_MAXIMUM(LIST_MAXIMUM) };
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    const grun_pool_attrs *attrs = op->attrs;
    grun_dtype dtype = op->in[0].dtype;
    grun_geometry g = p->geometry = grun_geometry_of(&attrs->window, attrs->size, &op->in[0].shape);
    bool averages = op->op == &grun_op_average_pool;
    if (dtype == GRUN_F32)
        p->line = averages ? grun_pooling_code()->average_f32 : grun_pooling_code()->max_f32;
    else if (dtype == GRUN_U8)
        p->line = grun_pooling_code()->max_u8;
    else
        p->loop = averages ? average_f64 : maxima[dtype];
    p->inner_x = grun_axis_inner(&g.x);
    p->divisor = attrs->divisor;
    p->element_bytes = grun_dtype_bytes(dtype);

    size_t taps = grun_pool_taps(&g);
    p->grain = grun_grain((taps + 1) * GRUN_CEIL_DIV(g.channels, p->line ? 16 : 4));
    op->flops = grun_product_flops((size_t)grun_shape_count(&op->out[0].shape), taps) / 2;
    op->kernel = kernel;
    return dtype == GRUN_F32 && suits_bands(&g) ? plan_bands(op, p, averages, err) : GRUN_OK;
}

#define POOLING_OP(text)                                                                          \
    {                                                                                             \
        .name = (text), .min_inputs = 1, .max_inputs = 1, .outputs = 1, .traits = GRUN_OP_WIDENS, \
        .infer = infer, .prepare = prepare                                                        \
    }
const grun_op grun_op_max_pool = POOLING_OP("MaxPool");
const grun_op grun_op_average_pool = POOLING_OP("AveragePool");
