/* Winograd's transforms, each applied down the columns of a square and then along its rows.
 *
 * Four points are 0, 1, -1 and infinity. Six are 0, P, -P, Q, -Q and infinity, where P and Q
 * straddle 1: that loses less precision than the textbook's 1 and 2. */
#include "kernels/nn/conv/winograd.h"
#include "kernels/nn/gemm/epilogue_vector.h"

#define SIDE GRUN_WINOGRAD_MAX_SIDE
#define P 0.625F
#define Q 1.5F

/* A constant, wherever it is used. */
typedef struct method {
    size_t taps, lines, side;
} method;

GRUN_INLINE size_t points_of(method m)
{
    return m.side + m.taps - 1;
}

GRUN_INLINE grun_vf32 add_scaled(grun_vf32 sum, float factor, grun_vf32 x)
{
    return grun_vfma(grun_vsplat(factor), x, sum);
}

/* The filter's polynomial at x and -x, over the product of their distances to the other points. */
GRUN_INLINE void evaluate_pair(grun_vf32 *out, const grun_vf32 *g, size_t taps, float x,
                               float other)
{
    float scale = 1 / (2 * x * x * (x * x - other * other));
    grun_vf32 even = add_scaled(g[0], x * x, taps > 4 ? add_scaled(g[2], x * x, g[4]) : g[2]);
    grun_vf32 odd = taps > 3 ? add_scaled(g[1], x * x, g[3]) : g[1];
    out[0] = add_scaled(even, x, odd) * scale;
    out[1] = add_scaled(even, -x, odd) * scale;
}

GRUN_INLINE void filter_line(grun_vf32 *out, const grun_vf32 *g, method m)
{
    if (points_of(m) == 4) {
        out[0] = g[0];
        evaluate_pair(out + 1, g, m.taps, 1, 0);
    } else {
        out[0] = g[0] * (1 / (P * P * Q * Q));
        evaluate_pair(out + 1, g, m.taps, P, Q);
        evaluate_pair(out + 3, g, m.taps, Q, P);
    }
    out[points_of(m) - 1] = g[m.taps - 1];
}

GRUN_INLINE void input_pair(grun_vf32 *out, const grun_vf32 *d, float x, float other)
{
    grun_vf32 even = add_scaled(d[4], -other * other, d[2]);
    grun_vf32 odd = add_scaled(d[3], -other * other, d[1]);
    out[0] = add_scaled(even, x, odd);
    out[1] = add_scaled(even, -x, odd);
}

GRUN_INLINE void input_line(grun_vf32 *out, const grun_vf32 *d, method m)
{
    if (points_of(m) == 4) {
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

GRUN_INLINE void output_line(grun_vf32 *out, const grun_vf32 *s, method m)
{
    grun_vf32 even_p = s[1] + s[2], odd_p = s[1] - s[2];
    if (points_of(m) == 4) {
        out[0] = s[0] + even_p;
        out[1] = s[3] + odd_p;
        return;
    }
    grun_vf32 even_q = s[3] + s[4], odd_q = s[3] - s[4];
    out[0] = s[0] + even_p + even_q;
    out[1] = add_scaled(odd_p * P, Q, odd_q);
    out[2] = add_scaled(even_p * (P * P), Q * Q, even_q);
    out[3] = add_scaled(odd_p * (P * P * P), Q * Q * Q, odd_q);
    out[m.side - 1] += s[5];
}

typedef void (*line_transform)(grun_vf32 *out, const grun_vf32 *in, method m);

/* Down a column there is nothing to do if the filter has one line. */
GRUN_INLINE void down_column(line_transform transform, grun_vf32 *out, const grun_vf32 *in,
                             method m)
{
    if (m.lines > 1)
        transform(out, in, m);
    else
        out[0] = in[0];
}

GRUN_INLINE size_t lines_of(method m, size_t side)
{
    return m.lines > 1 ? side : 1;
}

/* From a square of `side` rows of channels to the points. */
GRUN_INLINE void to_points(float *points, size_t step, const float *const *rows, size_t channels,
                           size_t side, line_transform transform, method m)
{
    for (size_t c = 0; c < channels; c += GRUN_LANES) {
        grun_vf32 columns[SIDE][SIDE], in[SIDE], out[SIDE];
        size_t lanes = channels - c;
        GRUN_UNROLLED (x, side) {
            if (lanes >= GRUN_LANES)
                GRUN_UNROLLED (y, lines_of(m, side))
                    in[y] = grun_vload(rows[y * side + x] + c);
            else
                GRUN_UNROLLED (y, lines_of(m, side))
                    in[y] = grun_vload_part(rows[y * side + x] + c, lanes);
            down_column(transform, columns[x], in, m);
        }
        float *next = points + c;
        GRUN_UNROLLED (y, lines_of(m, points_of(m))) {
            GRUN_UNROLLED (x, side)
                in[x] = columns[x][y];
            transform(out, in, m);
            GRUN_UNROLLED (x, points_of(m)) {
                grun_vstore(next, out[x]);
                next += step;
            }
        }
    }
}

GRUN_INLINE void filter(float *points, size_t step, const float *taps, size_t tap_step,
                        size_t channels, method m)
{
    const float *rows[SIDE * SIDE];
    GRUN_UNROLLED (i, m.lines * m.taps)
        rows[i] = taps + i * tap_step;
    to_points(points, step, rows, channels, m.taps, filter_line, m);
}

GRUN_INLINE bool output(const grun_target *target, size_t line_rows, size_t height, size_t width,
                        const float *points, size_t step, size_t channels, method m)
{
    const grun_target local = *target; /* which no store can alias */
    grun_vf32 poison = { 0 };          /* zero times anything that is not finite is NaN */
    for (size_t c = 0; c < channels; c += GRUN_LANES) {
        grun_vf32 lines[SIDE][SIDE], in[SIDE], out[SIDE];
        GRUN_UNROLLED (x, points_of(m)) {
            GRUN_UNROLLED (y, lines_of(m, points_of(m)))
                in[y] = grun_vload(points + (y * points_of(m) + x) * step + c);
            down_column(output_line, out, in, m);
            GRUN_UNROLLED (y, lines_of(m, m.side))
                lines[y][x] = out[y];
        }
        for (size_t y = 0; y < lines_of(m, height); y++) {
            output_line(out, lines[y], m);
            grun_vf32 total = out[0];
            GRUN_UNROLLED (x, m.side - 1)
                total += out[x + 1];
            poison = add_scaled(poison, 0, total);
            grun_finish_tile(&local, y * line_rows, c, out, m.side, 1, width, channels - c);
        }
    }
    return !grun_vany(grun_visnan(poison));
}

#define EACH_METHOD(X) \
    X(3, 3, 4)         \
    X(3, 3, 2)         \
    X(5, 5, 2)         \
    X(3, 1, 4)         \
    X(4, 1, 3)         \
    X(5, 1, 2)

#define DEFINE_TRANSFORMS(r, l, n)                                                                \
    static void filter_##r##l##n(float *points, size_t step, const float *taps, size_t tap_step,  \
                                 size_t channels)                                                 \
    {                                                                                             \
        filter(points, step, taps, tap_step, channels, (method){ r, l, n });                      \
    }                                                                                             \
    static void input_##r##l##n(float *points, size_t step, const float *const *pixels,           \
                                size_t channels)                                                  \
    {                                                                                             \
        to_points(points, step, pixels, channels, (n) + (r)-1, input_line, (method){ r, l, n });  \
    }                                                                                             \
    static bool output_##r##l##n(const grun_target *target, size_t line_rows, size_t height,      \
                                 size_t width, const float *points, size_t step, size_t channels) \
    {                                                                                             \
        return output(target, line_rows, height, width, points, step, channels,                   \
                      (method){ r, l, n });                                                       \
    }
EACH_METHOD(DEFINE_TRANSFORMS)

GRUN_INLINE void output_gradient_line(grun_vf32 *out, const grun_vf32 *y, method m)
{
    (void)m;
    out[0] = y[0];
    out[1] = y[0] + y[1];
    out[2] = y[0] - y[1];
    out[3] = y[1];
}

static void output_gradient(float *points, size_t step, const float *const *pixels, size_t channels)
{
    to_points(points, step, pixels, channels, 2, output_gradient_line, (method){ 3, 3, 2 });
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

#define LIST_TRANSFORMS(r, l, n)                           \
    { r,                                                   \
      l,                                                   \
      n,                                                   \
      (size_t)((n) + (r)-1) * ((l) > 1 ? (n) + (r)-1 : 1), \
      filter_##r##l##n,                                    \
      input_##r##l##n,                                     \
      output_##r##l##n },

const grun_winograd GRUN_SIMD(grun_winograd_code) = {
    .methods = { EACH_METHOD(LIST_TRANSFORMS) },
    .of_2 = &GRUN_SIMD(grun_winograd_code).methods[1],
    .output_gradient = output_gradient,
    .filter_gradient = filter_gradient,
};
