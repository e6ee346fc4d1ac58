/* The life of a session: opening, sharing, extending and closing it. */
#include "server/runtime/session.h"

#include <inttypes.h>
#include <string.h>

#include "server/runtime/execution/batcher.h"
#include "server/runtime/registry.h"
#include "server/runtime/session_state.h"

#define MOST_PROGRAMS 1024

grun_session *grun_session_ref(grun_session *session)
{
    session->refs++;
    return session;
}

void grun_session_unref(grun_session *session)
{
    if (!session)
        return;
    grun_runtime_stir(session->runtime);
    if (--session->refs)
        return;
    grun_session_unref(session->model);
    grun_batcher_free(session->batcher);
    grun_cache_clear(&session->programs);
    grun_graph_free(session->graph);
    grun_store_unref(session->stores.shared);
    grun_store_unref(session->stores.own);
    grun_free(session);
}

static void lend(void *object, void *out)
{
    *(grun_session **)out = grun_session_ref(object);
}

static bool is_busy(const void *object)
{
    return ((const grun_session *)object)->refs > 1;
}

static void end(void *object)
{
    grun_session *session = object;
    pthread_mutex_lock(&session->runs_lock);
    session->closed = true;
    for (grun_active_run *run = LIST_FIRST(&session->runs); run; run = LIST_NEXT(run, peers))
        run->stop.cancelled = true;
    pthread_mutex_unlock(&session->runs_lock);
    grun_session_unref(session);
}

static const grun_kind session_kind = {
    .noun = "session",
    .level = 1,
    .quota = GRUN_QUOTA_SESSIONS,
    .why_missing = "was closed, expired",
    .lend = lend,
    .busy = is_busy,
    .end = end,
};

static grun_status allocate(grun_runtime *runtime, grun_session **out, grun_error *err)
{
    grun_session *session = grun_alloc(1, sizeof *session);
    if (!session)
        return grun_no_memory(err, "a session");
    *session = (grun_session){
        .refs = 1,
        .runtime = runtime,
        .graph_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP,
        .runs_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    grun_cache_init(&session->programs, MOST_PROGRAMS);
    *out = session;
    return GRUN_OK;
}

grun_status grun_session_share(grun_session *model, grun_session **out, grun_error *err)
{
    GRUN_TRY(allocate(model->runtime, out, err));
    lend(model, &(*out)->model);
    return GRUN_OK;
}

void grun_session_serve_as(grun_session *session, const char *name)
{
    if (!session->served_as[0])
        strncat(session->served_as, name, sizeof session->served_as - 1);
}

grun_status grun_session_new(grun_runtime *runtime, grun_graph_draft *draft,
                             const grun_session_options *options, grun_session **out,
                             grun_error *err)
{
    GRUN_AUTO(grun_session) session = NULL;
    GRUN_TRY(allocate(runtime, &session, err));
    session->files = options->files;
    GRUN_TRY(grun_store_new(&session->stores.own, err));
    session->stores.shared =
        grun_store_ref(options->shared ? options->shared : session->stores.own);
    GRUN_TRY(grun_graph_new(&session->graph, err));
    GRUN_TRY(grun_graph_extend(session->graph, draft, err));
    *out = GRUN_MOVE(session);
    return GRUN_OK;
}

grun_status grun_session_register_take(grun_session *session, grun_principal principal,
                                       grun_lifetime lifetime, grun_id *out, grun_error *err)
{
    grun_entry entry = { &session_kind, session, lifetime };
    return grun_registry_add(session->runtime, principal, &entry, out, err);
}

grun_status grun_session_open(grun_runtime *runtime, grun_principal principal,
                              grun_graph_draft *draft, const grun_session_options *options,
                              grun_id *out, grun_error *err)
{
    grun_session *session;
    GRUN_TRY(grun_session_new(runtime, draft, options, &session, err));
    return grun_session_register_take(session, principal, options->lifetime, out, err);
}

size_t grun_session_count(grun_runtime *runtime, grun_principal principal)
{
    return grun_registry_count(runtime, principal, &session_kind);
}

grun_status grun_session_find(grun_runtime *runtime, grun_principal principal, const char *id,
                              grun_session **out, grun_error *err)
{
    return grun_registry_get(runtime, principal, &session_kind, id, out, err);
}

grun_status grun_session_close(grun_runtime *runtime, grun_principal principal, const char *id,
                               grun_error *err)
{
    return grun_registry_remove(runtime, principal, &session_kind, id, err);
}

grun_status grun_session_extend(grun_session *session, grun_graph_draft *draft,
                                int64_t expected_version, int64_t *new_version, grun_error *err)
{
    GRUN_TRY(grun_session_admit_graph(session, true, err));
    grun_status status;
    pthread_rwlock_wrlock(&session->graph_lock);
    if (expected_version != GRUN_ANY_VERSION && expected_version != session->version)
        status = grun_fail(err, GRUN_ABORTED, "the graph is at version %" PRId64 ", not %" PRId64,
                           session->version, expected_version);
    else
        status = grun_graph_extend(session->graph, draft, err);
    if (status == GRUN_OK)
        *new_version = ++session->version;
    pthread_rwlock_unlock(&session->graph_lock);
    return status;
}

const grun_graph *grun_session_lock_graph(grun_session *session)
{
    session = grun_session_owner(session);
    pthread_rwlock_rdlock(&session->graph_lock);
    return session->graph;
}

void grun_session_unlock_graph(grun_session *session)
{
    pthread_rwlock_unlock(&grun_session_owner(session)->graph_lock);
}

const grun_signatures *grun_session_signatures(grun_session *session)
{
    const grun_signatures *all = grun_graph_signatures(grun_session_lock_graph(session));
    grun_session_unlock_graph(session);
    return all;
}

void grun_session_batch_take(grun_session *session, grun_batcher *batcher)
{
    session->batcher = batcher;
}
