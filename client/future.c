/* Runs in the background: each is a blocking run on a thread of its own. */
#include "client/client.h"
#include "common/thread.h"

struct grun_future {
    grun_session *session;
    const grun_feed *feeds;
    size_t feed_count;
    const grun_fetch *fetch;
    grun_call_options options; /* the caller's */
    void (*on_done)(void *context);

    pthread_t thread;
    atomic_bool cancelled;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool done;

    grun_status status;
    grun_result *result;
    grun_error error;
};

static bool should_cancel(void *context)
{
    const grun_future *future = context;
    const grun_call_options *options = &future->options;
    return future->cancelled ||
           (options->should_cancel && options->should_cancel(options->context));
}

static void on_progress(void *context, size_t done_bytes, size_t total_bytes)
{
    const grun_call_options *options = &((const grun_future *)context)->options;
    if (options->on_progress)
        options->on_progress(options->context, done_bytes, total_bytes);
}

static void *run(void *context)
{
    grun_future *future = context;
    grun_call_options options = future->options;
    options.should_cancel = should_cancel;
    options.on_progress = on_progress;
    options.context = future;
    future->status = grun_session_run(future->session, future->feeds, future->feed_count,
                                      future->fetch, &options, &future->result, &future->error);
    pthread_mutex_lock(&future->lock);
    future->done = true;
    pthread_cond_broadcast(&future->changed);
    pthread_mutex_unlock(&future->lock);
    if (future->on_done)
        future->on_done(future->options.context);
    return NULL;
}

grun_status grun_session_start(grun_session *session, const grun_feed *feeds, size_t feed_count,
                               const grun_fetch *fetch, const grun_call_options *options,
                               void (*on_done)(void *context), grun_future **out, grun_error *err)
{
    GRUN_AUTO_FREE grun_future *future = grun_alloc(1, sizeof *future);
    if (!future)
        return grun_no_memory(err, "a future");
    *future = (grun_future){
        .session = session,
        .feeds = feeds,
        .feed_count = feed_count,
        .fetch = fetch,
        .options = options ? *options : (grun_call_options){ 0 },
        .on_done = on_done,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    GRUN_TRY(grun_thread_start(&future->thread, NULL, run, future, err));
    *out = GRUN_MOVE(future);
    return GRUN_OK;
}

bool grun_future_wait(grun_future *future, int64_t timeout_ms)
{
    int64_t end_ms = grun_now_ns() / 1000000 + GRUN_MIN(GRUN_MAX(timeout_ms, 0), INT64_MAX / 2);
    pthread_mutex_lock(&future->lock);
    while (!future->done &&
           grun_cond_wait_until(&future->changed, &future->lock, grun_at_ms(end_ms)))
        continue;
    bool done = future->done;
    pthread_mutex_unlock(&future->lock);
    return done;
}

void grun_future_cancel(grun_future *future)
{
    future->cancelled = true;
}

grun_status grun_future_finish(grun_future *future, grun_result **out, grun_error *err)
{
    GRUN_AUTO_FREE grun_future *finished = future;
    if (grun_is_forked())
        return grun_refuse_fork(err);
    pthread_join(finished->thread, NULL);
    if (finished->status == GRUN_OK)
        *out = finished->result;
    else
        *err = finished->error;
    return finished->status;
}
