/* What one principal may hold at once. Thread-safe. */
#pragma once

#include "common/budget.h"
#include "server/runtime/runtime.h"

/* A zero stands for the default, which depends on whether there are several principals. */
typedef struct grun_quotas {
    size_t memory_bytes;
    int sessions, calls;
} grun_quotas;

/* Call it once the memory limit is set, and before any other thread asks. */
void grun_quotas_set(const grun_quotas *quotas);

/* Whether there are others for a principal to leave room for. */
bool grun_quotas_are_shared(void);

/* Who pays for the memory that the principal's calls allocate. */
grun_payer grun_quota_payer(grun_principal principal);

typedef enum grun_quota {
    GRUN_NO_QUOTA,
    GRUN_QUOTA_SESSIONS,
    GRUN_QUOTA_CALLS,
    GRUN_QUOTA_KINDS
} grun_quota;

/* Counts one more, or fails with GRUN_RESOURCE_EXHAUSTED. */
GRUN_MUST_CHECK grun_status grun_quota_take(grun_principal principal, grun_quota quota,
                                            grun_error *err);
void grun_quota_give_back(grun_principal principal, grun_quota quota);
