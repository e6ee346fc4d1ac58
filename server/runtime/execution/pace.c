/* After each slice of CPU time, a long run pauses for as long as the others need for theirs. */
#include "server/runtime/execution/pace.h"

#include <poll.h>

#include "kernels/pool.h"
#include "server/runtime/tally.h"

#define SLICE_MS 10
#define RUNS_PER_THREAD 2
#define CHECK_STOP_MS 100
/* A pause is at most this share of the run's age, so one that needs a few slices is hardly held. */
#define AGE_SHARE 4

static atomic_int long_runs;

static int64_t thread_cpu_ms(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (int64_t)used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

static void pause_for(int64_t pause_ms, const grun_stop *stop)
{
    int64_t began_ns = grun_now_ns();
    for (; pause_ms > 0 && grun_stop_reason(stop) == GRUN_OK; pause_ms -= CHECK_STOP_MS)
        poll(NULL, 0, (int)GRUN_MIN(pause_ms, CHECK_STOP_MS));
    grun_tally_wait(grun_now_ns() - began_ns);
}

static void end_slice(grun_pace *pace, const grun_stop *stop)
{
    if (!pace->is_long)
        long_runs++;
    pace->is_long = true;
    int room = RUNS_PER_THREAD * grun_pool_threads();
    int64_t pause_ms = (int64_t)SLICE_MS * (long_runs - room) / room;
    if (pause_ms > 0)
        pause_for(GRUN_MIN(pause_ms, (grun_now_ms() - pace->began_ms) / AGE_SHARE), stop);
}

void grun_pace_check(grun_pace *pace, const grun_stop *stop)
{
    /* Reading the thread's clock takes a system call, which a brief loop is spared. */
    if (!pace->began_ms) {
        pace->began_ms = grun_now_ms();
    } else if (!pace->cpu_ms) {
        pace->cpu_ms = thread_cpu_ms();
    } else if (thread_cpu_ms() - pace->cpu_ms >= SLICE_MS) {
        end_slice(pace, stop);
        pace->cpu_ms = thread_cpu_ms();
    }
    pace->check_at_ms = grun_now_ms() + SLICE_MS / 2;
}

void grun_pace_clear(grun_pace *pace)
{
    if (pace->is_long)
        long_runs--;
    *pace = (grun_pace){ 0 };
}
