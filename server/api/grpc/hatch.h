/* The daemon's end of a hatch (common/rpc/hatch.h). For the thread that runs a handler. */
#pragma once

#include <grpc/grpc.h>

#include "common/rpc/hatch.h"

/* The most that are served at once. Each has a thread. */
#define GRUN_MAX_HATCHES 64

/* Not if the reply is too large, or the client has left. */
bool grun_hatch_can_answer(const grun_hatch *hatch, const grpc_byte_buffer *reply);

/* Puts the reply in the hatch, if it can. After that it is necessary to await a request. */
bool grun_hatch_answer(grun_hatch *hatch, const grpc_byte_buffer *reply);

/* Tells a client that waits at the hatch that its answer comes by the call. */
void grun_hatch_decline(grun_hatch *hatch);

/* A copy of the next request. Closes the hatch and gives NULL if there is none in a moment. */
grpc_byte_buffer *grun_hatch_await(grun_hatch *hatch);
