/* The formulas of quantisation, and the ops that stand for them until the passes have run. */
#include "server/compile/compose/quantise.h"

#include "kernels/math/loop.h"

static grun_status infer(grun_infer *op, grun_error *err)
{
    op->out->dtype = op->op == &grun_op_quantise ? op->in[2].dtype : GRUN_F32;
    grun_shape shape;
    GRUN_TRY(grun_shape_broadcast(&op->in[0].shape, &op->in[1].shape, &shape, err));
    return grun_shape_broadcast(&shape, &op->in[2].shape, &op->out->shape, err);
}

static const grun_elementwise no_loops;

#define STAND_IN(text)                                                                  \
    {                                                                                   \
        .name = (text), .min_inputs = 3, .max_inputs = 3, .outputs = 1, .infer = infer, \
        .elementwise = &no_loops                                                        \
    }
const grun_op grun_op_quantise = STAND_IN("Quantise");
const grun_op grun_op_dequantise = STAND_IN("Dequantise");

/* Two such scales over a third neither overflow nor lose anything that rounding would keep. */
static bool are_tame(const grun_fact *scale, const grun_fact *zero)
{
    if (!grun_fact_known(scale) || !grun_fact_known(zero) || scale->dtype != GRUN_F32 ||
        grun_dtype_bytes(zero->dtype) != 1)
        return false;
    const float *scales = scale->data;
    for (int64_t i = grun_shape_count(&scale->shape); i--;)
        if (!(scales[i] >= 0x1p-80F && scales[i] <= 0x1p20F))
            return false;
    return true;
}

static grun_value *quantise(grun_ir *ir, grun_value *x, grun_value *scale, grun_value *zero)
{
    if (x->fact.dtype == GRUN_F32 && zero->fact.dtype == GRUN_U8)
        return GRUN_EMIT(ir, to_bytes, x, scale, grun_ir_cast(ir, zero, GRUN_F32));
    grun_value *whole = GRUN_EMIT(ir, round, GRUN_EMIT(ir, div, x, scale));
    whole = GRUN_EMIT(ir, add, grun_ir_cast(ir, whole, GRUN_F32), grun_ir_cast(ir, zero, GRUN_F32));
    return grun_ir_cast(ir, whole, zero->fact.dtype);
}

static bool is_nought(const grun_fact *zero)
{
    return grun_fact_known(zero) && !zero->shape.rank &&
           !grun_element_int(zero->dtype, zero->data, 0);
}

static grun_value *dequantise(grun_ir *ir, grun_value *codes, grun_value *scale, grun_value *zero)
{
    if (codes->fact.dtype == GRUN_U8)
        return GRUN_EMIT(ir, from_bytes, codes, scale, grun_ir_cast(ir, zero, GRUN_F32));
    /* Floats hold the narrower integers exactly. */
    grun_dtype exact = codes->fact.dtype == GRUN_I32 ? GRUN_I32 : GRUN_F32;
    if (!is_nought(&zero->fact))
        codes = GRUN_EMIT(ir, sub, grun_ir_cast(ir, codes, exact), grun_ir_cast(ir, zero, exact));
    return GRUN_EMIT(ir, mul, grun_ir_cast(ir, codes, GRUN_F32), scale);
}

grun_value *grun_ir_quantise(grun_ir *ir, grun_value *x, grun_value *scale, grun_value *zero)
{
    if (are_tame(&scale->fact, &zero->fact) && !scale->fact.shape.rank && !zero->fact.shape.rank &&
        !grun_fact_known(&x->fact))
        return GRUN_EMIT(ir, quantise, x, scale, zero);
    return quantise(ir, x, scale, zero);
}

grun_value *grun_ir_dequantise(grun_ir *ir, grun_value *codes, grun_value *scale, grun_value *zero)
{
    if (are_tame(&scale->fact, &zero->fact))
        return GRUN_EMIT(ir, dequantise, codes, scale, zero);
    return dequantise(ir, codes, scale, zero);
}

grun_value *grun_ir_spell_out(grun_ir *ir, const grun_ir_node *node)
{
    grun_value *const *in = node->in;
    return (node->op == &grun_op_quantise ? quantise : dequantise)(ir, in[0], in[1], in[2]);
}
