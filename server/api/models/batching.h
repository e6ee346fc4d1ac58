/* How each version of a model is batched, by TensorFlow Serving's flags or by Triton's config. */
#pragma once

#include "proto/tensorflow/model_config.pb-c.h"
#include "server/runtime/execution/batcher.h"

typedef struct grun_batching_flags {
    bool enabled, per_model;
    const char *file;     /* or NULL */
    grun_batching common; /* set by grun_batching_configure() */
} grun_batching_flags;

/* Checks the flags and reads their file, once the thread pool has started. */
GRUN_MUST_CHECK grun_status grun_batching_configure(grun_batching_flags *flags, grun_error *err);

/* Leaves `out` alone if the config asks for no batching. */
GRUN_MUST_CHECK grun_status grun_batching_of_triton(const Config__TritonModel *config,
                                                    grun_batching *out, grun_error *err);

/* Gives a batcher, if it is to have one, to the session that has just been loaded from `path`.
 * `own` takes the place of the flags, unless it is all zeros. */
GRUN_MUST_CHECK grun_status grun_batching_apply(const grun_batching_flags *flags,
                                                const grun_batching *own, const char *name,
                                                const char *path, grun_session *session,
                                                grun_error *err);
