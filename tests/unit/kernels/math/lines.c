/* The ops that work along one axis, against references that take one line at a time. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "kernels/math/reduce.h"
#include "tests/unit/harness/op.h"

/* Turns a line into its results. */
typedef void line_reference(const grun_trial *trial, double *line, size_t length);

/* `x` has rank 3, and the op works along the middle axis. */
static void check(grun_trial trial, const grun_tensor *x, line_reference *reference,
                  grun_tolerance tolerance)
{
    const int64_t *dims = x->shape.dims;
    bool reduces = trial.op == &grun_op_argmin || trial.op == &grun_op_argmax;
    grun_tensor in[] = { *x, grun_test_parse("i32[] -2") };
    grun_tensor want = reduces ? grun_test_tensor(GRUN_I64, GRUN_SHAPE(dims[0], dims[2]))
                               : grun_test_tensor(x->dtype, x->shape);
    size_t length = (size_t)dims[1], inner = (size_t)dims[2], results = reduces ? 1 : length;
    double *line = grun_test_alloc(length, sizeof *line);
    for (size_t k = 0; k < (size_t)dims[0] * inner; k++) {
        for (size_t i = 0; i < length; i++)
            line[i] =
                grun_element_get(x->dtype, x->data, (k / inner * length + i) * inner + k % inner);
        reference(&trial, line, length);
        for (size_t i = 0; i < results; i++)
            grun_element_set(want.dtype, want.data, (k / inner * results + i) * inner + k % inner,
                             line[i]);
    }
    trial.in = in;
    trial.inputs = 2;
    grun_test_note("%s%s", grun_dtype_text(x->dtype), grun_shape_text(&x->shape).text);
    grun_check_trial(&trial, &want, tolerance);
}

#define SHAPES (2 * 66 + 7)

/* Every tail of a row and of a band, then work for several threads. */
static grun_shape shape_number(int n)
{
    if (n < 2 * 66)
        return n % 2 ? GRUN_SHAPE(11, 1 + n / 2, 1) : GRUN_SHAPE(2, 4, 1 + n / 2);
    return (grun_shape[]){ GRUN_SHAPE(9, 9001, 1), GRUN_SHAPE(150, 5, 1), GRUN_SHAPE(2, 20, 2100),
                           GRUN_SHAPE(3, 9001, 2), GRUN_SHAPE(4, 131, 3), GRUN_SHAPE(2, 128, 7),
                           GRUN_SHAPE(1, 207, 15) }[n - 2 * 66];
}

/* Whole numbers, so that there are ties, and in floats some that are not finite. */
static grun_tensor random_elements(grun_dtype dtype, grun_shape shape, int64_t largest)
{
    static const double non_finite[] = { NAN, INFINITY, -INFINITY, -INFINITY };
    grun_tensor x = grun_test_tensor(dtype, shape);
    for (size_t i = 0; i < grun_tensor_count(&x); i++) {
        bool odd = grun_dtype_is_float(dtype) && grun_random_int(0, 4 * shape.dims[1]) == 0;
        grun_element_set(dtype, x.data, i,
                         odd ? GRUN_RANDOM_ITEM(non_finite)
                             : (double)grun_random_int(-largest, largest));
    }
    return x;
}

static void position_reference(const grun_trial *trial, double *line, size_t length)
{
    double sign = trial->op == &grun_op_argmax ? 1 : -1, best = -INFINITY, at = 0;
    for (size_t i = 0; i < length; i++) {
        if (sign * line[i] > best) {
            best = sign * line[i];
            at = (double)i;
        }
    }
    line[0] = at;
}

static const grun_dtype dtypes[] = { GRUN_F32, GRUN_F64, GRUN_I8, GRUN_U32 };

GRUN_TEST_ROWS(argmin_and_argmax, dtypes)
{
    for (int n = 0; n < SHAPES; n++) {
        grun_tensor x = random_elements(dtypes[_i], shape_number(n), n < 2 * 66 ? 20 : 9000);
        check((grun_trial){ &grun_op_argmin }, &x, position_reference, GRUN_EXACT);
        check((grun_trial){ &grun_op_argmax }, &x, position_reference, GRUN_EXACT);
    }
}

static const grun_case argmax_cases[] = {
    { .name = "tie keeps first", .in = "f32[3] 2 7 7; i32[] 0", .want = "i64[] 1" },
    { .name = "nothing wins", .in = "f32[2] nan -inf; i32[] 0", .want = "i64[] 0" },
    { .name = "empty axis", .in = "f32[0]; i32[] 0", GRUN_INVALID("is empty") },
    { .name = "scalar", .in = "f32[]; i32[] 0", GRUN_INVALID("out of range") },
    { .name = "strings", .in = "string[1] a; i32[] 0", GRUN_INVALID("not defined for string") },
};
GRUN_TEST_OP(argmax, argmax_cases)

/* The elements are small enough to need no shift. */
static void softmax_reference(const grun_trial *trial, double *line, size_t length)
{
    long double total = 0;
    for (size_t i = 0; i < length; i++)
        total += exp(line[i]);
    if (isinf(total) || total == 0)
        total = NAN;
    for (size_t i = 0; i < length; i++)
        line[i] =
            (double)(trial->op == &grun_op_softmax ? exp(line[i]) / total : line[i] - logl(total));
}

GRUN_TEST_LOOP(softmax_and_its_logarithm, 2)
{
    double error = dtypes[_i] == GRUN_F32 ? 1e-6 : 1e-13;
    for (int n = 0; n < SHAPES; n++) {
        grun_tensor x = random_elements(dtypes[_i], shape_number(n), n % 3 ? 3 : 200);
        check((grun_trial){ &grun_op_softmax }, &x, softmax_reference,
              (grun_tolerance){ .relative = error, .absolute = 2 * FLT_MIN });
        check((grun_trial){ &grun_op_log_softmax }, &x, softmax_reference,
              (grun_tolerance){ .relative = error, .absolute = error });
    }
}

static const grun_case softmax_cases[] = {
    { .name = "huge", .in = "f32[3] 1e30 -1e30 1e30; i32[] 0", .want = "f32[3] 0.5 0 0.5" },
    { .name = "integers", .in = "i32[2]; i32[] 0", GRUN_INVALID("not defined for int32") },
};
GRUN_TEST_OP(softmax, softmax_cases)

static void cumsum_reference(const grun_trial *trial, double *line, size_t length)
{
    const grun_scan_attrs *attrs = trial->attrs;
    double total = 0;
    for (size_t i = 0; i < length; i++) {
        double *element = &line[attrs->reverse ? length - 1 - i : i], before = total;
        total += *element;
        *element = attrs->exclusive ? before : total;
    }
}

GRUN_TEST_LOOP(cumsum, 4)
{
    grun_scan_attrs attrs = { _i & 1, _i >> 1 };
    for (int n = 0; n < SHAPES; n++) {
        grun_tensor x = random_elements(n % 3 ? GRUN_F32 : GRUN_I32, shape_number(n), 99);
        check((grun_trial){ &grun_op_cumsum, &attrs }, &x, cumsum_reference, GRUN_EXACT);
    }
}

static const grun_case cumprod_cases[] = {
    { "wraps", &(grun_scan_attrs){ 0 }, "u16[2] 65535 65535; i32[] 0", "u16[2] 65535 1" },
    { "exclusive, in reverse", &(grun_scan_attrs){ 1, 1 }, "f64[3] 2 3 4; i32[] 0",
      "f64[3] 12 4 1" },
};
GRUN_TEST_OP(cumprod, cumprod_cases)

typedef struct ranked {
    double value;
    int64_t index;
} ranked;

static int compare_ranked(const void *first, const void *second)
{
    const ranked *a = first, *b = second;
    if (!isnan(a->value) != !isnan(b->value))
        return isnan(a->value) ? -1 : 1;
    if (islessgreater(a->value, b->value))
        return a->value > b->value ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

static void check_top_k(const grun_tensor *x, int64_t k)
{
    int64_t outer = x->shape.dims[0], length = x->shape.dims[1], inner = x->shape.dims[2];
    grun_tensor in[] = { *x, grun_test_parse("i64[]") };
    *(int64_t *)in[1].data = k;
    grun_tensor want[] = { grun_test_tensor(x->dtype, GRUN_SHAPE(outer, k, inner)),
                           grun_test_tensor(GRUN_I64, GRUN_SHAPE(outer, k, inner)) };
    ranked *line = grun_test_alloc((size_t)length, sizeof *line);
    for (int64_t n = 0; n < outer * inner; n++) {
        for (int64_t i = 0; i < length; i++) {
            size_t at = (size_t)((n / inner * length + i) * inner + n % inner);
            line[i] = (ranked){ grun_element_get(x->dtype, x->data, at), i };
        }
        qsort(line, (size_t)length, sizeof *line, compare_ranked);
        for (int64_t i = 0; i < k; i++) {
            size_t at = (size_t)((n / inner * k + i) * inner + n % inner);
            grun_element_set(x->dtype, want[0].data, at, line[i].value);
            ((int64_t *)want[1].data)[at] = line[i].index;
        }
    }
    grun_check_trial(&(grun_trial){ &grun_op_top_k, &(grun_top_k_attrs){ 1 }, in, 2 }, want,
                     GRUN_EXACT);
}

GRUN_TEST_LOOP(top_k_equals_sorting, 96)
{
    grun_dtype dtype = _i < 24 ? dtypes[_i % GRUN_COUNT(dtypes)] : GRUN_F32;
    int64_t rows = grun_random_int(1, _i < 24 ? 30 : 6),
            length = grun_random_int(1, (int64_t[]){ 20, 600, 3000 }[_i % 3]);
    int64_t k = grun_random_bool() ? length : grun_random_int(0, length);
    if (_i >= 24) /* a few have paths of their own */
        k = grun_random_int(1, GRUN_MIN(length, 12));
    grun_tensor x = random_elements(dtype, GRUN_SHAPE(rows, length, 1), 100);
    check_top_k(&x, k);
    x.shape = GRUN_SHAPE(1, length, rows);
    check_top_k(&x, k);
}

GRUN_TEST_LOOP(top_k_of_wide_bands, 24)
{
    static const float items[] = { -INFINITY, -INFINITY, -1, -0.0F, 0, 1, 2, 3, INFINITY };
    int64_t k = 1 + _i % 9;
    grun_shape shape = GRUN_SHAPE(2, k + grun_random_int(0, 20), grun_random_int(2, 600));
    grun_tensor x = grun_test_tensor(GRUN_F32, shape);
    for (size_t i = 0; i < grun_tensor_count(&x); i++)
        ((float *)x.data)[i] = grun_random_int(0, 9999) ? GRUN_RANDOM_ITEM(items) : NAN;
    check_top_k(&x, k);
}

static const grun_top_k_attrs last = { -1 };
static const grun_case top_k_cases[] = {
    { "zeros tie", &last, "f32[3] -0 0 -1; i32[] 2", "f32[2] -0 0; i64[2] 0 1" },
    { "too many", &last, "f32[3]; i32[] 4", GRUN_INVALID("only 3 elements") },
    { "negative", &last, "f32[3]; i32[] -1", GRUN_INVALID("negative") },
    { "scalar", &last, "f32[]; i32[] 0", GRUN_INVALID("no axis") },
    { "no such axis", &(grun_top_k_attrs){ 1 }, "f32[3]; i32[] 1", GRUN_INVALID("axis") },
};
GRUN_TEST_OP(top_k, top_k_cases)
