/* Binding a gRPC server to an address. */
#pragma once

#include <grpc/grpc.h>

#include "common/rpc/address.h"
#include "server/api/access/gate.h"

/* As grun_bind_tcp() and grun_bind_unix(), beyond loopback only if the door allows it. */
GRUN_MUST_CHECK grun_status grun_listen(grpc_server *server, grun_address *address,
                                        const grun_door *door, grun_error *err);
