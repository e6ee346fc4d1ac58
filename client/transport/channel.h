/* A connection to the native service. */
#pragma once

#include <graphrun.h>
#include <grpc/grpc.h>

#include "common/rpc/address.h"
#include "proto/graphrun.pb-c.h"

/* Starts gRPC if need be, and makes a bare channel with the library's settings. */
grpc_channel *grun_dial(const grun_address *address);

/* Whether this process is a fork of one that had started gRPC, which is then unusable. */
bool grun_is_forked(void);

/* Thread-safe. */
typedef struct grun_channel grun_channel;

/* Connects with the first call. With NULL for `credentials` it shows none at all. */
GRUN_MUST_CHECK grun_status grun_channel_new(const char *address,
                                             const grun_credentials *credentials,
                                             grun_channel **out, grun_error *err);
void grun_channel_free(grun_channel *channel);

const char *grun_channel_address(const grun_channel *channel);

/* Counts the calls that were GRUN_UNAVAILABLE or GRUN_NOT_FOUND, as all are to a daemon that has
 * been lost or restarted. */
unsigned grun_channel_mishaps(const grun_channel *channel);
