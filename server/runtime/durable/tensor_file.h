/* The file of a saved tensor: safetensors, with our version, its name and a checksum in the
 * metadata. docs/handles.md has the layout.
 *
 * Reading fails with GRUN_DATA_LOSS for a damaged file, and GRUN_FAILED_PRECONDITION for one of a
 * newer version. No message has a path. */
#pragma once

#include "server/runtime/runtime.h"

typedef struct grun_tensor_header {
    char name[GRUN_MAX_NAME_BYTES + 1];
    grun_dtype dtype;
    grun_shape shape;
    size_t text_bytes; /* of a string tensor's elements together */
    size_t data_at, file_bytes;
    uint32_t crc;
} grun_tensor_header;

/* The header, but for its checksum, that a tensor with elements would get under a valid name. */
grun_tensor_header grun_tensor_file_plan(const char *name, const grun_tensor *value);

/* What the tensor takes in memory. */
size_t grun_tensor_header_held_bytes(const grun_tensor_header *header);

/* Fills an empty file, and the checksum of the planned `header`. Leaves the fsync to the caller. */
GRUN_MUST_CHECK grun_status grun_tensor_file_write(int fd, grun_tensor_header *header,
                                                   const grun_tensor *value, const grun_stop *stop,
                                                   grun_error *err);

/* If `out` is NULL, reads only the header, and so does not test the checksum. */
GRUN_MUST_CHECK grun_status grun_tensor_file_read(int fd, const grun_stop *stop,
                                                  grun_tensor_header *header, grun_tensor *out,
                                                  grun_error *err);

#define grun_damaged(err, ...) grun_fail(err, GRUN_DATA_LOSS, "its file is damaged: " __VA_ARGS__)

/* The error for errno, after a call to the system that was `doing` something. */
#define grun_disk_fail(err, doing) (grun_disk_explain(err, doing) ?: GRUN_INTERNAL)
grun_status grun_disk_explain(grun_error *err, const char *doing);
