/* Normalising the last axes of a tensor, as layer norm and RMS norm do. */
#pragma once

#include "kernels/op.h"
#include "kernels/simd/isa.h"

/* (x, optional scale, optional bias), floats of one type:
 *
 *     (x - mean) / sqrt(variance + epsilon) * scale + bias
 *
 * over the axes from `axis` on, whose shape the scale and the bias have. */
typedef struct grun_normalise_attrs {
    int64_t axis; /* negative counts from the end */
    double epsilon;
    int32_t centres;   /* or else the mean is taken to be 0 */
    int32_t has_scale; /* or else input 1 is the bias */
} grun_normalise_attrs;
extern const grun_op grun_op_normalise;

/* What all rows share. */
typedef struct grun_norm_rows {
    size_t length;
    double epsilon;
    bool centres;
    const void *scale, *bias; /* each may be NULL */
} grun_norm_rows;

/* Writes `count` adjacent rows. `out` may be `in`. */
typedef void (*grun_norm_loop)(void *out, const void *in, size_t count, const grun_norm_rows *rows);

/* One group of the channels of a float32 image. A step is 0 if the channels share one number. */
typedef struct grun_norm_group {
    size_t channels, pixels;
    double epsilon;
    const float *scale, *bias;
    size_t scale_step, bias_step;
} grun_norm_group;

/* In each, `out` may be `in`. */
typedef struct grun_normalising {
    grun_norm_loop rows_f32;
    /* Normalises `count` adjacent groups of a channels-first image, from `group` on. */
    void (*planes)(float *out, const float *in, size_t count, const grun_norm_group *group);
    /* Gives two rows of channels: the sums of the distances from the first pixel, and of their
     * squares. */
    void (*sum_pixels)(float *sums, const float *in, size_t pixels, size_t channels);
    /* (in - centre) * gain + shift, where `terms` has a row of channels for each of the three. */
    void (*write_pixels)(float *out, const float *in, const float *terms, size_t pixels,
                         size_t channels);
} grun_normalising;
GRUN_SIMD_DECLARE(grun_normalising, grun_normalising_code)
