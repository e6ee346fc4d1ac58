/* Counting, timing and logging the requests that the front ends answer. Thread-safe. */
#pragma once

#include "server/runtime/tally.h"

/* What a request was addressed to. */
typedef struct grun_endpoint {
    const void *id;       /* the same for all its requests, and for no others */
    const char *protocol; /* a literal */
    const char *name[5];  /* in pieces, up to the first NULL; never a client's text */
} grun_endpoint;

/* Records a request that is answered, with this thread's tally. `failure` is NULL for success. */
void grun_requests_record(const grun_endpoint *endpoint, int64_t arrived_ns,
                          const grun_error *failure);

#define GRUN_BUCKETS 18
#define GRUN_STATUS_CODES (GRUN_UNAUTHENTICATED + 1)
#define GRUN_METHOD_NAME_BYTES 128

/* Each bucket's upper bound. */
extern const int64_t grun_bucket_bounds_ns[GRUN_BUCKETS];

typedef struct grun_histogram {
    _Atomic uint64_t counts[GRUN_BUCKETS + 1]; /* not cumulative; the last has no bound */
    _Atomic uint64_t sum_ns;
} grun_histogram;

typedef enum grun_span {
    GRUN_SPAN_WHOLE,
    GRUN_SPAN_QUEUE,
    GRUN_SPAN_COMPUTE,
    GRUN_SPANS
} grun_span;

/* The requests to one endpoint for one model. */
typedef struct grun_series {
    const struct grun_series *older;
    const void *endpoint;
    const char *protocol;
    char method[GRUN_METHOD_NAME_BYTES];
    char model[GRUN_TALLY_NAME_BYTES];
    _Atomic uint64_t answers[GRUN_STATUS_CODES];
    grun_histogram spans[GRUN_SPANS];
} grun_series;

/* The newest series, or NULL. Each lasts as long as the process. */
const grun_series *grun_requests_series(void);
