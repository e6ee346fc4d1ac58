/* Tests of the ops that reorder or repeat a whole tensor, and through them of the strided copy. */
#include "tests/unit/kernels/array/reference.h"

static const grun_case transpose_cases[] = {
    { "negative axes", .in = "i8[2,3]; i32[2] -1 0", "i8[3,2] 0 3 1 4 2 5" },
    { "repeated", .in = "i8[2,3]; i32[2] 1 -1", GRUN_INVALID("more than once") },
    { "short", .in = "i8[2,3]; i32[1] 0", GRUN_INVALID("one entry for each") },
};
GRUN_TEST_OP(transpose, transpose_cases)

static const grun_case roll_cases[] = {
    { "shifts add up", .in = "i8[4]; i32[2] 3 2; i32[2] 0 -1", "i8[4] 3 0 1 2" },
    { "least shift", .in = "i8[3]; i64[] -0x8000000000000000; i32[] 0", "i8[3] 2 0 1" },
};
GRUN_TEST_OP(roll, roll_cases)

static const grun_case tile_cases[] = {
    { "rank 10", .in = "i8[1,1,1,1,1,1,1,1,1,2]; i8[10] 2 1 1 1 1 1 1 1 1 1",
      "i8[2,1,1,1,1,1,1,1,1,2] 0 1 0 1" },
    { "one overflows", .in = "i8[4]; i64[1] 0x4000000000000000", GRUN_INVALID("overflows") },
    { "all overflow", .in = "i8[1,1]; i64[2] 0x10000000 0x10000000", GRUN_INVALID("overflows") },
};
GRUN_TEST_OP(tile, tile_cases)

static const grun_case space_to_batch_cases[] = {
    { "one dimension", .in = "i8[2,4]; i32[1] 2", "i8[4,2] 0 2 4 6 1 3 5 7" },
    { "uneven", .in = "i8[1,3]; i32[1] 2", GRUN_INVALID("not divisible") },
    { "no space", .in = "i8[2]; i32[1] 1", GRUN_INVALID("rank 2 or more") },
    { "huge", .in = "i8[1,0,0]; i64[2] 0x100000000 0x100000000", GRUN_INVALID("overflows") },
};
GRUN_TEST_OP(space_to_batch, space_to_batch_cases)

/* In a random order, which it gives too. */
static grun_tensor shuffle_axes(const grun_tensor *x, grun_tensor *permutation)
{
    grun_shape shape = x->shape;
    int64_t order[GRUN_MAX_RANK] = { 0 }, from[GRUN_MAX_RANK];
    for (int i = 0; i < shape.rank; i++) {
        int64_t other = grun_random_int(0, i);
        order[i] = order[other];
        order[other] = i;
    }
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = x->shape.dims[order[i]];
    grun_tensor moved = grun_test_tensor(x->dtype, shape);
    EACH_INDEX (at, &shape) {
        for (int i = 0; i < shape.rank; i++)
            from[order[i]] = at[i];
        move_element(&moved, at, x, from);
    }
    *permutation = grun_test_ints(order, shape.rank);
    return moved;
}

GRUN_TEST(transpose_matches_reference)
{
    for (int round = 0; round < 3 * ROUNDS; round++) {
        grun_tensor x = random_input(0, round), order, want = shuffle_axes(&x, &order);
        CHECK(transpose, NULL, &want, x, order);
    }
}

GRUN_TEST(retranspose_matches_reference)
{
    static const int64_t factors[] = { 2, 2, 2, 3, 5 };
    for (int round = 0; round < 3 * ROUNDS; round++) {
        grun_shape shapes[2];
        for (grun_shape *shape = shapes; shape < shapes + 2; shape++) {
            *shape = GRUN_SHAPE(1, 1, 1, 1);
            shape->rank = (int)grun_random_int(1, 4);
            for (size_t i = 0; i <= round % GRUN_COUNT(factors); i++)
                shape->dims[grun_random_int(0, shape->rank - 1)] *= factors[i];
        }
        grun_tensor x = grun_random_tensor(GRUN_F32, shapes[0]), first, second;
        grun_tensor between = shuffle_axes(&x, &first);
        between.shape = shapes[1];
        grun_tensor want = shuffle_axes(&between, &second);
        CHECK(retranspose, NULL, &want, x, first, grun_test_ints(shapes[1].dims, shapes[1].rank),
              second);
    }
}

static const grun_case retranspose_cases[] = {
    { "too few", .in = "i8[2,3]; i32[2] 1 0; i32[1] 5; i32[1] 0", GRUN_INVALID("cannot reshape") },
    { "open", .in = "i8[2,3]; i32[2] 1 0; i32[1] -1; i32[1] 0", GRUN_INVALID("negative") },
};
GRUN_TEST_OP(retranspose, retranspose_cases)

/* Sides at and around those that have loops of their own, and longer than a tile. */
GRUN_TEST(matrices_transpose_on_every_instruction_set)
{
    static const int64_t sides[] = { 2, 3, 4, 5, 8, 15, 16, 17, 70, 1400 };
    for (int round = 0; round < 2 * ROUNDS; round++) {
        int64_t rows = GRUN_RANDOM_ITEM(sides), columns = GRUN_RANDOM_ITEM(sides);
        if (rows * columns > 30000)
            continue;
        grun_tensor in[] = { grun_random_tensor(random_dtype(), GRUN_SHAPE(2, rows, columns)),
                             grun_test_parse("i32[3] 0 2 1") };
        grun_tensor want = grun_test_tensor(in->dtype, GRUN_SHAPE(2, columns, rows));
        EACH_INDEX (at, &want.shape)
            move_element(&want, at, in, (int64_t[GRUN_MAX_RANK]){ at[0], at[2], at[1] });
        grun_test_note("%s%s", grun_dtype_text(in->dtype), grun_shape_text(&in->shape).text);
        grun_check_trial(&(grun_trial){ &grun_op_transpose, NULL, in, 2 }, &want, GRUN_EXACT);
    }
}

GRUN_TEST(reverse_and_roll_match_reference)
{
    for (int round = 0; round < ROUNDS; round++) {
        grun_tensor x = random_input(0, round);
        int64_t axes[GRUN_MAX_RANK], shifts[GRUN_MAX_RANK], to[GRUN_MAX_RANK];
        int count = 0;
        for (int i = 0; i < x.shape.rank; i++) {
            axes[count] = i;
            shifts[count] = grun_random_int(-50, 50);
            count += grun_random_bool();
        }
        grun_tensor reversed = grun_test_tensor(x.dtype, x.shape);
        grun_tensor rolled = grun_test_tensor(x.dtype, x.shape);
        EACH_INDEX (at, &x.shape) {
            memcpy(to, at, sizeof to);
            for (int i = 0; i < count; i++)
                to[axes[i]] = x.shape.dims[axes[i]] - 1 - at[axes[i]];
            move_element(&reversed, to, &x, at);
            for (int i = 0; i < count; i++)
                to[axes[i]] =
                    (at[axes[i]] + shifts[i] + 50 * x.shape.dims[axes[i]]) % x.shape.dims[axes[i]];
            move_element(&rolled, to, &x, at);
        }
        CHECK(reverse, NULL, &reversed, x, grun_test_ints(axes, count));
        CHECK(roll, NULL, &rolled, x, grun_test_ints(shifts, count), grun_test_ints(axes, count));
    }
}

GRUN_TEST(broadcast_and_tile_match_reference)
{
    for (int round = 0; round < 2 * ROUNDS; round++) {
        bool tiling = grun_random_bool();
        grun_shape shape = random_shape(0, round), part = shape;
        int64_t times[GRUN_MAX_RANK], from[GRUN_MAX_RANK];
        for (int i = 0; i < shape.rank; i++) {
            int64_t most = tiling && shape.dims[i] % 2 == 0 ? 2 : shape.dims[i];
            times[i] = grun_random_bool() ? most : 1;
            part.dims[i] = times[i] ? shape.dims[i] / times[i] : 1;
        }
        grun_tensor x = grun_random_tensor(random_dtype(), part);
        grun_tensor want = grun_test_tensor(x.dtype, shape);
        EACH_INDEX (at, &shape) {
            for (int i = 0; i < shape.rank; i++)
                from[i] = at[i] % part.dims[i];
            move_element(&want, at, &x, from);
        }
        if (tiling)
            CHECK(tile, NULL, &want, x, grun_test_ints(times, shape.rank));
        else
            CHECK(broadcast, NULL, &want, x, grun_test_ints(shape.dims, shape.rank));
    }
}

static grun_tensor channels_first(const grun_tensor *x)
{
    const int64_t *dims = x->shape.dims;
    grun_tensor turned = grun_test_tensor(x->dtype, GRUN_SHAPE(dims[0], dims[3], dims[1], dims[2]));
    EACH_INDEX (at, &x->shape)
        move_element(&turned, (int64_t[GRUN_MAX_RANK]){ at[0], at[3], at[1], at[2] }, x, at);
    return turned;
}

GRUN_TEST(blocks_match_reference)
{
    for (int round = 0; round < ROUNDS; round++) {
        grun_shape block = grun_random_shape(2, 1, 3), coarse = grun_random_shape(4, 1, 5);
        int64_t n = coarse.dims[0], h = coarse.dims[1], w = coarse.dims[2], c = coarse.dims[3];
        int64_t high = block.dims[0], wide = block.dims[1];
        grun_tensor image =
            grun_random_tensor(random_dtype(), GRUN_SHAPE(n, h * high, w * wide, c));
        grun_tensor batch = grun_test_tensor(image.dtype, GRUN_SHAPE(n * high * wide, h, w, c));
        grun_tensor deep = grun_test_tensor(image.dtype, GRUN_SHAPE(n, h, w, c * high * wide));
        EACH_INDEX (at, &image.shape) {
            int64_t y = at[1] / high, x = at[2] / wide, within = at[1] % high * wide + at[2] % wide;
            move_element(&batch, (int64_t[GRUN_MAX_RANK]){ within * n + at[0], y, x, at[3] },
                         &image, at);
            move_element(&deep, (int64_t[GRUN_MAX_RANK]){ at[0], y, x, within * c + at[3] }, &image,
                         at);
        }
        grun_tensor sizes = grun_test_ints(block.dims, 2);
        CHECK(space_to_batch, NULL, &batch, image, sizes);
        CHECK(batch_to_space, NULL, &image, batch, sizes);
        for (grun_depth_attrs attrs = { 0 }; attrs.channels_first < 2; attrs.channels_first++) {
            CHECK(space_to_depth, &attrs, &deep, image, sizes);
            CHECK(depth_to_space, &attrs, &image, deep, sizes);
            image = channels_first(&image);
            deep = channels_first(&deep);
        }
    }
}
