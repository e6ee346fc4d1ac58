/* Makes a convolution of a transposed one with stride 1, by flipping its filter. That has faster
 * methods and an epilogue. It rounds otherwise, and its padding takes part in the arithmetic. */
#include "kernels/array/array.h"
#include "kernels/nn/nn.h"
#include "server/compile/passes/passes.h"

/* More than any real filter's size or dilation, and little enough to multiply. */
#define MOST_FLIPPED 1024
#define MOST_GROWTH 2.5

/* The window that pads wherever the original's did not, if there is one. */
static bool flip_window(grun_window *window, const grun_shape *filter)
{
    for (int i = 0; i < window->rank; i++) {
        if (window->strides[i] != 1 ||
            GRUN_MAX(filter->dims[i], window->dilations[i]) > MOST_FLIPPED)
            return false;
        int64_t reach = (filter->dims[i] - 1) * window->dilations[i];
        window->before[i] = reach - window->before[i];
        window->after[i] = reach - window->after[i];
        if (window->padding == GRUN_PADDING_EXPLICIT &&
            GRUN_MIN(window->before[i], window->after[i]) < 0)
            return false;
    }
    if (window->padding == GRUN_PADDING_SAME)
        window->padding = GRUN_PADDING_SAME_BEFORE;
    else if (window->padding != GRUN_PADDING_EXPLICIT)
        return false;
    return true;
}

/* A convolution has a sum for each pixel of the image, which may be far more than the gradient's.
 */
static bool is_worth_it(const grun_window *flipped, const grun_ir_node *node)
{
    const int64_t *gradient = node->in[0]->fact.shape.dims + 1,
                  *taps = node->in[1]->fact.shape.dims;
    double growth = 1;
    for (int i = 0; i < flipped->rank && flipped->padding == GRUN_PADDING_EXPLICIT; i++) {
        int64_t more =
            flipped->before[i] + flipped->after[i] - (taps[i] - 1) * flipped->dilations[i];
        if (more > 0 && gradient[i] <= 0)
            return false;
        if (more > 0)
            growth *= 1 + (double)more / (double)gradient[i];
    }
    return growth <= MOST_GROWTH;
}

/* One group, or depthwise with no multiplier. The counts must be known, since a convolution would
 * take a wrong number for groups. */
static bool has_plain_channels(const grun_ir_node *node, const grun_conv_attrs *attrs)
{
    int rank = attrs->window.rank;
    const grun_shape *gradient = &node->in[0]->fact.shape;
    const int64_t *channels = node->in[1]->fact.shape.dims + rank;
    return gradient->rank > 0 && gradient->dims[rank + 1] > 0 &&
           node->out->fact.shape.dims[rank + 1] == channels[0] &&
           (!attrs->depthwise || channels[1] == 1);
}

static grun_value *flip(grun_ir *ir, const grun_ir_node *node)
{
    if (node->op != &grun_op_conv_transpose || node->out->fact.dtype != GRUN_F32)
        return NULL;
    grun_conv_attrs attrs = *(const grun_conv_attrs *)node->attrs;
    const grun_shape *shape = &node->in[1]->fact.shape;
    int rank = attrs.window.rank;
    if (grun_shape_count(shape) <= 0 || !has_plain_channels(node, &attrs) ||
        !flip_window(&attrs.window, shape) || !is_worth_it(&attrs.window, node))
        return NULL;

    int64_t axes[GRUN_MAX_SPATIAL + 2] = { 0, 1, 2 };
    grun_value *filter = GRUN_EMIT(ir, reverse, node->in[1], grun_ir_ints(ir, axes, rank));
    axes[rank] = rank + 1;
    axes[rank + 1] = rank;
    if (!attrs.depthwise)
        filter = GRUN_EMIT(ir, transpose, filter, grun_ir_ints(ir, axes, rank + 2));
    return GRUN_EMIT(ir, ensure_shape, GRUN_EMIT_WITH(ir, conv, &attrs, node->in[0], filter),
                     node->in[2]);
}

void grun_flip_filters(grun_ir *ir)
{
    grun_ir_replace_each(ir, flip);
}
