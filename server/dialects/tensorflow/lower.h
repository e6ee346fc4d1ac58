/* How a TensorFlow op becomes core ops. Each op is one row in its family's table:
 *
 *     static grun_value *leaky_relu(grun_tf_call *op)
 *     {
 *         return grun_ir_leaky_relu(op->ir, op->in[0], grun_tf_float(op, "alpha", 0.2));
 *     }
 *
 *     const grun_tf_op grun_tf_math_ops[] = {
 *         { "Less", "T T -> bool", grun_tf_direct, &grun_op_less },
 *         { "LeakyRelu", "T -> T=float32", leaky_relu },
 *         { 0 },
 *     };
 *
 * Errors are sticky, as in ir.h, and the caller names the node. */
#pragma once

#include "server/compile/ir.h"

typedef struct grun_tf_op grun_tf_op;

/* A node being lowered. Its inputs agree with the signature, in number and in type. */
typedef struct grun_tf_call {
    grun_ir *ir;
    const grun_node *node;
    const grun_tf_op *row;
    int inputs, outputs;
    grun_value *const *in;
    grun_value **out; /* has room for every output, and for at least one */
    struct grun_lowering *lowering;
} grun_tf_call;

struct grun_tf_op {
    const char *name;
    /* The types of the inputs and outputs as in the op's OpDef, in the form that graphrun.proto
     * describes: ConcatV2 is "N*T Tidx -> T", Unpack is "T -> num*T", and Assert is "bool *T ->".
     * An input whose type attribute is absent may be of any type.
     *
     * Functions refer to outputs by name, so an op with several output terms gives their names. An
     * input or output marked "&" is an alias of a variable (see ir.h). Any other input that was one
     * has been read. */
    const char *signature;
    /* Yields output 0, or NULL if there is none, and stores any others in `out`. */
    grun_value *(*lower)(grun_tf_call *op);

    /* For a function that several rows share. */
    const grun_op *core;
    int variant;

    bool stateful;       /* it acts on the server, or gives another result each time */
    bool writes;         /* it changes a variable, so it runs after whatever need not wait for it */
    bool passes_aliases; /* its inputs are not read */
    bool empty_lists;    /* a list of its operands may be empty, and its attribute then absent */
    grun_role role;      /* if it is neither plain nor a writer; it then has no `lower` */
};

/* The families. Each defines a table, grun_tf_<name>_ops, that a row of zeros ends. */
#define GRUN_TF_FAMILIES(X) \
    X(basic)                \
    X(boxes)                \
    X(check)                \
    X(data)                 \
    X(checkpoint)           \
    X(gradient)             \
    X(list)                 \
    X(control)              \
    X(image)                \
    X(example)              \
    X(fused)                \
    X(logic)                \
    X(math)                 \
    X(numeric)              \
    X(nn)                   \
    X(random)               \
    X(optimizer)            \
    X(reduce)               \
    X(search)               \
    X(scatter)              \
    X(segment)              \
    X(shape)                \
    X(slice)                \
    X(sparse)               \
    X(table)                \
    X(summary)              \
    X(text)                 \
    X(variable)             \
    X(window)

#define GRUN_TF_DECLARE_(name) extern const grun_tf_op grun_tf_##name##_ops[];
GRUN_TF_FAMILIES(GRUN_TF_DECLARE_)

/* Applies the row's core op, which has no attributes, to the node's inputs. */
grun_value *grun_tf_direct(grun_tf_call *op);

/* `result`, in the type of the node's first input. */
static inline grun_value *grun_tf_narrow(grun_tf_call *op, grun_value *result)
{
    return grun_ir_cast(op->ir, result, op->in[0]->fact.dtype);
}

/* Records GRUN_INVALID_ARGUMENT, and yields the dummy. */
#define grun_tf_invalid(op, ...) grun_ir_fail((op)->ir, GRUN_INVALID_ARGUMENT, __VA_ARGS__)

/* Attributes. SavedModels omit those that have their default value, so `absent` is TensorFlow's
 * default. An attribute of another kind records a failure and yields `absent`. */
int64_t grun_tf_int(grun_tf_call *op, const char *name, int64_t absent);
double grun_tf_float(grun_tf_call *op, const char *name, double absent);
bool grun_tf_bool(grun_tf_call *op, const char *name, bool absent);
grun_dtype grun_tf_dtype(grun_tf_call *op, const char *name, grun_dtype absent);
/* The same, but it may be the type of an object. */
grun_dtype grun_tf_any_dtype(grun_tf_call *op, const char *name, grun_dtype absent);

/* Empty if absent. Lasts as long as the graph. */
grun_string grun_tf_string(grun_tf_call *op, const char *name);

/* The place of a string attribute among `choices`, such as "NHWC NCHW"; 0 if it is absent. */
int grun_tf_choice(grun_tf_call *op, const char *name, const char *choices);

/* Empty if absent. Lasts as long as the graph. */
typedef struct grun_tf_list {
    const int64_t *items;
    size_t count;
} grun_tf_list;
grun_tf_list grun_tf_ints(grun_tf_call *op, const char *name);

/* Other lists, which are empty if absent or after a failure. They last as long as the IR. */
const float *grun_tf_floats(grun_tf_call *op, const char *name, size_t *count);
const grun_string *grun_tf_strings(grun_tf_call *op, const char *name, size_t *count);
const grun_dtype *grun_tf_dtypes(grun_tf_call *op, const char *name,
                                 size_t *count); /* objects too */
const grun_shape *grun_tf_shapes(grun_tf_call *op, const char *name, size_t *count);

/* The name in a function attribute, which is required. Lasts as long as the graph. */
const char *grun_tf_function_name(grun_tf_call *op, const char *name);

/* The resource that the attributes "container" and "shared_name" name. Without a shared name it
 * goes by the node's, among all sessions if `shares_node_name` and otherwise in this one. */
grun_value *grun_tf_resource(grun_tf_call *op, const grun_class *type, bool shares_node_name);

/* Of unknown rank if absent. */
grun_shape grun_tf_shape(grun_tf_call *op, const char *name);

/* The tensor in the attribute "value". It is read once, and every program shares it. */
grun_value *grun_tf_value(grun_tf_call *op);

/* Records a failure if an attribute that has no default is absent. Yields `name`, so that it wraps
 * the argument: `grun_tf_choice(op, grun_tf_required(op, "mode"), "REFLECT SYMMETRIC")`. */
const char *grun_tf_required(grun_tf_call *op, const char *name);
