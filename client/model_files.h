/* Finding and reading the files of a model that is to be uploaded. */
#pragma once

#include "client/transport/exchange.h"
#include "common/formats.h"
#include "common/map.h"
#include "common/vec.h"

typedef struct grun_model_file {
    const char *name;  /* relative to the model's folder */
    const char *path;  /* for opening it */
    size_t size_bytes; /* 0 for a pipe */
} grun_model_file;

/* All zeros is an empty list. */
typedef struct grun_model_files {
    grun_model_home home;
    GRUN_VEC(grun_model_file) all; /* the main file is the first */
    grun_map listed;               /* the names of those that the main file names */
    size_t size_bytes;
    grun_arena arena;
} grun_model_files;

/* Lists the main file, and those that its format keeps in fixed places. Refuses a format that the
 * daemon does not read; it is the daemon that tells whether any file is missing. */
GRUN_MUST_CHECK grun_status grun_model_files_find(const char *path, grun_model_files *out,
                                                  grun_error *err);

/* Lists a file that the daemon asks for. It must be a regular file beneath the model's folder, and
 * its name must occur in `main`, the main file's contents, so that no daemon can ask for others. */
GRUN_MUST_CHECK grun_status grun_model_files_add(grun_model_files *files, const char *name,
                                                 const grun_bytes *main, grun_error *err);

void grun_model_files_clear(grun_model_files *files);

/* Reads until the file ends, or the exchange is cancelled or late. */
GRUN_MUST_CHECK grun_status grun_model_file_read(const grun_model_file *file,
                                                 grun_exchange *exchange, grun_bytes *contents,
                                                 grun_error *err);

/* Gives a descriptor to read it from, which the caller closes. */
GRUN_MUST_CHECK grun_status grun_model_file_open(const grun_model_file *file, int *fd,
                                                 grun_error *err);
