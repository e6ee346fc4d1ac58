/* The largest elements of each row: a few with a heap of the best so far, and many by sorting.
 * Columns are copied to rows first, unless a vector loop takes them as they are. */
#include <inttypes.h>
#include <string.h>

#include "kernels/array/copy.h"
#include "kernels/math/keys.h"
#include "kernels/math/reduce.h"
#include "kernels/math/top_k.h"
#include "kernels/pool.h"

#define BATCH ((size_t)512) /* keys made at once, and steps between looks at `stop` */
#define PIECE_ELEMENTS ((size_t)8192)
/* Sorting wins for rows this long, when k is at least this share of them. */
#define SORT_MIN_LENGTH 48
#define SORT_MIN_SHARE 16
#define LONGEST_COLUMN ((size_t)1 << 16) /* for the vector loop, which never looks at `stop` */
#define DIGITS 256
#define SKIP_AFTER 8 /* times k elements, few of the rest enter the heap */

typedef struct entry {
    uint64_t key;
    size_t index;
} entry;

static bool worse(entry a, entry b)
{
    return (a.key < b.key) | ((a.key == b.key) & (a.index > b.index));
}

/* The heap has its worst entry on top. */
static void add(entry *heap, size_t count, entry added)
{
    for (; count && worse(added, heap[(count - 1) / 2]); count = (count - 1) / 2)
        heap[count] = heap[(count - 1) / 2];
    heap[count] = added;
}

static void replace_top(entry *heap, size_t count, entry added)
{
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && worse(heap[child + 1], heap[child]);
        if (!worse(heap[child], added))
            break;
        heap[at] = heap[child];
    }
    heap[at] = added;
}

/* The input is [outer, length, inner]. An item of work is a row, or else a band of columns. */
typedef struct params {
    grun_key_maker *make_keys;
    const grun_ranking *vector; /* for float32 */
    size_t length, inner, k, element_bytes;
    size_t band, items, grain;
    size_t entries_bytes, thread_bytes; /* of scratch: the entries, and then copies of columns */
    bool sorts, takes_columns;
} params;

typedef struct row {
    const char *elements;
    size_t result; /* where its largest goes in the outputs */
} row;

static void put(const grun_args *args, row of, size_t place, size_t index)
{
    const params *plan = args->params;
    size_t size = plan->element_bytes, at = of.result + place * plan->inner;
    grun_copy_run((char *)args->out[0] + at * size, of.elements + index * size, size);
    ((int64_t *)args->out[1])[at] = (int64_t)index;
}

/* One stable pass of a radix sort, into falling order. Does nothing if the digits are all alike. */
static bool sort_by_digit(entry *restrict to, const entry *restrict from, size_t count,
                          size_t shift)
{
    size_t ends[DIGITS] = { 0 };
    for (size_t i = 0; i < count; i++)
        ends[from[i].key >> shift & (DIGITS - 1)]++;
    if (ends[from->key >> shift & (DIGITS - 1)] == count)
        return false;
    for (size_t digit = DIGITS - 1; digit--;)
        ends[digit] += ends[digit + 1];
    for (size_t i = count; i--;)
        to[--ends[from[i].key >> shift & (DIGITS - 1)]] = from[i];
    return true;
}

static void sort_row(const grun_args *args, row of, entry *entries)
{
    const params *plan = args->params;
    size_t length = plan->length;
    entry *spare = entries + length;
    uint64_t *keys = (uint64_t *)spare, least = UINT64_MAX, most = 0;
    plan->make_keys(keys, of.elements, length);
    for (size_t i = 0; i < length; i++) {
        least = GRUN_MIN(least, keys[i]);
        most = GRUN_MAX(most, keys[i]);
    }
    for (size_t i = 0; i < length; i++)
        entries[i] = (entry){ keys[i] - least, i };
    for (size_t shift = 0; shift < 64 && (most - least) >> shift; shift += 8) {
        if (length > PIECE_ELEMENTS && grun_stop_reason(args->stop))
            return;
        if (sort_by_digit(spare, entries, length, shift)) {
            entry *sorted = spare;
            spare = entries;
            entries = sorted;
        }
    }
    for (size_t place = 0; place < plan->k; place++)
        put(args, of, place, entries[place].index);
}

/* Offers elements [first, end) of a row to the heap. */
static void offer(const params *plan, entry *heap, const char *from, size_t first, size_t end)
{
    uint64_t keys[BATCH];
    plan->make_keys(keys, from + first * plan->element_bytes, end - first);
    for (size_t i = first; i < end; i++) {
        if (i < plan->k)
            add(heap, i, (entry){ keys[i - first], i });
        else if (keys[i - first] > heap->key)
            replace_top(heap, plan->k, (entry){ keys[i - first], i });
    }
}

/* The same for a heap that is full. Most elements are soon too small, and need no key. */
static void offer_floats(const params *plan, entry *heap, const float *from, size_t first,
                         size_t end)
{
    while ((first += plan->vector->first_above(from + first, end - first, from[heap->index])) <
           end) {
        offer(plan, heap, (const char *)from, first, first + 1);
        first++;
    }
}

static void rank_row(const grun_args *args, row of, entry *heap)
{
    const params *plan = args->params;
    size_t k = plan->k;
    for (size_t first = 0; first < plan->length; first += BATCH) {
        if (first && grun_stop_reason(args->stop))
            return;
        size_t end = GRUN_MIN(first + BATCH, plan->length);
        if (plan->vector && first >= k * SKIP_AFTER)
            offer_floats(plan, heap, (const float *)of.elements, first, end);
        else
            offer(plan, heap, of.elements, first, end);
    }
    for (size_t left = k; left--;) {
        if (left % BATCH == BATCH - 1 && grun_stop_reason(args->stop))
            return;
        put(args, of, left, heap->index);
        replace_top(heap, left, heap[left]);
    }
}

/* Up to GRUN_FEW rows that lie end to end. */
static void rank_group(const grun_args *args, row next, size_t rows, entry *entries)
{
    const params *plan = args->params;
    size_t places[GRUN_FEW][GRUN_FEW];
    bool picked =
        plan->vector && plan->k <= GRUN_FEW && plan->length <= GRUN_FEW_AMONG &&
        plan->vector->best_few(places, (const float *)next.elements, rows, plan->length, plan->k);
    for (size_t i = 0; i < rows; i++) {
        if (!picked)
            (plan->sorts ? sort_row : rank_row)(args, next, entries);
        for (size_t place = 0; picked && place < plan->k; place++)
            put(args, next, place, places[i][place]);
        next.elements += plan->length * plan->element_bytes;
        next.result += plan->inner == 1 ? plan->k : 1;
    }
}

static void rank_rows(void *context, size_t begin, size_t end, int thread)
{
    const grun_args *args = context;
    const params *plan = args->params;
    void *scratch = (char *)args->scratch + (size_t)thread * plan->thread_bytes;
    for (; begin < end; begin += GRUN_FEW) {
        const char *from = (const char *)args->in[0] + begin * plan->length * plan->element_bytes;
        rank_group(args, (row){ from, begin * plan->k }, GRUN_MIN(end - begin, GRUN_FEW), scratch);
    }
}

static void rank_bands(void *context, size_t begin, size_t end, int thread)
{
    const grun_args *args = context;
    const params *plan = args->params;
    size_t inner = plan->inner, size = plan->element_bytes;
    size_t bands = GRUN_CEIL_DIV(inner, plan->band);
    char *scratch = (char *)args->scratch + (size_t)thread * plan->thread_bytes;
    char *copies = scratch + plan->entries_bytes;
    for (size_t item = begin; item < end; item++) {
        size_t column = item % bands * plan->band, result = item / bands * plan->k * inner + column;
        grun_lines band = { 1, plan->length, GRUN_MIN(plan->band, inner - column), inner, plan->k };
        const char *from =
            (const char *)args->in[0] + (item / bands * plan->length * inner + column) * size;
        if (plan->takes_columns && plan->vector->best_of_columns((float *)args->out[0] + result,
                                                                 (int64_t *)args->out[1] + result,
                                                                 (const float *)from, band))
            continue;
        for (size_t i = 0; i < band.width; i += GRUN_FEW) {
            size_t rows = GRUN_MIN(band.width - i, GRUN_FEW);
            grun_copy_columns(copies, from + i * size, rows, plan->length, inner, size);
            rank_group(args, (row){ copies, result + i }, rows, (entry *)scratch);
        }
    }
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const params *plan = args->params;
    grun_parallel_for(args->stop, plan->items, plan->grain,
                      plan->inner == 1 ? rank_rows : rank_bands, (void *)args);
    return GRUN_OK;
}

static grun_status infer(grun_infer *op, grun_error *err)
{
    const grun_top_k_attrs *attrs = op->attrs;
    grun_dtype dtype = op->in[0].dtype;
    grun_shape shape = op->in[0].shape;
    grun_ints k;
    if (!grun_dtype_is_float(dtype) && !grun_dtype_is_integer(dtype))
        return grun_invalid(err, "TopK is not defined for %s", grun_dtype_text(dtype));
    if (shape.rank == 0)
        return grun_invalid(err, "a scalar has no axis");
    GRUN_TRY(grun_fact_expect_rank(&op->in[1], "k", 0, err));
    GRUN_TRY(grun_fact_ints(&op->in[1], "k", &k, err));
    if (!k.unknown && k.items[0] < 0)
        return grun_invalid(err, "k is negative (%" PRId64 ")", k.items[0]);
    if (shape.rank > 0) {
        int axis;
        GRUN_TRY(grun_axis_resolve(attrs->axis, shape.rank, &axis, err));
        int64_t *length = &shape.dims[axis];
        if (!k.unknown && *length >= 0 && k.items[0] > *length)
            return grun_invalid(err, "k is %" PRId64 ", but a row has only %" PRId64 " elements",
                                k.items[0], *length);
        *length = k.unknown ? GRUN_UNKNOWN_DIM : k.items[0];
    }
    op->out[0] = grun_fact_of(dtype, shape);
    op->out[1] = grun_fact_of(GRUN_I64, shape);
    return GRUN_OK;
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    const grun_top_k_attrs *attrs = op->attrs;
    const grun_fact *x = &op->in[0];
    int axis;
    GRUN_TRY(grun_axis_resolve(attrs->axis, x->shape.rank, &axis, err));
    params *plan = GRUN_PARAMS(op, params);
    if (!plan)
        return grun_no_memory(err, "a plan");
    *plan = (params){
        .make_keys = grun_key_makers[x->dtype],
        .vector = x->dtype == GRUN_F32 ? grun_ranking_code() : NULL,
        .length = (size_t)x->shape.dims[axis],
        .inner = (size_t)grun_shape_span(&x->shape, axis + 1, x->shape.rank),
        .k = (size_t)op->out[0].shape.dims[axis],
        .element_bytes = grun_dtype_bytes(x->dtype),
    };
    plan->sorts = plan->length >= SORT_MIN_LENGTH && plan->k * SORT_MIN_SHARE >= plan->length;
    plan->takes_columns = plan->vector && plan->k <= GRUN_FEW && plan->length <= LONGEST_COLUMN;
    plan->band = GRUN_MIN(plan->takes_columns ? GRUN_FEW_BAND : GRUN_FEW, plan->inner);
    plan->items =
        (size_t)grun_shape_span(&x->shape, 0, axis) * GRUN_CEIL_DIV(plan->inner, plan->band);
    plan->grain = GRUN_CEIL_DIV(PIECE_ELEMENTS, plan->length * plan->band);

    size_t entries = plan->sorts ? 2 * plan->length : plan->k;
    size_t copied = plan->inner == 1 ? 0 : GRUN_MIN(plan->inner, GRUN_FEW) * plan->length;
    plan->entries_bytes = GRUN_ROUND_UP(entries * sizeof(entry), GRUN_ALIGNMENT);
    plan->thread_bytes =
        plan->entries_bytes + GRUN_ROUND_UP(copied * plan->element_bytes, GRUN_ALIGNMENT);
    size_t threads = plan->items > plan->grain ? (size_t)grun_pool_threads() : 1;
    op->scratch_bytes = threads * plan->thread_bytes;
    op->kernel = kernel;
    return GRUN_OK;
}

const grun_op grun_op_top_k = {
    .name = "TopK",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 2,
    .traits = GRUN_OP_WIDENS,
    .value_inputs = GRUN_INPUT(1),
    .infer = infer,
    .prepare = prepare,
};
