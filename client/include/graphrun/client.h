/* Arrays, and connections to a daemon. */
#ifndef GRAPHRUN_CLIENT_H
#define GRAPHRUN_CLIENT_H

#include <stdbool.h>
#include <stdint.h>

#include "types.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* ---- Arrays */

/* A view of dense elements in row-major order. A boolean is a byte that holds 0 or 1, the 16-bit
 * floats are their bit patterns, and a string is a grun_string. */
typedef struct grun_array {
    grun_dtype dtype;
    int rank;
    int64_t dims[GRUN_MAX_RANK];
    const void *data;
} grun_array;

/* The number of elements. */
size_t grun_array_count(const grun_array *array);

/* The bytes in one element, or 0 for a number that is no dtype. */
size_t grun_dtype_size(grun_dtype dtype);

/* What is known of a tensor before it is computed. */
typedef struct grun_spec {
    const char *name;
    grun_dtype dtype;            /* GRUN_NO_DTYPE if unknown */
    int rank;                    /* -1 if unknown */
    int64_t dims[GRUN_MAX_RANK]; /* -1 where unknown */
} grun_spec;

/* Static text, such as "float32" and "NOT_FOUND". */
const char *grun_dtype_name(grun_dtype dtype);
const char *grun_status_name(grun_status status);

/* ---- Clients */

typedef struct grun_client grun_client;

typedef enum grun_tls_use {
    /* On if a `tls_` file is given, or if a token would otherwise leave this machine in clear. */
    GRUN_TLS_AUTO,
    GRUN_TLS_ON,
    GRUN_TLS_OFF,
} grun_tls_use;

/* Each string may be NULL, and is needed only while connecting. No error quotes a token. */
typedef struct grun_credentials {
    /* A bearer token, or a file that holds one. With neither, $GRAPHRUN_TOKEN if that is set. */
    const char *token, *token_file;

    grun_tls_use tls;
    const char *tls_ca; /* a PEM file of the authorities to trust, if not the system's */
    const char *tls_cert, *tls_key; /* PEM files, for a daemon that wants a client's certificate */
} grun_credentials;

typedef struct grun_client_options {
    /* How long connecting, or closing anything, waits for the daemon. 0 is 5 seconds. */
    int64_t patience_ms;

    /* A client's sessions and handles belong to a lease, which it renews in the background. They
     * end when it closes, or when it has been dead or out of reach for `grace_ms` (0 is 30 s). */
    int64_t grace_ms;

    /* With no lease, they outlive the client, until released or unused for `idle_ms` (0 is 1 h). */
    bool no_lease;
    int64_t idle_ms;

    /* Data beyond this much in one request or reply travels in chunks. 0 is 64 MiB. */
    size_t inline_bytes;

    /* The program to start as a private daemon, in place of a search for `graphrund`. */
    const char *daemon_path;

    grun_credentials credentials; /* which a private daemon is never shown */

    /* Behind a proxy, the replica on which to work, whatever happens to it. With 0 the proxy picks
     * one, and another if that is lost, and calls of served models are spread over all. */
    int replica;
} grun_client_options;

typedef struct grun_call_options {
    /* After this long the daemon stops the work, and the call is GRUN_DEADLINE_EXCEEDED. 0 is no
     * limit. With a limit, large feeds that go by socket are copied first. Without one, a call
     * that has half sent them to a frozen daemon cannot be cancelled until the connection moves or
     * breaks. */
    int64_t timeout_ms;

    /* If set, asked every 20 ms while the call waits. True makes the daemon stop the work, and the
     * call GRUN_CANCELLED. */
    bool (*should_cancel)(void *context);
    /* If set, told after each chunk of a tensor or graph that travels in chunks. */
    void (*on_progress)(void *context, size_t done_bytes, size_t total_bytes);
    void *context; /* both are called on the thread that makes the call */

    bool profile; /* has a run time its steps: see grun_result_steps() */
} grun_call_options;

/* Connects to "HOST:PORT" or "unix:PATH". It is GRUN_UNAVAILABLE at once if nobody listens there.
 *
 * A NULL address starts a private daemon: the `graphrund` beside this library, else beside this
 * program, else on the PATH. It ends when the client is closed, or when this process and its forks
 * have died.
 *
 * If the daemon restarts or the lease runs out, the client's sessions and handles are lost, and it
 * takes a new lease for new work. It never repeats a run that could change any state. */
GRUN_MUST_CHECK grun_status grun_client_connect(const char *address,
                                                const grun_client_options *options,
                                                grun_client **out, grun_error *err);

/* Ends the lease. Calls on the client's sessions and handles then fail; results stay readable. */
void grun_client_close(grun_client *client);

/* Where another client can reach the same daemon. Borrowed until the client is closed. */
const char *grun_client_address(const grun_client *client);

/* Behind a proxy, the replica that takes its new sessions and handles; otherwise 0. */
int grun_client_replica(const grun_client *client);

/* The daemon as a whole, but for the sessions and handles, which are those that the caller can
 * reach. Each `_hits` and `_misses` counts since the start. */
typedef struct grun_daemon_info {
    char version[32], isa[16];
    int threads;
    int64_t uptime_ms;
    uint64_t memory_bytes, memory_limit_bytes;
    uint64_t sessions, leases, handles, handle_bytes;
    uint64_t runs, program_hits, program_misses, plan_hits, plan_misses;
} grun_daemon_info;

GRUN_MUST_CHECK grun_status grun_client_status(grun_client *client,
                                               const grun_call_options *options,
                                               grun_daemon_info *out, grun_error *err);

/* A TensorFlow op that the daemon supports. graphrun.proto explains signatures. */
typedef struct grun_op_info {
    const char *name, *signature;
    bool stateful; /* it acts on the daemon, or gives another result each time */
} grun_op_info;

/* Sorted by name, and borrowed until the client is closed. Only the first call asks the daemon. */
GRUN_MUST_CHECK grun_status grun_client_ops(grun_client *client, const grun_call_options *options,
                                            const grun_op_info **out, size_t *count,
                                            grun_error *err);

/* Likewise, the names of the supported ONNX ops. */
GRUN_MUST_CHECK grun_status grun_client_onnx_ops(grun_client *client,
                                                 const grun_call_options *options,
                                                 const char *const **out, size_t *count,
                                                 grun_error *err);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
