/* Elementwise arithmetic and functions, activations, and casts. */
#include <float.h>

#include "kernels/array/array.h"
#include "server/compile/compose/activations.h"
#include "server/compile/compose/arithmetic.h"
#include "server/dialects/tensorflow/guards.h"
#include "server/dialects/tensorflow/variants.h"

static grun_value *add(grun_tf_call *op)
{
    if (op->in[0]->fact.dtype == GRUN_STRING)
        return GRUN_EMIT(op->ir, join_strings, op->in[0], op->in[1]);
    return GRUN_EMIT(op->ir, add, op->in[0], op->in[1]);
}

static grun_value *add_n(grun_tf_call *op)
{
    if (op->in[0]->fact.dtype == GRUN_VARIANT)
        return grun_tf_add_variants(op);
    grun_value *sum = grun_ir_widen(op->ir, op->in[0]);
    for (int i = 1; i < op->inputs; i++) {
        grun_value *term = grun_tf_matching(op, op->in[i], "a term", op->in[0], 0);
        sum = GRUN_EMIT(op->ir, add, sum, grun_ir_widen(op->ir, term));
    }
    return grun_tf_narrow(op, sum);
}

static grun_value *square(grun_tf_call *op)
{
    return GRUN_EMIT(op->ir, mul, op->in[0], op->in[0]);
}

static grun_value *power(grun_tf_call *op)
{
    const grun_fact *y = &op->in[1]->fact;
    bool known = grun_fact_known(y) && y->shape.rank == 0 && grun_dtype_is_float(y->dtype);
    double exponent = known ? grun_element_get(y->dtype, y->data, 0) : 0;
    grun_value *product = grun_ir_small_power(op->ir, op->in[0], exponent);
    return product ? product : grun_tf_direct(op);
}

static grun_value *squared_difference(grun_tf_call *op)
{
    grun_value *difference = GRUN_EMIT(op->ir, sub, op->in[0], op->in[1]);
    return GRUN_EMIT(op->ir, mul, difference, difference);
}

static grun_value *reciprocal(grun_tf_call *op)
{
    return GRUN_EMIT(op->ir, div, grun_ir_like(op->ir, op->in[0], 1), op->in[0]);
}

static grun_value *truncate_div(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *quotient = GRUN_EMIT(ir, div, op->in[0], op->in[1]);
    if (!grun_dtype_is_float(quotient->fact.dtype))
        return quotient;
    return GRUN_EMIT(ir, select, grun_ir_is_negative(ir, quotient), GRUN_EMIT(ir, ceil, quotient),
                     GRUN_EMIT(ir, floor, quotient));
}

/* Half floats round the quotient before they take its floor. */
static grun_value *floor_div(grun_tf_call *op)
{
    if (grun_dtype_is_half(op->in[0]->fact.dtype))
        return GRUN_EMIT(op->ir, floor, GRUN_EMIT(op->ir, div, op->in[0], op->in[1]));
    return GRUN_EMIT(op->ir, floor_div, op->in[0], op->in[1]);
}

static grun_value *round_to_even(grun_tf_call *op)
{
    grun_value *x = op->in[0];
    return grun_dtype_is_integer(x->fact.dtype) ? x : GRUN_EMIT(op->ir, round, x);
}

static grun_value *zero_with(grun_tf_call *op, grun_value *x, grun_value *result)
{
    grun_value *zero = grun_ir_like(op->ir, x, 0);
    return GRUN_EMIT(op->ir, select, GRUN_EMIT(op->ir, equal, x, zero), zero, result);
}

/* The core op, or 0 where the input that the variant numbers is 0. */
static grun_value *unless_zero(grun_tf_call *op)
{
    return zero_with(op, op->in[op->row->variant], grun_tf_direct(op));
}

/* x times the core op of y, or 0 where x is 0. */
static grun_value *times_logarithm(grun_tf_call *op)
{
    grun_value *x = grun_ir_widen(op->ir, op->in[0]);
    grun_value *logarithm =
        GRUN_EMIT_OP(op->ir, op->row->core, NULL, 0, grun_ir_widen(op->ir, op->in[1]));
    return grun_tf_narrow(op, zero_with(op, x, GRUN_EMIT(op->ir, mul, x, logarithm)));
}

static grun_value *clip(grun_tf_call *op)
{
    grun_value *x = op->in[0];
    grun_value *low = grun_tf_matching(op, op->in[1], "the lower bound", x, GRUN_TF_OR_SCALAR);
    grun_value *high = grun_tf_matching(op, op->in[2], "the upper bound", x, GRUN_TF_OR_SCALAR);
    return GRUN_EMIT(op->ir, max, GRUN_EMIT(op->ir, min, x, high), low);
}

static grun_value *relu(grun_tf_call *op)
{
    return grun_ir_relu(op->ir, op->in[0]);
}

static grun_value *relu6(grun_tf_call *op)
{
    return grun_ir_clamp(op->ir, op->in[0], 0, 6);
}

static grun_value *leaky_relu(grun_tf_call *op)
{
    return grun_ir_leaky_relu(op->ir, op->in[0], grun_tf_float(op, "alpha", 0.2F));
}

static grun_value *elu(grun_tf_call *op)
{
    return grun_ir_elu(op->ir, op->in[0], 1);
}

static grun_value *selu(grun_tf_call *op)
{
    return grun_ir_selu(op->ir, op->in[0], GRUN_SELU_ALPHA, GRUN_SELU_SCALE);
}

static grun_value *softplus(grun_tf_call *op)
{
    return grun_ir_softplus(op->ir, op->in[0]);
}

static grun_value *softsign(grun_tf_call *op)
{
    return grun_ir_softsign(op->ir, op->in[0]);
}

/* Of each float: the bits of its significand, and the integer that is as large. */
static const struct {
    int digits;
    grun_dtype bits;
} formats[GRUN_DTYPES] = {
    [GRUN_BF16] = { 8, GRUN_I16 },
    [GRUN_F16] = { 11, GRUN_I16 },
    [GRUN_F32] = { FLT_MANT_DIG, GRUN_I32 },
    [GRUN_F64] = { DBL_MANT_DIG, GRUN_I64 },
};

/* Clears the last `count` bits of each float, but not of a NaN, which might have no others. */
static grun_value *drop_digits(grun_tf_call *op, grun_value *x, int count)
{
    grun_ir *ir = op->ir;
    grun_bitcast_attrs to_bits = { formats[x->fact.dtype].bits }, back = { x->fact.dtype };
    grun_value *bits = GRUN_EMIT_WITH(ir, bitcast, &to_bits, x);
    bits = GRUN_EMIT(ir, bit_and, bits, grun_ir_like(ir, bits, -(double)((int64_t)1 << count)));
    return GRUN_EMIT(ir, select, GRUN_EMIT(ir, equal, x, x),
                     GRUN_EMIT_WITH(ir, bitcast, &back, bits), x);
}

static grun_value *cast(grun_tf_call *op)
{
    grun_value *x = op->in[0];
    grun_dtype to = grun_tf_dtype(op, grun_tf_required(op, "DstT"), x->fact.dtype);
    int excess = formats[x->fact.dtype].digits - formats[to].digits;
    /* TensorFlow truncates to bfloat16 only from float32. */
    bool truncates = to == GRUN_BF16 ? x->fact.dtype == GRUN_F32 : grun_dtype_is_float(to);
    if (grun_tf_bool(op, "Truncate", false) && truncates && excess > 0)
        x = drop_digits(op, x, excess);
    return grun_ir_cast(op->ir, x, to);
}

#define UNARY(name, core)                               \
    {                                                   \
        name, "T -> T", grun_tf_direct, &grun_op_##core \
    }
#define BINARY(name, core)                                \
    {                                                     \
        name, "T T -> T", grun_tf_direct, &grun_op_##core \
    }

const grun_tf_op grun_tf_math_ops[] = {
    { "Add", "T T -> T", add },
    BINARY("AddV2", add),
    { "AddN", "N*T -> T", add_n },
    BINARY("Sub", sub),
    BINARY("Mul", mul),
    BINARY("Div", div),
    BINARY("RealDiv", div),
    { "FloorDiv", "T T -> T", floor_div },
    { "TruncateDiv", "T T -> T", truncate_div },
    BINARY("Mod", mod),
    BINARY("TruncateMod", mod),
    BINARY("FloorMod", floor_mod),
    { "DivNoNan", "T T -> T", unless_zero, &grun_op_div, 1 },
    { "MulNoNan", "T T -> T", unless_zero, &grun_op_mul, 1 },
    { "Xdivy", "T T -> T", unless_zero, &grun_op_div, 0 },
    { "Xlogy", "T T -> T", times_logarithm, &grun_op_log },
    { "Xlog1py", "T T -> T", times_logarithm, &grun_op_log1p },
    { "Pow", "T T -> T", power, &grun_op_pow },
    { "Square", "T -> T", square },
    { "SquaredDifference", "T T -> T", squared_difference },
    BINARY("Maximum", max),
    BINARY("Minimum", min),
    { "ClipByValue", "T T T -> T", clip },

    UNARY("Neg", neg),
    UNARY("Abs", abs),
    UNARY("Sign", sign),
    { "Reciprocal", "T -> T", reciprocal },
    { "Inv", "T -> T", reciprocal },
    UNARY("Floor", floor),
    UNARY("Ceil", ceil),
    UNARY("Rint", round),
    { "Round", "T -> T", round_to_even },

    UNARY("Sqrt", sqrt),
    UNARY("Rsqrt", rsqrt),
    UNARY("Exp", exp),
    UNARY("Expm1", expm1),
    UNARY("Log", log),
    UNARY("Log1p", log1p),
    UNARY("Erf", erf),
    UNARY("Erfc", erfc),
    UNARY("Lgamma", lgamma),
    UNARY("Sin", sin),
    UNARY("Cos", cos),
    UNARY("Tan", tan),
    UNARY("Asin", asin),
    UNARY("Acos", acos),
    UNARY("Atan", atan),
    BINARY("Atan2", atan2),
    UNARY("Sinh", sinh),
    UNARY("Cosh", cosh),
    UNARY("Tanh", tanh),
    UNARY("Asinh", asinh),
    UNARY("Acosh", acosh),
    UNARY("Atanh", atanh),

    BINARY("BitwiseAnd", bit_and),
    BINARY("BitwiseOr", bit_or),
    BINARY("BitwiseXor", bit_xor),
    UNARY("Invert", invert),
    BINARY("LeftShift", shift_left),
    BINARY("RightShift", shift_right),

    { "Relu", "T -> T", relu },
    { "Relu6", "T -> T", relu6 },
    { "LeakyRelu", "T -> T=float32", leaky_relu },
    { "Elu", "T -> T", elu },
    { "Selu", "T -> T", selu },
    { "Softplus", "T -> T", softplus },
    { "Softsign", "T -> T", softsign },
    UNARY("Sigmoid", sigmoid),

    { "Cast", "SrcT -> DstT", cast },
    { 0 },
};
