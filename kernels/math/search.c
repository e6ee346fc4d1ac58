/* Distinct slices by hashing, their order, and places in sorted rows by bisection. */
#include "kernels/math/search.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "common/memory.h"
#include "kernels/math/keys.h"
#include "kernels/pool.h"
#include "kernels/varying.h"

#define STOP_STEPS 4096
#define SEARCHES_PER_PIECE 512

static grun_status infer_unique(grun_infer *op, grun_error *err)
{
    const grun_fact *x = &op->in[0];
    if (x->dtype != GRUN_STRING && !grun_key_makers[x->dtype])
        return grun_invalid(err, "Unique is not defined for %s", grun_dtype_text(x->dtype));
    int axis;
    GRUN_TRY(grun_fact_axis(&op->in[1], x->shape.rank, &axis, err));
    for (int i = 0; i < op->outputs; i++)
        op->out[i] = grun_fact_of(GRUN_I64, grun_shape_unknown(1));
    if (axis >= 0)
        op->out[op->op == &grun_op_unique].shape.dims[0] = x->shape.dims[axis];
    return GRUN_OK;
}

/* The input as [outer, count, inner]. Each element is a string or a key. */
typedef struct slices {
    size_t outer, count, inner;
    const grun_string *strings;
    uint64_t *keys;
    uint64_t nan; /* the key that equals nothing, or 0 if there is none */
    uint64_t seed;
} slices;

static void slices_clear(slices *s)
{
    grun_free(s->keys);
}

/* A slice with a NaN hashes by its place, or else many of them would all collide. */
static uint64_t hash_slice(const slices *s, size_t slice)
{
    uint64_t hash = s->seed;
    for (size_t o = 0; o < s->outer; o++)
        for (size_t at = (o * s->count + slice) * s->inner, end = at + s->inner; at < end; at++) {
            if (!s->keys) {
                hash = XXH3_64bits_withSeed(s->strings[at].data, s->strings[at].size, hash);
                continue;
            }
            uint64_t key = s->nan && s->keys[at] == s->nan ? ~(uint64_t)slice : s->keys[at];
            hash = XXH3_64bits_withSeed(&key, sizeof key, hash);
        }
    return hash;
}

static bool same_element(const slices *s, size_t i, size_t j)
{
    if (s->keys)
        return s->keys[i] == s->keys[j] && !(s->nan && s->keys[i] == s->nan);
    return grun_strings_equal(s->strings[i], s->strings[j]);
}

static bool same_slice(const slices *s, size_t a, size_t b)
{
    for (size_t o = 0; o < s->outer; o++)
        for (size_t i = 0; i < s->inner; i++)
            if (!same_element(s, (o * s->count + a) * s->inner + i,
                              (o * s->count + b) * s->inner + i))
                return false;
    return true;
}

static grun_status number_slices(const slices *s, int64_t *numbers, int64_t *distinct,
                                 const grun_stop *stop, grun_error *err)
{
    size_t slots = 2;
    while (slots < 2 * s->count)
        slots *= 2;
    GRUN_AUTO_FREE size_t *table = grun_alloc_zeroed(slots, sizeof *table); /* slice + 1 */
    if (!table)
        return grun_no_memory(err, "a table of distinct elements");
    for (size_t i = 0; i < s->count; i++) {
        if (i % STOP_STEPS == 0)
            GRUN_TRY(grun_stop_check(stop, err));
        size_t slot = hash_slice(s, i) & (slots - 1);
        while (table[slot] && !same_slice(s, table[slot] - 1, i))
            slot = (slot + 1) & (slots - 1);
        numbers[i] = table[slot] ? numbers[table[slot] - 1] : (*distinct)++;
        if (!table[slot])
            table[slot] = i + 1;
    }
    return GRUN_OK;
}

static grun_status slices_init(slices *s, const grun_dynamic_args *args, grun_error *err)
{
    const grun_tensor *x = &args->in[0];
    int axis;
    GRUN_TRY(grun_axis_resolve(grun_element_int(args->in[1].dtype, args->in[1].data, 0),
                               x->shape.rank, &axis, err));
    *s = (slices){
        .outer = grun_tensor_count(x) ? (size_t)grun_shape_span(&x->shape, 0, axis) : 0,
        .count = (size_t)x->shape.dims[axis],
        .inner = (size_t)grun_shape_span(&x->shape, axis + 1, x->shape.rank),
        .seed = (uint64_t)grun_now_ns(), /* so that no input is always slow */
    };
    if (x->dtype == GRUN_STRING) {
        s->strings = x->data;
        return GRUN_OK;
    }
    s->keys = grun_alloc(grun_tensor_count(x), sizeof *s->keys);
    if (!s->keys)
        return grun_no_memory(err, "the keys of the elements");
    grun_key_makers[x->dtype](s->keys, x->data, grun_tensor_count(x));
    if (grun_dtype_is_float(x->dtype))
        s->nan = x->dtype == GRUN_F32 ? UINT32_MAX : UINT64_MAX;
    return GRUN_OK;
}

static grun_status unique(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_SCOPED(slices) s = { 0 };
    GRUN_TRY(slices_init(&s, args, err));
    int64_t distinct = 0;
    GRUN_TRY(grun_tensor_init(&args->out[1], GRUN_I64, &GRUN_SHAPE((int64_t)s.count), err));
    int64_t *numbers = args->out[1].data;
    GRUN_TRY(number_slices(&s, numbers, &distinct, args->stop, err));
    GRUN_TRY(grun_tensor_init(&args->out[0], GRUN_I64, &GRUN_SHAPE(distinct), err));
    GRUN_TRY(grun_tensor_init(&args->out[2], GRUN_I64, &GRUN_SHAPE(distinct), err));
    int64_t *firsts = args->out[0].data, *counts = args->out[2].data;
    memset(counts, 0, grun_tensor_bytes(&args->out[2]));
    for (size_t i = 0; i < s.count; i++)
        if (counts[numbers[i]]++ == 0)
            firsts[numbers[i]] = (int64_t)i;
    return GRUN_OK;
}

const grun_op grun_op_unique = {
    .name = "Unique",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 3,
    .traits = GRUN_OP_BRIEF,
    .value_inputs = GRUN_INPUT(1),
    .infer = infer_unique,
    .run = unique,
};

static int compare_elements(const slices *s, size_t i, size_t j)
{
    if (s->keys)
        return (s->keys[i] > s->keys[j]) - (s->keys[i] < s->keys[j]);
    grun_string a = s->strings[i], b = s->strings[j];
    int order = a.size && b.size ? memcmp(a.data, b.data, GRUN_MIN(a.size, b.size)) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static int compare_slices(const void *first, const void *second, void *context)
{
    const slices *s = context;
    size_t a = (size_t) * (const int64_t *)first, b = (size_t) * (const int64_t *)second;
    for (size_t o = 0; o < s->outer; o++)
        for (size_t i = 0; i < s->inner; i++) {
            int order = compare_elements(s, (o * s->count + a) * s->inner + i,
                                         (o * s->count + b) * s->inner + i);
            if (order)
                return order;
        }
    return (a > b) - (a < b);
}

static grun_status slice_order(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_SCOPED(slices) s = { 0 };
    GRUN_TRY(slices_init(&s, args, err));
    GRUN_TRY(grun_tensor_init(args->out, GRUN_I64, &GRUN_SHAPE((int64_t)s.count), err));
    int64_t *order = args->out->data;
    for (size_t i = 0; i < s.count; i++)
        order[i] = (int64_t)i;
    qsort_r(order, s.count, sizeof *order, compare_slices, &s);
    return GRUN_OK;
}

const grun_op grun_op_slice_order = {
    .name = "SliceOrder",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .value_inputs = GRUN_INPUT(1),
    .infer = infer_unique,
    .run = slice_order,
};

typedef struct search_params {
    grun_task task;
    size_t length, values, total;
    bool last;
} search_params;

#define SEARCH(tag, T, DTYPE)                                                                    \
    static void search_##tag(void *context, size_t begin, size_t end, int thread)                \
    {                                                                                            \
        (void)thread;                                                                            \
        const grun_args *args = context;                                                         \
        const search_params *plan = args->params;                                                \
        for (size_t i = begin; i < end; i++) {                                                   \
            const T *row = (const T *)args->in[0] + i / plan->values * plan->length;             \
            T value = ((const T *)args->in[1])[i];                                               \
            size_t low = 0;                                                                      \
            for (size_t left = plan->length; left;) {                                            \
                size_t half = left / 2;                                                          \
                bool beyond = plan->last ? !(value < row[low + half]) : row[low + half] < value; \
                low += (half + 1) * beyond; /* a branch would be mispredicted */                 \
                left = half - (beyond & ~left);                                                  \
            }                                                                                    \
            ((int64_t *)args->out[0])[i] = (int64_t)low;                                         \
        }                                                                                        \
    }
GRUN_EACH_REAL(SEARCH)

#define LIST(tag, T, DTYPE) [DTYPE] = search_##tag,
static const grun_task searches[GRUN_DTYPES] = { GRUN_EACH_REAL(LIST) };

static grun_status infer_search(grun_infer *op, grun_error *err)
{
    const grun_fact *rows = &op->in[0], *values = &op->in[1];
    if (!grun_dtype_is_half(rows->dtype) && !searches[rows->dtype])
        return grun_invalid(err, "cannot search among %s", grun_dtype_text(rows->dtype));
    GRUN_TRY(grun_fact_expect_dtype(values, "the values", rows->dtype, err));
    GRUN_TRY(grun_fact_expect_rank(rows, "the sorted rows", 2, err));
    grun_shape shape = grun_shape_unknown(2);
    if (rows->shape.rank == 2)
        shape.dims[0] = rows->shape.dims[0];
    GRUN_TRY(grun_expect_shape(values, "the values", &shape, err));
    grun_shape_merge(&shape, &values->shape);
    op->out[0] = grun_fact_of(GRUN_I64, shape);
    return GRUN_OK;
}

static grun_status search(const grun_args *args, grun_error *err)
{
    (void)err;
    const search_params *plan = args->params;
    grun_parallel_for(args->stop, plan->total, SEARCHES_PER_PIECE, plan->task, (void *)args);
    return GRUN_OK;
}

static grun_status prepare_search(grun_prepare *op, grun_error *err)
{
    search_params *plan = GRUN_PARAMS(op, search_params);
    if (!plan)
        return grun_no_memory(err, "a plan");
    *plan = (search_params){
        .task = searches[op->in[0].dtype],
        .length = (size_t)op->in[0].shape.dims[1],
        .values = (size_t)op->in[1].shape.dims[1],
        .total = (size_t)grun_shape_count(&op->in[1].shape),
        .last = ((const grun_search_sorted_attrs *)op->attrs)->last,
    };
    op->kernel = search;
    return GRUN_OK;
}

const grun_op grun_op_search_sorted = {
    .name = "SearchSorted",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .traits = GRUN_OP_WIDENS,
    .infer = infer_search,
    .prepare = prepare_search,
};
