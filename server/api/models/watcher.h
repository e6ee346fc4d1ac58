/* Keeps the table of served models in step with the disk. */
#pragma once

#include "server/api/models/lineage.h"

#define GRUN_MAX_MODEL_FLAGS 256

typedef struct grun_model_flag {
    char name[128];
    const char *path;
} grun_model_flag;

/* Any path may be NULL. A period of 0 looks only at the start. */
typedef struct grun_watcher_options {
    grun_model_flag models[GRUN_MAX_MODEL_FLAGS];
    size_t model_count;
    const char *model_name, *base_path;
    const char *config_file; /* overrides those two */
    const char *repository;
    int64_t poll_ms, config_poll_ms;
    grun_warmer *warm_up;    /* or NULL */
    int warm_up_rounds;      /* how often each request of a warm-up file is run */
    const char *reload_root; /* where the models of a config that a caller sends may lie */
    grun_batching_flags batching;
} grun_watcher_options;

typedef struct grun_watcher grun_watcher;

/* Loads the models, and then starts a thread if there is anything to poll. Of the models that fail
 * to load, only one of `options->models` is an error. The options must outlive the watcher. */
GRUN_MUST_CHECK grun_status grun_watcher_new(grun_runtime *runtime,
                                             const grun_watcher_options *options,
                                             grun_watcher **out, grun_error *err);

/* Serves the catalog's models in place of those of the config file or `base_path`, once all have
 * loaded. A failure changes nothing. Success leaves the old catalog in `fresh`. Thread-safe. */
GRUN_MUST_CHECK grun_status grun_watcher_reconfigure(grun_watcher *watcher, grun_catalog *fresh,
                                                     const grun_stop *stop, grun_error *err);

/* Cancels any load, and takes the models out of the table. */
void grun_watcher_free(grun_watcher *watcher);
GRUN_DEFINE_AUTO(grun_watcher, grun_watcher_free)
