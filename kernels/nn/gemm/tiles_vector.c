/* One register tile, made in every shape that the registers of an instruction set can hold. */
#include <math.h>

#include "kernels/nn/gemm/epilogue_vector.h"
#include "kernels/simd/vector_folds.h"

/* The widest tile has 6 rows, which leaves registers for a row of B and an element of A. Narrower
 * ones have 8, as more would run out of registers for the pointers to the rows. */
#define MAX_VECTORS (GRUN_REGISTERS / 8)
#define WIDEST_ROWS 6

GRUN_INLINE void prefetch(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr)
}

GRUN_INLINE void multiply(const grun_gemm_tile *tile, size_t row, size_t rows, size_t vectors,
                          bool transposed)
{
    grun_vf32 sums[GRUN_TILE_ROWS * GRUN_TILE_VECTORS];
    GRUN_UNROLLED (i, rows * vectors)
        sums[i] = grun_vsplat(0);
    const float *b = tile->b;
    uintptr_t ahead = tile->ahead;
    size_t run = 0;
    do {
        const float *a[GRUN_TILE_ROWS];
        GRUN_UNROLLED (r, rows)
            a[r] = transposed ? tile->a[0][0] + r : tile->a[run][r];
        size_t k = 0, step = transposed ? tile->a_stride : 1, end = tile->depth * step;
        do {
            grun_vf32 weights[GRUN_TILE_VECTORS];
            GRUN_UNROLLED (v, vectors)
                weights[v] = grun_vload(b + v * GRUN_LANES);
            b += tile->b_stride;
            if (vectors > 1) { /* the narrowest tile has no load to spare */
                prefetch(ahead);
                if (grun_tile_fetch_bytes(vectors * sizeof *weights) > GRUN_ALIGNMENT)
                    prefetch(ahead + GRUN_ALIGNMENT);
                ahead += tile->ahead_step_bytes;
            }
            GRUN_EACH_SUM (r, v)
                sums[r * vectors + v] =
                    grun_vfma(grun_vsplat(a[r][k]), weights[v], sums[r * vectors + v]);
        } while ((k += step) < end);
    } while (!transposed && ++run < tile->runs);
    grun_finish_tile(&tile->target, row, 0, sums, rows, vectors, rows, tile->columns);
}

#define ROW_PANELS (8 / MAX_VECTORS)

/* How many terms ahead a row that skips some fetches its weights, since the CPU cannot guess them.
 */
#define LEAD 8

GRUN_INLINE void add_term(grun_vf32 (*sums)[MAX_VECTORS], float a, const float *b,
                          size_t panel_step)
{
    GRUN_UNROLLED (p, ROW_PANELS)
        GRUN_UNROLLED (v, MAX_VECTORS)
            sums[p][v] = grun_vfma(grun_vsplat(a), grun_vload(b + p * panel_step + v * GRUN_LANES),
                                   sums[p][v]);
}

static void multiply_row(const grun_gemm_tile *tile, size_t panel_step, const uint16_t *terms)
{
    const size_t width = MAX_VECTORS * GRUN_LANES;
    grun_vf32 sums[ROW_PANELS][MAX_VECTORS] = { 0 };
    const float *a = tile->a[0][0], *b = tile->b;
    for (size_t k = 0; !terms && k < tile->depth; k++)
        add_term(sums, a[k], b + k * width, panel_step);
    for (size_t i = 0; terms && i < tile->depth; i++) {
        const float *later = b + terms[GRUN_MIN(i + LEAD, tile->depth - 1)] * width;
        GRUN_UNROLLED (p, ROW_PANELS)
            for (size_t j = 0; j < width; j += GRUN_ALIGNMENT / sizeof(float))
                __builtin_prefetch(later + p * panel_step + j);
        add_term(sums, a[terms[i]], b + terms[i] * width, panel_step);
    }
    GRUN_UNROLLED (p, ROW_PANELS)
        grun_finish_tile(&tile->target, 0, p * tile->columns, sums[p], 1, MAX_VECTORS, 1,
                         tile->columns);
}

static bool are_finite(const float *x, size_t count)
{
    grun_vi32 finite = grun_vfirst(GRUN_LANES);
    GRUN_EACH_VECTOR(i, lanes, count,
                     finite &= grun_vabs(grun_vload_some(x + i, lanes)) < INFINITY);
    return !grun_vany(~finite);
}

#define DOTS_AT_ONCE 4

/* Each lane of the products of `vector` and some rows, the last of which may be taken again. */
GRUN_INLINE void dot_lanes(grun_vf32 *to, const float *vector, const float *rows, size_t row_stride,
                           size_t count, size_t depth)
{
    grun_vf32 sums[DOTS_AT_ONCE] = { 0 };
    GRUN_EACH_VECTOR(i, lanes, depth, {
        grun_vf32 x = grun_vload_some(vector + i, lanes);
        GRUN_UNROLLED (r, DOTS_AT_ONCE)
            sums[r] = grun_vfma(
                x, grun_vload_some(rows + GRUN_MIN(r, count - 1) * row_stride + i, lanes), sums[r]);
    });
    GRUN_UNROLLED (r, DOTS_AT_ONCE)
        to[r] = sums[r];
}

static void add_dots(float *sums, const float *vector, const float *rows, size_t row_stride,
                     size_t count, size_t depth)
{
    for (size_t first = 0; first < count; first += GRUN_LANES) {
        grun_vf32 dots[GRUN_LANES] = { 0 };
        for (size_t row = first; row < GRUN_MIN(first + GRUN_LANES, count); row += DOTS_AT_ONCE)
            dot_lanes(dots + (row - first), vector, rows + row * row_stride, row_stride,
                      count - row, depth);
        grun_vstore(sums + first, grun_vload(sums + first) + grun_vfold_each(dots, grun_vadd));
    }
}

#define WIDEST(X, v) \
    X(1, v)          \
    X(2, v)          \
    X(3, v)          \
    X(4, v)          \
    X(5, v)          \
    X(6, v)
#define NARROW(X, v)     \
    WIDEST(X, v) X(7, v) \
    X(8, v)
#if MAX_VECTORS == 4
#define EACH_TILE(X) NARROW(X, 1) NARROW(X, 2) NARROW(X, 3) WIDEST(X, 4)
#else
#define EACH_TILE(X) NARROW(X, 1) WIDEST(X, 2)
#endif

#define DEFINE_TILE(rows, vectors)                                                    \
    static void multiply_##rows##x##vectors(const grun_gemm_tile *tile, size_t row)   \
    {                                                                                 \
        multiply(tile, row, rows, vectors, false);                                    \
    }                                                                                 \
    static void transposed_##rows##x##vectors(const grun_gemm_tile *tile, size_t row) \
    {                                                                                 \
        multiply(tile, row, rows, vectors, true);                                     \
    }
EACH_TILE(DEFINE_TILE)

GRUN_INLINE void finish_rows(const grun_target *target, const float *from, size_t from_stride,
                             size_t row, size_t rows, size_t column, size_t lanes)
{
    grun_vf32 sums[WIDEST_ROWS];
    GRUN_UNROLLED (r, rows)
        sums[r] = grun_vload_upto(from + (row + r) * from_stride + column, lanes);
    grun_finish_vectors(target, row, column, sums, rows, 1, lanes, true);
}

/* Several rows at a time share the branches, and fill the long chains of an activation. */
GRUN_INLINE void finish_column(const grun_target *target, const float *from, size_t from_stride,
                               size_t rows, size_t column, size_t lanes)
{
    size_t row = 0;
    for (; row + WIDEST_ROWS <= rows; row += WIDEST_ROWS)
        finish_rows(target, from, from_stride, row, WIDEST_ROWS, column, lanes);
    if ((rows - row) & 4)
        finish_rows(target, from, from_stride, row, 4, column, lanes);
    if ((rows - row) & 2)
        finish_rows(target, from, from_stride, row, 2, column, lanes);
    if (rows & 1)
        finish_rows(target, from, from_stride, rows - 1, 1, column, lanes);
}

static void finish(const grun_target *target, const float *sums, size_t sums_stride, size_t rows,
                   size_t columns)
{
    const grun_target local = *target; /* which no store can alias */
    size_t column = 0;
    for (; column + GRUN_LANES <= columns; column += GRUN_LANES)
        finish_column(&local, sums, sums_stride, rows, column, GRUN_LANES);
    if (column < columns)
        finish_column(&local, sums, sums_stride, rows, column, columns % GRUN_LANES);
}

GRUN_INLINE void activate_vectors(grun_activation activation, float *x, size_t count, size_t lanes)
{
    grun_vf32 y[GRUN_TILE_ROWS];
    GRUN_UNROLLED (i, count)
        y[i] = grun_vload_upto(x + i * GRUN_LANES, lanes);
    grun_vsmooth(activation, y, count);
    GRUN_UNROLLED (i, count)
        grun_vstore_upto(x + i * GRUN_LANES, y[i], lanes);
}

static void activate(grun_activation activation, float *x, size_t stride, size_t rows,
                     size_t columns)
{
    const size_t at_once = GRUN_REGISTERS / 4;
    if (stride == columns) {
        columns *= rows;
        rows = 1;
    }
    for (; rows--; x += stride) {
        size_t i = 0;
        for (; i + at_once * GRUN_LANES <= columns; i += at_once * GRUN_LANES)
            activate_vectors(activation, x + i, at_once, GRUN_LANES);
        for (; i + 2 * GRUN_LANES <= columns; i += 2 * GRUN_LANES)
            activate_vectors(activation, x + i, 2, GRUN_LANES);
        for (; i < columns; i += GRUN_LANES)
            activate_vectors(activation, x + i, 1, columns - i);
    }
}

static void pad_rows(float *to, const float *from, size_t from_stride, size_t rows, size_t columns)
{
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < columns; i += GRUN_LANES, to += GRUN_LANES)
            grun_vstore(to, grun_vload_upto(from + row * from_stride + i, columns - i));
}

static void copy_rows(float *to, size_t to_stride, const float *from, size_t from_stride,
                      size_t rows, size_t columns)
{
    GRUN_EACH_VECTOR(i, lanes, columns, {
        for (size_t row = 0; row < rows; row++)
            grun_vstore_some(to + row * to_stride + i,
                             grun_vload_some(from + row * from_stride + i, lanes), lanes);
    });
}

#define MAX_ROWS(vectors) ((vectors) == MAX_VECTORS ? WIDEST_ROWS : GRUN_TILE_ROWS)
#define LIST_TILE(rows, vectors)                                  \
    [false][(vectors)-1][(rows)-1] = multiply_##rows##x##vectors, \
    [true][(vectors)-1][(rows)-1] = transposed_##rows##x##vectors,

const grun_gemm_tiles GRUN_SIMD(grun_gemm_code) = {
    .lanes = GRUN_LANES,
    .max_vectors = MAX_VECTORS,
    .max_rows = { MAX_ROWS(1), MAX_ROWS(2), MAX_ROWS(3), MAX_ROWS(4) },
    .multiply = { EACH_TILE(LIST_TILE) },
    .row_panels = ROW_PANELS,
    .multiply_row = multiply_row,
    .are_finite = are_finite,
    .add_dots = add_dots,
    .finish = finish,
    .activate = activate,
    .pad_rows = pad_rows,
    .copy_rows = copy_rows,
};
