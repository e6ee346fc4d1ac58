/* Dense layers, embeddings and encodings, masking, and layers that only move elements. */
#include "kernels/math/reduce.h"
#include "kernels/sparse/sparse.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/compile/match.h"
#include "server/dialects/layers/layer.h"

static grun_value *identity(grun_layer_call *layer)
{
    return layer->in[0];
}

static grun_value *dense(grun_layer_call *layer)
{
    grun_value *x = layer->in[0];
    int64_t units = grun_layer_size(layer, "units");
    grun_value *kernel =
        grun_layer_weight(layer, "kernel", GRUN_SHAPE(grun_layer_dim(x, -1), units));
    x = grun_ir_matmul(layer->ir, x, kernel);
    return grun_layer_activate(layer, grun_layer_add_bias(layer, x, units));
}

static grun_value *look_up(grun_ir *ir, grun_value *table, grun_value *ids)
{
    ids = grun_dtype_is_integer(ids->fact.dtype) ? ids : grun_ir_cast(ir, ids, GRUN_I32);
    return grun_ir_gather(ir, table, ids, 0);
}

static grun_value *embedding(grun_layer_call *layer)
{
    grun_shape shape =
        GRUN_SHAPE(grun_layer_size(layer, "input_dim"), grun_layer_size(layer, "output_dim"));
    return look_up(layer->ir, grun_layer_weight(layer, "embeddings", shape), layer->in[0]);
}

static grun_value *embedding_mask(grun_layer_call *layer)
{
    if (!grun_layer_bool(layer, "mask_zero", false))
        return NULL;
    grun_value *ids = layer->in[0];
    return GRUN_EMIT(layer->ir, not_equal, ids, grun_ir_like(layer->ir, ids, 0));
}

static grun_value *masking_mask(grun_layer_call *layer)
{
    grun_ir *ir = layer->ir;
    grun_value *blank = grun_layer_float(layer, grun_layer_number(layer, "mask_value", 0));
    return GRUN_EMIT_WITH(ir, reduce_max, &(grun_reduce_attrs){ 0 },
                          GRUN_EMIT(ir, not_equal, layer->in[0], blank), grun_ir_int(ir, -1));
}

static grun_value *masking(grun_layer_call *layer)
{
    grun_ir *ir = layer->ir;
    grun_value *kept = GRUN_EMIT(ir, expand_dims, masking_mask(layer), grun_ir_int(ir, -1));
    return GRUN_EMIT(ir, mul, layer->in[0], grun_ir_cast(ir, kept, GRUN_F32));
}

static grun_value *encode_categories(grun_layer_call *layer)
{
    enum {
        MULTI_HOT,
        COUNT,
        ONE_HOT
    };
    grun_ir *ir = layer->ir;
    int mode = grun_layer_choice(layer, "output_mode", "multi_hot count one_hot");
    grun_value *depth = GRUN_INTS(ir, grun_layer_size(layer, "num_tokens"));
    grun_value *zero = grun_ir_int(ir, 0), *ids = layer->in[0];
    if (mode == ONE_HOT && grun_layer_dim(ids, -1) != 1)
        ids = GRUN_EMIT(ir, expand_dims, ids, grun_ir_int(ir, -1));
    int rank = grun_rank_of(ids);
    if (rank > 2)
        return grun_layer_invalid(layer, "the output would have rank %d, but may have at most 2",
                                  rank);
    /* Looking each id up among the tokens refuses a bad one. */
    grun_value *tokens = GRUN_EMIT(ir, range, zero, grun_ir_only(ir, depth), grun_ir_int(ir, 1));
    grun_value *shape =
        GRUN_EMIT(ir, concat, zero, grun_ir_dims_between(ir, ids, 0, rank - 1), depth);
    grun_value *unweighted = grun_ir_cast(ir, grun_ir_ints(ir, NULL, 0), GRUN_F32);
    return GRUN_EMIT_WITH(ir, bincount, &(grun_bincount_attrs){ mode != COUNT },
                          look_up(ir, tokens, ids), shape, unweighted);
}

static grun_value *rescale(grun_layer_call *layer)
{
    grun_value *x = grun_ir_scaled(layer->ir, layer->in[0], grun_layer_number(layer, "scale", 1));
    return grun_ir_plus(layer->ir, x, grun_layer_number(layer, "offset", 0));
}

/* Gives each item of the batch a new shape, of which one size may be free. */
static grun_value *reshape_items(grun_ir *ir, grun_value *x, grun_shape shape)
{
    return GRUN_EMIT(
        ir, reshape, x,
        GRUN_JOIN(ir, grun_ir_dims_between(ir, x, 0, 1), grun_ir_ints(ir, shape.dims, shape.rank)));
}

static grun_value *flatten(grun_layer_call *layer)
{
    grun_value *x = layer->in[0];
    if (grun_rank_of(x) > 2 && grun_layer_channels_first(layer))
        x = grun_layer_move_axis(layer->ir, x, 1, -1);
    int64_t count = grun_shape_span(&x->fact.shape, 1, grun_rank_of(x));
    return reshape_items(layer->ir, x, GRUN_SHAPE(count));
}

/* A member that lists a number for each axis but the batch. */
static grun_shape read_list(grun_layer_call *layer, const char *key)
{
    grun_shape list = { 0 };
    grun_error *err = &layer->ir->error;
    if (layer->ir->status == GRUN_OK &&
        grun_layers_shape(grun_layers_member(layer->config, key), &list, err) != GRUN_OK)
        layer->ir->status = grun_error_prefix(err, "\"%s\"", key);
    return list;
}

static grun_value *reshape(grun_layer_call *layer)
{
    return reshape_items(layer->ir, layer->in[0], read_list(layer, "target_shape"));
}

static grun_value *permute(grun_layer_call *layer)
{
    grun_ir *ir = layer->ir;
    grun_shape order = read_list(layer, "dims");
    return GRUN_EMIT(ir, transpose, layer->in[0],
                     GRUN_JOIN(ir, GRUN_INTS(ir, 0), grun_ir_ints(ir, order.dims, order.rank)));
}

static grun_value *repeat(grun_layer_call *layer)
{
    grun_ir *ir = layer->ir;
    grun_value *once = GRUN_EMIT(ir, expand_dims, layer->in[0], grun_ir_int(ir, 1));
    return GRUN_EMIT(ir, tile, once, GRUN_INTS(ir, 1, grun_layer_size(layer, "n"), 1));
}

#define ONLY_IN_TRAINING identity, GRUN_LAYER_KEEPS_TYPE | GRUN_LAYER_KEEPS_MASK

const grun_layer_class grun_layer_core_classes[] = {
    { "Dense", dense, GRUN_LAYER_KEEPS_MASK },
    { "Embedding", embedding, GRUN_LAYER_KEEPS_TYPE, .mask = embedding_mask },
    { "Masking", masking, .mask = masking_mask },
    { "CategoryEncoding", encode_categories, GRUN_LAYER_KEEPS_TYPE },
    { "Rescaling", rescale },

    { "Flatten", flatten, GRUN_LAYER_KEEPS_TYPE },
    { "Permute", permute, GRUN_LAYER_KEEPS_TYPE },
    { "RepeatVector", repeat, GRUN_LAYER_KEEPS_TYPE, 2 },
    { "Reshape", reshape, GRUN_LAYER_KEEPS_TYPE },

    { "AlphaDropout", ONLY_IN_TRAINING },
    { "Dropout", ONLY_IN_TRAINING },
    { "GaussianDropout", ONLY_IN_TRAINING },
    { "GaussianNoise", ONLY_IN_TRAINING },
    { "RandomWidth", ONLY_IN_TRAINING },
    { "SpatialDropout1D", ONLY_IN_TRAINING },
    { 0 },
};
