/* A thread that is short of memory may hold any lock, and ending a cached thing takes several. So
 * it asks the steward to make room, and waits only as long as the steward makes progress. */
#include "server/runtime/steward.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/budget.h"
#include "common/thread.h"
#include "server/compile/planning/cache.h"
#include "server/runtime/durable/shelf.h"

#define LEAST_MEASURED_BYTES ((size_t)128 << 20)
/* Work is refused this far below the limit. Half of the gap is for messages that are arriving, and
 * half for what happens between two measurements. */
#define MARGIN_SHARE 8
#define MOST_MARGIN_BYTES ((size_t)256 << 20)
/* If nothing is measured, this share is still kept for vital calls. */
#define RESERVE_SHARE 64

#define FASTEST_GROWTH_BYTES_PER_MS ((size_t)8 << 20)
#define SHORTEST_NAP_MS 2
#define LONGEST_NAP_MS 1000
#define PATIENCE_MS 2000
/* Less growth than this is noise, and not worth a walk over the heap. */
#define GROWTH_BYTES ((size_t)1 << 20)

typedef struct plea {
    grun_payer payer;
    size_t size_bytes;
} plea;

struct grun_steward {
    pthread_t thread;
    int statm;             /* or -1, if nothing is measured */
    size_t base_bytes;     /* that the process had at the start */
    size_t relieved_bytes; /* that were resident after the last relief, or any lower since */
    _Atomic int64_t progress_ms;

    pthread_mutex_t lock;
    pthread_cond_t wake, answered;
    plea plea;
    uint64_t pleas, answers;
    bool ending;

    pthread_mutex_t patrol_lock;
    grun_patrol patrol;
    void *patrol_context;
};

static grun_steward the = {
    .statm = -1,
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .wake = PTHREAD_COND_INITIALIZER,
    .answered = PTHREAD_COND_INITIALIZER,
    .patrol_lock = PTHREAD_MUTEX_INITIALIZER,
};

/* ---- Measuring */

bool grun_steward_measures(void)
{
    return the.statm >= 0;
}

static size_t margin_bytes(void)
{
    return GRUN_MIN(grun_memory_limit() / MARGIN_SHARE, MOST_MARGIN_BYTES);
}

/* Brings what is withheld up to date, and returns the resident size, or 0. */
static size_t measure(void)
{
    char text[128] = "";
    if (!grun_steward_measures() || pread(the.statm, text, sizeof text - 1, 0) <= 0)
        return 0;
    size_t resident_bytes = strtoull(text + strcspn(text, " "), NULL, 10) * (size_t)getpagesize();
    /* Blocks that are paged out, or not yet written, are charged without being resident. */
    size_t unseen_bytes = resident_bytes - GRUN_MIN(grun_memory_used(), resident_bytes);
    grun_budget_withhold(GRUN_MAX(unseen_bytes, the.base_bytes) + margin_bytes());
    return resident_bytes;
}

static void before_large_charge(void)
{
    measure();
}

/* ---- Making room */

static size_t return_free_memory(void)
{
    grun_memory_trim();
    if (grun_steward_measures())
        malloc_trim(0);
    the.progress_ms = grun_now_ms();
    return measure();
}

static bool is_met(void *context)
{
    const plea *wanted = context;
    the.progress_ms = grun_now_ms();
    grun_memory_trim();
    return !grun_budget_shortage(wanted->payer, wanted->size_bytes);
}

static bool is_within_quota(void *context)
{
    const plea *wanted = context;
    the.progress_ms = grun_now_ms();
    return grun_budget_shortage(wanted->payer, wanted->size_bytes) != GRUN_OVER_QUOTA;
}

static void relieve(plea wanted)
{
    grun_shelf_shrink(&wanted.payer, is_within_quota, &wanted);
    grun_caches_shrink(&wanted.payer, is_within_quota, &wanted);
    if (grun_budget_shortage(wanted.payer, wanted.size_bytes) != GRUN_OVER_LIMIT)
        return;
    /* What an eviction frees may stay resident, between blocks that are in use. */
    do
        the.relieved_bytes = return_free_memory();
    while (grun_shelf_shrink(NULL, is_met, &wanted) || grun_caches_shrink(NULL, is_met, &wanted));
}

/* Fails if the steward seems to be waiting for a lock, which this thread may hold. */
static bool await_answer(uint64_t number, int64_t since_ms)
{
    while (the.answers < number) {
        int64_t progress_ms = the.progress_ms;
        int64_t until_ms = GRUN_MAX(since_ms, progress_ms) + PATIENCE_MS;
        if (the.ending || grun_now_ms() >= until_ms)
            return false;
        grun_cond_wait_until(&the.answered, &the.lock, grun_at_ms(until_ms + SHORTEST_NAP_MS));
    }
    return true;
}

static bool make_room(grun_payer payer, size_t size_bytes)
{
    if (pthread_equal(pthread_self(), the.thread))
        return false;
    int64_t since_ms = grun_now_ms();
    bool heard = true;
    pthread_mutex_lock(&the.lock);
    while (heard && the.answers < the.pleas)
        heard = await_answer(the.pleas, since_ms);
    if (heard && grun_budget_shortage(payer, size_bytes)) {
        the.plea = (plea){ payer, size_bytes };
        pthread_cond_signal(&the.wake);
        await_answer(++the.pleas, since_ms);
    }
    pthread_mutex_unlock(&the.lock);
    return !grun_budget_shortage(payer, size_bytes);
}

/* ---- The thread */

/* Returns how long it is safe not to look again. */
static int64_t make_round(void)
{
    size_t limit_bytes = grun_memory_limit(), resident_bytes = measure();
    size_t brim_bytes = limit_bytes - margin_bytes() / 2;
    bool overflowing = false;
    the.relieved_bytes = GRUN_MIN(the.relieved_bytes, resident_bytes);
    if (resident_bytes > limit_bytes - margin_bytes() &&
        resident_bytes > the.relieved_bytes + GROWTH_BYTES) {
        relieve((plea){ GRUN_PAYER_HOUSE, margin_bytes() / 4 });
        the.relieved_bytes = resident_bytes = measure();
        overflowing = resident_bytes > brim_bytes;
    }
    pthread_mutex_lock(&the.patrol_lock);
    if (the.patrol)
        the.patrol(the.patrol_context, overflowing);
    pthread_mutex_unlock(&the.patrol_lock);

    if (!grun_steward_measures())
        return LONGEST_NAP_MS;
    size_t room_bytes = brim_bytes - GRUN_MIN(resident_bytes, brim_bytes);
    size_t nap_ms = GRUN_MAX(room_bytes / FASTEST_GROWTH_BYTES_PER_MS, SHORTEST_NAP_MS);
    return (int64_t)GRUN_MIN(nap_ms, LONGEST_NAP_MS);
}

static void *steward_main(void *unused)
{
    grun_pay_as(GRUN_PAYER_VITAL);
    pthread_mutex_lock(&the.lock);
    while (!the.ending) {
        plea wanted = the.plea;
        uint64_t number = the.pleas;
        bool asked = the.answers < number;
        pthread_mutex_unlock(&the.lock);
        /* In this order, since relief would hide the growth that a round looks for. */
        int64_t nap_ms = make_round();
        if (asked)
            relieve(wanted);
        pthread_mutex_lock(&the.lock);
        the.answers = number;
        pthread_cond_broadcast(&the.answered);
        if (the.pleas == number && !the.ending)
            grun_cond_wait_until(&the.wake, &the.lock,
                                 grun_at_ns(grun_now_ns() + nap_ms * 1000000));
    }
    pthread_mutex_unlock(&the.lock);
    return unused;
}

static bool is_measurable(void)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    return false;
#else
    return grun_memory_limit() >= LEAST_MEASURED_BYTES;
#endif
}

grun_status grun_steward_new(grun_steward **out, grun_error *err)
{
    static const grun_budget_hooks hooks = { before_large_charge, make_room };
    grun_budget_withhold(grun_memory_limit() / RESERVE_SHARE);
    the.statm = is_measurable() ? open("/proc/self/statm", O_RDONLY | O_CLOEXEC) : -1;
    the.base_bytes = measure();
    the.ending = false;
    GRUN_TRY(grun_thread_start(&the.thread, "grun-steward", steward_main, NULL, err));
    grun_budget_set_hooks(&hooks);
    *out = &the;
    return GRUN_OK;
}

void grun_steward_free(grun_steward *steward)
{
    if (!steward)
        return;
    grun_budget_set_hooks(NULL);
    pthread_mutex_lock(&steward->lock);
    steward->ending = true;
    pthread_cond_signal(&steward->wake);
    pthread_mutex_unlock(&steward->lock);
    pthread_join(steward->thread, NULL);
    if (steward->statm >= 0)
        close(steward->statm);
    steward->statm = -1;
}

void grun_steward_set_patrol(grun_patrol patrol, void *context)
{
    pthread_mutex_lock(&the.patrol_lock);
    the.patrol = patrol;
    the.patrol_context = context;
    pthread_mutex_unlock(&the.patrol_lock);
}
