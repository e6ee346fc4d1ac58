/* Matrix products, convolution and pooling. Images are channels-last: [batch, space..., channels].
 */
#pragma once

#include "kernels/op.h"

typedef enum grun_activation {
    GRUN_ACTIVATION_NONE,
    GRUN_ACTIVATION_CLAMP, /* min(max(y, low), high); a NaN stays */
    GRUN_ACTIVATION_LEAKY, /* y > 0 ? y : y * low */
    /* The rest are the elementwise ops of these names. */
    GRUN_ACTIVATION_HARD_SWISH,
    GRUN_ACTIVATION_SIGMOID,
    GRUN_ACTIVATION_SWISH,
    GRUN_ACTIVATION_GELU,
    GRUN_ACTIVATION_GELU_TANH,
    GRUN_ACTIVATIONS
} grun_activation;

/* Whether it takes an exponential, and so long code. */
static inline bool grun_activation_is_smooth(grun_activation activation)
{
    return activation > GRUN_ACTIVATION_HARD_SWISH;
}

/* What a float32 product does to its result while that is still in registers:
 *
 *     activation(product * scale + bias + residual)
 *
 * The operands that are present follow the op's own two inputs, in that order. Scale and bias are
 * vectors as long as the product's last dimension. The residual broadcasts with the product, either
 * way, and is fast when it has the same shape. All zeros does nothing. */
typedef struct grun_epilogue {
    int32_t has_scale, has_bias, has_residual;
    grun_activation activation;
    float low, high;
} grun_epilogue;

/* (a [..., M, K], b [..., K, N]) -> [..., M, N]; leading dimensions broadcast. Floats and integers.
 */
typedef struct grun_matmul_attrs {
    grun_epilogue epilogue;
    int32_t transpose_a, transpose_b;
} grun_matmul_attrs;
extern const grun_op grun_op_matmul;

#define GRUN_MAX_SPATIAL 3

typedef enum grun_padding {
    GRUN_PADDING_EXPLICIT,
    GRUN_PADDING_SAME, /* ceil(size / stride) outputs; an odd element of padding goes after */
    GRUN_PADDING_SAME_BEFORE, /* the same, but it goes before */
    /* Explicit, and a last window may hang over the end, unless it would start after the image. */
    GRUN_PADDING_OVERHANG,
} grun_padding;

/* How a window slides over the spatial dimensions. The shape rules check every field. */
typedef struct grun_window {
    int32_t rank; /* 1 to GRUN_MAX_SPATIAL */
    grun_padding padding;
    int64_t strides[GRUN_MAX_SPATIAL], dilations[GRUN_MAX_SPATIAL];
    int64_t before[GRUN_MAX_SPATIAL], after[GRUN_MAX_SPATIAL]; /* if explicit */
} grun_window;

/* One that moves a pixel at a time, with no padding. */
static inline grun_window grun_window_unit(int rank)
{
    grun_window window = { .rank = rank };
    for (int i = 0; i < rank; i++)
        window.strides[i] = window.dilations[i] = 1;
    return window;
}

/* (image, filter [space..., channels / groups, outputs]); the number of groups follows from the
 * shapes. With `depthwise`, the filter is [space..., channels, multiplier] instead, and every
 * channel is a group. Padding is zeros that take part in the arithmetic. */
typedef struct grun_conv_attrs {
    grun_epilogue epilogue;
    grun_window window;
    int64_t depthwise;
} grun_conv_attrs;
extern const grun_op grun_op_conv;

/* (image, filter, image shape): the gradient of a convolution with respect to an image of that
 * shape, given the gradient of its result. Takes grun_conv_attrs with no epilogue. */
extern const grun_op grun_op_conv_transpose;

/* (image, gradient of the result, filter shape): likewise with respect to the filter. Floats. */
extern const grun_op grun_op_conv_filter_gradient;

/* What an average divides its sum by. */
enum {
    GRUN_DIVISOR_INSIDE, /* the pixels of the window that are in the image */
    GRUN_DIVISOR_PADDED, /* those in the image or its padding */
    GRUN_DIVISOR_ONE,
};

/* (image). Padding never wins a maximum, and adds nothing to a sum. */
typedef struct grun_pool_attrs {
    grun_window window;
    int64_t size[GRUN_MAX_SPATIAL];
    int64_t divisor; /* of grun_op_average_pool alone */
} grun_pool_attrs;
extern const grun_op grun_op_max_pool, grun_op_average_pool;

/* The rest take grun_pool_attrs, and floats. */

/* (image) -> int64: where each maximum first occurs in the flattened batch, or -1 if its window is
 * all padding */
extern const grun_op grun_op_argmax_pool;

/* (gradient of the result, image) -> that of the image. Each goes to its window's first maximum,
 * or, if tied, in full to every element within 1e-5 of it. */
extern const grun_op grun_op_max_pool_gradient, grun_op_max_pool_tied_gradient;

/* (gradient of the result, image shape) */
extern const grun_op grun_op_average_pool_gradient;
