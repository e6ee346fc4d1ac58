/* The elementwise driver: broadcasting, and fused programs. */
#include <string.h>

#include "kernels/math/elementwise.h"
#include "tests/unit/harness/op.h"

/* Mostly short dimensions, and some that are longer than a tile. */
static grun_shape random_result_shape(void)
{
    static const int64_t dims[] = { 1, 2, 3, 3, 5, 17, 64, 200, 513, 4100 };
    for (;;) {
        grun_shape shape = { .rank = (int)grun_random_int(0, 6) };
        double count = 1;
        for (int d = 0; d < shape.rank; d++) {
            shape.dims[d] = GRUN_RANDOM_ITEM(dims);
            count *= (double)shape.dims[d];
        }
        if (count <= 80000)
            return shape;
    }
}

static grun_tensor random_operand(grun_dtype dtype, const grun_shape *result)
{
    int64_t repeats = grun_random_int(0, 2);
    grun_shape shape = { .rank = repeats ? (int)grun_random_int(result->rank / 2, result->rank)
                                         : result->rank };
    for (int d = 0; d < shape.rank; d++)
        shape.dims[d] =
            grun_random_int(0, 2) < repeats ? 1 : result->dims[result->rank - shape.rank + d];
    return grun_random_tensor(dtype, shape);
}

/* The element of `x` that goes with element `i` of a result. */
static const char *element(const grun_tensor *x, const grun_shape *result, int64_t i)
{
    int64_t offset = 0, stride = (int64_t)grun_dtype_bytes(x->dtype);
    for (int back = 1; back <= x->shape.rank; back++) {
        int64_t own = x->shape.dims[x->shape.rank - back], all = result->dims[result->rank - back];
        offset += i % all % own * stride;
        stride *= own;
        i /= all;
    }
    return (const char *)x->data + offset;
}

static grun_shape broadcast_shape(const grun_tensor *in, int inputs)
{
    grun_shape shape = { 0 };
    grun_error err;
    for (int i = 0; i < inputs; i++)
        GRUN_EXPECT_OK(grun_shape_broadcast(&shape, &in[i].shape, &shape, &err), &err);
    return shape;
}

static const grun_dtype every_size[] = { GRUN_U8,  GRUN_F16, GRUN_I32,
                                         GRUN_F32, GRUN_F64, GRUN_STRING };

GRUN_TEST_ROWS(select_broadcasts, every_size)
{
    grun_dtype dtype = every_size[_i];
    size_t size = grun_dtype_bytes(dtype);
    for (int round = 0; round < 40; round++) {
        grun_shape full = random_result_shape();
        grun_tensor in[] = { random_operand(GRUN_BOOL, &full), random_operand(dtype, &full),
                             random_operand(dtype, &full) };
        grun_tensor want = grun_test_tensor(dtype, broadcast_shape(in, 3));
        for (int64_t i = 0; i < grun_shape_count(&want.shape); i++) {
            const grun_tensor *chosen = *element(&in[0], &want.shape, i) ? &in[1] : &in[2];
            memcpy((char *)want.data + i * size, element(chosen, &want.shape, i), size);
        }
        grun_test_note("%s, %s, %s", grun_shape_text(&in[0].shape).text,
                       grun_shape_text(&in[1].shape).text, grun_shape_text(&in[2].shape).text);
        grun_check_trial(&(grun_trial){ &grun_op_select, NULL, in, 3 }, &want, GRUN_EXACT);
    }
}

static const grun_case select_cases[] = {
    { .name = "condition", .in = "u8[]; f32[]; f32[]", GRUN_INVALID("the condition must be bool") },
    { .name = "two types", .in = "bool[]; f32[]; f64[]", GRUN_INVALID("differ in type") },
};
GRUN_TEST_OP(select, select_cases)

static const grun_case equal_cases[] = {
    { .name = "strings",
      .in = "string[3] a ab ''; string[2,1] ab ''",
      .want = "bool[2,3] 0 1 0 0 0 1" },
};
GRUN_TEST_OP(equal, equal_cases)

static const grun_case join_cases[] = {
    { .name = "broadcast",
      .in = "string[2] a ''; string[2,1] bc ''",
      .want = "string[2,2] abc bc a ''" },
    { .name = "numbers", .in = "string[] a; i32[]", GRUN_INVALID("must be string") },
};
GRUN_TEST_OP(join_strings, join_cases)

GRUN_TEST(join_many_strings)
{
    grun_tensor in[] = { grun_random_tensor(GRUN_STRING, GRUN_SHAPE(700, 1)),
                         grun_random_tensor(GRUN_STRING, GRUN_SHAPE(3)) };
    grun_tensor want = grun_test_tensor(GRUN_STRING, GRUN_SHAPE(700, 3));
    for (size_t i = 0; i < grun_tensor_count(&want); i++) {
        grun_string a = ((grun_string *)in[0].data)[i / 3], b = ((grun_string *)in[1].data)[i % 3];
        char *text = grun_test_alloc(1, a.size + b.size);
        for (size_t at = 0; at < a.size + b.size; at++)
            text[at] = at < a.size ? a.data[at] : b.data[at - a.size];
        ((grun_string *)want.data)[i] = (grun_string){ text, a.size + b.size };
    }
    grun_check_trial(&(grun_trial){ &grun_op_join_strings, NULL, in, 2 }, &want, GRUN_EXACT);
}

static grun_map_attrs *new_program(int count)
{
    grun_map_attrs *attrs =
        grun_test_alloc(1, sizeof *attrs + (size_t)count * sizeof *attrs->instructions);
    attrs->count = count;
    return attrs;
}

/* Runs an instruction alone on the first `count` values, and adds its result to them. */
static bool evaluate(const grun_map_instruction *instruction, grun_tensor *values, int count)
{
    grun_tensor in[3];
    for (int k = 0; k < 3; k++)
        in[k] = values[instruction->operands[k]];
    grun_dynamic_args args = { &(grun_cast_attrs){ instruction->dtype },
                               instruction->op->max_inputs, 1, in, &values[count] };
    grun_error err;
    values[count] = (grun_tensor){ 0 };
    if (grun_op_eval(instruction->op, &args, &err) != GRUN_OK)
        return false;
    grun_test_adopt(values[count]);
    return true;
}

static const grun_dtype mixed[] = { GRUN_F32, GRUN_F32, GRUN_F32, GRUN_BOOL, GRUN_I16, GRUN_F64 };

/* Draws until the types fit. These ops give the same bits under every instruction set. */
static grun_map_instruction random_instruction(grun_tensor *values, int count)
{
    static const grun_op *const ops[] = { &grun_op_add,     &grun_op_sub,    &grun_op_mul,
                                          &grun_op_max,     &grun_op_neg,    &grun_op_less,
                                          &grun_op_bit_xor, &grun_op_select, &grun_op_select,
                                          &grun_op_cast };
    for (;;) {
        grun_map_instruction drawn = { GRUN_RANDOM_ITEM(ops), GRUN_RANDOM_ITEM(mixed) };
        for (int k = 0; k < drawn.op->max_inputs; k++)
            drawn.operands[k] = (int32_t)grun_random_int(
                grun_random_bool() ? 0 : GRUN_MAX(count - 2, 0), count - 1);
        if (evaluate(&drawn, values, count)) {
            drawn.dtype = values[count].dtype;
            return drawn;
        }
    }
}

/* Mostly a chain, of the ops that have loops for two at a time. */
static grun_map_instruction random_link(grun_tensor *values, int count)
{
    static const grun_op *const ops[] = { &grun_op_mul, &grun_op_add, &grun_op_max, &grun_op_min };
    grun_map_instruction drawn = { ops[(count + !grun_random_int(0, 7)) % 4], GRUN_F32 };
    drawn.operands[0] = (int32_t)grun_random_int(grun_random_int(0, 7) ? count - 1 : 0, count - 1);
    drawn.operands[1] = (int32_t)grun_random_int(0, count - 1);
    ck_assert(evaluate(&drawn, values, count));
    return drawn;
}

GRUN_TEST_LOOP(fused_equals_one_by_one, 150)
{
    bool is_chain = _i % 3 == 0;
    int inputs = (int)grun_random_int(1, 6), count = (int)grun_random_int(1, 30);
    grun_shape full = random_result_shape();
    grun_tensor *values = grun_test_alloc((size_t)inputs + count, sizeof *values);
    for (int i = 0; i < inputs; i++)
        values[i] = random_operand(is_chain ? GRUN_F32 : GRUN_RANDOM_ITEM(mixed), &full);
    grun_map_attrs *attrs = new_program(count);
    for (int i = 0; i < count; i++)
        attrs->instructions[i] = (is_chain ? random_link : random_instruction)(values, inputs + i);

    const grun_tensor *last = &values[inputs + count - 1];
    grun_tensor want = grun_test_tensor(last->dtype, broadcast_shape(values, inputs));
    size_t size = grun_dtype_bytes(want.dtype);
    for (int64_t i = 0; i < grun_shape_count(&want.shape); i++)
        memcpy((char *)want.data + i * size, element(last, &want.shape, i), size);
    grun_check_trial(&(grun_trial){ &grun_op_map, attrs, values, inputs }, &want, GRUN_EXACT);
}

GRUN_TEST(long_chain_reuses_its_temporaries)
{
    enum {
        STEPS = 3000,
        INPUTS = STEPS + 1
    };
    grun_tensor *values = grun_test_alloc(INPUTS + STEPS, sizeof *values);
    grun_fact *facts = grun_test_alloc(INPUTS, sizeof *facts);
    for (int i = 0; i < INPUTS; i++) {
        values[i] = grun_random_tensor(GRUN_F32, GRUN_SHAPE(i ? 1 : 700));
        facts[i] = grun_fact_of_tensor(&values[i]);
    }
    grun_map_attrs *attrs = new_program(STEPS);
    for (int i = 0; i < STEPS; i++) {
        attrs->instructions[i] = (grun_map_instruction){ i % 2 ? &grun_op_add : &grun_op_sub,
                                                         GRUN_F32,
                                                         { i + 1, i ? INPUTS + i - 1 : 0 } };
        ck_assert(evaluate(&attrs->instructions[i], values, INPUTS + i));
    }
    grun_check_trial(&(grun_trial){ &grun_op_map, attrs, values, INPUTS },
                     &values[INPUTS + STEPS - 1], GRUN_EXACT);

    grun_prepare step = { &grun_op_map, attrs, INPUTS, 1, facts, facts, grun_test_arena() };
    grun_error err;
    GRUN_EXPECT_OK(grun_op_map.prepare(&step, &err), &err);
    ck_assert_uint_lt(step.scratch_bytes, INPUTS * sizeof(void *) + 3 * grun_tensor_bytes(values));
    ck_assert_uint_eq(step.in_place, GRUN_INPUT(0));
}
