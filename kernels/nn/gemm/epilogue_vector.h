/* The epilogue of every float32 product, applied to sums that are still in registers. */
#pragma once

#include "kernels/nn/gemm/tiles.h"
#include "kernels/simd/vector_activations.h"

#define GRUN_EACH_SUM(r, v) \
    GRUN_UNROLLED (r, rows) \
        GRUN_UNROLLED (v, vectors)

extern const grun_gemm_tiles GRUN_SIMD(grun_gemm_code);

/* At most GRUN_MOST_EACH vectors. */
GRUN_INLINE void grun_vsmooth(grun_activation activation, grun_vf32 *x, size_t count)
{
    if (activation == GRUN_ACTIVATION_SWISH)
        grun_vswish_each(x, count);
    else if (activation == GRUN_ACTIVATION_GELU)
        grun_vgelu_each(x, count);
    else if (activation == GRUN_ACTIVATION_SIGMOID)
        GRUN_UNROLLED (i, count)
            x[i] = grun_vsigmoid(x[i]);
    else
        GRUN_UNROLLED (i, count)
            x[i] = grun_vgelu_tanh(x[i]);
}

/* Stores `rows` by `vectors` sums, both constant, at a row and a column of the target. Each vector
 * has `lanes` in use. The long code of the smooth activations is left out unless `smooth`. */
GRUN_INLINE void grun_finish_vectors(const grun_target *t, size_t row, size_t column,
                                     grun_vf32 *sums, size_t rows, size_t vectors, size_t lanes,
                                     bool smooth)
{
    size_t stride = t->stride, start = row * stride + column;
    float *out = t->out + start;
    if (t->adds)
        GRUN_EACH_SUM (r, v)
            sums[r * vectors + v] += grun_vload_upto(out + r * stride + v * GRUN_LANES, lanes);
    if (t->scale) {
        GRUN_UNROLLED (v, vectors) {
            size_t at = column + v * GRUN_LANES;
            grun_vf32 scale = grun_vload_upto(t->scale + at, lanes);
            grun_vf32 bias = t->bias ? grun_vload_upto(t->bias + at, lanes) : grun_vsplat(-0.0F);
            GRUN_UNROLLED (r, rows)
                sums[r * vectors + v] = grun_vfma(sums[r * vectors + v], scale, bias);
        }
    } else if (t->bias) { /* some CPUs add beside their multipliers */
        GRUN_UNROLLED (v, vectors) {
            grun_vf32 bias = grun_vload_upto(t->bias + column + v * GRUN_LANES, lanes);
            GRUN_UNROLLED (r, rows)
                sums[r * vectors + v] += bias;
        }
    }
    if (t->residual)
        GRUN_EACH_SUM (r, v)
            sums[r * vectors + v] +=
                grun_vload_upto(t->residual + start + r * stride + v * GRUN_LANES, lanes);
    if (t->activation == GRUN_ACTIVATION_CLAMP) {
        grun_vf32 low = grun_vsplat(t->low), high = grun_vsplat(t->high);
        GRUN_UNROLLED (i, rows * vectors)
            sums[i] = grun_vat_most(grun_vat_least(sums[i], low), high);
    } else if (t->activation == GRUN_ACTIVATION_LEAKY) {
        GRUN_UNROLLED (i, rows * vectors)
            sums[i] = grun_vselect(sums[i] > 0, sums[i], sums[i] * t->low);
    } else if (t->activation == GRUN_ACTIVATION_HARD_SWISH) {
        GRUN_UNROLLED (i, rows * vectors)
            sums[i] = grun_vhard_swish(sums[i]);
    } else if (smooth && grun_activation_is_smooth(t->activation)) {
        grun_vsmooth(t->activation, sums, rows * vectors);
    }
    GRUN_EACH_SUM (r, v)
        grun_vstore_upto(out + r * stride + v * GRUN_LANES, sums[r * vectors + v], lanes);
}

/* The same for a tile of which only the first `used_rows` and `used_columns` are wanted. To keep
 * the code of every tile short, the unusual ones go through memory to one shared function. */
GRUN_INLINE void grun_finish_tile(const grun_target *t, size_t row, size_t column, grun_vf32 *sums,
                                  size_t rows, size_t vectors, size_t used_rows,
                                  size_t used_columns)
{
    if (used_rows >= rows && used_columns >= vectors * GRUN_LANES &&
        !grun_activation_is_smooth(t->activation)) {
        grun_finish_vectors(t, row, column, sums, rows, vectors, GRUN_LANES, false);
        return;
    }
    float spilled[GRUN_REGISTERS * GRUN_LANES] __attribute__((aligned(GRUN_ALIGNMENT)));
    GRUN_UNROLLED (i, rows * vectors)
        grun_vstore(spilled + i * GRUN_LANES, sums[i]);
    grun_target part = grun_target_at(t, row, column);
    GRUN_SIMD(grun_gemm_code)
        .finish(&part, spilled, vectors * GRUN_LANES, GRUN_MIN(used_rows, rows),
                GRUN_MIN(used_columns, vectors * GRUN_LANES));
}
