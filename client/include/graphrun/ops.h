/* Common ops.
 *
 * These nest. What they return belongs to the builder until grun_builder_collect(), and is never
 * NULL: one that fails gives an output that stands for its error, as does any op on that output.
 * Reading it, or grun_output_check(), gives the error. */
#ifndef GRAPHRUN_OPS_H
#define GRAPHRUN_OPS_H

#include "builder.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Drops the builder's references, so that a loop runs in constant memory and a lazy run keeps no
 * intermediate value. Take references to the outputs that are still wanted first. */
void grun_builder_collect(grun_builder *builder);

GRUN_MUST_CHECK grun_status grun_output_check(const grun_output *output, grun_error *err);

/* Any op, as grun_builder_apply() has it, and output `index` of the op that made `output`. */
grun_output *grun_call(grun_builder *builder, const grun_node_spec *node);
grun_output *grun_nth(grun_output *output, size_t index);

/* A placeholder's rank, and any of its dimensions, may be -1. */
grun_output *grun_placeholder(grun_builder *builder, const char *name, grun_dtype dtype, int rank,
                              const int64_t *dims);
grun_output *grun_constant(grun_builder *builder, const grun_array *array);
grun_output *grun_scalar(grun_builder *builder, grun_dtype dtype, double number);

/* These broadcast. grun_div() truncates integers. */
grun_output *grun_add(grun_output *x, grun_output *y);
grun_output *grun_sub(grun_output *x, grun_output *y);
grun_output *grun_mul(grun_output *x, grun_output *y);
grun_output *grun_div(grun_output *x, grun_output *y);
grun_output *grun_floor_div(grun_output *x, grun_output *y);
grun_output *grun_floor_mod(grun_output *x, grun_output *y);
grun_output *grun_pow(grun_output *x, grun_output *y);
grun_output *grun_maximum(grun_output *x, grun_output *y);
grun_output *grun_minimum(grun_output *x, grun_output *y);
grun_output *grun_equal(grun_output *x, grun_output *y);
grun_output *grun_not_equal(grun_output *x, grun_output *y);
grun_output *grun_less(grun_output *x, grun_output *y);
grun_output *grun_less_equal(grun_output *x, grun_output *y);
grun_output *grun_greater(grun_output *x, grun_output *y);
grun_output *grun_greater_equal(grun_output *x, grun_output *y);
grun_output *grun_logical_and(grun_output *x, grun_output *y);
grun_output *grun_logical_or(grun_output *x, grun_output *y);
grun_output *grun_select(grun_output *condition, grun_output *x, grun_output *y);

grun_output *grun_neg(grun_output *x);
grun_output *grun_abs(grun_output *x);
grun_output *grun_sign(grun_output *x);
grun_output *grun_floor(grun_output *x);
grun_output *grun_ceil(grun_output *x);
grun_output *grun_round(grun_output *x);
grun_output *grun_square(grun_output *x);
grun_output *grun_sqrt(grun_output *x);
grun_output *grun_rsqrt(grun_output *x);
grun_output *grun_exp(grun_output *x);
grun_output *grun_log(grun_output *x);
grun_output *grun_sin(grun_output *x);
grun_output *grun_cos(grun_output *x);
grun_output *grun_erf(grun_output *x);
grun_output *grun_logical_not(grun_output *x);
grun_output *grun_identity(grun_output *x);
grun_output *grun_cast(grun_output *x, grun_dtype dtype);

/* The softmaxes work along the last axis. */
grun_output *grun_tanh(grun_output *x);
grun_output *grun_sigmoid(grun_output *x);
grun_output *grun_relu(grun_output *x);
grun_output *grun_relu6(grun_output *x);
grun_output *grun_elu(grun_output *x);
grun_output *grun_softplus(grun_output *x);
grun_output *grun_softmax(grun_output *x);
grun_output *grun_log_softmax(grun_output *x);

/* Multiplies the last two axes, and broadcasts the others. */
grun_output *grun_matmul(grun_output *x, grun_output *y);

/* Images are NHWC and filters HWIO. Windows and strides are square. `same` pads as "SAME" does. */
grun_output *grun_conv2d(grun_output *images, grun_output *filters, int64_t stride, bool same);
grun_output *grun_max_pool(grun_output *images, int64_t window, int64_t stride, bool same);
grun_output *grun_avg_pool(grun_output *images, int64_t window, int64_t stride, bool same);

/* A negative axis counts from the last. A reduction drops its axes; NULL stands for them all. */
grun_output *grun_reduce_sum(grun_output *x, const int64_t *axes, size_t count);
grun_output *grun_reduce_mean(grun_output *x, const int64_t *axes, size_t count);
grun_output *grun_reduce_prod(grun_output *x, const int64_t *axes, size_t count);
grun_output *grun_reduce_min(grun_output *x, const int64_t *axes, size_t count);
grun_output *grun_reduce_max(grun_output *x, const int64_t *axes, size_t count);
grun_output *grun_reduce_all(grun_output *x, const int64_t *axes, size_t count);
grun_output *grun_reduce_any(grun_output *x, const int64_t *axes, size_t count);
grun_output *grun_argmax(grun_output *x, int64_t axis);
grun_output *grun_argmin(grun_output *x, int64_t axis);

/* One of `dims` may be -1, and so may any of a slice's `sizes`, for all that is left. grun_split()
 * gives the first of its equal parts, and grun_nth() the others. */
grun_output *grun_shape_of(grun_output *x);
grun_output *grun_reshape(grun_output *x, const int64_t *dims, size_t rank);
grun_output *grun_transpose(grun_output *x, const int64_t *axes, size_t rank);
grun_output *grun_slice(grun_output *x, const int64_t *starts, const int64_t *sizes, size_t rank);
grun_output *grun_concat(grun_output *const *parts, size_t count, int64_t axis);
grun_output *grun_split(grun_output *x, int64_t parts, int64_t axis);
grun_output *grun_gather(grun_output *x, grun_output *indices, int64_t axis);

/* Fills in a list of integers and its length: `grun_reshape(x, GRUN_DIMS(-1, 4))`. */
#define GRUN_DIMS(...) \
    (const int64_t[]){ __VA_ARGS__ }, sizeof((const int64_t[]){ __VA_ARGS__ }) / sizeof(int64_t)

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
