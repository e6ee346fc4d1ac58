/* Ops that read or change shapes, that cut and join tensors, and that make or repeat them. */
#include "server/compile/compose/compose.h"
#include "server/dialects/onnx/lower.h"

static grun_value *shape(grun_onnx_call *op)
{
    int64_t start = grun_onnx_int(op, "start", 0), end = grun_onnx_int(op, "end", INT64_MAX);
    if (start == 0 && end == INT64_MAX)
        return grun_ir_dims(op->ir, op->in[0]);
    return grun_ir_dims_between(op->ir, op->in[0], start, end);
}

static grun_value *size(grun_onnx_call *op)
{
    return grun_ir_length(op->ir, grun_ir_flat(op->ir, op->in[0]), GRUN_I64);
}

static bool may_hold_zero(const grun_value *list)
{
    grun_ints ints;
    grun_error ignored;
    if (grun_fact_ints(&list->fact, "", &ints, &ignored) != GRUN_OK || ints.unknown)
        return true;
    for (int i = 0; i < ints.count; i++)
        if (ints.items[i] == 0)
            return true;
    return false;
}

static grun_value *reshape(grun_onnx_call *op)
{
    if (!grun_onnx_int(op, "allowzero", 0) && may_hold_zero(op->in[1]))
        return GRUN_EMIT(op->ir, reshape_keeping, op->in[0], op->in[1]);
    return GRUN_EMIT(op->ir, reshape, op->in[0], op->in[1]);
}

static grun_value *flatten(grun_onnx_call *op)
{
    return GRUN_EMIT(op->ir, flatten, op->in[0], grun_ir_int(op->ir, grun_onnx_int(op, "axis", 1)));
}

static grun_value *squeeze(grun_onnx_call *op)
{
    grun_value *axes = grun_onnx_ints_or_input(op, "axes", 1);
    if (!axes || grun_shape_count(&axes->fact.shape) == 0)
        return GRUN_EMIT(op->ir, squeeze, op->in[0]);
    return GRUN_EMIT(op->ir, squeeze, op->in[0], axes);
}

static grun_value *unsqueeze(grun_onnx_call *op)
{
    grun_value *axes = grun_onnx_ints_or_input(op, "axes", 1);
    if (!axes)
        return grun_onnx_invalid(op, "the axes are missing");
    return GRUN_EMIT(op->ir, expand_dims, op->in[0], axes);
}

static grun_value *transpose(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *order = grun_onnx_ints_or_input(op, "perm", 1);
    if (!order)
        order = GRUN_EMIT(ir, reverse, grun_ir_all_axes(ir, op->in[0]), GRUN_INTS(ir, 0));
    return GRUN_EMIT(ir, transpose, op->in[0], order);
}

static grun_value *concat(grun_onnx_call *op)
{
    int64_t axis = grun_onnx_int(op, grun_onnx_required(op, "axis"), 0);
    return grun_ir_concat(op->ir, axis, op->in, op->inputs);
}

static grun_value *split(grun_onnx_call *op)
{
    grun_value *sizes = grun_onnx_ints_or_input(op, "split", 1);
    if (sizes && grun_shape_count(&sizes->fact.shape) == 0)
        sizes = NULL;
    if (grun_onnx_int(op, "num_outputs", op->outputs) != op->outputs)
        return grun_onnx_invalid(op, "has %d outputs, which is not what \"num_outputs\" says",
                                 op->outputs);
    grun_value *in[] = { op->in[0], grun_ir_int(op->ir, grun_onnx_int(op, "axis", 0)), sizes };
    grun_ir_call call = { !sizes && op->opset >= 18 ? &grun_op_split_unevenly : &grun_op_split,
                          .in = in, .inputs = sizes ? 3 : 2, .outputs = op->outputs };
    grun_ir_add(op->ir, &call, op->out);
    return op->out[0];
}

static grun_value *slice(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *starts = grun_onnx_ints_or_input(op, "starts", 1);
    grun_value *ends = grun_onnx_ints_or_input(op, "ends", 2);
    grun_value *axes = grun_onnx_ints_or_input(op, "axes", 3);
    if (!starts || !ends)
        return grun_onnx_invalid(op, "the %s are missing", starts ? "ends" : "starts");
    if (!axes)
        axes = grun_ir_count_to(ir, grun_ir_length(ir, grun_ir_flat(ir, starts), GRUN_I64));
    if (op->in[4])
        return GRUN_EMIT(ir, slice_axes, op->in[0], starts, ends, axes, op->in[4]);
    return GRUN_EMIT(ir, slice_axes, op->in[0], starts, ends, axes);
}

static grun_value *constant_of_shape(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *value = grun_onnx_tensor(op, "value");
    return GRUN_EMIT(ir, broadcast, value ? grun_ir_only(ir, value) : grun_ir_zero(ir, GRUN_F32),
                     op->in[0]);
}

/* Some exporters give a vector of one element for a scalar. */
static grun_value *scalar_input(grun_onnx_call *op, int input)
{
    return op->in[input]->fact.shape.rank ? grun_ir_only(op->ir, op->in[input]) : op->in[input];
}

static grun_value *range(grun_onnx_call *op)
{
    grun_value *start = scalar_input(op, 0), *limit = scalar_input(op, 1);
    return GRUN_EMIT(op->ir, range_or_empty, start, limit, scalar_input(op, 2));
}

static grun_value *trilu(grun_onnx_call *op)
{
    grun_value *offset = op->in[1] ? scalar_input(op, 1) : grun_ir_int(op->ir, 0);
    if (grun_onnx_int(op, "upper", 1))
        return GRUN_EMIT(op->ir, upper_triangle, op->in[0], offset);
    return GRUN_EMIT(op->ir, lower_triangle, op->in[0], offset);
}

static grun_value *eye_like(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *one = grun_ir_scalar(ir, grun_onnx_dtype(op, "dtype", op->in[0]->fact.dtype), 1);
    grun_value *matrix = GRUN_EMIT(ir, ensure_shape, op->in[0], GRUN_INTS(ir, -1, -1));
    grun_value *ones = GRUN_EMIT(ir, broadcast, one, grun_ir_dims(ir, matrix));
    grun_value *offset = grun_ir_int(ir, grun_onnx_int(op, "k", 0));
    return GRUN_EMIT(ir, lower_triangle, GRUN_EMIT(ir, upper_triangle, ones, offset), offset);
}

const grun_onnx_op grun_onnx_shape_ops[] = {
    { "Shape", 1, 1, "start end", shape },
    { "Size", 1, 1, "", size },

    { "Reshape", 2, 2, "allowzero", reshape },
    { "Flatten", 1, 1, "axis", flatten },
    { "Squeeze", 1, 2, "axes", squeeze },
    { "Unsqueeze", 1, 2, "axes", unsqueeze },
    { "Transpose", 1, 1, "perm", transpose },

    { "Concat", 1, GRUN_ANY_COUNT, "axis", concat },
    { "Split", 1, 2, "axis split num_outputs", split },
    { "Slice", 1, 5, "starts ends axes", slice },
    { "Trilu", 1, 2, "upper", trilu },

    { "Expand", 2, 2, "", grun_onnx_direct, &grun_op_expand },
    { "Tile", 2, 2, "", grun_onnx_direct, &grun_op_tile },
    { "ConstantOfShape", 1, 1, "value", constant_of_shape },
    { "Range", 3, 3, "stash_type", range },
    { "EyeLike", 1, 1, "dtype k", eye_like },
    { 0 },
};
