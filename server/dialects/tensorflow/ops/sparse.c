/* Ragged and sparse tensors, and bins. */
#include "kernels/sparse/sparse.h"
#include "kernels/math/elementwise.h"
#include "kernels/varying.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/texts.h"

static grun_value **new_list(grun_tf_call *op, int count)
{
    return grun_ir_alloc(op->ir, (size_t)count, sizeof(grun_value *));
}

/* The first dimension of `x`, as a scalar. */
static grun_value *length_of(grun_tf_call *op, grun_value *x)
{
    return grun_ir_gather(op->ir, grun_ir_dims(op->ir, x), grun_ir_int(op->ir, 0), 0);
}

static grun_value *rows_in(grun_tf_call *op, grun_value *splits)
{
    return GRUN_EMIT(op->ir, sub, length_of(op, splits), grun_ir_int(op->ir, 1));
}

/* NumPy's x[begin:end], in which an end of 0 is left out. */
static grun_value *part_of(grun_tf_call *op, grun_value *x, int64_t begin, int64_t end)
{
    grun_ir *ir = op->ir;
    return GRUN_EMIT_WITH(ir, strided_slice, &(grun_strided_slice_attrs){ .no_end = !end }, x,
                          GRUN_INTS(ir, begin), GRUN_INTS(ir, end), GRUN_INTS(ir, 1));
}

static bool is_partition(grun_string type, const char *name)
{
    return grun_strings_equal(type, (grun_string){ name, strlen(name) });
}

static grun_value *ragged_to_tensor(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    size_t count;
    const grun_string *types = grun_tf_strings(op, "row_partition_types", &count);
    grun_value **in = new_list(op, op->inputs), *rows = NULL;
    if (!in || count != (size_t)op->inputs - 3)
        return grun_tf_invalid(op, "there must be a type for each row partition");
    int inputs = 3;
    for (size_t i = 0; i < count; i++) {
        grun_value *partition = grun_tf_int64(op, op->in[3 + i]);
        if (!i && is_partition(types[i], "FIRST_DIM_SIZE")) {
            rows = grun_ir_only(ir, partition);
            continue;
        }
        if (rows && is_partition(types[i], "VALUE_ROWIDS")) {
            in[inputs++] = GRUN_EMIT(ir, rows_to_splits, partition, rows);
            rows = length_of(op, partition);
        } else if (is_partition(types[i], "ROW_SPLITS")) {
            in[inputs++] = partition;
            rows = i + 1 < count ? grun_ir_only(ir, part_of(op, partition, -1, 0)) : NULL;
        } else {
            return grun_tf_invalid(op, "row partition %zu cannot be of type \"%.*s\"", i,
                                   GRUN_EXCERPT(types[i]));
        }
    }
    in[0] = op->in[0];
    in[1] = op->in[1];
    in[2] = GRUN_EMIT(ir, broadcast, op->in[2], part_of(op, grun_ir_dims(ir, op->in[1]), 1, 0));
    return grun_ir_add_one(ir,
                           &(grun_ir_call){ &grun_op_ragged_to_dense, .in = in, .inputs = inputs });
}

static grun_value *ragged_to_sparse(grun_tf_call *op)
{
    grun_value **in = new_list(op, op->inputs), *results[2];
    if (!in)
        return NULL;
    in[0] = op->in[op->inputs - 1];
    for (int i = 1; i < op->inputs; i++)
        in[i] = grun_tf_int64(op, op->in[i - 1]);
    grun_ir_add(op->ir,
                &(grun_ir_call){ &grun_op_ragged_to_sparse, .in = in, .inputs = op->inputs },
                results);
    op->out[1] = grun_ir_flat(op->ir, in[0]);
    op->out[2] = results[1];
    return results[0];
}

static grun_value *ragged_range(grun_tf_call *op)
{
    GRUN_EMIT_INTO(op->out, op->ir, ragged_range, NULL, 0, op->in[0], op->in[1], op->in[2]);
    return grun_ir_cast(op->ir, op->out[0], grun_tf_dtype(op, "Tsplits", GRUN_I64));
}

/* The splits that divide the first `axis + 1` dimensions of `dims` by the first `axis`. */
static grun_value *uniform_splits(grun_tf_call *op, grun_value *dims, int axis, grun_value **rows)
{
    grun_ir *ir = op->ir;
    grun_value *one = grun_ir_int(ir, 1),
               *width = grun_ir_gather(ir, dims, grun_ir_int(ir, axis), 0);
    grun_value *steps =
        GRUN_EMIT(ir, range, grun_ir_int(ir, 0), GRUN_EMIT(ir, add, *rows, one), one);
    *rows = GRUN_EMIT(ir, mul, *rows, width);
    return GRUN_EMIT(ir, mul, steps, width);
}

static grun_value *ragged_gather(grun_tf_call *op)
{
    int depth = op->inputs - 2, uniform = op->outputs - 1 - depth;
    if (uniform < 0)
        return grun_tf_invalid(op, "the result cannot be less ragged than the input");
    if (!GRUN_IR_TRY(op->ir, grun_expect_rank_fits(uniform + 1, &op->ir->error)))
        return &op->ir->dummy;
    grun_value *values = op->in[depth];
    grun_value *indices = grun_ir_ranked(op->ir, op->in[depth + 1], "the indices", uniform + 1);
    grun_value *rows = length_of(op, indices),
               *picks = grun_ir_flat(op->ir, grun_tf_int64(op, indices));
    for (int i = 0; i < uniform; i++)
        op->out[i] = uniform_splits(op, grun_ir_dims(op->ir, indices), i + 1, &rows);
    for (int i = 0; i < depth; i++) {
        grun_value *count = i + 1 < depth ? rows_in(op, op->in[i + 1]) : length_of(op, values);
        grun_value *results[2];
        GRUN_EMIT_INTO(results, op->ir, ragged_gather, NULL, 0, grun_tf_int64(op, op->in[i]), count,
                       picks);
        op->out[uniform + i] = results[0];
        picks = results[1];
    }
    for (int i = 0; i < uniform + depth; i++)
        op->out[i] = grun_ir_cast(op->ir, op->out[i], op->in[0]->fact.dtype);
    op->out[uniform + depth] = grun_ir_gather(op->ir, values, picks, 0);
    return op->out[0];
}

static grun_value *sparse_to_dense(grun_tf_call *op)
{
    grun_sparse_to_dense_attrs attrs = { grun_tf_bool(op, "validate_indices", true) };
    return GRUN_EMIT_WITH(op->ir, sparse_to_dense, &attrs, grun_tf_int64(op, op->in[0]), op->in[1],
                          op->in[2], op->in[3]);
}

static grun_value *sparse_reshape(grun_tf_call *op)
{
    GRUN_EMIT_INTO(op->out, op->ir, sparse_reshape, NULL, 0, op->in[0], op->in[1], op->in[2]);
    return op->out[0];
}

/* `values`, of which there must be one for each index. */
static grun_value *values_for(grun_tf_call *op, grun_value *indices, grun_value *values)
{
    return GRUN_EMIT(op->ir, ensure_shape, values,
                     part_of(op, grun_ir_dims(op->ir, indices), 0, 1));
}

static grun_value *sorted(grun_tf_call *op, grun_value *indices, grun_value *values,
                          grun_value *shape)
{
    GRUN_EMIT_INTO(op->out, op->ir, sparse_sort, NULL, 0, indices, shape);
    op->out[1] = grun_ir_gather(op->ir, values, op->out[1], 0);
    return op->out[0];
}

static grun_value *sparse_reorder(grun_tf_call *op)
{
    return sorted(op, op->in[0], values_for(op, op->in[0], op->in[1]), op->in[2]);
}

static grun_value *sparse_fill_empty_rows(grun_tf_call *op)
{
    grun_value *filler = grun_ir_flat(op->ir, grun_ir_ranked(op->ir, op->in[3], "the default", 0));
    GRUN_EMIT_INTO(op->out, op->ir, sparse_fill_rows, NULL, 0, op->in[0], op->in[2]);
    op->out[1] = grun_ir_gather(
        op->ir, GRUN_JOIN(op->ir, values_for(op, op->in[0], op->in[1]), filler), op->out[1], 0);
    return op->out[0];
}

static grun_value *sparse_slice(grun_tf_call *op)
{
    GRUN_EMIT_INTO(op->out, op->ir, sparse_slice, NULL, 0, op->in[0], op->in[2], op->in[3],
                   op->in[4]);
    op->out[1] = grun_ir_gather(op->ir, values_for(op, op->in[0], op->in[1]), op->out[1], 0);
    return op->out[0];
}

static grun_value *sparse_concat(grun_tf_call *op)
{
    int count = op->inputs / 3, inputs = 0;
    grun_value **in = new_list(op, 2 * count + 1), **values = new_list(op, count), *joined[2];
    if (!in || !values)
        return NULL;
    in[inputs++] = grun_ir_int(op->ir, grun_tf_int(op, grun_tf_required(op, "concat_dim"), 0));
    for (int i = 0; i < count; i++) {
        in[inputs++] = op->in[i];
        in[inputs++] = op->in[2 * count + i];
        values[i] = values_for(op, op->in[i], op->in[count + i]);
    }
    grun_ir_add(op->ir, &(grun_ir_call){ &grun_op_sparse_concat, .in = in, .inputs = inputs },
                joined);
    op->out[2] = joined[1];
    return sorted(op, joined[0], grun_ir_concat(op->ir, 0, values, count), joined[1]);
}

static grun_value *sparse_matmul(grun_tf_call *op)
{
    grun_sparse_matmul_attrs attrs = { grun_tf_bool(op, "adjoint_a", false) };
    grun_value *dense = op->in[3];
    if (grun_tf_bool(op, "adjoint_b", false))
        dense = GRUN_EMIT(op->ir, transpose, dense, GRUN_INTS(op->ir, 1, 0));
    return GRUN_EMIT_WITH(op->ir, sparse_matmul, &attrs, grun_tf_int64(op, op->in[0]), op->in[2],
                          op->in[1], dense);
}

/* The columns are all but the last `others` inputs. */
static grun_value *cross(grun_tf_call *op, grun_cross_kind kind, grun_value *setting, int others)
{
    size_t sparse;
    grun_tf_dtypes(op, "sparse_types", &sparse);
    grun_cross_attrs attrs = { kind, (int32_t)sparse };
    int count = op->inputs - others, inputs = 0;
    grun_value **in = new_list(op, count + 1);
    if (!in || grun_tf_int(op, "N", 0) != attrs.sparse_columns)
        return grun_tf_invalid(op, "attribute \"N\" must be the number of sparse columns");
    in[inputs++] = setting;
    for (size_t i = 0; i < sparse; i++) {
        in[inputs++] = op->in[i];
        in[inputs++] = op->in[2 * sparse + i];
        in[inputs++] = op->in[sparse + i];
    }
    for (; inputs <= count; inputs++)
        in[inputs] = op->in[inputs - 1];
    grun_ir_add(op->ir, &(grun_ir_call){ &grun_op_sparse_cross, &attrs, sizeof attrs, in, inputs },
                op->out);
    return op->out[0];
}

static grun_value *sparse_cross(grun_tf_call *op)
{
    if (grun_tf_dtype(op, grun_tf_required(op, "out_type"), GRUN_I64) == GRUN_STRING)
        return cross(op, GRUN_CROSS_JOINED, grun_ir_text(op->ir, (grun_string){ "_X_", 3 }), 0);
    return cross(
        op, GRUN_CROSS_SEEDED,
        GRUN_INTS(op->ir, grun_tf_int(op, "num_buckets", 0), grun_tf_int(op, "hash_key", 0)), 0);
}

static grun_value *sparse_cross_v2(grun_tf_call *op)
{
    return cross(op, GRUN_CROSS_JOINED, op->in[op->inputs - 1], 1);
}

static grun_value *sparse_cross_hashed(grun_tf_call *op)
{
    grun_value *const *last = op->in + op->inputs - 3;
    grun_value *buckets = grun_ir_ranked(op->ir, last[0], "the number of buckets", 0);
    grun_value *strong =
        grun_ir_cast(op->ir, grun_ir_ranked(op->ir, last[1], "the choice of hash", 0), GRUN_I64);
    return cross(
        op, GRUN_CROSS_KEYED,
        GRUN_JOIN(op->ir, grun_ir_flat(op->ir, buckets), grun_ir_flat(op->ir, strong), last[2]), 3);
}

static grun_value *bucketize(grun_tf_call *op)
{
    size_t count;
    const float *items = grun_tf_floats(op, grun_tf_required(op, "boundaries"), &count);
    grun_tensor boundaries = { GRUN_F32, GRUN_SHAPE((int64_t)count), (void *)items };
    return GRUN_EMIT(op->ir, bucketize, op->in[0], grun_ir_constant(op->ir, &boundaries));
}

/* The last two inputs of every bincount are the size and the weights. `batch` is the result's
 * dimensions before the bins, and `rows` may be NULL. */
static grun_value *count_bins(grun_tf_call *op, grun_value *bins, grun_value *batch,
                              grun_value *rows)
{
    grun_bincount_attrs attrs = { grun_tf_bool(op, "binary_output", false) };
    grun_value *size =
        grun_tf_int64(op, grun_ir_ranked(op->ir, op->in[op->inputs - 2], "the size", 0));
    grun_value *in[] = { bins, GRUN_JOIN(op->ir, batch, grun_ir_flat(op->ir, size)),
                         op->in[op->inputs - 1], rows };
    return grun_ir_add_one(
        op->ir, &(grun_ir_call){ &grun_op_bincount, &attrs, sizeof attrs, in, rows ? 4 : 3 });
}

static grun_value *bincount(grun_tf_call *op)
{
    return count_bins(op, op->in[0], grun_ir_ints(op->ir, NULL, 0), NULL);
}

static grun_value *dense_bincount(grun_tf_call *op)
{
    return count_bins(op, op->in[0], part_of(op, grun_ir_dims(op->ir, op->in[0]), 0, -1), NULL);
}

static grun_value *sparse_bincount(grun_tf_call *op)
{
    grun_value *rows = grun_ir_gather(op->ir, grun_ir_ranked(op->ir, op->in[0], "the indices", 2),
                                      grun_ir_int(op->ir, 0), 1);
    return count_bins(op, op->in[1], part_of(op, part_of(op, op->in[2], 0, -1), 0, 1), rows);
}

static grun_value *ragged_bincount(grun_tf_call *op)
{
    grun_value *rows = GRUN_EMIT(op->ir, splits_to_rows, op->in[0], length_of(op, op->in[1]));
    return count_bins(op, op->in[1], grun_ir_flat(op->ir, rows_in(op, op->in[0])), rows);
}

#define SPARSE_RESULT(T) " -> output_indices:int64 output_values:" T " output_shape:int64"
#define COLUMNS "N*int64 *sparse_types N*int64 *dense_types"

const grun_tf_op grun_tf_sparse_ops[] = {
    { "RaggedTensorToTensor", "Tshape T T num_row_partition_tensors*Tindex -> T",
      ragged_to_tensor },
    { "RaggedTensorToSparse",
      "RAGGED_RANK*Tsplits=int64 T -> sparse_indices:int64 sparse_values:T "
      "sparse_dense_shape:int64",
      ragged_to_sparse },
    { "RaggedRange",
      "T=int32 T=int32 T=int32 -> rt_nested_splits:Tsplits=int64 rt_dense_values:T=int32",
      ragged_range },
    { "RaggedGather",
      "PARAMS_RAGGED_RANK*Tsplits=int64 Tvalues Tindices -> "
      "output_nested_splits:OUTPUT_RAGGED_RANK*Tsplits=int64 output_dense_values:Tvalues",
      ragged_gather },
    { "SparseToDense", "Tindices Tindices T T -> T", sparse_to_dense },
    { "SparseReshape", "int64 int64 int64 -> output_indices:int64 output_shape:int64",
      sparse_reshape },
    { "SparseReorder", "int64 T int64 -> output_indices:int64 output_values:T", sparse_reorder },
    { "SparseFillEmptyRows",
      "int64 T int64 T -> output_indices:int64 output_values:T empty_row_indicator:bool "
      "reverse_index_map:int64",
      sparse_fill_empty_rows },
    { "SparseSlice", "int64 T int64 int64 int64" SPARSE_RESULT("T"), sparse_slice },
    { "SparseConcat", "N*int64 N*T N*int64" SPARSE_RESULT("T"), sparse_concat },
    { "SparseTensorDenseMatMul", "Tindices=int64 T int64 T -> T", sparse_matmul },
    { "SparseCross", COLUMNS SPARSE_RESULT("out_type"), sparse_cross, .empty_lists = true },
    { "SparseCrossV2", COLUMNS " string" SPARSE_RESULT("string"), sparse_cross_v2,
      .empty_lists = true },
    { "SparseCrossHashed", COLUMNS " int64 bool int64" SPARSE_RESULT("int64"), sparse_cross_hashed,
      .empty_lists = true },
    { "Bucketize", "T -> int32", bucketize },
    { "Bincount", "int32 int32 T -> T", bincount },
    { "DenseBincount", "Tidx Tidx T -> T", dense_bincount },
    { "SparseBincount", "int64 Tidx int64 Tidx T -> T", sparse_bincount },
    { "RaggedBincount", "int64 Tidx Tidx T -> T", ragged_bincount },
    { 0 },
};
