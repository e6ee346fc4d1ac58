/* libgraphrun: the C client of graphrund.
 *
 *     grun_error err;
 *     grun_client *client = NULL;
 *     grun_session *session = NULL;
 *     grun_result *out = NULL;
 *
 *     float x[] = { 1, 2, 3, 4 };
 *     grun_feed feed = { "x", { GRUN_F32, .rank = 1, .dims = { 4 }, .data = x } };
 *     grun_fetch fetch = { GRUN_LIST({ .name = "y" }, { .name = "state", .keep = true }) };
 *
 *     if (grun_client_connect("127.0.0.1:8500", NULL, &client, &err) ||
 *         grun_session_load_file(client, "model.pb", NULL, &session, &err) ||
 *         grun_session_run(session, &feed, 1, &fetch, NULL, &out, &err)) {
 *         fprintf(stderr, "%s\n", err.message);
 *     } else {
 *         const float *y = out->items[0].array.data;
 *         printf("%g, and handle %s\n", y[0], grun_handle_describe(out->items[1].handle)->id);
 *     }
 *     grun_result_free(out);
 *     grun_session_close(session);
 *     grun_client_close(client);
 *
 * Errors. A function that can fail returns a status. It fills in `err`, which must not be NULL,
 * only on failure, and `out` only on success. The library never prints or exits, and installs no
 * signal handlers. It silences gRPC's log, for the whole process, unless GRPC_VERBOSITY is set.
 *
 * Ownership. Arguments are borrowed until the function returns. What comes back through `out` is
 * yours to close, free or unref. Those functions accept NULL, and may be called in any order.
 * Options may be NULL, and a field left zero has its default.
 *
 * Threads. Any object may be used by many threads at once, and their runs overlap. Only closing or
 * freeing an object must not overlap other calls that are given that same object.
 *
 * Forks. gRPC does not survive fork(). In the child of a process that has connected, every call
 * that needs a daemon fails at once with GRUN_FAILED_PRECONDITION, connecting included, until the
 * child calls exec(). Results stay readable there, and closing or freeing what it inherited does
 * nothing to the parent's sessions, handles or private daemon. A child that was forked before the
 * first connection is free to connect.
 */
#ifndef GRAPHRUN_H
#define GRAPHRUN_H

#include "graphrun/builder.h"
#include "graphrun/client.h"
#include "graphrun/ops.h"
#include "graphrun/results.h"
#include "graphrun/session.h"
#include "graphrun/types.h"

#endif
