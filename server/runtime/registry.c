/* Entries form a tree by ownership. Those at the top expire when idle, as do a few kinds
 * wherever they are, and one thread sees to that. */
#include "server/runtime/registry.h"

#include <malloc.h>
#include <string.h>
#include <sys/queue.h>

#include "common/files.h"
#include "common/map.h"
#include "common/thread.h"
#include "server/runtime/replica.h"
#include "server/runtime/served.h"

#define NEVER INT64_MAX
#define ID_LENGTH (sizeof(grun_id) - 1)
#define QUIET_MS 2000    /* before spare memory goes back to the system */
#define SWEEP_GAP_MS 100 /* the least time between two walks over the entries */
#define CLOCK_LAG_MS 10  /* of grun_now_ms() */
/* Roughly what a handle costs besides its elements, so that empty ones are bounded too. */
#define OVERHEAD_BYTES 512

typedef LIST_HEAD(entry_list, entry) entry_list;

typedef struct entry {
    grun_id id;
    grun_principal principal;
    grun_entry is; /* with no `lifetime.owner`, and no `idle_ms` unless it is timed */
    int64_t used_at_ms;
    LIST_ENTRY(entry) siblings;
    LIST_ENTRY(entry) timed; /* all zeros unless it can expire */
    entry_list owned;
    char name_key[]; /* the principal, and then the name */
} entry;

typedef struct name_key {
    size_t size_bytes;
    char bytes[sizeof(grun_principal) + GRUN_MAX_NAME_BYTES + 2];
} name_key;

struct grun_runtime {
    pthread_mutex_t lock;
    grun_map entries, names;
    grun_map weighed; /* from the serial of a buffer to the number of entries that hold it */
    entry_list unowned;
    entry_list timed; /* the newest first, so each comes before its owner */
    size_t weight_bytes, weight_limit_bytes;

    int64_t started_ms;
    grun_files *checkpoints;
    struct grun_vault *vault;
    grun_models *models;

    pthread_t janitor;
    pthread_cond_t wake;
    int64_t sweep_at_ms;
    _Atomic int64_t trim_at_ms;
    bool ending;
};

static name_key key_for(grun_principal principal, const char *name)
{
    name_key key;
    size_t length = strnlen(name, GRUN_MAX_NAME_BYTES + 1);
    *(char *)mempcpy(mempcpy(key.bytes, &principal, sizeof principal), name, length) = '\0';
    key.size_bytes = sizeof principal + length + 1;
    return key;
}

static entry *find(const grun_runtime *runtime, grun_principal principal, const char *id)
{
    entry *found = grun_map_get(&runtime->entries, id, strnlen(id, ID_LENGTH + 1));
    if (found)
        return found->principal == principal ? found : NULL;
    name_key key = key_for(principal, id);
    return grun_map_get(&runtime->names, key.bytes, key.size_bytes);
}

static uintptr_t holders_of(const grun_runtime *runtime, const grun_buffer *buffer)
{
    return (uintptr_t)grun_map_get(&runtime->weighed, &buffer->serial, sizeof buffer->serial);
}

/* What a buffer adds to the weight when it goes from `others` holders to one more. */
static size_t weight_of(const grun_buffer *buffer, uintptr_t others)
{
    return OVERHEAD_BYTES + (others ? 0 : buffer->size_bytes);
}

/* Only the first holder can fail. */
static grun_status set_holders(grun_runtime *runtime, const grun_buffer *buffer, uintptr_t count,
                               grun_error *err)
{
    grun_map_remove(&runtime->weighed, &buffer->serial, sizeof buffer->serial);
    if (!count)
        return GRUN_OK;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the map's values are counts. */
    return grun_map_put(&runtime->weighed, &buffer->serial, sizeof buffer->serial, (void *)count,
                        err);
}

static grun_status weigh(grun_runtime *runtime, const grun_buffer *buffer, grun_error *err)
{
    if (!buffer)
        return GRUN_OK;
    uintptr_t others = holders_of(runtime, buffer);
    size_t size_bytes = weight_of(buffer, others);
    if (size_bytes > runtime->weight_limit_bytes - runtime->weight_bytes)
        return grun_fail(
            err, GRUN_RESOURCE_EXHAUSTED,
            "keeping %zu more bytes would take handles past their limit of %zu MiB; release some",
            size_bytes, runtime->weight_limit_bytes >> 20);
    GRUN_TRY(set_holders(runtime, buffer, others + 1, err));
    runtime->weight_bytes += size_bytes;
    return GRUN_OK;
}

static void unweigh(grun_runtime *runtime, const grun_buffer *buffer)
{
    if (!buffer)
        return;
    grun_error none;
    uintptr_t others = holders_of(runtime, buffer) - 1;
    GRUN_IGNORE(set_holders(runtime, buffer, others, &none));
    runtime->weight_bytes -= weight_of(buffer, others);
}

static size_t name_key_bytes(const entry *named)
{
    return sizeof named->principal + strlen(named->is.name) + 1;
}

static grun_status find_kind(const grun_runtime *runtime, grun_principal principal,
                             const grun_kind *kind, const char *id, entry **out, grun_error *err)
{
    entry *found = find(runtime, principal, id);
    if (!found || found->is.kind != kind) {
        GRUN_TRY(grun_id_check_origin(kind->noun, id, err));
        grun_error_set(err, GRUN_NOT_FOUND, "there is no %s \"%.200s\": it %s, or never existed",
                       kind->noun, id, kind->why_missing);
        grun_replica_explain_name(id, err);
        return GRUN_NOT_FOUND;
    }
    *out = found;
    return GRUN_OK;
}

/* Takes an entry and all that it owns out of the table, to be ended once the lock is released. */
static void condemn(grun_runtime *runtime, entry *root, entry_list *condemned)
{
    entry_list pending = { NULL };
    LIST_REMOVE(root, siblings);
    LIST_INSERT_HEAD(&pending, root, siblings);
    for (entry *each; (each = LIST_FIRST(&pending));) {
        LIST_REMOVE(each, siblings);
        LIST_INSERT_HEAD(condemned, each, siblings);
        if (each->timed.le_prev)
            LIST_REMOVE(each, timed);
        grun_map_remove(&runtime->entries, each->id.text, ID_LENGTH);
        if (each->is.name)
            grun_map_remove(&runtime->names, each->name_key, name_key_bytes(each));
        unweigh(runtime, each->is.weight);
        grun_quota_give_back(each->principal, each->is.kind->quota);
        for (entry *child; (child = LIST_FIRST(&each->owned));) {
            LIST_REMOVE(child, siblings);
            LIST_INSERT_HEAD(&pending, child, siblings);
        }
    }
}

static void end_all(grun_runtime *runtime, const entry_list *condemned)
{
    for (entry *each = LIST_FIRST(condemned), *next; each; each = next) {
        next = LIST_NEXT(each, siblings);
        each->is.kind->end(each->is.object);
        grun_free(each);
        grun_runtime_stir(runtime);
    }
}

/* The last time at which a timed entry is sure to live. */
static int64_t expiry_ms(const entry *timed)
{
    int64_t idle_ms = timed->is.lifetime.idle_ms;
    return idle_ms < NEVER - timed->used_at_ms ? timed->used_at_ms + idle_ms : NEVER;
}

static grun_status enter_keys(grun_runtime *runtime, entry *added, entry_list *condemned,
                              grun_error *err)
{
    GRUN_TRY(grun_map_put(&runtime->entries, added->id.text, ID_LENGTH, added, err));
    if (!added->is.name)
        return GRUN_OK;
    /* Taking the place of another needs no memory, so a failure loses nothing. */
    entry *namesake = grun_map_get(&runtime->names, added->name_key, name_key_bytes(added));
    if (namesake)
        condemn(runtime, namesake, condemned);
    return grun_map_put(&runtime->names, added->name_key, name_key_bytes(added), added, err);
}

static grun_status insert(grun_runtime *runtime, entry *added, const char *owner_id,
                          entry_list *condemned, grun_error *err)
{
    entry *owner = owner_id && *owner_id ? find(runtime, added->principal, owner_id) : NULL;
    if (owner_id && *owner_id && !owner)
        GRUN_TRY(grun_id_check_origin("lease or session", owner_id, err));
    if (owner_id && *owner_id && (!owner || owner->is.kind->level <= added->is.kind->level))
        return grun_fail(err, GRUN_NOT_FOUND,
                         "the lease or session \"%.100s\" that was to own the %s has ended",
                         owner_id, added->is.kind->noun);
    GRUN_TRY(weigh(runtime, added->is.weight, err));
    if (enter_keys(runtime, added, condemned, err) != GRUN_OK) {
        grun_map_remove(&runtime->entries, added->id.text, ID_LENGTH);
        unweigh(runtime, added->is.weight);
        return err->status;
    }
    LIST_INSERT_HEAD(owner ? &owner->owned : &runtime->unowned, added, siblings);
    if (owner && !added->is.kind->idles) {
        added->is.lifetime.idle_ms = 0;
        return GRUN_OK;
    }
    LIST_INSERT_HEAD(&runtime->timed, added, timed);
    if (expiry_ms(added) < runtime->sweep_at_ms) {
        runtime->sweep_at_ms = expiry_ms(added);
        pthread_cond_signal(&runtime->wake);
    }
    return GRUN_OK;
}

static entry *entry_new(grun_principal principal, const grun_entry *given, const grun_id *id)
{
    name_key key = key_for(principal, given->name ? given->name : "");
    entry *made = grun_alloc(1, sizeof *made + key.size_bytes);
    if (!made)
        return NULL;
    *made = (entry){ *id, principal, *given, grun_now_ms() };
    memcpy(made->name_key, key.bytes, key.size_bytes);
    made->is.name = given->name ? made->name_key + sizeof principal : NULL;
    made->is.lifetime.owner = NULL;
    return made;
}

static grun_status add(grun_runtime *runtime, grun_principal principal, const grun_entry *given,
                       grun_id *out, grun_error *err)
{
    grun_id id;
    GRUN_TRY(grun_id_new(&id, err));
    GRUN_AUTO_FREE entry *added = entry_new(principal, given, &id);
    if (!added)
        return grun_no_memory(err, given->kind->noun);
    GRUN_TRY(grun_quota_take(principal, given->kind->quota, err));
    entry_list condemned = { NULL };
    pthread_mutex_lock(&runtime->lock);
    grun_status status = insert(runtime, added, given->lifetime.owner, &condemned, err);
    pthread_mutex_unlock(&runtime->lock);
    end_all(runtime, &condemned);
    if (status != GRUN_OK) {
        grun_quota_give_back(principal, given->kind->quota);
        return status;
    }
    added = NULL;
    *out = id;
    return GRUN_OK;
}

grun_status grun_registry_add(grun_runtime *runtime, grun_principal principal,
                              const grun_entry *given, grun_id *out, grun_error *err)
{
    grun_status status = add(runtime, principal, given, out, err);
    if (status != GRUN_OK)
        given->kind->end(given->object);
    grun_runtime_stir(runtime);
    return status;
}

static grun_status visit_entries(const grun_runtime *runtime, grun_principal principal,
                                 const grun_kind *kind, const char *id, grun_visitor visit,
                                 void *context, grun_error *err)
{
    entry *each;
    if (id) {
        GRUN_TRY(find_kind(runtime, principal, kind, id, &each, err));
        each->used_at_ms = grun_now_ms();
        return visit(context, &each->id, &each->is, err);
    }
    for (size_t i = 0; i < runtime->entries.capacity; i++) {
        each = runtime->entries.slots[i].value;
        if (each && each->principal == principal && each->is.kind == kind)
            GRUN_TRY(visit(context, &each->id, &each->is, err));
    }
    return GRUN_OK;
}

grun_status grun_registry_visit(grun_runtime *runtime, grun_principal principal,
                                const grun_kind *kind, const char *id, grun_visitor visit,
                                void *context, grun_error *err)
{
    pthread_mutex_lock(&runtime->lock);
    grun_status status = visit_entries(runtime, principal, kind, id, visit, context, err);
    pthread_mutex_unlock(&runtime->lock);
    return status;
}

static grun_status count_one(void *count, const grun_id *id, const grun_entry *each,
                             grun_error *err)
{
    (void)id, (void)each, (void)err;
    ++*(size_t *)count;
    return GRUN_OK;
}

size_t grun_registry_count(grun_runtime *runtime, grun_principal principal, const grun_kind *kind)
{
    size_t count = 0;
    grun_error none;
    GRUN_IGNORE(grun_registry_visit(runtime, principal, kind, NULL, count_one, &count, &none));
    return count;
}

grun_status grun_registry_get(grun_runtime *runtime, grun_principal principal,
                              const grun_kind *kind, const char *id, void *out, grun_error *err)
{
    entry *found;
    pthread_mutex_lock(&runtime->lock);
    grun_status status = find_kind(runtime, principal, kind, id, &found, err);
    if (status == GRUN_OK) {
        found->used_at_ms = grun_now_ms();
        kind->lend(found->is.object, out);
    }
    pthread_mutex_unlock(&runtime->lock);
    return status;
}

grun_status grun_registry_remove(grun_runtime *runtime, grun_principal principal,
                                 const grun_kind *kind, const char *id, grun_error *err)
{
    entry *found;
    entry_list condemned = { NULL };
    pthread_mutex_lock(&runtime->lock);
    grun_status status = find_kind(runtime, principal, kind, id, &found, err);
    if (status == GRUN_OK)
        condemn(runtime, found, &condemned);
    pthread_mutex_unlock(&runtime->lock);
    end_all(runtime, &condemned);
    return status;
}

void grun_runtime_stir(grun_runtime *runtime)
{
    if (atomic_exchange(&runtime->trim_at_ms, grun_now_ms() + QUIET_MS) != NEVER)
        return;
    pthread_mutex_lock(&runtime->lock);
    pthread_cond_signal(&runtime->wake);
    pthread_mutex_unlock(&runtime->lock);
}

/* Condemns what has been idle too long, and works out when that can next happen. */
static void sweep(grun_runtime *runtime, int64_t now_ms, entry_list *condemned)
{
    int64_t next_ms = NEVER;
    for (entry *each = LIST_FIRST(&runtime->timed), *next; each; each = next) {
        next = LIST_NEXT(each, timed);
        if (each->is.kind->busy && each->is.kind->busy(each->is.object))
            each->used_at_ms = now_ms;
        if (runtime->ending || expiry_ms(each) < now_ms)
            condemn(runtime, each, condemned);
        else
            next_ms = GRUN_MIN(next_ms, expiry_ms(each));
    }
    runtime->sweep_at_ms = GRUN_MAX(next_ms, now_ms + SWEEP_GAP_MS);
}

static void *janitor_main(void *argument)
{
    grun_runtime *runtime = argument;
    for (bool ending = false; !ending;) {
        entry_list condemned = { NULL };
        pthread_mutex_lock(&runtime->lock);
        int64_t due_ms = GRUN_MIN(runtime->sweep_at_ms, runtime->trim_at_ms);
        if (!runtime->ending)
            grun_cond_wait_until(&runtime->wake, &runtime->lock,
                                 grun_at_ms(due_ms == NEVER ? NEVER : due_ms + CLOCK_LAG_MS));
        int64_t now_ms = grun_now_ms();
        ending = runtime->ending;
        if (ending || now_ms >= runtime->sweep_at_ms)
            sweep(runtime, now_ms, &condemned);
        pthread_mutex_unlock(&runtime->lock);
        end_all(runtime, &condemned);

        int64_t trim_at_ms = runtime->trim_at_ms;
        if (now_ms >= trim_at_ms &&
            atomic_compare_exchange_strong(&runtime->trim_at_ms, &trim_at_ms, NEVER)) {
            grun_memory_trim();
            malloc_trim(0);
        }
    }
    return NULL;
}

grun_status grun_runtime_new(const grun_runtime_options *options, grun_runtime **out,
                             grun_error *err)
{
    GRUN_AUTO_FREE grun_runtime *runtime = grun_alloc(1, sizeof *runtime);
    if (!runtime)
        return grun_no_memory(err, "the runtime");
    *runtime = (grun_runtime){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .weight_limit_bytes = options->handle_limit_bytes,
        .started_ms = grun_now_ms(),
        .checkpoints = options->checkpoints,
        .vault = options->vault,
        .wake = PTHREAD_COND_INITIALIZER,
        .sweep_at_ms = NEVER,
        .trim_at_ms = NEVER,
    };
    GRUN_TRY(grun_models_new(&runtime->models, err));
    if (grun_thread_start(&runtime->janitor, "grun-janitor", janitor_main, runtime, err) !=
        GRUN_OK) {
        grun_models_free(runtime->models);
        return err->status;
    }
    *out = GRUN_MOVE(runtime);
    return GRUN_OK;
}

size_t grun_runtime_handle_bytes(grun_runtime *runtime)
{
    pthread_mutex_lock(&runtime->lock);
    size_t size_bytes = runtime->weight_bytes;
    pthread_mutex_unlock(&runtime->lock);
    return size_bytes;
}

int64_t grun_runtime_age_ms(const grun_runtime *runtime)
{
    return grun_now_ms() - runtime->started_ms;
}

grun_files *grun_runtime_checkpoints(const grun_runtime *runtime)
{
    return runtime->checkpoints;
}

struct grun_vault *grun_runtime_vault(const grun_runtime *runtime)
{
    return runtime->vault;
}

grun_models *grun_runtime_models(grun_runtime *runtime)
{
    return runtime->models;
}

void grun_runtime_free(grun_runtime *runtime)
{
    if (!runtime)
        return;
    pthread_mutex_lock(&runtime->lock);
    runtime->ending = true;
    pthread_cond_signal(&runtime->wake);
    pthread_mutex_unlock(&runtime->lock);
    pthread_join(runtime->janitor, NULL);
    grun_models_free(runtime->models);
    grun_map_clear(&runtime->entries);
    grun_map_clear(&runtime->names);
    grun_map_clear(&runtime->weighed);
    grun_free(runtime);
}
