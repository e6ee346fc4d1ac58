/* What a graph format supplies, besides a reader that makes a grun_graph_draft. */
#pragma once

#include "server/compile/ir.h"

/* One node on its way into the IR. Failures are recorded in the IR; the caller names the node. */
typedef struct grun_lowering {
    grun_ir *ir;
    const grun_node *node;
    grun_value **in; /* node->inputs of them, which may be aliases; the dialect's to change */
    /* For the dialect to set. `out` has room for one; for more, point it at grun_ir_alloc(). */
    grun_value **out;
    int outputs;
    bool dead; /* it fails if it runs, and so has no outputs */

    const grun_graph *library; /* has the functions */
    struct grun_scope *caller; /* for calls.h */
} grun_lowering;

/* A function, as a graph of its own. */
typedef struct grun_function {
    const char *name;
    const grun_edge *arguments;
    const grun_edge *results; /* and then the ops that must run */
    int argument_count, result_count, target_count;
} grun_function;

/* What the graph says of a tensor, without looking at the node's inputs. */
typedef struct grun_declaration {
    grun_dtype dtype; /* GRUN_NO_DTYPE if it says nothing */
    grun_shape shape;
    bool placeholder; /* the node does nothing but stand for a feed */
    bool constant;    /* the node does nothing but give the same value each time */
} grun_declaration;

typedef struct grun_dialect {
    const char *name;
    bool (*supports)(const grun_graph *library, const grun_node *node);
    int (*count_outputs)(const grun_graph *library, const grun_node *node); /* -1 if not known */
    /* Describes an output that is fed, of any node, supported or not. Fails if there is known to be
     * no such output. */
    grun_status (*declare)(const grun_node *node, int output, grun_declaration *out,
                           grun_error *err);
    /* Adds the core ops of a supported node that is plain or a writer. A placeholder gets here only
     * when it was not fed. */
    void (*lower)(grun_lowering *lowering);
    /* Gives one of the library's functions, which lasts as long as the library. Thread-safe. */
    grun_status (*function)(const grun_graph *library, const char *name, const grun_function **out,
                            grun_error *err);
} grun_dialect;
