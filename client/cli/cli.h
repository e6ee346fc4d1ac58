/* What every command works with: its options, its daemon and model, and the cause of its failure.
 */
#pragma once

#include <graphrun.h>

#include "client/cli/options.h"
#include "common/arena.h"

typedef struct grun_cli {
    const grun_command *command;
    grun_options options;
    grun_arena arena;
    grun_exit blame; /* GRUN_EXIT_OK leaves it to the error's status */

    grun_client *client;
    grun_session *session;
    grun_call_options calls; /* for every call: they obey --timeout and Ctrl-C */
    int shown_percent;
    bool shows_progress; /* there is a line on the terminal to be erased */
} grun_cli;

void grun_cli_clear(grun_cli *cli);

GRUN_DEFINE_AUTO(grun_result, grun_result_free)
GRUN_DEFINE_AUTO(grun_handle, grun_handle_unref)

/* Yields `status`, and if that is a failure has the program end with `code`. */
static inline grun_status grun_blame(grun_cli *cli, grun_exit code, grun_status status)
{
    if (status != GRUN_OK)
        cli->blame = code;
    return status;
}

#define grun_misuse(cli, err, ...) grun_blame(cli, GRUN_EXIT_USAGE, grun_invalid(err, __VA_ARGS__))

/* Before connecting: chooses the replica that has this handle, unless one has been chosen. */
void grun_cli_follow(grun_cli *cli, const char *id_or_name);

/* With `keeps`, the handles that the command makes outlive it. From here until it disconnects, a
 * signal that would end the program cancels its calls, so that it can clean up. */
GRUN_MUST_CHECK grun_status grun_cli_connect(grun_cli *cli, bool keeps, grun_error *err);
GRUN_MUST_CHECK grun_status grun_cli_load(grun_cli *cli, const char *model, grun_error *err);
void grun_cli_disconnect(grun_cli *cli);

/* The signal that was held back, or 0. Thread-safe. */
int grun_cli_signal(void);
