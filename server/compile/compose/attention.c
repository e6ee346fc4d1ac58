/* The stages of attention, and rotary position embedding. */
#include "server/compile/compose/attention.h"

#include <inttypes.h>

#include "kernels/nn/attention/rotary.h"
#include "kernels/nn/nn.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"

enum {
    BATCH,
    HEADS,
    SEQUENCE,
    SIZE
};

grun_value *grun_ir_unpack(grun_ir *ir, grun_value *x, int64_t parts)
{
    int64_t width = x->fact.shape.rank == 3 ? x->fact.shape.dims[2] : GRUN_UNKNOWN_DIM;
    if (parts < 1 || (width >= 0 && width % parts))
        return grun_ir_fail(ir, GRUN_INVALID_ARGUMENT,
                            "the last dimension of %s does not divide into %" PRId64 " heads",
                            grun_shape_text(&x->fact.shape).text, parts);
    grun_value *count = GRUN_INTS(ir, parts);
    return GRUN_EMIT(ir, reshape, x,
                     GRUN_JOIN(ir, grun_ir_extent(ir, x, 0), grun_ir_extent(ir, x, 1), count,
                               GRUN_EMIT(ir, div, grun_ir_extent(ir, x, 2), count)));
}

grun_value *grun_ir_split_heads(grun_ir *ir, grun_value *x, int64_t heads)
{
    return GRUN_EMIT(ir, transpose, grun_ir_unpack(ir, x, heads), GRUN_INTS(ir, 0, 2, 1, 3));
}

grun_value *grun_ir_join_heads(grun_ir *ir, grun_value *x)
{
    grun_value *width =
        GRUN_EMIT(ir, mul, grun_ir_extent(ir, x, HEADS), grun_ir_extent(ir, x, SIZE));
    return GRUN_EMIT(
        ir, reshape, GRUN_EMIT(ir, transpose, x, GRUN_INTS(ir, 0, 2, 1, 3)),
        GRUN_JOIN(ir, grun_ir_extent(ir, x, BATCH), grun_ir_extent(ir, x, SEQUENCE), width));
}

/* a @ b. Each head of `b` is repeated for those of `a` that share it, as fused attention undoes. */
static grun_value *grouped_product(grun_ir *ir, grun_value *a, grun_value *b, bool transpose_b)
{
    if (ir->status != GRUN_OK)
        return &ir->dummy;
    grun_matmul_attrs attrs = { .transpose_b = transpose_b };
    int64_t many = a->fact.shape.dims[HEADS], few = b->fact.shape.dims[HEADS];
    if (many >= 0 && many == few)
        return GRUN_EMIT_WITH(ir, matmul, &attrs, a, b);
    if (many >= 0 && few > 0 && many % few)
        return grun_ir_fail(ir, GRUN_INVALID_ARGUMENT,
                            "%" PRId64 " query heads cannot share %" PRId64 " heads evenly", many,
                            few);

    grun_value *heads = grun_ir_extent(ir, a, HEADS);
    grun_value *sharers = GRUN_EMIT(ir, div, heads, grun_ir_extent(ir, b, HEADS));
    grun_value *repeated =
        GRUN_EMIT(ir, expand, GRUN_EMIT(ir, expand_dims, b, grun_ir_int(ir, HEADS + 1)),
                  GRUN_JOIN(ir, sharers, GRUN_INTS(ir, 1, 1)));
    grun_value *shape = GRUN_JOIN(ir, grun_ir_extent(ir, b, BATCH), heads,
                                  grun_ir_extent(ir, b, SEQUENCE), grun_ir_extent(ir, b, SIZE));
    return GRUN_EMIT_WITH(ir, matmul, &attrs, a, GRUN_EMIT(ir, reshape, repeated, shape));
}

grun_value *grun_ir_attention_scale(grun_ir *ir, grun_value *query, double scale)
{
    if (scale != 0)
        return grun_ir_scalar(ir, GRUN_F64, scale);
    grun_value *size = grun_ir_only(ir, grun_ir_extent(ir, query, -1));
    return GRUN_EMIT(ir, rsqrt, grun_ir_cast(ir, size, GRUN_F64));
}

grun_value *grun_ir_attention_scores(grun_ir *ir, grun_value *query, grun_value *key, double scale)
{
    query = grun_ir_widen(ir, query);
    grun_value *factor = grun_ir_cast_like(ir, grun_ir_attention_scale(ir, query, scale), query);
    return grouped_product(ir, GRUN_EMIT(ir, mul, query, factor), grun_ir_widen(ir, key), true);
}

grun_value *grun_ir_attend(grun_ir *ir, grun_value *weights, grun_value *value)
{
    return grouped_product(ir, weights, grun_ir_cast_like(ir, value, weights), false);
}

grun_value *grun_ir_after_past(grun_ir *ir, grun_value *past, grun_value *x)
{
    return past ? GRUN_EMIT(ir, concat, grun_ir_int(ir, SEQUENCE), past, x) : x;
}

grun_value *grun_ir_attention_window(grun_ir *ir, grun_value *scores, grun_value *offset,
                                     int64_t before, int64_t after)
{
    if (before < 0 && after < 0)
        return NULL;
    grun_value *queries =
        GRUN_EMIT(ir, expand_dims, grun_ir_places(ir, scores, -2), grun_ir_int(ir, 1));
    grun_value *ahead =
        GRUN_EMIT(ir, sub, grun_ir_places(ir, scores, -1), GRUN_EMIT(ir, add, queries, offset));
    grun_value *late_enough =
        before < 0 ? NULL : GRUN_EMIT(ir, less_equal, grun_ir_int(ir, -before), ahead);
    if (after < 0)
        return late_enough;
    grun_value *early_enough = GRUN_EMIT(ir, less_equal, ahead, grun_ir_int(ir, after));
    return late_enough ? GRUN_EMIT(ir, bit_and, late_enough, early_enough) : early_enough;
}

/* Negative if it is unknown. */
static int64_t head_size(const grun_value *heads)
{
    return heads->fact.shape.rank == 4 ? heads->fact.shape.dims[3] : GRUN_UNKNOWN_DIM;
}

grun_value *grun_ir_rotate_pairs(grun_ir *ir, grun_value *x, grun_value *cos, grun_value *sin,
                                 bool interleaved)
{
    if (!interleaved && x->fact.dtype == GRUN_F32 && head_size(cos) > 0 &&
        head_size(sin) == head_size(cos) && head_size(x) == 2 * head_size(cos)) {
        grun_value *y = GRUN_EMIT_WITH(ir, rotary, &(grun_rotary_attrs){ 0 }, x, cos, sin);
        return GRUN_EMIT(ir, reshape, y, grun_ir_dims(ir, x));
    }
    /* The two members of a pair get an axis of their own. */
    grun_value *axis = grun_ir_int(ir, interleaved ? 4 : 3), *two = GRUN_INTS(ir, 2);
    grun_value *dims = grun_ir_dims(ir, x), *pairs = grun_ir_extent(ir, cos, 3);
    grun_value *outer = GRUN_EMIT(ir, slice, dims, GRUN_INTS(ir, 0), GRUN_INTS(ir, 3));
    grun_value *paired = GRUN_EMIT(ir, reshape, x,
                                   interleaved ? GRUN_JOIN(ir, outer, pairs, two)
                                               : GRUN_JOIN(ir, outer, two, pairs));
    grun_value *member[2];
    grun_ir_split(ir, paired, axis, NULL, 2, member);
    cos = GRUN_EMIT(ir, expand_dims, cos, axis);
    sin = GRUN_EMIT(ir, expand_dims, sin, axis);
    grun_value *first =
        GRUN_EMIT(ir, sub, GRUN_EMIT(ir, mul, cos, member[0]), GRUN_EMIT(ir, mul, sin, member[1]));
    grun_value *second =
        GRUN_EMIT(ir, add, GRUN_EMIT(ir, mul, sin, member[0]), GRUN_EMIT(ir, mul, cos, member[1]));
    return GRUN_EMIT(ir, reshape, GRUN_EMIT(ir, concat, axis, first, second), dims);
}
