/* Encoding protobuf messages for gRPC, with no copy of bulk data. */
#pragma once

#include "common/map.h"
#include "common/rpc/decode.h"

/* The largest message that protobuf's libraries accept. */
#define GRUN_MAX_MESSAGE_BYTES ((size_t)INT32_MAX)

/* What a message under construction points to. All zeros is an empty one. */
typedef struct grun_outgoing {
    grun_arena arena; /* for the caller's structs too */
    grun_map loans;   /* from the address of bulk data to the buffer that keeps it alive */
} grun_outgoing;

void grun_outgoing_clear(grun_outgoing *outgoing);

/* Points `field` at the bytes. If they are bulk and `keeper` is not NULL, they are sent from where
 * they are, and gRPC holds a reference to `keeper` for as long as it needs them, which may be past
 * the end of the call. Other bytes must last until grun_encode(), which copies them.
 *
 * The bytes need not lie in `keeper`: an empty buffer with an `on_free` lends any memory. */
GRUN_MUST_CHECK grun_status grun_outgoing_lend(grun_outgoing *outgoing, ProtobufCBinaryData *field,
                                               const void *data, size_t size_bytes,
                                               grun_buffer *keeper, grun_error *err);

/* The result does not depend on `outgoing` or `message`; give it to grpc_byte_buffer_destroy(). A
 * message above GRUN_MAX_MESSAGE_BYTES is GRUN_OUT_OF_RANGE. */
GRUN_MUST_CHECK grun_status grun_encode(const grun_outgoing *outgoing,
                                        const ProtobufCMessage *message, grpc_byte_buffer **out,
                                        grun_error *err);

/* An empty message of `type` in the arena, or NULL if memory is refused. */
GRUN_MUST_CHECK void *grun_message_new(grun_arena *arena, const ProtobufCMessageDescriptor *type);

/* The same for a repeated field: an array of pointers to `count` of them. */
GRUN_MUST_CHECK void *grun_messages_new(grun_arena *arena, const ProtobufCMessageDescriptor *type,
                                        size_t count);
