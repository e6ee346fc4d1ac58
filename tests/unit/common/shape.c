/* Tests of shapes. */
#include "common/shape.h"

#include "tests/unit/harness/test.h"

static const struct {
    grun_shape a, b;
    const char *broadcast; /* NULL if they do not */
    bool compatible;
} pairs[] = {
    { { 0 }, { 0 }, "[]", true },
    { { 2, { 2, 1 } }, { 1, { 3 } }, "[2,3]", false },
    { { 1, { 0 } }, { 1, { 1 } }, "[0]", false },
    { { 1, { 0 } }, { 1, { 2 } }, NULL, false },
    { { 3, { -1, -1, -1 } }, { 3, { 1, 0, 5 } }, "[?,0,5]", true },
    { { GRUN_UNKNOWN_RANK }, { 1, { 2 } }, "[...]", true },
};

GRUN_TEST_LOOP(broadcasting_is_symmetric, 2 * GRUN_COUNT(pairs))
{
    int row = _i / 2;
    grun_shape a = _i % 2 ? pairs[row].a : pairs[row].b, b = _i % 2 ? pairs[row].b : pairs[row].a;
    ck_assert(grun_shape_compatible(&a, &b) == pairs[row].compatible);
    grun_error err;
    grun_status status = grun_shape_broadcast(&a, &b, &a, &err);
    if (!pairs[row].broadcast) {
        GRUN_EXPECT_ERROR(status, &err, GRUN_INVALID_ARGUMENT, "do not broadcast");
        return;
    }
    GRUN_EXPECT_OK(status, &err);
    grun_shape_string got = grun_shape_text(&a);
    ck_assert_str_eq(got.text, pairs[row].broadcast);
}

static const struct {
    size_t rank;
    int64_t dims[GRUN_MAX_RANK + 1];
    const char *message;
} bad_shapes[] = {
    { GRUN_MAX_RANK + 1, { 0 }, "above the limit" },
    { 2, { 2, -1 }, "dimension 1 is negative" },
    { 1, { GRUN_MAX_ELEMENTS + 1 }, "overflows" },
    { 2, { (int64_t)1 << 32, (int64_t)1 << 32 }, "overflows" },
    { 3, { 0, GRUN_MAX_ELEMENTS, 2 }, "overflows" },
};

GRUN_TEST_ROWS(untrusted_numbers_are_checked, bad_shapes)
{
    grun_shape shape;
    grun_error err;
    GRUN_EXPECT_ERROR(grun_shape_from(bad_shapes[_i].dims, bad_shapes[_i].rank, &shape, &err), &err,
                      GRUN_INVALID_ARGUMENT, bad_shapes[_i].message);
}

GRUN_TEST(counts_and_axes)
{
    grun_shape shape = GRUN_SHAPE(2, 3, GRUN_UNKNOWN_DIM);
    ck_assert_int_eq(grun_shape_span(&shape, 0, 2), 6);
    ck_assert_int_eq(grun_shape_count(&shape), GRUN_UNKNOWN_DIM);
    ck_assert_int_eq(grun_shape_count(&(grun_shape){ 0 }), 1);

    grun_shape vast = GRUN_SHAPE(INT64_MAX, INT64_MAX, 0);
    ck_assert_int_eq(grun_shape_span(&vast, 0, 2), GRUN_MAX_ELEMENTS + 1);
    ck_assert_int_eq(grun_shape_count(&vast), 0);

    int axis;
    grun_error err;
    GRUN_EXPECT_OK(grun_axis_resolve(-3, 3, &axis, &err), &err);
    ck_assert_int_eq(axis, 0);
    GRUN_EXPECT_ERROR(grun_axis_resolve(3, 3, &axis, &err), &err, GRUN_INVALID_ARGUMENT, "axis 3");
    GRUN_EXPECT_ERROR(grun_axis_resolve(-1, 0, &axis, &err), &err, GRUN_INVALID_ARGUMENT, "rank 0");
}
