/* Elementwise arithmetic, functions, comparisons and logic. */
#include <math.h>

#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/compile/match.h"
#include "server/dialects/onnx/operands.h"

/* The row's core op over all the inputs, from left to right. */
static grun_value *combined(grun_onnx_call *op)
{
    grun_value *total = grun_onnx_wide_input(op, 0);
    for (int i = 1; i < op->inputs; i++)
        total = GRUN_EMIT_OP(op->ir, op->row->core, NULL, 0, total, grun_onnx_wide_input(op, i));
    return total;
}

/* Half floats are rounded only once, which for two inputs the op itself sees to. */
static grun_value *variadic(grun_onnx_call *op)
{
    if (op->inputs == 2 && op->in[0]->fact.dtype == op->in[1]->fact.dtype)
        return GRUN_EMIT_OP(op->ir, op->row->core, NULL, 0, op->in[0], op->in[1]);
    return grun_ir_cast_like(op->ir, combined(op), op->in[0]);
}

static grun_value *mean(grun_onnx_call *op)
{
    grun_value *sum = grun_onnx_floating(op, combined(op));
    grun_value *count = grun_ir_like(op->ir, sum, op->inputs);
    return grun_ir_cast_like(op->ir, GRUN_EMIT(op->ir, div, sum, count), op->in[0]);
}

static grun_value *modulo(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = op->in[0], *y = op->in[1];
    int64_t truncates = grun_onnx_int(op, "fmod", 0);
    if (truncates != 0 && truncates != 1)
        return grun_onnx_invalid(op, "fmod must be 0 or 1");
    if (truncates)
        return GRUN_EMIT(ir, mod, x, y);
    grun_value *rest = GRUN_EMIT(ir, floor_mod, x, y);
    if (!grun_dtype_is_float(x->fact.dtype))
        return rest;
    /* Even a zero has the divisor's sign. */
    return GRUN_EMIT(ir, mul, GRUN_EMIT(ir, abs, rest), GRUN_EMIT(ir, sign, y));
}

/* 1 / x^n rounds toward zero, so only 1 and -1 have negative powers that are not 0. */
static grun_value *integer_power(grun_ir *ir, grun_value *x, grun_value *y)
{
    grun_value *base = grun_ir_cast(ir, x, GRUN_I64), *exponent = grun_ir_cast(ir, y, GRUN_I64);
    grun_value *power = GRUN_EMIT(ir, pow, base, GRUN_EMIT(ir, abs, exponent));
    grun_value *is_unit = GRUN_EMIT(ir, equal, GRUN_EMIT(ir, abs, base), grun_ir_int(ir, 1));
    grun_value *inverse = GRUN_EMIT(ir, select, is_unit, power, grun_ir_int(ir, 0));
    return GRUN_EMIT(ir, select, grun_ir_is_negative(ir, exponent), inverse, power);
}

/* The exponent may be of another type. The result has that of the base. */
static grun_value *power(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = op->in[0], *y = op->in[1];
    bool is_float = grun_dtype_is_float(x->fact.dtype);
    double exponent;
    if (!grun_is_number(y, x, &exponent))
        exponent = NAN;
    grun_value *product = grun_ir_small_power(ir, x, exponent);
    if (product)
        return product;
    if (is_float && exponent == 0.5)
        return GRUN_EMIT(ir, sqrt, x);
    if (!is_float && !grun_dtype_is_float(y->fact.dtype))
        return grun_ir_cast_like(ir, integer_power(ir, x, y), x);
    grun_value *base = is_float ? grun_ir_widen(ir, x) : grun_ir_cast(ir, x, GRUN_F64);
    return grun_ir_cast_like(ir, GRUN_EMIT(ir, pow, base, grun_ir_cast_like(ir, y, base)), x);
}

static grun_value *reciprocal(grun_onnx_call *op)
{
    grun_value *x = grun_onnx_floating(op, op->in[0]);
    return GRUN_EMIT(op->ir, div, grun_ir_like(op->ir, x, 1), x);
}

/* A function of floats that some versions allow on integers. */
static grun_value *through_floats(grun_onnx_call *op)
{
    grun_value *x = op->in[0];
    grun_value *real = grun_dtype_is_integer(x->fact.dtype) ? grun_ir_cast(op->ir, x, GRUN_F64) : x;
    return grun_ir_cast_like(op->ir, GRUN_EMIT_OP(op->ir, op->row->core, NULL, 0, real), x);
}

/* A bound is an attribute before opset 11. NULL if there is none. */
static grun_value *bound(grun_onnx_call *op, const char *name, int input)
{
    if (grun_onnx_has(op, name))
        return grun_ir_like(op->ir, op->in[0], grun_onnx_float(op, name, 0));
    grun_value *given = op->in[input];
    return given && given->fact.shape.rank != 0 ? grun_ir_only(op->ir, given) : given;
}

static grun_value *clip(grun_onnx_call *op)
{
    grun_value *x = op->in[0], *low = bound(op, "min", 1), *high = bound(op, "max", 2);
    x = low ? GRUN_EMIT(op->ir, max, x, low) : x;
    return high ? GRUN_EMIT(op->ir, min, x, high) : x;
}

static grun_value *swapped(grun_onnx_call *op)
{
    return GRUN_EMIT_OP(op->ir, op->row->core, NULL, 0, op->in[1], op->in[0]);
}

static grun_value *is_nan(grun_onnx_call *op)
{
    grun_value *x = grun_onnx_floating(op, op->in[0]);
    return GRUN_EMIT(op->ir, not_equal, x, x);
}

static grun_value *is_infinite(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = grun_onnx_floating(op, op->in[0]);
    bool negative = grun_onnx_int(op, "detect_negative", 1);
    bool positive = grun_onnx_int(op, "detect_positive", 1);
    double sought = positive ? INFINITY : negative ? -INFINITY : NAN;
    return GRUN_EMIT(ir, equal, negative && positive ? GRUN_EMIT(ir, abs, x) : x,
                     grun_ir_like(ir, x, sought));
}

/* The core ops for bits take booleans and integers alike. The variant says which this op takes. */
enum {
    INTEGERS,
    BOOLEANS
};

static grun_value *on_bits(grun_onnx_call *op)
{
    grun_dtype dtype = op->in[0]->fact.dtype;
    bool booleans = op->row->variant == BOOLEANS;
    if (booleans ? dtype == GRUN_BOOL : grun_dtype_is_integer(dtype))
        return grun_onnx_direct(op);
    return grun_onnx_invalid(op, "the input must hold %s, but is %s",
                             booleans ? "booleans" : "integers", grun_dtype_text(dtype));
}

/* A distance that is negative or too long shifts every bit out, which the core ops never do. */
static grun_value *shift(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = op->in[0], *distance = op->in[1];
    bool right = grun_onnx_choice(op, grun_onnx_required(op, "direction"), "LEFT RIGHT");
    const grun_op *core = right ? &grun_op_shift_right : &grun_op_shift_left;
    grun_value *shifted = GRUN_EMIT_OP(ir, core, NULL, 0, x, distance);
    if (ir->status != GRUN_OK)
        return shifted;
    double bits = 8 * (double)grun_dtype_bytes(x->fact.dtype);
    grun_value *fits = GRUN_EMIT(ir, less, grun_ir_cast(ir, distance, GRUN_U64),
                                 grun_ir_scalar(ir, GRUN_U64, bits));
    grun_value *fill = right && grun_dtype_is_signed(x->fact.dtype)
                           ? GRUN_EMIT(ir, shift_right, x, grun_ir_like(ir, x, bits - 1))
                           : grun_ir_like(ir, x, 0);
    return GRUN_EMIT(ir, select, fits, shifted, fill);
}

#define UNARY(name, core)                                 \
    {                                                     \
        name, 1, 1, "", grun_onnx_direct, &grun_op_##core \
    }
#define BINARY(name, core)                                \
    {                                                     \
        name, 2, 2, "", grun_onnx_direct, &grun_op_##core \
    }

const grun_onnx_op grun_onnx_math_ops[] = {
    BINARY("Add", add),
    BINARY("Sub", sub),
    BINARY("Mul", mul),
    BINARY("Div", div),
    { "Mod", 2, 2, "fmod", modulo },
    { "Pow", 2, 2, "", power },
    { "Min", 1, GRUN_ANY_COUNT, "", variadic, &grun_op_min },
    { "Max", 1, GRUN_ANY_COUNT, "", variadic, &grun_op_max },
    { "Sum", 1, GRUN_ANY_COUNT, "", variadic, &grun_op_add },
    { "Mean", 1, GRUN_ANY_COUNT, "", mean, &grun_op_add },
    { "Clip", 1, 3, "min max", clip },

    UNARY("Neg", neg),
    UNARY("Abs", abs),
    UNARY("Sign", sign),
    { "Reciprocal", 1, 1, "", reciprocal },
    UNARY("Floor", floor),
    UNARY("Ceil", ceil),
    UNARY("Round", round),

    UNARY("Sqrt", sqrt),
    UNARY("Exp", exp),
    UNARY("Expm1", expm1),
    UNARY("Log", log),
    UNARY("Log1p", log1p),
    { "Erf", 1, 1, "", through_floats, &grun_op_erf },
    UNARY("Sigmoid", sigmoid),
    UNARY("Sin", sin),
    UNARY("Cos", cos),
    UNARY("Tan", tan),
    UNARY("Asin", asin),
    UNARY("Acos", acos),
    UNARY("Atan", atan),
    UNARY("Sinh", sinh),
    UNARY("Cosh", cosh),
    UNARY("Tanh", tanh),
    UNARY("Asinh", asinh),
    UNARY("Acosh", acosh),
    UNARY("Atanh", atanh),

    BINARY("Equal", equal),
    BINARY("Less", less),
    BINARY("LessOrEqual", less_equal),
    { "Greater", 2, 2, "", swapped, &grun_op_less },
    { "GreaterOrEqual", 2, 2, "", swapped, &grun_op_less_equal },
    { "IsNaN", 1, 1, "", is_nan },
    { "IsInf", 1, 1, "detect_negative detect_positive", is_infinite },
    { "Where", 3, 3, "", grun_onnx_direct, &grun_op_select },

    { "And", 2, 2, "", on_bits, &grun_op_bit_and, BOOLEANS },
    { "Or", 2, 2, "", on_bits, &grun_op_bit_or, BOOLEANS },
    { "Xor", 2, 2, "", on_bits, &grun_op_bit_xor, BOOLEANS },
    { "Not", 1, 1, "", on_bits, &grun_op_invert, BOOLEANS },
    { "BitwiseAnd", 2, 2, "", on_bits, &grun_op_bit_and, INTEGERS },
    { "BitwiseOr", 2, 2, "", on_bits, &grun_op_bit_or, INTEGERS },
    { "BitwiseXor", 2, 2, "", on_bits, &grun_op_bit_xor, INTEGERS },
    { "BitwiseNot", 1, 1, "", on_bits, &grun_op_invert, INTEGERS },
    { "BitShift", 2, 2, "direction", shift },
    { 0 },
};
