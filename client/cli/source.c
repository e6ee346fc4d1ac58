/* Telling what kind of value a word stands for, and reading it. */
#include "client/cli/source.h"

#include <stdlib.h>
#include <string.h>

#include "client/cli/archive.h"
#include "client/cli/files.h"
#include "common/encoding.h"

#define ARCHIVE ".npz"

static bool ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), wanted = strlen(suffix);
    return length >= wanted && strcasecmp(text + length - wanted, suffix) == 0;
}

static bool is_inline(const char *text)
{
    if (ends_with(text, ".npy") || ends_with(text, ARCHIVE) || ends_with(text, ".json"))
        return false;
    char *end;
    GRUN_IGNORE(strtod(text, &end));
    return !*end || strspn(text + strspn(text, " \t\r\n"), "[{\"") || strcmp(text, "true") == 0 ||
           strcmp(text, "false") == 0;
}

static bool is_json(const char *text)
{
    return is_inline(text) || ends_with(text, ".json");
}

const char *grun_source_handle(const char *text)
{
    size_t length = strlen(GRUN_HANDLE_PREFIX);
    return strncmp(text, GRUN_HANDLE_PREFIX, length) == 0 ? text + length : NULL;
}

static void drop_json(void *json)
{
    json_decref(json);
}

static grun_status parse_json(const char *text, size_t size_bytes, grun_arena *arena,
                              const json_t **out, grun_error *err)
{
    json_error_t error;
    json_t *json = json_loadb(text, size_bytes,
                              JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &error);
    if (!json) {
        bool needs_quotes = strstr(error.text, "too big") || strcasestr(error.text, "'nan'") ||
                            strcasestr(error.text, "'inf") || strstr(error.text, "'-'");
        return grun_invalid(
            err, "line %d, column %d of the JSON: %s%s", error.line, error.column, error.text,
            needs_quotes ? "; put NaN, infinities and huge integers in quotes" : "");
    }
    GRUN_TRY(grun_arena_defer(arena, drop_json, json, err));
    *out = json;
    return GRUN_OK;
}

static grun_status read_json(FILE *file, grun_arena *arena, const json_t **out, grun_error *err)
{
    GRUN_SCOPED(grun_bytes) text = { 0 };
    do {
        GRUN_TRY(GRUN_RESERVE(&text, BUFSIZ, err));
        text.count += fread(text.items + text.count, 1, text.capacity - text.count, file);
        if (ferror(file))
            return grun_invalid(err, "%m");
    } while (!feof(file));
    GRUN_SCOPED(grun_bytes) converted = { 0 };
    grun_string plain = { text.items, text.count };
    GRUN_TRY(grun_text_normalise(&plain, &converted, err));
    return parse_json(plain.data, plain.size, arena, out, err);
}

/* All but archives and handles. */
static grun_status read_plain(const char *text, grun_arena *arena, grun_source *out,
                              grun_error *err)
{
    if (is_inline(text))
        return parse_json(text, strlen(text), arena, &out->json, err);
    FILE *file = fopen(text, "rbe");
    if (!file)
        return grun_invalid(err, "%s: %m", text);
    grun_status status = is_json(text) ? read_json(file, arena, &out->json, err)
                                       : grun_array_read(file, arena, &out->array, err);
    fclose(file);
    return status == GRUN_OK ? GRUN_OK : grun_error_prefix(err, "%s", text);
}

grun_status grun_source_read(const char *name, const char *text, grun_arena *arena,
                             grun_source *out, grun_error *err)
{
    *out = (grun_source){ name, .handle = grun_source_handle(text) };
    if (out->handle)
        return GRUN_OK;
    if (ends_with(text, ARCHIVE))
        return grun_archive_read(text, name, true, arena, &out->array, err);
    const char *suffix = is_inline(text) ? NULL : strcasestr(text, ARCHIVE ":");
    if (!suffix)
        return read_plain(text, arena, out, err);

    size_t length = (size_t)(suffix - text) + strlen(ARCHIVE);
    const char *path = grun_arena_text(arena, text, length);
    if (!path)
        return grun_no_memory(err, "a path");
    return grun_archive_read(path, text + length + 1, false, arena, &out->array, err);
}

bool grun_source_has_members(const char *text)
{
    return ends_with(text, ARCHIVE) || ends_with(text, ".json") || *text == '{';
}

grun_status grun_source_read_members(const char *text, grun_arena *arena, grun_sources *out,
                                     grun_error *err)
{
    if (!is_json(text))
        return grun_archive_read_all(text, arena, out, err);
    grun_source whole = { 0 };
    GRUN_TRY(read_plain(text, arena, &whole, err));
    if (!json_is_object(whole.json))
        return grun_invalid(err, "%s: this is no object of feeds by name; write NAME=%s", text,
                            text);
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)whole.json, key, value)
        GRUN_TRY(GRUN_PUSH(out, ((grun_source){ key, .json = value }), err));
    return GRUN_OK;
}
