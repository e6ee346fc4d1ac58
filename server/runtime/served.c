/* A served model is a session that nobody can close or extend. Each row of the table is replaced
 * whole, so a request sees a model either before a change or after it. */
#include "server/runtime/served.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/suggest.h"
#include "server/runtime/tally.h"

#define MOST_NAMED ((size_t)5) /* of the choices that an error lists */

typedef struct row {
    grun_served_model model;
    grun_arena arena; /* holds its references to sessions too */
} row;

struct grun_models {
    pthread_rwlock_t lock;
    GRUN_VEC(row) rows; /* by name */
};

grun_status grun_models_new(grun_models **out, grun_error *err)
{
    grun_models *models = grun_alloc(1, sizeof *models);
    if (!models)
        return grun_no_memory(err, "the table of models");
    *models = (grun_models){ .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP };
    *out = models;
    return GRUN_OK;
}

void grun_models_free(grun_models *models)
{
    for (size_t i = 0; i < models->rows.count; i++)
        grun_arena_clear(&models->rows.items[i].arena);
    grun_free(models->rows.items);
    grun_free(models);
}

/* Gives the row's index or, if there is none, the index that it would have. */
static bool locate(const grun_models *models, const char *name, size_t *index)
{
    size_t low = 0, high = models->rows.count;
    while (low < high) {
        *index = low + (high - low) / 2;
        int order = strcmp(name, models->rows.items[*index].model.name);
        if (order == 0)
            return true;
        if (order < 0)
            high = *index;
        else
            low = *index + 1;
    }
    *index = low;
    return false;
}

/* ---- Reading */

static const char *name_at(const void *rows, size_t index)
{
    return ((const row *)rows)[index].model.name;
}

static grun_status find_row(const grun_models *models, const char *name, size_t *index,
                            grun_error *err)
{
    if (locate(models, name, index)) {
        grun_tally_model(name);
        return GRUN_OK;
    }
    grun_error_set(err, GRUN_NOT_FOUND, "no model named \"%.200s\" is served", name);
    if (!models->rows.count)
        grun_error_append(err, ": the daemon has none; see its --model flag");
    bool few = models->rows.count <= MOST_NAMED;
    size_t length = strlen(err->message);
    grun_suggest_names((grun_names){ name_at, models->rows.items, models->rows.count }, name,
                       strlen(name), err);
    if (few && !err->message[length])
        for (size_t i = 0; i < models->rows.count; i++)
            grun_error_append(err, "%s \"%.100s\"", i ? "," : "; the daemon has",
                              name_at(models->rows.items, i));
    return GRUN_NOT_FOUND;
}

static grun_status resolve_label(const grun_served_model *model, const char *label,
                                 int64_t *version, grun_error *err)
{
    for (size_t i = 0; i < model->label_count; i++)
        if (strcmp(model->labels[i].name, label) == 0) {
            *version = model->labels[i].version;
            return GRUN_OK;
        }
    grun_error_set(err, GRUN_NOT_FOUND, "model \"%s\" has no version labelled \"%.200s\"",
                   model->name, label);
    for (size_t i = 0; i < GRUN_MIN(model->label_count, MOST_NAMED); i++)
        grun_error_append(err, "%s \"%.100s\"", i ? "," : "; it has", model->labels[i].name);
    return model->label_count > MOST_NAMED ? grun_error_append(err, " and more") : GRUN_NOT_FOUND;
}

/* `nearest` is the latest version that would have done, or NULL. */
static grun_status refuse_version(const grun_served_model *model, int64_t wanted,
                                  const grun_model_version *nearest, grun_error *err)
{
    const char *name = model->name;
    if (wanted == GRUN_LATEST_VERSION)
        grun_error_set(err, GRUN_NOT_FOUND, "no version of model \"%s\" is available", name);
    else
        grun_error_set(err, GRUN_NOT_FOUND, "version %" PRId64 " of model \"%s\" is not available",
                       wanted, name);
    if (nearest && nearest->status != GRUN_OK)
        grun_error_append(err, ": version %" PRId64 " failed to load: %s", nearest->number,
                          nearest->message);
    for (size_t i = model->version_count, named = 0; i-- && named < MOST_NAMED;)
        if (model->versions[i].session)
            grun_error_append(err, "%s %" PRId64, named++ ? "," : "; the latest that are served:",
                              model->versions[i].number);
    return GRUN_NOT_FOUND;
}

static grun_status find(const grun_models *models, const grun_model_spec *spec, grun_served *out,
                        grun_error *err)
{
    size_t index;
    GRUN_TRY(find_row(models, spec->name, &index, err));
    const grun_served_model *model = &models->rows.items[index].model;
    int64_t wanted = spec->version;
    if (spec->label && *spec->label)
        GRUN_TRY(resolve_label(model, spec->label, &wanted, err));
    const grun_model_version *nearest = NULL;
    for (size_t i = model->version_count; i--;) {
        const grun_model_version *version = &model->versions[i];
        if (wanted != GRUN_LATEST_VERSION && wanted != version->number)
            continue;
        if (version->session) {
            *out = (grun_served){ grun_session_ref(version->session), version->number };
            return GRUN_OK;
        }
        nearest = nearest ? nearest : version;
    }
    return refuse_version(model, wanted, nearest, err);
}

grun_model_spec grun_model_spec_of(const char *name, const char *version)
{
    if (*version && !version[strspn(version, "0123456789")])
        return (grun_model_spec){ name, strtoll(version, NULL, 10) };
    return (grun_model_spec){ name, GRUN_LATEST_VERSION, version };
}

grun_status grun_served_find(grun_runtime *runtime, const grun_model_spec *spec, grun_served *out,
                             grun_error *err)
{
    grun_models *models = grun_runtime_models(runtime);
    pthread_rwlock_rdlock(&models->lock);
    grun_status status = find(models, spec, out, err);
    pthread_rwlock_unlock(&models->lock);
    return status;
}

static const char *copy_text(grun_arena *arena, const char *text)
{
    return grun_arena_text(arena, text ? text : "", text ? strlen(text) : 0);
}

static grun_status list(const grun_models *models, const char *name, grun_arena *arena,
                        grun_model_status **out, size_t *count, grun_error *err)
{
    size_t first = 0, total = 0;
    if (name)
        GRUN_TRY(find_row(models, name, &first, err));
    size_t end = name ? first + 1 : models->rows.count;
    for (size_t i = first; i < end; i++)
        total += models->rows.items[i].model.version_count;
    grun_model_status *all = GRUN_ARENA_NEW(arena, grun_model_status, total), *next = all;
    if (!all)
        return grun_no_memory(err, "the list of models");
    for (size_t i = first; i < end; i++) {
        const grun_served_model *model = &models->rows.items[i].model;
        for (size_t j = 0; j < model->version_count; j++, next++) {
            const grun_model_version *version = &model->versions[j];
            *next =
                (grun_model_status){ copy_text(arena, model->name), version->number, version->state,
                                     version->status, copy_text(arena, version->message) };
            if (!next->name || !next->message)
                return grun_no_memory(err, "the list of models");
        }
    }
    *out = all;
    *count = total;
    return GRUN_OK;
}

grun_status grun_served_list(grun_runtime *runtime, const char *name, grun_arena *arena,
                             grun_model_status **out, size_t *count, grun_error *err)
{
    grun_models *models = grun_runtime_models(runtime);
    pthread_rwlock_rdlock(&models->lock);
    grun_status status = list(models, name, arena, out, count, err);
    pthread_rwlock_unlock(&models->lock);
    return status;
}

/* ---- Writing */

static void unref_session(void *session)
{
    grun_session_unref(session);
}

static grun_status copy_model(const grun_served_model *model, row *out, grun_error *err)
{
    grun_arena *arena = &out->arena;
    grun_model_version *versions = GRUN_ARENA_NEW(arena, grun_model_version, model->version_count);
    grun_model_label *labels = GRUN_ARENA_NEW(arena, grun_model_label, model->label_count);
    out->model = (grun_served_model){ copy_text(arena, model->name), versions, model->version_count,
                                      labels, model->label_count };
    if (!versions || !labels || !out->model.name)
        return grun_no_memory(err, "the table of models");
    for (size_t i = 0; i < model->version_count; i++) {
        versions[i] = model->versions[i];
        versions[i].message = copy_text(arena, versions[i].message);
        if (!versions[i].message)
            return grun_no_memory(err, "a model's status");
        if (!versions[i].session)
            continue;
        grun_session_serve_as(versions[i].session, model->name);
        GRUN_TRY(
            grun_arena_defer(arena, unref_session, grun_session_ref(versions[i].session), err));
    }
    for (size_t i = 0; i < model->label_count; i++) {
        labels[i] = model->labels[i];
        labels[i].name = copy_text(arena, labels[i].name);
        if (!labels[i].name)
            return grun_no_memory(err, "a label");
    }
    return GRUN_OK;
}

static void row_clear(row *old)
{
    grun_arena_clear(&old->arena);
}

/* Leaves in `fresh` the row that it replaces, to be freed once the lock is released. The table has
 * room for another. */
static void exchange(grun_models *models, row *fresh)
{
    size_t index;
    row old = { 0 };
    if (locate(models, fresh->model.name, &index)) {
        old = models->rows.items[index];
    } else {
        row *at = &models->rows.items[index];
        memmove(at + 1, at, (models->rows.count++ - index) * sizeof *at);
    }
    models->rows.items[index] = *fresh;
    *fresh = old;
}

static bool is_same(const grun_served_model *kept, const grun_served_model *given)
{
    if (kept->version_count != given->version_count || kept->label_count != given->label_count)
        return false;
    for (size_t i = 0; i < kept->version_count; i++) {
        const grun_model_version *a = &kept->versions[i], *b = &given->versions[i];
        if (a->number != b->number || a->state != b->state || a->session != b->session ||
            a->status != b->status || strcmp(a->message, b->message ? b->message : "") != 0)
            return false;
    }
    for (size_t i = 0; i < kept->label_count; i++)
        if (kept->labels[i].version != given->labels[i].version ||
            strcmp(kept->labels[i].name, given->labels[i].name) != 0)
            return false;
    return true;
}

static bool is_published(grun_models *models, const grun_served_model *model)
{
    size_t index;
    pthread_rwlock_rdlock(&models->lock);
    bool same =
        locate(models, model->name, &index) && is_same(&models->rows.items[index].model, model);
    pthread_rwlock_unlock(&models->lock);
    return same;
}

static grun_status replace(grun_models *models, const grun_served_model *given, row *copies,
                           size_t count, grun_error *err)
{
    for (size_t i = 0; i < count; i++)
        GRUN_TRY(copy_model(&given[i], &copies[i], err));
    pthread_rwlock_wrlock(&models->lock);
    grun_status status = GRUN_RESERVE(&models->rows, count, err);
    for (size_t i = 0; status == GRUN_OK && i < count; i++)
        exchange(models, &copies[i]);
    pthread_rwlock_unlock(&models->lock);
    return status;
}

grun_status grun_served_publish(grun_runtime *runtime, const grun_served_model *given, size_t count,
                                grun_error *err)
{
    /* Dropping references counts as activity, which would keep an idle daemon from trimming. */
    grun_models *models = grun_runtime_models(runtime);
    for (; count && is_published(models, given); count--)
        given++;
    if (!count)
        return GRUN_OK;
    GRUN_AUTO_FREE row *copies = grun_alloc_zeroed(count, sizeof *copies);
    if (!copies)
        return grun_no_memory(err, "the table of models");
    grun_status status = replace(models, given, copies, count, err);
    for (size_t i = 0; i < count; i++)
        row_clear(&copies[i]);
    return status;
}

void grun_served_withdraw(grun_runtime *runtime, const char *name)
{
    GRUN_SCOPED(row) old = { 0 };
    grun_models *models = grun_runtime_models(runtime);
    size_t index;
    pthread_rwlock_wrlock(&models->lock);
    if (locate(models, name, &index)) {
        row *at = &models->rows.items[index];
        old = *at;
        memmove(at, at + 1, (--models->rows.count - index) * sizeof *at);
    }
    pthread_rwlock_unlock(&models->lock);
}
