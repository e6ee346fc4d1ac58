/* Taking turns at long work. More runs at once than there are CPUs finish no sooner: they push each
 * other's data out of the caches, and each holds memory for its intermediate values.
 *
 * Each piece of work has a queue of its own, served in order of arrival. So a run waits only for
 * runs that cost what it does, and never behind a longer one. Thread-safe. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "common/stop.h"

/* All zeros is no turn. */
typedef struct grun_turn {
    const void *work;
    bool granted;
    bool may_pin, pinned; /* its thread, to the CPU of the turn before */
    pthread_t thread;
    pthread_cond_t called;
    TAILQ_ENTRY(grun_turn) peers;
} grun_turn;

/* Sets how many may hold a turn at the same work; until then it is 1. Call it before any run. */
void grun_turns_set_room(int count);

/* Waits for a turn at `work`, which is any address that stands for it, or fails once `stop` fires.
 * The holder of a turn must not wait for another run. */
GRUN_MUST_CHECK grun_status grun_turn_take(grun_turn *turn, const void *work, const grun_stop *stop,
                                           grun_error *err);

/* Ends the turn, or the wait that failed. */
void grun_turn_clear(grun_turn *turn);
