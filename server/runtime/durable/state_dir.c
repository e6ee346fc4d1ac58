/* Naming, listing, replacing and removing the files of saved tensors. */
#include "server/runtime/durable/state_dir.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <pthread.h>
#include <sodium/crypto_hash_sha256.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define HANDLES "handles"
#define SUFFIX ".safetensors"
#define UNFINISHED ".tmp"
#define PLAIN_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789_-."
#define MOST_STEM_BYTES 200
#define HASHED_STEM_BYTES 100 /* of a longer one, which are kept before its hash */
#define OPEN_FOLDER (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

typedef int descriptor;

static void descriptor_clear(const descriptor *fd)
{
    if (*fd >= 0)
        close(*fd);
}

GRUN_DEFINE_AUTO(DIR, closedir)

/* ---- Names */

grun_state_file grun_file_for(const char *name)
{
    grun_state_file file;
    char *at = file.text;
    for (const char *letter = name; *letter && at <= file.text + MOST_STEM_BYTES; letter++) {
        if (strchr(PLAIN_LETTERS, *letter) && (letter > name || *letter != '.'))
            *at++ = *letter;
        else
            at += sprintf(at, "%%%02X", (unsigned char)*letter);
    }
    if (at > file.text + MOST_STEM_BYTES) {
        unsigned char hash[crypto_hash_sha256_BYTES];
        crypto_hash_sha256(hash, (const unsigned char *)name, strlen(name));
        at = file.text + HASHED_STEM_BYTES;
        *at++ = '~';
        for (size_t i = 0; i < sizeof hash; i++)
            at += sprintf(at, "%02x", hash[i]);
    }
    memcpy(at, SUFFIX, sizeof SUFFIX);
    return file;
}

void grun_name_of_file(const char *file, char out[GRUN_MAX_NAME_BYTES + 1])
{
    size_t length = 0;
    for (const char *at = file; *at && length < GRUN_MAX_NAME_BYTES && strcmp(at, SUFFIX) != 0;) {
        bool is_escape = at[0] == '%' && at[1] && at[2];
        out[length++] = (char)(is_escape ? strtol((char[3]){ at[1], at[2] }, NULL, 16) : *at);
        at += is_escape ? 3 : 1;
    }
    out[length] = '\0';
    if (grun_handle_check_name(out, &(grun_error){ 0 }) != GRUN_OK ||
        strcmp(grun_file_for(out).text, file) != 0)
        *out = '\0';
}

static bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

/* ---- Folders */

/* Opens a folder in `parent`, which is made for good if it is missing. Returns -1 with errno set.
 */
static int enter(int parent, const char *name, int flags)
{
    /* Nobody may save into a new folder before its own entry is on the disk. */
    static pthread_mutex_t making = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&making);
    int fd = openat(parent, name, OPEN_FOLDER | flags);
    if (fd < 0 && errno == ENOENT && (mkdirat(parent, name, S_IRWXU) == 0 || errno == EEXIST) &&
        fsync(parent) == 0)
        fd = openat(parent, name, OPEN_FOLDER | flags);
    pthread_mutex_unlock(&making);
    return fd;
}

/* The same for the operator's path, in which links are followed. */
static int enter_path(const char *path)
{
    int fd = open(path, OPEN_FOLDER);
    if (fd >= 0 || errno != ENOENT || !*path)
        return fd;
    char above[PATH_MAX], last[PATH_MAX];
    snprintf(above, sizeof above, "%s", path);
    snprintf(last, sizeof last, "%s", path);
    const char *parent_path = dirname(above);
    GRUN_SCOPED(descriptor) parent = strcmp(parent_path, path) ? enter_path(parent_path) : -1;
    return parent < 0 ? -1 : enter(parent, basename(last), 0);
}

static grun_status make_private(int folder, grun_error *err)
{
    struct stat facts;
    if (fstat(folder, &facts) != 0)
        return grun_disk_fail(err, "reading " HANDLES "/");
    if (facts.st_uid != geteuid())
        return grun_fail(err, GRUN_PERMISSION_DENIED, HANDLES "/ belongs to another user");
    if (facts.st_mode & (S_IRWXG | S_IRWXO) && fchmod(folder, S_IRWXU) != 0)
        return grun_disk_fail(err, "making " HANDLES "/ private");
    return GRUN_OK;
}

grun_status grun_state_dir_open(const char *path, int *root, grun_error *err)
{
    GRUN_SCOPED(descriptor) top = enter_path(path);
    if (top < 0)
        return grun_disk_fail(err, "opening the folder");
    GRUN_SCOPED(descriptor) handles = enter(top, HANDLES, O_NOFOLLOW);
    if (handles < 0)
        return grun_disk_fail(err, "opening " HANDLES "/, which may not be a link");
    GRUN_TRY(make_private(handles, err));
    if (flock(handles, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK
                   ? grun_fail(err, GRUN_FAILED_PRECONDITION, "it is in use by another daemon")
                   : grun_disk_fail(err, "locking " HANDLES "/");
    /* The last daemon may have died between making a folder and syncing its parent. */
    if (faccessat(handles, ".", W_OK, AT_EACCESS) != 0 || fsync(top) != 0 || fsync(handles) != 0)
        return grun_disk_fail(err, "writing to " HANDLES "/");
    *root = handles;
    handles = -1;
    return GRUN_OK;
}

static int open_owner(const grun_spot *spot)
{
    return openat(spot->root, spot->owner, OPEN_FOLDER | O_NOFOLLOW);
}

/* ---- Listing */

typedef struct scan {
    grun_spot spot;
    grun_spot_visitor *visit;
    void *context;
} scan;

typedef grun_status entry_visitor(scan *job, int folder, const char *name, const struct stat *facts,
                                  grun_error *err);

static grun_status each_entry(scan *job, const char *folder, entry_visitor *visit, grun_error *err)
{
    GRUN_SCOPED(descriptor) fd = openat(job->spot.root, folder, OPEN_FOLDER | O_NOFOLLOW);
    DIR *opened = fd < 0 ? NULL : fdopendir(fd);
    if (!opened)
        return grun_disk_fail(err, "opening a folder, which may not be a link");
    fd = -1;
    GRUN_AUTO(DIR) entries = opened;
    for (const struct dirent *entry; errno = 0, (entry = readdir(entries));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        struct stat facts;
        if (fstatat(dirfd(entries), entry->d_name, &facts, AT_SYMLINK_NOFOLLOW) != 0)
            break;
        if (visit(job, dirfd(entries), entry->d_name, &facts, err) != GRUN_OK)
            return grun_error_prefix(err, "\"%s\"", entry->d_name);
    }
    return errno ? grun_disk_fail(err, "listing a folder") : GRUN_OK;
}

static grun_status visit_file(scan *job, int folder, const char *name, const struct stat *facts,
                              grun_error *err)
{
    if (ends_with(name, SUFFIX UNFINISHED) && unlinkat(folder, name, 0) != 0)
        return grun_disk_fail(err, "removing it");
    job->spot.file = name;
    return ends_with(name, SUFFIX)
               ? job->visit(job->context, &job->spot, (size_t)facts->st_size, err)
               : GRUN_OK;
}

static grun_status visit_owner(scan *job, int folder, const char *name, const struct stat *facts,
                               grun_error *err)
{
    (void)folder;
    job->spot.owner = name;
    return S_ISREG(facts->st_mode) ? GRUN_OK : each_entry(job, name, visit_file, err);
}

grun_status grun_state_dir_scan(int root, grun_spot_visitor *visit, void *context, grun_error *err)
{
    return each_entry(&(scan){ { root }, visit, context }, ".", visit_owner, err);
}

/* ---- Files */

grun_status grun_spot_read(const grun_spot *spot, const grun_stop *stop, grun_tensor_header *header,
                           grun_tensor *out, grun_error *err)
{
    /* Opening a pipe would wait for a writer. */
    const int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    GRUN_SCOPED(descriptor) folder = open_owner(spot);
    GRUN_SCOPED(descriptor) fd = folder < 0 ? -1 : openat(folder, spot->file, flags);
    if (fd < 0 && (errno == ENOENT || errno == ELOOP))
        return grun_damaged(err, "it is %s", errno == ENOENT ? "missing" : "a link");
    if (fd < 0)
        return grun_disk_fail(err, "opening its file");

    grun_tensor_header found;
    GRUN_SCOPED(grun_tensor) value = { 0 };
    GRUN_TRY(grun_tensor_file_read(fd, stop, &found, out ? &value : NULL, err));
    if (strcmp(grun_file_for(found.name).text, spot->file) != 0)
        return grun_damaged(err, "it was saved under another name");
    *header = found;
    if (out)
        *out = GRUN_MOVE(value);
    return GRUN_OK;
}

static grun_status write_new(int folder, const char *file, grun_tensor_header *header,
                             const grun_tensor *value, const grun_stop *stop, grun_error *err)
{
    const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    GRUN_SCOPED(descriptor) fd = openat(folder, file, flags, S_IRUSR | S_IWUSR);
    if (fd < 0 && errno == EEXIST && unlinkat(folder, file, 0) == 0)
        fd = openat(folder, file, flags, S_IRUSR | S_IWUSR);
    if (fd < 0)
        return grun_disk_fail(err, "making a file in the state folder");
    GRUN_TRY(grun_tensor_file_write(fd, header, value, stop, err));
    return fsync(fd) == 0 ? GRUN_OK : grun_disk_fail(err, "writing to the state folder");
}

grun_status grun_spot_replace(const grun_spot *spot, grun_tensor_header *header,
                              const grun_tensor *value, const grun_stop *stop, grun_error *err)
{
    GRUN_SCOPED(descriptor) folder = enter(spot->root, spot->owner, O_NOFOLLOW);
    if (folder < 0)
        return grun_disk_fail(err, "opening the state folder");
    char unfinished[NAME_MAX + sizeof UNFINISHED];
    snprintf(unfinished, sizeof unfinished, "%s" UNFINISHED, spot->file);
    grun_status status = write_new(folder, unfinished, header, value, stop, err);
    if (status == GRUN_OK && renameat(folder, unfinished, folder, spot->file) != 0)
        status = grun_disk_fail(err, "replacing its file");
    if (status != GRUN_OK)
        unlinkat(folder, unfinished, 0);
    return status;
}

grun_status grun_spot_remove(const grun_spot *spot, grun_error *err)
{
    GRUN_SCOPED(descriptor) folder = enter(spot->root, spot->owner, O_NOFOLLOW);
    if (folder < 0 || (unlinkat(folder, spot->file, 0) != 0 && errno != ENOENT))
        return grun_disk_fail(err, "removing its file");
    return GRUN_OK;
}

grun_status grun_spot_sync(const grun_spot *spot, grun_error *err)
{
    GRUN_SCOPED(descriptor) folder = open_owner(spot);
    if (folder < 0 || fsync(folder) != 0)
        return grun_disk_fail(err, "the change is made, but may not outlast a loss of power");
    return GRUN_OK;
}
