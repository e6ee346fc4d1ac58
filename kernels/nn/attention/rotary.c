/* An item of work is one head, so that a thread tends to meet the heads that it has just made. */
#include "kernels/nn/attention/rotary.h"

#include "kernels/pool.h"

#define INPUTS 3

enum {
    BATCH,
    HEADS,
    LENGTH,
    SIZE,
    RANK
};

/* The axis of an input that goes with one of the result. */
static int own_axis(const grun_rotary_attrs *attrs, int input, int axis)
{
    bool swaps = attrs->is_swapped && input == 0 && (axis == HEADS || axis == LENGTH);
    return swaps ? HEADS + LENGTH - axis : axis;
}

static grun_status infer(grun_infer *op, grun_error *err)
{
    grun_shape all = { 0 };
    for (int i = 0; i < INPUTS; i++) {
        const grun_shape *shape = &op->in[i].shape;
        GRUN_TRY(grun_fact_expect_dtype(&op->in[i], "each operand", GRUN_F32, err));
        if (shape->rank != RANK || op->in->shape.dims[SIZE] % 2 ||
            shape->dims[SIZE] != op->in[i > 0].shape.dims[SIZE] ||
            (shape->dims[SIZE] != op->in->shape.dims[SIZE] &&
             shape->dims[SIZE] != op->in->shape.dims[SIZE] / 2))
            return grun_invalid(err, "shape %s does not hold heads of the one even size",
                                grun_shape_text(shape).text);
        grun_shape seen = *shape;
        for (int axis = 0; axis < RANK; axis++)
            seen.dims[axis] = shape->dims[own_axis(op->attrs, i, axis)];
        seen.dims[SIZE] = op->in->shape.dims[SIZE];
        GRUN_TRY(grun_shape_broadcast(&all, &seen, &all, err));
    }
    op->out[0] = grun_fact_of(GRUN_F32, all);
    return GRUN_OK;
}

typedef struct params {
    const grun_rotating *code;
    size_t dims[RANK], strides[INPUTS][SIZE], later, grain;
} params;

static void rotate_heads(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const params *p = args->params;
    float *to = (float *)args->out[0] + begin * p->dims[LENGTH] * p->dims[SIZE];
    for (size_t head = begin; head < end; head++) {
        const float *in[INPUTS];
        for (int i = 0; i < INPUTS; i++)
            in[i] = (const float *)args->in[i] + head / p->dims[HEADS] * p->strides[i][BATCH] +
                    head % p->dims[HEADS] * p->strides[i][HEADS];
        for (size_t row = 0; row < p->dims[LENGTH]; row++, to += p->dims[SIZE])
            p->code->row(to, in[0] + row * p->strides[0][LENGTH],
                         in[1] + row * p->strides[1][LENGTH], in[2] + row * p->strides[2][LENGTH],
                         p->dims[SIZE] / 2, p->later);
    }
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const params *p = args->params;
    grun_parallel_for(args->stop, p->dims[BATCH] * p->dims[HEADS], p->grain, rotate_heads,
                      (void *)args);
    return GRUN_OK;
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    p->code = grun_rotating_code();
    for (int axis = 0; axis < RANK; axis++)
        p->dims[axis] = (size_t)op->out->shape.dims[axis];
    for (int i = 0; i < INPUTS; i++) {
        const grun_shape *shape = &op->in[i].shape;
        for (int axis = 0; axis < SIZE; axis++) {
            int own = own_axis(op->attrs, i, axis);
            if (shape->dims[own] > 1)
                p->strides[i][axis] = (size_t)grun_shape_span(shape, own + 1, RANK);
        }
    }
    p->later = (size_t)op->in[1].shape.dims[SIZE] - p->dims[SIZE] / 2;
    p->grain = grun_grain(p->dims[LENGTH] * p->dims[SIZE]);
    op->kernel = kernel;
    return GRUN_OK;
}

const grun_op grun_op_rotary = {
    .name = "Rotary",
    .min_inputs = INPUTS,
    .max_inputs = INPUTS,
    .outputs = 1,
    .infer = infer,
    .prepare = prepare,
};
