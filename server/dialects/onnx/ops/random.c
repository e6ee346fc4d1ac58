/* Random ops. ONNX does not say which numbers a seed gives. Here each session starts from the
 * beginning of a seed's stream, and each run goes on from where the last one ended. */
#include "server/compile/compose/random.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/onnx/operands.h"

/* Enough for a tensor of that shape. */
static grun_value *stream_for(grun_onnx_call *op, grun_value *shape, double seed)
{
    grun_ir *ir = op->ir;
    if (!grun_onnx_has(op, "seed"))
        return grun_ir_entropy(ir);
    grun_next_stream_attrs seeds = { 0 };
    memcpy(&seeds.key, &seed, sizeof seed);
    grun_value *draws = grun_ir_product(ir, shape);
    return grun_ir_seeded_stream(ir, op->node->name, seeds, grun_ir_blocks_for(ir, draws));
}

static double float_seed(grun_onnx_call *op)
{
    return grun_onnx_float(op, "seed", 0);
}

/* The row's distribution, in the shape and by default the type of the input if there is one. */
static grun_value *filled(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *like = op->in[0], *shape;
    grun_dtype dtype = grun_onnx_dtype(op, "dtype", like ? like->fact.dtype : GRUN_F32);
    if (!grun_dtype_is_float(dtype))
        return grun_onnx_invalid(op, "the result must hold floats, not %s", grun_dtype_text(dtype));
    shape = like ? grun_ir_dims(ir, like)
                 : grun_onnx_ints_or_input(op, grun_onnx_required(op, "shape"), 0);
    if (!shape)
        return &ir->dummy;
    grun_random_attrs attrs = { (grun_distribution)op->row->variant, dtype };
    grun_value *x =
        GRUN_EMIT_WITH(ir, random, &attrs, stream_for(op, shape, float_seed(op)), shape);
    bool is_normal = attrs.distribution == GRUN_NORMAL;
    double offset = grun_onnx_float(op, is_normal ? "mean" : "low", 0);
    double scale =
        is_normal ? grun_onnx_float(op, "scale", 1) : grun_onnx_float(op, "high", 1) - offset;
    return grun_ir_cast(
        ir, grun_ir_plus(ir, grun_ir_scaled(ir, grun_ir_widen(ir, x), scale), offset), dtype);
}

/* For each element of `x`, true with its chance. */
static grun_value *trials(grun_onnx_call *op, grun_value *x, grun_value *chances, double seed)
{
    grun_ir *ir = op->ir;
    chances = grun_ir_widen(ir, grun_onnx_floating(op, chances));
    grun_random_attrs attrs = { GRUN_UNIFORM, chances->fact.dtype };
    grun_value *shape = grun_ir_dims(ir, x);
    return GRUN_EMIT(
        ir, less, GRUN_EMIT_WITH(ir, random, &attrs, stream_for(op, shape, seed), shape), chances);
}

static grun_value *bernoulli(grun_onnx_call *op)
{
    grun_value *x = op->in[0];
    return grun_ir_cast(op->ir, trials(op, x, x, float_seed(op)),
                        grun_onnx_dtype(op, "dtype", x->fact.dtype));
}

static grun_value *multinomial(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *logits = grun_ir_ranked(ir, op->in[0], "the input", 2);
    grun_value *count = GRUN_INTS(ir, grun_onnx_int(op, "sample_size", 1));
    grun_value *shape = GRUN_JOIN(ir, grun_ir_sizes(ir, logits, GRUN_INTS(ir, 0)), count);
    grun_value *classes = GRUN_EMIT(ir, random_classes, stream_for(op, shape, float_seed(op)),
                                    logits, grun_ir_only(ir, count));
    return grun_ir_cast(ir, classes, grun_onnx_dtype(op, "dtype", GRUN_I32));
}

/* (x, ratio, training) -> y, the mask of what is kept. The mask has x's type before opset 10. */
static grun_value *dropout(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = op->in[0], *training = op->in[2] ? grun_ir_only(ir, op->in[2]) : NULL;
    if (!training || (training->fact.dtype == GRUN_BOOL && grun_fact_known(&training->fact) &&
                      !*(const bool *)training->fact.data)) {
        grun_value *kept = grun_ir_scalar(ir, op->opset < 10 ? x->fact.dtype : GRUN_BOOL, 1);
        if (grun_onnx_wants(op, 1))
            op->out[1] = GRUN_EMIT(ir, broadcast, kept, grun_ir_dims(ir, x));
        return x;
    }
    grun_value *wide = grun_ir_widen(ir, grun_onnx_floating(op, x)),
               *one = grun_ir_like(ir, wide, 1);
    grun_value *ratio = op->in[1] ? grun_ir_cast_like(ir, grun_ir_only(ir, op->in[1]), wide)
                                  : grun_ir_like(ir, wide, 0.5);
    grun_value *share = GRUN_EMIT(ir, select, training, GRUN_EMIT(ir, sub, one, ratio), one);
    op->out[1] = trials(op, x, share, (double)grun_onnx_int(op, "seed", 0));
    grun_value *y = GRUN_EMIT(ir, select, op->out[1], GRUN_EMIT(ir, div, wide, share),
                              grun_ir_like(ir, wide, 0));
    return grun_ir_cast_like(ir, y, x);
}

const grun_onnx_op grun_onnx_random_ops[] = {
    { "RandomUniform", 0, 0, "dtype low high seed shape", filled, .variant = GRUN_UNIFORM },
    { "RandomUniformLike", 1, 1, "dtype low high seed", filled, .variant = GRUN_UNIFORM },
    { "RandomNormal", 0, 0, "dtype mean scale seed shape", filled, .variant = GRUN_NORMAL },
    { "RandomNormalLike", 1, 1, "dtype mean scale seed", filled, .variant = GRUN_NORMAL },
    { "Bernoulli", 1, 1, "dtype seed", bernoulli },
    { "Multinomial", 1, 1, "dtype sample_size seed", multinomial },
    { "Dropout", 1, 3, "ratio seed", dropout },
    { 0 },
};
