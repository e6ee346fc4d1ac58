/* Sessions, and the path of a run: find or compile its program, then execute that. */
#include "server/runtime/session.h"

#include <inttypes.h>
#include <string.h>
#include <sys/queue.h>

#include "server/compile/passes/passes.h"
#include "server/runtime/counters.h"
#include "server/runtime/execution/batcher.h"
#include "server/runtime/execution/executor.h"
#include "server/runtime/execution/proofs.h"
#include "server/runtime/principals/guard.h"
#include "server/runtime/registry.h"
#include "server/runtime/tally.h"

#define MOST_PROGRAMS 1024
#define DEEPEST_CALL 8

grun_counters grun_counted;
_Thread_local grun_tally grun_tallied;

/* A run in progress, which closing the session cancels. */
typedef struct active_run {
    grun_stop stop;
    LIST_ENTRY(active_run) peers;
} active_run;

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
    LIST_HEAD(, active_run) runs;
    bool closed;
};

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
    for (active_run *run = LIST_FIRST(&session->runs); run; run = LIST_NEXT(run, peers))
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

/* The session that has the graph. */
static grun_session *owner(grun_session *session)
{
    return session->model ? session->model : session;
}

static grun_status admit_graph(const grun_session *session, bool given, grun_error *err)
{
    if (given && session->model)
        return grun_fail(err, GRUN_FAILED_PRECONDITION,
                         "the session is on a served model, to which no nodes can be added");
    return GRUN_OK;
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
    GRUN_TRY(admit_graph(session, true, err));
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
    session = owner(session);
    pthread_rwlock_rdlock(&session->graph_lock);
    return session->graph;
}

void grun_session_unlock_graph(grun_session *session)
{
    pthread_rwlock_unlock(&owner(session)->graph_lock);
}

static void free_graph(void *graph)
{
    grun_graph_free(graph);
}

/* Gives the session's graph, or the temporary one, which `arena` then owns. */
static grun_status choose_graph(const grun_session *session, const grun_temporary *temporary,
                                grun_arena *arena, const grun_graph **out, grun_error *err)
{
    grun_graph *graph = session->graph;
    if (temporary->size_bytes) {
        GRUN_SCOPED(grun_graph_draft) draft = { 0 };
        GRUN_TRY(temporary->read(temporary->data, temporary->size_bytes, &draft, err));
        GRUN_TRY(grun_graph_new(&graph, err));
        GRUN_TRY(grun_arena_defer(arena, free_graph, graph, err));
        GRUN_TRY(grun_graph_extend(graph, &draft, err));
    }
    *out = graph;
    return GRUN_OK;
}

grun_status grun_session_survey(grun_session *session, const grun_temporary *temporary,
                                const grun_question *question, grun_arena *arena, grun_survey *out,
                                grun_error *err)
{
    GRUN_TRY(admit_graph(session, temporary->size_bytes, err));
    session = owner(session);
    const grun_graph *graph;
    GRUN_TRY(choose_graph(session, temporary, arena, &graph, err));
    pthread_rwlock_rdlock(&session->graph_lock);
    grun_status status = grun_graph_survey(graph, question, arena, out, err);
    pthread_rwlock_unlock(&session->graph_lock);
    return status;
}

/* The IR points into `arena`. */
static grun_status lower(grun_session *session, const grun_run *run, grun_feed_detail detail,
                         grun_arena *arena, grun_ir **out, grun_error *err)
{
    const grun_graph *graph;
    GRUN_TRY(choose_graph(session, &run->temporary, arena, &graph, err));
    grun_request request = { run->feeds,
                             run->feed_count,
                             run->fetches,
                             run->fetch_count,
                             run->stop,
                             .stores = session->stores,
                             .function = run->function,
                             .carry = run->carry,
                             .ignores_declared_shapes = run->ignores_declared_shapes };
    request.stores.transient = run->temporary.size_bytes != 0;
    pthread_rwlock_rdlock(&session->graph_lock);
    grun_status status = grun_lower(graph, &request, detail, out, err);
    pthread_rwlock_unlock(&session->graph_lock);
    return status;
}

typedef struct program_order {
    grun_session *session;
    const grun_run *run;
    const grun_ir *stale; /* or NULL */
} program_order;

static void free_ir(void *ir)
{
    grun_ir_free(ir);
}

static grun_status make_program(void *context, grun_arena *arena, const void **object,
                                grun_error *err)
{
    const program_order *order = context;
    grun_ir *ir;
    GRUN_TRY(lower(order->session, order->run, GRUN_FEED_RANKS, arena, &ir, err));
    GRUN_TRY(grun_arena_defer(arena, free_ir, ir, err));
    GRUN_TRY(grun_simplify(ir, order->stale, err));
    ir->stop = NULL;
    grun_arena_merge(arena, &ir->arena); /* so that the cache sees the program's true size */

    const grun_program *program;
    GRUN_TRY(grun_program_new(ir, arena, &program, err));
    *object = program;
    return GRUN_OK;
}

/* A program depends on its graph, the names in a run, and the type and rank of each feed. */
grun_status grun_run_key(const grun_run *run, grun_bytes *key, grun_error *err)
{
    size_t sizes[] = {
        run->temporary.size_bytes, run->feed_count,    run->function ? run->fetch_count + 1 : 0,
        run->carry.feeds,          run->carry.fetches, run->ignores_declared_shapes
    };
    GRUN_TRY(grun_bytes_add(key, sizes, sizeof sizes, err));
    GRUN_TRY(grun_bytes_add(key, run->temporary.data, run->temporary.size_bytes, err));
    for (size_t i = 0; i < run->feed_count; i++) {
        const grun_feed *feed = &run->feeds[i];
        char kind[] = { (char)feed->value.dtype, (char)feed->value.shape.rank };
        GRUN_TRY(grun_bytes_add(key, kind, sizeof kind, err));
        GRUN_TRY(grun_bytes_add(key, feed->name, strlen(feed->name) + 1, err));
    }
    if (run->function)
        return grun_bytes_add(key, run->function, strlen(run->function), err);
    for (size_t i = 0; i < run->fetch_count; i++)
        GRUN_TRY(grun_bytes_add(key, run->fetches[i], strlen(run->fetches[i]) + 1, err));
    return GRUN_OK;
}

/* Shapes that clash inside a fused op are blamed on one node of many, in terms of rewritten
 * operands. Lowering again with the shapes known finds the node that the user wrote. */
static void explain_shapes(grun_session *session, const grun_run *run, grun_error *err)
{
    GRUN_SCOPED(grun_arena) arena = { 0 };
    GRUN_AUTO(grun_ir) ir = NULL;
    grun_error precise;
    if (lower(session, run, GRUN_FEED_SHAPES, &arena, &ir, &precise) == GRUN_INVALID_ARGUMENT)
        *err = precise;
}

static const grun_ir *ir_of(const grun_cached *program)
{
    return program ? ((const grun_program *)grun_cached_object(program))->ir : NULL;
}

/* Gives a program whose assumptions hold. */
static grun_status find_program(grun_session *session, const grun_run *run, grun_cached **out,
                                grun_error *err)
{
    GRUN_SCOPED(grun_bytes) key = { 0 };
    GRUN_TRY(grun_run_key(run, &key, err));
    GRUN_AUTO(grun_cached) program = grun_cache_find(&session->programs, &key);
    grun_count(program ? &grun_counted.program_hits : &grun_counted.program_misses);
    while (!program || !grun_assumptions_hold(ir_of(program))) {
        grun_run_is_slow(run);
        GRUN_AUTO(grun_cached) stale = GRUN_MOVE(program);
        if (stale)
            grun_cache_forget(&session->programs, stale);
        GRUN_TRY(grun_cache_make(&session->programs, &key, make_program,
                                 &(program_order){ session, run, ir_of(stale) }, run->stop,
                                 &program, err));
    }
    *out = GRUN_MOVE(program);
    return GRUN_OK;
}

grun_status grun_session_check_rows(grun_session *session, const grun_run *run, int64_t rows,
                                    grun_error *err)
{
    GRUN_AUTO(grun_cached) program = NULL;
    GRUN_TRY(find_program(session, run, &program, err));
    return grun_program_check_rows(grun_cached_object(program), run, rows, err);
}

/* A run in progress, as the functions that its ops call see it. */
typedef struct caller {
    grun_session *session;
    const grun_run *run;
    int depth;
} caller;

static grun_status call_function(void *context, const char *function, const grun_dynamic_args *args,
                                 grun_error *err);

static bool has_effects(const grun_ir *ir)
{
    GRUN_EACH_NODE (node, ir)
        if (node->op->traits & GRUN_OP_EFFECT)
            return true;
    return false;
}

static grun_status lower_again(void *session, const grun_run *run, grun_arena *arena, grun_ir **out,
                               grun_error *err)
{
    return lower(session, run, GRUN_FEED_RANKS, arena, out, err);
}

static grun_status admit_run(grun_session *model, const grun_run *run, const grun_program *program,
                             grun_error *err)
{
    GRUN_TRY(grun_guard_feeds(run, err));
    if (run->by_administrator || *program->is_cleared)
        return GRUN_OK;
    grun_guarded_model guarded = { model->served_as, model->graph, lower_again, model };
    GRUN_TRY(grun_guard_writes(&guarded, run, program->ir, err));
    *program->is_cleared = true;
    return GRUN_OK;
}

static grun_status compile_and_execute(const caller *self, grun_tensor *results, grun_error *err)
{
    grun_session *session = self->session;
    const grun_run *run = self->run;
    GRUN_AUTO(grun_cached) program = NULL;
    GRUN_TRY(find_program(session, run, &program, err));
    if (run->is_rehearsal && has_effects(ir_of(program)))
        return grun_fail(err, GRUN_ABORTED, "a rehearsal must not change state");
    if (run->only_reads && grun_ir_may_write(ir_of(program)))
        return grun_fail(err, GRUN_ABORTED,
                         "the run could change the model's state, so it needs a session");
    /* A function is called only by an op that has been admitted as a write. */
    bool is_guarded = session->served_as[0] && !run->function;
    if (is_guarded)
        GRUN_TRY(admit_run(session, run, grun_cached_object(program), err));
    GRUN_TRY(grun_program_check_parts(grun_cached_object(program), run, err));
    grun_host host = { run->keeper, run->files ? run->files : session->files, call_function,
                       (void *)self };
    bool unplannable = false;
    grun_status status =
        grun_execute(grun_cached_object(program), run, &host, results, &unplannable, err);
    if (unplannable)
        explain_shapes(session, run, err);
    if (status == GRUN_OK && is_guarded && grun_guard_results(run, results, err) != GRUN_OK) {
        grun_tensors_clear(results, run->fetch_count);
        return err->status;
    }
    return status;
}

static grun_status call_function(void *context, const char *function, const grun_dynamic_args *args,
                                 grun_error *err)
{
    const caller *outer = context;
    if (outer->depth == DEEPEST_CALL)
        return grun_fail(err, GRUN_RESOURCE_EXHAUSTED,
                         "ops that call functions nest deeper than the limit of %d", DEEPEST_CALL);
    GRUN_AUTO_FREE grun_feed *feeds = grun_alloc((size_t)args->inputs, sizeof *feeds);
    if (!feeds)
        return grun_no_memory(err, "a function's arguments");
    for (int i = 0; i < args->inputs; i++)
        feeds[i] = (grun_feed){ "", args->in[i] };
    grun_run run = *outer->run;
    run.function = function;
    run.carry = (grun_carry){ 0 };
    run.feeds = feeds;
    run.feed_count = (size_t)args->inputs;
    run.fetch_count = (size_t)args->outputs;
    return compile_and_execute(&(caller){ outer->session, &run, outer->depth + 1 }, args->out, err);
}

grun_status grun_session_run_now(grun_session *session, const grun_run *run, grun_tensor *results,
                                 grun_error *err)
{
    GRUN_TRY(admit_graph(session, run->temporary.size_bytes, err));
    grun_count(&grun_counted.runs);
    active_run active = { .stop.parent = run->stop };
    pthread_mutex_lock(&session->runs_lock);
    active.stop.cancelled = session->closed;
    LIST_INSERT_HEAD(&session->runs, &active, peers);
    pthread_mutex_unlock(&session->runs_lock);

    int64_t start_ns = grun_now_ns();
    if (run->trace)
        run->trace->origin_ns = start_ns;
    grun_run closable = *run;
    closable.stop = &active.stop;
    grun_status status = compile_and_execute(&(caller){ owner(session), &closable }, results, err);
    grun_tally_model(owner(session)->served_as);
    grun_tally_run(start_ns, grun_now_ns());

    pthread_mutex_lock(&session->runs_lock);
    LIST_REMOVE(&active, peers);
    pthread_mutex_unlock(&session->runs_lock);
    return status;
}

void grun_session_batch_take(grun_session *session, grun_batcher *batcher)
{
    session->batcher = batcher;
}

grun_status grun_session_run(grun_session *session, const grun_run *run, grun_tensor *results,
                             grun_error *err)
{
    return session->batcher ? grun_batcher_run(session->batcher, session, run, results, err)
                            : grun_session_run_now(session, run, results, err);
}
