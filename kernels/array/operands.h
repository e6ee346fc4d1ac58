/* How the array ops read and check their operands. `what` names an operand in errors. */
#pragma once

#include <inttypes.h>

#include "kernels/array/array.h"

static inline bool grun_ints_has(const grun_ints *ints, int i)
{
    return i < ints->count && !(ints->unknown >> i & 1);
}

/* grun_element_int(), for loops. */
static inline int64_t grun_index_at(grun_dtype dtype, const void *data, size_t i)
{
    if (dtype == GRUN_I32)
        return ((const int32_t *)data)[i];
    return dtype == GRUN_I64 ? ((const int64_t *)data)[i] : grun_element_int(dtype, data, i);
}

/* The position that an index stands for, which is `size` or more if there is none. */
static inline size_t grun_index_position(int64_t index, int64_t size, bool from_end)
{
    return (size_t)(index + (from_end ? size & index >> 63 : 0));
}

/* For element `place` of the indices, which is not in [0, size). */
GRUN_MUST_CHECK grun_status grun_refuse_index(int64_t index, int64_t size, size_t place,
                                              grun_error *err);

/* Like grun_fact_ints(), for an operand that must be a vector. */
GRUN_MUST_CHECK grun_status grun_read_list(const grun_fact *fact, const char *what, grun_ints *out,
                                           grun_error *err);

/* Like grun_fact_ints(), for a scalar: the number is items[0]. */
GRUN_MUST_CHECK grun_status grun_read_number(const grun_fact *fact, const char *what,
                                             grun_ints *out, grun_error *err);

/* Reads a vector as a checked shape. With `wildcards` an item may be -1, and gives an unknown
 * dimension as an unknown item does; their number is stored there. */
GRUN_MUST_CHECK grun_status grun_read_shape(const grun_fact *fact, grun_shape *out, int *wildcards,
                                            grun_error *err);

/* Turns the known items into a set of distinct axes of a known rank: bit i for axis i. */
GRUN_MUST_CHECK grun_status grun_axes_resolve(const grun_ints *axes, int rank, unsigned *out,
                                              grun_error *err);

/* Refuses a rank above GRUN_MAX_RANK. */
GRUN_MUST_CHECK grun_status grun_expect_rank_fits(int64_t rank, grun_error *err);

/* An operand has `entries` entries, or -1 if that is unknown, and must have one for each dimension
 * of `shape`, which learns its rank from that. */
GRUN_MUST_CHECK grun_status grun_expect_entries(grun_shape *shape, int64_t entries,
                                                const char *what, grun_error *err);

/* These refuse a value that is known to be otherwise. */
GRUN_MUST_CHECK grun_status grun_expect_shape(const grun_fact *fact, const char *what,
                                              const grun_shape *shape, grun_error *err);
GRUN_MUST_CHECK grun_status grun_expect_least_rank(const grun_fact *fact, const char *what,
                                                   int rank, grun_error *err);

/* Adds what `other` knows to `shape`, or returns false if they disagree. */
bool grun_shape_merge(grun_shape *shape, const grun_shape *other);

/* Appends dimensions [from, to) of `source`. The caller has checked that they fit. */
void grun_shape_append(grun_shape *shape, const grun_shape *source, int from, int to);

/* Multiplies a dimension by a factor, either of which may be unknown. */
GRUN_MUST_CHECK grun_status grun_dim_scale(int64_t *dim, int64_t factor, grun_error *err);
