/* Packing bytes into panels. */
#include "kernels/nn/quantised/byte_panels.h"

#include <assert.h>
#include <string.h>

#include "kernels/nn/quantised/byte_tiles.h"
#include "kernels/pool.h"

static size_t set_columns(const grun_byte_panels *b)
{
    return b->outputs / b->sets;
}

grun_byte_panels grun_byte_panels_of(const grun_conv *conv, grun_dtype dtype, bool adjacent,
                                     bool symmetric)
{
    const grun_byte_tiles *code = grun_byte_code();
    grun_byte_panels b = {
        .taps = conv->taps,
        .line_taps = conv->geometry.x.taps,
        .group_inputs = conv->group_inputs,
        .group_outputs = conv->group_outputs,
        .outputs = conv->outputs,
        .flip = dtype == GRUN_U8 ? 0x80 : 0,
        .wide = !grun_isa_dots_bytes(),
        .set_groups = 1,
        .lanes = code->lanes,
    };
    b.depthwise = conv->groups > 1 && b.group_inputs == 1 && b.group_outputs == 1;
    while (symmetric && 2 * b.set_groups * b.group_outputs <= b.lanes &&
           conv->groups % (2 * b.set_groups) == 0)
        b.set_groups *= 2;
    b.set_groups = b.depthwise ? conv->groups : b.set_groups;
    b.sets = conv->groups / b.set_groups;
    assert(b.sets > 0);

    size_t merged_taps = adjacent && b.sets == 1 ? b.line_taps : 1;
    b.runs =
        b.depthwise ? GRUN_CEIL_DIV(b.taps / b.line_taps, 4) * b.line_taps : b.taps / merged_taps;
    b.depth = b.depthwise ? 4 : merged_taps * b.set_groups * b.group_inputs;
    size_t vectors = GRUN_CEIL_DIV(set_columns(&b), b.lanes);
    size_t panels = GRUN_CEIL_DIV(vectors, b.depthwise ? 4 : code->max_vectors);
    b.width = GRUN_CEIL_DIV(vectors, panels) * b.lanes;
    return b;
}

static size_t height(const grun_byte_panels *b)
{
    return 1 + b->runs * grun_byte_panels_quads(b);
}

static size_t set_words(const grun_byte_panels *b)
{
    return height(b) * GRUN_ROUND_UP(set_columns(b), b->lanes);
}

size_t grun_byte_panels_count(const grun_byte_panels *b)
{
    return b->sets * GRUN_CEIL_DIV(set_columns(b), b->width);
}

size_t grun_byte_panels_bytes(const grun_byte_panels *b)
{
    return b->sets * set_words(b) * sizeof(uint32_t);
}

grun_byte_panel grun_byte_panels_at(const grun_byte_panels *b, size_t index)
{
    size_t columns = set_columns(b), across = GRUN_CEIL_DIV(columns, b->width);
    size_t set = index / across, skipped = index % across * b->width;
    return (grun_byte_panel){ set, set * columns + skipped, GRUN_MIN(b->width, columns - skipped),
                              set * set_words(b) + skipped * height(b) };
}

/* Puts a row of the source into one byte of each word. */
static void pack_row(uint32_t *restrict words, uint32_t *restrict sums, const uint8_t *from,
                     size_t count, uint8_t flip, size_t byte)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t weight = (uint32_t)(int8_t)(from[i] ^ flip);
        words[i] |= (weight & UINT8_MAX) << 8 * byte;
        sums[i] += weight;
    }
}

typedef struct job {
    const grun_byte_panels *b;
    uint32_t *packed;
    const uint8_t *source;
} job;

static void pack_depthwise(const job *j, grun_byte_panel panel, uint32_t *sums, size_t stride)
{
    const grun_byte_panels *b = j->b;
    for (size_t tap = 0; tap < b->taps; tap++) {
        size_t line = tap / b->line_taps, run = line / 4 * b->line_taps + tap % b->line_taps;
        pack_row(sums + (1 + run) * stride, sums, j->source + tap * b->outputs + panel.column,
                 panel.columns, (uint8_t)b->flip, line % 4);
    }
}

static void pack_dense(const job *j, grun_byte_panel panel, uint32_t *sums, size_t stride)
{
    static const uint8_t bytes[2][4] = { { 0, 1, 2, 3 }, { 0, 2, 1, 3 } };
    const grun_byte_panels *b = j->b;
    /* A set of several groups is one panel, and its terms go through them in turn. */
    size_t columns = panel.columns / b->set_groups, quads = grun_byte_panels_quads(b);
    for (size_t run = 0, tap = 0; run < b->runs; run++) {
        for (size_t k = 0; k < b->depth; tap++) {
            const uint8_t *from = j->source + tap * b->group_inputs * b->outputs + panel.column;
            for (size_t first = 0; first < panel.columns; first += columns)
                for (size_t i = 0; i < b->group_inputs; i++, k++)
                    pack_row(sums + (1 + run * quads + k / 4) * stride + first, sums + first,
                             from + i * b->outputs + first, columns, (uint8_t)b->flip,
                             bytes[b->wide][k % 4]);
        }
    }
}

static void pack_panels(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const job *j = context;
    for (size_t i = begin; i < end; i++) {
        grun_byte_panel panel = grun_byte_panels_at(j->b, i);
        size_t stride = GRUN_ROUND_UP(panel.columns, j->b->lanes);
        uint32_t *sums = memset(j->packed + panel.start, 0, height(j->b) * stride * sizeof *sums);
        (j->b->depthwise ? pack_depthwise : pack_dense)(j, panel, sums, stride);
    }
}

void grun_byte_panels_pack(void *packed, const void *source, const void *layout)
{
    const grun_byte_panels *b = layout;
    grun_parallel_for(NULL, grun_byte_panels_count(b), grun_grain(height(b) * b->width),
                      pack_panels, &(job){ b, packed, source });
}
