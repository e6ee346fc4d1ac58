/* Sorting numbers into bins. */
#include "kernels/pool.h"
#include "kernels/sparse/layout.h"

#define SEARCHES_PER_PIECE 4096

typedef struct params {
    grun_dtype dtype; /* of the numbers to sort, or of the weights */
    size_t count, rows, bins;
    grun_dtype bin_dtype;
    bool binary, weighted, has_rows;
} params;

static grun_status expect_wide_number(const grun_fact *fact, const char *what, grun_error *err)
{
    grun_dtype dtype = fact->dtype;
    if (dtype == GRUN_I32 || dtype == GRUN_I64 || dtype == GRUN_F32 || dtype == GRUN_F64)
        return GRUN_OK;
    return grun_invalid(err, "%s must be int32, int64, float32 or float64, not %s", what,
                        grun_dtype_text(dtype));
}

static grun_status infer_bucketize(grun_infer *op, grun_error *err)
{
    const grun_fact *boundaries = &op->in[1];
    GRUN_TRY(grun_expect(boundaries, "the boundaries", GRUN_F32, 1, err));
    const float *items = boundaries->data;
    for (int64_t i = 1; grun_fact_known(boundaries) && i < boundaries->shape.dims[0]; i++)
        if (items[i] < items[i - 1])
            return grun_invalid(err, "the boundaries must be sorted, but %g follows %g", items[i],
                                items[i - 1]);
    op->out[0] = grun_fact_of(GRUN_I32, op->in->shape);
    return expect_wide_number(op->in, "the input", err);
}

/* Integers are compared as float32s, as TensorFlow compares them. */
static double comparable(grun_dtype dtype, const void *data, size_t i)
{
    if (dtype == GRUN_F64)
        return ((const double *)data)[i];
    return dtype == GRUN_F32 ? ((const float *)data)[i] : (float)grun_index_at(dtype, data, i);
}

static void find_buckets(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const params *p = args->params;
    const float *boundaries = args->in[1];
    for (size_t i = begin; i < end; i++) {
        double x = comparable(p->dtype, args->in[0], i);
        size_t below = 0;
        for (size_t left = p->bins; left; left /= 2)
            below += (left - left / 2) * !(x < boundaries[below + left / 2]);
        ((int32_t *)args->out[0])[i] = (int32_t)below;
    }
}

static grun_status bucketize(const grun_args *args, grun_error *err)
{
    (void)err;
    const params *p = args->params;
    grun_parallel_for(args->stop, p->count, SEARCHES_PER_PIECE, find_buckets, (void *)args);
    return GRUN_OK;
}

static grun_status prepare_bucketize(grun_prepare *op, grun_error *err)
{
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    *p = (params){ op->in->dtype, (size_t)grun_shape_count(&op->in->shape),
                   .bins = (size_t)op->in[1].shape.dims[0] };
    op->kernel = bucketize;
    return GRUN_OK;
}

const grun_op grun_op_bucketize = { GRUN_OPERANDS("Bucketize", 2, 2, 1), .infer = infer_bucketize,
                                    .prepare = prepare_bucketize };

enum {
    BINS,
    SHAPE,
    WEIGHTS,
    ROWS
};

static grun_status infer_bincount(grun_infer *op, grun_error *err)
{
    const grun_fact *bins = &op->in[BINS], *weights = &op->in[WEIGHTS];
    GRUN_TRY(grun_fact_expect_integers(bins, "the input", err));
    GRUN_TRY(expect_wide_number(weights, "the weights", err));
    if (grun_shape_count(&weights->shape) > 0)
        GRUN_TRY(grun_expect_shape(weights, "the weights", &bins->shape, err));
    if (op->inputs > ROWS) {
        GRUN_TRY(grun_fact_expect_dtype(&op->in[ROWS], "the rows", GRUN_I64, err));
        GRUN_TRY(grun_expect_shape(&op->in[ROWS], "the rows", &bins->shape, err));
    }
    op->out->dtype = weights->dtype;
    GRUN_TRY(grun_read_shape(&op->in[SHAPE], &op->out->shape, NULL, err));
    if (!op->out->shape.rank || op->out->shape.rank > 2)
        return grun_invalid(err, "the input must be a vector or a matrix");
    return GRUN_OK;
}

#define COUNT(T)         \
    (((T *)counts)[at] = \
         p.binary ? 1 : ((T *)counts)[at] + (p.weighted ? ((const T *)weights)[i] : 1))

/* Counts numbers [first, end), which all belong to `row` unless each has its own in `rows`. */
static inline __attribute__((always_inline)) grun_status
count_as(const grun_args *args, grun_dtype dtype, const int64_t *rows, size_t row, size_t first,
         size_t end, grun_error *err)
{
    const params p = *(const params *)args->params;
    const void *bins = args->in[BINS], *weights = args->in[WEIGHTS];
    void *counts = args->out[0];
    for (size_t i = first; i < end; i++) {
        row = rows ? (size_t)rows[i] : row;
        if (row >= p.rows)
            return grun_invalid(err, "row %" PRId64 " is out of bounds for size %zu", (int64_t)row,
                                p.rows);
        int64_t bin = grun_index_at(p.bin_dtype, bins, i);
        size_t at = row * p.bins + (size_t)bin;
        if (bin < 0)
            return grun_invalid(err, "the input must be non-negative, but has %" PRId64, bin);
        if ((size_t)bin >= p.bins)
            continue;
        if (dtype == GRUN_F32)
            COUNT(float);
        else if (dtype == GRUN_F64)
            COUNT(double);
        else if (dtype == GRUN_I32)
            COUNT(uint32_t);
        else
            COUNT(uint64_t);
    }
    return GRUN_OK;
}

static grun_status count_run(const grun_args *args, size_t row, size_t first, size_t end,
                             grun_error *err)
{
    /* Constant arguments give the usual cases loops of their own. */
    const params *p = args->params;
    grun_dtype dtype = p->dtype;
    if (p->has_rows)
        return count_as(args, dtype, args->in[ROWS], row, first, end, err);
    if (dtype == GRUN_F32)
        return count_as(args, GRUN_F32, NULL, row, first, end, err);
    return dtype == GRUN_I32 ? count_as(args, GRUN_I32, NULL, row, first, end, err)
                             : count_as(args, dtype, NULL, row, first, end, err);
}

static grun_status bincount(const grun_args *args, grun_error *err)
{
    const params *p = args->params;
    memset(args->out[0], 0, p->rows * p->bins * grun_dtype_bytes(p->dtype));
    size_t run = p->has_rows ? p->count : GRUN_CEIL_DIV(p->count, p->rows);
    for (size_t n = 0; n * run < p->count; n++)
        GRUN_TRY(count_run(args, n, n * run, GRUN_MIN((n + 1) * run, p->count), err));
    return GRUN_OK;
}

static grun_status prepare_bincount(grun_prepare *op, grun_error *err)
{
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    const grun_shape *shape = &op->out->shape;
    *p = (params){
        .dtype = op->out->dtype,
        .count = (size_t)grun_shape_count(&op->in[BINS].shape),
        .rows = (size_t)grun_shape_span(shape, 0, shape->rank - 1),
        .bins = (size_t)shape->dims[shape->rank - 1],
        .bin_dtype = op->in[BINS].dtype,
        .binary = ((const grun_bincount_attrs *)op->attrs)->binary,
        .weighted = grun_shape_count(&op->in[WEIGHTS].shape) > 0,
        .has_rows = op->inputs > ROWS && shape->rank == 2,
    };
    op->kernel = bincount;
    return GRUN_OK;
}

const grun_op grun_op_bincount = { GRUN_OPERANDS("Bincount", 3, 4, 1),
                                   .value_inputs = GRUN_INPUT(SHAPE), .infer = infer_bincount,
                                   .prepare = prepare_bincount };
