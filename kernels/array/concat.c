/* Joining tensors along an axis, and splitting them again. */
#include "kernels/array/copy.h"
#include "kernels/array/operands.h"
#include "kernels/array/room.h"

static grun_status infer_concat(grun_infer *op, grun_error *err)
{
    grun_dtype dtype = op->in[1].dtype;
    int rank = GRUN_UNKNOWN_RANK, axis;
    for (int i = 1; i < op->inputs; i++) {
        GRUN_TRY(grun_fact_expect_dtype(&op->in[i], "every part", dtype, err));
        if (rank < 0)
            rank = op->in[i].shape.rank;
        GRUN_TRY(grun_fact_expect_rank(&op->in[i], "every part", rank, err));
    }
    GRUN_TRY(grun_fact_axis(&op->in[0], rank, &axis, err));
    op->out[0] = grun_fact_of(dtype, grun_shape_unknown(rank));
    if (axis < 0)
        return GRUN_OK;

    int64_t total = 0;
    bool known = true;
    for (int i = 1; i < op->inputs; i++) {
        grun_shape across = op->in[i].shape.rank < 0 ? grun_shape_unknown(rank) : op->in[i].shape;
        known &= across.dims[axis] >= 0;
        total += GRUN_MAX(across.dims[axis], 0);
        if (total > GRUN_MAX_ELEMENTS)
            return grun_invalid(err, "the result overflows the limit of 2^48 elements");
        across.dims[axis] = GRUN_UNKNOWN_DIM;
        if (!grun_shape_merge(&op->out[0].shape, &across))
            return grun_invalid(err, "part %d has shape %s, which does not match %s", i - 1,
                                grun_shape_text(&op->in[i].shape).text,
                                grun_shape_text(&op->out[0].shape).text);
    }
    op->out[0].shape.dims[axis] = known ? total : GRUN_UNKNOWN_DIM;
    return GRUN_OK;
}

static grun_status prepare_concat(grun_prepare *op, grun_error *err)
{
    int axis;
    GRUN_TRY(grun_fact_axis(&op->in[0], op->out[0].shape.rank, &axis, err));
    int64_t start = 0;
    grun_shape whole = grun_room_shape(op->out);
    for (int i = 1; i < op->inputs; i++) {
        grun_shape part = grun_room_shape(&op->in[i]);
        grun_region to = grun_region_out(0, &whole), from = grun_region_in(i, &part);
        memcpy(from.dims, op->in[i].shape.dims, (size_t)from.rank * sizeof *from.dims);
        grun_region_narrow(&to, axis, start, from.dims[axis], 1);
        GRUN_TRY(grun_prepare_copy(op, &to, &from, err));
        start += from.dims[axis];
    }
    return GRUN_OK;
}

const grun_op grun_op_concat = {
    .name = "Concat",
    .min_inputs = 2,
    .max_inputs = GRUN_ANY_COUNT,
    .outputs = 1,
    .traits = GRUN_OP_MOVES,
    .value_inputs = GRUN_INPUT(0),
    .infer = infer_concat,
    .prepare = prepare_concat,
};

static grun_status split_equally(grun_infer *op, int axis, int64_t size, grun_error *err)
{
    int64_t each = (size + op->outputs - 1) / op->outputs, last = size - each * (op->outputs - 1);
    if (size >= 0 && (op->op == &grun_op_split_unevenly ? last < 0 : last != each))
        return grun_invalid(err, "cannot split dimension %d of %s into %d equal parts", axis,
                            grun_shape_text(&op->in[0].shape).text, op->outputs);
    for (int i = 0; i < op->outputs; i++)
        op->out[i].shape.dims[axis] = size < 0              ? GRUN_UNKNOWN_DIM
                                      : i < op->outputs - 1 ? each
                                                            : last;
    return GRUN_OK;
}

/* There may be more sizes than a grun_ints holds. */
static grun_status split_by_sizes(grun_infer *op, int axis, int64_t size, grun_error *err)
{
    const grun_fact *sizes = &op->in[2];
    int64_t left = size < 0 ? GRUN_MAX_ELEMENTS : size;
    int wildcard = -1;
    bool known = size >= 0;
    for (int i = 0; i < op->outputs && left >= 0; i++) {
        int64_t *dim = &op->out[i].shape.dims[axis];
        *dim = GRUN_UNKNOWN_DIM;
        if (!sizes->data || (i < GRUN_MAX_PARTIAL && sizes->unknown >> i & 1)) {
            known = false;
            continue;
        }
        *dim = grun_element_int(sizes->dtype, sizes->data, (size_t)i);
        if (*dim >= 0)
            left -= *dim;
        else if (*dim == -1 && wildcard < 0)
            wildcard = i;
        else
            return grun_invalid(err, "size %d is %" PRId64 "; one size may be -1, and none less", i,
                                *dim);
    }
    if (left < 0 || (known && wildcard < 0 && left > 0))
        return grun_invalid(err, "the sizes do not add up to dimension %d of %s", axis,
                            grun_shape_text(&op->in[0].shape).text);
    if (known && wildcard >= 0)
        op->out[wildcard].shape.dims[axis] = left;
    return GRUN_OK;
}

static grun_status infer_split(grun_infer *op, grun_error *err)
{
    const grun_shape *shape = &op->in[0].shape;
    bool sized = op->inputs == 3;
    if (op->outputs < 1)
        return grun_invalid(err, "there must be at least one part");
    if (sized) {
        GRUN_TRY(grun_fact_expect_integers(&op->in[2], "the sizes", err));
        GRUN_TRY(grun_expect_shape(&op->in[2], "the sizes", &GRUN_SHAPE(op->outputs), err));
    }
    int axis;
    GRUN_TRY(grun_fact_axis(&op->in[1], shape->rank, &axis, err));
    for (int i = 0; i < op->outputs; i++)
        op->out[i] =
            grun_fact_of(op->in[0].dtype, axis < 0 ? grun_shape_unknown(shape->rank) : *shape);
    if (axis < 0)
        return GRUN_OK;
    return (sized ? split_by_sizes : split_equally)(op, axis, shape->dims[axis], err);
}

static grun_status prepare_split(grun_prepare *op, grun_error *err)
{
    int axis;
    GRUN_TRY(grun_fact_axis(&op->in[1], op->in[0].shape.rank, &axis, err));
    int64_t start = 0;
    for (int i = 0; i < op->outputs; i++) {
        grun_region from = grun_region_in(0, &op->in[0].shape);
        grun_region_narrow(&from, axis, start, op->out[i].shape.dims[axis], 1);
        GRUN_TRY(grun_prepare_collect(op, i, &from, err));
        start += from.dims[axis];
    }
    return GRUN_OK;
}

const grun_op grun_op_split = {
    .name = "Split",
    .min_inputs = 2,
    .max_inputs = 3,
    .outputs = GRUN_ANY_COUNT,
    .traits = GRUN_OP_MOVES,
    .value_inputs = GRUN_INPUT(1) | GRUN_INPUT(2),
    .infer = infer_split,
    .prepare = prepare_split,
};

const grun_op grun_op_split_unevenly = {
    .name = "SplitUnevenly",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = GRUN_ANY_COUNT,
    .traits = GRUN_OP_MOVES,
    .value_inputs = GRUN_INPUT(1),
    .infer = infer_split,
    .prepare = prepare_split,
};
