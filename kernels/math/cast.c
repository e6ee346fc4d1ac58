/* Conversion between every pair of boolean and numeric types. */
#include "common/half.h"
#include "kernels/math/loop_vector.h"
#include "kernels/simd/vector_math.h"

/* The bounds compare exactly, or as the power of two just above, where saturating is right too. */
#define SATURATE(R, lowest, highest, a)      \
    ((a) >= (typeof(a))(highest) ? (highest) \
     : (a) > (typeof(a))(lowest) ? (R)(a)    \
     : (a) < 0                   ? (lowest)  \
                                 : 0)
#define WRAP(R, lowest, highest, a) (a)

/* Calls X(from, T, tag, dtype, R, result) for each type that `a` can be converted to. */
#define EACH_TARGET(X, from, T, a, NARROW)                                       \
    X(from, T, bool, GRUN_BOOL, uint8_t, (a) != 0)                               \
    X(from, T, i8, GRUN_I8, int8_t, NARROW(int8_t, INT8_MIN, INT8_MAX, a))       \
    X(from, T, i16, GRUN_I16, int16_t, NARROW(int16_t, INT16_MIN, INT16_MAX, a)) \
    X(from, T, i32, GRUN_I32, int32_t, NARROW(int32_t, INT32_MIN, INT32_MAX, a)) \
    X(from, T, i64, GRUN_I64, int64_t, NARROW(int64_t, INT64_MIN, INT64_MAX, a)) \
    X(from, T, u8, GRUN_U8, uint8_t, NARROW(uint8_t, 0, UINT8_MAX, a))           \
    X(from, T, u16, GRUN_U16, uint16_t, NARROW(uint16_t, 0, UINT16_MAX, a))      \
    X(from, T, u32, GRUN_U32, uint32_t, NARROW(uint32_t, 0, UINT32_MAX, a))      \
    X(from, T, u64, GRUN_U64, uint64_t, NARROW(uint64_t, 0, UINT64_MAX, a))      \
    X(from, T, f16, GRUN_F16, uint16_t, grun_f32_to_f16((float)(a)))             \
    X(from, T, bf16, GRUN_BF16, uint16_t, grun_f32_to_bf16((float)(a)))          \
    X(from, T, f32, GRUN_F32, float, a)                                          \
    X(from, T, f64, GRUN_F64, double, a)

#define DEFINE(from, T, tag, DTYPE, R, result) GRUN_LOOP_OF(from##_to_##tag, T, R, x, result)
#define LIST(from, T, tag, DTYPE, R, result) [DTYPE] = from##_to_##tag,
#define CASTS(from, T, a, NARROW)           \
    EACH_TARGET(DEFINE, from, T, a, NARROW) \
    static grun_loop *const from##_to[GRUN_DTYPES] = { EACH_TARGET(LIST, from, T, a, NARROW) };

#define INTEGER_CASTS(tag, T, DTYPE) CASTS(tag, T, a, WRAP)
GRUN_EACH_INTEGER(INTEGER_CASTS)
CASTS(f32, float, a, SATURATE)
CASTS(f64, double, a, SATURATE)

static grun_loop *pick(grun_dtype from, grun_dtype to);

/* Half floats are widened first, a few at a time. */
static bool through_floats(void *out, const uint16_t *halves, size_t n, grun_dtype from,
                           grun_dtype to)
{
    grun_loop *widen = pick(from, GRUN_F32), *finish = pick(GRUN_F32, to);
    size_t size = grun_dtype_bytes(to);
    float wide[512];
    for (size_t first = 0; first < n; first += GRUN_COUNT(wide)) {
        size_t count = GRUN_MIN(n - first, GRUN_COUNT(wide));
        widen(wide, halves + first, NULL, NULL, count, 0);
        finish((char *)out + first * size, wide, NULL, NULL, count, 0);
    }
    return true;
}

#define DEFINE_WIDENING(from, FROM, tag, DTYPE, R, result) \
    static GRUN_LOOP(from##_to_##tag)                      \
    {                                                      \
        return through_floats(out, x, n, FROM, DTYPE);     \
    }
#define HALF_CASTS(from, FROM)                        \
    EACH_TARGET(DEFINE_WIDENING, from, FROM, a, WRAP) \
    static grun_loop *const from##_to[GRUN_DTYPES] = { EACH_TARGET(LIST, from, FROM, a, WRAP) };
HALF_CASTS(f16, GRUN_F16)
HALF_CASTS(bf16, GRUN_BF16)

#define SOURCE(tag, T, DTYPE) [DTYPE] = tag##_to,
static grun_loop *const *const plain[GRUN_DTYPES] = {
    [GRUN_BOOL] = u8_to, [GRUN_F16] = f16_to, [GRUN_BF16] = bf16_to, GRUN_EACH_REAL(SOURCE)
};

GRUN_INLINE grun_vu32 to_bf16(grun_vf32 a)
{
    grun_vu32 bits = (grun_vu32)a, rounded = bits + 0x7fff + (bits >> 16 & 1);
    grun_vu32 quiet = bits | 0x400000;
    return (grun_vu32)grun_vselect(grun_visnan(a), (grun_vf32)quiet, (grun_vf32)rounded) >> 16;
}

/* Toward zero, within bounds that int32 holds. NaN gives 0. */
GRUN_INLINE grun_vi32 to_integer(grun_vf32 a, float low, float high)
{
    a = grun_vselect(grun_visnan(a), grun_vsplat(0), grun_vclamp(a, low, high));
    return __builtin_convertvector(a, grun_vi32);
}

/* INT32_MAX is no float, so its low bits are added to the float below it. */
GRUN_INLINE grun_vi32 to_i32(grun_vf32 a)
{
    return to_integer(a, -0x1p31F, 0x1p31F - 128) | ((a >= 0x1p31F) & 127);
}

GRUN_VECTOR_LOOP(cast_f16_to_f32,
                 grun_loop_store(out, i, lanes, grun_vload_f16((const uint16_t *)x + i, lanes)))
GRUN_VECTOR_LOOP(cast_f32_to_f16,
                 grun_vstore_f16((uint16_t *)out + i, grun_loop_load(x, i, lanes, false), lanes))
GRUN_VECTOR_LOOP(cast_bf16_to_f32,
                 grun_loop_store(out, i, lanes,
                                 (grun_vf32)(grun_vload_u16((const uint16_t *)x + i, lanes) << 16)))
GRUN_VECTOR_LOOP(cast_f32_to_bf16,
                 grun_vstore_u16((uint16_t *)out + i, to_bf16(grun_loop_load(x, i, lanes, false)),
                                 lanes))
GRUN_VECTOR_LOOP(cast_f32_to_i32,
                 grun_loop_store(out, i, lanes,
                                 (grun_vf32)to_i32(grun_loop_load(x, i, lanes, false))))
GRUN_VECTOR_LOOP(cast_f32_to_i8, {
    grun_vi32 whole = to_integer(grun_loop_load(x, i, lanes, false), INT8_MIN, INT8_MAX);
    grun_vstore_u8((uint8_t *)out + i, (grun_vu32)whole & UINT8_MAX, lanes);
})
GRUN_VECTOR_LOOP(
    cast_f32_to_u8,
    grun_vstore_u8((uint8_t *)out + i,
                   (grun_vu32)to_integer(grun_loop_load(x, i, lanes, false), 0, UINT8_MAX), lanes))

/* The commonest of those that the compiler cannot vectorise. */
static grun_loop *const vectorised[GRUN_DTYPES][GRUN_DTYPES] = {
    [GRUN_F16][GRUN_F32] = cast_f16_to_f32,   [GRUN_F32][GRUN_F16] = cast_f32_to_f16,
    [GRUN_BF16][GRUN_F32] = cast_bf16_to_f32, [GRUN_F32][GRUN_BF16] = cast_f32_to_bf16,
    [GRUN_F32][GRUN_I32] = cast_f32_to_i32,   [GRUN_F32][GRUN_I8] = cast_f32_to_i8,
    [GRUN_F32][GRUN_U8] = cast_f32_to_u8,
};

static grun_loop *pick(grun_dtype from, grun_dtype to)
{
    if (!plain[from] || !grun_dtype_bytes(to))
        return NULL;
    return vectorised[from][to] ? vectorised[from][to] : plain[from][to];
}

__attribute__((unused)) static grun_status infer(grun_infer *op, grun_error *err)
{
    grun_dtype from = op->in[0].dtype, to = ((const grun_cast_attrs *)op->attrs)->to;
    if (!pick(from, to))
        return grun_fail(err, GRUN_UNIMPLEMENTED, "cannot cast %s to %s", grun_dtype_text(from),
                         grun_dtype_text(to));
    op->out[0] = grun_fact_of(to, op->in[0].shape);
    return GRUN_OK;
}

GRUN_ELEMENTWISE_WITH(infer, cast, "Cast", 1, 0, .pick = pick);
