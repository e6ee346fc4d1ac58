/* Pending ops as a temporary graph. Its nodes are named by position and its data is fed, so the
 * same program gives the same bytes, by which the daemon finds its plan.
 *
 * Everything here needs the builder's lock. A trace pins its ops and holds its leaves, so the lock
 * can be let go while the daemon works on it. */
#pragma once

#include "client/builder/builder.h"

/* The name of a tensor or op in a trace. */
typedef struct grun_alias {
    char text[32];
} grun_alias;

typedef struct grun_trace_leaf {
    grun_output *output;
    bool fed; /* or else it is a constant of the graph */
    grun_alias alias;
} grun_trace_leaf;

typedef struct grun_trace {
    grun_builder *builder;
    uint64_t number;
    bool for_shapes; /* a known shape will then do in place of a value */
    GRUN_VEC(grun_record *) ops;
    GRUN_VEC(grun_trace_leaf) leaves; /* the values that the ops start from */
    grun_graphdef graph;
} grun_trace;

grun_trace grun_trace_begin(grun_builder *builder, bool for_shapes);
void grun_trace_clear(grun_trace *trace);

/* Adds a pending op, unless the trace has it. */
GRUN_MUST_CHECK grun_status grun_trace_add(grun_trace *trace, grun_record *record, grun_error *err);

/* Adds all that the ops depend on, and writes the graph. */
GRUN_MUST_CHECK grun_status grun_trace_finish(grun_trace *trace, grun_error *err);

static inline grun_string grun_trace_graph(const grun_trace *trace)
{
    return (grun_string){ trace->graph.bytes.items, trace->graph.bytes.count };
}

/* The name of an output of one of the ops. Ask before letting go of the lock. */
grun_alias grun_trace_alias(const grun_output *output);

/* The op or the leaf that an error names first, if it names any. */
typedef struct grun_culprit {
    const grun_record *op;
    const grun_output *leaf;
} grun_culprit;

/* Rewrites an error from the daemon with the user's names. */
grun_culprit grun_trace_explain(const grun_trace *trace, grun_error *err);
