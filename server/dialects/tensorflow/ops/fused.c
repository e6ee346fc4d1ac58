/* The products that TensorFlow's optimiser has fused with what follows them. They are taken apart
 * into the ops that they name, which the compiler then fuses in its own way. */
#include <string.h>

#include "kernels/math/elementwise.h"
#include "server/compile/compose/activations.h"
#include "server/compile/compose/arithmetic.h"
#include "server/dialects/tensorflow/registry.h"

/* Lowers the node as if it were another op, which finds its attributes there too. */
static grun_value *lower_as(const grun_tf_call *op, const char *name, grun_value *const *in,
                            int inputs)
{
    grun_value *out;
    grun_tf_call call = { op->ir, op->node, grun_tf_op_find(name), inputs, 1, in, &out };
    return call.row->lower(&call);
}

static grun_value *bias_add(grun_tf_call *op, grun_value *x, grun_value *const *args)
{
    return lower_as(op, "BiasAdd", (grun_value *[]){ x, args[0] }, 2);
}

static grun_value *add(grun_tf_call *op, grun_value *x, grun_value *const *args)
{
    return GRUN_EMIT(op->ir, add, x, args[0]);
}

/* (scale, offset, mean, variance) */
static grun_value *batch_norm(grun_tf_call *op, grun_value *x, grun_value *const *args)
{
    grun_ir *ir = op->ir;
    if (grun_tf_choice(op, "data_format", "NHWC NCHW"))
        return grun_ir_fail(ir, GRUN_UNIMPLEMENTED, "a fused batch norm is not supported in NCHW");
    grun_value *epsilon = grun_ir_like(ir, x, grun_tf_float(op, "epsilon", 1e-4));
    grun_value *gain =
        GRUN_EMIT(ir, mul, args[0], GRUN_EMIT(ir, rsqrt, GRUN_EMIT(ir, add, args[3], epsilon)));
    grun_value *bias = GRUN_EMIT(ir, sub, args[1], GRUN_EMIT(ir, mul, args[2], gain));
    return bias_add(op, GRUN_EMIT(ir, mul, x, gain), &bias);
}

static grun_value *leaky_relu(grun_tf_call *op, grun_value *x,
                              __attribute__((unused)) grun_value *const *args)
{
    return grun_ir_leaky_relu(op->ir, x, grun_tf_float(op, "leakyrelu_alpha", 0.2F));
}

static const struct step {
    const char *name;
    int args;
    /* NULL for an op of one input and no attributes */
    grun_value *(*lower)(grun_tf_call *op, grun_value *x, grun_value *const *args);
} steps[] = {
    { "BiasAdd", 1, bias_add },
    { "Add", 1, add },
    { "FusedBatchNorm", 4, batch_norm },
    { "LeakyRelu", 0, leaky_relu },
    { "Relu" },
    { "Relu6" },
    { "Elu" },
    { "Sigmoid" },
    { "Tanh" },
};

static const struct step *step_named(grun_string name)
{
    for (size_t i = 0; i < GRUN_COUNT(steps); i++)
        if (strlen(steps[i].name) == name.size && !memcmp(steps[i].name, name.data, name.size))
            return &steps[i];
    return NULL;
}

static grun_value *fused(grun_tf_call *op)
{
    grun_value *x = lower_as(op, op->row->name + strlen("_Fused"), op->in, 2);
    size_t count;
    const grun_string *names = grun_tf_strings(op, "fused_ops", &count);
    int used = 2;
    for (size_t i = 0; i < count; i++) {
        const struct step *step = step_named(names[i]);
        if (!step)
            return grun_ir_fail(op->ir, GRUN_UNIMPLEMENTED, "a fused \"%.*s\" is not supported",
                                (int)GRUN_MIN(names[i].size, 40), names[i].data);
        if (used + step->args > op->inputs)
            return grun_tf_invalid(op, "the fused %s lacks an argument", step->name);
        x = step->lower ? step->lower(op, x, op->in + used) : lower_as(op, step->name, &x, 1);
        used += step->args;
    }
    return used == op->inputs ? x : grun_tf_invalid(op, "no fused op takes input %d", used);
}

const grun_tf_op grun_tf_fused_ops[] = {
    { "_FusedConv2D", "T T *TArgs num_host_args*float32 -> T", fused, .empty_lists = true },
    { "_FusedMatMul", "T T num_args*T -> T", fused, .empty_lists = true },
    { 0 },
};
