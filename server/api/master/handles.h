/* The runtime's handles as TensorFlow's client knows them.
 *
 * It wants a name of the form "first;id;device", and adds one reader op to its graph for each first
 * field, of the type that it first sees. So ours is "float32;<the handle's id>;<the device>". The
 * id alone, as a native client has it, is a name too, and so is a saved name. */
#pragma once

#include "common/vec.h"
#include "kernels/host.h"
#include "server/api/run_options.h"
#include "server/runtime/runtime.h"

/* The handles of one step. Set the first four fields, and leave the rest zero. */
typedef struct grun_step_handles {
    grun_runtime *runtime;
    grun_principal principal;
    const char *session; /* owns what the step keeps */
    grun_caller caller;
    GRUN_VEC(grun_id) kept;
} grun_step_handles;

/* Borrows `handles`. A name that is unknown or stale is GRUN_INVALID_ARGUMENT. */
grun_keeper grun_step_handles_keeper(grun_step_handles *handles);

/* Releases what the step kept, for when the client will never learn the names. */
void grun_step_handles_undo(grun_step_handles *handles);

void grun_step_handles_clear(grun_step_handles *handles);
