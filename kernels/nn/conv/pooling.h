/* What pooling and its gradients share: the walk over the windows, and the inner loops. */
#pragma once

#include "kernels/nn/conv/window.h"
#include "kernels/simd/isa.h"

/* Checks an image against a pool, and gives the shape of the result. */
GRUN_MUST_CHECK grun_status grun_pool_shape(const grun_pool_attrs *attrs, const grun_shape *image,
                                            grun_shape *out, grun_error *err);

/* The most pixels of the image in one window. */
static inline size_t grun_pool_taps(const grun_geometry *g)
{
    return (size_t)(GRUN_MIN(g->z.taps, g->z.inputs) * GRUN_MIN(g->y.taps, g->y.inputs) *
                    GRUN_MIN(g->x.taps, g->x.inputs));
}

/* The pixels of one window that are not padding: counts[0] planes of counts[1] lines of counts[2].
 * Any count may be zero. Steps are in elements. */
typedef struct grun_pool_box {
    size_t counts[3], steps[3];
    size_t channels;
    double divisor; /* of an average; the walk does not set it */
} grun_pool_box;

#define GRUN_EACH_IN_BOX(box, offset)                                                 \
    for (size_t z_ = 0; z_ < (box)->counts[0]; z_++)                                  \
        for (size_t y_ = 0; y_ < (box)->counts[1]; y_++)                              \
            for (size_t x_ = 0, offset = z_ * (box)->steps[0] + y_ * (box)->steps[1]; \
                 x_ < (box)->counts[2]; x_++, offset += (box)->steps[2])

static inline size_t grun_pool_box_count(const grun_pool_box *box)
{
    return box->counts[0] * box->counts[1] * box->counts[2];
}

/* Visits the windows in the order of the result. */
typedef struct grun_pool_walk {
    grun_pixel at;
    grun_pool_box box;
    bool on_line; /* whether `line` and the first two counts are those of `at` */
    int64_t line;
} grun_pool_walk;

static inline grun_pool_walk grun_pool_walk_from(const grun_geometry *g, grun_pixel at)
{
    size_t line = g->channels * g->x.inputs;
    grun_pool_box box = {
        .steps = { line * g->y.inputs * g->z.dilation, line * g->y.dilation,
                   g->channels * g->x.dilation },
        .channels = g->channels,
    };
    return (grun_pool_walk){ at, box };
}

static inline grun_span grun_pool_taps_inside(const grun_axis *axis, int64_t output)
{
    return grun_axis_clip(axis, grun_axis_input(axis, output, 0), axis->dilation, axis->taps);
}

/* Sets the first two counts of an output's box, and gives where its first line starts. */
static inline int64_t grun_pool_lines_at(const grun_geometry *g, const grun_pixel *at,
                                         grun_pool_box *box)
{
    grun_span z = grun_pool_taps_inside(&g->z, at->z), y = grun_pool_taps_inside(&g->y, at->y);
    box->counts[0] = (size_t)(z.end - z.begin);
    box->counts[1] = (size_t)(y.end - y.begin);
    return grun_geometry_line(g, at, z.begin, y.begin);
}

/* Makes the box the next window. Returns the index of its first element, or 0 if it has none. */
static inline size_t grun_pool_walk_next(const grun_geometry *g, grun_pool_walk *walk)
{
    grun_pixel *at = &walk->at;
    if (!walk->on_line)
        walk->line = grun_pool_lines_at(g, at, &walk->box);
    grun_span x = grun_pool_taps_inside(&g->x, at->x);
    walk->box.counts[2] = (size_t)(x.end - x.begin);
    size_t corner = walk->line + grun_axis_input(&g->x, at->x, x.begin) * g->channels;
    grun_geometry_advance(g, at, 1);
    walk->on_line = at->x != 0;
    return grun_pool_box_count(&walk->box) ? corner : 0;
}

/* Writes one output pixel. */
typedef void (*grun_pool_loop)(void *out, const void *corner, const grun_pool_box *box);

/* Writes adjacent output pixels, whose boxes are alike and `step` elements apart. */
typedef void (*grun_pool_line)(void *out, const void *corner, const grun_pool_box *box,
                               size_t pixels, size_t step);

/* Adjacent output pixels of a float32 image whose channels would leave most of a vector empty. The
 * lines under them are combined first, and then the taps along x. Sizes are in floats. */
#define GRUN_LONGEST_BAND 2048
typedef struct grun_pool_band {
    const float *first;           /* of the image that it reads */
    grun_pool_box lines;          /* one pixel wide, with a divisor of 1 */
    size_t before, inside, after; /* what it reaches, of the image and the padding on each side */
    size_t results, step, taps, tap_step;
    size_t vector_pixels; /* how many windows have their corners within a vector */
    /* An average is divided by its element of the first, times the second. */
    const float *divisors;
    float line_divisor;
} grun_pool_band;
typedef void (*grun_pool_bander)(float *out, const grun_pool_band *band);

/* Adds the gradient of one output pixel to the sums for its window, which is not empty. */
typedef void (*grun_pool_spread)(void *sums, const void *corner, const void *gradient,
                                 const grun_pool_box *box);

typedef struct grun_pooling {
    size_t lanes;
    grun_pool_line max_f32, average_f32, max_u8;
    grun_pool_bander max_band, average_band;
    grun_pool_spread max_gradient_f32; /* for a box whose count fits in int32 */
} grun_pooling;
GRUN_SIMD_DECLARE(grun_pooling, grun_pooling_code)
