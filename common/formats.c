/* The signs by which models, and the files that are mistaken for them, are known. */
#include "common/formats.h"

#include <fnmatch.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/versions.h"

#define FROM_KERAS \
    "load it in Keras, call model.export(\"folder\"), and load that SavedModel instead"
#define FROM_TORCH "export the model with torch.onnx.export, and load the .onnx file instead"
#define FROM_WEIGHTS                                                                               \
    "it holds no graph, so export the model to ONNX (with optimum-cli export onnx, or with torch." \
    "onnx.export) and load that instead"
#define MAGIC(at, text) at, sizeof(text) - 1, text

/* A format that we do not read. A name tells apart those that have the same magic. */
typedef struct foreign {
    const char *what, *advice;
    const char *patterns[4];
    size_t magic_at, magic_bytes;
    const char *magic;
} foreign;

static const foreign foreigners[] = {
    { "a Keras archive", FROM_KERAS, { "*.keras" } },
    { "a Keras HDF5 file", FROM_KERAS, { "*.h5", "*.hdf5" }, MAGIC(0, "\x89HDF\r\n") },
    { "a TensorFlow Lite model",
      "load the SavedModel that it was made from, or convert it to ONNX with tf2onnx --tflite",
      { "*.tflite" },
      MAGIC(4, "TFL3") },
    { "a PyTorch file",
      FROM_TORCH,
      { "*.pt", "*.pth", "*.pt2", "pytorch_model*.bin" },
      MAGIC(0, "\x80\x02\x8a\x0a\x6c\xfc") },
    { "a safetensors file", FROM_WEIGHTS, { "*.safetensors" }, MAGIC(4, "\0\0\0\0{") },
    { "a GGUF file", FROM_WEIGHTS, { "*.gguf" }, MAGIC(0, "GGUF") },
    { "a model in ONNX Runtime's own ORT format",
      "load the .onnx file that it was made from",
      { "*.ort" },
      MAGIC(4, "ORTM") },
    { "a zip archive",
      "unpack it and load the model inside; if Keras or PyTorch saved it, export the model as a "
      "SavedModel or to ONNX",
      { "*.zip" },
      MAGIC(0, "PK\3\4") },
    { "a gzip file",
      "unpack it and load the model inside",
      { "*.gz", "*.tgz" },
      MAGIC(0, "\x1f\x8b") },
};

static bool matches(const char *pattern, const char *name)
{
    return fnmatch(pattern, name, FNM_CASEFOLD) == 0;
}

static bool has_magic(const char *head, size_t size_bytes, size_t at, size_t length,
                      const char *magic)
{
    return length && size_bytes >= at + length && memcmp(head + at, magic, length) == 0;
}

static const foreign *foreign_by_name(const char *name)
{
    for (const foreign *f = foreigners; f < foreigners + GRUN_COUNT(foreigners); f++)
        for (size_t i = 0; i < GRUN_COUNT(f->patterns) && f->patterns[i]; i++)
            if (matches(f->patterns[i], name))
                return f;
    return NULL;
}

static const foreign *foreign_by_magic(const char *head, size_t size_bytes)
{
    for (const foreign *f = foreigners; f < foreigners + GRUN_COUNT(foreigners); f++)
        if (has_magic(head, size_bytes, f->magic_at, f->magic_bytes, f->magic))
            return f;
    return NULL;
}

static grun_status refuse(const foreign *format, grun_error *err)
{
    return grun_invalid(err, "it is %s, which graphrun does not read: %s", format->what,
                        format->advice);
}

static size_t mark_bytes(const char *head, size_t size_bytes)
{
    return has_magic(head, size_bytes, MAGIC(0, "\xef\xbb\xbf")) ? 3 : 0;
}

/* A binary GraphDef can begin with a line feed and a brace, but soon has other control codes. */
static bool is_json(const char *head, size_t size_bytes)
{
    char first = 0;
    for (size_t i = mark_bytes(head, size_bytes); i < GRUN_MIN(size_bytes, GRUN_HEAD_BYTES); i++) {
        if ((unsigned char)head[i] < ' ' && head[i] != '\t' && head[i] != '\r' && head[i] != '\n')
            return false;
        if (!first && (unsigned char)head[i] > ' ')
            first = head[i];
    }
    return first == '{';
}

/* ONNX files and SavedModels both begin with their version, as field 1. For SavedModels it is
 * always 1; ONNX had reached 3 when it gained opsets. */
static grun_format format_by_contents(const char *head, size_t size_bytes)
{
    if (size_bytes > 2 && head[0] == '\x08')
        return head[1] == 1 ? GRUN_SAVED_MODEL : GRUN_ONNX_MODEL;
    return is_json(head, size_bytes) ? GRUN_LAYERS_MODEL : GRUN_GRAPH_DEF;
}

grun_status grun_format_of(const char *name, const void *head, size_t size_bytes, grun_format *out,
                           grun_error *err)
{
    GRUN_TRY(grun_refuse_lfs_pointer(head, size_bytes, err));
    const char *slash = strrchr(name, '/');
    name = slash ? slash + 1 : name;
    const foreign *named = foreign_by_name(name), *marked = foreign_by_magic(head, size_bytes);
    grun_format format = format_by_contents(head, size_bytes);
    if (marked || (named && format == GRUN_GRAPH_DEF))
        return refuse(named ? named : marked, err);
    *out = format != GRUN_GRAPH_DEF  ? format
           : matches("*.onnx", name) ? GRUN_ONNX_MODEL
           : matches("*.json", name) ? GRUN_LAYERS_MODEL
           : matches("saved_model.pb", name) || matches("saved_model.pbtxt", name)
               ? GRUN_SAVED_MODEL
               : GRUN_GRAPH_DEF;
    return GRUN_OK;
}

grun_status grun_refuse_lfs_pointer(const void *head, size_t size_bytes, grun_error *err)
{
    if (!has_magic(head, size_bytes,
                   MAGIC(mark_bytes(head, size_bytes), "version https://git-lfs.github.com/spec/")))
        return GRUN_OK;
    return grun_invalid(err,
                        "it is a Git LFS pointer, not the file itself: run \"git lfs pull\" in "
                        "its repository, or download the file");
}

grun_status grun_check_file_name(const char *name, grun_error *err)
{
    if (!*name)
        return grun_invalid(err, "the name of a file is empty");
    if (*name == '/' || matches("..", name) || matches("../*", name) || matches("*/..", name) ||
        matches("*/../*", name))
        return grun_fail(err, GRUN_PERMISSION_DENIED,
                         "%.400s: it may lead outside the model's folder; a file's path must be "
                         "relative, with no \"..\"",
                         name);
    return GRUN_OK;
}

/* ---- Folders */

/* The earlier counts. */
static const char *const main_patterns[] = { "saved_model.pb", "saved_model.pbtxt", "model.onnx",
                                             "model.json", "[!.]*.onnx" };

/* What a folder holds. */
typedef struct survey {
    size_t rank; /* of the pattern that `best` matches */
    char best[NAME_MAX + 1], rival[NAME_MAX + 1], unread[NAME_MAX + 1];
    grun_version latest;
    bool has_onnx_folder;
} survey;

static void consider(void *context, const char *name)
{
    survey *s = context;
    if (strlen(name) > NAME_MAX)
        return;
    grun_version_keep_latest(&s->latest, name);
    s->has_onnx_folder |= strcmp(name, "onnx") == 0;
    if (foreign_by_name(name) && (!*s->unread || strcmp(name, s->unread) < 0))
        snprintf(s->unread, sizeof s->unread, "%s", name);
    size_t rank = 0;
    while (rank < GRUN_COUNT(main_patterns) && !matches(main_patterns[rank], name))
        rank++;
    if (rank < s->rank) {
        s->rank = rank;
        *s->rival = '\0';
        snprintf(s->best, sizeof s->best, "%s", name);
    } else if (*s->best && rank == s->rank && strcmp(name, s->best) != 0) {
        snprintf(s->rival, sizeof s->rival, "%s", name);
    }
}

static grun_status append(char path[PATH_MAX], const char *name, grun_error *err)
{
    size_t length = strlen(path), room = PATH_MAX - length;
    if ((size_t)snprintf(path + length, room, "%s%s", length ? "/" : "", name) >= room)
        return grun_invalid(err, "the path \"%.40s...\" is too long", path);
    return GRUN_OK;
}

static grun_status refuse_folder(const survey *s, const char *subject, grun_error *err)
{
    if (*s->rival)
        return grun_invalid(err, "%s has several models, such as %s and %s: give the path of one",
                            subject, s->best, s->rival);
    if (!*s->unread)
        return grun_invalid(err, "%s has no saved_model.pb, .onnx file or model.json", subject);
    refuse(foreign_by_name(s->unread), err);
    return grun_error_prefix(err, "%s has only %s", subject, s->unread);
}

static grun_status find_main_file(grun_lister *list, const void *files, const char *folder,
                                  char out[PATH_MAX], grun_error *err)
{
    *out = '\0';
    GRUN_TRY(append(out, folder, err));
    char subject[NAME_MAX + sizeof "version "] = "the folder";
    for (bool descended = false;; descended = true) {
        survey s = { GRUN_COUNT(main_patterns) };
        GRUN_TRY(list(files, out, consider, &s, err));
        if (*s.best && !*s.rival)
            return append(out, s.best, err);
        if (descended || *s.rival || (!*s.latest.name && !s.has_onnx_folder))
            return refuse_folder(&s, subject, err);
        const char *inner = *s.latest.name ? s.latest.name : "onnx";
        snprintf(subject, sizeof subject, "%s %s", *s.latest.name ? "version" : "folder", inner);
        GRUN_TRY(append(out, inner, err));
    }
}

#define MOST_LOOKS \
    64 /* into subfolders, since each may take a pass over all of an upload's files */

/* The signs that a folder is a level above or below the one that was meant. */
typedef struct near_miss {
    grun_lister *list;
    const void *files;
    const char *folder, *advice;
    int looks;
    char model[NAME_MAX + 1]; /* the first subfolder that has one */
} near_miss;

static void look_around(void *context, const char *name)
{
    near_miss *miss = context;
    if (strcmp(name, "variables.index") == 0)
        miss->advice = "it holds a SavedModel's variables, so give the folder above it";
    if (strcmp(name, "snapshots") == 0)
        miss->advice = "in Hugging Face's cache, give a folder within snapshots/";
    char path[PATH_MAX] = "", found[PATH_MAX];
    grun_error ignored;
    if (*name != '.' && miss->looks++ < MOST_LOOKS &&
        (!*miss->model || strcmp(name, miss->model) < 0) &&
        append(path, miss->folder, &ignored) == GRUN_OK &&
        append(path, name, &ignored) == GRUN_OK &&
        find_main_file(miss->list, miss->files, path, found, &ignored) == GRUN_OK)
        snprintf(miss->model, sizeof miss->model, "%s", name);
}

grun_status grun_find_main_file(grun_lister *list, const void *files, const char *folder,
                                char out[PATH_MAX], grun_error *err)
{
    grun_status status = find_main_file(list, files, folder, out, err);
    /* Otherwise the search went into a subfolder, and the error is about that. */
    if (status != GRUN_INVALID_ARGUMENT || strcmp(out, folder) != 0)
        return status;
    near_miss miss = { list, files, folder };
    GRUN_IGNORE(list(files, folder, look_around, &miss, &(grun_error){ 0 }));
    if (*miss.model)
        return grun_error_append(err, "; there is a model in its subfolder %s", miss.model);
    return miss.advice ? grun_error_append(err, "; %s", miss.advice) : status;
}

/* ---- Disks */

const char *grun_path_beneath(const char *folder, const char *path)
{
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return *folder && strncmp(path, folder, length) == 0 && path[length] == '/' ? path + length + 1
                                                                                : NULL;
}

/* The cache keeps each repository as models--NAME/{blobs,snapshots/REVISION}. */
static void find_blobs(grun_model_home *home)
{
    *home->blobs = '\0';
    for (const char *at = home->folder; (at = strstr(at, "/models--")); at++) {
        const char *end = strchrnul(at + 1, '/');
        if (matches("/snapshots/*", end))
            snprintf(home->blobs, PATH_MAX, "%.*s/blobs", (int)(end - home->folder), home->folder);
    }
}

static bool settle_beside(const char *path, grun_model_home *out)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", (int)(name - path), path);
    snprintf(out->name, sizeof out->name, "%s", name);
    if (!realpath(folder, out->folder))
        return false;
    find_blobs(out);
    return true;
}

bool grun_model_home_find(const char *path, grun_model_home *out)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return false;
    if (S_ISDIR(info.st_mode)) {
        *out->name = '\0';
        if (!realpath(path, out->folder))
            return false;
        find_blobs(out);
        return true;
    }
    char target[PATH_MAX];
    if (!settle_beside(path, out))
        return false;
    /* A pipe has no target. */
    return !realpath(path, target) || grun_path_beneath(out->blobs, target) ||
           settle_beside(target, out);
}
