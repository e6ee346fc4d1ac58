/* Has a convolution pad its own image with zeros, or with its zero point, in place of a Pad that
 * copies it. */
#include "kernels/array/array.h"
#include "kernels/nn/quantised/quantised.h"
#include "server/compile/passes/passes.h"

/* More than any real model pads by, and little enough to add without overflow. */
#define MOST_ABSORBED 1024

static bool pads_with(const grun_ir_node *pad, double zero)
{
    const grun_pad_attrs *attrs = pad->attrs;
    return attrs->mode == GRUN_PAD_CONSTANT && grun_is_exactly(pad->in[2], pad->in[0], zero);
}

/* Whether the window can take the padding too, which it then has. */
static bool widen(grun_window *window, const grun_ir_node *pad)
{
    grun_ints amounts;
    if (window->padding != GRUN_PADDING_EXPLICIT || !grun_is_ints(pad->in[1], &amounts) ||
        amounts.count != 2 * (window->rank + 2))
        return false;
    for (int i = 0; i < amounts.count; i++) {
        int axis = i / 2 - 1;
        int64_t amount = amounts.items[i];
        if (!amount)
            continue;
        if (axis < 0 || axis >= window->rank || amount < 0 || amount > MOST_ABSORBED)
            return false;
        int64_t *side = i % 2 ? &window->after[axis] : &window->before[axis];
        if (*side > MOST_ABSORBED)
            return false;
        *side += amount;
    }
    return true;
}

static grun_value *absorb(grun_ir *ir, const grun_ir_node *node)
{
    const grun_ir_node *pad = node->inputs ? grun_made_by(node->in[0], &grun_op_pad) : NULL;
    if (pad && node->op == &grun_op_conv && node->inputs == 2) {
        grun_conv_attrs attrs = *(const grun_conv_attrs *)node->attrs;
        if (pads_with(pad, 0) && widen(&attrs.window, pad))
            return GRUN_EMIT_WITH(ir, conv, &attrs, pad->in[0], node->in[1]);
    } else if (pad && node->op == &grun_op_byte_conv) {
        grun_byte_attrs attrs = *(const grun_byte_attrs *)node->attrs;
        grun_value *in[GRUN_BYTE_INPUTS] = { pad->in[0] };
        for (int i = 1; i < node->inputs; i++)
            in[i] = node->in[i];
        grun_ir_call call = { node->op, &attrs, sizeof attrs, in, node->inputs };
        double zero;
        if (grun_is_number(in[2], in[0], &zero) && pads_with(pad, zero) &&
            widen(&attrs.window, pad))
            return grun_ir_add_one(ir, &call);
    }
    return NULL;
}

void grun_absorb_padding(grun_ir *ir)
{
    grun_ir_replace_each(ir, absorb);
}
