/* Taking a caller's papers from gRPC and from libmicrohttpd, and showing them at a door. */
#pragma once

#include <microhttpd.h>

#include "common/rpc/credentials.h"
#include "server/api/access/gate.h"

/* grun_door_admit(), for a call that has just arrived. */
GRUN_MUST_CHECK grun_status grun_admit_grpc(const grun_door *door, grpc_call *call,
                                            const grpc_metadata_array *headers,
                                            grun_audience audience, grun_principal *out,
                                            grun_error *err);

/* The same, for a request to a daemon that was started with grun_door_http_options(). */
GRUN_MUST_CHECK grun_status grun_admit_http(const grun_door *door,
                                            struct MHD_Connection *connection,
                                            grun_audience audience, grun_principal *out,
                                            grun_error *err);

/* What a listener behind the door is bound with. The caller releases it. */
grpc_server_credentials *grun_door_grpc_credentials(const grun_door *door);

/* The flags to add, and an array for MHD_OPTION_ARRAY. */
typedef struct grun_http_security {
    unsigned flags;
    struct MHD_OptionItem options[6];
} grun_http_security;
grun_http_security grun_door_http_options(const grun_door *door);
