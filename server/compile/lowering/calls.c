/* Each call lowers its function in a scope of its own, with the operands as feeds. */
#include "server/compile/lowering/calls.h"

#include <string.h>

#include "server/compile/lowering/scope.h"

static grun_status find(const grun_call_site *site, const char *name, const grun_function **out,
                        grun_error *err)
{
    const grun_lowerer *l = site->caller->lowerer;
    GRUN_TRY(l->dialect->function(l->library, name, out, err));
    if ((*out)->argument_count == site->inputs && (*out)->result_count == site->outputs)
        return GRUN_OK;
    return grun_invalid(err, "function \"%.400s\" has %d arguments and %d results, not %d and %d",
                        name, (*out)->argument_count, (*out)->result_count, site->inputs,
                        site->outputs);
}

static bool inline_function(const grun_call_site *site, const grun_function *function)
{
    grun_ir *ir = site->ir;
    GRUN_SCOPED(grun_scope)
    scope = { site->caller->lowerer, ir, ir->guard, site->in, site->caller, ir->origin };
    bool *stands_in = grun_ir_alloc(ir, (size_t)site->inputs, sizeof *stands_in);
    if (!stands_in)
        return false;
    memset(stands_in, true, (size_t)site->inputs);
    grun_boundary cut = { function->arguments, function->results, (size_t)site->inputs,
                          (size_t)site->outputs + function->target_count, stands_in };
    grun_scope_lower(&scope, &cut);
    for (int i = 0; i < site->outputs && ir->status == GRUN_OK; i++)
        if (!(site->out[i] = grun_scope_result(&scope, function->results[i]).value))
            return false;
    return ir->status == GRUN_OK;
}

bool grun_lower_call(const grun_call_site *site, const char *name)
{
    grun_ir *ir = site->ir;
    const grun_function *function;
    if (!GRUN_IR_TRY(ir, find(site, name, &function, &ir->error)) ||
        !grun_lowerer_descend(site->caller->lowerer, ir))
        return false;
    const grun_node *origin = ir->origin;
    grun_value *guard = ir->guard;
    bool returns = inline_function(site, function);
    ir->origin = origin;
    ir->guard = guard;
    site->caller->lowerer->depth--;
    return returns;
}

bool grun_lower_choice(const grun_call_site *site, grun_selector kind, grun_value *selector,
                       const char *const *functions, int count)
{
    grun_ir *ir = site->ir;
    size_t outputs = (size_t)site->outputs;
    grun_value **guards = grun_ir_alloc(ir, (size_t)count, (1 + outputs) * sizeof(grun_value *));
    grun_guarded *choices = grun_ir_alloc(ir, (size_t)count, sizeof *choices);
    if (!guards || !choices)
        return false;
    grun_ir_branch(ir, kind, selector, count, guards);

    grun_value *outer = ir->guard, **results = guards + count;
    bool returns = false;
    for (int i = 0; i < count; i++) {
        if (guards[i] == &grun_never)
            continue;
        grun_call_site way = *site;
        way.out = results + (size_t)i * outputs;
        ir->guard = guards[i];
        if (grun_lower_call(&way, functions[i]))
            returns = true;
        else
            guards[i] = &grun_never;
    }
    ir->guard = outer;
    for (size_t k = 0; k < outputs && returns && ir->status == GRUN_OK; k++) {
        for (int i = 0; i < count; i++)
            choices[i] = (grun_guarded){ results[(size_t)i * outputs + k], guards[i] };
        site->out[k] = grun_ir_merge(ir, choices, count, &(grun_value *){ NULL }).value;
    }
    return returns && ir->status == GRUN_OK;
}

typedef struct looped {
    const grun_call_site *site;
    const char *test, *body;
} looped;

static void build(void *context, grun_ir *body, grun_value *const *state, grun_value **next)
{
    const looped *self = context;
    int count = self->site->inputs;
    grun_value *condition;
    bool tests = grun_lower_call(
        &(grun_call_site){ self->site->caller, body, state, count, &condition, 1 }, self->test);
    grun_ir_test(body, tests ? condition : NULL);
    if (!grun_lower_call(&(grun_call_site){ self->site->caller, body, state, count, next, count },
                         self->body))
        memset(next, 0, (size_t)count * sizeof(grun_value *));
}

void grun_lower_while(const grun_call_site *site, const char *test, const char *body)
{
    grun_loop loop = { site->in, site->inputs, build, &(looped){ site, test, body } };
    grun_ir_loop(site->ir, &loop, site->out);
}

const grun_node *grun_scope_ascend(const grun_scope **scope)
{
    const grun_node *call = (*scope)->call;
    if (call)
        *scope = (*scope)->parent;
    return call;
}
