/* Admitting a call of any protocol against the budget and its principal's quotas. Thread-safe. */
#pragma once

#include "server/runtime/principals/quotas.h"

/* How a method or a route is treated. */
typedef enum grun_manner {
    GRUN_ORDINARY,
    GRUN_VITAL,    /* it frees memory or reports on the daemon, so it works when all is full */
    GRUN_MAY_IDLE, /* a stream that may go any time without a request */
} grun_manner;

/* A larger request is ordinary work, whatever it is for. */
#define GRUN_MAX_VITAL_BYTES ((size_t)256 << 10)

/* All zeros holds nothing. */
typedef struct grun_admission {
    grun_principal principal;
    grun_payer payer; /* for what the call allocates */
    grun_quota quota;
} grun_admission;

GRUN_MUST_CHECK grun_status grun_admission_init(grun_admission *admission, grun_principal principal,
                                                grun_manner manner, grun_error *err);

/* Tells the size of the request, or of as much of it as has come. */
static inline void grun_admission_weigh(grun_admission *admission, size_t request_bytes)
{
    if (request_bytes > GRUN_MAX_VITAL_BYTES)
        admission->payer = grun_quota_payer(admission->principal);
}

void grun_admission_clear(grun_admission *admission);
