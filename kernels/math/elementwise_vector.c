/* The float32 loops of the elementwise ops, and a few for float64. */
#include <sleef.h>

#include "kernels/math/loop.h"
#include "kernels/simd/vector_activations.h"
#include "kernels/simd/vector_log.h"

/* Defines a loop from a statement that handles elements [i, i + lanes). The compiler makes a copy
 * of the loop for each kind of operand. */
#define VECTOR_LOOP(name, ...)                      \
    GRUN_LOOP(GRUN_SIMD(grun_##name));              \
    GRUN_LOOP(GRUN_SIMD(grun_##name))               \
    {                                               \
        GRUN_EACH_VECTOR(i, lanes, n, __VA_ARGS__); \
        return true;                                \
    }

GRUN_INLINE grun_vf32 load(const float *from, size_t i, size_t lanes, bool scalar)
{
    return scalar ? grun_vsplat(*from) : grun_vload_some(from + i, lanes);
}

GRUN_INLINE void store(float *to, size_t i, size_t lanes, grun_vf32 result)
{
    grun_vstore_some(to + i, result, lanes);
}

GRUN_INLINE void store_truth(uint8_t *to, size_t i, size_t lanes, grun_vi32 mask)
{
    grun_vstore_u8(to + i, (grun_vu32)mask & 1, lanes);
}

/* Loops whose result is an expression in `a`, or in `a` and `b`. */
#define UNARY(id, result)                       \
    VECTOR_LOOP(id##_f32, {                     \
        grun_vf32 a = load(x, i, lanes, false); \
        store(out, i, lanes, result);           \
    })
#define PAIRWISE(id, put, result)                     \
    VECTOR_LOOP(id##_f32, {                           \
        grun_vf32 a = load(x, i, lanes, scalars & 1); \
        grun_vf32 b = load(y, i, lanes, scalars & 2); \
        put(out, i, lanes, result);                   \
    })
#define BINARY(id, result) PAIRWISE(id, store, result)
#define PREDICATE(id, result) PAIRWISE(id, store_truth, result)

BINARY(add, a + b)
BINARY(sub, a - b)
BINARY(mul, (a * b))
BINARY(div, a / b)
BINARY(floor_div, grun_vfloor(a / b))
BINARY(min, grun_vmin(a, b))
BINARY(max, grun_vmax(a, b))
PREDICATE(equal, a == b)
PREDICATE(not_equal, a != b)
PREDICATE(less, a < b)
PREDICATE(less_equal, a <= b)

VECTOR_LOOP(select_f32, {
    const uint8_t *condition = x;
    grun_vu32 truth =
        scalars & 1 ? (grun_vu32){ 0 } + *condition : grun_vload_u8(condition + i, lanes);
    store(out, i, lanes,
          grun_vselect(truth != 0, load(y, i, lanes, scalars & 2), load(z, i, lanes, scalars & 4)));
})

UNARY(neg, -a)
UNARY(abs, grun_vabs(a))
UNARY(sign, grun_vselect(grun_visnan(a), a, __builtin_convertvector((a < 0) - (a > 0), grun_vf32)))
UNARY(floor, grun_vfloor(a))
UNARY(ceil, grun_vceil(a))
UNARY(round, grun_vround(a))
UNARY(sqrt, grun_vsqrt(a))
UNARY(rsqrt, 1 / grun_vsqrt(a))
UNARY(exp, grun_vexp(a))
UNARY(expm1, grun_vexpm1(a))
UNARY(log1p, grun_vlog1p(a))
UNARY(sigmoid, grun_vsigmoid(a))
UNARY(tanh, grun_vtanh(a))
UNARY(erf, grun_verf(a))
UNARY(swish, grun_vswish(a))
UNARY(hard_swish, grun_vhard_swish(a))
UNARY(gelu, grun_vgelu(a))
UNARY(gelu_tanh, grun_vgelu_tanh(a))

/* The ratio to y is fitted in w = -log(1 - y^2), and in the tails in the root of that. */
GRUN_INLINE grun_vf32 inverse_erf(grun_vf32 y)
{
    grun_vf32 w = -grun_vlog_normal((1 - y) * (1 + y));
    grun_vf32 middle = GRUN_VPOLYNOMIAL(w - 2, 6.9001743e-08F, 2.16154291e-07F, -4.88945579e-06F,
                                        7.86827695e-06F, 0.000215989669F, -0.00169245712F,
                                        -0.00196819124F, 0.249768153F, 1.37721527F);
    grun_vf32 tail =
        GRUN_VPOLYNOMIAL(grun_vsqrt(grun_vabs(w)) - 3, 0.000124645929F, -0.000321543921F,
                         -6.23034794e-05F, 0.00149682653F, -0.00359849399F, 0.00568390545F,
                         -0.00763636502F, 0.00944544468F, 1.00167489F, 2.83297682F);
    grun_vf32 beyond = grun_vselect(grun_vabs(y) == 1, grun_vsplat(INFINITY), grun_vsplat(NAN));
    return y * grun_vselect(grun_vabs(y) < 1, grun_vselect(w < 4, middle, tail), beyond);
}
UNARY(erfinv, inverse_erf(a))

/* The C library's `call`, an expression in `lane`, on each lane. */
#define EACH_LANE(call)                               \
    ({                                                \
        grun_vf32 each_ = { 0 };                      \
        for (int lane = 0; lane < GRUN_LANES; lane++) \
            each_[lane] = (call);                     \
        each_;                                        \
    })

/* SLEEF's function at an accuracy in tenths of an ulp. */
#if defined(GRUN_BUILD_AVX512)
#define SLEEF(id, accuracy, fallback, ...) Sleef_##id##f16_##accuracy##avx512f(__VA_ARGS__)
#elif defined(GRUN_BUILD_AVX2)
#define SLEEF(id, accuracy, fallback, ...) Sleef_##id##f8_##accuracy##avx2(__VA_ARGS__)
#elif defined(GRUN_BUILD_NEON)
#define SLEEF(id, accuracy, fallback, ...) Sleef_##id##f4_##accuracy##advsimd(__VA_ARGS__)
#else
#define SLEEF(id, accuracy, fallback, ...) EACH_LANE(fallback)
#endif

#define LIBRARY(id, accuracy) UNARY(id, SLEEF(id, accuracy, id##f(a[lane]), a))
/* For the functions that SLEEF overflows in, before their results do. */
#define LIBRARY_UP_TO(id, accuracy, limit)                                                \
    UNARY(id, ({                                                                          \
              grun_vf32 result = SLEEF(id, accuracy, id##f(a[lane]), a);                  \
              grun_vi32 beyond = grun_vabs(a) > (limit);                                  \
              grun_vany(beyond) ? grun_vselect(beyond, EACH_LANE(id##f(a[lane])), result) \
                                : result;                                                 \
          }))

LIBRARY(log, u10)
LIBRARY(erfc, u15)
LIBRARY(sin, u10)
LIBRARY(cos, u10)
LIBRARY(tan, u10)
LIBRARY(asin, u10)
LIBRARY(acos, u10)
LIBRARY(atan, u10)
LIBRARY_UP_TO(sinh, u10, 88.5F)
LIBRARY_UP_TO(cosh, u10, 88.5F)
LIBRARY_UP_TO(asinh, u10, 1e19F)
LIBRARY_UP_TO(acosh, u10, 1e19F)
LIBRARY(atanh, u10)
BINARY(pow, SLEEF(pow, u10, powf(a[lane], b[lane]), a, b))
BINARY(atan2, SLEEF(atan2, u10, atan2f(a[lane], b[lane]), a, b))

/* With a fused product the remainder is exact, as long as floats can count up to the quotient.
 * That may have been rounded up to a whole number, and be one too many. */
GRUN_INLINE grun_vf32 modulo(grun_vf32 a, grun_vf32 b)
{
#if !defined(GRUN_BUILD_PORTABLE)
    grun_vf32 size = grun_vabs(b), quotient = grun_vfloor(grun_vabs(a) / size);
    grun_vf32 rest = grun_vfma(-quotient, size, grun_vabs(a));
    if (!grun_vany((quotient >= 0x1p23F) | grun_visnan(rest)))
        return grun_vwith_sign(grun_vselect(rest < 0, rest + size, rest), a);
#endif
    return EACH_LANE(fmodf(a[lane], b[lane]));
}

GRUN_INLINE grun_vf32 floored(grun_vf32 rest, grun_vf32 b)
{
    return grun_vselect((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest);
}

BINARY(mod, modulo(a, b))
BINARY(floor_mod, floored(modulo(a, b), b))

/* A double travels in two lanes. */
typedef double doubles __attribute__((vector_size(sizeof(grun_vf32))));

#if defined(GRUN_BUILD_AVX512)
#define SLEEF_F64(id, accuracy, a) Sleef_##id##d8_##accuracy##avx512f(a)
#elif defined(GRUN_BUILD_AVX2)
#define SLEEF_F64(id, accuracy, a) Sleef_##id##d4_##accuracy##avx2(a)
#elif defined(GRUN_BUILD_NEON)
#define SLEEF_F64(id, accuracy, a) Sleef_##id##d2_##accuracy##advsimd(a)
#else
#define SLEEF_F64(id, accuracy, a) ((doubles){ id((a)[0]), id((a)[1]) })
#endif

#define LIBRARY_F64(id, accuracy)                                        \
    GRUN_LOOP(GRUN_VECTOR(id##_f64));                                    \
    GRUN_LOOP(GRUN_VECTOR(id##_f64))                                     \
    {                                                                    \
        GRUN_EACH_VECTOR(i, lanes, 2 * n, {                              \
            doubles a = (doubles)load(x, i, lanes, false);               \
            store(out, i, lanes, (grun_vf32)SLEEF_F64(id, accuracy, a)); \
        });                                                              \
        return true;                                                     \
    }

LIBRARY_F64(floor, )
LIBRARY_F64(ceil, )
LIBRARY_F64(exp, u10)
LIBRARY_F64(log, u10)
LIBRARY_F64(sin, u10)
LIBRARY_F64(cos, u10)
LIBRARY_F64(tanh, u10)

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

VECTOR_LOOP(cast_f16_to_f32, store(out, i, lanes, grun_vload_f16((const uint16_t *)x + i, lanes)))
VECTOR_LOOP(cast_f32_to_f16, grun_vstore_f16((uint16_t *)out + i, load(x, i, lanes, false), lanes))
VECTOR_LOOP(cast_bf16_to_f32,
            store(out, i, lanes, (grun_vf32)(grun_vload_u16((const uint16_t *)x + i, lanes) << 16)))
VECTOR_LOOP(cast_f32_to_bf16,
            grun_vstore_u16((uint16_t *)out + i, to_bf16(load(x, i, lanes, false)), lanes))
VECTOR_LOOP(cast_f32_to_i32, store(out, i, lanes, (grun_vf32)to_i32(load(x, i, lanes, false))))
VECTOR_LOOP(cast_f32_to_i8, {
    grun_vi32 whole = to_integer(load(x, i, lanes, false), INT8_MIN, INT8_MAX);
    grun_vstore_u8((uint8_t *)out + i, (grun_vu32)whole & UINT8_MAX, lanes);
})
VECTOR_LOOP(cast_f32_to_u8,
            grun_vstore_u8((uint8_t *)out + i,
                           (grun_vu32)to_integer(load(x, i, lanes, false), 0, UINT8_MAX), lanes))
