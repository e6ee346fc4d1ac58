/* The client's end of its hatches (common/rpc/hatch.h). Thread-safe: each serves one run at a time,
 * and any more runs are ordinary calls. */
#pragma once

#include "client/transport/trays.h"

typedef struct grun_own_hatch {
    pthread_mutex_t lock;
    grun_own_tray tray;
    grun_stream stream; /* a call that has been answered through the hatch, and has yet to end */
    int64_t used_ns;    /* when that last happened, or the hatch was last offered */
    int64_t ended_ns;   /* the latest run */
    bool was_long;      /* that run, for a spin */
    int eager_runs;     /* in a row that were short, and soon followed the one before */
    int64_t retry_at_ns;
} grun_own_hatch;

/* All zeros has none open yet. */
typedef struct grun_hatches {
    grun_own_hatch items[8];
} grun_hatches;

/* Call it while the channel is still there. */
void grun_hatches_clear(grun_hatches *hatches, grun_channel *channel);

/* grun_stream_call(), by way of a hatch if runs have been following each other quickly. */
GRUN_MUST_CHECK grun_status grun_hatches_call(grun_hatches *hatches, grun_stream *stream,
                                              Graphrun__RunRequest *request, grun_arena *arena,
                                              Graphrun__RunResponse **reply, grun_error *err);
