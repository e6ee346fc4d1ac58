/* The state folder on the disk: handles/PRINCIPAL/NAME.safetensors.
 *
 * No link below the folder is followed, and no message has its path. Thread-safe, if the caller
 * keeps work on any one file apart. */
#pragma once

#include <limits.h>

#include "server/runtime/durable/tensor_file.h"

/* Where a tensor's file is. */
typedef struct grun_spot {
    int root; /* from grun_state_dir_open() */
    const char *owner, *file;
} grun_spot;

/* Different for each name, even on a disk that ignores case. Use as `grun_file_for(name).text`. */
typedef struct grun_state_file {
    char text[NAME_MAX + 1];
} grun_state_file;
grun_state_file grun_file_for(const char *name);

/* The reverse, or else "": the file of a long name does not spell all of it. */
void grun_name_of_file(const char *file, char out[GRUN_MAX_NAME_BYTES + 1]);

/* Makes the folder if need be, and locks it until `*root` is closed. */
GRUN_MUST_CHECK grun_status grun_state_dir_open(const char *path, int *root, grun_error *err);

/* Visits every tensor's file, and removes what saves that were cut short have left. */
typedef grun_status grun_spot_visitor(void *context, const grun_spot *spot, size_t size_bytes,
                                      grun_error *err);
GRUN_MUST_CHECK grun_status grun_state_dir_scan(int root, grun_spot_visitor *visit, void *context,
                                                grun_error *err);

/* As grun_tensor_file_read(). A file that is missing, or that holds another name, is damaged. */
GRUN_MUST_CHECK grun_status grun_spot_read(const grun_spot *spot, const grun_stop *stop,
                                           grun_tensor_header *header, grun_tensor *out,
                                           grun_error *err);

/* Each of these changes the spot in one step, or fails and leaves it as it was. */
GRUN_MUST_CHECK grun_status grun_spot_replace(const grun_spot *spot, grun_tensor_header *header,
                                              const grun_tensor *value, const grun_stop *stop,
                                              grun_error *err);
GRUN_MUST_CHECK grun_status grun_spot_remove(const grun_spot *spot, grun_error *err);

/* Makes such a change outlast a loss of power. */
GRUN_MUST_CHECK grun_status grun_spot_sync(const grun_spot *spot, grun_error *err);
