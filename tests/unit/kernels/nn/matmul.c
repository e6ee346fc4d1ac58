/* Matrix products against their definition. */
#include <pthread.h>

#include "common/memory.h"
#include "tests/unit/kernels/nn/reference.h"

#define ATTRS(...) (&(const grun_matmul_attrs){ __VA_ARGS__ })
#define PLAIN ATTRS(.transpose_a = false)

static const grun_case matmul_cases[] = {
    { "small", PLAIN, "f32[2,2] 1 2 3 4; f32[2,1] 5 6", "f32[2,1] 17 39" },
    { "transposed", ATTRS(.transpose_a = true, .transpose_b = true),
      "f32[2,2] 1 2 3 4; f32[1,2] 5 6", "f32[2,1] 23 34" },
    { "zero times infinity", PLAIN, "f32[1,2] 0 1; f32[2,2] inf 1 1 -inf", "f32[1,2] nan -inf" },
    { "no terms", PLAIN, "i32[2,0]; i32[0,1]", "i32[2,1] 0 0" },
    { "no terms, with a bias", ATTRS(.epilogue.has_bias = true), "f32[1,0]; f32[0,2]; f32[2] 3 4",
      "f32[1,2] 3 4" },
    { "no rows", PLAIN, "f32[0,2]; f32[2,3]", "f32[0,3]" },
    { "a clamp keeps NaN", ATTRS(.epilogue = { .activation = GRUN_ACTIVATION_CLAMP, .high = 6 }),
      "f32[1,1] 1; f32[1,3] nan -1 inf", "f32[1,3] nan 0 6" },
    { "a larger residual", ATTRS(.epilogue.has_residual = true),
      "f32[1,1] 2; f32[1,1] 3; f32[2,1,2] 1 2 3 4", "f32[2,1,2] 7 8 9 10" },
    { "int8 wraps", PLAIN, "i8[1,2] 100 100; i8[2,1] 2 1", "i8[1,1] 44" },
    { "uint16 wraps", PLAIN, "u16[1,1] 65535; u16[1,1] 65535", "u16[1,1] 1" },
    { "int32 wraps", PLAIN, "i32[1,1] 2147483647; i32[1,1] 2", "i32[1,1] -2" },
    { "inner", PLAIN, "f32[2,3]; f32[4,2]", GRUN_INVALID("inner dimensions 3 and 4 differ") },
    { "vector", PLAIN, "f32[2,3]; f32[3]", GRUN_INVALID("second operand must have rank 2") },
    { "batches", PLAIN, "f32[2,1,1]; f32[3,1,1]", GRUN_INVALID("batch dimensions") },
    { "types", PLAIN, "f32[1,1]; f64[1,1]", GRUN_INVALID("float32 and float64 differ") },
    { "booleans", PLAIN, "bool[1,1] 1; bool[1,1] 1", GRUN_INVALID("type bool") },
    { "no bias", ATTRS(.epilogue.has_bias = true), "f32[1,1]; f32[1,1]", GRUN_INVALID("takes 3") },
    { "long bias", ATTRS(.epilogue.has_bias = true), "f32[1,1]; f32[1,1]; f32[2]",
      GRUN_INVALID("the bias has 2 elements") },
    { "integer bias", ATTRS(.epilogue.has_bias = true), "i32[1,1]; i32[1,1]; i32[1]",
      GRUN_INVALID("takes no epilogue") },
};
GRUN_TEST_OP(matmul, matmul_cases)

static grun_tensor random_stack(grun_dtype dtype, grun_shape batch, int64_t rows, int64_t columns,
                                bool transposed)
{
    batch.dims[batch.rank++] = transposed ? columns : rows;
    batch.dims[batch.rank++] = transposed ? rows : columns;
    return random_operand(dtype, batch);
}

typedef struct product {
    int64_t m, k, n;
    grun_dtype dtype;
    grun_shape a_batch, b_batch;
    bool non_finite, sparse;
} product;

static void check_matmul(product p)
{
    grun_matmul_attrs attrs = { .transpose_a = grun_random_bool(),
                                .transpose_b = grun_random_bool() };
    grun_tensor in[] = { random_stack(p.dtype, p.a_batch, p.m, p.k, attrs.transpose_a),
                         random_stack(p.dtype, p.b_batch, p.k, p.n, attrs.transpose_b) };
    for (size_t i = 0; p.sparse && i < grun_tensor_count(in); i++)
        ((float *)in->data)[i] *= (float)(i >= 600 && !grun_random_int(0, 2));
    if (p.non_finite)
        add_non_finite(&in[grun_random_bool()]);
    grun_shape batch;
    grun_error err;
    GRUN_EXPECT_OK(grun_shape_broadcast(&p.a_batch, &p.b_batch, &batch, &err), &err);

    grun_tensor sums = random_stack(GRUN_F64, batch, p.m, p.n, false);
    double *next = sums.data;
    for (int64_t matrix = 0; matrix < grun_shape_count(&batch); matrix++) {
        int64_t a = broadcast_source(&p.a_batch, &batch, matrix) * p.m * p.k;
        int64_t b = broadcast_source(&p.b_batch, &batch, matrix) * p.k * p.n;
        for (int64_t i = 0; i < p.m; i++) {
            for (int64_t j = 0; j < p.n; j++, next++) {
                *next = 0;
                for (int64_t k = 0; k < p.k; k++)
                    *next += element(&in[0], a + (attrs.transpose_a ? k * p.m + i : i * p.k + k)) *
                             element(&in[1], b + (attrs.transpose_b ? j * p.k + k : k * p.n + j));
            }
        }
    }
    check_product((grun_trial){ &grun_op_matmul, &attrs, in }, &attrs.epilogue, &sums, p.k);
}

GRUN_TEST_LOOP(every_tile, 9)
{
    for (int64_t n = 1; n <= 66; n++)
        check_matmul((product){ _i + 1, grun_random_int(1, 9), n, GRUN_F32 });
}

GRUN_TEST_LOOP(random_batches, 4)
{
    const grun_dtype dtypes[] = { GRUN_F32, GRUN_F64, GRUN_I32, GRUN_I64 };
    for (int round = 0; round < 60; round++) {
        product p = { grun_random_int(1, 24), grun_random_int(0, 24), grun_random_int(1, 40),
                      dtypes[_i] };
        grun_shape batch = grun_random_shape(3, 2, 3), *sides[] = { &p.a_batch, &p.b_batch };
        for (int side = 0; side < 2; side++) {
            int rank = sides[side]->rank = (int)grun_random_int(0, 3);
            for (int i = 0; i < rank; i++)
                sides[side]->dims[i] = grun_random_bool() ? 1 : batch.dims[3 - rank + i];
        }
        p.non_finite = grun_dtype_is_float(p.dtype) && round % 4 == 0;
        check_matmul(p);
    }
}

GRUN_TEST_LOOP(lone_columns, 8)
{
    const grun_shape batches[] = { { 0 }, GRUN_SHAPE(3) };
    for (int64_t m = 1; m <= 35; m += 1 + m / 6)
        check_matmul((product){ m, grun_random_int(14, 70), 1, GRUN_F32, batches[_i % 2],
                                batches[_i / 2 % 2], _i >= 4 });
}

/* Several blocks of rows, of terms or of columns, on several threads. */
static const product large_products[] = {
    { 1, 1300, 512, GRUN_F32 }, { 5, 1025, 200, GRUN_F32 },  { 49, 520, 160, GRUN_F32 },
    { 500, 30, 24, GRUN_F32 },  { 250, 270, 260, GRUN_F32 }, { 700, 600, 1, GRUN_F32 },
    { 1, 5000, 1, GRUN_F32 },   { 270, 20, 300, GRUN_F64 },  { 9, 2100, 11, GRUN_F64 },
    { 40, 1030, 9, GRUN_I32 },  { 70, 9, 270, GRUN_I64 },
};

GRUN_TEST_ROWS(large, large_products)
{
    for (int round = 0; round < 3; round++)
        check_matmul(large_products[_i]);
}

typedef struct caller {
    pthread_t thread;
    grun_tensor in[2], want;
    bool agrees;
} caller;

static bool multiply(const grun_tensor *in, grun_tensor *out)
{
    grun_error err;
    return grun_op_eval(&grun_op_matmul, &(grun_dynamic_args){ PLAIN, 2, 1, in, out }, &err) ==
           GRUN_OK;
}

static void *multiply_repeatedly(void *argument)
{
    caller *self = argument;
    for (int i = 0; i < 300 && self->agrees; i++) {
        GRUN_SCOPED(grun_tensor) got = { 0 };
        grun_error why;
        self->agrees =
            multiply(self->in, &got) && grun_test_match(&got, &self->want, GRUN_EXACT, &why);
    }
    return NULL;
}

GRUN_TEST_LOOP(concurrent_calls, 2)
{
    caller callers[4];
    for (caller *c = callers; c < callers + GRUN_COUNT(callers); c++) {
        *c = (caller){ .agrees = true };
        for (int i = 0; i < 2; i++)
            c->in[i] = grun_random_tensor(_i ? GRUN_F64 : GRUN_F32, GRUN_SHAPE(40, 40));
        ck_assert(multiply(c->in, &c->want));
        c->want = grun_test_adopt(c->want);
        ck_assert_int_eq(pthread_create(&c->thread, NULL, multiply_repeatedly, c), 0);
    }
    for (caller *c = callers; c < callers + GRUN_COUNT(callers); c++) {
        pthread_join(c->thread, NULL);
        ck_assert(c->agrees);
    }
}

GRUN_TEST(all_lengths_share_packed_weights)
{
    grun_tensor weights = grun_random_tensor(GRUN_F32, GRUN_SHAPE(512, 512));
    size_t after_first = 0;
    for (int64_t rows = 1; rows <= 1000; rows *= 10) {
        grun_fact in[] = { grun_fact_of(GRUN_F32, GRUN_SHAPE(rows, 512)),
                           grun_fact_of_tensor(&weights) };
        grun_prepare plan = { &grun_op_matmul, PLAIN, 2, 1, in, in, grun_test_arena() };
        grun_error err;
        GRUN_EXPECT_OK(grun_op_matmul.prepare(&plan, &err), &err);
        ck_assert_int_eq(plan.flops, 2 * rows * 512 * 512);
        if (rows == 1)
            after_first = grun_memory_used();
    }
    ck_assert_uint_lt(grun_memory_used() - after_first, grun_tensor_bytes(&weights) / 2);
}

GRUN_TEST(a_lone_row_spans_panels)
{
    check_matmul((product){ 1, 700, 331, GRUN_F32 });
    check_matmul((product){ 1, 5, 64, GRUN_F32, GRUN_SHAPE(3), GRUN_SHAPE(3) });
}

/* A zero times a weight that is not finite must still show. */
GRUN_TEST_LOOP(a_lone_row_of_mostly_zeros, 8)
{
    check_matmul((product){ 1, 1300, 331, GRUN_F32, .non_finite = _i > 0, .sparse = true });
}
