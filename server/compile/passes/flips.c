/* Makes a convolution of a transposed one with stride 1, by flipping its filter. That has faster
 * methods and an epilogue. It rounds otherwise, and its padding takes part in the arithmetic. */
#include "kernels/array/array.h"
#include "kernels/nn/nn.h"
#include "server/compile/passes/passes.h"

/* More than any real filter's size or dilation, and little enough to multiply. */
#define MOST_FLIPPED 1024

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

static grun_value *flip(grun_ir *ir, const grun_ir_node *node)
{
    if (node->op != &grun_op_conv_transpose || node->out->fact.dtype != GRUN_F32)
        return NULL;
    grun_conv_attrs attrs = *(const grun_conv_attrs *)node->attrs;
    const grun_shape *shape = &node->in[1]->fact.shape;
    int rank = attrs.window.rank;
    if (grun_shape_count(shape) <= 0 || node->out->fact.shape.dims[rank + 1] != shape->dims[rank] ||
        (attrs.depthwise && shape->dims[rank + 1] != 1) || !flip_window(&attrs.window, shape))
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
