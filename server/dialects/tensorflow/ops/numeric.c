/* Rarer numerical ops, and simulated quantisation. */
#include <math.h>

#include "kernels/math/elementwise.h"
#include "kernels/math/reduce.h"
#include "kernels/scatter/scatter.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/guards.h"

static grun_value *count_bits(grun_tf_call *op)
{
    return grun_ir_cast(op->ir, GRUN_EMIT(op->ir, count_bits, op->in[0]), GRUN_U8);
}

/* The last dimension of `x`, which must be 3, turned by some places. */
static grun_value *turned(grun_ir *ir, grun_value *x, int places)
{
    grun_value *axis = grun_ir_int(ir, -1), *parts[2];
    grun_ir_split(ir, x, axis, GRUN_INTS(ir, places, 3 - places), 2, parts);
    return GRUN_EMIT(ir, concat, axis, parts[1], parts[0]);
}

static grun_value *cross(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *a = op->in[0], *b = grun_tf_matching(op, op->in[1], "the second operand", a, 0);
    return GRUN_EMIT(ir, sub, GRUN_EMIT(ir, mul, turned(ir, a, 1), turned(ir, b, 2)),
                     GRUN_EMIT(ir, mul, turned(ir, a, 2), turned(ir, b, 1)));
}

static grun_value *unravel_index(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *zero = grun_ir_int(ir, 0), *indices = grun_ir_cast(ir, op->in[0], GRUN_I64);
    grun_value *dims =
        grun_ir_cast(ir, grun_ir_ranked(ir, op->in[1], "the dimensions", 1), GRUN_I64);
    grun_value *count = GRUN_EMIT_WITH(ir, reduce_prod, &(grun_reduce_attrs){ 0 }, dims, zero);
    grun_tf_require(ir, GRUN_EMIT(ir, less, zero, dims), "the dimensions must be positive");
    grun_tf_require(ir, GRUN_EMIT(ir, less, indices, count), "an index is past the end");
    if (indices->fact.shape.rank != 0) {
        indices = grun_ir_ranked(ir, indices, "the indices", 1);
        dims = GRUN_EMIT(ir, expand_dims, dims, grun_ir_int(ir, 1));
    }
    grun_value *spans =
        GRUN_EMIT_WITH(ir, cumprod, &(grun_scan_attrs){ .reverse = true }, dims, zero);
    grun_value *places =
        GRUN_EMIT(ir, div, GRUN_EMIT(ir, mod, indices, spans), GRUN_EMIT(ir, div, spans, dims));
    return grun_ir_cast(ir, places, op->in[0]->fact.dtype);
}

/* Values outside the range count toward the first bin or the last. */
static grun_value *histogram(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = grun_ir_cast(ir, grun_ir_flat(ir, op->in[0]), GRUN_F64);
    grun_value *range = GRUN_EMIT(ir, ensure_shape, op->in[1], GRUN_INTS(ir, 2));
    grun_value *low = grun_ir_gather(ir, range, grun_ir_int(ir, 0), 0),
               *high = grun_ir_gather(ir, range, grun_ir_int(ir, 1), 0);
    grun_value *bins =
        grun_ir_cast(ir, grun_ir_ranked(ir, op->in[2], "the number of bins", 0), GRUN_I64);
    grun_tf_require(ir, GRUN_EMIT(ir, less, low, high), "the range must rise");
    grun_tf_require(ir, GRUN_EMIT(ir, less, grun_ir_int(ir, 0), bins), "there must be a bin");
    grun_tf_require(ir, GRUN_EMIT(ir, equal, x, x), "a value is NaN");

    low = grun_ir_cast(ir, low, GRUN_F64);
    grun_value *width =
        GRUN_EMIT(ir, div, GRUN_EMIT(ir, sub, grun_ir_cast(ir, high, GRUN_F64), low),
                  grun_ir_cast(ir, bins, GRUN_F64));
    grun_value *bin =
        GRUN_EMIT(ir, div, GRUN_EMIT(ir, sub, GRUN_EMIT(ir, max, x, low), low), width);
    bin = GRUN_EMIT(ir, min, grun_ir_cast(ir, bin, GRUN_I64),
                    GRUN_EMIT(ir, sub, bins, grun_ir_int(ir, 1)));
    grun_dtype dtype = grun_tf_dtype(op, "dtype", GRUN_I32);
    grun_value *zeros = grun_ir_zeros(ir, dtype, GRUN_EMIT(ir, reshape, bins, GRUN_INTS(ir, 1)));
    grun_scatter_attrs attrs = { GRUN_COMBINE_ADD, .takes_scalar = true };
    return GRUN_EMIT_WITH(ir, scatter_combine, &attrs, zeros, bin, grun_ir_scalar(ir, dtype, 1));
}

static grun_value *empty(grun_tf_call *op)
{
    grun_dtype dtype = grun_tf_dtype(op, grun_tf_required(op, "dtype"), GRUN_F32);
    return grun_ir_zeros(op->ir, dtype, op->in[0]);
}

/* No value ever changes, so a copy is the same as its source. */
static grun_value *deep_copy(grun_tf_call *op)
{
    return op->in[0];
}

/* (x, whether to reverse each dimension) */
static grun_value *reverse(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *rank = grun_ir_dims(ir, grun_ir_dims(ir, op->in[0]));
    grun_value *axes = GRUN_EMIT(ir, non_zero, GRUN_EMIT(ir, ensure_shape, op->in[1], rank));
    return GRUN_EMIT(ir, reverse, op->in[0], grun_ir_flat(ir, axes));
}

/* Evenly spaced levels, shifted so that one of them is 0. */
typedef struct levels {
    grun_value *low, *high, *step, *per_unit;
} levels;

static grun_value *round_half_up(grun_ir *ir, grun_value *x)
{
    return GRUN_EMIT(ir, floor, GRUN_EMIT(ir, add, x, grun_ir_scalar(ir, GRUN_F32, 0.5)));
}

/* The bounds are attributes, or else the last two inputs. The row's variant is their rank. */
static levels levels_of(grun_tf_call *op, grun_value *x)
{
    grun_ir *ir = op->ir;
    grun_value *bounds[2];
    for (int i = 0; i < 2; i++) {
        if (op->inputs <= 2)
            bounds[i] =
                grun_ir_like(ir, x, i ? grun_tf_float(op, "max", 6) : grun_tf_float(op, "min", -6));
        else
            bounds[i] = grun_ir_ranked(ir, op->in[op->inputs - 2 + i], "a bound", op->row->variant);
    }
    if (op->inputs <= 2)
        grun_tf_require(ir, GRUN_EMIT(ir, less, bounds[0], bounds[1]),
                        "\"min\" must be less than \"max\"");
    int64_t bits = grun_tf_int(op, "num_bits", 8);
    if (bits < 2 || bits > 16)
        grun_tf_invalid(op, "\"num_bits\" must be from 2 to 16");
    grun_value *first = grun_ir_like(ir, x, grun_tf_bool(op, "narrow_range", false));
    grun_value *last = grun_ir_like(ir, x, exp2((double)bits) - 1);
    grun_value *steps = GRUN_EMIT(ir, sub, last, first),
               *range = GRUN_EMIT(ir, sub, bounds[1], bounds[0]);
    levels l = { .step = GRUN_EMIT(ir, div, range, steps),
                 .per_unit = GRUN_EMIT(ir, div, steps, range) };
    grun_value *zero = GRUN_EMIT(ir, sub, first, GRUN_EMIT(ir, div, bounds[0], l.step));
    zero = round_half_up(ir, GRUN_EMIT(ir, min, GRUN_EMIT(ir, max, zero, first), last));
    l.low = GRUN_EMIT(ir, mul, GRUN_EMIT(ir, sub, first, zero), l.step);
    l.high = GRUN_EMIT(ir, mul, GRUN_EMIT(ir, sub, last, zero), l.step);
    return l;
}

/* A range from 0 to 0, as a variable has at first, gives zeros. */
static grun_value *fake_quantise(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = op->in[0], *zero = grun_ir_like(ir, x, 0);
    levels l = levels_of(op, x);
    grun_value *inside = GRUN_EMIT(ir, max, GRUN_EMIT(ir, min, x, l.high), l.low);
    grun_value *level = GRUN_EMIT(ir, mul, GRUN_EMIT(ir, sub, inside, l.low), l.per_unit);
    grun_value *origin =
        round_half_up(ir, GRUN_EMIT(ir, mul, GRUN_EMIT(ir, neg, l.low), l.per_unit));
    grun_value *y =
        GRUN_EMIT(ir, mul, round_half_up(ir, GRUN_EMIT(ir, sub, level, origin)), l.step);
    y = GRUN_EMIT(ir, select, GRUN_EMIT(ir, equal, l.step, zero), zero, y);
    return op->row->variant ? GRUN_EMIT(ir, ensure_shape, y, grun_ir_dims(ir, x)) : y;
}

/* (gradient, x, any bounds). Each element's gradient goes to x, or to the bound that it is past. */
static grun_value *fake_quantise_gradient(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = op->in[1], *zero = grun_ir_like(ir, x, 0);
    grun_value *gradient = grun_tf_matching(op, op->in[0], "the gradient", x, 0);
    levels l = levels_of(op, x);
    grun_value *past[] = { GRUN_EMIT(ir, less, x, l.low), GRUN_EMIT(ir, less, l.high, x) };
    for (int i = 1; i < op->outputs; i++) {
        grun_value *rank = grun_ir_rank(ir, x);
        grun_value *axes =
            grun_ir_count_to(ir, GRUN_EMIT(ir, sub, rank, grun_ir_int(ir, op->row->variant)));
        op->out[i] = GRUN_EMIT_WITH(ir, reduce_sum, &(grun_reduce_attrs){ 0 },
                                    GRUN_EMIT(ir, select, past[i - 1], gradient, zero), axes);
    }
    return GRUN_EMIT(ir, select, GRUN_EMIT(ir, bit_or, past[0], past[1]), zero, gradient);
}

#define BOUND_GRADIENTS                                               \
    "float32 float32 float32 float32 -> backprops_wrt_input:float32 " \
    "backprop_wrt_min:float32 backprop_wrt_max:float32"

const grun_tf_op grun_tf_numeric_ops[] = {
    { "Digamma", "T -> T", grun_tf_direct, &grun_op_digamma },
    { "Erfinv", "T -> T", grun_tf_direct, &grun_op_erfinv },
    { "PopulationCount", "T -> uint8", count_bits },
    { "Cross", "T T -> T", cross },
    { "UnravelIndex", "Tidx Tidx -> Tidx", unravel_index },
    { "HistogramFixedWidth", "T T int32 -> dtype=int32", histogram },
    { "Empty", "int32 -> dtype", empty, .stateful = true },
    { "DeepCopy", "T -> T", deep_copy, .stateful = true },
    { "Reverse", "T bool -> T", reverse },

    { "FakeQuantWithMinMaxArgs", "float32 -> float32", fake_quantise },
    { "FakeQuantWithMinMaxVars", "float32 float32 float32 -> float32", fake_quantise },
    { "FakeQuantWithMinMaxVarsPerChannel", "float32 float32 float32 -> float32", fake_quantise,
      .variant = 1 },
    { "FakeQuantWithMinMaxArgsGradient", "float32 float32 -> float32", fake_quantise_gradient },
    { "FakeQuantWithMinMaxVarsGradient", BOUND_GRADIENTS, fake_quantise_gradient },
    { "FakeQuantWithMinMaxVarsPerChannelGradient", BOUND_GRADIENTS, fake_quantise_gradient,
      .variant = 1 },
    { 0 },
};
