/* Windows, Fourier transforms and mel filters. */
#include <math.h>

#include "kernels/math/linear.h"
#include "server/compile/compose/activations.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/onnx/operands.h"

/* An input that holds one number, as a scalar of that type. */
static grun_value *number(grun_onnx_call *op, int input, grun_dtype dtype)
{
    return grun_ir_cast(op->ir, grun_ir_only(op->ir, op->in[input]), dtype);
}

static grun_value *real_count_to(grun_ir *ir, grun_value *count)
{
    return grun_ir_cast(ir, grun_ir_count_to(ir, count), GRUN_F64);
}

/* a - b cos(t) + c cos(2 t), as t makes one turn */
static grun_value *cosine_window(grun_onnx_call *op, double a, double b, double c)
{
    grun_ir *ir = op->ir;
    grun_value *size = number(op, 0, GRUN_I64);
    grun_value *period = grun_onnx_int(op, "periodic", 1) ? size : grun_ir_plus(ir, size, -1);
    grun_value *angles = GRUN_EMIT(ir, div, grun_ir_scaled(ir, real_count_to(ir, size), 2 * M_PI),
                                   grun_ir_cast(ir, period, GRUN_F64));
    grun_value *first = grun_ir_scaled(ir, GRUN_EMIT(ir, cos, angles), -b);
    grun_value *second = grun_ir_scaled(ir, GRUN_EMIT(ir, cos, grun_ir_scaled(ir, angles, 2)), c);
    return grun_ir_cast(ir, grun_ir_plus(ir, GRUN_EMIT(ir, add, first, second), a),
                        grun_onnx_dtype(op, "output_datatype", GRUN_F32));
}

static grun_value *hann(grun_onnx_call *op)
{
    return cosine_window(op, 0.5, 0.5, 0);
}

static grun_value *hamming(grun_onnx_call *op)
{
    if (op->opset < 29)
        return cosine_window(op, 25.0 / 46, 21.0 / 46, 0);
    return cosine_window(op, grun_onnx_float(op, "alpha", 0.54), grun_onnx_float(op, "beta", 0.46),
                         0);
}

static grun_value *blackman(grun_onnx_call *op)
{
    return cosine_window(op, 0.42, 0.5, 0.08);
}

static grun_value *dft(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_fourier_attrs attrs = { grun_onnx_int(op, "inverse", 0) != 0,
                                 grun_onnx_int(op, "onesided", 0) != 0 };
    grun_value *axis = op->in[2]
                           ? number(op, 2, GRUN_I64)
                           : grun_ir_int(ir, grun_onnx_int(op, "axis", op->opset < 20 ? 1 : -2));
    if (op->in[1])
        return GRUN_EMIT_WITH(ir, fourier, &attrs, op->in[0], axis, number(op, 1, GRUN_I64));
    return GRUN_EMIT_WITH(ir, fourier, &attrs, op->in[0], axis);
}

static grun_value *column(grun_ir *ir, grun_value *vector)
{
    return GRUN_EMIT(ir, expand_dims, vector, GRUN_INTS(ir, 1));
}

/* (signal [batch, time, parts], step, window, frame length) */
static grun_value *stft(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *zero = grun_ir_int(ir, 0), *time = grun_ir_int(ir, 1), *window = op->in[2];
    grun_value *signal = op->in[0];
    if (signal->fact.shape.rank == 2) /* as PyTorch exports a real one */
        signal = GRUN_EMIT(ir, expand_dims, signal, GRUN_INTS(ir, 2));
    signal = grun_ir_widen(ir, grun_ir_ranked(ir, signal, "the signal", 3));
    grun_value *total = grun_ir_sizes(ir, signal, time), *length = total;
    if (op->in[3] || window)
        length = op->in[3] ? number(op, 3, GRUN_I64) : grun_ir_sizes(ir, window, zero);

    grun_value *limit = grun_ir_plus(ir, GRUN_EMIT(ir, sub, total, length), 1);
    grun_value *starts = GRUN_EMIT(ir, range, zero, limit, number(op, 1, GRUN_I64));
    grun_value *places = GRUN_EMIT(ir, add, column(ir, starts), grun_ir_count_to(ir, length));
    grun_value *frames =
        GRUN_EMIT_WITH(ir, gather, &(grun_gather_attrs){ 0 }, signal, places, time);
    if (window) {
        window = GRUN_EMIT(ir, ensure_shape, grun_onnx_wide_input(op, 2),
                           GRUN_EMIT(ir, reshape, length, GRUN_INTS(ir, 1)));
        frames = GRUN_EMIT(ir, mul, frames, column(ir, window));
    }
    grun_fourier_attrs attrs = { .one_sided = grun_onnx_int(op, "onesided", 1) != 0 };
    return grun_ir_cast_like(ir, GRUN_EMIT_WITH(ir, fourier, &attrs, frames, grun_ir_int(ir, 2)),
                             op->in[0]);
}

/* An input in hertz, on the mel scale but for a constant factor. */
static grun_value *pitch(grun_onnx_call *op, int input)
{
    return GRUN_EMIT(op->ir, log1p, grun_ir_scaled(op->ir, number(op, input, GRUN_F64), 1.0 / 700));
}

/* The bin of the spectrum in which each band has its foot (corner 0), its peak (1) or its end (2).
 */
static grun_value *corners(grun_onnx_call *op, int corner)
{
    grun_ir *ir = op->ir;
    grun_value *lowest = pitch(op, 3), *span = GRUN_EMIT(ir, sub, pitch(op, 4), lowest);
    grun_value *step = GRUN_EMIT(ir, div, span, grun_ir_plus(ir, number(op, 0, GRUN_F64), 2));
    grun_value *steps = grun_ir_plus(ir, real_count_to(ir, number(op, 0, GRUN_I64)), corner);
    grun_value *pitches = GRUN_EMIT(ir, add, GRUN_EMIT(ir, mul, steps, step), lowest);
    grun_value *hertz = grun_ir_scaled(ir, GRUN_EMIT(ir, expm1, pitches), 700);
    grun_value *points = grun_ir_plus(ir, number(op, 1, GRUN_F64), 1);
    return GRUN_EMIT(ir, floor_div, GRUN_EMIT(ir, mul, points, hertz), number(op, 2, GRUN_F64));
}

/* (bands, transform length, sample rate, lowest hertz, highest hertz) -> [bins, bands] of triangles
 */
static grun_value *mel_weights(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *half = GRUN_EMIT(ir, div, number(op, 1, GRUN_I64), grun_ir_int(ir, 2));
    grun_value *bins = column(ir, real_count_to(ir, grun_ir_plus(ir, half, 1)));
    grun_value *peak = corners(op, 1), *one = grun_ir_like(ir, peak, 1);
    grun_value *foot =
        GRUN_EMIT(ir, select, GRUN_EMIT(ir, less, bins, peak), corners(op, 0), corners(op, 2));
    grun_value *width = GRUN_EMIT(ir, max, GRUN_EMIT(ir, abs, GRUN_EMIT(ir, sub, peak, foot)), one);
    grun_value *distance = GRUN_EMIT(ir, abs, GRUN_EMIT(ir, sub, bins, peak));
    grun_value *weights =
        grun_ir_relu(ir, GRUN_EMIT(ir, sub, one, GRUN_EMIT(ir, div, distance, width)));
    return grun_ir_cast(ir, weights, grun_onnx_dtype(op, "output_datatype", GRUN_F32));
}

const grun_onnx_op grun_onnx_signal_ops[] = {
    { "HannWindow", 1, 1, "output_datatype periodic", hann },
    { "HammingWindow", 1, 1, "output_datatype periodic alpha beta", hamming },
    { "BlackmanWindow", 1, 1, "output_datatype periodic", blackman },
    { "DFT", 1, 3, "axis inverse onesided", dft },
    { "STFT", 2, 4, "onesided", stft },
    { "MelWeightMatrix", 5, 5, "output_datatype", mel_weights },
    { 0 },
};
