/* Left to itself, gRPC unlinks another daemon's live socket, is content with binding any one of a
 * host's addresses, and reports failures only to its log. So it is given one address at a time. */
#include "server/api/grpc/listen.h"

#include <netdb.h>

#include "server/api/access/papers.h"
#include "server/api/bind.h"

typedef struct entrance {
    grpc_server *server;
    const grun_door *door;
    grun_address address;
} entrance;

static grun_status add_port(void *context, const struct sockaddr *address, socklen_t size_bytes,
                            int *port, grun_error *err)
{
    const entrance *way = context;
    grun_address one = way->address;
    one.port = *port;
    if (!one.is_unix)
        getnameinfo(address, size_bytes, one.name, sizeof one.name, NULL, 0, NI_NUMERICHOST);
    grpc_server_credentials *credentials = grun_door_grpc_credentials(way->door);
    int bound =
        grpc_server_add_http2_port(way->server, grun_address_for_listener(&one).text, credentials);
    grpc_server_credentials_release(credentials);
    if (!bound)
        return grun_fail(err, GRUN_UNAVAILABLE, "gRPC could not bind it");
    *port = bound;
    return GRUN_OK;
}

grun_status grun_listen(grpc_server *server, grun_address *address, const grun_door *door,
                        grun_error *err)
{
    entrance way = { server, door, *address };
    if (address->is_unix ? grun_bind_unix(add_port, &way, address, err)
                         : grun_bind_tcp(add_port, &way, address, door->keep_loopback, err))
        return grun_error_prefix(err, "cannot listen on %s", grun_address_text(address).text);
    return GRUN_OK;
}
