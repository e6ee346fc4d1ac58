/* gRPC's compressed messages. gRPC would inflate them without any bound, so the daemon does it. */
#pragma once

#include <grpc/byte_buffer.h>

#include "common/status.h"

static inline bool grun_message_is_compressed(const grpc_byte_buffer *message)
{
    return message->data.raw.compression != GRPC_COMPRESS_NONE;
}

/* Replaces a compressed message with its contents, which have the limit of an HTTP body. */
GRUN_MUST_CHECK grun_status grun_message_inflate(grpc_byte_buffer **message, grun_error *err);
