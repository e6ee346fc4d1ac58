/* Decoding untrusted protobuf messages into protobuf-c's structs, with one copy of bulk data.
 *
 * A decoded message lives in an arena, and is never given to protobuf-c to free. As always with
 * protobuf-c, an absent message field is NULL (the value of a map entry too), an absent string is
 * "", and an enum may hold any number. Unknown fields are skipped. These are refused, by field
 * name: truncation, a wrong wire type, nesting past the limit, a NUL in a string, and a singular
 * message field that occurs twice. */
#pragma once

#include <grpc/byte_buffer.h>
#include <protobuf-c/protobuf-c.h>

#include "common/buffer.h"

/* How deep messages may nest. Protobuf's own libraries stop at the same depth. */
#define GRUN_MAX_MESSAGE_DEPTH 100

/* A `bytes` field of at least this size is bulk. */
#define GRUN_BULK_BYTES ((size_t)4096)

/* What becomes of bulk fields. */
typedef enum grun_bulk {
    /* Each is copied to an aligned buffer of its own, which the arena holds. */
    GRUN_BULK_LIFT,
    /* Each stays in the input, which must outlive its use. Its `len` is right, but its bytes can be
     * reached only through grun_payload_copy() and grun_payload_share(). */
    GRUN_BULK_LEAVE,
} grun_bulk;

/* Decodes what gRPC received. `out` is the address of a pointer to the struct of `type`. After a
 * failure the arena may hold garbage. */
GRUN_MUST_CHECK grun_status grun_decode(const ProtobufCMessageDescriptor *type,
                                        const grpc_byte_buffer *input, grun_bulk bulk,
                                        grun_arena *arena, void *out, grun_error *err);

/* The same for plain bytes of any size, with GRUN_BULK_LIFT. */
GRUN_MUST_CHECK grun_status grun_decode_bytes(const ProtobufCMessageDescriptor *type,
                                              const void *data, size_t size_bytes,
                                              grun_arena *arena, void *out, grun_error *err);

/* The same for bytes that lie in `file`. Large fields start paged out: see common/paging.h. */
GRUN_MUST_CHECK grun_status grun_decode_file(const ProtobufCMessageDescriptor *type,
                                             const void *data, size_t size_bytes, grun_buffer *file,
                                             grun_arena *arena, void *out, grun_error *err);

/* These take a `bytes` field, bulk or not, of a message that was decoded above and by no other
 * means. The first writes its `len` bytes to `to`. The second gives a new reference to a buffer
 * that holds exactly those bytes, which costs no copy if the field was lifted. */
void grun_payload_copy(const ProtobufCBinaryData *field, void *to);
GRUN_MUST_CHECK grun_status grun_payload_share(const ProtobufCBinaryData *field, grun_buffer **out,
                                               grun_error *err);

/* A decoded `bytes` field, whose data is never NULL. */
static inline grun_string grun_decoded_bytes(const ProtobufCBinaryData *bytes)
{
    return (grun_string){ bytes->len ? (const char *)bytes->data : "", bytes->len };
}
