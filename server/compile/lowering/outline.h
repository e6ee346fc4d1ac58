/* A run that is known only by its names, before anything is fed. */
#pragma once

#include "server/graph/prune.h"
#include "server/graph/signatures.h"

typedef struct grun_outline {
    const char *const *feeds;
    size_t feed_count;
    const char *const *fetches; /* spelt as for grun_request */
    size_t fetch_count;
} grun_outline;

/* As grun_graph_look_up(), but a bare name becomes what it means, and an output that is known not
 * to exist is refused. */
GRUN_MUST_CHECK grun_status grun_outline_edge(const grun_graph *graph, const char *name,
                                              grun_side side, grun_edge *out, grun_error *err);

/* Checks the names, and prunes as grun_prune() does. The cut lies in the arena of `pruned`. */
GRUN_MUST_CHECK grun_status grun_outline_prune(const grun_graph *graph, const grun_outline *outline,
                                               grun_boundary *cut, grun_pruned *pruned,
                                               grun_error *err);
