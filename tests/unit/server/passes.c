/* What the passes leave of a program. The interop tests check the values against TensorFlow. */
#include "server/compile/passes/passes.h"

#include <string.h>

#include "kernels/array/array.h"
#include "kernels/host.h"
#include "kernels/math/elementwise.h"
#include "kernels/nn/nn.h"
#include "server/compile/compose/channels.h"
#include "server/compile/compose/compose.h"
#include "server/compile/planning/program.h"
#include "server/dialects/tensorflow/guards.h"
#include "tests/unit/harness/tensors.h"

static const grun_node origin = { .name = "n", .op = "Op" };

static grun_ir *new_ir(void)
{
    grun_ir *ir;
    grun_error err;
    GRUN_EXPECT_OK(grun_ir_new(&ir, &err), &err);
    ir->origin = &origin;
    return ir;
}

#define FEED(...) grun_ir_feed(ir, GRUN_F32, &GRUN_SHAPE(__VA_ARGS__))
#define WEIGHTS(...) constant(ir, grun_random_tensor(GRUN_F32, GRUN_SHAPE(__VA_ARGS__)))
#define NUMBER(number) grun_ir_scalar(ir, GRUN_F32, number)

static grun_value *constant(grun_ir *ir, grun_tensor tensor)
{
    return grun_ir_constant(ir, &tensor);
}

static grun_value *conv(grun_ir *ir, grun_value *image)
{
    grun_conv_attrs attrs = { .window = { .rank = 2, .strides = { 1, 1 }, .dilations = { 1, 1 } } };
    return GRUN_EMIT_WITH(ir, conv, &attrs, image, WEIGHTS(1, 1, 512, 512));
}

/* Simplifies, checks every use count, and compares the ops that are left, given as in "Conv Map".
 */
static void expect_ops(grun_ir *ir, grun_value *result, const char *want)
{
    grun_ir_result(ir, result);
    grun_error err;
    GRUN_EXPECT_OK(grun_simplify(ir, NULL, &err), &err);
    int *uses = grun_test_alloc((size_t)ir->values, sizeof *uses);
    for (size_t i = 0; i < ir->results.count; i++)
        uses[ir->results.items[i]->id]++;
    GRUN_EACH_NODE_REVERSED (node, ir) {
        for (int i = 0; i < node->outputs; i++)
            ck_assert_int_eq(node->out[i].uses, uses[node->out[i].id]);
        for (int i = 0; i < node->inputs; i++)
            uses[node->in[i]->id]++;
    }
    grun_error got = { 0 };
    GRUN_EACH_NODE (node, ir)
        grun_error_append(&got, "%s%s", node->previous ? " " : "", node->op->name);
    ck_assert_str_eq(got.message, want);
}

static grun_value *residual_block(grun_ir *ir, grun_value *x, grun_value **normalised)
{
    grun_value *y = GRUN_EMIT(ir, add, conv(ir, x), WEIGHTS(512));
    y = GRUN_EMIT(ir, mul, y, GRUN_EMIT(ir, rsqrt, GRUN_EMIT(ir, exp, WEIGHTS(1, 1, 1, 512))));
    *normalised = GRUN_EMIT(ir, sub, y, WEIGHTS(512));
    y = GRUN_EMIT(ir, add, x, *normalised);
    return GRUN_EMIT(ir, min, GRUN_EMIT(ir, max, y, NUMBER(0)), NUMBER(6));
}

GRUN_TEST(a_residual_block_is_one_step)
{
    GRUN_AUTO(grun_ir) ir = new_ir();
    grun_value *inner;
    expect_ops(ir, residual_block(ir, FEED(-1, 4, 4, 512), &inner), "Conv");
}

GRUN_TEST(a_fetched_value_is_not_fused_away)
{
    GRUN_AUTO(grun_ir) ir = new_ir();
    grun_value *inner, *block = residual_block(ir, FEED(-1, 4, 4, 512), &inner);
    grun_ir_result(ir, inner);
    expect_ops(ir, block, "Conv Map");
}

GRUN_TEST(padding_and_swish_join_the_convolution)
{
    GRUN_AUTO(grun_ir) ir = new_ir();
    grun_value *amounts = constant(ir, grun_test_parse("i32[4,2] 0 0 1 2 0 1 0 0"));
    grun_value *y = conv(ir, GRUN_EMIT_WITH(ir, pad, &(grun_pad_attrs){ 0 }, FEED(-1, 4, 4, 512),
                                            amounts, NUMBER(0)));
    expect_ops(ir, GRUN_EMIT(ir, mul, y, GRUN_EMIT(ir, sigmoid, GRUN_EMIT(ir, mul, NUMBER(1), y))),
               "Conv");
}

GRUN_TEST(an_epsilon_is_not_merged_into_a_bias)
{
    GRUN_AUTO(grun_ir) ir = new_ir();
    grun_value *y = GRUN_EMIT(ir, add, conv(ir, FEED(-1, 4, 4, 512)), WEIGHTS(512));
    expect_ops(ir, GRUN_EMIT(ir, add, y, NUMBER(1e-9)), "Conv Add");
}

GRUN_TEST(transposes_between_convolutions_cancel)
{
    GRUN_AUTO(grun_ir) ir = new_ir();
    grun_value *x = FEED(-1, 512, 4, 4);
    for (int layer = 0; layer < 3; layer++) {
        x = conv(ir, GRUN_EMIT(ir, transpose, x, GRUN_INTS(ir, 0, 2, 3, 1)));
        x = GRUN_EMIT(ir, transpose, x, GRUN_INTS(ir, 0, 3, 1, 2));
        x = GRUN_EMIT(ir, max, GRUN_EMIT(ir, add, x, WEIGHTS(512, 1, 1)), NUMBER(0));
    }
    expect_ops(ir, x, "Transpose Conv Conv Conv Transpose");
}

GRUN_TEST(a_product_reads_tied_weights_where_they_lie)
{
    GRUN_AUTO(grun_ir) ir = new_ir();
    grun_value *table = WEIGHTS(300, 512);
    grun_value *y = GRUN_EMIT_WITH(ir, matmul, &(grun_matmul_attrs){ 0 }, FEED(-1, 512),
                                   GRUN_EMIT(ir, transpose, table, GRUN_INTS(ir, 1, 0)));
    expect_ops(ir, y, "MatMul");
    ck_assert_ptr_eq(ir->results.items[0]->producer->in[1], table);
}

static grun_value *conv_channels_first(grun_ir *ir, grun_value *x)
{
    return grun_ir_channels_first(ir, conv(ir, grun_ir_channels_last(ir, x, 4)), 4);
}

GRUN_TEST(a_shuffle_of_channels_is_one_transposition)
{
    GRUN_AUTO(grun_ir) ir = new_ir();
    grun_value *x = conv_channels_first(ir, FEED(-1, 512, 4, 4));
    x = GRUN_EMIT(ir, reshape, x, GRUN_INTS(ir, -1, 2, 256, 4, 4));
    x = GRUN_EMIT(ir, transpose, x, GRUN_INTS(ir, 0, 2, 1, 3, 4));
    x = conv_channels_first(ir, GRUN_EMIT(ir, reshape, x, GRUN_INTS(ir, -1, 512, 4, 4)));
    expect_ops(ir, x, "Transpose Conv Reshape Transpose Reshape Conv Transpose");
}

GRUN_TEST(a_join_turns_only_its_channels_first_part)
{
    GRUN_AUTO(grun_ir) ir = new_ir();
    grun_value *x = conv_channels_first(ir, FEED(-1, 512, 4, 4));
    x = GRUN_EMIT(ir, concat, grun_ir_int(ir, 1), x, FEED(-1, 3, 4, 4));
    expect_ops(ir, grun_ir_channels_last(ir, x, 4), "Transpose Conv Transpose Concat");
}

GRUN_TEST(a_small_operand_is_computed_outside_a_map)
{
    GRUN_AUTO(grun_ir) ir = new_ir();
    grun_value *gate = GRUN_EMIT(ir, tanh, FEED(1, 8));
    expect_ops(ir, GRUN_EMIT(ir, neg, GRUN_EMIT(ir, mul, FEED(100, 8), gate)), "Tanh Map");
}

GRUN_TEST(effects_are_neither_merged_nor_dropped)
{
    GRUN_AUTO(grun_ir) ir = new_ir();
    grun_value *x = FEED(2);
    GRUN_EMIT(ir, keep, GRUN_EMIT(ir, exp, x));
    GRUN_EMIT(ir, keep, GRUN_EMIT(ir, exp, x));
    GRUN_EMIT(ir, tanh, x);
    expect_ops(ir, x, "Exp Keep Keep");
}

GRUN_TEST(programs_share_a_chain_of_folded_constants)
{
    grun_tensor source = grun_random_tensor(GRUN_F32, GRUN_SHAPE(1000));
    GRUN_AUTO(grun_ir) first = new_ir();
    GRUN_AUTO(grun_ir) second = new_ir();
    grun_ir *both[] = { first, second };
    for (size_t i = 0; i < GRUN_COUNT(both); i++) {
        grun_ir *ir = both[i];
        expect_ops(ir, GRUN_EMIT(ir, exp, GRUN_EMIT(ir, mul, constant(ir, source), NUMBER(2))), "");
    }
    ck_assert_ptr_eq(first->results.items[0]->fact.data, second->results.items[0]->fact.data);
    ck_assert_uint_eq(source.buffer->refs, 1);
}

GRUN_TEST(known_dimensions_survive_arithmetic_on_a_shape)
{
    GRUN_AUTO(grun_ir) ir = new_ir();
    grun_value *dims = GRUN_EMIT_WITH(ir, shape, &(grun_shape_attrs){ GRUN_I64 }, FEED(-1, 6, 4));
    dims = GRUN_EMIT(ir, div, dims, GRUN_INTS(ir, 1, 2, 4));
    dims =
        GRUN_EMIT(ir, reshape, GRUN_EMIT(ir, reshape, dims, GRUN_INTS(ir, 3, 1)), GRUN_INTS(ir, 3));
    grun_value *y = GRUN_EMIT(ir, broadcast, NUMBER(0), dims);
    ck_assert_str_eq(grun_shape_text(&y->fact.shape).text, "[?,3,1]");
}

GRUN_TEST(a_product_whose_shape_is_checked_runs_once)
{
    GRUN_AUTO(grun_ir) ir = new_ir();
    grun_value *x = FEED(-1, 8), *y = grun_ir_matmul(ir, FEED(-1, 4), WEIGHTS(4, 8));
    y = grun_tf_matching(&(grun_tf_call){ ir }, y, "a term", x, 0);
    expect_ops(ir, GRUN_EMIT(ir, add, x, y),
               "Shape Outline Shape Outline Slice Concat Reshape MatMul");
}

GRUN_TEST(only_a_shape_that_depends_on_data_ends_a_stage)
{
    GRUN_AUTO(grun_ir) ir = new_ir();
    grun_value *x = GRUN_EMIT(ir, exp, FEED(-1, -1));
    x = GRUN_EMIT(ir, reshape, x,
                  GRUN_EMIT_WITH(ir, shape, &(grun_shape_attrs){ GRUN_I64 }, FEED(-1)));
    x = GRUN_EMIT(ir, reshape, x, grun_ir_feed(ir, GRUN_I64, &GRUN_SHAPE(2)));
    expect_ops(ir, GRUN_EMIT(ir, exp, x), "Exp Shape Reshape Reshape Exp");

    const grun_program *program;
    grun_error err;
    GRUN_EXPECT_OK(grun_program_new(ir, grun_test_arena(), &program, &err), &err);
    ck_assert_int_eq(program->stage_count, 3);
    ck_assert_int_eq(program->stages[0].op_count, 3);
    ck_assert(program->stages[0].planned && !program->stages[1].planned &&
              program->stages[2].planned);
}
