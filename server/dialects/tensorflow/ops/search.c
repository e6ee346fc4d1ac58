/* Ranking elements, and finding them among others. */
#include "kernels/math/search.h"
#include "kernels/math/elementwise.h"
#include "kernels/math/reduce.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/guards.h"

static grun_value *last_dim(grun_ir *ir, grun_value *x)
{
    grun_value *dims = GRUN_EMIT(ir, reverse, grun_ir_dims(ir, x), GRUN_INTS(ir, 0));
    return grun_ir_gather(ir, dims, grun_ir_int(ir, 0), 0);
}

static grun_value *as_index(grun_tf_call *op, grun_value *x, const char *attribute)
{
    return grun_ir_cast(op->ir, x, grun_tf_dtype(op, attribute, GRUN_I32));
}

typedef struct distinct {
    grun_value *firsts, *numbers, *counts;
} distinct;

static distinct find_distinct(grun_tf_call *op, grun_value *x, grun_value *axis)
{
    grun_value *in[] = { grun_ir_widen(op->ir, x), axis }, *out[3];
    grun_ir_add(op->ir, &(grun_ir_call){ &grun_op_unique, .in = in, .inputs = 2 }, out);
    return (distinct){ out[0], out[1], out[2] };
}

/* The axis, if there is one, is a vector of one element or of none. */
static grun_value *unique(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = op->in[0], *axis = grun_ir_int(ir, 0);
    if (op->inputs == 1 || grun_shape_count(&op->in[1]->fact.shape) == 0) {
        x = grun_ir_ranked(ir, x, "the input", 1);
    } else if (grun_shape_known(&op->in[1]->fact.shape) || x->fact.shape.rank != 1) {
        axis = grun_ir_only(ir, grun_ir_ranked(ir, op->in[1], "the axis", 1));
    } else {
        axis = GRUN_EMIT_WITH(ir, reduce_sum, &(grun_reduce_attrs){ 0 }, op->in[1], axis);
    }
    distinct found = find_distinct(op, x, axis);
    op->out[1] = as_index(op, found.numbers, "out_idx");
    if (op->outputs == 3)
        op->out[2] = as_index(op, found.counts, "out_idx");
    return GRUN_EMIT_WITH(ir, gather, &(grun_gather_attrs){ 0 }, x, found.firsts, axis);
}

/* In y followed by x, an element that is not in y is first met past the end of y. */
static grun_value *list_diff(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = grun_ir_ranked(ir, op->in[0], "x", 1),
               *y = grun_ir_ranked(ir, op->in[1], "y", 1);
    grun_value *zero = grun_ir_int(ir, 0), *start = grun_ir_dims(ir, y);
    distinct found = find_distinct(op, GRUN_EMIT(ir, concat, zero, y, x), zero);
    grun_value *numbers = GRUN_EMIT(ir, slice, found.numbers, start, GRUN_INTS(ir, -1));
    grun_value *kept =
        GRUN_EMIT(ir, less_equal, start, grun_ir_gather(ir, found.firsts, numbers, 0));
    grun_value *places = GRUN_EMIT(ir, squeeze, GRUN_EMIT(ir, non_zero, kept), GRUN_INTS(ir, 1));
    op->out[1] = as_index(op, places, "out_idx");
    return grun_ir_gather(ir, x, places, 0);
}

static grun_value *bound(grun_tf_call *op)
{
    grun_search_sorted_attrs attrs = { .last = op->row->variant };
    return as_index(op, GRUN_EMIT_WITH(op->ir, search_sorted, &attrs, op->in[0], op->in[1]),
                    "out_type");
}

static grun_value *largest(grun_tf_call *op, grun_value *k, grun_value **indices)
{
    grun_value *in[] = { op->in[0], k }, *out[2];
    grun_top_k_attrs last = { .axis = -1 };
    grun_ir_add(op->ir, &(grun_ir_call){ &grun_op_top_k, &last, sizeof last, in, 2 }, out);
    *indices = as_index(op, out[1], "index_type");
    return out[0];
}

/* Without the attribute "sorted" any order will do, so that one does too. */
static grun_value *top_k(grun_tf_call *op)
{
    return largest(op, op->in[1], &op->out[1]);
}

static grun_value *nth_element(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *one = grun_ir_int(ir, 1), *unused;
    grun_value *n = grun_ir_cast(ir, grun_ir_ranked(ir, op->in[1], "n", 0), GRUN_I64);
    grun_value *k = grun_tf_bool(op, "reverse", false)
                        ? GRUN_EMIT(ir, add, n, one)
                        : GRUN_EMIT(ir, sub, last_dim(ir, op->in[0]), n);
    return grun_ir_gather(ir, largest(op, k, &unused), GRUN_EMIT(ir, sub, k, one), -1);
}

/* False if the target is no class, or if any score of the row is not finite. */
static grun_value *in_top_k(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    const grun_reduce_attrs drop = { 0 };
    grun_value *zero = grun_ir_int(ir, 0), *one = grun_ir_int(ir, 1);
    grun_value *scores = grun_ir_ranked(ir, op->in[0], "the predictions", 2);
    grun_value *rows = grun_ir_gather(ir, grun_ir_dims(ir, scores), GRUN_INTS(ir, 0), 0);
    grun_value *targets = grun_ir_cast(ir, GRUN_EMIT(ir, ensure_shape, op->in[1], rows), GRUN_I64);
    grun_value *k = op->inputs == 3
                        ? grun_ir_cast(ir, grun_ir_ranked(ir, op->in[2], "k", 0), GRUN_I64)
                        : grun_ir_int(ir, grun_tf_int(op, grun_tf_required(op, "k"), 0));

    grun_value *classes = GRUN_EMIT(ir, range, zero, last_dim(ir, scores), one);
    grun_value *hit = GRUN_EMIT(ir, equal, GRUN_EMIT(ir, expand_dims, targets, one), classes);
    grun_value *nothing = grun_ir_like(ir, scores, 0);
    grun_value *own = GRUN_EMIT_WITH(ir, reduce_sum, &(grun_reduce_attrs){ .keep_dims = true },
                                     GRUN_EMIT(ir, select, hit, scores, nothing), one);
    grun_value *beats = grun_ir_cast(ir, GRUN_EMIT(ir, less, own, scores), GRUN_I64);
    grun_value *high = GRUN_EMIT(ir, less, GRUN_EMIT_WITH(ir, reduce_sum, &drop, beats, one), k);
    grun_value *finite = GRUN_EMIT(ir, equal, GRUN_EMIT(ir, sub, scores, scores), nothing);
    grun_value *sound = GRUN_EMIT(ir, bit_and, GRUN_EMIT_WITH(ir, reduce_min, &drop, finite, one),
                                  GRUN_EMIT_WITH(ir, reduce_max, &drop, hit, one));
    return GRUN_EMIT(ir, bit_and, high, sound);
}

const grun_tf_op grun_tf_search_ops[] = {
    { "Unique", "T -> y:T idx:out_idx=int32", unique },
    { "UniqueV2", "T Taxis -> y:T idx:out_idx=int32", unique },
    { "UniqueWithCounts", "T -> y:T idx:out_idx=int32 count:out_idx=int32", unique },
    { "UniqueWithCountsV2", "T Taxis -> y:T idx:out_idx=int32 count:out_idx=int32", unique },
    { "ListDiff", "T T -> out:T idx:out_idx=int32", list_diff },
    { "LowerBound", "T T -> out_type=int32", bound },
    { "UpperBound", "T T -> out_type=int32", bound, .variant = true },
    { "TopKV2", "T Tk -> values:T indices:index_type=int32", top_k },
    { "NthElement", "T int32 -> T", nth_element },
    { "InTopK", "float32 T -> bool", in_top_k },
    { "InTopKV2", "float32 T T -> bool", in_top_k },
    { 0 },
};
