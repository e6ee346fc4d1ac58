/* Reductions, against a plain walk over the elements in double precision. */
#include <math.h>

#include "kernels/math/reduce.h"
#include "tests/unit/harness/op.h"

static const grun_reduce_attrs drop = { false }, keep = { true };

static const grun_op *const reductions[] = { &grun_op_reduce_sum, &grun_op_reduce_mean,
                                             &grun_op_reduce_prod, &grun_op_reduce_min,
                                             &grun_op_reduce_max };

static double combine(const grun_op *op, double a, double b)
{
    if (isunordered(a, b))
        return NAN;
    if (op == &grun_op_reduce_min)
        return fmin(a, b);
    if (op == &grun_op_reduce_max)
        return fmax(a, b);
    return op == &grun_op_reduce_prod ? a * b : a + b;
}

/* Keeps the dimensions. `x` has elements, and no result overflows. */
static grun_tensor reference(const grun_op *op, const grun_tensor *x, unsigned reduced)
{
    grun_shape shape = x->shape;
    for (int d = 0; d < shape.rank; d++)
        shape.dims[d] = reduced >> d & 1 ? 1 : shape.dims[d];
    grun_tensor want = grun_test_tensor(x->dtype, shape);
    size_t results = grun_tensor_count(&want), count = grun_tensor_count(x);
    struct {
        double value, terms;
    } *totals = grun_test_alloc(results, sizeof *totals);
    for (size_t i = 0; i < count; i++) {
        int64_t at = 0, stride = 1, rest = (int64_t)i;
        for (int d = shape.rank - 1; d >= 0; d--) {
            at += rest % x->shape.dims[d] % shape.dims[d] * stride;
            rest /= x->shape.dims[d];
            stride *= shape.dims[d];
        }
        double term = grun_element_get(x->dtype, x->data, i);
        totals[at].value = totals[at].terms++ ? combine(op, totals[at].value, term) : term;
    }
    for (size_t i = 0; i < results; i++)
        grun_element_set(x->dtype, want.data, i,
                         totals[i].value / (op == &grun_op_reduce_mean ? totals[i].terms : 1));
    return want;
}

static void check(const grun_op *op, const grun_tensor *x, unsigned reduced,
                  grun_tolerance tolerance)
{
    int64_t axes[GRUN_MAX_RANK];
    int count = 0;
    for (int d = 0; d < x->shape.rank; d++)
        if (reduced >> d & 1)
            axes[count++] = grun_random_bool() ? d : d - x->shape.rank;
    grun_tensor in[] = { *x, grun_test_ints(axes, count) }, want = reference(op, x, reduced);
    grun_test_note("%s%s, axes %#x", grun_dtype_text(x->dtype), grun_shape_text(&x->shape).text,
                   reduced);
    grun_check_trial(&(grun_trial){ op, &keep, in, 2 }, &want, tolerance);
}

/* Elements whose sums and products are exact in any order, with a NaN or an infinity now and then.
 */
static grun_tensor exact_elements(const grun_op *op, grun_dtype dtype, grun_shape shape)
{
    grun_tensor x = grun_test_tensor(dtype, shape);
    int64_t count = grun_shape_count(&shape);
    for (int64_t i = 0; i < count; i++) {
        double size = op == &grun_op_reduce_prod ? 1 + (grun_random_int(0, count) < 5)
                                                 : (double)grun_random_int(1, 999);
        grun_element_set(dtype, x.data, (size_t)i, grun_random_bool() ? size : -size);
    }
    static const double non_finite[] = { NAN, INFINITY, -INFINITY };
    while (grun_dtype_is_float(dtype) && grun_random_int(0, 3) == 0)
        grun_element_set(dtype, x.data, (size_t)grun_random_int(0, count - 1),
                         GRUN_RANDOM_ITEM(non_finite));
    return x;
}

GRUN_TEST_ROWS(any_axes, reductions)
{
    static const int64_t dims[] = { 1, 2, 3, 3, 7, 20, 129, 1100, 8200 };
    static const grun_dtype dtypes[] = { GRUN_F32, GRUN_F32, GRUN_F64, GRUN_I32, GRUN_I64 };
    for (int round = 0; round < 60;) {
        grun_shape shape = { .rank = (int)grun_random_int(0, 6) };
        double count = 1;
        for (int d = 0; d < shape.rank; d++) {
            shape.dims[d] = GRUN_RANDOM_ITEM(dims);
            count *= (double)shape.dims[d];
        }
        if (count > 100000)
            continue;
        grun_tensor x = exact_elements(reductions[_i], GRUN_RANDOM_ITEM(dtypes), shape);
        check(reductions[_i], &x, (unsigned)grun_random(), GRUN_EXACT);
        round++;
    }
}

/* The longest rows and columns take two sweeps, of which only the first takes terms. */
GRUN_TEST_LOOP(sums_of_terms, 16)
{
    static const int64_t dims[][2] = { { 35, 1 }, { 37, 70 }, { 300, 5 }, { 2, 9000 } };
    grun_reduce_attrs attrs = { true, _i & 1 ? GRUN_TERMS_SQUARES : GRUN_TERMS_MAGNITUDES };
    int64_t axis = _i >> 1 & 1;
    grun_shape shape = GRUN_SHAPE(dims[_i / 4][0], dims[_i / 4][1]);
    grun_tensor in[] = { grun_test_tensor(GRUN_F32, shape), grun_test_ints(&axis, 1) };
    grun_tensor terms = grun_test_tensor(GRUN_F32, shape);
    for (size_t i = 0; i < grun_tensor_count(in); i++) {
        double x = (double)grun_random_int(-9, 9);
        grun_element_set(GRUN_F32, in->data, i, x);
        grun_element_set(GRUN_F32, terms.data, i, _i & 1 ? x * x : fabs(x));
    }
    grun_tensor want = reference(&grun_op_reduce_sum, &terms, 1U << axis);
    grun_check_trial(&(grun_trial){ &grun_op_reduce_sum, &attrs, in, 2 }, &want, GRUN_EXACT);
}

GRUN_TEST_ROWS(tails, reductions)
{
    for (int64_t n = 1; n <= 130; n++) {
        grun_tensor x = exact_elements(reductions[_i], GRUN_F32, GRUN_SHAPE(1 + n % 19, n));
        check(reductions[_i], &x, 1, GRUN_EXACT);
        check(reductions[_i], &x, 2, GRUN_EXACT);
    }
}

GRUN_TEST(alternating_axes_at_the_highest_rank)
{
    grun_tensor x =
        exact_elements(&grun_op_reduce_mean, GRUN_I32, GRUN_SHAPE(130, 2, 2, 2, 2, 2, 2, 2, 2, 2));
    check(&grun_op_reduce_mean, &x, 0x155, GRUN_EXACT);
    check(&grun_op_reduce_mean, &x, 0x2aa, GRUN_EXACT);
}

/* Adding these up in order would be off by hundreds of ulps. */
GRUN_TEST(long_sums_stay_accurate)
{
    grun_tensor x = grun_random_tensor_in(GRUN_F32, GRUN_SHAPE(1000000, 2), 0.1, 0.2);
    check(&grun_op_reduce_sum, &x, 1, GRUN_ULPS(4));
    check(&grun_op_reduce_sum, &x, 3, GRUN_ULPS(4));
}

static const grun_case sum_cases[] = {
    { "drops the axis", &drop, "f32[2,3]; i32[] -1", "f32[2] 3 12" },
    { "no axes", &drop, "u8[2] 4 5; i32[0]", "u8[2] 4 5" },
    { "wraps", &drop, "i8[2] 127 1; i64[1] 0", "i8[] -128" },
    { "of nothing", &drop, "f32[0,2]; i32[] 0", "f32[2] 0 0" },
    { "repeated axis", &drop, "f32[2,3]; i32[2] 1 -1",
      GRUN_INVALID("axis 1 is given more than once") },
    { "absent axis", &keep, "f32[2,3]; i32[1] 2", GRUN_INVALID("out of range") },
    { "booleans", &keep, "bool[1] 1; i32[] 0", GRUN_INVALID("not defined for bool") },
};
GRUN_TEST_OP(reduce_sum, sum_cases)

static const grun_case mean_cases[] = {
    { "rounds toward zero", &drop, "i16[2] -4 -3; i32[] 0", "i16[] -3" },
    { "of no floats", &drop, "f32[2,0]; i32[] 1", "f32[2] nan nan" },
    { "of no integers", &drop, "u64[0]; i32[] 0", "u64[] 0" },
};
GRUN_TEST_OP(reduce_mean, mean_cases)

static const grun_case min_cases[] = {
    { "all", &drop, "bool[2,2] 1 0 1 1; i32[] 1", "bool[2] 0 1" },
    { "all of nothing", &drop, "bool[0]; i32[] 0", "bool[] 1" },
    { "of nothing", &drop, "u16[0]; i32[] 0", "u16[] 65535" },
};
GRUN_TEST_OP(reduce_min, min_cases)

static const grun_case max_cases[] = {
    { "any", &drop, "bool[2,2] 0 0 1 0; i32[] 0", "bool[2] 1 0" },
    { "of nothing", &drop, "f32[0]; i32[] 0", "f32[] -inf" },
};
GRUN_TEST_OP(reduce_max, max_cases)
