/* Loading models. Thread-safe. */
#pragma once

#include "common/files.h"
#include "common/formats.h"
#include "server/dialects/formats.h"
#include "server/runtime/session.h"

/* Gives a session with no id, in which the model at `path` (see grun_model_read()) is ready to run.
 * Only the runs that set it up can read `files`. */
GRUN_MUST_CHECK grun_status grun_model_load(grun_runtime *runtime, const grun_files *files,
                                            const char *path, const grun_session_options *options,
                                            const grun_stop *stop, grun_missing_files *missing,
                                            grun_session **out, grun_error *err);

/* Opens, to read, the files that go with `path` on the daemon's disk: those in it, or beside it. */
GRUN_MUST_CHECK grun_status grun_model_files(const char *path, grun_model_home *home,
                                             grun_files **out, grun_error *err);

/* For serving: a GraphDef is given a default signature. */
GRUN_MUST_CHECK grun_status grun_model_load_from_disk(grun_runtime *runtime, const char *path,
                                                      const grun_stop *stop, grun_session **out,
                                                      grun_error *err);

/* Rehearses the default signature on zeros, if there is one and they suit it. */
void grun_model_warm(grun_session *session, const grun_stop *stop);
