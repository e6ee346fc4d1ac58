/* Partial runs: one run that is fed and fetched over several steps, in which no node runs twice.
 *
 * One ends when all its feeds and fetches are used, when a step fails while computing, with its
 * session, or when idle. Thread-safe: the steps of one take turns. */
#pragma once

#include "server/compile/lowering/outline.h"
#include "server/runtime/session.h"

typedef struct grun_partial_options {
    const char *session;
    grun_outline outline;
    /* How many of the fetches, at the end, no step will ask for. They run once all is fed. */
    size_t target_count;
    int64_t idle_ms;
} grun_partial_options;

GRUN_MUST_CHECK grun_status grun_partial_begin(grun_runtime *runtime, grun_principal principal,
                                               const grun_partial_options *options, grun_id *out,
                                               grun_error *err);

/* A partial run, as a step names it. */
typedef struct grun_partial_name {
    grun_runtime *runtime;
    grun_principal principal;
    grun_session *session;
    const char *id;
} grun_partial_name;

/* As grun_session_run(). An unknown or ended partial run is GRUN_INVALID_ARGUMENT. So is a step
 * that uses a name that was not declared or is spent, or that needs a feed that is yet to come;
 * such a step changes nothing. */
GRUN_MUST_CHECK grun_status grun_partial_step(const grun_partial_name *name, const grun_run *run,
                                              grun_tensor *results, grun_error *err);

/* Does nothing if it has ended. */
void grun_partial_end(grun_runtime *runtime, grun_principal principal, const char *id);
