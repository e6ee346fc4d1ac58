/* Putting, reading, naming, listing and releasing handles in the native service. */
#include "server/api/native/methods.h"

/* A Handle, with all that it points to. */
typedef struct handle_message {
    Graphrun__Handle handle;
    Graphrun__Lifetime lifetime;
    grun_handle_facts facts;
} handle_message;

/* The texts are borrowed. */
static Graphrun__Handle *write_handle(handle_message *to, const grun_handle_facts *facts,
                                      grun_lifetime lifetime)
{
    to->facts = *facts;
    to->lifetime = grun_native_lifetime_message(lifetime);
    graphrun__handle__init(&to->handle);
    to->handle.id = to->facts.id.text;
    to->handle.dtype = (Graphrun__DType)facts->dtype;
    to->handle.shape = to->facts.shape.dims;
    to->handle.n_shape = (size_t)facts->shape.rank;
    to->handle.lifetime = lifetime.owner || lifetime.idle_ms ? &to->lifetime : NULL;
    to->handle.size_bytes = facts->size_bytes;
    to->handle.durable = facts->durable;
    if (facts->fault)
        to->handle.fault = (char *)facts->fault;
    if (facts->name)
        to->handle.name = (char *)facts->name;
    return &to->handle;
}

grun_status grun_native_keep(grun_call *call, const grun_tensor *value, grun_lifetime lifetime,
                             Graphrun__Handle **out, grun_error *err)
{
    handle_message *kept = GRUN_ARENA_NEW(&call->outgoing.arena, handle_message, 1);
    if (!kept)
        return grun_no_memory(err, "a handle");
    grun_handle_facts facts = { .dtype = value->dtype,
                                .shape = value->shape,
                                .size_bytes = grun_tensor_held_bytes(value) };
    GRUN_TRY(grun_handle_keep(call->context, call->principal, value, lifetime, &facts.id, err));
    *out = write_handle(kept, &facts, lifetime);
    return GRUN_OK;
}

void grun_native_discard(grun_call *call, const char *id)
{
    grun_handle_discard(call->context, call->principal, id, grun_caller_of(call));
}

size_t grun_native_weigh(grun_call *call, const grun_tensor *tensor)
{
    /* Strings are walked and copied, where numbers are sent as they lie. */
    if (tensor->dtype == GRUN_STRING && grun_tensor_bytes(tensor) >= GRUN_SLOW_BYTES)
        grun_call_slow(call);
    size_t size_bytes = grun_tensor_wire_bytes(tensor);
    if (tensor->dtype == GRUN_STRING && size_bytes >= GRUN_SLOW_BYTES)
        grun_call_slow(call);
    return size_bytes;
}

grun_status grun_native_send_kept(grun_call *call, const grun_tensor *value, grun_lifetime lifetime,
                                  grun_error *err)
{
    Graphrun__Handle *handle;
    GRUN_TRY(grun_native_keep(call, value, lifetime, &handle, err));
    grun_status status = grun_call_send(call, &handle->base, err);
    if (status != GRUN_OK)
        grun_native_discard(call, handle->id);
    return status;
}

GRUN_NATIVE_HANDLER(put_handle)
{
    const Graphrun__PutHandleRequest *request = message;
    if (!request->tensor)
        return grun_invalid(err, "the request has no tensor");
    grun_lifetime lifetime;
    GRUN_TRY(grun_native_lifetime(request->lifetime, &lifetime, err));
    GRUN_SCOPED(grun_tensor) value = { 0 };
    GRUN_TRY(grun_tensor_from_message(request->tensor, &value, err));
    return grun_native_send_kept(call, &value, lifetime, err);
}

GRUN_NATIVE_HANDLER(read_handle)
{
    const Graphrun__ReadHandleRequest *request = message;
    GRUN_SCOPED(grun_tensor) value = { 0 };
    GRUN_TRY(grun_handle_read(call->context, call->principal, request->handle, grun_caller_of(call),
                              &value, err));
    size_t size_bytes = grun_native_weigh(call, &value);
    if (size_bytes > GRUN_MAX_INLINE_BYTES)
        return grun_fail(err, GRUN_OUT_OF_RANGE,
                         "the tensor's %zu bytes are above the limit of %zu for one message; "
                         "use Download",
                         size_bytes, GRUN_MAX_INLINE_BYTES);
    Graphrun__Tensor *reply;
    GRUN_TRY(grun_tensor_to_message(&value, &call->outgoing, &reply, err));
    return grun_call_send(call, &reply->base, err);
}

GRUN_NATIVE_HANDLER(release_handles)
{
    const Graphrun__ReleaseHandlesRequest *request = message;
    grun_status status = GRUN_OK;
    for (size_t i = 0; i < request->n_handles; i++) {
        if (status == GRUN_OK)
            status = grun_handle_release(call->context, call->principal, request->handles[i],
                                         grun_caller_of(call), err);
        else
            grun_native_discard(call, request->handles[i]);
    }
    GRUN_TRY(status);
    Graphrun__ReleaseHandlesResponse reply = GRAPHRUN__RELEASE_HANDLES_RESPONSE__INIT;
    return grun_call_send(call, &reply.base, err);
}

static Graphrun__Handle *write_facts(handle_message *to, const grun_handle_facts *facts)
{
    return write_handle(to, facts, (grun_lifetime){ .idle_ms = facts->idle_ms });
}

static grun_status send_facts(grun_call *call, const grun_handle_facts *facts, grun_error *err)
{
    handle_message reply;
    return grun_call_send(call, &write_facts(&reply, facts)->base, err);
}

GRUN_NATIVE_HANDLER(describe_handle)
{
    const Graphrun__DescribeHandleRequest *request = message;
    GRUN_SCOPED(grun_handle_list) list = { 0 };
    GRUN_TRY(grun_handles_describe(call->context, call->principal, request->handle, &list, err));
    return send_facts(call, list.handles.items, err);
}

GRUN_NATIVE_HANDLER(save_handle)
{
    const Graphrun__SaveHandleRequest *request = message;
    grun_handle_facts facts;
    GRUN_TRY(grun_handle_save(call->context, call->principal, request->handle, request->name,
                              grun_caller_of(call), &facts, err));
    return send_facts(call, &facts, err);
}

GRUN_NATIVE_HANDLER(list_handles)
{
    (void)message;
    grun_call_slow(call);
    GRUN_SCOPED(grun_handle_list) list = { 0 };
    GRUN_TRY(grun_handles_describe(call->context, call->principal, NULL, &list, err));
    Graphrun__ListHandlesResponse reply = GRAPHRUN__LIST_HANDLES_RESPONSE__INIT;
    reply.n_handles = list.handles.count;
    reply.handles = GRUN_ARENA_NEW(&call->outgoing.arena, Graphrun__Handle *, reply.n_handles);
    handle_message *all = GRUN_ARENA_NEW(&call->outgoing.arena, handle_message, reply.n_handles);
    if (!reply.handles || !all)
        return grun_no_memory(err, "a list of handles");
    for (size_t i = 0; i < reply.n_handles; i++)
        reply.handles[i] = write_facts(&all[i], &list.handles.items[i]);
    return grun_call_send(call, &reply.base, err);
}
