/* Computes what depends on constants alone. The builder has done the small cases; this adds each
 * remaining one again, now that large results are allowed and each can go after its last use. */
#include "common/paging.h"
#include "server/compile/passes/passes.h"

static void fold(grun_ir *ir, grun_ir_node *node, void *context)
{
    (void)context;
    if (node->op->traits & (GRUN_OP_EFFECT | GRUN_OP_OBJECTS))
        return;
    for (int i = 0; i < node->inputs; i++)
        if (!grun_fact_known(&node->in[i]->fact))
            return;
    grun_value **out = grun_ir_redo_all(ir, node, node->in);
    if (!out)
        return;
    /* The graph still holds its own constants, which the program is now done with. */
    for (int i = 0; i < node->inputs && node->outputs && !out[0]->producer; i++) {
        grun_buffer *source = node->in[i]->fact.buffer;
        if (node->in[i]->uses == 1 && source && source->refs > 1 && source != out[0]->fact.buffer)
            grun_buffer_page_out(source);
    }
    for (int i = 0; i < node->outputs; i++)
        grun_ir_replace(ir, &node->out[i], out[i]);
}

void grun_fold_constants(grun_ir *ir)
{
    ir->folds_large = true;
    grun_ir_rewrite(ir, fold, NULL);
}
