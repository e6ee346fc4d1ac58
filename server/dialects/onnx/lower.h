/* How an ONNX op becomes core ops. Each op is one row in its family's table, for all its versions:
 *
 *     static grun_value *flatten(grun_onnx_call *op) { ... grun_onnx_int(op, "axis", 1) ... }
 *
 *     const grun_onnx_op grun_onnx_shape_ops[] = {
 *         { "Add", 2, 2, "", grun_onnx_direct, &grun_op_add },
 *         { "Flatten", 1, 1, "axis", flatten },
 *         { 0 },
 *     };
 *
 * Errors are sticky, as in ir.h, and the caller names the node. Nothing has checked the inputs'
 * types. */
#pragma once

#include "server/compile/compose/compose.h"
#include "server/compile/lowering/dialect.h"

/* The newest version of the default domain that the rows follow. */
#define GRUN_ONNX_NEWEST_OPSET 29

/* A node's `in` and `out` have room for at least this many. */
#define GRUN_ONNX_SLOTS 16

typedef struct grun_onnx_op grun_onnx_op;

typedef struct grun_onnx_call {
    grun_ir *ir;
    const grun_node *node;
    const grun_onnx_op *row;
    int64_t opset; /* of the op's domain */
    int inputs, outputs;
    grun_value **in;  /* NULL for one that is left out, and past the last */
    grun_value **out; /* NULL to begin with. One that is wanted and stays so is refused */
    /* What the node's subgraphs read of the graphs around them. Each is called with its own inputs,
     * and then all of these. */
    grun_value *const *captured;
    int capture_count;
    grun_lowering *lowering;
} grun_onnx_call;

struct grun_onnx_op {
    const char *name; /* outside the default domain, as in "com.microsoft:Gelu" */
    int min_inputs,
        max_inputs;    /* those up to the least, or all if the most is GRUN_ANY_COUNT, are there */
    const char *attrs; /* all that any version has, with spaces between. Others are refused */
    /* Yields output 0, and stores any others in `out`. */
    grun_value *(*lower)(grun_onnx_call *op);

    /* For a function that several rows share. */
    const grun_op *core;
    int variant;

    bool inputs_may_be_absent; /* even if there can be any number of them */
};

/* The families. Each defines a table, grun_onnx_<name>_ops, that a row of zeros ends. */
#define GRUN_ONNX_FAMILIES(X) \
    X(basic)                  \
    X(quantised)              \
    X(features)               \
    X(training)               \
    X(signal)                 \
    X(random)                 \
    X(attention)              \
    X(fused)                  \
    X(linear_attention)       \
    X(recurrent)              \
    X(conv)                   \
    X(loss)                   \
    X(sample)                 \
    X(normalise)              \
    X(pool)                   \
    X(sequence)               \
    X(control)                \
    X(matrix)                 \
    X(reduce)                 \
    X(activation)             \
    X(cast)                   \
    X(math)                   \
    X(shape)                  \
    X(index)                  \
    X(resize)

#define GRUN_ONNX_DECLARE_(name) extern const grun_onnx_op grun_onnx_##name##_ops[];
GRUN_ONNX_FAMILIES(GRUN_ONNX_DECLARE_)

/* Applies the row's core op, which has no attributes, to the node's inputs. */
grun_value *grun_onnx_direct(grun_onnx_call *op);

/* Whether the node names that output. */
bool grun_onnx_wants(const grun_onnx_call *op, int output);

/* These record a failure, and yield the dummy. */
#define grun_onnx_invalid(op, ...) grun_ir_fail((op)->ir, GRUN_INVALID_ARGUMENT, __VA_ARGS__)
#define grun_onnx_unsupported(op, ...) grun_ir_fail((op)->ir, GRUN_UNIMPLEMENTED, __VA_ARGS__)

/* Attributes. One of another kind records a failure, and then counts as absent. All that these
 * yield lasts at least as long as the IR. */
bool grun_onnx_has(grun_onnx_call *op, const char *name);
int64_t grun_onnx_int(grun_onnx_call *op, const char *name, int64_t absent);
double grun_onnx_float(grun_onnx_call *op, const char *name, double absent);
grun_dtype grun_onnx_dtype(grun_onnx_call *op, const char *name, grun_dtype absent);
grun_string grun_onnx_string(grun_onnx_call *op, const char *name); /* empty if absent */

/* The place of a string attribute among `choices`, such as "constant reflect"; 0 if it is absent.
 */
int grun_onnx_choice(grun_onnx_call *op, const char *name, const char *choices);

/* Lists, which are empty if absent. */
const int64_t *grun_onnx_ints(grun_onnx_call *op, const char *name, size_t *count);
const float *grun_onnx_floats(grun_onnx_call *op, const char *name, size_t *count);
const grun_string *grun_onnx_strings(grun_onnx_call *op, const char *name, size_t *count);

/* A tensor, dense or sparse, as a constant. NULL if absent. */
grun_value *grun_onnx_tensor(grun_onnx_call *op, const char *name);

/* A list of integers that later versions take as an input: that input, or else the attribute as an
 * int64 vector, or else NULL. */
grun_value *grun_onnx_ints_or_input(grun_onnx_call *op, const char *name, int input);

/* A graph, which is required, as a function for calls.h. */
typedef struct grun_onnx_subgraph {
    const char *function;
    int inputs, outputs;              /* its own, without the captured ones */
    const grun_declaration *declared; /* for each output; see grun_onnx_type_read() */
} grun_onnx_subgraph;
grun_onnx_subgraph grun_onnx_graph(grun_onnx_call *op, const char *name);

/* Records a failure if the attribute is absent. Yields `name`, so that it wraps the argument. */
const char *grun_onnx_required(grun_onnx_call *op, const char *name);
