/* Planning convolution whose groups are single channels, or fit in a vector, and sharing its strips
 * among threads. */
#include "kernels/nn/conv/depthwise.h"

#include "kernels/nn/conv/conv.h"
#include "kernels/nn/gemm/panels.h"
#include "kernels/pool.h"

/* A small image is divided among threads by channels, as the products around it are. Blocks of this
 * many keep their weights in L1. */
#define NARROW_BLOCK 128
/* Shorter vectors are filled well enough by the GEMM core. */
#define MIN_GROUPED_LANES 8

typedef struct params {
    grun_geometry geometry; /* with a channel for each output */
    grun_epilogue epilogue;
    grun_strips_kernel convolve;
    /* A constant filter has a panel for each vector of channels. As it came, its rows would often
     * fall in the same few sets of the cache. */
    const float *packed;
    size_t row_stride, channel_stride;
    size_t multiplier, group, out_stride;
    size_t strip_pixels, line_strips, strips; /* the last, in the whole batch */
    size_t block_channels, blocks;
    size_t pointers_bytes; /* for each thread */
    size_t grain;
} params;

typedef struct job {
    const params *p;
    const grun_args *args;
    float *image;
} job;

bool grun_depthwise_suits(const grun_conv *conv)
{
    if (conv->groups == 1)
        return false;
    if (conv->group_inputs > 1) {
        size_t lanes = grun_depthwise_code()->lanes;
        return conv->group_outputs == conv->group_inputs && lanes % conv->group_inputs == 0 &&
               lanes >= MIN_GROUPED_LANES;
    }
    /* A multiplier costs a copy of the whole image, which a long stride would hardly read. */
    const grun_geometry *g = &conv->geometry;
    return conv->group_outputs == 1 ||
           grun_geometry_inputs(g) / conv->taps <= grun_geometry_outputs(g);
}

/* With each channel repeated, a multiplier of 1 gives the same result. */
static void repeat_channels(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const job *work = context;
    const float *from = work->args->in[0];
    size_t multiplier = work->p->multiplier;
    for (size_t i = begin; i < end; i++)
        for (size_t copy = 0; copy < multiplier; copy++)
            work->image[i * multiplier + copy] = from[i];
}

static void convolve_strips(void *context, size_t begin, size_t end, int thread)
{
    const job *work = context;
    const params *p = work->p;
    const grun_geometry *g = &p->geometry;
    grun_target target = grun_target_of(&p->epilogue, work->args, p->out_stride);
    const float *filter = p->packed ? p->packed : work->args->in[1];
    while (begin < end) {
        size_t channel = begin / p->strips * p->block_channels, strip = begin % p->strips;
        size_t pixel =
            strip / p->line_strips * g->x.outputs + strip % p->line_strips * p->strip_pixels;
        grun_strips strips = {
            .geometry = g,
            .image = work->image + channel,
            .filter = filter + channel * p->channel_stride,
            .row_stride = p->row_stride,
            .channel_stride = p->channel_stride,
            .channels = GRUN_MIN(p->block_channels, g->channels - channel),
            .group = p->group,
            .target = grun_target_at(&target, 0, channel),
            .at = grun_geometry_output(g, pixel),
            .count = GRUN_MIN(end - begin, p->strips - strip),
            .pointers = (const float **)((char *)work->args->scratch + thread * p->pointers_bytes),
        };
        p->convolve(&strips);
        begin += strips.count;
    }
}

static size_t image_floats(const params *p)
{
    return p->geometry.batch * grun_geometry_inputs(&p->geometry) * p->geometry.channels;
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    const params *p = args->params;
    job work = { p, args, args->in[0] };
    if (p->multiplier > 1) {
        work.image = (float *)((char *)args->scratch + grun_pool_threads() * p->pointers_bytes);
        grun_parallel_for(args->stop, image_floats(p) / p->multiplier, grun_grain(p->multiplier),
                          repeat_channels, &work);
        GRUN_TRY(grun_stop_check(args->stop, err));
    }
    grun_parallel_for(args->stop, p->blocks * p->strips, p->grain, convolve_strips, &work);
    return GRUN_OK;
}

grun_status grun_depthwise_prepare(grun_prepare *op, const grun_conv *conv,
                                   const grun_epilogue *epilogue, grun_error *err)
{
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    const grun_depthwise *code = grun_depthwise_code();
    p->geometry = conv->geometry;
    p->geometry.channels = conv->outputs;
    p->epilogue = *epilogue;
    p->out_stride = conv->out_stride;
    p->group = conv->group_inputs;
    p->multiplier = conv->group_outputs / p->group;

    grun_panels panels = { 1,
                           conv->taps * p->group,
                           conv->outputs,
                           .row_stride = conv->outputs,
                           .column_stride = 1,
                           .code = grun_gemm_code(),
                           .width = code->lanes };
    GRUN_TRY(grun_panels_prepare(op, &panels, &p->packed, err));
    p->row_stride = p->packed ? panels.width : panels.columns;
    p->channel_stride = p->packed ? panels.rows : 1;

    size_t width = (size_t)p->geometry.x.outputs;
    p->line_strips = GRUN_CEIL_DIV(width, GRUN_STRIP_PIXELS);
    p->strip_pixels = GRUN_MAX(GRUN_CEIL_DIV(width, p->line_strips), GRUN_STRIP_PIXELS - 1);
    p->strips = conv->pixels / width * p->line_strips;
    p->convolve = code->choose(&p->geometry.x, p->strip_pixels, p->group);

    size_t blocks =
        GRUN_CEIL_DIV(conv->outputs, conv->pixels < conv->outputs ? NARROW_BLOCK : GRUN_MAX_RUN);
    p->block_channels = GRUN_ROUND_UP(GRUN_CEIL_DIV(conv->outputs, blocks), code->lanes);
    p->blocks = GRUN_CEIL_DIV(conv->outputs, p->block_channels);
    /* These operations wait for memory more than a product's do. */
    p->grain =
        grun_grain(2 * conv->taps * p->group * p->strip_pixels * (p->block_channels / code->lanes));

    p->pointers_bytes = conv->taps * GRUN_STRIP_PIXELS * sizeof(float *);
    size_t image_bytes = 0;
    if (p->multiplier > 1 && __builtin_mul_overflow(grun_shape_count(&op->in[0].shape),
                                                    p->multiplier * sizeof(float), &image_bytes))
        return grun_no_memory(err, "scratch space");
    if (__builtin_add_overflow(grun_pool_threads() * p->pointers_bytes, image_bytes,
                               &op->scratch_bytes))
        return grun_no_memory(err, "scratch space");
    op->in_place = grun_product_residual_input(epilogue);
    op->kernel = kernel;
    return GRUN_OK;
}
