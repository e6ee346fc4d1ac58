/* Principals' names are fit to be folders' names. */
#include "server/runtime/principals/checkpoints.h"

#include "server/runtime/principals/access.h"

grun_status grun_checkpoints_of(const grun_runtime *runtime, grun_principal principal,
                                const grun_files **out, grun_error *err)
{
    grun_files *all = grun_runtime_checkpoints(runtime);
    if (all && principal != GRUN_ANONYMOUS)
        return grun_files_part(all, grun_principal_name(principal), out, err);
    *out = all;
    return GRUN_OK;
}
