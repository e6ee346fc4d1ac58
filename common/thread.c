/* POSIX threads, on the monotonic clock. */
#include "common/thread.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

grun_status grun_thread_start(pthread_t *out, const char *name, void *(*body)(void *context),
                              void *context, grun_error *err)
{
    static const int faults[] = { SIGBUS, SIGFPE, SIGILL, SIGSEGV };
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < GRUN_COUNT(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int failure = pthread_create(out, NULL, body, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure)
        return grun_fail(err, GRUN_RESOURCE_EXHAUSTED, "starting a thread: %s", strerror(failure));
    if (name)
        pthread_setname_np(*out, name);
    return GRUN_OK;
}

bool grun_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *lock, struct timespec until)
{
    return pthread_cond_clockwait(cond, lock, CLOCK_MONOTONIC, &until) == 0;
}

bool grun_mutex_lock_until(pthread_mutex_t *lock, struct timespec until)
{
    return pthread_mutex_clocklock(lock, CLOCK_MONOTONIC, &until) == 0;
}

bool grun_sem_wait_until(sem_t *sem, struct timespec until)
{
    return TEMP_FAILURE_RETRY(sem_clockwait(sem, CLOCK_MONOTONIC, &until)) == 0;
}
