/* The table of the daemon's flags, and their defaults. */
#include "server/api/daemon/options.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "common/suggest.h"
#include "kernels/pool.h"
#include "server/api/daemon/flags.h"
#include "server/api/daemon/machine.h"
#include "server/api/serving/warm_up.h"

#define DEFAULT_DRAIN_S 10
#define REPLICA_LEAVE_S 3
#define MAX_DRAIN_S 86400
#define DEFAULT_HTTP_TIMEOUT_MS 30000
#define DEFAULT_CLIENT_TIMEOUT_MS 120000
#define SERVING_PORT 8500

#define FIRST_ROW (UCHAR_MAX + 1) /* what getopt returns for the first row of the table */

static grun_status add_address(grun_options *options, const char *text, grun_error *err)
{
    if (options->listener_count == GRUN_MAX_LISTENERS)
        return grun_invalid(err, "the limit is %d addresses", GRUN_MAX_LISTENERS);
    return grun_address_parse(text, &options->listeners[options->listener_count++].address, err);
}

static grun_status parse_listener(const grun_flag *flag, const char *text, void *field,
                                  grun_error *err)
{
    (void)flag;
    return add_address(field, text, err);
}

static grun_status parse_tied_listener(const grun_flag *flag, const char *text, void *field,
                                       grun_error *err)
{
    (void)flag;
    grun_options *options = field;
    size_t length = strcspn(text, "=");
    if (!length || !text[length] || length > GRUN_MAX_PRINCIPAL_NAME_BYTES)
        return grun_invalid(err, "\"%s\" is not NAME=ADDR", text);
    GRUN_TRY(add_address(options, text + length + 1, err));
    memcpy(options->listeners[options->listener_count - 1].tied_to, text, length);
    return GRUN_OK;
}

static grun_status parse_http(const grun_flag *flag, const char *text, void *field, grun_error *err)
{
    (void)flag;
    grun_address *http = field;
    GRUN_TRY(grun_address_parse(text, http, err));
    return http->is_unix ? grun_invalid(err, "\"%s\" is not HOST:PORT", text) : GRUN_OK;
}

static grun_status parse_model(const grun_flag *flag, const char *text, void *field,
                               grun_error *err)
{
    (void)flag;
    grun_watcher_options *options = field;
    const char *equals = strchr(text, '=');
    if (!equals || equals == text || !equals[1])
        return grun_invalid(err, "\"%s\" is not NAME=PATH", text);
    if (options->model_count == GRUN_MAX_MODEL_FLAGS)
        return grun_invalid(err, "the limit is %d models", GRUN_MAX_MODEL_FLAGS);
    grun_model_flag *model = &options->models[options->model_count++];
    if ((size_t)(equals - text) >= sizeof model->name)
        return grun_invalid(err, "a name has at most %zu bytes", sizeof model->name - 1);
    *model = (grun_model_flag){ .path = equals + 1 };
    memcpy(model->name, text, (size_t)(equals - text));
    return GRUN_OK;
}

static grun_status parse_model_name(const grun_flag *flag, const char *text, void *field,
                                    grun_error *err)
{
    return *text ? grun_flag_text(flag, text, field, err) : grun_invalid(err, "the name is empty");
}

static grun_status parse_isa(const grun_flag *flag, const char *text, void *field, grun_error *err)
{
    (void)flag;
    return grun_isa_parse(text, field, err);
}

/* To TensorFlow, 0 asks for the default. */
static grun_status parse_op_threads(const grun_flag *flag, const char *text, void *field,
                                    grun_error *err)
{
    int threads;
    GRUN_TRY(grun_flag_int(flag, text, &threads, err));
    if (threads)
        *(int *)field = threads;
    return GRUN_OK;
}

static grun_status parse_tags(const grun_flag *flag, const char *text, void *field, grun_error *err)
{
    (void)flag, (void)field;
    return strcmp(text, "serve") ? grun_invalid(err, "only \"serve\" is supported") : GRUN_OK;
}

/* A row that names no field is given all of the options. */
#define AT(field) offsetof(grun_options, field)

static const grun_flag flags[] = {
    { "listen", required_argument, parse_listener },
    { "listen-as", required_argument, parse_tied_listener },
    { "http", required_argument, parse_http, AT(http) },
    { "tokens", required_argument, grun_flag_firm_path, AT(access.tokens_file) },
    { "tls-cert", required_argument, grun_flag_firm_path, AT(access.tls.certificate) },
    { "tls-key", required_argument, grun_flag_firm_path, AT(access.tls.key) },
    { "tls-client-ca", required_argument, grun_flag_firm_path, AT(access.tls.authority) },
    { "no-tls", no_argument, grun_flag_bool, AT(access.no_tls) },
    { "no-auth", no_argument, grun_flag_bool, AT(access.no_auth) },
    { "model", required_argument, parse_model, AT(serving) },
    { "model-repository", required_argument, grun_flag_path, AT(serving.repository) },
    { "config-reload-root", required_argument, grun_flag_path, AT(serving.reload_root) },
    { "checkpoint-dir", required_argument, grun_flag_text, AT(checkpoint_dir) },
    { "state-dir", required_argument, grun_flag_firm_path, AT(state.path) },
    { "state-limit", required_argument, grun_flag_size, AT(state.limit_bytes) },
    { "principal-state-limit", required_argument, grun_flag_size, AT(state.principal_limit_bytes) },
    { "threads", required_argument, grun_flag_int, AT(threads), 1, GRUN_MAX_THREADS },
    { "memory-limit", required_argument, grun_flag_size, AT(memory_limit_bytes) },
    { "memory-quota", required_argument, grun_flag_size, AT(quotas.memory_bytes) },
    { "session-quota", required_argument, grun_flag_int, AT(quotas.sessions), 1, INT32_MAX },
    { "call-quota", required_argument, grun_flag_int, AT(quotas.calls), 1, INT32_MAX },
    { "client-timeout", required_argument, grun_flag_period, AT(grpc.client_timeout_ms) },
    { "max-isa", required_argument, parse_isa, AT(max_isa) },
    { "drain-seconds", required_argument, grun_flag_int, AT(drain_s), 0, MAX_DRAIN_S },
    { "replica", required_argument, grun_flag_int, AT(replica), 1, GRUN_MAX_REPLICA },
    { "leave-seconds", required_argument, grun_flag_int, AT(leave_s), 0, MAX_DRAIN_S },
    { "exit-with-stdin", no_argument, grun_flag_bool, AT(exit_with_stdin) },
    { "log-format", required_argument, grun_flag_choice, AT(log_format),
      .choices = grun_log_formats },
    { "log-level", required_argument, grun_flag_choice, AT(log_level), .choices = grun_log_levels },
    { "help", no_argument, grun_flag_bool, AT(help) },
    { "version", no_argument, grun_flag_bool, AT(version) },

    /* TensorFlow Serving's. */
    { "port", required_argument, grun_flag_int, AT(port), 0, UINT16_MAX },
    { "rest_api_port", required_argument, grun_flag_int, AT(rest_port), 0, UINT16_MAX },
    { "rest_api_timeout_in_ms", required_argument, grun_flag_int, AT(http_timeout_ms), 1,
      INT32_MAX },
    { "grpc_socket_path", required_argument, grun_flag_path, AT(socket_path) },
    { "grpc_channel_arguments", required_argument, grun_flag_path, AT(grpc.channel_arguments) },
    { "grpc_max_threads", required_argument, grun_flag_int, AT(grpc.most_slow_calls), 1,
      INT32_MAX },
    { "ssl_config_file", required_argument, grun_flag_path, AT(access.ssl_config_file) },
    { "monitoring_config_file", required_argument, grun_flag_path, AT(monitoring_file) },
    { "model_name", required_argument, parse_model_name, AT(serving.model_name) },
    { "model_base_path", required_argument, grun_flag_path, AT(serving.base_path) },
    { "model_config_file", required_argument, grun_flag_path, AT(serving.config_file) },
    { "file_system_poll_wait_seconds", required_argument, grun_flag_period, AT(serving.poll_ms) },
    { "model_config_file_poll_wait_seconds", required_argument, grun_flag_period,
      AT(serving.config_poll_ms) },
    { "enable_batching", optional_argument, grun_flag_bool, AT(serving.batching.enabled) },
    { "batching_parameters_file", required_argument, grun_flag_path, AT(serving.batching.file) },
    { "enable_per_model_batching_parameters", optional_argument, grun_flag_bool,
      AT(serving.batching.per_model) },
    { "enable_model_warmup", optional_argument, grun_flag_bool, AT(warms) },
    { "num_request_iterations_for_warmup", required_argument, grun_flag_int,
      AT(serving.warm_up_rounds), 0, INT32_MAX },
    { "enable_serialization_as_tensor_content", optional_argument, grun_flag_bool,
      AT(predicts_content) },
    { "tensorflow_intra_op_parallelism", required_argument, parse_op_threads, AT(threads), 0,
      GRUN_MAX_THREADS },
    { "tensorflow_session_parallelism", required_argument, parse_op_threads, AT(threads), 0,
      GRUN_MAX_THREADS },
    { "saved_model_tags", required_argument, parse_tags },

    /* Those of its flags that change nothing here. A run takes its ops one at a time. */
    { "tensorflow_inter_op_parallelism", required_argument, grun_flag_inert_int, .least = -1,
      INT32_MAX },
    { "allow_version_labels_for_unavailable_models", optional_argument, grun_flag_inert_bool },
    { "enable_grpc_healthcheck_service", optional_argument, grun_flag_inert_bool },
    { "flush_filesystem_caches", optional_argument, grun_flag_inert_bool },
    { "remove_unused_fields_from_bundle_metagraph", optional_argument, grun_flag_inert_bool },
    { "skip_initialize_tpu", optional_argument, grun_flag_inert_bool },
    { "rest_api_num_threads", required_argument, grun_flag_inert_number },
    { "num_load_threads", required_argument, grun_flag_inert_number },
    { "num_unload_threads", required_argument, grun_flag_inert_number },
    { "max_num_load_retries", required_argument, grun_flag_inert_number },
    { "load_retry_interval_micros", required_argument, grun_flag_inert_number },
    { "per_process_gpu_memory_fraction", required_argument, grun_flag_inert_number },
};

static const char *const unsupported_serving_flags[] = {
    "--enable_profiler",
    "--enable_signature_method_name_check",
    "--mixed_precision",
    "--num_tflite_interpreters_per_pool",
    "--num_tflite_pools",
    "--platform_config_file",
    "--prefer_tflite_model",
    "--rest_api_enable_cors_support",
    "--tensorflow_session_config_file",
    "--thread_pool_factory_config_file",
    "--use_alts_credentials",
    "--xla_cpu_compilation_enabled",
    "--xla_gpu_compilation_enabled",
};

static const char *name_at(const void *rows, size_t index)
{
    return ((const grun_flag *)rows)[index].name;
}

/* Refuses it, unless it only turns off a feature of TensorFlow Serving that we lack. */
static grun_status check_unknown(const char *argument, grun_error *err)
{
    size_t length = strcspn(argument, "="), dashes = strspn(argument, "-");
    bool is_off =
        strcmp(argument + length, "=") == 0 || strcasecmp(argument + length, "=false") == 0;
    for (size_t i = 0; i < GRUN_COUNT(unsupported_serving_flags); i++) {
        const char *flag = unsupported_serving_flags[i];
        if (strlen(flag) == length && strncmp(flag, argument, length) == 0)
            return is_off ? GRUN_OK
                          : grun_invalid(err, "TensorFlow Serving's %s is not supported", flag);
    }
    grun_error_set(err, GRUN_INVALID_ARGUMENT, "unknown option %s", argument);
    grun_suggest_names((grun_names){ name_at, flags, GRUN_COUNT(flags) }, argument + dashes,
                       length - dashes, err);
    return GRUN_INVALID_ARGUMENT;
}

static grun_status read_flags(int argc, char **argv, grun_options *options, grun_error *err)
{
    struct option known[GRUN_COUNT(flags) + 1] = { 0 };
    for (int i = 0; i < (int)GRUN_COUNT(flags); i++)
        known[i] = (struct option){ flags[i].name, flags[i].has_arg, .val = FIRST_ROW + i };
    for (int at = optind, found; (found = getopt_long(argc, argv, "+:", known, NULL)) != -1;
         at = optind) {
        if (found == ':')
            return grun_invalid(err, "%s needs a value", argv[at]);
        if (found == '?') {
            GRUN_TRY(check_unknown(argv[at], err));
            continue;
        }
        const grun_flag *flag = &flags[found - FIRST_ROW];
        if (flag->parse(flag, optarg, (char *)options + flag->offset, err) != GRUN_OK)
            return grun_error_prefix(err, "--%s", flag->name);
    }
    return optind < argc ? grun_invalid(err, "unexpected argument \"%s\"", argv[optind]) : GRUN_OK;
}

/* Adds the addresses that depend on several flags. */
static grun_status complete_addresses(grun_options *options, grun_error *err)
{
    char text[PATH_MAX];
    if (options->rest_port) {
        snprintf(text, sizeof text, "127.0.0.1:%d", options->rest_port);
        GRUN_TRY(grun_address_parse(text, &options->http, err));
    }
    if (options->port < 0 && !options->listener_count &&
        (options->serving.base_path || options->serving.config_file))
        options->port = SERVING_PORT;
    if (options->port >= 0) {
        snprintf(text, sizeof text, "127.0.0.1:%d", options->port);
        GRUN_TRY(add_address(options, text, err));
        options->listeners[options->listener_count - 1].from_port = true;
    }
    if (!options->listener_count)
        GRUN_TRY(add_address(options, GRUN_DEFAULT_ADDRESS, err));
    if (!options->socket_path)
        return GRUN_OK;
    snprintf(text, sizeof text, "unix:%s", options->socket_path);
    return add_address(options, text, err);
}

grun_status grun_options_parse(int argc, char **argv, grun_options *out, grun_error *err)
{
    grun_machine machine = grun_machine_measure("");
    grun_options options = {
        .threads = GRUN_MIN(machine.cpus, GRUN_MAX_THREADS),
        /* The rest is for other processes, and for the system's caches. */
        .memory_limit_bytes = machine.memory_bytes / 4 * 3,
        .max_isa = grun_isa_best(),
        .drain_s = DEFAULT_DRAIN_S,
        .leave_s = -1,
        .log_level = GRUN_LOG_INFO,
        .port = -1,
        .http_timeout_ms = DEFAULT_HTTP_TIMEOUT_MS,
        .grpc.most_slow_calls = GRUN_MAX_SLOW_CALLS,
        .grpc.client_timeout_ms = DEFAULT_CLIENT_TIMEOUT_MS,
        .serving = { .poll_ms = 1000 },
        .warms = true,
    };

    GRUN_TRY(read_flags(argc, argv, &options, err));
    if (!options.state.path && (options.state.limit_bytes || options.state.principal_limit_bytes))
        return grun_invalid(err, "a limit on the state folder needs --state-dir");
    if (!options.serving.model_name)
        options.serving.model_name = "default";
    else if (!options.serving.base_path && !options.serving.config_file)
        return grun_invalid(err, "--model_name needs --model_base_path");
    GRUN_TRY(complete_addresses(&options, err));
    if (options.leave_s < 0)
        options.leave_s = options.replica ? REPLICA_LEAVE_S : 0;
    options.grpc.most_slow_calls = GRUN_MIN(options.grpc.most_slow_calls, GRUN_MAX_SLOW_CALLS);
    options.serving.warm_up = options.warms ? grun_serving_warm_up : NULL;
    options.serving.warm_up_rounds = GRUN_MAX(options.serving.warm_up_rounds, 1);
    *out = options;
    return GRUN_OK;
}

void grun_options_widen(grun_options *options)
{
    static const char everywhere[] = "0.0.0.0";
    if (options->rest_port)
        memcpy(options->http.name, everywhere, sizeof everywhere);
    for (size_t i = 0; i < options->listener_count; i++)
        if (options->listeners[i].from_port)
            memcpy(options->listeners[i].address.name, everywhere, sizeof everywhere);
}
