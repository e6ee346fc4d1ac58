/* Moves an average pool that shrinks an image before the pointwise convolution that makes it, which
 * then has fewer pixels to do. Both are linear, so only the rounding changes. */
#include "kernels/nn/nn.h"
#include "server/compile/passes/passes.h"

static bool is_pointwise(const grun_ir_node *conv)
{
    const grun_window *window = &((const grun_conv_attrs *)conv->attrs)->window;
    const grun_shape *filter = &conv->in[1]->fact.shape;
    for (int i = 0; i < window->rank; i++)
        if (filter->rank < 0 || filter->dims[i] != 1 || window->strides[i] != 1 ||
            window->before[i] || window->after[i])
            return false;
    return true;
}

static bool shrinks(const grun_window *window)
{
    for (int i = 0; i < window->rank; i++)
        if (window->strides[i] > 1)
            return true;
    return false;
}

static grun_value *advance(grun_ir *ir, const grun_ir_node *node)
{
    if (node->op != &grun_op_average_pool || node->out->fact.dtype != GRUN_F32 ||
        !shrinks(&((const grun_pool_attrs *)node->attrs)->window))
        return NULL;
    const grun_ir_node *conv = grun_made_by(node->in[0], &grun_op_conv);
    if (!conv || conv->guard != node->guard || conv->out->uses != 1 || !is_pointwise(conv))
        return NULL;
    grun_value *pooled = grun_ir_redo(ir, node, conv->in);
    ir->origin = conv->origin;
    return grun_ir_redo(ir, conv, (grun_value *[]){ pooled, conv->in[1] });
}

void grun_advance_averages(grun_ir *ir)
{
    grun_ir_replace_each(ir, advance);
}
