/* LinearAttention: each step writes the product of a key and a value into a memory, which the
 * queries read.
 *
 * Here every operand is [time, batch, key heads, value heads to each, rows, columns], with a size
 * of 1 where it is shared. The memory lacks the first axis, and its matrices are key by value. */
#include "kernels/math/elementwise.h"
#include "server/compile/compose/attention.h"
#include "server/compile/compose/compose.h"
#include "server/compile/compose/recurrent.h"
#include "server/dialects/onnx/operands.h"

enum {
    QUERY,
    KEY,
    VALUE,
    PAST_STATE,
    DECAY,
    BETA,
    OPERANDS
};

/* The update rules, as their places in the list of choices. */
enum {
    NOT_GATED = 1,
    NOT_DELTA = 2
};
#define UPDATE_RULES "gated_delta delta gated linear"

typedef struct heads {
    int64_t queries, keys, values;
} heads;

/* The states are the output and the memory, or just the memory if there is no query. */
static void step(const void *context, grun_ir *ir, grun_value *time, grun_value *const *operands,
                 grun_value **state)
{
    (void)context;
    grun_value *now[OPERANDS] = { 0 };
    for (int i = 0; i < OPERANDS; i++)
        if (operands[i])
            now[i] = grun_ir_gather(ir, operands[i], time, 0);
    grun_value **memory = &state[now[QUERY] ? 1 : 0], *written = now[VALUE];
    if (now[DECAY])
        *memory = GRUN_EMIT(ir, mul, *memory, now[DECAY]);
    if (now[BETA])
        written = GRUN_EMIT(ir, mul, now[BETA],
                            GRUN_EMIT(ir, sub, written, grun_ir_matmul(ir, now[KEY], *memory)));
    grun_value *column = GRUN_EMIT(ir, transpose, now[KEY], GRUN_INTS(ir, 0, 1, 2, 4, 3));
    *memory = GRUN_EMIT(ir, add, *memory, GRUN_EMIT(ir, mul, column, written));
    if (now[QUERY])
        state[0] = grun_ir_matmul(ir, now[QUERY], *memory);
}

/* From [batch, time, all of the rest]. `counts` has the three sizes before the last. */
static grun_value *arranged(grun_ir *ir, grun_value *x, const int64_t counts[3])
{
    x = GRUN_EMIT(ir, transpose, grun_ir_cast(ir, x, GRUN_F32), GRUN_INTS(ir, 1, 0, 2));
    x = grun_ir_unpack(ir, x, counts[0] * counts[1] * counts[2]);
    return GRUN_EMIT(ir, reshape, x,
                     GRUN_JOIN(ir, grun_ir_extent(ir, x, 0), grun_ir_extent(ir, x, 1),
                               grun_ir_ints(ir, counts, 3), grun_ir_extent(ir, x, 3)));
}

static void read_operands(grun_onnx_call *op, const heads *count, grun_value *outer,
                          grun_value **operands)
{
    grun_ir *ir = op->ir;
    grun_value *shape = GRUN_JOIN(ir, outer, GRUN_INTS(ir, -1));
    const int64_t by_query[] = { count->keys, 1, count->queries / count->keys };
    const int64_t by_key[] = { count->keys, 1, 1 };
    const int64_t by_value[] = { count->keys, count->values / count->keys, 1 };
    operands[QUERY] = arranged(ir, grun_onnx_shaped_floats(op, QUERY, "query", shape), by_query);
    operands[KEY] = arranged(ir, grun_onnx_shaped_floats(op, KEY, "key", shape), by_key);
    operands[VALUE] = arranged(ir, grun_onnx_shaped_floats(op, VALUE, "value", shape), by_value);
    if (op->in[DECAY]) {
        grun_value *logs =
            arranged(ir, grun_onnx_shaped_floats(op, DECAY, "decay", shape), by_value);
        operands[DECAY] =
            GRUN_EMIT(ir, transpose, GRUN_EMIT(ir, exp, logs), GRUN_INTS(ir, 0, 1, 2, 3, 5, 4));
    }
    if (op->in[BETA]) {
        grun_value *rates =
            GRUN_EMIT(ir, broadcast, grun_onnx_shaped_floats(op, BETA, "beta", shape),
                      GRUN_JOIN(ir, outer, GRUN_INTS(ir, count->values)));
        operands[BETA] = arranged(ir, rates, by_value);
    }
}

static heads read_heads(grun_onnx_call *op)
{
    heads count = { grun_onnx_int(op, grun_onnx_required(op, "q_num_heads"), 1),
                    grun_onnx_int(op, grun_onnx_required(op, "kv_num_heads"), 1),
                    grun_onnx_int(op, "v_num_heads", 0) };
    if (count.keys < 1 || count.queries < 1 || count.queries % count.keys)
        grun_onnx_invalid(op, "q_num_heads must be a positive multiple of kv_num_heads");
    else if (!count.values)
        count.values = count.keys;
    else if (count.values < 0 || count.values % count.keys || count.queries != count.keys)
        grun_onnx_invalid(op, "v_num_heads must be a multiple of kv_num_heads, and q_num_heads "
                              "must then equal that");
    return count;
}

static grun_value *batch_first(grun_ir *ir, grun_value *x, grun_value *shape, grun_dtype dtype)
{
    x = GRUN_EMIT(ir, transpose, x, GRUN_INTS(ir, 1, 0, 2, 3, 4, 5));
    return grun_ir_cast(ir, GRUN_EMIT(ir, reshape, x, shape), dtype);
}

static grun_value *linear_attention(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    int rule = grun_onnx_choice(op, "update_rule", UPDATE_RULES);
    if (!op->in[DECAY] != !!(rule & NOT_GATED) || !op->in[BETA] != !!(rule & NOT_DELTA))
        return grun_onnx_invalid(op, "decay goes with just the gated update rules, and beta with "
                                     "just the delta rules");
    heads count = read_heads(op);
    grun_value *query = grun_onnx_ranked_floats(op, QUERY, "query", 3);
    if (ir->status != GRUN_OK)
        return &ir->dummy;
    grun_value *batch = grun_ir_extent(ir, query, 0), *operands[OPERANDS] = { 0 };
    grun_value *outer = GRUN_JOIN(ir, batch, grun_ir_extent(ir, query, 1));
    read_operands(op, &count, outer, operands);

    grun_value *queries = operands[QUERY], *zero = grun_ir_zero(ir, GRUN_F32);
    grun_value *rows = grun_ir_extent(ir, queries, 5);
    grun_value *columns = grun_ir_extent(ir, operands[VALUE], 5);
    operands[KEY] = GRUN_EMIT(ir, ensure_shape, operands[KEY],
                              GRUN_JOIN(ir, GRUN_INTS(ir, -1, -1, -1, -1, -1), rows));
    grun_value *stack = GRUN_JOIN(ir, batch, GRUN_INTS(ir, count.keys, count.values / count.keys));
    grun_value *each = GRUN_JOIN(ir, GRUN_INTS(ir, count.values), rows, columns);
    grun_value *given_shape = GRUN_JOIN(ir, batch, each);
    grun_value *memory_shape = GRUN_JOIN(ir, stack, rows, columns);
    grun_value *past = grun_onnx_shaped_floats(op, PAST_STATE, "past_state", given_shape);
    grun_value *state[] = {
        GRUN_EMIT(ir, broadcast, zero,
                  GRUN_JOIN(ir, stack, grun_ir_extent(ir, queries, 4), columns)),
        past ? GRUN_EMIT(ir, reshape, grun_ir_cast(ir, past, GRUN_F32), memory_shape)
             : GRUN_EMIT(ir, broadcast, zero, memory_shape),
    };

    /* If every memory is kept, the queries read them all at once afterwards. */
    int keeps = grun_onnx_wants(op, 2);
    operands[QUERY] = keeps ? NULL : queries;
    grun_value *last[2];
    grun_recurrence run = { grun_ir_places(ir, query, 1), state + keeps, 2 - keeps };
    grun_value *y =
        grun_ir_recur(ir, &run, &(grun_cell){ step, NULL, operands, OPERANDS }, last + keeps);
    grun_dtype state_dtype = (past ? past : query)->fact.dtype;
    op->out[1] = grun_ir_cast(ir, GRUN_EMIT(ir, reshape, last[1], given_shape), state_dtype);
    if (keeps) {
        op->out[2] = batch_first(ir, y, GRUN_JOIN(ir, outer, each), state_dtype);
        y = grun_ir_matmul(ir, queries, y);
    }
    grun_value *scale = grun_ir_attention_scale(ir, queries, grun_onnx_float(op, "scale", 0));
    grun_value *width =
        GRUN_EMIT(ir, mul, columns, GRUN_INTS(ir, GRUN_MAX(count.queries, count.values)));
    return batch_first(ir, GRUN_EMIT(ir, mul, y, grun_ir_cast(ir, scale, GRUN_F32)),
                       GRUN_JOIN(ir, outer, width), query->fact.dtype);
}

const grun_onnx_op grun_onnx_linear_attention_ops[] = {
    { "LinearAttention", 3, 6, "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads",
      linear_attention },
    { 0 },
};
