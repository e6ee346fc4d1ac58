/* Joins two transpositions that have reshapes between them, as where tokens become an image for a
 * convolution and then tokens again. Whether they cancel is left until the shapes are known.
 *
 * An activation between them moves ahead of both, where an epilogue may take it. */
#include "kernels/array/array.h"
#include "server/compile/compose/compose.h"
#include "server/compile/passes/passes.h"

#define MAX_STEPS 6

/* Whether a node maps the elements of input 0, perhaps with the help of a scalar. */
static bool is_activation(const grun_ir_node *node)
{
    return node->op->elementwise &&
           (node->inputs == 1 || (node->inputs == 2 && node->in[1]->fact.shape.rank == 0));
}

static grun_value *join(grun_ir *ir, const grun_measures *measures, const grun_ir_node *node)
{
    if (node->op != &grun_op_transpose || node->guard)
        return NULL;
    const grun_ir_node *between[MAX_STEPS], *first = node->in[0]->producer;
    int steps = 0;
    for (;; first = first->in[0]->producer) {
        if (!first || first->outputs != 1 || first->out->fact.dtype != GRUN_F32 || first->guard ||
            !grun_is_read(measures, first->out, 1))
            return NULL;
        if (first->op == &grun_op_transpose)
            break;
        if (steps == MAX_STEPS || !(is_activation(first) || first->op->traits & GRUN_OP_VIEW))
            return NULL;
        between[steps++] = first;
    }

    grun_value *x = first->in[0];
    while (steps--) {
        const grun_ir_node *step = between[steps];
        if (is_activation(step))
            x = grun_ir_redo(ir, step, (grun_value *[]){ x, step->in[step->inputs - 1] });
    }
    grun_value *shape = grun_ir_dims(ir, node->in[0]);
    return GRUN_EMIT(ir, retranspose, x, first->in[1], shape, node->in[1]);
}

void grun_join_transposes(grun_ir *ir)
{
    grun_ir_replace_measured(ir, join);
}
