/* Softmax attention, and rotary position embedding. */
#include <math.h>

#include "kernels/math/reduce.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/attention.h"
#include "server/compile/compose/compose.h"
#include "server/compile/lowering/calls.h"
#include "server/dialects/onnx/operands.h"

enum {
    QUERY,
    KEY,
    VALUE,
    MASK,
    PAST_KEY,
    PAST_VALUE,
    KEY_COUNTS
};

/* Whether input 0 is [batch, sequence, heads * size], rather than split into heads already. */
static bool is_packed(grun_onnx_call *op, const char *heads)
{
    int rank = op->in[0]->fact.shape.rank;
    return rank < 0 ? grun_onnx_int(op, heads, 0) > 0 : rank == 3;
}

static int64_t head_count(grun_onnx_call *op, const char *name)
{
    return grun_onnx_int(op, grun_onnx_required(op, name), 1);
}

static grun_value *by_heads(grun_onnx_call *op, int input, const char *what, const char *heads)
{
    if (!is_packed(op, "q_num_heads"))
        return grun_onnx_ranked_floats(op, input, what, 4);
    return grun_ir_split_heads(op->ir, grun_onnx_ranked_floats(op, input, what, 3),
                               head_count(op, heads));
}

static grun_value *after_past(grun_onnx_call *op, int input, const char *what, grun_value *x)
{
    return grun_ir_after_past(op->ir, grun_onnx_ranked_floats(op, input, what, 4), x);
}

static grun_value *forbid_unless(grun_ir *ir, grun_value *allowed, grun_value *bias,
                                 grun_dtype dtype)
{
    if (!allowed)
        return bias;
    return GRUN_EMIT(ir, select, allowed, bias ? bias : grun_ir_zero(ir, dtype),
                     grun_ir_scalar(ir, dtype, -INFINITY));
}

/* Since opset 24 a mask may stop short of the last keys, which it then forbids. */
static grun_value *mask_bias(grun_onnx_call *op, grun_value *scores)
{
    grun_ir *ir = op->ir;
    grun_dtype dtype = scores->fact.dtype;
    grun_value *mask = op->in[MASK];
    int rank = mask->fact.shape.rank;
    if (rank < 0)
        return grun_onnx_unsupported(op, "the rank of the mask must be known");
    if (rank > 4)
        return grun_onnx_invalid(op, "the mask has rank %d, which is more than 4", rank);
    grun_value *bias = mask->fact.dtype == GRUN_BOOL ? forbid_unless(ir, mask, NULL, dtype)
                                                     : grun_ir_cast(ir, mask, dtype);
    if (rank == 0)
        return GRUN_EMIT(ir, expand_dims, bias, grun_ir_int(ir, 0));
    if (op->opset < 24)
        return bias;
    grun_value *missing =
        GRUN_EMIT(ir, sub, grun_ir_extent(ir, scores, -1), grun_ir_extent(ir, mask, -1));
    grun_value *amounts = GRUN_JOIN(ir, grun_ir_ints(ir, (int64_t[7]){ 0 }, 2 * rank - 1), missing);
    return GRUN_EMIT_WITH(ir, pad, &(grun_pad_attrs){ GRUN_PAD_CONSTANT }, bias,
                          GRUN_EMIT(ir, reshape, amounts, GRUN_INTS(ir, rank, 2)),
                          grun_ir_scalar(ir, dtype, -INFINITY));
}

static int64_t window_size(grun_onnx_call *op, const char *name)
{
    int64_t size = grun_onnx_int(op, name, -1);
    if (size < -1)
        grun_onnx_invalid(op, "%s must be -1 or more", name);
    return GRUN_MAX(size, -1);
}

/* All that is added to the scores, or NULL. */
static grun_value *score_bias(grun_onnx_call *op, grun_value *scores)
{
    grun_ir *ir = op->ir;
    grun_dtype dtype = scores->fact.dtype;
    grun_value *bias = op->in[MASK] ? mask_bias(op, scores) : NULL, *offset = grun_ir_int(ir, 0);
    if (op->in[PAST_KEY])
        offset = grun_ir_extent(ir, op->in[PAST_KEY], 2);
    if (op->in[KEY_COUNTS]) {
        grun_value *counts =
            grun_onnx_shaped(op, KEY_COUNTS, "nonpad_kv_seqlen", grun_ir_extent(ir, scores, 0));
        counts = GRUN_EMIT(ir, expand_dims, counts, GRUN_INTS(ir, 1, 2, 3));
        offset = GRUN_EMIT(ir, sub, counts, grun_ir_extent(ir, scores, 2));
        bias = forbid_unless(ir, GRUN_EMIT(ir, less, grun_ir_places(ir, scores, 3), counts), bias,
                             dtype);
    }
    int64_t before = window_size(op, "left_window_size");
    int64_t after = window_size(op, "right_window_size");
    if (grun_onnx_int(op, "is_causal", 0))
        after = 0;
    return forbid_unless(ir, grun_ir_attention_window(ir, scores, offset, before, after), bias,
                         dtype);
}

/* Zeroes the rows of `x` for the queries that may see no key. A causal mask alone leaves none. */
static grun_value *zero_blind_rows(grun_onnx_call *op, grun_value *x, grun_value *bias)
{
    grun_ir *ir = op->ir;
    if (!op->in[MASK] && !op->in[KEY_COUNTS] && window_size(op, "left_window_size") < 0)
        return x;
    grun_value *best =
        GRUN_EMIT_WITH(ir, reduce_max, &(grun_reduce_attrs){ true }, bias, grun_ir_int(ir, -1));
    grun_value *blind = GRUN_EMIT(ir, equal, best, grun_ir_scalar(ir, best->fact.dtype, -INFINITY));
    return GRUN_EMIT(ir, select, blind, grun_ir_zero(ir, x->fact.dtype), x);
}

static grun_value *soft_cap(grun_ir *ir, grun_value *x, double cap)
{
    if (!(cap > 0))
        return x;
    grun_value *limit = grun_ir_scalar(ir, x->fact.dtype, cap);
    return GRUN_EMIT(ir, mul, GRUN_EMIT(ir, tanh, GRUN_EMIT(ir, div, x, limit)), limit);
}

static grun_value *attention(grun_onnx_call *op)
{
    enum {
        SCALED,
        CAPPED,
        BIASED,
        WEIGHTS,
        STAGES
    };
    grun_ir *ir = op->ir;
    int64_t shown = grun_onnx_int(op, "qk_matmul_output_mode", SCALED);
    if (shown < 0 || shown >= STAGES)
        return grun_onnx_invalid(op, "qk_matmul_output_mode must be from 0 to 3");
    if (!op->in[PAST_KEY] != !op->in[PAST_VALUE])
        return grun_onnx_invalid(op, "past_key and past_value must be given together");
    if (op->in[PAST_KEY] && op->in[KEY_COUNTS])
        return grun_onnx_invalid(op, "nonpad_kv_seqlen cannot be given with past_key");
    grun_value *query = by_heads(op, QUERY, "Q", "q_num_heads");
    grun_value *key = after_past(op, PAST_KEY, "past_key", by_heads(op, KEY, "K", "kv_num_heads"));
    grun_value *value =
        after_past(op, PAST_VALUE, "past_value", by_heads(op, VALUE, "V", "kv_num_heads"));

    grun_value *stage[STAGES];
    stage[SCALED] = grun_ir_attention_scores(ir, query, key, grun_onnx_float(op, "scale", 0));
    stage[CAPPED] = soft_cap(ir, stage[SCALED], grun_onnx_float(op, "softcap", 0));
    grun_value *bias = score_bias(op, stage[SCALED]);
    stage[BIASED] = stage[CAPPED];
    if (bias)
        stage[BIASED] = GRUN_EMIT(ir, ensure_shape, GRUN_EMIT(ir, add, stage[CAPPED], bias),
                                  grun_ir_dims(ir, stage[SCALED]));
    /* Half floats are widened throughout, so only float64 is a greater precision to ask for. */
    grun_value *logits = stage[BIASED];
    if (grun_onnx_dtype(op, "softmax_precision", GRUN_F32) == GRUN_F64)
        logits = grun_ir_cast(ir, logits, GRUN_F64);
    grun_value *weights =
        grun_ir_cast_like(ir, GRUN_EMIT(ir, softmax, logits, grun_ir_int(ir, -1)), stage[BIASED]);
    stage[WEIGHTS] = zero_blind_rows(op, weights, bias);
    op->out[1] = key;
    op->out[2] = value;
    op->out[3] = grun_ir_cast_like(ir, stage[shown], query);

    grun_value *y = zero_blind_rows(op, grun_ir_attend(ir, weights, value), bias);
    y = grun_ir_cast_like(ir, y, query);
    return is_packed(op, "q_num_heads") ? grun_ir_join_heads(ir, y) : y;
}

/* `x` after the subgraph of that name, if there is one. */
static grun_value *modified(grun_onnx_call *op, const char *name, grun_value *x)
{
    grun_ir *ir = op->ir;
    if (!grun_onnx_has(op, name))
        return x;
    grun_onnx_subgraph graph = grun_onnx_graph(op, name);
    if (graph.inputs != 1 || graph.outputs != 1)
        return grun_onnx_invalid(op, "%s must have one input and one output", name);
    grun_value **in = grun_ir_alloc(ir, 1 + (size_t)op->capture_count, sizeof(grun_value *));
    if (ir->status != GRUN_OK)
        return &ir->dummy;
    in[0] = x;
    for (int i = 0; i < op->capture_count; i++)
        in[1 + i] = op->captured[i];
    grun_value *y = NULL;
    grun_call_site site = { op->lowering->caller, ir, in, 1 + op->capture_count, &y, 1 };
    if (!grun_lower_call(&site, graph.function) || !y)
        return grun_onnx_invalid(op, "%s always fails", name);
    return GRUN_EMIT(ir, ensure_shape, grun_ir_cast_like(ir, y, x), grun_ir_dims(ir, x));
}

static grun_value *flex_attention(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *query = grun_onnx_ranked_floats(op, QUERY, "Q", 4);
    grun_value *key = grun_onnx_ranked_floats(op, KEY, "K", 4);
    grun_value *value = grun_onnx_ranked_floats(op, VALUE, "V", 4);
    grun_dtype dtype = query->fact.dtype;
    grun_dtype precision =
        grun_onnx_dtype(op, "softmax_precision", dtype == GRUN_F64 ? GRUN_F64 : GRUN_F32);
    grun_value *x = grun_ir_attention_scores(ir, query, key, grun_onnx_float(op, "scale", 0));
    x = modified(op, "score_mod", grun_ir_cast(ir, x, precision));
    x = modified(op, "prob_mod", GRUN_EMIT(ir, softmax, x, grun_ir_int(ir, -1)));
    return grun_ir_cast(ir, grun_ir_attend(ir, x, value), dtype);
}

typedef struct rotation {
    int tables;         /* the input of cosines, which that of sines follows */
    grun_value *places; /* [batch, sequence], or NULL if the tables have those axes */
    int heads_axis;
    int64_t turned; /* how many elements of a head; 0 for all */
    bool interleaved;
} rotation;

/* A table of cosines or sines, as [batch, sequence, pairs] with an axis for the heads put in. */
static grun_value *angles(grun_onnx_call *op, const rotation *by, bool sines, grun_value *pairs)
{
    grun_ir *ir = op->ir;
    grun_value *outer = by->places ? GRUN_INTS(ir, -1) : GRUN_INTS(ir, -1, -1);
    grun_value *table = grun_onnx_shaped_floats(
        op, by->tables + sines, sines ? "sin_cache" : "cos_cache", GRUN_JOIN(ir, outer, pairs));
    if (by->places)
        table = grun_ir_gather(ir, table, by->places, 0);
    return GRUN_EMIT(ir, expand_dims, table, grun_ir_int(ir, by->heads_axis));
}

static grun_value *rotate(grun_onnx_call *op, grun_value *x, const rotation *by)
{
    grun_ir *ir = op->ir;
    grun_value *parts[2] = { x }, *axis = grun_ir_int(ir, 3);
    bool partial = by->turned && by->turned != x->fact.shape.dims[3];
    if (partial)
        grun_ir_split(ir, x, axis, GRUN_INTS(ir, by->turned, -1), 2, parts);
    grun_value *pairs = GRUN_EMIT(ir, div, grun_ir_extent(ir, parts[0], 3), GRUN_INTS(ir, 2));
    grun_value *cos = angles(op, by, false, pairs), *sin = angles(op, by, true, pairs);
    x = grun_ir_rotate_pairs(ir, parts[0], cos, sin, by->interleaved);
    return partial ? GRUN_EMIT(ir, concat, axis, x, parts[1]) : x;
}

/* Input 0, rotated. If it is packed, it has that many heads. */
static grun_value *rotate_input(grun_onnx_call *op, bool packed, int64_t heads, int tables,
                                grun_value *places)
{
    grun_ir *ir = op->ir;
    rotation by = { tables, places, packed ? 2 : 1, grun_onnx_int(op, "rotary_embedding_dim", 0),
                    grun_onnx_int(op, "interleaved", 0) };
    grun_value *x = grun_onnx_ranked_floats(op, 0, "X", packed ? 3 : 4);
    if (!packed)
        return rotate(op, x, &by);
    return GRUN_EMIT(ir, reshape, rotate(op, grun_ir_unpack(ir, x, heads), &by),
                     grun_ir_dims(ir, x));
}

static grun_value *rotary_embedding(grun_onnx_call *op)
{
    bool packed = is_packed(op, "num_heads");
    return rotate_input(op, packed, packed ? head_count(op, "num_heads") : 0, 1,
                        grun_onnx_shaped(op, 3, "position_ids", GRUN_INTS(op->ir, -1, -1)));
}

/* The ops of ONNX Runtime's domain that exporters of language models write. */

/* How many elements a table of cosines turns, or 0 if that is not known yet. */
static int64_t turned_by(const grun_value *table)
{
    const grun_shape *shape = &table->fact.shape;
    return shape->rank == 2 && shape->dims[1] > 0 && shape->dims[1] <= INT32_MAX
               ? 2 * shape->dims[1]
               : 0;
}

/* The positions are a matrix, or a vector that holds the first. */
static grun_value *runtime_rotary_embedding(grun_onnx_call *op)
{
    enum {
        INPUT,
        POSITIONS,
        COSINES
    };
    grun_ir *ir = op->ir;
    if (grun_onnx_int(op, "is_packed_batching", 0) || grun_onnx_float(op, "scale", 1) != 1)
        return grun_onnx_unsupported(op, "is_packed_batching and scale are not supported");
    bool packed = op->in[INPUT]->fact.shape.rank != 4;
    grun_value *places;
    if (op->in[POSITIONS]->fact.shape.rank == 1) {
        places = GRUN_EMIT(ir, add, grun_ir_places(ir, op->in[INPUT], packed ? 1 : 2),
                           grun_onnx_shaped(op, POSITIONS, "position_ids", GRUN_INTS(ir, 1)));
        places = GRUN_EMIT(ir, expand_dims, places, grun_ir_int(ir, 0));
    } else {
        places = grun_onnx_shaped(op, POSITIONS, "position_ids", GRUN_INTS(ir, -1, -1));
    }
    int64_t heads = grun_onnx_int(op, "num_heads", 0);
    if (!packed || heads)
        return rotate_input(op, packed, heads, COSINES, places);

    /* The tables tell the size of a head. */
    grun_value *x = grun_onnx_ranked_floats(op, INPUT, "input", 3);
    grun_value *size = GRUN_EMIT(ir, mul, grun_ir_extent(ir, op->in[COSINES], 1), GRUN_INTS(ir, 2));
    grun_value *shape = GRUN_JOIN(ir, grun_ir_dims_between(ir, x, 0, 2),
                                  GRUN_EMIT(ir, div, grun_ir_extent(ir, x, 2), size), size);
    rotation by = { COSINES, places, 2, .interleaved = grun_onnx_int(op, "interleaved", 0) };
    return GRUN_EMIT(ir, reshape, rotate(op, GRUN_EMIT(ir, reshape, x, shape), &by),
                     grun_ir_dims(ir, x));
}

enum {
    GROUP_PAST_KEY = VALUE + 1,
    GROUP_PAST_VALUE,
    GROUP_LAST_PLACES,
    GROUP_TOTAL,
    GROUP_COSINES,
    GROUP_SINES,
    GROUP_POSITIONS,
    GROUP_BIAS
};

/* The queries, keys and values, which may all be in input 0. */
static void group_operands(grun_onnx_call *op, grun_value **heads)
{
    static const char *const names[] = { "query", "key", "value" };
    grun_ir *ir = op->ir;
    int64_t many = head_count(op, "num_heads"), few = head_count(op, "kv_num_heads");
    if (many < 1 || few < 1 || many > INT32_MAX || many % few)
        grun_onnx_invalid(op, "num_heads must be a positive multiple of kv_num_heads");
    if (ir->status != GRUN_OK)
        many = few = 1;
    if (op->in[KEY]) {
        for (int i = QUERY; i <= VALUE; i++)
            heads[i] = grun_ir_split_heads(ir, grun_onnx_ranked_floats(op, i, names[i], 3),
                                           i == QUERY ? many : few);
        return;
    }
    grun_value *all = grun_onnx_ranked_floats(op, QUERY, names[QUERY], 3);
    all = grun_ir_split_heads(ir, all, many + 2 * few);
    grun_ir_split(ir, all, grun_ir_int(ir, 1), GRUN_INTS(ir, many, few, few), 3, heads);
}

/* Each sequence of a batch fills its own part of the cache. Counts are int64 scalars. */
typedef struct cache_layout {
    grun_value *steps, *room;
    grun_value *starts; /* [batch, 1]: where the new steps go */
} cache_layout;

static cache_layout cache_layout_of(grun_onnx_call *op, grun_value *query)
{
    grun_ir *ir = op->ir;
    grun_value *zero = grun_ir_int(ir, 0), *past = op->in[GROUP_PAST_KEY];
    grun_value *held = past ? grun_ir_only(ir, grun_ir_extent(ir, past, 2)) : zero;
    grun_value *total = grun_ir_cast(ir, grun_ir_only(ir, op->in[GROUP_TOTAL]), GRUN_I64);
    grun_value *steps = grun_ir_only(ir, grun_ir_extent(ir, query, 2));
    grun_value *room = GRUN_EMIT(ir, max, total, held);

    /* Looking the start up refuses a last place that leaves a gap, or is outside the cache. */
    grun_value *most = GRUN_EMIT(ir, min, GRUN_EMIT(ir, add, held, steps), total);
    grun_value *counts = grun_ir_plus(ir, grun_ir_count_to(ir, most), 1);
    grun_value *starts = GRUN_EMIT(ir, max, GRUN_EMIT(ir, sub, counts, steps), zero);
    grun_value *last = GRUN_EMIT(ir, reshape, op->in[GROUP_LAST_PLACES],
                                 GRUN_JOIN(ir, grun_ir_extent(ir, query, 0), GRUN_INTS(ir, 1)));
    return (cache_layout){
        steps, room, GRUN_EMIT_WITH(ir, gather, &(grun_gather_attrs){ 0 }, starts, last, zero)
    };
}

/* Each sequence's past, then its new steps, then zeros. */
static grun_value *cached(grun_ir *ir, const cache_layout *cache, grun_value *past, grun_value *x)
{
    grun_value *axis = grun_ir_int(ir, 2);
    grun_value *row = GRUN_JOIN(ir, grun_ir_dims_between(ir, x, 0, 2), GRUN_INTS(ir, 1),
                                grun_ir_extent(ir, x, 3));
    grun_value *zeros = grun_ir_zeros(ir, x->fact.dtype, row);
    grun_value *rows =
        past ? GRUN_EMIT(ir, concat, axis, x, zeros, past) : GRUN_EMIT(ir, concat, axis, x, zeros);
    grun_value *places = grun_ir_count_to(ir, cache->room);
    grun_value *step = GRUN_EMIT(ir, sub, places, cache->starts);
    grun_value *sources = GRUN_EMIT(ir, select, grun_ir_is_negative(ir, step),
                                    GRUN_EMIT(ir, add, places, grun_ir_plus(ir, cache->steps, 1)),
                                    GRUN_EMIT(ir, min, step, cache->steps));
    return GRUN_EMIT_WITH(ir, gather, &(grun_gather_attrs){ .batch_dims = 1 }, rows, sources, axis);
}

static grun_value *group_query_attention(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    for (int i = GROUP_POSITIONS; i < op->inputs; i++)
        if (op->in[i] && i != GROUP_BIAS)
            return grun_onnx_unsupported(op, "input %d is not supported", i);
    bool rotary = grun_onnx_int(op, "do_rotary", 0);
    if (!op->in[GROUP_LAST_PLACES] || !op->in[GROUP_TOTAL])
        return grun_onnx_invalid(op, "lacks seqlens_k or total_sequence_length");
    if (rotary && (!op->in[GROUP_COSINES] || !op->in[GROUP_SINES]))
        return grun_onnx_invalid(op, "do_rotary needs cos_cache and sin_cache");
    if (!op->in[KEY] != !op->in[VALUE] || !op->in[GROUP_PAST_KEY] != !op->in[GROUP_PAST_VALUE])
        return grun_onnx_invalid(op, "keys and values must be given together");
    int64_t window = window_size(op, "local_window_size");
    if (window == 0)
        return grun_onnx_invalid(op, "local_window_size must not be 0");

    grun_value *heads[3];
    group_operands(op, heads);
    cache_layout cache = cache_layout_of(op, heads[QUERY]);
    if (rotary) {
        grun_value *places = GRUN_EMIT(ir, add, cache.starts, grun_ir_count_to(ir, cache.steps));
        rotation by = { GROUP_COSINES, places, 1, turned_by(op->in[GROUP_COSINES]),
                        grun_onnx_int(op, "rotary_interleaved", 0) };
        heads[QUERY] = rotate(op, heads[QUERY], &by);
        heads[KEY] = rotate(op, heads[KEY], &by);
    }
    grun_value *shape = GRUN_JOIN(ir, GRUN_INTS(ir, -1, -1), grun_ir_extent(ir, heads[QUERY], 2),
                                  GRUN_INTS(ir, -1));
    for (int i = KEY; i <= VALUE; i++) {
        grun_value *past = grun_onnx_ranked_floats(op, GROUP_PAST_KEY + i - KEY, "the past", 4);
        op->out[i] = cached(ir, &cache, past, GRUN_EMIT(ir, ensure_shape, heads[i], shape));
    }

    grun_value *x =
        grun_ir_attention_scores(ir, heads[QUERY], op->out[KEY], grun_onnx_float(op, "scale", 0));
    x = soft_cap(ir, x, grun_onnx_float(op, "softcap", 0));
    if (op->in[GROUP_BIAS])
        x = GRUN_EMIT(ir, ensure_shape, GRUN_EMIT(ir, add, x, grun_onnx_wide_input(op, GROUP_BIAS)),
                      grun_ir_dims(ir, x));
    grun_value *offset = GRUN_EMIT(ir, expand_dims, cache.starts, GRUN_INTS(ir, 2, 3));
    x = forbid_unless(ir, grun_ir_attention_window(ir, x, offset, window - 1, 0), x, x->fact.dtype);
    x = grun_ir_attend(ir, GRUN_EMIT(ir, softmax, x, grun_ir_int(ir, -1)), op->out[VALUE]);
    return grun_ir_join_heads(ir, grun_ir_cast_like(ir, x, heads[QUERY]));
}

const grun_onnx_op grun_onnx_attention_ops[] = {
    { "Attention", 3, 7,
      "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
      "right_window_size scale softcap softmax_precision",
      attention },
    { "RotaryEmbedding", 3, 4, "interleaved num_heads rotary_embedding_dim", rotary_embedding },
    { "ai.onnx.preview:FlexAttention", 3, 3, "prob_mod scale score_mod softmax_precision",
      flex_attention },
    { "com.microsoft:GroupQueryAttention", 1, 17,
      "do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale softcap",
      group_query_attention },
    { "com.microsoft:RotaryEmbedding", 4, 4,
      "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
      runtime_rotary_embedding },
    { 0 },
};
