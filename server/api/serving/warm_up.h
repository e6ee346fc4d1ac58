/* Running a new version before it takes traffic. */
#pragma once

#include "server/runtime/session.h"

/* Runs, `rounds` times each, the requests in the warm-up file of the model that was loaded from
 * `path`. Any failure is the version's. With no such file it is grun_model_warm(). */
GRUN_MUST_CHECK grun_status grun_serving_warm_up(const char *name, grun_session *session,
                                                 const char *path, int rounds,
                                                 const grun_stop *stop, grun_error *err);
