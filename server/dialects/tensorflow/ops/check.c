/* Ops that stop a run when its data is wrong. */
#include "kernels/host.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/guards.h"

static grun_value *assertion(grun_tf_call *op)
{
    grun_assert_attrs attrs = { grun_tf_int(op, "summarize", 3) };
    grun_value **in = grun_ir_alloc(op->ir, (size_t)op->inputs, sizeof *in);
    if (!in)
        return NULL;
    for (int i = 0; i < op->inputs; i++)
        in[i] = i ? op->in[i] : grun_ir_ranked(op->ir, op->in[0], "the condition", 0);
    grun_ir_add(op->ir, &(grun_ir_call){ &grun_op_assert, &attrs, sizeof attrs, in, op->inputs },
                op->out);
    return NULL;
}

static grun_value *check_numerics(grun_tf_call *op)
{
    grun_value *in[] = { op->in[0], grun_ir_text(op->ir, grun_tf_string(op, "message")) };
    grun_ir_add(op->ir, &(grun_ir_call){ &grun_op_check_finite, .in = in, .inputs = 2 }, op->out);
    return op->in[0];
}

const grun_tf_op grun_tf_check_ops[] = {
    { "Assert", "bool *T ->", assertion, .stateful = true },
    { "CheckNumerics", "T -> T", check_numerics, .stateful = true },
    { "CheckNumericsV2", "T -> T", check_numerics, .stateful = true },
    { 0 },
};
