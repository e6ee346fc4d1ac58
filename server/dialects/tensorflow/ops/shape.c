/* Ops that read or change shapes, and ops that make or reorder a whole tensor. */
#include "kernels/math/elementwise.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/variants.h"

static grun_value *shapes(grun_tf_call *op)
{
    if (op->outputs != op->inputs)
        return grun_tf_invalid(op, "has %d inputs but %d outputs", op->inputs, op->outputs);
    grun_shape_attrs attrs = { grun_tf_dtype(op, "out_type", GRUN_I32) };
    for (int i = 0; i < op->inputs; i++)
        op->out[i] = GRUN_EMIT_WITH(op->ir, shape, &attrs, op->in[i]);
    return op->out[0];
}

static grun_value *size(grun_tf_call *op)
{
    return grun_ir_length(op->ir, grun_ir_flat(op->ir, op->in[0]),
                          grun_tf_dtype(op, "out_type", GRUN_I32));
}

static grun_value *rank(grun_tf_call *op)
{
    return grun_ir_length(op->ir, grun_ir_dims(op->ir, op->in[0]), GRUN_I32);
}

/* TensorFlow takes a scalar for a shape of one dimension. */
static grun_value *as_shape(grun_ir *ir, grun_value *dims)
{
    return dims->fact.shape.rank == 0 ? grun_ir_flat(ir, dims) : dims;
}

static grun_value *reshape(grun_tf_call *op)
{
    return GRUN_EMIT(op->ir, reshape, op->in[0], as_shape(op->ir, op->in[1]));
}

static grun_value *expand_dims(grun_tf_call *op)
{
    return GRUN_EMIT(op->ir, expand_dims, op->in[0], grun_ir_only(op->ir, op->in[1]));
}

static grun_value *squeeze(grun_tf_call *op)
{
    grun_tf_list axes = grun_tf_ints(op, "squeeze_dims");
    if (!axes.count)
        return GRUN_EMIT(op->ir, squeeze, op->in[0]);
    if (axes.count > GRUN_MAX_PARTIAL)
        return grun_tf_invalid(op, "attribute \"squeeze_dims\" has too many axes");
    return GRUN_EMIT(op->ir, squeeze, op->in[0], grun_ir_ints(op->ir, axes.items, (int)axes.count));
}

static grun_value *ensure_shape(grun_tf_call *op)
{
    grun_shape shape = grun_tf_shape(op, grun_tf_required(op, "shape"));
    if (shape.rank == GRUN_UNKNOWN_RANK)
        return op->in[0];
    return GRUN_EMIT(op->ir, ensure_shape, op->in[0], grun_ir_ints(op->ir, shape.dims, shape.rank));
}

static grun_value *bitcast(grun_tf_call *op)
{
    grun_bitcast_attrs attrs = { grun_tf_dtype(op, grun_tf_required(op, "type"), GRUN_F32) };
    return GRUN_EMIT_WITH(op->ir, bitcast, &attrs, op->in[0]);
}

static grun_value *fill(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    return GRUN_EMIT(ir, broadcast, grun_ir_only(ir, op->in[1]), as_shape(ir, op->in[0]));
}

static grun_value *zeros_like(grun_tf_call *op)
{
    if (op->in[0]->fact.dtype == GRUN_VARIANT)
        return grun_tf_zero_variant(op);
    grun_value *zero = grun_ir_zero(op->ir, op->in[0]->fact.dtype);
    return GRUN_EMIT(op->ir, broadcast, zero, grun_ir_dims(op->ir, op->in[0]));
}

static grun_value *ones_like(grun_tf_call *op)
{
    grun_value *one = grun_ir_like(op->ir, op->in[0], 1);
    return GRUN_EMIT(op->ir, broadcast, one, grun_ir_dims(op->ir, op->in[0]));
}

static grun_value *range(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *start = grun_ir_only(ir, op->in[0]), *limit = grun_ir_only(ir, op->in[1]);
    return GRUN_EMIT(ir, range, start, limit, grun_ir_only(ir, op->in[2]));
}

/* Both ends are exact, whatever the steps add up to. */
static grun_value *lin_space(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *start = grun_ir_ranked(ir, op->in[0], "the start", 0);
    grun_value *stop = grun_ir_ranked(ir, op->in[1], "the stop", 0);
    grun_value *count = grun_ir_ranked(ir, op->in[2], "the count", 0);
    grun_dtype dtype = start->fact.dtype;

    grun_value *one = grun_ir_like(ir, count, 1), *last = GRUN_EMIT(ir, sub, count, one);
    grun_value *step =
        GRUN_EMIT(ir, div, GRUN_EMIT(ir, sub, stop, start), grun_ir_cast(ir, last, dtype));
    grun_value *places = GRUN_EMIT(ir, range, one, count, one);
    grun_value *rest =
        GRUN_EMIT(ir, add, start, GRUN_EMIT(ir, mul, step, grun_ir_cast(ir, places, dtype)));
    rest = GRUN_EMIT(ir, select, GRUN_EMIT(ir, equal, places, last), stop, rest);
    return GRUN_JOIN(ir, grun_ir_flat(ir, start), rest);
}

static grun_value *block_sizes(grun_tf_call *op)
{
    int64_t side = grun_tf_int(op, grun_tf_required(op, "block_size"), 2);
    return GRUN_INTS(op->ir, side, side);
}

static grun_value *between_space_and_depth(grun_tf_call *op)
{
    grun_depth_attrs attrs = { grun_tf_choice(op, "data_format", "NHWC NCHW") == 1 };
    grun_value *x = grun_ir_ranked(op->ir, op->in[0], "the input", 4);
    return GRUN_EMIT_OP(op->ir, op->row->core, &attrs, sizeof attrs, x, block_sizes(op));
}

/* The older ops take a square block as an attribute. */
static grun_value *block_of(grun_tf_call *op)
{
    return op->inputs == 3 ? grun_ir_ranked(op->ir, op->in[1], "the block shape", 1)
                           : block_sizes(op);
}

/* Extends the last input, the margins of the blocked dimensions, with zeros for the others. */
static grun_value *all_margins(grun_tf_call *op, grun_value *block)
{
    grun_ir *ir = op->ir;
    grun_value *given = grun_ir_ranked(ir, op->in[op->inputs - 1], "the amounts", 2);
    grun_value *one = grun_ir_int(ir, 1), *zero = grun_ir_int(ir, 0);
    grun_value *later = GRUN_EMIT(ir, sub, grun_ir_dims(ir, grun_ir_dims(ir, op->in[0])),
                                  GRUN_EMIT(ir, add, grun_ir_dims(ir, block), one));
    grun_value *rows = GRUN_EMIT(ir, concat, zero, GRUN_INTS(ir, 1),
                                 GRUN_EMIT(ir, max, later, zero), GRUN_INTS(ir, 0, 0));
    return GRUN_EMIT_WITH(ir, pad, &(grun_pad_attrs){ GRUN_PAD_CONSTANT }, given,
                          GRUN_EMIT(ir, reshape, rows, GRUN_INTS(ir, 2, 2)),
                          grun_ir_zero(ir, given->fact.dtype));
}

static grun_value *space_to_batch(grun_tf_call *op)
{
    grun_value *x = op->in[0], *block = block_of(op);
    x = GRUN_EMIT_WITH(op->ir, pad, &(grun_pad_attrs){ GRUN_PAD_CONSTANT }, x,
                       all_margins(op, block), grun_ir_zero(op->ir, x->fact.dtype));
    return GRUN_EMIT(op->ir, space_to_batch, x, block);
}

static grun_value *batch_to_space(grun_tf_call *op)
{
    grun_value *block = block_of(op);
    grun_value *whole = GRUN_EMIT(op->ir, batch_to_space, op->in[0], block);
    return GRUN_EMIT(op->ir, crop, whole, all_margins(op, block));
}

const grun_tf_op grun_tf_shape_ops[] = {
    { "Shape", "T -> out_type=int32", shapes },
    { "ShapeN", "N*T -> N*out_type=int32", shapes },
    { "Size", "T -> out_type=int32", size },
    { "Rank", "T -> int32", rank },
    { "BroadcastArgs", "T T -> T=int32", grun_tf_direct, &grun_op_broadcast_shapes },

    { "Reshape", "T Tshape -> T", reshape },
    { "ExpandDims", "T Tdim -> T", expand_dims },
    { "Squeeze", "T -> T", squeeze },
    { "EnsureShape", "T -> T", ensure_shape },
    { "Bitcast", "T -> type", bitcast },

    { "Fill", "index_type T -> T", fill },
    { "ZerosLike", "T -> T", zeros_like },
    { "OnesLike", "T -> T", ones_like },
    { "Range", "Tidx Tidx Tidx -> Tidx=int32", range },
    { "LinSpace", "T T Tidx -> T", lin_space },
    { "BroadcastTo", "T Tidx -> T", grun_tf_direct, &grun_op_broadcast },
    { "Tile", "T Tmultiples -> T", grun_tf_direct, &grun_op_tile },

    { "Transpose", "T Tperm -> T", grun_tf_direct, &grun_op_transpose },
    { "ConjugateTranspose", "T Tperm -> T", grun_tf_direct, &grun_op_transpose },
    { "InvertPermutation", "T -> T=int32", grun_tf_direct, &grun_op_invert_permutation },
    { "ReverseV2", "T Tidx -> T", grun_tf_direct, &grun_op_reverse },
    { "Roll", "T Tshift Taxis -> T", grun_tf_direct, &grun_op_roll },
    { "SpaceToDepth", "T -> T", between_space_and_depth, &grun_op_space_to_depth },
    { "DepthToSpace", "T -> T", between_space_and_depth, &grun_op_depth_to_space },
    { "SpaceToBatch", "T Tpaddings -> T", space_to_batch },
    { "SpaceToBatchND", "T Tblock_shape Tpaddings -> T", space_to_batch },
    { "BatchToSpace", "T Tidx -> T", batch_to_space },
    { "BatchToSpaceND", "T Tblock_shape Tcrops -> T", batch_to_space },
    { 0 },
};
