/* The elementwise ops that take both integers and floats. */
#include "kernels/math/loop_vector.h"
#include "kernels/simd/vector_math.h"
#include "kernels/simd/vector_sleef.h"

/* Unsigned arithmetic wraps, and its low bits are those of the signed result. */
#define WRAP(a) ((uint64_t)(a))

/* The loops for float32 and float16. The latter saves the three passes of the casts round it. */
#define VECTOR_ARITHMETIC(id, result)                                 \
    GRUN_VECTOR_BINARY(id##_f32, result)                              \
    GRUN_VECTOR_LOOP(id##_f16, {                                      \
        grun_vf32 a = grun_vload_f16((const uint16_t *)x + i, lanes); \
        grun_vf32 b = grun_vload_f16((const uint16_t *)y + i, lanes); \
        grun_vstore_f16((uint16_t *)out + i, result, lanes);          \
    })
#define ON_NUMBERS(id) GRUN_ON_REALS(id), GRUN_ON(F16, id##_f16)

GRUN_FOR_INTEGERS(GRUN_BINARY, add, WRAP(a) + WRAP(b))
VECTOR_ARITHMETIC(add, a + b)
GRUN_BINARY(add_f64, double, a + b)
GRUN_ELEMENTWISE(add, "Add", 2, GRUN_OP_WIDENS, ON_NUMBERS(add));

GRUN_FOR_INTEGERS(GRUN_BINARY, sub, WRAP(a) - WRAP(b))
VECTOR_ARITHMETIC(sub, a - b)
GRUN_BINARY(sub_f64, double, a - b)
GRUN_ELEMENTWISE(sub, "Sub", 2, GRUN_OP_WIDENS, ON_NUMBERS(sub));

GRUN_FOR_INTEGERS(GRUN_BINARY, mul, WRAP(a) * WRAP(b))
VECTOR_ARITHMETIC(mul, (a * b))
GRUN_BINARY(mul_f64, double, (a * b))
GRUN_ELEMENTWISE(mul, "Mul", 2, GRUN_OP_WIDENS, ON_NUMBERS(mul));

GRUN_FOR_INTEGERS(GRUN_BINARY, min, GRUN_MIN(a, b))
VECTOR_ARITHMETIC(min, grun_vmin(a, b))
GRUN_BINARY(min_f64, double, b < a || isnan(b) ? b : a)
GRUN_ELEMENTWISE(min, "Min", 2, GRUN_OP_WIDENS, ON_NUMBERS(min));

GRUN_FOR_INTEGERS(GRUN_BINARY, max, GRUN_MAX(a, b))
VECTOR_ARITHMETIC(max, grun_vmax(a, b))
GRUN_BINARY(max_f64, double, b > a || isnan(b) ? b : a)
GRUN_ELEMENTWISE(max, "Max", 2, GRUN_OP_WIDENS, ON_NUMBERS(max));

#define PAIRED(name, result)                                    \
    GRUN_VECTOR_LOOP(name, {                                    \
        grun_vf32 a = grun_loop_load(x, i, lanes, scalars & 1); \
        grun_vf32 b = grun_loop_load(y, i, lanes, scalars & 2); \
        grun_vf32 c = grun_loop_load(z, i, lanes, scalars & 4); \
        grun_loop_store(out, i, lanes, result);                 \
    })
PAIRED(mul_add, (a * b) + c)
PAIRED(max_min, grun_vmin(grun_vmax(a, b), c))
const grun_paired_loops GRUN_SIMD(grun_loop_pairs) = { mul_add, max_min };

GRUN_FOR_INTEGERS(GRUN_UNARY, neg, -WRAP(a))
GRUN_VECTOR_UNARY(neg_f32, -a)
GRUN_UNARY(neg_f64, double, -a)
GRUN_ELEMENTWISE(neg, "Neg", 1, GRUN_OP_WIDENS, GRUN_ON_REALS(neg));

GRUN_FOR_SIGNED(GRUN_UNARY, abs, a < 0 ? -WRAP(a) : WRAP(a))
GRUN_FOR_UNSIGNED(GRUN_UNARY, abs, a)
GRUN_VECTOR_UNARY(abs_f32, grun_vabs(a))
GRUN_UNARY(abs_f64, double, fabs(a))
GRUN_ELEMENTWISE(abs, "Abs", 1, GRUN_OP_WIDENS, GRUN_ON_REALS(abs));

GRUN_FOR_INTEGERS(GRUN_UNARY, sign, a > 0 ? 1 : -(a != 0))
GRUN_VECTOR_UNARY(sign_f32, grun_vselect(grun_visnan(a), a,
                                         __builtin_convertvector((a < 0) - (a > 0), grun_vf32)))
GRUN_UNARY(sign_f64, double, isnan(a) ? a : (a > 0) - (a < 0))
GRUN_ELEMENTWISE(sign, "Sign", 1, GRUN_OP_WIDENS, GRUN_ON_REALS(sign));

/* Floats have vector instructions for division, and get the whole part right if they are wide
 * enough. */
#define IF_NARROW(a, narrow, wide) __builtin_choose_expr(sizeof(a) <= 4, narrow, wide)
#define AS_FLOAT(a) __builtin_choose_expr(sizeof(a) <= 2, (float)(a), (double)(a))
#define TRUNCATED(a, b) IF_NARROW(a, (typeof(a))(AS_FLOAT(a) / (b)), (a) / (b))
#define LEFT_BY(quotient, a, b) ((typeof(a))(WRAP(a) - WRAP(quotient) * WRAP(b)))
/* Dividing the lowest integer by -1 would trap. With no branch, that divides by 1 and negates. */
#define SIGN_FLIPPED(a, b)                                       \
    ({                                                           \
        typeof(a) flip_ = (typeof(a))-((b) == -1);               \
        WRAP(TRUNCATED(a, (b)-2 * flip_) ^ flip_) - WRAP(flip_); \
    })
#define QUOTIENT(a, b) IF_NARROW(a, SIGN_FLIPPED(a, b), (b) == -1 ? -WRAP(a) : WRAP((a) / (b)))
#define REMAINDER(a, b) IF_NARROW(a, LEFT_BY(QUOTIENT(a, b), a, b), (b) == -1 ? 0 : (a) % (b))
/* Whether rounding toward zero, which left this remainder, went above the exact quotient. */
#define ROUNDED_UP(remainder, b) (((remainder) != 0) & (((remainder) < 0) != ((b) < 0)))
#define DIVIDES .failure = "integer division by zero"

/* Most 64-bit integers are indices, which the loop for 32 bits divides many times faster. */
static bool divide_narrowly(grun_loop *narrow, grun_loop *wide, int64_t *out, const int64_t *x,
                            const int64_t *y, size_t n)
{
    enum {
        BATCH = 512
    };
    for (size_t count; n; n -= count, out += count, x += count, y += count) {
        int32_t a[BATCH], b[BATCH];
        uint64_t spread = 0;
        count = GRUN_MIN(n, BATCH);
        for (size_t i = 0; i < count; i++) {
            spread |= (WRAP(x[i]) + (1 << 30)) | (WRAP(y[i]) + (1 << 30));
            a[i] = (int32_t)x[i];
            b[i] = (int32_t)y[i];
        }
        bool fits = spread <= INT32_MAX;
        if (!(fits ? narrow(a, a, b, NULL, count, 0) : wide(out, x, y, NULL, count, 0)))
            return false;
        for (size_t i = 0; i < count * fits; i++)
            out[i] = a[i];
    }
    return true;
}

#define SIGNED_DIVISION(id, result)                                \
    GRUN_PARTIAL(id##_i8, int8_t, b != 0, result)                  \
    GRUN_PARTIAL(id##_i16, int16_t, b != 0, result)                \
    GRUN_PARTIAL(id##_i32, int32_t, b != 0, result)                \
    GRUN_PARTIAL(id##_wide, int64_t, b != 0, result)               \
    static GRUN_LOOP(id##_i64)                                     \
    {                                                              \
        return divide_narrowly(id##_i32, id##_wide, out, x, y, n); \
    }

SIGNED_DIVISION(div, QUOTIENT(a, b))
GRUN_FOR_UNSIGNED(GRUN_PARTIAL, div, b != 0, TRUNCATED(a, b))
VECTOR_ARITHMETIC(div, a / b)
GRUN_BINARY(div_f64, double, a / b)
GRUN_ELEMENTWISE(div, "Div", 2, GRUN_OP_WIDENS, ON_NUMBERS(div), DIVIDES);

SIGNED_DIVISION(floor_div, QUOTIENT(a, b) - ROUNDED_UP(REMAINDER(a, b), b))
GRUN_FOR_UNSIGNED(GRUN_PARTIAL, floor_div, b != 0, TRUNCATED(a, b))
GRUN_VECTOR_BINARY(floor_div_f32, grun_vfloor(a / b))
GRUN_BINARY(floor_div_f64, double, floor(a / b))
GRUN_ELEMENTWISE(floor_div, "FloorDiv", 2, GRUN_OP_WIDENS, GRUN_ON_REALS(floor_div), DIVIDES);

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
    return GRUN_EACH_LANE(fmodf(a[lane], b[lane]));
}

SIGNED_DIVISION(mod, REMAINDER(a, b))
GRUN_FOR_UNSIGNED(GRUN_PARTIAL, mod, b != 0, LEFT_BY(TRUNCATED(a, b), a, b))
GRUN_VECTOR_BINARY(mod_f32, modulo(a, b))
GRUN_BINARY(mod_f64, double, fmod(a, b))
GRUN_ELEMENTWISE(mod, "Mod", 2, GRUN_OP_WIDENS, GRUN_ON_REALS(mod), DIVIDES);

#define FLOORED(remainder, b)                            \
    ({                                                   \
        __auto_type r_ = (remainder);                    \
        WRAP(r_) + (WRAP(b) & -WRAP(ROUNDED_UP(r_, b))); \
    })

static double floored(double remainder, double b)
{
    return ROUNDED_UP(remainder, b) ? remainder + b : remainder;
}

GRUN_INLINE grun_vf32 floored_vector(grun_vf32 rest, grun_vf32 b)
{
    return grun_vselect((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest);
}

SIGNED_DIVISION(floor_mod, FLOORED(REMAINDER(a, b), b))
GRUN_FOR_UNSIGNED(GRUN_PARTIAL, floor_mod, b != 0, LEFT_BY(TRUNCATED(a, b), a, b))
GRUN_VECTOR_BINARY(floor_mod_f32, floored_vector(modulo(a, b), b))
GRUN_BINARY(floor_mod_f64, double, floored(fmod(a, b), b))
GRUN_ELEMENTWISE(floor_mod, "FloorMod", 2, GRUN_OP_WIDENS, GRUN_ON_REALS(floor_mod), DIVIDES);

static uint64_t power(uint64_t base, uint64_t exponent)
{
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        result *= exponent & 1 ? base : 1;
    return result;
}
GRUN_FOR_SIGNED(GRUN_PARTIAL, pow, b >= 0, power(WRAP(a), WRAP(b)))
GRUN_FOR_UNSIGNED(GRUN_BINARY, pow, power(a, b))
GRUN_VECTOR_BINARY(pow_f32, GRUN_SLEEF_2(pow, u10, a, b))
GRUN_BINARY(pow_f64, double, pow(a, b))
GRUN_ELEMENTWISE(pow, "Pow", 2, GRUN_OP_WIDENS, GRUN_ON_REALS(pow),
                 .failure = "an integer cannot be raised to a negative power");
