/* The right operand of the GEMM core, and its packed form.
 *
 * A packed matrix is a series of panels. A panel holds every row of a few adjacent columns, as many
 * as a tile spans, so that a tile reads it from start to end. Only the last may be narrower, and
 * its rows are filled with zeros up to a whole vector. */
#pragma once

#include "kernels/nn/gemm/tiles.h"

typedef struct grun_panels {
    size_t count, rows, columns;
    /* Of the source, in which rows or columns are contiguous. Matrix i starts at i * step. */
    size_t step, row_stride, column_stride;
    /* From grun_panels_init(). */
    const grun_gemm_tiles *code;
    size_t width;
} grun_panels;

void grun_panels_init(grun_panels *panels);

/* The length of a row of the panel that starts at `column`. */
static inline size_t grun_panels_stride(const grun_panels *panels, size_t column)
{
    size_t lanes = panels->code->lanes;
    return GRUN_MIN(panels->width, (panels->columns - column + lanes - 1) & -lanes);
}

/* How many panels from `column` on a lone row takes at once, of the `most` that it may. */
static inline size_t grun_panels_for_a_row(const grun_panels *panels, size_t column, size_t most)
{
    size_t count = panels->code->row_panels;
    bool are_widest = panels->width == panels->code->max_vectors * panels->code->lanes;
    return are_widest && count <= most && column + count * panels->width <= panels->columns ? count
                                                                                            : 1;
}

/* The floats in one packed matrix, and the bytes in all of them. */
size_t grun_panels_floats(const grun_panels *panels);
size_t grun_panels_bytes(const grun_panels *panels);

/* Packs rows [row, row + rows) of the panel of `matrix` that starts at `column`. */
void grun_panels_pack_block(const grun_panels *panels, float *to, const float *matrix,
                            size_t column, size_t row, size_t rows);

/* Packs every matrix, on the pool. A grun_packer whose layout is a grun_panels. */
void grun_panels_pack(void *packed, const void *source, const void *layout);

/* Gives input 1 in packed form if it is a constant, and otherwise NULL. */
GRUN_MUST_CHECK grun_status grun_panels_prepare(grun_prepare *op, const grun_panels *panels,
                                                const float **out, grun_error *err);

/* `prepared` must come from grun_panels_prepare(), which puts the verdict after the panels. */
bool grun_panels_are_finite(const grun_panels *panels, const float *prepared);

/* to[i][j] = from[j][i], for i < rows and j < columns. */
void grun_transpose_floats(float *to, size_t to_stride, const float *from, size_t from_stride,
                           size_t rows, size_t columns);
