/* Normalising rows. The float32 loop is in normalise_vector.c. */
#include "kernels/nn/norm/normalise.h"

#include <math.h>

#include "kernels/array/operands.h"
#include "kernels/pool.h"

#define GROUP_ROWS 16 /* the most that the float32 loop takes together */

static void row_f64(double *y, const double *x, const grun_norm_rows *rows)
{
    const double *scale = rows->scale, *bias = rows->bias;
    double mean = 0, squares = 0;
    for (size_t i = 0; rows->centres && i < rows->length; i++)
        mean += x[i];
    mean /= (double)rows->length;
    for (size_t i = 0; i < rows->length; i++)
        squares += (x[i] - mean) * (x[i] - mean);
    double gain = 1 / sqrt(squares / (double)rows->length + rows->epsilon);
    for (size_t i = 0; i < rows->length; i++)
        y[i] = (x[i] - mean) * gain * (scale ? scale[i] : 1) + (bias ? bias[i] : -0.0);
}

static void rows_f64(void *out, const void *in, size_t count, const grun_norm_rows *rows)
{
    for (size_t at = 0; at < count * rows->length; at += rows->length)
        row_f64((double *)out + at, (const double *)in + at, rows);
}

static grun_status row_shape(const grun_normalise_attrs *attrs, const grun_shape *x,
                             grun_shape *out, grun_error *err)
{
    *out = grun_shape_unknown(x->rank < 0 ? GRUN_UNKNOWN_RANK : 0);
    if (x->rank < 0)
        return GRUN_OK;
    int axis;
    GRUN_TRY(grun_axis_resolve(attrs->axis, x->rank, &axis, err));
    grun_shape_append(out, x, axis, x->rank);
    return GRUN_OK;
}

static grun_status infer(grun_infer *op, grun_error *err)
{
    const grun_normalise_attrs *attrs = op->attrs;
    const grun_fact *x = &op->in[0];
    if (!grun_dtype_is_float(x->dtype))
        return grun_invalid(err, "takes floats, not %s", grun_dtype_text(x->dtype));
    grun_shape row;
    GRUN_TRY(row_shape(attrs, &x->shape, &row, err));
    for (int i = 1; i < op->inputs; i++) {
        const char *what = i == 1 && attrs->has_scale ? "the scale" : "the bias";
        GRUN_TRY(grun_fact_expect_dtype(&op->in[i], what, x->dtype, err));
        GRUN_TRY(grun_expect_shape(&op->in[i], what, &row, err));
    }
    op->out[0] = grun_fact_of(x->dtype, x->shape);
    return GRUN_OK;
}

typedef struct params {
    grun_norm_loop loop;
    grun_norm_rows rows;
    size_t count, row_bytes, grain;
    int scale, bias; /* which inputs they are, or 0 */
} params;

static void normalise_rows(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const params *p = args->params;
    grun_norm_rows rows = p->rows;
    rows.scale = p->scale ? args->in[p->scale] : NULL;
    rows.bias = p->bias ? args->in[p->bias] : NULL;
    size_t at = begin * p->row_bytes;
    p->loop((char *)args->out[0] + at, (const char *)args->in[0] + at, end - begin, &rows);
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const params *p = args->params;
    grun_parallel_for(args->stop, p->count, p->grain, normalise_rows, (void *)args);
    return GRUN_OK;
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    const grun_normalise_attrs *attrs = op->attrs;
    const grun_fact *x = &op->in[0];
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    grun_shape row;
    GRUN_TRY(row_shape(attrs, &x->shape, &row, err));
    p->loop = x->dtype == GRUN_F32 ? grun_normalising_code()->rows_f32 : rows_f64;
    p->rows = (grun_norm_rows){ (size_t)grun_shape_count(&row), attrs->epsilon, attrs->centres };
    p->count = (size_t)grun_shape_count(&x->shape) / p->rows.length;
    p->row_bytes = p->rows.length * grun_dtype_bytes(x->dtype);
    p->grain = grun_grain(p->rows.length);
    p->grain -= p->grain > GROUP_ROWS ? p->grain % GROUP_ROWS : 0;
    p->scale = attrs->has_scale && op->inputs > 1;
    p->bias = op->inputs - 1 > p->scale ? op->inputs - 1 : 0;
    op->in_place = GRUN_INPUT(0);
    op->kernel = kernel;
    return GRUN_OK;
}

const grun_op grun_op_normalise = {
    .name = "Normalise",
    .min_inputs = 1,
    .max_inputs = 3,
    .outputs = 1,
    .traits = GRUN_OP_WIDENS,
    .infer = infer,
    .prepare = prepare,
};
