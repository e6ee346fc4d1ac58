/* A config file is opened as a model's file is, and so with the same limits and errors. */
#include "server/api/config.h"

#include "common/rpc/text.h"
#include "server/runtime/models.h"

grun_status grun_config_read(const char *path, const ProtobufCMessageDescriptor *type, bool strict,
                             grun_arena *arena, void *out, grun_error *err)
{
    grun_model_home home;
    GRUN_AUTO(grun_files) files = NULL;
    GRUN_TRY(grun_model_files(path, &home, &files, err));
    if (!*home.name)
        return grun_invalid(err, "it is a folder");
    GRUN_SCOPED(grun_tensor) bytes = { 0 };
    GRUN_TRY(grun_files_read(files, home.name, NULL, &bytes, err));
    GRUN_TRY(grun_arena_hold(arena, bytes.buffer, err));
    return grun_decode_text(type, (grun_string){ bytes.data, grun_tensor_bytes(&bytes) },
                            &(grun_text_rules){ .strict = strict }, arena, out, err);
}
