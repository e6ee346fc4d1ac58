/* One thread reads the catalogs again when they are due, and updates each model in turn. */
#include "server/api/models/watcher.h"

#include <libgen.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/budget.h"
#include "common/map.h"
#include "common/thread.h"
#include "server/api/log.h"
#include "server/api/models/disk.h"

#define NEVER INT64_MAX
#define LOCK_WAIT_MS 50 /* between looks at whether a waiting caller has left */
#define SETTLE_MS 1000  /* the longest wait for a second look at files that have changed */

/* Of two models with one name, that from the earlier source is served. */
enum {
    FLAGS,
    CONFIG,
    REPOSITORY,
    SOURCES
};

struct grun_watcher {
    grun_runtime *runtime;
    const grun_watcher_options *options;
    char reload_root[PATH_MAX]; /* "" if callers may not send configs */

    pthread_mutex_t lock; /* held for a whole pass */
    grun_catalog catalogs[SOURCES];
    uint64_t config_stamp;
    bool repository_failed;
    grun_map lineages; /* by name */
    bool unsettled;

    pthread_t thread;
    bool started;
    sem_t wake;
    grun_stop stop;
};

static int64_t now_ms(void)
{
    return grun_now_ns() / 1000000;
}

static grun_status read_flags(const grun_watcher_options *options, grun_catalog *catalog,
                              grun_error *err)
{
    for (size_t i = 0; i < options->model_count; i++) {
        const grun_model_flag *flag = &options->models[i];
        grun_layout layout =
            grun_holds_versions(flag->path) ? GRUN_LAYOUT_VERSIONS : GRUN_LAYOUT_SINGLE;
        grun_listing listing = { flag->name, flag->path, layout, .required = true,
                                 .latest_count = 1 };
        GRUN_TRY(GRUN_PUSH(&catalog->listings, listing, err));
    }
    return GRUN_OK;
}

static grun_status read_base_path(const grun_watcher_options *options, grun_catalog *catalog,
                                  grun_error *err)
{
    grun_listing listing = { options->model_name, options->base_path, GRUN_LAYOUT_VERSIONS,
                             .latest_count = 1 };
    return GRUN_PUSH(&catalog->listings, listing, err);
}

static void exchange(grun_catalog *a, grun_catalog *b)
{
    grun_catalog old = *a;
    *a = *b;
    *b = old;
}

/* A failure leaves the catalog as it was. */
static grun_status read_source(grun_watcher *watcher, int source, grun_error *err)
{
    const grun_watcher_options *options = watcher->options;
    GRUN_SCOPED(grun_catalog) fresh = { 0 };
    if (source == FLAGS)
        GRUN_TRY(read_flags(options, &fresh, err));
    if (source == CONFIG && options->config_file) {
        watcher->config_stamp = grun_stamp_of(options->config_file);
        GRUN_TRY(grun_catalog_read_config(&fresh, options->config_file, err));
    } else if (source == CONFIG && options->base_path) {
        GRUN_TRY(read_base_path(options, &fresh, err));
    }
    if (source == REPOSITORY && options->repository)
        GRUN_TRY(grun_catalog_read_repository(&fresh, options->repository, err));
    exchange(&watcher->catalogs[source], &fresh);
    return GRUN_OK;
}

static grun_status index_listings(const grun_watcher *watcher, bool starting, grun_map *listed,
                                  grun_error *err)
{
    for (const grun_catalog *c = watcher->catalogs; c < watcher->catalogs + SOURCES; c++)
        for (size_t i = 0; i < c->listings.count; i++) {
            const char *name = c->listings.items[i].name;
            if (!grun_map_get(listed, name, strlen(name)))
                GRUN_TRY(grun_map_put(listed, name, strlen(name), &c->listings.items[i], err));
            else if (starting)
                return grun_invalid(err, "two models are named \"%s\"", name);
        }
    return GRUN_OK;
}

static void drop_unlisted(grun_watcher *watcher, const grun_map *listed, grun_pass *pass)
{
    for (size_t i = 0; i < watcher->lineages.capacity;) {
        grun_map_slot slot = watcher->lineages.slots[i];
        if (!slot.value || grun_map_get(listed, slot.key, slot.key_bytes)) {
            i++;
            continue;
        }
        grun_log_event(GRUN_LOG_INFO, "model_unloaded",
                       GRUN_FIELDS({ "model", grun_lineage_name(slot.value) }), "unloaded");
        grun_lineage_free(grun_map_remove(&watcher->lineages, slot.key, slot.key_bytes));
        pass->unloaded = true;
    }
}

static grun_status find_or_add(grun_watcher *watcher, const char *name, grun_lineage **out,
                               grun_error *err)
{
    if ((*out = grun_map_get(&watcher->lineages, name, strlen(name))))
        return GRUN_OK;
    GRUN_AUTO(grun_lineage) lineage = NULL;
    GRUN_TRY(grun_lineage_new(watcher->runtime, name, &lineage, err));
    GRUN_TRY(
        grun_map_put(&watcher->lineages, grun_lineage_name(lineage), strlen(name), lineage, err));
    *out = GRUN_MOVE(lineage);
    return GRUN_OK;
}

static grun_status update_model(grun_watcher *watcher, const grun_listing *listing, grun_pass *pass,
                                grun_error *err)
{
    grun_lineage *lineage;
    GRUN_TRY(find_or_add(watcher, listing->name, &lineage, err));
    if (!grun_lineage_update(lineage, listing, pass) && listing->required)
        return grun_fail(err, GRUN_FAILED_PRECONDITION, "model \"%s\" cannot be served",
                         listing->name);
    return grun_stop_check(pass->stop, err);
}

static grun_pass pass_of(const grun_watcher *watcher, const grun_stop *stop, bool eager)
{
    return (grun_pass){ stop, watcher->options->warm_up, watcher->options->warm_up_rounds, eager,
                        .batching = &watcher->options->batching };
}

/* The runtime does this when it is idle, which a busy daemon never is. */
static void return_memory(void)
{
    grun_memory_trim();
    malloc_trim(0);
}

static grun_status update_all(grun_watcher *watcher, bool starting, bool eager, grun_error *err)
{
    grun_pass pass = pass_of(watcher, &watcher->stop, eager);
    GRUN_SCOPED(grun_map) listed = { 0 };
    GRUN_TRY(index_listings(watcher, starting, &listed, err));
    drop_unlisted(watcher, &listed, &pass);
    for (const grun_catalog *c = watcher->catalogs; c < watcher->catalogs + SOURCES; c++)
        for (size_t i = 0; i < c->listings.count; i++) {
            const grun_listing *listing = &c->listings.items[i];
            if (grun_map_get(&listed, listing->name, strlen(listing->name)) == listing)
                GRUN_TRY(update_model(watcher, listing, &pass, err));
        }
    watcher->unsettled = pass.unsettled;
    if (pass.unloaded)
        return_memory();
    return GRUN_OK;
}

/* ---- A config that a caller sends */

static void free_draft(void *draft)
{
    grun_lineage_free(draft);
}

/* The versions that are being served carry over only if they came from the same folder. */
static grun_status draft_model(grun_watcher *watcher, const grun_map *listed,
                               const grun_listing *listing, grun_pass *pass, grun_lineage **out,
                               grun_error *err)
{
    size_t length = strlen(listing->name);
    const grun_listing *old = grun_map_get(listed, listing->name, length);
    if (old && (old->required || old->layout == GRUN_LAYOUT_TRITON))
        return grun_invalid(err, "model \"%.100s\" is served by --model or --model-repository",
                            listing->name);
    char path[PATH_MAX];
    bool stays = old && realpath(old->path, path) && strcmp(path, listing->path) == 0;
    const grun_lineage *current =
        stays ? grun_map_get(&watcher->lineages, listing->name, length) : NULL;
    return grun_lineage_draft(watcher->runtime, current, listing, pass, out, err);
}

/* By default, the folder that holds what a config would replace, unless that is the whole disk. */
static grun_status find_reload_root(const grun_watcher_options *options, char *root,
                                    grun_error *err)
{
    if (options->reload_root && !realpath(options->reload_root, root))
        return grun_fail(err, GRUN_FAILED_PRECONDITION, "--config-reload-root: %s: %m",
                         options->reload_root);
    if (options->reload_root)
        return GRUN_OK;
    const char *replaced = options->config_file ? options->config_file : options->base_path;
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", replaced ? replaced : "/");
    if (!realpath(dirname(copy), root) || strcmp(root, "/") == 0)
        root[0] = '\0';
    return GRUN_OK;
}

static grun_status reconfigure(grun_watcher *watcher, grun_catalog *fresh, const grun_stop *stop,
                               grun_error *err)
{
    GRUN_SCOPED(grun_arena) arena = { 0 };
    GRUN_SCOPED(grun_map) before = { 0 };
    GRUN_SCOPED(grun_map) after = { 0 };
    size_t count = fresh->listings.count;
    struct {
        grun_lineage *draft, *lineage;
    } *changes = grun_arena_alloc(&arena, count, sizeof *changes);
    grun_served_model *rows = GRUN_ARENA_NEW(&arena, grun_served_model, count);
    if (!changes || !rows)
        return grun_no_memory(err, "the models");
    grun_pass pass = pass_of(watcher, stop, true);
    GRUN_TRY(index_listings(watcher, false, &before, err));
    for (size_t i = 0; i < count; i++) {
        GRUN_TRY(draft_model(watcher, &before, &fresh->listings.items[i], &pass, &changes[i].draft,
                             err));
        GRUN_TRY(grun_arena_defer(&arena, free_draft, changes[i].draft, err));
        GRUN_TRY(grun_lineage_describe(changes[i].draft, &arena, &rows[i], err));
    }
    for (size_t i = 0; i < count; i++)
        GRUN_TRY(find_or_add(watcher, fresh->listings.items[i].name, &changes[i].lineage, err));

    exchange(&watcher->catalogs[CONFIG], fresh);
    if (index_listings(watcher, false, &after, err) ||
        grun_served_publish(watcher->runtime, rows, count, err)) {
        exchange(&watcher->catalogs[CONFIG], fresh);
        return err->status;
    }
    for (size_t i = 0; i < count; i++)
        grun_lineage_adopt(changes[i].lineage, changes[i].draft);
    drop_unlisted(watcher, &after, &pass);
    return GRUN_OK;
}

grun_status grun_watcher_reconfigure(grun_watcher *watcher, grun_catalog *fresh,
                                     const grun_stop *stop, grun_error *err)
{
    if (!watcher->reload_root[0])
        return grun_fail(err, GRUN_PERMISSION_DENIED,
                         "callers may not replace the config; start graphrund with "
                         "--config-reload-root DIR to let them serve the models in DIR");
    GRUN_TRY(grun_catalog_confine(fresh, watcher->reload_root, err));
    do
        GRUN_TRY(grun_stop_check(stop, err));
    while (!grun_mutex_lock_until(&watcher->lock, grun_at_ms(now_ms() + LOCK_WAIT_MS)));
    grun_payer caller = grun_pay_as(GRUN_PAYER_HOUSE); /* served models are everybody's */
    grun_status status = reconfigure(watcher, fresh, stop, err);
    grun_pay_as(caller);
    pthread_mutex_unlock(&watcher->lock);
    return_memory();
    if (status == GRUN_OK)
        grun_log_event(GRUN_LOG_INFO, "config_replaced", NULL,
                       "a caller replaced the configuration");
    else
        grun_log_event(GRUN_LOG_ERROR, "config_failed", NULL,
                       "a caller's configuration: %s; the previous one stays", err->message);
    return status;
}

/* ---- Polling */

/* Returns whether there is a new catalog. */
static bool poll_config(grun_watcher *watcher)
{
    if (grun_stamp_of(watcher->options->config_file) == watcher->config_stamp)
        return false;
    grun_error err;
    if (read_source(watcher, CONFIG, &err) == GRUN_OK)
        return true;
    grun_log_event(GRUN_LOG_ERROR, "config_failed", NULL, "%s; the previous configuration stays",
                   err.message);
    return false;
}

static void poll_models(grun_watcher *watcher, bool eager)
{
    grun_error err;
    bool failed = read_source(watcher, REPOSITORY, &err) != GRUN_OK;
    if (failed && !watcher->repository_failed)
        grun_log_event(GRUN_LOG_ERROR, "config_failed", NULL, "%s; its models stay", err.message);
    watcher->repository_failed = failed;
    if (update_all(watcher, false, eager, &err) != GRUN_OK && err.status != GRUN_CANCELLED)
        grun_log_event(GRUN_LOG_ERROR, "config_failed", NULL, "updating the models: %s",
                       err.message);
}

static int64_t next_config_poll_ms(const grun_watcher *watcher)
{
    const grun_watcher_options *options = watcher->options;
    return options->config_file && options->config_poll_ms ? now_ms() + options->config_poll_ms
                                                           : NEVER;
}

static int64_t next_poll_ms(const grun_watcher *watcher)
{
    int64_t period_ms = watcher->options->poll_ms;
    if (watcher->unsettled && (!period_ms || period_ms > SETTLE_MS))
        period_ms = SETTLE_MS;
    return period_ms ? now_ms() + period_ms : NEVER;
}

/* Returns false once the watcher is to stop. */
static bool sleep_until(grun_watcher *watcher, int64_t when_ms)
{
    grun_sem_wait_until(&watcher->wake, grun_at_ms(when_ms));
    return !watcher->stop.cancelled;
}

static void *watcher_main(void *argument)
{
    grun_watcher *watcher = argument;
    int64_t poll_at_ms = next_poll_ms(watcher), config_at_ms = next_config_poll_ms(watcher);
    while (sleep_until(watcher, GRUN_MIN(poll_at_ms, config_at_ms))) {
        pthread_mutex_lock(&watcher->lock);
        bool reconfigured = false;
        if (now_ms() >= config_at_ms) {
            reconfigured = poll_config(watcher);
            config_at_ms = next_config_poll_ms(watcher);
        }
        if (reconfigured || now_ms() >= poll_at_ms) {
            poll_models(watcher, reconfigured);
            poll_at_ms = next_poll_ms(watcher);
        }
        pthread_mutex_unlock(&watcher->lock);
    }
    return NULL;
}

static bool has_work(const grun_watcher *watcher)
{
    for (size_t i = 0; i < watcher->catalogs[FLAGS].listings.count; i++)
        if (watcher->catalogs[FLAGS].listings.items[i].layout != GRUN_LAYOUT_SINGLE)
            return true;
    const grun_watcher_options *options = watcher->options;
    return options->base_path || options->config_file || options->repository ||
           options->reload_root;
}

grun_status grun_watcher_new(grun_runtime *runtime, const grun_watcher_options *options,
                             grun_watcher **out, grun_error *err)
{
    GRUN_AUTO(grun_watcher) watcher = grun_alloc(1, sizeof *watcher);
    if (!watcher)
        return grun_no_memory(err, "the watcher");
    *watcher = (grun_watcher){ runtime, options, .lock = PTHREAD_MUTEX_INITIALIZER };
    sem_init(&watcher->wake, 0, 0);
    GRUN_TRY(find_reload_root(options, watcher->reload_root, err));
    for (int source = 0; source < SOURCES; source++)
        GRUN_TRY(read_source(watcher, source, err));
    GRUN_TRY(update_all(watcher, true, true, err));
    if (has_work(watcher)) {
        GRUN_TRY(grun_thread_start(&watcher->thread, "grun-watcher", watcher_main, watcher, err));
        watcher->started = true;
    }
    *out = GRUN_MOVE(watcher);
    return GRUN_OK;
}

void grun_watcher_free(grun_watcher *watcher)
{
    if (!watcher)
        return;
    watcher->stop.cancelled = true;
    sem_post(&watcher->wake);
    if (watcher->started)
        pthread_join(watcher->thread, NULL);
    for (size_t i = 0; i < watcher->lineages.capacity; i++)
        if (watcher->lineages.slots[i].value)
            grun_lineage_free(watcher->lineages.slots[i].value);
    grun_map_clear(&watcher->lineages);
    for (int source = 0; source < SOURCES; source++)
        grun_catalog_clear(&watcher->catalogs[source]);
    sem_destroy(&watcher->wake);
    grun_free(watcher);
}
