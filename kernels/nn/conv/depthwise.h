/* The vector code of depthwise convolution and its gradients. */
#pragma once

#include "kernels/nn/gemm/patches.h"

/* A strip is a few adjacent output pixels, whose sums for one vector of channels are in registers.
 * It has this many pixels or one fewer, whichever divides a line with less waste. */
#define GRUN_STRIP_PIXELS 8

typedef struct grun_strips {
    const grun_geometry *geometry;
    const float *image, *filter;       /* from the first of the channels */
    size_t row_stride, channel_stride; /* in the filter, for channels that start a vector */
    size_t channels;                   /* at most GRUN_MAX_RUN */
    size_t group;       /* channels that read each other: 1, or else a factor of the lanes */
    grun_target target; /* likewise, and from the first pixel of the batch */
    grun_pixel at;      /* where the first strip starts */
    size_t count;
    const float **pointers; /* room for GRUN_STRIP_PIXELS for each tap */
} grun_strips;

typedef void (*grun_strips_kernel)(const grun_strips *strips);

/* Adjacent pixels of the result, and those of the image that one tap of them reads. */
typedef struct grun_tap_line {
    size_t pixels, channels, image_stride;
} grun_tap_line;

typedef struct grun_depthwise {
    size_t lanes;
    grun_strips_kernel (*choose)(const grun_axis *x, size_t strip_pixels, size_t group);
    /* Each adds the product of its two operands to the gradient that it names. */
    void (*add_to_image)(float *image, const float *weights, const float *gradient,
                         grun_tap_line line);
    void (*add_to_weights)(float *weights, const float *image, const float *gradient,
                           grun_tap_line line);
} grun_depthwise;
GRUN_SIMD_DECLARE(grun_depthwise, grun_depthwise_code)
