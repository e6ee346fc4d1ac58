/* The library's own threads. */
#pragma once

#include <pthread.h>

#include "common/status.h"

/* The thread blocks every signal, and so leaves them to the program's own threads. */
GRUN_MUST_CHECK grun_status grun_thread_start(pthread_t *out, void *(*body)(void *context),
                                              void *context, grun_error *err);
