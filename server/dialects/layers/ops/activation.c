/* Activations, by name and as layers of their own, and the normalisations. */
#include "kernels/math/reduce.h"
#include "server/compile/compose/activations.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/normalise.h"
#include "server/compile/match.h"
#include "server/dialects/layers/layer.h"

/* Each has a name, the curve that it is to a recurrent cell, and a formula. */
#define ACTIVATIONS(X)                                                        \
    X(linear, OTHER, x)                                                       \
    X(relu, RELU, grun_ir_relu(ir, x))                                        \
    X(relu6, OTHER, grun_ir_clamp(ir, x, 0, 6))                               \
    X(elu, OTHER, grun_ir_elu(ir, x, 1))                                      \
    X(selu, OTHER, grun_ir_selu(ir, x, GRUN_SELU_ALPHA, GRUN_SELU_SCALE))     \
    X(sigmoid, SIGMOID, GRUN_EMIT(ir, sigmoid, x))                            \
    X(hard_sigmoid, HARD_SIGMOID, grun_ir_hard_sigmoid(ir, x, 0.2, 0.5))      \
    X(softplus, OTHER, grun_ir_softplus(ir, x))                               \
    X(softsign, OTHER, grun_ir_softsign(ir, x))                               \
    X(tanh, TANH, GRUN_EMIT(ir, tanh, x))                                     \
    X(softmax, OTHER, GRUN_EMIT(ir, softmax, x, grun_ir_int(ir, -1)))         \
    X(log_softmax, OTHER, GRUN_EMIT(ir, log_softmax, x, grun_ir_int(ir, -1))) \
    X(swish, OTHER, grun_ir_swish(ir, x, 1))                                  \
    X(mish, OTHER, grun_ir_mish(ir, x))                                       \
    X(gelu, OTHER, grun_ir_gelu(ir, x, false))                                \
    X(gelu_new, OTHER, grun_ir_gelu(ir, x, true))

#define DEFINE(name, curve, formula)                                                 \
    static grun_value *apply_##name(grun_ir *ir, grun_value *x, const void *context) \
    {                                                                                \
        (void)ir, (void)context;                                                     \
        return formula;                                                              \
    }
ACTIVATIONS(DEFINE)

#define WORD(name, curve, formula) " " #name
#define FUNCTION(name, curve, formula) { apply_##name, NULL, GRUN_CURVE_##curve },

grun_cell_function grun_layer_activation(grun_layer_call *layer, const char *key,
                                         const char *absent)
{
    static const char spaced[] = ACTIVATIONS(WORD), *const names = spaced + 1;
    static const grun_cell_function functions[] = { ACTIVATIONS(FUNCTION) };
    return functions[grun_layer_has(layer, key) ? grun_layer_choice(layer, key, names)
                                                : grun_layers_word(names, absent)];
}

grun_value *grun_layer_activate(grun_layer_call *layer, grun_value *x)
{
    return grun_layer_activation(layer, "activation", "linear").apply(layer->ir, x, NULL);
}

static grun_value *named(grun_layer_call *layer)
{
    return grun_layer_activate(layer, layer->in[0]);
}

static grun_value *relu(grun_layer_call *layer)
{
    if (!grun_layer_has(layer, "max_value"))
        return grun_ir_relu(layer->ir, layer->in[0]);
    return grun_ir_clamp(layer->ir, layer->in[0], 0, grun_layer_number(layer, "max_value", 0));
}

static grun_value *leaky_relu(grun_layer_call *layer)
{
    return grun_ir_leaky_relu(layer->ir, layer->in[0], grun_layer_number(layer, "alpha", 0.3));
}

static grun_value *elu(grun_layer_call *layer)
{
    return grun_ir_elu(layer->ir, layer->in[0], grun_layer_number(layer, "alpha", 1));
}

static grun_value *thresholded_relu(grun_layer_call *layer)
{
    return grun_ir_thresholded_relu(layer->ir, layer->in[0], grun_layer_number(layer, "theta", 1));
}

static grun_value *prelu(grun_layer_call *layer)
{
    grun_value *x = layer->in[0];
    int64_t shared[GRUN_MAX_RANK];
    bool shares = json_array_size(grun_layers_member(layer->config, "shared_axes")) ||
                  json_is_number(grun_layers_member(layer->config, "shared_axes"));
    int count = shares ? grun_layer_axes(layer, "shared_axes", 0, grun_rank_of(x), shared) : 0;
    grun_shape whole = x->fact.shape, shape = { whole.rank - 1 };
    for (int i = 0; i < count; i++)
        whole.dims[shared[i]] = 1;
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = whole.dims[i + 1];
    return grun_ir_prelu(layer->ir, x, grun_layer_weight(layer, "alpha", shape));
}

static grun_value *softmax(grun_layer_call *layer)
{
    grun_ir *ir = layer->ir;
    grun_value *x = layer->in[0], *mask = layer->masks[0];
    if (mask && grun_shape_compatible(&mask->fact.shape, &x->fact.shape))
        x = GRUN_EMIT(ir, select, mask, x, grun_ir_plus(ir, x, -1e9));
    int64_t items[GRUN_MAX_RANK];
    int count = grun_layer_axes(layer, "axis", 1, grun_rank_of(x), items);
    if (count == 1)
        return GRUN_EMIT(ir, softmax, x, grun_ir_int(ir, items[0]));
    const grun_reduce_attrs keep = { .keep_dims = true };
    grun_value *axes = grun_ir_ints(ir, items, count);
    x = GRUN_EMIT(ir, exp, GRUN_EMIT(ir, sub, x, GRUN_EMIT_WITH(ir, reduce_max, &keep, x, axes)));
    return GRUN_EMIT(ir, div, x, GRUN_EMIT_WITH(ir, reduce_sum, &keep, x, axes));
}

/* The axes along which a normalisation has its weights. */
typedef struct normalised {
    int count;
    int64_t axes[GRUN_MAX_RANK];
} normalised;

/* A weight, shaped to broadcast with the input. NULL if `option` turns it off. */
static grun_value *statistic(grun_layer_call *layer, const normalised *along, const char *name,
                             const char *option)
{
    if (option && !grun_layer_bool(layer, option, true))
        return NULL;
    const grun_shape *whole = &layer->in[0]->fact.shape;
    grun_shape shape = { along->count };
    int64_t spread[GRUN_MAX_RANK], first = whole->rank;
    for (int i = 0; i < whole->rank; i++)
        spread[i] = 1;
    for (int i = 0; i < along->count; i++) {
        int64_t axis = along->axes[i];
        shape.dims[i] = spread[axis] = whole->dims[axis];
        first = GRUN_MIN(first, axis);
    }
    return GRUN_EMIT(layer->ir, reshape, grun_layer_weight(layer, name, shape),
                     grun_ir_ints(layer->ir, spread + first, whole->rank - (int)first));
}

static normalised read_axes(grun_layer_call *layer)
{
    normalised along = { 0 };
    along.count = grun_layer_axes(layer, "axis", -1, grun_rank_of(layer->in[0]), along.axes);
    return along;
}

static grun_value *batch_norm(grun_layer_call *layer)
{
    normalised along = read_axes(layer);
    grun_batch_norm by = { .epsilon = grun_layer_number(layer, "epsilon", 1e-3) };
    by.scale = statistic(layer, &along, "gamma", "scale");
    by.bias = statistic(layer, &along, "beta", "center");
    by.mean = statistic(layer, &along, "moving_mean", NULL);
    by.variance = statistic(layer, &along, "moving_variance", NULL);
    return grun_ir_batch_norm(layer->ir, layer->in[0], &by);
}

static grun_value *layer_norm(grun_layer_call *layer)
{
    grun_ir *ir = layer->ir;
    grun_value *x = layer->in[0];
    normalised along = read_axes(layer);
    double epsilon = grun_layer_number(layer, "epsilon", 1e-3);
    grun_value *scale = statistic(layer, &along, "gamma", "scale");
    grun_value *bias = statistic(layer, &along, "beta", "center");
    if (along.count == 1 && along.axes[0] == grun_rank_of(x) - 1)
        return grun_ir_layer_norm(ir, x, -1, epsilon, scale, bias);
    grun_moments moments = grun_ir_moments(ir, x, grun_ir_ints(ir, along.axes, along.count));
    return grun_ir_batch_norm(
        ir, x, &(grun_batch_norm){ moments.mean, moments.variance, scale, bias, epsilon });
}

const grun_layer_class grun_layer_activation_classes[] = {
    { "Activation", named, GRUN_LAYER_KEEPS_MASK },
    { "ELU", elu },
    { "LeakyReLU", leaky_relu },
    { "PReLU", prelu, GRUN_LAYER_KEEPS_MASK },
    { "ReLU", relu, GRUN_LAYER_KEEPS_MASK },
    { "Softmax", softmax, GRUN_LAYER_READS_MASK },
    { "ThresholdedReLU", thresholded_relu },

    { "BatchNormalization", batch_norm, GRUN_LAYER_KEEPS_MASK },
    { "LayerNormalization", layer_norm, GRUN_LAYER_KEEPS_MASK },
    { 0 },
};
