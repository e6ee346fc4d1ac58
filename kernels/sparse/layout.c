/* Checking splits and indices. */
#include "kernels/sparse/layout.h"

grun_status grun_splits_read(const grun_tensor *tensor, int64_t values, grun_splits *out,
                             grun_error *err)
{
    const int64_t *splits = tensor->data;
    int64_t count = (int64_t)grun_tensor_count(tensor) - 1;
    if (count < 0 || splits[0] != 0)
        return grun_invalid(err, "the splits must start with 0");
    for (int64_t i = 0; i < count; i++)
        if (splits[i + 1] < splits[i])
            return grun_invalid(err, "the splits must not fall, but %" PRId64 " follows %" PRId64,
                                splits[i + 1], splits[i]);
    if (splits[count] != values)
        return grun_invalid(err, "the splits end at %" PRId64 ", but there are %" PRId64 " values",
                            splits[count], values);
    *out = (grun_splits){ splits, count };
    return GRUN_OK;
}

grun_status grun_entries_infer(const grun_fact *indices, const grun_fact *shape, int64_t *rank,
                               grun_error *err)
{
    GRUN_TRY(grun_expect(indices, "the indices", GRUN_I64, 2, err));
    GRUN_TRY(grun_expect(shape, "the dense shape", GRUN_I64, 1, err));
    GRUN_TRY(
        grun_expect_shape(shape, "the dense shape", &GRUN_SHAPE(grun_fact_dim(indices, 1)), err));
    *rank = GRUN_MAX(grun_fact_dim(indices, 1), grun_fact_dim(shape, 0));
    return grun_expect_rank_fits(*rank, err);
}

grun_status grun_entries_view(const grun_tensor *indices, const grun_tensor *shape,
                              grun_entries *out, grun_error *err)
{
    *out = (grun_entries){ indices->data, indices->shape.dims[0], (int)shape->shape.dims[0],
                           shape->data };
    for (int axis = 0; axis < out->rank; axis++)
        if (out->dims[axis] < 0)
            return grun_invalid(err, "the dense shape has the negative size %" PRId64,
                                out->dims[axis]);
    return GRUN_OK;
}

grun_status grun_entries_check(const grun_entries *entries, int axes, grun_error *err)
{
    if (axes > entries->rank)
        return grun_invalid(err, "the sparse tensor must have at least %d dimensions", axes);
    for (int axis = 0; axis < axes; axis++)
        for (int64_t i = 0; i < entries->count; i++)
            if ((uint64_t)grun_entry(entries, i)[axis] >= (uint64_t)entries->dims[axis])
                return grun_invalid(
                    err, "indices[%" PRId64 ",%d] = %" PRId64 " is out of bounds for size %" PRId64,
                    i, axis, grun_entry(entries, i)[axis], entries->dims[axis]);
    return GRUN_OK;
}

/* Entries are in order as a rule, and then need no counting. `splits` starts as zeros. */
static bool split_if_ordered(grun_entries entries, int64_t *splits, int64_t *order)
{
    for (int64_t i = 0, last = 0; i < entries.count; i++) {
        int64_t row = *grun_entry(&entries, i);
        if (row < last)
            return false;
        splits[row + 1] = i + 1;
        order[i] = i;
        last = row;
    }
    for (int64_t row = 0; row < entries.dims[0]; row++)
        splits[row + 1] = GRUN_MAX(splits[row + 1], splits[row]);
    return true;
}

grun_status grun_entries_by_row(const grun_entries *entries, grun_arena *arena,
                                const int64_t **splits, const int64_t **order, grun_error *err)
{
    int64_t rows = entries->dims[0];
    int64_t *starts = GRUN_ARENA_NEW(arena, int64_t, (size_t)rows + 1);
    int64_t *sorted = GRUN_ARENA_NEW(arena, int64_t, (size_t)entries->count);
    if (!starts || !sorted)
        return grun_no_memory(err, "the rows of a sparse tensor");
    *splits = starts;
    *order = sorted;
    if (split_if_ordered(*entries, starts, sorted))
        return GRUN_OK;
    memset(starts, 0, ((size_t)rows + 1) * sizeof *starts);
    for (int64_t i = 0; i < entries->count; i++)
        starts[*grun_entry(entries, i)]++;
    for (int64_t row = 0; row < rows; row++)
        starts[row + 1] += starts[row];
    /* Each row is filled from its end, which leaves its start behind. */
    for (int64_t i = entries->count; i-- > 0;)
        sorted[--starts[*grun_entry(entries, i)]] = i;
    return GRUN_OK;
}
