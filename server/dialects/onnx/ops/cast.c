/* Conversions between types. */
#include <math.h>
#include <string.h>

#include "kernels/text/text.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/onnx/operands.h"

static grun_value *spelled(grun_ir *ir, grun_value *where, const char *word, grun_value *elsewhere)
{
    return GRUN_EMIT(ir, select, where, grun_ir_text(ir, (grun_string){ word, strlen(word) }),
                     elsewhere);
}

/* Floats get eight digits, as in ONNX Runtime. */
static grun_value *print(grun_ir *ir, grun_value *x)
{
    if (!grun_dtype_is_float(x->fact.dtype)) {
        x = x->fact.dtype == GRUN_BOOL ? grun_ir_cast(ir, x, GRUN_U8) : x;
        return GRUN_EMIT_WITH(ir, print_elements, (&(grun_print_attrs){ -1, -1, 0, 'f' }), x);
    }
    grun_value *text =
        GRUN_EMIT_WITH(ir, print_elements, (&(grun_print_attrs){ -1, 8, 0, 'g' }), x);
    text = spelled(ir, GRUN_EMIT(ir, not_equal, x, x), "NaN", text);
    text = spelled(ir, GRUN_EMIT(ir, equal, x, grun_ir_like(ir, x, INFINITY)), "INF", text);
    return spelled(ir, GRUN_EMIT(ir, equal, x, grun_ir_like(ir, x, -INFINITY)), "-INF", text);
}

static grun_value *convert(grun_ir *ir, grun_value *x, grun_dtype to)
{
    if (x->fact.dtype == GRUN_STRING && to != GRUN_STRING) {
        grun_dtype widest = to == GRUN_U64 ? GRUN_U64 : GRUN_I64;
        grun_parse_numbers_attrs attrs = { grun_dtype_is_integer(to) ? widest : GRUN_F64 };
        x = GRUN_EMIT_WITH(ir, parse_numbers, &attrs, x);
    }
    return to == GRUN_STRING && x->fact.dtype != to ? print(ir, x) : grun_ir_cast(ir, x, to);
}

/* "saturate" and "round_mode" concern only floats of 8 bits, which are refused as types. */
static grun_value *cast(grun_onnx_call *op)
{
    return convert(op->ir, op->in[0], grun_onnx_dtype(op, grun_onnx_required(op, "to"), GRUN_F32));
}

static grun_value *cast_like(grun_onnx_call *op)
{
    return convert(op->ir, op->in[0], op->in[1]->fact.dtype);
}

static grun_value *bit_cast(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = op->in[0];
    grun_dtype from = x->fact.dtype, to = grun_onnx_dtype(op, grun_onnx_required(op, "to"), from);
    if (grun_dtype_bytes(from) != grun_dtype_bytes(to))
        return grun_onnx_invalid(op, "%s and %s differ in size", grun_dtype_text(from),
                                 grun_dtype_text(to));
    /* A boolean holds 0 or 1, and no other byte. */
    if (from == GRUN_BOOL || to == GRUN_BOOL)
        return grun_ir_cast(ir, x, to);
    return GRUN_EMIT_WITH(ir, bitcast, &(grun_bitcast_attrs){ to }, x);
}

const grun_onnx_op grun_onnx_cast_ops[] = {
    { "Cast", 1, 1, "to saturate round_mode", cast },
    { "CastLike", 2, 2, "saturate round_mode", cast_like },
    { "BitCast", 1, 1, "to", bit_cast },
    { 0 },
};
