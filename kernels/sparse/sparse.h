/* Ops on ragged and sparse tensors, and ops that sort numbers into bins.
 *
 * A ragged dimension is a vector of splits: row i has values [splits[i], splits[i + 1]). A sparse
 * tensor is indices [entries, rank], values [entries] and a shape [rank]. All but values are int64.
 * An op that only rearranges entries gives `picks`, with which the caller gathers the values. */
#pragma once

#include "kernels/op.h"

/* Ragged tensors. */

/* (the row of each value, in order; the number of rows) -> splits */
extern const grun_op grun_op_rows_to_splits;

/* (shape, values, default, splits from the outermost...) -> a dense tensor, padded with the default
 * or cut to the shape. A size of -1 is the least that fits, and a scalar shape says that of all.
 * The default has the shape of one value. */
extern const grun_op grun_op_ragged_to_dense;

/* (values, splits from the outermost...) -> indices, shape */
extern const grun_op grun_op_ragged_to_sparse;

/* (splits, the number of values, a vector of rows) -> the splits of those rows, picks */
extern const grun_op grun_op_ragged_gather;

/* (splits, the number of values) -> the row of each value */
extern const grun_op grun_op_splits_to_rows;

/* (starts, limits, steps), scalars or vectors of one type -> splits, values */
extern const grun_op grun_op_ragged_range;

/* Sparse tensors. */

/* (indices, shape, values or one for all, scalar default) -> dense. The indices may also be a
 * scalar or a vector, for a result of rank 1. */
typedef struct grun_sparse_to_dense_attrs {
    int64_t in_order; /* refuses indices that do not rise */
} grun_sparse_to_dense_attrs;
extern const grun_op grun_op_sparse_to_dense;

/* (indices, shape, a new shape in which one size may be -1) -> indices, shape */
extern const grun_op grun_op_sparse_reshape;

/* (indices, shape) -> indices in row-major order, picks */
extern const grun_op grun_op_sparse_sort;

/* (indices, shape) -> indices with an entry in every row; picks, in which the number of entries
 * stands for a new one; for each row, whether it was empty; the new place of each entry */
extern const grun_op grun_op_sparse_fill_rows;

/* (indices, shape, starts, sizes) -> indices, picks, shape */
extern const grun_op grun_op_sparse_slice;

/* (axis, then the indices and shape of each part) -> all the indices in turn, shape */
extern const grun_op grun_op_sparse_concat;

/* (indices, shape, values, dense matrix) -> their product */
typedef struct grun_sparse_matmul_attrs {
    int64_t transpose; /* the sparse matrix */
} grun_sparse_matmul_attrs;
extern const grun_op grun_op_sparse_matmul;

/* Every choice of one value from each column, for each row of a batch -> indices, values, shape.
 *
 * The inputs are a setting; the indices, shape and values of each sparse column; and the matrix of
 * each dense one. Columns hold int64s or strings. */
typedef enum grun_cross_kind {
    GRUN_CROSS_JOINED, /* to strings. The setting is the separator. */
    GRUN_CROSS_SEEDED, /* to hashes. The setting is [buckets or 0, seed]. */
    GRUN_CROSS_KEYED,  /* to hashes. The setting is [buckets or 0, whether by SipHash, its key...].
                        */
} grun_cross_kind;

typedef struct grun_cross_attrs {
    int32_t kind, sparse_columns;
} grun_cross_attrs;
extern const grun_op grun_op_sparse_cross;

/* Bins. */

/* (x, rising float32 boundaries) -> int32: how many are at most each element */
extern const grun_op grun_op_bucketize;

/* (integer bins, the shape [bins] or [rows, bins] of the result, a weight for each or none, and
 * optionally the row of each) -> the sum of the weights in each bin. Without the last input, the
 * rows are of equal length. A bin past the last is ignored. */
typedef struct grun_bincount_attrs {
    int64_t binary; /* gives 1 for each bin that is hit */
} grun_bincount_attrs;
extern const grun_op grun_op_bincount;
