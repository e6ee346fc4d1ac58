/* Building with ops.
 *
 *     grun_builder *b = NULL;
 *     if (grun_builder_new(client, GRUN_MODE_LAZY, NULL, &b, &err) ||
 *         grun_output_read(grun_relu(grun_sin(grun_scalar(b, GRUN_F32, 1))), NULL, &out, &err))
 *         fprintf(stderr, "%s\n", err.message);
 *     grun_builder_free(b);
 *
 * Ops and their attributes are TensorFlow's. */
#ifndef GRAPHRUN_BUILDER_H
#define GRAPHRUN_BUILDER_H

#include "session.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum grun_mode {
    GRUN_MODE_GRAPH, /* an op adds a node, for a session to run */
    GRUN_MODE_EAGER, /* an op runs at once, and its outputs stay on the daemon until read */
    GRUN_MODE_LAZY,  /* ops wait until a value is needed, and then go as one run */
} grun_mode;

typedef struct grun_builder grun_builder;

/* One output of an op, or an op that has none. */
typedef struct grun_output grun_output;

/* The options apply to every call that the builder makes for a function that takes none. */
GRUN_MUST_CHECK grun_status grun_builder_new(grun_client *client, grun_mode mode,
                                             const grun_call_options *options, grun_builder **out,
                                             grun_error *err);
/* Outputs that have references, and sessions, stay usable. */
void grun_builder_free(grun_builder *builder);

typedef enum grun_attr_kind {
    GRUN_ATTR_INT,    /* int64_t */
    GRUN_ATTR_FLOAT,  /* float */
    GRUN_ATTR_BOOL,   /* bool */
    GRUN_ATTR_STRING, /* grun_string */
    GRUN_ATTR_DTYPE,  /* grun_dtype */
    GRUN_ATTR_SHAPE,  /* grun_spec, of which the rank and dims count */
    GRUN_ATTR_TENSOR, /* grun_array */
    GRUN_ATTR_FUNC,   /* grun_string: the name of a function */
} grun_attr_kind;

typedef struct grun_attr {
    const char *name;
    grun_attr_kind kind;
    const void *values; /* one of the kind's type, or a list of `count` */
    bool is_list;
    size_t count;
} grun_attr;

/* One of an op's arguments. Only a list argument, such as ConcatV2's values, has a count but 1. */
typedef struct grun_operand {
    grun_output *const *items;
    size_t count;
} grun_operand;

/* Attributes that follow from the inputs, such as T and N, may be left out. */
typedef struct grun_node_spec {
    const char *op;
    const char *name; /* NULL for the op's. It is put under the scope, and in a graph made unique */
    const grun_operand *inputs;
    size_t input_count;
    const grun_attr *attrs;
    size_t attr_count;
    grun_output *const *after; /* control dependencies: ops that must run first */
    size_t after_count;
} grun_node_spec;

/* Applies any op. Gives a reference to its first output, or to the op itself if it has none. */
GRUN_MUST_CHECK grun_status grun_builder_apply(grun_builder *builder, const grun_node_spec *node,
                                               const grun_call_options *options, grun_output **out,
                                               grun_error *err);

/* How many outputs the op has, and a new reference to one of them, or NULL. Take those that are
 * wanted before the builder is used again: a lazy run keeps only what has references. */
size_t grun_output_siblings(const grun_output *output);
grun_output *grun_output_sibling(grun_output *output, size_t index);

/* A copy of an array as an operand, and in eager and lazy mode a handle as one. Each gives a
 * reference. `name` may be NULL. */
GRUN_MUST_CHECK grun_status grun_builder_constant(grun_builder *builder, const grun_array *array,
                                                  const char *name, grun_output **out,
                                                  grun_error *err);
GRUN_MUST_CHECK grun_status grun_builder_handle(grun_builder *builder, grun_handle *handle,
                                                grun_output **out, grun_error *err);

/* Until the matching pop, the names of new ops start with "name/". Scopes nest. */
GRUN_MUST_CHECK grun_status grun_builder_push_scope(grun_builder *builder, const char *name,
                                                    grun_error *err);
void grun_builder_pop_scope(grun_builder *builder);

/* Lazy mode: runs all the pending ops whose outputs have references. Otherwise it does nothing. */
GRUN_MUST_CHECK grun_status grun_builder_flush(grun_builder *builder,
                                               const grun_call_options *options, grun_error *err);

/* Graph mode: a serialized GraphDef, as a result that is one array of bytes. */
GRUN_MUST_CHECK grun_status grun_builder_serialize(grun_builder *builder, grun_result **out,
                                                   grun_error *err);

/* Graph mode: a session that picks up the builder's new nodes whenever it is used. */
GRUN_MUST_CHECK grun_status grun_builder_session(grun_builder *builder,
                                                 const grun_call_options *options,
                                                 grun_session **out, grun_error *err);

/* Neither waits. */
grun_output *grun_output_ref(grun_output *output);
void grun_output_unref(grun_output *output);

/* "scope/name:0", or "^scope/name" for an op: what a session's feeds and fetches take. */
const char *grun_output_name(const grun_output *output);
grun_dtype grun_output_dtype(const grun_output *output);

/* Runs nothing, but may ask the daemon. The name is borrowed while the output lasts. */
GRUN_MUST_CHECK grun_status grun_output_describe(grun_output *output,
                                                 const grun_call_options *options, grun_spec *out,
                                                 grun_error *err);

/* The value, as a result that is one array, or as a new reference to a handle. In graph mode both
 * are GRUN_FAILED_PRECONDITION. */
GRUN_MUST_CHECK grun_status grun_output_read(grun_output *output, const grun_call_options *options,
                                             grun_result **out, grun_error *err);
GRUN_MUST_CHECK grun_status grun_output_keep(grun_output *output, const grun_call_options *options,
                                             grun_handle **out, grun_error *err);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
