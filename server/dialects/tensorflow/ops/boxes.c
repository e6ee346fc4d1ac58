/* Non-maximum suppression. */
#include <math.h>

#include "kernels/image/image.h"
#include "kernels/math/elementwise.h"
#include "kernels/math/reduce.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/guards.h"

/* Each is [batch, classes, limit]. */
typedef struct chosen {
    grun_value *indices, *scores;
} chosen;

static chosen suppress(grun_ir *ir, grun_value *boxes, grun_value *scores, grun_value *limit,
                       grun_value *const thresholds[3])
{
    grun_value *in[6] = { grun_ir_cast(ir, boxes, GRUN_F32), grun_ir_cast(ir, scores, GRUN_F32),
                          limit };
    for (int i = 0; i < 3; i++)
        in[3 + i] = grun_ir_cast(ir, thresholds[i], GRUN_F32);
    grun_value *out[2];
    grun_ir_add(ir, &(grun_ir_call){ &grun_op_suppress_boxes, .in = in, .inputs = 6 }, out);
    return (chosen){ out[0], out[1] };
}

static grun_value *is_chosen(grun_ir *ir, grun_value *scores)
{
    return GRUN_EMIT(ir, less, grun_ir_scalar(ir, GRUN_F32, -INFINITY), scores);
}

static grun_value *count_chosen(grun_ir *ir, grun_value *scores)
{
    return GRUN_EMIT_WITH(ir, reduce_sum, &(grun_reduce_attrs){ 0 },
                          grun_ir_cast(ir, is_chosen(ir, scores), GRUN_I32), grun_ir_int(ir, -1));
}

/* A scalar, as an int64 vector. */
static grun_value *listed(grun_ir *ir, grun_value *number)
{
    return grun_ir_cast(ir, GRUN_EMIT(ir, reshape, number, GRUN_INTS(ir, 1)), GRUN_I64);
}

/* `x` with zeros added to its axis, up to `length`, which is a vector of one. */
static grun_value *lengthened(grun_ir *ir, grun_value *x, int axis, grun_value *length)
{
    int rank = GRUN_MAX(x->fact.shape.rank, axis + 1);
    const int64_t none[2 * GRUN_MAX_RANK] = { 0 };
    grun_value *amounts = GRUN_JOIN(ir, grun_ir_ints(ir, none, 2 * axis + 1),
                                    GRUN_EMIT(ir, sub, length, grun_ir_some_dims(ir, x, axis, 1)),
                                    grun_ir_ints(ir, none, 2 * (rank - axis - 1)));
    return GRUN_EMIT_WITH(ir, pad, &(grun_pad_attrs){ GRUN_PAD_CONSTANT }, x,
                          GRUN_EMIT(ir, reshape, amounts, GRUN_INTS(ir, rank, 2)),
                          grun_ir_scalar(ir, x->fact.dtype, 0));
}

/* (boxes, scores, limit, as many thresholds as the version has) -> indices, and in later versions
 * their scores and their number. */
static grun_value *one_class(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    const double absent[] = { grun_tf_float(op, "iou_threshold", 0.5), -INFINITY, 0 };
    grun_value *thresholds[3];
    for (int i = 0; i < 3; i++)
        thresholds[i] =
            3 + i < op->inputs ? op->in[3 + i] : grun_ir_scalar(ir, GRUN_F32, absent[i]);
    grun_value *around = GRUN_INTS(ir, 0, 2), *limit = op->in[2];
    grun_value *boxes =
        GRUN_EMIT(ir, expand_dims, grun_ir_ranked(ir, op->in[0], "the boxes", 2), around);
    grun_value *scores =
        GRUN_EMIT(ir, expand_dims, grun_ir_ranked(ir, op->in[1], "the scores", 1), around);
    chosen all = suppress(ir, boxes, scores, limit, thresholds);

    grun_value *lists[] = { grun_ir_cast(ir, all.indices, GRUN_I32),
                            grun_tf_narrow(op, all.scores) };
    grun_value *count = grun_ir_only(ir, count_chosen(ir, all.scores));
    for (int i = 0; i < GRUN_MAX(op->outputs - 1, 1); i++) {
        grun_value *list = GRUN_EMIT(ir, squeeze, lists[i], GRUN_INTS(ir, 0, 1));
        op->out[i] = GRUN_EMIT(ir, slice, list, GRUN_INTS(ir, 0), listed(ir, count));
        if (grun_tf_bool(op, "pad_to_max_output_size", false))
            op->out[i] = GRUN_EMIT(ir, reshape, lengthened(ir, op->out[i], 0, listed(ir, limit)),
                                   listed(ir, limit));
    }
    if (op->outputs > 1)
        op->out[op->outputs - 1] = count;
    return op->out[0];
}

/* Element indices[b, i] of each x[b]. */
static grun_value *pick(grun_ir *ir, grun_value *x, grun_value *indices)
{
    return GRUN_EMIT_WITH(ir, gather, &(grun_gather_attrs){ .batch_dims = 1 }, x, indices,
                          grun_ir_int(ir, 1));
}

/* Merges dimensions 1 and 2. `rest` are those that follow. */
static grun_value *merged(grun_ir *ir, grun_value *x, grun_value *rest)
{
    grun_value *length =
        GRUN_EMIT(ir, mul, grun_ir_some_dims(ir, x, 1, 1), grun_ir_some_dims(ir, x, 2, 1));
    return GRUN_EMIT(ir, reshape, x, GRUN_JOIN(ir, grun_ir_some_dims(ir, x, 0, 1), length, rest));
}

/* (boxes, scores, limit for a class, limit for an image, two thresholds) -> the best of all classes
 */
static grun_value *combined(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *zero = grun_ir_scalar(ir, GRUN_F32, 0), *no_dims = grun_ir_ints(ir, NULL, 0);
    grun_value *boxes = grun_ir_ranked(ir, op->in[0], "the boxes", 4);
    chosen all =
        suppress(ir, boxes, op->in[1], op->in[2], (grun_value *[]){ op->in[4], op->in[5], zero });
    grun_value *length = listed(ir, grun_ir_ranked(ir, op->in[3], "the total limit", 0));
    if (grun_tf_bool(op, "pad_per_class", false))
        length = GRUN_EMIT(
            ir, min, length,
            GRUN_EMIT(ir, mul, listed(ir, op->in[2]), grun_ir_some_dims(ir, all.scores, 1, 1)));

    grun_value *pooled = merged(ir, all.scores, no_dims), *best[2];
    grun_value *in[] = { pooled, grun_ir_only(ir, GRUN_EMIT(ir, min, length,
                                                            grun_ir_some_dims(ir, pooled, 1, 1))) };
    grun_top_k_attrs last = { .axis = -1 };
    grun_ir_add(ir, &(grun_ir_call){ &grun_op_top_k, &last, sizeof last, in, 2 }, best);
    grun_value *valid = is_chosen(ir, best[0]), *box_classes = grun_ir_some_dims(ir, boxes, 2, 1);
    grun_value *classes = GRUN_EMIT(ir, div, best[1], grun_ir_some_dims(ir, all.scores, 2, 1));
    grun_value *indices = pick(ir, merged(ir, all.indices, no_dims), best[1]);
    indices = GRUN_EMIT(ir, mul, GRUN_EMIT(ir, max, indices, grun_ir_int(ir, 0)), box_classes);
    indices = GRUN_EMIT(ir, add, indices, GRUN_EMIT(ir, mod, classes, box_classes));
    grun_value *corners = pick(ir, merged(ir, boxes, GRUN_INTS(ir, 4)), indices);
    if (grun_tf_bool(op, "clip_boxes", true))
        corners =
            GRUN_EMIT(ir, max, GRUN_EMIT(ir, min, corners, grun_ir_like(ir, corners, 1)), zero);

    op->out[0] =
        GRUN_EMIT(ir, select, GRUN_EMIT(ir, expand_dims, valid, grun_ir_int(ir, 2)), corners, zero);
    op->out[1] = GRUN_EMIT(ir, select, valid, best[0], zero);
    op->out[2] = GRUN_EMIT(ir, select, valid, grun_ir_cast(ir, classes, GRUN_F32), zero);
    for (int i = 0; i < 3; i++)
        op->out[i] = lengthened(ir, op->out[i], 1, length);
    op->out[3] = count_chosen(ir, best[0]);
    return op->out[0];
}

const grun_tf_op grun_tf_boxes_ops[] = {
    { "NonMaxSuppression", "float32 float32 int32 -> int32", one_class },
    { "NonMaxSuppressionV2", "T T int32 T_threshold -> int32", one_class },
    { "NonMaxSuppressionV3", "T T int32 T_threshold T_threshold -> int32", one_class },
    { "NonMaxSuppressionV4",
      "T T int32 T_threshold T_threshold -> selected_indices:int32 valid_outputs:int32",
      one_class },
    { "NonMaxSuppressionV5",
      "T T int32 T T T -> selected_indices:int32 selected_scores:T=float32 valid_outputs:int32",
      one_class },
    { "CombinedNonMaxSuppression",
      "float32 float32 int32 int32 float32 float32 -> nmsed_boxes:float32 nmsed_scores:float32 "
      "nmsed_classes:float32 valid_detections:int32",
      combined },
    { 0 },
};
