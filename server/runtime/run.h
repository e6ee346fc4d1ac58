/* What a caller asks of one run. */
#pragma once

#include "kernels/host.h"
#include "server/compile/lowering/lower.h"
#include "server/runtime/execution/trace.h"

/* A serialised graph to use in place of the session's own, unless it has no bytes. */
typedef struct grun_temporary {
    const void *data;
    size_t size_bytes;
    grun_status (*read)(const void *data, size_t size_bytes, grun_graph_draft *out,
                        grun_error *err);
} grun_temporary;

/* The rows of each of several requests, whose feeds have been joined along their first axes. */
typedef struct grun_parts {
    const int64_t *rows;
    size_t count;
} grun_parts;

typedef struct grun_run {
    const grun_feed *feeds; /* each value has a buffer, since a result may share it */
    size_t feed_count;
    const char *const *fetches; /* spelt as for grun_request */
    size_t fetch_count;
    const char *function; /* likewise */
    /* If set, says which results will only be kept. Those and the feeds may then have room
     * (kernels/array/room.h). Not for a pipeline or a partial run. */
    const bool *keeps;
    grun_carry carry;
    grun_temporary temporary;
    bool ignores_declared_shapes; /* as for grun_request */
    grun_parts parts;             /* it fails unless each is sure to get what it would alone */
    bool is_rehearsal;     /* if it could change any state, it is compiled and then GRUN_ABORTED */
    bool only_reads;       /* likewise, but only if it could write to a variable or a table */
    bool by_administrator; /* it may change a served model's state in any way: see guard.h */

    grun_trace *trace;              /* if set, receives the steps */
    const grun_stop *stop;          /* may be NULL */
    const grun_keeper *keeper;      /* for the ops that keep tensors; NULL refuses them */
    const struct grun_files *files; /* if set, in place of the session's */
    /* If set, called on the running thread before work that may take over some 100 microseconds,
     * perhaps more than once. */
    void (*on_slow)(void *context);
    void *context;
} grun_run;

static inline void grun_run_is_slow(const grun_run *run)
{
    if (run->on_slow)
        run->on_slow(run->context);
}
