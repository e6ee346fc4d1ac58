/* A session, as the rest of the library sees it. */
#pragma once

#include "client/client.h"

/* Where a session's new nodes come from. */
typedef struct grun_node_source {
    /* Extends the session with whatever it lacks. Called, perhaps by several threads at once,
     * before every use of the session's graph. */
    grun_status (*refresh)(void *context, grun_session *session, const grun_call_options *options,
                           grun_error *err);
    void (*detach)(void *context); /* called when the session closes */
    void *context;
} grun_node_source;

struct grun_session {
    grun_client *client;
    grun_node_source source; /* all zeros for a graph that was loaded */

    grun_place place;

    /* Behind a proxy, runs name a served model and not its session, so that any replica will do.
     * That ends once one is refused, as when it would change the model's state. */
    atomic_bool roams;
    const char *served_model;
    int64_t served_version;

    pthread_mutex_t lock;
    uint64_t extends;          /* that were tried */
    _Atomic int64_t version;   /* the number that are known to have succeeded */
    grun_model_info *declared; /* its inputs and outputs, once asked for and until it is extended */
    char id[];                 /* and then the served model's name */
};

/* Brings the session's graph up to date with its source, and begins an exchange. */
GRUN_MUST_CHECK grun_status grun_session_begin(grun_session *session,
                                               const grun_call_options *options, grun_exchange *out,
                                               grun_error *err);

/* grun_session_extend(), but GRUN_ABORTED unless it makes that version, or that is 0. */
GRUN_MUST_CHECK grun_status grun_session_extend_to(grun_session *session, int64_t version,
                                                   const void *data, size_t size_bytes,
                                                   const grun_call_options *options,
                                                   grun_error *err);

/* grun_session_run() and grun_session_describe() on a serialized GraphDef in place of the session's
 * graph, unless it is empty. The daemon finds its plans again by the graph's bytes. */
GRUN_MUST_CHECK grun_status grun_session_run_graph(grun_session *session, grun_string graph,
                                                   const grun_feed *feeds, size_t feed_count,
                                                   const grun_fetch *fetch,
                                                   const grun_call_options *options,
                                                   grun_result **out, grun_error *err);
GRUN_MUST_CHECK grun_status grun_session_describe_graph(grun_session *session, grun_string graph,
                                                        const grun_query *query,
                                                        const grun_call_options *options,
                                                        grun_model_info **out, grun_error *err);
