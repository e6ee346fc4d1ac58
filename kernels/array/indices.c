/* Ops that make indices, find them, or spell them out. */
#include <math.h>

#include "kernels/array/copy.h"
#include "kernels/array/operands.h"
#include "kernels/pool.h"

#define RANGE_GRAIN ((size_t)32768)

/* These give -1 if the step leads away from the limit. */
static double count_integers(int64_t start, int64_t limit, int64_t step)
{
    if (start == limit || (limit < start) != (step < 0))
        return start == limit ? 0 : -1;
    uint64_t distance = (uint64_t)GRUN_MAX(start, limit) - (uint64_t)GRUN_MIN(start, limit);
    uint64_t later = (distance - 1) / (step < 0 ? -(uint64_t)step : (uint64_t)step);
    return (double)later + 1;
}

static double count_floats(double start, double limit, double step, bool single)
{
    if (start != limit && (limit < start) != (step < 0))
        return -1;
    return ceil(
        fabs(single ? ((float)limit - (float)start) / (float)step : (limit - start) / step));
}

static grun_status infer_range(grun_infer *op, grun_error *err)
{
    static const char *const names[] = { "the start", "the limit", "the step" };
    grun_dtype dtype = op->in[0].dtype;
    bool integral = grun_dtype_is_signed(dtype), known = true;
    if (!integral && !grun_dtype_is_float(dtype))
        return grun_invalid(err, "a range holds signed integers or floats, not %s",
                            grun_dtype_text(dtype));
    for (int i = 0; i < 3; i++) {
        GRUN_TRY(grun_fact_expect_scalar(&op->in[i], names[i], dtype, err));
        known &= grun_fact_known(&op->in[i]);
    }
    op->out[0] = grun_fact_of(dtype, grun_shape_unknown(1));
    if (!known)
        return GRUN_OK;

    double start = grun_element_get(dtype, op->in[0].data, 0);
    double limit = grun_element_get(dtype, op->in[1].data, 0);
    double step = grun_element_get(dtype, op->in[2].data, 0);
    if (step == 0)
        return grun_invalid(err, "the step must not be 0");
    double count = integral ? count_integers(grun_element_int(dtype, op->in[0].data, 0),
                                             grun_element_int(dtype, op->in[1].data, 0),
                                             grun_element_int(dtype, op->in[2].data, 0))
                            : count_floats(start, limit, step, dtype != GRUN_F64);
    if (count < 0 && op->op == &grun_op_range_or_empty)
        count = 0;
    if (!(count >= 0 && count <= (double)GRUN_MAX_ELEMENTS))
        return grun_invalid(
            err, "steps of %g from %g %s %g", step, start,
            count > 0 ? "overflow the limit of 2^48 elements before" : "never reach", limit);
    op->out[0].shape.dims[0] = (int64_t)count;
    return GRUN_OK;
}

/* `Wide` is the type of the arithmetic: for integers, one in which it wraps. */
#define RANGE(tag, T, Wide)                                                                   \
    static void range_part_##tag(void *context, size_t begin, size_t end, int thread)         \
    {                                                                                         \
        (void)thread;                                                                         \
        const grun_args *args = context;                                                      \
        Wide start = (Wide) * (const T *)args->in[0], step = (Wide) * (const T *)args->in[2]; \
        T *out = args->out[0];                                                                \
        for (int64_t i = (int64_t)begin; i < (int64_t)end; i++)                               \
            out[i] = (T)(start + (Wide)i * step);                                             \
    }                                                                                         \
    static grun_status range_##tag(const grun_args *args, grun_error *err)                    \
    {                                                                                         \
        (void)err;                                                                            \
        grun_parallel_for(args->stop, (size_t) * (const int64_t *)args->params, RANGE_GRAIN,  \
                          range_part_##tag, (void *)args);                                    \
        *(T *)args->out[0] = *(const T *)args->in[0]; /* even if the step is infinite */      \
        return GRUN_OK;                                                                       \
    }
#define INTEGER_RANGE(tag, T, DTYPE) RANGE(tag, T, uint64_t)
#define FLOAT_RANGE(tag, T, DTYPE) RANGE(tag, T, T)
GRUN_EACH_SIGNED(INTEGER_RANGE)
GRUN_EACH_FLOAT(FLOAT_RANGE)

static grun_status prepare_range(grun_prepare *op, grun_error *err)
{
#define ROW(tag, T, DTYPE) [DTYPE] = range_##tag,
    static const grun_kernel kernels[GRUN_DTYPES] = { GRUN_EACH_SIGNED(ROW) GRUN_EACH_FLOAT(ROW) };
#undef ROW
    int64_t *count = GRUN_PARAMS(op, int64_t);
    if (!count)
        return grun_no_memory(err, "a plan");
    *count = op->out[0].shape.dims[0];
    op->kernel = kernels[op->out[0].dtype];
    return GRUN_OK;
}

#define RANGE_OP(text)                                                                            \
    {                                                                                             \
        .name = (text), .min_inputs = 3, .max_inputs = 3, .outputs = 1, .traits = GRUN_OP_WIDENS, \
        .value_inputs = GRUN_INPUT(3) - 1, .infer = infer_range, .prepare = prepare_range         \
    }
const grun_op grun_op_range = RANGE_OP("Range");
const grun_op grun_op_range_or_empty = RANGE_OP("RangeOrEmpty");

/* The indices are [outer, inner], and the result is [outer, depth, inner]. */
typedef struct one_hot_params {
    grun_kernel fill;
    const void *fill_params;
    grun_dtype index_dtype;
    size_t outer, depth, inner, element_bytes;
} one_hot_params;

static grun_status infer_one_hot(grun_infer *op, grun_error *err)
{
    const grun_shape *indices = &op->in[0].shape;
    grun_ints depth;
    GRUN_TRY(grun_fact_expect_integers(&op->in[0], "the indices", err));
    GRUN_TRY(grun_read_number(&op->in[1], "the depth", &depth, err));
    GRUN_TRY(grun_fact_expect_rank(&op->in[2], "the value for on", 0, err));
    GRUN_TRY(grun_fact_expect_scalar(&op->in[3], "the value for off", op->in[2].dtype, err));
    if (grun_ints_has(&depth, 0) && depth.items[0] < 0)
        return grun_invalid(err, "the depth is negative (%" PRId64 ")", depth.items[0]);
    op->out[0] = grun_fact_of(op->in[2].dtype, *indices);
    if (indices->rank < 0)
        return GRUN_OK;

    const grun_one_hot_attrs *attrs = op->attrs;
    int axis;
    GRUN_TRY(grun_expect_rank_fits(indices->rank + 1, err));
    GRUN_TRY(grun_axis_resolve(attrs->axis, indices->rank + 1, &axis, err));
    grun_shape *shape = &op->out[0].shape;
    shape->rank = axis + 1;
    shape->dims[axis] = grun_ints_has(&depth, 0) ? depth.items[0] : GRUN_UNKNOWN_DIM;
    grun_shape_append(shape, indices, axis, indices->rank);
    return GRUN_OK;
}

static grun_status one_hot(const grun_args *args, grun_error *err)
{
    const one_hot_params *p = args->params;
    grun_args filling = *args;
    filling.params = p->fill_params;
    GRUN_TRY(p->fill(&filling, err));
    for (size_t i = 0; i < p->outer; i++) {
        for (size_t j = 0; j < p->inner; j++) {
            size_t index = (size_t)grun_index_at(p->index_dtype, args->in[0], i * p->inner + j);
            size_t at = (i * p->depth + index) * p->inner + j;
            if (index < p->depth)
                grun_copy_run((char *)args->out[0] + at * p->element_bytes, args->in[2],
                              p->element_bytes);
        }
    }
    return GRUN_OK;
}

static grun_status prepare_one_hot(grun_prepare *op, grun_error *err)
{
    const grun_one_hot_attrs *attrs = op->attrs;
    const grun_shape *shape = &op->out[0].shape;
    int axis;
    GRUN_TRY(grun_axis_resolve(attrs->axis, shape->rank, &axis, err));
    grun_region all = grun_region_out(0, shape);
    GRUN_TRY(grun_prepare_fill(op, &all, 3, err));

    one_hot_params params = {
        .fill = op->kernel,
        .fill_params = op->params,
        .index_dtype = op->in[0].dtype,
        .outer = (size_t)grun_shape_span(shape, 0, axis),
        .depth = (size_t)shape->dims[axis],
        .inner = (size_t)all.strides[axis],
        .element_bytes = grun_dtype_bytes(op->out[0].dtype),
    };
    op->kernel = one_hot;
    op->params = grun_arena_copy(op->arena, &params, sizeof params);
    return op->params ? GRUN_OK : grun_no_memory(err, "a plan");
}

const grun_op grun_op_one_hot = {
    .name = "OneHot",
    .min_inputs = 4,
    .max_inputs = 4,
    .outputs = 1,
    .traits = GRUN_OP_MOVES,
    .value_inputs = GRUN_INPUT(1),
    .index_inputs = GRUN_INPUT(0),
    .infer = infer_one_hot,
    .prepare = prepare_one_hot,
};

static grun_status infer_non_zero(grun_infer *op, grun_error *err)
{
    if (op->in[0].dtype == GRUN_STRING)
        return grun_invalid(err, "the input must hold numbers or booleans, not strings");
    op->out[0] = grun_fact_of(GRUN_I64, GRUN_SHAPE(GRUN_UNKNOWN_DIM, op->in[0].shape.rank));
    return GRUN_OK;
}

/* Stores the places of the elements that have a bit set, not counting the sign of a float, and
 * returns how many there are. Storing every place and advancing past some avoids a branch. */
typedef size_t (*finder)(const void *data, size_t count, bool is_float, uint16_t *places);
#define FIND(tag, T, DTYPE)                                                                   \
    static size_t find_##tag(const void *data, size_t count, bool is_float, uint16_t *places) \
    {                                                                                         \
        size_t found = 0;                                                                     \
        for (size_t i = 0; i < count; i++) {                                                  \
            T bits;                                                                           \
            memcpy(&bits, (const char *)data + i * sizeof bits, sizeof bits);                 \
            places[found] = (uint16_t)i;                                                      \
            found += (bits & (T)-1 >> is_float) != 0;                                         \
        }                                                                                     \
        return found;                                                                         \
    }
GRUN_EACH_UNSIGNED(FIND)

/* Moves an index on by `distance` elements. */
static void advance(int64_t *index, const grun_shape *shape, int64_t distance)
{
    for (int i = shape->rank - 1; i >= 0 && (index[i] += distance) >= shape->dims[i]; i--) {
        distance = index[i] / shape->dims[i];
        index[i] %= shape->dims[i];
    }
}

/* Counts the elements that are not zero, and writes their indices unless `out` is NULL. */
static int64_t scan_non_zero(const grun_tensor *x, int64_t *out, const grun_stop *stop)
{
    static const finder finders[] = {
        [1] = find_u8, [2] = find_u16, [4] = find_u32, [8] = find_u64
    };
    size_t size = grun_dtype_bytes(x->dtype), count = grun_tensor_count(x), at = 0, total = 0;
    int64_t index[GRUN_MAX_RANK] = { 0 };
    uint16_t places[4096];
    for (size_t start = 0; start < count && grun_stop_reason(stop) == GRUN_OK;
         start += GRUN_COUNT(places)) {
        size_t found = finders[size]((const char *)x->data + start * size,
                                     GRUN_MIN(count - start, GRUN_COUNT(places)),
                                     grun_dtype_is_float(x->dtype), places);
        total += found;
        for (size_t i = 0; out && x->shape.rank && i < found; i++, out += x->shape.rank) {
            advance(index, &x->shape, (int64_t)(start + places[i] - at));
            at = start + places[i];
            for (int axis = 0; axis < x->shape.rank; axis++)
                out[axis] = index[axis];
        }
    }
    return (int64_t)total;
}

static grun_status non_zero(const grun_dynamic_args *args, grun_error *err)
{
    const grun_tensor *x = &args->in[0];
    grun_shape shape = GRUN_SHAPE(scan_non_zero(x, NULL, args->stop), x->shape.rank);
    GRUN_TRY(grun_stop_check(args->stop, err));
    GRUN_TRY(grun_tensor_init(&args->out[0], GRUN_I64, &shape, err));
    scan_non_zero(x, args->out[0].data, args->stop);
    return grun_stop_check(args->stop, err);
}

const grun_op grun_op_non_zero = {
    .name = "NonZero",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .infer = infer_non_zero,
    .run = non_zero,
};

static grun_status infer_invert_permutation(grun_infer *op, grun_error *err)
{
    op->out[0] = grun_fact_of(op->in[0].dtype, grun_shape_unknown(1));
    if (op->in[0].dtype != GRUN_I32 && op->in[0].dtype != GRUN_I64)
        return grun_invalid(err, "the permutation must be int32 or int64, not %s",
                            grun_dtype_text(op->in[0].dtype));
    GRUN_TRY(grun_fact_expect_rank(&op->in[0], "the permutation", 1, err));
    grun_shape_merge(&op->out[0].shape, &op->in[0].shape);
    return GRUN_OK;
}

static grun_status invert_permutation(const grun_args *args, grun_error *err)
{
    const grun_fact *vector = args->params;
    grun_dtype dtype = vector->dtype == GRUN_I64 ? GRUN_I64 : GRUN_I32;
    size_t count = (size_t)vector->shape.dims[0];
    const void *items = args->in[0];
    void *places = memset(args->out[0], -1, count * grun_dtype_bytes(dtype));
    for (size_t i = 0; i < count; i++) {
        int64_t item = grun_index_at(dtype, items, i);
        if ((size_t)item >= count)
            return grun_invalid(err, "%" PRId64 " is not in [0, %zu)", item, count);
        if (grun_index_at(dtype, places, (size_t)item) >= 0)
            return grun_invalid(err, "%" PRId64 " is given more than once", item);
        if (dtype == GRUN_I64)
            ((int64_t *)places)[item] = (int64_t)i;
        else
            ((int32_t *)places)[item] = (int32_t)i;
    }
    return GRUN_OK;
}

static grun_status prepare_invert_permutation(grun_prepare *op, grun_error *err)
{
    op->kernel = invert_permutation;
    op->params = grun_arena_copy(op->arena, op->out, sizeof *op->out);
    return op->params ? GRUN_OK : grun_no_memory(err, "a plan");
}

const grun_op grun_op_invert_permutation = {
    .name = "InvertPermutation",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .infer = infer_invert_permutation,
    .prepare = prepare_invert_permutation,
};
