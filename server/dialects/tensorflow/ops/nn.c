/* Matrix products, biases, batch normalisation and cross-entropy losses, with their gradients. */
#include "kernels/nn/nn.h"
#include "kernels/array/operands.h"
#include "kernels/math/elementwise.h"
#include "kernels/math/reduce.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/channels.h"
#include "server/compile/compose/compose.h"
#include "server/compile/compose/einsum.h"
#include "server/compile/compose/normalise.h"
#include "server/dialects/tensorflow/guards.h"

static grun_value *matmul(grun_tf_call *op)
{
    grun_matmul_attrs attrs = { .transpose_a = grun_tf_bool(op, "transpose_a", false),
                                .transpose_b = grun_tf_bool(op, "transpose_b", false) };
    grun_value *a = grun_ir_ranked(op->ir, op->in[0], "the first matrix", 2);
    grun_value *b = grun_ir_ranked(op->ir, op->in[1], "the second matrix", 2);
    return GRUN_EMIT_WITH(op->ir, matmul, &attrs, a, b);
}

/* The adjoint of a real matrix is its transpose. */
static grun_value *batch_matmul(grun_tf_call *op)
{
    grun_matmul_attrs attrs = { .transpose_a = grun_tf_bool(op, "adj_x", false),
                                .transpose_b = grun_tf_bool(op, "adj_y", false) };
    grun_dtype dtype = grun_tf_dtype(op, "Tout", op->in[0]->fact.dtype);
    grun_value *a = grun_ir_cast(op->ir, op->in[0], dtype);
    grun_value *b = grun_ir_cast(op->ir, op->in[1], dtype);
    return GRUN_EMIT_WITH(op->ir, matmul, &attrs, a, b);
}

static grun_value *einsum(grun_tf_call *op)
{
    grun_string equation = grun_tf_string(op, grun_tf_required(op, "equation"));
    return grun_ir_einsum(op->ir, equation, op->in, op->inputs);
}

static grun_value *bias_add(grun_tf_call *op)
{
    bool channels_first = grun_tf_choice(op, "data_format", "NHWC NCHW");
    grun_value *x = op->in[0];
    return GRUN_EMIT(op->ir, add, x,
                     grun_ir_per_channel(op->ir, op->in[1], "the bias", x, channels_first));
}

static grun_value *channel_sums(grun_ir *ir, grun_value *x, bool channels_first)
{
    return GRUN_EMIT_WITH(ir, reduce_sum, &(grun_reduce_attrs){ 0 }, x,
                          grun_ir_other_axes(ir, x, channels_first));
}

static grun_value *bias_gradient(grun_tf_call *op)
{
    bool channels_first = grun_tf_choice(op, "data_format", "NHWC NCHW");
    if (!GRUN_IR_TRY(op->ir,
                     grun_expect_least_rank(&op->in[0]->fact, "the gradient", 2, &op->ir->error)))
        return &op->ir->dummy;
    return channel_sums(op->ir, op->in[0], channels_first);
}

/* A batch norm's input in float32, and how its channels lie. */
typedef struct batch {
    grun_tf_call *op;
    grun_value *x;
    bool channels_first;
} batch;

static batch batch_of(grun_tf_call *op, grun_value *x)
{
    int format = grun_tf_choice(op, "data_format", "NHWC NCHW NDHWC NCDHW");
    x = grun_ir_ranked(op->ir, x, "the input", format >= 2 || x->fact.shape.rank == 5 ? 5 : 4);
    return (batch){ op, grun_ir_cast(op->ir, x, GRUN_F32), .channels_first = format % 2 };
}

/* An input that has an element for each channel, as a float32 vector. */
static grun_value *parameter(const batch *b, int input, const char *what)
{
    grun_value *vector = grun_ir_cast(b->op->ir, b->op->in[input], GRUN_F32);
    vector = grun_ir_per_channel(b->op->ir, vector, what, b->x, b->channels_first);
    return b->channels_first ? grun_ir_flat(b->op->ir, vector) : vector;
}

static grun_value *spread(const batch *b, grun_value *vector)
{
    return grun_ir_per_channel(b->op->ir, vector, "a statistic", b->x, b->channels_first);
}

static double epsilon(const batch *b)
{
    return grun_tf_float(b->op, "epsilon", 1e-4);
}

static grun_value *inverse_deviation(const batch *b, grun_value *variance)
{
    return grun_ir_inverse_deviation(b->op->ir, variance, epsilon(b));
}

/* What the normalised channels are multiplied by. */
static grun_value *gain(const batch *b, grun_value *variance)
{
    grun_value *scale = parameter(b, 1, "the scale");
    return GRUN_EMIT(b->op->ir, mul, inverse_deviation(b, variance), scale);
}

static grun_value *scale_and_shift(const batch *b, grun_value *x, grun_value *scale,
                                   grun_value *bias)
{
    grun_value *scaled = GRUN_EMIT(b->op->ir, mul, x, spread(b, scale));
    return GRUN_EMIT(b->op->ir, add, scaled, spread(b, bias));
}

static grun_value *normalise_by_estimates(const batch *b, grun_value **out)
{
    out[1] = out[3] = parameter(b, 3, "the mean");
    out[2] = out[4] = parameter(b, 4, "the variance");
    grun_value *mean = spread(b, out[1]), *variance = spread(b, out[2]);
    grun_value *scale = spread(b, parameter(b, 1, "the scale"));
    grun_value *offset = spread(b, parameter(b, 2, "the offset"));
    return grun_ir_batch_norm(b->op->ir, b->x,
                              &(grun_batch_norm){ mean, variance, scale, offset, epsilon(b) });
}

/* Moves a running estimate toward the batch's statistic. */
static grun_value *updated(const batch *b, int input, const char *what, grun_value *statistic)
{
    grun_tf_call *op = b->op;
    double factor = grun_tf_float(op, "exponential_avg_factor", 1);
    if (factor == 1) /* the estimate is not read, and may be empty */
        return statistic;
    grun_value *estimate = parameter(b, input, what);
    estimate = GRUN_EMIT(op->ir, mul, estimate, grun_ir_like(op->ir, estimate, 1 - factor));
    statistic = GRUN_EMIT(op->ir, mul, statistic, grun_ir_like(op->ir, statistic, factor));
    return GRUN_EMIT(op->ir, add, estimate, statistic);
}

/* How many elements each channel has. */
static grun_value *population(const batch *b)
{
    grun_ir *ir = b->op->ir;
    grun_value *first = grun_ir_int(ir, 0), *axes = grun_ir_other_axes(ir, b->x, b->channels_first);
    grun_value *shape = grun_ir_dims(ir, b->x);
    grun_value *sizes = GRUN_EMIT_WITH(ir, gather, &(grun_gather_attrs){ 0 }, shape, axes, first);
    grun_value *n = GRUN_EMIT_WITH(ir, reduce_prod, &(grun_reduce_attrs){ 0 }, sizes, first);
    return grun_ir_cast(ir, n, GRUN_F32);
}

/* Bessel's correction for a variance: n / max(n - 1, 1). */
static grun_value *bessel(const batch *b)
{
    grun_ir *ir = b->op->ir;
    grun_value *n = population(b), *one = grun_ir_like(ir, b->x, 1);
    return GRUN_EMIT(ir, div, n, GRUN_EMIT(ir, max, GRUN_EMIT(ir, sub, n, one), one));
}

static grun_value *normalise_by_batch(const batch *b, grun_value **out)
{
    grun_ir *ir = b->op->ir;
    grun_value *axes = grun_ir_other_axes(ir, b->x, b->channels_first);
    const grun_reduce_attrs drop = { 0 };
    grun_value *mean = out[3] = GRUN_EMIT_WITH(ir, reduce_mean, &drop, b->x, axes);
    grun_value *centred = GRUN_EMIT(ir, sub, b->x, spread(b, mean));
    grun_value *squares = GRUN_EMIT(ir, mul, centred, centred);
    grun_value *variance = out[4] = GRUN_EMIT_WITH(ir, reduce_mean, &drop, squares, axes);
    out[1] = updated(b, 3, "the mean", mean);
    out[2] = updated(b, 4, "the variance", GRUN_EMIT(ir, mul, variance, bessel(b)));
    grun_value *scale = gain(b, variance);
    return scale_and_shift(b, centred, scale, parameter(b, 2, "the offset"));
}

/* (x, scale, offset, mean, variance) -> y, the two new estimates, and the mean and variance that
 * were used, for the gradient. V3 adds an output that only cuDNN has a use for. */
static grun_value *batch_norm(grun_tf_call *op)
{
    batch b = batch_of(op, op->in[0]);
    grun_value *y = grun_tf_bool(op, "is_training", true) ? normalise_by_batch(&b, op->out)
                                                          : normalise_by_estimates(&b, op->out);
    for (int i = 1; i < op->outputs; i++) {
        grun_value *wide = i < 5 ? op->out[i] : grun_ir_like(op->ir, b.x, 0);
        op->out[i] = grun_ir_cast(op->ir, wide, op->in[1]->fact.dtype);
    }
    return grun_tf_narrow(op, y);
}

/* (gradient, x, scale, mean, variance) -> the gradients of x, the scale and the offset, and two
 * empty vectors */
static grun_value *batch_norm_gradient(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    batch b = batch_of(op, op->in[1]);
    grun_value *dy = grun_tf_matching(op, op->in[0], "the gradient", op->in[1], 0);
    dy = grun_ir_cast(ir, dy, GRUN_F32);
    grun_value *centred = GRUN_EMIT(ir, sub, b.x, spread(&b, parameter(&b, 3, "the mean")));
    grun_value *inverse = inverse_deviation(&b, parameter(&b, 4, "the variance"));
    grun_value *moment = channel_sums(ir, GRUN_EMIT(ir, mul, dy, centred), b.channels_first);
    grun_value *by_scale = op->out[1] = GRUN_EMIT(ir, mul, moment, inverse);
    grun_value *by_offset = op->out[2] = channel_sums(ir, dy, b.channels_first);
    op->out[3] = op->out[4] = grun_ir_ints(ir, NULL, 0);
    for (int i = 1; i < op->outputs; i++)
        op->out[i] = grun_ir_cast(ir, op->out[i], op->in[3]->fact.dtype);

    if (grun_tf_bool(op, "is_training", true)) { /* the statistics depend on x as well */
        grun_value *n = population(&b);
        grun_value *slope = GRUN_EMIT(ir, div, GRUN_EMIT(ir, mul, by_scale, inverse), n);
        dy = GRUN_EMIT(ir, sub, dy,
                       scale_and_shift(&b, centred, slope, GRUN_EMIT(ir, div, by_offset, n)));
    }
    grun_value *factor = GRUN_EMIT(ir, mul, inverse, parameter(&b, 2, "the scale"));
    return grun_tf_narrow(op, GRUN_EMIT(ir, mul, dy, spread(&b, factor)));
}

/* The outputs of a cross-entropy: the loss of each row, and its gradient by the logits. */
static grun_value *loss_and_gradient(grun_tf_call *op, grun_value *logits, grun_value *truth,
                                     grun_value *log_likelihood)
{
    grun_ir *ir = op->ir;
    grun_value *chances = GRUN_EMIT(ir, softmax, logits, grun_ir_int(ir, 1));
    op->out[1] = grun_tf_narrow(op, GRUN_EMIT(ir, sub, chances, truth));
    return grun_tf_narrow(op, GRUN_EMIT(ir, neg, log_likelihood));
}

/* (logits, a distribution for each row), which broadcast to a matrix */
static grun_value *cross_entropy(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *logits = grun_ir_widen(ir, op->in[0]), *truth = grun_ir_widen(ir, op->in[1]);
    grun_value *shape =
        GRUN_EMIT(ir, broadcast_shapes, grun_ir_dims(ir, logits), grun_ir_dims(ir, truth));
    logits = grun_ir_ranked(ir, GRUN_EMIT(ir, broadcast, logits, shape), "the logits", 2);
    grun_value *classes = grun_ir_int(ir, 1);
    grun_value *terms = GRUN_EMIT(ir, mul, truth, GRUN_EMIT(ir, log_softmax, logits, classes));
    return loss_and_gradient(
        op, logits, truth,
        GRUN_EMIT_WITH(ir, reduce_sum, &(grun_reduce_attrs){ 0 }, terms, classes));
}

/* (logits, the class of each row) */
static grun_value *sparse_cross_entropy(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *zero = grun_ir_int(ir, 0), *one = grun_ir_int(ir, 1);
    grun_value *logits = grun_ir_widen(ir, grun_ir_ranked(ir, op->in[0], "the logits", 2));
    grun_value *labels = grun_ir_ranked(ir, op->in[1], "the labels", 1);
    const grun_gather_attrs plain = { 0 }, by_row = { .batch_dims = 1 };
    grun_value *shape = grun_ir_dims(ir, logits);
    grun_value *rows = GRUN_EMIT_WITH(ir, gather, &plain, shape, GRUN_INTS(ir, 0), zero);
    grun_value *depth = GRUN_EMIT_WITH(ir, gather, &plain, shape, one, zero);

    /* Looking each label up among the classes refuses a bad one, whichever output is used. */
    grun_value *classes = GRUN_EMIT(ir, range, zero, depth, one);
    labels = GRUN_EMIT(ir, ensure_shape, labels, rows);
    labels = GRUN_EMIT_WITH(ir, gather, &plain, classes, labels, zero);
    grun_value *truth = GRUN_EMIT_WITH(ir, one_hot, &(grun_one_hot_attrs){ 1 }, labels, depth,
                                       grun_ir_like(ir, logits, 1), grun_ir_like(ir, logits, 0));
    grun_value *logs = GRUN_EMIT(ir, log_softmax, logits, one);
    return loss_and_gradient(op, logits, truth,
                             GRUN_EMIT_WITH(ir, gather, &by_row, logs, labels, one));
}

const grun_tf_op grun_tf_nn_ops[] = {
    { "MatMul", "T T -> T", matmul },
    { "BatchMatMul", "T T -> T", batch_matmul },
    { "BatchMatMulV2", "T T -> T", batch_matmul },
    { "BatchMatMulV3", "Ta Tb -> Tout", batch_matmul },
    { "Einsum", "N*T -> T", einsum },
    { "BiasAdd", "T T -> T", bias_add },
    { "BiasAddV1", "T T -> T", bias_add },
    { "BiasAddGrad", "T -> T", bias_gradient },

    { "FusedBatchNorm",
      "T T T T T -> y:T batch_mean:T batch_variance:T reserve_space_1:T reserve_space_2:T",
      batch_norm },
    { "FusedBatchNormV2",
      "T U U U U -> y:T batch_mean:U batch_variance:U reserve_space_1:U reserve_space_2:U",
      batch_norm },
    { "FusedBatchNormV3",
      "T U U U U -> y:T batch_mean:U batch_variance:U reserve_space_1:U reserve_space_2:U "
      "reserve_space_3:U",
      batch_norm },
    { "FusedBatchNormGrad",
      "T T T T T -> x_backprop:T scale_backprop:T offset_backprop:T reserve_space_3:T "
      "reserve_space_4:T",
      batch_norm_gradient },
    { "FusedBatchNormGradV2",
      "T T float32 U U -> x_backprop:T scale_backprop:U offset_backprop:U reserve_space_3:U "
      "reserve_space_4:U",
      batch_norm_gradient },
    { "FusedBatchNormGradV3",
      "T T float32 U U U -> x_backprop:T scale_backprop:U offset_backprop:U reserve_space_4:U "
      "reserve_space_5:U",
      batch_norm_gradient },

    { "SoftmaxCrossEntropyWithLogits", "T T -> loss:T backprop:T", cross_entropy },
    { "SparseSoftmaxCrossEntropyWithLogits", "T Tlabels -> loss:T backprop:T",
      sparse_cross_entropy },
    { 0 },
};
