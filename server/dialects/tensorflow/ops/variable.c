/* Making, reading and assigning variables. A reference variable is an alias of the same object that
 * a resource is a handle of. */
#include <string.h>

#include "kernels/math/elementwise.h"
#include "kernels/state/variable.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/variables.h"

/* TensorFlow's name for a resource that nothing else may find. */
#define ANONYMOUS "cd2c89b7-88b7-44c8-ad83-06c2a9158347"

grun_value *grun_tf_variable(grun_tf_call *op, int input)
{
    if (op->row->signature[0] == '&' && !op->in[input]->is_alias)
        return grun_tf_invalid(op, "input %d must be a reference variable", input);
    return op->in[input];
}

grun_value *grun_tf_change(grun_tf_call *op, const grun_ir_call *call)
{
    if (!op->row->writes)
        return grun_ir_add_one(op->ir, call);
    grun_value *variable = grun_tf_variable(op, 0);
    grun_ir_change(op->ir, call);
    return op->outputs ? variable : NULL;
}

static bool is_anonymous(grun_tf_call *op)
{
    grun_string name = grun_tf_string(op, "shared_name");
    if (!name.size)
        return op->ir->stores.transient;
    return name.size == strlen(ANONYMOUS) && memcmp(name.data, ANONYMOUS, name.size) == 0;
}

static grun_value *declare(grun_tf_call *op, grun_shape shape)
{
    grun_dtype dtype = grun_tf_dtype(op, grun_tf_required(op, "dtype"), GRUN_F32);
    grun_value *variable = is_anonymous(op)
                               ? grun_ir_add_one(op->ir, &(grun_ir_call){ &grun_op_new_variable })
                               : grun_tf_resource(op, &grun_variable_class, true);
    return grun_ir_holding(op->ir, variable, dtype, &shape);
}

static grun_value *handle(grun_tf_call *op)
{
    return declare(op, grun_tf_shape(op, "shape"));
}

/* To the first version of the op, a scalar's shape is also an unknown one. */
#define SCALAR_IS_UNKNOWN 1

static grun_value *reference(grun_tf_call *op)
{
    grun_shape shape = grun_tf_shape(op, "shape");
    if (op->row->variant == SCALAR_IS_UNKNOWN && shape.rank == 0)
        shape.rank = GRUN_UNKNOWN_RANK;
    grun_value *variable = declare(op, shape);
    variable->is_alias = op->ir->status == GRUN_OK;
    return variable;
}

static grun_value *read_value(grun_tf_call *op)
{
    grun_dtype dtype = grun_tf_dtype(op, grun_tf_required(op, "dtype"), GRUN_F32);
    return grun_ir_read(op->ir, op->in[0], dtype);
}

static grun_value *is_initialized(grun_tf_call *op)
{
    return GRUN_EMIT(op->ir, has_value, grun_tf_variable(op, 0));
}

static grun_value *shape(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *variable = op->in[0];
    grun_value *dims = variable->held
                           ? grun_ir_dims(ir, grun_ir_read(ir, variable, variable->held->dtype))
                           : GRUN_EMIT(ir, variable_shape, variable);
    return grun_ir_cast(ir, dims, grun_tf_dtype(op, "out_type", GRUN_I32));
}

static grun_value *gather(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_gather_attrs attrs = { grun_tf_int(op, "batch_dims", 0) };
    grun_value *axis = grun_ir_int(ir, attrs.batch_dims);
    if (attrs.batch_dims < 0) {
        grun_value *rank = grun_ir_rank(ir, op->in[1]);
        axis = GRUN_EMIT(ir, add, axis, rank);
    }
    return GRUN_EMIT_WITH(ir, gather, &attrs, read_value(op), op->in[1], axis);
}

static grun_value *gather_nd(grun_tf_call *op)
{
    return GRUN_EMIT_WITH(op->ir, gather_nd, &(grun_gather_nd_attrs){ 0 }, read_value(op),
                          op->in[1]);
}

static grun_value *assign(grun_tf_call *op)
{
    grun_value *variable = grun_tf_variable(op, 0);
    grun_ir_assign(op->ir, variable, op->in[1], true,
                   grun_tf_bool(op, "validate_shape", variable->is_alias));
    return op->outputs ? variable : NULL;
}

static grun_value *increment(grun_tf_call *op)
{
    return grun_tf_change(op, &(grun_ir_call){ op->row->core, .in = op->in, .inputs = 2 });
}

static grun_value *count_up_to(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *variable = grun_tf_variable(op, 0);
    grun_dtype dtype = variable->is_alias ? variable->held->dtype
                                          : grun_tf_dtype(op, grun_tf_required(op, "T"), GRUN_I64);
    grun_value *one = grun_ir_scalar(ir, dtype, 1);
    grun_value *in[] = { variable,
                         grun_ir_int(ir, grun_tf_int(op, grun_tf_required(op, "limit"), 0)), one };
    grun_value *next =
        grun_ir_update(ir, &(grun_ir_call){ &grun_op_count_up, .in = in, .inputs = 3 });
    return GRUN_EMIT(ir, sub, grun_ir_only(ir, next), one);
}

static grun_value *destroy(grun_tf_call *op)
{
    grun_destroy_variable_attrs attrs = { !grun_tf_bool(op, "ignore_lookup_error", true) };
    grun_ir_add(op->ir,
                &(grun_ir_call){ &grun_op_destroy_variable, &attrs, sizeof attrs, op->in, 1 },
                op->out);
    return NULL;
}

/* A read never copies, so there is nothing to turn off. */
static grun_value *disable_copy_on_read(grun_tf_call *op)
{
    (void)op;
    return NULL;
}

const grun_tf_op grun_tf_variable_ops[] = {
    { "VarHandleOp", "-> resource", handle, .stateful = true },
    { "ReadVariableOp", "resource -> dtype", read_value, .stateful = true },
    { "VarIsInitializedOp", "resource -> bool", is_initialized, .stateful = true },
    { "VariableShape", "resource -> out_type=int32", shape, .stateful = true },
    { "ResourceGather", "resource Tindices -> dtype", gather, .stateful = true },
    { "ResourceGatherNd", "resource Tindices -> dtype", gather_nd, .stateful = true },
    { "DisableCopyOnRead", "resource ->", disable_copy_on_read, .stateful = true },
    { "AssignVariableOp", "resource dtype ->", assign, GRUN_TF_WRITES },
    { "AssignAddVariableOp", "resource dtype ->", increment, &grun_op_add, GRUN_TF_WRITES },
    { "AssignSubVariableOp", "resource dtype ->", increment, &grun_op_sub, GRUN_TF_WRITES },
    { "ResourceCountUpTo", "resource -> T", count_up_to, GRUN_TF_WRITES },
    { "DestroyResourceOp", "resource ->", destroy, GRUN_TF_WRITES },

    { "Variable", "-> &dtype", reference, .variant = SCALAR_IS_UNKNOWN, .stateful = true },
    { "VariableV2", "-> &dtype", reference, .stateful = true },
    { "IsVariableInitialized", "&dtype -> bool", is_initialized, .stateful = true },
    { "Assign", "&T T -> &T", assign, GRUN_TF_WRITES },
    { "AssignAdd", "&T T -> &T", increment, &grun_op_add, GRUN_TF_WRITES },
    { "AssignSub", "&T T -> &T", increment, &grun_op_sub, GRUN_TF_WRITES },
    { "CountUpTo", "&T -> T", count_up_to, GRUN_TF_WRITES },
    { 0 },
};
