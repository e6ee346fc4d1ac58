/* Keeps a quantised graph in bytes. A Dequantise sinks through whatever only moves or picks
 * elements, and a product of two becomes a product of bytes that is scaled afterwards. Its sums are
 * exact, which those of floats are not. requantise.c deals with what follows such a product. */
#include "server/compile/passes/quantised.h"

#include "kernels/math/elementwise.h"
#include "server/compile/compose/compose.h"

/* So many products of two differences of bytes cannot overflow an int32. */
#define MOST_TERMS 32768

static grun_value *dequantise_like(grun_ir *ir, grun_value *codes, const grun_coding *like)
{
    return GRUN_EMIT(ir, dequantise, codes, grun_ir_only(ir, like->in[1]),
                     grun_ir_only(ir, like->in[2]));
}

/* The kernels read unsigned activations in place, so signed ones are shifted as they are made. */
static grun_value *make_unsigned(grun_ir *ir, const grun_ir_node *node)
{
    grun_coding from, to;
    if (!grun_is_coding(node->out, &grun_op_dequantise, &from) || from.dtype != GRUN_I8 ||
        !grun_is_coding(from.in[0], &grun_op_quantise, &to))
        return NULL;
    grun_value *codes = GRUN_EMIT(ir, quantise, to.in[0], to.in[1],
                                  grun_ir_scalar(ir, GRUN_U8, to.zero - INT8_MIN));
    return GRUN_EMIT(ir, dequantise, codes, from.in[1],
                     grun_ir_scalar(ir, GRUN_U8, from.zero - INT8_MIN));
}

/* The maximum of nothing is no byte. */
static bool windows_meet_image(const grun_pool_attrs *attrs)
{
    const grun_window *window = &attrs->window;
    for (int i = 0; i < window->rank; i++)
        if (window->dilations[i] != 1 ||
            GRUN_MAX(window->before[i], window->after[i]) >= attrs->size[i])
            return false;
    return true;
}

static bool suits_codes(const grun_ir_node *node)
{
    if (node->op == &grun_op_max_pool)
        return windows_meet_image(node->attrs);
    return node->op->traits & GRUN_OP_MOVES && node->op != &grun_op_gather_nd &&
           node->out->fact.dtype == GRUN_F32;
}

/* Every operand that is moved must be dequantised alike, or be a zero to fill with. */
static void sink(grun_ir *ir, grun_ir_node *node)
{
    grun_coding first = { 0 }, each;
    grun_value **in = NULL;
    for (int i = 0; i < node->inputs; i++) {
        grun_value *operand = node->in[i];

        if (operand->fact.dtype != GRUN_F32)
            continue;
        if (grun_is_coding(operand, &grun_op_dequantise, &each) &&
            (!in || grun_codings_agree(&first, &each))) {
            first = each;
            in = in ? in : grun_ir_alloc(ir, (size_t)node->inputs, sizeof(grun_value *));
            if (!in)
                return;
            in[i] = each.in[0];
        } else if (in && node->op == &grun_op_pad && grun_is_exactly(operand, node->out, 0)) {
            in[i] = grun_ir_only(ir, first.in[2]);
        } else {
            return;
        }
    }
    if (!in)
        return;
    for (int i = 0; i < node->inputs; i++)
        in[i] = in[i] ? in[i] : node->in[i];
    grun_value **out = grun_ir_redo_all(ir, node, in);
    for (int i = 0; out && i < node->outputs; i++)
        grun_ir_replace(ir, &node->out[i], dequantise_like(ir, out[i], &first));
}

/* Whether a setting of a tensor of that rank varies along no other axis. */
static bool lies_along(const grun_value *setting, int rank, int64_t axis)
{
    const grun_shape *shape = &setting->fact.shape;
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] != 1 && rank - shape->rank + i != axis)
            return false;
    return true;
}

/* The Dequantise of constant weights that has a setting for all their columns or for each, or NULL.
 * `order` is the transposition that follows it, with or without a swap of a matrix's axes. */
static const grun_ir_node *weights_of(const grun_value *value, bool swapped, grun_ints *order)
{
    int rank = value->fact.shape.rank;
    const grun_value *turned = grun_untransposed(value, order);
    const grun_ir_node *node = grun_made_by(turned ? turned : value, &grun_op_dequantise);
    if (!node || rank < 2 || !grun_fact_known(&node->in[0]->fact) ||
        !grun_shape_equal(&node->in[0]->fact.shape, &node->out->fact.shape))
        return NULL;
    for (int i = 0; !turned && i < rank; i++)
        order->items[i] = i;
    order->count = rank;
    if (swapped) {
        order->items[0] = !order->items[0];
        order->items[1] = !order->items[1];
    }
    int64_t axis = order->items[rank - 1], columns = node->out->fact.shape.dims[axis];
    int64_t count = grun_shape_count(&node->out->fact.shape);
    bool suits = count && count / columns <= MOST_TERMS && lies_along(node->in[1], rank, axis) &&
                 lies_along(node->in[2], rank, axis);
    return suits ? node : NULL;
}

static grun_value *multiply_bytes(grun_ir *ir, const grun_ir_node *node)
{
    grun_byte_attrs attrs = { .epilogue.has_scale = true, .result = GRUN_F32 };
    const grun_matmul_attrs *matmul = node->attrs;
    const grun_conv_attrs *conv = node->attrs;
    bool convolves = node->op == &grun_op_conv;
    if (convolves ? conv->depthwise : matmul->transpose_a || node->in[1]->fact.shape.rank != 2)
        return NULL;
    if (convolves)
        attrs.window = conv->window;
    grun_coding a;
    grun_ints order;
    const grun_ir_node *b = weights_of(node->in[1], !convolves && matmul->transpose_b, &order);
    if (!b || !grun_is_coding(node->in[0], &grun_op_dequantise, &a))
        return NULL;

    grun_value *weights = b->in[0];
    int64_t columns = weights->fact.shape.dims[order.items[order.count - 1]];
    for (int i = 0; i < order.count && weights == b->in[0]; i++)
        if (order.items[i] != i)
            weights = GRUN_EMIT(ir, transpose, weights, grun_ir_ints(ir, order.items, order.count));
    grun_value *scale = GRUN_EMIT(ir, mul, grun_ir_flat(ir, b->in[1]), grun_ir_only(ir, a.in[1]));
    return GRUN_EMIT_OP(ir, convolves ? &grun_op_byte_conv : &grun_op_byte_matmul, &attrs,
                        sizeof attrs, a.in[0], weights, grun_ir_only(ir, a.in[2]),
                        grun_ir_flat(ir, b->in[2]),
                        GRUN_EMIT(ir, broadcast, scale, GRUN_INTS(ir, columns)));
}

static void keep_bytes(grun_ir *ir, grun_ir_node *node, void *context)
{
    (void)context;
    grun_coding coding;
    if (node->op == &grun_op_dequantise)
        grun_ir_replace(ir, node->out, make_unsigned(ir, node));
    else if ((node->op == &grun_op_conv || node->op == &grun_op_matmul) && node->inputs == 2)
        grun_ir_replace(ir, node->out, multiply_bytes(ir, node));
    else if (node->op == &grun_op_shape &&
             grun_is_coding(node->in[0], &grun_op_dequantise, &coding))
        grun_ir_replace(ir, node->out, grun_ir_redo(ir, node, coding.in));
    else if (node->outputs && suits_codes(node))
        sink(ir, node);
}

/* `context` is the one op that is to go where its input is a constant. */
static void spell_out_constant(grun_ir *ir, grun_ir_node *node, void *context)
{
    if (node->op == context && grun_fact_known(&node->in[0]->fact))
        grun_ir_replace(ir, node->out, grun_ir_spell_out(ir, node));
}

void grun_keep_bytes(grun_ir *ir)
{
    bool any = false;
    GRUN_EACH_NODE (node, ir)
        any |= node->op == &grun_op_dequantise;
    if (!any)
        return;
    grun_ir_rewrite(ir, spell_out_constant, (void *)&grun_op_quantise);
    grun_drop_identities(ir);
    grun_ir_rewrite(ir, keep_bytes, NULL);
    grun_ir_rewrite(ir, spell_out_constant, (void *)&grun_op_dequantise);
    grun_fold_constants(ir);
}
