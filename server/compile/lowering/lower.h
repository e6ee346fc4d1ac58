/* From a client's graph and the names in a run to the IR of that run. */
#pragma once

#include "server/compile/ir.h"

typedef struct grun_feed {
    const char *name;
    grun_tensor value;
} grun_feed;

/* A node that has been lowered, which in a loop may happen again. If it failed, or its op or inputs
 * are unknown, its outputs have only what the graph declares, which may not include their types. */
typedef struct grun_observation {
    const grun_node *node;
    grun_value *const *out;
    int outputs;
    const grun_error *failure; /* or NULL */
} grun_observation;

typedef struct grun_observer {
    grun_status (*observe)(void *context, const grun_observation *seen, grun_error *err);
    void *context;
} grun_observer;

/* How many of a run's last feeds and fetches pass between the steps of a partial run. These are
 * carried as they are: an alias as its variable, an op ("^node") as any scalar, and whatever is
 * dead as no tensor. */
typedef struct grun_carry {
    size_t feeds, fetches;
} grun_carry;

typedef struct grun_request {
    const grun_feed *feeds;
    size_t feed_count;
    /* "node:1" is a tensor and "^node" an op. "node" is its first output, or the op if it has none.
     */
    const char *const *fetches;
    size_t fetch_count;
    const grun_stop *stop; /* may be NULL */
    /* If set, lowering goes on past missing feeds, unsupported ops and failures, and a feed's type
     * and shape may be unknown. The IR is then not fit to run. */
    const grun_observer *observer;
    grun_stores stores;
    /* If set, the run is a call of this function. The feeds are its arguments and the fetches its
     * results, and neither have names. */
    const char *function;
    grun_carry carry;
    bool ignores_declared_shapes; /* of the feeds: they are neither checked nor relied on */
} grun_request;

/* How much of each feed's shape the IR may rely on, besides what the graph declares. */
typedef enum grun_feed_detail {
    GRUN_FEED_RANKS,
    GRUN_FEED_SHAPES
} grun_feed_detail;

/* Prunes and lowers, without reading the feeds' elements. The IR's feeds are the request's. Its
 * results begin with one for each fetch, NULL for an op; after those comes whatever else must be
 * computed. A fetch may turn out dead. The IR points to the graph's nodes, and to `request->stop`.
 */
GRUN_MUST_CHECK grun_status grun_lower(const grun_graph *graph, const grun_request *request,
                                       grun_feed_detail detail, grun_ir **out, grun_error *err);

/* Refuses a feed that contradicts what the graph declares of `edge`, which it names. */
GRUN_MUST_CHECK grun_status grun_feed_expect(const grun_graph *graph, const grun_feed *feed,
                                             grun_edge edge, grun_error *err);

/* Refuses a feed whose shape cannot be `expected`. */
GRUN_MUST_CHECK grun_status grun_feed_check(const grun_feed *feed, const grun_shape *expected,
                                            grun_error *err);
