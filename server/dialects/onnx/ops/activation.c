/* Activation functions. */
#include "server/compile/compose/activations.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/onnx/operands.h"

static grun_value *input(grun_onnx_call *op)
{
    return grun_onnx_floating(op, op->in[0]);
}

static grun_value *relu(grun_onnx_call *op)
{
    return grun_ir_relu(op->ir, op->in[0]);
}

static grun_value *leaky_relu(grun_onnx_call *op)
{
    grun_value *x = grun_ir_widen(op->ir, input(op));
    grun_value *y = grun_ir_leaky_relu(op->ir, x, grun_onnx_float(op, "alpha", 0.01F));
    return grun_ir_cast_like(op->ir, y, op->in[0]);
}

static grun_value *prelu(grun_onnx_call *op)
{
    return grun_ir_prelu(op->ir, op->in[0], op->in[1]);
}

static grun_value *thresholded_relu(grun_onnx_call *op)
{
    return grun_ir_thresholded_relu(op->ir, input(op), grun_onnx_float(op, "alpha", 1));
}

static grun_value *elu(grun_onnx_call *op)
{
    return grun_ir_elu(op->ir, input(op), grun_onnx_float(op, "alpha", 1));
}

static grun_value *selu(grun_onnx_call *op)
{
    return grun_ir_selu(op->ir, input(op), grun_onnx_float(op, "alpha", (float)GRUN_SELU_ALPHA),
                        grun_onnx_float(op, "gamma", (float)GRUN_SELU_SCALE));
}

/* max(0, x) + min(0, alpha * (e^(x / alpha) - 1)), of which one term is always 0 */
static grun_value *celu(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    double alpha = grun_onnx_float(op, "alpha", 1);
    grun_value *x = grun_ir_widen(ir, input(op));
    grun_value *curve = GRUN_EMIT(ir, expm1, GRUN_EMIT(ir, div, x, grun_ir_like(ir, x, alpha)));
    grun_value *below = grun_ir_scaled(ir, curve, alpha);
    return grun_ir_cast_like(ir, GRUN_EMIT(ir, select, grun_ir_is_negative(ir, x), below, x),
                             op->in[0]);
}

static grun_value *softplus(grun_onnx_call *op)
{
    return grun_ir_softplus(op->ir, input(op));
}

static grun_value *softsign(grun_onnx_call *op)
{
    return grun_ir_softsign(op->ir, input(op));
}

static grun_value *hard_sigmoid(grun_onnx_call *op)
{
    return grun_ir_hard_sigmoid(op->ir, input(op), grun_onnx_float(op, "alpha", 0.2F),
                                grun_onnx_float(op, "beta", 0.5));
}

static grun_value *hard_swish(grun_onnx_call *op)
{
    return grun_ir_hard_swish(op->ir, input(op));
}

static grun_value *mish(grun_onnx_call *op)
{
    return grun_ir_mish(op->ir, input(op));
}

/* The activation of input 0, times input 1 if there is one, which must have the same shape. */
static grun_value *gated(grun_onnx_call *op, grun_value *gate)
{
    grun_ir *ir = op->ir;
    if (op->in[1]) {
        grun_value *linear = grun_onnx_wide_input(op, 1);
        linear = GRUN_EMIT(ir, ensure_shape, linear, grun_ir_dims(ir, op->in[0]));
        gate = GRUN_EMIT(ir, mul, gate, linear);
    }
    return grun_ir_cast_like(ir, gate, op->in[0]);
}

static grun_value *swish(grun_onnx_call *op)
{
    grun_value *x = grun_ir_widen(op->ir, input(op));
    return gated(op, grun_ir_swish(op->ir, x, grun_onnx_float(op, "alpha", 1)));
}

static grun_value *gelu(grun_onnx_call *op)
{
    grun_value *x = grun_ir_widen(op->ir, input(op));
    return gated(op, grun_ir_gelu(op->ir, x, grun_onnx_choice(op, "approximate", "none tanh")));
}

static grun_value *shrink(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    double bias = grun_onnx_float(op, "bias", 0), limit = grun_onnx_float(op, "lambd", 0.5);
    grun_value *x = grun_dtype_is_integer(op->in[0]->fact.dtype)
                        ? grun_ir_cast(ir, op->in[0], GRUN_F64)
                        : grun_ir_widen(ir, input(op));
    grun_value *is_low = GRUN_EMIT(ir, less, x, grun_ir_like(ir, x, -limit));
    grun_value *is_high = GRUN_EMIT(ir, less, grun_ir_like(ir, x, limit), x);
    grun_value *y =
        GRUN_EMIT(ir, select, is_high, grun_ir_plus(ir, x, -bias), grun_ir_like(ir, x, 0));
    y = GRUN_EMIT(ir, select, is_low, grun_ir_plus(ir, x, bias), y);
    return grun_ir_cast_like(ir, y, op->in[0]);
}

const grun_onnx_op grun_onnx_activation_ops[] = {
    { "Relu", 1, 1, "", relu },
    { "LeakyRelu", 1, 1, "alpha", leaky_relu },
    { "PRelu", 2, 2, "", prelu },
    { "ThresholdedRelu", 1, 1, "alpha", thresholded_relu },
    { "Elu", 1, 1, "alpha", elu },
    { "Selu", 1, 1, "alpha gamma", selu },
    { "Celu", 1, 1, "alpha", celu },
    { "Softplus", 1, 1, "", softplus },
    { "Softsign", 1, 1, "", softsign },
    { "HardSigmoid", 1, 1, "alpha beta", hard_sigmoid },
    { "HardSwish", 1, 1, "", hard_swish },
    { "Mish", 1, 1, "", mish },
    { "Swish", 1, 1, "alpha", swish },
    { "SwiGLU", 2, 2, "alpha", swish },
    { "Gelu", 1, 1, "approximate", gelu },
    { "GeGLU", 2, 2, "approximate", gelu },
    { "Shrink", 1, 1, "bias lambd", shrink },
    { 0 },
};
