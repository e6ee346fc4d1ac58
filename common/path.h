/* Paths as text. Nothing here touches the disk. */
#pragma once

#include <limits.h>

#include "common/status.h"

typedef struct grun_path {
    char text[PATH_MAX];
} grun_path;

/* The element of a string tensor, as a path. */
GRUN_MUST_CHECK grun_status grun_path_from(grun_string text, grun_path *out, grun_error *err);

GRUN_MUST_CHECK grun_status grun_path_format(grun_path *out, grun_error *err, const char *format,
                                             ...) GRUN_PRINTF(3, 4);

/* `name` within `folder`, which may be "". */
GRUN_MUST_CHECK grun_status grun_path_join(const char *folder, const char *name, grun_path *out,
                                           grun_error *err);

/* Drops ".", ".." and spare slashes, a leading one too. False if the path climbs above its start.
 */
bool grun_path_tidy(char *path);

/* What follows `folder` in `path`, or NULL. Both are tidy. */
const char *grun_path_within(const char *folder, const char *path);

/* The failure in `errno`, of a system call on the file `name`, which may be "". */
grun_status grun_path_error(const char *name, grun_error *err);
