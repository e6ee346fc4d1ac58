/* Ops that combine the elements along some axes. Axes are inputs of any integer type, and a
 * negative one counts from the end. Results do not depend on the number of threads. */
#pragma once

#include "kernels/op.h"

typedef enum grun_terms {
    GRUN_TERMS_ELEMENTS,
    GRUN_TERMS_MAGNITUDES,
    GRUN_TERMS_SQUARES
} grun_terms;

/* (x, axes): a scalar or a vector, without repeats, which may be empty. Integers and floats.
 *
 * An integer sum wraps in its own type, also on the way to a mean, which rounds toward zero. A NaN
 * wins a minimum or a maximum. Those take booleans too, for which they are "all" and "any". With no
 * elements the result is the operation's identity, and a mean is NaN, or 0 for integers. */
typedef struct grun_reduce_attrs {
    int32_t keep_dims; /* the axes stay, with one element each */
    grun_terms terms;  /* only a sum or a mean of float32 has a choice */
} grun_reduce_attrs;
extern const grun_op grun_op_reduce_sum, grun_op_reduce_mean, grun_op_reduce_prod,
    grun_op_reduce_min, grun_op_reduce_max;

/* (x, axis) -> int64, without that axis, which must not be empty. The first of equals wins, and a
 * NaN never does. */
extern const grun_op grun_op_argmin, grun_op_argmax;

/* (x, axis). Floats. */
extern const grun_op grun_op_softmax, grun_op_log_softmax;

/* (x, axis) */
typedef struct grun_scan_attrs {
    int32_t exclusive; /* an element is no part of its own result */
    int32_t reverse;
} grun_scan_attrs;
extern const grun_op grun_op_cumsum, grun_op_cumprod;
extern const grun_op grun_op_cumulative_log_sum_exp; /* floats */

/* (x, k) -> the k largest along an axis, in falling order, and their int64 indices. The first
 * of equals comes first, and NaN is the largest. */
typedef struct grun_top_k_attrs {
    int64_t axis;
} grun_top_k_attrs;
extern const grun_op grun_op_top_k;
