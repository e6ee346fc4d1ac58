/* What can be said of a graph without running it: its inputs and outputs, and every tensor's type
 * and shape. */
#pragma once

#include "server/compile/lowering/lower.h"

/* Any of the type, the rank and the dimensions may be unknown. */
typedef struct grun_tensor_spec {
    const char *name;
    grun_dtype dtype;
    grun_shape shape;
} grun_tensor_spec;

typedef struct grun_question {
    const grun_tensor_spec *inputs; /* with empty names: all the declared ones, in order */
    size_t input_count;
    const char *const *outputs; /* none for the declared ones */
    size_t output_count;
    bool nodes;
    const grun_stop *stop;
} grun_question;

typedef struct grun_node_report {
    const grun_node *node;
    grun_tensor_spec *outputs; /* with no names */
    int output_count;
    bool supported, needed;
    const char *error; /* or NULL */
} grun_node_report;

typedef struct grun_survey {
    grun_tensor_spec *inputs; /* as declared */
    grun_tensor_spec *outputs;
    grun_node_report *nodes; /* if asked for: each after those that it reads */
    size_t input_count, output_count, node_count;
} grun_survey;

/* The answer is in `arena`, and points to the graph and the question. A node that cannot be lowered
 * fails a question that gives inputs or outputs, unless it is merely unsupported or the question
 * asks for the nodes. */
GRUN_MUST_CHECK grun_status grun_graph_survey(const grun_graph *graph,
                                              const grun_question *question, grun_arena *arena,
                                              grun_survey *out, grun_error *err);
