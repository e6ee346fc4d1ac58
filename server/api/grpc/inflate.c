/* Inflating a gRPC message as an HTTP body, whose two codings are the same. */
#include "server/api/grpc/inflate.h"

#include "server/api/body.h"

static void unref_buffer(void *buffer)
{
    grun_buffer_unref(buffer);
}

static grun_status inflate(const grpc_byte_buffer *message, grun_body *out, grun_error *err)
{
    const grpc_slice_buffer *slices = &message->data.raw.slice_buffer;
    out->expected_bytes = slices->length;
    for (const grpc_slice *s = slices->slices; s < slices->slices + slices->count; s++)
        GRUN_TRY(
            grun_body_add(out, (const char *)GRPC_SLICE_START_PTR(*s), GRPC_SLICE_LENGTH(*s), err));
    bool is_gzip = message->data.raw.compression == GRPC_COMPRESS_GZIP;
    return grun_body_decompress(out, is_gzip ? GRUN_GZIP : GRUN_DEFLATE, err);
}

grun_status grun_message_inflate(grpc_byte_buffer **message, grun_error *err)
{
    GRUN_SCOPED(grun_body) body = { 0 };
    if (inflate(*message, &body, err) != GRUN_OK)
        return grun_error_prefix(err, "compressed request");
    grpc_slice plain = grpc_slice_new_with_user_data(body.data, body.size_bytes, unref_buffer,
                                                     GRUN_MOVE(body.buffer));
    grpc_byte_buffer_destroy(*message);
    *message = grpc_raw_byte_buffer_create(&plain, 1);
    grpc_slice_unref(plain);
    return GRUN_OK;
}
