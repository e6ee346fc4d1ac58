/* The right operand of a product of bytes, and its packed form: signed, in panels of a few columns.
 *
 * A row of a panel is whole vectors of words. The first holds the sum of each column, and each of
 * the others a quad. A depthwise filter's quads go down four lines, and a run is one quad. What
 * lies past an edge is zeros. */
#pragma once

#include "kernels/nn/conv/conv.h"

typedef struct grun_byte_panels {
    /* Of the source, as in grun_conv. */
    size_t taps, line_taps, group_inputs, group_outputs, outputs;
    size_t flip; /* makes a byte of it signed */

    /* The CPU multiplies pairs of int16, not quads of bytes. Unless the product is depthwise, A
     * then has two bytes for each term, and a quad's first pair is in its even bytes. */
    size_t wide;
    size_t depthwise;
    size_t sets, set_groups; /* narrow groups share a product, whose other terms are zeros */
    size_t runs, depth;      /* the terms of a sum lie in A as so many stretches of so many bytes */
    size_t lanes, width;
} grun_byte_panels;

/* `adjacent` says that the taps along x are neighbours, and `symmetric` that B's zeros are 0. */
grun_byte_panels grun_byte_panels_of(const grun_conv *conv, grun_dtype dtype, bool adjacent,
                                     bool symmetric);

static inline size_t grun_byte_panels_quads(const grun_byte_panels *b)
{
    return GRUN_CEIL_DIV(b->depth, 4);
}

size_t grun_byte_panels_count(const grun_byte_panels *b);
size_t grun_byte_panels_bytes(const grun_byte_panels *b);

typedef struct grun_byte_panel {
    size_t set, column, columns;
    size_t start; /* its first word */
} grun_byte_panel;

grun_byte_panel grun_byte_panels_at(const grun_byte_panels *b, size_t index);

/* Packs on the pool. A grun_packer whose layout is a grun_byte_panels. */
void grun_byte_panels_pack(void *packed, const void *source, const void *layout);
