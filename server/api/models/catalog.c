/* Reading TensorFlow Serving's config file and Triton's repository. */
#include "server/api/models/catalog.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/formats.h"
#include "common/map.h"
#include "common/path.h"
#include "server/api/config.h"
#include "server/api/models/disk.h"

void grun_catalog_clear(grun_catalog *catalog)
{
    grun_free(catalog->listings.items);
    grun_arena_clear(&catalog->arena);
}

static grun_status read_policy(const Config__VersionPolicy *policy, grun_listing *listing,
                               grun_error *err)
{
    listing->latest_count = 1;
    if (!policy)
        return GRUN_OK;
    if (!!policy->latest + !!policy->all + !!policy->specific > 1)
        return grun_invalid(err, "the version policy must be one of latest, all and specific");
    if (policy->latest)
        listing->latest_count = GRUN_MAX(policy->latest->num_versions, 1U);
    if (policy->all)
        listing->latest_count = SIZE_MAX;
    if (!policy->specific)
        return GRUN_OK;
    listing->latest_count = 0;
    listing->specific = policy->specific->versions;
    listing->specific_count = policy->specific->n_versions;
    for (size_t i = 0; i < listing->specific_count; i++)
        if (listing->specific[i] < 0)
            return grun_invalid(err, "a specific version is negative");
    return listing->specific_count ? GRUN_OK : grun_invalid(err, "specific lists no versions");
}

static grun_status read_labels(const Config__Model *model, grun_arena *arena, grun_listing *listing,
                               grun_error *err)
{
    grun_model_label *labels = GRUN_ARENA_NEW(arena, grun_model_label, model->n_version_labels);
    if (!labels)
        return grun_no_memory(err, "labels");
    GRUN_SCOPED(grun_map) seen = { 0 };
    for (size_t i = 0; i < model->n_version_labels; i++) {
        const char *name = model->version_labels[i]->key;
        labels[i] = (grun_model_label){ name, model->version_labels[i]->value };
        if (!*name || labels[i].version < 0)
            return grun_invalid(err, "label \"%s\" needs a key, and a version of 0 or more", name);
        if (grun_map_get(&seen, name, strlen(name)))
            return grun_invalid(err, "label \"%s\" is given twice", name);
        GRUN_TRY(grun_map_put(&seen, name, strlen(name), &labels[i], err));
    }
    listing->labels = labels;
    listing->label_count = model->n_version_labels;
    return GRUN_OK;
}

static grun_status add_configured(grun_catalog *catalog, const Config__Model *model,
                                  grun_error *err)
{
    if (!*model->name || !*model->base_path)
        return grun_invalid(err, "it needs a name and a base_path");
    if (strstr(model->base_path, "://"))
        return grun_invalid(err, "base_path %s is not on a local disk", model->base_path);
    if (model->logging_config)
        return grun_invalid(err, "logging_config is not supported");
    grun_listing listing = { model->name, model->base_path, GRUN_LAYOUT_VERSIONS };
    GRUN_TRY(read_policy(model->model_version_policy, &listing, err));
    GRUN_TRY(read_labels(model, &catalog->arena, &listing, err));
    return GRUN_PUSH(&catalog->listings, listing, err);
}

grun_status grun_catalog_add_config(grun_catalog *catalog, const Config__ModelServer *config,
                                    grun_error *err)
{
    /* A file that is being rewritten is empty for a moment, which must not unload everything. */
    if (!config || !config->model_config_list)
        return grun_invalid(err, "it has no model_config_list");
    GRUN_SCOPED(grun_map) seen = { 0 };
    for (size_t i = 0; i < config->model_config_list->n_config; i++) {
        Config__Model *model = config->model_config_list->config[i];
        if (add_configured(catalog, model, err) != GRUN_OK)
            return grun_error_prefix(err, "model \"%s\"", model->name);
        if (grun_map_get(&seen, model->name, strlen(model->name)))
            return grun_invalid(err, "two models are named \"%s\"", model->name);
        GRUN_TRY(grun_map_put(&seen, model->name, strlen(model->name), model, err));
    }
    return GRUN_OK;
}

grun_status grun_catalog_read_config(grun_catalog *catalog, const char *path, grun_error *err)
{
    Config__ModelServer *config;
    if (grun_config_read(path, &config__model_server__descriptor, true, &catalog->arena, &config,
                         err) ||
        grun_catalog_add_config(catalog, config, err))
        return grun_error_prefix(err, "%s", path);
    return GRUN_OK;
}

grun_status grun_catalog_confine(grun_catalog *catalog, const char *root, grun_error *err)
{
    char path[PATH_MAX];
    for (size_t i = 0; i < catalog->listings.count; i++) {
        grun_listing *listing = &catalog->listings.items[i];
        /* One error for both, so that nobody learns what exists elsewhere. */
        if (!realpath(listing->path, path) ||
            (strcmp(root, path) != 0 && !grun_path_beneath(root, path)))
            return grun_fail(err, GRUN_PERMISSION_DENIED,
                             "model \"%.100s\": base_path %.200s is not a folder within the "
                             "daemon's --config-reload-root",
                             listing->name, listing->path);
        listing->path = grun_arena_text(&catalog->arena, path, strlen(path));
        if (!listing->path)
            return grun_no_memory(err, "a path");
    }
    return GRUN_OK;
}

/* ---- Triton */

static grun_status read_triton_config(const char *path, grun_arena *arena, grun_listing *listing,
                                      grun_error *err)
{
    Config__TritonModel *config;
    GRUN_TRY(grun_config_read(path, &config__triton_model__descriptor, false, arena, &config, err));
    if (*config->default_model_filename) {
        GRUN_TRY(grun_check_file_name(config->default_model_filename, err));
        listing->file_name = config->default_model_filename;
    }
    GRUN_TRY(grun_batching_of_triton(config, &listing->batching, err));
    return read_policy(config->version_policy, listing, err);
}

static grun_status add_from_repository(void *context, const char *name, const char *path,
                                       grun_error *err)
{
    grun_catalog *catalog = context;
    grun_listing listing = { name, path, GRUN_LAYOUT_TRITON, .latest_count = 1 };
    grun_path config;
    GRUN_TRY(grun_path_join(path, "config.pbtxt", &config, err));
    if (access(config.text, F_OK) == 0 &&
        read_triton_config(config.text, &catalog->arena, &listing, err) != GRUN_OK) {
        listing.problem = grun_arena_format(&catalog->arena, "config.pbtxt: %s", err->message);
        if (!listing.problem)
            return grun_no_memory(err, "a message");
    }
    return GRUN_PUSH(&catalog->listings, listing, err);
}

grun_status grun_catalog_read_repository(grun_catalog *catalog, const char *path, grun_error *err)
{
    if (grun_each_folder(path, &catalog->arena, add_from_repository, catalog, err) != GRUN_OK)
        return grun_error_prefix(err, "%s", path);
    return GRUN_OK;
}

const char *grun_listing_model_path(const grun_listing *listing, const char *folder,
                                    grun_arena *arena)
{
    static const char *const usual[] = { "model.onnx", "model.savedmodel", "model.graphdef" };
    if (listing->file_name)
        return grun_arena_format(arena, "%s/%s", folder, listing->file_name);
    for (size_t i = 0; listing->layout == GRUN_LAYOUT_TRITON && i < GRUN_COUNT(usual); i++) {
        const char *path = grun_arena_format(arena, "%s/%s", folder, usual[i]);
        if (!path || access(path, F_OK) == 0)
            return path;
    }
    return folder;
}
