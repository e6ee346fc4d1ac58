/* Protobuf's text format, for any message that protobuf-c describes. */
#pragma once

#include "common/rpc/decode.h"
#include "common/vec.h"

typedef struct grun_text_rules {
    bool strict; /* refuses unknown fields, which are otherwise skipped */
    /* If set, gives the value of a name in an int32 field that stands for an enum. */
    bool (*constant)(const char *name, int32_t *out);
    /* If set, the one type that may be written out as "[host/package.Type] { ... }" in an Any. */
    const ProtobufCMessageDescriptor *any;
} grun_text_rules;

/* Whether the bytes begin as text does, and not as a binary message. */
bool grun_is_text(const void *data, size_t size_bytes);

/* As grun_decode_bytes(), for UTF-8, or UTF-16 with a byte-order mark. Errors begin with the line
 * and column. */
GRUN_MUST_CHECK grun_status grun_decode_text(const ProtobufCMessageDescriptor *type,
                                             grun_string text, const grun_text_rules *rules,
                                             grun_arena *arena, void *out, grun_error *err);
