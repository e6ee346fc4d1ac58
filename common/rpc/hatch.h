/* Passing short runs' messages through shared memory, which takes a tenth of the time of a call.
 *
 * A hatch is a tray that an ordinary Run names. The daemon may put its answer there and keep the
 * call open for a moment, in which the client may put another request there, and so on. Whatever
 * else happens (a failure, a cancellation, a large or a late answer) happens to the call, and ends
 * it. Only the client sleeps on the hatch, and briefly, since a daemon that dies wakes nobody. */
#pragma once

#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "common/base.h"

#define GRUN_HATCH_BYTES ((size_t)32 << 10)
#define GRUN_HATCH_ROOM_BYTES (GRUN_HATCH_BYTES - 2 * sizeof(uint32_t))

typedef enum grun_hatch_state {
    GRUN_HATCH_CLOSED,   /* the call will end, with the answer to any request that has had none */
    GRUN_HATCH_ASKED,    /* the client is watching for an answer */
    GRUN_HATCH_ANSWERED, /* the daemon is watching for a request */
    GRUN_HATCH_LEFT,     /* the client has asked, and the answer is to come by the call */
    GRUN_HATCH_DOZING,   /* the client has asked, and sleeps until the state changes */
} grun_hatch_state;

/* The other end may write to it at any time. */
typedef struct grun_hatch {
    _Atomic uint32_t state, size_bytes;
    uint8_t message[GRUN_HATCH_ROOM_BYTES];
} grun_hatch;

/* Fails if the other end has changed the state first. */
static inline bool grun_hatch_move(grun_hatch *hatch, uint32_t from, uint32_t to)
{
    return atomic_compare_exchange_strong(&hatch->state, &from, to);
}

/* Sleeps while the state is DOZING, for at most `timeout_ns`, which is under a second. */
static inline void grun_hatch_doze(grun_hatch *hatch, long timeout_ns)
{
    syscall(SYS_futex, &hatch->state, FUTEX_WAIT, GRUN_HATCH_DOZING,
            &(struct timespec){ 0, timeout_ns }, NULL, 0);
}

/* Moves on from DOZING, and wakes the client. Fails if it was not dozing. */
static inline bool grun_hatch_rouse(grun_hatch *hatch, uint32_t to)
{
    if (!grun_hatch_move(hatch, GRUN_HATCH_DOZING, to))
        return false;
    syscall(SYS_futex, &hatch->state, FUTEX_WAKE, 1, NULL, NULL, 0);
    return true;
}

static inline size_t grun_hatch_size(const grun_hatch *hatch)
{
    size_t claimed_bytes = hatch->size_bytes;
    return GRUN_MIN(claimed_bytes, GRUN_HATCH_ROOM_BYTES);
}
