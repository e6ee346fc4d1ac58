/* Reading and writing variables. */
#include "kernels/state/variable.h"

#include <assert.h>
#include <inttypes.h>
#include <pthread.h>

#include "kernels/math/elementwise.h"
#include "kernels/state/items.h"

typedef struct variable {
    pthread_mutex_t lock;
    grun_tensor value;
    uint64_t version;
} variable;

static void clear(void *object)
{
    grun_tensor_clear(&((variable *)object)->value);
}

const grun_class grun_variable_class = { "a variable", GRUN_RESOURCE, sizeof(variable), clear };

grun_tensor grun_variable_peek(const grun_tensor *handle, uint64_t *version)
{
    variable *self = handle->data;
    pthread_mutex_lock(&self->lock);
    grun_tensor value = grun_tensor_ref(&self->value);
    *version = self->version;
    pthread_mutex_unlock(&self->lock);
    return value;
}

/* Programs look for TensorFlow's words. */
static grun_status refuse_unset(grun_error *err)
{
    return grun_fail(err, GRUN_FAILED_PRECONDITION,
                     "Attempting to use uninitialized value: run the variable's initializer first");
}

static grun_status refuse_change(const grun_tensor *from, const grun_tensor *to, grun_error *err)
{
    return grun_invalid(err, "the variable holds %s%s, and cannot take %s%s",
                        grun_dtype_text(from->dtype), grun_shape_text(&from->shape).text,
                        grun_dtype_text(to->dtype), grun_shape_text(&to->shape).text);
}

static grun_status make(const grun_dynamic_args *args, grun_error *err)
{
    return grun_object_new(&grun_variable_class, args->out, err);
}

static grun_status expect_resource(grun_infer *op, grun_error *err)
{
    return grun_fact_expect_dtype(op->in, "the variable", GRUN_RESOURCE, err);
}

static grun_status infer_read(grun_infer *op, grun_error *err)
{
    op->out[0] = grun_promise_fact(op->attrs);
    return expect_resource(op, err);
}

static grun_status read_value(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_TRY(grun_object_expect(args->in, &grun_variable_class, err));
    const grun_tensor *value = args->out;
    args->out[0] = grun_variable_peek(args->in, &(uint64_t){ 0 });
    if (!value->dtype)
        return refuse_unset(err);
    return grun_promise_check(args->attrs, value, err);
}

static grun_status infer_has_value(grun_infer *op, grun_error *err)
{
    op->out[0].dtype = GRUN_BOOL;
    return expect_resource(op, err);
}

static grun_status has_value(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_TRY(grun_object_expect(args->in, &grun_variable_class, err));
    GRUN_SCOPED(grun_tensor) value = grun_variable_peek(args->in, &(uint64_t){ 0 });
    uint8_t answer = value.dtype != GRUN_NO_DTYPE;
    return grun_tensor_copy(args->out, &(grun_tensor){ GRUN_BOOL, .data = &answer }, err);
}

static grun_status infer_shape(grun_infer *op, grun_error *err)
{
    op->out[0] = grun_fact_of(GRUN_I64, grun_shape_unknown(1));
    return expect_resource(op, err);
}

static grun_status read_shape(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_TRY(grun_object_expect(args->in, &grun_variable_class, err));
    GRUN_SCOPED(grun_tensor) value = grun_variable_peek(args->in, &(uint64_t){ 0 });
    if (!value.dtype)
        return refuse_unset(err);
    grun_tensor dims = { GRUN_I64, GRUN_SHAPE(value.shape.rank), value.shape.dims };
    return grun_tensor_copy(args->out, &dims, err);
}

static grun_status destroy(const grun_dynamic_args *args, grun_error *err)
{
    if (grun_object_class(args->in) != &grun_variable_class)
        return GRUN_OK;
    const grun_destroy_variable_attrs *attrs = args->attrs;
    variable *self = args->in->data;
    pthread_mutex_lock(&self->lock);
    GRUN_SCOPED(grun_tensor) old = GRUN_MOVE(self->value);
    self->version++;
    pthread_mutex_unlock(&self->lock);
    if (attrs->needs_value && !old.dtype)
        return grun_fail(err, GRUN_NOT_FOUND, "the variable has no value to destroy");
    return GRUN_OK;
}

static grun_status infer_assign(grun_infer *op, grun_error *err)
{
    if (op->inputs > 1 && grun_dtype_is_object(op->in[1].dtype))
        return grun_fail(err, GRUN_UNIMPLEMENTED, "a variable cannot hold a %s",
                         grun_dtype_text(op->in[1].dtype));
    return expect_resource(op, err);
}

static grun_status assign(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_TRY(grun_object_expect(args->in, &grun_variable_class, err));
    const grun_assign_variable_attrs *attrs = args->attrs;
    const grun_tensor *value = args->inputs > 1 ? &args->in[1] : &(grun_tensor){ 0 };
    variable *self = args->in->data;
    GRUN_SCOPED(grun_tensor) old = { 0 };
    grun_status status = GRUN_OK;
    grun_fact first = grun_promise_fact(&attrs->first);
    pthread_mutex_lock(&self->lock);
    if (first.dtype && !self->value.dtype && !grun_shape_compatible(&value->shape, &first.shape)) {
        status = refuse_change(&(grun_tensor){ first.dtype, first.shape }, value, err);
    } else if (value->dtype && self->value.dtype &&
               ((attrs->keeps_type && value->dtype != self->value.dtype) ||
                (attrs->keeps_shape && !grun_shape_equal(&value->shape, &self->value.shape)))) {
        status = refuse_change(&self->value, value, err);
    } else {
        old = self->value;
        self->value = grun_tensor_ref(value);
        self->version++;
    }
    pthread_mutex_unlock(&self->lock);
    return status;
}

static grun_status infer_update(grun_infer *op, grun_error *err)
{
    if (op->outputs)
        op->out[0] =
            grun_fact_of(op->in[op->inputs - 1].dtype, grun_shape_unknown(GRUN_UNKNOWN_RANK));
    return expect_resource(op, err);
}

/* Replaces a tensor that the caller owns. */
static grun_status convert(grun_tensor *tensor, grun_dtype to, grun_error *err)
{
    GRUN_SCOPED(grun_tensor) from = GRUN_MOVE(*tensor);
    grun_dynamic_args args = { &(grun_cast_attrs){ to }, 1, 1, &from, tensor };
    return grun_op_eval(&grun_op_cast, &args, err);
}

static grun_status apply_widened(const grun_op *op, grun_dynamic_args args, grun_error *err)
{
    grun_tensor wide[GRUN_MOST_UPDATE_INPUTS] = { 0 };
    grun_dtype narrow = args.in->dtype;
    grun_status status = GRUN_OK;
    for (int i = 0; i < args.inputs && status == GRUN_OK; i++) {
        wide[i] = grun_tensor_ref(&args.in[i]);
        if (wide[i].dtype == narrow)
            status = convert(&wide[i], GRUN_F32, err);
        else if (grun_dtype_is_float(wide[i].dtype))
            status = refuse_change(args.in, &wide[i], err);
    }
    args.in = wide;
    if (status == GRUN_OK)
        status = grun_op_eval(op, &args, err);
    grun_tensors_clear(wide, (size_t)args.inputs);
    for (int i = 0; i < args.outputs && status == GRUN_OK; i++)
        status = convert(&args.out[i], narrow, err);
    return status;
}

/* The kernel is given no `stop`, since it must not leave a value half written. */
static grun_status compute_update(const grun_dynamic_args *args, grun_tensor *next, grun_error *err)
{
    const grun_update_variable_attrs *attrs = args->attrs;
    int count = (int)attrs->variables;
    assert(count >= 1 && count < args->inputs);
    grun_tensor in[GRUN_MOST_UPDATE_INPUTS];
    for (int i = 0; i < args->inputs; i++) {
        in[i] = i < count ? ((variable *)args->in[i].data)->value : args->in[i];
        if (!in[i].dtype)
            return refuse_unset(err);
    }
    const grun_tensor *last = &in[args->inputs - 1];
    if (((args->outputs || attrs->op->elementwise) && last->dtype != in->dtype) ||
        (attrs->op->elementwise && !grun_shape_equal(&last->shape, &in->shape)))
        return refuse_change(in, last, err);

    grun_dynamic_args inner = { attrs->attrs, args->inputs, count,
                                in,           next,         .spent = GRUN_INPUT(count) - 1 };
    bool widens = attrs->op->traits & GRUN_OP_WIDENS && grun_dtype_is_half(in->dtype);
    GRUN_TRY(widens ? apply_widened(attrs->op, inner, err) : grun_op_eval(attrs->op, &inner, err));
    for (int i = 0; i < count; i++)
        if (next[i].dtype != in[i].dtype || !grun_shape_equal(&next[i].shape, &in[i].shape))
            return refuse_change(&in[i], &next[i], err);
    return GRUN_OK;
}

/* Every update locks its variables in order of address, so that no two wait for each other. */
static grun_status sort_variables(const grun_tensor *handles, int count, variable **sorted,
                                  grun_error *err)
{
    for (int i = 0; i < count; i++) {
        GRUN_TRY(grun_object_expect(&handles[i], &grun_variable_class, err));
        int place = i;
        for (; place && (uintptr_t)sorted[place - 1] > (uintptr_t)handles[i].data; place--)
            sorted[place] = sorted[place - 1];
        sorted[place] = handles[i].data;
        if (place && sorted[place - 1] == sorted[place])
            return grun_invalid(err, "is given the same variable twice");
    }
    return GRUN_OK;
}

static grun_status update(const grun_dynamic_args *args, grun_error *err)
{
    int count = (int)((const grun_update_variable_attrs *)args->attrs)->variables;
    variable *sorted[GRUN_MOST_UPDATED];
    GRUN_TRY(sort_variables(args->in, count, sorted, err));
    for (int i = 0; i < count; i++)
        pthread_mutex_lock(&sorted[i]->lock);

    grun_tensor values[GRUN_MOST_UPDATED] = { 0 };
    grun_status status = compute_update(args, values, err);
    if (status == GRUN_OK && args->outputs)
        args->out[0] = grun_tensor_ref(values);
    for (int i = 0; i < count && status == GRUN_OK; i++) {
        variable *self = args->in[i].data;
        grun_tensor_clear(&self->value);
        self->value = GRUN_MOVE(values[i]);
        self->version++;
    }
    grun_tensors_clear(values, (size_t)count);
    for (int i = 0; i < count; i++)
        pthread_mutex_unlock(&sorted[i]->lock);
    return status;
}

#define VARIABLE_OP(text, least, most, results, rule, body)                                        \
    {                                                                                              \
        .name = (text), .min_inputs = (least), .max_inputs = (most), .outputs = (results),         \
        .traits = GRUN_OP_EFFECT | GRUN_OP_OBJECTS | GRUN_OP_BRIEF, .infer = (rule), .run = (body) \
    }
const grun_op grun_op_new_variable = VARIABLE_OP("NewVariable", 0, 0, 1, grun_infer_resource, make);
const grun_op grun_op_read_variable = VARIABLE_OP("ReadVariable", 1, 1, 1, infer_read, read_value);
const grun_op grun_op_has_value = VARIABLE_OP("HasValue", 1, 1, 1, infer_has_value, has_value);
const grun_op grun_op_variable_shape =
    VARIABLE_OP("VariableShape", 1, 1, 1, infer_shape, read_shape);
const grun_op grun_op_destroy_variable =
    VARIABLE_OP("DestroyVariable", 1, 1, 0, expect_resource, destroy);
const grun_op grun_op_assign_variable =
    VARIABLE_OP("AssignVariable", 1, 2, 0, infer_assign, assign);
const grun_op grun_op_update_variable =
    VARIABLE_OP("UpdateVariable", 2, GRUN_MOST_UPDATE_INPUTS, GRUN_ANY_COUNT, infer_update, update);

int grun_variables_written(const grun_op *op, const void *attrs)
{
    if (op == &grun_op_update_variable)
        return (int)((const grun_update_variable_attrs *)attrs)->variables;
    return op == &grun_op_assign_variable || op == &grun_op_destroy_variable;
}

static grun_status infer_count_up(grun_infer *op, grun_error *err)
{
    op->out[0].dtype = op->in[0].dtype;
    GRUN_TRY(grun_fact_expect_integers(op->in, "the counter", err));
    return grun_fact_expect_rank(op->in, "the counter", 0, err);
}

static grun_status count_up(const grun_dynamic_args *args, grun_error *err)
{
    const grun_tensor *count = &args->in[0], *step = &args->in[2];
    int64_t limit = grun_element_int(args->in[1].dtype, args->in[1].data, 0);
    if (grun_element_int(count->dtype, count->data, 0) >= limit)
        return grun_fail(err, GRUN_OUT_OF_RANGE, "reached the limit of %" PRId64, limit);
    grun_dynamic_args sum = { NULL, 2, 1, (grun_tensor[]){ *count, *step }, args->out };
    return grun_op_eval(&grun_op_add, &sum, err);
}

const grun_op grun_op_count_up = {
    .name = "CountUp",
    .min_inputs = 3,
    .max_inputs = 3,
    .outputs = 1,
    .infer = infer_count_up,
    .run = count_up,
};
