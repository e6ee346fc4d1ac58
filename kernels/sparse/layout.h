/* Checked views of the tensors that say where ragged and sparse values lie. */
#pragma once

#include "kernels/sparse/sparse.h"
#include "kernels/varying.h"

/* Row i has values [splits[i], splits[i + 1]). */
typedef struct grun_splits {
    const int64_t *splits;
    int64_t count;
} grun_splits;

/* Refuses an int64 vector that does not climb from 0 to `values`. */
GRUN_MUST_CHECK grun_status grun_splits_read(const grun_tensor *splits, int64_t values,
                                             grun_splits *out, grun_error *err);

/* Entry i is at indices[i * rank...]. */
typedef struct grun_entries {
    const int64_t *indices;
    int64_t count;
    int rank;
    const int64_t *dims;
} grun_entries;

static inline const int64_t *grun_entry(const grun_entries *entries, int64_t i)
{
    return entries->indices + i * entries->rank;
}

/* Gives the end of the copy. A call of memcpy() would cost more than the usual pair of indices. */
static inline int64_t *grun_index_copy(int64_t *to, const int64_t *index, int rank)
{
    return rank == 2 ? mempcpy(to, index, 2 * sizeof *to)
                     : mempcpy(to, index, (size_t)rank * sizeof *to);
}

/* Where a checked entry lies in the dense tensor, whose size must fit an int64. */
static inline int64_t grun_entry_offset(const grun_entries *entries, int64_t i)
{
    int64_t offset = 0;
    for (int axis = 0; axis < entries->rank; axis++)
        offset = offset * entries->dims[axis] + grun_entry(entries, i)[axis];
    return offset;
}

/* Checks the types and shapes of indices and a dense shape, and gives the rank if it is known. */
GRUN_MUST_CHECK grun_status grun_entries_infer(const grun_fact *indices, const grun_fact *shape,
                                               int64_t *rank, grun_error *err);

/* Views operands that have passed that. The shape may be far larger than a tensor could be. */
GRUN_MUST_CHECK grun_status grun_entries_view(const grun_tensor *indices, const grun_tensor *shape,
                                              grun_entries *out, grun_error *err);

/* Refuses an entry that is outside the shape in one of the first `axes` dimensions. */
GRUN_MUST_CHECK grun_status grun_entries_check(const grun_entries *entries, int axes,
                                               grun_error *err);

/* Groups checked entries by their first index, keeping their order: those of row r are
 * order[splits[r]] to order[splits[r + 1] - 1]. Both last as long as the arena. */
GRUN_MUST_CHECK grun_status grun_entries_by_row(const grun_entries *entries, grun_arena *arena,
                                                const int64_t **splits, const int64_t **order,
                                                grun_error *err);
