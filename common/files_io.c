/* Reading and writing a file that files.c has opened. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/files.h"
#include "common/paging.h"

#define PIECE_BYTES ((size_t)16 << 20) /* between checks of `stop` */

void grun_file_clear(grun_file *file)
{
    if (!file->name)
        return;
    if (*file->draft)
        unlinkat(file->folder_fd, file->draft, 0);
    if (file->fd >= 0)
        close(file->fd);
    if (file->folder_fd >= 0)
        close(file->folder_fd);
    grun_free(GRUN_MOVE(*file).name);
}

grun_status grun_file_expect(const grun_file *file, uint64_t offset_bytes, uint64_t size_bytes,
                             grun_error *err)
{
    if (offset_bytes > file->size_bytes || size_bytes > file->size_bytes - offset_bytes)
        return grun_fail(err, GRUN_DATA_LOSS,
                         "%s: the file is truncated: it has %zu bytes, and %" PRIu64
                         " are expected at offset %" PRIu64,
                         file->name, file->size_bytes, size_bytes, offset_bytes);
    return GRUN_OK;
}

grun_status grun_file_read(const grun_file *file, uint64_t offset_bytes, size_t size_bytes,
                           void *to, const grun_stop *stop, grun_error *err)
{
    GRUN_TRY(grun_file_expect(file, offset_bytes, size_bytes, err));
    for (size_t done = 0; done < size_bytes;) {
        GRUN_TRY(grun_stop_check(stop, err));
        size_t piece = GRUN_MIN(size_bytes - done, PIECE_BYTES), from = offset_bytes + done;
        ssize_t count = (ssize_t)piece;
        if (file->upload) {
            memcpy((char *)to + done, (const char *)file->upload->data + from, piece);
            grun_buffer_copied_from(file->upload->buffer, piece);
        } else {
            count = pread(file->fd, (char *)to + done, piece, (off_t)from);
        }
        if (count == 0)
            return grun_fail(err, GRUN_DATA_LOSS, "%s: it shrank while it was read", file->name);
        if (count < 0 && errno != EINTR)
            return grun_path_error(file->name, err);
        done += (size_t)GRUN_MAX(count, 0);
    }
    return GRUN_OK;
}

grun_status grun_file_append(grun_file *file, const void *data, size_t size_bytes,
                             const grun_stop *stop, grun_error *err)
{
    for (size_t done = 0; done < size_bytes;) {
        GRUN_TRY(grun_stop_check(stop, err));
        ssize_t count =
            write(file->fd, (const char *)data + done, GRUN_MIN(size_bytes - done, PIECE_BYTES));
        if (count < 0 && errno != EINTR)
            return grun_path_error(file->name, err);
        done += (size_t)GRUN_MAX(count, 0);
    }
    file->size_bytes += size_bytes;
    return GRUN_OK;
}

grun_status grun_file_commit(grun_file *file, grun_error *err)
{
    const char *slash = strrchr(file->name, '/'), *leaf = slash ? slash + 1 : file->name;
    if (fdatasync(file->fd) != 0 ||
        renameat(file->folder_fd, file->draft, file->folder_fd, leaf) != 0)
        return grun_path_error(file->name, err);
    *file->draft = 0;
    return GRUN_OK;
}
