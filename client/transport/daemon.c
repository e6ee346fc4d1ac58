/* Finding, starting and stopping a private daemon. */
#include "client/transport/daemon.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/memory.h"

#define PROGRAM "graphrund"
#define SCHEME "unix:"

struct grun_daemon {
    char program[PATH_MAX], folder[PATH_MAX], address[PATH_MAX + 16];
    int patience_ms;
    pid_t pid, parent;
    int tether; /* its standard input and output: it exits once this closes */
    int log;    /* its standard error, in memory, so that it needs no reader */
};

static bool find_in(const char *folder, size_t length, char program[PATH_MAX])
{
    return length && snprintf(program, PATH_MAX, "%.*s/" PROGRAM, (int)length, folder) < PATH_MAX &&
           access(program, X_OK) == 0;
}

static bool find_beside(const char *file, char program[PATH_MAX])
{
    char path[PATH_MAX];
    return realpath(file, path) && find_in(path, (size_t)(strrchr(path, '/') - path), program);
}

static grun_status find_program(char program[PATH_MAX], grun_error *err)
{
    Dl_info library;
    if ((dladdr((void *)find_program, &library) && find_beside(library.dli_fname, program)) ||
        find_beside("/proc/self/exe", program))
        return GRUN_OK;
    for (const char *path = getenv("PATH"); path && *path; path += *path == ':') {
        size_t length = strcspn(path, ":");
        if (find_in(path, length, program))
            return GRUN_OK;
        path += length;
    }
    return grun_fail(err, GRUN_UNAVAILABLE,
                     PROGRAM " is not beside the library or the program, nor on the PATH");
}

static grun_status make_folder(grun_daemon *daemon, grun_error *err)
{
    const char *base = getenv("TMPDIR");
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/graphrun-XXXXXX", base && *base == '/' ? base : "/tmp");
    if (!mkdtemp(folder))
        return grun_fail(err, GRUN_UNAVAILABLE, "making %s: %m", folder);
    memcpy(daemon->folder, folder, sizeof folder);
    snprintf(daemon->address, sizeof daemon->address, SCHEME "%s/socket", folder);
    return GRUN_OK;
}

/* Returns 0 or an errno. */
static int spawn_with(grun_daemon *daemon, int tether)
{
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    /* A session of its own leaves Ctrl-C at the terminal to the client. */
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);

    char *argv[] = { daemon->program, "--exit-with-stdin", "--listen", daemon->address, NULL };
    int failure = ENOMEM;
    if (!posix_spawn_file_actions_adddup2(&files, tether, STDIN_FILENO) &&
        !posix_spawn_file_actions_adddup2(&files, daemon->log, STDERR_FILENO) &&
        !posix_spawn_file_actions_adddup2(&files, STDIN_FILENO, STDOUT_FILENO) &&
        !posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1))
        failure = posix_spawn(&daemon->pid, daemon->program, &files, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return failure;
}

static grun_status spawn(grun_daemon *daemon, grun_error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return grun_fail(err, GRUN_UNAVAILABLE, "%m");
    daemon->tether = ends[0];
    daemon->log = memfd_create(PROGRAM, MFD_CLOEXEC);
    int failure = daemon->log < 0 ? errno : spawn_with(daemon, ends[1]);
    close(ends[1]);
    return failure ? grun_fail(err, GRUN_UNAVAILABLE, "%s", strerror(failure)) : GRUN_OK;
}

/* Waits for output, which it discards. Returns its size, 0 at its end, or -1 if none comes. */
static ssize_t listen_to(const grun_daemon *daemon)
{
    struct pollfd tether = { daemon->tether, POLLIN };
    if (TEMP_FAILURE_RETRY(poll(&tether, 1, daemon->patience_ms)) <= 0)
        return -1;
    char said[256];
    ssize_t count = read(tether.fd, said, sizeof said);
    return GRUN_MAX(count, 0);
}

/* The daemon prints nothing until it listens. */
static grun_status await_listening(const grun_daemon *daemon, grun_error *err)
{
    ssize_t count = listen_to(daemon);
    if (count > 0)
        return GRUN_OK;
    if (count < 0)
        return grun_fail(err, GRUN_UNAVAILABLE, "it did not listen in time");
    char log[sizeof err->message] = "";
    if (pread(daemon->log, log, sizeof log - 1, 0) <= 0)
        return grun_fail(err, GRUN_UNAVAILABLE, "it exited");
    return grun_fail(err, GRUN_UNAVAILABLE, "%.*s", (int)strcspn(log, "\n"), log);
}

GRUN_DEFINE_AUTO(grun_daemon, grun_daemon_stop)

grun_status grun_daemon_start(const char *program, int64_t patience_ms, grun_daemon **out,
                              grun_error *err)
{
    GRUN_AUTO(grun_daemon) daemon = grun_alloc(1, sizeof *daemon);
    if (!daemon)
        return grun_no_memory(err, "a private daemon");
    *daemon = (grun_daemon){ .patience_ms = (int)GRUN_MIN(patience_ms, INT_MAX),
                             .parent = getpid(),
                             .tether = -1,
                             .log = -1 };
    if (program)
        snprintf(daemon->program, sizeof daemon->program, "%s", program);
    else
        GRUN_TRY(find_program(daemon->program, err));
    GRUN_TRY(make_folder(daemon, err));
    if (spawn(daemon, err) != GRUN_OK || await_listening(daemon, err) != GRUN_OK)
        return grun_error_prefix(err, "starting %s", daemon->program);
    *out = GRUN_MOVE(daemon);
    return GRUN_OK;
}

static void end_process(const grun_daemon *daemon)
{
    /* Closing would go unnoticed while a child of fork() had a copy. */
    shutdown(daemon->tether, SHUT_WR);
    ssize_t count;
    do
        count = listen_to(daemon);
    while (count > 0);
    if (count < 0)
        kill(daemon->pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(daemon->pid, NULL, 0));
}

void grun_daemon_stop(grun_daemon *daemon)
{
    if (!daemon)
        return;
    bool ours = daemon->parent == getpid();
    if (ours && daemon->pid > 0)
        end_process(daemon);
    if (daemon->tether >= 0)
        close(daemon->tether);
    if (daemon->log >= 0)
        close(daemon->log);
    if (ours && *daemon->folder) {
        unlink(daemon->address + strlen(SCHEME));
        rmdir(daemon->folder);
    }
    grun_free(daemon);
}

const char *grun_daemon_address(const grun_daemon *daemon)
{
    return daemon->address;
}
