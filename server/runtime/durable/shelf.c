/* One list of copies, in order of use. An empty one marks how far a shrinking has come. */
#include "server/runtime/durable/shelf.h"

#include <pthread.h>

static struct {
    pthread_mutex_t lock;
    TAILQ_HEAD(, grun_copy) copies; /* the least recently used first */
    atomic_size_t size_bytes;
} shelf = { PTHREAD_MUTEX_INITIALIZER, TAILQ_HEAD_INITIALIZER(shelf.copies) };

static size_t weight_of(const grun_tensor *value)
{
    return value->buffer ? value->buffer->size_bytes : 0;
}

static bool has_room_for(void *size_bytes)
{
    return shelf.size_bytes + *(size_t *)size_bytes <= grun_memory_limit() / 2;
}

void grun_shelf_put(grun_copy *copy, const grun_tensor *value)
{
    grun_shelf_shrink(NULL, has_room_for, &(size_t){ weight_of(value) });
    pthread_mutex_lock(&shelf.lock);
    *copy = (grun_copy){ grun_tensor_ref(value), grun_paying };
    shelf.size_bytes += weight_of(value);
    TAILQ_INSERT_TAIL(&shelf.copies, copy, by_use);
    pthread_mutex_unlock(&shelf.lock);
}

bool grun_shelf_get(grun_copy *copy, grun_tensor *out)
{
    pthread_mutex_lock(&shelf.lock);
    bool is_there = copy->value.dtype;
    if (is_there) {
        *out = grun_tensor_ref(&copy->value);
        TAILQ_REMOVE(&shelf.copies, copy, by_use);
        TAILQ_INSERT_TAIL(&shelf.copies, copy, by_use);
    }
    pthread_mutex_unlock(&shelf.lock);
    return is_there;
}

/* Needs the lock. The tensor is for the caller to clear without it. */
static grun_tensor take(grun_copy *copy)
{
    if (copy->value.dtype) {
        TAILQ_REMOVE(&shelf.copies, copy, by_use);
        shelf.size_bytes -= weight_of(&copy->value);
    }
    return GRUN_MOVE(copy->value);
}

void grun_shelf_drop(grun_copy *copy)
{
    pthread_mutex_lock(&shelf.lock);
    grun_tensor value = take(copy);
    pthread_mutex_unlock(&shelf.lock);
    grun_tensor_clear(&value);
}

/* Moves `mark` up to the next copy that can go, and takes that; or gives no tensor. A copy that
 * shares its buffer goes too, since the other holder may be a second copy. */
static grun_tensor take_next(grun_copy *mark, const grun_payer *payer)
{
    grun_tensor value = { 0 };
    pthread_mutex_lock(&shelf.lock);
    grun_copy *next = TAILQ_NEXT(mark, by_use);
    while (next && (!next->value.dtype || (payer && next->payer != *payer)))
        next = TAILQ_NEXT(next, by_use);
    if (next) {
        TAILQ_REMOVE(&shelf.copies, mark, by_use);
        TAILQ_INSERT_BEFORE(next, mark, by_use);
        value = take(next);
    }
    pthread_mutex_unlock(&shelf.lock);
    return value;
}

bool grun_shelf_shrink(const grun_payer *payer, bool (*enough)(void *context), void *context)
{
    grun_copy mark = { 0 };
    pthread_mutex_lock(&shelf.lock);
    TAILQ_INSERT_HEAD(&shelf.copies, &mark, by_use);
    pthread_mutex_unlock(&shelf.lock);

    bool shrank = false;
    for (; !enough(context); shrank = true) {
        GRUN_SCOPED(grun_tensor) value = take_next(&mark, payer);
        if (!value.dtype)
            break;
    }
    pthread_mutex_lock(&shelf.lock);
    TAILQ_REMOVE(&shelf.copies, &mark, by_use);
    pthread_mutex_unlock(&shelf.lock);
    return shrank;
}
