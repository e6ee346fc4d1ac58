/* Pacing loops that go on for long. The system shares the CPUs equally among threads, so hundreds
 * of endless loops would leave a short run almost nothing. They therefore pause, for so long that
 * only a few are running at any time. A pause holds nothing, and waits for no other run.
 * Thread-safe. */
#pragma once

#include "common/stop.h"

/* Of one run. All zeros is one that has not yet looped. */
typedef struct grun_pace {
    int64_t began_ms, check_at_ms;
    int64_t cpu_ms; /* of the thread, when the current slice began */
    bool is_long;
} grun_pace;

void grun_pace_check(grun_pace *pace, const grun_stop *stop);

/* Call it at each iteration. A pause ends early if `stop` fires. */
static inline void grun_pace_keep(grun_pace *pace, const grun_stop *stop)
{
    if (grun_now_ms() >= pace->check_at_ms)
        grun_pace_check(pace, stop);
}

void grun_pace_clear(grun_pace *pace);
