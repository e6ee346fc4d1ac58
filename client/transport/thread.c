/* Starting a thread that takes no signals. */
#include "client/transport/thread.h"

#include <signal.h>
#include <string.h>

grun_status grun_thread_start(pthread_t *out, void *(*body)(void *context), void *context,
                              grun_error *err)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(out, NULL, body, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure)
        return grun_fail(err, GRUN_RESOURCE_EXHAUSTED, "starting a thread: %s", strerror(failure));
    return GRUN_OK;
}
