/* What session.c and run.c share. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "server/compile/planning/cache.h"
#include "server/runtime/session.h"
#include "server/runtime/tally.h"

/* A run in progress, which closing the session cancels. */
typedef struct grun_active_run {
    grun_stop stop;
    LIST_ENTRY(grun_active_run) peers;
} grun_active_run;

struct grun_session {
    atomic_size_t refs;
    grun_runtime *runtime;
    grun_session *model; /* if set, this one has no stores, files, graph or programs of its own */
    grun_stores stores;
    const struct grun_files *files;
    char served_as[GRUN_TALLY_NAME_BYTES];

    pthread_rwlock_t graph_lock;
    grun_graph *graph;
    int64_t version;
    /* A graph only grows, so an extend leaves every program valid. */
    grun_cache programs;
    grun_batcher *batcher; /* or NULL */

    pthread_mutex_t runs_lock;
    LIST_HEAD(, grun_active_run) runs;
    bool closed;
};

/* The session that has the graph. */
static inline grun_session *grun_session_owner(grun_session *session)
{
    return session->model ? session->model : session;
}

/* Refuses a graph, if one is `given`, for a session that shares a model's. */
GRUN_MUST_CHECK static inline grun_status grun_session_admit_graph(const grun_session *session,
                                                                   bool given, grun_error *err)
{
    if (given && session->model)
        return grun_fail(err, GRUN_FAILED_PRECONDITION,
                         "the session is on a served model, to which no nodes can be added");
    return GRUN_OK;
}
