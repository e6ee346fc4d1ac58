/* Random indices: an order, or classes by their weights. */
#include <math.h>

#include "kernels/array/operands.h"
#include "kernels/math/loop.h"
#include "kernels/pool.h"
#include "kernels/random/philox.h"
#include "kernels/random/random.h"

#define STEPS_PER_CHECK 65536
#define PIECE_STEPS 2048

static grun_status read_count(const grun_fact *fact, int64_t *count, grun_error *err)
{
    grun_ints number;
    GRUN_TRY(grun_read_number(fact, "the count", &number, err));
    if (grun_ints_has(&number, 0) && number.items[0] < 0)
        return grun_invalid(err, "the count %" PRId64 " is negative", number.items[0]);
    *count = grun_ints_has(&number, 0) ? number.items[0] : GRUN_UNKNOWN_DIM;
    return GRUN_OK;
}

static grun_status infer_order(grun_infer *op, grun_error *err)
{
    GRUN_TRY(grun_fact_expect_stream(op->in, err));
    op->out[0] = grun_fact_of(GRUN_I64, grun_shape_unknown(1));
    GRUN_TRY(read_count(&op->in[1], op->out->shape.dims, err));
    if (op->out->shape.dims[0] > UINT32_MAX)
        return grun_invalid(err, "cannot shuffle 2^32 items or more");
    return GRUN_OK;
}

/* Fisher and Yates's shuffle. */
static grun_status shuffle(const grun_args *args, grun_error *err)
{
    uint32_t count = *(const uint32_t *)args->params;
    int64_t *order = args->out[0];
    grun_draws draws = { *(const grun_stream *)args->in[0] };
    for (uint32_t i = 0; i < count; i++)
        order[i] = i;
    for (uint32_t i = 0; i < count; i++) {
        if (i % STEPS_PER_CHECK == 0)
            GRUN_TRY(grun_stop_check(args->stop, err));
        uint32_t other = i + grun_draw_word(&draws) % (count - i);
        int64_t chosen = order[other];
        order[other] = order[i];
        order[i] = chosen;
    }
    return GRUN_OK;
}

static grun_status prepare_order(grun_prepare *op, grun_error *err)
{
    uint32_t *count = GRUN_PARAMS(op, uint32_t);
    if (!count)
        return grun_no_memory(err, "a plan");
    *count = (uint32_t)op->out->shape.dims[0];
    op->kernel = shuffle;
    op->flops = (int64_t)*count * 256;
    return GRUN_OK;
}

const grun_op grun_op_random_order = {
    .name = "RandomOrder",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .value_inputs = GRUN_INPUT(1),
    .infer = infer_order,
    .prepare = prepare_order,
};

typedef struct classes_params {
    grun_dtype dtype;
    size_t rows, classes, count;
} classes_params;

static grun_status infer_classes(grun_infer *op, grun_error *err)
{
    const grun_fact *logits = &op->in[1];
    GRUN_TRY(grun_fact_expect_stream(op->in, err));
    GRUN_TRY(grun_fact_expect_rank(logits, "the logits", 2, err));
    if (!grun_dtype_is_float(logits->dtype))
        return grun_invalid(err, "the logits are %s, not floats", grun_dtype_text(logits->dtype));
    grun_shape shape = logits->shape.rank == 2 ? logits->shape : grun_shape_unknown(2);
    int64_t classes = shape.dims[1];
    GRUN_TRY(read_count(&op->in[2], &shape.dims[1], err));
    if (classes == 0 && grun_shape_count(&shape) > 0)
        return grun_invalid(err, "there are no classes to draw from");
    op->out[0] = grun_fact_of(GRUN_I64, shape);
    return GRUN_OK;
}

/* Turns logits into running totals of their weights. */
static void accumulate(double *row, size_t classes)
{
    double highest = -INFINITY, total = 0;
    for (size_t i = 0; i < classes; i++)
        if (isfinite(row[i]))
            highest = GRUN_MAX(highest, row[i]);
    for (size_t i = 0; i < classes; i++)
        row[i] = isfinite(row[i]) ? row[i] - highest : -INFINITY;
    grun_op_exp.elementwise->builds[grun_isa_current()]->loops[GRUN_F64](row, row, NULL, NULL,
                                                                         classes, 0);
    for (size_t i = 0; i < classes; i++)
        row[i] = total += row[i];
}

static size_t first_above(const double *totals, size_t count, double mark)
{
    size_t low = 0;
    while (low < count) {
        size_t middle = (low + count) / 2;
        if (totals[middle] > mark)
            count = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void draw_rows(void *context, size_t begin, size_t end, int thread)
{
    const grun_args *args = context;
    const classes_params *is = args->params;
    double *totals = (double *)args->scratch + (size_t)thread * is->classes;
    int64_t *out = args->out[0];

    /* A block serves two draws. */
    size_t first = begin * is->count;
    grun_draws draws = { grun_stream_after(*(const grun_stream *)args->in[0], first / 2) };
    if (first % 2)
        grun_draw_unit(&draws);
    for (size_t row = begin; row < end; row++) {
        for (size_t i = 0; i < is->classes; i++)
            totals[i] = is->dtype == GRUN_F32
                            ? ((const float *)args->in[1])[row * is->classes + i]
                            : grun_element_get(is->dtype, args->in[1], row * is->classes + i);
        accumulate(totals, is->classes);
        for (size_t i = 0; i < is->count; i++) {
            if ((i + 1) % STEPS_PER_CHECK == 0 && grun_stop_reason(args->stop))
                return;
            double mark = grun_draw_unit(&draws) * totals[is->classes - 1];
            out[row * is->count + i] = (int64_t)first_above(totals, is->classes, mark);
        }
    }
}

static grun_status draw_classes(const grun_args *args, grun_error *err)
{
    (void)err;
    const classes_params *is = args->params;
    grun_parallel_for(args->stop, is->rows, GRUN_CEIL_DIV(PIECE_STEPS, is->classes + is->count),
                      draw_rows, (void *)args);
    return GRUN_OK;
}

static grun_status prepare_classes(grun_prepare *op, grun_error *err)
{
    const int64_t *dims = op->in[1].shape.dims, count = op->out->shape.dims[1];
    classes_params *params = GRUN_PARAMS(op, classes_params);
    if (!params)
        return grun_no_memory(err, "a plan");
    *params = (classes_params){ op->in[1].dtype, (size_t)dims[0], (size_t)dims[1], (size_t)count };
    op->kernel = draw_classes;
    op->scratch_bytes = (size_t)grun_pool_threads() * params->classes * sizeof(double);
    op->flops = dims[0] * (dims[1] + count) * 512;
    return GRUN_OK;
}

const grun_op grun_op_random_classes = {
    .name = "RandomClasses",
    .min_inputs = 3,
    .max_inputs = 3,
    .outputs = 1,
    .value_inputs = GRUN_INPUT(2),
    .infer = infer_classes,
    .prepare = prepare_classes,
};
