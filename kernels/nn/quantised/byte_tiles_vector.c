/* The register tiles of products of bytes. */
#include "kernels/nn/quantised/byte_epilogue_vector.h"

#define MAX_VECTORS ((size_t)GRUN_REGISTERS / 8)
/* Without an instruction for pairs, a step needs registers of its own. */
#define MAX_SUMS (GRUN_VDOT_MAY_BE_NATIVE ? GRUN_REGISTERS * 3 / 4 : GRUN_REGISTERS / 2)
#define TILE_ROWS(vectors) GRUN_MIN(MAX_ROWS, MAX_SUMS / (vectors))
#define CACHE_LINE 64

typedef struct job {
    grun_byte_columns columns;
    const grun_byte_block *block;
    size_t done; /* rows */
    /* For each row of B, one address is prefetched. It need not be valid. */
    uintptr_t ahead;
    size_t ahead_step_bytes;
} job;

GRUN_INLINE grun_vu32 splat_word(const uint8_t *from)
{
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return word + (grun_vu32){ 0 };
}

GRUN_INLINE void add_quads(grun_vu32 *sums, const uint8_t *const *a, size_t at, const uint32_t *b,
                           size_t rows, size_t vectors)
{
    GRUN_EACH_SUM (r, v)
        sums[r * vectors + v] = grun_vdot(sums[r * vectors + v], splat_word(a[r] + at),
                                          grun_vload_words(b + v * GRUN_LANES), true);
}

/* Read one byte early, the even bytes of B are its odd ones. */
GRUN_INLINE void add_pairs(grun_vu32 *sums, const uint8_t *const *a, size_t at, const uint32_t *b,
                           size_t rows, size_t vectors)
{
    GRUN_UNROLLED (half, 2) {
        grun_vu32 weights[MAX_VECTORS];
        GRUN_UNROLLED (v, vectors)
            weights[v] =
                grun_vodd_bytes(grun_vload_words((const uint8_t *)(b + v * GRUN_LANES) - !half));
        GRUN_EACH_SUM (r, v)
            sums[r * vectors + v] = grun_vdot_pairs(sums[r * vectors + v],
                                                    splat_word(a[r] + at + 4 * half), weights[v]);
    }
}

GRUN_INLINE void sum_tile(job *j, grun_vu32 *sums, size_t rows, size_t vectors, bool wide)
{
    const grun_byte_block *block = j->block;
    const size_t stride = vectors * GRUN_LANES, quad_bytes = wide ? 8 : 4;
    const uint32_t *b = block->b + stride;
    const uint8_t *a[MAX_ROWS];
    GRUN_UNROLLED (r, rows)
        a[r] = block->a + block->corners[j->done + r];
    GRUN_EACH_SUM (r, v)
        sums[r * vectors + v] = j->columns.starts[v];
    if (block->row_sums)
        GRUN_EACH_SUM (r, v)
            sums[r * vectors + v] -= j->columns.zeros[v] * block->row_sums[j->done + r];
    uintptr_t ahead = j->ahead;
    const size_t *run = block->runs, *last = run + block->run_count - 1;
    do {
        size_t at = *run, end = at + quad_bytes * block->quads;
        do {
            __builtin_prefetch((const void *)ahead, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
            if (wide)
                add_pairs(sums, a, at, b, rows, vectors);
            else
                add_quads(sums, a, at, b, rows, vectors);
            ahead += j->ahead_step_bytes;
            b += stride;
        } while ((at += quad_bytes) < end);
    } while (run++ < last);
    j->ahead = ahead;
    GRUN_EACH_SUM (r, v)
        sums[r * vectors + v] = grun_vsettled(sums[r * vectors + v]);
}

/* Floats are seldom in this core's cache, and are often where the residual is. */
GRUN_INLINE void prefetch_floats(const grun_byte_columns *c, size_t row, size_t rows,
                                 size_t vectors)
{
    const grun_byte_target *t = &c->target;
    if (t->attrs->result == GRUN_F32)
        GRUN_EACH_SUM (r, v)
            __builtin_prefetch((float *)t->out + (row + r) * t->stride + v * GRUN_LANES, 1);
}

/* The way out for sums that cannot be rounded in registers. */
GRUN_INLINE void spill(const job *j, const grun_vu32 *sums, size_t rows, size_t vectors)
{
    grun_vu32 spilled[MAX_ROWS * WIDEST];
    GRUN_EACH_SUM (r, v)
        spilled[r * WIDEST + v] = sums[r * vectors + v];
    GRUN_SIMD(grun_byte_finish)(&j->columns, spilled, j->block->row + j->done, rows);
}

FOR_EACH_SHAPE void run_tiles(job *j, size_t count, size_t rows, size_t vectors, bool wide)
{
    const grun_byte_columns *c = &j->columns;
    for (; count--; j->done += rows) {
        size_t row = j->block->row + j->done;
        grun_vu32 sums[MAX_ROWS * MAX_VECTORS];
        prefetch_floats(c, row, rows, vectors);
        sum_tile(j, sums, rows, vectors, wide);
        if (!c->tame)
            spill(j, sums, rows, vectors);
        else if (c->target.residual)
            grun_byte_round(c, sums, row, rows, vectors, true, true);
        else
            grun_byte_round(c, sums, row, rows, vectors, false, true);
    }
}

#define DEFINE_TILES(wide, vectors, rows)                               \
    static void tiles_##wide##_##vectors##_##rows(job *j, size_t count) \
    {                                                                   \
        if ((vectors) <= MAX_VECTORS && (rows) <= TILE_ROWS(vectors) && \
            (GRUN_VDOT_MAY_BE_NATIVE || (wide)))                        \
            run_tiles(j, count, rows, vectors, wide);                   \
    }
#define LIST_TILES(wide, vectors, rows) \
    [wide][(vectors)-1][(rows)-1] = tiles_##wide##_##vectors##_##rows,
#define EACH_HEIGHT(X, wide, v) \
    X(wide, v, 1)               \
    X(wide, v, 2)               \
    X(wide, v, 3)               \
    X(wide, v, 4)               \
    X(wide, v, 5)               \
    X(wide, v, 6)               \
    X(wide, v, 7)               \
    X(wide, v, 8)
#define EACH_SHAPE(X, wide) \
    EACH_HEIGHT(X, wide, 1) EACH_HEIGHT(X, wide, 2) EACH_HEIGHT(X, wide, 3) EACH_HEIGHT(X, wide, 4)
#define EACH_TILE(X) EACH_SHAPE(X, 0) EACH_SHAPE(X, 1)

EACH_TILE(DEFINE_TILES)
static void (*const tiles[2][WIDEST][MAX_ROWS])(job *, size_t) = { EACH_TILE(LIST_TILES) };

static void multiply(const grun_byte_block *block)
{
    job j;
    j.block = block;
    j.done = 0;
    GRUN_SIMD(grun_byte_plan)(&j.columns, block, 0);
    if (!block->quads) {
        for (size_t r = 0; r < block->rows; r++)
            GRUN_SIMD(grun_byte_finish)(&j.columns, j.columns.starts, block->row + r, 1);
        return;
    }
    /* Tiles of nearly equal height, which between them fetch the next panel at an even pace. */
    size_t vectors = GRUN_CEIL_DIV(block->columns, GRUN_LANES);
    size_t count = GRUN_CEIL_DIV(block->rows, TILE_ROWS(vectors));
    size_t height = block->rows / count, taller = block->rows % count;
    size_t row_bytes = vectors * sizeof(grun_vu32);
    j.ahead = (uintptr_t)block->b + (1 + block->run_count * block->quads) * row_bytes;
    j.ahead_step_bytes = GRUN_MIN(GRUN_CEIL_DIV(row_bytes, count), CACHE_LINE);
    if (taller)
        tiles[block->wide][vectors - 1][height](&j, taller);
    tiles[block->wide][vectors - 1][height - 1](&j, count - taller);
}

static void sum_rows(const grun_byte_block *block, size_t depth, uint32_t *sums)
{
    const size_t run_bytes = depth << block->wide, tail = run_bytes % sizeof(grun_vu8);
    const uint32_t zeros = (uint32_t)(block->run_count * depth) * block->a_zero;
    for (size_t r = 0; r < block->rows; r++) {
        grun_vu32 sum = { 0 };
        for (size_t run = 0; run < block->run_count; run++) {
            const uint8_t *a = block->a + block->corners[r] + block->runs[run];
            for (const uint8_t *end = a + run_bytes - tail; a < end; a += sizeof(grun_vu8))
                sum += grun_vsum_bytes((grun_vu8)grun_vload_words(a));
            if (tail)
                sum += grun_vsum_bytes(grun_vload_few(a, tail));
        }
        sums[r] = grun_vsum_words(sum) - zeros;
    }
}

GRUN_INLINE void look_up_by(uint8_t *to, const uint8_t *from, size_t count,
                            const uint8_t *restrict table, bool native)
{
    size_t i = 0;
    for (; i + sizeof(grun_vu8) <= count; i += sizeof(grun_vu8))
        grun_vstore_words(
            to + i, (grun_vu32)grun_vlook_up(table, (grun_vu8)grun_vload_words(from + i), native));
    for (; i < count; i++)
        to[i] = table[from[i]];
}

static void look_up(uint8_t *to, const uint8_t *from, size_t count, const uint8_t *table)
{
    if (grun_vlook_up_is_native())
        look_up_by(to, from, count, table, true);
    else
        look_up_by(to, from, count, table, false);
}

const grun_byte_tiles GRUN_SIMD(grun_byte_code) = {
    GRUN_LANES,
    MAX_VECTORS,
    multiply,
    GRUN_SIMD(grun_byte_depthwise),
    GRUN_SIMD(grun_byte_finish_row),
    sum_rows,
    look_up,
};
