/* The fused ops that ONNX Runtime's optimiser leaves in transformers. Passes fuse them again. */
#include <math.h>

#include "kernels/math/reduce.h"
#include "kernels/nn/nn.h"
#include "server/compile/compose/activations.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/attention.h"
#include "server/compile/compose/compose.h"
#include "server/compile/compose/normalise.h"
#include "server/dialects/onnx/operands.h"

#define SKIP_EPSILON 1e-12

/* The variant says whether it is approximate. */
static grun_value *gelu(grun_onnx_call *op)
{
    grun_value *x = grun_ir_sum_of(op->ir, grun_onnx_floating(op, op->in[0]), op->in[1]);
    return grun_ir_gelu(op->ir, x, op->row->variant);
}

static grun_value *quick_gelu(grun_onnx_call *op)
{
    return grun_ir_swish(op->ir, grun_onnx_floating(op, op->in[0]),
                         grun_onnx_float(op, "alpha", 1.702));
}

static grun_value *simplified_norm(grun_onnx_call *op)
{
    return grun_ir_rms_norm(op->ir, grun_onnx_floating(op, op->in[0]),
                            grun_onnx_int(op, "axis", -1), grun_onnx_float(op, "epsilon", 1e-5),
                            op->in[1]);
}

/* The variant says whether it is simplified, and so has no shift among its inputs. */
static grun_value *skip_norm(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    bool simplified = op->row->variant;
    double epsilon = grun_onnx_float(op, "epsilon", SKIP_EPSILON);
    grun_value *x =
        grun_ir_sum_of(ir, grun_onnx_floating(op, op->in[0]), op->in[simplified ? 3 : 4]);
    op->out[3] = x = grun_ir_sum_of(ir, x, op->in[1]);
    return simplified ? grun_ir_rms_norm(ir, x, -1, epsilon, op->in[2])
                      : grun_ir_layer_norm(ir, x, -1, epsilon, op->in[2], op->in[3]);
}

static grun_value *look_up(grun_onnx_call *op, int input, const char *what, grun_value *ids)
{
    return grun_ir_gather(op->ir, grun_onnx_ranked_floats(op, input, what, 2), ids, 0);
}

static grun_value *embed_norm(grun_onnx_call *op)
{
    enum {
        IDS,
        SEGMENT_IDS,
        WORDS,
        POSITIONS,
        SEGMENTS,
        SCALE,
        SHIFT,
        MASK,
        POSITION_IDS
    };
    grun_ir *ir = op->ir;
    if (!op->in[IDS] || !op->in[WORDS] || !op->in[POSITIONS] ||
        !op->in[SEGMENT_IDS] != !op->in[SEGMENTS])
        return grun_onnx_invalid(op, "lacks some of its ids or embeddings");
    grun_value *ids = grun_onnx_shaped(op, IDS, "input_ids", GRUN_INTS(ir, -1, -1));
    grun_value *places = op->in[POSITION_IDS] ? op->in[POSITION_IDS] : grun_ir_places(ir, ids, 1);
    grun_value *x = grun_ir_sum_of(ir, look_up(op, WORDS, "word_embedding", ids),
                                   look_up(op, POSITIONS, "position_embedding", places));
    if (op->in[SEGMENTS])
        x = grun_ir_sum_of(ir, x, look_up(op, SEGMENTS, "segment_embedding", op->in[SEGMENT_IDS]));
    grun_value *mask = grun_onnx_shaped(op, MASK, "mask", grun_ir_dims(ir, ids));
    op->out[1] =
        mask ? GRUN_EMIT_WITH(ir, reduce_sum, &(grun_reduce_attrs){ 0 }, mask, grun_ir_int(ir, 1))
             : grun_ir_zeros(ir, GRUN_I32, grun_ir_extent(ir, ids, 0));
    op->out[2] = x;
    return grun_ir_layer_norm(ir, x, -1, grun_onnx_float(op, "epsilon", SKIP_EPSILON),
                              op->in[SCALE], op->in[SHIFT]);
}

static grun_value *fused_matmul(grun_onnx_call *op)
{
    if (grun_onnx_int(op, "transBatchA", 0) || grun_onnx_int(op, "transBatchB", 0))
        return grun_onnx_unsupported(op, "transposed batch dimensions are not supported");
    if (op->in[0]->fact.shape.rank == 1 || op->in[1]->fact.shape.rank == 1)
        return grun_onnx_unsupported(op, "an operand of rank 1 is not supported");
    grun_matmul_attrs attrs = { .transpose_a = grun_onnx_int(op, "transA", 0) != 0,
                                .transpose_b = grun_onnx_int(op, "transB", 0) != 0 };
    grun_value *y =
        GRUN_EMIT_WITH(op->ir, matmul, &attrs, grun_onnx_floating(op, op->in[0]), op->in[1]);
    return grun_ir_scaled(op->ir, y, grun_onnx_float(op, "alpha", 1));
}

/* Both kinds of attention, from the point where they have three operands split into heads. */

static int64_t head_count(grun_onnx_call *op)
{
    return grun_onnx_int(op, grun_onnx_required(op, "num_heads"), 1);
}

/* Which keys count, given each sequence's length, or a number that is not 0 for each that does. */
static grun_value *unmasked(grun_onnx_call *op, int input, grun_value *scores)
{
    grun_ir *ir = op->ir;
    grun_value *mask = op->in[input];
    int rank = mask->fact.shape.rank;
    if (rank < 1 || rank > 3)
        return grun_onnx_unsupported(op, "only a mask of rank 1, 2 or 3 is supported");
    if (rank == 1) {
        mask = grun_onnx_shaped(op, input, "the mask's lengths", grun_ir_extent(ir, scores, 0));
        mask = GRUN_EMIT(ir, expand_dims, grun_ir_cast(ir, mask, GRUN_I64), GRUN_INTS(ir, 1, 2, 3));
        return GRUN_EMIT(ir, less, grun_ir_places(ir, scores, 3), mask);
    }
    mask = GRUN_EMIT(ir, expand_dims, mask, rank == 2 ? GRUN_INTS(ir, 1, 2) : GRUN_INTS(ir, 1));
    return GRUN_EMIT(ir, less, grun_ir_like(ir, mask, 0), mask);
}

typedef struct attention_operands {
    grun_value *heads[3]; /* queries, and keys and values that include the past */
    grun_value *past_key, *bias;
    int mask; /* the input */
} attention_operands;

static grun_value *attend(grun_onnx_call *op, const attention_operands *in)
{
    grun_ir *ir = op->ir;
    grun_value *x =
        grun_ir_attention_scores(ir, in->heads[0], in->heads[1], grun_onnx_float(op, "scale", 0));
    grun_value *dims = grun_ir_dims(ir, x);
    if (op->in[in->mask])
        x = grun_ir_sum_of(
            ir, x,
            GRUN_EMIT(ir, select, unmasked(op, in->mask, x), grun_ir_like(ir, x, 0),
                      grun_ir_like(ir, x, grun_onnx_float(op, "mask_filter_value", -10000))));
    if (in->bias)
        x = grun_ir_sum_of(ir, x, grun_ir_cast_like(ir, in->bias, x));
    x = GRUN_EMIT(ir, ensure_shape, x, dims);
    if (grun_onnx_int(op, "unidirectional", 0)) {
        grun_value *offset =
            in->past_key ? grun_ir_extent(ir, in->past_key, 2) : grun_ir_int(ir, 0);
        x = GRUN_EMIT(ir, select, grun_ir_attention_window(ir, x, offset, -1, 0), x,
                      grun_ir_like(ir, x, -INFINITY));
    }
    x = grun_ir_attend(ir, GRUN_EMIT(ir, softmax, x, grun_ir_int(ir, -1)), in->heads[2]);
    return grun_ir_join_heads(ir, grun_ir_cast_like(ir, x, in->heads[0]));
}

static grun_value *self_attention(grun_onnx_call *op)
{
    enum {
        INPUT,
        WEIGHTS,
        BIAS,
        MASK,
        PAST,
        SCORE_BIAS,
        PAST_LENGTH
    };
    grun_ir *ir = op->ir;
    if (grun_onnx_int(op, "do_rotary", 0) || grun_onnx_int(op, "past_present_share_buffer", 0) ||
        op->in[PAST_LENGTH])
        return grun_onnx_unsupported(op, "do_rotary and a shared buffer are not supported");
    grun_value *x = grun_ir_matmul(ir, grun_onnx_ranked_floats(op, INPUT, "input", 3),
                                   grun_onnx_ranked_floats(op, WEIGHTS, "weights", 2));
    attention_operands in = { .bias = op->in[SCORE_BIAS], .mask = MASK };
    grun_ir_split(ir, grun_ir_sum_of(ir, x, grun_onnx_ranked_floats(op, BIAS, "bias", 1)),
                  grun_ir_int(ir, -1), grun_onnx_ints_or_input(op, "qkv_hidden_sizes", PAST_LENGTH),
                  3, in.heads);
    for (int i = 0; i < 3; i++)
        in.heads[i] = grun_ir_split_heads(ir, in.heads[i], head_count(op));

    grun_value *past = grun_onnx_shaped_floats(op, PAST, "past", GRUN_INTS(ir, 2, -1, -1, -1, -1));
    grun_value *zero = grun_ir_int(ir, 0);
    for (int i = 0; past && i < 2; i++) {
        grun_value *half =
            GRUN_EMIT_WITH(ir, gather, &(grun_gather_attrs){ 0 }, past, grun_ir_int(ir, i), zero);
        in.heads[1 + i] = grun_ir_after_past(ir, half, in.heads[1 + i]);
        if (i == 0)
            in.past_key = half;
    }
    if (grun_onnx_wants(op, 1))
        op->out[1] = GRUN_EMIT(ir, concat, zero, GRUN_EMIT(ir, expand_dims, in.heads[1], zero),
                               GRUN_EMIT(ir, expand_dims, in.heads[2], zero));
    return attend(op, &in);
}

static grun_value *multi_head_attention(grun_onnx_call *op)
{
    enum {
        QUERY,
        KEY,
        VALUE,
        BIAS,
        MASK,
        SCORE_BIAS,
        PAST_KEY,
        PAST_VALUE,
        INPUTS
    };
    static const char *const names[] = { "query", "key", "value" };
    grun_ir *ir = op->ir;
    if (!op->in[KEY] || !op->in[VALUE] || op->inputs > INPUTS)
        return grun_onnx_unsupported(op, "packed operands and a shared buffer are not supported");
    /* The keys and values of a cross-attention come split into heads, with their bias in them. */
    int packed = op->in[KEY]->fact.shape.rank == 4 ? 1 : 3;
    attention_operands in = { .bias = op->in[SCORE_BIAS], .mask = MASK };
    for (int i = 0; i < 3; i++)
        in.heads[i] = grun_onnx_ranked_floats(op, i, names[i], i < packed ? 3 : 4);
    grun_value *biases[3] = { 0 }, *width = grun_ir_extent(ir, in.heads[QUERY], 2);
    if (op->in[BIAS])
        grun_ir_split(ir, grun_onnx_ranked_floats(op, BIAS, "bias", 1), grun_ir_int(ir, -1),
                      GRUN_JOIN(ir, width, width, GRUN_INTS(ir, -1)), 3, biases);
    for (int i = 0; i < packed; i++)
        in.heads[i] =
            grun_ir_split_heads(ir, grun_ir_sum_of(ir, in.heads[i], biases[i]), head_count(op));

    in.past_key = grun_onnx_ranked_floats(op, PAST_KEY, "past_key", 4);
    op->out[1] = in.heads[KEY] = grun_ir_after_past(ir, in.past_key, in.heads[KEY]);
    op->out[2] = in.heads[VALUE] = grun_ir_after_past(
        ir, grun_onnx_ranked_floats(op, PAST_VALUE, "past_value", 4), in.heads[VALUE]);
    return attend(op, &in);
}

#define ATTENTION "mask_filter_value num_heads scale unidirectional"

const grun_onnx_op grun_onnx_fused_ops[] = {
    { "SimplifiedLayerNormalization", 2, 2, "axis epsilon stash_type", simplified_norm },
    { "com.microsoft:Attention", 2, 7,
      ATTENTION " do_rotary past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim",
      self_attention },
    { "com.microsoft:BiasGelu", 2, 2, "", gelu },
    { "com.microsoft:EmbedLayerNormalization", 1, 9, "epsilon mask_index_type", embed_norm },
    { "com.microsoft:FastGelu", 1, 2, "", gelu, .variant = true },
    { "com.microsoft:FusedMatMul", 2, 2, "alpha transA transB transBatchA transBatchB",
      fused_matmul },
    { "com.microsoft:Gelu", 1, 1, "", gelu },
    { "com.microsoft:MultiHeadAttention", 1, 10, ATTENTION, multi_head_attention },
    { "com.microsoft:QuickGelu", 1, 1, "alpha", quick_gelu },
    { "com.microsoft:SkipLayerNormalization", 3, 5, "epsilon", skip_norm },
    { "com.microsoft:SkipSimplifiedLayerNormalization", 3, 4, "epsilon", skip_norm,
      .variant = true },
    { 0 },
};
