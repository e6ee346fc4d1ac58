/* Has a sum or a mean take squares or magnitudes as it reads, so that they are never stored. */
#include "kernels/math/elementwise.h"
#include "kernels/math/reduce.h"
#include "server/compile/passes/passes.h"

static grun_terms terms_made_by(const grun_ir_node *node)
{
    if (node->op == &grun_op_mul && node->in[0] == node->in[1])
        return GRUN_TERMS_SQUARES;
    return node->op == &grun_op_abs ? GRUN_TERMS_MAGNITUDES : GRUN_TERMS_ELEMENTS;
}

static grun_value *absorb(grun_ir *ir, const grun_ir_node *node)
{
    if (node->op != &grun_op_reduce_sum && node->op != &grun_op_reduce_mean)
        return NULL;
    const grun_value *summed = node->in[0];
    const grun_ir_node *maker = summed->producer;
    grun_reduce_attrs attrs = *(const grun_reduce_attrs *)node->attrs;
    if (!maker || maker->guard != node->guard || summed->uses != 1 ||
        summed->fact.dtype != GRUN_F32 || attrs.terms != GRUN_TERMS_ELEMENTS)
        return NULL;
    attrs.terms = terms_made_by(maker);
    if (attrs.terms != GRUN_TERMS_ELEMENTS)
        return GRUN_EMIT_OP(ir, node->op, &attrs, sizeof attrs, maker->in[0], node->in[1]);
    return NULL;
}

void grun_absorb_terms(grun_ir *ir)
{
    grun_ir_replace_each(ir, absorb);
}
