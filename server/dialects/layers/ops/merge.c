/* Layers that make one tensor of several. */
#include "kernels/math/reduce.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/compile/match.h"
#include "server/dialects/layers/layer.h"

/* Inputs of different types all become float32. */
static void unify_types(grun_layer_call *layer)
{
    bool differ = false;
    for (int i = 1; i < layer->inputs; i++)
        differ |= layer->in[i]->fact.dtype != layer->in[0]->fact.dtype;
    for (int i = 0; differ && i < layer->inputs; i++)
        layer->in[i] = grun_ir_cast(layer->ir, layer->in[i], GRUN_F32);
}

/* Combines those that are there. One of a lower rank gains axes after its batch. */
static grun_value *fold(grun_ir *ir, const grun_op *op, grun_value *const *values, int count)
{
    int rank = 0;
    for (int i = 0; i < count; i++)
        rank = values[i] ? GRUN_MAX(rank, grun_rank_of(values[i])) : rank;
    grun_value *result = NULL;
    for (int i = 0; i < count; i++) {
        grun_value *x = values[i];
        if (!x)
            continue;
        for (int k = grun_rank_of(x); k < rank; k++)
            x = GRUN_EMIT(ir, expand_dims, x, grun_ir_int(ir, 1));
        result = result ? GRUN_EMIT_OP(ir, op, NULL, 0, result, x) : x;
    }
    return result;
}

static grun_value *combine(grun_layer_call *layer)
{
    unify_types(layer);
    return fold(layer->ir, layer->row->core, layer->in, layer->inputs);
}

static grun_value *average(grun_layer_call *layer)
{
    return grun_ir_scaled(layer->ir, combine(layer), 1.0 / layer->inputs);
}

static grun_value *combine_masks(grun_layer_call *layer)
{
    return fold(layer->ir, &grun_op_bit_and, layer->masks, layer->inputs);
}

static int64_t joining_axis(grun_layer_call *layer)
{
    int64_t axes[GRUN_MAX_RANK];
    grun_layer_axes(layer, "axis", -1, grun_rank_of(layer->in[0]), axes);
    return axes[0];
}

static grun_value *concatenate(grun_layer_call *layer)
{
    unify_types(layer);
    return grun_ir_concat(layer->ir, joining_axis(layer), layer->in, layer->inputs);
}

static grun_value *concatenate_masks(grun_layer_call *layer)
{
    grun_ir *ir = layer->ir;
    int last = grun_rank_of(layer->in[0]) - 1;
    bool any = false;
    for (int i = 0; i < layer->inputs; i++)
        any |= layer->masks[i] != NULL;
    if (!any || joining_axis(layer) == last)
        return combine_masks(layer);
    for (int i = 0; i < layer->inputs; i++)
        if (!layer->masks[i])
            layer->masks[i] = GRUN_EMIT(ir, broadcast, grun_ir_scalar(ir, GRUN_BOOL, 1),
                                        grun_ir_dims_between(ir, layer->in[i], 0, last));
    return grun_ir_concat(ir, joining_axis(layer), layer->masks, layer->inputs);
}

static grun_value *unit_length(grun_ir *ir, grun_value *x, int64_t axis)
{
    grun_value *squares = GRUN_EMIT_WITH(ir, reduce_sum, &(grun_reduce_attrs){ true },
                                         GRUN_EMIT(ir, mul, x, x), grun_ir_int(ir, axis));
    squares = GRUN_EMIT(ir, max, squares, grun_ir_like(ir, x, 1e-7));
    return GRUN_EMIT(ir, div, x, GRUN_EMIT(ir, sqrt, squares));
}

static grun_value *dot(grun_layer_call *layer)
{
    grun_ir *ir = layer->ir;
    if (layer->inputs != 2)
        return grun_layer_invalid(layer, "has %d inputs, but takes two", layer->inputs);
    grun_value *matrices[2];
    int64_t axes[2];
    for (int i = 0; i < 2; i++) {
        grun_value *x = layer->in[i];
        int rank = grun_rank_of(x);
        const json_t *given = grun_layers_member(layer->config, "axes");
        given = json_is_array(given) ? json_array_get(given, (size_t)i) : given;
        if (rank > 3 || !grun_layers_integer(given, &axes[i]) || !axes[i] || axes[i] <= -rank ||
            axes[i] >= rank)
            return grun_layer_invalid(layer, "\"axes\" must name an axis after the batch of each "
                                             "input, whose rank must be 2 or 3");
        axes[i] += axes[i] < 0 ? rank : 0;
        if (grun_layer_bool(layer, "normalize", false))
            x = unit_length(ir, x, axes[i]);
        matrices[i] = rank == 2 ? GRUN_EMIT(ir, expand_dims, x, grun_ir_int(ir, 2)) : x;
    }
    grun_matmul_attrs attrs = { .transpose_a = axes[0] == 1, .transpose_b = axes[1] == 2 };
    grun_value *y = GRUN_EMIT_WITH(ir, matmul, &attrs, matrices[0], matrices[1]);
    if (grun_rank_of(layer->in[0]) == 2)
        return GRUN_EMIT(ir, squeeze, y, GRUN_INTS(ir, 1));
    return grun_rank_of(layer->in[1]) == 2 ? GRUN_EMIT(ir, squeeze, y, GRUN_INTS(ir, 2)) : y;
}

#define ANY_TYPE (GRUN_LAYER_TAKES_MANY | GRUN_LAYER_KEEPS_TYPE)

const grun_layer_class grun_layer_merge_classes[] = {
    { "Add", combine, ANY_TYPE, .core = &grun_op_add, .mask = combine_masks },
    { "Average", average, GRUN_LAYER_TAKES_MANY, .core = &grun_op_add, .mask = combine_masks },
    { "Maximum", combine, ANY_TYPE, .core = &grun_op_max, .mask = combine_masks },
    { "Minimum", combine, ANY_TYPE, .core = &grun_op_min, .mask = combine_masks },
    { "Multiply", combine, ANY_TYPE, .core = &grun_op_mul, .mask = combine_masks },
    { "Concatenate", concatenate, ANY_TYPE, .mask = concatenate_masks },
    { "Dot", dot, GRUN_LAYER_TAKES_MANY },
    { 0 },
};
