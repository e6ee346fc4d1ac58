/* Calls, conditionals and loops: those made of functions, and those that are wired into the graph.
 */
#include "server/compile/lowering/calls.h"
#include "server/dialects/tensorflow/node.h"

/* The node's inputs from `first` on, and its outputs. */
static grun_call_site site_of(const grun_tf_call *op, int first)
{
    return (grun_call_site){ op->lowering->caller, op->ir,  op->in + first,
                             op->inputs - first,   op->out, op->outputs };
}

static grun_value *outcome(const grun_tf_call *op, bool returns)
{
    op->lowering->dead = !returns;
    return op->out[0];
}

static grun_value *call(grun_tf_call *op)
{
    grun_call_site site = site_of(op, 0);
    return outcome(op, grun_lower_call(&site, grun_tf_function_name(op, "f")));
}

static grun_value *conditional(grun_tf_call *op)
{
    grun_call_site site = site_of(op, 1);
    const char *ways[] = { grun_tf_function_name(op, "else_branch"),
                           grun_tf_function_name(op, "then_branch") };
    return outcome(op, grun_lower_choice(&site, GRUN_SELECT_TRUTH, op->in[0], ways, 2));
}

static grun_value *selection(grun_tf_call *op)
{
    const Tensorflow__AttrValue *branches;
    if (!GRUN_IR_TRY(op->ir, grun_tf_attr_required(grun_tf_node_of(op->node), "branches",
                                                   GRUN_TF_FUNCTIONS, &branches, &op->ir->error)))
        return NULL;
    size_t count = branches->list->n_func;
    if (!count || count > GRUN_ANY_COUNT)
        return grun_tf_invalid(op, "has %zu branches, but must have from 1 to %d", count,
                               GRUN_ANY_COUNT);
    const char **ways = grun_ir_alloc(op->ir, count, sizeof *ways);
    for (size_t i = 0; ways && i < count; i++)
        ways[i] = branches->list->func[i]->name;
    grun_call_site site = site_of(op, 1);
    return outcome(op, grun_lower_choice(&site, GRUN_SELECT_INDEX, op->in[0], ways, (int)count));
}

static grun_value *loop(grun_tf_call *op)
{
    grun_call_site site = site_of(op, 0);
    const char *test = grun_tf_function_name(op, "cond");
    grun_lower_while(&site, test, grun_tf_function_name(op, "body"));
    return op->out[0];
}

const grun_tf_op grun_tf_control_ops[] = {
    { "PartitionedCall", "*Tin -> *Tout", call },
    { "StatefulPartitionedCall", "*Tin -> *Tout", call, .stateful = true },
    { "StatelessIf", "Tcond *Tin -> *Tout", conditional },
    { "If", "Tcond *Tin -> *Tout", conditional, .stateful = true },
    { "StatelessCase", "int32 *Tin -> *Tout", selection },
    { "Case", "int32 *Tin -> *Tout", selection, .stateful = true },
    { "StatelessWhile", "*T -> *T", loop },
    { "While", "*T -> *T", loop, .stateful = true },

    { "Switch", "T bool -> output_false:T output_true:T", .role = GRUN_ROLE_SWITCH },
    { "RefSwitch", "&T bool -> output_false:&T output_true:&T", .role = GRUN_ROLE_SWITCH },
    { "Merge", "N*T -> output:T value_index:int32", .role = GRUN_ROLE_MERGE },
    { "RefMerge", "&N*T -> output:&T value_index:int32", .role = GRUN_ROLE_MERGE },
    { "ControlTrigger", "->", .role = GRUN_ROLE_TRIGGER },
    { "Enter", "T -> T", .role = GRUN_ROLE_ENTER },
    { "RefEnter", "&T -> &T", .role = GRUN_ROLE_ENTER },
    { "LoopCond", "bool -> bool", .role = GRUN_ROLE_TEST },
    { "NextIteration", "T -> T", .role = GRUN_ROLE_NEXT },
    { "RefNextIteration", "&T -> &T", .role = GRUN_ROLE_NEXT },
    { "Exit", "T -> T", .role = GRUN_ROLE_EXIT },
    { "RefExit", "&T -> &T", .role = GRUN_ROLE_EXIT },
    { 0 },
};
