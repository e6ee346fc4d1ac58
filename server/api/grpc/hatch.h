/* The daemon's end of a hatch (common/rpc/hatch.h). For the thread that runs a handler. */
#pragma once

#include "common/rpc/hatch.h"
#include "server/api/grpc/poller.h"

/* Puts the reply in the hatch, unless it is too large, the client has left, or other calls need the
 * thread. After that it is necessary to await a request. */
bool grun_hatch_answer(grun_hatch *hatch, const grun_poller *poller, const grpc_byte_buffer *reply);

/* Tells a client that waits at the hatch that its answer comes by the call. */
void grun_hatch_decline(grun_hatch *hatch);

/* A copy of the next request. Closes the hatch and gives NULL if there is none in a moment, or if
 * the queue has an event first. */
grpc_byte_buffer *grun_hatch_await(grun_hatch *hatch, grun_poller *poller);
