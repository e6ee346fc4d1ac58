/* Small compositions of the array ops, for any lowering or pass to use. Errors are sticky, as in
 * ir.h. Sizes, axes and places are int64 unless noted, and a negative axis counts from the end. */
#pragma once

#include "kernels/array/array.h"
#include "server/compile/ir.h"

/* ---- Measuring */

/* The dimensions of `x`, as a vector. */
grun_value *grun_ir_dims(grun_ir *ir, grun_value *x);

/* Their number, as a scalar. */
grun_value *grun_ir_rank(grun_ir *ir, grun_value *x);

/* The length of a vector, as an int32 or int64 scalar. */
grun_value *grun_ir_length(grun_ir *ir, grun_value *vector, grun_dtype dtype);

/* The sizes of `x` along `axes`, which is a scalar or a vector, as the result is. */
grun_value *grun_ir_sizes(grun_ir *ir, grun_value *x, grun_value *axes);

/* Its size along one axis, as a vector of one element. */
grun_value *grun_ir_extent(grun_ir *ir, grun_value *x, int axis);

/* Dimensions [from, to) of `x`, as a vector. The bounds are as in Python, so they never fail. */
grun_value *grun_ir_dims_between(grun_ir *ir, grun_value *x, int64_t from, int64_t to);

/* `count` dimensions from `first` on, which `x` must have; or for -1, all the rest. */
grun_value *grun_ir_some_dims(grun_ir *ir, grun_value *x, int first, int count);

/* The axes of `x` in order, as a vector: all, or those from `first` on. */
grun_value *grun_ir_all_axes(grun_ir *ir, grun_value *x);
grun_value *grun_ir_axes_from(grun_ir *ir, grun_value *x, int64_t first);

/* `x`, whose rank is checked now if it is known, and otherwise once it is. `what` names it. */
grun_value *grun_ir_ranked(grun_ir *ir, grun_value *x, const char *what, int rank);

/* ---- Making */

/* A string, as a scalar. */
grun_value *grun_ir_text(grun_ir *ir, grun_string text);

/* 0, false or the empty string: as a scalar, and filling a shape. */
grun_value *grun_ir_zero(grun_ir *ir, grun_dtype dtype);
grun_value *grun_ir_zeros(grun_ir *ir, grun_dtype dtype, grun_value *shape);

/* 0, 1, ..., count - 1, for a scalar. */
grun_value *grun_ir_count_to(grun_ir *ir, grun_value *count);

/* The same for the size of `x` along an axis. */
grun_value *grun_ir_places(grun_ir *ir, grun_value *x, int axis);

/* ---- Rearranging */

/* The one element of `x`, as a scalar. */
grun_value *grun_ir_only(grun_ir *ir, grun_value *x);

/* The elements of `x`, as a vector. */
grun_value *grun_ir_flat(grun_ir *ir, grun_value *x);

/* The slices of `x` at those indices along an axis. The first refuses a negative index, which for
 * the second counts from the end. */
grun_value *grun_ir_gather(grun_ir *ir, grun_value *x, grun_value *indices, int64_t axis);
grun_value *grun_ir_pick(grun_ir *ir, grun_value *x, grun_value *indices, int64_t axis);

/* Values joined along their first axis, as the parts of a shape are. */
#define GRUN_JOIN(ir, ...) GRUN_EMIT(ir, concat, grun_ir_int(ir, 0), __VA_ARGS__)

/* A list of values, joined along an axis. */
grun_value *grun_ir_concat(grun_ir *ir, int64_t axis, grun_value *const *parts, int count);

/* Any op of one output and no attributes, on `first` and then a list of values. */
grun_value *grun_ir_add_after(grun_ir *ir, const grun_op *op, grun_value *first,
                              grun_value *const *rest, int count);

/* Stores `count` parts of `x`, which are equal if `sizes` is NULL. */
void grun_ir_split(grun_ir *ir, grun_value *x, grun_value *axis, grun_value *sizes, int count,
                   grun_value **parts);

/* ---- Multiplying */

/* The product of a vector's elements, as a scalar. */
grun_value *grun_ir_product(grun_ir *ir, grun_value *vector);

/* The product of two matrices, or of two stacks of them. */
grun_value *grun_ir_matmul(grun_ir *ir, grun_value *a, grun_value *b);
