/* Putting, borrowing, reading, naming and releasing handles. */
#include "client/handle.h"

#include <string.h>

#include "client/result.h"
#include "client/transport/transfer.h"
#include "common/rpc/tensors.h"

struct grun_handle {
    atomic_size_t refs;
    atomic_bool owned; /* the last reference releases the tensor */
    grun_client *client;
    grun_handle_info info;
    char id[]; /* and then the name and the fault */
};

/* Makes a handle that only borrows. */
static grun_status handle_new(grun_client *client, const Graphrun__Handle *kept, grun_handle **out,
                              grun_error *err)
{
    grun_tensor type = { (grun_dtype)kept->dtype };
    if (!grun_dtype_is_object(type.dtype) && (type.dtype || !*kept->fault))
        GRUN_TRY(grun_tensor_describe(kept->dtype, kept->shape, kept->n_shape, &type, err));
    size_t id_bytes = strlen(kept->id) + 1, name_bytes = strlen(kept->name) + 1;
    size_t fault_at = id_bytes + name_bytes, fault_bytes = strlen(kept->fault) + 1;
    grun_handle *handle = grun_alloc(1, sizeof *handle + fault_at + fault_bytes);
    if (!handle)
        return grun_no_memory(err, "a handle");
    *handle = (grun_handle){ .refs = 1, .client = grun_client_ref(client) };
    bool idles = kept->lifetime && kept->lifetime->until_case == GRAPHRUN__LIFETIME__UNTIL_IDLE_MS;
    handle->info = (grun_handle_info){
        .id = memcpy(handle->id, kept->id, id_bytes),
        .array = grun_array_of(&type),
        .idle_ms = idles ? kept->lifetime->idle_ms : 0,
        .name = *kept->name ? memcpy(handle->id + id_bytes, kept->name, name_bytes) : NULL,
        .size_bytes = kept->size_bytes,
        .replica = grun_id_replica(kept->id),
        .durable = kept->durable,
        .fault = *kept->fault ? memcpy(handle->id + fault_at, kept->fault, fault_bytes) : NULL,
    };
    *out = handle;
    return GRUN_OK;
}

grun_status grun_handle_adopt(grun_client *client, const Graphrun__Handle *kept, grun_handle **out,
                              grun_error *err)
{
    GRUN_TRY(handle_new(client, kept, out, err));
    (*out)->owned = !client->options.no_lease;
    return GRUN_OK;
}

void grun_handle_disown(grun_handle *handle)
{
    handle->owned = false;
}

static grun_status put(grun_client *client, grun_exchange *exchange, const grun_tensor *view,
                       grun_handle **out, grun_error *err)
{
    GRUN_SCOPED(grun_arena) arena = { 0 };
    Graphrun__Handle *kept;
    GRUN_TRY(grun_upload(client, exchange, view, &arena, &kept, err));
    return grun_handle_adopt(client, kept, out, err);
}

grun_status grun_handle_put(grun_client *client, const grun_array *array,
                            const grun_call_options *options, grun_handle **out, grun_error *err)
{
    GRUN_SCOPED(grun_exchange) exchange = { 0 };
    GRUN_TRY(grun_client_begin(client, options, &exchange, err));
    grun_tensor view;
    GRUN_TRY(grun_array_to_tensor(array, &view, err));
    GRUN_TRY(grun_exchange_keeper(&exchange, &view.buffer, err));
    GRUN_TRY(grun_homes_settle(&client->homes, 0, GRUN_CHECK_AFTER_MISHAP, &exchange, err));
    grun_error first;
    grun_status status = put(client, &exchange, &view, out, &first);
    if (status != GRUN_UNAVAILABLE && status != GRUN_NOT_FOUND)
        return status == GRUN_OK ? GRUN_OK : (*err = first).status;
    /* The home may be lost. At worst, a second try leaves a stray copy until its lifetime ends. */
    GRUN_TRY(grun_homes_settle(&client->homes, 0, GRUN_CHECK_ALWAYS, &exchange, err));
    return put(client, &exchange, &view, out, err);
}

grun_status grun_handle_borrow(grun_client *client, const char *id_or_name,
                               const grun_call_options *options, grun_handle **out, grun_error *err)
{
    GRUN_SCOPED(grun_arena) arena = { 0 };
    Graphrun__DescribeHandleRequest request = GRAPHRUN__DESCRIBE_HANDLE_REQUEST__INIT;
    request.handle = (char *)id_or_name;
    Graphrun__Handle *kept;
    GRUN_TRY(grun_client_call(client, id_or_name, options, &request.base, &arena, &kept, err));
    return handle_new(client, kept, out, err);
}

grun_status grun_handle_list(grun_client *client, const grun_call_options *options,
                             grun_result **out, grun_error *err)
{
    grun_client_flush(client);
    GRUN_SCOPED(grun_arena) arena = { 0 };
    Graphrun__ListHandlesRequest request = GRAPHRUN__LIST_HANDLES_REQUEST__INIT;
    Graphrun__ListHandlesResponse *reply;
    GRUN_TRY(grun_client_call(client, "", options, &request.base, &arena, &reply, err));
    GRUN_AUTO(grun_result) list = NULL;
    GRUN_TRY(grun_result_new(&list, err));
    grun_result *items = GRUN_ARENA_NEW(grun_result_arena(list), grun_result, reply->n_handles);
    if (!items)
        return grun_no_memory(err, "a list of handles");
    for (size_t i = 0; i < reply->n_handles; i++) {
        GRUN_TRY(handle_new(client, reply->handles[i], &items[i].handle, err));
        GRUN_TRY(grun_result_own_handle(list, &items[i], err));
    }
    *list = (grun_result){ GRUN_KIND_LIST, .items = items, .count = reply->n_handles };
    *out = GRUN_MOVE(list);
    return GRUN_OK;
}

grun_status grun_handle_save_as(const grun_handle *handle, const char *name,
                                const grun_call_options *options, grun_handle **out,
                                grun_error *err)
{
    GRUN_SCOPED(grun_arena) arena = { 0 };
    Graphrun__SaveHandleRequest request = GRAPHRUN__SAVE_HANDLE_REQUEST__INIT;
    request.handle = (char *)handle->id;
    request.name = (char *)name;
    Graphrun__Handle *saved;
    GRUN_TRY(
        grun_client_call(handle->client, handle->id, options, &request.base, &arena, &saved, err));
    return handle_new(handle->client, saved, out, err);
}

grun_status grun_handle_save(const grun_handle *handle, const char *name,
                             const grun_call_options *options, grun_error *err)
{
    grun_handle *saved;
    GRUN_TRY(grun_handle_save_as(handle, name, options, &saved, err));
    grun_handle_unref(saved);
    return GRUN_OK;
}

const grun_handle_info *grun_handle_describe(const grun_handle *handle)
{
    return &handle->info;
}

grun_status grun_handle_read(const grun_handle *handle, const grun_call_options *options,
                             grun_result **out, grun_error *err)
{
    GRUN_SCOPED(grun_exchange) exchange = { 0 };
    GRUN_TRY(grun_client_begin_at(handle->client, handle->id, options, &exchange, err));
    GRUN_SCOPED(grun_tensor) tensor = { 0 };
    GRUN_TRY(grun_download(&exchange, handle->id, false, NULL, &tensor, err));
    return grun_result_of_tensor(&tensor, out, err);
}

grun_status grun_handle_delete(grun_client *client, const char *id_or_name,
                               const grun_call_options *options, grun_error *err)
{
    Graphrun__ReleaseHandlesRequest request = GRAPHRUN__RELEASE_HANDLES_REQUEST__INIT;
    request.handles = (char *[]){ (char *)id_or_name };
    request.n_handles = 1;
    return grun_client_call(client, id_or_name, options, &request.base, NULL, NULL, err);
}

grun_status grun_handle_release(grun_handle *handle, const grun_call_options *options,
                                grun_error *err)
{
    GRUN_TRY(grun_handle_delete(handle->client, handle->id, options, err));
    grun_handle_disown(handle);
    return GRUN_OK;
}

grun_handle *grun_handle_ref(grun_handle *handle)
{
    if (handle)
        handle->refs++;
    return handle;
}

void grun_handle_unref(grun_handle *handle)
{
    if (!handle || --handle->refs)
        return;
    if (handle->owned)
        grun_client_drop(handle->client, handle->id);
    grun_client_unref(handle->client);
    grun_free(handle);
}
