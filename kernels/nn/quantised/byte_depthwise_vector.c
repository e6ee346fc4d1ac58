/* Depthwise products of bytes. For a strip of results along a line, the lines of the image that
 * they read are gathered in fours, with their padding, so that each channel of a pixel is a quad.
 * One step then takes four taps, and each quad serves every tap along the line. */
#include "kernels/nn/quantised/byte_epilogue_vector.h"

#define WIDTH (WIDEST * GRUN_LANES)
#define TILE_PIXELS ((size_t)GRUN_REGISTERS / 8)

typedef struct job {
    grun_byte_columns columns;
    const grun_byte_block *block;
    const grun_geometry *g;
    size_t line_bytes;  /* from the panel's first channel to the end of a line */
    size_t lines, taps; /* of the filter, and along each of those */
    grun_vu8 blank;     /* a line of padding, as the source would have it */

    /* The strip, and the steps between its quads in words. */
    size_t row, pixels;
    size_t pixel_step, tap_step, lines_step;
} job;

/* ---- Gathering */

/* Four lines of the source at the panel's first channel. NULL is padding. */
typedef const uint8_t *four_lines[4];

GRUN_INLINE void store_quads(uint32_t *to, grun_vu8 bytes[4], bool flips)
{
    grun_vu32 quads[4];
    GRUN_UNROLLED (k, 4)
        bytes[k] ^= (uint8_t)(flips ? 0x80 : 0);
    grun_vinterleave(quads, bytes);
    GRUN_UNROLLED (v, 4)
        grun_vstore_words(to + v * GRUN_LANES, quads[v]);
}

/* Makes WIDTH quads `count` times, from `at` on. */
GRUN_INLINE void interleave(const job *j, uint32_t *to, const four_lines lines, size_t at,
                            size_t step, size_t count, bool flips)
{
    const size_t line_bytes = j->line_bytes;
    const uint8_t *from[4];
    size_t steps[4];
    grun_vu8 bytes[4];
    GRUN_UNROLLED (k, 4) {
        from[k] = lines[k] ? lines[k] + at : (const uint8_t *)&j->blank;
        steps[k] = lines[k] ? step : 0;
    }
    for (size_t end = at + count * step; at < end; at += step, to += WIDTH) {
        if (__builtin_expect(at + WIDTH <= line_bytes, 1))
            GRUN_UNROLLED (k, 4)
                bytes[k] = (grun_vu8)grun_vload_words(from[k]);
        else
            GRUN_UNROLLED (k, 4)
                bytes[k] = grun_vload_few(from[k], line_bytes - at);
        store_quads(to, bytes, flips);
        GRUN_UNROLLED (k, 4)
            from[k] += steps[k];
    }
}

static void pad(const job *j, uint32_t *to, size_t words)
{
    for (size_t i = 0; i < words; i += GRUN_LANES)
        grun_vstore_words(to + i, j->block->a_zero * 0x01010101 + (grun_vu32){ 0 });
}

/* Gathers `count` pixels, `step` apart, into `words` each. It may write WIDTH words beyond. */
static void gather_pixels(const job *j, uint32_t *to, const four_lines lines, int64_t first,
                          int64_t step, size_t count, size_t words)
{
    grun_span inside = grun_axis_clip(&j->g->x, first, step, (int64_t)count);
    size_t begin = (size_t)inside.begin, end = (size_t)inside.end, channels = j->g->channels;
    pad(j, to, begin * words);
    if (begin < end) {
        size_t at = (size_t)(first + inside.begin * step) * channels;
        size_t times = GRUN_CEIL_DIV((end - begin) * words, WIDTH);
        size_t step_bytes = words < WIDTH || times == 1 ? WIDTH : (size_t)step * channels;
        if (j->block->image->flip)
            interleave(j, to + begin * words, lines, at, step_bytes, times, true);
        else
            interleave(j, to + begin * words, lines, at, step_bytes, times, false);
    }
    pad(j, to + end * words, (count - end) * words);
}

static void gather_strip(job *j, const grun_pixel *at)
{
    const grun_geometry *g = j->g;
    const int64_t first = grun_axis_input(&g->x, at->x, 0), taps = g->x.taps;
    size_t span =
        (size_t)(grun_axis_input(&g->x, at->x + (int64_t)j->pixels - 1, taps - 1) - first + 1);
    /* Windows that skip much get pixels of their own for each tap. Narrow pixels lie end to end. */
    bool skips = span > j->pixels * taps;
    size_t words = !skips && 2 * g->channels <= WIDTH ? g->channels : WIDTH;
    j->pixel_step = words * (skips ? 1 : g->x.stride);
    j->tap_step = words * (skips ? j->pixels : (size_t)g->x.dilation);
    j->lines_step = words * (skips ? j->pixels * taps : span);

    uint32_t *to = j->block->gathered;
    for (int64_t z = 0, y = 0; z < g->z.taps; to += j->lines_step) {
        four_lines lines = { 0 };
        for (size_t k = 0; k < 4 && z < g->z.taps; k++) {
            int64_t line = grun_geometry_line(g, at, z, y);
            lines[k] = line < 0 || !g->x.inputs ? NULL : j->block->a + line + j->block->column;
            if (++y == g->y.taps)
                y = 0, z++;
        }
        if (!skips)
            gather_pixels(j, to, lines, first, 1, span, words);
        for (int64_t tap = 0; skips && tap < taps; tap++)
            gather_pixels(j, to + tap * j->tap_step, lines, first + tap * g->x.dilation,
                          g->x.stride, j->pixels, words);
    }
}

/* ---- Summing */

GRUN_INLINE void add_run(grun_vu32 *sums, const uint32_t *a, size_t pixel_step,
                         const grun_vu32 *weights, size_t rows, size_t vectors, bool native)
{
    GRUN_UNROLLED (r, rows) {
        const uint32_t *quads = a + r * pixel_step;
        __asm__("" : "+r"(quads)); /* or each load would have an index register */
        GRUN_UNROLLED (v, vectors)
            sums[r * vectors + v] =
                grun_vdot(sums[r * vectors + v], grun_vload_words(quads + v * GRUN_LANES),
                          weights[v], native);
    }
}

/* Adds the products with the filter, or with one that has B's zeros for weights. */
GRUN_INLINE void add_taps(const job *j, grun_vu32 *sums, const uint32_t *a, size_t rows,
                          size_t vectors, bool native, bool of_zeros)
{
    const uint32_t *b = j->block->b;
    size_t line = 0;
    do {
        const uint32_t ones = 0x01010101 >> 8 * (4 - GRUN_MIN(j->lines - line, 4));
        size_t tap = 0;
        do {
            grun_vu32 weights[WIDEST];
            b += vectors * GRUN_LANES;
            GRUN_UNROLLED (v, vectors)
                weights[v] = of_zeros ? (j->columns.zeros[v] & UINT8_MAX) * ones
                                      : grun_vload_words(b + v * GRUN_LANES);
            add_run(sums, a + tap * j->tap_step, j->pixel_step, weights, rows, vectors, native);
        } while (++tap < j->taps);
        a += j->lines_step;
    } while ((line += 4) < j->lines);
    GRUN_EACH_SUM (r, v)
        sums[r * vectors + v] = grun_vsettled(sums[r * vectors + v]);
}

FOR_EACH_SHAPE void sum_tile(const job *j, size_t x, size_t rows, size_t vectors, bool native)
{
    const grun_byte_columns *c = &j->columns;
    const uint32_t *quads = j->block->gathered + x * j->pixel_step;
    grun_vu32 sums[TILE_PIXELS * WIDEST], spilled[TILE_PIXELS * WIDEST];
    GRUN_EACH_SUM (r, v)
        sums[r * vectors + v] = c->starts[v];
    if (j->block->b_zeros) {
        grun_vu32 excess[TILE_PIXELS * WIDEST] = { 0 };
        add_taps(j, excess, quads, rows, vectors, native, true);
        GRUN_EACH_SUM (r, v)
            sums[r * vectors + v] -= excess[r * vectors + v];
    }
    add_taps(j, sums, quads, rows, vectors, native, false);
    if (c->tame && !c->target.residual) {
        grun_byte_round(c, sums, j->row + x, rows, vectors, false, true);
        return;
    }
    GRUN_EACH_SUM (r, v)
        spilled[r * WIDEST + v] = sums[r * vectors + v];
    GRUN_SIMD(grun_byte_finish)(c, spilled, j->row + x, rows);
}

#define DEFINE_SUM(wide, vectors)                              \
    static void sum_##wide##_##vectors(const job *j)           \
    {                                                          \
        size_t x = 0;                                          \
        for (; x + TILE_PIXELS <= j->pixels; x += TILE_PIXELS) \
            sum_tile(j, x, TILE_PIXELS, vectors, !(wide));     \
        for (; x < j->pixels; x++)                             \
            sum_tile(j, x, 1, vectors, !(wide));               \
    }
#define LIST_SUM(wide, vectors) [wide][(vectors)-1] = sum_##wide##_##vectors,
#define EACH_WIDTH(X, wide) \
    X(wide, 1)              \
    X(wide, 2)              \
    X(wide, 3)              \
    X(wide, 4)
#define EACH_SUM(X) EACH_WIDTH(X, 0) EACH_WIDTH(X, 1)

EACH_SUM(DEFINE_SUM)
static void (*const sum_strip[2][WIDEST])(const job *) = { EACH_SUM(LIST_SUM) };

void GRUN_SIMD(grun_byte_depthwise)(const grun_byte_block *block)
{
    const grun_geometry *g = &block->image->source;
    job j;
    j.block = block;
    j.g = g;
    j.lines = (size_t)(g->z.taps * g->y.taps);
    j.line_bytes = (size_t)g->x.inputs * g->channels - block->column;
    j.taps = (size_t)g->x.taps;
    j.blank = (grun_vu8){ 0 } + (uint8_t)(block->a_zero ^ block->image->flip);
    GRUN_SIMD(grun_byte_plan)(&j.columns, block, grun_geometry_taps(g));

    const size_t end = block->row + block->rows, most = grun_byte_strip_pixels(block->run_count);
    grun_pixel at = grun_geometry_output(g, block->row);
    for (j.row = block->row; j.row < end; j.row += j.pixels) {
        j.pixels = GRUN_MIN(GRUN_MIN(end - j.row, most), (size_t)(g->x.outputs - at.x));
        gather_strip(&j, &at);
        sum_strip[block->wide][(block->columns - 1) / GRUN_LANES](&j);
        grun_geometry_advance(g, &at, (int64_t)j.pixels);
    }
}
