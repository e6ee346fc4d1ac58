/* Defining the loops of elementwise ops on vectors. loop.h has the plain ones. */
#pragma once

#include "kernels/math/loop.h"
#include "kernels/simd/vector.h"

/* Defines a loop from a statement that handles elements [i, i + lanes). The compiler makes a copy
 * of the loop for each kind of operand. */
#define GRUN_VECTOR_LOOP(name, ...)                 \
    static GRUN_LOOP(name)                          \
    {                                               \
        GRUN_EACH_VECTOR(i, lanes, n, __VA_ARGS__); \
        return true;                                \
    }

GRUN_INLINE grun_vf32 grun_loop_load(const float *from, size_t i, size_t lanes, bool scalar)
{
    return scalar ? grun_vsplat(*from) : grun_vload_some(from + i, lanes);
}

GRUN_INLINE void grun_loop_store(float *to, size_t i, size_t lanes, grun_vf32 result)
{
    grun_vstore_some(to + i, result, lanes);
}

GRUN_INLINE void grun_loop_store_truth(uint8_t *to, size_t i, size_t lanes, grun_vi32 mask)
{
    grun_vstore_u8(to + i, (grun_vu32)mask & 1, lanes);
}

/* Float32 loops whose result is an expression in the vector `a`, or in `a` and `b`. */
#define GRUN_VECTOR_UNARY(name, result)                   \
    GRUN_VECTOR_LOOP(name, {                              \
        grun_vf32 a = grun_loop_load(x, i, lanes, false); \
        grun_loop_store(out, i, lanes, result);           \
    })
#define GRUN_VECTOR_BINARY(name, result) GRUN_VECTOR_PAIRWISE_(name, grun_loop_store, result)
#define GRUN_VECTOR_PREDICATE(name, result) \
    GRUN_VECTOR_PAIRWISE_(name, grun_loop_store_truth, result)
#define GRUN_VECTOR_PAIRWISE_(name, store, result)              \
    GRUN_VECTOR_LOOP(name, {                                    \
        grun_vf32 a = grun_loop_load(x, i, lanes, scalars & 1); \
        grun_vf32 b = grun_loop_load(y, i, lanes, scalars & 2); \
        store(out, i, lanes, result);                           \
    })
