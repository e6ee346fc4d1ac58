/* The models that the daemon has been asked to serve, by a flag, a config file or a repository. */
#pragma once

#include "server/api/models/batching.h"
#include "server/runtime/served.h"

typedef enum grun_layout {
    GRUN_LAYOUT_SINGLE,   /* the path is the model, which is version 1 and is loaded once */
    GRUN_LAYOUT_VERSIONS, /* PATH/VERSION/ is the model */
    GRUN_LAYOUT_TRITON    /* PATH/VERSION/ holds the model, as a file or a folder */
} grun_layout;

typedef struct grun_listing {
    const char *name, *path;
    grun_layout layout;
    const char *file_name; /* in Triton's layout; NULL for the usual ones */
    bool required;         /* the daemon does not start without it */
    const char *problem;   /* if set, why the rest could not be read */

    size_t latest_count; /* how many of the latest versions to serve */
    const int64_t *specific;
    size_t specific_count;
    const grun_model_label *labels;
    size_t label_count;
    grun_batching batching; /* its own, or all zeros */
} grun_listing;

/* All zeros is an empty one. */
typedef struct grun_catalog {
    GRUN_VEC(grun_listing) listings;
    grun_arena arena;
} grun_catalog;

void grun_catalog_clear(grun_catalog *catalog);

/* These add to a catalog, which is to be cleared whatever happens. */
GRUN_MUST_CHECK grun_status grun_catalog_read_config(grun_catalog *catalog, const char *path,
                                                     grun_error *err);
GRUN_MUST_CHECK grun_status grun_catalog_read_repository(grun_catalog *catalog, const char *path,
                                                         grun_error *err);
/* `config` may be NULL, which is refused. It must last as long as the catalog. */
GRUN_MUST_CHECK grun_status grun_catalog_add_config(grun_catalog *catalog,
                                                    const Config__ModelServer *config,
                                                    grun_error *err);

/* Resolves the links in each path. One outside `root`, a real path, is GRUN_PERMISSION_DENIED. */
GRUN_MUST_CHECK grun_status grun_catalog_confine(grun_catalog *catalog, const char *root,
                                                 grun_error *err);

/* The path to load for the version in `folder`, or NULL if memory is refused. */
const char *grun_listing_model_path(const grun_listing *listing, const char *folder,
                                    grun_arena *arena);
