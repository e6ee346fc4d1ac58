/* Quantised ops. Floats are computed in ONNX Runtime's order, so that they round as its do. */

#include <string.h>

#include "kernels/math/elementwise.h"
#include "kernels/nn/quantised/bounds.h"
#include "kernels/nn/quantised/quantised.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/compile/compose/quantise.h"
#include "server/dialects/onnx/node.h"
#include "server/dialects/onnx/operands.h"
#include "server/dialects/onnx/window.h"

static grun_value *as_float(grun_ir *ir, grun_value *x)
{
    return grun_ir_cast(ir, x, GRUN_F32);
}

static bool is_single(const grun_value *x)
{
    return grun_shape_count(&x->fact.shape) == 1;
}

/* The zero point of that type, which may be left out. */
static grun_value *zero_point(grun_onnx_call *op, grun_value *given, grun_dtype dtype)
{
    grun_ir *ir = op->ir;
    if (!grun_dtype_is_integer(dtype) || grun_dtype_bytes(dtype) > sizeof(int32_t))
        return grun_onnx_invalid(op, "quantised numbers cannot be %s", grun_dtype_text(dtype));
    if (given &&
        !GRUN_IR_TRY(ir, grun_fact_expect_dtype(&given->fact, "the zero point", dtype, &ir->error)))
        return &ir->dummy;
    return given ? given : grun_ir_zero(ir, dtype);
}

/* A scalar, or a vector that is to broadcast along an axis of `x`. */
static grun_value *along(grun_onnx_call *op, grun_value *setting, const grun_value *x, int64_t axis)
{
    grun_ir *ir = op->ir;
    int rank = x->fact.shape.rank, at = 0;
    if (is_single(setting) || (rank >= 0 && axis >= rank))
        return grun_ir_only(ir, setting);
    if (rank < 0)
        return grun_onnx_unsupported(op, "the rank of its input must be known");
    if (!GRUN_IR_TRY(ir, grun_axis_resolve(axis, rank, &at, &ir->error)))
        return &ir->dummy;
    int64_t dims[GRUN_MAX_RANK];
    for (int i = at; i < rank; i++)
        dims[i - at] = i == at ? -1 : 1;
    return GRUN_EMIT(ir, reshape, grun_ir_ranked(ir, setting, "a scale or zero point", 1),
                     grun_ir_ints(ir, dims, rank - at));
}

/* ---- To and from floats */

/* A scale or a zero point, made to broadcast with input 0. */
static grun_value *spread(grun_onnx_call *op, grun_value *setting)
{
    grun_ir *ir = op->ir;
    int64_t axis = grun_onnx_int(op, "axis", 1), block = grun_onnx_int(op, "block_size", 0);
    if (block < 0)
        return grun_onnx_invalid(op, "attribute \"block_size\" must not be negative");
    if (!block || is_single(setting))
        return along(op, setting, op->in[0], axis);
    grun_value *at = grun_ir_int(ir, axis);
    grun_value *places = grun_ir_count_to(ir, grun_ir_sizes(ir, op->in[0], at));
    return GRUN_EMIT_WITH(ir, gather, &(grun_gather_attrs){ 0 }, setting,
                          GRUN_EMIT(ir, div, places, grun_ir_int(ir, block)), at);
}

/* Refuses a result that a scale or a zero point has made larger than input 0. */
static grun_value *shaped_as_input(grun_onnx_call *op, grun_value *y)
{
    if (is_single(op->in[1]) && (!op->in[2] || is_single(op->in[2])))
        return y;
    return GRUN_EMIT(op->ir, ensure_shape, y, grun_ir_dims(op->ir, op->in[0]));
}

/* A type attribute, in which 0 is for none. */
static grun_dtype chosen_type(grun_onnx_call *op, const char *name, grun_dtype absent)
{
    return grun_onnx_int(op, name, 0) ? grun_onnx_dtype(op, name, absent) : absent;
}

static grun_value *quantize(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_dtype to = chosen_type(op, "output_dtype", op->in[2] ? op->in[2]->fact.dtype : GRUN_U8);
    grun_dtype precision = chosen_type(op, "precision", GRUN_F32);
    grun_value *scale = spread(op, grun_ir_cast(ir, op->in[1], precision));
    grun_value *zero = spread(op, zero_point(op, op->in[2], to));
    return shaped_as_input(
        op, grun_ir_quantise(ir, grun_ir_cast(ir, op->in[0], precision), scale, zero));
}

static grun_value *dequantize(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = op->in[0], *scale = grun_onnx_floating(op, op->in[1]);
    grun_value *zero = spread(op, zero_point(op, op->in[2], x->fact.dtype));
    grun_value *y = grun_ir_dequantise(ir, x, spread(op, as_float(ir, scale)), zero);
    return shaped_as_input(op,
                           grun_ir_cast(ir, y, chosen_type(op, "output_dtype", scale->fact.dtype)));
}

static grun_value *quantize_dynamically(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = as_float(ir, grun_onnx_floating(op, op->in[0])), *bounds[2];
    grun_ir_add(ir, &(grun_ir_call){ &grun_op_bounds, .in = &x, .inputs = 1 }, bounds);
    grun_value *low = bounds[0], *high = bounds[1];
    grun_value *step =
        GRUN_EMIT(ir, div, GRUN_EMIT(ir, sub, high, low), grun_ir_scalar(ir, GRUN_F32, UINT8_MAX));
    grun_value *scale = GRUN_EMIT(ir, select, GRUN_EMIT(ir, equal, high, low),
                                  grun_ir_scalar(ir, GRUN_F32, 1), step);
    grun_value *offset = GRUN_EMIT(ir, neg, GRUN_EMIT(ir, div, low, scale));
    op->out[1] = scale;
    op->out[2] = grun_ir_cast(ir, GRUN_EMIT(ir, round, offset), GRUN_U8);
    return grun_ir_quantise(ir, x, scale, op->out[2]);
}

/* ---- Products */

/* Bytes less their zero point, in a type whose sums of products are exact. */
static grun_value *centred(grun_onnx_call *op, grun_value *x, grun_value *zero, grun_dtype dtype)
{
    grun_ir *ir = op->ir;
    if (grun_dtype_bytes(x->fact.dtype) != 1)
        return grun_onnx_invalid(op, "the factors must be uint8 or int8, not %s",
                                 grun_dtype_text(x->fact.dtype));
    return GRUN_EMIT(ir, sub, grun_ir_cast(ir, x, dtype), grun_ir_cast(ir, zero, dtype));
}

/* For sums of so many products, which may be unknown. */
static grun_dtype exact_type(int64_t terms)
{
    return terms >= 0 && terms <= (1 << 24) / (UINT8_MAX * UINT8_MAX) ? GRUN_F32 : GRUN_F64;
}

/* The standard op of that name, with the node's attributes. `in` has GRUN_ONNX_SLOTS or more. */
static grun_value *lower_as(const grun_onnx_call *op, const char *name, grun_value **in, int inputs,
                            int64_t opset)
{
    grun_onnx_call call = *op;
    call.row = grun_onnx_op_find(name);
    call.in = in;
    call.inputs = inputs;
    call.opset = opset;
    grun_value *y = op->ir->status == GRUN_OK ? call.row->lower(&call) : NULL;
    return op->ir->status == GRUN_OK ? y : &op->ir->dummy;
}

/* MatMul on two floats, as an int32. */
static grun_value *in_floats(const grun_onnx_call *op, grun_value *a, grun_value *b)
{
    grun_value *sums =
        lower_as(op, "MatMul", (grun_value *[GRUN_ONNX_SLOTS]){ a, b }, 2, op->opset);
    if (sums->fact.dtype == GRUN_F64) /* so as to wrap */
        sums = grun_ir_cast(op->ir, sums, GRUN_I64);
    return grun_ir_cast(op->ir, sums, GRUN_I32);
}

/* A vector has an item for each row of the first factor. */
static grun_value *by_rows(grun_ir *ir, grun_value *setting)
{
    if (is_single(setting))
        return grun_ir_only(ir, setting);
    return setting->fact.shape.rank == 1 ? GRUN_EMIT(ir, reshape, setting, GRUN_INTS(ir, -1, 1))
                                         : setting;
}

static grun_value *multiply(grun_onnx_call *op, grun_value *a, grun_value *a_zero, grun_value *b,
                            grun_value *b_zero)
{
    a_zero = by_rows(op->ir, zero_point(op, a_zero, a->fact.dtype));
    b_zero = zero_point(op, b_zero, b->fact.dtype);
    if (b->fact.shape.rank == 2 && is_single(a_zero) &&
        (is_single(b_zero) || b_zero->fact.shape.rank == 1))
        return GRUN_EMIT_WITH(op->ir, byte_matmul, &(grun_byte_attrs){ .result = GRUN_I32 }, a, b,
                              a_zero, b_zero);
    const grun_shape *shape = &a->fact.shape;
    grun_dtype exact =
        exact_type(shape->rank > 0 ? shape->dims[shape->rank - 1] : GRUN_UNKNOWN_DIM);
    return in_floats(op, centred(op, a, a_zero, exact), centred(op, b, b_zero, exact));
}

static grun_value *convolve(grun_onnx_call *op, grun_value *x, grun_value *x_zero, grun_value *w,
                            grun_value *w_zero)
{
    x_zero = grun_ir_only(op->ir, zero_point(op, x_zero, x->fact.dtype));
    w_zero = zero_point(op, w_zero, w->fact.dtype);
    grun_onnx_conv c = grun_onnx_conv_of(op, x, w);
    grun_byte_attrs attrs = { .window = c.attrs.window, .result = GRUN_I32 };
    grun_value *sums = GRUN_EMIT_WITH(op->ir, byte_conv, &attrs, grun_onnx_checked_image(op, &c),
                                      c.filter, x_zero, w_zero);
    return grun_onnx_conv_result(op, &c, sums, NULL);
}

static grun_value *matmul_integer(grun_onnx_call *op)
{
    return multiply(op, op->in[0], op->in[2], op->in[1], op->in[3]);
}

static grun_value *conv_integer(grun_onnx_call *op)
{
    return convolve(op, op->in[0], op->in[2], op->in[1], op->in[3]);
}

/* The inputs of the ops whose results are quantised too. */
enum {
    A,
    A_SCALE,
    A_ZERO,
    B,
    B_SCALE,
    B_ZERO,
    Y_SCALE,
    Y_ZERO,
    BIAS
};

static grun_value *requantize(grun_onnx_call *op, grun_value *sums, grun_value *a_scale,
                              grun_value *b_scale)
{
    grun_ir *ir = op->ir;
    grun_value *both = GRUN_EMIT(ir, mul, as_float(ir, a_scale), as_float(ir, b_scale));
    grun_value *scale = GRUN_EMIT(ir, div, both, as_float(ir, by_rows(ir, op->in[Y_SCALE])));
    grun_value *zero = zero_point(op, op->in[Y_ZERO], op->in[Y_ZERO]->fact.dtype);
    return grun_ir_quantise(ir, GRUN_EMIT(ir, mul, as_float(ir, sums), scale),
                            grun_ir_scalar(ir, GRUN_F32, 1), by_rows(ir, zero));
}

static grun_value *linear_matmul(grun_onnx_call *op)
{
    grun_value **in = op->in;
    return requantize(op, multiply(op, in[A], in[A_ZERO], in[B], in[B_ZERO]),
                      by_rows(op->ir, in[A_SCALE]), in[B_SCALE]);
}

static grun_value *linear_conv(grun_onnx_call *op)
{
    grun_value **in = op->in, *sums = convolve(op, in[A], in[A_ZERO], in[B], in[B_ZERO]);
    if (in[BIAS])
        sums = GRUN_EMIT(op->ir, add, sums, along(op, in[BIAS], sums, 1));
    return requantize(op, sums, grun_ir_only(op->ir, in[A_SCALE]), along(op, in[B_SCALE], sums, 1));
}

/* ---- ONNX Runtime's own ops, each a standard one between dequantising and quantising */

#define CONTRIB "com.microsoft:"
#define LINEAR CONTRIB "QLinear"
#define CONTRIB_OPSET 21

static grun_value *scale_at(grun_onnx_call *op, int i)
{
    return op->in[i] ? as_float(op->ir, op->in[i])
                     : grun_onnx_invalid(op, "input %d is missing", i);
}

/* Input `i`, whose scale and zero point follow it, and may lie along an axis. */
static grun_value *real_input(grun_onnx_call *op, int i, int axis)
{
    grun_value *x = op->in[i] ? op->in[i] : grun_onnx_invalid(op, "input %d is missing", i);
    grun_value *scale = along(op, scale_at(op, i + 1), x, axis);
    grun_value *zero = along(op, zero_point(op, op->in[i + 2], x->fact.dtype), x, axis);
    return grun_ir_dequantise(op->ir, x, scale, zero);
}

/* Quantises by the scale and the zero point from input `i` on, to the type of input `like`. */
static grun_value *quantised_result(grun_onnx_call *op, grun_value *y, int i, int like)
{
    grun_ir *ir = op->ir;
    grun_value *typed = op->in[i + 1] ? op->in[i + 1] : op->in[like];
    grun_value *scale = grun_ir_only(ir, scale_at(op, i));
    grun_value *zero = zero_point(op, op->in[i + 1], typed ? typed->fact.dtype : GRUN_U8);
    return grun_ir_quantise(ir, y, scale, grun_ir_only(ir, zero));
}

/* The row's variant is the number of operands. */
static grun_value *linear(grun_onnx_call *op)
{
    if (grun_onnx_int(op, "channels_last", 0))
        return grun_onnx_unsupported(op, "attribute \"channels_last\" must be 0");
    grun_value *in[GRUN_ONNX_SLOTS] = { 0 };
    int operands = op->row->variant;
    for (int i = 0; i < operands; i++)
        in[i] = real_input(op, 3 * i, 0);
    grun_value *y = lower_as(op, op->row->name + strlen(LINEAR), in, operands,
                             grun_onnx_int(op, "opset", CONTRIB_OPSET));
    return quantised_result(op, y, 3 * operands, 0);
}

static grun_value *linear_concat(grun_onnx_call *op)
{
    int parts = (op->inputs - 2) / 3;
    if (op->inputs != 2 + 3 * parts)
        return grun_onnx_invalid(op, "each part must have a scale and a zero point");
    grun_value **in = grun_ir_alloc(op->ir, (size_t)parts + GRUN_ONNX_SLOTS, sizeof(grun_value *));
    for (int i = 0; in && i < parts; i++)
        in[i] = real_input(op, 2 + 3 * i, 0);
    return quantised_result(op, lower_as(op, "Concat", in, parts, CONTRIB_OPSET), 0, 2);
}

/* Its bias is in units of the sums, and its result is floats unless it has a scale. */
static grun_value *quantised_gemm(grun_onnx_call *op)
{
    enum {
        OFFSETS = B_ZERO + 1,
        RESULT_SCALE
    };
    grun_ir *ir = op->ir;
    grun_value *in[GRUN_ONNX_SLOTS] = { real_input(op, A, 0) };
    in[1] = real_input(op, B, !grun_onnx_int(op, "transB", 0));
    if (op->in[OFFSETS]) {
        grun_value *unit = GRUN_EMIT(ir, mul, scale_at(op, A_SCALE), scale_at(op, B_SCALE));
        in[2] = GRUN_EMIT(ir, mul, as_float(ir, op->in[OFFSETS]),
                          grun_ir_scaled(ir, unit, grun_onnx_float(op, "alpha", 1)));
    }
    grun_value *y = lower_as(op, "Gemm", in, 3, CONTRIB_OPSET);
    return op->in[RESULT_SCALE] ? quantised_result(op, y, RESULT_SCALE, A) : y;
}

/* ---- Packed forms */

static grun_value *recode(grun_onnx_call *op)
{
    grun_codes_attrs attrs = { grun_onnx_int(op, "axis", -1), grun_onnx_int(op, "radix", 0),
                               grun_onnx_int(op, "group_size", 0),
                               grun_onnx_dtype(op, "output_type", GRUN_U8) };
    if (grun_onnx_has(op, "bits")) {
        int64_t bits = grun_onnx_int(op, "bits", 0);
        if (bits < 1 || bits > 8 || attrs.radix || attrs.group)
            return grun_onnx_invalid(op, "attribute \"bits\" must be from 1 to 8, with no radix");
        attrs.radix = 1 << bits;
        attrs.group = 1;
    }
    return grun_ir_add_one(
        op->ir, &(grun_ir_call){ op->row->core, &attrs, sizeof attrs, op->in, op->inputs });
}

static grun_value *dequantize_packed(grun_onnx_call *op)
{
    size_t rank;
    const int64_t *dims = grun_onnx_ints(op, grun_onnx_required(op, "shape"), &rank);
    grun_gguf_attrs attrs = {
        grun_onnx_choice(op, grun_onnx_required(op, "format"), grun_gguf_formats), (int64_t)rank
    };
    for (size_t i = 0; i < GRUN_MIN(rank, GRUN_MAX_RANK); i++)
        attrs.dims[i] = dims[i];
    return grun_ir_cast(op->ir, GRUN_EMIT_WITH(op->ir, decode_gguf, &attrs, op->in[0]),
                        grun_onnx_dtype(op, "output_dtype", GRUN_F32));
}

const grun_onnx_op grun_onnx_quantised_ops[] = {
    { "QuantizeLinear", 2, 3, "axis block_size output_dtype precision saturate", quantize },
    { "DequantizeLinear", 2, 3, "axis block_size output_dtype", dequantize },
    { "DynamicQuantizeLinear", 1, 1, "", quantize_dynamically },
    { "MatMulInteger", 2, 4, "", matmul_integer },
    { "ConvInteger", 2, 4, GRUN_ONNX_CONV_ATTRS, conv_integer },
    { "QLinearMatMul", 8, 8, "", linear_matmul },
    { "QLinearConv", 8, 9, GRUN_ONNX_CONV_ATTRS, linear_conv },
    { LINEAR "Add", 2, 8, "", linear, .variant = 2 },
    { LINEAR "Mul", 2, 8, "", linear, .variant = 2 },
    { LINEAR "Sigmoid", 2, 5, "", linear, .variant = 1 },
    { LINEAR "LeakyRelu", 2, 5, "alpha", linear, .variant = 1 },
    { LINEAR "Softmax", 2, 5, "axis opset", linear, .variant = 1 },
    { LINEAR "GlobalAveragePool", 2, 5, "channels_last", linear, .variant = 1 },
    { LINEAR "AveragePool", 2, 5,
      "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides", linear,
      .variant = 1 },
    { LINEAR "Concat", 5, GRUN_ANY_COUNT, "axis", linear_concat },
    { CONTRIB "QGemm", 6, 9, "alpha transA transB", quantised_gemm },
    { "Pack", 1, 1, "axis bits group_size output_type radix", recode, &grun_op_pack_codes },
    { "Unpack", 2, 2, "axis bits group_size radix", recode, &grun_op_unpack_codes },
    { "DequantizePacked", 1, 1, "format output_dtype shape", dequantize_packed },
    { 0 },
};
