/* Register tiles that move along a segment by themselves, since one of a small filter takes hardly
 * longer than the GEMM core needs to set it up. */
#include "kernels/nn/conv/small_conv.h"
#include "kernels/nn/gemm/epilogue_vector.h"
#include "kernels/simd/vector_folds.h"

#define MAX_ROWS 8
#define ROWS(vectors) (GRUN_REGISTERS > 16 || (vectors) == 1 ? MAX_ROWS : 12 / (vectors))

/* Constant in each kernel. */
typedef struct tile_shape {
    size_t rows, vectors, fold;
} tile_shape;

/* The columns of up to `fold` vectors of sums, in one. */
GRUN_INLINE grun_vf32 unfold(const grun_vf32 *sums, size_t count, size_t fold)
{
    if (fold == 1)
        return sums[0];
    grun_vf32 x[GRUN_LANES];
    GRUN_UNROLLED (v, fold)
        x[v] = sums[GRUN_MIN(v % 4, count - 1)]; /* repeats cost nothing */
    int32_t columns = (int32_t)(GRUN_LANES / fold);
    return grun_vpermute(grun_vfold_groups(x, (int)fold, grun_vadd),
                         grun_vlanes() % columns * (int32_t)fold + grun_vlanes() / columns);
}

GRUN_INLINE void finish(const grun_segment *s, size_t row, const grun_vf32 *sums, tile_shape shape)
{
    GRUN_UNROLLED (part, GRUN_CEIL_DIV(shape.vectors, shape.fold)) {
        size_t first = part * shape.fold, count = GRUN_MIN(shape.fold, shape.vectors - first);
        size_t column = part * GRUN_LANES, lanes = s->columns - column;
        grun_vf32 results[MAX_ROWS];
        GRUN_UNROLLED (r, shape.rows)
            results[r] = unfold(sums + r * shape.vectors + first, count, shape.fold);
        if (first + count < shape.vectors || (count == shape.fold && lanes == GRUN_LANES))
            grun_finish_vectors(&s->target, row, column, results, shape.rows, 1, GRUN_LANES, false);
        else
            grun_finish_vectors(&s->target, row, column, results, shape.rows, 1, lanes % GRUN_LANES,
                                false);
    }
}

GRUN_INLINE void multiply_tile(const grun_segment *s, size_t row, tile_shape shape)
{
    const size_t rows = shape.rows, vectors = shape.vectors;
    grun_vf32 sums[MAX_ROWS * GRUN_SMALL_VECTORS];
    GRUN_UNROLLED (i, rows * vectors)
        sums[i] = grun_vsplat(0);
    const float *b = s->weights;
    size_t run = 0;
    do {
        const float *a = s->runs[run] + row * s->step, *end = a + s->depth;
        do {
            grun_vf32 weights[GRUN_SMALL_VECTORS];
            GRUN_UNROLLED (v, vectors)
                weights[v] = grun_vload(b + v * GRUN_LANES);
            b += vectors * GRUN_LANES;
            GRUN_UNROLLED (r, rows) {
                grun_vf32 x = grun_vload_repeated(a + r * s->step, shape.fold);
                GRUN_UNROLLED (v, vectors)
                    sums[r * vectors + v] = grun_vfma(x, weights[v], sums[r * vectors + v]);
            }
        } while ((a += shape.fold) < end);
    } while (++run < s->run_count);
    finish(s, row, sums, shape);
}

/* The segment is not copied, or the compiler would keep its fields in registers that sums need. */
GRUN_INLINE void multiply(const grun_segment *s, size_t vectors, size_t fold)
{
    size_t row = 0;
    for (; row + ROWS(vectors) <= s->pixels; row += ROWS(vectors))
        multiply_tile(s, row, (tile_shape){ ROWS(vectors), vectors, fold });
    size_t left = s->pixels - row;
    if (ROWS(vectors) > 4 && left & 4)
        multiply_tile(s, row, (tile_shape){ 4, vectors, fold });
    if (left & 2)
        multiply_tile(s, row + (left & 4), (tile_shape){ 2, vectors, fold });
    if (left & 1)
        multiply_tile(s, s->pixels - 1, (tile_shape){ 1, vectors, fold });
}

#define EACH_WIDTH(X, way) \
    X(way, 1)              \
    X(way, 2)              \
    X(way, 3)
#define EACH_KERNEL(X) EACH_WIDTH(X, 0) EACH_WIDTH(X, 1) EACH_WIDTH(X, 2) EACH_WIDTH(X, 3)

#define DEFINE_KERNEL(way, vectors)                                      \
    static void multiply_##way##_##vectors(const grun_segment *segment)  \
    {                                                                    \
        multiply(segment, vectors, (way) < 3 ? 1 << (way) : GRUN_LANES); \
    }
EACH_KERNEL(DEFINE_KERNEL)

static void pad(float *to, const float *from, size_t before, size_t count, size_t after)
{
    for (size_t i = 0; i < before; i += GRUN_LANES)
        grun_vstore(to + i, grun_vsplat(0));
    to += before;
    GRUN_EACH_VECTOR(i, lanes, count, grun_vstore(to + i, grun_vload_some(from + i, lanes)));
    for (size_t i = 0; i < after; i += GRUN_LANES)
        grun_vstore(to + count + i, grun_vsplat(0));
}

#define LIST_KERNEL(way, vectors) [way][(vectors)-1] = multiply_##way##_##vectors,

const grun_small_conv GRUN_SIMD(grun_small_conv_code) = {
    .lanes = GRUN_LANES,
    .even_pixels = ROWS(2) == MAX_ROWS ? MAX_ROWS : 12,
    .multiply = { EACH_KERNEL(LIST_KERNEL) },
    .pad = pad,
};
