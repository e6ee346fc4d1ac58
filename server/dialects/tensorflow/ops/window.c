/* Ops that slide a window over an image: convolutions, pooling and local response normalisation,
 * with their gradients.
 *
 * The core ops are channels-last. A channels-first op is wrapped in transpositions, which the
 * compiler cancels between neighbours. */
#include <inttypes.h>

#include "kernels/math/elementwise.h"
#include "kernels/nn/nn.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/channels.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/guards.h"

#define MOST_AXES (GRUN_MAX_SPATIAL + 2)

/* The bits of a row's variant. */
enum {
    VOLUMES = 1, /* it has three spatial dimensions, not two */
    DEPTHWISE = 2,
    BY_INPUTS = 4, /* its last two inputs are the size and the strides */
};

typedef struct layout {
    int spatial;
    int rank;
    /* Which axis of the node's image is the batch, each spatial dimension, and the channels. */
    int64_t axes[MOST_AXES];
    bool channels_first;
} layout;

static layout layout_of(int spatial, bool channels_first)
{
    layout l = { .spatial = spatial, .rank = spatial + 2, .channels_first = channels_first };
    for (int i = 1; i < l.rank; i++)
        l.axes[i] = !channels_first ? i : i <= spatial ? i + 1 : 1;
    return l;
}

static layout read_layout(grun_tf_call *op)
{
    int spatial = op->row->variant & VOLUMES ? 3 : 2;
    return layout_of(spatial,
                     grun_tf_choice(op, "data_format", spatial == 2 ? "NHWC NCHW" : "NDHWC NCDHW"));
}

static grun_value *to_channels_last(grun_tf_call *op, const layout *l, grun_value *x)
{
    return l->channels_first ? grun_ir_channels_last(op->ir, x, l->rank) : x;
}

static grun_value *from_channels_last(grun_tf_call *op, const layout *l, grun_value *y)
{
    return l->channels_first ? grun_ir_channels_first(op->ir, y, l->rank) : y;
}

/* Picks the spatial items from a list that has `width` of them for each axis of the image, starting
 * at `first`. Those for the batch and the channels must be `neutral`. */
static void pick_spatial(grun_tf_call *op, const layout *l, const char *name, grun_tf_list list,
                         int width, int first, int64_t neutral, int64_t *out)
{
    if (list.count != (size_t)width * l->rank) {
        grun_tf_invalid(op, "\"%s\" has %zu items, but must have %d", name, list.count,
                        width * l->rank);
        return;
    }
    for (int i = 0; i < l->rank; i++) {
        int64_t item = list.items[width * l->axes[i] + first];
        if (i > 0 && i <= l->spatial)
            out[i - 1] = item;
        else if (item != neutral)
            grun_tf_invalid(op, "\"%s\" is %" PRId64 " for the %s, but must be %" PRId64, name,
                            item, i ? "channels" : "batch", neutral);
    }
}

static grun_window read_window(grun_tf_call *op, const layout *l, grun_tf_list strides)
{
    grun_window window = grun_window_unit(l->spatial);
    pick_spatial(op, l, "strides", strides, 1, 0, 1, window.strides);
    grun_tf_list dilations = grun_tf_ints(op, "dilations");
    if (dilations.count)
        pick_spatial(op, l, "dilations", dilations, 1, 0, 1, window.dilations);

    enum {
        VALID,
        SAME,
        EXPLICIT
    };
    int padding = grun_tf_choice(op, grun_tf_required(op, "padding"), "VALID SAME EXPLICIT");
    window.padding = padding == SAME ? GRUN_PADDING_SAME : GRUN_PADDING_EXPLICIT;
    grun_tf_list amounts = grun_tf_ints(op, "explicit_paddings");
    if (padding == EXPLICIT) {
        pick_spatial(op, l, "explicit_paddings", amounts, 2, 0, 0, window.before);
        pick_spatial(op, l, "explicit_paddings", amounts, 2, 1, 0, window.after);
    } else if (amounts.count) {
        grun_tf_invalid(op, "\"explicit_paddings\" must be empty unless the padding is EXPLICIT");
    }
    return window;
}

/* A shape in the node's layout, as that of a channels-last image. */
static grun_value *sizes_to_channels_last(grun_ir *ir, const layout *l, grun_value *sizes)
{
    if (!l->channels_first)
        return sizes;
    sizes = GRUN_EMIT(ir, ensure_shape, sizes, GRUN_INTS(ir, l->rank));
    return grun_ir_gather(ir, sizes, grun_ir_ints(ir, l->axes, l->rank), 0);
}

static grun_conv_attrs read_conv(grun_tf_call *op, const layout *l)
{
    return (grun_conv_attrs){ .window = read_window(op, l, grun_tf_ints(op, "strides")),
                              .depthwise = (op->row->variant & DEPTHWISE) != 0 };
}

static grun_value *conv(grun_tf_call *op)
{
    layout l = read_layout(op);
    grun_conv_attrs attrs = read_conv(op, &l);
    grun_value *x = to_channels_last(op, &l, op->in[0]);
    return from_channels_last(op, &l, GRUN_EMIT_WITH(op->ir, conv, &attrs, x, op->in[1]));
}

static grun_value *dimension(grun_ir *ir, grun_value *x, int axis)
{
    grun_value *shape = GRUN_EMIT_WITH(ir, shape, &(grun_shape_attrs){ GRUN_I32 }, x);
    return GRUN_EMIT(ir, slice, shape, GRUN_INTS(ir, axis), GRUN_INTS(ir, 1));
}

/* (sizes of the image, filter, gradient). The sizes may be the spatial ones alone. */
static grun_value *conv_backprop_input(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    layout l = read_layout(op);
    grun_conv_attrs attrs = read_conv(op, &l);
    grun_value *sizes = op->in[0], *filter = op->in[1];
    grun_value *gradient = to_channels_last(op, &l, op->in[2]);
    if (grun_shape_equal(&sizes->fact.shape, &GRUN_SHAPE(l.spatial))) {
        grun_value *batch = dimension(ir, gradient, 0);
        grun_value *channels = dimension(ir, filter, l.spatial);
        sizes = GRUN_JOIN(ir, batch, sizes, channels);
    } else {
        sizes = sizes_to_channels_last(ir, &l, sizes);
    }
    return from_channels_last(op, &l,
                              GRUN_EMIT_WITH(ir, conv_transpose, &attrs, gradient, filter, sizes));
}

/* (image, sizes of the filter, gradient) */
static grun_value *conv_backprop_filter(grun_tf_call *op)
{
    layout l = read_layout(op);
    grun_conv_attrs attrs = read_conv(op, &l);
    grun_value *x = to_channels_last(op, &l, op->in[0]);
    grun_value *gradient = to_channels_last(op, &l, op->in[2]);
    return GRUN_EMIT_WITH(op->ir, conv_filter_gradient, &attrs, x, gradient, op->in[1]);
}

/* The layout in which the channels of an NHWC image are its last spatial dimension. */
static layout across_channels(void)
{
    return layout_of(2, true);
}

/* An input that stands for an attribute of the core op. The list points into `room`. */
static grun_tf_list constant_list(grun_tf_call *op, int input, const char *name, grun_ints *room)
{
    if (!GRUN_IR_TRY(op->ir, grun_fact_ints(&op->in[input]->fact, name, room, &op->ir->error)))
        return (grun_tf_list){ 0 };
    if (room->unknown) {
        grun_ir_fail(op->ir, GRUN_UNIMPLEMENTED, "\"%s\" must be a constant", name);
        return (grun_tf_list){ 0 };
    }
    return (grun_tf_list){ room->items, (size_t)room->count };
}

typedef struct pooling {
    layout layout;
    grun_pool_attrs attrs;
} pooling;

static pooling read_pooling(grun_tf_call *op)
{
    grun_ints size_room, strides_room;
    grun_tf_list size = grun_tf_ints(op, "ksize"), strides = grun_tf_ints(op, "strides");
    if (op->row->variant & BY_INPUTS) {
        size = constant_list(op, op->inputs - 2, "ksize", &size_room);
        strides = constant_list(op, op->inputs - 1, "strides", &strides_room);
    }
    layout l = read_layout(op);
    if (l.spatial == 2 && !l.channels_first && size.count == 4 && size.items[3] != 1 &&
        op->row->core == &grun_op_max_pool)
        l = across_channels();
    pooling p = { l, { .window = read_window(op, &l, strides) } };
    pick_spatial(op, &l, "ksize", size, 1, 0, 1, p.attrs.size);
    return p;
}

static grun_value *pool(grun_tf_call *op)
{
    pooling p = read_pooling(op);
    grun_value *x = to_channels_last(op, &p.layout, op->in[0]);
    return from_channels_last(op, &p.layout,
                              GRUN_EMIT_OP(op->ir, op->row->core, &p.attrs, sizeof p.attrs, x));
}

static grun_value *pool_with_argmax(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    pooling p = read_pooling(op);
    grun_value *x = op->in[0], *places = GRUN_EMIT_WITH(ir, argmax_pool, &p.attrs, x);
    if (!grun_tf_bool(op, "include_batch_in_index", false)) {
        grun_value *sizes = grun_ir_some_dims(ir, x, 1, -1);
        places = GRUN_EMIT(ir, mod, places, grun_ir_product(ir, sizes));
    }
    op->out[1] = grun_ir_cast(ir, places, grun_tf_dtype(op, "Targmax", GRUN_I64));
    return GRUN_EMIT_WITH(ir, max_pool, &p.attrs, x);
}

/* (image, its maxima, their gradient). The maxima are found again. */
static grun_value *max_pool_gradient(grun_tf_call *op)
{
    pooling p = read_pooling(op);
    grun_value *gradient = grun_tf_matching(op, op->in[2], "the gradient", op->in[1], 0);
    gradient = to_channels_last(op, &p.layout, gradient);
    grun_value *x = to_channels_last(op, &p.layout, op->in[0]);
    return from_channels_last(
        op, &p.layout, GRUN_EMIT_OP(op->ir, op->row->core, &p.attrs, sizeof p.attrs, gradient, x));
}

/* (sizes of the image, gradient) */
static grun_value *average_pool_gradient(grun_tf_call *op)
{
    pooling p = read_pooling(op);
    grun_value *sizes = sizes_to_channels_last(op->ir, &p.layout, op->in[0]);
    grun_value *gradient = to_channels_last(op, &p.layout, op->in[1]);
    return from_channels_last(
        op, &p.layout, GRUN_EMIT_WITH(op->ir, average_pool_gradient, &p.attrs, gradient, sizes));
}

/* The sums of the channels within "depth_radius" of each. */
static grun_value *sum_nearby_channels(grun_tf_call *op, grun_value *x)
{
    grun_ir *ir = op->ir;
    int64_t radius = grun_tf_int(op, "depth_radius", 5);
    if (radius < 0 || radius > INT32_MAX)
        return grun_tf_invalid(op, "\"depth_radius\" is %" PRId64 ", which is out of range",
                               radius);
    layout l = across_channels();
    grun_pool_attrs attrs = { grun_window_unit(2), { 1, 2 * radius + 1 }, GRUN_DIVISOR_ONE };
    attrs.window.padding = GRUN_PADDING_SAME;
    x = to_channels_last(op, &l, x);
    return from_channels_last(op, &l, GRUN_EMIT_WITH(ir, average_pool, &attrs, x));
}

/* bias + alpha * the sum of the nearby squares */
static grun_value *response_base(grun_tf_call *op, grun_value *x)
{
    grun_ir *ir = op->ir;
    grun_value *alpha = grun_ir_like(ir, x, grun_tf_float(op, "alpha", 1));
    grun_value *bias = grun_ir_like(ir, x, grun_tf_float(op, "bias", 1));
    grun_value *sums = sum_nearby_channels(op, GRUN_EMIT(ir, mul, x, x));
    return GRUN_EMIT(ir, add, GRUN_EMIT(ir, mul, sums, alpha), bias);
}

static grun_value *damped(grun_tf_call *op, grun_value *x, grun_value *base)
{
    return grun_ir_damp(op->ir, x, base, grun_tf_float(op, "beta", 0.5));
}

static grun_value *local_response(grun_tf_call *op)
{
    grun_value *x = grun_ir_widen(op->ir, grun_ir_ranked(op->ir, op->in[0], "the input", 4));
    return grun_tf_narrow(op, damped(op, x, response_base(op, x)));
}

/* (gradient, x, result). An element acts on its own result, and on its neighbours' bases. */
static grun_value *local_response_gradient(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = grun_ir_widen(ir, grun_ir_ranked(ir, op->in[1], "the input", 4));
    grun_value *dy = grun_ir_widen(ir, grun_tf_matching(op, op->in[0], "the gradient", x, 0));
    grun_value *y = grun_ir_widen(ir, grun_tf_matching(op, op->in[2], "the result", x, 0));
    grun_value *base = response_base(op, x);
    grun_value *pull = GRUN_EMIT(ir, div, GRUN_EMIT(ir, mul, dy, y), base);
    pull = sum_nearby_channels(op, grun_ir_ranked(ir, pull, "the gradient", 4));
    double factor = 2 * grun_tf_float(op, "alpha", 1) * grun_tf_float(op, "beta", 0.5);
    pull = GRUN_EMIT(ir, mul, GRUN_EMIT(ir, mul, pull, x), grun_ir_like(ir, x, factor));
    return grun_tf_narrow(op, GRUN_EMIT(ir, sub, damped(op, dy, base), pull));
}

const grun_tf_op grun_tf_window_ops[] = {
    { "Conv2D", "T T -> T", conv },
    { "Conv2DBackpropInput", "int32 T T -> T", conv_backprop_input },
    { "Conv2DBackpropFilter", "T int32 T -> T", conv_backprop_filter },
    { "Conv3D", "T T -> T", conv, .variant = VOLUMES },
    { "Conv3DBackpropInputV2", "Tshape T T -> T", conv_backprop_input, .variant = VOLUMES },
    { "Conv3DBackpropFilterV2", "T int32 T -> T", conv_backprop_filter, .variant = VOLUMES },
    { "DepthwiseConv2dNative", "T T -> T", conv, .variant = DEPTHWISE },
    { "DepthwiseConv2dNativeBackpropInput", "int32 T T -> T", conv_backprop_input,
      .variant = DEPTHWISE },
    { "DepthwiseConv2dNativeBackpropFilter", "T int32 T -> T", conv_backprop_filter,
      .variant = DEPTHWISE },

    { "AvgPool", "T -> T", pool, &grun_op_average_pool },
    { "AvgPoolGrad", "int32 T -> T", average_pool_gradient },
    { "AvgPool3D", "T -> T", pool, &grun_op_average_pool, VOLUMES },
    { "AvgPool3DGrad", "int32 T -> T", average_pool_gradient, .variant = VOLUMES },
    { "MaxPool", "T -> T=float32", pool, &grun_op_max_pool },
    { "MaxPoolGrad", "T T T -> T", max_pool_gradient, &grun_op_max_pool_gradient },
    { "MaxPoolV2", "T int32 int32 -> T=float32", pool, &grun_op_max_pool, BY_INPUTS },
    { "MaxPoolGradV2", "T T T int32 int32 -> T", max_pool_gradient, &grun_op_max_pool_gradient,
      BY_INPUTS },
    { "MaxPool3D", "T -> T", pool, &grun_op_max_pool, VOLUMES },
    { "MaxPool3DGrad", "TInput TInput T -> T", max_pool_gradient, &grun_op_max_pool_tied_gradient,
      VOLUMES },
    { "MaxPoolWithArgmax", "T -> output:T argmax:Targmax=int64", pool_with_argmax },

    { "LRN", "T -> T=float32", local_response },
    { "LRNGrad", "T T T -> T", local_response_gradient },
    { 0 },
};
