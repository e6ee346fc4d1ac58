/* Connecting and loading, with Ctrl-C and progress. */
#include "client/cli/cli.h"

#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "common/id.h"
#include "common/rpc/address.h"

#define MIB ((size_t)1 << 20)
#define PROGRESS_FROM_BYTES (8 * MIB)
#define SERVED "model:"
#define ERASE_LINE "\r\033[K"

static atomic_int held_signal;

static void hold_signal(int number)
{
    held_signal = number;
}

int grun_cli_signal(void)
{
    return held_signal;
}

/* A second Ctrl-C ends the program at once. A signal that the parent ignores stays ignored. */
static void handle_signals(void (*handler)(int))
{
    static const int numbers[] = { SIGINT, SIGTERM, SIGHUP, SIGPIPE };
    for (size_t i = 0; i < GRUN_COUNT(numbers); i++) {
        struct sigaction action;
        if (sigaction(numbers[i], NULL, &action) != 0 || action.sa_handler == SIG_IGN)
            continue;
        action.sa_handler = handler;
        action.sa_flags = numbers[i] == SIGINT ? SA_RESETHAND : 0;
        sigaction(numbers[i], &action, NULL);
    }
}

static bool should_cancel(void *context)
{
    (void)context;
    return held_signal != 0;
}

static void erase_progress(grun_cli *cli)
{
    if (cli->shows_progress)
        fputs(ERASE_LINE, stderr);
    cli->shows_progress = false;
}

static void show_progress(void *context, size_t done_bytes, size_t total_bytes)
{
    grun_cli *cli = context;
    if (done_bytes >= total_bytes) {
        erase_progress(cli);
        return;
    }
    int percent = (int)(100 * done_bytes / total_bytes);
    if (!cli->shows_progress || percent != cli->shown_percent)
        fprintf(stderr, ERASE_LINE "%3d%% of %.1f MiB", percent, (double)total_bytes / MIB);
    cli->shows_progress = true;
    cli->shown_percent = percent;
}

void grun_cli_follow(grun_cli *cli, const char *id_or_name)
{
    if (id_or_name && !cli->options.replica)
        cli->options.replica = grun_id_replica(id_or_name);
}

grun_status grun_cli_connect(grun_cli *cli, bool keeps, grun_error *err)
{
    grun_client_options options = { .no_lease = keeps,
                                    .credentials = cli->options.credentials,
                                    .replica = (int)cli->options.replica };
    cli->calls = (grun_call_options){ cli->options.timeout_ms, should_cancel, .context = cli };
    if (cli->command->kind != GRUN_TIMES_MODEL && isatty(STDERR_FILENO)) {
        options.inline_bytes = PROGRESS_FROM_BYTES;
        cli->calls.on_progress = show_progress;
    }
    const char *address = cli->options.server;
    if (!address && cli->command->kind == GRUN_ASKS_STANDING_DAEMON)
        address = GRUN_DEFAULT_ADDRESS;

    handle_signals(hold_signal);
    grun_status status = grun_client_connect(address, &options, &cli->client, err);
    if (status == GRUN_UNAUTHENTICATED)
        return grun_error_append(err, "; see --token-file in --help");
    return grun_blame(
        cli, status == GRUN_INVALID_ARGUMENT ? GRUN_EXIT_USAGE : GRUN_EXIT_UNAVAILABLE, status);
}

grun_status grun_cli_load(grun_cli *cli, const char *model, grun_error *err)
{
    grun_call_options patient = cli->calls;
    patient.timeout_ms = 0;
    if (strncmp(model, SERVED, strlen(SERVED)) == 0) {
        if (!cli->options.server)
            return grun_misuse(cli, err, "%s needs --server, which serves it", model);
        return grun_blame(cli, GRUN_EXIT_FILE,
                          grun_session_open_model(cli->client, model + strlen(SERVED), &patient,
                                                  &cli->session, err));
    }
    return grun_blame(cli, GRUN_EXIT_FILE,
                      grun_session_load_file(cli->client, model, &patient, &cli->session, err));
}

void grun_cli_disconnect(grun_cli *cli)
{
    erase_progress(cli);
    grun_session_close(GRUN_MOVE(cli->session));
    grun_client_close(GRUN_MOVE(cli->client));
    handle_signals(SIG_DFL);
}

void grun_cli_clear(grun_cli *cli)
{
    grun_cli_disconnect(cli);
    grun_arena_clear(&cli->arena);
    grun_options_clear(&cli->options);
}
