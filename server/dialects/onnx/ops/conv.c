/* Convolutions. */
#include <inttypes.h>

#include "kernels/math/elementwise.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/onnx/window.h"

/* The core op counts the groups from the shapes, so those must agree with the attribute. */
grun_value *grun_onnx_checked_image(grun_onnx_call *op, const grun_onnx_conv *c)
{
    grun_ir *ir = op->ir;
    int64_t channels = c->image->fact.shape.dims[c->rank - 1];
    int64_t each = c->filter->fact.shape.dims[c->rank - 2];
    if (channels < 0 || each < 0) {
        grun_shape any = grun_shape_unknown(c->rank - 1);
        grun_value *shape =
            GRUN_JOIN(ir, grun_ir_ints(ir, any.dims, any.rank), grun_onnx_filter_channels(ir, c));
        return GRUN_EMIT(ir, ensure_shape, c->image, shape);
    }
    if (channels % c->groups || channels / c->groups != each)
        return grun_onnx_invalid(op,
                                 "the input has %" PRId64 " channels, but the filter reads %" PRId64
                                 " times %" PRId64,
                                 channels, c->groups, each);
    return c->image;
}

static grun_value *conv(grun_onnx_call *op)
{
    grun_onnx_conv c = grun_onnx_conv_of(op, op->in[0], op->in[1]);
    grun_value *y =
        GRUN_EMIT_WITH(op->ir, conv, &c.attrs, grun_onnx_checked_image(op, &c), c.filter);
    return grun_onnx_conv_result(op, &c, y, op->in[2]);
}

/* The spatial sizes that a transposed convolution reaches, before any padding is taken off. */
static grun_value *reach(grun_ir *ir, const grun_onnx_conv *c)
{
    const grun_window *window = &c->attrs.window;
    grun_value *one = grun_ir_int(ir, 1);
    grun_value *steps = GRUN_EMIT(ir, sub, grun_ir_some_dims(ir, c->image, 1, window->rank), one);
    steps = GRUN_EMIT(ir, mul, steps, grun_ir_ints(ir, window->strides, window->rank));
    grun_value *taps = GRUN_EMIT(ir, sub, grun_ir_some_dims(ir, c->filter, 0, window->rank), one);
    taps = GRUN_EMIT(ir, mul, taps, grun_ir_ints(ir, window->dilations, window->rank));
    return GRUN_EMIT(ir, add, GRUN_EMIT(ir, add, steps, taps), one);
}

/* A list for the spatial dimensions, with one number added for the batch and for the channels. */
static grun_value *flanked(grun_ir *ir, grun_value *spatial, int64_t number)
{
    grun_value *end = GRUN_INTS(ir, number);
    return GRUN_JOIN(ir, end, spatial, end);
}

static grun_value *spread(grun_ir *ir, const grun_onnx_conv *c, const grun_window *window,
                          grun_value *sizes)
{
    grun_value *batch = grun_ir_some_dims(ir, c->image, 0, 1);
    sizes = GRUN_JOIN(ir, batch, sizes, grun_onnx_filter_channels(ir, c));
    return GRUN_EMIT_WITH(ir, conv_transpose, &(grun_conv_attrs){ .window = *window }, c->image,
                          c->filter, sizes);
}

/* Computes all that the convolution reaches, and gives a part, which may go past its end. */
static grun_value *spread_and_cut(grun_ir *ir, const grun_onnx_conv *c, grun_value *starts,
                                  grun_value *sizes)
{
    grun_window bare = c->attrs.window;
    bare.padding = GRUN_PADDING_EXPLICIT;
    for (int i = 0; i < bare.rank; i++)
        bare.before[i] = bare.after[i] = 0;
    grun_value *whole = reach(ir, c), *y = spread(ir, c, &bare, whole);
    grun_value *beyond = GRUN_EMIT(ir, sub, GRUN_EMIT(ir, add, starts, sizes), whole);
    beyond = flanked(ir, GRUN_EMIT(ir, max, beyond, grun_ir_int(ir, 0)), 0);
    beyond = GRUN_EMIT(ir, expand_dims, beyond, grun_ir_int(ir, 1));
    y = GRUN_EMIT_WITH(ir, pad, &(grun_pad_attrs){ GRUN_PAD_CONSTANT }, y,
                       GRUN_EMIT(ir, mul, beyond, GRUN_INTS(ir, 0, 1)),
                       grun_ir_zero(ir, y->fact.dtype));
    return GRUN_EMIT(ir, slice, y, flanked(ir, starts, 0), flanked(ir, sizes, -1));
}

static grun_value *transpose_by_pads(grun_ir *ir, const grun_onnx_conv *c, const int64_t *extra)
{
    grun_window window = c->attrs.window;
    int64_t change[GRUN_MAX_SPATIAL];
    bool is_gradient = true; /* of some convolution, as the core op must be */
    for (int i = 0; i < window.rank; i++) {
        change[i] = extra[i] - window.before[i] - window.after[i];
        is_gradient &= extra[i] - window.after[i] < window.strides[i];
        window.after[i] = GRUN_MAX(window.after[i] - extra[i], 0);
    }
    grun_value *sizes = GRUN_EMIT(ir, add, reach(ir, c), grun_ir_ints(ir, change, window.rank));
    return is_gradient ? spread(ir, c, &window, sizes)
                       : spread_and_cut(ir, c, grun_ir_ints(ir, window.before, window.rank), sizes);
}

static grun_value *transpose_to_sizes(grun_ir *ir, const grun_onnx_conv *c, const int64_t *extra,
                                      grun_value *sizes)
{
    const grun_window *window = &c->attrs.window;
    grun_value *excess = GRUN_EMIT(ir, add, reach(ir, c), grun_ir_ints(ir, extra, window->rank));
    excess = GRUN_EMIT(ir, max, GRUN_EMIT(ir, sub, excess, sizes), grun_ir_int(ir, 0));
    excess = GRUN_EMIT(ir, add, excess, grun_ir_int(ir, window->padding != GRUN_PADDING_SAME));
    return spread_and_cut(ir, c, GRUN_EMIT(ir, div, excess, grun_ir_int(ir, 2)), sizes);
}

/* Its weights are those of the convolution whose gradient it is. */
static grun_value *conv_transpose(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_onnx_conv c = grun_onnx_conv_of(op, op->in[0], op->in[1]);
    const grun_window *window = &c.attrs.window;
    int64_t extra[GRUN_MAX_SPATIAL] = { 0 }, listed[GRUN_MAX_SPATIAL + 2] = { 0 };
    grun_onnx_spatial_ints(op, "output_padding", window->rank, 0, extra);

    size_t count;
    grun_onnx_ints(op, "output_shape", &count);
    int skipped = count == (size_t)c.rank ? 2 : 0; /* some exporters list every dimension */
    grun_onnx_spatial_ints(op, "output_shape", window->rank + skipped, 1, listed);
    grun_value *sizes = count ? grun_ir_ints(ir, listed + skipped, window->rank) : NULL;
    if (!sizes && window->padding != GRUN_PADDING_EXPLICIT)
        sizes = GRUN_EMIT(ir, mul, grun_ir_some_dims(ir, c.image, 1, window->rank),
                          grun_ir_ints(ir, window->strides, window->rank));
    grun_value *y =
        sizes ? transpose_to_sizes(ir, &c, extra, sizes) : transpose_by_pads(ir, &c, extra);
    return grun_onnx_conv_result(op, &c, y, op->in[2]);
}

/* (sequences [batch, channels, time], weights, bias, past steps) -> the result, the last steps */
static grun_value *causal_conv(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = grun_ir_ranked(ir, op->in[0], "the input", 3);
    grun_value *weights = grun_ir_ranked(ir, op->in[1], "the filter", 3);
    grun_value *zero = grun_ir_int(ir, 0), *one = grun_ir_int(ir, 1);
    grun_value *shape = GRUN_EMIT(ir, concat, zero, grun_ir_some_dims(ir, x, 1, 1),
                                  GRUN_INTS(ir, 1, GRUN_UNKNOWN_DIM));
    weights = GRUN_EMIT(ir, ensure_shape, weights, shape);
    int64_t dilation = grun_onnx_int(op, "dilation", 1);
    if (dilation < 1 || dilation > INT32_MAX)
        return grun_onnx_invalid(op, "\"dilation\" is %" PRId64 ", which is out of range",
                                 dilation);

    grun_value *history = GRUN_EMIT(ir, sub, grun_ir_some_dims(ir, weights, 2, 1), one);
    history = GRUN_EMIT(ir, mul, history, grun_ir_int(ir, dilation));
    shape = GRUN_EMIT(ir, concat, zero, grun_ir_some_dims(ir, x, 0, 2), history);
    grun_value *past = op->in[3] ? GRUN_EMIT(ir, ensure_shape, op->in[3], shape)
                                 : grun_ir_zeros(ir, x->fact.dtype, shape);
    grun_value *steps = GRUN_EMIT(ir, concat, grun_ir_int(ir, 2), past, x);
    grun_value *starts =
        GRUN_EMIT(ir, concat, zero, GRUN_INTS(ir, 0, 0), grun_ir_some_dims(ir, x, 2, 1));
    op->out[1] = GRUN_EMIT(ir, slice, steps, starts, shape);

    grun_onnx_conv c = grun_onnx_conv_of(op, steps, weights);
    c.attrs.window.dilations[0] = dilation;
    grun_value *y = GRUN_EMIT_WITH(ir, conv, &c.attrs, c.image, c.filter);
    y = grun_onnx_conv_result(op, &c, y, op->in[2]);
    if (grun_onnx_choice(op, "activation", "none silu swish"))
        y = GRUN_EMIT(ir, mul, y, GRUN_EMIT(ir, sigmoid, y));
    return y;
}

const grun_onnx_op grun_onnx_conv_ops[] = {
    { "Conv", 2, 3, GRUN_ONNX_CONV_ATTRS, conv },
    { "ConvTranspose", 2, 3, GRUN_ONNX_CONV_ATTRS " output_padding output_shape", conv_transpose },
    { "CausalConvWithState", 2, 4, "activation dilation", causal_conv },
    { 0 },
};
