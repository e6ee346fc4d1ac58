/* Ops that change part of a tensor or of a variable, and those that sort slices into groups. A
 * row's variant is its grun_combination. */
#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/scatters.h"
#include "server/dialects/tensorflow/variables.h"

/* `in` is the target, the indices and the updates. */
static grun_value *scatter(grun_tf_call *op, grun_scatter_attrs attrs, grun_value *const *in)
{
    attrs.combination = (grun_combination)op->row->variant;
    if (attrs.combination == GRUN_COMBINE_ADD && in[2]->fact.dtype == GRUN_BOOL)
        attrs.combination = GRUN_COMBINE_MAX;
    grun_ir_call call = { grun_scatter_op(attrs.combination), &attrs, sizeof attrs, in, 3 };
    return grun_tf_change(op, &call);
}

static grun_value *rows(grun_tf_call *op)
{
    return scatter(op, (grun_scatter_attrs){ .takes_scalar = true }, op->in);
}

static grun_scatter_attrs with_depth(grun_tf_call *op)
{
    grun_skip skip = grun_tf_ignores_bad_indices(op) ? GRUN_SKIP_OUTSIDE : GRUN_SKIP_NONE;
    return (grun_scatter_attrs){ .skip = skip, .has_depth = true };
}

static grun_value *slices(grun_tf_call *op)
{
    return scatter(op, with_depth(op), op->in);
}

static grun_value *slices_of_zeros(grun_tf_call *op)
{
    grun_value *zeros = grun_ir_zeros(op->ir, op->in[1]->fact.dtype, op->in[2]);
    return scatter(op, with_depth(op), (grun_value *[]){ zeros, op->in[0], op->in[1] });
}

/* The indices wrap around. */
static grun_value *wrapped_rows(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *indices = grun_ir_cast(ir, grun_ir_ranked(ir, op->in[1], "i", 1), GRUN_I64);
    indices = GRUN_EMIT(ir, floor_mod, indices, grun_ir_some_dims(ir, op->in[0], 0, 1));
    return scatter(op, (grun_scatter_attrs){ 0 },
                   (grun_value *[]){ op->in[0], indices, op->in[2] });
}

static grun_value *set_slice(grun_tf_call *op)
{
    grun_strided_slice_attrs attrs = grun_tf_slice_masks(op);
    grun_ir_call call = { &grun_op_set_strided_slice, &attrs, sizeof attrs, op->in, op->inputs };
    return grun_tf_change(op, &call);
}

static grun_value *slice_gradient(grun_tf_call *op)
{
    grun_strided_slice_attrs attrs = grun_tf_slice_masks(op);
    grun_value *const *in = op->in;
    return GRUN_EMIT_WITH(op->ir, unslice, &attrs, in[0], in[1], in[2], in[3], in[4],
                          grun_ir_zero(op->ir, in[4]->fact.dtype));
}

/* A scatter of all the slices by all the indices. Constant indices leave nothing for the run to
 * decide, so what is known of the elements stays known. */
static grun_value *stitch(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    int count = op->inputs / 2;
    if (!count)
        return grun_tf_invalid(op, "has nothing to stitch");
    grun_value **indices = grun_ir_alloc(ir, (size_t)count + 1, sizeof *indices);
    grun_value **lists = grun_ir_alloc(ir, (size_t)count + 1, sizeof *lists);
    if (!lists)
        return &ir->dummy;
    indices[0] = lists[0] = grun_ir_int(ir, 0);
    grun_value *slice = grun_tf_dims_beyond(ir, op->in[count], op->in[0]);
    for (int i = 0; i < count; i++) {
        grun_value *dims = GRUN_JOIN(ir, grun_ir_dims(ir, op->in[i]), slice);
        grun_value *data = GRUN_EMIT(ir, ensure_shape, op->in[count + i], dims);
        indices[i + 1] = grun_ir_flat(ir, op->in[i]);
        dims = GRUN_JOIN(ir, grun_ir_dims(ir, indices[i + 1]), slice);
        lists[i + 1] = GRUN_EMIT(ir, reshape, data, dims);
    }
    grun_ir_call join = { &grun_op_concat, .in = indices, .inputs = count + 1 };
    grun_value *places = grun_ir_add_one(ir, &join);
    join.in = lists;
    grun_value *updates = grun_ir_add_one(ir, &join);
    grun_value *zeros =
        grun_ir_zeros(ir, updates->fact.dtype, GRUN_JOIN(ir, grun_tf_rows_for(ir, places), slice));
    return GRUN_EMIT_WITH(ir, scatter, &(grun_scatter_attrs){ 0 }, zeros, places, updates);
}

static grun_value *partition(grun_tf_call *op)
{
    if (!op->outputs)
        return grun_tf_invalid(op, "needs at least one partition");
    grun_ir_call call = { &grun_op_partition, .in = op->in, .inputs = 2, .outputs = op->outputs };
    grun_ir_add(op->ir, &call, op->out);
    return op->out[0];
}

#define ROWS(name, combination)                                                                \
    { "Scatter" name, "&T Tindices T -> &T", rows, .variant = (combination), GRUN_TF_WRITES }, \
    {                                                                                          \
        "ResourceScatter" name, "resource Tindices dtype ->", rows, .variant = (combination),  \
                                                                    GRUN_TF_WRITES             \
    }
#define SLICES(name, combination)                                                             \
    { "TensorScatter" name, "T Tindices T -> T", slices, .variant = (combination) },          \
        { "ScatterNd" name, "&T Tindices T -> &T", slices, .variant = (combination),          \
          GRUN_TF_WRITES },                                                                   \
    {                                                                                         \
        "ResourceScatterNd" name, "resource Tindices T ->", slices, .variant = (combination), \
                                                                    GRUN_TF_WRITES            \
    }

const grun_tf_op grun_tf_scatter_ops[] = {
    ROWS("Update", GRUN_COMBINE_REPLACE),
    ROWS("Add", GRUN_COMBINE_ADD),
    ROWS("Sub", GRUN_COMBINE_SUB),
    ROWS("Mul", GRUN_COMBINE_MUL),
    ROWS("Div", GRUN_COMBINE_DIV),
    ROWS("Min", GRUN_COMBINE_MIN),
    ROWS("Max", GRUN_COMBINE_MAX),
    SLICES("Update", GRUN_COMBINE_REPLACE),
    SLICES("Add", GRUN_COMBINE_ADD),
    SLICES("Sub", GRUN_COMBINE_SUB),
    SLICES("Min", GRUN_COMBINE_MIN),
    SLICES("Max", GRUN_COMBINE_MAX),
    { "ScatterNd", "Tindices T Tindices -> T", slices_of_zeros, .variant = GRUN_COMBINE_ADD },
    { "ScatterNdNonAliasingAdd", "T Tindices T -> T", slices, .variant = GRUN_COMBINE_ADD },
    { "InplaceUpdate", "T int32 T -> T", wrapped_rows, .variant = GRUN_COMBINE_REPLACE },
    { "InplaceAdd", "T int32 T -> T", wrapped_rows, .variant = GRUN_COMBINE_ADD },
    { "InplaceSub", "T int32 T -> T", wrapped_rows, .variant = GRUN_COMBINE_SUB },

    { "TensorStridedSliceUpdate", "T Index Index Index T -> T", set_slice },
    { "StridedSliceAssign", "&T Index Index Index T -> &T", set_slice, GRUN_TF_WRITES },
    { "ResourceStridedSliceAssign", "resource Index Index Index T ->", set_slice, GRUN_TF_WRITES },
    { "StridedSliceGrad", "Index Index Index Index T -> T", slice_gradient },

    { "DynamicStitch", "N*int32 N*T -> T", stitch },
    { "ParallelDynamicStitch", "N*int32 N*T -> T", stitch },
    { "DynamicPartition", "T int32 -> num_partitions*T", partition },
    { 0 },
};
