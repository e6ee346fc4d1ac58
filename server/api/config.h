/* The operator's config files, in protobuf's text format. */
#pragma once

#include "common/arena.h"
#include "proto/tensorflow/model_config.pb-c.h"

/* `out` is the address of a pointer to the struct of `type`. `strict` refuses unknown fields. */
GRUN_MUST_CHECK grun_status grun_config_read(const char *path,
                                             const ProtobufCMessageDescriptor *type, bool strict,
                                             grun_arena *arena, void *out, grun_error *err);
