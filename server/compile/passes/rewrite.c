/* Editing the IR in place. A replaced value forwards to its replacement, and its users, which all
 * come later, are brought up to date as the walk reaches them. */
#include "server/compile/passes/passes.h"

static bool is_dead(const grun_ir_node *node)
{
    for (int i = 0; i < node->outputs; i++)
        if (node->out[i].uses)
            return false;
    return !(node->op->traits & GRUN_OP_EFFECT);
}

static void let_go_if_unused(grun_value *constant)
{
    if (constant->uses || !constant->fact.buffer)
        return;
    grun_buffer_unref(GRUN_MOVE(constant->fact.buffer));
    constant->fact.data = NULL;
}

/* Unlinks a node, and pushes it on a stack that is threaded through `previous`. */
static void unlink_onto(grun_ir *ir, grun_ir_node *node, grun_ir_node **stack)
{
    *(node->previous ? &node->previous->next : &ir->first) = node->next;
    *(node->next ? &node->next->previous : &ir->last) = node->previous;
    node->previous = *stack;
    *stack = node;
}

/* Removes a dead node, and then all that only it kept alive. */
static void remove_dead(grun_ir *ir, grun_ir_node *node)
{
    grun_ir_node *stack = NULL;
    unlink_onto(ir, node, &stack);
    while (stack) {
        node = stack;
        stack = node->previous;
        for (int i = 0; i < node->inputs + !!node->guard; i++) {
            grun_value *in = i < node->inputs ? node->in[i] : node->guard;
            in->uses--;
            if (!in->producer)
                let_go_if_unused(in);
            else if (!in->uses && is_dead(in->producer))
                unlink_onto(ir, in->producer, &stack);
        }
    }
}

static void follow_replacements(grun_value **values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        while (values[i] && values[i]->replacement)
            values[i] = values[i]->replacement;
}

void grun_ir_rewrite(grun_ir *ir, grun_rule rule, void *context)
{
    for (grun_ir_node *node = ir->first, *next; node; node = next) {
        if (!GRUN_IR_TRY(ir, grun_stop_check(ir->stop, &ir->error)))
            return;
        next = node->next;
        follow_replacements(node->in, (size_t)node->inputs);
        follow_replacements(&node->guard, 1);
        ir->guard = node->guard;
        ir->cursor = node;
        ir->origin = node->origin;
        if (rule && !is_dead(node))
            rule(ir, node, context);
        if (ir->status != GRUN_OK)
            grun_node_blame(node->origin, &ir->error);
        else if (is_dead(node))
            remove_dead(ir, node);
    }
    ir->cursor = NULL;
    ir->guard = NULL;
    follow_replacements(ir->results.items, ir->results.count);
}

void grun_ir_sweep(grun_ir *ir)
{
    grun_ir_rewrite(ir, NULL, NULL);
    for (size_t i = 0; i < ir->constants.count; i++)
        let_go_if_unused(ir->constants.items[i]);
}

void grun_ir_replace(grun_ir *ir, grun_value *output, grun_value *with)
{
    if (!with || ir->status != GRUN_OK)
        return;
    with->uses += output->uses;
    output->uses = 0;
    output->replacement = with;
}

static void apply_replacer(grun_ir *ir, grun_ir_node *node, void *context)
{
    grun_replacer **replacer = context;
    if (node->outputs == 1)
        grun_ir_replace(ir, node->out, (*replacer)(ir, node));
}

void grun_ir_replace_each(grun_ir *ir, grun_replacer *replacer)
{
    grun_ir_rewrite(ir, apply_replacer, (void *)&replacer);
}

grun_ir_call grun_ir_call_of(const grun_ir_node *node)
{
    return (grun_ir_call){ node->op, node->attrs,  node->attrs_bytes,
                           node->in, node->inputs, node->outputs };
}

grun_value *grun_ir_redo(grun_ir *ir, const grun_ir_node *node, grun_value *const *in)
{
    grun_ir_call call = grun_ir_call_of(node);
    call.in = in;
    return grun_ir_add_one(ir, &call);
}

grun_value **grun_ir_redo_all(grun_ir *ir, const grun_ir_node *node, grun_value *const *in)
{
    grun_value **out = grun_ir_alloc(ir, (size_t)node->outputs, sizeof(grun_value *));
    grun_ir_call call = grun_ir_call_of(node);
    call.in = in;
    if (out)
        grun_ir_add(ir, &call, out);
    return ir->status == GRUN_OK ? out : NULL;
}

void *grun_ir_notes(grun_ir *ir, size_t item_bytes)
{
    void *notes = grun_alloc_zeroed((size_t)ir->values + 1, item_bytes);
    if (!notes)
        ir->status = grun_no_memory(&ir->error, "compiling");
    return notes;
}
