/* Activations, by name and as layers of their own, and the normalisations. */
#include "kernels/math/reduce.h"
#include "server/compile/compose/activations.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/normalise.h"
#include "server/compile/match.h"
#include "server/dialects/layers/layer.h"

#define NAMES                                                                                     \
    "linear relu relu6 elu selu sigmoid hard_sigmoid softplus softsign tanh softmax log_softmax " \
    "swish mish gelu gelu_new"

/* In the order of NAMES. */
typedef enum activation {
    LINEAR,
    RELU,
    RELU6,
    ELU,
    SELU,
    SIGMOID,
    HARD_SIGMOID,
    SOFTPLUS,
    SOFTSIGN,
    TANH,
    SOFTMAX,
    LOG_SOFTMAX,
    SWISH,
    MISH,
    GELU,
    GELU_NEW,
} activation;

static grun_value *apply(grun_ir *ir, grun_value *x, const void *context)
{
    switch (context ? *(const activation *)context : LINEAR) {
    case LINEAR:
        break;
    case RELU:
        return grun_ir_relu(ir, x);
    case RELU6:
        return grun_ir_clamp(ir, x, 0, 6);
    case ELU:
        return grun_ir_elu(ir, x, 1);
    case SELU:
        return grun_ir_selu(ir, x, GRUN_SELU_ALPHA, GRUN_SELU_SCALE);
    case SIGMOID:
        return GRUN_EMIT(ir, sigmoid, x);
    case HARD_SIGMOID:
        return grun_ir_hard_sigmoid(ir, x, 0.2, 0.5);
    case SOFTPLUS:
        return grun_ir_softplus(ir, x);
    case SOFTSIGN:
        return grun_ir_softsign(ir, x);
    case TANH:
        return GRUN_EMIT(ir, tanh, x);
    case SOFTMAX:
        return GRUN_EMIT(ir, softmax, x, grun_ir_int(ir, -1));
    case LOG_SOFTMAX:
        return GRUN_EMIT(ir, log_softmax, x, grun_ir_int(ir, -1));
    case SWISH:
        return grun_ir_swish(ir, x, 1);
    case MISH:
        return grun_ir_mish(ir, x);
    case GELU:
        return grun_ir_gelu(ir, x, false);
    case GELU_NEW:
        return grun_ir_gelu(ir, x, true);
    }
    return x;
}

grun_cell_function grun_layer_activation(grun_layer_call *layer, const char *key,
                                         const char *absent)
{
    static const grun_curve curves[GELU_NEW + 1] = {
        [RELU] = GRUN_CURVE_RELU,
        [SIGMOID] = GRUN_CURVE_SIGMOID,
        [HARD_SIGMOID] = GRUN_CURVE_HARD_SIGMOID,
        [TANH] = GRUN_CURVE_TANH,
    };
    activation *chosen = grun_ir_alloc(layer->ir, 1, sizeof *chosen);
    if (chosen)
        *chosen = grun_layer_has(layer, key) ? grun_layer_choice(layer, key, NAMES)
                                             : grun_layers_word(NAMES, absent);
    return (grun_cell_function){ apply, chosen, curves[chosen ? *chosen : LINEAR] };
}

grun_value *grun_layer_activate(grun_layer_call *layer, grun_value *x)
{
    return apply(layer->ir, x, grun_layer_activation(layer, "activation", "linear").context);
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
