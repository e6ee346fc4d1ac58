/* Walking the result of a broadcast in tiles, within which every input can be made contiguous.
 *
 * Neighbouring dimensions that every input treats alike are merged. A tile is then a few rows: some
 * consecutive indices of the `split` dimension, with the whole of each dimension after it. */
#pragma once

#include "kernels/fact.h"
#include "kernels/simd/isa.h"

/* A tile holds at least this many elements, unless the result is smaller or a dimension ends. It
 * may also be a shorter row, if some input then has only one element in it. */
#define GRUN_SHORTEST_TILE ((size_t)512)

/* How an input's elements lie within any one tile. */
typedef enum grun_spread {
    GRUN_SPREAD_DENSE,
    GRUN_SPREAD_SCALAR,
    GRUN_SPREAD_MIXED,
} grun_spread;

typedef struct grun_tiled_input {
    const size_t *spans; /* its own elements in the dimensions after each */
    uint16_t broadcast;  /* bit d: it repeats along dimension d */
    uint16_t element_bytes;
    grun_spread spread;
} grun_tiled_input;

typedef struct grun_tiling {
    int rank, split;
    size_t rows, tiles;
    const grun_tiled_input *inputs;
    size_t dims[GRUN_MAX_RANK];
    size_t spans[GRUN_MAX_RANK]; /* the elements in the dimensions after each */
} grun_tiling;

/* Lays out a result, which has elements. The tiles have no size until grun_tiling_fit(). */
GRUN_MUST_CHECK grun_status grun_tiling_init(grun_tiling *tiling, const grun_shape *result,
                                             const grun_fact *in, int inputs, grun_arena *arena,
                                             grun_error *err);

/* Makes tiles as large as fits in `capacity` >= GRUN_SHORTEST_TILE elements, and gives their size.
 */
size_t grun_tiling_fit(grun_tiling *tiling, size_t capacity);

typedef struct grun_tile {
    size_t first, count; /* elements of the result */
    size_t rows;
    size_t index[GRUN_MAX_RANK]; /* of the first element, up to the split dimension */
} grun_tile;

static inline void grun_tile_measure_(const grun_tiling *tiling, grun_tile *tile)
{
    int split = tiling->split;
    tile->rows = GRUN_MIN(tiling->rows, tiling->dims[split] - tile->index[split]);
    tile->count = tile->rows * tiling->spans[split];
}

static inline void grun_tile_seek(const grun_tiling *tiling, size_t number, grun_tile *tile)
{
    tile->first = 0;
    for (int d = tiling->split; d >= 0; d--) {
        tile->index[d] = 0;
        if (number == 0)
            continue; /* spares a small op the divisions */
        size_t step = d == tiling->split ? tiling->rows : 1;
        size_t steps = GRUN_CEIL_DIV(tiling->dims[d], step);
        tile->index[d] = number % steps * step;
        tile->first += tile->index[d] * tiling->spans[d];
        number /= steps;
    }
    grun_tile_measure_(tiling, tile);
}

/* There must be a next tile. */
static inline void grun_tile_next(const grun_tiling *tiling, grun_tile *tile)
{
    tile->first += tile->count;
    tile->index[tiling->split] += tile->rows;
    for (int d = tiling->split; tile->index[d] == tiling->dims[d]; d--) {
        tile->index[d] = 0;
        tile->index[d - 1]++;
    }
    grun_tile_measure_(tiling, tile);
}

/* The element of an input that goes with the tile's first. */
static inline char *grun_tile_start(const grun_tiling *tiling, const grun_tile *tile,
                                    const grun_tiled_input *input, void *data)
{
    size_t offset = 0;
    for (int d = 0; d <= tiling->split; d++)
        if (!(input->broadcast >> d & 1))
            offset += tile->index[d] * input->spans[d];
    return (char *)data + offset * input->element_bytes;
}

/* Writes out an input's elements for a tile, repeats included. The copy serves every tile that has
 * the same `start`. `to` needs room for the largest tile, and GRUN_EXPAND_SLACK_BYTES more. */
#define GRUN_EXPAND_SLACK_BYTES ((size_t)64)
typedef struct grun_tile_expander {
    void (*expand)(const grun_tiling *tiling, const grun_tile *tile, const grun_tiled_input *input,
                   const char *start, char *to);
} grun_tile_expander;
GRUN_SIMD_DECLARE(grun_tile_expander, grun_tile_expanders)
