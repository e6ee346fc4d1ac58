/* TensorList, Optional, TensorArray and Stack.
 *
 * A list or an array is noted as holding its declared element shape, which reads then promise. The
 * `flow` of an array only orders the graph's nodes, so the core ops never see it. */
#include "kernels/array/operands.h"
#include "kernels/state/tensor_array.h"
#include "server/compile/compose/compose.h"
#include "server/compile/state.h"
#include "server/dialects/tensorflow/variants.h"

#define VALUES(...) \
    (grun_value *[]){ __VA_ARGS__ }, (int)GRUN_COUNT(((grun_value *[]){ __VA_ARGS__ }))

static grun_dtype dtype_of(grun_tf_call *op, const char *name)
{
    return grun_tf_any_dtype(op, grun_tf_required(op, name), GRUN_F32);
}

/* Adds what is noted of the elements of input 0. If the two disagree, the run says so. */
static grun_shape with_held(grun_tf_call *op, grun_shape shape)
{
    if (op->in[0]->held)
        grun_shape_merge(&shape, &op->in[0]->held->shape);
    return shape;
}

static grun_shape any_shape(void)
{
    return grun_shape_unknown(GRUN_UNKNOWN_RANK);
}

static grun_shape shape_in(grun_tf_call *op, const grun_value *element_shape)
{
    grun_shape shape;
    bool read =
        GRUN_IR_TRY(op->ir, grun_element_shape(&element_shape->fact, &shape, &op->ir->error));
    return read ? shape : any_shape();
}

/* The shape of `count` rows. */
static grun_shape stacked(grun_shape row, int64_t count)
{
    if (row.rank < 0 || row.rank == GRUN_MAX_RANK)
        return any_shape();
    grun_shape shape = GRUN_SHAPE(GRUN_MAX(count, GRUN_UNKNOWN_DIM));
    grun_shape_append(&shape, &row, 0, row.rank);
    return shape;
}

/* The shape of elements that are put end to end. */
static grun_shape joined(grun_shape element)
{
    element.dims[0] = GRUN_UNKNOWN_DIM;
    return element;
}

/* Adds a read that promises this shape, and the type in that attribute. */
static grun_value *read_as(grun_tf_call *op, const char *dtype, grun_shape shape,
                           grun_value *const *in, int inputs)
{
    grun_promise promise = grun_promise_of(dtype_of(op, dtype), &shape);
    grun_ir_add(op->ir, &(grun_ir_call){ op->row->core, &promise, sizeof promise, in, inputs },
                op->out);
    return op->out[0];
}

/* `result`, which holds what `source` does. */
static grun_value *like(const grun_value *source, grun_value *result)
{
    result->held = source->held;
    return result;
}

/* Lists. */

static grun_value *new_list(grun_tf_call *op, grun_dtype dtype, grun_value *element_shape,
                            grun_value *length, grun_value *limit)
{
    grun_ir *ir = op->ir;
    grun_shape shape = shape_in(op, element_shape);
    grun_value *list =
        GRUN_EMIT_WITH(ir, new_list, &(grun_new_list_attrs){ dtype }, element_shape,
                       length ? length : grun_ir_int(ir, 0), limit ? limit : grun_ir_int(ir, -1));
    return grun_ir_holding(ir, list, dtype, &shape);
}

static grun_value *empty(grun_tf_call *op)
{
    return new_list(op, dtype_of(op, "element_dtype"), op->in[0], NULL, op->in[1]);
}

static grun_value *reserve(grun_tf_call *op)
{
    return new_list(op, dtype_of(op, "element_dtype"), op->in[0], op->in[1], NULL);
}

/* Fills a new list from the node's inputs, among which the row says where the element shape is. */
static grun_value *filled(grun_tf_call *op)
{
    int at = op->row->variant;
    grun_value *in[4] = { new_list(op, op->in[0]->fact.dtype, op->in[at], NULL, NULL) };
    for (int i = 0; i < op->inputs; i++)
        if (i != at)
            in[i + (i < at)] = op->in[i];
    grun_ir_call call = { op->row->core, .in = in, .inputs = op->inputs };
    return like(in[0], grun_ir_add_one(op->ir, &call));
}

static grun_value *change(grun_tf_call *op)
{
    return like(op->in[0], grun_tf_direct(op));
}

static grun_value *set_item(grun_tf_call *op)
{
    grun_list_set_attrs attrs = { grun_tf_bool(op, "resize_if_index_out_of_bounds", false) };
    return like(op->in[0],
                GRUN_EMIT_WITH(op->ir, list_set, &attrs, op->in[0], op->in[1], op->in[2]));
}

static grun_value *element_shape(grun_tf_call *op)
{
    int rank = with_held(op, any_shape()).rank;
    return read_as(op, "shape_type", rank < 0 ? any_shape() : GRUN_SHAPE(rank), op->in, 1);
}

static grun_value *get_item(grun_tf_call *op)
{
    grun_shape shape = with_held(op, shape_in(op, op->in[2]));
    return read_as(op, "element_dtype", shape, VALUES(op->in[0], op->in[2], op->in[1]));
}

static grun_value *pop_back(grun_tf_call *op)
{
    grun_shape shape = with_held(op, shape_in(op, op->in[1]));
    return like(op->in[0], read_as(op, "element_dtype", shape, op->in, 2));
}

static grun_value *stack_list(grun_tf_call *op)
{
    int64_t count = grun_tf_int(op, "num_elements", -1);
    grun_shape shape = stacked(with_held(op, shape_in(op, op->in[1])), count);
    grun_value *whole = read_as(op, "element_dtype", shape, op->in, 2);
    if (count < 0 || shape.rank >= 0)
        return whole;
    /* A promise of no rank cannot state the count. */
    grun_ir *ir = op->ir;
    grun_value *dims = grun_ir_dims(ir, whole);
    grun_value *rest = GRUN_EMIT(ir, slice, dims, GRUN_INTS(ir, 1), GRUN_INTS(ir, -1));
    return GRUN_EMIT(ir, ensure_shape, whole, GRUN_JOIN(ir, GRUN_INTS(ir, count), rest));
}

static grun_value *gather_list(grun_tf_call *op)
{
    grun_shape shape =
        stacked(with_held(op, shape_in(op, op->in[2])), grun_shape_count(&op->in[1]->fact.shape));
    return read_as(op, "element_dtype", shape, VALUES(op->in[0], op->in[2], op->in[1]));
}

static grun_value *concat_list(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_shape shape = joined(grun_tf_shape(op, "element_shape"));
    grun_value *dims =
        shape.rank < 0 ? grun_ir_int(ir, -1) : grun_ir_ints(ir, shape.dims, shape.rank);
    return read_as(op, "element_dtype", joined(with_held(op, shape)),
                   VALUES(op->in[0], dims, grun_ir_ints(ir, NULL, 0)));
}

static grun_value *concat_list_v2(grun_tf_call *op)
{
    return read_as(op, "element_dtype", joined(with_held(op, shape_in(op, op->in[1]))), op->in, 3);
}

grun_value *grun_tf_add_variants(grun_tf_call *op)
{
    grun_value *sum = op->in[0];
    for (int i = 1; i < op->inputs; i++)
        sum = like(sum, GRUN_EMIT(op->ir, variant_add, sum, op->in[i]));
    return sum;
}

grun_value *grun_tf_zero_variant(grun_tf_call *op)
{
    return like(op->in[0], GRUN_EMIT(op->ir, variant_zeros, op->in[0]));
}

/* Optionals. */

static grun_value *optional_value(grun_tf_call *op)
{
    size_t count, shape_count;
    const grun_dtype *dtypes = grun_tf_dtypes(op, "output_types", &count);
    const grun_shape *shapes = grun_tf_shapes(op, "output_shapes", &shape_count);
    if (count != shape_count || !count)
        return grun_tf_invalid(op, "has %zu output types and %zu output shapes", count,
                               shape_count);
    grun_promise *promises = grun_ir_alloc(op->ir, count, sizeof *promises);
    if (!promises)
        return NULL;
    for (size_t i = 0; i < count; i++)
        promises[i] = grun_promise_of(dtypes[i], &shapes[i]);
    grun_ir_add(op->ir,
                &(grun_ir_call){ &grun_op_optional_value, promises, count * sizeof *promises,
                                 op->in, 1, op->outputs },
                op->out);
    return op->out[0];
}

/* Arrays and stacks. */

static grun_value *new_array(grun_tf_call *op)
{
    grun_dtype dtype = dtype_of(op, "dtype");
    grun_shape shape = grun_tf_shape(op, "element_shape");
    grun_new_array_attrs attrs = {
        .element = grun_promise_of(dtype, &shape),
        .grows = grun_tf_bool(op, "dynamic_size", false),
        .clears = grun_tf_bool(op, "clear_after_read", true),
        .uniform = grun_tf_bool(op, "identical_element_shapes", false),
    };
    op->out[1] = grun_ir_scalar(op->ir, GRUN_F32, 0);
    return grun_ir_holding(op->ir, GRUN_EMIT_WITH(op->ir, new_array, &attrs, op->in[0]), dtype,
                           &shape);
}

/* Nothing is noted of the result: the first node that asks for it decides its element shape. */
static grun_value *array_gradient(grun_tf_call *op)
{
    grun_string text = grun_tf_string(op, grun_tf_required(op, "source"));
    grun_value *in[] = { op->in[0], grun_ir_text(op->ir, text), op->in[op->inputs - 1] };
    op->out[1] = op->in[1];
    return grun_ir_add_one(
        op->ir, &(grun_ir_call){ &grun_op_array_gradient, .in = in, .inputs = op->inputs });
}

/* Applies the row's op, which has no outputs, and yields the node's last input if it has one. */
static grun_value *act(grun_tf_call *op)
{
    const grun_op *core = op->row->core;
    grun_ir_add(op->ir, &(grun_ir_call){ core, .in = op->in, .inputs = core->min_inputs }, NULL);
    return op->outputs ? op->in[op->inputs - 1] : NULL;
}

static grun_value *array_size(grun_tf_call *op)
{
    return GRUN_EMIT(op->ir, array_length, op->in[0]);
}

static grun_value *read_array(grun_tf_call *op)
{
    return read_as(op, "dtype", with_held(op, any_shape()), op->in, 2);
}

static grun_value *gather_array(grun_tf_call *op)
{
    grun_shape row = with_held(op, grun_tf_shape(op, "element_shape"));
    return read_as(op, "dtype", stacked(row, grun_shape_count(&op->in[1]->fact.shape)), op->in, 2);
}

static grun_value *concat_array(grun_tf_call *op)
{
    grun_shape shape = stacked(grun_tf_shape(op, "element_shape_except0"), GRUN_UNKNOWN_DIM);
    return read_as(op, "dtype", joined(with_held(op, shape)), op->in, 1);
}

static grun_value *new_stack(grun_tf_call *op)
{
    return GRUN_EMIT_WITH(op->ir, new_stack, &(grun_new_list_attrs){ dtype_of(op, "elem_type") },
                          op->in[0]);
}

static grun_value *pop_stack(grun_tf_call *op)
{
    return read_as(op, "elem_type", any_shape(), op->in, 1);
}

#define STATEFUL(name, signature, ...)                 \
    {                                                  \
        name, signature, __VA_ARGS__, .stateful = true \
    }

const grun_tf_op grun_tf_list_ops[] = {
    { "EmptyTensorList", "shape_type int32 -> variant", empty },
    { "TensorListReserve", "shape_type int32 -> variant", reserve },
    { "TensorListFromTensor", "element_dtype shape_type -> variant", filled, &grun_op_list_scatter,
      1 },
    { "TensorListScatter", "element_dtype int32 shape_type -> variant", filled,
      &grun_op_list_scatter, 2 },
    { "TensorListScatterV2", "element_dtype int32 shape_type int32 -> variant", filled,
      &grun_op_list_scatter, 2 },
    { "TensorListSplit", "element_dtype shape_type int64 -> variant", filled, &grun_op_list_split,
      1 },
    { "TensorListSetItem", "variant int32 element_dtype -> variant", set_item },
    { "TensorListPushBack", "variant element_dtype -> variant", change, &grun_op_list_push },
    { "TensorListResize", "variant int32 -> variant", change, &grun_op_list_resize },
    { "TensorListScatterIntoExistingList", "variant element_dtype int32 -> variant", change,
      &grun_op_list_scatter },
    { "TensorListConcatLists", "variant variant -> variant", change, &grun_op_list_extend },
    { "TensorListLength", "variant -> int32", grun_tf_direct, &grun_op_list_length },
    { "TensorListElementShape", "variant -> shape_type", element_shape,
      &grun_op_list_element_shape },
    { "TensorListGetItem", "variant int32 Tshape -> element_dtype", get_item, &grun_op_list_get },
    { "TensorListPopBack", "variant int32 -> output_handle:variant tensor:element_dtype", pop_back,
      &grun_op_list_pop },
    { "TensorListStack", "variant int32 -> element_dtype", stack_list, &grun_op_list_gather },
    { "TensorListGather", "variant int32 int32 -> element_dtype", gather_list,
      &grun_op_list_gather },
    { "TensorListConcat", "variant -> tensor:element_dtype lengths:int64", concat_list,
      &grun_op_list_concat },
    { "TensorListConcatV2", "variant shape_type int64 -> tensor:element_dtype lengths:int64",
      concat_list_v2, &grun_op_list_concat },

    { "OptionalNone", "-> variant", grun_tf_direct, &grun_op_new_optional },
    { "OptionalFromValue", "*Toutput_types -> variant", grun_tf_direct, &grun_op_new_optional },
    { "OptionalHasValue", "variant -> bool", grun_tf_direct, &grun_op_optional_has_value },
    { "OptionalGetValue", "variant -> *output_types", optional_value },

    STATEFUL("TensorArrayV3", "int32 -> handle:resource flow:float32", new_array),
    STATEFUL("TensorArrayGradV3", "resource float32 -> grad_handle:resource flow_out:float32",
             array_gradient),
    STATEFUL("TensorArrayGradWithShape",
             "resource float32 int32 -> grad_handle:resource flow_out:float32", array_gradient),
    STATEFUL("TensorArrayWriteV3", "resource int32 T float32 -> float32", act,
             &grun_op_array_write),
    STATEFUL("TensorArrayScatterV3", "resource int32 T float32 -> float32", act,
             &grun_op_array_scatter),
    STATEFUL("TensorArraySplitV3", "resource T int64 float32 -> float32", act,
             &grun_op_array_split),
    STATEFUL("TensorArraySizeV3", "resource float32 -> int32", array_size),
    STATEFUL("TensorArrayReadV3", "resource int32 float32 -> dtype", read_array,
             &grun_op_array_read),
    STATEFUL("TensorArrayGatherV3", "resource int32 float32 -> dtype", gather_array,
             &grun_op_array_gather),
    STATEFUL("TensorArrayConcatV3", "resource float32 -> value:dtype lengths:int64", concat_array,
             &grun_op_array_concat),
    STATEFUL("TensorArrayCloseV3", "resource ->", act, &grun_op_close_array),

    STATEFUL("StackV2", "int32 -> resource", new_stack),
    STATEFUL("StackPushV2", "resource T -> T", act, &grun_op_stack_push),
    STATEFUL("StackPopV2", "resource -> elem_type", pop_stack, &grun_op_stack_pop),
    STATEFUL("StackCloseV2", "resource ->", act, &grun_op_close_stack),
    { 0 },
};
