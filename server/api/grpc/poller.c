/* Leader and followers: a thread is polling, in slow work or at a hatch, or waiting for its turn.
 */
#include "server/api/grpc/poller.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/memory.h"
#include "common/rpc/spin.h"
#include "common/thread.h"

#define GLANCE_NS 2000000
#define GLANCES 8
/* How long hand-offs stay prompt after one call has met another. */
#define COMPANY_NS 250000000

struct grun_poller {
    grpc_completion_queue *queue;
    pthread_mutex_t lock;
    pthread_cond_t turn;
    bool vacant;    /* nobody is polling */
    int64_t due_ns; /* until when followers leave it so */
    bool watched;   /* one of them will wake by then */
    int glances;    /* left before one takes over anyway */
    bool finished;
    size_t slow, max_slow;
    atomic_size_t working; /* of the slow, those that have yet to answer */

    /* These belong to the thread that polls, and to the lock while none does. */
    grpc_event held; /* the next to handle, if it has a tag */
    int64_t company_until_ns;

    size_t thread_count;
    pthread_t threads[];
};

static _Thread_local bool polling, working;

static grpc_event peek(const grun_poller *poller)
{
    return grpc_completion_queue_next(poller->queue, gpr_inf_past(GPR_CLOCK_MONOTONIC), NULL);
}

static void note_company(grun_poller *poller)
{
    poller->company_until_ns = grun_now_ns() + COMPANY_NS;
}

/* Whoever started the slow work still waits for its answer, so any event is another's. */
static bool glance(grun_poller *poller)
{
    grpc_event next = poller->held.tag ? poller->held : peek(poller);
    if (next.type != GRPC_OP_COMPLETE)
        return false;
    poller->held = next;
    note_company(poller);
    return true;
}

/* A client that calls in a loop soon comes back. A run in progress has more use for the CPU. */
static grpc_event next_event(grun_poller *poller)
{
    if (poller->held.tag)
        return GRUN_MOVE(poller->held);
    grpc_event next = { GRPC_QUEUE_TIMEOUT };
    for (gpr_timespec end = grun_spin_begin(); !poller->working;) {
        next = peek(poller);
        if (next.type != GRPC_QUEUE_TIMEOUT || !grun_spin_again(end))
            break;
    }
    if (next.type != GRPC_QUEUE_TIMEOUT)
        return next;
    return grpc_completion_queue_next(poller->queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
}

/* Returns true once the thread has handed off, and false once the queue has shut down. */
static bool poll_queue(grun_poller *poller)
{
    for (polling = true; polling;) {
        grpc_event next = next_event(poller);
        if (next.type != GRPC_OP_COMPLETE)
            return false;
        const grun_event *event = next.tag;
        event->handle(event->context, next.success);
        grun_poller_take_back(poller);
    }
    return true;
}

/* Returns when the queue is vacant and due, or finished with. One wake-up serves as the timer of
 * many brief vacancies, and none follows the last. */
static void await_turn(grun_poller *poller)
{
    while (!poller->finished) {
        bool is_due = grun_now_ns() >= poller->due_ns;
        if (poller->vacant && is_due) {
            if (!poller->glances-- || glance(poller))
                return;
            poller->due_ns = grun_now_ns() + GLANCE_NS;
        } else if (is_due || poller->watched) {
            pthread_cond_wait(&poller->turn, &poller->lock);
        } else {
            poller->watched = true;
            grun_cond_wait_until(&poller->turn, &poller->lock, grun_at_ns(poller->due_ns));
            poller->watched = false;
        }
    }
}

static void *take_turns(void *context)
{
    grun_poller *poller = context;
    pthread_mutex_lock(&poller->lock);
    for (await_turn(poller); !poller->finished; await_turn(poller)) {
        poller->vacant = false;
        pthread_mutex_unlock(&poller->lock);
        bool handed_off = poll_queue(poller);
        pthread_mutex_lock(&poller->lock);
        if (handed_off)
            poller->slow--;
        else
            poller->finished = true;
    }
    pthread_cond_broadcast(&poller->turn);
    pthread_mutex_unlock(&poller->lock);
    return NULL;
}

static bool add_thread(grun_poller *poller)
{
    if (poller->thread_count > poller->max_slow ||
        grun_thread_start(&poller->threads[poller->thread_count], "grun-rpc", take_turns, poller,
                          &(grun_error){ 0 }) != GRUN_OK)
        return false;
    poller->thread_count++;
    return true;
}

grun_status grun_poller_new(size_t max_slow, grun_poller **out, grun_error *err)
{
    grun_poller *poller = malloc(sizeof *poller + (max_slow + 1) * sizeof(pthread_t));
    if (!poller)
        return grun_no_memory(err, "the server's threads");
    *poller = (grun_poller){
        .queue = grpc_completion_queue_create_for_next(NULL),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .turn = PTHREAD_COND_INITIALIZER,
        .vacant = true,
        .max_slow = max_slow,
    };
    pthread_mutex_lock(&poller->lock);
    bool started = add_thread(poller);
    pthread_mutex_unlock(&poller->lock);
    if (!started) {
        grun_poller_free(poller);
        return grun_fail(err, GRUN_RESOURCE_EXHAUSTED, "cannot start the server's thread");
    }
    *out = poller;
    return GRUN_OK;
}

void grun_poller_free(grun_poller *poller)
{
    if (!poller)
        return;
    grpc_completion_queue_shutdown(poller->queue);
    for (size_t i = 0; i < poller->thread_count; i++)
        pthread_join(poller->threads[i], NULL);
    grpc_completion_queue_destroy(poller->queue);
    free(poller);
}

grpc_completion_queue *grun_poller_queue(const grun_poller *poller)
{
    return poller->queue;
}

static bool hand_off(grun_poller *poller, bool at_once)
{
    if (!polling)
        return true;
    pthread_mutex_lock(&poller->lock);
    bool has_follower = poller->thread_count > poller->slow + 1 || add_thread(poller);
    int64_t now_ns = grun_now_ns();
    bool is_prompt = at_once || now_ns < poller->company_until_ns;
    bool wakes = has_follower && (is_prompt || !poller->watched);
    if (has_follower) {
        polling = false;
        working = true;
        poller->slow++;
        poller->working++;
        poller->vacant = true;
        poller->due_ns = is_prompt ? 0 : now_ns + GLANCE_NS;
        poller->glances = is_prompt ? 0 : GLANCES;
    }
    pthread_mutex_unlock(&poller->lock);
    if (wakes)
        pthread_cond_signal(&poller->turn);
    return has_follower;
}

bool grun_poller_hand_off(grun_poller *poller)
{
    return hand_off(poller, false);
}

bool grun_poller_step_aside(grun_poller *poller)
{
    return hand_off(poller, true);
}

void grun_poller_take_back(grun_poller *poller)
{
    if (!GRUN_MOVE(working))
        return;
    poller->working--;
    pthread_mutex_lock(&poller->lock);
    polling = GRUN_MOVE(poller->vacant);
    poller->slow -= polling;
    pthread_mutex_unlock(&poller->lock);
    if (polling)
        glance(poller);
}

void grun_poller_note_call(grun_poller *poller)
{
    if (poller->working)
        note_company(poller);
}
