/* Reading windows and filters. */
#include "server/dialects/onnx/window.h"

#include <inttypes.h>

#include "kernels/math/elementwise.h"
#include "server/compile/compose/compose.h"

void grun_onnx_spatial_ints(grun_onnx_call *op, const char *name, int count, int64_t least,
                            int64_t *out)
{
    size_t given;
    const int64_t *items = grun_onnx_ints(op, name, &given);
    if (given && given != (size_t)count) {
        grun_onnx_invalid(op, "\"%s\" has %zu items, but must have %d", name, given, count);
        return;
    }
    for (size_t i = 0; i < given; i++) {
        if (items[i] < least || items[i] > INT32_MAX)
            grun_onnx_invalid(op, "\"%s\" holds %" PRId64 ", which is out of range", name,
                              items[i]);
        else
            out[i] = items[i];
    }
}

static int spatial_rank(grun_onnx_call *op, const grun_value *like)
{
    size_t count;
    grun_onnx_ints(op, "kernel_shape", &count);
    int rank = like->fact.shape.rank;
    if (!count && rank > 2)
        count = (size_t)rank - 2;
    if (count >= 1 && count <= GRUN_MAX_SPATIAL)
        return (int)count;
    if (count)
        grun_onnx_unsupported(op, "a window of %zu dimensions is not supported", count);
    else if (rank < 0)
        grun_onnx_unsupported(op, "inputs of unknown rank need \"kernel_shape\"");
    else
        grun_onnx_invalid(op, "an input has shape %s, but needs at least 3 dimensions",
                          grun_shape_text(&like->fact.shape).text);
    return 1;
}

grun_pool_attrs grun_onnx_window(grun_onnx_call *op, const grun_value *like)
{
    enum {
        NOTSET,
        VALID,
        SAME_UPPER,
        SAME_LOWER
    };
    int rank = spatial_rank(op, like);
    grun_pool_attrs attrs = { grun_window_unit(rank) };
    grun_window *window = &attrs.window;
    for (int i = 0; i < rank; i++)
        attrs.size[i] = GRUN_UNKNOWN_DIM;
    grun_onnx_spatial_ints(op, "kernel_shape", rank, 1, attrs.size);
    grun_onnx_spatial_ints(op, "strides", rank, 1, window->strides);
    grun_onnx_spatial_ints(op, "dilations", rank, 1, window->dilations);

    int mode = grun_onnx_string(op, "auto_pad").size
                   ? grun_onnx_choice(op, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER")
                   : NOTSET;
    if (mode >= SAME_UPPER)
        window->padding = mode == SAME_UPPER ? GRUN_PADDING_SAME : GRUN_PADDING_SAME_BEFORE;
    else if (grun_onnx_int(op, "ceil_mode", 0))
        window->padding = GRUN_PADDING_OVERHANG;

    int64_t pads[2 * GRUN_MAX_SPATIAL] = { 0 };
    grun_onnx_spatial_ints(op, "pads", 2 * rank, 0, pads);
    for (int i = 0; mode == NOTSET && i < rank; i++) {
        window->before[i] = pads[i];
        window->after[i] = pads[rank + i];
    }
    return attrs;
}

/* `x`, checked against a shape. No op is added if it is known to fit. */
static grun_value *shaped(grun_ir *ir, grun_value *x, const grun_shape *shape)
{
    bool fits = x->fact.shape.rank == shape->rank;
    for (int i = 0; fits && i < shape->rank; i++)
        fits = shape->dims[i] == GRUN_UNKNOWN_DIM || shape->dims[i] == x->fact.shape.dims[i];
    return fits ? x : GRUN_EMIT(ir, ensure_shape, x, grun_ir_ints(ir, shape->dims, shape->rank));
}

grun_onnx_conv grun_onnx_conv_of(grun_onnx_call *op, grun_value *image, grun_value *weights)
{
    grun_ir *ir = op->ir;
    grun_pool_attrs read = grun_onnx_window(op, weights->fact.shape.rank < 0 ? image : weights);
    int spatial = read.window.rank;
    grun_onnx_conv conv = { { .window = read.window }, .rank = spatial + 2, .groups = 1 };
    grun_shape wanted = grun_shape_unknown(conv.rank);
    int64_t order[GRUN_MAX_SPATIAL + 2] = { 0 };
    for (int i = 0; i < spatial; i++) {
        wanted.dims[i + 2] = read.size[i];
        order[i] = i + 2;
    }
    order[spatial] = 1;
    weights = shaped(ir, grun_ir_ranked(ir, weights, "the filter", conv.rank), &wanted);
    conv.filter = GRUN_EMIT(ir, transpose, weights, grun_ir_ints(ir, order, conv.rank));
    conv.image = grun_ir_channels_last(ir, image, conv.rank);

    int64_t groups = grun_onnx_int(op, "group", 1);
    if (groups < 1 || groups > INT32_MAX)
        grun_onnx_invalid(op, "\"group\" is %" PRId64 ", which is out of range", groups);
    else
        conv.groups = groups;
    return conv;
}

grun_value *grun_onnx_filter_channels(grun_ir *ir, const grun_onnx_conv *conv)
{
    return GRUN_EMIT(ir, mul, grun_ir_some_dims(ir, conv->filter, conv->rank - 2, 1),
                     grun_ir_int(ir, conv->groups));
}

grun_value *grun_onnx_conv_result(grun_onnx_call *op, const grun_onnx_conv *conv, grun_value *y,
                                  grun_value *bias)
{
    if (bias)
        y = GRUN_EMIT(op->ir, add, y, grun_ir_per_channel(op->ir, bias, "the bias", y, false));
    return grun_ir_channels_first(op->ir, y, conv->rank);
}
