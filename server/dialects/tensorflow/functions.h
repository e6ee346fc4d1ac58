/* The function library. A function becomes a graph when it is first called. */
#pragma once

#include "proto/tensorflow/graph.pb-c.h"
#include "server/compile/lowering/dialect.h"

/* Adds the functions of a GraphDef, which may have none, to its draft. */
GRUN_MUST_CHECK grun_status grun_tf_draft_functions(const Tensorflow__GraphDef *graph,
                                                    int32_t producer, grun_arena *arena,
                                                    grun_graph_draft *draft, grun_error *err);

/* The dialect's `function`. */
GRUN_MUST_CHECK grun_status grun_tf_function(const grun_graph *library, const char *name,
                                             const grun_function **out, grun_error *err);

/* How many results a function has, or -1 if there is none of that name. */
int grun_tf_function_results(const grun_graph *library, const char *name);
