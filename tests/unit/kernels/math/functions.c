/* The elementwise ops on floats, against the C library in double precision. */
#include <float.h>
#include <math.h>

#include "common/half.h"
#include "kernels/math/elementwise.h"
#include "tests/unit/harness/op.h"

#define LONGEST_TAIL 65 /* four of the widest vectors, and one more */
#define SAMPLES 40000

static const float special[] = {
    0,        -0.0F,        1,       -1,       0.5F,     -0.5F,     1.5F,  2.5F,   -2,
    3,        88.7F,        88.8F,   -87.3F,   -103,     -104,      89.4F, -89.4F, FLT_MIN,
    -FLT_MIN, FLT_TRUE_MIN, FLT_MAX, -FLT_MAX, INFINITY, -INFINITY, NAN,
};

/* Special values, floats from anywhere in their range, and the moderate ones that matter most. */
static float random_float(void)
{
    switch (grun_random() % 8) {
    case 0:
        return GRUN_RANDOM_ITEM(special);
    case 1:
    case 2: {
        float any = (grun_f32_bits){ .bits = (uint32_t)grun_random() }.value;
        return isnan(any) ? NAN : any; /* never a signalling one */
    }
    default:
        return (float)ldexp(grun_random_real(-1, 1), (int)grun_random_int(-2, 7));
    }
}

static grun_tensor random_floats(grun_dtype dtype, int64_t count)
{
    grun_tensor x = grun_test_tensor(dtype, GRUN_SHAPE(count));
    for (size_t i = 0; i < (size_t)count; i++)
        grun_element_set(dtype, x.data, i, random_float());
    return x;
}

#define REFERENCE(name, result)                                         \
    static double name##_of(double a, __attribute__((unused)) double b) \
    {                                                                   \
        return (result);                                                \
    }
#define FROM_LIBRARY(name) REFERENCE(name, name(a))

REFERENCE(add, a + b)
REFERENCE(sub, a - b)
REFERENCE(mul, (a * b))
REFERENCE(div, a / b)
REFERENCE(mod, fmod(a, b))
REFERENCE(pow, pow(a, b))
REFERENCE(atan2, atan2(a, b))
REFERENCE(min, isunordered(a, b) ? NAN : a <= b ? a : b)
REFERENCE(max, isunordered(a, b) ? NAN : a >= b ? a : b)
REFERENCE(equal, a == b)
REFERENCE(not_equal, a != b)
REFERENCE(less, a < b)
REFERENCE(less_equal, a <= b)
REFERENCE(neg, -a)
REFERENCE(abs, fabs(a))
REFERENCE(sign, a == 0 ? 0 : isnan(a) ? NAN : copysign(1, a))
REFERENCE(round, isinf(a) ? a : copysign(a - remainder(a, 1), a))
REFERENCE(rsqrt, 1 / sqrt(a))
REFERENCE(sigmoid, a < 0 ? exp(a) / (exp(a) + 1) : 1 - exp(-a) / (exp(-a) + 1))
FROM_LIBRARY(floor)
FROM_LIBRARY(ceil)
FROM_LIBRARY(sqrt)
FROM_LIBRARY(exp)
FROM_LIBRARY(expm1)
FROM_LIBRARY(log)
FROM_LIBRARY(log1p)
FROM_LIBRARY(erf)
FROM_LIBRARY(erfc)
FROM_LIBRARY(lgamma)
FROM_LIBRARY(sin)
FROM_LIBRARY(cos)
FROM_LIBRARY(tan)
FROM_LIBRARY(asin)
FROM_LIBRARY(acos)
FROM_LIBRARY(atan)
FROM_LIBRARY(sinh)
FROM_LIBRARY(cosh)
FROM_LIBRARY(tanh)
FROM_LIBRARY(asinh)
FROM_LIBRARY(acosh)
FROM_LIBRARY(atanh)

typedef struct function {
    const grun_op *op;
    double (*reference)(double, double);
    grun_tolerance tolerance;
} function;

#define ROW(name, ...)              \
    {                               \
        &grun_op_##name, name##_of, \
        {                           \
            __VA_ARGS__             \
        }                           \
    }

/* The portable loops are the C library's, whose error for lgamma, erfc and the hyperbolic functions
 * is the larger. */
static const function functions[] = {
    ROW(add, 0.5),      ROW(sub, 0.5),
    ROW(mul, 0.5),      ROW(div, 0.5),
    ROW(mod, 0),        ROW(pow, 1),
    ROW(atan2, 2),      ROW(min, 0),
    ROW(max, 0),        ROW(equal, 0),
    ROW(not_equal, 0),  ROW(less, 0),
    ROW(less_equal, 0), ROW(neg, 0),
    ROW(abs, 0),        ROW(sign, 0),
    ROW(floor, 0),      ROW(ceil, 0),
    ROW(round, 0),      ROW(sqrt, 0.5),
    ROW(rsqrt, 1.5),    ROW(exp, 3),
    ROW(expm1, 3),      ROW(log, 1),
    ROW(log1p, 1),      ROW(sigmoid, 3, .absolute = FLT_MIN),
    ROW(erf, 3),        ROW(erfc, 3),
    ROW(lgamma, 7),     ROW(sin, 1),
    ROW(cos, 1),        ROW(tan, 1.5),
    ROW(asin, 1),       ROW(acos, 1),
    ROW(atan, 1),       ROW(sinh, 2),
    ROW(cosh, 2),       ROW(tanh, 3),
    ROW(asinh, 2),      ROW(acosh, 2),
    ROW(atanh, 2),
};

static void check(const function *row, const grun_tensor *in)
{
    int inputs = row->op->max_inputs;
    GRUN_EACH_ISA (isa) {
        grun_tensor out;
        grun_error err;
        GRUN_EXPECT_OK(grun_trial_run(&(grun_trial){ row->op, NULL, in, inputs }, &out, &err),
                       &err);
        for (size_t i = 0; i < grun_tensor_count(&out); i++) {
            double x[2] = { 0 }, got = grun_element_get(out.dtype, out.data, i);
            for (int k = 0; k < inputs; k++)
                x[k] = grun_element_get(in[k].dtype, in[k].data, i % grun_tensor_count(&in[k]));
            double want = row->reference(x[0], x[1]);
            GRUN_EXPECT(grun_test_close(in->dtype, got, want, row->tolerance) &&
                            (want != 0 || got != 0 || signbit(got) == signbit(want)),
                        "%s(%.9g, %.9g) in %s on %s is %.9g, not %.9g", row->op->name, x[0], x[1],
                        grun_dtype_text(in->dtype), grun_isa_text(isa), got, want);
        }
    }
}

GRUN_TEST_ROWS(accuracy, functions)
{
    check(&functions[_i],
          (grun_tensor[]){ random_floats(GRUN_F32, SAMPLES), random_floats(GRUN_F32, SAMPLES) });
    check(&functions[_i],
          (grun_tensor[]){ random_floats(GRUN_F64, 1000), random_floats(GRUN_F64, 1000) });
}

GRUN_TEST_ROWS(tails_and_scalars, functions)
{
    for (int64_t n = 0; n <= LONGEST_TAIL; n++) {
        grun_tensor x = random_floats(GRUN_F32, n), y = random_floats(GRUN_F32, n);
        check(&functions[_i], (grun_tensor[]){ x, y });
        if (functions[_i].op->max_inputs == 2) {
            check(&functions[_i], (grun_tensor[]){ x, random_floats(GRUN_F32, 1) });
            check(&functions[_i], (grun_tensor[]){ random_floats(GRUN_F32, 1), y });
        }
    }
}

/* By bisection of its ratio to `a`, which is from 1/2 to 4 for any float32. */
static double erfinv_of(double a, __attribute__((unused)) double b)
{
    if (!(fabs(a) < 1))
        return fabs(a) == 1 ? a * INFINITY : NAN;
    double ratio = 0.5;
    for (int bit = 1; bit > -32; bit--)
        ratio += erf((ratio + ldexp(1, bit)) * fabs(a)) < fabs(a) ? ldexp(1, bit) : 0;
    return ratio * a;
}

GRUN_TEST(inverse_error_function)
{
    grun_tensor x = random_floats(GRUN_F32, 3000);
    for (size_t i = 0; i < 1000; i++)
        ((float *)x.data)[i] = (float)(1 - exp2(grun_random_real(-24, 1)));
    check(&(function)ROW(erfinv, 4), &x);
}

/* Their quotients round to whole numbers, from either side. */
GRUN_TEST(remainders_of_near_multiples)
{
    grun_tensor in[] = { grun_test_tensor(GRUN_F32, GRUN_SHAPE(SAMPLES)),
                         grun_random_tensor_in(GRUN_F32, GRUN_SHAPE(SAMPLES), -9, 9) };
    for (size_t i = 0; i < SAMPLES; i++) {
        int64_t most = (int64_t)1 << (26 * i / SAMPLES);
        ((float *)in[0].data)[i] = (float)grun_random_int(-most, most) * ((float *)in[1].data)[i];
    }
    check(&(function)ROW(mod, 0), in);
}

/* Each has the error of its gate, times x. */
GRUN_TEST(activations)
{
    static const grun_op *const ops[] = { &grun_op_swish, &grun_op_hard_swish, &grun_op_gelu,
                                          &grun_op_gelu_tanh };
    grun_tensor x = random_floats(GRUN_F32, SAMPLES);
    for (size_t i = 0; i < SAMPLES / 2; i++)
        ((float *)x.data)[i] = (float)(48.0 * (double)i / SAMPLES - 12);
    for (size_t k = 0; k < GRUN_COUNT(ops); k++) {
        GRUN_EACH_ISA (isa) {
            grun_tensor y;
            grun_error err;
            GRUN_EXPECT_OK(grun_trial_run(&(grun_trial){ ops[k], NULL, &x, 1 }, &y, &err), &err);
            for (size_t i = 0; i < SAMPLES; i++) {
                double a = ((float *)x.data)[i], got = ((float *)y.data)[i];
                double gates[] = { sigmoid_of(a, 0), fmin(fmax(a + 3, 0), 6) / 6,
                                   erfc(-a / sqrt(2)) / 2,
                                   (1 + tanh(sqrt(2 / M_PI) * (a + 0.044715 * a * a * a))) / 2 };
                bool right = isnan(a)   ? isnan(got)
                             : isinf(a) ? a < 0 || got == a
                                        : fabs(got - a * gates[k]) <= 2e-7 * fabs(a) + FLT_MIN;
                GRUN_EXPECT(right, "%s(%.9g) on %s is %.9g", ops[k]->name, a, grun_isa_text(isa),
                            got);
            }
        }
    }
}

static const grun_case floor_div_cases[] = {
    { .name = "rounds down",
      .in = "f32[4] 7 -7 7 1; f32[4] 2 2 -2 0",
      .want = "f32[4] 3 -4 -4 inf" },
    { .name = "in float64", .in = "f64[2] 7 -7; f64[] 2", .want = "f64[2] 3 -4" },
};
GRUN_TEST_OP(floor_div, floor_div_cases)

static const grun_case floor_mod_cases[] = {
    { .name = "has the divisor's sign",
      .in = "f32[4] 7 -7 7 1; f32[4] 2 2 -2 0",
      .want = "f32[4] 1 1 -1 nan" },
    { .name = "in float64", .in = "f64[2] 7.5 -7.5; f64[] 2", .want = "f64[2] 1.5 0.5" },
};
GRUN_TEST_OP(floor_mod, floor_mod_cases)

static void check_cast(const grun_tensor *x, grun_dtype to)
{
    grun_tensor want = grun_test_tensor(to, x->shape);
    for (size_t i = 0; i < grun_tensor_count(x); i++)
        grun_element_set(to, want.data, i, grun_element_get(x->dtype, x->data, i));
    grun_test_note("from %s to %s", grun_dtype_text(x->dtype), grun_dtype_text(to));
    grun_check_trial(&(grun_trial){ &grun_op_cast, &(grun_cast_attrs){ to }, x, 1 }, &want,
                     GRUN_EXACT);
}

static const grun_dtype floats[] = { GRUN_F16, GRUN_BF16, GRUN_F32, GRUN_F64 };

GRUN_TEST_ROWS(casts_round_and_saturate, floats)
{
    grun_tensor many = random_floats(floats[_i], 4000);
    for (int bit = 0; bit <= 64; bit++) {
        grun_element_set(many.dtype, many.data, 2 * (size_t)bit, ldexp(1, bit));
        grun_element_set(many.dtype, many.data, 2 * (size_t)bit + 1, -ldexp(1, bit));
    }
    for (grun_dtype to = GRUN_BOOL; to < GRUN_STRING; to++) {
        if (!grun_dtype_bytes(to))
            continue;
        check_cast(&many, to);
        for (int64_t n = 0; n <= LONGEST_TAIL / 2; n++)
            check_cast((grun_tensor[]){ random_floats(floats[_i], n) }, to);
    }
}

GRUN_TEST_LOOP(every_half_and_every_tie, 2)
{
    grun_tensor halves = grun_test_tensor(floats[_i], GRUN_SHAPE(UINT16_MAX + 1));
    for (size_t i = 0; i <= UINT16_MAX; i++)
        ((uint16_t *)halves.data)[i] = (uint16_t)i;
    check_cast(&halves, GRUN_F32);

    grun_tensor ties = grun_test_tensor(GRUN_F32, GRUN_SHAPE(UINT16_MAX));
    for (size_t i = 0; i < UINT16_MAX; i++)
        ((float *)ties.data)[i] = (float)((grun_element_get(halves.dtype, halves.data, i) +
                                           grun_element_get(halves.dtype, halves.data, i + 1)) /
                                          2);
    check_cast(&ties, halves.dtype);
}
