/* The range of a tensor, for quantising it, in one pass. */
#pragma once

#include "kernels/op.h"
#include "kernels/simd/isa.h"

/* (float32) -> two scalars: the least and the greatest of its elements and 0. A NaN wins both. */
extern const grun_op grun_op_bounds;

typedef struct grun_bounds {
    float low, high;
} grun_bounds;

typedef struct grun_bounding {
    void (*widen)(grun_bounds *bounds, const float *x, size_t count);
} grun_bounding;
GRUN_SIMD_DECLARE(grun_bounding, grun_bounding_code)
