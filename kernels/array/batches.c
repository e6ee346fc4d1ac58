/* Checking indices on the pool. The earliest batch that fails is run again, for its error. */
#include "kernels/array/batches.h"

#include "kernels/pool.h"

typedef struct job {
    grun_batch_task *task;
    const void *context;
    atomic_size_t failed_at; /* the start of the earliest batch that has failed */
} job;

static void run_batches(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    job *work = context;
    grun_error ignored;
    for (size_t known; begin < end && begin < (known = work->failed_at);
         begin += GRUN_INDEX_BATCH) {
        if (work->task(work->context, begin, GRUN_MIN(end - begin, GRUN_INDEX_BATCH), &ignored) ==
            GRUN_OK)
            continue;
        while (begin < known && !atomic_compare_exchange_weak(&work->failed_at, &known, begin)) {
        }
    }
}

grun_status grun_for_batches(const grun_stop *stop, size_t count, size_t grain,
                             grun_batch_task *task, const void *context, grun_error *err)
{
    job work = { task, context, SIZE_MAX };
    grun_parallel_for(stop, count, grain, run_batches, &work);
    size_t first = work.failed_at;
    if (first < count)
        return task(context, first, GRUN_MIN(count - first, GRUN_INDEX_BATCH), err);
    return count > grain ? grun_stop_check(stop, err) : GRUN_OK;
}
