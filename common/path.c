/* Building and comparing paths. */
#include "common/path.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

grun_status grun_path_format(grun_path *out, grun_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    size_t length = (size_t)vsnprintf(out->text, sizeof out->text, format, args);
    va_end(args);
    if (length >= sizeof out->text)
        return grun_invalid(err, "a path is longer than %zu bytes", sizeof out->text - 1);
    return GRUN_OK;
}

grun_status grun_path_from(grun_string text, grun_path *out, grun_error *err)
{
    if (!text.size)
        return grun_invalid(err, "a path is empty");
    if (memchr(text.data, 0, text.size))
        return grun_invalid(err, "a path holds a NUL");
    return grun_path_format(out, err, "%.*s", (int)GRUN_MIN(text.size, PATH_MAX), text.data);
}

grun_status grun_path_join(const char *folder, const char *name, grun_path *out, grun_error *err)
{
    return grun_path_format(out, err, "%s%s%s", folder, *folder ? "/" : "", name);
}

bool grun_path_tidy(char *path)
{
    char *end = path;
    for (const char *part = path; *(part += strspn(part, "/"));) {
        size_t length = strcspn(part, "/");
        if (length == 2 && memcmp(part, "..", 2) == 0) {
            if (end == path)
                return false;
            char *slash = memrchr(path, '/', (size_t)(end - path));
            end = slash ? slash : path;
        } else if (length > 1 || *part != '.') {
            if (end > path)
                *end++ = '/';
            end = (char *)memmove(end, part, length) + length;
        }
        part += length;
    }
    *end = 0;
    return true;
}

const char *grun_path_within(const char *folder, const char *path)
{
    size_t length = strlen(folder);
    if (strncmp(path, folder, length) != 0 || (length && path[length] && path[length] != '/'))
        return NULL;
    return path + length + (path[length] == '/');
}

grun_status grun_path_error(const char *name, grun_error *err)
{
    grun_status status = errno == ENOENT || errno == ENOTDIR  ? GRUN_NOT_FOUND
                         : errno == EACCES || errno == EROFS  ? GRUN_PERMISSION_DENIED
                         : errno == ENOSPC || errno == EDQUOT ? GRUN_RESOURCE_EXHAUSTED
                                                              : GRUN_FAILED_PRECONDITION;
    return grun_fail(err, status, "%s%s%m", name, *name ? ": " : "");
}
