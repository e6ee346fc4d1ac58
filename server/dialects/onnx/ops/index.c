/* Ops that pick or place elements by indices that are data. */
#include "kernels/math/elementwise.h"
#include "kernels/math/search.h"
#include "kernels/scatter/scatter.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/onnx/lower.h"

static grun_value *gather(grun_onnx_call *op)
{
    return grun_ir_pick(op->ir, op->in[0], op->in[1], grun_onnx_int(op, "axis", 0));
}

static grun_value *gather_nd(grun_onnx_call *op)
{
    grun_gather_nd_attrs attrs = { .from_end = true,
                                   .batch_dims = grun_onnx_int(op, "batch_dims", 0) };
    return GRUN_EMIT_WITH(op->ir, gather_nd, &attrs, op->in[0], op->in[1]);
}

static grun_value *element_places(grun_onnx_call *op)
{
    grun_value *axis = grun_ir_int(op->ir, grun_onnx_int(op, "axis", 0));
    return GRUN_EMIT(op->ir, element_places, grun_ir_dims(op->ir, op->in[0]), op->in[1], axis);
}

static grun_value *gather_elements(grun_onnx_call *op)
{
    grun_value *axis = grun_ir_int(op->ir, grun_onnx_int(op, "axis", 0));
    return GRUN_EMIT(op->ir, gather_elements, op->in[0], op->in[1], axis);
}

/* The last dimension of the indices runs over the leading dimensions of x. */
static grun_value *combine(grun_ir *ir, grun_combination how, grun_value *x, grun_value *indices,
                           grun_value *updates)
{
    grun_scatter_attrs attrs = { how, .has_depth = true, .from_end = true };
    return GRUN_EMIT_OP(ir, grun_scatter_op(how), &attrs, sizeof attrs, x, indices, updates);
}

static grun_value *ones_like(grun_ir *ir, grun_value *x)
{
    return GRUN_EMIT(ir, broadcast, grun_ir_scalar(ir, x->fact.dtype, 1), grun_ir_dims(ir, x));
}

/* Integers are summed as quotients and remainders, which cannot overflow. */
static grun_value *mean(grun_ir *ir, grun_value *x, grun_value *indices, grun_value *updates)
{
    grun_value *counts =
        combine(ir, GRUN_COMBINE_ADD, ones_like(ir, x), indices, ones_like(ir, updates));
    if (grun_dtype_is_float(x->fact.dtype))
        return GRUN_EMIT(ir, div, combine(ir, GRUN_COMBINE_ADD, x, indices, updates), counts);

    grun_value *each =
        GRUN_EMIT_WITH(ir, gather_nd, &(grun_gather_nd_attrs){ .from_end = true }, counts, indices);
    grun_value *sums[2];
    for (int i = 0; i < 2; i++) {
        const grun_op *part = i ? &grun_op_floor_mod : &grun_op_floor_div;
        grun_value *own = GRUN_EMIT_OP(ir, part, NULL, 0, x, counts);
        sums[i] = combine(ir, GRUN_COMBINE_ADD, own, indices,
                          GRUN_EMIT_OP(ir, part, NULL, 0, updates, each));
    }
    return GRUN_EMIT(ir, add, sums[0], GRUN_EMIT(ir, floor_div, sums[1], counts));
}

static grun_value *scatter(grun_onnx_call *op, grun_value *x, grun_value *indices)
{
    static const grun_combination of_numbers[] = { GRUN_COMBINE_REPLACE, GRUN_COMBINE_ADD,
                                                   GRUN_COMBINE_MUL, GRUN_COMBINE_MAX,
                                                   GRUN_COMBINE_MIN };
    static const grun_combination of_booleans[] = { GRUN_COMBINE_REPLACE, GRUN_COMBINE_MAX,
                                                    GRUN_COMBINE_MIN, GRUN_COMBINE_MAX,
                                                    GRUN_COMBINE_MIN };
    grun_ir *ir = op->ir;
    grun_dtype dtype = x->fact.dtype;
    size_t reduction = (size_t)grun_onnx_choice(op, "reduction", "none add mul max min mean");
    if (reduction < GRUN_COUNT(of_numbers))
        return combine(ir, (dtype == GRUN_BOOL ? of_booleans : of_numbers)[reduction], x, indices,
                       op->in[2]);

    if (op->in[2]->fact.dtype != dtype ||
        !(grun_dtype_is_float(dtype) || grun_dtype_is_integer(dtype)))
        return grun_onnx_invalid(op, "cannot take the mean of %s and %s", grun_dtype_text(dtype),
                                 grun_dtype_text(op->in[2]->fact.dtype));
    grun_dtype wide = grun_dtype_is_float(dtype) ? GRUN_F64 : dtype == GRUN_U64 ? dtype : GRUN_I64;
    x = grun_ir_cast(ir, x, wide);
    return grun_ir_cast(ir, mean(ir, x, indices, grun_ir_cast(ir, op->in[2], wide)), dtype);
}

static grun_value *scatter_nd(grun_onnx_call *op)
{
    return scatter(op, op->in[0], op->in[1]);
}

static grun_value *shaped_like(grun_ir *ir, grun_value *elements, grun_value *x)
{
    return GRUN_EMIT(ir, reshape, elements, grun_ir_dims(ir, x));
}

static grun_value *scatter_elements(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *places = GRUN_EMIT(ir, expand_dims, element_places(op), GRUN_INTS(ir, -1));
    return shaped_like(ir, scatter(op, grun_ir_flat(ir, op->in[0]), places), op->in[0]);
}

/* The cache is seen as a list of rows, one for each position of the axis and those before it. */
static grun_value *tensor_scatter(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *cache = op->in[0], *update = op->in[1], *zero = grun_ir_int(ir, 0);
    int rank = cache->fact.shape.rank, axis;
    if (rank < 0)
        return grun_onnx_unsupported(op, "the rank of the cache must be known");
    if (!GRUN_IR_TRY(ir, grun_axis_resolve(grun_onnx_int(op, "axis", -2), rank, &axis, &ir->error)))
        return &ir->dummy;
    if (axis == 0)
        return grun_onnx_invalid(op, "the axis cannot be that of the batch");

    grun_value *length = grun_ir_dims_between(ir, update, axis, axis + 1);
    grun_value *positions = grun_ir_count_to(ir, grun_ir_only(ir, length));
    if (op->in[2]) {
        int64_t column[GRUN_MAX_RANK];
        for (int i = 0; i <= axis; i++)
            column[i] = i ? 1 : -1;
        positions =
            GRUN_EMIT(ir, add, positions,
                      GRUN_EMIT(ir, reshape, op->in[2], grun_ir_ints(ir, column, axis + 1)));
    }
    if (grun_onnx_choice(op, "mode", "linear circular"))
        positions =
            GRUN_EMIT(ir, floor_mod, positions, grun_ir_dims_between(ir, cache, axis, axis + 1));
    positions =
        GRUN_EMIT(ir, broadcast, positions,
                  GRUN_EMIT(ir, concat, zero, grun_ir_dims_between(ir, cache, 0, axis), length));
    grun_value *places = GRUN_EMIT(ir, element_places, grun_ir_dims_between(ir, cache, 0, axis + 1),
                                   positions, grun_ir_int(ir, axis));

    grun_value *list = GRUN_EMIT(ir, concat, zero, GRUN_INTS(ir, -1),
                                 grun_ir_dims_between(ir, cache, axis + 1, rank));
    grun_value *rows = GRUN_EMIT(ir, reshape, cache, list);
    return shaped_like(
        ir, GRUN_EMIT_WITH(ir, scatter, &(grun_scatter_attrs){ 0 }, rows, places, update), cache);
}

static grun_value *non_zero(grun_onnx_call *op)
{
    grun_value *rows = GRUN_EMIT(op->ir, non_zero, op->in[0]);
    return GRUN_EMIT(op->ir, transpose, rows, GRUN_INTS(op->ir, 1, 0));
}

/* Without an axis, an op works on all the elements as one vector. */
static grun_value *input_along_axis(grun_onnx_call *op)
{
    return grun_onnx_has(op, "axis") ? op->in[0] : grun_ir_flat(op->ir, op->in[0]);
}

static grun_value *compress(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *condition = GRUN_EMIT(ir, ensure_shape, op->in[1], GRUN_INTS(ir, -1));
    grun_value *kept = grun_ir_flat(ir, GRUN_EMIT(ir, non_zero, condition));
    return grun_ir_pick(ir, input_along_axis(op), kept, grun_onnx_int(op, "axis", 0));
}

static grun_value *unique(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    int64_t axis = grun_onnx_int(op, "axis", 0);
    grun_value *x = input_along_axis(op);
    grun_value *in[] = { grun_ir_widen(ir, x), grun_ir_int(ir, axis) };
    grun_value **firsts = &op->out[1], **numbers = &op->out[2], **counts = &op->out[3];
    grun_ir_add(ir, &(grun_ir_call){ &grun_op_unique, .in = in, .inputs = 2 }, firsts);
    if (grun_onnx_int(op, "sorted", 1)) {
        grun_value *order =
            GRUN_EMIT(ir, slice_order, grun_ir_pick(ir, in[0], *firsts, axis), in[1]);
        *firsts = grun_ir_pick(ir, *firsts, order, 0);
        *numbers = grun_ir_pick(ir, GRUN_EMIT(ir, invert_permutation, order), *numbers, 0);
        *counts = grun_ir_pick(ir, *counts, order, 0);
    }
    return grun_ir_pick(ir, x, *firsts, axis);
}

static grun_value *one_hot(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *indices = grun_ir_cast(ir, op->in[0], GRUN_I64), *zero = grun_ir_int(ir, 0);
    grun_value *depth = grun_ir_only(ir, grun_ir_cast(ir, op->in[1], GRUN_I64));
    grun_value *from_end = GRUN_EMIT(ir, add, indices, depth);
    indices = GRUN_EMIT(ir, select, GRUN_EMIT(ir, less, indices, zero), from_end, indices);
    grun_value *values = GRUN_EMIT(ir, ensure_shape, op->in[2], GRUN_INTS(ir, 2));
    grun_value *off = grun_ir_pick(ir, values, zero, 0);
    grun_one_hot_attrs attrs = { grun_onnx_int(op, "axis", -1) };
    return GRUN_EMIT_WITH(ir, one_hot, &attrs, indices, depth,
                          grun_ir_pick(ir, values, grun_ir_int(ir, 1), 0), off);
}

static grun_value *reverse_sequence(grun_onnx_call *op)
{
    grun_reverse_sequence_attrs attrs = { grun_onnx_int(op, "batch_axis", 1),
                                          grun_onnx_int(op, "time_axis", 0) };
    return GRUN_EMIT_WITH(op->ir, reverse_sequence, &attrs, op->in[0], op->in[1]);
}

const grun_onnx_op grun_onnx_index_ops[] = {
    { "Gather", 2, 2, "axis", gather },
    { "GatherND", 2, 2, "batch_dims", gather_nd },
    { "GatherElements", 2, 2, "axis", gather_elements },
    { "ReverseSequence", 2, 2, "batch_axis time_axis", reverse_sequence },

    { "Scatter", 3, 3, "axis", scatter_elements },
    { "ScatterElements", 3, 3, "axis reduction", scatter_elements },
    { "ScatterND", 3, 3, "reduction", scatter_nd },
    { "TensorScatter", 2, 3, "axis mode", tensor_scatter },
    { "OneHot", 3, 3, "axis", one_hot },

    { "NonZero", 1, 1, "", non_zero },
    { "Compress", 2, 2, "axis", compress },
    { "Unique", 1, 1, "axis sorted", unique },
    { 0 },
};
