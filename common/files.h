/* The only way for ops and loaders to reach files: a folder on disk, or files that were uploaded.
 *
 * A path is relative to the folder, or absolute and beneath it. Nothing leads outside, by ".." or
 * by a link, and only regular files are read. Errors name a file relative to the folder, and
 * never the folder itself, so they are fit for replies. `files` may be NULL, which refuses every
 * path and says how to allow some. Thread-safe once it is filled. */
#pragma once

#include "common/path.h"
#include "common/stop.h"
#include "common/tensor.h"
#include "common/vec.h"

typedef struct grun_files grun_files;

typedef enum grun_access {
    GRUN_READ_ONLY,
    GRUN_WRITABLE
} grun_access;

GRUN_MUST_CHECK grun_status grun_files_on_disk(const char *folder, grun_access access,
                                               grun_files **out, grun_error *err);

/* The subfolder `name` of a folder on disk, as a set that lasts as long as `whole`. The subfolder
 * is made by the first write. */
GRUN_MUST_CHECK grun_status grun_files_part(grun_files *whole, const char *name,
                                            const grun_files **out, grun_error *err);

/* Lets links lead to the regular files directly in `folder`, an absolute path with no links. */
GRUN_MUST_CHECK grun_status grun_files_allow_blobs(grun_files *files, const char *folder,
                                                   grun_error *err);

/* An empty, read-only set, to which each upload is added as a uint8 tensor, which it shares. */
GRUN_MUST_CHECK grun_status grun_files_in_memory(grun_files **out, grun_error *err);
GRUN_MUST_CHECK grun_status grun_files_add(grun_files *files, const char *path,
                                           const grun_tensor *contents, grun_error *err);

void grun_files_free(grun_files *files);
GRUN_DEFINE_AUTO(grun_files, grun_files_free)

/* ---- Looking around */

typedef enum grun_file_kind {
    GRUN_NO_FILE,
    GRUN_REGULAR_FILE,
    GRUN_FOLDER
} grun_file_kind;

/* What cannot be reached counts as a regular file, so that reading it tells why. */
grun_file_kind grun_files_kind(const grun_files *files, const char *path);

/* Calls `visit` with the name of each entry of a folder, in any order and at least once. */
GRUN_MUST_CHECK grun_status grun_files_list(const grun_files *files, const char *folder,
                                            void (*visit)(void *context, const char *name),
                                            void *context, grun_error *err);

/* ---- Reading. Files are never mapped, so overwriting one harms nothing that was read. */

/* A whole file as a uint8 vector, which for an upload costs no copy. */
GRUN_MUST_CHECK grun_status grun_files_read(const grun_files *files, const char *path,
                                            const grun_stop *stop, grun_tensor *out,
                                            grun_error *err);

/* A file that is open for reading or writing. All zeros is none. It must not outlive its set. */
typedef struct grun_file {
    char *name; /* relative to the folder */
    size_t size_bytes;
    const grun_tensor *upload; /* its contents, which tensors may share; NULL on disk */
    int fd, folder_fd;
    char draft[32]; /* the name under which it is being written */
} grun_file;

/* Closes the file. One that was being written and is not committed leaves no trace. */
void grun_file_clear(grun_file *file);

/* Refuses a Git LFS pointer. */
GRUN_MUST_CHECK grun_status grun_file_open(const grun_files *files, const char *path,
                                           grun_file *out, grun_error *err);

/* GRUN_DATA_LOSS unless the file has all of these bytes. */
GRUN_MUST_CHECK grun_status grun_file_expect(const grun_file *file, uint64_t offset_bytes,
                                             uint64_t size_bytes, grun_error *err);
GRUN_MUST_CHECK grun_status grun_file_read(const grun_file *file, uint64_t offset_bytes,
                                           size_t size_bytes, void *to, const grun_stop *stop,
                                           grun_error *err);

/* ---- Writing. Folders on the way are made as needed. */

/* The file appears, whole and in place of any other, only when it is committed. */
GRUN_MUST_CHECK grun_status grun_file_create(const grun_files *files, const char *path,
                                             grun_file *out, grun_error *err);
GRUN_MUST_CHECK grun_status grun_file_append(grun_file *file, const void *data, size_t size_bytes,
                                             const grun_stop *stop, grun_error *err);
GRUN_MUST_CHECK grun_status grun_file_commit(grun_file *file, grun_error *err);

GRUN_MUST_CHECK grun_status grun_files_rename(const grun_files *files, const char *from,
                                              const char *to, grun_error *err);

/* Removes a file or an empty folder, if it can. */
void grun_files_discard(const grun_files *files, const char *path);
