/* The metrics, in Prometheus's text format. */
#include "server/api/operations/metrics.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "server/api/config.h"
#include "server/api/requests.h"
#include "server/runtime/counters.h"
#include "server/runtime/served.h"

#define SERVING_PATH "/monitoring/prometheus/metrics"

struct grun_metrics {
    grun_runtime *runtime;
    grun_route routes[2];
    size_t route_count;
    grun_arena arena;
};

typedef grun_json_writer page; /* which takes any text */

GRUN_PRINTF(2, 3)
static void put(page *out, const char *format, ...)
{
    char text[512];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    grun_json_put(out, text);
}

/* Printable text has only quotes and backslashes to escape, and JSON does that as Prometheus does.
 */
static void put_label(page *out, const char *opening, const char *value)
{
    grun_error printable;
    grun_error_set(&printable, GRUN_UNKNOWN, "%s", value);
    put(out, "%s=", opening);
    grun_json_put_string(out, printable.message, strlen(printable.message));
}

static void put_family(page *out, const char *name, const char *type, const char *help)
{
    put(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

/* ---- Requests */

/* Leaves the labels open. */
static void open_sample(page *out, const char *name, const char *suffix, const grun_series *series)
{
    put(out, "%s%s", name, suffix);
    put_label(out, "{protocol", series->protocol);
    put_label(out, ",method", series->method);
    put_label(out, ",model", series->model);
}

static void put_answers(page *out, const char *name, grun_status first, const char *help)
{
    put_family(out, name, "counter", help);
    for (const grun_series *series = grun_requests_series(); series; series = series->older)
        for (size_t code = first; code < GRUN_STATUS_CODES; code++) {
            uint64_t count = series->answers[code];
            if (!count)
                continue;
            open_sample(out, name, "", series);
            put(out, ",code=\"%s\"} %" PRIu64 "\n", grun_status_text((grun_status)code), count);
        }
}

static void put_histogram(page *out, const char *name, const grun_series *series, grun_span span)
{
    const grun_histogram *histogram = &series->spans[span];
    uint64_t up_to[GRUN_BUCKETS + 1], count = 0;
    for (size_t i = 0; i < GRUN_COUNT(up_to); i++)
        up_to[i] = count += histogram->counts[i];
    if (!count)
        return;
    for (size_t i = 0; i < GRUN_BUCKETS; i++) {
        open_sample(out, name, "_bucket", series);
        put(out, ",le=\"%g\"} %" PRIu64 "\n", (double)grun_bucket_bounds_ns[i] / 1e9, up_to[i]);
    }
    open_sample(out, name, "_bucket", series);
    put(out, ",le=\"+Inf\"} %" PRIu64 "\n", count);
    open_sample(out, name, "_sum", series);
    put(out, "} %.9f\n", (double)histogram->sum_ns / 1e9);
    open_sample(out, name, "_count", series);
    put(out, "} %" PRIu64 "\n", count);
}

static void put_spans(page *out, const char *name, grun_span span, const char *help)
{
    put_family(out, name, "histogram", help);
    for (const grun_series *series = grun_requests_series(); series; series = series->older)
        put_histogram(out, name, series, span);
}

static void put_requests(page *out)
{
    put_answers(out, "graphrun_requests_total", GRUN_OK, "Requests answered.");
    put_answers(out, "graphrun_request_errors_total", GRUN_CANCELLED, "Requests that failed.");
    put_spans(out, "graphrun_request_duration_seconds", GRUN_SPAN_WHOLE,
              "From a request's arrival until its reply was ready.");
    put_spans(out, "graphrun_queue_duration_seconds", GRUN_SPAN_QUEUE,
              "From a request's arrival until its first run began.");
    put_spans(out, "graphrun_compute_duration_seconds", GRUN_SPAN_COMPUTE,
              "Time in a request's runs, compiling included.");
}

/* ---- The process */

static size_t resident_bytes(void)
{
    char pages[128] = "", *resident = pages;
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file)
        return 0;
    if (fgets(pages, sizeof pages, file))
        resident = strchrnul(pages, ' ');
    fclose(file);
    return strtoull(resident, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

static size_t count_for_all(size_t (*count)(grun_runtime *, grun_principal), grun_runtime *runtime)
{
    size_t total = 0;
    for (grun_principal each = 0; each < grun_principal_count(); each++)
        total += count(runtime, each);
    return total;
}

static void put_totals(page *out, grun_runtime *runtime)
{
    const struct {
        const char *name;
        uint64_t value;
        const char *help;
    } totals[] = {
        { "graphrun_memory_used_bytes", grun_memory_used(), "Memory charged to the budget." },
        { "graphrun_memory_limit_bytes", grun_memory_limit(), "The budget." },
        { "process_resident_memory_bytes", resident_bytes(), "Resident memory." },
        { "graphrun_handles", count_for_all(grun_handle_count, runtime), "Live handles." },
        { "graphrun_handle_bytes", grun_runtime_handle_bytes(runtime), "Memory in handles." },
        { "graphrun_sessions", count_for_all(grun_session_count, runtime), "Open sessions." },
        { "graphrun_leases", count_for_all(grun_lease_count, runtime), "Open leases." },
        { "graphrun_runs_total", grun_counted.runs, "Runs of a graph." },
        { "graphrun_batches_total", grun_counted.batches, "Runs that served several requests." },
        { "graphrun_batched_requests_total", grun_counted.batched_runs, "Requests in those." },
        { "graphrun_failed_batches_total", grun_counted.failed_batches,
          "Batches whose members had to run alone." },
        { "graphrun_batch_waiting_rows", grun_counted.waiting_rows,
          "Rows in batches that have not started." },
        { "graphrun_program_cache_hits_total", grun_counted.program_hits,
          "Runs that found their program compiled." },
        { "graphrun_program_cache_misses_total", grun_counted.program_misses,
          "Runs that had to compile." },
        { "graphrun_plan_cache_hits_total", grun_counted.plan_hits,
          "Stages that found a plan for their shapes." },
        { "graphrun_plan_cache_misses_total", grun_counted.plan_misses,
          "Stages that had to be planned." },
    };
    for (size_t i = 0; i < GRUN_COUNT(totals); i++) {
        const char *name = totals[i].name;
        put_family(out, name, strstr(name, "_total") ? "counter" : "gauge", totals[i].help);
        put(out, "%s %" PRIu64 "\n", name, totals[i].value);
    }
}

static void put_models(page *out, const grun_model_status *versions, size_t count)
{
    static const char name[] = "graphrun_model_version";
    put_family(out, name, "gauge", "1 for each known version of a model, with its state.");
    for (const grun_model_status *each = versions; each < versions + count; each++) {
        const char *state = each->state == GRUN_MODEL_AVAILABLE ? "available"
                            : each->state == GRUN_MODEL_LOADING ? "loading"
                            : each->status == GRUN_OK           ? "unloaded"
                                                                : "failed";
        grun_json_put(out, name);
        put_label(out, "{model", each->name);
        put(out, ",version=\"%" PRId64 "\",state=\"%s\"} 1\n", each->version, state);
    }
}

/* ---- The routes */

static grun_status scrape(grun_exchange *exchange, grun_error *err)
{
    GRUN_TRY(grun_exchange_expect_no_subject(exchange, err));
    exchange->content_type = "text/plain; version=0.0.4; charset=utf-8";
    exchange->compressible = true;
    put_totals(&exchange->reply, exchange->context);
    grun_model_status *versions;
    size_t count;
    GRUN_TRY(grun_served_list(exchange->context, NULL, &exchange->arena, &versions, &count, err));
    put_models(&exchange->reply, versions, count);
    put_requests(&exchange->reply);
    return GRUN_OK;
}

static grun_status add_configured_route(grun_metrics *metrics, const char *file, grun_error *err)
{
    const Config__Monitoring *config;
    GRUN_TRY(grun_config_read(file, &config__monitoring__descriptor, true, &metrics->arena, &config,
                              err));
    const Config__Monitoring__Prometheus *prometheus = config->prometheus_config;
    if (!prometheus || !prometheus->enable)
        return GRUN_OK;
    const char *path = *prometheus->path ? prometheus->path : SERVING_PATH;
    if (*path != '/')
        return grun_invalid(err, "the path \"%s\" does not start with a slash", path);
    metrics->routes[metrics->route_count++] =
        (grun_route){ "GET", path, "", scrape, GRUN_FOR_ADMINS, GRUN_VITAL };
    return GRUN_OK;
}

grun_status grun_metrics_new(grun_runtime *runtime, const char *config_file, grun_metrics **out,
                             grun_error *err)
{
    GRUN_AUTO(grun_metrics) metrics = grun_alloc_zeroed(1, sizeof *metrics);
    if (!metrics)
        return grun_no_memory(err, "the metrics");
    metrics->runtime = runtime;
    if (config_file && add_configured_route(metrics, config_file, err) != GRUN_OK)
        return grun_error_prefix(err, "--monitoring_config_file %s", config_file);
    metrics->routes[metrics->route_count++] =
        (grun_route){ "GET", "/metrics", "", scrape, GRUN_FOR_ADMINS, GRUN_VITAL };
    *out = GRUN_MOVE(metrics);
    return GRUN_OK;
}

void grun_metrics_free(grun_metrics *metrics)
{
    if (metrics)
        grun_arena_clear(&metrics->arena);
    grun_free(metrics);
}

grun_routes grun_metrics_routes(const grun_metrics *metrics)
{
    return (grun_routes){ metrics->routes, metrics->route_count, metrics->runtime };
}
