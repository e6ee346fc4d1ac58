/* Parsing the daemon's command line. */
#include "server/api/daemon/options.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "common/suggest.h"
#include "kernels/pool.h"
#include "server/api/daemon/flags.h"
#include "server/api/daemon/machine.h"

#define DEFAULT_DRAIN_S 10
#define REPLICA_LEAVE_S 3
#define MAX_DRAIN_S 86400
#define DEFAULT_HTTP_TIMEOUT_MS 30000
#define DEFAULT_CLIENT_TIMEOUT_MS 120000
#define SERVING_PORT 8500

enum {
    LISTEN = 256,
    HTTP,
    REST_API_PORT,
    LISTEN_AS,
    TOKENS,
    TLS_CERT,
    TLS_KEY,
    TLS_CLIENT_CA,
    SSL_CONFIG,
    NO_TLS,
    NO_AUTH,
    MODEL,
    REPOSITORY,
    PORT,
    SOCKET_PATH,
    MODEL_NAME,
    BASE_PATH,
    CONFIG_FILE,
    POLL,
    CONFIG_POLL,
    BATCHING,
    BATCHING_FILE,
    PER_MODEL_BATCHING,
    WARM_UP,
    WARM_UP_ROUNDS,
    RELOAD_ROOT,
    AS_CONTENT,
    HTTP_TIMEOUT,
    CHANNEL_ARGUMENTS,
    GRPC_THREADS,
    TAGS,
    INERT_SWITCH,
    INERT_NUMBER,
    OP_THREADS,
    INTER_OP_THREADS,
    CHECKPOINT_DIR,
    STATE_DIR,
    STATE_LIMIT,
    PRINCIPAL_STATE_LIMIT,
    THREADS,
    MEMORY_LIMIT,
    MEMORY_QUOTA,
    SESSION_QUOTA,
    CALL_QUOTA,
    CLIENT_TIMEOUT,
    MAX_ISA,
    DRAIN,
    REPLICA,
    LEAVE,
    WITH_STDIN,
    LOG_FORMAT,
    LOG_LEVEL,
    MONITORING_FILE,
    HELP,
    VERSION
};

static const struct option known_options[] = {
    { "listen", required_argument, NULL, LISTEN },
    { "http", required_argument, NULL, HTTP },
    { "rest_api_port", required_argument, NULL, REST_API_PORT },
    { "listen-as", required_argument, NULL, LISTEN_AS },
    { "tokens", required_argument, NULL, TOKENS },
    { "tls-cert", required_argument, NULL, TLS_CERT },
    { "tls-key", required_argument, NULL, TLS_KEY },
    { "tls-client-ca", required_argument, NULL, TLS_CLIENT_CA },
    { "ssl_config_file", required_argument, NULL, SSL_CONFIG },
    { "no-tls", no_argument, NULL, NO_TLS },
    { "no-auth", no_argument, NULL, NO_AUTH },
    { "model", required_argument, NULL, MODEL },
    { "model-repository", required_argument, NULL, REPOSITORY },
    { "port", required_argument, NULL, PORT },
    { "grpc_socket_path", required_argument, NULL, SOCKET_PATH },
    { "model_name", required_argument, NULL, MODEL_NAME },
    { "model_base_path", required_argument, NULL, BASE_PATH },
    { "model_config_file", required_argument, NULL, CONFIG_FILE },
    { "file_system_poll_wait_seconds", required_argument, NULL, POLL },
    { "model_config_file_poll_wait_seconds", required_argument, NULL, CONFIG_POLL },
    { "enable_batching", optional_argument, NULL, BATCHING },
    { "batching_parameters_file", required_argument, NULL, BATCHING_FILE },
    { "enable_per_model_batching_parameters", optional_argument, NULL, PER_MODEL_BATCHING },
    { "enable_model_warmup", optional_argument, NULL, WARM_UP },
    { "num_request_iterations_for_warmup", required_argument, NULL, WARM_UP_ROUNDS },
    { "config-reload-root", required_argument, NULL, RELOAD_ROOT },
    { "enable_serialization_as_tensor_content", optional_argument, NULL, AS_CONTENT },
    { "grpc_channel_arguments", required_argument, NULL, CHANNEL_ARGUMENTS },
    { "grpc_max_threads", required_argument, NULL, GRPC_THREADS },
    { "rest_api_timeout_in_ms", required_argument, NULL, HTTP_TIMEOUT },
    { "rest_api_num_threads", required_argument, NULL, INERT_NUMBER },
    { "saved_model_tags", required_argument, NULL, TAGS },
    { "allow_version_labels_for_unavailable_models", optional_argument, NULL, INERT_SWITCH },
    { "enable_grpc_healthcheck_service", optional_argument, NULL, INERT_SWITCH },
    { "flush_filesystem_caches", optional_argument, NULL, INERT_SWITCH },
    { "remove_unused_fields_from_bundle_metagraph", optional_argument, NULL, INERT_SWITCH },
    { "skip_initialize_tpu", optional_argument, NULL, INERT_SWITCH },
    { "num_load_threads", required_argument, NULL, INERT_NUMBER },
    { "num_unload_threads", required_argument, NULL, INERT_NUMBER },
    { "max_num_load_retries", required_argument, NULL, INERT_NUMBER },
    { "load_retry_interval_micros", required_argument, NULL, INERT_NUMBER },
    { "per_process_gpu_memory_fraction", required_argument, NULL, INERT_NUMBER },
    { "tensorflow_intra_op_parallelism", required_argument, NULL, OP_THREADS },
    { "tensorflow_session_parallelism", required_argument, NULL, OP_THREADS },
    { "tensorflow_inter_op_parallelism", required_argument, NULL, INTER_OP_THREADS },
    { "checkpoint-dir", required_argument, NULL, CHECKPOINT_DIR },
    { "state-dir", required_argument, NULL, STATE_DIR },
    { "state-limit", required_argument, NULL, STATE_LIMIT },
    { "principal-state-limit", required_argument, NULL, PRINCIPAL_STATE_LIMIT },
    { "threads", required_argument, NULL, THREADS },
    { "memory-limit", required_argument, NULL, MEMORY_LIMIT },
    { "memory-quota", required_argument, NULL, MEMORY_QUOTA },
    { "session-quota", required_argument, NULL, SESSION_QUOTA },
    { "call-quota", required_argument, NULL, CALL_QUOTA },
    { "client-timeout", required_argument, NULL, CLIENT_TIMEOUT },
    { "max-isa", required_argument, NULL, MAX_ISA },
    { "drain-seconds", required_argument, NULL, DRAIN },
    { "replica", required_argument, NULL, REPLICA },
    { "leave-seconds", required_argument, NULL, LEAVE },
    { "exit-with-stdin", no_argument, NULL, WITH_STDIN },
    { "log-format", required_argument, NULL, LOG_FORMAT },
    { "log-level", required_argument, NULL, LOG_LEVEL },
    { "monitoring_config_file", required_argument, NULL, MONITORING_FILE },
    { "help", no_argument, NULL, HELP },
    { "version", no_argument, NULL, VERSION },
    { 0 },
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

static const char *option_name(const void *options, size_t index)
{
    return ((const struct option *)options)[index].name;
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
    grun_suggest_names((grun_names){ option_name, known_options, GRUN_COUNT(known_options) - 1 },
                       argument + dashes, length - dashes, err);
    return GRUN_INVALID_ARGUMENT;
}

static grun_status add_address(grun_options *options, const char *text, grun_error *err)
{
    if (options->listener_count == GRUN_MAX_LISTENERS)
        return grun_invalid(err, "the limit is %d addresses", GRUN_MAX_LISTENERS);
    return grun_address_parse(text, &options->listeners[options->listener_count++].address, err);
}

static grun_status add_tied_address(grun_options *options, const char *text, grun_error *err)
{
    size_t length = strcspn(text, "=");
    if (!length || !text[length] || length > GRUN_MAX_PRINCIPAL_NAME_BYTES)
        return grun_invalid(err, "\"%s\" is not NAME=ADDR", text);
    GRUN_TRY(add_address(options, text + length + 1, err));
    memcpy(options->listeners[options->listener_count - 1].tied_to, text, length);
    return GRUN_OK;
}

static grun_status set_http(grun_address *http, const char *text, grun_error *err)
{
    GRUN_TRY(grun_address_parse(text, http, err));
    return http->is_unix ? grun_invalid(err, "\"%s\" is not HOST:PORT", text) : GRUN_OK;
}

static grun_status add_model(grun_watcher_options *options, const char *text, grun_error *err)
{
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

/* To TensorFlow Serving, an empty value is the same as none. */
static grun_status set_path(const char **out, const char *value, grun_error *err)
{
    if (strstr(value, "://"))
        return grun_invalid(err, "%s is not on a local disk", value);
    if (*out && *value)
        return grun_invalid(err, "it may be given only once");
    *out = *value ? value : *out;
    return GRUN_OK;
}

/* An empty value, as from a variable that is not set, must not turn a protection off. */
static grun_status set_secret_path(const char **out, const char *value, grun_error *err)
{
    return *value ? set_path(out, value, err) : grun_invalid(err, "the path is empty");
}

static grun_status set_op_threads(grun_options *options, const char *value, grun_error *err)
{
    int threads;
    GRUN_TRY(grun_flag_int(value, 0, GRUN_MAX_THREADS, &threads, err));
    options->threads = threads ? threads : options->threads;
    return GRUN_OK;
}

/* Adds the addresses that depend on several flags. */
static grun_status complete_addresses(grun_options *options, grun_error *err)
{
    char text[PATH_MAX];
    if (options->rest_port) {
        snprintf(text, sizeof text, "127.0.0.1:%d", options->rest_port);
        GRUN_TRY(set_http(&options->http, text, err));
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

static grun_status apply(grun_options *options, int option, const char *value, grun_error *err)
{
    switch (option) {
    case LISTEN:
        return add_address(options, value, err);
    case HTTP:
        return set_http(&options->http, value, err);
    case REST_API_PORT:
        return grun_flag_int(value, 0, UINT16_MAX, &options->rest_port, err);
    case MODEL:
        return add_model(&options->serving, value, err);
    case REPOSITORY:
        return set_path(&options->serving.repository, value, err);
    case PORT:
        return grun_flag_int(value, 0, UINT16_MAX, &options->port, err);
    case SOCKET_PATH:
        return set_path(&options->socket_path, value, err);
    case MODEL_NAME:
        options->serving.model_name = value;
        return *value ? GRUN_OK : grun_invalid(err, "the name is empty");
    case BASE_PATH:
        return set_path(&options->serving.base_path, value, err);
    case CONFIG_FILE:
        return set_path(&options->serving.config_file, value, err);
    case POLL:
        return grun_flag_period(value, &options->serving.poll_ms, err);
    case CONFIG_POLL:
        return grun_flag_period(value, &options->serving.config_poll_ms, err);
    case BATCHING:
        return grun_flag_bool(value, &options->serving.batching.enabled, err);
    case BATCHING_FILE:
        return set_path(&options->serving.batching.file, value, err);
    case PER_MODEL_BATCHING:
        return grun_flag_bool(value, &options->serving.batching.per_model, err);
    case WARM_UP:
        return grun_flag_bool(value, &options->serving.warms, err);
    case WARM_UP_ROUNDS:
        GRUN_TRY(grun_flag_int(value, 0, INT32_MAX, &options->serving.warm_up_rounds, err));
        options->serving.warm_up_rounds = GRUN_MAX(options->serving.warm_up_rounds, 1);
        return GRUN_OK;
    case RELOAD_ROOT:
        return set_path(&options->serving.reload_root, value, err);
    case AS_CONTENT:
        return grun_flag_bool(value, &options->predicts_content, err);
    case CHANNEL_ARGUMENTS:
        return set_path(&options->grpc.channel_arguments, value, err);
    case GRPC_THREADS:
        GRUN_TRY(grun_flag_int(value, 1, INT32_MAX, &options->grpc.most_slow_calls, err));
        options->grpc.most_slow_calls =
            GRUN_MIN(options->grpc.most_slow_calls, GRUN_MAX_SLOW_CALLS);
        return GRUN_OK;
    case HTTP_TIMEOUT:
        return grun_flag_int(value, 1, INT32_MAX, &options->http_timeout_ms, err);
    case TAGS:
        return strcmp(value, "serve") ? grun_invalid(err, "only \"serve\" is supported") : GRUN_OK;
    case INERT_SWITCH:
        return grun_flag_bool(value, &(bool){ 0 }, err);
    case INERT_NUMBER:
        return grun_flag_check_number(value, err);
    case OP_THREADS:
        return set_op_threads(options, value, err);
    case INTER_OP_THREADS: /* a run takes its ops one at a time, which is within any limit */
        return grun_flag_int(value, -1, INT32_MAX, &(int){ 0 }, err);
    case STATE_DIR:
        return *value ? set_path(&options->state.path, value, err)
                      : grun_invalid(err, "the path is empty");
    case STATE_LIMIT:
        return grun_flag_size(value, &options->state.limit_bytes, err);
    case PRINCIPAL_STATE_LIMIT:
        return grun_flag_size(value, &options->state.principal_limit_bytes, err);
    case CHECKPOINT_DIR:
        options->checkpoint_dir = value;
        return GRUN_OK;
    case THREADS:
        return grun_flag_int(value, 1, GRUN_MAX_THREADS, &options->threads, err);
    case MEMORY_LIMIT:
        return grun_flag_size(value, &options->memory_limit_bytes, err);
    case MEMORY_QUOTA:
        return grun_flag_size(value, &options->quotas.memory_bytes, err);
    case SESSION_QUOTA:
        return grun_flag_int(value, 1, INT32_MAX, &options->quotas.sessions, err);
    case CALL_QUOTA:
        return grun_flag_int(value, 1, INT32_MAX, &options->quotas.calls, err);
    case CLIENT_TIMEOUT:
        return grun_flag_period(value, &options->grpc.client_timeout_ms, err);
    case MAX_ISA:
        return grun_isa_parse(value, &options->max_isa, err);
    case DRAIN:
        return grun_flag_int(value, 0, MAX_DRAIN_S, &options->drain_s, err);
    case REPLICA:
        return grun_flag_int(value, 1, GRUN_MAX_REPLICA, &options->replica, err);
    case LEAVE:
        return grun_flag_int(value, 0, MAX_DRAIN_S, &options->leave_s, err);
    case LOG_FORMAT:
        return grun_flag_choice(value, grun_log_formats, &options->log_format, err);
    case LOG_LEVEL:
        return grun_flag_choice(value, grun_log_levels, &options->log_level, err);
    case MONITORING_FILE:
        return set_path(&options->monitoring_file, value, err);
    case LISTEN_AS:
        return add_tied_address(options, value, err);
    case TOKENS:
        return set_secret_path(&options->access.tokens_file, value, err);
    case TLS_CERT:
        return set_secret_path(&options->access.tls.certificate, value, err);
    case TLS_KEY:
        return set_secret_path(&options->access.tls.key, value, err);
    case TLS_CLIENT_CA:
        return set_secret_path(&options->access.tls.authority, value, err);
    case SSL_CONFIG:
        return set_path(&options->access.ssl_config_file, value, err);
    case NO_TLS:
        options->access.no_tls = true;
        return GRUN_OK;
    case NO_AUTH:
        options->access.no_auth = true;
        return GRUN_OK;
    case WITH_STDIN:
        options->exit_with_stdin = true;
        return GRUN_OK;
    default:
        options->notice = option == HELP ? grun_usage : "graphrund " GRUN_VERSION "\n";
        return GRUN_OK;
    }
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
        .serving = { .poll_ms = 1000, .warms = true, .warm_up_rounds = 1 },
    };

    for (int at = optind, index, option;
         (option = getopt_long(argc, argv, "+:", known_options, &index)) != -1; at = optind) {
        if (option == ':')
            return grun_invalid(err, "%s needs a value", argv[at]);
        if (option == '?')
            GRUN_TRY(check_unknown(argv[at], err));
        else if (apply(&options, option, optarg, err) != GRUN_OK)
            return grun_error_prefix(err, "--%s", known_options[index].name);
    }
    if (optind < argc)
        return grun_invalid(err, "unexpected argument \"%s\"", argv[optind]);
    if (!options.state.path && (options.state.limit_bytes || options.state.principal_limit_bytes))
        return grun_invalid(err, "a limit on the state folder needs --state-dir");
    if (!options.serving.model_name)
        options.serving.model_name = "default";
    else if (!options.serving.base_path && !options.serving.config_file)
        return grun_invalid(err, "--model_name needs --model_base_path");
    GRUN_TRY(complete_addresses(&options, err));
    if (options.leave_s < 0)
        options.leave_s = options.replica ? REPLICA_LEAVE_S : 0;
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
