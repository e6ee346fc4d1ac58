/* Resizing any axes of a tensor, as passes over images: two neighbouring axes at a time. */
#include <math.h>
#include <string.h>

#include "kernels/array/operands.h"
#include "kernels/image/resize.h"

enum {
    INPUT,
    AXES,
    AMOUNTS,
    REGION
};

/* The output's shape, and what happens along each axis whose sizes are known. */
typedef struct outline {
    grun_shape shape;
    grun_resize_axis axes[GRUN_MAX_RANK];
} outline;

static grun_status check_side(double side, grun_error *err)
{
    if (!(side >= 0 && side <= (double)GRUN_MOST_SIDE))
        return grun_invalid(err, "a side must be from 0 to 2^24, not %g", side);
    return GRUN_OK;
}

static grun_status apply_scales(const grun_fact *in, const grun_ints *axes, outline *out,
                                grun_error *err)
{
    const float *scales = in[AMOUNTS].data;
    for (int i = 0; scales && i < axes->count; i++) {
        int64_t axis = axes->items[i], from = in[INPUT].shape.dims[axis];
        if (!(scales[i] > 0 && isfinite(scales[i])))
            return grun_invalid(err, "a scale cannot be %g", scales[i]);
        out->axes[axis].scale = scales[i];
        if (scales[i] == 1 || from < 0) {
            out->shape.dims[axis] = from;
            continue;
        }
        float side = scales[i] * (float)from;
        GRUN_TRY(check_side(side, err));
        out->shape.dims[axis] = (int64_t)side;
    }
    return GRUN_OK;
}

static grun_status apply_sizes(const grun_fact *in, const grun_ints *axes,
                               grun_resize_aspect aspect, outline *out, grun_error *err)
{
    const int64_t *from = in[INPUT].shape.dims;
    grun_ints sizes;
    GRUN_TRY(grun_fact_ints(&in[AMOUNTS], "the sizes", &sizes, err));
    float common = NAN;
    bool known = true;
    for (int i = 0; i < axes->count; i++) {
        int64_t axis = axes->items[i];
        known &= grun_ints_has(&sizes, i) && from[axis] >= 0;
        if (!grun_ints_has(&sizes, i))
            continue;
        if (sizes.items[i] < 0)
            return grun_invalid(err, "size %d is negative (%" PRId64 ")", i, sizes.items[i]);
        float scale = from[axis] > 0 ? (float)sizes.items[i] / (float)from[axis] : 1;
        common = (aspect == GRUN_ASPECT_NOT_LARGER ? fminf : fmaxf)(common, scale);
        out->axes[axis].scale = scale;
        if (aspect == GRUN_ASPECT_STRETCH)
            out->shape.dims[axis] = sizes.items[i];
    }
    for (int i = 0; aspect != GRUN_ASPECT_STRETCH && known && i < axes->count; i++) {
        int64_t axis = axes->items[i];
        float side = roundf(common * (float)from[axis]);
        GRUN_TRY(check_side(side, err));
        out->axes[axis].scale = common;
        out->shape.dims[axis] = (int64_t)side;
    }
    return GRUN_OK;
}

static bool changes(const grun_resize_axis *axis)
{
    return axis->inputs != axis->outputs || axis->scale != 1 || axis->start != 0 || axis->end != 1;
}

static grun_status measure_axes(const grun_shape *from, outline *out, grun_error *err)
{
    for (int i = 0; i < from->rank; i++) {
        grun_resize_axis *axis = &out->axes[i];
        if (from->dims[i] < 0 || out->shape.dims[i] < 0)
            continue;
        axis->inputs = (size_t)from->dims[i];
        axis->outputs = (size_t)out->shape.dims[i];
        if (!axis->inputs && axis->outputs)
            return grun_invalid(err, "dimension %d of %s is empty, and cannot grow", i,
                                grun_shape_text(from).text);
        if (changes(axis))
            GRUN_TRY(check_side((double)GRUN_MAX(axis->inputs, axis->outputs), err));
    }
    return GRUN_OK;
}

static grun_status draw_outline(const grun_fact *in, const grun_resize_axes_attrs *attrs,
                                outline *out, grun_error *err)
{
    const grun_shape *from = &in[INPUT].shape;
    bool scaled = in[AMOUNTS].dtype == GRUN_F32;
    bool crops = attrs->resize.coordinates == GRUN_COORDINATES_REGION;
    grun_ints axes;
    GRUN_TRY(grun_read_list(&in[AXES], "the axes", &axes, err));
    *out = (outline){ grun_shape_unknown(from->rank) };
    if (from->rank < 0 || axes.unknown)
        return GRUN_OK;
    unsigned listed;
    GRUN_TRY(grun_axes_resolve(&axes, from->rank, &listed, err));
    GRUN_TRY(grun_expect_shape(&in[AMOUNTS], scaled ? "the scales" : "the sizes",
                               &GRUN_SHAPE(axes.count), err));
    if (crops)
        GRUN_TRY(grun_expect_shape(&in[REGION], "the region", &GRUN_SHAPE(2 * (int64_t)axes.count),
                                   err));

    for (int i = 0; i < from->rank; i++) {
        out->axes[i] = (grun_resize_axis){ .scale = 1, .divides = true, .end = 1 };
        out->shape.dims[i] = listed >> i & 1 ? GRUN_UNKNOWN_DIM : from->dims[i];
    }
    const float *region = crops ? in[REGION].data : NULL;
    for (int i = 0; i < axes.count; i++) {
        axes.items[i] += axes.items[i] < 0 ? from->rank : 0;
        if (region) {
            out->axes[axes.items[i]].start = region[i];
            out->axes[axes.items[i]].end = region[axes.count + i];
        }
    }
    GRUN_TRY(scaled ? apply_scales(in, &axes, out, err)
                    : apply_sizes(in, &axes, attrs->aspect, out, err));
    return measure_axes(from, out, err);
}

static grun_status infer(grun_infer *op, grun_error *err)
{
    const grun_resize_axes_attrs *attrs = op->attrs;
    grun_dtype dtype = op->in[INPUT].dtype;
    if (attrs->resize.filter != GRUN_FILTER_NEAREST && !grun_dtype_is_float(dtype))
        return grun_invalid(err, "cannot interpolate %s", grun_dtype_text(dtype));
    if (attrs->resize.coordinates == GRUN_COORDINATES_REGION) {
        if (op->inputs <= REGION)
            return grun_invalid(err, "the region is missing");
        GRUN_TRY(grun_fact_expect_dtype(&op->in[REGION], "the region", GRUN_F32, err));
    }
    outline drawn;
    GRUN_TRY(draw_outline(op->in, attrs, &drawn, err));
    op->out[0] = grun_fact_of(dtype, drawn.shape);
    return GRUN_OK;
}

/* Scratch holds the result of each pass but the last, and then their lines. */
typedef struct params {
    int count;
    grun_resize_pass passes[GRUN_MAX_RANK];
    size_t result_at[GRUN_MAX_RANK], lines_at;
    size_t result_bytes; /* of the last pass */
    grun_string fill;    /* room for an element of any type */
} params;

static grun_status kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const params *p = args->params;
    const void *from = args->in[INPUT];
    char *scratch = args->scratch;
    if (!p->count)
        memcpy(args->out[0], from, p->result_bytes);
    for (int i = 0; i < p->count && grun_stop_reason(args->stop) == GRUN_OK; i++) {
        void *to = i == p->count - 1 ? args->out[0] : scratch + p->result_at[i];
        grun_resize_pass_run(&p->passes[i], to, from, p->lines_at ? scratch + p->lines_at : scratch,
                             args->stop);
        from = to;
    }
    return GRUN_OK;
}

/* Resizes axes [first, last] of `shape`, which are one or two, and updates it. */
static grun_status add_pass(grun_prepare *op, params *p, const outline *drawn, int first, int last,
                            grun_shape *shape, grun_error *err)
{
    const grun_resize_attrs *attrs = &((const grun_resize_axes_attrs *)op->attrs)->resize;
    const grun_resize_axis lone = { .inputs = 1, .outputs = 1 };
    grun_dtype dtype = op->out->dtype;
    for (int i = first; i <= last; i++)
        shape->dims[i] = drawn->shape.dims[i];
    GRUN_TRY(grun_shape_check(shape, err));
    if (p->count)
        p->lines_at += GRUN_ROUND_UP(p->result_bytes, GRUN_ALIGNMENT);
    p->result_at[p->count] = p->lines_at;
    p->result_bytes = (size_t)grun_shape_count(shape) * grun_dtype_bytes(dtype);

    grun_resize_pass *pass = &p->passes[p->count++];
    grun_resampling *r = &pass->resampling;
    GRUN_TRY(grun_taps_init(&r->down, attrs, first < last ? drawn->axes[first] : lone, false,
                            op->arena, err));
    GRUN_TRY(grun_taps_init(&r->across, attrs, drawn->axes[last], false, op->arena, err));
    r->channels = (size_t)grun_shape_span(shape, last + 1, shape->rank);
    pass->fill = attrs->coordinates == GRUN_COORDINATES_REGION ? &p->fill : NULL;
    size_t lines_bytes = grun_resize_pass_init(pass, (size_t)grun_shape_span(shape, 0, first),
                                               dtype, dtype, attrs->filter == GRUN_FILTER_NEAREST);
    op->scratch_bytes = GRUN_MAX(op->scratch_bytes, lines_bytes);
    return GRUN_OK;
}

/* The pixels of a plane are blended one by one, but its lines in vectors. So a plane that gains
 * many lines is first made wide, and then tall in a pass of its own. */
static bool widens_first(const grun_resize_attrs *attrs, const outline *drawn, int last)
{
    const size_t least_width = 16;
    const grun_resize_axis *down = &drawn->axes[last - 1];
    return last == drawn->shape.rank - 1 && down->outputs >= 2 * down->inputs &&
           drawn->axes[last].outputs >= least_width && attrs->filter != GRUN_FILTER_NEAREST &&
           attrs->coordinates != GRUN_COORDINATES_REGION;
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    const grun_resize_axes_attrs *attrs = op->attrs;
    outline drawn;
    GRUN_TRY(draw_outline(op->in, attrs, &drawn, err));
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    if (op->out->dtype != GRUN_STRING)
        grun_element_set(op->out->dtype, &p->fill, 0, attrs->fill);

    grun_shape shape = op->in[INPUT].shape;
    p->result_bytes = (size_t)grun_shape_count(&shape) * grun_dtype_bytes(op->out->dtype);
    for (int last = shape.rank - 1, first; last >= 0; last = first - 1) {
        first = last;
        if (!changes(&drawn.axes[last]))
            continue;
        first -= last > 0 && changes(&drawn.axes[last - 1]) &&
                 !widens_first(&attrs->resize, &drawn, last);
        GRUN_TRY(add_pass(op, p, &drawn, first, last, &shape, err));
    }
    op->scratch_bytes += p->lines_at;
    op->kernel = kernel;
    return GRUN_OK;
}

const grun_op grun_op_resize_axes = {
    .name = "ResizeAxes",
    .min_inputs = 3,
    .max_inputs = 4,
    .outputs = 1,
    .traits = GRUN_OP_WIDENS,
    .value_inputs = GRUN_INPUT(AXES) | GRUN_INPUT(AMOUNTS) | GRUN_INPUT(REGION),
    .infer = infer,
    .prepare = prepare,
};
