/* The books of a partial run: which nodes have run, and the values that later steps will read.
 *
 * Each step becomes an ordinary run. It is also fed what it reads of earlier steps, and also
 * fetches what later ones may read of it. Its cost follows the step's size. Not thread-safe. */
#pragma once

#include "server/compile/lowering/outline.h"
#include "server/runtime/run.h"

typedef struct grun_frontier grun_frontier;

/* The last `target_count` fetches run in the first step that has every feed. Planning needs the
 * graph to be alive; freeing does not. */
GRUN_MUST_CHECK grun_status grun_frontier_new(const grun_graph *graph, const grun_outline *outline,
                                              size_t target_count, grun_frontier **out,
                                              grun_error *err);
void grun_frontier_free(grun_frontier *frontier);

/* Gives the run for a step. Its fetches begin with those asked for, and it is valid until the next
 * call. Planning advances nothing, whether or not it succeeds. */
GRUN_MUST_CHECK grun_status grun_frontier_plan(grun_frontier *frontier, const grun_graph *graph,
                                               const grun_run *asked, grun_run *out,
                                               grun_error *err);

/* Records that the run last planned has succeeded. Takes its own references to the results. */
void grun_frontier_advance(grun_frontier *frontier, const grun_tensor *results);

/* Whether every feed and fetch has been used. */
bool grun_frontier_is_spent(const grun_frontier *frontier);
