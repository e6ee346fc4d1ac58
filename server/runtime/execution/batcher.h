/* Joins the concurrent runs of one session, where that changes no answer. Thread-safe. */
#pragma once

#include "server/runtime/session.h"

/* All zeros is no batching. */
typedef struct grun_batching {
    int64_t most_rows;         /* in a batch */
    int64_t delay_us;          /* how long a batch that is not full waits for more */
    int64_t most_waiting_rows; /* beyond which a run is GRUN_UNAVAILABLE */
    int64_t most_running;      /* batches at once */
} grun_batching;

/* Told of the first run that could not be shown safe to batch. */
typedef void grun_batch_notice(const char *name, const char *why);

/* `name` is copied, for the notice. */
GRUN_MUST_CHECK grun_status grun_batcher_new(const grun_batching *limits, const char *name,
                                             grun_batch_notice *notice, grun_batcher **out,
                                             grun_error *err);
void grun_batcher_free(grun_batcher *batcher);

/* As grun_session_run(). A result shares no memory with those of other runs. */
GRUN_MUST_CHECK grun_status grun_batcher_run(grun_batcher *batcher, grun_session *session,
                                             const grun_run *run, grun_tensor *results,
                                             grun_error *err);
