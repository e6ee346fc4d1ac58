/* The one thread pool. Its workers spin briefly between jobs, and sleep when there are none. */
#pragma once

#include "common/stop.h"

#define GRUN_MAX_THREADS 256

/* Sets how many threads share a job, the caller among them; until then it is 1. Call it once,
 * before any op is prepared. The workers last as long as the process. */
GRUN_MUST_CHECK grun_status grun_pool_start(int threads, grun_error *err);
int grun_pool_threads(void);

/* A thread calls these round a stretch in which it keeps a core busy. For each such thread beyond
 * the first, one worker is left asleep. */
void grun_pool_enter(void);
void grun_pool_leave(void);

/* While set, the pool is just the calling thread, for that thread: it does its jobs alone, and
 * grun_pool_threads() is 1. An op that was prepared so must run so. Returns the old setting. */
bool grun_pool_keep_out(bool alone);

/* Does items [begin, end). `thread` is below grun_pool_threads() and unique within the job, so it
 * can index scratch space. */
typedef void (*grun_task)(void *context, size_t begin, size_t end, int thread);

/* Calls `task` on pieces of `grain` items (the last may be shorter) until [0, count) is done, on
 * the calling thread and on whichever workers are free. A piece should take from a few microseconds
 * to a few milliseconds. Thread k starts on the k-th share of the range, so that consecutive jobs
 * find their data in its cache, and then helps the others.
 *
 * Returns early, with pieces left undone, once `stop` fires; it may be NULL. Thread-safe. */
void grun_parallel_for(const grun_stop *stop, size_t count, size_t grain, grun_task task,
                       void *context);

/* The same, or with each share done from its last piece to its first. A loop over a little more
 * than a cache holds finds most of that still there if it goes back the way it came, and otherwise
 * none. */
void grun_parallel_either_way(bool backward, const grun_stop *stop, size_t count, size_t grain,
                              grun_task task, void *context);

/* A grain for items that each take about so many vector operations. */
static inline size_t grun_grain(size_t operations)
{
    const size_t least_piece = 16384; /* a few microseconds */
    return operations >= least_piece ? 1 : least_piece / GRUN_MAX(operations, 1);
}

typedef struct grun_portion {
    size_t first, count;
} grun_portion;

/* The `i`th of `parts` nearly equal portions of [0, total). The longer ones are spread out, so that
 * threads which take several in a row get nearly equal shares too. */
static inline grun_portion grun_portion_of(size_t total, size_t parts, size_t i)
{
    size_t share = total / parts, longer = total % parts;
    size_t before = GRUN_CEIL_DIV(longer * i, parts),
           through = GRUN_CEIL_DIV(longer * (i + 1), parts);
    return (grun_portion){ i * share + before, share + through - before };
}

/* The same, with the cuts only at multiples of `unit`. */
static inline grun_portion grun_portion_in_units(size_t total, size_t unit, size_t parts, size_t i)
{
    grun_portion units = grun_portion_of(GRUN_CEIL_DIV(total, unit), parts, i);
    size_t first = units.first * unit;
    return (grun_portion){ first, GRUN_MIN(units.count * unit, total - first) };
}
