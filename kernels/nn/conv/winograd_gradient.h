/* The gradient of a 3x3 filter by Winograd's method, a block of its channels at a time. */
#pragma once

#include "kernels/nn/conv/conv.h"
#include "kernels/nn/conv/winograd.h"
#include "kernels/pool.h"

typedef struct grun_winograd_gradient {
    grun_conv conv;
    grun_squares squares;
    size_t input_blocks, output_blocks;
    size_t in_stride, out_stride; /* hold the channels of any block */
    size_t chunk_squares;
    size_t scratch_bytes;
} grun_winograd_gradient;

/* Fills in `out` if the method suits a float32 convolution. */
bool grun_winograd_gradient_plan(const grun_conv *conv, grun_winograd_gradient *out);

typedef struct grun_gradient_operands {
    const float *image, *gradient;
    float *filter, *scratch;
    const grun_stop *stop;
} grun_gradient_operands;

/* Writes one block of the filter, summed over some squares, on the calling thread. If a sum is not
 * finite it returns false, and the block may have NaN where a direct sum would not. */
bool grun_winograd_gradient_sum(const grun_winograd_gradient *plan,
                                const grun_gradient_operands *in, size_t block, grun_portion share);
