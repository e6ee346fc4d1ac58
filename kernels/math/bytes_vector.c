/* Between floats and the unsigned bytes that stand for them, each in one loop. */
#include "kernels/math/loop.h"
#include "kernels/simd/vector_bytes.h"

__attribute__((unused)) static grun_status infer(grun_infer *op, grun_error *err)
{
    bool narrows = op->op == &grun_op_to_bytes;
    grun_dtype from = narrows ? GRUN_F32 : GRUN_U8;
    op->out[0] = grun_fact_of(narrows ? GRUN_U8 : GRUN_F32, op->in[0].shape);
    for (int i = 0; i < op->inputs; i++) {
        GRUN_TRY(grun_fact_expect_dtype(&op->in[i], "an operand", i ? GRUN_F32 : from, err));
        GRUN_TRY(grun_shape_broadcast(&op->out[0].shape, &op->in[i].shape, &op->out[0].shape, err));
    }
    return GRUN_OK;
}

/* The usual `scalars`, which has loops of its own. */
#define ONE_CODING (GRUN_INPUT(1) | GRUN_INPUT(2))

/* The operands of a loop. The scalars are read ahead, since a store of bytes might change them. */
typedef struct operands {
    const void *all[3];
    grun_vf32 ones[3];
    unsigned scalars;
} operands;

GRUN_INLINE operands operands_of(const void *x, float first, const float *scale, const float *zero,
                                 unsigned scalars)
{
    return (operands){ { x, scale, zero },
                       { grun_vsplat(first), grun_vsplat(*scale), grun_vsplat(*zero) },
                       scalars };
}

GRUN_INLINE grun_vf32 load(const operands *in, int k, size_t i, size_t lanes)
{
    return in->scalars >> k & 1 ? in->ones[k]
                                : grun_vload_some((const float *)in->all[k] + i, lanes);
}

/* NaN gives 0. */
GRUN_INLINE grun_vf32 code_of(const operands *in, size_t i, size_t lanes)
{
    grun_vf32 code =
        grun_vround(load(in, 0, i, lanes) / load(in, 1, i, lanes)) + load(in, 2, i, lanes);
    return grun_vat_most(grun_vselect(code > 0, code, grun_vsplat(0)), grun_vsplat(UINT8_MAX));
}

GRUN_INLINE void encode(uint8_t *out, operands in, size_t n)
{
    GRUN_EACH_VECTOR(i, lanes, n, {
        grun_vi32 codes = __builtin_convertvector(code_of(&in, i, lanes), grun_vi32);
        grun_vstore_u8(out + i, (grun_vu32)codes, lanes);
    });
}

GRUN_INLINE void decode(float *out, operands in, size_t n)
{
    const uint8_t *codes = in.all[0];
    GRUN_EACH_VECTOR(i, lanes, n, {
        grun_vf32 code = in.ones[0];
        if (!(in.scalars & 1))
            code = __builtin_convertvector((grun_vi32)grun_vload_some_bytes(codes + i, lanes),
                                           grun_vf32);
        grun_vstore_some(out + i, (code - load(&in, 2, i, lanes)) * load(&in, 1, i, lanes), lanes);
    });
}

static GRUN_LOOP(to_bytes_f32)
{
    if (scalars == ONE_CODING)
        encode(out, operands_of(x, 0, y, z, ONE_CODING), n);
    else
        encode(out, operands_of(x, *(const float *)x, y, z, scalars), n);
    return true;
}

static GRUN_LOOP(from_bytes_f32)
{
    if (scalars == ONE_CODING)
        decode(out, operands_of(x, 0, y, z, ONE_CODING), n);
    else
        decode(out, operands_of(x, *(const uint8_t *)x, y, z, scalars), n);
    return true;
}

GRUN_ELEMENTWISE_WITH(infer, to_bytes, "ToBytes", 3, 0, .vector = to_bytes_f32);
GRUN_ELEMENTWISE_WITH(infer, from_bytes, "FromBytes", 3, 0, .vector = from_bytes_f32);
