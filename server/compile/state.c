/* A read promises the shape that its variable is declared with, unless there is reason to doubt it.
 */
#include "server/compile/state.h"

#include <assert.h>
#include <string.h>

#include "kernels/state/variable.h"
#include "server/compile/control.h"

grun_value *grun_ir_resource(grun_ir *ir, grun_store *store, const grun_class *type,
                             grun_string container, grun_string name)
{
    GRUN_SCOPED(grun_tensor) object = { 0 };
    if (!GRUN_IR_TRY(ir, grun_store_get(store, type, container, name, &object, &ir->error)))
        return &ir->dummy;
    return grun_ir_constant(ir, &object);
}

grun_value *grun_ir_holding(grun_ir *ir, grun_value *object, grun_dtype dtype,
                            const grun_shape *shape)
{
    grun_fact *held = grun_ir_alloc(ir, 1, sizeof *held);
    if (held) {
        *held = grun_fact_of(dtype, *shape);
        object->held = held;
    }
    return object;
}

/* What the graph declares, unless the variable is known to hold something else. */
static grun_shape expected_shape(const grun_value *variable)
{
    grun_tensor object = grun_fact_view(&variable->fact);
    GRUN_SCOPED(grun_tensor) now = { 0 };
    if (grun_object_class(&object) == &grun_variable_class)
        now = grun_variable_peek(&object, &(uint64_t){ 0 });
    if (!variable->held ||
        (now.dtype && !grun_shape_compatible(&now.shape, &variable->held->shape)))
        return grun_shape_unknown(GRUN_UNKNOWN_RANK);
    return variable->held->shape;
}

grun_value *grun_ir_read(grun_ir *ir, grun_value *variable, grun_dtype dtype)
{
    grun_shape shape = expected_shape(variable);
    grun_promise attrs = grun_promise_of(dtype, &shape);
    return GRUN_EMIT_WITH(ir, read_variable, &attrs, variable);
}

grun_value *grun_ir_dereference(grun_ir *ir, grun_value *value)
{
    return value->is_alias ? grun_ir_read(ir, value, value->held->dtype) : value;
}

void grun_ir_assign(grun_ir *ir, grun_value *variable, grun_value *value, bool keeps_type,
                    bool keeps_shape)
{
    grun_assign_variable_attrs attrs = { keeps_type, keeps_shape };
    if (value && keeps_shape && variable->held)
        attrs.first = grun_promise_of(variable->held->dtype, &variable->held->shape);
    grun_value *in[] = { variable, value };
    grun_ir_add(ir,
                &(grun_ir_call){ &grun_op_assign_variable, &attrs, sizeof attrs, in, 1 + !!value },
                NULL);
    if (value && !keeps_shape && variable->held)
        grun_shape_widen(&variable->held->shape, &value->fact.shape);
}

/* `out` is NULL if the new value is not wanted. */
static void add_update(grun_ir *ir, const grun_ir_call *call, grun_value **out)
{
    grun_update_variable_attrs attrs = { call->op, GRUN_MAX(call->outputs, 1) };
    assert(call->attrs_bytes <= sizeof attrs.attrs && attrs.variables <= GRUN_MOST_UPDATED);
    if (call->attrs_bytes)
        memcpy(attrs.attrs, call->attrs, call->attrs_bytes);
    grun_ir_add(ir,
                &(grun_ir_call){ &grun_op_update_variable, &attrs, sizeof attrs, call->in,
                                 call->inputs, out != NULL },
                out);
}

void grun_ir_change(grun_ir *ir, const grun_ir_call *call)
{
    add_update(ir, call, NULL);
}

grun_value *grun_ir_update(grun_ir *ir, const grun_ir_call *call)
{
    grun_value *out = &ir->dummy;
    add_update(ir, call, &out);
    return out;
}
