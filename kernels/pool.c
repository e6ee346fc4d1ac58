/* A caller offers its job to each free worker's mailbox, works on it too, and withdraws the offers
 * that were not taken up. So it never waits for a worker to wake, and jobs can overlap. */
#include "kernels/pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdalign.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernels/simd/isa.h"

/* Long enough to bridge the serial steps of a run, and a local client's turn between two runs. */
#define IDLE_SPIN_NS 250000
#define SPIN_NS 60000
/* Under load, a caller that has just left is answering, and another is about to come. */
#define CROWD_LINGERS_NS 500000
#define MOVE_EVERY_NS 1000000
#define CACHE_LINE 64

typedef struct share {
    alignas(CACHE_LINE) atomic_size_t next; /* in pieces */
    size_t begin, end;
} share;

typedef struct job {
    grun_task task;
    void *context;
    const grun_stop *stop;
    size_t count, grain;
    int threads;
    bool backward;
    share shares[GRUN_MAX_THREADS];
} job;

/* The caller moves a mailbox from FREE to CLAIMED to OFFERED, and in the end back to FREE. */
enum {
    FREE,
    CLAIMED,
    OFFERED,
    WORKING,
    DONE
};

typedef struct mailbox {
    alignas(CACHE_LINE) atomic_int state;
    atomic_int asleep; /* a futex */
    job *job;
    int thread;
    pthread_t worker;
    atomic_int cpu; /* where it last took an offer, or woke for one */
    int64_t moved_ns;
} mailbox;

static mailbox mailboxes[GRUN_MAX_THREADS - 1];
static int workers;
static _Thread_local bool is_alone;

/* The busy callers, and how many there were when one last met another, or 0 once that is stale. */
static atomic_int callers, crowd;
static _Atomic int64_t crowd_until_ns;

static bool change(atomic_int *state, int from, int to)
{
    return atomic_load_explicit(state, memory_order_relaxed) == from &&
           atomic_compare_exchange_strong(state, &from, to);
}

/* Spins until the state is `wanted`; false if that takes too long. An idle worker gives way to any
 * thread that wants its CPU, such as the client's. */
static bool spin_for(const atomic_int *state, int wanted)
{
    bool is_idle = wanted == OFFERED;
    int64_t give_up_ns = 0;
    for (unsigned spins = 1; *state != wanted; spins++) {
        grun_cpu_relax();
        if (spins % 64 != 0)
            continue;
        if (is_idle)
            sched_yield();
        if (!give_up_ns)
            give_up_ns = grun_now_ns() + (is_idle ? IDLE_SPIN_NS : SPIN_NS);
        else if (grun_now_ns() > give_up_ns)
            return false;
    }
    return true;
}

static void work_on(job *work, int thread)
{
    for (int i = 0; i < work->threads; i++) {
        share *from = &work->shares[(thread + i) % work->threads];
        for (;;) {
            size_t piece = atomic_fetch_add_explicit(&from->next, 1, memory_order_relaxed);
            if (piece >= from->end)
                break;
            if (grun_stop_reason(work->stop) != GRUN_OK)
                return;
            if (work->backward)
                piece = from->end - 1 - (piece - from->begin);
            size_t begin = piece * work->grain;
            work->task(work->context, begin, GRUN_MIN(begin + work->grain, work->count), thread);
        }
    }
}

static void *worker_main(void *argument)
{
    mailbox *box = argument;
    for (;;) {
        if (!spin_for(&box->state, OFFERED)) {
            box->asleep = 1;
            if (box->state != OFFERED)
                syscall(SYS_futex, &box->asleep, FUTEX_WAIT_PRIVATE, 1, NULL, NULL, 0);
            box->asleep = 0;
        }
        atomic_store_explicit(&box->cpu, sched_getcpu(), memory_order_relaxed);
        if (change(&box->state, OFFERED, WORKING)) {
            work_on(box->job, box->thread);
            box->state = DONE;
        }
    }
    return NULL;
}

/* When no CPU is idle, as while a local client sends its request, the system may wake a worker on
 * the caller's own, and leave it there for milliseconds. So that one is put out of its bounds. */
static void keep_apart(mailbox *box)
{
    int cpu = sched_getcpu();
    if (box->cpu != cpu || grun_now_ns() < box->moved_ns + MOVE_EVERY_NS)
        return;
    box->moved_ns = grun_now_ns();
    cpu_set_t others;
    if (sched_getaffinity(0, sizeof others, &others) != 0)
        return;
    CPU_CLR(cpu, &others);
    if (pthread_setaffinity_np(box->worker, sizeof others, &others) == 0)
        box->cpu = -1;
}

static void offer(mailbox *box, job *work, int thread)
{
    keep_apart(box);
    box->job = work;
    box->thread = thread;
    box->state = OFFERED;
    if (box->asleep && atomic_exchange(&box->asleep, 0))
        syscall(SYS_futex, &box->asleep, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

static void withdraw(mailbox *box)
{
    if (change(&box->state, OFFERED, FREE))
        return;
    while (!spin_for(&box->state, DONE))
        sched_yield(); /* the worker may be waiting for this core */
    atomic_store_explicit(&box->state, FREE, memory_order_release);
}

/* The workers whose cores the callers need. */
static int displaced_workers(void)
{
    int lately = crowd;
    if (lately && grun_now_ns() > crowd_until_ns)
        crowd = lately = 0;
    int now = callers;
    return GRUN_MAX(GRUN_MAX(now, lately), 1) - 1;
}

void grun_parallel_either_way(bool backward, const grun_stop *stop, size_t count, size_t grain,
                              grun_task task, void *context)
{
    if (count <= grain) {
        if (count)
            task(context, 0, count, 0);
        return;
    }
    grain = GRUN_MAX(grain, 1);
    size_t pieces = GRUN_CEIL_DIV(count, grain);
    mailbox *helpers[GRUN_MAX_THREADS];
    int threads = 1;
    int available = is_alone ? 0 : workers - displaced_workers();
    for (int i = 0; i < available && (size_t)threads < pieces; i++)
        if (change(&mailboxes[i].state, FREE, CLAIMED))
            helpers[threads++] = &mailboxes[i];

    job work; /* set field by field, to leave the unused shares alone */
    work.task = task;
    work.context = context;
    work.stop = stop;
    work.count = count;
    work.grain = grain;
    work.threads = threads;
    work.backward = backward;
    for (int i = 0; i < threads; i++) {
        work.shares[i].begin = pieces * (size_t)i / (size_t)threads;
        atomic_init(&work.shares[i].next, work.shares[i].begin);
        work.shares[i].end = pieces * (size_t)(i + 1) / (size_t)threads;
    }
    for (int i = 1; i < threads; i++)
        offer(helpers[i], &work, i);
    work_on(&work, 0);
    for (int i = 1; i < threads; i++)
        withdraw(helpers[i]);
}

void grun_parallel_for(const grun_stop *stop, size_t count, size_t grain, grun_task task,
                       void *context)
{
    grun_parallel_either_way(false, stop, count, grain, task, context);
}

grun_status grun_pool_start(int threads, grun_error *err)
{
    if (threads < 1 || threads > GRUN_MAX_THREADS)
        return grun_invalid(err, "the number of threads must be from 1 to %d", GRUN_MAX_THREADS);
    for (; workers < threads - 1; workers++) {
        pthread_t thread;
        int failure = pthread_create(&thread, NULL, worker_main, &mailboxes[workers]);
        if (failure)
            return grun_fail(err, GRUN_RESOURCE_EXHAUSTED, "starting a thread: %s",
                             strerror(failure));
        pthread_setname_np(thread, "grun-worker");
        pthread_detach(thread);
        mailboxes[workers].worker = thread;
    }
    return GRUN_OK;
}

int grun_pool_threads(void)
{
    return is_alone ? 1 : workers + 1;
}

bool grun_pool_keep_out(bool alone)
{
    bool was_alone = is_alone;
    is_alone = alone;
    return was_alone;
}

static void note_callers(int count)
{
    if (count > 1) {
        crowd_until_ns = grun_now_ns() + CROWD_LINGERS_NS;
        crowd = count;
    }
}

void grun_pool_enter(void)
{
    note_callers(++callers);
}

void grun_pool_leave(void)
{
    note_callers(callers--);
}
