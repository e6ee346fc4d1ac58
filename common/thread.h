/* Starting threads, and having them wait until a time. */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "common/stop.h"

/* The thread takes only the signals of its own faults, and leaves the others to the program. `name`
 * has at most 15 bytes, or is NULL. */
GRUN_MUST_CHECK grun_status grun_thread_start(pthread_t *out, const char *name,
                                              void *(*body)(void *context), void *context,
                                              grun_error *err);

/* Times on the clocks of stop.h. INT64_MAX milliseconds is as good as never. */
static inline struct timespec grun_at_ms(int64_t time_ms)
{
    return (struct timespec){ time_ms / 1000, time_ms % 1000 * 1000000 };
}

static inline struct timespec grun_at_ns(int64_t time_ns)
{
    return (struct timespec){ time_ns / 1000000000, time_ns % 1000000000 };
}

/* Each returns false if the time comes first. */
bool grun_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *lock, struct timespec until);
bool grun_mutex_lock_until(pthread_mutex_t *lock, struct timespec until);
bool grun_sem_wait_until(sem_t *sem, struct timespec until);
