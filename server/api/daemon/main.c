/* graphrund: sets up the process, serves until it is told to stop, and drains. */
#include <errno.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/files.h"
#include "kernels/pool.h"
#include "server/api/connections.h"
#include "server/api/daemon/machine.h"
#include "server/api/daemon/options.h"
#include "server/api/grpc/server.h"
#include "server/api/http/http.h"
#include "server/api/http/rest.h"
#include "server/api/http/v2.h"
#include "server/api/kserve/kserve.h"
#include "server/api/log.h"
#include "server/api/master/master.h"
#include "server/api/native/native.h"
#include "server/api/operations/health.h"
#include "server/api/operations/metrics.h"
#include "server/api/operations/reflection.h"
#include "server/api/serving/serving.h"
#include "server/runtime/execution/turns.h"
#include "server/runtime/replica.h"
#include "server/runtime/steward.h"

#define EXIT_USAGE 2

/* Readable once a signal has asked us to stop, or to read the tokens again. Blocking the signals
 * and waiting for them would miss the threads that libraries start before main(). */
static int stop_fd, reload_fd;

static void on_signal(int number)
{
    int saved = errno;
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): it is a write(). */
    eventfd_write(number == SIGHUP ? reload_fd : stop_fd, 1);
    errno = saved;
}

static grun_status catch_signals(bool reloads, grun_error *err)
{
    stop_fd = eventfd(0, EFD_CLOEXEC);
    reload_fd = eventfd(0, EFD_CLOEXEC);
    if (stop_fd < 0 || reload_fd < 0)
        return grun_fail(err, GRUN_INTERNAL, "eventfd: %s", strerror(errno));
    /* The same signal again ends the process without waiting for the drain. */
    struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_RESTART | SA_RESETHAND };
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
    if (reloads)
        sigaction(SIGHUP, &(struct sigaction){ .sa_handler = on_signal, .sa_flags = SA_RESTART },
                  NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* the write fails instead */
    return GRUN_OK;
}

static void reload_tokens(grun_gate *gate)
{
    eventfd_read(reload_fd, &(eventfd_t){ 0 });
    grun_error err;
    if (grun_gate_reload(gate, &err) == GRUN_OK)
        grun_log_event(GRUN_LOG_INFO, "tokens_read", NULL, "the tokens have been replaced");
    else
        grun_log_event(GRUN_LOG_ERROR, "tokens_refused", NULL, "%s; the old tokens stay",
                       err.message);
}

/* Returns true for a signal, and false when standard input closes. */
static bool await_stop(grun_gate *gate, bool watch_stdin)
{
    struct pollfd fds[] = { { stop_fd, POLLIN }, { reload_fd, POLLIN }, { STDIN_FILENO, POLLIN } };
    for (char ignored[256];;) {
        if (poll(fds, watch_stdin ? 3 : 2, -1) < 0)
            continue;
        if (fds[0].revents)
            return true;
        if (fds[1].revents)
            reload_tokens(gate);
        else if (read(STDIN_FILENO, ignored, sizeof ignored) <= 0)
            return false;
    }
}

/* Gives a proxy time to send new work elsewhere. Another signal cuts that short. */
static void leave(int leave_s)
{
    grun_replica_leave();
    grun_log_event(GRUN_LOG_INFO, "leave", GRUN_FIELDS({ "leave_s", .number = leave_s }),
                   "failing health checks");
    eventfd_t signals = 0;
    eventfd_read(stop_fd, &signals);
    int64_t end_ms = grun_now_ms() + (signals > 1 ? 0 : leave_s * 1000);
    for (int64_t left_ms; (left_ms = end_ms - grun_now_ms()) > 0;)
        if (poll(&(struct pollfd){ stop_fd, POLLIN }, 1, (int)left_ms) > 0)
            break;
}

/* By default glibc returns freed memory to the system at once, and each large request then faults
 * it in again. The runtime trims the heap when it is idle, which reaches only the main arena. */
static void keep_freed_memory(void)
{
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, (int)GRUN_MIN(grun_memory_limit() / 8, (size_t)256 << 20));
}

static void announce(const char *protocol, const char *phrase, const grun_address *address)
{
    grun_log_event(
        GRUN_LOG_INFO, "listen",
        GRUN_FIELDS({ "protocol", protocol }, { "address", grun_address_text(address).text }),
        "ready");
    printf("%s %s\n", phrase, grun_address_text(address).text);
}

/* Only once nothing can fail, so that the reason for a failure is the log's first line. */
static void announce_start(const grun_options *options, bool widened)
{
    grun_log_event(GRUN_LOG_INFO, "start",
                   GRUN_FIELDS({ "isa", grun_isa_text(grun_isa_current()) },
                               { "threads", .number = options->threads },
                               { "memory_limit_bytes", .number = (int64_t)grun_memory_limit() }),
                   "graphrund " GRUN_VERSION);
    if ((options->port >= 0 || options->rest_port) && !widened)
        grun_log_event(GRUN_LOG_WARNING, "loopback", NULL,
                       "--port and --rest_api_port bind loopback only; in a container, add "
                       "--no-auth to bind every interface, open to all who reach it, or --tokens");
    const grun_watcher_options *serving = &options->serving;
    if ((options->port >= 0 || options->rest_port) && getenv("MODEL_NAME") && !serving->base_path &&
        !serving->config_file && !serving->repository && !serving->model_count)
        grun_log_event(GRUN_LOG_WARNING, "no_models", NULL,
                       "$MODEL_NAME is read by the entry point of TensorFlow Serving's image, not "
                       "by a server: pass --model_name and --model_base_path");
    if (options->http.name[0])
        announce("http", "serving HTTP on", &options->http);
    for (size_t i = 0; i < options->listener_count; i++)
        announce("grpc", "listening on", &options->listeners[i].address);
    fflush(stdout);
}

static grun_status open_doors(grun_gate *gate, grun_options *options, grun_server *server,
                              grun_http *http, grun_error *err)
{
    grun_door door;
    for (size_t i = 0; i < options->listener_count; i++) {
        grun_listener *listener = &options->listeners[i];
        GRUN_TRY(grun_gate_door(gate, *listener->tied_to ? listener->tied_to : NULL, &door, err));
        GRUN_TRY(grun_server_listen(server, &listener->address, &door, err));
    }
    if (!options->http.name[0])
        return GRUN_OK;
    GRUN_TRY(grun_gate_door(gate, NULL, &door, err));
    return grun_http_listen(http, &options->http, &door, err);
}

static void log_state_fault(const char *principal, const char *message)
{
    grun_log_event(GRUN_LOG_ERROR, "state_fault", GRUN_FIELDS({ "principal", principal }), "%s",
                   message);
}

static grun_status open_vault(grun_vault_options options, grun_vault **out, grun_error *err)
{
    options.on_fault = log_state_fault;
    if (options.path && grun_vault_open(&options, out, err) != GRUN_OK)
        return grun_error_prefix(err, "--state-dir %s", options.path);
    return GRUN_OK;
}

static grun_status serve(grun_options *options, grun_error *err)
{
    grun_log_configure(options->log_format, options->log_level);
    grun_memory_set_limit(options->memory_limit_bytes);
    keep_freed_memory();
    grun_connections_cap();
    grun_replica_set(options->replica);
    grun_isa_cap(options->max_isa);
    GRUN_TRY(catch_signals(options->access.tokens_file, err));
    GRUN_AUTO(grun_gate) gate = NULL;
    GRUN_TRY(grun_gate_new(&options->access, &gate, err));
    bool widened = options->access.no_auth || grun_gate_authenticates(gate);
    if (widened)
        grun_options_widen(options);
    GRUN_TRY(grun_pool_start(options->threads, err));
    grun_turns_set_room(GRUN_MAX(options->threads, grun_machine_measure("").cpus));
    GRUN_AUTO(grun_steward) steward = NULL;
    GRUN_TRY(grun_steward_new(&steward, err));
    grun_quotas_set(&options->quotas);

    GRUN_AUTO(grun_files) checkpoints = NULL;
    if (options->checkpoint_dir &&
        grun_files_on_disk(options->checkpoint_dir, GRUN_WRITABLE, &checkpoints, err) != GRUN_OK)
        return grun_error_prefix(err, "--checkpoint-dir: %s", options->checkpoint_dir);
    GRUN_AUTO(grun_vault) vault = NULL;
    GRUN_TRY(open_vault(options->state, &vault, err));
    GRUN_AUTO(grun_runtime) runtime = NULL;
    grun_runtime_options limits = { options->memory_limit_bytes / 2, checkpoints, vault };
    GRUN_TRY(grun_runtime_new(&limits, &runtime, err));
    GRUN_AUTO(grun_metrics) metrics = NULL;
    GRUN_TRY(grun_metrics_new(runtime, options->monitoring_file, &metrics, err));
    GRUN_TRY(grun_batching_configure(&options->serving.batching, err));
    GRUN_AUTO(grun_watcher) watcher = NULL;
    GRUN_TRY(grun_watcher_new(runtime, &options->serving, &watcher, err));
    GRUN_AUTO(grun_master) master = NULL;
    GRUN_TRY(grun_master_new(runtime, &master, err));

    grun_serving serving = { runtime, watcher, options->predicts_content };
    grun_health health;
    const grun_service services[] = {
        grun_native_service(runtime),
        grun_master_service(master),
        grun_serving_prediction_service(&serving),
        grun_serving_model_service(&serving),
        grun_serving_session_service(&serving),
        grun_kserve_service(runtime),
        grun_health_service(&health),
        grun_reflection_service(&health),
        grun_reflection_alpha_service(&health),
    };
    health = (grun_health){ services, GRUN_COUNT(services) };
    GRUN_AUTO(grun_server) server = NULL;
    GRUN_TRY(grun_server_new(services, GRUN_COUNT(services), &options->grpc, &server, err));
    const grun_routes routes[] = { grun_rest_routes(runtime), grun_v2_routes(runtime),
                                   grun_metrics_routes(metrics) };
    GRUN_AUTO(grun_http) http = NULL;
    GRUN_TRY(grun_http_new(routes, GRUN_COUNT(routes), options->http_timeout_ms,
                           options->grpc.client_timeout_ms, &http, err));
    GRUN_TRY(open_doors(gate, options, server, http, err));
    grun_server_start(server);
    announce_start(options, widened);

    /* A parent that has gone is waiting for no reply. */
    bool signalled = await_stop(gate, options->exit_with_stdin);
    int grace_s = signalled ? options->drain_s : 0;
    if (signalled && options->leave_s)
        leave(options->leave_s);
    grun_log_event(GRUN_LOG_INFO, "drain", GRUN_FIELDS({ "grace_s", .number = grace_s }),
                   "refusing new calls");
    grun_http_close(http, grace_s * INT64_C(1000));
    bool finished = grun_server_drain(server, grace_s * INT64_C(1000));
    finished &= grun_http_drain(http);
    if (!finished && grace_s)
        grun_log_event(GRUN_LOG_WARNING, "drain_cut", NULL,
                       "cancelled the calls that were still running after %d s", grace_s);
    grun_log_event(GRUN_LOG_INFO, "stop", NULL, "no calls are left");
    return GRUN_OK;
}

int main(int argc, char **argv)
{
    grun_error err;
    grun_options options;
    if (grun_options_parse(argc, argv, &options, &err) != GRUN_OK) {
        fprintf(stderr, "graphrund: %s; see graphrund --help\n", err.message);
        return EXIT_USAGE;
    }
    if (options.help || options.version) {
        fputs(options.help ? grun_usage : "graphrund " GRUN_VERSION "\n", stdout);
    } else if (serve(&options, &err) != GRUN_OK) {
        grun_log_event(GRUN_LOG_ERROR, "start_failed", NULL, "%s", err.message);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
