/* Fused attention, against its formula in double precision. */
#include "kernels/nn/attention/attention.h"

#include <float.h>
#include <math.h>

#include "tests/unit/harness/op.h"

/* Operands are [batch, length, heads, depth], and may be the last parts of wider ones. */
typedef struct problem {
    grun_attention_attrs attrs;
    grun_tensor in[GRUN_FIRST_MASK + GRUN_MAX_MASKS];
    int inputs;
    int64_t batch, heads, queries, keys, depth, width;
} problem;

/* Broadcasts. */
static double at(const grun_tensor *x, int64_t a, int64_t b, int64_t c, int64_t d)
{
    const int64_t places[] = { a, b, c, d }, *dims = x->shape.dims;
    int64_t index = 0;
    for (int i = 0; i < x->shape.rank; i++)
        index = index * dims[i] + (dims[i] == 1 ? 0 : places[4 - x->shape.rank + i]);
    return grun_element_get(x->dtype, x->data, (size_t)index);
}

static double operand_at(const problem *p, int operand, int64_t b, int64_t h, int64_t i, int64_t k)
{
    return at(&p->in[operand], b, i, h, k + p->attrs.views[operand].first);
}

static double score(const problem *p, int64_t b, int64_t h, int64_t i, int64_t j)
{
    double sum = 0;
    for (int64_t k = 0; k < p->depth; k++)
        sum += operand_at(p, GRUN_QUERIES, b, h, i, k) * operand_at(p, GRUN_KEYS, b, h, j, k);
    sum *= at(&p->in[GRUN_SCORE_SCALE], 0, 0, 0, 0);
    for (int m = GRUN_FIRST_MASK; m < p->inputs; m++) {
        const grun_mask *mask = &p->attrs.masks[m - GRUN_FIRST_MASK];
        double element = at(&p->in[m], b, h, i, j);
        if (mask->kind == GRUN_MASK_ADDS)
            sum += element;
        else if ((element != 0) == (mask->kind == GRUN_MASK_DROPS))
            sum = mask->filler;
    }
    return sum;
}

static grun_tensor reference(const problem *p)
{
    grun_tensor out =
        grun_test_tensor(GRUN_F32, GRUN_SHAPE(p->batch, p->queries, p->heads, p->width));
    double *weights = grun_test_tensor(GRUN_F64, GRUN_SHAPE(p->keys)).data;
    for (int64_t row = 0; row < p->batch * p->queries * p->heads; row++) {
        int64_t h = row % p->heads, i = row / p->heads % p->queries;
        int64_t b = row / p->heads / p->queries;
        double total = 0, peak = -INFINITY;
        for (int64_t j = 0; j < p->keys; j++)
            peak = fmax(peak, weights[j] = score(p, b, h, i, j));
        for (int64_t j = 0; j < p->keys; j++)
            total += weights[j] = exp(weights[j] - peak);
        for (int64_t k = 0; k < p->width; k++) {
            double sum = 0;
            for (int64_t j = 0; j < p->keys && (total > 0 || !p->attrs.zeroes_nans); j++)
                sum += weights[j] / total * operand_at(p, GRUN_VALUES, b, h, j, k);
            ((float *)out.data)[row * p->width + k] = (float)sum;
        }
    }
    return out;
}

static int64_t or_one(int64_t size)
{
    return grun_random_int(0, 3) ? size : 1;
}

static void add_operand(problem *p, int operand, int64_t length, int64_t depth)
{
    int32_t first = depth ? (int32_t)grun_random_int(0, 2) : 0;
    p->attrs.views[operand] =
        (grun_matrix_view){ 4, { 0, 2, 1, 3 }, 3, first, first ? (int32_t)depth : 0 };
    grun_shape shape = GRUN_SHAPE(p->batch, length, p->heads, first + depth);
    if (operand != GRUN_QUERIES)
        shape = GRUN_SHAPE(or_one(p->batch), length, or_one(p->heads), first + depth);
    p->in[operand] = grun_random_tensor(GRUN_F32, shape);
}

static void add_mask(problem *p)
{
    grun_mask mask = { (grun_mask_kind)grun_random_int(GRUN_MASK_ADDS, GRUN_MASK_DROPS),
                       grun_random_bool() ? -INFINITY : -3, grun_random_bool() };
    grun_shape shape =
        GRUN_SHAPE(or_one(p->batch), or_one(p->heads), or_one(p->queries), or_one(p->keys));
    if (grun_random_bool())
        shape = GRUN_SHAPE(shape.dims[2], shape.dims[3]);
    p->attrs.masks[p->inputs - GRUN_FIRST_MASK] = mask;
    p->in[p->inputs++] =
        grun_random_tensor(mask.kind == GRUN_MASK_ADDS ? GRUN_F32 : GRUN_BOOL, shape);
}

GRUN_TEST_LOOP(random_problems, 60)
{
    static const int64_t queries[] = { 1, 2, 4, 5, 17, 24, 25, 53 };
    static const int64_t keys[] = { 0, 1, 3, 16, 33, 64, 101, 530 };
    static const int64_t depths[] = { 1, 7, 16, 32, 70 };
    problem p = {
        .attrs = { .result = { 4, { 0, 2, 1, 3 } }, .zeroes_nans = grun_random_bool() },
        .inputs = GRUN_FIRST_MASK,
        .batch = grun_random_int(1, 2),
        .heads = grun_random_int(1, 2),
        .queries = GRUN_RANDOM_ITEM(queries),
        .keys = GRUN_RANDOM_ITEM(keys),
        .depth = _i % 20 ? GRUN_RANDOM_ITEM(depths) : 0,
        .width = GRUN_RANDOM_ITEM(depths),
    };
    add_operand(&p, GRUN_QUERIES, p.queries, p.depth);
    add_operand(&p, GRUN_KEYS, p.keys, p.depth);
    add_operand(&p, GRUN_VALUES, p.keys, p.width);
    p.in[GRUN_SCORE_SCALE] = grun_random_tensor_in(GRUN_F32, (grun_shape){ 0 }, -2, 2);
    for (int masks = _i % (GRUN_MAX_MASKS + 1); masks--;)
        add_mask(&p);
    grun_tensor want = reference(&p);
    grun_check_trial(&(grun_trial){ &grun_op_attention, &p.attrs, p.in, p.inputs }, &want,
                     (grun_tolerance){ .absolute = 1e-5 });
}

/* Causal masks, some with a query that sees no key, or with a NaN behind them. */
GRUN_TEST_LOOP(hidden_keys, 12)
{
    problem p = {
        .attrs = { .result = { 4, { 0, 2, 1, 3 } },
                   .masks = { { (grun_mask_kind)(GRUN_MASK_ADDS + _i % 3), -FLT_MAX } } },
        .inputs = GRUN_FIRST_MASK + 1,
        .batch = 1,
        .heads = 2,
        .queries = _i % 2 ? 49 : 77,
        .keys = grun_random_int(150, 600),
        .depth = 8,
        .width = _i % 2 ? 70 : 7,
    };
    add_operand(&p, GRUN_QUERIES, p.queries, p.depth);
    add_operand(&p, GRUN_KEYS, p.keys, p.depth);
    add_operand(&p, GRUN_VALUES, p.keys, p.width);
    p.in[GRUN_SCORE_SCALE] = grun_random_tensor_in(GRUN_F32, (grun_shape){ 0 }, -2, 2);
    grun_mask_kind kind = p.attrs.masks[0].kind;
    grun_tensor *mask = &p.in[GRUN_FIRST_MASK], *values = &p.in[GRUN_VALUES];
    *mask = grun_test_tensor(kind == GRUN_MASK_ADDS ? GRUN_F32 : GRUN_BOOL,
                             GRUN_SHAPE(p.queries, p.keys));
    int64_t past = grun_random_int(0, p.keys - p.queries), blind = _i / 3 == 1 ? 30 : -1;
    for (int64_t i = 0; i < p.queries * p.keys; i++) {
        bool seen = i % p.keys <= past + i / p.keys && i / p.keys != blind;
        double term = seen ? 0 : -FLT_MAX, flag = seen == (kind == GRUN_MASK_KEEPS);
        grun_element_set(mask->dtype, mask->data, (size_t)i, kind == GRUN_MASK_ADDS ? term : flag);
    }
    if (_i / 3 == 2)
        ((float *)values->data)[grun_shape_count(&values->shape) - 1] = NAN;
    grun_tensor want = reference(&p);
    grun_check_trial(&(grun_trial){ &grun_op_attention, &p.attrs, p.in, p.inputs }, &want,
                     (grun_tolerance){ .absolute = 1e-5 });
}

#define MATRIX   \
    {            \
        2,       \
        {        \
            0, 1 \
        }        \
    }
static const grun_attention_attrs biased = { { MATRIX, MATRIX, MATRIX },
                                             MATRIX,
                                             { { GRUN_MASK_ADDS, .must_fit = true } } };

static const grun_case cases[] = {
    { .name = "the lowest float hides the scores",
      .attrs = &biased,
      .in = "f32[1,1] 5; f32[2,1] 1 2; f32[2,1] 2 4; f32[] 1; f32[] -3.4028234e38",
      .want = "f32[1,1] 3" },
    { .name = "a hidden value counts for nothing",
      .attrs = &biased,
      .in = "f32[1,1] 5; f32[2,1] 1 2; f32[2,1] 2 1e38; f32[] 1; f32[2] 0 -1e4",
      .want = "f32[1,1] 2" },
    { .name = "an infinity or a NaN spoils its row",
      .attrs = &biased,
      .in = "f32[3,1] 0 0 0; f32[2,1]; f32[2,1] 2 4; f32[] 1; f32[3,2] 0 inf nan 0 0 0",
      .want = "f32[3,1] nan nan 3" },
    { .name = "depths differ",
      .attrs = &biased,
      .in = "f32[1,2]; f32[2,3]; f32[2,1]; f32[]",
      GRUN_INVALID("inner dimensions") },
    { .name = "lengths differ",
      .attrs = &biased,
      .in = "f32[1,2]; f32[2,2]; f32[3,1]; f32[]",
      GRUN_INVALID("inner dimensions") },
    { .name = "the mask is too large",
      .attrs = &biased,
      .in = "f32[1,2]; f32[2,2]; f32[2,1]; f32[]; f32[3,2]",
      GRUN_INVALID("not the expected") },
};
GRUN_TEST_OP(attention, cases)
