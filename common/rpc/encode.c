/* protobuf-c hands its writer each `bytes` field whole and at its own address, so a loan is
 * recognised there and becomes a slice. All else is copied to one frame, between the loans. */
#include "common/rpc/encode.h"

#include <grpc/slice_buffer.h>
#include <string.h>

/* The key of a loan. */
typedef struct span {
    const void *data;
    size_t size_bytes;
} span;

typedef struct writer {
    ProtobufCBuffer base;
    const grun_map *loans;
    grpc_slice_buffer *slices; /* NULL only to measure the frame */
    grpc_slice frame;
    size_t written_bytes, sliced_bytes; /* of the frame */
} writer;

void grun_outgoing_clear(grun_outgoing *outgoing)
{
    grun_map_clear(&outgoing->loans);
    grun_arena_clear(&outgoing->arena);
}

grun_status grun_outgoing_lend(grun_outgoing *outgoing, ProtobufCBinaryData *field,
                               const void *data, size_t size_bytes, grun_buffer *keeper,
                               grun_error *err)
{
    if (keeper)
        GRUN_TRY(grun_arena_hold(&outgoing->arena, keeper, err));
    if (keeper && size_bytes >= GRUN_BULK_BYTES) {
        span *key = grun_arena_copy(&outgoing->arena, &(span){ data, size_bytes }, sizeof *key);
        if (!key)
            return grun_no_memory(err, "a message");
        GRUN_TRY(grun_map_put(&outgoing->loans, key, sizeof *key, keeper, err));
    }
    *field = (ProtobufCBinaryData){ size_bytes, (uint8_t *)data };
    return GRUN_OK;
}

static void unref(void *buffer)
{
    grun_buffer_unref(buffer);
}

static grpc_slice slice_kept_by(grun_buffer *keeper, const void *data, size_t size_bytes)
{
    return grpc_slice_new_with_user_data((void *)data, size_bytes, unref, grun_buffer_ref(keeper));
}

static grun_status frame_new(size_t size_bytes, grpc_slice *out, grun_error *err)
{
    if (size_bytes < GRUN_BULK_BYTES) {
        *out = grpc_slice_malloc(size_bytes);
        return GRUN_OK;
    }
    GRUN_AUTO(grun_buffer) buffer = grun_buffer_new(size_bytes);
    if (!buffer)
        return grun_no_memory(err, "a message");
    *out = slice_kept_by(buffer, buffer->data, size_bytes);
    return GRUN_OK;
}

static void slice_frame(writer *w)
{
    if (w->written_bytes > w->sliced_bytes)
        grpc_slice_buffer_add(w->slices,
                              grpc_slice_sub(w->frame, w->sliced_bytes, w->written_bytes));
    w->sliced_bytes = w->written_bytes;
}

static void append(ProtobufCBuffer *base, size_t size_bytes, const uint8_t *data)
{
    writer *w = (writer *)base;
    grun_buffer *keeper = NULL;
    if (size_bytes >= GRUN_BULK_BYTES)
        keeper = grun_map_get(w->loans, &(span){ data, size_bytes }, sizeof(span));
    if (!keeper) {
        if (w->slices && size_bytes)
            memcpy(GRPC_SLICE_START_PTR(w->frame) + w->written_bytes, data, size_bytes);
        w->written_bytes += size_bytes;
    } else if (w->slices) {
        slice_frame(w);
        grpc_slice_buffer_add(w->slices, slice_kept_by(keeper, data, size_bytes));
    }
}

grun_status grun_encode(const grun_outgoing *outgoing, const ProtobufCMessage *message,
                        grpc_byte_buffer **out, grun_error *err)
{
    size_t size_bytes = protobuf_c_message_get_packed_size(message);
    if (size_bytes > GRUN_MAX_MESSAGE_BYTES)
        return grun_fail(err, GRUN_OUT_OF_RANGE, "a %s of %zu bytes is above the limit of 2 GiB",
                         message->descriptor->name, size_bytes);

    writer w = { .base = { append }, .loans = &outgoing->loans };
    if (outgoing->loans.count) {
        protobuf_c_message_pack_to_buffer(message, &w.base);
        size_bytes = GRUN_MOVE(w.written_bytes);
    }
    GRUN_TRY(frame_new(size_bytes, &w.frame, err));
    *out = grpc_raw_byte_buffer_create(NULL, 0);
    w.slices = &(*out)->data.raw.slice_buffer;
    if (outgoing->loans.count)
        protobuf_c_message_pack_to_buffer(message, &w.base);
    else
        w.written_bytes = protobuf_c_message_pack(message, GRPC_SLICE_START_PTR(w.frame));
    slice_frame(&w);
    grpc_slice_unref(w.frame);
    return GRUN_OK;
}

void *grun_message_new(grun_arena *arena, const ProtobufCMessageDescriptor *type)
{
    void *message = grun_arena_alloc(arena, 1, type->sizeof_message);
    if (message)
        protobuf_c_message_init(type, message);
    return message;
}

void *grun_messages_new(grun_arena *arena, const ProtobufCMessageDescriptor *type, size_t count)
{
    void **list = GRUN_ARENA_NEW(arena, void *, count);
    char *messages = grun_arena_alloc(arena, count, type->sizeof_message);
    if (!list || !messages)
        return NULL;
    for (size_t i = 0; i < count; i++) {
        list[i] = messages + i * type->sizeof_message;
        protobuf_c_message_init(type, list[i]);
    }
    return list;
}
