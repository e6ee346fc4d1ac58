/* Deciding which versions of a model to load and unload, and telling the table.
 *
 * Errors reach callers, so they name files as common/files.h does. Only the log gets the folder.
 */
#include "server/api/models/lineage.h"

#include <inttypes.h>
#include <string.h>

#include "common/map.h"
#include "server/api/log.h"
#include "server/api/models/disk.h"
#include "server/runtime/models.h"

#define FIRST_RETRY_MS 1000
#define LONGEST_RETRY_MS 600000

typedef struct version {
    int64_t number;
    grun_session *session; /* if it is being served */
    bool loading;
    grun_error failure;   /* of the last attempt; GRUN_OK if none */
    uint64_t seen, tried; /* the stamps of its files at the last look, and at the last attempt */
    int64_t retry_at_ms, retry_gap_ms; /* if the last attempt lacked memory */
    bool wanted, exists;               /* in this pass */
} version;

struct grun_lineage {
    grun_runtime *runtime;
    bool is_draft;
    GRUN_VEC(version) versions; /* ascending */
    grun_model_label *labels;   /* as requests see them */
    size_t label_count;
    grun_arena label_arena;
    grun_error complaint; /* the last one about the model as a whole */
    char name[];
};

#define FIELDS_OF(lineage, v) \
    GRUN_FIELDS({ "model", (lineage)->name }, { "version", .number = (v)->number })

/* A lineage in the course of a pass. */
typedef struct update {
    grun_lineage *lineage;
    const grun_listing *listing;
    grun_pass *pass;
    grun_version_folders folders;
    size_t policy_count; /* of the versions that the policy asks for, those that are served */
    grun_arena arena;
} update;

static void update_clear(update *u)
{
    grun_free(u->folders.items);
    grun_arena_clear(&u->arena);
}

grun_status grun_lineage_new(grun_runtime *runtime, const char *name, grun_lineage **out,
                             grun_error *err)
{
    grun_lineage *lineage = grun_alloc_zeroed(1, sizeof *lineage + strlen(name) + 1);
    if (!lineage)
        return grun_no_memory(err, "a model");
    lineage->runtime = runtime;
    memcpy(lineage->name, name, strlen(name) + 1);
    *out = lineage;
    return GRUN_OK;
}

void grun_lineage_free(grun_lineage *lineage)
{
    if (!lineage)
        return;
    if (!lineage->is_draft)
        grun_served_withdraw(lineage->runtime, lineage->name);
    for (size_t i = 0; i < lineage->versions.count; i++)
        grun_session_unref(lineage->versions.items[i].session);
    grun_free(lineage->versions.items);
    grun_arena_clear(&lineage->label_arena);
    grun_free(lineage);
}

const char *grun_lineage_name(const grun_lineage *lineage)
{
    return lineage->name;
}

grun_status grun_lineage_describe(const grun_lineage *lineage, grun_arena *arena,
                                  grun_served_model *out, grun_error *err)
{
    size_t count = lineage->versions.count;
    grun_model_version *rows = GRUN_ARENA_NEW(arena, grun_model_version, count);
    if (!rows)
        return grun_no_memory(err, "a model's versions");
    for (size_t i = 0; i < count; i++) {
        const version *v = &lineage->versions.items[i];
        grun_model_state state = v->session   ? GRUN_MODEL_AVAILABLE
                                 : v->loading ? GRUN_MODEL_LOADING
                                              : GRUN_MODEL_ENDED;
        rows[i] = (grun_model_version){ v->number, state, v->session, v->failure.status,
                                        v->failure.message };
    }
    *out = (grun_served_model){ lineage->name, rows, count, lineage->labels, lineage->label_count };
    return GRUN_OK;
}

static grun_status publish(const grun_lineage *lineage, grun_error *err)
{
    if (lineage->is_draft)
        return GRUN_OK;
    GRUN_SCOPED(grun_arena) arena = { 0 };
    grun_served_model model;
    GRUN_TRY(grun_lineage_describe(lineage, &arena, &model, err));
    return grun_served_publish(lineage->runtime, &model, 1, err);
}

/* The index of the first version that is not below `number`. */
static size_t place_of(const grun_lineage *lineage, int64_t number)
{
    size_t at = 0;
    while (at < lineage->versions.count && lineage->versions.items[at].number < number)
        at++;
    return at;
}

static version *find(const grun_lineage *lineage, int64_t number)
{
    size_t at = place_of(lineage, number);
    return at < lineage->versions.count && lineage->versions.items[at].number == number
               ? &lineage->versions.items[at]
               : NULL;
}

static grun_status find_or_add(grun_lineage *lineage, int64_t number, version **out,
                               grun_error *err)
{
    if ((*out = find(lineage, number)))
        return GRUN_OK;
    GRUN_TRY(GRUN_RESERVE(&lineage->versions, 1, err));
    size_t at = place_of(lineage, number);
    *out = &lineage->versions.items[at];
    memmove(*out + 1, *out, (lineage->versions.count++ - at) * sizeof **out);
    **out = (version){ number };
    return GRUN_OK;
}

/* ---- Loading */

static grun_status load(update *u, const char *path, grun_session **out, grun_error *err)
{
    const grun_pass *pass = u->pass;
    GRUN_TRY(grun_model_load_from_disk(u->lineage->runtime, path, pass->stop, out, err));
    if (pass->warm_up)
        GRUN_TRY(
            pass->warm_up(u->lineage->name, *out, path, pass->warm_up_rounds, pass->stop, err));
    /* Only now, so that warming up waits for no batch. */
    return grun_batching_apply(pass->batching, &u->listing->batching, u->lineage->name, path, *out,
                               err);
}

static uint64_t stamp_of(const update *u, const char *folder)
{
    if (u->listing->layout == GRUN_LAYOUT_SINGLE)
        return 1;
    /* Choosing another of the folder's files, or other batching, is a change too. */
    const char *file = u->listing->file_name;
    uint64_t choices = grun_hash(&u->listing->batching, sizeof u->listing->batching) ^
                       (file ? grun_hash(file, strlen(file)) : 0);
    return grun_stamp_of(folder) ^ choices << 1;
}

/* Memory may come free, but each attempt takes some from the models that are being served. */
static void plan_retry(version *v)
{
    v->retry_gap_ms =
        v->failure.status == GRUN_RESOURCE_EXHAUSTED
            ? GRUN_MIN(GRUN_MAX(2 * v->retry_gap_ms, FIRST_RETRY_MS), LONGEST_RETRY_MS)
            : 0;
    v->retry_at_ms = grun_now_ms() + v->retry_gap_ms;
}

/* Loads a version whose files have changed since the last attempt, and are no longer changing. */
static grun_status refresh(update *u, version *v, const char *folder, grun_error *err)
{
    uint64_t stamp = stamp_of(u, folder);
    bool settled = u->pass->eager || stamp == v->seen;
    v->seen = stamp;
    v->loading = stamp != v->tried || (v->retry_gap_ms && grun_now_ms() >= v->retry_at_ms);
    if (!v->loading || !settled) {
        u->pass->unsettled |= v->loading;
        return GRUN_OK;
    }
    const char *path = grun_listing_model_path(u->listing, folder, &u->arena);
    if (!path)
        return grun_no_memory(err, "a path");
    GRUN_TRY(publish(u->lineage, err));
    GRUN_AUTO(grun_session) session = NULL;
    grun_error failure;
    grun_status status = load(u, path, &session, &failure);
    GRUN_TRY(grun_stop_check(u->pass->stop, err));
    if (status == GRUN_RESOURCE_EXHAUSTED && u->lineage->is_draft)
        return (*err = failure).status;
    if (stamp_of(u, folder) != stamp) {
        u->pass->unsettled = true;
        return GRUN_OK;
    }
    v->tried = stamp;
    v->loading = false;
    v->failure = status == GRUN_OK ? (grun_error){ 0 } : failure;
    plan_retry(v);
    if (status != GRUN_OK) {
        grun_log_event(GRUN_LOG_ERROR, "model_failed", FIELDS_OF(u->lineage, v),
                       "version %" PRId64 " failed to load: %s: %s", v->number, path,
                       failure.message);
        return GRUN_OK;
    }
    u->pass->unloaded |= v->session != NULL;
    grun_session_unref(v->session);
    v->session = GRUN_MOVE(session);
    grun_log_event(GRUN_LOG_INFO, "model_loaded", FIELDS_OF(u->lineage, v),
                   "loaded version %" PRId64, v->number);
    return GRUN_OK;
}

static grun_status want(update *u, grun_version_folder folder, bool *served, grun_error *err)
{
    version *v;
    GRUN_TRY(find_or_add(u->lineage, folder.number, &v, err));
    if (!v->wanted)
        GRUN_TRY(refresh(u, v, folder.path, err));
    v->wanted = true;
    *served = v->session;
    return GRUN_OK;
}

/* A version that is not on the disk fails to load like any other, and so says why. */
static grun_status want_number(update *u, int64_t number, bool *served, grun_error *err)
{
    for (size_t i = 0; i < u->folders.count; i++)
        if (u->folders.items[i].number == number)
            return want(u, u->folders.items[i], served, err);
    const char *path = grun_arena_format(&u->arena, "%s/%" PRId64, u->listing->path, number);
    if (!path)
        return grun_no_memory(err, "a path");
    return want(u, (grun_version_folder){ number, path }, served, err);
}

/* A version that does not load is passed over, so the one before it counts as the latest. If none
 * of those that the policy asks for loads, whatever is being served stays. */
static grun_status follow_policy(update *u, grun_error *err)
{
    bool served;
    for (size_t i = 0; i < u->folders.count && u->policy_count < u->listing->latest_count; i++) {
        GRUN_TRY(want(u, u->folders.items[i], &served, err));
        u->policy_count += served;
    }
    for (size_t i = 0; i < u->listing->specific_count; i++) {
        GRUN_TRY(want_number(u, u->listing->specific[i], &served, err));
        u->policy_count += served;
    }
    for (size_t i = 0; !u->policy_count && i < u->lineage->versions.count; i++)
        u->lineage->versions.items[i].wanted |= u->lineage->versions.items[i].session != NULL;
    return GRUN_OK;
}

/* A label moves only once its new version is being served. */
static void hold_back(const grun_lineage *lineage, grun_model_label *label)
{
    for (size_t i = 0; i < lineage->label_count; i++) {
        if (strcmp(lineage->labels[i].name, label->name) != 0)
            continue;
        version *old = find(lineage, lineage->labels[i].version);
        if (old && old->session) {
            old->wanted = true;
            label->version = old->number;
        }
    }
}

static void take_labels(grun_lineage *lineage, grun_model_label *labels, size_t count,
                        grun_arena *arena)
{
    grun_arena_clear(&lineage->label_arena);
    grun_arena_merge(&lineage->label_arena, arena);
    lineage->labels = labels;
    lineage->label_count = count;
}

static grun_status follow_labels(update *u, grun_error *err)
{
    GRUN_SCOPED(grun_arena) arena = { 0 };
    size_t count = u->listing->label_count;
    grun_model_label *labels = GRUN_ARENA_NEW(&arena, grun_model_label, count);
    if (!labels)
        return grun_no_memory(err, "labels");
    for (size_t i = 0; i < count; i++) {
        const grun_model_label *asked = &u->listing->labels[i];
        labels[i] = (grun_model_label){ grun_arena_text(&arena, asked->name, strlen(asked->name)),
                                        asked->version };
        if (!labels[i].name)
            return grun_no_memory(err, "labels");
        bool served;
        GRUN_TRY(want_number(u, asked->version, &served, err));
        if (!served)
            hold_back(u->lineage, &labels[i]);
    }
    take_labels(u->lineage, labels, count, &arena);
    return GRUN_OK;
}

/* ---- Unloading */

/* A version that is not wanted keeps its status for as long as it is on the disk. */
static void retire(update *u)
{
    grun_lineage *lineage = u->lineage;
    for (size_t i = 0; i < u->folders.count; i++) {
        version *v = find(lineage, u->folders.items[i].number);
        if (v)
            v->exists = true;
    }
    size_t kept = 0;
    for (size_t i = 0; i < lineage->versions.count; i++) {
        version *v = &lineage->versions.items[i];
        if (!v->wanted && v->session) {
            grun_log_event(GRUN_LOG_INFO, "model_unloaded", FIELDS_OF(lineage, v),
                           "unloaded version %" PRId64, v->number);
            grun_session_unref(v->session);
            *v = (version){ v->number, .exists = v->exists };
            u->pass->unloaded = true;
        }
        v->loading &= v->wanted;
        if (v->wanted || v->exists)
            lineage->versions.items[kept++] = *v;
    }
    lineage->versions.count = kept;
}

static grun_status reconcile(update *u, grun_error *err)
{
    const grun_listing *listing = u->listing;
    if (listing->problem)
        return grun_invalid(err, "%s", listing->problem);
    if (listing->layout == GRUN_LAYOUT_SINGLE)
        GRUN_TRY(GRUN_PUSH(&u->folders, ((grun_version_folder){ 1, listing->path }), err));
    else
        GRUN_TRY(grun_list_versions(listing->path, &u->arena, &u->folders, err));
    for (size_t i = 0; i < u->lineage->versions.count; i++)
        u->lineage->versions.items[i].wanted = u->lineage->versions.items[i].exists = false;
    GRUN_TRY(follow_policy(u, err));
    GRUN_TRY(follow_labels(u, err));
    retire(u);
    return GRUN_OK;
}

bool grun_lineage_update(grun_lineage *lineage, const grun_listing *listing, grun_pass *pass)
{
    GRUN_SCOPED(update) u = { lineage, listing, pass };
    grun_error err;
    grun_status status = reconcile(&u, &err);
    if (publish(lineage, &err) == GRUN_OK && status == GRUN_OK)
        err = (grun_error){ 0 };
    else if (err.status != GRUN_CANCELLED && strcmp(err.message, lineage->complaint.message) != 0)
        grun_log_event(GRUN_LOG_ERROR, "model_failed", GRUN_FIELDS({ "model", lineage->name }),
                       "%s: %s", listing->path, err.message);
    lineage->complaint = err;

    for (size_t i = 0; i < lineage->versions.count; i++)
        if (lineage->versions.items[i].session)
            return true;
    return false;
}

/* ---- Drafts. As in TensorFlow Serving, a model that does not become available is GRUN_UNKNOWN. */

static grun_status refuse_version(const version *v, grun_error *err)
{
    return grun_fail(err, GRUN_UNKNOWN, "version %" PRId64 " did not become available: %s",
                     v->number, v->failure.status ? v->failure.message : "its files are changing");
}

static grun_status expect_served(const grun_lineage *lineage, int64_t number, grun_error *err)
{
    const version *v = find(lineage, number);
    return v->session ? GRUN_OK : refuse_version(v, err);
}

static grun_status expect_met(const update *u, grun_error *err)
{
    const grun_listing *listing = u->listing;
    for (size_t i = 0; i < listing->specific_count; i++)
        GRUN_TRY(expect_served(u->lineage, listing->specific[i], err));
    for (size_t i = 0; i < listing->label_count; i++)
        GRUN_TRY(expect_served(u->lineage, listing->labels[i].version, err));
    if (u->policy_count)
        return GRUN_OK;
    return refuse_version(find(u->lineage, u->folders.items[0].number), err);
}

grun_status grun_lineage_draft(grun_runtime *runtime, const grun_lineage *current,
                               const grun_listing *listing, grun_pass *pass, grun_lineage **out,
                               grun_error *err)
{
    GRUN_AUTO(grun_lineage) draft = NULL;
    GRUN_TRY(grun_lineage_new(runtime, listing->name, &draft, err));
    draft->is_draft = true;
    /* Versions that have failed are forgotten, and so tried again. */
    for (size_t i = 0; current && i < current->versions.count; i++) {
        const version *v = &current->versions.items[i];
        if (!v->session)
            continue;
        GRUN_TRY(GRUN_PUSH(&draft->versions, *v, err));
        grun_session_ref(v->session);
    }
    GRUN_SCOPED(update) u = { draft, listing, pass };
    if (reconcile(&u, err) || expect_met(&u, err))
        return grun_error_prefix(err, "model \"%.100s\"", listing->name);
    *out = GRUN_MOVE(draft);
    return GRUN_OK;
}

void grun_lineage_adopt(grun_lineage *lineage, grun_lineage *draft)
{
    __typeof__(lineage->versions) old = lineage->versions;
    lineage->versions = draft->versions;
    draft->versions = old;
    take_labels(lineage, draft->labels, draft->label_count, &draft->label_arena);
}
