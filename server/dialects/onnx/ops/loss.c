/* The losses of classifiers. Scores are [batch, classes, any...], and labels lack the classes. */
#include "kernels/math/reduce.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/channels.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/onnx/operands.h"

static grun_value *total(grun_ir *ir, grun_value *x)
{
    return GRUN_EMIT_WITH(ir, reduce_sum, &(grun_reduce_attrs){ 0 }, x, grun_ir_all_axes(ir, x));
}

/* The element of `scores` that each label picks. */
static grun_value *picked(grun_ir *ir, grun_value *scores, grun_value *labels)
{
    grun_value *rows = GRUN_EMIT(ir, reshape_keeping, labels, GRUN_INTS(ir, 0, -1));
    scores = GRUN_EMIT(ir, reshape_keeping, scores, GRUN_INTS(ir, 0, 0, -1));
    scores = GRUN_EMIT_WITH(ir, gather, &(grun_gather_attrs){ .batch_dims = 2 },
                            grun_ir_channels_last(ir, scores, 3), rows, grun_ir_int(ir, 2));
    return GRUN_EMIT(ir, reshape, scores, grun_ir_dims(ir, labels));
}

static grun_value *negative_likelihood(grun_onnx_call *op, grun_value *logs)
{
    enum {
        MEAN,
        SUM,
        NONE
    };
    grun_ir *ir = op->ir;
    if (!GRUN_IR_TRY(ir, grun_fact_expect_integers(&op->in[1]->fact, "the labels", &ir->error)))
        return &ir->dummy;
    grun_value *zero = grun_ir_int(ir, 0), *nothing = grun_ir_like(ir, logs, 0);
    grun_value *shape = grun_ir_sizes(ir, logs, grun_ir_other_axes(ir, logs, true));
    grun_value *labels = GRUN_EMIT(ir, ensure_shape, grun_ir_cast(ir, op->in[1], GRUN_I64), shape);
    grun_value *counts = grun_onnx_has(op, "ignore_index")
                             ? GRUN_EMIT(ir, not_equal, labels,
                                         grun_ir_int(ir, grun_onnx_int(op, "ignore_index", 0)))
                             : GRUN_EMIT(ir, broadcast, grun_ir_scalar(ir, GRUN_BOOL, 1), shape);
    labels = GRUN_EMIT(ir, select, counts, labels, zero);

    grun_value *weights = grun_ir_like(ir, logs, 1);
    if (op->in[2]) {
        weights = grun_ir_per_channel(ir, grun_onnx_wide_input(op, 2), "the weight", logs, true);
        weights = GRUN_EMIT_WITH(ir, gather, &(grun_gather_attrs){ 0 }, grun_ir_flat(ir, weights),
                                 labels, zero);
    }
    grun_value *loss = GRUN_EMIT(ir, mul, GRUN_EMIT(ir, neg, picked(ir, logs, labels)), weights);
    loss = GRUN_EMIT(ir, select, counts, loss, nothing);
    int reduction = grun_onnx_choice(op, "reduction", "mean sum none");
    if (reduction != NONE)
        loss = total(ir, loss);
    if (reduction == MEAN)
        loss = GRUN_EMIT(ir, div, loss, total(ir, GRUN_EMIT(ir, select, counts, weights, nothing)));
    return grun_ir_cast_like(ir, loss, op->in[0]);
}

static grun_value *read_scores(grun_onnx_call *op)
{
    return grun_ir_widen(op->ir, grun_onnx_floating(op, op->in[0]));
}

static grun_value *likelihood_loss(grun_onnx_call *op)
{
    return negative_likelihood(op, read_scores(op));
}

static grun_value *cross_entropy(grun_onnx_call *op)
{
    grun_value *logs = GRUN_EMIT(op->ir, log_softmax, read_scores(op), grun_ir_int(op->ir, 1));
    op->out[1] = grun_ir_cast_like(op->ir, logs, op->in[0]);
    return negative_likelihood(op, logs);
}

const grun_onnx_op grun_onnx_loss_ops[] = {
    { "NegativeLogLikelihoodLoss", 2, 3, "ignore_index reduction", likelihood_loss },
    { "SoftmaxCrossEntropyLoss", 2, 3, "ignore_index reduction", cross_entropy },
    { 0 },
};
