/* Binding a gRPC server to an address, with the checks that gRPC leaves out. */
#pragma once

#include <grpc/grpc.h>
#include <sys/socket.h>

#include "common/rpc/address.h"
#include "server/api/access/gate.h"

/* Binds every address of a host, and fills in a port of 0. A Unix socket is private to the user,
 * and replaces only a socket on which nobody listens. Changes the umask for a moment. An address
 * beyond loopback that the door does not allow is GRUN_PERMISSION_DENIED. */
GRUN_MUST_CHECK grun_status grun_listen(grpc_server *server, grun_address *address,
                                        const grun_door *door, grun_error *err);

/* Listens on one address, which has `*port` in it, and stores the port that it was given. */
typedef grun_status (*grun_binder)(void *context, const struct sockaddr *address,
                                   socklen_t size_bytes, int *port, grun_error *err);

/* The TCP half of grun_listen(), for a server of any kind. */
GRUN_MUST_CHECK grun_status grun_listen_tcp(grun_binder binder, void *context,
                                            grun_address *address, const grun_door *door,
                                            grun_error *err);

/* For an IPv4 or IPv6 address. */
bool grun_is_loopback(const struct sockaddr *address);
