/* Binding a server of any kind to an address, with the checks that its library leaves out. */
#pragma once

#include <sys/socket.h>

#include "common/rpc/address.h"

/* Listens on one address, which has `*port` in it, and stores the port that it was given. */
typedef grun_status (*grun_binder)(void *context, const struct sockaddr *address,
                                   socklen_t size_bytes, int *port, grun_error *err);

/* Binds every address of a host, and fills in a port of 0. If there is a reason to `keep_loopback`,
 * any other address is GRUN_PERMISSION_DENIED. */
GRUN_MUST_CHECK grun_status grun_bind_tcp(grun_binder binder, void *context, grun_address *address,
                                          const char *keep_loopback, grun_error *err);

/* The socket is private to the user, and replaces only one on which nobody listens. Changes the
 * umask for a moment. */
GRUN_MUST_CHECK grun_status grun_bind_unix(grun_binder binder, void *context,
                                           const grun_address *address, grun_error *err);

/* For an IPv4 or IPv6 address. */
bool grun_is_loopback(const struct sockaddr *address);
