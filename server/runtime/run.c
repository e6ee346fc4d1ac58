/* The path of a run: find or compile its program, admit it, and execute it. */
#include <string.h>

#include "server/compile/passes/passes.h"
#include "server/runtime/counters.h"
#include "server/runtime/execution/batcher.h"
#include "server/runtime/execution/executor.h"
#include "server/runtime/execution/proofs.h"
#include "server/runtime/principals/access.h"
#include "server/runtime/principals/guard.h"
#include "server/runtime/session_state.h"

#define DEEPEST_CALL 8
/* Enough for full batches and a last one, or a few buckets of lengths. */
#define MOST_TAILORINGS 8

grun_counters grun_counted;
_Thread_local grun_tally grun_tallied;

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
    GRUN_TRY(grun_session_admit_graph(session, temporary->size_bytes, err));
    session = grun_session_owner(session);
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
    grun_feed_detail detail;
    const grun_ir *stale; /* or NULL */
    atomic_int *attempts; /* likewise */
} program_order;

/* A step of training measures and checks its gradients at every turn, which keeps their arithmetic
 * from fusing unless the shapes are known. Eager runs and the parts of a run are too short. */
static bool gains_from_shapes(const grun_run *run, const grun_ir *ir)
{
    if (run->temporary.size_bytes || run->function || run->carry.feeds || run->carry.fetches)
        return false;
    bool is_vague = false, measures = false;
    for (size_t i = 0; i < ir->feeds.count; i++)
        is_vague |= !grun_shape_known(&ir->feeds.items[i]->fact.shape);
    GRUN_EACH_NODE (node, ir)
        measures |= (node->op->traits & GRUN_OP_SHAPE_ONLY) != 0;
    return is_vague && measures && grun_ir_may_write(ir);
}

static void free_ir(void *ir)
{
    grun_ir_free(ir);
}

static grun_status make_program(void *context, grun_arena *arena, const void **object,
                                grun_error *err)
{
    const program_order *order = context;
    if (order->attempts)
        ++*order->attempts;
    grun_ir *ir;
    GRUN_TRY(lower(order->session, order->run, order->detail, arena, &ir, err));
    GRUN_TRY(grun_arena_defer(arena, free_ir, ir, err));
    GRUN_TRY(grun_simplify(ir, order->stale, err));
    ir->stop = NULL;
    grun_arena_merge(arena, &ir->arena); /* so that the cache sees the program's true size */

    const grun_program *program;
    GRUN_TRY(grun_program_new(ir, arena, &program, err));
    *program->tailorings = gains_from_shapes(order->run, ir) ? 0 : -1;
    *object = program;
    return GRUN_OK;
}

/* A general program depends on its graph, the names in a run, and the type and rank of each feed.
 */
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

/* Makes the program if there is none, and again for as long as its assumptions fail. */
static grun_status renew(program_order order, const grun_bytes *key, grun_cached **program,
                         grun_error *err)
{
    grun_cache *programs = &order.session->programs;
    while (!*program || !grun_assumptions_hold(ir_of(*program))) {
        grun_run_is_slow(order.run);
        GRUN_AUTO(grun_cached) stale = GRUN_MOVE(*program);
        if (stale) {
            grun_cache_forget(programs, stale);
            order.stale = ir_of(stale);
            order.attempts = NULL;
        }
        GRUN_TRY(
            grun_cache_make(programs, key, make_program, &order, order.run->stop, program, err));
    }
    return GRUN_OK;
}

/* Gives a program whose assumptions hold, and which suits any shapes. */
static grun_status find_program(grun_session *session, const grun_run *run, grun_cached **out,
                                grun_error *err)
{
    GRUN_SCOPED(grun_bytes) key = { 0 };
    GRUN_TRY(grun_run_key(run, &key, err));
    GRUN_AUTO(grun_cached) program = grun_cache_find(&session->programs, &key);
    grun_count(program ? &grun_counted.program_hits : &grun_counted.program_misses);
    GRUN_TRY(renew((program_order){ session, run, GRUN_FEED_RANKS }, &key, &program, err));
    *out = GRUN_MOVE(program);
    return GRUN_OK;
}

static grun_status tailored_key(const grun_run *run, grun_bytes *key, grun_error *err)
{
    const size_t mark = SIZE_MAX; /* which no general key starts with */
    GRUN_TRY(grun_bytes_add(key, &mark, sizeof mark, err));
    for (size_t i = 0; i < run->feed_count; i++) {
        const grun_shape *shape = &run->feeds[i].value.shape;
        GRUN_TRY(grun_bytes_add(key, &shape->rank, sizeof shape->rank, err));
        GRUN_TRY(grun_bytes_add(key, shape->dims, (size_t)shape->rank * sizeof *shape->dims, err));
    }
    GRUN_TRY(grun_bytes_add(key, &mark, sizeof mark, err));
    return grun_run_key(run, key, err);
}

/* A program for this run's very shapes, or NULL. The general one serves then, and it alone says
 * whether a run fails. */
static grun_cached *find_tailored(grun_session *session, const grun_run *run,
                                  const grun_cached *general)
{
    atomic_int *tailorings = ((const grun_program *)grun_cached_object(general))->tailorings;
    GRUN_SCOPED(grun_bytes) key = { 0 };
    grun_error ignored;
    if (*tailorings < 0 || tailored_key(run, &key, &ignored) != GRUN_OK)
        return NULL;
    GRUN_AUTO(grun_cached) program = grun_cache_find(&session->programs, &key);
    if (!program && *tailorings >= MOST_TAILORINGS)
        return NULL;
    if (!program)
        grun_count(&grun_counted.program_misses);
    program_order order = { session, run, GRUN_FEED_SHAPES, ir_of(general), tailorings };
    return renew(order, &key, &program, &ignored) == GRUN_OK ? GRUN_MOVE(program) : NULL;
}

grun_status grun_session_check_rows(grun_session *session, const grun_run *run, int64_t rows,
                                    grun_error *err)
{
    GRUN_AUTO(grun_cached) program = NULL;
    GRUN_TRY(find_program(session, run, &program, err));
    return grun_program_check_rows(grun_cached_object(program), run, rows, err);
}

/* A run in progress, as the functions that its ops call see it. */
typedef struct frame {
    grun_session *session;
    const grun_run *run;
    int depth;
} frame;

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

static grun_status compile_and_execute(const frame *self, grun_tensor *results, grun_error *err)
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
    /* Only the general program has been admitted. */
    GRUN_AUTO(grun_cached) tailored = is_guarded ? NULL : find_tailored(session, run, program);
    grun_host host = { run->keeper, run->files ? run->files : session->files, call_function,
                       (void *)self };
    bool unplannable = false;
    grun_status status = grun_execute(grun_cached_object(tailored ? tailored : program), run, &host,
                                      results, &unplannable, err);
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
    const frame *outer = context;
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
    run.keeps = NULL;
    run.feeds = feeds;
    run.feed_count = (size_t)args->inputs;
    run.fetch_count = (size_t)args->outputs;
    return compile_and_execute(&(frame){ outer->session, &run, outer->depth + 1 }, args->out, err);
}

grun_run grun_run_for(grun_principal principal, grun_caller caller)
{
    return (grun_run){ .by_administrator = grun_principal_may(principal, GRUN_MAY_ADMINISTER),
                       .stop = caller.stop,
                       .on_slow = caller.on_slow,
                       .context = caller.context };
}

grun_status grun_session_run_now(grun_session *session, const grun_run *run, grun_tensor *results,
                                 grun_error *err)
{
    GRUN_TRY(grun_session_admit_graph(session, run->temporary.size_bytes, err));
    grun_count(&grun_counted.runs);
    grun_active_run active = { .stop.parent = run->stop };
    pthread_mutex_lock(&session->runs_lock);
    active.stop.cancelled = session->closed;
    LIST_INSERT_HEAD(&session->runs, &active, peers);
    pthread_mutex_unlock(&session->runs_lock);

    int64_t start_ns = grun_now_ns();
    if (run->trace)
        run->trace->origin_ns = start_ns;
    grun_run closable = *run;
    closable.stop = &active.stop;
    grun_status status =
        compile_and_execute(&(frame){ grun_session_owner(session), &closable }, results, err);
    grun_tally_model(grun_session_owner(session)->served_as);
    grun_tally_run(start_ns, grun_now_ns());

    pthread_mutex_lock(&session->runs_lock);
    LIST_REMOVE(&active, peers);
    pthread_mutex_unlock(&session->runs_lock);
    return status;
}

grun_status grun_session_run(grun_session *session, const grun_run *run, grun_tensor *results,
                             grun_error *err)
{
    return session->batcher ? grun_batcher_run(session->batcher, session, run, results, err)
                            : grun_session_run_now(session, run, results, err);
}
