/* The life of a partial run, as an entry of the registry that its session owns. */
#include "server/runtime/execution/partial.h"

#include "common/thread.h"
#include "server/runtime/execution/frontier.h"
#include "server/runtime/registry.h"

/* How often a step that waits its turn looks at its deadline. */
#define TURN_POLL_NS 10000000

typedef struct partial {
    atomic_size_t refs;
    const grun_session *session; /* only to compare */
    pthread_mutex_t turn;
    grun_frontier *frontier; /* NULL once it has ended */
} partial;

static void unref(void *object)
{
    partial *self = object;
    if (!self || --self->refs)
        return;
    grun_frontier_free(self->frontier);
    grun_free(self);
}
GRUN_DEFINE_AUTO(partial, unref)

static void lend(void *object, void *out)
{
    partial *self = object;
    self->refs++;
    *(partial **)out = self;
}

static bool is_busy(const void *object)
{
    return ((const partial *)object)->refs > 1;
}

static const grun_kind partial_kind = {
    .noun = "partial run",
    .idles = true,
    .why_missing = "has used all its feeds and fetches, failed, was closed, expired",
    .lend = lend,
    .busy = is_busy,
    .end = unref,
};

grun_status grun_partial_begin(grun_runtime *runtime, grun_principal principal,
                               const grun_partial_options *options, grun_id *out, grun_error *err)
{
    GRUN_AUTO(grun_session) session = NULL;
    GRUN_TRY(grun_session_find(runtime, principal, options->session, &session, err));
    GRUN_AUTO(partial) self = grun_alloc(1, sizeof *self);
    if (!self)
        return grun_no_memory(err, "a partial run");
    *self = (partial){ 1, session, PTHREAD_MUTEX_INITIALIZER };
    grun_status status = grun_frontier_new(grun_session_lock_graph(session), &options->outline,
                                           options->target_count, &self->frontier, err);
    grun_session_unlock_graph(session);
    GRUN_TRY(status);
    grun_entry entry = { &partial_kind, GRUN_MOVE(self), { options->session, options->idle_ms } };
    return grun_registry_add(runtime, principal, &entry, out, err);
}

void grun_partial_end(grun_runtime *runtime, grun_principal principal, const char *id)
{
    grun_error ignored;
    GRUN_IGNORE(grun_registry_remove(runtime, principal, &partial_kind, id, &ignored));
}

static grun_status await_turn(partial *self, const grun_run *run, grun_error *err)
{
    for (bool has_turn = pthread_mutex_trylock(&self->turn) == 0; !has_turn;) {
        GRUN_TRY(grun_stop_check(run->stop, err));
        has_turn = grun_mutex_lock_until(&self->turn, grun_at_ns(grun_now_ns() + TURN_POLL_NS));
    }
    return GRUN_OK;
}

/* Gives the first `count` results, and leaves the others with the frontier. */
static grun_status execute(partial *self, grun_session *session, const grun_run *whole,
                           grun_tensor *results, size_t count, grun_error *err)
{
    GRUN_AUTO_FREE grun_tensor *all = grun_alloc_zeroed(whole->fetch_count + 1, sizeof *all);
    if (!all)
        return grun_no_memory(err, "the results");
    if (whole->fetch_count)
        GRUN_TRY(grun_session_run(session, whole, all, err));
    grun_frontier_advance(self->frontier, all);
    for (size_t i = 0; i < count; i++)
        results[i] = GRUN_MOVE(all[i]);
    grun_tensors_clear(all, whole->fetch_count);
    return GRUN_OK;
}

static grun_status take_turn(partial *self, const grun_partial_name *name, const grun_run *run,
                             grun_tensor *results, grun_error *err)
{
    if (!self->frontier)
        return grun_invalid(err, "another step has ended the partial run");
    grun_run whole;
    grun_status status = grun_frontier_plan(self->frontier, grun_session_lock_graph(name->session),
                                            run, &whole, err);
    grun_session_unlock_graph(name->session);
    GRUN_TRY(status);

    status = execute(self, name->session, &whole, results, run->fetch_count, err);
    if (status != GRUN_OK || grun_frontier_is_spent(self->frontier)) {
        grun_frontier_free(GRUN_MOVE(self->frontier));
        grun_partial_end(name->runtime, name->principal, name->id);
    }
    return status;
}

grun_status grun_partial_step(const grun_partial_name *name, const grun_run *run,
                              grun_tensor *results, grun_error *err)
{
    GRUN_AUTO(partial) self = NULL;
    if (grun_registry_get(name->runtime, name->principal, &partial_kind, name->id, &self, err))
        return err->status = GRUN_INVALID_ARGUMENT;
    if (self->session != name->session)
        return grun_invalid(err, "the partial run belongs to another session");
    if (run->temporary.size_bytes)
        return grun_invalid(err, "a step of a partial run cannot bring a temporary graph");
    grun_run_is_slow(run); /* planning walks the step's nodes, and may wait for an extend */
    GRUN_TRY(await_turn(self, run, err));
    grun_status status = take_turn(self, name, run, results, err);
    pthread_mutex_unlock(&self->turn);
    return status;
}
