/* The channel arguments that an operator gives the gRPC server. */
#pragma once

#include <grpc/grpc.h>

#include "common/arena.h"
#include "common/vec.h"

/* All zeros is none. */
typedef struct grun_channel_arguments {
    GRUN_VEC(grpc_arg) list;
    grun_arena arena;
} grun_channel_arguments;

void grun_channel_arguments_clear(grun_channel_arguments *arguments);

/* Adds an argument, in place of any with the same key. Its key and value are borrowed. */
GRUN_MUST_CHECK grun_status grun_channel_arguments_put(grun_channel_arguments *arguments,
                                                       grpc_arg argument, grun_error *err);

/* Puts each of "KEY=VALUE,...". A value is an integer if it looks like one. */
GRUN_MUST_CHECK grun_status grun_channel_arguments_parse(grun_channel_arguments *arguments,
                                                         const char *text, grun_error *err);
