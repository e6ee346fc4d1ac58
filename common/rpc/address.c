/* Parsing and spelling addresses. */
#include "common/rpc/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#define UNIX_PREFIX "unix:"
#define MAX_PATH_BYTES (sizeof((struct sockaddr_un){ 0 }.sun_path) - 1)

#define DIGITS "0123456789"
#define PLAIN DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz-._"

static grun_status parse_path(const char *path, grun_address *out, grun_error *err)
{
    if (!*path || strlen(path) > MAX_PATH_BYTES)
        return grun_invalid(err, "a socket's path must have from 1 to %zu bytes", MAX_PATH_BYTES);
    *out = (grun_address){ .is_unix = true };
    memcpy(out->name, path, strlen(path));
    return GRUN_OK;
}

static grun_status parse_host_port(const char *text, grun_address *out, grun_error *err)
{
    bool bracketed = *text == '[';
    const char *host = text + bracketed, *separator = bracketed ? "]:" : ":";
    size_t host_bytes = strspn(host, bracketed ? PLAIN ":" : PLAIN);
    if (!host_bytes || host_bytes >= sizeof out->name ||
        strncmp(host + host_bytes, separator, strlen(separator)) != 0)
        return grun_invalid(err, "expected HOST:PORT, [IPV6]:PORT or unix:PATH");

    const char *digits = host + host_bytes + strlen(separator);
    if (strncmp(digits, "//", 2) == 0)
        return grun_invalid(err, "expected HOST:PORT, with no \"%.*s\"", (int)(digits + 2 - text),
                            text);
    long port = strtol(digits, NULL, 10);
    if (!*digits || digits[strspn(digits, DIGITS)] || port > UINT16_MAX)
        return grun_invalid(err, "the port must be a number from 0 to %d", UINT16_MAX);
    *out = (grun_address){ .port = (int)port };
    memcpy(out->name, host, host_bytes);
    return GRUN_OK;
}

grun_status grun_address_parse(const char *text, grun_address *out, grun_error *err)
{
    grun_status status = strncmp(text, UNIX_PREFIX, strlen(UNIX_PREFIX)) == 0
                             ? parse_path(text + strlen(UNIX_PREFIX), out, err)
                             : parse_host_port(text, out, err);
    if (status != GRUN_OK)
        grun_error_prefix(err, "address \"%s\"", text);
    return status;
}

bool grun_host_is_loopback(const char *host)
{
    struct in6_addr v6;
    struct in_addr v4;
    if (inet_pton(AF_INET6, host, &v6) == 1)
        return IN6_IS_ADDR_LOOPBACK(&v6);
    if (inet_pton(AF_INET, host, &v4) == 1)
        return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
    return strcasecmp(host, "localhost") == 0;
}

static grun_address_string spell(const grun_address *address, const char *scheme)
{
    grun_address_string out;
    if (address->is_unix)
        snprintf(out.text, sizeof out.text, UNIX_PREFIX "%s", address->name);
    else if (strchr(address->name, ':'))
        snprintf(out.text, sizeof out.text, "%s[%s]:%d", scheme, address->name, address->port);
    else
        snprintf(out.text, sizeof out.text, "%s%s:%d", scheme, address->name, address->port);
    return out;
}

/* gRPC reads a path as part of a URI, in which "//" would start a host. */
static grun_address_string escape_path(const char *path)
{
    grun_address_string out = { UNIX_PREFIX };
    char *end = out.text + strlen(UNIX_PREFIX);
    for (const char *c = path; *c; c++) {
        if (strchr(PLAIN, *c) || (*c == '/' && c[1] != '/'))
            *end++ = *c;
        else
            end += sprintf(end, "%%%02X", (unsigned char)*c);
    }
    return out;
}

grun_address_string grun_address_text(const grun_address *address)
{
    return spell(address, "");
}

grun_address_string grun_address_for_listener(const grun_address *address)
{
    return address->is_unix ? escape_path(address->name) : spell(address, "");
}

grun_address_string grun_address_for_channel(const grun_address *address)
{
    /* With no scheme, a host that is called "dns" or "xds" would be taken for one. */
    return address->is_unix ? escape_path(address->name) : spell(address, "dns:///");
}
