/* Lowering the part of one graph that is needed: the client's, or a function's at one of its calls.
 * Failures are recorded in the IR. */
#pragma once

#include "server/compile/control.h"
#include "server/compile/lowering/dialect.h"
#include "server/compile/lowering/lower.h"
#include "server/graph/schedule.h"

/* How many nodes a run may lower, over and above the size of its graph. */
#define GRUN_MAX_EXPANSION 2000000

/* What the scopes of a run share. */
typedef struct grun_lowerer {
    const grun_graph *library;
    const grun_dialect *dialect;
    int64_t nodes_left; /* before the run counts as too large */
    int depth;          /* of calls and loops */
} grun_lowerer;

typedef struct grun_lowered {
    grun_value **out;
    int outputs;
    grun_value *guard;
    grun_value **guards; /* if set, one for each output */
    bool opaque;         /* nothing is known of its outputs, not even their number */
    grun_value *only;    /* where `out` points, unless it needs more room */
} grun_lowered;

typedef struct grun_scope {
    grun_lowerer *lowerer;
    grun_ir *ir;
    grun_value *base;                /* the guard of the whole */
    grun_value *const *feeds;        /* NULL for one that is dead */
    const struct grun_scope *parent; /* in which the call is made, if this is a function's */
    const grun_node *call;           /* likewise, the node that makes it */
    const grun_observer *observer;   /* may be NULL */

    grun_pruned pruned;
    grun_schedule schedule;
    grun_lowered *nodes; /* by place in the pruned graph */
    GRUN_VEC(grun_value *) in;
    grun_value unknown; /* any output of an opaque node */
    grun_arena arena;
} grun_scope;

void grun_scope_clear(grun_scope *scope);

/* Prunes and lowers. Set the fields down to `observer` first, and leave the rest zero. */
void grun_scope_lower(grun_scope *scope, const grun_boundary *cut);

/* Lowers some turns of a frame. */
void grun_scope_take_turns(grun_scope *scope, const grun_turn *turns, size_t count);

/* Lowers a frame as a loop, and so its exits. */
void grun_scope_lower_loop(grun_scope *scope, const grun_frame *frame);

/* The record of a node that the run needs. */
grun_lowered *grun_scope_node(const grun_scope *scope, const grun_node *node);

/* What an edge carries. A control edge has no value, nor has the bare name of a node with no
 * outputs. */
grun_guarded grun_scope_edge(grun_scope *scope, grun_edge edge);

/* The same for a result: not from within a loop, not an alias, and dead where it does not count.
 * The guard is then either the scope's or grun_never. */
grun_guarded grun_scope_result(grun_scope *scope, grun_edge edge);

/* Deals with the outcome of lowering a node: defers or reports a failure, or blames the node for
 * it. */
void grun_scope_conclude(grun_scope *scope, const grun_node *node, bool tried);

/* Counts a level of nesting, unless that passes the limit. The caller then takes it off again. */
bool grun_lowerer_descend(grun_lowerer *lowerer, grun_ir *ir);
