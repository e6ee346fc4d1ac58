/* Sequences and optionals.
 *
 * An optional tensor is the core's optional. An optional sequence is the sequence itself if there
 * is one, since models pass the one for the other. */
#include "kernels/array/operands.h"
#include "kernels/math/elementwise.h"
#include "kernels/state/splice.h"
#include "server/compile/compose/compose.h"
#include "server/compile/control.h"
#include "server/dialects/onnx/sequences.h"
#include "server/dialects/onnx/tensors.h"

static grun_value *noted(grun_ir *ir, grun_value *object, grun_fact held)
{
    object->held = grun_ir_alloc(ir, 1, sizeof held);
    if (object->held)
        *object->held = held;
    return object;
}

static grun_fact note_of(const grun_value *tensor)
{
    return grun_fact_of(tensor->fact.dtype, tensor->fact.shape);
}

static grun_fact vacant(grun_dtype dtype)
{
    return (grun_fact){ dtype, grun_shape_unknown(GRUN_UNKNOWN_RANK),
                        .unknown = GRUN_HELD_NOTHING };
}

static grun_fact held_by(grun_ir *ir, const grun_value *object)
{
    if (object->fact.dtype != GRUN_VARIANT)
        grun_ir_fail(ir, GRUN_INVALID_ARGUMENT, "takes a sequence, not a tensor of %s",
                     grun_dtype_text(object->fact.dtype));
    else if (!object->held)
        grun_ir_fail(ir, GRUN_UNIMPLEMENTED, "the type of its input's elements is not known");
    return object->held ? *object->held : vacant(GRUN_F32);
}

/* ---- Sequences */

grun_value *grun_onnx_new_sequence(grun_ir *ir)
{
    grun_value *any = grun_ir_int(ir, -1);
    return GRUN_EMIT_WITH(ir, new_list, &(grun_new_list_attrs){ 0 }, any, grun_ir_int(ir, 0), any);
}

grun_value *grun_onnx_length(grun_ir *ir, grun_value *sequence)
{
    return grun_ir_cast(ir, GRUN_EMIT(ir, list_length, sequence), GRUN_I64);
}

grun_value *grun_onnx_element(grun_ir *ir, grun_value *sequence, grun_value *index)
{
    grun_fact held = held_by(ir, sequence);
    grun_promise promise = grun_promise_of(held.dtype, &held.shape);
    return GRUN_EMIT_WITH(ir, list_get, &promise, sequence, grun_ir_int(ir, -1), index);
}

static grun_value *join(grun_ir *ir, grun_value *sequence, grun_list_join_attrs attrs)
{
    grun_fact held = held_by(ir, sequence);
    attrs.element = grun_promise_of(held.dtype, &held.shape);
    return GRUN_EMIT_WITH(ir, list_join, &attrs, sequence);
}

grun_value *grun_onnx_stack(grun_ir *ir, grun_value *sequence, int64_t axis, int64_t size)
{
    return join(
        ir, sequence,
        (grun_list_join_attrs){ .axis = axis, .size = size, .stacks = true, .may_be_empty = true });
}

static grun_value *concatenate(grun_onnx_call *op)
{
    return join(
        op->ir, op->in[0],
        (grun_list_join_attrs){ .axis = grun_onnx_int(op, grun_onnx_required(op, "axis"), 0),
                                .size = GRUN_UNKNOWN_DIM,
                                .stacks = grun_onnx_int(op, "new_axis", 0) != 0 });
}

static grun_value *empty(grun_onnx_call *op)
{
    return noted(op->ir, grun_onnx_new_sequence(op->ir),
                 vacant(grun_onnx_dtype(op, "dtype", GRUN_F32)));
}

/* At the end, unless there is a position. */
static grun_value *with_element(grun_ir *ir, grun_value *sequence, grun_value *element,
                                grun_value *position)
{
    grun_fact held = held_by(ir, sequence), more = note_of(element);
    if (!GRUN_IR_TRY(ir, grun_fact_expect_dtype(&more, "each element", held.dtype, &ir->error)))
        return &ir->dummy;
    grun_value *longer =
        position ? GRUN_EMIT(ir, list_insert, sequence, grun_ir_only(ir, position), element)
                 : GRUN_EMIT(ir, list_push, sequence, element);
    longer->held = grun_held_either(ir, sequence->held, &more);
    return longer;
}

static grun_value *construct(grun_onnx_call *op)
{
    grun_value *sequence =
        noted(op->ir, grun_onnx_new_sequence(op->ir), vacant(op->in[0]->fact.dtype));
    for (int i = 0; i < op->inputs; i++)
        sequence = with_element(op->ir, sequence, op->in[i], NULL);
    return sequence;
}

static grun_value *insert(grun_onnx_call *op)
{
    return with_element(op->ir, op->in[0], op->in[1], op->in[2]);
}

static grun_value *erase(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_fact held = held_by(ir, op->in[0]);
    grun_value *position = op->in[1] ? grun_ir_only(ir, op->in[1]) : grun_ir_int(ir, -1);
    return noted(ir, GRUN_EMIT(ir, list_erase, op->in[0], position), held);
}

static grun_value *length(grun_onnx_call *op)
{
    return grun_onnx_length(op->ir, op->in[0]);
}

static grun_value *at(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *index = grun_ir_cast(ir, grun_ir_only(ir, op->in[1]), GRUN_I64);
    grun_value *from_end = GRUN_EMIT(ir, less, index, grun_ir_int(ir, 0));
    return grun_onnx_element(
        ir, op->in[0],
        GRUN_EMIT(ir, select, from_end, GRUN_EMIT(ir, add, index, length(op)), index));
}

static grun_value *split(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_list_cut_attrs attrs = { grun_onnx_int(op, "axis", 0),
                                  !op->in[1] && !grun_onnx_int(op, "keepdims", 1) };
    grun_fact held = note_of(op->in[0]);
    int axis = 0;
    if (held.shape.rank >= 0 &&
        GRUN_IR_TRY(ir, grun_axis_resolve(attrs.axis, held.shape.rank, &axis, &ir->error))) {
        held.shape.dims[axis] = op->in[1] ? GRUN_UNKNOWN_DIM : 1;
        if (attrs.unstacks) {
            const grun_shape *whole = &op->in[0]->fact.shape;
            held.shape.rank = axis;
            grun_shape_append(&held.shape, whole, axis + 1, whole->rank);
        }
    }
    return noted(ir,
                 GRUN_EMIT_WITH(ir, list_cut, &attrs, grun_onnx_new_sequence(ir), op->in[0],
                                op->in[1] ? op->in[1] : grun_ir_int(ir, 1)),
                 held);
}

/* ---- Optionals */

static grun_value *nothing(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    const grun_onnx_attr *attr =
        grun_onnx_attr_of(op, grun_onnx_required(op, "type"), GRUN_ONNX_TYPE);
    const Onnx__TypeProto *type = attr ? attr->message->tp : NULL;
    bool is_sequence = type && type->value_case == ONNX__TYPE_PROTO__VALUE_SEQUENCE_TYPE;
    grun_declaration declared;
    if (!GRUN_IR_TRY(ir, grun_onnx_type_read(is_sequence ? type->sequence_type->elem_type : type,
                                             &declared, &ir->error)))
        return NULL;
    if (!declared.dtype || declared.dtype == GRUN_VARIANT)
        return grun_onnx_unsupported(op, "an optional of that type is not supported");
    grun_fact held = vacant(declared.dtype);
    held.unknown |= is_sequence ? 0 : GRUN_HELD_ALONE;
    return noted(ir, grun_ir_add_one(ir, &(grun_ir_call){ &grun_op_new_optional }), held);
}

static grun_value *optional(grun_onnx_call *op)
{
    grun_value *x = op->in[0];
    if (!x || x->fact.dtype == GRUN_VARIANT)
        return x ? x : nothing(op);
    grun_fact held = note_of(x);
    held.unknown = GRUN_HELD_ALONE;
    return noted(op->ir, GRUN_EMIT(op->ir, new_optional, x), held);
}

static grun_value *has_element(grun_onnx_call *op)
{
    grun_value *x = op->in[0];
    if (!x || x->fact.dtype != GRUN_VARIANT)
        return grun_ir_scalar(op->ir, GRUN_BOOL, x != NULL);
    return GRUN_EMIT(op->ir, optional_has_value, x);
}

static grun_value *get_element(grun_onnx_call *op)
{
    grun_value *x = op->in[0];
    if (x->fact.dtype != GRUN_VARIANT)
        return x;
    grun_fact held = held_by(op->ir, x);
    if (!(held.unknown & GRUN_HELD_ALONE))
        return x;
    grun_promise promise = grun_promise_of(held.dtype, &held.shape);
    return grun_ir_add_one(
        op->ir, &(grun_ir_call){ &grun_op_optional_value, &promise, sizeof promise, &x, 1, 1 });
}

const grun_onnx_op grun_onnx_sequence_ops[] = {
    { "SequenceEmpty", 0, 0, "dtype", empty },
    { "SequenceConstruct", 1, GRUN_ANY_COUNT, "", construct },
    { "SequenceInsert", 2, 3, "", insert },
    { "SequenceErase", 1, 2, "", erase },
    { "SequenceLength", 1, 1, "", length },
    { "SequenceAt", 2, 2, "", at },
    { "SplitToSequence", 1, 2, "axis keepdims", split },
    { "ConcatFromSequence", 1, 1, "axis new_axis", concatenate },
    { "Optional", 0, 1, "type", optional },
    { "OptionalHasElement", 0, 1, "", has_element },
    { "OptionalGetElement", 1, 1, "", get_element },
    { 0 },
};
