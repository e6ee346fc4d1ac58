/* A private daemon: a child process on a Unix socket, in a folder that only this user can enter. */
#pragma once

#include "common/status.h"

typedef struct grun_daemon grun_daemon;

/* Returns once it listens. It ends with this process, however that ends. Neither starting nor
 * stopping waits longer than `patience_ms`. A NULL `program` is searched for. In a fork of this
 * process, stopping leaves the daemon running. */
GRUN_MUST_CHECK grun_status grun_daemon_start(const char *program, int64_t patience_ms,
                                              grun_daemon **out, grun_error *err);
void grun_daemon_stop(grun_daemon *daemon);

const char *grun_daemon_address(const grun_daemon *daemon);
