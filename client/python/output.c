/* The bases of graphrun.Operation and graphrun.Tensor, with the tensor's operators. */
#include "client/python/builder.h"

PyObject *py_output_take(py_builder *builder, grun_output *output)
{
    PyObject *type = grun_output_siblings(output) ? PY_IMPORT("graphrun.tensor", "Tensor")
                                                  : PY_IMPORT("graphrun.tensor", "Operation");
    py_output *self = type ? (py_output *)PyType_GenericAlloc((PyTypeObject *)type, 0) : NULL;
    if (!self) {
        grun_output_unref(output);
        return NULL;
    }
    self->output = output;
    self->builder = (py_builder *)Py_NewRef(builder);
    return (PyObject *)self;
}

static py_builder *builder_of(PyObject *self)
{
    return ((py_output *)self)->builder;
}

static void output_dealloc(PyObject *self)
{
    grun_output_unref(py_output_of(self));
    Py_DECREF(builder_of(self));
    Py_TYPE(self)->tp_free(self);
}

static PyObject *output_name(PyObject *self, void *Py_UNUSED(unused))
{
    return PyUnicode_FromString(grun_output_name(py_output_of(self)));
}

static PyObject *output_builder(PyObject *self, void *Py_UNUSED(unused))
{
    return Py_NewRef(builder_of(self));
}

PyTypeObject py_output_type = {
    .ob_base = { PyObject_HEAD_INIT(NULL) },
    .tp_name = "graphrun._native.Output",
    .tp_basicsize = sizeof(py_output),
    .tp_flags = Py_TPFLAGS_BASETYPE,
    .tp_dealloc = output_dealloc,
    .tp_getset =
        (PyGetSetDef[]){
            { "__graphrun_name__", output_name },
            { "name", output_name, .doc = "What a session's feeds and fetches call it." },
            { "builder", output_builder, .doc = "The builder that made it." },
            { NULL },
        },
};

/* ---- Reading a tensor */

static grun_dtype dtype_of(PyObject *self)
{
    return grun_output_dtype(py_output_of(self));
}

static PyObject *tensor_code(PyObject *self, void *Py_UNUSED(unused))
{
    return PyLong_FromLong(dtype_of(self));
}

static PyObject *tensor_shape(PyObject *self, void *Py_UNUSED(unused))
{
    py_call call;
    grun_spec spec;
    if (!py_call_init(&call, NULL) ||
        !PY_CALL(&call, grun_output_describe(py_output_of(self), &call.options, &spec, &call.err)))
        return NULL;
    return py_shape_new(spec.rank, spec.dims);
}

static PyObject *tensor_numpy(PyObject *self, PyObject *args, PyObject *keywords)
{
    py_call call;
    GRUN_AUTO(grun_result) value = NULL;
    if (!py_call_parse(&call, args, keywords) ||
        !PY_CALL(&call, grun_output_read(py_output_of(self), &call.options, &value, &call.err)))
        return NULL;
    return py_result_array_take(GRUN_MOVE(value));
}

static PyObject *tensor_handle(PyObject *self, PyObject *args, PyObject *keywords)
{
    py_call call;
    GRUN_AUTO(grun_handle) handle = NULL;
    if (!py_call_parse(&call, args, keywords) ||
        !PY_CALL(&call, grun_output_keep(py_output_of(self), &call.options, &handle, &call.err)))
        return NULL;
    return py_handle_new(builder_of(self)->client, handle);
}

/* ---- Operators */

/* Whether a value could become a tensor. If not, its own type gets a turn at the operator. */
static bool is_operand(PyObject *value)
{
    return PyNumber_Check(value) || PySequence_Check(value) ||
           PyObject_TypeCheck(value, &py_handle_type);
}

static PyObject *binary_on_any(py_builder *builder, const char *name, PyObject *x, PyObject *y)
{
    GRUN_AUTO(PyObject) op = PyUnicode_FromString(name);
    GRUN_AUTO(PyObject) inputs = op ? PyTuple_Pack(2, x, y) : NULL;
    return inputs ? py_builder_op(builder, op, inputs, NULL, NULL) : NULL;
}

static PyObject *binary(const char *name, PyObject *x, PyObject *y)
{
    bool reflected = !py_is_tensor(x);
    PyObject *self = reflected ? y : x, *other = reflected ? x : y;
    py_builder *builder = builder_of(self);
    GRUN_AUTO(grun_output) constant = NULL;
    if (!py_is_tensor(other)) {
        if (!is_operand(other))
            Py_RETURN_NOTIMPLEMENTED;
        if (!py_builder_plain_constant(builder, other, dtype_of(self), &constant))
            return NULL;
        if (!constant)
            return binary_on_any(builder, name, x, y);
    }
    grun_output *pair[] = { py_output_of(self), constant ? constant : py_output_of(other) };
    grun_operand inputs[] = { { &pair[reflected], 1 }, { &pair[!reflected], 1 } };
    grun_node_spec node = { name, .inputs = inputs, .input_count = 2 };
    return py_builder_apply(builder, &node, false);
}

static PyObject *unary(const char *op, PyObject *x)
{
    grun_operand input = { &((py_output *)x)->output, 1 };
    grun_node_spec node = { op, .inputs = &input, .input_count = 1 };
    return py_builder_apply(builder_of(x), &node, false);
}

static bool is_logical(PyObject *x, PyObject *y)
{
    return dtype_of(py_is_tensor(x) ? x : y) == GRUN_BOOL;
}

#define UNARY(name, op)                \
    static PyObject *name(PyObject *x) \
    {                                  \
        return unary(op, x);           \
    }
#define BINARY(name, op)                            \
    static PyObject *name(PyObject *x, PyObject *y) \
    {                                               \
        return binary(op, x, y);                    \
    }

UNARY(negative, "Neg")
UNARY(positive, "Identity")
UNARY(absolute, "Abs")
UNARY(invert, is_logical(x, x) ? "LogicalNot" : "Invert")
BINARY(add, "AddV2")
BINARY(subtract, "Sub")
BINARY(multiply, "Mul")
BINARY(floor_divide, "FloorDiv")
BINARY(floor_mod, "FloorMod")
BINARY(matrix_multiply, "BatchMatMulV2")
BINARY(shift_left, "LeftShift")
BINARY(shift_right, "RightShift")
BINARY(bit_and, is_logical(x, y) ? "LogicalAnd" : "BitwiseAnd")
BINARY(bit_or, is_logical(x, y) ? "LogicalOr" : "BitwiseOr")
BINARY(bit_xor, is_logical(x, y) ? "NotEqual" : "BitwiseXor")

static PyObject *true_divide(PyObject *x, PyObject *y)
{
    PyObject *self = py_is_tensor(x) ? x : y;
    if (grun_dtype_is_integer(dtype_of(self)) && is_operand(x) && is_operand(y))
        return PyObject_CallMethod((PyObject *)builder_of(self), "divide", "OO", x, y);
    return binary("RealDiv", x, y);
}

static PyObject *power(PyObject *x, PyObject *y, PyObject *modulus)
{
    return modulus == Py_None ? binary("Pow", x, y) : Py_NewRef(Py_NotImplemented);
}

static PyObject *compare(PyObject *x, PyObject *y, int relation)
{
    static const char *const ops[] = {
        [Py_LT] = "Less",     [Py_LE] = "LessEqual", [Py_EQ] = "Equal",
        [Py_NE] = "NotEqual", [Py_GT] = "Greater",   [Py_GE] = "GreaterEqual",
    };
    return binary(ops[relation], x, y);
}

/* No two tensors hash alike, so a dict never asks whether they are equal. */
static Py_hash_t identity_hash(PyObject *self)
{
    return PyBaseObject_Type.tp_hash(self);
}

static PyNumberMethods operators = {
    .nb_negative = negative,
    .nb_positive = positive,
    .nb_absolute = absolute,
    .nb_invert = invert,
    .nb_add = add,
    .nb_subtract = subtract,
    .nb_multiply = multiply,
    .nb_true_divide = true_divide,
    .nb_floor_divide = floor_divide,
    .nb_remainder = floor_mod,
    .nb_power = power,
    .nb_matrix_multiply = matrix_multiply,
    .nb_lshift = shift_left,
    .nb_rshift = shift_right,
    .nb_and = bit_and,
    .nb_or = bit_or,
    .nb_xor = bit_xor,
};

static PyMethodDef methods[] = {
    PY_KEYWORD_METHOD("numpy", tensor_numpy, "The value, once any ops that it waits for have run."),
    PY_KEYWORD_METHOD("handle", tensor_handle, "The same, but left on the daemon."),
    { NULL },
};

static PyGetSetDef properties[] = {
    { "_code", tensor_code },
    { "shape", tensor_shape,
      .doc = "None where unknown. It runs nothing, but may ask the daemon." },
    { NULL },
};

PyTypeObject py_operand_type = {
    .ob_base = { PyObject_HEAD_INIT(NULL) },
    .tp_name = "graphrun._native.Operand",
    .tp_base = &py_output_type,
    .tp_flags = Py_TPFLAGS_BASETYPE,
    .tp_as_number = &operators,
    .tp_richcompare = compare,
    .tp_hash = identity_hash,
    .tp_methods = methods,
    .tp_getset = properties,
};
