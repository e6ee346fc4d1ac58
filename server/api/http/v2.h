/* KServe's v2 inference protocol over HTTP, with Triton's binary extension. */
#pragma once

#include "proto/kserve/inference.pb-c.h"
#include "server/api/http/route.h"
#include "server/runtime/execution/pipeline.h"

grun_routes grun_v2_routes(grun_runtime *runtime);

/* ---- For the files of this protocol */

/* Splits the exchange's subject, NAME or NAME/versions/V, in place. */
Inference__ModelRequest grun_v2_model(grun_exchange *exchange);

/* Starts an object in an array, with the members that describe a tensor, and leaves it open. */
void grun_v2_open_tensor(grun_json_writer *out, const char *name, const char *datatype,
                         const int64_t *dims, size_t rank);

GRUN_MUST_CHECK grun_status grun_v2_infer(grun_exchange *exchange, grun_error *err);
GRUN_MUST_CHECK grun_status grun_v2_pipeline(grun_exchange *exchange, grun_error *err);

/* Reads the body's "steps". They last as long as it and the arena. */
GRUN_MUST_CHECK grun_status grun_v2_read_steps(const grun_json *body, grun_arena *arena,
                                               grun_pipeline *out, grun_error *err);
