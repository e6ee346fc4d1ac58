/* Pooling against its definition. */
#include <math.h>

#include "tests/unit/kernels/nn/reference.h"

#define VAST ((int64_t)1 << 47)
#define LINE(padding, size, stride) \
    (&(const grun_pool_attrs){ { 1, GRUN_PADDING_##padding, { stride }, { 1 } }, { size } })
#define VAST_CUBE                                                                  \
    (&(const grun_pool_attrs){ { 3, GRUN_PADDING_SAME, { 1, 1, 1 }, { 1, 1, 1 } }, \
                               { VAST, VAST, VAST } })

static const grun_case max_cases[] = {
    { "padding never wins", LINE(SAME, 2, 1), "f32[1,2,1] -1 -2", "f32[1,2,1] -1 -2" },
    { "as TensorFlow, for NaN and infinity", LINE(EXPLICIT, 2, 2),
      "f32[1,8,1] nan 1 2 nan nan nan -inf -inf", "f32[1,4,1] 1 2 -3.4028235e38 -3.4028235e38" },
    { "huge window", VAST_CUBE, "u8[1,1,1,2,1] 3 200", "u8[1,1,1,2,1] 200 200" },
    { "empty", LINE(SAME, 2, 1), "f32[1,0,3]", "f32[1,0,3]" },
    { "no window", LINE(SAME, -1, 1), "f32[1,2,1]", GRUN_INVALID("must be positive") },
    { "too wide", LINE(EXPLICIT, 9, 1), "f32[1,2,1]", GRUN_INVALID("does not fit") },
    { "strings", LINE(SAME, 1, 1), "string[1,1,1] a", GRUN_INVALID("type string") },
};
GRUN_TEST_OP(max_pool, max_cases)

static const grun_case average_cases[] = {
    { "padding is not counted", LINE(SAME, 2, 1), "f32[1,2,1] 1 2", "f32[1,2,1] 1.5 2" },
    { "non-finite", LINE(EXPLICIT, 2, 1), "f32[1,3,1] 1 inf -inf", "f32[1,2,1] inf nan" },
    { "huge window", VAST_CUBE, "f32[1,2,1,1,1] 1 2", "f32[1,2,1,1,1] 1.5 1.5" },
    { "integers", LINE(SAME, 1, 1), "i32[1,1,1]", GRUN_INVALID("type int32") },
};
GRUN_TEST_OP(average_pool, average_cases)

static const struct pooling {
    const grun_op *op;
    grun_dtype dtype;
    double start, tolerance;
} poolings[] = {
    { &grun_op_max_pool, GRUN_F32, -0x1.fffffep127 },
    { &grun_op_max_pool, GRUN_F64, -0x1.fffffffffffffp1023 },
    { &grun_op_max_pool, GRUN_I32, INT32_MIN },
    { &grun_op_max_pool, GRUN_I8, INT8_MIN },
    { &grun_op_average_pool, GRUN_F32, 0, 3e-7 },
    { &grun_op_average_pool, GRUN_F64, 0, 1e-15 },
};

static void check_random_pooling(const struct pooling *kind)
{
    int rank = (int)grun_random_int(1, GRUN_MAX_SPATIAL);
    grun_shape shape = grun_random_shape(rank + 2, 1, rank == 3 ? 5 : 12);
    shape.dims[0] = grun_random_int(1, 2);
    shape.dims[rank] += grun_random_int(0, 3) ? 0 : 70;
    int64_t channels = shape.dims[rank + 1] = grun_random_int(1, grun_random_bool() ? 90 : 4),
            taps = 1;
    shape.dims[rank] += rank == 1 && channels <= 4 ? grun_random_int(0, 1) * 2500 : 0;
    grun_pool_attrs attrs = { 0 };
    for (int i = 0; i < rank; i++)
        taps *= attrs.size[i] = grun_random_int(1, 4);
    attrs.window = random_window(rank, attrs.size, shape.dims + 1);

    grun_tensor image = random_operand(kind->dtype, shape);
    grun_tensor want =
        grun_test_tensor(kind->dtype, window_result(&attrs.window, attrs.size, &shape));
    bool averages = kind->op == &grun_op_average_pool;
    for (int64_t i = 0; i < grun_shape_count(&want.shape); i++) {
        double result = kind->start, count = 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t source =
                window_source(&attrs.window, attrs.size, &shape, &want.shape, i / channels, tap);
            if (source < 0)
                continue;
            double x = element(&image, source * channels + i % channels);
            result = averages ? result + x : fmax(result, x);
            count++;
        }
        grun_element_set(kind->dtype, want.data, (size_t)i, averages ? result / count : result);
    }
    grun_check_trial(&(grun_trial){ kind->op, &attrs, &image, 1 }, &want,
                     (grun_tolerance){ .absolute = kind->tolerance });
}

GRUN_TEST_ROWS(random_windows, poolings)
{
    for (int round = 0; round < 50; round++)
        check_random_pooling(&poolings[_i]);
}
