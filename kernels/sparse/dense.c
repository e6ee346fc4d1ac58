/* Ops that make a dense tensor from a sparse one. */
#include "kernels/array/copy.h"
#include "kernels/sparse/layout.h"

enum {
    INDICES,
    SHAPE,
    VALUES,
    DENSE
};

/* The operands as they are known when the op is prepared. */
typedef struct params {
    int64_t count, value_step, columns;
    grun_shape sparse;
    grun_dtype dtype;
    size_t out_count;
    bool flag; /* the op's one attribute */
} params;

static grun_status prepare_with(grun_prepare *op, grun_kernel kernel, bool flag, grun_error *err)
{
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    const grun_shape *out = &op->out->shape;
    *p = (params){
        .count = op->in[INDICES].shape.rank ? op->in[INDICES].shape.dims[0] : 1,
        .value_step = op->in[VALUES].shape.rank,
        .columns = out->rank ? out->dims[out->rank - 1] : 1,
        .dtype = op->out->dtype,
        .out_count = (size_t)grun_shape_count(out),
        .flag = flag,
    };
    op->kernel = kernel;
    return grun_read_shape(&op->in[SHAPE], &p->sparse, NULL, err);
}

static grun_entries entries_of(const grun_args *args)
{
    const params *p = args->params;
    return (grun_entries){ args->in[INDICES], p->count, p->sparse.rank, p->sparse.dims };
}

static grun_status infer_to_dense(grun_infer *op, grun_error *err)
{
    const grun_fact *indices = &op->in[INDICES], *values = &op->in[VALUES];
    int rank = indices->shape.rank;
    GRUN_TRY(grun_fact_expect_dtype(indices, "the indices", GRUN_I64, err));
    if (rank > 2)
        return grun_fact_expect_rank(indices, "the indices", 2, err);
    op->out->dtype = values->dtype;
    GRUN_TRY(grun_read_shape(&op->in[SHAPE], &op->out->shape, NULL, err));
    if (rank >= 0)
        GRUN_TRY(grun_expect_entries(&op->out->shape, rank == 2 ? indices->shape.dims[1] : 1,
                                     "an index", err));
    if (values->shape.rank)
        GRUN_TRY(grun_expect_shape(values, "the values",
                                   &GRUN_SHAPE(rank ? grun_fact_dim(indices, 0) : 1), err));
    return grun_fact_expect_scalar(&op->in[DENSE], "the default", values->dtype, err);
}

static grun_status to_dense(const grun_args *args, grun_error *err)
{
    const params *p = args->params;
    grun_entries from = entries_of(args);
    int64_t size = (int64_t)grun_dtype_bytes(p->dtype), last = -1;
    GRUN_TRY(grun_entries_check(&from, from.rank, err));
    grun_repeat(args->out[0], args->in[DENSE], (size_t)size, p->out_count);
    for (int64_t i = 0; i < from.count; i++) {
        int64_t offset = grun_entry_offset(&from, i);
        if (p->flag && offset <= last)
            return grun_invalid(err, "indices[%" PRId64 "] is %s", i,
                                offset == last ? "repeated"
                                               : "out of order: tf.sparse.reorder sorts a tensor");
        grun_copy_run((char *)args->out[0] + offset * size,
                      (const char *)args->in[VALUES] + i * p->value_step * size, (size_t)size);
        last = offset;
    }
    return GRUN_OK;
}

static grun_status prepare_to_dense(grun_prepare *op, grun_error *err)
{
    return prepare_with(op, to_dense, ((const grun_sparse_to_dense_attrs *)op->attrs)->in_order,
                        err);
}

const grun_op grun_op_sparse_to_dense = { GRUN_OPERANDS("SparseToDense", 4, 4, 1),
                                          .value_inputs = GRUN_INPUT(SHAPE),
                                          .infer = infer_to_dense, .prepare = prepare_to_dense };

static grun_status infer_matmul(grun_infer *op, grun_error *err)
{
    const grun_fact *values = &op->in[VALUES], *dense = &op->in[DENSE];
    bool transpose = ((const grun_sparse_matmul_attrs *)op->attrs)->transpose;
    grun_shape sparse;
    if (!grun_dtype_is_float(values->dtype) && values->dtype != GRUN_I32)
        return grun_invalid(err, "the values must be floats or int32, not %s",
                            grun_dtype_text(values->dtype));
    GRUN_TRY(grun_entries_infer(&op->in[INDICES], &op->in[SHAPE], &(int64_t){ 0 }, err));
    GRUN_TRY(grun_read_shape(&op->in[SHAPE], &sparse, NULL, err));
    GRUN_TRY(grun_expect_entries(&sparse, 2, "the index of a matrix", err));
    GRUN_TRY(grun_expect_shape(values, "the values", &GRUN_SHAPE(grun_fact_dim(op->in, 0)), err));
    GRUN_TRY(grun_fact_expect_dtype(dense, "the dense matrix", values->dtype, err));
    op->out[0] =
        grun_fact_of(values->dtype, GRUN_SHAPE(sparse.dims[transpose], grun_fact_dim(dense, 1)));
    return grun_expect_shape(dense, "the dense matrix",
                             &GRUN_SHAPE(sparse.dims[!transpose], GRUN_UNKNOWN_DIM), err);
}

#define ADD_ROW(T)                                                                \
    do {                                                                          \
        T *restrict sum = (T *)args->out[0] + index[p->flag] * p->columns;        \
        const T *row = (const T *)args->in[DENSE] + index[!p->flag] * p->columns; \
        T factor = ((const T *)args->in[VALUES])[i];                              \
        for (int64_t j = 0; j < p->columns; j++)                                  \
            sum[j] += factor * row[j];                                            \
    } while (0)

static grun_status matmul(const grun_args *args, grun_error *err)
{
    const params *p = args->params;
    grun_entries from = entries_of(args);
    GRUN_TRY(grun_entries_check(&from, 2, err));
    memset(args->out[0], 0, p->out_count * grun_dtype_bytes(p->dtype));
    for (int64_t i = 0; i < from.count; i++) {
        GRUN_TRY(grun_stop_poll(args->stop, (size_t)i, err));
        const int64_t *index = grun_entry(&from, i);
        if (p->dtype == GRUN_F32)
            ADD_ROW(float);
        else if (p->dtype == GRUN_F64)
            ADD_ROW(double);
        else
            ADD_ROW(uint32_t);
    }
    return GRUN_OK;
}

static grun_status prepare_matmul(grun_prepare *op, grun_error *err)
{
    if (__builtin_mul_overflow(2 * op->in[VALUES].shape.dims[0], op->out->shape.dims[1],
                               &op->flops))
        op->flops = GRUN_MAX_ELEMENTS;
    return prepare_with(op, matmul, ((const grun_sparse_matmul_attrs *)op->attrs)->transpose, err);
}

const grun_op grun_op_sparse_matmul = { GRUN_OPERANDS("SparseMatMul", 4, 4, 1), GRUN_OP_WIDENS,
                                        .value_inputs = GRUN_INPUT(SHAPE), .infer = infer_matmul,
                                        .prepare = prepare_matmul };
