/* Ops that take tensors apart or put them together: by bounds, by indices, or by diagonals. */
#include "kernels/math/elementwise.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/scatters.h"

static uint64_t mask(grun_tf_call *op, const char *name)
{
    return (uint64_t)grun_tf_int(op, name, 0);
}

grun_strided_slice_attrs grun_tf_slice_masks(grun_tf_call *op)
{
    return (grun_strided_slice_attrs){
        .no_begin = mask(op, "begin_mask"),
        .no_end = mask(op, "end_mask"),
        .ellipsis = mask(op, "ellipsis_mask"),
        .new_axis = mask(op, "new_axis_mask"),
        .single = mask(op, "shrink_axis_mask"),
    };
}

static grun_value *strided_slice(grun_tf_call *op)
{
    grun_strided_slice_attrs attrs = grun_tf_slice_masks(op);
    return GRUN_EMIT_WITH(op->ir, strided_slice, &attrs, op->in[0], op->in[1], op->in[2],
                          op->in[3]);
}

static grun_value *concat(grun_tf_call *op)
{
    int count = op->inputs - 1;
    return grun_ir_add_after(op->ir, &grun_op_concat, op->in[count], op->in, count);
}

static grun_value *pack(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    int64_t axis = grun_tf_int(op, "axis", 0);
    grun_value **parts = grun_ir_alloc(ir, (size_t)op->inputs, sizeof(grun_value *));
    if (!parts)
        return &ir->dummy;
    for (int i = 0; i < op->inputs; i++)
        parts[i] = GRUN_EMIT(ir, expand_dims, op->in[i], grun_ir_int(ir, axis));
    return op->inputs == 1 ? parts[0] : grun_ir_concat(ir, axis, parts, op->inputs);
}

/* `sizes` may be NULL. */
static grun_value *split_into_outputs(grun_tf_call *op, grun_value *x, grun_value *axis,
                                      grun_value *sizes)
{
    grun_ir_split(op->ir, x, axis, sizes, op->outputs, op->out);
    return op->outputs ? op->out[0] : NULL;
}

static grun_value *split(grun_tf_call *op)
{
    return split_into_outputs(op, op->in[1], op->in[0], NULL);
}

static grun_value *split_by_sizes(grun_tf_call *op)
{
    return split_into_outputs(op, op->in[0], op->in[2], op->in[1]);
}

static grun_value *unpack(grun_tf_call *op)
{
    if (!op->outputs)
        return NULL;
    grun_ir *ir = op->ir;
    grun_value *axis = grun_ir_int(ir, grun_tf_int(op, "axis", 0));
    grun_value *ones = GRUN_EMIT(ir, broadcast, grun_ir_int(ir, 1), GRUN_INTS(ir, op->outputs));
    split_into_outputs(op, op->in[0], axis, ones);
    for (int i = 0; i < op->outputs; i++)
        op->out[i] = GRUN_EMIT(ir, squeeze, op->out[i], axis);
    return op->out[0];
}

/* The input at `index` if this version of the op has it, and otherwise zero. */
static grun_value *filler(grun_tf_call *op, int index)
{
    return index < op->inputs ? op->in[index] : grun_ir_zero(op->ir, op->in[0]->fact.dtype);
}

static grun_value *pad(grun_tf_call *op)
{
    grun_pad_attrs attrs = { GRUN_PAD_CONSTANT };
    return GRUN_EMIT_WITH(op->ir, pad, &attrs, op->in[0], op->in[1], filler(op, 2));
}

static grun_value *mirror_pad(grun_tf_call *op)
{
    bool symmetric = grun_tf_choice(op, grun_tf_required(op, "mode"), "REFLECT SYMMETRIC") == 1;
    grun_pad_attrs attrs = { symmetric ? GRUN_PAD_SYMMETRIC : GRUN_PAD_REFLECT };
    return GRUN_EMIT_WITH(op->ir, pad, &attrs, op->in[0], op->in[1]);
}

/* The integer input at `index` if this version of the op has it. */
static grun_value *input_or(grun_tf_call *op, int index, int64_t absent)
{
    return index < op->inputs ? op->in[index] : grun_ir_int(op->ir, absent);
}

static grun_value *gather(grun_tf_call *op)
{
    grun_gather_attrs attrs = { grun_tf_int(op, "batch_dims", 0) };
    return GRUN_EMIT_WITH(op->ir, gather, &attrs, op->in[0], op->in[1], input_or(op, 2, 0));
}

bool grun_tf_ignores_bad_indices(grun_tf_call *op)
{
    return grun_tf_string(op, "bad_indices_policy").size &&
           grun_tf_choice(op, "bad_indices_policy", "DEFAULT ERROR IGNORE") == 2;
}

static grun_value *gather_nd(grun_tf_call *op)
{
    grun_gather_nd_attrs attrs = { .zero_if_outside = grun_tf_ignores_bad_indices(op) };
    return GRUN_EMIT_WITH(op->ir, gather_nd, &attrs, op->in[0], op->in[1]);
}

static grun_value *reverse_sequence(grun_tf_call *op)
{
    grun_reverse_sequence_attrs attrs = {
        .batch_axis = grun_tf_int(op, "batch_dim", 0),
        .time_axis = grun_tf_int(op, grun_tf_required(op, "seq_dim"), 1),
    };
    return GRUN_EMIT_WITH(op->ir, reverse_sequence, &attrs, op->in[0], op->in[1]);
}

static grun_value *one_hot(grun_tf_call *op)
{
    grun_one_hot_attrs attrs = { grun_tf_int(op, "axis", -1) };
    return GRUN_EMIT_WITH(op->ir, one_hot, &attrs, op->in[0], op->in[1], op->in[2], op->in[3]);
}

/* Only version 3 of these ops has the attribute; the others align everything to the left. */
#define ALIGNED 1

static grun_diagonals_attrs alignment(grun_tf_call *op)
{
    static const grun_diagonals_attrs choices[] = { { 1, 0 }, { 0, 1 }, { 0, 0 }, { 1, 1 } };
    if (op->row->variant != ALIGNED)
        return (grun_diagonals_attrs){ 0 };
    return choices[grun_tf_choice(op, "align", "RIGHT_LEFT LEFT_RIGHT LEFT_LEFT RIGHT_RIGHT")];
}

static grun_value *diagonals_of(grun_tf_call *op, grun_value *matrices)
{
    grun_diagonals_attrs attrs = alignment(op);
    return GRUN_EMIT_WITH(op->ir, get_diagonals, &attrs, matrices, input_or(op, 1, 0),
                          filler(op, 2));
}

static grun_value *matrices_of(grun_tf_call *op, grun_value *diagonals)
{
    grun_diagonals_attrs attrs = alignment(op);
    return GRUN_EMIT_WITH(op->ir, from_diagonals, &attrs, diagonals, input_or(op, 1, 0),
                          input_or(op, 2, -1), input_or(op, 3, -1), filler(op, 4));
}

static grun_value *matrix_diag_part(grun_tf_call *op)
{
    return diagonals_of(op, op->in[0]);
}

static grun_value *matrix_diag(grun_tf_call *op)
{
    return matrices_of(op, op->in[0]);
}

static grun_value *matrix_set_diag(grun_tf_call *op)
{
    grun_diagonals_attrs attrs = alignment(op);
    return GRUN_EMIT_WITH(op->ir, set_diagonals, &attrs, op->in[0], op->in[1], input_or(op, 2, 0));
}

/* [dims...] -> [dims..., dims...] */
static grun_value *diag(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *dims = grun_ir_dims(ir, op->in[0]);
    grun_value *matrix = matrices_of(op, grun_ir_flat(ir, op->in[0]));
    return GRUN_EMIT(ir, reshape, matrix, GRUN_JOIN(ir, dims, dims));
}

/* [dims..., dims...] -> [dims...] */
static grun_value *diag_part(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = op->in[0], *all = grun_ir_dims(ir, x), *rest = GRUN_INTS(ir, -1);
    grun_value *half = GRUN_EMIT(ir, div, grun_ir_dims(ir, all), grun_ir_int(ir, 2));
    grun_value *dims = GRUN_EMIT(ir, slice, all, GRUN_INTS(ir, 0), half);
    x = GRUN_EMIT(ir, ensure_shape, x, GRUN_JOIN(ir, dims, dims));

    grun_value *rows = GRUN_EMIT(ir, reshape, x, GRUN_JOIN(ir, dims, rest));
    grun_value *side = GRUN_EMIT(ir, slice, grun_ir_dims(ir, rows), half, rest);
    grun_value *matrix = GRUN_EMIT(ir, reshape, x, GRUN_JOIN(ir, rest, side));
    return GRUN_EMIT(ir, reshape, diagonals_of(op, matrix), dims);
}

const grun_tf_op grun_tf_slice_ops[] = {
    { "Slice", "T Index Index -> T", grun_tf_direct, &grun_op_slice },
    { "StridedSlice", "T Index Index Index -> T", strided_slice },
    { "Concat", "int32 N*T -> T", grun_tf_direct, &grun_op_concat },
    { "ConcatV2", "N*T Tidx -> T", concat },
    { "Pack", "N*T -> T", pack },
    { "Split", "int32 T -> num_split*T", split },
    { "SplitV", "T Tlen int32 -> num_split*T", split_by_sizes },
    { "Unpack", "T -> num*T", unpack },
    { "Pad", "T Tpaddings -> T", pad },
    { "PadV2", "T Tpaddings T -> T", pad },
    { "MirrorPad", "T Tpaddings -> T", mirror_pad },

    { "Gather", "Tparams Tindices -> Tparams", gather },
    { "GatherV2", "Tparams Tindices Taxis -> Tparams", gather },
    { "GatherNd", "Tparams Tindices -> Tparams", gather_nd },
    { "ReverseSequence", "T Tlen -> T", reverse_sequence },
    { "OneHot", "TI int32 T T -> T", one_hot },
    { "Where", "T -> int64", grun_tf_direct, &grun_op_non_zero },

    { "MatrixBandPart", "T Tindex Tindex -> T", grun_tf_direct, &grun_op_band_part },
    { "Diag", "T -> T", diag },
    { "DiagPart", "T -> T", diag_part },
    { "MatrixDiag", "T -> T", matrix_diag },
    { "MatrixDiagV2", "T int32 int32 int32 T -> T", matrix_diag },
    { "MatrixDiagV3", "T int32 int32 int32 T -> T", matrix_diag, .variant = ALIGNED },
    { "MatrixDiagPart", "T -> T", matrix_diag_part },
    { "MatrixDiagPartV2", "T int32 T -> T", matrix_diag_part },
    { "MatrixDiagPartV3", "T int32 T -> T", matrix_diag_part, .variant = ALIGNED },
    { "MatrixSetDiag", "T T -> T", matrix_set_diag },
    { "MatrixSetDiagV2", "T T int32 -> T", matrix_set_diag },
    { "MatrixSetDiagV3", "T T int32 -> T", matrix_set_diag, .variant = ALIGNED },
    { 0 },
};
