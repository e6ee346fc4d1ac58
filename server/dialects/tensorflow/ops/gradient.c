/* The gradients of elementwise functions and of ops that copy elements, and the shape arithmetic
 * that other gradients rest on. Those of layers stand beside the layers themselves. */
#include "kernels/array/operands.h"
#include "kernels/math/elementwise.h"
#include "kernels/scatter/scatter.h"
#include "server/compile/compose/activations.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/guards.h"

static grun_status give_vector(grun_infer *op, grun_dtype dtype, const int64_t *items, int count,
                               grun_error *err)
{
    void *data = GRUN_ARENA_NEW(op->arena, int64_t, GRUN_MAX_RANK);
    if (!data)
        return grun_no_memory(err, "a shape");
    op->out[0] = (grun_fact){ dtype, GRUN_SHAPE(count), data };
    for (int i = 0; i < count; i++) {
        if (items[i] < 0)
            op->out[0].unknown |= 1U << i;
        else
            grun_element_set(dtype, data, (size_t)i, (double)items[i]);
    }
    return GRUN_OK;
}

/* (shape, other shape) -> the axes of their broadcast at which the first has a 1 or nothing.
 * TensorFlow lists none if the shapes are equal. */
static grun_status infer_stretched_axes(grun_infer *op, grun_error *err)
{
    grun_shape own, other, both;
    GRUN_TRY(grun_read_shape(&op->in[0], &own, NULL, err));
    GRUN_TRY(grun_read_shape(&op->in[1], &other, NULL, err));
    GRUN_TRY(grun_shape_broadcast(&own, &other, &both, err));
    op->out[0] = grun_fact_of(op->in[0].dtype, GRUN_SHAPE(GRUN_UNKNOWN_DIM));
    if (!grun_shape_known(&own) || both.rank < 0)
        return GRUN_OK;

    int64_t axes[GRUN_MAX_RANK];
    int count = 0, missing = both.rank - own.rank;
    for (int i = 0; i < both.rank && !grun_shape_equal(&own, &other); i++)
        if (i < missing || own.dims[i - missing] == 1)
            axes[count++] = i;
    if (count && grun_shape_compatible(&own, &other)) /* they may yet prove equal */
        return GRUN_OK;
    return give_vector(op, op->in[0].dtype, axes, count, err);
}

static const grun_op grun_op_stretched_axes = {
    .name = "StretchedAxes",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .traits = GRUN_OP_SHAPE_ONLY,
    .value_inputs = GRUN_INPUT(0) | GRUN_INPUT(1),
    .infer = infer_stretched_axes,
};

static grun_value *broadcast_axes(grun_tf_call *op)
{
    op->out[1] = GRUN_EMIT(op->ir, stretched_axes, op->in[1], op->in[0]);
    return GRUN_EMIT(op->ir, stretched_axes, op->in[0], op->in[1]);
}

/* (axis, shape of a part, shape of the first part) -> how far the part reaches along each axis of a
 * concatenation, which is 0 for all but that one. */
static grun_status infer_concat_step(grun_infer *op, grun_error *err)
{
    grun_shape part, first;
    int axis;
    GRUN_TRY(grun_fact_expect_rank(&op->in[0], "the axis", 0, err));
    GRUN_TRY(grun_read_shape(&op->in[1], &part, NULL, err));
    GRUN_TRY(grun_read_shape(&op->in[2], &first, NULL, err));
    GRUN_TRY(grun_fact_axis(&op->in[0], part.rank, &axis, err));
    op->out[0] = grun_fact_of(op->in[1].dtype, GRUN_SHAPE(part.rank));
    if (axis < 0)
        return GRUN_OK;

    grun_shape across = part;
    across.dims[axis] = GRUN_UNKNOWN_DIM;
    if (!grun_shape_compatible(&across, &first))
        return grun_invalid(err, "shapes %s and %s cannot be joined along axis %d",
                            grun_shape_text(&first).text, grun_shape_text(&part).text, axis);
    int64_t step[GRUN_MAX_RANK] = { 0 };
    step[axis] = part.dims[axis];
    return give_vector(op, op->in[1].dtype, step, part.rank, err);
}

static const grun_op grun_op_concat_step = {
    .name = "ConcatStep",
    .min_inputs = 3,
    .max_inputs = 3,
    .outputs = 1,
    .traits = GRUN_OP_SHAPE_ONLY,
    .value_inputs = GRUN_INPUT(0) | GRUN_INPUT(1) | GRUN_INPUT(2),
    .infer = infer_concat_step,
};

/* Each offset is worked back from its part's end, so that the last part is checked too. */
static grun_value *concat_offsets(grun_tf_call *op)
{
    if (op->inputs < 3)
        return grun_tf_invalid(op, "takes at least 2 shapes");
    grun_value *end = grun_ir_like(op->ir, op->in[1], 0);
    for (int i = 1; i < op->inputs; i++) {
        grun_value *step = GRUN_EMIT(op->ir, concat_step, op->in[0], op->in[i], op->in[1]);
        end = GRUN_EMIT(op->ir, add, end, step);
        op->out[i - 1] = GRUN_EMIT(op->ir, sub, end, step);
    }
    return op->out[0];
}

/* Adds each element of `gradient` to the one that its place names, in zeros of a shape. */
static grun_value *add_at(grun_tf_call *op, grun_value *shape, grun_value *places,
                          grun_value *gradient)
{
    grun_ir *ir = op->ir;
    gradient = grun_ir_widen(ir, gradient);
    grun_value *sums = GRUN_EMIT(ir, broadcast, grun_ir_like(ir, gradient, 0), shape);
    sums = grun_ir_flat(ir, sums);
    sums = GRUN_EMIT_WITH(ir, scatter_combine, &(grun_scatter_attrs){ GRUN_COMBINE_ADD }, sums,
                          places, gradient);
    return grun_tf_narrow(op, GRUN_EMIT(ir, reshape, sums, shape));
}

/* 0, 1, 2... in a shape. */
static grun_value *numbered(grun_ir *ir, grun_value *shape)
{
    grun_value *numbers = grun_ir_count_to(ir, grun_ir_product(ir, shape));
    return GRUN_EMIT(ir, reshape, numbers, shape);
}

/* Padding the elements' numbers shows where each came from. */
static grun_value *mirror_pad(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    bool symmetric = grun_tf_choice(op, grun_tf_required(op, "mode"), "REFLECT SYMMETRIC") == 1;
    grun_pad_attrs attrs = { symmetric ? GRUN_PAD_SYMMETRIC : GRUN_PAD_REFLECT };
    grun_value *shape = grun_ir_dims(ir, GRUN_EMIT(ir, crop, op->in[0], op->in[1]));
    grun_value *places = GRUN_EMIT_WITH(ir, pad, &attrs, numbered(ir, shape), op->in[1]);
    return add_at(op, shape, places, op->in[0]);
}

/* (image, gradient, the places of the maxima) */
static grun_value *max_pool_by_places(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *shape = grun_ir_dims(ir, grun_ir_ranked(ir, op->in[0], "the input", 4));
    grun_value *places = grun_tf_matching(op, op->in[2], "the argmax", op->in[1], 0);
    places = grun_ir_cast(ir, places, GRUN_I64);
    if (!grun_tf_bool(op, "include_batch_in_index", false)) {
        grun_value *batch = GRUN_EMIT(ir, slice, shape, GRUN_INTS(ir, 0), GRUN_INTS(ir, 1));
        grun_value *image = GRUN_EMIT(ir, slice, shape, GRUN_INTS(ir, 1), GRUN_INTS(ir, 3));
        grun_value *images =
            GRUN_EMIT(ir, expand_dims, numbered(ir, batch), GRUN_INTS(ir, 1, 2, 3));
        places = GRUN_EMIT(ir, add, places, GRUN_EMIT(ir, mul, images, grun_ir_product(ir, image)));
    }
    return add_at(op, shape, places, op->in[1]);
}

/* The gradient of a function's result, and `at`: the function's argument or its result. */
typedef struct chain {
    grun_tf_call *op;
    grun_ir *ir;
    grun_value *gradient, *at;
} chain;

/* A row's variant is the input that holds the gradient. */
static chain chain_of(grun_tf_call *op)
{
    grun_value *at = op->in[!op->row->variant];
    grun_value *gradient = grun_tf_matching(op, op->in[op->row->variant], "the gradient", at, 0);
    return (chain){ op, op->ir, grun_ir_widen(op->ir, gradient), grun_ir_widen(op->ir, at) };
}

static grun_value *number(const chain *c, double value)
{
    return grun_ir_like(c->ir, c->at, value);
}

static grun_value *times(const chain *c, grun_value *slope)
{
    return grun_tf_narrow(c->op, GRUN_EMIT(c->ir, mul, c->gradient, slope));
}

static grun_value *over(const chain *c, grun_value *divisor)
{
    return grun_tf_narrow(c->op, GRUN_EMIT(c->ir, div, c->gradient, divisor));
}

/* The slope is `above` for a positive number, and otherwise `below`. */
static grun_value *by_sign(const chain *c, grun_value *above, grun_value *below)
{
    grun_value *positive = GRUN_EMIT(c->ir, less, number(c, 0), c->at);
    return times(c, GRUN_EMIT(c->ir, select, positive, above, below));
}

static grun_value *relu(grun_tf_call *op)
{
    chain c = chain_of(op);
    return by_sign(&c, number(&c, 1), number(&c, 0));
}

static grun_value *relu6(grun_tf_call *op)
{
    chain c = chain_of(op);
    grun_value *rising = GRUN_EMIT(c.ir, less, c.at, number(&c, 6));
    return by_sign(&c, grun_ir_cast(c.ir, rising, c.at->fact.dtype), number(&c, 0));
}

static grun_value *leaky_relu(grun_tf_call *op)
{
    chain c = chain_of(op);
    return by_sign(&c, number(&c, 1), number(&c, grun_tf_float(op, "alpha", 0.2F)));
}

/* For a function that is scale * x, or scale * alpha * (e^x - 1) below zero. */
static grun_value *exponential_unit(grun_tf_call *op, double scale, double alpha)
{
    chain c = chain_of(op);
    grun_value *negative = GRUN_EMIT(c.ir, less, c.at, number(&c, 0));
    grun_value *below = GRUN_EMIT(c.ir, add, c.at, number(&c, scale * alpha));
    return times(&c, GRUN_EMIT(c.ir, select, negative, below, number(&c, scale)));
}

static grun_value *elu(grun_tf_call *op)
{
    return exponential_unit(op, 1, 1);
}

static grun_value *selu(grun_tf_call *op)
{
    return exponential_unit(op, GRUN_SELU_SCALE, GRUN_SELU_ALPHA);
}

static grun_value *softplus(grun_tf_call *op)
{
    chain c = chain_of(op);
    return times(&c, GRUN_EMIT(c.ir, sigmoid, c.at));
}

static grun_value *softsign(grun_tf_call *op)
{
    chain c = chain_of(op);
    grun_value *root = GRUN_EMIT(c.ir, add, GRUN_EMIT(c.ir, abs, c.at), number(&c, 1));
    return over(&c, GRUN_EMIT(c.ir, mul, root, root));
}

static grun_value *hyperbolic_tangent(grun_tf_call *op)
{
    chain c = chain_of(op);
    return times(&c, GRUN_EMIT(c.ir, sub, number(&c, 1), GRUN_EMIT(c.ir, mul, c.at, c.at)));
}

static grun_value *sigmoid(grun_tf_call *op)
{
    chain c = chain_of(op);
    return times(&c, GRUN_EMIT(c.ir, mul, c.at, GRUN_EMIT(c.ir, sub, number(&c, 1), c.at)));
}

static grun_value *square_root(grun_tf_call *op)
{
    chain c = chain_of(op);
    return over(&c, GRUN_EMIT(c.ir, add, c.at, c.at));
}

/* The gradient is multiplied in first, since a power of the result alone could overflow. */
static grun_value *negative_power(grun_tf_call *op, double exponent, int factors)
{
    chain c = chain_of(op);
    for (int i = 0; i < factors; i++)
        c.gradient = GRUN_EMIT(c.ir, mul, c.gradient, c.at);
    return times(&c, number(&c, exponent));
}

static grun_value *reciprocal_root(grun_tf_call *op)
{
    return negative_power(op, -0.5, 3);
}

static grun_value *reciprocal(grun_tf_call *op)
{
    return negative_power(op, -1, 2);
}

const grun_tf_op grun_tf_gradient_ops[] = {
    { "BroadcastGradientArgs", "T T -> r0:T r1:T", broadcast_axes },
    { "ConcatOffset", "int32 N*shape_type -> N*shape_type", concat_offsets },
    { "MirrorPadGrad", "T Tpaddings -> T", mirror_pad },
    { "MaxPoolGradWithArgmax", "T T Targmax -> T", max_pool_by_places },

    { "ReluGrad", "T T -> T", relu },
    { "Relu6Grad", "T T -> T", relu6 },
    { "LeakyReluGrad", "T T -> T", leaky_relu },
    { "EluGrad", "T T -> T", elu },
    { "SeluGrad", "T T -> T", selu },
    { "SoftplusGrad", "T T -> T", softplus },
    { "SoftsignGrad", "T T -> T", softsign },

    { "TanhGrad", "T T -> T", hyperbolic_tangent, .variant = 1 },
    { "SigmoidGrad", "T T -> T", sigmoid, .variant = 1 },
    { "SqrtGrad", "T T -> T", square_root, .variant = 1 },
    { "RsqrtGrad", "T T -> T", reciprocal_root, .variant = 1 },
    { "ReciprocalGrad", "T T -> T", reciprocal, .variant = 1 },
    { "InvGrad", "T T -> T", reciprocal, .variant = 1 },
    { 0 },
};
