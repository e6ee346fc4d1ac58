/* The entry points that a model declares, in any format: tensors under names of their own. */
#pragma once

#include "common/map.h"
#include "common/tensor.h"
#include "server/graph/graph.h"

typedef enum grun_side {
    GRUN_FED,
    GRUN_FETCHED,
    GRUN_SIDES
} grun_side;

typedef struct grun_port {
    const char *alias, *tensor;
    grun_dtype dtype; /* this and the shape may be unknown */
    grun_shape shape;
    const grun_tensor *fallback; /* an input's default, or NULL */
} grun_port;

typedef struct grun_ports {
    grun_port *items; /* in the order in which they are declared */
    size_t count;
} grun_ports;

typedef struct grun_model_signature {
    const char *name;
    grun_ports sides[GRUN_SIDES];
    const char *method; /* what a SavedModel says that it is for; otherwise NULL */
} grun_model_signature;

typedef struct grun_signatures {
    grun_model_signature *items;
    size_t count;
    const grun_model_signature *chosen; /* the default, or NULL */
    grun_map ports[GRUN_SIDES];         /* by "signature/alias", and the default's by alias too */
    bool is_inferred;                   /* from a bare graph, which declares none */
} grun_signatures;

/* Just a default signature, with no ports yet, in `arena`. NULL if memory runs out. */
grun_signatures *grun_signatures_single(grun_arena *arena);

/* Fills in `ports`, which then last as long as `arena`. So must `signatures`. */
GRUN_MUST_CHECK grun_status grun_signatures_index(grun_signatures *signatures, grun_arena *arena,
                                                  grun_error *err);

/* Refuses a signature that names a node which the graph lacks. */
GRUN_MUST_CHECK grun_status grun_signatures_check(const grun_signatures *signatures,
                                                  const grun_graph *graph, grun_error *err);

/* The port that a feed's or a fetch's name stands for, or NULL. That side's aliases come first. */
const grun_port *grun_graph_port(const grun_graph *graph, const char *name, grun_side side);

/* grun_graph_resolve() for the name of a feed or a fetch, where an alias hides a node's name. */
GRUN_MUST_CHECK grun_status grun_graph_look_up(const grun_graph *graph, const char *name,
                                               grun_side side, grun_edge *out, grun_error *err);
