/* The part of a graph that a run needs: all that its fetches depend on, as far back as its feeds.
 */
#pragma once

#include "common/map.h"
#include "common/vec.h"
#include "server/graph/graph.h"

/* What a run asks of a graph. Every feed names an output by its number. */
typedef struct grun_boundary {
    const grun_edge *feeds, *fetches;
    size_t feed_count, fetch_count;
    /* For each feed: its node does nothing but stand for it, so feeding it counts as running it. */
    const bool *stands_in;
} grun_boundary;

typedef struct grun_pruned {
    GRUN_VEC(const grun_node *)
    nodes; /* those that run, each after all that it depends on, but for loops */
    grun_map marks;
    grun_arena arena;
} grun_pruned;

/* Fills in a zeroed `out`, which is to be cleared whether or not this fails. */
GRUN_MUST_CHECK grun_status grun_prune(const grun_boundary *cut, grun_pruned *out, grun_error *err);
void grun_pruned_clear(grun_pruned *pruned);

#define GRUN_ABSENT SIZE_MAX

/* The index of the feed that supplies an edge, or GRUN_ABSENT. */
size_t grun_pruned_feed(const grun_pruned *pruned, grun_edge edge);

/* The node's index in `nodes`, or GRUN_ABSENT. */
size_t grun_pruned_place(const grun_pruned *pruned, const grun_node *node);

/* The same for the node that an edge comes from, unless the edge is fed. */
size_t grun_pruned_source(const grun_pruned *pruned, grun_edge edge);
