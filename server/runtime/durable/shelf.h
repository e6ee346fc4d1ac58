/* The process's copies in memory of tensors that can be read again. They take at most half of the
 * memory limit, and give way to other work; the least recently used go first.
 *
 * Thread-safe. Nothing is allocated or freed under its lock. */
#pragma once

#include <sys/queue.h>

#include "common/budget.h"
#include "common/tensor.h"

/* Where a copy may be. All zeros has none. */
typedef struct grun_copy {
    grun_tensor value;
    grun_payer payer;
    TAILQ_ENTRY(grun_copy) by_use;
} grun_copy;

/* Keeps a reference to `value`, for which this thread's payer is paying, in an empty `copy`. */
void grun_shelf_put(grun_copy *copy, const grun_tensor *value);

/* Gives a new reference, if the copy is still there. */
bool grun_shelf_get(grun_copy *copy, grun_tensor *out);

/* Leaves `copy` empty, and so safe to free. */
void grun_shelf_drop(grun_copy *copy);

/* As grun_caches_shrink(), but from any thread. */
bool grun_shelf_shrink(const grun_payer *payer, bool (*enough)(void *context), void *context);
