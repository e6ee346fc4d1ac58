/* Each address is tried with a socket of our own first, since the servers' libraries do not say why
 * they could not bind one. */
#include "server/api/bind.h"

#include <errno.h>
#include <netdb.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

typedef struct addrinfo addrinfo;

static void free_addresses(addrinfo *list)
{
    if (list)
        freeaddrinfo(list);
}
GRUN_DEFINE_AUTO(addrinfo, free_addresses)

static grun_status refuse(int cause, grun_error *err)
{
    return grun_fail(err, GRUN_UNAVAILABLE, "%s", strerror(cause));
}

/* Tries to bind or connect a socket that is closed at once. Returns 0 or an errno. */
static int probe(bool binding, const struct sockaddr *address, socklen_t size_bytes)
{
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return errno;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
    int failed = binding ? bind(fd, address, size_bytes) : connect(fd, address, size_bytes);
    int cause = failed ? errno : 0;
    close(fd);
    return cause;
}

grun_status grun_bind_unix(grun_binder binder, void *context, const grun_address *address,
                           grun_error *err)
{
    struct sockaddr_un path = { .sun_family = AF_UNIX };
    memcpy(path.sun_path, address->name, sizeof path.sun_path - 1);

    struct stat existing;
    if (lstat(path.sun_path, &existing) == 0) {
        if (!S_ISSOCK(existing.st_mode))
            return grun_fail(err, GRUN_ALREADY_EXISTS, "the path exists and is not a socket");
        int cause = probe(false, (struct sockaddr *)&path, sizeof path);
        if (cause != ECONNREFUSED)
            return refuse(cause == 0 || cause == EAGAIN ? EADDRINUSE : cause, err);
        if (unlink(path.sun_path) != 0)
            return refuse(errno, err);
    }

    /* The probe leaves a dead socket, which the binder replaces. */
    mode_t mask = umask(0177);
    int cause = probe(true, (struct sockaddr *)&path, sizeof path);
    grun_status status =
        cause ? refuse(cause, err)
              : binder(context, (struct sockaddr *)&path, sizeof path, &(int){ 0 }, err);
    umask(mask);
    return status;
}

bool grun_is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 ==
               IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

/* A hosts file may list an address twice. */
static bool is_repeat(const addrinfo *list, const addrinfo *item)
{
    while (list->ai_addrlen != item->ai_addrlen ||
           memcmp(list->ai_addr, item->ai_addr, item->ai_addrlen) != 0)
        list = list->ai_next;
    return list != item;
}

static void set_port(struct sockaddr *address, int port)
{
    if (address->sa_family == AF_INET)
        ((struct sockaddr_in *)address)->sin_port = htons((uint16_t)port);
    else
        ((struct sockaddr_in6 *)address)->sin6_port = htons((uint16_t)port);
}

grun_status grun_bind_tcp(grun_binder binder, void *context, grun_address *address,
                          const char *keep_loopback, grun_error *err)
{
    GRUN_AUTO(addrinfo) list = NULL;
    int fault = getaddrinfo(address->name, NULL, &(addrinfo){ .ai_socktype = SOCK_STREAM }, &list);
    if (fault)
        return grun_invalid(err, "%s", gai_strerror(fault));
    for (const addrinfo *each = list; each; each = each->ai_next)
        if (keep_loopback && !grun_is_loopback(each->ai_addr))
            return grun_fail(err, GRUN_PERMISSION_DENIED, "it is not a loopback address, and %s",
                             keep_loopback);

    bool bound = false;
    for (const addrinfo *each = list; each; each = each->ai_next) {
        if (is_repeat(list, each))
            continue;
        struct sockaddr_storage storage = { 0 };
        struct sockaddr *target = memcpy(&storage, each->ai_addr, each->ai_addrlen);
        set_port(target, address->port);
        int cause = probe(true, target, each->ai_addrlen);
        /* "localhost" names ::1 even where IPv6 is off. */
        if (cause == EADDRNOTAVAIL || cause == EAFNOSUPPORT)
            continue;
        if (cause)
            return refuse(cause, err);

        GRUN_TRY(binder(context, target, each->ai_addrlen, &address->port, err));
        bound = true;
    }
    return bound ? GRUN_OK : refuse(EADDRNOTAVAIL, err);
}
