/* A convolution's shapes, and the ways to compute it. */
#pragma once

#include "kernels/nn/conv/window.h"
#include "kernels/nn/gemm/product.h"

/* Checks an image against a filter, and gives the shape of their convolution. */
GRUN_MUST_CHECK grun_status grun_conv_shape(const grun_conv_attrs *attrs, const grun_shape *image,
                                            const grun_shape *filter, grun_shape *out,
                                            grun_error *err);

/* The shape rule of a convolution's gradient, which has `shape` and is a product of the op's first
 * two inputs. `gradient` is that of the convolution's result. */
GRUN_MUST_CHECK grun_status grun_conv_gradient_infer(grun_infer *op, const grun_shape *image,
                                                     const grun_shape *filter,
                                                     const grun_shape *gradient,
                                                     const grun_shape *shape, grun_error *err);

/* Defines grun_op_<id>, which takes two factors and a shape, from its grun_product_planner. */
#define GRUN_CONV_GRADIENT_OP(id, title, rule, planner)                                          \
    static grun_status prepare_##id(grun_prepare *op, grun_error *err)                           \
    {                                                                                            \
        return grun_product_prepare(op, &(grun_epilogue){ 0 }, &op->out[0].shape, planner, err); \
    }                                                                                            \
    const grun_op grun_op_##id = {                                                               \
        .name = (title),                                                                         \
        .min_inputs = 3,                                                                         \
        .max_inputs = 3,                                                                         \
        .outputs = 1,                                                                            \
        .traits = GRUN_OP_WIDENS,                                                                \
        .value_inputs = GRUN_INPUT(2),                                                           \
        .infer = (rule),                                                                         \
        .prepare = prepare_##id,                                                                 \
    }

/* In either of its forms, a filter lies in memory as [tap][group_inputs][groups][group_outputs]. */
typedef struct grun_conv {
    grun_geometry geometry;
    size_t groups, group_inputs, group_outputs;
    size_t outputs;      /* channels, of all groups */
    size_t pixels, taps; /* of the whole result, and of the filter */
    size_t out_stride;   /* from one pixel of the result to the next */
} grun_conv;

/* For known shapes with elements that passed grun_conv_shape(). */
grun_conv grun_conv_of(const grun_conv_attrs *attrs, const grun_shape *image,
                       const grun_shape *filter);

/* Whether grun_op_conv can leave gaps between the pixels of its result, which it does not touch. If
 * so, the second function may stand in for its `prepare`. The stride is in floats. */
bool grun_conv_can_spread(const grun_conv_attrs *attrs, const grun_fact *image,
                          const grun_fact *filter);
GRUN_MUST_CHECK grun_status grun_conv_prepare_spread(grun_prepare *op, size_t stride,
                                                     grun_error *err);

/* Three methods for float32. Each is prepared only for a convolution that it suits, and fills in
 * the results of `op` other than its flops. */
bool grun_depthwise_suits(const grun_conv *conv);
GRUN_MUST_CHECK grun_status grun_depthwise_prepare(grun_prepare *op, const grun_conv *conv,
                                                   const grun_epilogue *epilogue, grun_error *err);

bool grun_small_conv_suits(const grun_conv *conv, bool is_constant);
GRUN_MUST_CHECK grun_status grun_small_conv_prepare(grun_prepare *op, const grun_conv *conv,
                                                    const grun_epilogue *epilogue, grun_error *err);

/* `direct` is a plan of the same op for one image, which is run as
 * well on each that has a sum that is not finite. */
bool grun_winograd_suits(const grun_conv *conv, bool is_constant);
GRUN_MUST_CHECK grun_status grun_winograd_prepare(grun_prepare *op, const grun_conv *conv,
                                                  const grun_epilogue *epilogue,
                                                  const grun_prepare *direct, grun_error *err);
