/* Determinants, by Gaussian elimination with partial pivoting. */
#include <math.h>

#include "kernels/math/linear.h"
#include "kernels/pool.h"
#include "kernels/varying.h"

#define PIECE_ELEMENTS ((size_t)4096)
#define LONGEST_BRIEF_SIDE 64

static grun_status infer(grun_infer *op, grun_error *err)
{
    grun_shape shape = op->in->shape;
    if (!grun_dtype_is_float(op->in->dtype))
        return grun_invalid(err, "the matrices must hold floats, but are %s",
                            grun_dtype_text(op->in->dtype));
    GRUN_TRY(grun_expect_least_rank(op->in, "the matrices", 2, err));
    if (shape.rank > 0) {
        shape.rank -= 2;
        int64_t rows = shape.dims[shape.rank], columns = shape.dims[shape.rank + 1];
        if (rows >= 0 && columns >= 0 && rows != columns)
            return grun_invalid(err, "the matrices must be square, but have shape %s",
                                grun_shape_text(&op->in->shape).text);
    }
    op->out[0] = grun_fact_of(op->in->dtype, shape);
    return GRUN_OK;
}

typedef struct params {
    grun_dtype dtype;
    size_t count, side, grain;
    size_t thread_bytes;
} params;

/* Clears column `k` below the diagonal, and gives its factor of the determinant. */
static double eliminate(double *matrix, size_t side, size_t k)
{
    double *top = matrix + k * side, *best = top, *end = matrix + side * side;
    for (double *row = top + side; row < end; row += side)
        best = fabs(row[k]) > fabs(best[k]) || isnan(row[k]) ? row : best;
    for (size_t j = k; j < side && best != top; j++) {
        double displaced = top[j];
        top[j] = best[j];
        best[j] = displaced;
    }
    for (double *row = top + side; row < end && top[k] != 0; row += side) {
        double factor = row[k] / top[k];
        for (size_t j = k + 1; j < side; j++)
            row[j] -= factor * top[j];
    }
    return best == top ? top[k] : -top[k];
}

static void take_matrices(void *context, size_t begin, size_t end, int thread)
{
    const grun_args *args = context;
    const params *p = args->params;
    double *matrix = (double *)((char *)args->scratch + (size_t)thread * p->thread_bytes);
    size_t area = p->side * p->side;
    for (size_t m = begin; m < end; m++) {
        for (size_t i = 0; i < area; i++)
            matrix[i] = grun_element_get(p->dtype, args->in[0], m * area + i);
        double product = 1;
        for (size_t k = 0; k < p->side; k++) {
            if (p->side > LONGEST_BRIEF_SIDE && grun_stop_reason(args->stop))
                return;
            product *= eliminate(matrix, p->side, k);
        }
        grun_element_set(p->dtype, args->out[0], m, product);
    }
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    const params *p = args->params;
    grun_parallel_for(args->stop, p->count, p->grain, take_matrices, (void *)args);
    return grun_stop_check(args->stop, err);
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    const grun_shape *shape = &op->in->shape;
    *p = (params){ op->in->dtype, (size_t)grun_shape_count(&op->out->shape),
                   (size_t)shape->dims[shape->rank - 1] };
    p->grain = GRUN_CEIL_DIV(PIECE_ELEMENTS, GRUN_MAX(p->side * p->side, 1));
    p->thread_bytes = GRUN_ROUND_UP(p->side * p->side * sizeof(double), GRUN_ALIGNMENT);
    op->scratch_bytes = p->thread_bytes * (p->count > p->grain ? (size_t)grun_pool_threads() : 1);
    op->flops = (int64_t)fmin((double)grun_shape_count(shape) * (double)p->side, 0x1p60);
    op->kernel = kernel;
    return GRUN_OK;
}

const grun_op grun_op_determinant = { GRUN_OPERANDS("Determinant", 1, 1, 1),
                                      .traits = GRUN_OP_WIDENS, .infer = infer,
                                      .prepare = prepare };
