/* Turns a frame into a loop. Its state is what enters it, and then what its merges carry round. */
#include "server/compile/lowering/scope.h"
#include "server/compile/state.h"

typedef struct framed {
    grun_scope *scope;
    const grun_frame *frame;
} framed;

static void set_output(grun_scope *scope, const grun_node *node, grun_value *value,
                       grun_value *guard)
{
    grun_lowered *result = grun_scope_node(scope, node);
    *result = (grun_lowered){ &result->only, 1, guard, .only = value };
}

static grun_value *first_output(grun_scope *scope, const grun_node *node)
{
    scope->ir->origin = node;
    scope->ir->guard = NULL;
    return grun_ir_settle(scope->ir, grun_scope_edge(scope, (grun_edge){ node, 0 }));
}

static void build(void *context, grun_ir *body, grun_value *const *state, grun_value **next)
{
    framed *self = context;
    grun_scope *scope = self->scope;
    const grun_frame *frame = self->frame;
    grun_ir *outer = scope->ir;
    grun_value *base = GRUN_MOVE(scope->base);
    scope->ir = body;
    size_t enters = frame->enters.count;
    for (size_t i = 0; i < enters; i++) {
        set_output(scope, frame->enters.items[i], state[i], NULL);
        next[i] = state[i];
    }
    for (size_t i = 0; i < frame->merges.count && body->status == GRUN_OK; i++) {
        set_output(scope, frame->merges.items[i], state[enters + i], NULL);
        grun_scope_conclude(scope, frame->merges.items[i], true);
    }

    grun_scope_take_turns(scope, frame->turns, frame->head_count);
    if (body->status == GRUN_OK)
        grun_ir_test(body, first_output(scope, frame->test));
    grun_scope_take_turns(scope, frame->turns + frame->head_count,
                          frame->turn_count - frame->head_count);
    for (size_t i = 0; i < frame->merges.count && body->status == GRUN_OK; i++) {
        const grun_node *merge = frame->merges.items[i];
        next[enters + i] = first_output(scope, merge->edges[grun_back_edge(merge)].node);
    }
    scope->ir = outer;
    scope->base = base;
}

/* The merge whose last value leaves by an exit, or NULL if it is not wired as a loop's exits are.
 */
static const grun_node *merge_behind(const grun_node *exit)
{
    if (exit->inputs != 1 || exit->edges->output != 0 || !grun_is_loop_switch(exit->edges->node))
        return NULL;
    grun_edge carried = exit->edges->node->edges[0];
    return carried.output == 0 && grun_back_edge(carried.node) >= 0 ? carried.node : NULL;
}

static grun_status check(const grun_frame *frame, grun_error *err)
{
    bool tests_first = false;
    for (size_t i = 0; frame->test && i < frame->head_count; i++)
        tests_first |= frame->turns[i].node == frame->test;
    if (!tests_first)
        return grun_invalid(err, "its loop has no test that comes before the body");
    for (size_t i = 0; i < frame->merges.count; i++) {
        const grun_node *merge = frame->merges.items[i];
        if (merge->edges[!grun_back_edge(merge)].node->role != GRUN_ROLE_ENTER)
            return grun_invalid(err, "the merge \"%.400s\" does not start from an enter",
                                merge->name);
    }
    for (size_t i = 0; i < frame->exits.count; i++)
        if (!merge_behind(frame->exits.items[i]))
            return grun_invalid(
                err, "the exit \"%.400s\" does not follow a merge and a switch on the test",
                frame->exits.items[i]->name);
    return GRUN_OK;
}

/* Yields the loop's guard, and leaves each merge with its last value. */
static grun_value *add_loop(grun_scope *scope, const grun_frame *frame)
{
    grun_ir *ir = scope->ir;
    size_t enters = frame->enters.count, count = enters + frame->merges.count;
    grun_value **initial = grun_ir_alloc(ir, 2 * count, sizeof(grun_value *));
    if (!GRUN_IR_TRY(ir, check(frame, &ir->error)))
        return NULL;
    grun_value *guard = scope->base, ** final = initial + count;
    for (size_t i = 0; i < enters; i++) {
        grun_guarded entering = grun_scope_edge(scope, (grun_edge){ frame->enters.items[i], 0 });
        initial[i] = entering.value;
        guard = grun_guard_both(ir, guard, entering.guard);
    }
    if (guard == &grun_never || !grun_lowerer_descend(scope->lowerer, ir))
        return guard;
    ir->guard = guard;
    for (size_t i = enters; i < count; i++) {
        const grun_node *merge = frame->merges.items[i - enters];
        grun_guarded entering = grun_scope_edge(scope, merge->edges[!grun_back_edge(merge)]);
        initial[i] = grun_ir_dereference(ir, entering.value);
    }
    grun_ir_loop(ir, &(grun_loop){ initial, (int)count, build, &(framed){ scope, frame } }, final);
    scope->lowerer->depth--;
    for (size_t i = enters; i < count; i++)
        set_output(scope, frame->merges.items[i - enters], final[i], guard);
    return guard;
}

void grun_scope_lower_loop(grun_scope *scope, const grun_frame *frame)
{
    grun_ir *ir = scope->ir;
    ir->origin = frame->exits.items[0];
    ir->guard = scope->base;
    grun_value *guard = add_loop(scope, frame);
    bool failed = ir->status != GRUN_OK;
    for (size_t i = 0; i < frame->exits.count; i++) {
        const grun_node *exit = frame->exits.items[i];
        if (failed || guard == &grun_never)
            set_output(scope, exit, NULL, &grun_never);
        else
            set_output(scope, exit, grun_scope_node(scope, merge_behind(exit))->only, guard);
        if (i == 0 || ir->status == GRUN_OK)
            grun_scope_conclude(scope, exit, !failed || !scope->observer);
    }
}
