/* Spares grouped-query attention the repetition of its keys and values:
 *
 *     reshape(expand(x [batch, few, 1, length, size]), [batch, many, length, size])
 *
 * Whether the two steps do just that is known only with the shapes. So they stay, and are given
 * shapes with which they move nothing if it proves so. */
#include <inttypes.h>

#include "kernels/array/operands.h"
#include "kernels/nn/attention/attention.h"
#include "server/compile/compose/compose.h"
#include "server/compile/passes/passes.h"

#define RANK 4 /* of an operand */
#define HEADS 1

enum {
    SOURCE,
    EXPANDED,
    RESHAPED,
    QUERY_HEADS
};

static bool only_repeats(const grun_shape *shapes, int64_t heads)
{
    const int64_t *x = shapes[SOURCE].dims;
    if (x[2] != 1 || !x[HEADS])
        return false;
    return grun_shape_equal(&shapes[RESHAPED], &GRUN_SHAPE(x[0], heads, x[3], x[4])) &&
           grun_shape_equal(&shapes[EXPANDED],
                            &GRUN_SHAPE(x[0], x[HEADS], heads / x[HEADS], x[3], x[4])) &&
           heads && heads % x[HEADS] == 0;
}

static grun_status list_sizes(grun_infer *op, int output, const grun_shape *shape, grun_error *err)
{
    grun_fact measured = grun_fact_of(GRUN_F32, *shape);
    return grun_op_infer(&(grun_infer){ &grun_op_shape, &(grun_shape_attrs){ GRUN_I64 }, 1, 1,
                                        &measured, &op->out[output], op->arena },
                         err);
}

/* (the three shapes, how many heads the queries have) -> the shapes to expand and to reshape to */
static grun_status infer_unrepeated(grun_infer *op, grun_error *err)
{
    op->out[0] = grun_fact_of(GRUN_I64, GRUN_SHAPE(RANK + 1));
    op->out[1] = grun_fact_of(GRUN_I64, GRUN_SHAPE(RANK));
    for (int i = 0; i < op->inputs; i++)
        if (!grun_fact_known(&op->in[i]))
            return GRUN_OK;
    grun_shape shapes[QUERY_HEADS];
    for (int i = 0; i < QUERY_HEADS; i++)
        GRUN_TRY(grun_read_shape(&op->in[i], &shapes[i], NULL, err));
    int64_t heads = *(const int64_t *)op->in[QUERY_HEADS].data, own = shapes[RESHAPED].dims[HEADS];
    if (own != heads && own != 1 && heads != 1)
        return grun_invalid(err, "%" PRId64 " heads do not broadcast with %" PRId64, heads, own);
    if (only_repeats(shapes, heads)) {
        shapes[EXPANDED] = shapes[SOURCE];
        shapes[RESHAPED].dims[HEADS] = shapes[SOURCE].dims[HEADS];
    }
    GRUN_TRY(list_sizes(op, 0, &shapes[EXPANDED], err));
    return list_sizes(op, 1, &shapes[RESHAPED], err);
}

static const grun_op grun_op_unrepeated = {
    .name = "Unrepeated",
    .min_inputs = QUERY_HEADS + 1,
    .max_inputs = QUERY_HEADS + 1,
    .outputs = 2,
    .traits = GRUN_OP_SHAPE_ONLY,
    .value_inputs = GRUN_INPUT(QUERY_HEADS + 1) - 1,
    .infer = infer_unrepeated,
};

/* The Expand of an operand that may be repeated heads, or NULL. */
static const grun_ir_node *repetition(const grun_value *x, const grun_matrix_view *view)
{
    if (view->rank != RANK || view->length || view->axes[HEADS] != HEADS ||
        x->fact.shape.rank != RANK || !grun_is_reshape(x->producer))
        return NULL;
    const grun_ir_node *expand = grun_made_by(x->producer->in[0], &grun_op_expand);
    bool fits = expand && expand->in[0]->fact.shape.rank == RANK + 1 &&
                expand->out->fact.shape.rank == RANK + 1;
    return fits ? expand : NULL;
}

static grun_value *unrepeated(grun_ir *ir, const grun_ir_node *expand, grun_value *x,
                              grun_value *heads)
{
    grun_value *in[] = { grun_ir_dims(ir, expand->in[0]), grun_ir_dims(ir, expand->out),
                         grun_ir_dims(ir, x), heads };
    grun_value *shapes[2];
    grun_ir_add(ir, &(grun_ir_call){ &grun_op_unrepeated, .in = in, .inputs = GRUN_COUNT(in) },
                shapes);
    return GRUN_EMIT(ir, reshape, GRUN_EMIT(ir, expand, expand->in[0], shapes[0]), shapes[1]);
}

static grun_value *share(grun_ir *ir, const grun_ir_node *node)
{
    if (node->op != &grun_op_attention || node->guard)
        return NULL;
    grun_attention_attrs attrs = *(const grun_attention_attrs *)node->attrs;
    const grun_matrix_view *queries = &attrs.views[GRUN_QUERIES];
    if (queries->rank != RANK || (queries->length && queries->cut_axis == queries->axes[HEADS]))
        return NULL;
    grun_value *in[GRUN_FIRST_MASK + GRUN_MAX_MASKS] = { 0 }, *heads = NULL;
    for (int i = 0; i < node->inputs; i++)
        in[i] = node->in[i];
    for (int i = GRUN_KEYS; i <= GRUN_VALUES; i++) {
        const grun_ir_node *expand = repetition(node->in[i], &attrs.views[i]);
        if (!expand)
            continue;
        if (!heads)
            heads = grun_ir_gather(ir, grun_ir_dims(ir, node->in[GRUN_QUERIES]),
                                   grun_ir_int(ir, queries->axes[HEADS]), 0);
        in[i] = unrepeated(ir, expand, node->in[i], heads);
        attrs.views[i].is_shared = true;
    }
    grun_ir_call call = { node->op, &attrs, sizeof attrs, in, node->inputs };
    return heads ? grun_ir_add_one(ir, &call) : NULL;
}

void grun_share_heads(grun_ir *ir)
{
    grun_ir_replace_each(ir, share);
}
