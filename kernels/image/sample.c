/* Sampling images at given places, and within boxes. A sample is a weighted sum of whole pixels,
 * whose places and weights are found for each axis apart. */
#include "kernels/image/sample.h"

#include <math.h>
#include <string.h>

#include "kernels/array/operands.h"
#include "kernels/image/blend.h"
#include "kernels/nn/gemm/product.h"
#include "kernels/pool.h"

#define MOST_TAPS 4
#define CUBIC_COEFFICIENT (-0.75)

#define ALWAYS_INLINE static inline __attribute__((always_inline))

typedef struct taps {
    int count;
    int64_t pixels[MOST_TAPS];
    double weights[MOST_TAPS];
} taps;

static const taps only_pixel = { 1, { 0 }, { 1 } };

typedef struct params {
    const void *attrs;
    grun_dtype dtype;
    grun_blender *blend;
    grun_sampler *quick;             /* for places away from the border, or NULL */
    int rank;                        /* of space */
    int64_t sides[GRUN_MAX_SPATIAL]; /* with leading ones */
    int64_t images;
    size_t channels, pixel_bytes;
    size_t results, results_each, grain; /* pixels: in all, and for each image or box */
} params;

ALWAYS_INLINE void blend_taps(const params *p, void *out, const char *images, int64_t image,
                              const taps along[GRUN_MAX_SPATIAL], double share, bool fresh)
{
    const taps *z = &along[0], *y = &along[1], *x = &along[2];
    grun_blend_term terms[MOST_TAPS * MOST_TAPS * MOST_TAPS];
    size_t count = 0;
    for (int i = 0; i < z->count; i++) {
        for (int j = 0; j < y->count; j++) {
            int64_t line = (image * p->sides[0] + z->pixels[i]) * p->sides[1] + y->pixels[j];
            double weight = share * z->weights[i] * y->weights[j];
            for (int k = 0; k < x->count; k++)
                terms[count++] =
                    (grun_blend_term){ images + (size_t)(line * p->sides[2] + x->pixels[k]) *
                                                    p->pixel_bytes,
                                       weight * x->weights[k] };
        }
    }
    p->blend(out, terms, count, p->channels, fresh);
}

static grun_status check_operands(const grun_infer *op, const char *what, grun_error *err)
{
    const grun_fact *images = &op->in[0];
    if (!grun_dtype_is_float(images->dtype))
        return grun_invalid(err, "takes floats, not %s", grun_dtype_text(images->dtype));
    for (int i = 1; i < images->shape.rank - 1; i++)
        if (!images->shape.dims[i])
            return grun_invalid(err, "the images have no pixels");
    return grun_fact_expect_dtype(&op->in[1], what, images->dtype, err);
}

static grun_status prepare(grun_prepare *op, grun_kernel kernel, bool largest, grun_error *err)
{
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    const grun_shape *images = &op->in[0].shape, *out = &op->out[0].shape;
    *p = (params){ op->attrs, op->in[0].dtype, .rank = images->rank - 2, .sides = { 1, 1, 1 },
                   .images = images->dims[0] };
    p->blend = (largest ? grun_blends()->max : grun_blends()->add)[p->dtype];
    for (int i = 0; i < p->rank; i++)
        p->sides[GRUN_MAX_SPATIAL - p->rank + i] = images->dims[i + 1];
    p->channels = (size_t)images->dims[p->rank + 1];
    p->pixel_bytes = p->channels * grun_dtype_bytes(p->dtype);
    p->results = (size_t)grun_shape_span(out, 0, out->rank - 1);
    p->results_each = p->results / (size_t)out->dims[0];
    p->grain = grun_grain(4 * p->channels + 256);
    op->flops = grun_product_flops(p->results * p->channels, 16);
    op->kernel = kernel;
    return GRUN_OK;
}

/* A tap that is past the border, moved as the border says. */
static double brought_inside(const grun_sample_attrs *attrs, double at, int64_t side)
{
    double last = (double)(side - 1), margin = attrs->ends_at_centres ? 0 : 0.5;
    if (attrs->border == GRUN_BORDER_FILL || (at >= -margin && at <= last + margin))
        return at;
    double span = last + 2 * margin;
    if (attrs->border == GRUN_BORDER_NEAREST || span == 0)
        return fmin(fmax(at, 0), last);
    return fabs(remainder(at + margin, 2 * span)) - margin;
}

static double cubic_weight(double distance)
{
    const double a = CUBIC_COEFFICIENT, d = distance;
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4);
}

static taps taps_near_border(const grun_sample_attrs *attrs, double at, int64_t side)
{
    bool nearest = attrs->filter == GRUN_FILTER_NEAREST, cubic = attrs->filter == GRUN_FILTER_CUBIC;
    /* Only the taps keep to the border, so a cubic still curves just outside it, as in PyTorch. */
    if (attrs->border != GRUN_BORDER_REFLECT)
        at = GRUN_MIN(at > -MOST_TAPS ? at : -MOST_TAPS, (double)(side + MOST_TAPS));
    else if (!isfinite(at))
        at = 0;
    at = nearest ? rint(at) : at;
    taps t = { 0 };
    for (int i = 0; i < (nearest ? 1 : cubic ? 4 : 2); i++) {
        double tap = floor(at) - cubic + i, pixel = brought_inside(attrs, tap, side);
        if (!(pixel >= 0 && pixel < (double)side))
            continue;
        t.pixels[t.count] = (int64_t)pixel;
        t.weights[t.count++] = cubic ? cubic_weight(fabs(at - tap)) : 1 - fabs(at - tap);
    }
    return t;
}

/* Most places have all their taps inside, and need no call to the C library. */
ALWAYS_INLINE void find_taps(taps *out, const grun_sample_attrs *attrs, grun_resize_filter filter,
                             double at, int64_t side)
{
    int cubic = filter == GRUN_FILTER_CUBIC;
    if (!(at >= cubic && at < (double)(side - 1 - cubic))) {
        *out = taps_near_border(attrs, at, side);
        return;
    }
    int64_t below = (int64_t)at;
    double past = at - (double)below;
    if (filter == GRUN_FILTER_NEAREST) {
        out->count = 1;
        out->pixels[0] = below + ((past > 0.5) | ((past == 0.5) & below));
        out->weights[0] = 1;
        return;
    }
    out->count = cubic ? 4 : 2;
    for (int i = 0; i < out->count; i++) {
        double distance = fabs(past + (cubic - i));
        out->pixels[i] = below - cubic + i;
        out->weights[i] = cubic ? cubic_weight(distance) : 1 - distance;
    }
}

static void sample_one(const grun_args *args, size_t image, size_t i)
{
    const params *p = args->params;
    const grun_sample_attrs *attrs = p->attrs;
    const void *places = args->in[1];
    taps along[GRUN_MAX_SPATIAL];
    size_t next = i * (size_t)p->rank;
    for (int axis = 0; axis < GRUN_MAX_SPATIAL - p->rank; axis++)
        along[axis] = only_pixel;
    for (int axis = GRUN_MAX_SPATIAL - p->rank; axis < GRUN_MAX_SPATIAL; axis++, next++) {
        double at =
            p->dtype == GRUN_F32 ? ((const float *)places)[next] : ((const double *)places)[next];
        find_taps(&along[axis], attrs, attrs->filter, at, p->sides[axis]);
    }
    blend_taps(p, (char *)args->out[0] + i * p->pixel_bytes, args->in[0], (int64_t)image, along, 1,
               true);
}

/* Returns a bit for each of the samples that is still to do. */
static uint32_t sample_quickly(const grun_args *args, size_t image, size_t first, size_t count)
{
    const params *p = args->params;
    if (!p->quick)
        return UINT32_MAX >> (32 - count);
    size_t elements = (size_t)(p->sides[1] * p->sides[2]) * p->channels;
    grun_plane plane = { (const float *)args->in[0] + image * elements, (int32_t)p->sides[1],
                         (int32_t)p->sides[2], p->channels };
    return p->quick((float *)args->out[0] + first * p->channels, &plane,
                    (const float *)args->in[1] + 2 * first, count);
}

static void sample_places(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const params *p = args->params;
    for (size_t count; begin < end; begin += count) {
        size_t image = begin / p->results_each;
        count = GRUN_MIN(GRUN_MIN(end, (image + 1) * p->results_each) - begin, GRUN_SAMPLE_BATCH);
        for (uint32_t left = sample_quickly(args, image, begin, count); left; left &= left - 1)
            sample_one(args, image, begin + (size_t)__builtin_ctz(left));
    }
}

static grun_status sample(const grun_args *args, grun_error *err)
{
    (void)err;
    const params *p = args->params;
    grun_parallel_for(args->stop, p->results, p->grain, sample_places, (void *)args);
    return GRUN_OK;
}

static grun_status infer_sample(grun_infer *op, grun_error *err)
{
    const grun_shape *images = &op->in[0].shape;
    GRUN_TRY(check_operands(op, "the places", err));
    GRUN_TRY(grun_expect_least_rank(&op->in[0], "the images", 3, err));
    GRUN_TRY(grun_expect_least_rank(&op->in[1], "the places", 2, err));
    if (images->rank > GRUN_MAX_SPATIAL + 2)
        return grun_fail(err, GRUN_UNIMPLEMENTED, "sampling in %d dimensions is not supported",
                         images->rank - 2);
    grun_shape shape = grun_shape_unknown(op->in[1].shape.rank);
    if (images->rank >= 0 && shape.rank >= 0) {
        shape.dims[0] = images->dims[0];
        shape.dims[shape.rank - 1] = images->rank - 2;
        GRUN_TRY(grun_expect_shape(&op->in[1], "the places", &shape, err));
        grun_shape_merge(&shape, &op->in[1].shape);
        shape.dims[shape.rank - 1] = images->dims[images->rank - 1];
    }
    op->out[0] = grun_fact_of(op->in[0].dtype, shape);
    return GRUN_OK;
}

static grun_status prepare_sample(grun_prepare *op, grun_error *err)
{
    GRUN_TRY(prepare(op, sample, false, err));
    params *p = (params *)op->params;
    grun_resize_filter filter = ((const grun_sample_attrs *)op->attrs)->filter;
    if (p->dtype == GRUN_F32 && p->rank == 2 && filter != GRUN_FILTER_CUBIC &&
        GRUN_MAX(p->sides[1], p->sides[2]) <= GRUN_LONGEST_QUICK_SIDE)
        p->quick = filter == GRUN_FILTER_LINEAR ? grun_blends()->linear : grun_blends()->nearest;
    return GRUN_OK;
}

const grun_op grun_op_sample = {
    .name = "Sample",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .traits = GRUN_OP_WIDENS,
    .infer = infer_sample,
    .prepare = prepare_sample,
};

/* The samples along one side of a bin. */
typedef struct lattice {
    double first, step, count;
    int64_t visited; /* from the first; the others are far from the image */
} lattice;

/* `axis` is 0 for the width and 1 for the height, as in a box. */
static lattice lattice_of(const grun_args *args, size_t box, size_t axis, size_t bin)
{
    const params *p = args->params;
    const grun_pool_boxes_attrs *attrs = p->attrs;
    double start = grun_element_get(p->dtype, args->in[1], 4 * box + axis);
    double size = grun_element_get(p->dtype, args->in[1], 4 * box + 2 + axis) - start;
    size = fmax(size, attrs->least_side) / (double)(axis ? attrs->height : attrs->width);
    size = p->dtype == GRUN_F32 ? (float)size : size;
    lattice l = { .count = attrs->samples ? (double)attrs->samples : fmax(ceil(size), 0) };
    l.step = size / fmax(l.count, 1);
    l.first = start + (double)bin * size + l.step / 2;
    double skipped = 0, near = l.count;
    if (l.count > GRUN_MAX_BIN_SAMPLES) { /* the step is then close to a pixel */
        skipped = fmin(fmax(floor((-1 - l.first) / l.step), 0), l.count);
        near = 2 * (double)p->sides[2 - axis] + 4;
    }
    l.first += skipped * l.step;
    l.visited = (int64_t)fmin(l.count - skipped, near);
    return l;
}

static taps lattice_taps(const lattice *l, int64_t index, int64_t side)
{
    const grun_sample_attrs clamped = { GRUN_FILTER_LINEAR, GRUN_BORDER_NEAREST, true };
    double at = l->first + (double)index * l->step;
    taps found = { 0 };
    if (!(at < -1 || at > (double)side))
        find_taps(&found, &clamped, clamped.filter, brought_inside(&clamped, at, side), side);
    return found;
}

static void pool_bin(const grun_args *args, size_t bin)
{
    const params *p = args->params;
    const grun_pool_boxes_attrs *attrs = p->attrs;
    size_t box = bin / p->results_each, width = (size_t)attrs->width;
    lattice down = lattice_of(args, box, 1, bin % p->results_each / width);
    lattice across = lattice_of(args, box, 0, bin % width);
    double count = down.count * across.count, inside = 0;
    void *out = memset((char *)args->out[0] + bin * p->pixel_bytes, 0, p->pixel_bytes);
    for (size_t i = 0; attrs->largest_term && i < p->channels; i++)
        grun_element_set(p->dtype, out, i, -INFINITY);

    taps along[GRUN_MAX_SPATIAL] = { only_pixel };
    for (int64_t y = 0; y < down.visited && (y % 16 < 15 || !grun_stop_reason(args->stop)); y++) {
        along[1] = lattice_taps(&down, y, p->sides[1]);
        for (int64_t x = 0; along[1].count && x < across.visited; x++) {
            along[2] = lattice_taps(&across, x, p->sides[2]);
            inside += along[2].count > 0;
            blend_taps(p, out, args->in[0], ((const int64_t *)args->in[2])[box], along,
                       attrs->largest_term ? 1 : 1 / count, false);
        }
    }
    for (size_t i = 0; attrs->largest_term && inside < fmax(count, 1) && i < p->channels; i++)
        grun_element_set(p->dtype, out, i, fmax(grun_element_get(p->dtype, out, i), 0));
}

static void pool_bins(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    for (size_t bin = begin; bin < end; bin++)
        pool_bin(context, bin);
}

static grun_status pool_boxes(const grun_args *args, grun_error *err)
{
    const params *p = args->params;
    const int64_t *images = args->in[2];
    for (size_t i = 0; i < p->results / p->results_each * 4; i++) {
        if (!(fabs(grun_element_get(p->dtype, args->in[1], i)) <= (double)GRUN_MAX_ELEMENTS))
            return grun_invalid(err, "box %zu has a corner that is NaN or beyond 2^48", i / 4);
        if (images[i / 4] < 0 || images[i / 4] >= p->images)
            return grun_refuse_index(images[i / 4], p->images, i / 4, err);
    }
    grun_parallel_for(args->stop, p->results, p->grain, pool_bins, (void *)args);
    return GRUN_OK;
}

static grun_status infer_pool_boxes(grun_infer *op, grun_error *err)
{
    const grun_pool_boxes_attrs *attrs = op->attrs;
    const grun_fact *images = &op->in[0], *boxes = &op->in[1];
    if (attrs->height < 1 || attrs->width < 1)
        return grun_invalid(err, "the output's height and width must be positive");
    if (attrs->samples < 0 || attrs->samples > GRUN_MAX_BIN_SAMPLES)
        return grun_invalid(err, "the sampling ratio must be from 0 to %d", GRUN_MAX_BIN_SAMPLES);
    GRUN_TRY(check_operands(op, "the boxes", err));
    GRUN_TRY(grun_fact_expect_rank(images, "the images", 4, err));
    GRUN_TRY(grun_expect_shape(boxes, "the boxes", &GRUN_SHAPE(GRUN_UNKNOWN_DIM, 4), err));
    int64_t count = boxes->shape.rank < 0 ? GRUN_UNKNOWN_DIM : boxes->shape.dims[0];
    int64_t channels = images->shape.rank < 0 ? GRUN_UNKNOWN_DIM : images->shape.dims[3];
    op->out[0] =
        grun_fact_of(images->dtype, GRUN_SHAPE(count, attrs->height, attrs->width, channels));
    GRUN_TRY(grun_fact_expect_dtype(&op->in[2], "the boxes' images", GRUN_I64, err));
    return grun_expect_shape(&op->in[2], "the boxes' images", &GRUN_SHAPE(count), err);
}

static grun_status prepare_pool_boxes(grun_prepare *op, grun_error *err)
{
    return prepare(op, pool_boxes, ((const grun_pool_boxes_attrs *)op->attrs)->largest_term, err);
}

const grun_op grun_op_pool_boxes = {
    .name = "PoolBoxes",
    .min_inputs = 3,
    .max_inputs = 3,
    .outputs = 1,
    .traits = GRUN_OP_WIDENS,
    .infer = infer_pool_boxes,
    .prepare = prepare_pool_boxes,
};
