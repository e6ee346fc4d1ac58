/* Cutting inputs into parts, checking outcomes, and scratch files. */
#include "tests/fuzz/harness.h"

#include <assert.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/varint.h"

#define BUDGET_BYTES ((size_t)32 << 20)
#define TIMEOUT_MS 250
#define PATIENCE_MS 3600000

static bool explains;
static char folder[PATH_MAX];

bool grun_part_take(grun_string *input, grun_part *out)
{
    uint64_t tag, size;
    if (!grun_varint_take(input, &tag) || !grun_varint_take(input, &size) || size > input->size)
        return false;
    *out = (grun_part){ tag >> 3, { input->data, size } };
    *input = (grun_string){ input->data + size, input->size - size };
    return true;
}

void grun_fuzz_pick(const grun_fuzz_decoder *decoders, size_t count, grun_string input)
{
    GRUN_SCOPED(grun_arena) arena = { 0 };
    grun_error err = { 0 };
    grun_part part;
    if (grun_part_take(&input, &part) && part.kind - 1 < count)
        grun_fuzz_accepts(decoders[part.kind - 1](part.bytes, &arena, &err), &err);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    explains = getenv("GRAPHRUN_FUZZ_EXPLAIN");
    grun_memory_set_limit(BUDGET_BYTES);
    grun_error err;
    grun_fuzz_require(grun_fuzz_set_up(&err), &err);
    return 0;
}

int grun_fuzz_timeout_ms(void)
{
    return explains ? PATIENCE_MS : TIMEOUT_MS;
}

bool grun_fuzz_accepts(grun_status status, const grun_error *err)
{
    if (status == GRUN_OK)
        return true;
    if (explains)
        printf("refused: %s\n", err->message);
    assert(err->status == status && *err->message && grun_text_is_printable(err->message));
    return false;
}

void grun_fuzz_require(grun_status status, const grun_error *err)
{
    if (status == GRUN_OK)
        return;
    fprintf(stderr, "%s\n", err->message);
    abort();
}

/* Outside the budget, which an input may have used up. */
static void *allocate(size_t size_bytes, void (*destroy)(void *), grun_arena *arena)
{
    grun_error err;
    void *block = calloc(1, size_bytes);
    assert(block);
    size_t limit_bytes = grun_memory_limit();
    grun_memory_set_limit(SIZE_MAX);
    grun_fuzz_require(grun_arena_defer(arena, destroy, block, &err), &err);
    grun_memory_set_limit(limit_bytes);
    return block;
}

char *grun_fuzz_text(grun_string bytes, grun_arena *arena)
{
    return memcpy(allocate(bytes.size + 1, free, arena), bytes.data, bytes.size);
}

char **grun_fuzz_arguments(grun_string bytes, grun_arena *arena, int *count)
{
    static char program[] = "fuzz";
    char **words = allocate((bytes.size + 2) * sizeof *words, free, arena);
    words[0] = program;
    *count = 1;
    for (size_t at = 0, size; at < bytes.size; at += size + 1) {
        size = strnlen(bytes.data + at, bytes.size - at);
        words[(*count)++] = grun_fuzz_text((grun_string){ bytes.data + at, size }, arena);
    }
    return words;
}

static void touch(const char *data, size_t size_bytes)
{
    for (char piece[4096]; size_bytes;) {
        size_t size = GRUN_MIN(size_bytes, sizeof piece);
        size_bytes -= size;
        memcpy(piece, data + size_bytes, size);
        __asm__ volatile("" : : "r"(piece) : "memory");
    }
}

void grun_fuzz_touch(const grun_tensor *tensor)
{
    touch(tensor->data, grun_tensor_bytes(tensor));
    const grun_string *strings = tensor->data;
    for (size_t i = tensor->dtype == GRUN_STRING ? grun_tensor_count(tensor) : 0; i--;)
        touch(strings[i].data, strings[i].size);
}

/* ---- Files */

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts;
    (void)kind;
    (void)place;
    return remove(path);
}

static void remove_folder(void)
{
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *grun_fuzz_folder(void)
{
    if (*folder)
        return folder;
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/graphrun-fuzz-XXXXXX", parent ? parent : "/tmp");
    if (!mkdtemp(folder) || atexit(remove_folder))
        abort();
    return folder;
}

/* With the folders that it leaves empty, so that no input affects the next. */
static void remove_file(void *block)
{
    char *path = block;
    while (strlen(path) > strlen(folder) && remove(path) == 0)
        *strrchr(path, '/') = '\0';
    free(path);
}

const char *grun_fuzz_file(const char *name, grun_string contents, grun_arena *arena)
{
    size_t start = strlen(grun_fuzz_folder()) + 1, size = start + strlen(name) + 1;
    char *path = allocate(size, remove_file, arena);
    snprintf(path, size, "%s/%s", folder, name);
    for (char *slash = path + start; (slash = strchr(slash, '/')); *slash++ = '/') {
        *slash = '\0';
        mkdir(path, S_IRWXU);
    }
    FILE *file = fopen(path, "wbe");
    if (!file || fwrite(contents.data, 1, contents.size, file) != contents.size || fclose(file))
        abort();
    return path;
}
