/* The caller of work that is usually quick, but may turn out slow. */
#pragma once

#include "common/stop.h"

/* Decoding or copying this much is slow work. */
#define GRUN_SLOW_BYTES ((size_t)256 << 10)

/* All zeros is a caller that can wait for ever. */
typedef struct grun_caller {
    const grun_stop *stop;
    void (*on_slow)(void *context); /* as in grun_run */
    void *context;
} grun_caller;

/* Says that slow work is to come. */
static inline void grun_caller_slow(grun_caller caller)
{
    if (caller.on_slow)
        caller.on_slow(caller.context);
}

/* The same, for work that must not start if this fails. */
GRUN_MUST_CHECK static inline grun_status grun_caller_warn(grun_caller caller, grun_error *err)
{
    grun_caller_slow(caller);
    return grun_stop_check(caller.stop, err);
}
