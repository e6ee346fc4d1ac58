/* There are no threads here. The first member of a batch leads it: it waits for the batch's turn,
 * joins the feeds and runs them. Then each member copies out its own rows.
 *
 * A member may leave at any time, so a batch that has started holds all that it reads. */
#include "server/runtime/execution/batcher.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "common/thread.h"
#include "server/runtime/counters.h"
#include "server/runtime/execution/proofs.h"
#include "server/runtime/tally.h"

#define STOP_POLL_NS 10000000
/* Each member holds a thread, of which a server has few. Beyond this many, runs go alone. */
#define MOST_MEMBERS 192
#define MOST_FETCHES 256

typedef struct member {
    grun_run run; /* with its feeds in order of name */
    int64_t rows, first_row;
    bool is_slow; /* it has said so */
    TAILQ_ENTRY(member) peers;
} member;

typedef enum phase {
    WAITING,
    RUNNING,
    SUCCEEDED,
    DISBANDED /* each member is to run alone */
} phase;

typedef struct batch {
    grun_bytes key;
    phase phase;
    TAILQ_HEAD(, member) members;
    int64_t rows;
    int64_t due_ns;
    pthread_cond_t changed; /* in its phase or its leader */
    TAILQ_ENTRY(batch) queue;

    int64_t start_ns, end_ns;
    grun_stop stop;
    grun_arena arena;
    size_t part_count;
    int64_t *part_rows;
    grun_tensor *parts; /* by feed, and then by member */
    grun_tensor *results;
} batch;

struct grun_batcher {
    grun_batching limits;
    grun_batch_notice *notice;
    atomic_bool noticed;

    pthread_mutex_t lock;
    pthread_cond_t turn; /* for the leaders of the batches that wait */
    TAILQ_HEAD(, batch) waiting;
    int64_t waiting_rows, running;
    char name[];
};

static atomic_int all_members;

grun_status grun_batcher_new(const grun_batching *limits, const char *name,
                             grun_batch_notice *notice, grun_batcher **out, grun_error *err)
{
    grun_batcher *batcher = grun_alloc(1, sizeof *batcher + strlen(name) + 1);
    if (!batcher)
        return grun_no_memory(err, "batching");
    *batcher = (grun_batcher){ *limits, notice, .lock = PTHREAD_MUTEX_INITIALIZER,
                               .turn = PTHREAD_COND_INITIALIZER };
    TAILQ_INIT(&batcher->waiting);
    memcpy(batcher->name, name, strlen(name) + 1);
    *out = batcher;
    return GRUN_OK;
}

void grun_batcher_free(grun_batcher *batcher)
{
    grun_free(batcher);
}

/* ---- The tensors of a batch */

/* Takes references to the members' feeds, and gives each member its place. */
static grun_status gather(batch *b, grun_error *err)
{
    const grun_run *run = &TAILQ_FIRST(&b->members)->run;
    member *m;
    TAILQ_FOREACH (m, &b->members, peers)
        b->part_count++;
    b->part_rows = GRUN_ARENA_NEW(&b->arena, int64_t, b->part_count);
    b->parts = GRUN_ARENA_NEW(&b->arena, grun_tensor, b->part_count * run->feed_count);
    b->results = GRUN_ARENA_NEW(&b->arena, grun_tensor, run->fetch_count);
    if (!b->part_rows || !b->parts || !b->results)
        return grun_no_memory(err, "a batch");
    size_t part = 0;
    int64_t row = 0;
    TAILQ_FOREACH (m, &b->members, peers) {
        for (size_t i = 0; i < run->feed_count; i++) {
            b->parts[i * b->part_count + part] = m->run.feeds[i].value;
            GRUN_TRY(grun_arena_hold(&b->arena, m->run.feeds[i].value.buffer, err));
        }
        m->first_row = row;
        row += b->part_rows[part++] = m->rows;
    }
    return GRUN_OK;
}

static grun_status join_feed(batch *b, const grun_tensor *parts, grun_tensor *out, grun_error *err)
{
    grun_shape shape = parts->shape;
    shape.dims[0] = b->rows;
    GRUN_TRY(grun_shape_check(&shape, err));
    GRUN_SCOPED(grun_tensor) joined = { 0 };
    GRUN_TRY(grun_tensor_init(&joined, parts->dtype, &shape, err));
    char *to = joined.data;
    for (size_t i = 0; i < b->part_count; i++)
        to = mempcpy(to, parts[i].data, grun_tensor_bytes(&parts[i]));
    GRUN_TRY(grun_tensor_own_strings(&joined, err));
    *out = joined;
    return grun_arena_hold(&b->arena, joined.buffer, err);
}

static grun_status run_joined(batch *b, grun_session *session, grun_run run, grun_error *err)
{
    grun_feed *feeds = GRUN_ARENA_NEW(&b->arena, grun_feed, run.feed_count);
    if (!feeds)
        return grun_no_memory(err, "a batch");
    for (size_t i = 0; i < run.feed_count; i++) {
        feeds[i].name = run.feeds[i].name;
        GRUN_TRY(join_feed(b, &b->parts[i * b->part_count], &feeds[i].value, err));
    }
    run.feeds = feeds;
    run.stop = &b->stop;
    run.parts = (grun_parts){ b->part_rows, b->part_count };
    return grun_session_run_now(session, &run, b->results, err);
}

/* A copy, so that a result that is kept holds no more than itself. */
static grun_status take_result(const batch *b, const member *m, size_t index, grun_tensor *results,
                               grun_error *err)
{
    grun_tensor part = b->results[index];
    for (size_t i = 0; i < index; i++)
        if (b->results[i].data == part.data &&
            grun_shape_equal(&b->results[i].shape, &part.shape)) {
            results[index] = grun_tensor_ref(&results[i]);
            return GRUN_OK;
        }
    part.shape.dims[0] /= b->rows;
    part.data = (char *)part.data + (size_t)m->first_row * grun_tensor_bytes(&part);
    part.shape.dims[0] *= m->rows;
    part.buffer = NULL;
    return grun_tensor_copy(&results[index], &part, err);
}

static grun_status take_results(const batch *b, const member *m, grun_tensor *results,
                                grun_error *err)
{
    for (size_t i = 0; i < m->run.fetch_count; i++)
        if (take_result(b, m, i, results, err) != GRUN_OK) {
            grun_tensors_clear(results, i);
            return err->status;
        }
    return GRUN_OK;
}

/* ---- The queue. All of these hold the lock. */

static void count_waiting(grun_batcher *batcher, int64_t more_rows)
{
    batcher->waiting_rows += more_rows;
    grun_counted.waiting_rows += (uint64_t)more_rows;
}

static void hurry(grun_batcher *batcher, batch *b)
{
    b->due_ns = 0;
    pthread_cond_broadcast(&batcher->turn);
}

static batch *find_room(grun_batcher *batcher, const grun_bytes *key, int64_t rows)
{
    batch *b;
    TAILQ_FOREACH (b, &batcher->waiting, queue) {
        if (b->key.count != key->count || memcmp(b->key.items, key->items, key->count) != 0)
            continue;
        if (b->rows + rows <= batcher->limits.most_rows)
            return b;
        if (b->due_ns)
            hurry(batcher, b);
    }
    return NULL;
}

/* May take the key. */
static grun_status enter(grun_batcher *batcher, member *m, grun_bytes *key, batch **out,
                         grun_error *err)
{
    if (batcher->waiting_rows + m->rows > batcher->limits.most_waiting_rows)
        return grun_fail(err, GRUN_UNAVAILABLE,
                         "the batching queue is full: %" PRId64 " rows are waiting",
                         batcher->waiting_rows);
    batch *b = find_room(batcher, key, m->rows);
    if (!b) {
        if (!(b = grun_alloc(1, sizeof *b)))
            return grun_no_memory(err, "a batch");
        *b = (batch){ GRUN_MOVE(*key), .due_ns = grun_now_ns() + batcher->limits.delay_us * 1000,
                      .changed = PTHREAD_COND_INITIALIZER };
        TAILQ_INIT(&b->members);
        TAILQ_INSERT_TAIL(&batcher->waiting, b, queue);
    }
    TAILQ_INSERT_TAIL(&b->members, m, peers);
    b->rows += m->rows;
    count_waiting(batcher, m->rows);
    if (b->rows == batcher->limits.most_rows)
        hurry(batcher, b);
    *out = b;
    return GRUN_OK;
}

/* Returns whether it was the last, and so must free the batch. */
static bool leave(grun_batcher *batcher, batch *b, member *m)
{
    TAILQ_REMOVE(&b->members, m, peers);
    const member *leader = TAILQ_FIRST(&b->members);
    if (b->phase == WAITING) {
        b->rows -= m->rows;
        count_waiting(batcher, -m->rows);
        if (!leader)
            TAILQ_REMOVE(&batcher->waiting, b, queue);
        pthread_cond_broadcast(&b->changed);
        pthread_cond_broadcast(&batcher->turn);
    } else if (b->phase == RUNNING && !TAILQ_NEXT(leader, peers)) {
        b->stop.cancelled = grun_stop_reason(leader->run.stop) != GRUN_OK;
    }
    return !leader;
}

static bool has_turn(const grun_batcher *batcher, const batch *b, int64_t now_ns)
{
    const batch *first = TAILQ_FIRST(&batcher->waiting);
    while (first && first->due_ns > now_ns)
        first = TAILQ_NEXT(first, queue);
    return first == b && batcher->running < batcher->limits.most_running;
}

/* Waits until the batch has ended, or the member is to start it, or must leave. */
static grun_status await(grun_batcher *batcher, batch *b, member *m, grun_error *err)
{
    for (;;) {
        GRUN_TRY(grun_stop_check(m->run.stop, err));
        int64_t now_ns = grun_now_ns(), until_ns = now_ns + STOP_POLL_NS;
        bool leads = b->phase == WAITING && m == TAILQ_FIRST(&b->members);
        if (b->phase > RUNNING || (leads && has_turn(batcher, b, now_ns)))
            return GRUN_OK;
        if (!m->is_slow) {
            pthread_mutex_unlock(&batcher->lock);
            grun_run_is_slow(&m->run);
            m->is_slow = true;
            pthread_mutex_lock(&batcher->lock);
            continue;
        }
        if (leads && b->due_ns > now_ns)
            until_ns = GRUN_MIN(until_ns, b->due_ns);
        grun_cond_wait_until(leads ? &batcher->turn : &b->changed, &batcher->lock,
                             grun_at_ns(until_ns));
    }
}

static int64_t deadline_of(const grun_stop *stop)
{
    int64_t deadline_ms = INT64_MAX;
    for (; stop; stop = stop->parent)
        if (stop->deadline_ms)
            deadline_ms = GRUN_MIN(deadline_ms, stop->deadline_ms);
    return deadline_ms;
}

/* The batch may go on for as long as any member would wait. */
static void start(grun_batcher *batcher, batch *b)
{
    TAILQ_REMOVE(&batcher->waiting, b, queue);
    count_waiting(batcher, -b->rows);
    batcher->running++;
    b->phase = RUNNING;
    b->start_ns = grun_now_ns();
    const member *m;
    TAILQ_FOREACH (m, &b->members, peers)
        b->stop.deadline_ms = GRUN_MAX(b->stop.deadline_ms, deadline_of(m->run.stop));
    pthread_cond_broadcast(&batcher->turn);
}

static void finish(grun_batcher *batcher, batch *b, phase outcome)
{
    batcher->running--;
    b->phase = outcome;
    b->end_ns = grun_now_ns();
    pthread_cond_broadcast(&b->changed);
    pthread_cond_broadcast(&batcher->turn);
}

/* Lets go of the lock while it runs. Whose fault a failure is, each member finds out alone. */
static void lead(grun_batcher *batcher, batch *b, grun_session *session, const member *leader)
{
    grun_error ignored;
    grun_status status = gather(b, &ignored);
    pthread_mutex_unlock(&batcher->lock);
    if (status == GRUN_OK)
        status = run_joined(b, session, leader->run, &ignored);
    grun_count(status == GRUN_OK ? &grun_counted.batches : &grun_counted.failed_batches);
    if (status == GRUN_OK)
        grun_counted.batched_runs += b->part_count;
    pthread_mutex_lock(&batcher->lock);
    finish(batcher, b, status == GRUN_OK ? SUCCEEDED : DISBANDED);
}

/* ---- A run */

/* Sees a member through its batch. It holds the lock before and after. */
static grun_status take_part(grun_batcher *batcher, batch *b, grun_session *session, member *m,
                             grun_tensor *results, grun_error *err)
{
    GRUN_TRY(await(batcher, b, m, err));
    bool only = b->phase == WAITING && !TAILQ_NEXT(m, peers);
    if (b->phase == WAITING) {
        start(batcher, b);
        if (!only)
            lead(batcher, b, session, m);
    } else {
        grun_tally_run(b->start_ns, b->end_ns);
    }
    pthread_mutex_unlock(&batcher->lock);
    grun_status status = grun_stop_check(m->run.stop, err);
    if (status == GRUN_OK)
        status = b->phase == SUCCEEDED ? take_results(b, m, results, err)
                                       : grun_session_run_now(session, &m->run, results, err);
    pthread_mutex_lock(&batcher->lock);
    if (only)
        finish(batcher, b, DISBANDED);
    return status;
}

static grun_status queue_up(grun_batcher *batcher, grun_session *session, member *m,
                            grun_tensor *results, grun_error *err)
{
    GRUN_SCOPED(grun_bytes) key = { 0 };
    /* Runs may join if they differ only in their rows. */
    GRUN_TRY(grun_run_key(&m->run, &key, err));
    GRUN_TRY(grun_trailing_key(&m->run, &key, err));
    batch *b = NULL;
    pthread_mutex_lock(&batcher->lock);
    grun_status status = enter(batcher, m, &key, &b, err);
    if (b)
        status = take_part(batcher, b, session, m, results, err);
    bool last = b && leave(batcher, b, m);
    pthread_mutex_unlock(&batcher->lock);
    if (last) {
        if (b->phase == SUCCEEDED)
            grun_tensors_clear(b->results, m->run.fetch_count);
        grun_arena_clear(&b->arena);
        grun_bytes_clear(&b->key);
        grun_free(b);
    }
    return status;
}

/* The first dimension that all the feeds of a plain run share, or 0. */
static int64_t rows_of(const grun_run *run)
{
    if (run->function || run->carry.feeds || run->carry.fetches || run->temporary.size_bytes ||
        run->is_rehearsal || run->trace || run->keeps || run->fetch_count > MOST_FETCHES)
        return 0;
    for (size_t i = 0; i < run->feed_count; i++) {
        const grun_shape *shape = &run->feeds[i].value.shape;
        if (shape->rank < 1 || shape->dims[0] != run->feeds->value.shape.dims[0])
            return 0;
    }
    return run->feed_count ? run->feeds->value.shape.dims[0] : 0;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const grun_feed *)a)->name, ((const grun_feed *)b)->name);
}

grun_status grun_batcher_run(grun_batcher *batcher, grun_session *session, const grun_run *run,
                             grun_tensor *results, grun_error *err)
{
    member m = { *run, rows_of(run) };
    if (!m.rows || m.rows >= batcher->limits.most_rows)
        return grun_session_run_now(session, run, results, err);

    /* The order of a protobuf map means nothing. */
    GRUN_AUTO_FREE grun_feed *feeds = grun_alloc(run->feed_count, sizeof *feeds);
    if (!feeds)
        return grun_no_memory(err, "the feeds");
    m.run.feeds = memcpy(feeds, run->feeds, run->feed_count * sizeof *feeds);
    qsort(feeds, run->feed_count, sizeof *feeds, by_name);

    /* One that could join no batch should not wait for one, or spoil it. */
    grun_error why;
    grun_status verdict = ++all_members <= MOST_MEMBERS
                              ? grun_session_check_rows(session, &m.run, GRUN_MAX(m.rows, 2), &why)
                              : GRUN_RESOURCE_EXHAUSTED;
    grun_status status =
        verdict == GRUN_OK ? queue_up(batcher, session, &m, results, err) : GRUN_OK;
    all_members--;
    if (verdict == GRUN_OK)
        return status;
    GRUN_TRY(grun_session_run_now(session, &m.run, results, err));
    /* Only now is it known that the cause lies in the model, and not in a bad request. */
    if (verdict == GRUN_FAILED_PRECONDITION && !atomic_exchange(&batcher->noticed, true))
        batcher->notice(batcher->name, why.message);
    return GRUN_OK;
}
