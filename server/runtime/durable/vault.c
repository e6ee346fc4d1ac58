/* The index of the state folder, and its quotas.
 *
 * Whoever saves, loads or deletes a name first claims its slot, and changes the index before
 * letting go, so the index and the disk see the same order. A reader that finds a copy in memory
 * needs no claim, and gets the old value until the new one is safe. */
#include "server/runtime/durable/vault.h"

#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/map.h"
#include "common/thread.h"
#include "server/runtime/durable/shelf.h"
#include "server/runtime/durable/state_dir.h"
#include "server/runtime/principals/access.h"
#include "server/runtime/principals/quotas.h"

#define BLOCK_BYTES 4096           /* files are charged in whole blocks */
#define MEMORY_BYTES_PER_NAME 4096 /* so that the index takes about an eighth of the memory */
#define PATIENCE_NS 20000000       /* between two looks at the `stop` of one who awaits a claim */

typedef struct usage {
    size_t size_bytes, names;
} usage;

/* A principal's folder. Its principal may have left the file of tokens. */
typedef struct owner {
    grun_map slots; /* by file */
    usage used;
    char name[];
} owner;

/* A file that exists, or that somebody is about to make. */
typedef struct slot {
    owner *owner;
    struct saved *saved; /* or NULL; stays as it is for whoever has the claim */
    size_t charged_bytes;
    int suitors; /* who have the claim or await it */
    bool claimed;
    char file[];
} slot;

/* One value of a name. */
typedef struct saved {
    grun_id id;
    slot *slot;
    grun_tensor_header header; /* of an unreadable file: at most a name */
    grun_status fault;
    char *why; /* if there is a fault */
    grun_copy copy;
} saved;

struct grun_vault {
    grun_vault_options options;
    int root;

    pthread_mutex_t lock;
    pthread_cond_t unclaimed;
    grun_map owners, ids;
    usage used;
};

/* ---- The index. All of this needs the lock. */

static owner *owner_named(const grun_vault *vault, const char *name)
{
    return grun_map_get(&vault->owners, name, strlen(name));
}

static saved *find(const grun_vault *vault, grun_principal principal, const char *key)
{
    const owner *folder = owner_named(vault, grun_principal_name(principal));
    size_t length = strnlen(key, GRUN_MAX_NAME_BYTES + 1);
    if (!folder || length > GRUN_MAX_NAME_BYTES)
        return NULL;
    saved *by_id = grun_map_get(&vault->ids, key, length);
    if (by_id)
        return by_id->slot->owner == folder && by_id->slot->saved == by_id ? by_id : NULL;
    grun_state_file file = grun_file_for(key);
    const slot *by_name = grun_map_get(&folder->slots, file.text, strlen(file.text));
    return by_name ? by_name->saved : NULL;
}

static grun_status expect(const grun_vault *vault, grun_principal principal, const char *key,
                          saved **out, grun_error *err)
{
    *out = find(vault, principal, key);
    return *out ? GRUN_OK
                : grun_fail(err, GRUN_NOT_FOUND,
                            "there is no handle \"%.200s\": it was released or replaced", key);
}

/* Finds a struct that ends with its key, at `key_at`, or adds one that is otherwise all zeros. */
static void *find_or_add(grun_map *map, const char *key, size_t key_at, grun_error *err)
{
    size_t length = strlen(key);
    char *item = grun_map_get(map, key, length);
    if (item)
        return item;
    item = grun_alloc_zeroed(1, GRUN_ROUND_UP(key_at + length + 1, sizeof(void *)));
    if (!item)
        grun_memory_explain(err, "a saved name");
    else if (grun_map_put(map, memcpy(item + key_at, key, length + 1), length, item, err) !=
             GRUN_OK)
        grun_free(GRUN_MOVE(item));
    return item;
}

static grun_status slot_for(grun_vault *vault, const char *owner_name, const char *file, slot **out,
                            grun_error *err)
{
    owner *folder = find_or_add(&vault->owners, owner_name, offsetof(owner, name), err);
    *out = folder ? find_or_add(&folder->slots, file, offsetof(slot, file), err) : NULL;
    if (!*out)
        return GRUN_RESOURCE_EXHAUSTED;
    (*out)->owner = folder;
    return GRUN_OK;
}

/* Its id finds it once its slot holds it. */
static grun_status saved_new(grun_vault *vault, slot *home, saved **out, grun_error *err)
{
    GRUN_AUTO_FREE saved *made = grun_alloc_zeroed(1, sizeof *made);
    if (!made)
        return grun_no_memory(err, "a saved name");
    made->slot = home;
    GRUN_TRY(grun_id_new(&made->id, err));
    GRUN_TRY(grun_map_put(&vault->ids, made->id.text, strlen(made->id.text), made, err));
    *out = GRUN_MOVE(made);
    return GRUN_OK;
}

static void charge(grun_vault *vault, slot *home, size_t size_bytes)
{
    usage *const totals[] = { &vault->used, &home->owner->used };
    for (size_t i = 0; i < GRUN_COUNT(totals); i++) {
        totals[i]->size_bytes += size_bytes - home->charged_bytes;
        totals[i]->names += (size_t)(!!size_bytes - !!home->charged_bytes);
    }
    home->charged_bytes = size_bytes;
}

static size_t charge_for(size_t file_bytes)
{
    return GRUN_ROUND_UP(GRUN_MAX(file_bytes, (size_t)1), BLOCK_BYTES);
}

/* Charges a slot for the larger of the file that it has and the one that it is to get. */
static grun_status reserve(grun_vault *vault, slot *home, size_t file_bytes, grun_error *err)
{
    size_t size_bytes = charge_for(file_bytes);
    if (size_bytes <= home->charged_bytes)
        return GRUN_OK;
    const grun_vault_options *given = &vault->options;
    size_t sharers = grun_quotas_are_shared() ? 2 : 1;
    size_t most_names = grun_memory_limit() / MEMORY_BYTES_PER_NAME;
    const struct {
        const char *whose, *flag;
        usage used, most;
    } quotas[] = {
        { "the state folder", "--state-limit", vault->used, { given->limit_bytes, most_names } },
        { "the principal",
          "--principal-state-limit",
          home->owner->used,
          { given->principal_limit_bytes ?: given->limit_bytes / sharers, most_names / sharers } },
    };
    for (size_t i = 0; i < GRUN_COUNT(quotas); i++) {
        usage used = quotas[i].used, most = quotas[i].most;
        if (used.size_bytes - home->charged_bytes + size_bytes > most.size_bytes)
            return grun_fail(err, GRUN_RESOURCE_EXHAUSTED,
                             "%zu bytes would take %s past its limit of %zu MiB (%s)", size_bytes,
                             quotas[i].whose, most.size_bytes >> 20, quotas[i].flag);
        if (!home->charged_bytes && used.names >= most.names)
            return grun_fail(err, GRUN_RESOURCE_EXHAUSTED,
                             "%s is at its limit of %zu names (set by --memory-limit)",
                             quotas[i].whose, most.names);
    }
    charge(vault, home, size_bytes);
    return GRUN_OK;
}

/* ---- Claims */

typedef struct claim {
    grun_vault *vault;
    slot *slot;          /* or NULL */
    grun_spot spot;      /* set once the claim is won */
    size_t charge_bytes; /* for the slot, when the claim ends */
    saved *spare;        /* a value that is not in its slot, and ends with the claim; or NULL */
} claim;

static void saved_free(saved *value)
{
    if (!value)
        return;
    grun_shelf_drop(&value->copy);
    grun_free(value->why);
    grun_free(value);
}

static void claim_clear(claim *held)
{
    grun_vault *vault = held->vault;
    slot *home = held->slot;
    if (!home)
        return;
    pthread_mutex_lock(&vault->lock);
    if (held->spot.file) {
        charge(vault, home, held->charge_bytes);
        home->claimed = false;
        pthread_cond_broadcast(&vault->unclaimed);
    }
    if (held->spare)
        grun_map_remove(&vault->ids, held->spare->id.text, strlen(held->spare->id.text));
    if (!--home->suitors && !home->saved)
        grun_free(grun_map_remove(&home->owner->slots, home->file, strlen(home->file)));
    pthread_mutex_unlock(&vault->lock);
    saved_free(held->spare);
}

/* Needs the lock, and lets go of it while it waits. */
static grun_status win(claim *held, slot *home, const grun_stop *stop, grun_error *err)
{
    grun_vault *vault = held->vault;
    held->slot = home;
    home->suitors++;
    while (home->claimed) {
        GRUN_TRY(grun_stop_check(stop, err));
        grun_cond_wait_until(&vault->unclaimed, &vault->lock,
                             grun_at_ns(grun_now_ns() + PATIENCE_NS));
    }
    home->claimed = true;
    held->spot = (grun_spot){ vault->root, home->owner->name, home->file };
    held->charge_bytes = home->charged_bytes;
    return GRUN_OK;
}

static void unlock_at(pthread_mutex_t **lock)
{
    pthread_mutex_unlock(*lock);
}

/* Holds the vault's lock until the end of the scope. */
#define LOCK(vault)                     \
    pthread_mutex_lock(&(vault)->lock); \
    __attribute__((cleanup(unlock_at), unused)) pthread_mutex_t *locked = &(vault)->lock

static grun_status claim_existing(claim *held, grun_principal principal, const char *key,
                                  grun_caller caller, grun_error *err)
{
    GRUN_TRY(grun_caller_warn(caller, err));
    LOCK(held->vault);
    saved *found;
    GRUN_TRY(expect(held->vault, principal, key, &found, err));
    GRUN_TRY(win(held, found->slot, caller.stop, err));
    return expect(held->vault, principal, key, &found, err);
}

/* Takes all that a save needs, so that nothing can fail once the disk has changed. */
static grun_status claim_room(claim *held, grun_principal principal,
                              const grun_tensor_header *header, const grun_stop *stop,
                              grun_error *err)
{
    grun_vault *vault = held->vault;
    LOCK(vault);
    slot *home;
    GRUN_TRY(slot_for(vault, grun_principal_name(principal), grun_file_for(header->name).text,
                      &home, err));
    GRUN_TRY(win(held, home, stop, err));
    GRUN_TRY(reserve(vault, home, header->file_bytes, err));
    return saved_new(vault, home, &held->spare, err);
}

/* Follows a change to the disk, by swapping the slot's value with the spare. The index follows the
 * folder even if that cannot be synced. */
static grun_status commit(claim *held, grun_error *err)
{
    grun_status status = grun_spot_sync(&held->spot, err);
    LOCK(held->vault);
    saved *now = held->spare;
    held->spare = held->slot->saved;
    held->slot->saved = now;
    held->charge_bytes = now ? charge_for(now->header.file_bytes) : 0;
    return status;
}

/* ---- Faults */

/* `key` stands in for a name that was lost with the header. */
static grun_status blame(const saved *value, const char *key, grun_error *err)
{
    return grun_error_prefix(err, "saved tensor \"%s\"",
                             *value->header.name ? value->header.name : key);
}

static grun_status expect_sound(const saved *value, const char *key, grun_error *err)
{
    if (!value->fault)
        return GRUN_OK;
    grun_error_set(err, value->fault, "%s", value->why);
    return blame(value, key, err);
}

/* Remembers `err`, so that the file is reported and not read again. */
static grun_status condemn(grun_vault *vault, saved *value, grun_error *err)
{
    size_t size_bytes = strlen(err->message) + 1;
    char *why = grun_alloc(size_bytes, 1);
    if (!why)
        return grun_no_memory(err, "the report of a damaged file");
    pthread_mutex_lock(&vault->lock);
    value->why = memcpy(why, err->message, size_bytes);
    value->fault = err->status;
    pthread_mutex_unlock(&vault->lock);
    blame(value, value->slot->file, err);
    if (vault->options.on_fault)
        vault->options.on_fault(value->slot->owner->name, err->message);
    return GRUN_OK;
}

/* ---- Saving, reading and deleting */

/* The name is borrowed. */
static grun_handle_facts facts_of(const saved *value)
{
    const grun_tensor_header *header = &value->header;
    return (grun_handle_facts){
        .id = value->id,
        .name = *header->name ? header->name : NULL,
        .dtype = header->dtype,
        .shape = header->shape,
        .size_bytes = grun_tensor_header_held_bytes(header),
        .durable = true,
    };
}

grun_status grun_vault_save(grun_vault *vault, grun_principal principal, const char *name,
                            const grun_tensor *value, grun_caller caller, grun_handle_facts *out,
                            grun_error *err)
{
    if (grun_dtype_is_object(value->dtype))
        return grun_fail(err, GRUN_UNIMPLEMENTED, "a %s cannot be written to the state folder",
                         grun_dtype_text(value->dtype));
    GRUN_TRY(grun_caller_warn(caller, err));
    grun_tensor_header header = grun_tensor_file_plan(name, value);
    GRUN_SCOPED(claim) held = { vault };
    GRUN_TRY(claim_room(&held, principal, &header, caller.stop, err));
    GRUN_TRY(grun_spot_replace(&held.spot, &header, value, caller.stop, err));

    saved *made = held.spare;
    made->header = header;
    grun_shelf_put(&made->copy, value);
    GRUN_TRY(commit(&held, err));
    *out = facts_of(made);
    out->name = name;
    return GRUN_OK;
}

/* Leaves `out` alone if there is no copy in memory. */
static grun_status read_copy(grun_vault *vault, grun_principal principal, const char *key,
                             grun_tensor *out, grun_error *err)
{
    LOCK(vault);
    saved *found;
    GRUN_TRY(expect(vault, principal, key, &found, err));
    return grun_shelf_get(&found->copy, out) ? GRUN_OK : expect_sound(found, key, err);
}

static grun_status load(const claim *held, const grun_stop *stop, grun_tensor *out, grun_error *err)
{
    saved *wanted = held->slot->saved;
    grun_tensor_header header;
    GRUN_SCOPED(grun_tensor) value = { 0 };
    grun_status status = grun_spot_read(&held->spot, stop, &header, &value, err);
    /* A handle never changes its value, whatever happens to the folder. */
    if (status == GRUN_OK && header.crc != wanted->header.crc)
        status = grun_damaged(err, "it was replaced while the daemon ran");
    if (status == GRUN_DATA_LOSS || status == GRUN_FAILED_PRECONDITION)
        return condemn(held->vault, wanted, err) ?: status;
    if (status != GRUN_OK)
        return blame(wanted, "", err) ?: status;
    grun_shelf_put(&wanted->copy, &value);
    *out = GRUN_MOVE(value);
    return GRUN_OK;
}

grun_status grun_vault_read(grun_vault *vault, grun_principal principal, const char *key,
                            grun_caller caller, grun_tensor *out, grun_error *err)
{
    grun_tensor value = { 0 };
    GRUN_TRY(read_copy(vault, principal, key, &value, err));
    if (!value.dtype) {
        GRUN_SCOPED(claim) held = { vault };
        GRUN_TRY(claim_existing(&held, principal, key, caller, err));
        GRUN_TRY(read_copy(vault, principal, key, &value, err)); /* left by the last to claim it */
        if (!value.dtype)
            GRUN_TRY(load(&held, caller.stop, &value, err));
    }
    *out = value;
    return GRUN_OK;
}

grun_status grun_vault_delete(grun_vault *vault, grun_principal principal, const char *key,
                              grun_caller caller, grun_error *err)
{
    GRUN_SCOPED(claim) held = { vault };
    GRUN_TRY(claim_existing(&held, principal, key, caller, err));
    if (grun_spot_remove(&held.spot, err) != GRUN_OK || commit(&held, err) != GRUN_OK)
        return grun_error_prefix(err, "deleting \"%s\"", key);
    return GRUN_OK;
}

/* ---- Questions */

bool grun_vault_has(grun_vault *vault, grun_principal principal, const char *key)
{
    if (!vault)
        return false;
    LOCK(vault);
    return find(vault, principal, key);
}

size_t grun_vault_count(grun_vault *vault, grun_principal principal)
{
    if (!vault)
        return 0;
    LOCK(vault);
    const owner *folder = owner_named(vault, grun_principal_name(principal));
    return folder ? folder->used.names : 0;
}

static grun_status describe(const saved *value, grun_handle_list *list, grun_error *err)
{
    grun_handle_facts facts = facts_of(value);
    grun_error fault;
    if (expect_sound(value, value->slot->file, &fault) != GRUN_OK)
        facts.fault = fault.message;
    return grun_handle_list_add(list, facts, err);
}

grun_status grun_vault_describe(grun_vault *vault, grun_principal principal, const char *key,
                                grun_handle_list *list, grun_error *err)
{
    LOCK(vault);
    if (key) {
        saved *found;
        GRUN_TRY(expect(vault, principal, key, &found, err));
        GRUN_TRY(expect_sound(found, key, err));
        return describe(found, list, err);
    }
    const owner *folder = owner_named(vault, grun_principal_name(principal));
    for (size_t i = 0; folder && i < folder->slots.capacity; i++) {
        const slot *each = folder->slots.slots[i].value;
        if (each && each->saved)
            GRUN_TRY(describe(each->saved, list, err));
    }
    return GRUN_OK;
}

/* ---- Opening and closing */

static grun_status adopt(void *context, const grun_spot *spot, size_t size_bytes, grun_error *err)
{
    grun_vault *vault = context;
    slot *home;
    GRUN_TRY(slot_for(vault, spot->owner, spot->file, &home, err));
    GRUN_TRY(saved_new(vault, home, &home->saved, err));
    charge(vault, home, charge_for(size_bytes));
    grun_status status = grun_spot_read(spot, NULL, &home->saved->header, NULL, err);
    if (status == GRUN_OK || status == GRUN_RESOURCE_EXHAUSTED)
        return status;
    grun_name_of_file(spot->file, home->saved->header.name);
    return condemn(vault, home->saved, err);
}

grun_status grun_vault_open(const grun_vault_options *options, grun_vault **out, grun_error *err)
{
    GRUN_AUTO(grun_vault) vault = grun_alloc(1, sizeof *vault);
    if (!vault)
        return grun_no_memory(err, "the state folder");
    *vault = (grun_vault){ *options, -1, .lock = PTHREAD_MUTEX_INITIALIZER,
                           .unclaimed = PTHREAD_COND_INITIALIZER };
    GRUN_TRY(grun_state_dir_open(options->path, &vault->root, err));
    GRUN_TRY(grun_state_dir_scan(vault->root, adopt, vault, err));
    struct statvfs disk;
    if (fstatvfs(vault->root, &disk) != 0)
        return grun_disk_fail(err, "measuring the disk");
    if (!options->limit_bytes)
        vault->options.limit_bytes = (disk.f_bavail * disk.f_frsize + vault->used.size_bytes) / 2;
    *out = GRUN_MOVE(vault);
    return GRUN_OK;
}

static void free_values(grun_map *map)
{
    for (size_t i = 0; i < map->capacity; i++)
        grun_free(map->slots[i].value);
    grun_map_clear(map);
}

void grun_vault_free(grun_vault *vault)
{
    if (!vault)
        return;
    for (size_t i = 0; i < vault->ids.capacity; i++)
        saved_free(vault->ids.slots[i].value);
    grun_map_clear(&vault->ids);
    for (size_t i = 0; i < vault->owners.capacity; i++)
        if (vault->owners.slots[i].value)
            free_values(&((owner *)vault->owners.slots[i].value)->slots);
    free_values(&vault->owners);
    if (vault->root >= 0)
        close(vault->root);
    grun_free(vault);
}
