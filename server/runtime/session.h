/* A graph, and the programs compiled from it. Thread-safe: runs overlap each other and extends. */
#pragma once

#include "server/compile/lowering/survey.h"
#include "server/graph/signatures.h"
#include "server/runtime/run.h"
#include "server/runtime/runtime.h"

typedef struct grun_session grun_session;
typedef struct grun_batcher grun_batcher;

typedef struct grun_session_options {
    grun_lifetime lifetime;
    grun_store *shared;             /* for its named resources; NULL keeps them to itself */
    const struct grun_files *files; /* that its ops may use, or NULL; must outlive the session */
} grun_session_options;

/* Opens a session on the draft's nodes, taking over its arena. Gives the session's id. */
GRUN_MUST_CHECK grun_status grun_session_open(grun_runtime *runtime, grun_principal principal,
                                              grun_graph_draft *draft,
                                              const grun_session_options *options, grun_id *out,
                                              grun_error *err);

/* The same in two steps, between which the session can be run. */
GRUN_MUST_CHECK grun_status grun_session_new(grun_runtime *runtime, grun_graph_draft *draft,
                                             const grun_session_options *options,
                                             grun_session **out, grun_error *err);
GRUN_MUST_CHECK grun_status grun_session_register_take(grun_session *session,
                                                       grun_principal principal,
                                                       grun_lifetime lifetime, grun_id *out,
                                                       grun_error *err);

/* A new session with no id, that runs the graph of `model` with its plans and variables. It takes
 * no other graph, and closing it cancels only its own runs. */
GRUN_MUST_CHECK grun_status grun_session_share(grun_session *model, grun_session **out,
                                               grun_error *err);

/* Names the model in the tallies of its runs, and puts its state under guard (guard.h). Only the
 * first call counts, and no run may overlap it. */
void grun_session_serve_as(grun_session *session, const char *name);

/* Gives a new reference. An unknown or closed id is GRUN_NOT_FOUND. */
GRUN_MUST_CHECK grun_status grun_session_find(grun_runtime *runtime, grun_principal principal,
                                              const char *id, grun_session **out, grun_error *err);
grun_session *grun_session_ref(grun_session *session);
void grun_session_unref(grun_session *session);
GRUN_DEFINE_AUTO(grun_session, grun_session_unref)

/* Cancels the session's runs, and releases the handles that it owns. */
GRUN_MUST_CHECK grun_status grun_session_close(grun_runtime *runtime, grun_principal principal,
                                               const char *id, grun_error *err);

size_t grun_session_count(grun_runtime *runtime, grun_principal principal);

#define GRUN_ANY_VERSION ((int64_t)-1)

/* Adds the draft's nodes, or none of them. The version starts at 0 and counts the extends; one that
 * is not `expected_version` is GRUN_ABORTED. */
GRUN_MUST_CHECK grun_status grun_session_extend(grun_session *session, grun_graph_draft *draft,
                                                int64_t expected_version, int64_t *new_version,
                                                grun_error *err);

/* Holds off extends, so that the graph can be read. Its nodes stay valid afterwards. */
const grun_graph *grun_session_lock_graph(grun_session *session);
void grun_session_unlock_graph(grun_session *session);

/* NULL if it has none. They last as long as the reference to the session. */
const grun_signatures *grun_session_signatures(grun_session *session);

/* A run on someone's behalf, with no feeds or fetches yet. */
grun_run grun_run_for(grun_principal principal, grun_caller caller);

/* Stores one result for each fetch, for the caller to clear; an op's has GRUN_NO_DTYPE. Fetches of
 * one tensor, however spelt, are computed once and have the same `data`. A failure stores nothing,
 * and leaves the session usable. */
GRUN_MUST_CHECK grun_status grun_session_run(grun_session *session, const grun_run *run,
                                             grun_tensor *results, grun_error *err);

/* Before the session is shared: has grun_session_run() go through the batcher. */
void grun_session_batch_take(grun_session *session, grun_batcher *batcher);

/* For the batcher: a run that bypasses it; grun_prove_rowwise() for a run's program; and the key of
 * that program. */
GRUN_MUST_CHECK grun_status grun_session_run_now(grun_session *session, const grun_run *run,
                                                 grun_tensor *results, grun_error *err);
GRUN_MUST_CHECK grun_status grun_session_check_rows(grun_session *session, const grun_run *run,
                                                    int64_t rows, grun_error *err);
GRUN_MUST_CHECK grun_status grun_run_key(const grun_run *run, grun_bytes *key, grun_error *err);

/* The answer lasts as long as `arena` and the reference to the session. */
GRUN_MUST_CHECK grun_status grun_session_survey(grun_session *session,
                                                const grun_temporary *temporary,
                                                const grun_question *question, grun_arena *arena,
                                                grun_survey *out, grun_error *err);
