/* A thread that looks at the sockets of running requests now and then, so that a short request
 * costs no system call. It sleeps when there are none. */
#include "server/api/http/watch.h"

#include <poll.h>

#include "common/memory.h"
#include "common/thread.h"

#define SWEEP_NS 250000000

struct grun_watch {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    LIST_HEAD(, grun_watched) requests;
    bool asleep, ended;
};

/* A client that has only finished sending looks like one that has left, so a request is spared by
 * the first sweep that sees it. */
static void sweep(grun_watch *watch)
{
    for (grun_watched *each = LIST_FIRST(&watch->requests); each; each = LIST_NEXT(each, link)) {
        if (each->seen && poll(&(struct pollfd){ each->socket, POLLRDHUP }, 1, 0) > 0)
            each->stop->cancelled = true;
        each->seen = true;
    }
}

static void *keep_watch(void *context)
{
    grun_watch *watch = context;
    pthread_mutex_lock(&watch->lock);
    while (!watch->ended) {
        if (watch->asleep) {
            pthread_cond_wait(&watch->wake, &watch->lock);
            continue;
        }
        grun_cond_wait_until(&watch->wake, &watch->lock, grun_at_ns(grun_now_ns() + SWEEP_NS));
        sweep(watch);
        watch->asleep = LIST_EMPTY(&watch->requests);
    }
    pthread_mutex_unlock(&watch->lock);
    return NULL;
}

grun_status grun_watch_new(grun_watch **out, grun_error *err)
{
    GRUN_AUTO_FREE grun_watch *watch = grun_alloc(1, sizeof *watch);
    if (!watch)
        return grun_no_memory(err, "the HTTP server");
    *watch = (grun_watch){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .wake = PTHREAD_COND_INITIALIZER,
        .asleep = true,
    };
    GRUN_TRY(grun_thread_start(&watch->thread, "grun-http-watch", keep_watch, watch, err));
    *out = GRUN_MOVE(watch);
    return GRUN_OK;
}

void grun_watch_free(grun_watch *watch)
{
    if (!watch)
        return;
    pthread_mutex_lock(&watch->lock);
    watch->ended = true;
    pthread_cond_signal(&watch->wake);
    pthread_mutex_unlock(&watch->lock);
    pthread_join(watch->thread, NULL);
    grun_free(watch);
}

void grun_watch_add(grun_watch *watch, grun_watched *request)
{
    pthread_mutex_lock(&watch->lock);
    LIST_INSERT_HEAD(&watch->requests, request, link);
    if (GRUN_MOVE(watch->asleep))
        pthread_cond_signal(&watch->wake);
    pthread_mutex_unlock(&watch->lock);
}

void grun_watch_remove(grun_watch *watch, grun_watched *request)
{
    pthread_mutex_lock(&watch->lock);
    LIST_REMOVE(request, link);
    pthread_mutex_unlock(&watch->lock);
}
