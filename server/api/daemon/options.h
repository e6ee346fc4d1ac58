/* The daemon's command line. */
#pragma once

#include "kernels/simd/isa.h"
#include "server/api/grpc/server.h"
#include "server/api/log.h"
#include "server/api/models/watcher.h"
#include "server/runtime/durable/vault.h"
#include "server/runtime/principals/quotas.h"

#define GRUN_MAX_LISTENERS 16

typedef struct grun_listener {
    grun_address address;
    char tied_to[GRUN_MAX_PRINCIPAL_NAME_BYTES + 1]; /* or "" */
    bool from_port;                                  /* as against --listen */
} grun_listener;

typedef struct grun_options {
    grun_listener listeners[GRUN_MAX_LISTENERS];
    size_t listener_count;
    grun_address http; /* with an empty name if HTTP is off */
    int http_timeout_ms;
    grun_gate_options access;
    int port;                /* of --port, or -1 */
    int rest_port;           /* of --rest_api_port, or 0 */
    const char *socket_path; /* or NULL */
    grun_watcher_options serving;
    grun_server_options grpc;
    bool warms, predicts_content;
    const char *checkpoint_dir; /* or NULL */
    grun_vault_options state;   /* with no path if names are not durable */
    int threads;
    size_t memory_limit_bytes;
    grun_quotas quotas;
    grun_isa max_isa;
    int drain_s;
    int replica; /* or 0 */
    int leave_s;
    const char *monitoring_file; /* or NULL */
    int log_format, log_level;   /* a grun_log_format and a grun_log_level */
    bool exit_with_stdin;
    bool help, version; /* to print in place of serving */
} grun_options;

extern const char grun_usage[];

/* Fills in the defaults too. The options point into the arguments. */
GRUN_MUST_CHECK grun_status grun_options_parse(int argc, char **argv, grun_options *out,
                                               grun_error *err);

/* Moves --port and --rest_api_port from loopback to every interface. */
void grun_options_widen(grun_options *options);
