/* Listing versions, and noticing that files have changed. */
#include "server/api/models/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fts.h>
#include <sys/stat.h>

#include "common/formats.h"
#include "common/map.h"
#include "common/versions.h"

static grun_status visit_if_folder(const char *parent, const char *name, grun_arena *arena,
                                   grun_folder_visitor *visit, void *context, grun_error *err)
{
    const char *path = grun_arena_format(arena, "%s/%s", parent, name);
    if (!path)
        return grun_no_memory(err, "a path");
    struct stat info;
    if (*name == '.' || stat(path, &info) != 0 || !S_ISDIR(info.st_mode))
        return GRUN_OK;
    return visit(context, path + strlen(parent) + 1, path, err);
}

grun_status grun_each_folder(const char *parent, grun_arena *arena, grun_folder_visitor *visit,
                             void *context, grun_error *err)
{
    struct dirent **entries;
    int count = scandir(parent, &entries, NULL, alphasort);
    if (count < 0)
        return grun_fail(err, errno == ENOENT ? GRUN_NOT_FOUND : GRUN_FAILED_PRECONDITION, "%m");
    grun_status status = GRUN_OK;
    for (int i = 0; i < count; i++) {
        if (status == GRUN_OK)
            status = visit_if_folder(parent, entries[i]->d_name, arena, visit, context, err);
        free(entries[i]);
    }
    free(entries);
    return status;
}

static grun_status add_if_version(void *list, const char *name, const char *path, grun_error *err)
{
    grun_version version = { 0 };
    grun_version_keep_latest(&version, name);
    grun_version_folder folder = { version.number, path };
    return *version.name ? GRUN_PUSH((grun_version_folders *)list, folder, err) : GRUN_OK;
}

static int latest_first(const void *left, const void *right)
{
    const grun_version_folder *a = left, *b = right;
    return a->number == b->number ? strcmp(a->path, b->path) : a->number < b->number ? 1 : -1;
}

static grun_status list_top(const void *top, const char *folder,
                            void (*visit)(void *context, const char *name), void *context,
                            grun_error *err)
{
    (void)err;
    DIR *listing = *folder ? NULL : opendir(top);
    if (!listing)
        return GRUN_OK;
    for (const struct dirent *entry; (entry = readdir(listing));)
        visit(context, entry->d_name);
    closedir(listing);
    return GRUN_OK;
}

/* Looks in the folder itself. On failure, `out` is the subfolder that would be next, or "". */
static bool find_model(const char *path, char out[PATH_MAX])
{
    return grun_find_main_file(list_top, path, "", out, &(grun_error){ 0 }) == GRUN_OK;
}

static grun_status note_versions(void *first, const char *name, const char *path, grun_error *err)
{
    (void)err;
    GRUN_SCOPED(grun_arena) arena = { 0 };
    GRUN_SCOPED_VEC grun_version_folders versions = { 0 };
    const char **found = first;
    if (!*found &&
        grun_each_folder(path, &arena, add_if_version, &versions, &(grun_error){ 0 }) == GRUN_OK &&
        versions.count)
        *found = name;
    return GRUN_OK;
}

/* The usual cause is a path that is one level off. */
static grun_status refuse_base(const char *base, grun_arena *arena, grun_error *err)
{
    char main_file[PATH_MAX];
    const char *subfolder = NULL;
    GRUN_TRY(grun_each_folder(base, arena, note_versions, &subfolder, err));
    grun_error_set(err, GRUN_NOT_FOUND, "the folder has no numbered versions, such as 1/");
    if (find_model(base, main_file))
        grun_error_append(err,
                          "; it has %s, so it is one version: give the folder above it, or "
                          "move its files into 1/",
                          main_file);
    else if (subfolder)
        grun_error_append(err, "; its subfolder %s has some", subfolder);
    return GRUN_NOT_FOUND;
}

grun_status grun_list_versions(const char *base, grun_arena *arena, grun_version_folders *out,
                               grun_error *err)
{
    GRUN_TRY(grun_each_folder(base, arena, add_if_version, out, err));
    if (!out->count)
        return refuse_base(base, arena, err);
    qsort(out->items, out->count, sizeof *out->items, latest_first);
    /* "7" and "007" are one version. */
    size_t kept = 1;
    for (size_t i = 1; i < out->count; i++)
        if (out->items[i].number != out->items[kept - 1].number)
            out->items[kept++] = out->items[i];
    out->count = kept;
    return GRUN_OK;
}

bool grun_holds_versions(const char *path)
{
    GRUN_SCOPED(grun_arena) arena = { 0 };
    GRUN_SCOPED_VEC grun_version_folders versions = { 0 };
    char main_file[PATH_MAX];
    return !find_model(path, main_file) && *main_file &&
           grun_list_versions(path, &arena, &versions, &(grun_error){ 0 }) == GRUN_OK;
}

uint64_t grun_stamp_of(const char *path)
{
    uint64_t sum = 0; /* so that the order of the walk does not matter */
    FTS *walk = fts_open((char *[]){ (char *)path, NULL },
                         FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_NOSTAT, NULL);
    if (!walk)
        return 1;
    for (const FTSENT *entry; (entry = fts_read(walk));) {
        struct stat info;
        if (stat(entry->fts_path, &info) != 0 || S_ISDIR(info.st_mode))
            continue;
        uint64_t facts[] = { grun_hash(entry->fts_path, entry->fts_pathlen),
                             info.st_ino,
                             info.st_mode,
                             info.st_uid,
                             (uint64_t)info.st_size,
                             (uint64_t)info.st_mtim.tv_sec,
                             (uint64_t)info.st_mtim.tv_nsec };
        sum += grun_hash(facts, sizeof facts);
    }
    fts_close(walk);
    return sum | 1;
}
