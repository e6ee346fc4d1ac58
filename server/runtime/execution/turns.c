/* One list holds every turn in order of arrival. It is short, since each entry has a thread. */
#include "server/runtime/execution/turns.h"

#include <sched.h>

#include "common/thread.h"
#include "server/runtime/tally.h"

/* How soon a run that is waiting notices that it must stop. */
#define CHECK_STOP_MS 25

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static TAILQ_HEAD(, grun_turn) turns = TAILQ_HEAD_INITIALIZER(turns);
static int room = 1;

void grun_turns_set_room(int count)
{
    room = count;
}

/* Has a thread wake on the CPU that this one is about to leave. The system sees that CPU as busy,
 * and would often queue the thread behind another run while it then stood idle. */
static bool pin_here(pthread_t thread)
{
    int cpu = sched_getcpu();
    if (cpu < 0)
        return false;
    cpu_set_t here = { 0 };
    CPU_SET(cpu, &here);
    return pthread_setaffinity_np(thread, sizeof here, &here) == 0;
}

/* Grants the first turn at `work` that is waiting, if there is room. */
static void call_next(const void *work)
{
    int left = room;
    for (grun_turn *turn = TAILQ_FIRST(&turns); turn && left; turn = TAILQ_NEXT(turn, peers)) {
        if (turn->work != work)
            continue;
        if (!turn->granted) {
            turn->granted = true;
            turn->pinned = turn->may_pin && pin_here(turn->thread);
            pthread_cond_signal(&turn->called);
            return;
        }
        left--;
    }
}

/* Lets go of the lock. */
static grun_status await_call(grun_turn *turn, const grun_stop *stop, grun_error *err)
{
    cpu_set_t allowed;
    turn->may_pin = !turn->granted && sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    grun_status status = GRUN_OK;
    while (!turn->granted && (status = grun_stop_check(stop, err)) == GRUN_OK)
        grun_cond_wait_until(&turn->called, &lock, grun_at_ms(grun_now_ms() + CHECK_STOP_MS));
    turn->may_pin = false;
    bool pinned = turn->pinned;
    pthread_mutex_unlock(&lock);
    if (pinned)
        sched_setaffinity(0, sizeof allowed, &allowed);
    return status;
}

grun_status grun_turn_take(grun_turn *turn, const void *work, const grun_stop *stop,
                           grun_error *err)
{
    *turn = (grun_turn){ work, .thread = pthread_self(), .called = PTHREAD_COND_INITIALIZER };
    int64_t began_ns = grun_now_ns();
    pthread_mutex_lock(&lock);
    TAILQ_INSERT_TAIL(&turns, turn, peers);
    call_next(work);
    grun_status status = await_call(turn, stop, err);
    grun_tally_wait(grun_now_ns() - began_ns);
    return status;
}

void grun_turn_clear(grun_turn *turn)
{
    if (!turn->work)
        return;
    pthread_mutex_lock(&lock);
    TAILQ_REMOVE(&turns, turn, peers);
    if (turn->granted)
        call_next(turn->work);
    pthread_mutex_unlock(&lock);
    pthread_cond_destroy(&turn->called);
    turn->work = NULL;
}
