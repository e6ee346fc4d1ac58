/* Each principal's part of --checkpoint-dir. */
#pragma once

#include "common/files.h"
#include "server/runtime/runtime.h"

/* Gives the files that a principal's graphs may use, which last as long as the runtime: the
 * subfolder of its name or, for GRUN_ANONYMOUS, the whole. NULL if the daemon has no folder. */
GRUN_MUST_CHECK grun_status grun_checkpoints_of(const grun_runtime *runtime,
                                                grun_principal principal, const grun_files **out,
                                                grun_error *err);
