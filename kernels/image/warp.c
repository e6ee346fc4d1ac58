/* Ops that sample an image at places that their other inputs give. */
#include <math.h>
#include <string.h>

#include "kernels/array/operands.h"
#include "kernels/image/resize.h"
#include "kernels/pool.h"

typedef struct params {
    const void *attrs;
    int64_t batch, height, width;
    size_t channels, out_height, out_width, rows, grain;
    size_t places; /* boxes or transforms */
} params;

static void fill_pixel(float *out, size_t channels, float fill)
{
    for (size_t c = 0; c < channels; c++)
        out[c] = fill;
}

/* NULL outside the image. */
static const float *pixel_at(const params *plan, const float *image, int64_t y, int64_t x)
{
    if (y < 0 || y >= plan->height || x < 0 || x >= plan->width)
        return NULL;
    return image + (size_t)(y * plan->width + x) * plan->channels;
}

static float lerp(float from, float to, float share)
{
    return from + (to - from) * share;
}

static void sample(float *restrict out, const params *plan, const float *image, float y, float x,
                   bool nearest, float fill)
{
    size_t channels = plan->channels;
    if (!(y > -1 && y < (float)plan->height && x > -1 && x < (float)plan->width)) {
        fill_pixel(out, channels, fill);
        return;
    }
    if (nearest) {
        y = roundf(y);
        x = roundf(x);
    }
    int64_t top = y < 0 ? -1 : (int64_t)y, left = x < 0 ? -1 : (int64_t)x;
    float down = y - (float)top, across = x - (float)left;
    int64_t bottom = top + (down > 0), right = left + (across > 0);
    const float *a = pixel_at(plan, image, top, left), *b = pixel_at(plan, image, top, right);
    const float *c = pixel_at(plan, image, bottom, left), *d = pixel_at(plan, image, bottom, right);
    if (nearest && a)
        memcpy(out, a, channels * sizeof *out);
    else if (a && b && c && d)
        for (size_t i = 0; i < channels; i++)
            out[i] = lerp(lerp(a[i], b[i], across), lerp(c[i], d[i], across), down);
    else
        for (size_t i = 0; i < channels; i++)
            out[i] = lerp(lerp(a ? a[i] : fill, b ? b[i] : fill, across),
                          lerp(c ? c[i] : fill, d ? d[i] : fill, across), down);
}

static const float *image_of(const grun_args *args, size_t index)
{
    const params *plan = args->params;
    return (const float *)args->in[0] +
           index * (size_t)(plan->height * plan->width) * plan->channels;
}

static grun_status prepare(grun_prepare *op, grun_kernel kernel, grun_error *err)
{
    const int64_t *in = op->in[0].shape.dims, *out = op->out->shape.dims;
    params *plan = GRUN_PARAMS(op, params);
    if (!plan)
        return grun_no_memory(err, "a plan");
    *plan = (params){
        .attrs = op->attrs,
        .batch = in[0],
        .height = in[1],
        .width = in[2],
        .channels = (size_t)in[3],
        .out_height = (size_t)out[1],
        .out_width = (size_t)out[2],
        .rows = (size_t)(out[0] * out[1]),
        .grain = GRUN_CEIL_DIV(GRUN_IMAGE_PIECE_ELEMENTS, (size_t)(out[2] * out[3])),
        .places = (size_t)op->in[1].shape.dims[0],
    };
    op->kernel = kernel;
    return GRUN_OK;
}

/* Inputs 0 and 1 are images, and a matrix with `width` numbers for each place. Gives its rows. */
static grun_status infer(grun_infer *op, const char *places, int64_t width, const grun_fact *size,
                         int64_t *count, grun_error *err)
{
    GRUN_TRY(grun_fact_expect_dtype(&op->in[0], "the images", GRUN_F32, err));
    GRUN_TRY(grun_fact_expect_dtype(&op->in[1], places, GRUN_F32, err));
    GRUN_TRY(grun_expect_shape(&op->in[1], places, &GRUN_SHAPE(GRUN_UNKNOWN_DIM, width), err));
    *count = op->in[1].shape.rank < 0 ? GRUN_UNKNOWN_DIM : op->in[1].shape.dims[0];
    op->out[0].dtype = GRUN_F32;
    return grun_resized_shape(&op->in[0], size, &op->out[0].shape, err);
}

/* Where step i of `count` from one edge of a box to the other lies; NaN if outside the image. */
static float along_box(float from, float to, size_t i, size_t count, int64_t side)
{
    float last = (float)(side - 1);
    float at = count > 1 ? from * last + (float)i * ((to - from) * last / (float)(count - 1))
                         : 0.5F * (from + to) * last;
    return at >= 0 && at <= last ? at : NAN;
}

static void crop_rows(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const params *plan = args->params;
    const grun_crop_and_resize_attrs *attrs = plan->attrs;
    float *out = (float *)args->out[0] + begin * plan->out_width * plan->channels;
    for (size_t row = begin; row < end; row++) {
        size_t index = row / plan->out_height;
        const float *box = (const float *)args->in[1] + 4 * index;
        const float *image = image_of(args, (size_t)((const int32_t *)args->in[2])[index]);
        float y = along_box(box[0], box[2], row % plan->out_height, plan->out_height, plan->height);
        for (size_t i = 0; i < plan->out_width; i++, out += plan->channels)
            sample(out, plan, image, y, along_box(box[1], box[3], i, plan->out_width, plan->width),
                   attrs->nearest, attrs->fill);
    }
}

static grun_status crop(const grun_args *args, grun_error *err)
{
    const params *plan = args->params;
    const float *corners = args->in[1];
    const int32_t *images = args->in[2];
    for (size_t i = 0; i < 4 * plan->places; i++) {
        if (!isfinite(corners[i]))
            return grun_invalid(err, "box %zu is not finite", i / 4);
        if (images[i / 4] < 0 || images[i / 4] >= plan->batch)
            return grun_fail(err, GRUN_OUT_OF_RANGE, "box %zu is in image %" PRId32 " of %" PRId64,
                             i / 4, images[i / 4], plan->batch);
    }
    grun_parallel_for(args->stop, plan->rows, plan->grain, crop_rows, (void *)args);
    return GRUN_OK;
}

static grun_status infer_crop(grun_infer *op, grun_error *err)
{
    int64_t boxes;
    GRUN_TRY(infer(op, "the boxes", 4, &op->in[3], &boxes, err));
    op->out[0].shape.dims[0] = boxes;
    GRUN_TRY(grun_fact_expect_dtype(&op->in[2], "the boxes' images", GRUN_I32, err));
    return grun_expect_shape(&op->in[2], "the boxes' images", &GRUN_SHAPE(boxes), err);
}

static grun_status prepare_crop(grun_prepare *op, grun_error *err)
{
    return prepare(op, crop, err);
}

const grun_op grun_op_crop_and_resize = {
    .name = "CropAndResize",
    .min_inputs = 4,
    .max_inputs = 4,
    .outputs = 1,
    .value_inputs = GRUN_INPUT(3),
    .infer = infer_crop,
    .prepare = prepare_crop,
};

static float brought_inside(float at, int64_t side, grun_border border)
{
    float size = (float)side, last = size - 1;
    if (border == GRUN_BORDER_FILL || (at >= 0 && at <= last))
        return at;
    if (border == GRUN_BORDER_REFLECT) {
        at = fmodf(at, 2 * size);
        if (at < 0)
            at = at < -size ? at + 2 * size : -at - 1;
        else if (at >= size)
            at = 2 * size - at - 1;
    } else if (border == GRUN_BORDER_WRAP) {
        at -= size * floorf(at / last); /* turns are counted as TensorFlow counts them */
    }
    return fminf(fmaxf(at, 0), last);
}

static void project_rows(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const params *plan = args->params;
    const grun_project_attrs *attrs = plan->attrs;
    float fill = *(const float *)args->in[3];
    float *out = (float *)args->out[0] + begin * plan->out_width * plan->channels;
    for (size_t row = begin; row < end; row++) {
        size_t index = row / plan->out_height;
        const float *t = (const float *)args->in[1] + 8 * (index % plan->places);
        for (size_t i = 0; i < plan->out_width; i++, out += plan->channels) {
            float x = (float)i, y = (float)(row % plan->out_height),
                  depth = t[6] * x + t[7] * y + 1;
            if (depth == 0) {
                fill_pixel(out, plan->channels, fill);
                continue;
            }
            float across = (t[0] * x + t[1] * y + t[2]) / depth;
            float down = (t[3] * x + t[4] * y + t[5]) / depth;
            sample(out, plan, image_of(args, index),
                   brought_inside(down, plan->height, attrs->border),
                   brought_inside(across, plan->width, attrs->border), attrs->nearest, fill);
        }
    }
}

static grun_status project(const grun_args *args, grun_error *err)
{
    (void)err;
    const params *plan = args->params;
    grun_parallel_for(args->stop, plan->rows, plan->grain, project_rows, (void *)args);
    return GRUN_OK;
}

static grun_status infer_project(grun_infer *op, grun_error *err)
{
    int64_t transforms;
    GRUN_TRY(infer(op, "the transforms", 8, &op->in[2], &transforms, err));
    int64_t batch = op->out[0].shape.dims[0];
    if (transforms >= 0 && batch >= 0 && transforms != 1 && transforms != batch)
        return grun_invalid(err, "there are %" PRId64 " transforms for %" PRId64 " images",
                            transforms, batch);
    return grun_fact_expect_scalar(&op->in[3], "the fill value", GRUN_F32, err);
}

static grun_status prepare_project(grun_prepare *op, grun_error *err)
{
    return prepare(op, project, err);
}

const grun_op grun_op_project = {
    .name = "Project",
    .min_inputs = 4,
    .max_inputs = 4,
    .outputs = 1,
    .value_inputs = GRUN_INPUT(2),
    .infer = infer_project,
    .prepare = prepare_project,
};
