/* The gradient of a convolution with respect to its filter: the transposed patches of the image,
 * times the gradient of the result.
 *
 * An item of work is a band of the filter's rows, summed over a share of the pixels. It gathers
 * that band of the patches a few pixels at a time, so they never leave the cache. A small filter
 * has too few bands for the threads, and so has several shares, which are added up in order.
 *
 * With Winograd's method, a band is a block of channels and a share has squares of pixels. */
#include <string.h>

#include "kernels/nn/conv/conv.h"
#include "kernels/nn/conv/depthwise.h"
#include "kernels/nn/conv/winograd_gradient.h"
#include "kernels/nn/gemm/gemm.h"
#include "kernels/nn/gemm/plain.h"
#include "kernels/pool.h"

#define BAND_ROWS 96
#define CHUNK_PIXELS 112
/* With fewer, the taps along a line are gathered together. */
#define FEW_CHANNELS 16
/* These do not follow the number of threads, so that rounding does not either. */
#define ENOUGH_ITEMS 24
#define DEPTHWISE_SHARES 256
#define MIN_SHARE_PIXELS 256
#define MIN_SHARE_SQUARES 192

static grun_status infer(grun_infer *op, grun_error *err)
{
    const grun_conv_attrs *attrs = op->attrs;
    if (!grun_dtype_is_float(op->in[0].dtype))
        return grun_invalid(err, "takes floats, not %s", grun_dtype_text(op->in[0].dtype));
    grun_shape filter;
    GRUN_TRY(grun_window_read_shape(&attrs->window, &op->in[2], "the filter shape", &filter, err));
    return grun_conv_gradient_infer(op, &op->in[0].shape, &filter, &op->in[1].shape, &filter, err);
}

typedef struct params {
    grun_conv conv;
    grun_plain_loop loop;
    const grun_depthwise *depthwise; /* if set, it takes the loop's place */
    bool on_core; /* or else a band is one tap of every group, and is summed by the loop */
    const struct params *direct; /* set if Winograd's method goes first, for when that fails */
    grun_winograd_gradient winograd;
    size_t element_bytes, filter_bytes;
    size_t bands, shares;
    size_t thread_bytes; /* of scratch, which the sums of all shares but the first follow */
} params;

/* Output pixels on one line, and the input that one tap of each reads. */
typedef struct stretch {
    size_t count;
    grun_span inside; /* those that do not read padding */
    size_t first;     /* the element that the first of those reads */
    int64_t line, x;  /* where the very first reads; the line is -1 if it is padding */
} stretch;

/* Takes at most `most` pixels from `*at`, and moves it past them. They read so many adjacent taps.
 */
static stretch next_stretch(const grun_geometry *g, grun_pixel *at, const grun_pixel *tap,
                            int64_t taps, size_t most)
{
    stretch s = { GRUN_MIN(most, (size_t)(g->x.outputs - at->x)) };
    s.line = grun_geometry_line(g, at, tap->z, tap->y);
    s.x = grun_axis_input(&g->x, at->x, tap->x);
    grun_axis corners = { .inputs = g->x.inputs - (taps - 1) };
    if (s.line >= 0)
        s.inside = grun_axis_clip(&corners, s.x, g->x.stride, (int64_t)s.count);
    if (s.inside.begin < s.inside.end)
        s.first = (size_t)s.line + (size_t)(s.x + s.inside.begin * g->x.stride) * g->channels;
    grun_geometry_advance(g, at, (int64_t)s.count);
    return s;
}

static grun_pixel tap_at(const grun_geometry *g, size_t index)
{
    int64_t line = (int64_t)index / g->x.taps;
    return (grun_pixel){ 0, line / g->y.taps, line % g->y.taps, (int64_t)index % g->x.taps };
}

/* Some adjacent floats of each pixel's patch, which are also adjacent in the image. */
typedef struct run {
    size_t channel, width;
    int64_t taps;
} run;

/* Gathers pixels [begin, end) of a stretch, in which some or all of the run is padding. */
static void gather_border(const grun_geometry *g, float *to, size_t to_stride, const float *image,
                          const stretch *s, run r, int64_t begin, int64_t end)
{
    if (begin == end)
        return;
    grun_gemm_code()->copy_rows(to + begin * to_stride, to_stride, grun_padding_zeros, 0,
                                (size_t)(end - begin), r.width);
    size_t length = (size_t)g->x.inputs * g->channels;
    for (int64_t i = begin; i < end && s->line >= 0 && r.taps > 1; i++) {
        int64_t x = s->x + i * g->x.stride;
        if (x <= -r.taps || x >= g->x.inputs)
            continue;
        size_t first = (size_t)x * g->channels + r.channel; /* which wraps before the line */
        for (size_t k = 0; k < r.width; k++)
            if (first + k < length)
                to[i * to_stride + k] = image[s->line + (first + k)];
    }
}

/* Writes a row of `band.count` floats for each pixel. */
static void gather_patches(const grun_conv *conv, float *patches, const float *image,
                           grun_portion band, grun_portion pixels)
{
    const grun_geometry *g = &conv->geometry;
    size_t inputs = conv->group_inputs;
    bool merges = conv->groups == 1 && g->x.dilation == 1 && inputs < FEW_CHANNELS;
    grun_pixel start = grun_geometry_output(g, pixels.first);
    for (size_t row = 0; row < band.count;) {
        grun_pixel tap = tap_at(g, (band.first + row) / inputs), at = start;
        run r = { (band.first + row) % inputs };
        r.width = GRUN_MIN((merges ? g->x.taps - tap.x : 1) * inputs - r.channel, band.count - row);
        r.taps = (int64_t)GRUN_CEIL_DIV(r.channel + r.width, inputs);
        for (size_t done = 0; done < pixels.count;) {
            stretch s = next_stretch(g, &at, &tap, r.taps, pixels.count - done);
            float *to = patches + done * band.count + row;
            gather_border(g, to, band.count, image, &s, r, 0, s.inside.begin);
            grun_gemm_code()->copy_rows(to + s.inside.begin * band.count, band.count,
                                        image + s.first + r.channel,
                                        (size_t)g->x.stride * g->channels,
                                        (size_t)(s.inside.end - s.inside.begin), r.width);
            gather_border(g, to, band.count, image, &s, r, s.inside.end, (int64_t)s.count);
            done += s.count;
        }
        row += r.width;
    }
}

static grun_gemm product_of(const grun_conv *conv, size_t rows, size_t pixels)
{
    grun_gemm gemm = {
        .batch = 1,
        .rows = rows,
        .b = { 1, pixels, conv->group_outputs, .row_stride = conv->outputs, .column_stride = 1 },
        .a_stride = rows,
        .a_transposed = true,
        .serial = true,
    };
    grun_panels_init(&gemm.b);
    grun_gemm_plan(&gemm);
    return gemm;
}

static void sum_on_core(const params *p, const grun_gradient_operands *operands, size_t index,
                        grun_portion share)
{
    const grun_conv *conv = &p->conv;
    size_t bands = p->bands / conv->groups, group = index / bands;
    grun_portion band =
        grun_portion_in_units(conv->taps * conv->group_inputs, BAND_ROWS / 4, bands, index % bands);
    const float *image = operands->image + group * conv->group_inputs;
    const float *gradient = operands->gradient + group * conv->group_outputs;
    float *patches = operands->scratch;
    grun_gemm_operands in = {
        .a = patches,
        .target = { operands->filter + band.first * conv->outputs + group * conv->group_outputs,
                    conv->outputs },
        .scratch = patches + (size_t)BAND_ROWS * CHUNK_PIXELS,
    };
    size_t chunks = GRUN_CEIL_DIV(share.count, CHUNK_PIXELS);
    for (size_t i = 0; i < chunks && grun_stop_reason(operands->stop) == GRUN_OK; i++) {
        grun_portion pixels = grun_portion_of(share.count, chunks, i);
        pixels.first += share.first;
        grun_gemm gemm = product_of(conv, band.count, pixels.count);
        gather_patches(conv, patches, image, band, pixels);
        in.b = gradient + pixels.first * conv->outputs;
        in.target.adds = i > 0;
        grun_gemm_run(&gemm, &in);
    }
}

/* Adds the products of `count` pixels to the weights of one tap. */
static void add_pixels(const params *p, char *weights, const char *image, const char *gradient,
                       size_t count)
{
    const grun_conv *conv = &p->conv;
    const grun_geometry *g = &conv->geometry;
    size_t size = p->element_bytes;
    size_t stride = (size_t)g->x.stride * g->channels;
    if (p->depthwise) {
        p->depthwise->add_to_weights((float *)weights, (const float *)image,
                                     (const float *)gradient,
                                     (grun_tap_line){ count, conv->outputs, stride });
        return;
    }
    grun_plain_shape shape = { count, conv->group_outputs, stride, .b_step = conv->outputs,
                               .b_column = 1 };
    for (size_t channel = 0; channel < g->channels; channel++) {
        size_t row = channel % conv->group_inputs;
        size_t column = channel / conv->group_inputs * conv->group_outputs;
        p->loop(weights + (row * conv->outputs + column) * size, image + channel * size,
                gradient + column * size, &shape);
    }
}

static void sum_plainly(const grun_args *args, char *sums, size_t index, grun_portion share)
{
    const params *p = args->params;
    const grun_geometry *g = &p->conv.geometry;
    size_t tap_bytes = p->filter_bytes / p->bands, pixel_bytes = p->conv.outputs * p->element_bytes;
    char *weights = memset(sums + index * tap_bytes, 0, tap_bytes);
    grun_pixel tap = tap_at(g, index), at = grun_geometry_output(g, share.first);
    for (size_t done = 0; done < share.count && grun_stop_reason(args->stop) == GRUN_OK;) {
        stretch s = next_stretch(g, &at, &tap, 1, GRUN_MIN(share.count - done, CHUNK_PIXELS));
        add_pixels(p, weights, (const char *)args->in[0] + s.first * p->element_bytes,
                   (const char *)args->in[1] + (share.first + done + s.inside.begin) * pixel_bytes,
                   (size_t)(s.inside.end - s.inside.begin));
        done += s.count;
    }
}

static void *sums_of(const grun_args *args, size_t share)
{
    const params *p = args->params;
    if (!share)
        return args->out[0];
    return (char *)args->scratch + grun_pool_threads() * p->thread_bytes +
           (share - 1) * p->filter_bytes;
}

typedef struct job {
    grun_args args;
    atomic_bool not_finite;
} job;

static void sum_items(void *context, size_t begin, size_t end, int thread)
{
    job *work = context;
    const grun_args *args = &work->args;
    const params *p = args->params;
    size_t terms = p->direct ? p->winograd.squares.count : p->conv.pixels;
    for (size_t item = begin; item < end; item++) {
        size_t band = item % p->bands;
        grun_portion share = grun_portion_of(terms, p->shares, item / p->bands);
        grun_gradient_operands in = { args->in[0], args->in[1], sums_of(args, item / p->bands),
                                      (float *)((char *)args->scratch + thread * p->thread_bytes),
                                      args->stop };
        if (p->direct) {
            if (!grun_winograd_gradient_sum(&p->winograd, &in, band, share))
                work->not_finite = true;
        } else if (p->on_core) {
            sum_on_core(p, &in, band, share);
        } else {
            sum_plainly(args, (char *)in.filter, band, share);
        }
    }
}

static void add_shares(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    static const float one_f32 = 1;
    static const double one_f64 = 1;
    const grun_args *args = context;
    const params *p = args->params;
    size_t size = p->element_bytes;
    grun_plain_shape shape = { p->shares - 1, end - begin, .b_step = p->filter_bytes / size,
                               .b_column = 1 };
    p->loop((char *)args->out[0] + begin * size,
            size == sizeof(float) ? (const void *)&one_f32 : &one_f64,
            (const char *)sums_of(args, 1) + begin * size, &shape);
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    const params *p = args->params;
    size_t weights = p->filter_bytes / p->element_bytes;
    size_t operations = p->conv.pixels / p->shares * GRUN_CEIL_DIV(weights / p->bands, 4);
    job work = { *args };
    grun_parallel_for(args->stop, p->shares * p->bands, grun_grain(operations), sum_items, &work);
    GRUN_TRY(grun_stop_check(args->stop, err));
    if (work.not_finite) {
        work.args.params = p->direct;
        return kernel(&work.args, err);
    }
    if (p->shares > 1)
        grun_parallel_for(args->stop, weights, grun_grain(p->shares), add_shares, (void *)args);
    return GRUN_OK;
}

static size_t scratch_bytes_of(const params *p)
{
    return grun_pool_threads() * p->thread_bytes + (p->shares - 1) * p->filter_bytes;
}

static grun_status plan_winograd(grun_prepare *op, const grun_winograd_gradient *winograd,
                                 grun_error *err)
{
    const params *direct = op->params;
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    *p = *direct;
    p->direct = direct;
    p->winograd = *winograd;
    p->bands = winograd->input_blocks * winograd->output_blocks;
    p->shares = GRUN_MIN(GRUN_CEIL_DIV(ENOUGH_ITEMS, p->bands),
                         GRUN_CEIL_DIV(winograd->squares.count, MIN_SHARE_SQUARES));
    p->thread_bytes = winograd->scratch_bytes;
    op->scratch_bytes = GRUN_MAX(op->scratch_bytes, scratch_bytes_of(p));
    return GRUN_OK;
}

static grun_status plan(grun_prepare *op, const grun_epilogue *epilogue, grun_error *err)
{
    (void)epilogue;
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    grun_dtype dtype = op->in[0].dtype;
    grun_conv conv = p->conv = grun_conv_of(op->attrs, &op->in[0].shape, &op->out[0].shape);
    size_t rows = conv.taps * conv.group_inputs;
    p->loop = grun_plain_loop_for(dtype);
    p->on_core = dtype == GRUN_F32 && conv.group_inputs * conv.group_outputs > 1;
    p->depthwise = dtype == GRUN_F32 && !p->on_core ? grun_depthwise_code() : NULL;
    p->element_bytes = grun_dtype_bytes(dtype);
    p->filter_bytes = rows * conv.outputs * p->element_bytes;
    p->bands = p->on_core ? conv.groups * GRUN_CEIL_DIV(rows, BAND_ROWS) : conv.taps;
    /* Depthwise sums wait for memory, and a short share stays in cache from tap to tap. */
    p->shares = GRUN_MIN(p->depthwise ? DEPTHWISE_SHARES : GRUN_CEIL_DIV(ENOUGH_ITEMS, p->bands),
                         GRUN_CEIL_DIV(conv.pixels, MIN_SHARE_PIXELS));
    if (p->on_core) {
        size_t panel_width = product_of(&conv, 1, 1).b.width;
        p->thread_bytes = CHUNK_PIXELS * (BAND_ROWS + panel_width) * sizeof(float);
    }
    op->scratch_bytes = scratch_bytes_of(p);
    op->flops = grun_product_flops(conv.pixels * conv.outputs, rows);
    op->kernel = kernel;
    grun_winograd_gradient winograd;
    if (dtype == GRUN_F32 && grun_winograd_gradient_plan(&conv, &winograd))
        return plan_winograd(op, &winograd, err);
    return GRUN_OK;
}

GRUN_CONV_GRADIENT_OP(conv_filter_gradient, "ConvFilterGradient", infer, plan);
