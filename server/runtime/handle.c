/* Handles: tensors in the registry or, if they are durable, in the vault. */
#include <stdlib.h>
#include <string.h>

#include "kernels/array/room.h"
#include "server/runtime/durable/vault.h"
#include "server/runtime/registry.h"

static void lend(void *tensor, void *out)
{
    *(grun_tensor *)out = grun_tensor_ref(tensor);
}

static void end(void *tensor)
{
    grun_tensor_clear(tensor);
    grun_free(tensor);
}

static const grun_kind handle_kind = {
    .noun = "handle",
    .why_missing = "was released or replaced, expired",
    .lend = lend,
    .end = end,
};

size_t grun_handle_count(grun_runtime *runtime, grun_principal principal)
{
    return grun_registry_count(runtime, principal, &handle_kind) +
           grun_vault_count(grun_runtime_vault(runtime), principal);
}

static grun_status keep(grun_runtime *runtime, grun_principal principal, const grun_tensor *value,
                        grun_lifetime lifetime, const char *name, grun_id *out, grun_error *err)
{
    grun_tensor *kept = grun_alloc(1, sizeof *kept);
    if (!kept)
        return grun_no_memory(err, "a handle");
    *kept = grun_tensor_ref(value);
    grun_entry entry = { &handle_kind, kept, lifetime, name, value->buffer };
    return grun_registry_add(runtime, principal, &entry, out, err);
}

grun_status grun_handle_keep(grun_runtime *runtime, grun_principal principal,
                             const grun_tensor *value, grun_lifetime lifetime, grun_id *out,
                             grun_error *err)
{
    return keep(runtime, principal, value, lifetime, NULL, out, err);
}

grun_status grun_handle_read_with_room(grun_runtime *runtime, grun_principal principal,
                                       const char *id, grun_caller caller, grun_tensor *out,
                                       grun_error *err)
{
    grun_status status = grun_registry_get(runtime, principal, &handle_kind, id, out, err);
    if (status == GRUN_OK || !grun_vault_has(grun_runtime_vault(runtime), principal, id))
        return status;
    return grun_vault_read(grun_runtime_vault(runtime), principal, id, caller, out, err);
}

grun_status grun_handle_read(grun_runtime *runtime, grun_principal principal, const char *id,
                             grun_caller caller, grun_tensor *out, grun_error *err)
{
    GRUN_SCOPED(grun_tensor) value = { 0 };
    GRUN_TRY(grun_handle_read_with_room(runtime, principal, id, caller, &value, err));
    if (grun_room_axis(&value)) {
        GRUN_TRY(grun_caller_warn(caller, err));
        GRUN_TRY(grun_room_close(&value, err));
    }
    *out = GRUN_MOVE(value);
    return GRUN_OK;
}

grun_status grun_handle_release(grun_runtime *runtime, grun_principal principal, const char *id,
                                grun_caller caller, grun_error *err)
{
    grun_status status = grun_registry_remove(runtime, principal, &handle_kind, id, err);
    if (status == GRUN_OK || !grun_vault_has(grun_runtime_vault(runtime), principal, id))
        return status;
    status = grun_vault_delete(grun_runtime_vault(runtime), principal, id, caller, err);
    grun_runtime_stir(runtime);
    return status;
}

void grun_handle_discard(grun_runtime *runtime, grun_principal principal, const char *id,
                         grun_caller caller)
{
    grun_error ignored;
    GRUN_IGNORE(grun_handle_release(runtime, principal, id, caller, &ignored));
}

grun_status grun_handle_check_name(const char *name, grun_error *err)
{
    size_t length = strlen(name);
    if (!length || length > GRUN_MAX_NAME_BYTES)
        return grun_invalid(err, "a name must have from 1 to %d bytes, but this has %zu",
                            GRUN_MAX_NAME_BYTES, length);
    if (!grun_text_is_printable(name))
        return grun_invalid(err, "the name \"%s\" has a control character, or is not UTF-8", name);
    if (grun_is_id(name))
        return grun_invalid(err, "the name \"%s\" would be taken for an id", name);
    return GRUN_OK;
}

static grun_handle_facts facts_of(const grun_id *id, const char *name, const grun_tensor *value)
{
    return (grun_handle_facts){ *id, name, value->dtype, value->shape,
                                grun_tensor_held_bytes(value) };
}

grun_status grun_handle_save(grun_runtime *runtime, grun_principal principal, const char *id,
                             const char *name, grun_caller caller, grun_handle_facts *out,
                             grun_error *err)
{
    GRUN_TRY(grun_handle_check_name(name, err));
    GRUN_SCOPED(grun_tensor) value = { 0 };
    GRUN_TRY(grun_handle_read(runtime, principal, id, caller, &value, err));
    grun_vault *vault = grun_runtime_vault(runtime);
    if (vault) {
        grun_status status = grun_vault_save(vault, principal, name, &value, caller, out, err);
        grun_runtime_stir(runtime);
        return status == GRUN_OK ? GRUN_OK : grun_error_prefix(err, "saving \"%s\"", name);
    }
    grun_id made;
    GRUN_TRY(keep(runtime, principal, &value, (grun_lifetime){ .idle_ms = GRUN_FOREVER }, name,
                  &made, err));
    *out = facts_of(&made, name, &value);
    return GRUN_OK;
}

grun_status grun_handle_list_add(grun_handle_list *list, grun_handle_facts facts, grun_error *err)
{
    const char **texts[] = { &facts.name, &facts.fault };
    for (size_t i = 0; i < GRUN_COUNT(texts); i++)
        if (*texts[i] && !(*texts[i] = grun_arena_text(&list->names, *texts[i], strlen(*texts[i]))))
            return grun_no_memory(err, "a list of handles");
    return GRUN_PUSH(&list->handles, facts, err);
}

static grun_status describe(void *list, const grun_id *id, const grun_entry *entry, grun_error *err)
{
    grun_handle_facts facts = facts_of(id, entry->name, entry->object);
    facts.idle_ms = entry->lifetime.idle_ms == GRUN_FOREVER ? 0 : entry->lifetime.idle_ms;
    return grun_handle_list_add(list, facts, err);
}

static int compare_handles(const void *left, const void *right)
{
    const grun_handle_facts *a = left, *b = right;
    if (!a->name != !b->name)
        return a->name ? -1 : 1;
    return a->name ? strcmp(a->name, b->name) : strcmp(a->id.text, b->id.text);
}

grun_status grun_handles_describe(grun_runtime *runtime, grun_principal principal, const char *id,
                                  grun_handle_list *list, grun_error *err)
{
    grun_vault *vault = grun_runtime_vault(runtime);
    if (id && grun_vault_has(vault, principal, id))
        return grun_vault_describe(vault, principal, id, list, err);
    GRUN_TRY(grun_registry_visit(runtime, principal, &handle_kind, id, describe, list, err));
    if (!id && vault)
        GRUN_TRY(grun_vault_describe(vault, principal, NULL, list, err));
    if (list->handles.count)
        qsort(list->handles.items, list->handles.count, sizeof(grun_handle_facts), compare_handles);
    return GRUN_OK;
}

void grun_handle_list_clear(grun_handle_list *list)
{
    grun_free(GRUN_MOVE(list->handles).items);
    grun_arena_clear(&list->names);
}
