/* Moving tensors of any size to and from the daemon, in chunks. */
#pragma once

#include "client/client.h"
#include "common/tensor.h"

/* Keeps a copy of `tensor` on the daemon. The reply is in `arena`. This clears the `outgoing` of
 * the exchange, so no message may be under construction there. */
GRUN_MUST_CHECK grun_status grun_upload(grun_client *client, grun_exchange *exchange,
                                        const grun_tensor *tensor, grun_arena *arena,
                                        Graphrun__Handle **out, grun_error *err);

/* The same for the next bytes of a regular file, at least one, which are read as they are sent. */
GRUN_MUST_CHECK grun_status grun_upload_file(grun_client *client, grun_exchange *exchange, int fd,
                                             size_t size_bytes, grun_arena *arena,
                                             Graphrun__Handle **out, grun_error *err);

/* Gives a tensor that owns its elements, unless they go to `into`, which has room for them. With
 * `release`, success frees the daemon's. */
GRUN_MUST_CHECK grun_status grun_download(grun_exchange *exchange, const char *id, bool release,
                                          void *into, grun_tensor *out, grun_error *err);
