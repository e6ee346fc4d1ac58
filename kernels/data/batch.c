/* Stacking elements into batches, and cutting them apart again. */
#include <string.h>

#include "kernels/array/operands.h"
#include "kernels/data/dataset.h"

#define PADDING_AT 3 /* the first input that describes it */

/* One component of the elements of a batch. */
typedef struct column {
    const grun_tensor *first;
    size_t index, count, stride;
} column;

static bool pads(const grun_dataset *set)
{
    return set->in.count > PADDING_AT;
}

static grun_status padded_shape(const grun_dataset *set, size_t component, grun_shape *out,
                                grun_error *err)
{
    grun_fact dims = grun_fact_of_tensor(&set->in.items[PADDING_AT + component]);
    return grun_read_shape(&dims, out, &(int){ 0 }, err);
}

static grun_status init_batch(grun_dataset *set, grun_error *err)
{
    int64_t size = set->numbers[0];
    if (size < 1)
        return grun_invalid(err, "the batch size %" PRId64 " is not positive", size);
    if (set->size > 0)
        set->size = set->size / size + (!set->numbers[1] && set->size % size);
    if (pads(set) && set->in.count != PADDING_AT + 2 * set->width)
        return grun_invalid(err, "needs a shape and a filler for each of %zu components",
                            set->width);
    for (size_t i = 0; pads(set) && i < set->width; i++) {
        GRUN_TRY(padded_shape(set, i, &(grun_shape){ 0 }, err));
        grun_fact filler = grun_fact_of_tensor(&set->in.items[PADDING_AT + set->width + i]);
        GRUN_TRY(grun_fact_expect_rank(&filler, "the padding value", 0, err));
    }
    return GRUN_OK;
}

/* Turns each unknown dimension of `shape` into the largest there is. */
static grun_status fit(const column *items, const grun_tensor *filler, grun_shape *shape,
                       grun_error *err)
{
    const grun_shape asked = *shape;
    grun_dtype dtype = filler ? filler->dtype : items->first->dtype;
    for (size_t i = 0; i < items->count; i++) {
        const grun_tensor *item = &items->first[i * items->stride];
        bool fits = item->dtype == dtype && item->shape.rank == asked.rank &&
                    (filler || grun_shape_equal(&item->shape, &asked));
        for (int axis = 0; fits && axis < asked.rank; axis++) {
            fits = asked.dims[axis] < 0 || item->shape.dims[axis] <= asked.dims[axis];
            shape->dims[axis] = GRUN_MAX(shape->dims[axis], item->shape.dims[axis]);
        }
        if (!fits)
            return grun_invalid(err, "component %zu is %s %s, which does not fit a batch of %s %s",
                                items->index, grun_dtype_text(item->dtype),
                                grun_shape_text(&item->shape).text, grun_dtype_text(dtype),
                                grun_shape_text(&asked).text);
    }
    return GRUN_OK;
}

static void fill(const grun_tensor *batch, const grun_tensor *filler)
{
    size_t done = grun_tensor_bytes(filler), all = grun_tensor_bytes(batch);
    if (all)
        memcpy(batch->data, filler->data, done);
    for (; done < all; done *= 2)
        memcpy((char *)batch->data + done, batch->data, GRUN_MIN(done, all - done));
}

/* Copies an item to the low corner of an array of that shape. */
static void place(char *to, const grun_shape *shape, const grun_tensor *item)
{
    int outer = shape->rank;
    while (outer && item->shape.dims[outer - 1] == shape->dims[outer - 1])
        outer--;
    outer -= outer > 0; /* the items of the last axis that differs are adjacent too */
    size_t element_bytes = grun_dtype_bytes(item->dtype);
    size_t run_bytes = (size_t)grun_shape_span(&item->shape, outer, shape->rank) * element_bytes;
    size_t room_bytes = (size_t)grun_shape_span(shape, outer, shape->rank) * element_bytes;
    size_t runs = run_bytes ? (size_t)grun_shape_span(&item->shape, 0, outer) : 0;
    for (size_t run = 0; run < runs; run++) {
        size_t offset = 0, stride = room_bytes, rest = run;
        for (int axis = outer - 1; axis >= 0; axis--) {
            offset += rest % (size_t)item->shape.dims[axis] * stride;
            rest /= (size_t)item->shape.dims[axis];
            stride *= (size_t)shape->dims[axis];
        }
        memcpy(to + offset, (const char *)item->data + run * run_bytes, run_bytes);
    }
}

static grun_status stack(const grun_dataset *set, const column *items, grun_tensor *out,
                         grun_error *err)
{
    const grun_tensor *filler = NULL;
    grun_shape each = items->first->shape, all = GRUN_SHAPE((int64_t)items->count);
    if (pads(set)) {
        filler = &set->in.items[PADDING_AT + set->width + items->index];
        GRUN_TRY(padded_shape(set, items->index, &each, err));
    }
    GRUN_TRY(fit(items, filler, &each, err));
    GRUN_TRY(grun_expect_rank_fits(each.rank + 1, err));
    grun_shape_append(&all, &each, 0, each.rank);
    GRUN_TRY(grun_shape_check(&all, err));
    GRUN_TRY(grun_tensor_init(out, items->first->dtype, &all, err));
    if (filler)
        fill(out, filler);
    size_t each_bytes = grun_tensor_bytes(out) / items->count;
    for (size_t i = 0; i < items->count; i++)
        place((char *)out->data + i * each_bytes, &each, &items->first[i * items->stride]);
    return grun_tensor_own_strings(out, err);
}

static grun_status next_batch(grun_cursor *cursor, const grun_dynamic_args *run, grun_tensor *out,
                              grun_error *err)
{
    const grun_dataset *set = cursor->set;
    grun_status status = GRUN_OK;
    while (status == GRUN_OK && cursor->held.count / set->width < (size_t)set->numbers[0])
        status = grun_cursor_hold(cursor, run, err);
    if (status == GRUN_CANCELLED || status == GRUN_DEADLINE_EXCEEDED)
        return status; /* the next run goes on with this batch */

    GRUN_SCOPED(grun_elements) batch = GRUN_MOVE(cursor->held);
    if (status != GRUN_OK && (status != GRUN_OUT_OF_RANGE || !batch.count || set->numbers[1]))
        return status;
    for (size_t i = 0; i < set->width; i++) {
        column items = { batch.items + i, i, batch.count / set->width, set->width };
        GRUN_TRY(stack(set, &items, &out[i], err));
    }
    return GRUN_OK;
}

const grun_dataset_type grun_batch_dataset = { 1, 2, init_batch, next_batch };

static grun_status init_unbatch(grun_dataset *set, grun_error *err)
{
    (void)err;
    set->size = set->size == GRUN_ENDLESS ? GRUN_ENDLESS : GRUN_UNKNOWN_SIZE;
    return GRUN_OK;
}

static grun_status next_unbatched(grun_cursor *cursor, const grun_dynamic_args *run,
                                  grun_tensor *out, grun_error *err)
{
    size_t width = cursor->set->width;
    while (!cursor->waiting) {
        int64_t rows;
        grun_elements_clear(&cursor->held);
        GRUN_TRY(grun_cursor_hold(cursor, run, err));
        GRUN_TRY(grun_count_slices(cursor->held.items, width, &rows, err));
        cursor->waiting = (size_t)rows;
        cursor->position = 0;
    }
    cursor->waiting--;
    grun_take_slices(out, cursor->held.items, width, cursor->position++);
    return GRUN_OK;
}

const grun_dataset_type grun_unbatch_dataset = { 1, 0, init_unbatch, next_unbatched };
