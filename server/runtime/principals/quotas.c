/* The defaults are chosen at each use, since a principal may be enrolled at any time. */
#include "server/runtime/principals/quotas.h"

#include <assert.h>
#include <limits.h>

#include "server/runtime/principals/access.h"

/* Less than the half that handles may take in all, so that one principal cannot take that either.
 */
#define MEMORY_SHARE 3

static_assert(GRUN_PAYER_FIRST + GRUN_MAX_PRINCIPALS <= GRUN_MAX_PAYERS, "each has an account");

static const struct {
    const char *noun;
    int alone, shared;
} kinds[GRUN_QUOTA_KINDS] = {
    [GRUN_QUOTA_SESSIONS] = { "sessions", INT_MAX, 4096 },
    [GRUN_QUOTA_CALLS] = { "calls in flight", 16384, 1024 },
};

static grun_quotas given;
static atomic_int counts[GRUN_MAX_PRINCIPALS][GRUN_QUOTA_KINDS];

void grun_quotas_set(const grun_quotas *quotas)
{
    given = *quotas;
    grun_budget_set_quota(given.memory_bytes ? given.memory_bytes
                                             : grun_memory_limit() / MEMORY_SHARE);
}

bool grun_quotas_are_shared(void)
{
    return grun_principal_count() - (GRUN_STRANGER + 1) > 1;
}

grun_payer grun_quota_payer(grun_principal principal)
{
    return given.memory_bytes || grun_quotas_are_shared() ? GRUN_PAYER_FIRST + principal
                                                          : GRUN_PAYER_HOUSE;
}

grun_status grun_quota_take(grun_principal principal, grun_quota quota, grun_error *err)
{
    if (quota == GRUN_NO_QUOTA)
        return GRUN_OK;
    int most = quota == GRUN_QUOTA_SESSIONS ? given.sessions : given.calls;
    if (!most)
        most = grun_quotas_are_shared() ? kinds[quota].shared : kinds[quota].alone;
    if (counts[principal][quota]++ < most)
        return GRUN_OK;
    counts[principal][quota]--;
    return grun_fail(err, GRUN_RESOURCE_EXHAUSTED, "%s has reached its quota of %d %s",
                     grun_principal_name(principal), most, kinds[quota].noun);
}

void grun_quota_give_back(grun_principal principal, grun_quota quota)
{
    if (quota != GRUN_NO_QUOTA)
        counts[principal][quota]--;
}
