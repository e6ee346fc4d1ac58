/* The series are in a hash table that only grows, so recording takes no lock. */
#include "server/api/requests.h"

#include <pthread.h>
#include <stdlib.h>

#include "common/map.h"
#include "server/api/log.h"
#include "server/runtime/counters.h"

/* Past this many series, requests that would need another count as having no model. Those take at
 * most one series for each endpoint, so the table never fills. */
#define MAX_SERIES 4096
#define SLOTS (2 * MAX_SERIES)

#define US INT64_C(1000)
#define MS (1000 * US)

const int64_t grun_bucket_bounds_ns[GRUN_BUCKETS] = {
    25 * US, 50 * US, 100 * US, 250 * US, 500 * US, 1 * MS,    2500 * US, 5 * MS,    10 * MS,
    25 * MS, 50 * MS, 100 * MS, 250 * MS, 500 * MS, 1000 * MS, 2500 * MS, 5000 * MS, 10000 * MS,
};

typedef _Atomic(grun_series *) slot;

static slot slots[SLOTS], newest;
static atomic_size_t series_count;
static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;

const grun_series *grun_requests_series(void)
{
    return newest;
}

/* Returns the series or, if there is none, NULL and the slot that it would have. */
static grun_series *find(const void *endpoint, const char *model, slot **vacant)
{
    for (size_t at = grun_hash(model, strlen(model)) + (uintptr_t)endpoint / sizeof(void *);;
         at++) {
        *vacant = &slots[at % SLOTS];
        grun_series *series = **vacant;
        if (!series || (series->endpoint == endpoint && strcmp(series->model, model) == 0))
            return series;
    }
}

/* Outside the budget, since requests that it refuses must be counted too. */
static grun_series *add(const grun_endpoint *endpoint, const char *model, slot *vacant)
{
    grun_series *series = calloc(1, sizeof *series);
    if (!series)
        return NULL;
    series->older = newest;
    series->endpoint = endpoint->id;
    series->protocol = endpoint->protocol;
    for (size_t i = 0; i < GRUN_COUNT(endpoint->name) && endpoint->name[i]; i++)
        strncat(series->method, endpoint->name[i],
                sizeof series->method - 1 - strlen(series->method));
    memcpy(series->model, model, strlen(model) + 1);
    series_count++;
    *vacant = newest = series;
    return series;
}

static grun_series *find_or_add(const grun_endpoint *endpoint, const char *model)
{
    slot *vacant;
    grun_series *series = find(endpoint->id, model, &vacant);
    if (series)
        return series;
    pthread_mutex_lock(&adding);
    series = find(endpoint->id, model, &vacant);
    if (!series && series_count >= MAX_SERIES)
        series = find(endpoint->id, model = "", &vacant);
    if (!series)
        series = add(endpoint, model, vacant);
    pthread_mutex_unlock(&adding);
    return series;
}

static void observe(grun_histogram *histogram, int64_t span_ns)
{
    size_t bucket = 0;
    while (bucket < GRUN_BUCKETS && span_ns > grun_bucket_bounds_ns[bucket])
        bucket++;
    grun_count(&histogram->counts[bucket]);
    atomic_fetch_add_explicit(&histogram->sum_ns, (uint64_t)span_ns, memory_order_relaxed);
}

void grun_requests_record(const grun_endpoint *endpoint, int64_t arrived_ns,
                          const grun_error *failure)
{
    const grun_tally *tally = &grun_tallied;
    grun_series *series = find_or_add(endpoint, tally->model);
    if (!series)
        return;
    grun_status status = failure ? failure->status : tally->in_band;
    int64_t whole_ns = grun_now_ns() - arrived_ns;
    grun_count(&series->answers[(size_t)status < GRUN_STATUS_CODES ? status : GRUN_UNKNOWN]);
    observe(&series->spans[GRUN_SPAN_WHOLE], whole_ns);
    if (tally->first_run_ns) {
        int64_t before_ns = GRUN_MAX(tally->first_run_ns - arrived_ns, 0);
        observe(&series->spans[GRUN_SPAN_QUEUE], before_ns + tally->queued_ns);
        observe(&series->spans[GRUN_SPAN_COMPUTE], tally->compute_ns);
    }

    /* The other failures are the client's business. */
    bool ours = status == GRUN_INTERNAL || status == GRUN_RESOURCE_EXHAUSTED;
    if (ours || grun_log_wants(GRUN_LOG_DEBUG))
        grun_log_event(ours ? GRUN_LOG_ERROR : GRUN_LOG_DEBUG, ours ? "request_failed" : "request",
                       GRUN_FIELDS({ "protocol", series->protocol }, { "method", series->method },
                                   { "model", tally->model }, { "code", grun_status_text(status) },
                                   { "duration_us", .number = whole_ns / US },
                                   { "compute_us", .number = tally->compute_ns / US }),
                       "%s", failure ? failure->message : "");
}
