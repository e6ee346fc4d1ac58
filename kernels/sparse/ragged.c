/* Ragged tensors. */
#include <math.h>

#include "kernels/sparse/layout.h"

static int64_t number_in(const grun_tensor *scalar)
{
    return *(const int64_t *)scalar->data;
}

static grun_status new_vector(grun_tensor *out, int64_t count, grun_error *err)
{
    if (count < 0)
        return grun_invalid(err, "the count %" PRId64 " is out of range", count);
    return grun_tensor_init(out, GRUN_I64, &GRUN_SHAPE(count), err);
}

/* For (vector, count, optional vector) -> vectors. */
static grun_status infer_vectors(grun_infer *op, grun_error *err)
{
    for (int i = 0; i < op->inputs; i++)
        GRUN_TRY(grun_expect(&op->in[i], i == 1 ? "the count" : "a row partition", GRUN_I64, i != 1,
                             err));
    for (int i = 0; i < op->outputs; i++)
        op->out[i] = grun_some(GRUN_I64);
    return GRUN_OK;
}

static grun_status rows_to_splits(const grun_dynamic_args *args, grun_error *err)
{
    const int64_t *row_of = args->in->data;
    int64_t values = args->in->shape.dims[0], rows = number_in(&args->in[1]), next = 0;
    GRUN_TRY(new_vector(args->out, rows < 0 || rows == INT64_MAX ? rows : rows + 1, err));
    int64_t *splits = args->out->data;
    for (int64_t row = 0; row <= rows; row++) {
        splits[row] = next;
        while (row < rows && next < values && row_of[next] == row)
            next++;
    }
    if (next < values)
        return grun_invalid(err, "the row id %" PRId64 " is out of order, or not below %" PRId64,
                            row_of[next], rows);
    return GRUN_OK;
}

const grun_op grun_op_rows_to_splits = { GRUN_OPERANDS("RowsToSplits", 2, 2, 1), GRUN_OP_BRIEF,
                                         .infer = infer_vectors, .run = rows_to_splits };

static grun_status splits_to_rows(const grun_dynamic_args *args, grun_error *err)
{
    grun_splits rows;
    GRUN_TRY(grun_splits_read(args->in, number_in(&args->in[1]), &rows, err));
    GRUN_TRY(new_vector(args->out, rows.splits[rows.count], err));
    /* Each row marks its start, since a loop over a short one would be mispredicted. */
    int64_t *to = args->out->data, count = rows.splits[rows.count];
    memset(to, 0, grun_tensor_bytes(args->out));
    for (int64_t row = 0; row < rows.count && rows.splits[row] < count; row++)
        to[rows.splits[row]] = row;
    for (int64_t i = 0, row = 0; i < count; i++)
        to[i] = row = GRUN_MAX(row, to[i]);
    return GRUN_OK;
}

const grun_op grun_op_splits_to_rows = { GRUN_OPERANDS("SplitsToRows", 2, 2, 1), GRUN_OP_BRIEF,
                                         .infer = infer_vectors, .run = splits_to_rows };

static grun_status gather(const grun_dynamic_args *args, grun_error *err)
{
    const int64_t *chosen = args->in[2].data;
    int64_t count = args->in[2].shape.dims[0];
    grun_splits rows;
    GRUN_TRY(grun_splits_read(args->in, number_in(&args->in[1]), &rows, err));
    GRUN_TRY(new_vector(&args->out[0], count + 1, err));
    int64_t *splits = args->out[0].data;
    splits[0] = 0;
    for (int64_t i = 0; i < count; i++) {
        if (chosen[i] < 0 || chosen[i] >= rows.count)
            return grun_invalid(err, "index %" PRId64 " is not in [0, %" PRId64 ")", chosen[i],
                                rows.count);
        if (__builtin_add_overflow(splits[i], rows.splits[chosen[i] + 1] - rows.splits[chosen[i]],
                                   &splits[i + 1]))
            return grun_no_memory(err, "the rows");
    }
    GRUN_TRY(new_vector(&args->out[1], splits[count], err));
    int64_t *picks = args->out[1].data;
    for (int64_t i = 0; i < count; i++)
        for (int64_t at = rows.splits[chosen[i]]; at < rows.splits[chosen[i] + 1]; at++)
            *picks++ = at;
    return GRUN_OK;
}

const grun_op grun_op_ragged_gather = { GRUN_OPERANDS("RaggedGather", 3, 3, 2),
                                        .infer = infer_vectors, .run = gather };

/* All the ragged dimensions of a tensor. */
typedef struct nest {
    int depth;
    grun_splits levels[GRUN_MAX_RANK];
    grun_shape bounds; /* the least dense shape that holds it */
} nest;

/* Gives the bounds as far as shapes tell them. */
static grun_status infer_nest(const grun_fact *values, const grun_fact *splits, int depth,
                              grun_shape *bounds, grun_error *err)
{
    GRUN_TRY(grun_expect_least_rank(values, "the values", 1, err));
    for (int i = 0; i < depth; i++)
        GRUN_TRY(grun_expect(&splits[i], "the splits", GRUN_I64, 1, err));
    GRUN_TRY(grun_expect_rank_fits(depth + GRUN_MAX(values->shape.rank, 1), err));
    *bounds = grun_shape_unknown(values->shape.rank < 0 ? GRUN_UNKNOWN_RANK : depth + 1);
    if (values->shape.rank > 0) {
        bounds->dims[0] = GRUN_MAX(grun_fact_dim(splits, 0) - 1, GRUN_UNKNOWN_DIM);
        grun_shape_append(bounds, &values->shape, 1, values->shape.rank);
    }
    return GRUN_OK;
}

static grun_status read_nest(const grun_tensor *values, const grun_tensor *splits, int depth,
                             nest *out, grun_error *err)
{
    *out = (nest){ depth, .bounds.rank = depth + 1 };
    int64_t count = values->shape.dims[0];
    for (int i = depth; i-- > 0;) {
        grun_splits *rows = &out->levels[i];
        GRUN_TRY(grun_splits_read(&splits[i], count, rows, err));
        for (int64_t row = 0; row < rows->count; row++)
            out->bounds.dims[i + 1] =
                GRUN_MAX(out->bounds.dims[i + 1], rows->splits[row + 1] - rows->splits[row]);
        count = rows->count;
    }
    out->bounds.dims[0] = count;
    grun_shape_append(&out->bounds, &values->shape, 1, values->shape.rank);
    return GRUN_OK;
}

enum {
    SHAPE,
    VALUES,
    DEFAULT,
    SPLITS
};

/* Replaces the bounds with the sizes that are asked for. */
static grun_status apply_shape(const grun_fact *wanted, int depth, grun_shape *shape,
                               grun_error *err)
{
    grun_ints sizes;
    GRUN_TRY(grun_fact_ints(wanted, "the shape", &sizes, err));
    if (!wanted->shape.rank)
        return GRUN_OK;
    GRUN_TRY(grun_fact_expect_rank(wanted, "the shape", 1, err));
    GRUN_TRY(grun_expect_entries(shape, sizes.count, "the shape", err));
    for (int i = 0; i < shape->rank; i++) {
        if (!grun_ints_has(&sizes, i)) {
            shape->dims[i] = i > depth ? shape->dims[i] : GRUN_UNKNOWN_DIM;
        } else if (sizes.items[i] != -1) {
            if (sizes.items[i] < 0 ||
                (i > depth && shape->dims[i] >= 0 && shape->dims[i] != sizes.items[i]))
                return grun_invalid(err,
                                    "the size %" PRId64 " does not suit dimension %d of the values",
                                    sizes.items[i], i);
            shape->dims[i] = sizes.items[i];
        }
    }
    return GRUN_OK;
}

static grun_status infer_to_dense(grun_infer *op, grun_error *err)
{
    const grun_fact *values = &op->in[VALUES];
    int depth = op->inputs - SPLITS;
    op->out->dtype = values->dtype;
    GRUN_TRY(infer_nest(values, &op->in[SPLITS], depth, &op->out->shape, err));
    GRUN_TRY(grun_fact_expect_dtype(&op->in[DEFAULT], "the default", values->dtype, err));
    if (values->shape.rank > 0) {
        grun_shape one = { 0 };
        grun_shape_append(&one, &values->shape, 1, values->shape.rank);
        GRUN_TRY(grun_expect_shape(&op->in[DEFAULT], "the default", &one, err));
    }
    return apply_shape(&op->in[SHAPE], depth, &op->out->shape, err);
}

/* Copies entries [begin, end) of dimension `axis`, as far as they fit. */
static void scatter(const nest *from, const grun_tensor *values, const grun_shape *shape, int axis,
                    int64_t begin, int64_t end, char *to)
{
    int64_t count = GRUN_MIN(end - begin, shape->dims[axis]);
    int64_t stride =
        grun_shape_span(shape, axis + 1, shape->rank) * (int64_t)grun_dtype_bytes(values->dtype);
    if (axis == from->depth) {
        if (count)
            memcpy(to, (const char *)values->data + begin * stride, (size_t)(count * stride));
        return;
    }
    const int64_t *splits = from->levels[axis].splits + begin;
    for (int64_t i = 0; i < count; i++)
        scatter(from, values, shape, axis + 1, splits[i], splits[i + 1], to + i * stride);
}

static grun_status to_dense(const grun_dynamic_args *args, grun_error *err)
{
    const grun_tensor *values = &args->in[VALUES], *fallback = &args->in[DEFAULT];
    grun_fact wanted = grun_fact_of_tensor(&args->in[SHAPE]);
    nest from;
    GRUN_TRY(read_nest(values, &args->in[SPLITS], args->inputs - SPLITS, &from, err));
    grun_shape shape = from.bounds;
    GRUN_TRY(apply_shape(&wanted, from.depth, &shape, err));
    GRUN_TRY(grun_tensor_init(args->out, values->dtype, &shape, err));
    if (!grun_tensor_count(args->out))
        return GRUN_OK;
    grun_repeat(args->out->data, fallback->data, grun_tensor_bytes(fallback),
                (size_t)grun_shape_span(&shape, 0, from.depth + 1));
    scatter(&from, values, &shape, 0, 0, from.bounds.dims[0], args->out->data);
    return grun_tensor_own_strings(args->out, err);
}

const grun_op grun_op_ragged_to_dense = {
    GRUN_OPERANDS("RaggedToDense", SPLITS + 1, GRUN_ANY_COUNT, 1),
    .value_inputs = GRUN_INPUT(SHAPE), .infer = infer_to_dense, .run = to_dense
};

static grun_status infer_to_sparse(grun_infer *op, grun_error *err)
{
    grun_shape bounds;
    GRUN_TRY(infer_nest(op->in, op->in + 1, op->inputs - 1, &bounds, err));
    op->out[0] = grun_fact_of(GRUN_I64, GRUN_SHAPE(grun_shape_count(&op->in->shape), bounds.rank));
    op->out[1] = grun_fact_of(GRUN_I64, GRUN_SHAPE(bounds.rank));
    return GRUN_OK;
}

/* Writes the index of every element under entries [begin, end) of `axis`, and gives where it
 * stopped. */
static int64_t *list_indices(const nest *from, int axis, int64_t begin, int64_t end, int64_t *index,
                             int64_t *to)
{
    const grun_shape *bounds = &from->bounds;
    if (axis + 1 == bounds->rank) {
        index[axis] = 0;
        for (int64_t i = 0; i < end - begin; i++) {
            to = grun_index_copy(to, index, axis + 1);
            to[-1] = i;
        }
        return to;
    }
    for (int64_t i = begin; i < end; i++) {
        index[axis] = i - begin;
        if (axis < from->depth)
            to = list_indices(from, axis + 1, from->levels[axis].splits[i],
                              from->levels[axis].splits[i + 1], index, to);
        else
            to = list_indices(from, axis + 1, 0, bounds->dims[axis + 1], index, to);
    }
    return to;
}

static grun_status to_sparse(const grun_dynamic_args *args, grun_error *err)
{
    nest from;
    GRUN_TRY(read_nest(args->in, args->in + 1, args->inputs - 1, &from, err));
    int64_t count = (int64_t)grun_tensor_count(args->in), index[GRUN_MAX_RANK];
    GRUN_TRY(grun_tensor_init(args->out, GRUN_I64, &GRUN_SHAPE(count, from.bounds.rank), err));
    if (count)
        list_indices(&from, 0, 0, from.bounds.dims[0], index, args->out->data);
    return grun_give_vector(&args->out[1], GRUN_I64, (size_t)from.bounds.rank, from.bounds.dims,
                            err);
}

const grun_op grun_op_ragged_to_sparse = { GRUN_OPERANDS("RaggedToSparse", 2, GRUN_ANY_COUNT, 2),
                                           GRUN_OP_BRIEF, .infer = infer_to_sparse,
                                           .run = to_sparse };

static grun_status infer_range(grun_infer *op, grun_error *err)
{
    grun_dtype dtype = op->in->dtype;
    if (dtype != GRUN_I32 && dtype != GRUN_I64 && !grun_dtype_is_float(dtype))
        return grun_invalid(err, "a range cannot be of %s", grun_dtype_text(dtype));
    grun_shape rows = GRUN_SHAPE(GRUN_UNKNOWN_DIM);
    for (int i = 0; i < 3; i++) {
        GRUN_TRY(grun_fact_expect_dtype(&op->in[i], "a bound", dtype, err));
        if (op->in[i].shape.rank && !grun_shape_merge(&rows, &op->in[i].shape))
            return grun_invalid(
                err, "the starts, limits and steps must be scalars, or vectors of one length");
    }
    op->out[0] =
        grun_fact_of(GRUN_I64, GRUN_SHAPE(rows.dims[0] < 0 ? rows.dims[0] : rows.dims[0] + 1));
    op->out[1] = grun_some(dtype);
    return GRUN_OK;
}

/* The length of a row, or -1 if its step is 0. One that could never fit is GRUN_MAX_ELEMENTS. */
static int64_t range_length(const grun_tensor *in, size_t row)
{
    if (grun_dtype_is_float(in->dtype)) {
        double x[3];
        for (int i = 0; i < 3; i++)
            x[i] = grun_element_get(in->dtype, in[i].data, in[i].shape.rank ? row : 0);
        double steps =
            in->dtype == GRUN_F32 ? (float)(x[1] - x[0]) / (float)x[2] : (x[1] - x[0]) / x[2];
        return x[2] == 0 ? -1 : (int64_t)fmin(fmax(ceil(steps), 0), (double)GRUN_MAX_ELEMENTS);
    }
    __int128 x[3];
    for (int i = 0; i < 3; i++)
        x[i] = grun_index_at(in->dtype, in[i].data, in[i].shape.rank ? row : 0);
    __int128 steps = x[2] ? (x[1] - x[0] + x[2] + (x[2] > 0 ? -1 : 1)) / x[2] : 0;
    return x[2] ? (int64_t)GRUN_MIN(GRUN_MAX(steps, 0), GRUN_MAX_ELEMENTS) : -1;
}

/* Floats are summed step by step, as TensorFlow sums them. */
#define FILL_RANGE(T)                                                  \
    do {                                                               \
        T value = ((const T *)in[0].data)[in[0].shape.rank ? row : 0]; \
        T step = ((const T *)in[2].data)[in[2].shape.rank ? row : 0];  \
        for (int64_t i = splits[row]; i < splits[row + 1]; i++) {      \
            ((T *)to)[i] = value;                                      \
            value += step;                                             \
        }                                                              \
    } while (0)

static void fill_range(const grun_tensor *in, const int64_t *splits, size_t row, void *to)
{
    if (in->dtype == GRUN_F32)
        FILL_RANGE(float);
    else if (in->dtype == GRUN_F64)
        FILL_RANGE(double);
    else if (in->dtype == GRUN_I32)
        FILL_RANGE(uint32_t);
    else
        FILL_RANGE(uint64_t);
}

static grun_status range(const grun_dynamic_args *args, grun_error *err)
{
    size_t rows = 1;
    for (int i = 0; i < 3; i++)
        rows = args->in[i].shape.rank ? grun_tensor_count(&args->in[i]) : rows;
    GRUN_TRY(new_vector(args->out, (int64_t)rows + 1, err));
    int64_t *splits = args->out->data;
    splits[0] = 0;
    for (size_t row = 0; row < rows; row++) {
        int64_t length = range_length(args->in, row);
        if (length < 0)
            return grun_invalid(err, "the step of row %zu is 0", row);
        splits[row + 1] = splits[row] + length;
        if (splits[row + 1] >= GRUN_MAX_ELEMENTS)
            return grun_invalid(err, "the ranges have too many elements");
    }
    GRUN_TRY(grun_tensor_init(&args->out[1], args->in->dtype, &GRUN_SHAPE(splits[rows]), err));
    for (size_t row = 0; row < rows; row++)
        fill_range(args->in, splits, row, args->out[1].data);
    return GRUN_OK;
}

const grun_op grun_op_ragged_range = { GRUN_OPERANDS("RaggedRange", 3, 3, 2), GRUN_OP_WIDENS,
                                       .infer = infer_range, .run = range };
