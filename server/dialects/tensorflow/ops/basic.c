/* Ops that compute nothing: constants, placeholders, identities and session handles. */
#include "kernels/host.h"
#include "server/dialects/tensorflow/lower.h"

grun_value *grun_tf_direct(grun_tf_call *op)
{
    grun_ir_call call = {
        .op = op->row->core, .in = op->in, .inputs = op->inputs, .outputs = op->outputs
    };
    grun_ir_add(op->ir, &call, op->out);
    return op->outputs ? op->out[0] : NULL;
}

/* Each output is the input of the same index. */
static grun_value *identity(grun_tf_call *op)
{
    for (int i = 0; i < op->outputs; i++)
        op->out[i] = op->in[i];
    return op->outputs ? op->out[0] : NULL;
}

static grun_value *constant(grun_tf_call *op)
{
    grun_value *value = grun_tf_value(op);
    grun_dtype dtype = grun_tf_dtype(op, "dtype", value->fact.dtype);
    if (dtype != value->fact.dtype)
        return grun_tf_invalid(op, "the value is %s, but attribute \"dtype\" says %s",
                               grun_dtype_text(value->fact.dtype), grun_dtype_text(dtype));
    return value;
}

/* Programs look for TensorFlow's own words at the start of this message. */
static grun_value *unfed_placeholder(grun_tf_call *op)
{
    grun_dtype dtype = grun_tf_any_dtype(op, grun_tf_required(op, "dtype"), GRUN_F32);
    grun_shape shape = grun_tf_shape(op, "shape");
    bool shaped = shape.rank != GRUN_UNKNOWN_RANK;
    return grun_tf_invalid(op,
                           "You must feed a value for placeholder tensor '%s' with dtype %s%s%s",
                           op->node->name, grun_dtype_text(dtype), shaped ? " and shape " : "",
                           shaped ? grun_shape_text(&shape).text : "");
}

static grun_value *read_kept(grun_tf_call *op)
{
    grun_read_kept_attrs attrs = { grun_tf_dtype(op, grun_tf_required(op, "dtype"), GRUN_F32) };
    return GRUN_EMIT_WITH(op->ir, read_kept, &attrs, op->in[0]);
}

const grun_tf_op grun_tf_basic_ops[] = {
    { "Const", "-> dtype", constant },
    { "Placeholder", "-> dtype", unfed_placeholder },
    { "PlaceholderV2", "-> dtype", unfed_placeholder },
    { "PlaceholderWithDefault", "dtype -> dtype", identity },

    { "NoOp", "->", identity },
    { "Identity", "T -> T", identity, .passes_aliases = true },
    { "RefIdentity", "&T -> &T", identity },
    { "IdentityN", "*T -> *T", identity },
    { "PreventGradient", "T -> T", identity },
    { "Snapshot", "T -> T", identity },
    { "StopGradient", "T -> T", identity },

    { "GetSessionHandle", "T -> string", grun_tf_direct, &grun_op_keep, .stateful = true },
    { "GetSessionTensor", "string -> dtype", read_kept, .stateful = true },
    { "DeleteSessionTensor", "string ->", grun_tf_direct, &grun_op_release_kept, .stateful = true },
    { 0 },
};
