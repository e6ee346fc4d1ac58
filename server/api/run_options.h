/* What TensorFlow's RunOptions ask for, in its sessions' protocol and in TensorFlow Serving's. */
#pragma once

#include "common/stop.h"
#include "proto/tensorflow/master.pb-c.h"
#include "server/runtime/execution/trace.h"

#define GRUN_TF_DEVICE "/job:localhost/replica:0/task:0/device:CPU:0"

/* Stops with `parent`, or after the time-out of `options`, which may be NULL, or else after
 * `default_ms` unless that is 0. */
grun_stop grun_tf_run_stop(const Tensorflow__RunOptions *options, int64_t default_ms,
                           const grun_stop *parent);

/* Describes a trace in `arena`. The message points into the trace. */
GRUN_MUST_CHECK grun_status grun_tf_run_metadata(const grun_trace *trace, grun_arena *arena,
                                                 Tensorflow__RunMetadata **out, grun_error *err);
