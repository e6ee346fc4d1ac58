/* Finding and opening files beneath a folder, or in memory. */
#include "common/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/formats.h"
#include "common/map.h"

#define MAX_LINKS 40

struct grun_files {
    int fd; /* of the folder; -1 in memory */
    grun_access access;
    grun_path spellings[2]; /* of the folder's absolute path: as given, and with links resolved */
    grun_path blobs;        /* a second folder, to which links may lead; "" if there is none */
    grun_map uploads;       /* from a path to a tensor */
    grun_arena arena;

    const char *subfolder; /* of a part, whose `fd` is that of the whole; otherwise NULL */
    grun_map parts;        /* by subfolder; in the arena */
    pthread_mutex_t parts_lock;
};

/* ---- Confining paths */

/* Makes a path tidy and relative to the folder. False if it lies outside. */
static bool confine(const grun_files *files, char *path)
{
    bool absolute = *path == '/';
    if (!grun_path_tidy(path))
        return false;
    for (size_t i = 0; absolute && files->fd >= 0 && i < GRUN_COUNT(files->spellings); i++) {
        const char *rest = grun_path_within(files->spellings[i].text, path);
        if (rest) {
            memmove(path, rest, strlen(rest) + 1);
            return true;
        }
    }
    return !absolute;
}

static grun_status refuse_outside(const grun_files *files, const char *path, grun_error *err)
{
    if (files->subfolder)
        return grun_fail(err, GRUN_PERMISSION_DENIED,
                         "%s: it leads outside \"%s\", the caller's own folder in --checkpoint-dir",
                         path, files->subfolder);
    return grun_fail(err, GRUN_PERMISSION_DENIED, "%s: it leads outside the %s folder", path,
                     files->access == GRUN_WRITABLE ? "--checkpoint-dir" : "model's");
}

static grun_status resolve(const grun_files *files, const char *path, grun_access access,
                           grun_path *out, grun_error *err)
{
    if (!files)
        return grun_fail(err, GRUN_PERMISSION_DENIED,
                         "%s: this graph has no access to files; a client's graph may use the "
                         "folder that graphrund is given with --checkpoint-dir",
                         path);
    if (access > files->access)
        return grun_fail(err, GRUN_PERMISSION_DENIED, "%s: a model's files are read-only", path);
    GRUN_TRY(grun_path_format(out, err, "%s", path));
    return confine(files, out->text) ? GRUN_OK : refuse_outside(files, path, err);
}

/* ---- Walking down from the folder. The kernel follows no link, so none can be swapped in. */

typedef struct place {
    grun_path name;   /* as asked for */
    grun_path path;   /* with links replaced */
    int folder_fd;    /* the folder that holds it */
    const char *leaf; /* its name there; NULL while `folder_fd` is not open */
} place;

static void place_clear(place *at)
{
    if (GRUN_MOVE(at->leaf))
        close(at->folder_fd);
}

/* Ends the walk at a blob, if that is what `path`, a link's target, names. */
static bool reach_blob(const grun_files *files, const char *path, place *at)
{
    grun_path whole;
    grun_error ignored;
    const char *start = *path == '/' ? "" : files->spellings[1].text;
    if (!*files->blobs.text || grun_path_join(start, path, &whole, &ignored) ||
        !grun_path_tidy(whole.text))
        return false;
    const char *name = grun_path_within(files->blobs.text + 1, whole.text);
    if (!name || !*name || strchr(name, '/'))
        return false;
    at->folder_fd = open(files->blobs.text, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (at->folder_fd >= 0)
        at->leaf = memcpy(at->path.text, name, strlen(name) + 1);
    return at->leaf;
}

/* Puts `target` in place of the link that `at->leaf` names, and that `rest` follows. */
static grun_status follow(const grun_files *files, place *at, const char *target, const char *rest,
                          grun_error *err)
{
    grun_path path;
    int kept = *target == '/' ? 0 : (int)(at->leaf - at->path.text);
    GRUN_TRY(grun_path_format(&path, err, "%.*s%s%s", kept, at->path.text, target, rest));
    place_clear(at);
    at->path = path;
    return confine(files, at->path.text) || reach_blob(files, path.text, at)
               ? GRUN_OK
               : refuse_outside(files, at->name.text, err);
}

/* Fails as openat() does. */
static int open_subfolder(int folder_fd, const char *name, grun_access access)
{
    if (access == GRUN_WRITABLE && mkdirat(folder_fd, name, 0777) && errno != EEXIST)
        return -1;
    return openat(folder_fd, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* Goes as far as the last part of the path, or leaves `at` closed after replacing a link. */
static grun_status descend(const grun_files *files, grun_access access, place *at, grun_error *err)
{
    at->folder_fd = files->subfolder ? open_subfolder(files->fd, files->subfolder, access)
                                     : fcntl(files->fd, F_DUPFD_CLOEXEC, 0);
    if (at->folder_fd < 0)
        return grun_path_error(at->name.text, err);
    for (at->leaf = *at->path.text ? at->path.text : ".";;) {
        const char *rest = strchrnul(at->leaf, '/');
        grun_path part, target = { 0 };
        GRUN_TRY(grun_path_format(&part, err, "%.*s", (int)(rest - at->leaf), at->leaf));
        if (readlinkat(at->folder_fd, part.text, target.text, sizeof target.text - 1) > 0)
            return follow(files, at, target.text, rest, err);
        if (!*rest)
            return GRUN_OK;
        int fd = open_subfolder(at->folder_fd, part.text, access);
        if (fd < 0)
            return grun_path_error(at->name.text, err);
        close(at->folder_fd);
        at->folder_fd = fd;
        at->leaf = rest + 1;
    }
}

/* In memory, this only fills in the name. */
static grun_status locate(const grun_files *files, const char *path, grun_access access, place *at,
                          grun_error *err)
{
    GRUN_TRY(resolve(files, path, access, &at->name, err));
    at->path = at->name;
    for (int links = 0; files->fd >= 0 && !at->leaf; links++) {
        if (links == MAX_LINKS)
            return grun_invalid(err, "%s: its links form a loop", at->name.text);
        GRUN_TRY(descend(files, access, at, err));
    }
    return GRUN_OK;
}

/* ---- Sets */

grun_status grun_files_in_memory(grun_files **out, grun_error *err)
{
    grun_files *files = grun_alloc_zeroed(1, sizeof *files);
    if (!files)
        return grun_no_memory(err, "a set of files");
    files->fd = -1;
    pthread_mutex_init(&files->parts_lock, NULL);
    *out = files;
    return GRUN_OK;
}

grun_status grun_files_on_disk(const char *folder, grun_access access, grun_files **out,
                               grun_error *err)
{
    GRUN_AUTO(grun_files) files = NULL;
    GRUN_TRY(grun_files_in_memory(&files, err));
    files->access = access;
    files->fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    grun_path *given = &files->spellings[0], *real = &files->spellings[1];
    if (files->fd < 0 || !realpath(folder, real->text))
        return grun_path_error("", err);
    GRUN_TRY(grun_path_format(given, err, "%s", *folder == '/' ? folder : real->text));
    grun_path_tidy(real->text);
    if (!grun_path_tidy(given->text))
        *given = *real;
    *out = GRUN_MOVE(files);
    return GRUN_OK;
}

static grun_status add_part(grun_files *whole, const char *name, grun_files **out, grun_error *err)
{
    grun_files *part = GRUN_ARENA_NEW(&whole->arena, grun_files, 1);
    if (!part || !(part->subfolder = grun_arena_text(&whole->arena, name, strlen(name))))
        return grun_no_memory(err, "a set of files");
    part->fd = whole->fd;
    part->access = whole->access;
    for (size_t i = 0; i < GRUN_COUNT(part->spellings); i++)
        GRUN_TRY(grun_path_join(whole->spellings[i].text, name, &part->spellings[i], err));
    *out = part;
    return grun_map_put(&whole->parts, part->subfolder, strlen(name), part, err);
}

grun_status grun_files_part(grun_files *whole, const char *name, const grun_files **out,
                            grun_error *err)
{
    pthread_mutex_lock(&whole->parts_lock);
    grun_files *part = grun_map_get(&whole->parts, name, strlen(name));
    grun_status status = part ? GRUN_OK : add_part(whole, name, &part, err);
    pthread_mutex_unlock(&whole->parts_lock);
    if (status == GRUN_OK)
        *out = part;
    return status;
}

grun_status grun_files_allow_blobs(grun_files *files, const char *folder, grun_error *err)
{
    return grun_path_format(&files->blobs, err, "%s", folder);
}

static const grun_tensor *find_upload(const grun_files *files, const char *name)
{
    return grun_map_get(&files->uploads, name, strlen(name));
}

grun_status grun_files_add(grun_files *files, const char *path, const grun_tensor *contents,
                           grun_error *err)
{
    grun_path name;
    GRUN_TRY(resolve(files, path, GRUN_READ_ONLY, &name, err));
    if (contents->dtype != GRUN_U8)
        return grun_invalid(err, "%s: a file's handle must hold uint8, not %s", path,
                            grun_dtype_text(contents->dtype));
    if (find_upload(files, name.text))
        return grun_invalid(err, "%s: the file is given twice", path);
    size_t length = strlen(name.text);
    char *key = grun_arena_text(&files->arena, name.text, length);
    grun_tensor *upload = grun_arena_copy(&files->arena, contents, sizeof *contents);
    if (!key || !upload)
        return grun_no_memory(err, "a set of files");
    upload->shape = GRUN_SHAPE((int64_t)grun_tensor_count(contents));
    GRUN_TRY(grun_arena_hold(&files->arena, contents->buffer, err));
    return grun_map_put(&files->uploads, key, length, upload, err);
}

void grun_files_free(grun_files *files)
{
    if (!files)
        return;
    if (files->fd >= 0)
        close(files->fd);
    grun_map_clear(&files->uploads);
    grun_map_clear(&files->parts);
    grun_arena_clear(&files->arena);
    grun_free(files);
}

/* ---- Looking around */

/* Returns whether the folder has any entry. `visit` may be NULL. */
static bool list_uploads(const grun_files *files, const char *folder,
                         void (*visit)(void *, const char *), void *context)
{
    bool any = false;
    for (size_t i = 0; i < files->uploads.capacity; i++) {
        const grun_map_slot *slot = &files->uploads.slots[i];
        const char *rest = slot->value ? grun_path_within(folder, slot->key) : NULL;
        any |= rest && *rest;
        if (rest && *rest && visit) {
            grun_path name;
            *(char *)mempcpy(name.text, rest, strcspn(rest, "/")) = 0;
            visit(context, name.text);
        }
    }
    return any;
}

grun_file_kind grun_files_kind(const grun_files *files, const char *path)
{
    GRUN_SCOPED(place) at = { 0 };
    grun_error err;
    if (locate(files, path, GRUN_READ_ONLY, &at, &err) != GRUN_OK)
        return err.status == GRUN_NOT_FOUND ? GRUN_NO_FILE : GRUN_REGULAR_FILE;
    if (!at.leaf)
        return find_upload(files, at.name.text)                ? GRUN_REGULAR_FILE
               : list_uploads(files, at.name.text, NULL, NULL) ? GRUN_FOLDER
                                                               : GRUN_NO_FILE;
    struct stat info;
    if (fstatat(at.folder_fd, at.leaf, &info, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT ? GRUN_NO_FILE : GRUN_REGULAR_FILE;
    return S_ISDIR(info.st_mode) ? GRUN_FOLDER : GRUN_REGULAR_FILE;
}

grun_status grun_files_list(const grun_files *files, const char *folder,
                            void (*visit)(void *context, const char *name), void *context,
                            grun_error *err)
{
    GRUN_SCOPED(place) at = { 0 };
    GRUN_TRY(locate(files, folder, GRUN_READ_ONLY, &at, err));
    if (!at.leaf) {
        list_uploads(files, at.name.text, visit, context);
        return GRUN_OK;
    }
    int fd = openat(at.folder_fd, at.leaf, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return grun_path_error(at.name.text, err);
    DIR *entries = fdopendir(fd);
    if (!entries) {
        close(fd);
        return grun_no_memory(err, "listing a folder");
    }
    for (const struct dirent *entry; (entry = readdir(entries));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            visit(context, entry->d_name);
    closedir(entries);
    return GRUN_OK;
}

/* ---- Reading */

static grun_status file_init(grun_file *file, const char *name, grun_error *err)
{
    size_t size_bytes = strlen(name) + 1;
    *file = (grun_file){ grun_alloc(size_bytes, 1), .fd = -1, .folder_fd = -1 };
    if (!file->name)
        return grun_no_memory(err, "a file");
    memcpy(file->name, name, size_bytes);
    return GRUN_OK;
}

grun_status grun_file_open(const grun_files *files, const char *path, grun_file *out,
                           grun_error *err)
{
    GRUN_SCOPED(place) at = { 0 };
    GRUN_TRY(locate(files, path, GRUN_READ_ONLY, &at, err));
    GRUN_SCOPED(grun_file) file = { 0 };
    GRUN_TRY(file_init(&file, at.name.text, err));
    if (at.leaf) {
        /* Opening a pipe would otherwise wait for a writer. */
        file.fd = openat(at.folder_fd, at.leaf, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        struct stat info;
        if (file.fd < 0 || fstat(file.fd, &info) != 0)
            return grun_path_error(file.name, err);
        if (!S_ISREG(info.st_mode))
            return grun_invalid(err, "%s: it is not a regular file", file.name);
        file.size_bytes = (size_t)info.st_size;
    } else {
        file.upload = find_upload(files, file.name);
        if (!file.upload)
            return grun_fail(err, GRUN_NOT_FOUND, "%s: %s", file.name, strerror(ENOENT));
        file.size_bytes = grun_tensor_bytes(file.upload);
    }
    char head[GRUN_HEAD_BYTES];
    if (file.size_bytes <= sizeof head) {
        GRUN_TRY(grun_file_read(&file, 0, file.size_bytes, head, NULL, err));
        if (grun_refuse_lfs_pointer(head, file.size_bytes, err) != GRUN_OK)
            return grun_error_prefix(err, "%s", file.name);
    }
    *out = GRUN_MOVE(file);
    return GRUN_OK;
}

grun_status grun_files_read(const grun_files *files, const char *path, const grun_stop *stop,
                            grun_tensor *out, grun_error *err)
{
    GRUN_SCOPED(grun_file) file = { 0 };
    GRUN_TRY(grun_file_open(files, path, &file, err));
    if (file.upload) {
        *out = grun_tensor_ref(file.upload);
        return GRUN_OK;
    }
    GRUN_SCOPED(grun_tensor) bytes = { 0 };
    if (grun_tensor_init(&bytes, GRUN_U8, &GRUN_SHAPE((int64_t)file.size_bytes), err) != GRUN_OK)
        return grun_error_prefix(err, "%s", file.name);
    GRUN_TRY(grun_file_read(&file, 0, file.size_bytes, bytes.data, stop, err));
    *out = GRUN_MOVE(bytes);
    return GRUN_OK;
}

/* ---- Writing */

grun_status grun_file_create(const grun_files *files, const char *path, grun_file *out,
                             grun_error *err)
{
    GRUN_SCOPED(place) at = { 0 };
    GRUN_TRY(locate(files, path, GRUN_WRITABLE, &at, err));
    GRUN_SCOPED(grun_file) file = { 0 };
    GRUN_TRY(file_init(&file, at.path.text, err));
    file.folder_fd = at.folder_fd;
    at.leaf = NULL;

    static _Atomic uint64_t drafts;
    uint64_t serial = drafts++;
    snprintf(file.draft, sizeof file.draft, ".draft-%016" PRIx64,
             grun_hash(&serial, sizeof serial));
    file.fd = openat(file.folder_fd, file.draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file.fd < 0)
        return grun_path_error(file.name, err);
    *out = GRUN_MOVE(file);
    return GRUN_OK;
}

grun_status grun_files_rename(const grun_files *files, const char *from, const char *to,
                              grun_error *err)
{
    GRUN_SCOPED(place) source = { 0 };
    GRUN_SCOPED(place) target = { 0 };
    GRUN_TRY(locate(files, from, GRUN_READ_ONLY, &source, err));
    GRUN_TRY(locate(files, to, GRUN_WRITABLE, &target, err));
    if (renameat(source.folder_fd, source.leaf, target.folder_fd, target.leaf) != 0)
        return grun_path_error(source.name.text, err);
    return GRUN_OK;
}

void grun_files_discard(const grun_files *files, const char *path)
{
    GRUN_SCOPED(place) at = { 0 };
    grun_error ignored;
    if (locate(files, path, GRUN_READ_ONLY, &at, &ignored) == GRUN_OK &&
        files->access == GRUN_WRITABLE && unlinkat(at.folder_fd, at.leaf, 0) != 0)
        unlinkat(at.folder_fd, at.leaf, AT_REMOVEDIR);
}
