/* Convolutions and pooling. A row's rank gives the number of spatial axes. */
#include "kernels/math/reduce.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/layers/layer.h"

static int spatial_rank(const grun_layer_call *layer)
{
    return layer->row->rank - 2;
}

static grun_value *channels_last(grun_layer_call *layer)
{
    grun_value *x = layer->in[0];
    return grun_layer_channels_first(layer) ? grun_layer_move_axis(layer->ir, x, 1, -1) : x;
}

static grun_value *restore_layout(grun_layer_call *layer, grun_value *y)
{
    return grun_layer_channels_first(layer) ? grun_layer_move_axis(layer->ir, y, -1, 1) : y;
}

static grun_value *finish(grun_layer_call *layer, grun_value *y, int64_t channels)
{
    y = grun_layer_add_bias(layer, y, channels);
    return grun_layer_activate(layer, restore_layout(layer, y));
}

static void undilate(grun_window *window)
{
    for (int i = 0; i < window->rank; i++)
        window->dilations[i] = 1;
}

grun_window grun_layer_window(grun_layer_call *layer, int rank, grun_shape *kernel)
{
    enum {
        VALID,
        SAME,
        CAUSAL
    };
    int padding = grun_layer_choice(layer, "padding", "valid same causal");
    grun_window window = grun_window_unit(rank);
    window.padding = padding == SAME ? GRUN_PADDING_SAME : GRUN_PADDING_EXPLICIT;
    *kernel = (grun_shape){ rank };
    grun_layer_sizes(layer, "kernel_size", rank, kernel->dims);
    grun_layer_sizes(layer, "strides", rank, window.strides);
    grun_layer_sizes(layer, "dilation_rate", rank, window.dilations);
    if (padding == CAUSAL && rank != 1)
        grun_layer_invalid(layer, "causal padding is for one dimension");
    if (padding == CAUSAL)
        window.before[0] = (kernel->dims[0] - 1) * window.dilations[0];
    return window;
}

grun_shape grun_layer_kernel_shape(grun_shape space, int64_t inputs, int64_t outputs)
{
    space.dims[space.rank++] = inputs;
    space.dims[space.rank++] = outputs;
    return space;
}

static int64_t optional_size(grun_layer_call *layer, const char *key, int64_t absent)
{
    return grun_layer_has(layer, key) ? grun_layer_size(layer, key) : absent;
}

static grun_value *conv(grun_layer_call *layer)
{
    grun_shape space;
    grun_conv_attrs attrs = { .window = grun_layer_window(layer, spatial_rank(layer), &space) };
    grun_value *x = channels_last(layer);
    int64_t filters = grun_layer_size(layer, "filters"), inputs = grun_layer_dim(x, -1);
    if (inputs != GRUN_UNKNOWN_DIM)
        inputs /= optional_size(layer, "groups", 1);
    grun_value *kernel =
        grun_layer_weight(layer, "kernel", grun_layer_kernel_shape(space, inputs, filters));
    return finish(layer, GRUN_EMIT_WITH(layer->ir, conv, &attrs, x, kernel), filters);
}

static grun_value *conv_each_channel(grun_layer_call *layer, grun_window window, grun_shape space)
{
    grun_value *x = channels_last(layer);
    /* TF.js does not save the multiplier of a separable convolution. */
    space = grun_layer_kernel_shape(space, grun_layer_dim(x, -1),
                                    optional_size(layer, "depth_multiplier", GRUN_UNKNOWN_DIM));
    grun_conv_attrs attrs = { .window = window, .depthwise = true };
    return GRUN_EMIT_WITH(layer->ir, conv, &attrs, x,
                          grun_layer_weight(layer, "depthwise_kernel", space));
}

static grun_value *depthwise(grun_layer_call *layer)
{
    grun_shape space;
    grun_window window = grun_layer_window(layer, 2, &space);
    undilate(&window); /* as TF.js does */
    grun_value *y = conv_each_channel(layer, window, space);
    return finish(layer, y, grun_layer_dim(y, -1));
}

static grun_value *separable(grun_layer_call *layer)
{
    grun_shape space;
    grun_window window = grun_layer_window(layer, 2, &space);
    grun_value *y = conv_each_channel(layer, window, space);
    int64_t filters = grun_layer_size(layer, "filters");
    grun_value *kernel = grun_layer_weight(layer, "pointwise_kernel",
                                           GRUN_SHAPE(1, 1, grun_layer_dim(y, -1), filters));
    grun_conv_attrs attrs = { .window = grun_window_unit(2) };
    return finish(layer, GRUN_EMIT_WITH(layer->ir, conv, &attrs, y, kernel), filters);
}

/* size * factor + term, which is a constant if that size of `x` is known. */
static grun_value *scaled_dim(grun_ir *ir, grun_value *x, int axis, int64_t factor, int64_t term)
{
    grun_value *size =
        GRUN_EMIT(ir, mul, grun_ir_dims_between(ir, x, axis, axis + 1), GRUN_INTS(ir, factor));
    return GRUN_EMIT(ir, add, size, GRUN_INTS(ir, term));
}

static grun_value *transposed(grun_layer_call *layer)
{
    grun_ir *ir = layer->ir;
    grun_shape space;
    grun_conv_attrs attrs = { .window = grun_layer_window(layer, spatial_rank(layer), &space) };
    undilate(&attrs.window); /* as TF.js does */
    grun_value *x = channels_last(layer), *first = grun_ir_int(ir, 0);
    int64_t filters = grun_layer_size(layer, "filters");
    grun_value *kernel = grun_layer_weight(
        layer, "kernel", grun_layer_kernel_shape(space, filters, grun_layer_dim(x, -1)));

    grun_value *shape = grun_ir_dims_between(ir, x, 0, 1);
    for (int i = 0; i < space.rank; i++) {
        int64_t stride = attrs.window.strides[i];
        int64_t overhang =
            attrs.window.padding == GRUN_PADDING_SAME ? 0 : GRUN_MAX(space.dims[i] - stride, 0);
        shape = GRUN_EMIT(ir, concat, first, shape, scaled_dim(ir, x, i + 1, stride, overhang));
    }
    shape = GRUN_EMIT(ir, concat, first, shape, GRUN_INTS(ir, filters));
    return finish(layer, GRUN_EMIT_WITH(ir, conv_transpose, &attrs, x, kernel, shape), filters);
}

/* In one dimension, TF.js takes the channels to be last whatever the config says. */
static grun_value *pooled_input(grun_layer_call *layer)
{
    return spatial_rank(layer) == 1 ? layer->in[0] : channels_last(layer);
}

static grun_value *pool(grun_layer_call *layer)
{
    int rank = spatial_rank(layer);
    bool same = grun_layer_choice(layer, "padding", "valid same");
    grun_pool_attrs attrs = { { rank, same ? GRUN_PADDING_SAME : GRUN_PADDING_EXPLICIT } };
    undilate(&attrs.window);
    for (int i = 0; i < rank; i++)
        attrs.size[i] = 2;
    grun_layer_sizes(layer, "pool_size", rank, attrs.size);
    for (int i = 0; i < rank; i++)
        attrs.window.strides[i] = attrs.size[i];
    grun_layer_sizes(layer, "strides", rank, attrs.window.strides);
    grun_value *y =
        GRUN_EMIT_OP(layer->ir, layer->row->core, &attrs, sizeof attrs, pooled_input(layer));
    return rank == 1 ? y : restore_layout(layer, y);
}

static grun_value *pool_globally(grun_layer_call *layer)
{
    const grun_reduce_attrs attrs = { 0 };
    return GRUN_EMIT_OP(layer->ir, layer->row->core, &attrs, sizeof attrs, pooled_input(layer),
                        grun_ir_ints(layer->ir, (int64_t[]){ 1, 2 }, spatial_rank(layer)));
}

const grun_layer_class grun_layer_window_classes[] = {
    { "Conv1D", conv, .rank = 3 },
    { "Conv2D", conv, .rank = 4 },
    { "Conv3D", conv, .rank = 5 },
    { "Conv2DTranspose", transposed, .rank = 4 },
    { "Conv3DTranspose", transposed, .rank = 5 },
    { "DepthwiseConv2D", depthwise, .rank = 4 },
    { "SeparableConv2D", separable, .rank = 4 },

    { "AveragePooling1D", pool, .rank = 3, &grun_op_average_pool },
    { "AveragePooling2D", pool, .rank = 4, &grun_op_average_pool },
    { "AveragePooling3D", pool, .rank = 5, &grun_op_average_pool },
    { "MaxPooling1D", pool, .rank = 3, &grun_op_max_pool },
    { "MaxPooling2D", pool, .rank = 4, &grun_op_max_pool },
    { "MaxPooling3D", pool, .rank = 5, &grun_op_max_pool },
    { "GlobalAveragePooling1D", pool_globally, .rank = 3, &grun_op_reduce_mean },
    { "GlobalAveragePooling2D", pool_globally, .rank = 4, &grun_op_reduce_mean },
    { "GlobalMaxPooling1D", pool_globally, .rank = 3, &grun_op_reduce_max },
    { "GlobalMaxPooling2D", pool_globally, .rank = 4, &grun_op_reduce_max },
    { 0 },
};
