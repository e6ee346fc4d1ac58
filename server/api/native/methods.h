/* What the files of the native service share. A call's context is the runtime. */
#pragma once

#include "common/rpc/tray.h"
#include "server/api/grpc/service.h"
#include "server/runtime/run.h"

/* The handlers, each a grun_handler. */
#define GRUN_NATIVE_HANDLER(name) \
    grun_status grun_native_##name(grun_call *call, const void *message, grun_error *err)
GRUN_NATIVE_HANDLER(create_session);
GRUN_NATIVE_HANDLER(extend_session);
GRUN_NATIVE_HANDLER(close_session);
GRUN_NATIVE_HANDLER(run);
GRUN_NATIVE_HANDLER(open_partial_run);
GRUN_NATIVE_HANDLER(close_partial_run);
GRUN_NATIVE_HANDLER(put_handle);
GRUN_NATIVE_HANDLER(read_handle);
GRUN_NATIVE_HANDLER(release_handles);
GRUN_NATIVE_HANDLER(save_handle);
GRUN_NATIVE_HANDLER(describe_handle);
GRUN_NATIVE_HANDLER(list_handles);
GRUN_NATIVE_HANDLER(upload);
GRUN_NATIVE_HANDLER(download);
GRUN_NATIVE_HANDLER(open_tray);
GRUN_NATIVE_HANDLER(hold_lease);
GRUN_NATIVE_HANDLER(close_lease);
GRUN_NATIVE_HANDLER(describe);
GRUN_NATIVE_HANDLER(get_status);
GRUN_NATIVE_HANDLER(list_ops);

/* Gives the call the hatch that its first request names, if there is such a tray. */
void grun_native_hatch(grun_call *call, const char *id);

/* Finds a run's tray, if it names one, and keeps it open until the handler returns. */
GRUN_MUST_CHECK grun_status grun_native_tray(grun_call *call, const char *id, grun_tray *out,
                                             grun_error *err);

/* Does `run` on the request's `pipeline`. */
GRUN_MUST_CHECK grun_status grun_native_pipeline(grun_call *call,
                                                 const Graphrun__RunRequest *request,
                                                 const grun_run *run, grun_tensor *results,
                                                 grun_error *err);

/* A request's `temporary_graph`. */
GRUN_MUST_CHECK grun_status grun_native_temporary(const grun_call *call,
                                                  const ProtobufCBinaryData *graph,
                                                  grun_temporary *out, grun_error *err);

/* Refuses a time that is not from a millisecond to a year. */
GRUN_MUST_CHECK grun_status grun_native_check_duration(const char *field, int64_t duration_ms,
                                                       grun_error *err);

/* Checks a requested lifetime, which may be NULL, and fills in the default. The result points into
 * the request. */
GRUN_MUST_CHECK grun_status grun_native_lifetime(const Graphrun__Lifetime *asked,
                                                 grun_lifetime *out, grun_error *err);

/* The reverse. */
Graphrun__Lifetime grun_native_lifetime_message(grun_lifetime lifetime);

/* Keeps a tensor under a new handle, and describes it in the arena of the call's reply. */
GRUN_MUST_CHECK grun_status grun_native_keep(grun_call *call, const grun_tensor *value,
                                             grun_lifetime lifetime, Graphrun__Handle **out,
                                             grun_error *err);

/* The same, and sends the description as the reply. */
GRUN_MUST_CHECK grun_status grun_native_send_kept(grun_call *call, const grun_tensor *value,
                                                  grun_lifetime lifetime, grun_error *err);

/* Releases a handle, if it exists. */
void grun_native_discard(grun_call *call, const char *id);

/* The size of a tensor's elements in a message. Calls grun_call_slow() if writing them is slow. */
size_t grun_native_weigh(grun_call *call, const grun_tensor *tensor);
