/* Reading the settings of batching. */
#include "server/api/models/batching.h"

#include <inttypes.h>
#include <unistd.h>

#include "common/path.h"
#include "kernels/pool.h"
#include "server/api/config.h"
#include "server/api/log.h"

/* TensorFlow Serving's defaults. */
#define DEFAULT_ROWS 1000
#define DEFAULT_QUEUED_BATCHES 10

static grun_status expect_range(const char *field, int64_t value, int64_t least, grun_error *err)
{
    if (value < least || value > INT32_MAX)
        return grun_invalid(err, "%s must be from %" PRId64 " to %d, not %" PRId64, field, least,
                            INT32_MAX, value);
    return GRUN_OK;
}

/* Leaves `out` alone if the field is absent. */
static grun_status read_number(const char *field, const Config__Int64Value *given, int64_t least,
                               int64_t *out, grun_error *err)
{
    if (!given)
        return GRUN_OK;
    GRUN_TRY(expect_range(field, given->value, least, err));
    *out = given->value;
    return GRUN_OK;
}

static grun_status read_parameters(const Config__Batching *given, grun_batching *out,
                                   grun_error *err)
{
    grun_batching limits = { DEFAULT_ROWS, .most_running = grun_pool_threads() };
    int64_t batches = DEFAULT_QUEUED_BATCHES;
    GRUN_TRY(read_number("max_batch_size", given->max_batch_size, 1, &limits.most_rows, err));
    GRUN_TRY(
        read_number("batch_timeout_micros", given->batch_timeout_micros, 0, &limits.delay_us, err));
    GRUN_TRY(read_number("max_enqueued_batches", given->max_enqueued_batches, 1, &batches, err));
    GRUN_TRY(
        read_number("num_batch_threads", given->num_batch_threads, 1, &limits.most_running, err));
    if (given->enable_large_batch_splitting && given->enable_large_batch_splitting->value)
        GRUN_TRY(read_number("max_execution_batch_size", given->max_execution_batch_size, 1,
                             &limits.most_rows, err));
    limits.most_waiting_rows = batches * limits.most_rows;
    *out = limits;
    return GRUN_OK;
}

/* `name` is what errors call it. */
static grun_status read_file(const char *path, const char *name, grun_batching *out,
                             grun_error *err)
{
    GRUN_SCOPED(grun_arena) arena = { 0 };
    Config__Batching *given;
    if (grun_config_read(path, &config__batching__descriptor, true, &arena, &given, err) ||
        read_parameters(given, out, err))
        return grun_error_prefix(err, "%s", name);
    return GRUN_OK;
}

grun_status grun_batching_configure(grun_batching_flags *flags, grun_error *err)
{
    if (!flags->enabled && (flags->file || flags->per_model))
        return grun_invalid(err, "%s needs --enable_batching",
                            flags->file ? "--batching_parameters_file"
                                        : "--enable_per_model_batching_parameters");
    if (!flags->enabled)
        return GRUN_OK;
    return flags->file
               ? read_file(flags->file, flags->file, &flags->common, err)
               : read_parameters(&(Config__Batching)CONFIG__BATCHING__INIT, &flags->common, err);
}

grun_status grun_batching_of_triton(const Config__TritonModel *config, grun_batching *out,
                                    grun_error *err)
{
    if (!config->dynamic_batching || !config->max_batch_size)
        return GRUN_OK;
    int64_t delay_us = config->dynamic_batching->max_queue_delay_microseconds;
    GRUN_TRY(expect_range("max_batch_size", config->max_batch_size, 0, err));
    GRUN_TRY(expect_range("max_queue_delay_microseconds", delay_us, 0, err));
    *out = (grun_batching){ config->max_batch_size, delay_us, INT64_MAX, .most_running = 1 };
    return GRUN_OK;
}

static grun_status read_per_model(const grun_batching_flags *flags, const char *path,
                                  grun_batching *out, grun_error *err)
{
    static const char name[] = "batching_params.pbtxt";
    grun_path file;
    GRUN_TRY(grun_path_join(path, name, &file, err));
    if (access(file.text, F_OK) != 0)
        return GRUN_OK;
    GRUN_TRY(read_file(file.text, name, out, err));
    out->most_running = flags->common.most_running;
    return GRUN_OK;
}

static void log_notice(const char *name, const char *why)
{
    grun_log_event(GRUN_LOG_INFO, "model_not_batched", GRUN_FIELDS({ "model", name }), "%s", why);
}

grun_status grun_batching_apply(const grun_batching_flags *flags, const grun_batching *own,
                                const char *name, const char *path, grun_session *session,
                                grun_error *err)
{
    grun_batching limits = *own;
    if (!limits.most_rows && flags->per_model)
        GRUN_TRY(read_per_model(flags, path, &limits, err));
    else if (!limits.most_rows)
        limits = flags->common;
    if (!limits.most_rows)
        return GRUN_OK;
    grun_batcher *batcher;
    GRUN_TRY(grun_batcher_new(&limits, name, log_notice, &batcher, err));
    grun_session_batch_take(session, batcher);
    return GRUN_OK;
}
