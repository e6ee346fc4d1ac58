/* Joining strings, element by element. The arena that takes the new bytes allows only one thread.
 */
#include <string.h>

#include "kernels/math/elementwise.h"
#include "kernels/math/tiling.h"

/* The strings of one operand for a tile. */
typedef struct operand {
    grun_string items[GRUN_SHORTEST_TILE + GRUN_EXPAND_SLACK_BYTES / sizeof(grun_string)];
} operand;

static grun_status join(grun_string a, grun_string b, grun_arena *text, grun_string *out,
                        grun_error *err)
{
    if (!a.size || !b.size) {
        *out = a.size ? a : b;
        return GRUN_OK;
    }
    char *bytes = grun_arena_alloc(text, 1, a.size + b.size);
    if (!bytes)
        return grun_no_memory(err, "a string");
    memcpy(mempcpy(bytes, a.data, a.size), b.data, b.size);
    *out = (grun_string){ bytes, a.size + b.size };
    return GRUN_OK;
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    const grun_tiling *tiling = args->params;
    operand *sides = args->scratch;
    for (size_t number = 0; number < tiling->tiles; number++) {
        GRUN_TRY(grun_stop_check(args->stop, err));
        grun_tile tile;
        grun_tile_seek(tiling, number, &tile);
        for (int k = 0; k < 2; k++) {
            const grun_tiled_input *input = &tiling->inputs[k];
            grun_tile_expanders()->expand(tiling, &tile, input,
                                          grun_tile_start(tiling, &tile, input, args->in[k]),
                                          (char *)sides[k].items);
        }
        grun_string *to = (grun_string *)args->out[0] + tile.first;
        for (size_t i = 0; i < tile.count; i++)
            GRUN_TRY(join(sides[0].items[i], sides[1].items[i], args->text, &to[i], err));
    }
    return GRUN_OK;
}

static grun_status infer(grun_infer *op, grun_error *err)
{
    for (int k = 0; k < 2; k++)
        GRUN_TRY(grun_fact_expect_dtype(&op->in[k], "each operand", GRUN_STRING, err));
    op->out[0].dtype = GRUN_STRING;
    return grun_shape_broadcast(&op->in[0].shape, &op->in[1].shape, &op->out[0].shape, err);
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    grun_tiling *tiling = GRUN_PARAMS(op, grun_tiling);
    if (!tiling)
        return grun_no_memory(err, "a plan");
    GRUN_TRY(grun_tiling_init(tiling, &op->out[0].shape, op->in, op->inputs, op->arena, err));
    grun_tiling_fit(tiling, GRUN_SHORTEST_TILE);
    op->scratch_bytes = 2 * sizeof(operand);
    op->kernel = kernel;
    return GRUN_OK;
}

const grun_op grun_op_join_strings = {
    .name = "JoinStrings",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .infer = infer,
    .prepare = prepare,
};
