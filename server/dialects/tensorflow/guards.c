/* Checks on shapes, as views whose only work is their shape rule, and on elements. */
#include "server/dialects/tensorflow/guards.h"

#include <string.h>

#include "kernels/host.h"
#include "server/compile/compose/compose.h"

typedef struct matching_attrs {
    const char *what;
    uintptr_t allowed;
} matching_attrs;

static grun_status infer_matching(grun_infer *op, grun_error *err)
{
    const matching_attrs *attrs = op->attrs;
    const grun_shape *x = &op->in[0].shape, *model = &op->in[1].shape;
    op->out[0] = grun_fact_of(op->in[0].dtype, *x);
    grun_shape *out = &op->out[0].shape;
    if (attrs->allowed & GRUN_TF_OR_SCALAR && x->rank == 0)
        return GRUN_OK;
    if (attrs->allowed & GRUN_TF_OR_ROWS && x->rank == 1) {
        if (model->rank < 0) {
            *out = *model;
            return GRUN_OK;
        }
        if (model->rank > 1 && grun_shape_compatible(x, &GRUN_SHAPE(model->dims[0]))) {
            while (out->rank < model->rank)
                out->dims[out->rank++] = 1;
            return GRUN_OK;
        }
    }
    if (grun_shape_compatible(x, model))
        return GRUN_OK;
    return grun_invalid(err, "%s has shape %s, which does not match %s", attrs->what,
                        grun_shape_text(x).text, grun_shape_text(model).text);
}

static const grun_op grun_op_matching = {
    .name = "Matching",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .traits = GRUN_OP_VIEW,
    .infer = infer_matching,
};

grun_value *grun_tf_matching(grun_tf_call *op, grun_value *x, const char *what, grun_value *model,
                             unsigned allowed)
{
    const grun_shape *shape = &x->fact.shape;
    if ((allowed & GRUN_TF_OR_SCALAR && shape->rank == 0) ||
        (grun_shape_known(shape) && grun_shape_equal(shape, &model->fact.shape)))
        return x;
    return GRUN_EMIT_WITH(op->ir, matching, (&(matching_attrs){ what, allowed }), x, model);
}

void grun_tf_require(grun_ir *ir, grun_value *condition, const char *message)
{
    const grun_fact *fact = &condition->fact;
    if (grun_fact_known(fact) && !memchr(fact->data, 0, (size_t)grun_shape_count(&fact->shape)))
        return;
    grun_value *in[] = { condition, grun_ir_text(ir, (grun_string){ message, strlen(message) }) };
    grun_assert_attrs attrs = { -1 };
    grun_ir_add(ir, &(grun_ir_call){ &grun_op_assert, &attrs, sizeof attrs, in, 2 }, NULL);
}
