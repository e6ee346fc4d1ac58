/* Takes the nodes in their turns, works out where each is live, and has the dialect lower it. */
#include "server/compile/lowering/scope.h"

#include <string.h>

#include "server/compile/state.h"

#define DEEPEST 100

void grun_scope_clear(grun_scope *scope)
{
    grun_pruned_clear(&scope->pruned);
    grun_free(scope->in.items);
    grun_arena_clear(&scope->arena);
}

bool grun_lowerer_descend(grun_lowerer *lowerer, grun_ir *ir)
{
    if (lowerer->depth == DEEPEST)
        grun_ir_fail(
            ir, GRUN_RESOURCE_EXHAUSTED,
            "calls and loops nest deeper than the limit of %d; a function may not call itself",
            DEEPEST);
    lowerer->depth += ir->status == GRUN_OK;
    return ir->status == GRUN_OK;
}

grun_lowered *grun_scope_node(const grun_scope *scope, const grun_node *node)
{
    return &scope->nodes[grun_pruned_place(&scope->pruned, node)];
}

grun_guarded grun_scope_edge(grun_scope *scope, grun_edge edge)
{
    size_t feed = grun_pruned_feed(&scope->pruned, edge);
    if (feed != GRUN_ABSENT && !scope->feeds[feed])
        return (grun_guarded){ NULL, &grun_never };
    if (feed != GRUN_ABSENT)
        return (grun_guarded){ edge.output == GRUN_CONTROL ? NULL : scope->feeds[feed],
                               scope->base };
    const grun_lowered *source = grun_scope_node(scope, edge.node);
    if (edge.output == GRUN_CONTROL || source->guard == &grun_never)
        return (grun_guarded){ NULL, source->guard };
    if (source->opaque)
        return (grun_guarded){ &scope->unknown, source->guard };
    if (edge.output == GRUN_FIRST_OUTPUT && !source->outputs)
        return (grun_guarded){ NULL, source->guard };

    int output = GRUN_MAX(edge.output, 0);
    if (output >= source->outputs)
        return (grun_guarded){
            grun_ir_fail(scope->ir, GRUN_INVALID_ARGUMENT,
                         "node \"%.400s\" (%.100s) has %d output%s, so there is no output %d",
                         edge.node->name, edge.node->op, source->outputs,
                         source->outputs == 1 ? "" : "s", output),
            scope->base
        };
    grun_value *guard = source->guards ? source->guards[output] : source->guard;
    return (grun_guarded){ guard == &grun_never ? NULL : source->out[output], guard };
}

/* An alias is read where it is live. */
static grun_guarded dereference(grun_ir *ir, grun_guarded operand)
{
    grun_value *outer = ir->guard;
    ir->guard = operand.guard;
    if (operand.value)
        operand.value = grun_ir_dereference(ir, operand.value);
    ir->guard = outer;
    return operand;
}

grun_guarded grun_scope_result(grun_scope *scope, grun_edge edge)
{
    grun_ir *ir = scope->ir;
    size_t place = grun_pruned_source(&scope->pruned, edge);
    if (place != GRUN_ABSENT && scope->schedule.in_loop && scope->schedule.in_loop[place]) {
        if (!scope->observer)
            grun_ir_fail(ir, GRUN_INVALID_ARGUMENT, "node \"%.400s\" is inside a loop",
                         edge.node->name);
        return (grun_guarded){ NULL, &grun_never };
    }
    ir->origin = edge.node;
    ir->guard = scope->base;
    grun_guarded result = dereference(ir, grun_scope_edge(scope, edge));
    if (!result.value || result.guard == scope->base)
        return result;
    return (grun_guarded){ grun_ir_settle(ir, result), scope->base };
}

/* Names every kind of op that is missing, each with the first node that needs it. */
static grun_status refuse_unsupported(const grun_scope *scope, grun_error *err)
{
    const grun_lowerer *l = scope->lowerer;
    GRUN_SCOPED(grun_map) listed = { 0 };
    grun_error list;
    for (size_t i = 0; i < scope->pruned.nodes.count; i++) {
        const grun_node *node = scope->pruned.nodes.items[i];
        if (l->dialect->supports(l->library, node) ||
            grun_map_get(&listed, node->op, strlen(node->op)))
            continue;
        if (!listed.count)
            grun_error_set(&list, GRUN_UNIMPLEMENTED,
                           "this run needs ops that graphrun does not support:");
        grun_error_append(&list, "%s %.100s (node \"%.80s\")", listed.count ? "," : "", node->op,
                          node->name);
        GRUN_TRY(grun_map_put(&listed, node->op, strlen(node->op), (void *)node, err));
    }
    if (!listed.count)
        return GRUN_OK;
    *err = list;
    return GRUN_UNIMPLEMENTED;
}

/* ---- Nodes */

/* Gathers the inputs in `scope->in`, and yields the guard under which they are all live. */
static grun_value *gather(grun_scope *scope, const grun_node *node)
{
    grun_ir *ir = scope->ir;
    grun_value *guard = scope->base;
    if (!GRUN_IR_TRY(ir, GRUN_RESERVE(&scope->in, (size_t)node->inputs + 1, &ir->error)))
        return guard;
    for (int i = 0; i < node->inputs + node->controls && ir->status == GRUN_OK; i++) {
        grun_guarded operand = grun_scope_edge(scope, node->edges[i]);
        if (ir->status != GRUN_OK)
            grun_error_prefix(&ir->error, "input %d", i);
        if (i < node->inputs)
            scope->in.items[i] = operand.value;
        guard = grun_guard_both(ir, guard, operand.guard);
    }
    return guard;
}

static bool expect_inputs(grun_ir *ir, const grun_node *node, int count)
{
    if (node->inputs != count)
        grun_ir_fail(ir, GRUN_INVALID_ARGUMENT, "has %d inputs but takes %d", node->inputs, count);
    return ir->status == GRUN_OK;
}

/* Gives the node two outputs, with room for their guards after them. */
static bool make_pair(grun_ir *ir, grun_lowered *result)
{
    result->out = grun_ir_alloc(ir, 4, sizeof(grun_value *));
    result->outputs = result->out ? 2 : 0;
    return result->out != NULL;
}

static void lower_switch(grun_scope *scope, const grun_node *node, grun_lowered *result)
{
    grun_ir *ir = scope->ir;
    if (!expect_inputs(ir, node, 2) || !make_pair(ir, result))
        return;
    result->out[0] = result->out[1] = scope->in.items[0];
    result->guards = result->out + 2;
    if (grun_is_loop_switch(node)) { /* the test has passed */
        result->guards[0] = &grun_never;
        result->guards[1] = ir->guard;
    } else {
        grun_value *condition = grun_ir_dereference(ir, scope->in.items[1]);
        grun_ir_branch(ir, GRUN_SELECT_BOOL, condition, 2, result->guards);
    }
}

static void lower_merge(grun_scope *scope, const grun_node *node, grun_lowered *result)
{
    grun_ir *ir = scope->ir;
    grun_guarded *choices = grun_ir_alloc(ir, (size_t)node->inputs, sizeof *choices);
    if (!make_pair(ir, result))
        return;
    for (int i = 0; i < node->inputs; i++)
        choices[i] = dereference(ir, grun_scope_edge(scope, node->edges[i]));
    grun_guarded merged = grun_ir_merge(ir, choices, node->inputs, &result->out[1]);
    result->out[0] = merged.value;
    result->guard = merged.guard;
}

static void lower_by_dialect(grun_scope *scope, const grun_node *node, grun_lowered *result)
{
    grun_lowering lowering = {
        scope->ir,      node, scope->in.items, result->out, .library = scope->lowerer->library,
        .caller = scope
    };
    scope->lowerer->dialect->lower(&lowering);
    result->out = lowering.out;
    result->outputs = lowering.outputs;
    if (lowering.dead)
        result->guard = &grun_never;
}

/* Under an observer, a node that cannot be lowered is passed over. */
static bool is_worth_trying(const grun_scope *scope, const grun_node *node)
{
    const grun_lowerer *l = scope->lowerer;
    grun_error ignored;
    grun_declaration declared = { 0 };
    if (!l->dialect->supports(l->library, node) ||
        (!l->dialect->declare(node, 0, &declared, &ignored) && declared.placeholder))
        return false;
    for (int i = 0; i < node->inputs; i++)
        if (scope->in.items[i]->fact.dtype == GRUN_NO_DTYPE)
            return false;
    return true;
}

/* Returns whether it tried. */
static bool lower_node(grun_scope *scope, const grun_node *node, grun_lowered *result)
{
    grun_ir *ir = scope->ir;
    ir->origin = node;
    ir->guard = scope->base;
    *result = (grun_lowered){ &result->only, .guard = scope->base };
    if (node->role == GRUN_ROLE_MERGE)
        lower_merge(scope, node, result);
    if (node->role == GRUN_ROLE_MERGE || node->role == GRUN_ROLE_TRIGGER)
        return true;

    result->guard = gather(scope, node);
    if (result->guard == &grun_never || ir->status != GRUN_OK)
        return true;
    ir->guard = result->guard;
    if (scope->observer && !is_worth_trying(scope, node))
        return false;
    if (node->role == GRUN_ROLE_SWITCH) {
        lower_switch(scope, node, result);
    } else if (node->role < GRUN_ROLE_SWITCH) {
        lower_by_dialect(scope, node, result);
    } else if (expect_inputs(ir, node, 1)) {
        grun_value *x = scope->in.items[0];
        result->only = node->role == GRUN_ROLE_ENTER ? x : grun_ir_dereference(ir, x);
        result->outputs = 1;
    }
    return true;
}

/* Gives a node the outputs that the graph declares. */
static void presume_outputs(grun_scope *scope, const grun_node *node, grun_lowered *result)
{
    const grun_lowerer *l = scope->lowerer;
    int count = l->dialect->count_outputs(l->library, node);
    grun_value **out = grun_ir_alloc(scope->ir, (size_t)GRUN_MAX(count, 0), sizeof(grun_value *));
    *result = (grun_lowered){ out, out ? GRUN_MAX(count, 0) : 0, scope->base, .opaque = count < 0 };
    for (int i = 0; i < result->outputs; i++) {
        grun_error ignored;
        grun_declaration declared = { .shape = scope->unknown.fact.shape };
        GRUN_IGNORE(l->dialect->declare(node, i, &declared, &ignored));
        out[i] = grun_ir_feed(scope->ir, declared.dtype, &declared.shape);
    }
}

static void report(grun_scope *scope, const grun_node *node, bool tried, grun_lowered *result)
{
    grun_ir *ir = scope->ir;
    grun_error failure = ir->error;
    bool failed = GRUN_MOVE(ir->status) != GRUN_OK;
    if (failed || !tried)
        presume_outputs(scope, node, result);
    int outputs = result->guard == &grun_never ? 0 : result->outputs;
    grun_value **shown = grun_ir_alloc(ir, (size_t)outputs, sizeof(grun_value *));
    for (int i = 0; shown && i < outputs; i++) {
        size_t feed = grun_pruned_feed(&scope->pruned, (grun_edge){ node, i });
        shown[i] = feed == GRUN_ABSENT ? result->out[i] : scope->feeds[feed];
        if (shown[i]->is_alias)
            shown[i] = grun_ir_feed(ir, shown[i]->held->dtype, &shown[i]->held->shape);
    }
    grun_observation seen = { node, shown, outputs, failed ? &failure : NULL };
    (void)GRUN_IR_TRY(ir, scope->observer->observe(scope->observer->context, &seen, &ir->error));
}

void grun_scope_conclude(grun_scope *scope, const grun_node *node, bool tried)
{
    grun_ir *ir = scope->ir;
    grun_lowered *result = grun_scope_node(scope, node);
    if (grun_ir_defer_failure(ir))
        result->guard = &grun_never;
    if (scope->observer)
        report(scope, node, tried, result);
    else if (ir->status != GRUN_OK && scope->lowerer->depth < 4) /* the cause must still fit */
        grun_node_blame(node, &ir->error);
}

void grun_scope_take_turns(grun_scope *scope, const grun_turn *turns, size_t count)
{
    grun_ir *ir = scope->ir;
    for (size_t i = 0; i < count && GRUN_IR_TRY(ir, grun_stop_check(ir->stop, &ir->error)); i++) {
        const grun_node *node = turns[i].node;
        if (--scope->lowerer->nodes_left < 0)
            grun_ir_fail(ir, GRUN_RESOURCE_EXHAUSTED,
                         "the run's calls and loops expand past the limit of %d nodes",
                         GRUN_MAX_EXPANSION);
        else if (node)
            grun_scope_conclude(scope, node, lower_node(scope, node, grun_scope_node(scope, node)));
        else
            grun_scope_lower_loop(scope, turns[i].loop);
    }
}

static grun_status arrange(grun_scope *scope, const grun_boundary *cut, grun_error *err)
{
    scope->unknown.fact.shape = grun_shape_unknown(GRUN_UNKNOWN_RANK);
    GRUN_TRY(grun_prune(cut, &scope->pruned, err));
    if (!scope->observer)
        GRUN_TRY(refuse_unsupported(scope, err));
    scope->nodes = GRUN_ARENA_NEW(&scope->arena, grun_lowered, scope->pruned.nodes.count);
    if (!scope->nodes)
        return grun_no_memory(err, "compiling");
    return grun_schedule_make(&scope->pruned, &scope->arena, &scope->schedule, err);
}

void grun_scope_lower(grun_scope *scope, const grun_boundary *cut)
{
    if (GRUN_IR_TRY(scope->ir, arrange(scope, cut, &scope->ir->error)))
        grun_scope_take_turns(scope, scope->schedule.top->turns, scope->schedule.top->turn_count);
}
