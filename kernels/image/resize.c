/* Separable resizing with any filter, and its gradient, which is the same with transposed taps. */
#include "kernels/image/resize.h"

#include <math.h>
#include <string.h>

#include "kernels/array/operands.h"
#include "kernels/pool.h"

enum {
    IMAGES,
    SIZE,
    SCALES,
    SHIFTS
};

grun_status grun_resized_shape(const grun_fact *images, const grun_fact *size, grun_shape *out,
                               grun_error *err)
{
    grun_ints sides;
    GRUN_TRY(grun_fact_expect_rank(images, "the images", 4, err));
    GRUN_TRY(grun_expect_shape(size, "the size", &GRUN_SHAPE(2), err));
    GRUN_TRY(grun_fact_ints(size, "the size", &sides, err));
    grun_shape shape = images->shape.rank < 0 ? grun_shape_unknown(4) : images->shape;
    for (int i = 0; i < 2; i++) {
        if (shape.dims[i + 1] == 0 || shape.dims[i + 1] > GRUN_MOST_SIDE)
            return grun_invalid(err, "the images have shape %s, but a side must be from 1 to 2^24",
                                grun_shape_text(&images->shape).text);
        bool known = grun_ints_has(&sides, i);
        if (known && (sides.items[i] < 1 || sides.items[i] > GRUN_MOST_SIDE))
            return grun_invalid(err, "the size must be from 1 to 2^24, not %" PRId64,
                                sides.items[i]);
        shape.dims[i + 1] = known ? sides.items[i] : GRUN_UNKNOWN_DIM;
    }
    *out = shape;
    return GRUN_OK;
}

static bool only_copies(const grun_op *op, const grun_resize_attrs *attrs)
{
    return op == &grun_op_resize && attrs->filter == GRUN_FILTER_NEAREST;
}

static grun_status check_pair(const grun_fact *pair, const char *what, float above, grun_error *err)
{
    GRUN_TRY(grun_fact_expect_dtype(pair, what, GRUN_F32, err));
    GRUN_TRY(grun_expect_shape(pair, what, &GRUN_SHAPE(2), err));
    const float *items = pair->data;
    for (int i = 0; items && i < 2; i++)
        if (!(items[i] > above && isfinite(items[i])))
            return grun_invalid(err, "%s cannot be %g", what, items[i]);
    return GRUN_OK;
}

static grun_status infer(grun_infer *op, grun_error *err)
{
    grun_dtype dtype = op->in[IMAGES].dtype;
    if (!only_copies(op->op, op->attrs) && !grun_dtype_is_float(dtype)) {
        if (dtype != GRUN_U8)
            return grun_invalid(err, "cannot interpolate %s", grun_dtype_text(dtype));
        dtype = GRUN_F32;
    }
    if (op->inputs > SCALES)
        GRUN_TRY(check_pair(&op->in[SCALES], "the scales", 0, err));
    if (op->inputs > SHIFTS)
        GRUN_TRY(check_pair(&op->in[SHIFTS], "the shifts", -INFINITY, err));
    op->out[0].dtype = dtype;
    return grun_resized_shape(&op->in[IMAGES], &op->in[SIZE], &op->out[0].shape, err);
}

static inline void copy_pixels(char *out, const char *in, const grun_taps *taps, size_t size_bytes)
{
    for (size_t x = 0; x < taps->outputs; x++)
        memcpy(out + x * size_bytes, in + taps->rows[x].first * size_bytes, size_bytes);
}

/* The sizes of grey and colour pixels are spelled out, so that their copies are inlined. */
static void copy_row(char *out, const char *in, const grun_taps *taps, size_t pixel_bytes)
{
    if (pixel_bytes == 1)
        copy_pixels(out, in, taps, 1);
    else if (pixel_bytes == 3)
        copy_pixels(out, in, taps, 3);
    else if (pixel_bytes == sizeof(float))
        copy_pixels(out, in, taps, sizeof(float));
    else if (pixel_bytes == 3 * sizeof(float))
        copy_pixels(out, in, taps, 3 * sizeof(float));
    else
        copy_pixels(out, in, taps, pixel_bytes);
}

static void fill_outside(char *out, size_t y, const grun_resize_pass *pass)
{
    const grun_resampling *r = &pass->resampling;
    size_t element_bytes = pass->out_pixel_bytes / r->channels;
    for (size_t x = 0; x < r->across.outputs; x++, out += pass->out_pixel_bytes)
        if (!r->down.rows[y].count || !r->across.rows[x].count)
            for (size_t c = 0; c < r->channels; c++)
                memcpy(out + c * element_bytes, pass->fill, element_bytes);
}

typedef struct job {
    const grun_resize_pass *pass;
    const char *images;
    char *out, *scratch;
} job;

static void make_rows(void *context, size_t begin, size_t end, int thread)
{
    const job *work = context;
    const grun_resize_pass *pass = work->pass;
    const grun_taps *down = &pass->resampling.down, *across = &pass->resampling.across;
    size_t in_row_bytes = across->inputs * pass->in_pixel_bytes;
    size_t out_row_bytes = across->outputs * pass->out_pixel_bytes;
    for (size_t row = begin; row < end; row++) {
        size_t y = row % down->outputs;
        const char *image = work->images + row / down->outputs * down->inputs * in_row_bytes;
        char *out = work->out + row * out_row_bytes;
        if (pass->make_row)
            pass->make_row(out, image, y, &pass->resampling,
                           work->scratch + (size_t)thread * pass->line_bytes);
        else if (row > begin && y && !pass->fill && down->rows[y].first == down->rows[y - 1].first)
            memcpy(out, out - out_row_bytes, out_row_bytes);
        else
            copy_row(out, image + down->rows[y].first * in_row_bytes, across, pass->in_pixel_bytes);
        if (pass->fill)
            fill_outside(out, y, pass);
    }
}

void grun_resize_pass_run(const grun_resize_pass *pass, void *out, const void *images,
                          void *scratch, const grun_stop *stop)
{
    grun_parallel_for(stop, pass->rows, pass->grain, make_rows,
                      &(job){ pass, images, out, scratch });
}

size_t grun_resize_pass_init(grun_resize_pass *pass, size_t batch, grun_dtype from, grun_dtype to,
                             bool copies)
{
    const grun_resampling *r = &pass->resampling;
    pass->rows = batch * r->down.outputs;
    pass->in_pixel_bytes = r->channels * grun_dtype_bytes(from);
    pass->out_pixel_bytes = r->channels * grun_dtype_bytes(to);
    pass->grain = GRUN_CEIL_DIV(GRUN_IMAGE_PIECE_ELEMENTS,
                                GRUN_MAX(r->across.inputs, r->across.outputs) * r->channels);
    if (copies)
        return 0;
    pass->make_row = grun_resize_rows()->of[from];
    pass->line_bytes =
        GRUN_ROUND_UP(r->across.inputs * pass->out_pixel_bytes + GRUN_LINE_SLACK * sizeof(double),
                      GRUN_ALIGNMENT);
    return pass->line_bytes * (pass->rows > pass->grain ? grun_pool_threads() : 1);
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    grun_resize_pass_run(args->params, args->out[0], args->in[IMAGES], args->scratch, args->stop);
    return GRUN_OK;
}

static grun_status prepare_axis(grun_prepare *op, int i, grun_taps *taps, grun_error *err)
{
    bool transposed = op->op == &grun_op_resize_transpose;
    size_t from = (size_t)op->in[IMAGES].shape.dims[i + 1], to = (size_t)op->out->shape.dims[i + 1];
    grun_resize_axis axis = {
        .inputs = transposed ? to : from,
        .outputs = transposed ? from : to,
        .scale = op->inputs > SCALES ? ((const float *)op->in[SCALES].data)[i] : 0,
        .shift = op->inputs > SHIFTS ? ((const float *)op->in[SHIFTS].data)[i] : 0,
    };
    return grun_taps_init(taps, op->attrs, axis, transposed, op->arena, err);
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    grun_resize_pass *plan = GRUN_PARAMS(op, grun_resize_pass);
    if (!plan)
        return grun_no_memory(err, "a plan");
    grun_resampling *r = &plan->resampling;
    GRUN_TRY(prepare_axis(op, 0, &r->down, err));
    GRUN_TRY(prepare_axis(op, 1, &r->across, err));
    r->channels = (size_t)op->out->shape.dims[3];
    op->scratch_bytes =
        grun_resize_pass_init(plan, (size_t)op->out->shape.dims[0], op->in[IMAGES].dtype,
                              op->out->dtype, only_copies(op->op, op->attrs));
    op->kernel = kernel;
    return GRUN_OK;
}

#define RESIZE(title)                                                                              \
    {                                                                                              \
        .name = (title), .min_inputs = 2, .max_inputs = 4, .outputs = 1, .traits = GRUN_OP_WIDENS, \
        .value_inputs = GRUN_INPUT(SIZE) | GRUN_INPUT(SCALES) | GRUN_INPUT(SHIFTS),                \
        .infer = infer, .prepare = prepare                                                         \
    }
const grun_op grun_op_resize = RESIZE("Resize");
const grun_op grun_op_resize_transpose = RESIZE("ResizeTranspose");
