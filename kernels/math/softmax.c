/* Softmax and its logarithm. The float32 loops are in softmax_vector.c. */
#include "kernels/math/reduce.h"
#include "kernels/math/sweep.h"

static void softmax_line(double *to, const double *from, size_t end, size_t stride, bool logarithm)
{
    /* Shift by the maximum so that exp() cannot overflow. */
    double peak = -INFINITY, total = 0, peaks = 0, lost = 0;
    for (size_t i = 0; i < end; i += stride)
        peak = GRUN_MAX(from[i], peak);
    for (size_t i = 0; i < end; i += stride) {
        double shifted = from[i] - peak, weight = exp(shifted);
        peaks += shifted == 0;
        double term = (shifted == 0 ? 0 : weight) + lost,
               next = total + term; /* Kahan's summation */
        lost = term - (next - total);
        total = next;
        to[i] = logarithm ? shifted : weight;
    }
    /* The peaks are counted apart, so that a logarithm near 0 keeps its digits. */
    double log_total = log1p(total + (peaks - 1));
    total += peaks;
    for (size_t i = 0; i < end; i += stride)
        to[i] = logarithm ? to[i] - log_total : to[i] / total;
}

/* The option asks for the logarithm. */
static void softmax_f64(void *out, const void *in, grun_lines lines)
{
    size_t block = lines.length * lines.stride;
    for (size_t k = 0; k < lines.count; k++)
        for (size_t j = k * block; j < k * block + lines.width; j++)
            softmax_line((double *)out + j, (const double *)in + j, block, lines.stride,
                         lines.option);
}

static grun_status infer(grun_infer *op, grun_error *err)
{
    grun_line_loop *const loops[GRUN_DTYPES] = {
        [GRUN_F32] = grun_vector_line_loops()->softmax,
        [GRUN_F64] = softmax_f64,
    };
    return grun_sweep_infer_alike(op, loops, err);
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    op->in_place = GRUN_INPUT(0);
    return grun_sweep_prepare(
        op, op->in[0].dtype == GRUN_F64 ? softmax_f64 : grun_vector_line_loops()->softmax,
        op->op == &grun_op_log_softmax, err);
}

GRUN_AXIS_OP(softmax, "Softmax", infer, prepare);
GRUN_AXIS_OP(log_softmax, "LogSoftmax", infer, prepare);
