/* Has an elementwise op read what was to be broadcast for it, since it can broadcast by itself. If
 * its result is then too small, that is broadcast instead, and the next op may do the same. */
#include "kernels/array/array.h"
#include "server/compile/passes/passes.h"

#define MOST_OPERANDS 3

/* With every shape known, the broadcast has been checked already. */
static grun_value *unbroadcast(grun_value *value)
{
    const grun_ir_node *maker = value->producer;
    bool is_broadcast = maker && (maker->op == &grun_op_broadcast || maker->op == &grun_op_expand);
    return is_broadcast && grun_shape_known(&maker->in[0]->fact.shape) &&
                   grun_fact_known(&maker->in[1]->fact)
               ? maker->in[0]
               : value;
}

static grun_value *postpone(grun_ir *ir, const grun_ir_node *node)
{
    const grun_shape *shape = &node->out->fact.shape;
    if (!node->op->elementwise || !grun_shape_known(shape))
        return NULL;
    grun_value *in[MOST_OPERANDS];
    bool changes = false;
    for (int i = 0; i < node->inputs; i++) {
        if (!grun_shape_known(&node->in[i]->fact.shape))
            return NULL;
        in[i] = unbroadcast(node->in[i]);
        changes |= in[i] != node->in[i];
    }
    if (!changes || !grun_shape_count(shape))
        return NULL;
    grun_value *result = grun_ir_redo(ir, node, in);
    if (grun_shape_equal(&result->fact.shape, shape))
        return result;
    return GRUN_EMIT(ir, broadcast, result, grun_ir_ints(ir, shape->dims, shape->rank));
}

void grun_postpone_broadcasts(grun_ir *ir)
{
    grun_ir_replace_each(ir, postpone);
}
