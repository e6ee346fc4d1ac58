/* What the files of MasterService share. A call's context is the grun_master. */
#pragma once

#include <pthread.h>

#include "common/map.h"
#include "proto/tensorflow/master.pb-c.h"
#include "server/api/master/master.h"
#include "server/runtime/session.h"

/* The handlers, each a grun_handler. Their errors have TensorFlow's classes. */
#define GRUN_MASTER_HANDLER(name) \
    grun_status grun_master_##name(grun_call *call, const void *message, grun_error *err)
GRUN_MASTER_HANDLER(create_session);
GRUN_MASTER_HANDLER(extend_session);
GRUN_MASTER_HANDLER(close_session);
GRUN_MASTER_HANDLER(list_devices);
GRUN_MASTER_HANDLER(reset);
GRUN_MASTER_HANDLER(run_step);
GRUN_MASTER_HANDLER(partial_run_setup);
GRUN_MASTER_HANDLER(make_callable);
GRUN_MASTER_HANDLER(run_callable);
GRUN_MASTER_HANDLER(release_callable);

grun_runtime *grun_master_runtime(const grun_call *call);

/* The resources that the caller's sessions share. Borrowed until the master is freed. */
GRUN_MUST_CHECK grun_status grun_master_store(const grun_call *call, grun_store **out,
                                              grun_error *err);

/* Refuses a request id that came before. A client retries under the same id when a connection
 * breaks, and a step that may have run must not run again. */
GRUN_MUST_CHECK grun_status grun_master_admit(const grun_call *call, int64_t request_id,
                                              grun_error *err);

/* A session's callables, by handle. All zeros is none. */
typedef struct grun_callables {
    pthread_mutex_t lock;
    grun_map by_handle;
    int64_t made;
} grun_callables;
void grun_callables_clear(grun_callables *callables);

/* What this protocol adds to a session of the runtime, which owns it. Clients know only the id of
 * this part, so no protocol can reach the sessions of another. */
typedef struct grun_master_state {
    atomic_size_t refs;
    grun_id session;
    int64_t timeout_ms; /* of a step that sets none; 0 for no limit */
    grun_callables callables;
} grun_master_state;

/* A reference to each part. */
typedef struct grun_master_session {
    grun_master_state *state;
    grun_session *runs;
} grun_master_session;

/* Fills in a zeroed `out`, which is to be cleared whether or not this fails. An unknown id is
 * GRUN_ABORTED, which is what makes a MonitoredSession build its session again. */
GRUN_MUST_CHECK grun_status grun_master_find(const grun_call *call, const char *id,
                                             grun_master_session *out, grun_error *err);
void grun_master_session_clear(grun_master_session *session);
