/* Small compositions of the array ops, for any lowering to use. */
#pragma once

#include "kernels/array/array.h"
#include "server/compile/ir.h"

/* The dimensions of `x`, as an int64 vector. */
static inline grun_value *grun_ir_dims(grun_ir *ir, grun_value *x)
{
    return GRUN_EMIT_WITH(ir, shape, &(grun_shape_attrs){ GRUN_I64 }, x);
}

/* `x`, whose rank is checked now if it is known, and otherwise once it is. `what` names it. */
static inline grun_value *grun_ir_ranked(grun_ir *ir, grun_value *x, const char *what, int rank)
{
    if (!GRUN_IR_TRY(ir, grun_fact_expect_rank(&x->fact, what, rank, &ir->error)))
        return &ir->dummy;
    if (x->fact.shape.rank == rank)
        return x;
    return GRUN_EMIT(ir, ensure_shape, x, grun_ir_ints(ir, grun_shape_unknown(rank).dims, rank));
}

/* The one element of `x`, as a scalar. */
static inline grun_value *grun_ir_only(grun_ir *ir, grun_value *x)
{
    return GRUN_EMIT(ir, reshape, x, grun_ir_ints(ir, NULL, 0));
}

/* The elements of `x`, as a vector. */
static inline grun_value *grun_ir_flat(grun_ir *ir, grun_value *x)
{
    return GRUN_EMIT(ir, reshape, x, GRUN_INTS(ir, -1));
}

/* The length of a vector, as an int32 or int64 scalar. */
static inline grun_value *grun_ir_length(grun_ir *ir, grun_value *vector, grun_dtype dtype)
{
    return grun_ir_only(ir, GRUN_EMIT_WITH(ir, shape, &(grun_shape_attrs){ dtype }, vector));
}

/* The slices of `x` at those indices along an axis. A negative index counts from the end. */
static inline grun_value *grun_ir_pick(grun_ir *ir, grun_value *x, grun_value *indices,
                                       int64_t axis)
{
    return GRUN_EMIT_WITH(ir, gather, &(grun_gather_attrs){ .from_end = true }, x, indices,
                          grun_ir_int(ir, axis));
}

/* The sizes of `x` along `axes`, which is a scalar or a vector, as the result is. */
static inline grun_value *grun_ir_sizes(grun_ir *ir, grun_value *x, grun_value *axes)
{
    return grun_ir_pick(ir, grun_ir_dims(ir, x), axes, 0);
}

/* Dimensions [from, to) of `x`, as an int64 vector. The bounds are as in Python. */
static inline grun_value *grun_ir_dims_between(grun_ir *ir, grun_value *x, int64_t from, int64_t to)
{
    grun_value *dims = grun_ir_dims(ir, x);
    return GRUN_EMIT(ir, slice_axes, dims, GRUN_INTS(ir, from), GRUN_INTS(ir, to),
                     GRUN_INTS(ir, 0));
}

/* 0, 1, ..., count - 1, for an int64 scalar. */
static inline grun_value *grun_ir_count_to(grun_ir *ir, grun_value *count)
{
    return GRUN_EMIT(ir, range, grun_ir_int(ir, 0), count, grun_ir_int(ir, 1));
}

/* The axes of `x` in order, as an int64 vector. */
static inline grun_value *grun_ir_all_axes(grun_ir *ir, grun_value *x)
{
    return grun_ir_count_to(ir, grun_ir_length(ir, grun_ir_dims(ir, x), GRUN_I64));
}

/* A string, as a scalar. */
static inline grun_value *grun_ir_text(grun_ir *ir, grun_string text)
{
    return grun_ir_constant(ir, &(grun_tensor){ .dtype = GRUN_STRING, .data = &text });
}

/* A scalar: 0, false or the empty string. */
static inline grun_value *grun_ir_zero(grun_ir *ir, grun_dtype dtype)
{
    if (dtype != GRUN_STRING)
        return grun_ir_scalar(ir, dtype, 0);
    return grun_ir_text(ir, (grun_string){ 0 });
}
