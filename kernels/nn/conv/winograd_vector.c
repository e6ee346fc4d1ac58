/* Winograd's transforms, each applied down the columns of a square and then along its rows.
 *
 * Squares of 2 interpolate at 0, 1, -1 and infinity. Squares of 4 do so at 0, P, -P, Q, -Q and
 * infinity, where P and Q straddle 1: that loses less precision than the textbook's 1 and 2. */
#include "kernels/nn/conv/winograd.h"
#include "kernels/nn/gemm/epilogue_vector.h"

#define SIDE GRUN_WINOGRAD_MAX_SIDE
#define P 0.625F
#define Q 1.5F

GRUN_INLINE grun_vf32 add_scaled(grun_vf32 sum, float factor, grun_vf32 x)
{
    return grun_vfma(grun_vsplat(factor), x, sum);
}

/* The filter's polynomial at x and -x, over the product of their distances to the other points. */
GRUN_INLINE void evaluate_pair(grun_vf32 *out, const grun_vf32 *g, float x, float other)
{
    float scale = 1 / (2 * x * x * (x * x - other * other));
    grun_vf32 even = add_scaled(g[0], x * x, g[2]);
    out[0] = add_scaled(even, x, g[1]) * scale;
    out[1] = add_scaled(even, -x, g[1]) * scale;
}

GRUN_INLINE void filter_line(grun_vf32 *out, const grun_vf32 *g, size_t n)
{
    if (n == 2) {
        out[0] = g[0];
        evaluate_pair(out + 1, g, 1, 0);
    } else {
        out[0] = g[0] * (1 / (P * P * Q * Q));
        evaluate_pair(out + 1, g, P, Q);
        evaluate_pair(out + 3, g, Q, P);
    }
    out[n + 1] = g[2];
}

GRUN_INLINE void input_pair(grun_vf32 *out, const grun_vf32 *d, float x, float other)
{
    grun_vf32 even = add_scaled(d[4], -other * other, d[2]);
    grun_vf32 odd = add_scaled(d[3], -other * other, d[1]);
    out[0] = add_scaled(even, x, odd);
    out[1] = add_scaled(even, -x, odd);
}

GRUN_INLINE void input_line(grun_vf32 *out, const grun_vf32 *d, size_t n)
{
    if (n == 2) {
        out[0] = d[0] - d[2];
        out[1] = d[2] + d[1];
        out[2] = d[2] - d[1];
        out[3] = d[3] - d[1];
        return;
    }
    out[0] = add_scaled(add_scaled(d[4], -(P * P + Q * Q), d[2]), P * P * Q * Q, d[0]);
    input_pair(out + 1, d, P, Q);
    input_pair(out + 3, d, Q, P);
    out[5] = add_scaled(add_scaled(d[5], -(P * P + Q * Q), d[3]), P * P * Q * Q, d[1]);
}

GRUN_INLINE void output_line(grun_vf32 *out, const grun_vf32 *m, size_t n)
{
    grun_vf32 even_p = m[1] + m[2], odd_p = m[1] - m[2];
    if (n == 2) {
        out[0] = m[0] + even_p;
        out[1] = m[3] + odd_p;
        return;
    }
    grun_vf32 even_q = m[3] + m[4], odd_q = m[3] - m[4];
    out[0] = m[0] + even_p + even_q;
    out[1] = add_scaled(odd_p * P, Q, odd_q);
    out[2] = add_scaled(even_p * (P * P), Q * Q, even_q);
    out[3] = add_scaled(add_scaled(m[5], P * P * P, odd_p), Q * Q * Q, odd_q);
}

typedef void (*line_transform)(grun_vf32 *out, const grun_vf32 *in, size_t n);

/* From a square of `side` rows of channels to the n + 2 by n + 2 points. */
GRUN_INLINE void to_points(float *points, size_t step, const float *const *rows, size_t channels,
                           size_t side, line_transform transform, size_t n)
{
    for (size_t c = 0; c < channels; c += GRUN_LANES) {
        grun_vf32 columns[SIDE][SIDE], in[SIDE], out[SIDE];
        size_t lanes = channels - c;
        GRUN_UNROLLED (x, side) {
            if (lanes >= GRUN_LANES)
                GRUN_UNROLLED (y, side)
                    in[y] = grun_vload(rows[y * side + x] + c);
            else
                GRUN_UNROLLED (y, side)
                    in[y] = grun_vload_part(rows[y * side + x] + c, lanes);
            transform(columns[x], in, n);
        }
        float *next = points + c;
        GRUN_UNROLLED (y, n + 2) {
            GRUN_UNROLLED (x, side)
                in[x] = columns[x][y];
            transform(out, in, n);
            GRUN_UNROLLED (x, n + 2) {
                grun_vstore(next, out[x]);
                next += step;
            }
        }
    }
}

GRUN_INLINE void filter(float *points, size_t step, const float *taps, size_t tap_step,
                        size_t channels, size_t n)
{
    const float *rows[9];
    GRUN_UNROLLED (i, 9)
        rows[i] = taps + i * tap_step;
    to_points(points, step, rows, channels, 3, filter_line, n);
}

GRUN_INLINE bool output(const grun_target *target, size_t line_rows, size_t height, size_t width,
                        const float *points, size_t step, size_t channels, size_t n)
{
    const grun_target local = *target; /* which no store can alias */
    grun_vf32 poison = { 0 };          /* zero times anything that is not finite is NaN */
    for (size_t c = 0; c < channels; c += GRUN_LANES) {
        grun_vf32 lines[SIDE][SIDE], in[SIDE], out[SIDE];
        GRUN_UNROLLED (x, n + 2) {
            GRUN_UNROLLED (y, n + 2)
                in[y] = grun_vload(points + (y * (n + 2) + x) * step + c);
            output_line(out, in, n);
            GRUN_UNROLLED (y, n)
                lines[y][x] = out[y];
        }
        for (size_t y = 0; y < height; y++) {
            output_line(out, lines[y], n);
            grun_vf32 total = out[0];
            GRUN_UNROLLED (x, n - 1)
                total += out[x + 1];
            poison = add_scaled(poison, 0, total);
            grun_finish_tile(&local, y * line_rows, c, out, n, 1, width, channels - c);
        }
    }
    return !grun_vany(grun_visnan(poison));
}

#define DEFINE_TRANSFORMS(n)                                                                       \
    static void filter_##n(float *points, size_t step, const float *taps, size_t tap_step,         \
                           size_t channels)                                                        \
    {                                                                                              \
        filter(points, step, taps, tap_step, channels, n);                                         \
    }                                                                                              \
    static void input_##n(float *points, size_t step, const float *const *pixels, size_t channels) \
    {                                                                                              \
        to_points(points, step, pixels, channels, (n) + 2, input_line, n);                         \
    }                                                                                              \
    static bool output_##n(const grun_target *target, size_t line_rows, size_t height,             \
                           size_t width, const float *points, size_t step, size_t channels)        \
    {                                                                                              \
        return output(target, line_rows, height, width, points, step, channels, n);                \
    }
DEFINE_TRANSFORMS(2)
DEFINE_TRANSFORMS(4)

GRUN_INLINE void output_gradient_line(grun_vf32 *out, const grun_vf32 *y, size_t n)
{
    (void)n;
    out[0] = y[0];
    out[1] = y[0] + y[1];
    out[2] = y[0] - y[1];
    out[3] = y[1];
}

static void output_gradient(float *points, size_t step, const float *const *pixels, size_t channels)
{
    to_points(points, step, pixels, channels, 2, output_gradient_line, 2);
}

GRUN_INLINE void filter_gradient_line(grun_vf32 *out, const grun_vf32 *m)
{
    out[0] = add_scaled(m[0], 0.5F, m[1] + m[2]);
    out[1] = (m[1] - m[2]) * 0.5F;
    out[2] = add_scaled(m[3], 0.5F, m[1] + m[2]);
}

static bool filter_gradient(float *taps, size_t tap_step, const float *points, size_t step,
                            size_t channels)
{
    grun_vf32 poison = { 0 };
    for (size_t c = 0; c < channels; c += GRUN_LANES) {
        grun_vf32 lines[3][4], in[4], out[3];
        GRUN_UNROLLED (x, 4) {
            GRUN_UNROLLED (y, 4)
                in[y] = grun_vload(points + (y * 4 + x) * step + c);
            filter_gradient_line(out, in);
            GRUN_UNROLLED (y, 3)
                lines[y][x] = out[y];
        }
        GRUN_UNROLLED (y, 3) {
            filter_gradient_line(out, lines[y]);
            GRUN_UNROLLED (x, 3) {
                poison = add_scaled(poison, 0, out[x]);
                grun_vstore_upto(taps + (y * 3 + x) * tap_step + c, out[x], channels - c);
            }
        }
    }
    return !grun_vany(grun_visnan(poison));
}

const grun_winograd GRUN_SIMD(grun_winograd_code) = {
    .of_2 = { filter_2, input_2, output_2 },
    .of_4 = { filter_4, input_4, output_4 },
    .output_gradient = output_gradient,
    .filter_gradient = filter_gradient,
};
