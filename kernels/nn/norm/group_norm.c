/* Group norm in either layout. The loops are in normalise_vector.c.
 *
 * Channels-first, a group is one row. Channels-last, it takes three steps: summing each channel
 * over blocks of pixels, combining those sums for each group, and writing. A block's sums are of
 * the distances from its first pixel, so a large mean costs no digits. */
#include "kernels/nn/norm/group_norm.h"

#include <inttypes.h>
#include <math.h>

#include "kernels/nn/norm/normalise.h"
#include "kernels/pool.h"

#define BLOCK_PIXELS 128

enum {
    IMAGE,
    SCALE,
    BIAS
};

static int64_t channels_of(const grun_group_norm_attrs *attrs, const grun_shape *image)
{
    return image->dims[attrs->channels_last ? image->rank - 1 : 1];
}

static grun_status infer(grun_infer *op, grun_error *err)
{
    const grun_group_norm_attrs *attrs = op->attrs;
    const grun_shape *image = &op->in[IMAGE].shape;
    GRUN_TRY(grun_fact_expect_dtype(&op->in[IMAGE], "the image", GRUN_F32, err));
    int64_t channels = image->rank < 3 ? GRUN_UNKNOWN_DIM : channels_of(attrs, image);
    if (attrs->groups < 1 || (image->rank >= 0 && image->rank < 3) ||
        GRUN_MAX(channels, 0) % attrs->groups)
        return grun_invalid(err, "the channels of %s do not divide into %" PRId64 " groups",
                            grun_shape_text(image).text, attrs->groups);
    for (int i = SCALE; i <= BIAS; i++) {
        const char *what = i == SCALE ? "the scale" : "the bias";
        const grun_shape *shape = &op->in[i].shape;
        GRUN_TRY(grun_fact_expect_dtype(&op->in[i], what, GRUN_F32, err));
        GRUN_TRY(grun_fact_expect_rank(&op->in[i], what, 1, err));
        int64_t length = grun_shape_count(shape);
        if (length >= 0 && channels >= 0 && length != channels && length != attrs->groups)
            return grun_invalid(err, "%s has shape %s, but there are %" PRId64 " channels", what,
                                grun_shape_text(shape).text, channels);
    }
    op->out[0] = grun_fact_of(GRUN_F32, *image);
    return GRUN_OK;
}

typedef struct params {
    const grun_normalising *code;
    size_t images, pixels, groups, width, channels; /* the width is a group's channels */
    size_t scale_step, bias_step;                   /* from one channel of a group to the next */
    size_t blocks;                                  /* of an image */
    double epsilon;
} params;

static grun_norm_group group_of(const grun_args *args, size_t group)
{
    const params *p = args->params;
    return (grun_norm_group){
        .channels = p->width,
        .pixels = p->pixels,
        .epsilon = p->epsilon,
        .scale = (const float *)args->in[SCALE] + group * (p->scale_step ? p->width : 1),
        .bias = (const float *)args->in[BIAS] + group * (p->bias_step ? p->width : 1),
        .scale_step = p->scale_step,
        .bias_step = p->bias_step,
    };
}

static void normalise_planes(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const params *p = args->params;
    for (size_t i = begin, count; i < end; i += count) {
        count = GRUN_MIN(end - i, p->groups - i % p->groups);
        grun_norm_group group = group_of(args, i % p->groups);
        size_t at = i * p->width * p->pixels;
        p->code->planes((float *)args->out[0] + at, (const float *)args->in[IMAGE] + at, count,
                        &group);
    }
}

static grun_status planes_kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const params *p = args->params;
    grun_parallel_for(args->stop, p->images * p->groups, grun_grain(p->width * p->pixels),
                      normalise_planes, (void *)args);
    return GRUN_OK;
}

/* For each image, the scratch space has these rows of channels: a centre, a gain and a shift, and
 * then the distances and the squares of each block. */
#define IMAGE_ROWS(p) (3 + 2 * (p)->blocks)

typedef struct block {
    size_t start, pixels; /* the former is an element of the batch */
    float *terms, *sums;
} block;

static block block_of(const grun_args *args, size_t image, size_t index)
{
    const params *p = args->params;
    float *terms = (float *)args->scratch + image * IMAGE_ROWS(p) * p->channels;
    size_t first = index * BLOCK_PIXELS;
    return (block){ (image * p->pixels + first) * p->channels,
                    GRUN_MIN(BLOCK_PIXELS, p->pixels - first), terms,
                    terms + (3 + 2 * index) * p->channels };
}

static void sum_blocks(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const params *p = args->params;
    for (size_t i = begin; i < end; i++) {
        block b = block_of(args, i / p->blocks, i % p->blocks);
        p->code->sum_pixels(b.sums, (const float *)args->in[IMAGE] + b.start, b.pixels,
                            p->channels);
    }
}

static void combine_group(const grun_args *args, size_t image, size_t index)
{
    const params *p = args->params;
    const float *x = args->in[IMAGE];
    size_t first = index * p->width;
    block head = block_of(args, image, 0);
    double origin = x[head.start + first], distances = 0, squares = 0;
    for (size_t i = 0; i < p->blocks; i++) {
        block b = block_of(args, image, i);
        for (size_t c = first; c < first + p->width; c++) {
            double apart = x[b.start + c] - origin, moved = b.sums[c] + apart * (double)b.pixels;
            distances += moved;
            squares += b.sums[p->channels + c] + apart * (b.sums[c] + moved);
        }
    }
    double count = (double)(p->width * p->pixels), rest = distances / count;
    double variance = squares / count - rest * rest, mean = origin + rest;
    double gain = 1 / sqrt((variance < 0 ? 0 : variance) + p->epsilon);
    grun_norm_group group = group_of(args, index);
    for (size_t c = 0; c < p->width; c++) {
        float *terms = head.terms + first + c;
        double scale = gain * group.scale[c * group.scale_step];
        terms[0] = (float)mean;
        terms[p->channels] = (float)scale;
        terms[2 * p->channels] =
            (float)(group.bias[c * group.bias_step] - (mean - terms[0]) * scale);
    }
}

static void combine_groups(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const params *p = args->params;
    for (size_t i = begin; i < end; i++)
        combine_group(args, i / p->groups, i % p->groups);
}

static void write_blocks(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const params *p = args->params;
    for (size_t i = begin; i < end; i++) {
        block b = block_of(args, i / p->blocks, i % p->blocks);
        p->code->write_pixels((float *)args->out[0] + b.start,
                              (const float *)args->in[IMAGE] + b.start, b.terms, b.pixels,
                              p->channels);
    }
}

static grun_status pixels_kernel(const grun_args *args, grun_error *err)
{
    const params *p = args->params;
    size_t blocks = p->images * p->blocks;
    size_t grain = grun_grain(GRUN_MIN(BLOCK_PIXELS, p->pixels) * p->channels / 2);
    grun_parallel_for(args->stop, blocks, grain, sum_blocks, (void *)args);
    GRUN_TRY(grun_stop_check(args->stop, err));
    grun_parallel_for(args->stop, p->images * p->groups, grun_grain(p->blocks * p->width),
                      combine_groups, (void *)args);
    GRUN_TRY(grun_stop_check(args->stop, err));
    grun_parallel_for(args->stop, blocks, grain, write_blocks, (void *)args);
    return GRUN_OK;
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    const grun_group_norm_attrs *attrs = op->attrs;
    const grun_shape *image = &op->in[IMAGE].shape;
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    int64_t channels = channels_of(attrs, image);
    *p = (params){
        .code = grun_normalising_code(),
        .images = (size_t)image->dims[0],
        .pixels = (size_t)(grun_shape_span(image, 1, image->rank) / channels),
        .groups = (size_t)attrs->groups,
        .width = (size_t)(channels / attrs->groups),
        .channels = (size_t)channels,
        .scale_step = op->in[SCALE].shape.dims[0] == channels,
        .bias_step = op->in[BIAS].shape.dims[0] == channels,
        .epsilon = attrs->epsilon,
    };
    p->blocks = GRUN_CEIL_DIV(p->pixels, BLOCK_PIXELS);
    if (attrs->channels_last)
        op->scratch_bytes = p->images * IMAGE_ROWS(p) * p->channels * sizeof(float);
    op->kernel = attrs->channels_last ? pixels_kernel : planes_kernel;
    op->in_place = GRUN_INPUT(IMAGE);
    return GRUN_OK;
}

const grun_op grun_op_group_norm = {
    .name = "GroupNorm",
    .min_inputs = 3,
    .max_inputs = 3,
    .outputs = 1,
    .infer = infer,
    .prepare = prepare,
};
