/* Matrix products: float32 on the GEMM core, float64 on OpenBLAS, and integers in plain loops. */
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "kernels/nn/gemm/blas.h"
#include "kernels/nn/gemm/gemm.h"
#include "kernels/nn/gemm/plain.h"
#include "kernels/pool.h"

/* The sides of a block of the result that one call to OpenBLAS makes, and the terms that it adds.
 */
#define BLAS_BLOCK 256
#define BLAS_DEPTH 1024
/* Below this many multiplications, a call to OpenBLAS costs more than it saves. */
#define BLAS_MIN_TERMS 512
#define PLAIN_BLOCK 32
#define TRANSPOSE_ROWS 64
/* A transposed A takes a cache line for each term. With more than this many, it is copied first. */
#define SHALLOW_TERMS 256
/* A matrix times a vector of at least this many terms is taken in blocks of these sides. */
#define FEWEST_DOT_TERMS 16
#define DOT_ROWS 16
#define DOT_DEPTH 4096

/* An operand as a stack of matrices, after any transposition. */
typedef struct stack {
    grun_shape batch;
    int64_t rows, columns;
} stack;

static grun_status stack_of(const grun_shape *shape, bool transposed, const char *what, stack *out,
                            grun_error *err)
{
    int rank = shape->rank;
    if (rank == 0 || rank == 1)
        return grun_invalid(err, "the %s operand must have rank 2 or more, but has shape %s", what,
                            grun_shape_text(shape).text);
    *out = (stack){ *shape, GRUN_UNKNOWN_DIM, GRUN_UNKNOWN_DIM };
    if (rank > 0) {
        out->batch.rank -= 2;
        out->rows = shape->dims[transposed ? rank - 1 : rank - 2];
        out->columns = shape->dims[transposed ? rank - 2 : rank - 1];
    }
    return GRUN_OK;
}

typedef struct operands {
    stack a, b;
    grun_shape batch, product;
} operands;

static grun_status check_operands(const grun_matmul_attrs *attrs, const grun_fact *in,
                                  operands *out, grun_error *err)
{
    GRUN_TRY(stack_of(&in[0].shape, attrs->transpose_a, "first", &out->a, err));
    GRUN_TRY(stack_of(&in[1].shape, attrs->transpose_b, "second", &out->b, err));
    if (out->a.columns >= 0 && out->b.rows >= 0 && out->a.columns != out->b.rows)
        return grun_invalid(
            err, "inner dimensions %" PRId64 " and %" PRId64 " differ (shapes %s and %s)",
            out->a.columns, out->b.rows, grun_shape_text(&in[0].shape).text,
            grun_shape_text(&in[1].shape).text);
    if (grun_shape_broadcast(&out->a.batch, &out->b.batch, &out->batch, err) != GRUN_OK)
        return grun_error_prefix(err, "batch dimensions");
    out->product = out->batch;
    if (out->product.rank >= 0) {
        out->product.dims[out->product.rank++] = out->a.rows;
        out->product.dims[out->product.rank++] = out->b.columns;
    }
    return GRUN_OK;
}

static grun_status infer(grun_infer *op, grun_error *err)
{
    const grun_matmul_attrs *attrs = op->attrs;
    operands shapes;
    GRUN_TRY(check_operands(attrs, op->in, &shapes, err));
    return grun_product_infer(op, &attrs->epilogue, &shapes.product, err);
}

/* `batch` products of [m, k] and [k, n]. */
typedef struct problem {
    size_t batch, m, k, n;
    size_t a_count, b_count;
    bool transpose_a, transpose_b;
    grun_pairing pairing;
} problem;

static problem problem_of(const grun_matmul_attrs *attrs, const operands *shapes)
{
    problem p = {
        .batch = (size_t)grun_shape_count(&shapes->batch),
        .m = (size_t)shapes->a.rows,
        .k = (size_t)shapes->a.columns,
        .n = (size_t)shapes->b.columns,
        .a_count = (size_t)grun_shape_count(&shapes->a.batch),
        .b_count = (size_t)grun_shape_count(&shapes->b.batch),
        .pairing = grun_pairing_of(&shapes->a.batch, &shapes->b.batch, &shapes->batch),
    };
    /* A vector is laid out as its transpose is. */
    p.transpose_a = attrs->transpose_a && p.m > 1 && p.k > 1;
    p.transpose_b = attrs->transpose_b && p.n > 1 && p.k > 1;
    if (p.b_count == 1 && !p.transpose_a) {
        p.m *= p.batch;
        p.batch = p.a_count = 1;
    }
    return p;
}

typedef struct core_params {
    problem problem;
    grun_epilogue epilogue;
    grun_gemm gemm;
    const float *packed;
} core_params;

typedef struct transpose_job {
    const problem *problem;
    float *to;
    const float *from;
} transpose_job;

static void transpose_bands(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const transpose_job *job = context;
    size_t m = job->problem->m, k = job->problem->k, bands = GRUN_CEIL_DIV(m, TRANSPOSE_ROWS);
    for (size_t item = begin; item < end; item++) {
        size_t start = item / bands * m * k, row = item % bands * TRANSPOSE_ROWS;
        grun_transpose_floats(job->to + start + row * k, k, job->from + start + row, m,
                              GRUN_MIN(TRANSPOSE_ROWS, m - row), k);
    }
}

static grun_status core_kernel(const grun_args *args, grun_error *err)
{
    const core_params *params = args->params;
    const problem *p = &params->problem;
    grun_gemm_operands in = { args->in[0], params->packed ? params->packed : args->in[1],
                              grun_target_of(&params->epilogue, args, p->n), args->scratch,
                              args->stop };
    if (p->transpose_a && !params->gemm.a_transposed) {
        float *rows = (float *)((char *)args->scratch + params->gemm.scratch_bytes);
        transpose_job job = { p, rows, in.a };
        grun_parallel_for(args->stop, p->a_count * GRUN_CEIL_DIV(p->m, TRANSPOSE_ROWS),
                          grun_grain(GRUN_MIN(TRANSPOSE_ROWS, p->m) * p->k), transpose_bands, &job);
        GRUN_TRY(grun_stop_check(args->stop, err));
        in.a = rows;
    }
    grun_gemm_run(&params->gemm, &in);
    return GRUN_OK;
}

static grun_status plan_core(grun_prepare *op, const problem *p, const grun_epilogue *epilogue,
                             grun_error *err)
{
    core_params *params = GRUN_PARAMS(op, core_params);
    if (!params)
        return grun_no_memory(err, "a plan");
    params->problem = *p;
    params->epilogue = *epilogue;
    bool in_place = p->transpose_a && p->k <= SHALLOW_TERMS;
    params->gemm = (grun_gemm){
        .batch = p->batch,
        .rows = p->m,
        .b = { .count = p->b_count,
               .rows = p->k,
               .columns = p->n,
               .step = p->k * p->n,
               .row_stride = p->transpose_b ? 1 : p->n,
               .column_stride = p->transpose_b ? p->k : 1 },
        .a_stride = in_place ? p->m : p->k,
        .a_transposed = in_place,
        .a_step = p->m * p->k,
        .pairing = &params->problem.pairing,
        .row_step = p->m,
        .keeps_rows = p->batch == 1,
    };
    GRUN_TRY(grun_gemm_prepare(op, &params->gemm, epilogue, &params->packed, err));
    if (p->transpose_a && !in_place)
        op->scratch_bytes += p->a_count * p->m * p->k * sizeof(float);
    op->kernel = core_kernel;
    return GRUN_OK;
}

/* A lone column would leave all lanes of a tile idle but one, so its terms go side by side. */
typedef struct column_params {
    problem problem;
    grun_epilogue epilogue;
    const grun_gemm_tiles *code;
} column_params;

static void multiply_column(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const column_params *params = args->params;
    const problem *p = &params->problem;
    grun_target whole = grun_target_of(&params->epilogue, args, 1);
    size_t down = GRUN_CEIL_DIV(p->m, DOT_ROWS);
    for (size_t item = begin; item < end; item++) {
        size_t product = item / down, row = item % down * DOT_ROWS;
        size_t rows = GRUN_MIN(DOT_ROWS, p->m - row);
        grun_pair pair = grun_pairing_at(&p->pairing, product);
        const float *a = (const float *)args->in[0] + (pair.a * p->m + row) * p->k;
        const float *b = (const float *)args->in[1] + pair.b * p->k;
        float sums[DOT_ROWS] = { 0 };
        for (size_t k = 0; k < p->k && (!k || !grun_stop_reason(args->stop)); k += DOT_DEPTH)
            params->code->add_dots(sums, b + k, a + k, p->k, rows, GRUN_MIN(DOT_DEPTH, p->k - k));
        grun_target target = grun_target_at(&whole, product * p->m + row, 0);
        params->code->finish(&target, sums, 1, rows, 1);
    }
}

static grun_status column_kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const problem *p = &((const column_params *)args->params)->problem;
    grun_parallel_for(args->stop, p->batch * GRUN_CEIL_DIV(p->m, DOT_ROWS),
                      grun_grain(GRUN_MIN(DOT_ROWS, p->m) * p->k / 4), multiply_column,
                      (void *)args);
    return GRUN_OK;
}

static grun_status plan_column(grun_prepare *op, const problem *p, const grun_epilogue *epilogue,
                               grun_error *err)
{
    column_params *params = GRUN_PARAMS(op, column_params);
    if (!params)
        return grun_no_memory(err, "a plan");
    *params = (column_params){ *p, *epilogue, grun_gemm_code() };
    op->in_place = grun_product_residual_input(epilogue);
    op->kernel = column_kernel;
    return GRUN_OK;
}

/* The other types, a block of the result at a time. */
typedef struct block_params {
    problem problem;
    size_t element_bytes, block_rows;
    const grun_blas *blas; /* if not set, the loop is used */
    grun_plain_loop loop;
} block_params;

/* Adds terms [k, k + depth) to a block of `rows` and `columns`. The operands point at its start. */
static void add_terms(const block_params *params, char *out, const char *a, const char *b,
                      size_t rows, grun_plain_shape shape)
{
    const problem *p = &params->problem;
    if (params->blas) {
        params->blas->dgemm(CblasRowMajor, p->transpose_a ? CblasTrans : CblasNoTrans,
                            p->transpose_b ? CblasTrans : CblasNoTrans, (int)rows,
                            (int)shape.columns, (int)shape.depth, 1, (const double *)a,
                            (int)(p->transpose_a ? p->m : p->k), (const double *)b,
                            (int)(p->transpose_b ? p->k : p->n), 1, (double *)out, (int)p->n);
        return;
    }
    size_t a_row_bytes = (p->transpose_a ? 1 : p->k) * params->element_bytes;
    for (size_t i = 0; i < rows; i++)
        params->loop(out + i * p->n * params->element_bytes, a + i * a_row_bytes, b, &shape);
}

static void multiply_blocks(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const block_params *params = args->params;
    const problem *p = &params->problem;
    size_t size = params->element_bytes;
    size_t down = GRUN_CEIL_DIV(p->m, params->block_rows), across = GRUN_CEIL_DIV(p->n, BLAS_BLOCK);
    for (size_t item = begin; item < end; item++) {
        size_t product = item / across / down;
        size_t row = item / across % down * params->block_rows, column = item % across * BLAS_BLOCK;
        size_t rows = GRUN_MIN(params->block_rows, p->m - row);
        grun_plain_shape shape = {
            .columns = GRUN_MIN(BLAS_BLOCK, p->n - column),
            .a_step = p->transpose_a ? p->m : 1,
            .b_step = p->transpose_b ? 1 : p->n,
            .b_column = p->transpose_b ? p->k : 1,
        };
        grun_pair pair = grun_pairing_at(&p->pairing, product);
        size_t a = pair.a * p->m * p->k + row * (p->transpose_a ? 1 : p->k);
        size_t b = pair.b * p->k * p->n + column * shape.b_column;
        char *out = (char *)args->out[0] + ((product * p->m + row) * p->n + column) * size;
        for (size_t i = 0; i < rows; i++)
            memset(out + i * p->n * size, 0, shape.columns * size);
        for (size_t k = 0; k < p->k && grun_stop_reason(args->stop) == GRUN_OK; k += BLAS_DEPTH) {
            shape.depth = GRUN_MIN(BLAS_DEPTH, p->k - k);
            add_terms(params, out, (const char *)args->in[0] + (a + k * shape.a_step) * size,
                      (const char *)args->in[1] + (b + k * shape.b_step) * size, rows, shape);
        }
    }
}

static grun_status block_kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const block_params *params = args->params;
    const problem *p = &params->problem;
    size_t blocks = GRUN_CEIL_DIV(p->m, params->block_rows) * GRUN_CEIL_DIV(p->n, BLAS_BLOCK);
    size_t terms = GRUN_MIN(p->m, params->block_rows) * GRUN_MIN(p->n, BLAS_BLOCK) * p->k;
    grun_parallel_for(args->stop, p->batch * blocks, grun_grain(terms / 2), multiply_blocks,
                      (void *)args);
    return GRUN_OK;
}

static grun_status plan_blocks(grun_prepare *op, const problem *p, grun_error *err)
{
    block_params *params = GRUN_PARAMS(op, block_params);
    if (!params)
        return grun_no_memory(err, "a plan");
    grun_dtype dtype = op->in[0].dtype;
    *params = (block_params){ *p, grun_dtype_bytes(dtype), PLAIN_BLOCK,
                              .loop = grun_plain_loop_for(dtype) };
    if (dtype == GRUN_F64 && (p->m | p->n | p->k) <= INT_MAX &&
        grun_product_flops(p->m * p->n, p->k) / 2 >= BLAS_MIN_TERMS) {
        GRUN_TRY(grun_blas_load(&params->blas, err));
        /* Each call packs its operands again, so blocks shrink only to give every thread one. */
        size_t shared_rows = GRUN_CEIL_DIV(p->m, (size_t)grun_pool_threads());
        params->block_rows = GRUN_MIN(GRUN_MAX(shared_rows, PLAIN_BLOCK), BLAS_BLOCK);
    }
    op->kernel = block_kernel;
    return GRUN_OK;
}

static grun_status plan(grun_prepare *op, const grun_epilogue *epilogue, grun_error *err)
{
    const grun_matmul_attrs *attrs = op->attrs;
    operands shapes;
    GRUN_TRY(check_operands(attrs, op->in, &shapes, err));
    problem p = problem_of(attrs, &shapes);
    op->flops = grun_product_flops(p.batch * p.m * p.n, p.k);
    if (op->in[0].dtype != GRUN_F32)
        return plan_blocks(op, &p, err);
    /* They round differently, so the number of rows has no say. */
    bool is_column = p.n == 1 && p.k >= FEWEST_DOT_TERMS && !attrs->transpose_a;
    return (is_column ? plan_column : plan_core)(op, &p, epilogue, err);
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    const grun_matmul_attrs *attrs = op->attrs;
    operands shapes;
    GRUN_TRY(check_operands(attrs, op->in, &shapes, err));
    return grun_product_prepare(op, &attrs->epilogue, &shapes.product, plan, err);
}

const grun_op grun_op_matmul = {
    .name = "MatMul",
    .min_inputs = 2,
    .max_inputs = 5,
    .outputs = 1,
    .traits = GRUN_OP_WIDENS,
    .infer = infer,
    .prepare = prepare,
};
