/* What the parts of the library share: the client, and the start of every call on it. */
#pragma once

#include <graphrun.h>
#include <pthread.h>

#include "client/transport/daemon.h"
#include "client/transport/hatch.h"
#include "client/transport/homes.h"
#include "common/id.h"
#include "common/vec.h"

/* The ids of handles, each in a block of its own. */
typedef GRUN_VEC(char *) grun_ids;
void grun_ids_clear(grun_ids *ids);

struct grun_client {
    atomic_size_t refs; /* the user's, and one for each session and handle */
    atomic_bool closed;
    grun_client_options options; /* with the defaults filled in */
    grun_daemon *daemon;         /* NULL unless it is private */
    grun_channel *channel;
    grun_homes homes;
    grun_trays trays;
    grun_hatches hatches;

    grun_arena arena;

    pthread_mutex_t lock;
    grun_ids dropped;                  /* handles that are yet to be released */
    _Atomic(const grun_op_info *) ops; /* in the arena, once they have been asked for */
    const char *const *onnx_ops;       /* set with `ops` */
    size_t op_count, onnx_op_count;
};

grun_client *grun_client_ref(grun_client *client);
void grun_client_unref(grun_client *client);

#define grun_refuse_fork(err)                                                                      \
    grun_fail(err, GRUN_FAILED_PRECONDITION,                                                       \
              "this process is a fork of one that had connected, and gRPC does not survive that; " \
              "connect after the fork, or spawn the process")

/* Begins the work of a public function, unless the client is closed. */
GRUN_MUST_CHECK grun_status grun_client_begin(const grun_client *client,
                                              const grun_call_options *options, grun_exchange *out,
                                              grun_error *err);

/* Likewise, on the replica that has `id_or_name`. A name, or "" for new work, leads to the current
 * home, which is first checked. */
GRUN_MUST_CHECK grun_status grun_client_begin_at(grun_client *client, const char *id_or_name,
                                                 const grun_call_options *options,
                                                 grun_exchange *out, grun_error *err);

/* A public function that is one such call. The reply is decoded into `arena`. */
GRUN_MUST_CHECK grun_status grun_client_call(grun_client *client, const char *id_or_name,
                                             const grun_call_options *options,
                                             const ProtobufCMessage *request, grun_arena *arena,
                                             void *reply, grun_error *err);

/* Sends a request to end `id`, unless that has ended with the lease. Failure is ignored. */
void grun_client_let_go(const grun_client *client, const char *id, const ProtobufCMessage *request);

/* Has a handle released by a later call, or by its expiry if memory is refused. */
void grun_client_drop(grun_client *client, const char *id);

/* Hands over the dropped handles of one replica, for the caller to release. */
grun_ids grun_client_take_dropped(grun_client *client, int replica);

/* Releases the dropped handles now. */
void grun_client_flush(grun_client *client);
