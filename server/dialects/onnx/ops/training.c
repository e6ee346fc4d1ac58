/* The optimisers of ai.onnx.preview.training, which are pure functions.
 *
 * Their inputs are the rate, the count of steps, and then lists of equal length: tensors,
 * gradients, and one for each kind of state. Their outputs are the new tensors, and then the new
 * states. */
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/onnx/operands.h"

#define MOST_STATES 2

/* The update of one tensor, with every value in its type. */
typedef struct update {
    grun_value *rate, *steps, *is_first, *gradient;
    grun_value *x, *state[MOST_STATES]; /* to be replaced */
} update;

/* a * x + b * y */
static grun_value *mix(grun_ir *ir, double a, grun_value *x, double b, grun_value *y)
{
    return GRUN_EMIT(ir, add, grun_ir_scaled(ir, x, a), grun_ir_scaled(ir, y, b));
}

static void descend(grun_ir *ir, update *u, grun_value *direction)
{
    u->x = GRUN_EMIT(ir, sub, u->x, GRUN_EMIT(ir, mul, u->rate, direction));
}

static grun_value *over_root(grun_onnx_call *op, grun_value *x, grun_value *squares)
{
    grun_value *root = GRUN_EMIT(op->ir, sqrt, squares);
    return GRUN_EMIT(op->ir, div, x,
                     grun_ir_plus(op->ir, root, grun_onnx_float(op, "epsilon", 1e-6F)));
}

static void adagrad_step(grun_onnx_call *op, update *u)
{
    grun_ir *ir = op->ir;
    grun_value *decay = grun_ir_scaled(ir, u->steps, grun_onnx_float(op, "decay_factor", 0));
    u->rate = GRUN_EMIT(ir, div, u->rate, grun_ir_plus(ir, decay, 1));
    u->state[0] = GRUN_EMIT(ir, add, u->state[0], GRUN_EMIT(ir, mul, u->gradient, u->gradient));
    descend(ir, u, over_root(op, u->gradient, u->state[0]));
}

static void momentum_step(grun_onnx_call *op, update *u)
{
    grun_ir *ir = op->ir;
    double alpha = grun_onnx_float(op, grun_onnx_required(op, "alpha"), 0);
    double beta = grun_onnx_float(op, grun_onnx_required(op, "beta"), 0);
    grun_value *push =
        GRUN_EMIT(ir, select, u->is_first, u->gradient, grun_ir_scaled(ir, u->gradient, beta));
    u->state[0] = mix(ir, alpha, u->state[0], 1, push);
    bool looks_ahead = grun_onnx_choice(op, "mode", "standard nesterov");
    descend(ir, u, looks_ahead ? mix(ir, alpha, u->state[0], 1, u->gradient) : u->state[0]);
}

/* How much of a running average is there by now: 1 - decay^steps. */
static grun_value *coverage(grun_ir *ir, const update *u, double decay)
{
    grun_value *missing = GRUN_EMIT(ir, pow, grun_ir_like(ir, u->x, decay), u->steps);
    return GRUN_EMIT(ir, sub, grun_ir_like(ir, u->x, 1), missing);
}

static void adam_step(grun_onnx_call *op, update *u)
{
    grun_ir *ir = op->ir;
    double alpha = grun_onnx_float(op, "alpha", 0.9F), beta = grun_onnx_float(op, "beta", 0.999F);
    u->state[0] = mix(ir, alpha, u->state[0], 1 - alpha, u->gradient);
    u->state[1] =
        mix(ir, beta, u->state[1], 1 - beta, GRUN_EMIT(ir, mul, u->gradient, u->gradient));
    grun_value *correction =
        GRUN_EMIT(ir, div, GRUN_EMIT(ir, sqrt, coverage(ir, u, beta)), coverage(ir, u, alpha));
    u->rate = GRUN_EMIT(ir, select, u->is_first, u->rate, GRUN_EMIT(ir, mul, u->rate, correction));
    descend(ir, u, over_root(op, u->state[0], u->state[1]));
    u->x = grun_ir_scaled(ir, u->x, 1 - grun_onnx_float(op, "norm_coefficient_post", 0));
}

static grun_value *optimise(grun_onnx_call *op, int states,
                            void (*step)(grun_onnx_call *, update *))
{
    grun_ir *ir = op->ir;
    int count = (op->inputs - 2) / (2 + states);
    if (op->inputs != 2 + count * (2 + states) || op->outputs != count * (1 + states))
        return grun_onnx_invalid(op, "each tensor needs %d inputs and %d outputs", 2 + states,
                                 1 + states);
    for (int i = 0; i < count; i++) {
        grun_value *const *in = op->in + 2 + i;
        update u = { .x = grun_onnx_floating(op, in[0]) };
        u.rate = grun_ir_cast_like(ir, grun_ir_only(ir, op->in[0]), u.x);
        u.steps = grun_ir_cast_like(ir, grun_ir_only(ir, op->in[1]), u.x);
        u.is_first = GRUN_EMIT(ir, less_equal, u.steps, grun_ir_like(ir, u.x, 0));
        u.gradient = mix(ir, grun_onnx_float(op, "norm_coefficient", 0), u.x, 1, in[count]);
        for (int k = 0; k < states; k++)
            u.state[k] = in[(ptrdiff_t)(2 + k) * count];
        step(op, &u);
        op->out[i] = u.x;
        for (int k = 0; k < states; k++)
            op->out[(1 + k) * count + i] = u.state[k];
    }
    return op->out[0];
}

static grun_value *adagrad(grun_onnx_call *op)
{
    return optimise(op, 1, adagrad_step);
}

static grun_value *momentum(grun_onnx_call *op)
{
    return optimise(op, 1, momentum_step);
}

static grun_value *adam(grun_onnx_call *op)
{
    return optimise(op, 2, adam_step);
}

#define TRAINING "ai.onnx.preview.training:"

const grun_onnx_op grun_onnx_training_ops[] = {
    { TRAINING "Adagrad", 5, GRUN_ANY_COUNT, "decay_factor epsilon norm_coefficient", adagrad },
    { TRAINING "Momentum", 5, GRUN_ANY_COUNT, "alpha beta mode norm_coefficient", momentum },
    { TRAINING "Adam", 6, GRUN_ANY_COUNT,
      "alpha beta epsilon norm_coefficient norm_coefficient_post", adam },
    { 0 },
};
