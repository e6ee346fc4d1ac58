/* graphrun bench: the latency and throughput of a run, as a client sees them. */
#include <stdatomic.h>
#include <stdlib.h>

#include "client/cli/feeds.h"
#include "common/thread.h"

typedef GRUN_VEC(int64_t) latencies; /* in nanoseconds */

typedef struct bench {
    const grun_cli *cli;
    const grun_request *request;
    int64_t end_ns;
    atomic_bool failed;
    grun_error *err; /* for whoever sets `failed` */
} bench;

typedef struct caller {
    bench *shared;
    pthread_t thread;
    latencies times;
} caller;

static void give_up(bench *self, const grun_error *cause)
{
    if (!atomic_exchange(&self->failed, true))
        *self->err = *cause;
}

/* Makes at least one run. */
static grun_status call_until_end(caller *self, grun_error *err)
{
    bench *shared = self->shared;
    int64_t done_ns;
    do {
        GRUN_AUTO(grun_result) results = NULL;
        int64_t start_ns = grun_now_ns();
        GRUN_TRY(
            grun_request_run(shared->cli, shared->request, &shared->cli->calls, &results, err));
        done_ns = grun_now_ns();
        GRUN_TRY(GRUN_PUSH(&self->times, done_ns - start_ns, err));
    } while (done_ns < shared->end_ns && !shared->failed);
    return GRUN_OK;
}

static void *caller_main(void *argument)
{
    caller *self = argument;
    grun_error err;
    if (call_until_end(self, &err) != GRUN_OK)
        give_up(self->shared, &err);
    return NULL;
}

static grun_status append(latencies *all, const latencies *more, grun_error *err)
{
    for (size_t i = 0; i < more->count; i++)
        GRUN_TRY(GRUN_PUSH(all, more->items[i], err));
    return GRUN_OK;
}

static grun_status measure(bench *self, size_t concurrency, latencies *out)
{
    GRUN_AUTO_FREE caller *callers = grun_alloc_zeroed(concurrency, sizeof *callers);
    if (!callers)
        return grun_no_memory(self->err, "the threads");
    grun_error err;
    size_t started = 0;
    for (; started < concurrency; started++) {
        callers[started].shared = self;
        if (grun_thread_start(&callers[started].thread, NULL, caller_main, &callers[started],
                              &err) != GRUN_OK) {
            give_up(self, &err);
            break;
        }
    }
    for (size_t i = 0; i < started; i++)
        pthread_join(callers[i].thread, NULL);
    self->end_ns = grun_now_ns();
    for (size_t i = 0; i < started; i++) {
        if (append(out, &callers[i].times, &err) != GRUN_OK)
            give_up(self, &err);
        grun_free(callers[i].times.items);
    }
    return self->failed ? self->err->status : GRUN_OK;
}

static int ascending(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

/* A percentile is the least time that so many of the runs did not exceed. */
static void add_latencies(json_t *report, latencies *times)
{
    static const struct {
        const char *key;
        size_t per_mille;
    } ranks[] = {
        { "min_us", 0 },   { "p50_us", 500 },  { "p90_us", 900 },
        { "p99_us", 990 }, { "p999_us", 999 }, { "max_us", 1000 },
    };
    if (!times->count)
        return;
    qsort(times->items, times->count, sizeof *times->items, ascending);
    double total_ns = 0;
    for (size_t i = 0; i < times->count; i++)
        total_ns += (double)times->items[i];
    json_object_set_new(report, "mean_us", json_real(total_ns / (double)times->count / 1e3));
    for (size_t i = 0; i < GRUN_COUNT(ranks); i++) {
        size_t rank = GRUN_CEIL_DIV(times->count * ranks[i].per_mille, 1000);
        json_object_set_new(report, ranks[i].key,
                            json_real((double)times->items[rank ? rank - 1 : 0] / 1e3));
    }
}

static void show(json_t *report)
{
    grun_show_feeds(report);
    grun_show_members(report);
}

static grun_status run(grun_cli *cli, grun_error *err)
{
    GRUN_SCOPED(grun_request) request = { 0 };
    GRUN_TRY(grun_request_open(cli, &request, err));
    GRUN_TRY(grun_request_warm_up(cli, &request, err));

    int64_t start_ns = grun_now_ns();
    bench self = { cli, &request, start_ns + cli->options.duration_ms * 1000000, .err = err };
    GRUN_SCOPED_VEC latencies times = { 0 };
    GRUN_TRY(measure(&self, (size_t)cli->options.concurrency, &times));

    double seconds = (double)(self.end_ns - start_ns) / 1e9;
    json_auto_t *report =
        json_pack("{s:o, s:I, s:f, s:I, s:f}", "feeds",
                  grun_json_specs(request.inputs.items, request.inputs.count), "concurrency",
                  (json_int_t)cli->options.concurrency, "seconds", seconds, "runs",
                  (json_int_t)times.count, "runs_per_second", (double)times.count / seconds);
    add_latencies(report, &times);
    return grun_report(cli, report, show, err);
}

const grun_command grun_command_bench = {
    .name = "bench",
    .summary = "measure latency and throughput",
    .operands = "MODEL",
    .about = "Runs MODEL over and over, and prints what a client sees, transfers included. Inputs\n"
             "that are not fed get random values, with 1 for each unknown dimension.",
    .example = "graphrun bench model.pb --shape image=1,224,224,3 --seconds 10 --concurrency 4",
    .kind = GRUN_TIMES_MODEL,
    .options =
        GRUN_OPT_QUERY | GRUN_OPT_SECONDS | GRUN_OPT_CONCURRENCY | GRUN_OPT_WARMUP | GRUN_OPT_SEED,
    .main = run,
};
