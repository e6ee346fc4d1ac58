/* The client's end of its hatch (common/rpc/hatch.h). Thread-safe: it serves one run at a time, and
 * the others are ordinary calls. */
#pragma once

#include "client/transport/trays.h"

/* All zeros has no hatch yet. */
typedef struct grun_own_hatch {
    pthread_mutex_t lock;
    grun_own_tray tray;
    grun_stream stream; /* a call that has been answered through the hatch, and has yet to end */
    int64_t used_ns;    /* when that last happened, or the hatch was last offered */
    int64_t ended_ns;   /* the latest run */
    bool was_long;      /* that run, for a spin */
    int quick_runs;     /* in a row */
    int64_t retry_at_ns;
} grun_own_hatch;

/* Call it while the channel is still there. */
void grun_own_hatch_clear(grun_own_hatch *hatch, grun_channel *channel);

/* grun_stream_call(), by way of the hatch if runs have been following each other quickly. */
GRUN_MUST_CHECK grun_status grun_own_hatch_call(grun_own_hatch *hatch, grun_stream *stream,
                                                Graphrun__RunRequest *request, grun_arena *arena,
                                                Graphrun__RunResponse **reply, grun_error *err);
