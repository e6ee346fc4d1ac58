/* Message bodies: gathering one within the size limit, and gzip and deflate in both directions. */
#pragma once

#include "common/buffer.h"
#include "common/vec.h"

#define GRUN_MAX_BODY_BYTES ((size_t)64 << 20)

/* All zeros is an empty one. Growing past GRUN_MAX_BODY_BYTES is GRUN_OUT_OF_RANGE. */
typedef struct grun_body {
    grun_buffer *buffer;
    char *data; /* in `buffer`, with a NUL after it once anything has been added */
    size_t size_bytes;
    size_t expected_bytes; /* a hint of the final size, or 0 */
    size_t aligned_at;     /* the byte at this offset gets GRUN_ALIGNMENT */
} grun_body;

void grun_body_clear(grun_body *body);

GRUN_MUST_CHECK grun_status grun_body_add(grun_body *body, const char *data, size_t size_bytes,
                                          grun_error *err);

typedef enum grun_coding {
    GRUN_IDENTITY,
    GRUN_GZIP,
    GRUN_DEFLATE,
    GRUN_CODINGS
} grun_coding;

const char *grun_coding_name(grun_coding coding);

/* Reads a Content-Encoding, which may be NULL. */
GRUN_MUST_CHECK grun_status grun_coding_read(const char *header, grun_coding *out, grun_error *err);

/* The coding that an Accept-Encoding, which may be NULL, likes best. */
grun_coding grun_coding_choose(const char *header);

/* Both replace the bytes, and leave them alone on failure and for GRUN_IDENTITY. */
GRUN_MUST_CHECK grun_status grun_body_decompress(grun_body *body, grun_coding coding,
                                                 grun_error *err);
GRUN_MUST_CHECK grun_status grun_reply_compress(grun_bytes *reply, grun_coding coding,
                                                grun_error *err);
