/* Merging the dimensions of a broadcast. */
#include "kernels/math/tiling.h"

#include "common/arena.h"

#define SHORTEST_ROW ((size_t)128)

/* Bit d: the input has one element along dimension d of the result. */
static unsigned single_dims(const grun_shape *input, const grun_shape *result)
{
    int missing = result->rank - input->rank;
    unsigned single = (1U << missing) - 1;
    for (int d = 0; d < input->rank; d++)
        single |= (unsigned)(input->dims[d] == 1) << (missing + d);
    return single;
}

static bool treated_alike(const grun_shape *result, const grun_fact *in, int inputs, int a, int b)
{
    for (int i = 0; i < inputs; i++) {
        unsigned single = single_dims(&in[i].shape, result);
        if ((single >> a & 1) != (single >> b & 1))
            return false;
    }
    return true;
}

/* `origins` receives, for each merged dimension, one of the result's that is part of it. */
static void merge_dims(grun_tiling *tiling, const grun_shape *result, const grun_fact *in,
                       int inputs, int *origins)
{
    int rank = 0;
    for (int d = 0; d < result->rank; d++) {
        if (result->dims[d] == 1)
            continue;
        if (rank == 0 || !treated_alike(result, in, inputs, origins[rank - 1], d)) {
            origins[rank] = d;
            tiling->dims[rank++] = 1;
        }
        tiling->dims[rank - 1] *= (size_t)result->dims[d];
    }
    if (rank == 0) {
        origins[0] = GRUN_MAX_RANK; /* which no input repeats along */
        tiling->dims[rank++] = 1;
    }
    tiling->rank = rank;
}

static grun_tiled_input describe(const grun_tiling *tiling, grun_dtype dtype, unsigned single,
                                 const int *origins, size_t *spans)
{
    grun_tiled_input input = { spans, 0, (uint16_t)grun_dtype_bytes(dtype) };
    size_t span = 1;
    for (int d = tiling->rank - 1; d >= 0; d--) {
        spans[d] = span;
        if (single >> origins[d] & 1)
            input.broadcast |= 1U << d;
        else
            span *= tiling->dims[d];
    }
    unsigned within = input.broadcast >> tiling->split;
    if (within == (1U << (tiling->rank - tiling->split)) - 1)
        input.spread = GRUN_SPREAD_SCALAR;
    else if (within)
        input.spread = GRUN_SPREAD_MIXED;
    return input;
}

/* Whether some input repeats along one merged dimension, and not along another. */
static bool has_column(const grun_shape *result, const grun_fact *in, int inputs, int along,
                       int across)
{
    for (int i = 0; i < inputs; i++) {
        unsigned single = single_dims(&in[i].shape, result);
        if (single >> along & 1 && !(single >> across & 1))
            return true;
    }
    return false;
}

grun_status grun_tiling_init(grun_tiling *tiling, const grun_shape *result, const grun_fact *in,
                             int inputs, grun_arena *arena, grun_error *err)
{
    int origins[GRUN_MAX_RANK];
    *tiling = (grun_tiling){ 0 };
    merge_dims(tiling, result, in, inputs, origins);
    size_t span = 1;
    for (int d = tiling->rank - 1; d >= 0; d--) {
        tiling->spans[d] = span;
        if (span < GRUN_SHORTEST_TILE)
            tiling->split = d;
        span *= tiling->dims[d];
    }
    int last = tiling->rank - 1;
    if (last && tiling->dims[last] >= SHORTEST_ROW &&
        has_column(result, in, inputs, origins[last], origins[last - 1]))
        tiling->split = last;

    grun_tiled_input *described = GRUN_ARENA_NEW(arena, grun_tiled_input, (size_t)inputs);
    size_t *spans = GRUN_ARENA_NEW(arena, size_t, (size_t)inputs * tiling->rank);
    if (!described || !spans)
        return grun_no_memory(err, "the layout of a broadcast");
    for (int i = 0; i < inputs; i++, spans += tiling->rank)
        described[i] =
            describe(tiling, in[i].dtype, single_dims(&in[i].shape, result), origins, spans);
    tiling->inputs = described;
    return GRUN_OK;
}

size_t grun_tiling_fit(grun_tiling *tiling, size_t capacity)
{
    size_t length = tiling->dims[tiling->split], row = tiling->spans[tiling->split];
    tiling->rows = GRUN_MIN(length, capacity / row);
    /* A multiple of 16 rows is whole vectors, and keeps every tile of a line as well aligned. */
    if (tiling->rows < length && tiling->rows > 16)
        tiling->rows -= tiling->rows % 16;
    tiling->tiles = GRUN_CEIL_DIV(length, tiling->rows);
    for (int d = 0; d < tiling->split; d++)
        tiling->tiles *= tiling->dims[d];
    return tiling->rows * row;
}
