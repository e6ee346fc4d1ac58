/* The inner loop of the products that have no tuned kernel. */
#pragma once

#include "common/dtype.h"

/* out[j] += a[k * a_step + j * a_column] * b[k * b_step + j * b_column], summed over k. */
typedef struct grun_plain_shape {
    size_t depth, columns;
    size_t a_step, a_column, b_step, b_column;
} grun_plain_shape;

typedef void (*grun_plain_loop)(void *out, const void *a, const void *b,
                                const grun_plain_shape *shape);

/* For float32, float64 or an integer type. Integers wrap. */
grun_plain_loop grun_plain_loop_for(grun_dtype dtype);
