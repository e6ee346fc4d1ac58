/* Telling a model's format, and finding its main file. Clients and the daemon share these rules. */
#pragma once

#include <limits.h>

#include "common/status.h"

#define GRUN_HEAD_BYTES 512 /* of a file: enough to tell what it is */

typedef enum grun_format {
    GRUN_GRAPH_DEF,
    GRUN_SAVED_MODEL,
    GRUN_ONNX_MODEL,
    GRUN_LAYERS_MODEL
} grun_format;

/* `name` may be "". What is known as nothing else is a GraphDef. A format that we do not read is
 * refused with advice. */
GRUN_MUST_CHECK grun_status grun_format_of(const char *name, const void *head, size_t size_bytes,
                                           grun_format *out, grun_error *err);

/* Refuses the stand-in that Git LFS leaves for a file that it has not fetched. */
GRUN_MUST_CHECK grun_status grun_refuse_lfs_pointer(const void *head, size_t size_bytes,
                                                    grun_error *err);

/* Refuses a name, given by a model for one of its files, that is absolute or has a "..". */
GRUN_MUST_CHECK grun_status grun_check_file_name(const char *name, grun_error *err);

/* Calls `visit` with the name of each entry of a folder, in any order and at least once. */
typedef grun_status grun_lister(const void *files, const char *folder,
                                void (*visit)(void *context, const char *name), void *context,
                                grun_error *err);

/* The path of the model in `folder`, which may be "", or else in its latest version or its onnx/.
 * On failure, `out` is the last folder that was searched. */
GRUN_MUST_CHECK grun_status grun_find_main_file(grun_lister *list, const void *files,
                                                const char *folder, char out[PATH_MAX],
                                                grun_error *err);

/* Where a model lies on a disk. */
typedef struct grun_model_home {
    char folder[PATH_MAX]; /* with links resolved */
    char name[PATH_MAX];   /* of the file that was given; "" for a folder */
    /* In a snapshot of Hugging Face's cache, the folder to which its files link. Otherwise "". */
    char blobs[PATH_MAX];
} grun_model_home;

/* A link stands for its target, unless that is a blob. On failure, errno has the cause. */
GRUN_MUST_CHECK bool grun_model_home_find(const char *path, grun_model_home *out);

/* What follows "`folder`/" in `path`, or NULL. Both have their links resolved. */
const char *grun_path_beneath(const char *folder, const char *path);
