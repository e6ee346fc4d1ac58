/* graphrun: chooses the subcommand, and reports its failure. */
#include <locale.h>
#include <signal.h>
#include <string.h>

#include "client/cli/report.h"

static const grun_command *const commands[] = {
    &grun_command_run,   &grun_command_inspect, &grun_command_shapes, &grun_command_profile,
    &grun_command_bench, &grun_command_handles, &grun_command_status, &grun_command_ops,
};

static void print_help(FILE *file)
{
    fputs("usage: graphrun COMMAND [ARGUMENT...]\n"
          "       graphrun --help | --version\n\n",
          file);
    for (size_t i = 0; i < GRUN_COUNT(commands); i++)
        fprintf(file, "  %-10s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\nA MODEL is an ONNX file, a GraphDef, a SavedModel's folder, a TF.js model.json,\n"
          "or model:NAME on a --server.\n"
          "\nFor example:\n"
          "  graphrun run model.pb --feed x=x.npy --fetch y\n\n"
          "`graphrun COMMAND --help` says more.\n",
          file);
}

static grun_status run_command(grun_cli *cli, int argc, char **argv, grun_error *err)
{
    GRUN_TRY(grun_blame(cli, GRUN_EXIT_USAGE,
                        grun_options_parse(cli->command, argc, argv, &cli->options, err)));
    if (!cli->options.help)
        return cli->command->main(cli, err);
    grun_options_help(cli->command, stdout);
    return GRUN_OK;
}

static grun_status dispatch(grun_cli *cli, int argc, char **argv, grun_error *err)
{
    if (strcmp(argv[0], "--help") == 0 || strcmp(argv[0], "-h") == 0) {
        print_help(stdout);
        return GRUN_OK;
    }
    if (strcmp(argv[0], "--version") == 0) {
        puts("graphrun " GRUN_VERSION);
        return GRUN_OK;
    }
    for (size_t i = 0; i < GRUN_COUNT(commands); i++) {
        if (strcmp(argv[0], commands[i]->name) != 0)
            continue;
        cli->command = commands[i];
        grun_status status = run_command(cli, argc, argv, err);
        if (cli->blame == GRUN_EXIT_USAGE)
            grun_error_append(err, " (see graphrun %s --help)", argv[0]);
        return status;
    }
    return grun_misuse(cli, err, "there is no command \"%s\" (see graphrun --help)", argv[0]);
}

static grun_exit execute(int argc, char **argv, grun_error *err)
{
    GRUN_SCOPED(grun_cli) cli = { 0 };
    grun_status status = dispatch(&cli, argc, argv, err);
    if (status == GRUN_UNAVAILABLE)
        return GRUN_EXIT_UNAVAILABLE;
    if (status == GRUN_DEADLINE_EXCEEDED)
        return GRUN_EXIT_TIMEOUT;
    if (status != GRUN_OK)
        return cli.blame ?: GRUN_EXIT_REFUSED;
    if (fflush(stdout) == 0 && !ferror(stdout))
        return GRUN_EXIT_OK;
    grun_error_set(err, GRUN_DATA_LOSS, "standard output: %m");
    return GRUN_EXIT_FILE;
}

/* It does not ask the parser, which may have failed before it got there. */
static bool wants_json(char **argv)
{
    for (; *argv && strcmp(*argv, "--") != 0; argv++)
        if (strcmp(*argv, "--json") == 0)
            return true;
    return false;
}

static void complain(const grun_error *err, int code, bool as_json)
{
    fprintf(stderr, "graphrun: %s\n", err->message);
    if (!as_json)
        return;
    json_auto_t *report =
        json_pack("{s:{s:s, s:o, s:i}}", "error", "status", grun_status_name(err->status),
                  "message", grun_json_text(err->message), "exit_code", code);
    GRUN_IGNORE(grun_json_write(stdout, report, &(grun_error){ 0 }));
    fflush(stdout);
}

int main(int argc, char **argv)
{
    setlocale(LC_CTYPE, "");
    grun_json_setup();
    if (argc < 2) {
        print_help(stderr);
        return GRUN_EXIT_USAGE;
    }
    bool as_json = wants_json(argv);
    grun_error err;
    int code = execute(argc - 1, argv + 1, &err);
    int held = grun_cli_signal();
    if (code != GRUN_EXIT_OK && held != SIGPIPE)
        complain(&err, held ? GRUN_EXIT_SIGNAL + held : code, as_json);
    /* A shell stops its script only if the signal itself ends the program. */
    if (held)
        raise(held);
    return code;
}
