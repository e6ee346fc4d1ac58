/* Rotary position embedding as one op. */
#pragma once

#include "kernels/op.h"
#include "kernels/simd/isa.h"

/* (x [batch, heads, length, size], cosines, sines), float32 of rank 4 ->
 *
 *     x * cosines + concat(-x[..., size / 2:], x[..., :size / 2]) * sines
 *
 * rounded as those steps would be. All dimensions but the last broadcast. The cosines and sines may
 * be half as long, and then serve both halves. */
typedef struct grun_rotary_attrs {
    int32_t is_swapped; /* x is [batch, length, heads, size] */
} grun_rotary_attrs;
extern const grun_op grun_op_rotary;

typedef struct grun_rotating {
    /* The second half of x takes its cosines and sines from `later` on. */
    void (*row)(float *to, const float *x, const float *cosines, const float *sines, size_t half,
                size_t later);
} grun_rotating;
GRUN_SIMD_DECLARE(grun_rotating, grun_rotating_code)
