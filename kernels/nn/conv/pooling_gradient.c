/* The gradients of pooling, and the places of the maxima.
 *
 * Windows may overlap, so an item of work is a block of the channels of one whole image. */
#include <string.h>

#include "kernels/nn/conv/pooling.h"
#include "kernels/nn/gemm/product.h"
#include "kernels/pool.h"

#define BLOCK_CHANNELS 64
#define TIE_DISTANCE 1e-5F

#define DEFINE_LOOPS(tag, T, dtype)                                                                \
    /* The first of equals wins, and a NaN only if it comes first. */                              \
    static size_t winner_##tag(const T *corner, const grun_pool_box *box)                          \
    {                                                                                              \
        size_t best = 0;                                                                           \
        GRUN_EACH_IN_BOX (box, offset)                                                             \
            if (corner[offset] > corner[best])                                                     \
                best = offset;                                                                     \
        return best;                                                                               \
    }                                                                                              \
    static void to_first_##tag(void *sums, const void *corner, const void *gradient,               \
                               const grun_pool_box *box)                                           \
    {                                                                                              \
        for (size_t i = 0; i < box->channels; i++)                                                 \
            ((T *)sums)[i + winner_##tag((const T *)corner + i, box)] += ((const T *)gradient)[i]; \
    }                                                                                              \
    static void to_ties_##tag(void *sums, const void *corner, const void *gradient,                \
                              const grun_pool_box *box)                                            \
    {                                                                                              \
        for (size_t i = 0; i < box->channels; i++) {                                               \
            const T *in = (const T *)corner + i, most = in[winner_##tag(in, box)];                 \
            GRUN_EACH_IN_BOX (box, offset)                                                         \
                if (most - in[offset] < TIE_DISTANCE)                                              \
                    ((T *)sums)[i + offset] += ((const T *)gradient)[i];                           \
        }                                                                                          \
    }                                                                                              \
    static void to_all_##tag(void *sums, const void *corner, const void *gradient,                 \
                             const grun_pool_box *box)                                             \
    {                                                                                              \
        (void)corner;                                                                              \
        T *restrict out = sums, share = 1 / (T)grun_pool_box_count(box);                           \
        GRUN_EACH_IN_BOX (box, offset)                                                             \
            for (size_t i = 0; i < box->channels; i++)                                             \
                out[offset + i] += ((const T *)gradient)[i] * share;                               \
    }
GRUN_EACH_FLOAT(DEFINE_LOOPS)

static grun_status infer_pooled(const grun_infer *op, const grun_shape *image, grun_shape *out,
                                grun_error *err)
{
    if (!grun_dtype_is_float(op->in[0].dtype))
        return grun_invalid(err, "takes floats, not %s", grun_dtype_text(op->in[0].dtype));
    return grun_pool_shape(op->attrs, image, out, err);
}

static grun_status infer_gradient(grun_infer *op, grun_error *err)
{
    const grun_pool_attrs *attrs = op->attrs;
    grun_shape image = op->in[1].shape, pooled;
    if (op->op == &grun_op_average_pool_gradient)
        GRUN_TRY(
            grun_window_read_shape(&attrs->window, &op->in[1], "the image shape", &image, err));
    else
        GRUN_TRY(grun_fact_expect_dtype(&op->in[1], "the image", op->in[0].dtype, err));
    GRUN_TRY(infer_pooled(op, &image, &pooled, err));
    op->out[0] =
        grun_fact_of(op->in[0].dtype, image.rank < 0 ? grun_shape_unknown(pooled.rank) : image);
    return grun_window_expect_gradient(&image, &pooled, &op->in[0].shape, err);
}

typedef struct params {
    grun_geometry geometry;
    grun_pool_spread spread;
    bool reads_image;
    size_t element_bytes, blocks, grain;
} params;

static void clear_block(const params *p, char *image, size_t channels)
{
    const grun_geometry *g = &p->geometry;
    size_t pixels = grun_geometry_inputs(g), pixel_bytes = g->channels * p->element_bytes;
    if (channels == g->channels)
        memset(image, 0, pixels * pixel_bytes);
    else
        for (size_t i = 0; i < pixels; i++)
            memset(image + i * pixel_bytes, 0, channels * p->element_bytes);
}

static void spread_blocks(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const params *p = args->params;
    const grun_geometry *g = &p->geometry;
    size_t size = p->element_bytes, pixels = grun_geometry_outputs(g);
    for (size_t item = begin; item < end; item++) {
        size_t image = item / p->blocks, channel = item % p->blocks * BLOCK_CHANNELS;
        grun_pool_walk walk = grun_pool_walk_from(g, (grun_pixel){ (int64_t)image });
        walk.box.channels = GRUN_MIN(BLOCK_CHANNELS, g->channels - channel);
        char *sums = (char *)args->out[0] + channel * size;
        clear_block(p, sums + image * grun_geometry_inputs(g) * g->channels * size,
                    walk.box.channels);
        for (size_t i = image * pixels; i < (image + 1) * pixels; i++) {
            if (walk.at.x == 0 && grun_stop_reason(args->stop) != GRUN_OK)
                return;
            size_t corner = grun_pool_walk_next(g, &walk);
            if (grun_pool_box_count(&walk.box))
                p->spread(
                    sums + corner * size,
                    p->reads_image ? (const char *)args->in[1] + (corner + channel) * size : NULL,
                    (const char *)args->in[0] + (i * g->channels + channel) * size, &walk.box);
        }
    }
}

static grun_status gradient_kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const params *p = args->params;
    grun_parallel_for(args->stop, p->geometry.batch * p->blocks, p->grain, spread_blocks,
                      (void *)args);
    return GRUN_OK;
}

static params *new_params(grun_prepare *op, const grun_shape *image)
{
    const grun_pool_attrs *attrs = op->attrs;
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return NULL;
    const grun_geometry g = p->geometry = grun_geometry_of(&attrs->window, attrs->size, image);
    p->element_bytes = grun_dtype_bytes(op->in[0].dtype);
    op->flops =
        grun_product_flops(g.batch * grun_geometry_outputs(&g) * g.channels, grun_pool_taps(&g));
    return p;
}

static grun_status prepare_gradient(grun_prepare *op, grun_error *err)
{
    params *p = new_params(op, &op->out[0].shape);
    if (!p)
        return grun_no_memory(err, "a plan");
    bool single = op->in[0].dtype == GRUN_F32;
    p->reads_image = op->op != &grun_op_average_pool_gradient;
    if (!p->reads_image)
        p->spread = single ? to_all_f32 : to_all_f64;
    else if (op->op == &grun_op_max_pool_tied_gradient)
        p->spread = single ? to_ties_f32 : to_ties_f64;
    else if (single && grun_pool_taps(&p->geometry) <= INT32_MAX)
        p->spread = grun_pooling_code()->max_gradient_f32;
    else
        p->spread = single ? to_first_f32 : to_first_f64;
    p->blocks = GRUN_CEIL_DIV(p->geometry.channels, BLOCK_CHANNELS);
    p->grain = grun_grain(grun_geometry_inputs(&p->geometry) * BLOCK_CHANNELS / 4);
    op->kernel = gradient_kernel;
    return GRUN_OK;
}

#define GRADIENT_OP(text, values)                                                                 \
    {                                                                                             \
        .name = (text), .min_inputs = 2, .max_inputs = 2, .outputs = 1, .traits = GRUN_OP_WIDENS, \
        .value_inputs = (values), .infer = infer_gradient, .prepare = prepare_gradient            \
    }
const grun_op grun_op_max_pool_gradient = GRADIENT_OP("MaxPoolGradient", 0);
const grun_op grun_op_max_pool_tied_gradient = GRADIENT_OP("MaxPoolTiedGradient", 0);
const grun_op grun_op_average_pool_gradient = GRADIENT_OP("AveragePoolGradient", GRUN_INPUT(1));

static grun_status infer_argmax(grun_infer *op, grun_error *err)
{
    op->out[0].dtype = GRUN_I64;
    return infer_pooled(op, &op->in[0].shape, &op->out[0].shape, err);
}

static void find_maxima(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const params *p = args->params;
    const grun_geometry *g = &p->geometry;
    grun_pool_walk walk = grun_pool_walk_from(g, grun_geometry_output(g, begin));
    int64_t *out = (int64_t *)args->out[0] + begin * g->channels;
    for (size_t pixel = begin; pixel < end; pixel++) {
        size_t corner = grun_pool_walk_next(g, &walk);
        for (size_t i = corner; i < corner + g->channels; i++) {
            if (!grun_pool_box_count(&walk.box))
                *out++ = -1;
            else if (p->element_bytes == sizeof(float))
                *out++ = (int64_t)(i + winner_f32((const float *)args->in[0] + i, &walk.box));
            else
                *out++ = (int64_t)(i + winner_f64((const double *)args->in[0] + i, &walk.box));
        }
    }
}

static grun_status argmax_kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const grun_geometry *g = &((const params *)args->params)->geometry;
    grun_parallel_for(args->stop, g->batch * grun_geometry_outputs(g),
                      grun_grain(grun_pool_taps(g) * g->channels), find_maxima, (void *)args);
    return GRUN_OK;
}

static grun_status prepare_argmax(grun_prepare *op, grun_error *err)
{
    op->kernel = argmax_kernel;
    return new_params(op, &op->in[0].shape) ? GRUN_OK : grun_no_memory(err, "a plan");
}

const grun_op grun_op_argmax_pool = {
    .name = "ArgMaxPool",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .traits = GRUN_OP_WIDENS,
    .infer = infer_argmax,
    .prepare = prepare_argmax,
};
