/* The training ops. Each has up to four forms, on aliases or resources and dense or sparse, which
 * all take their operands in one order. A sparse form has indices after the gradient. */
#include <string.h>

#include "kernels/state/optimizer.h"
#include "server/dialects/tensorflow/variables.h"

#define RATE GRUN_STEP_RATE
#define MOMENTUM GRUN_STEP_MOMENTUM
#define DECAY GRUN_STEP_DECAY
#define POWERS GRUN_STEP_MOMENTUM_POWER, GRUN_STEP_DECAY_POWER
#define EPSILON GRUN_STEP_EPSILON
#define L1_L2 GRUN_STEP_L1, GRUN_STEP_L2
#define GRADIENT GRUN_STEP_GRADIENT

typedef struct form {
    const char *name; /* after "Apply" */
    grun_optimizer optimizer;
    uint8_t roles[GRUN_MOST_ROLES];
    const char *option; /* the attribute whose other value sets the core op's option */
    bool usual;
} form;

static const form forms[] = {
    { "GradientDescent", GRUN_DESCENT, { RATE, GRADIENT } },
    { "ProximalGradientDescent", GRUN_PROXIMAL, { RATE, L1_L2, GRADIENT } },
    { "Momentum", GRUN_MOMENTUM, { RATE, GRADIENT, MOMENTUM }, "use_nesterov" },
    { "KerasMomentum", GRUN_VELOCITY, { RATE, GRADIENT, MOMENTUM }, "use_nesterov" },
    { "Adagrad", GRUN_ADAGRAD, { RATE, GRADIENT }, "update_slots", true },
    { "AdagradV2", GRUN_ADAGRAD, { RATE, EPSILON, GRADIENT }, "update_slots", true },
    { "ProximalAdagrad", GRUN_PROXIMAL_ADAGRAD, { RATE, L1_L2, GRADIENT } },
    { "Adadelta", GRUN_ADADELTA, { RATE, DECAY, EPSILON, GRADIENT } },
    { "RMSProp", GRUN_RMSPROP, { RATE, DECAY, MOMENTUM, EPSILON, GRADIENT } },
    { "CenteredRMSProp", GRUN_CENTERED_RMSPROP, { RATE, DECAY, MOMENTUM, EPSILON, GRADIENT } },
    { "Adam", GRUN_ADAM, { POWERS, RATE, MOMENTUM, DECAY, EPSILON, GRADIENT }, "use_nesterov" },
    { "AdamWithAmsgrad", GRUN_AMSGRAD, { POWERS, RATE, MOMENTUM, DECAY, EPSILON, GRADIENT } },
    { "AdaMax",
      GRUN_ADAMAX,
      { GRUN_STEP_MOMENTUM_POWER, RATE, MOMENTUM, DECAY, EPSILON, GRADIENT } },
    { "Ftrl", GRUN_FTRL, { GRADIENT, RATE, L1_L2, GRUN_STEP_RATE_POWER }, "multiply_linear_by_lr" },
    { "FtrlV2",
      GRUN_FTRL,
      { GRADIENT, RATE, L1_L2, GRUN_STEP_SHRINKAGE, GRUN_STEP_RATE_POWER },
      "multiply_linear_by_lr" },
};

static const form *form_of(const grun_tf_op *row)
{
    const char *name = strstr(row->name, "Apply") + strlen("Apply");
    const form *found = forms;
    while (strcmp(found->name, name) != 0)
        found++;
    return found;
}

#define SPARSE 1

static grun_value *apply(grun_tf_call *op)
{
    const form *how = form_of(op->row);
    grun_optimize_attrs attrs = { how->optimizer };
    attrs.option = how->option && grun_tf_bool(op, how->option, how->usual) != how->usual;
    for (int i = 0, count = 0; how->roles[i]; i++) {
        attrs.roles[count++] = how->roles[i];
        if (how->roles[i] == GRADIENT && op->row->variant == SPARSE)
            attrs.roles[count++] = GRUN_STEP_ROWS;
    }
    int states = grun_optimizer_states(how->optimizer);
    for (int i = 0; i < states; i++)
        grun_tf_variable(op, i);
    grun_ir_change(op->ir, &(grun_ir_call){ &grun_op_optimize, &attrs, sizeof attrs, op->in,
                                            op->inputs, states });
    return op->outputs ? op->in[0] : NULL;
}

/* `before` is the operands up to the gradient, and `after` the rest. */
#define TIMES_1(term) term
#define TIMES_2(term) term term
#define TIMES_3(term) term term term
#define TIMES_4(term) term term term term
#define ROW(name, signature, kind)                                \
    {                                                             \
        name, signature, apply, .variant = (kind), GRUN_TF_WRITES \
    }
#define ON_RESOURCES(name, states, operands, kind) \
    ROW("Resource" name, TIMES_##states("resource ") operands " ->", kind)
#define ON_BOTH(name, states, operands, kind)                 \
    ROW(name, TIMES_##states("&T ") operands " -> &T", kind), \
        ON_RESOURCES(name, states, operands, kind)
#define ALL_FORMS(name, states, before, after)      \
    ON_BOTH("Apply" name, states, before after, 0), \
        ON_BOTH("SparseApply" name, states, before " Tindices" after, SPARSE)

const grun_tf_op grun_tf_optimizer_ops[] = {
    ON_BOTH("ApplyGradientDescent", 1, "T T", 0),
    ALL_FORMS("ProximalGradientDescent", 1, "T T T T", ""),
    ALL_FORMS("Momentum", 2, "T T", " T"),
    ON_RESOURCES("ApplyKerasMomentum", 2, "T T T", 0),
    ON_RESOURCES("SparseApplyKerasMomentum", 2, "T T Tindices T", SPARSE),
    ALL_FORMS("Adagrad", 2, "T T", ""),
    ALL_FORMS("AdagradV2", 2, "T T T", ""),
    ALL_FORMS("ProximalAdagrad", 2, "T T T T", ""),
    ALL_FORMS("Adadelta", 3, "T T T T", ""),
    ALL_FORMS("RMSProp", 3, "T T T T T", ""),
    ALL_FORMS("CenteredRMSProp", 4, "T T T T T", ""),
    ON_BOTH("ApplyAdam", 3, "T T T T T T T", 0),
    ON_RESOURCES("ApplyAdamWithAmsgrad", 4, "T T T T T T T", 0),
    ON_BOTH("ApplyAdaMax", 3, "T T T T T T", 0),
    ALL_FORMS("Ftrl", 3, "T", " T T T T"),
    ALL_FORMS("FtrlV2", 3, "T", " T T T T T"),
    { 0 },
};
