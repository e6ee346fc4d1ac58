/* Reading and writing JSON, in which NaN, Infinity and -Infinity are numbers. */
#pragma once

#include <string.h>

#include "common/arena.h"
#include "common/vec.h"
#include "server/api/rapidjson.h"

#define GRUN_JSON_MAX_DEPTH 64

/* A value in a flat document. An array's items follow it, as do an object's keys and values in
 * turn. */
typedef struct grun_json {
    grun_json_kind kind;
    uint32_t size; /* bytes of text, an array's items, or an object's keys and values together */
    union {
        const char *text; /* of a string, with a NUL after it, or of a number, without */
        size_t span;      /* of an array or an object: itself, and all the values within */
    };
} grun_json;

/* `text` has a NUL after it, and is overwritten. The document lasts as long as it and `arena`. */
GRUN_MUST_CHECK grun_status grun_json_parse(char *text, uint32_t size_bytes, grun_arena *arena,
                                            const grun_json **out, grun_error *err);

/* What follows a value and all that it holds. */
static inline const grun_json *grun_json_next(const grun_json *value)
{
    return value + (value->kind >= GRUN_JSON_ARRAY ? value->span : 1);
}

/* The value after each `key` is `key + 1`. */
#define GRUN_JSON_EACH_KEY(key, object)                                     \
    for (const grun_json *key = (object) + 1; key < grun_json_next(object); \
         key = grun_json_next(key + 1))

/* The first member of that name. NULL if there is none, or if `object` is no object. */
const grun_json *grun_json_member(const grun_json *object, const char *name);

/* "an array" and so on. */
const char *grun_json_kind_text(grun_json_kind kind);

/* Text being written. Once memory is refused it takes no more, so only the end needs a check. */
typedef struct grun_json_writer {
    grun_bytes bytes;
    bool failed;
} grun_json_writer;

/* Room for that many bytes, or NULL. The caller adds those that it used to `bytes.count`. */
static inline char *grun_json_room(grun_json_writer *out, size_t size_bytes)
{
    grun_error ignored;
    if (!out->failed && GRUN_RESERVE(&out->bytes, size_bytes, &ignored) == GRUN_OK)
        return out->bytes.items + out->bytes.count;
    out->failed = true;
    return NULL;
}

/* Adds text that is JSON already. */
static inline void grun_json_put(grun_json_writer *out, const char *json)
{
    char *room = grun_json_room(out, strlen(json) + 1);
    if (room)
        out->bytes.count += (size_t)(stpcpy(room, json) - room);
}

/* Adds a comma, unless an array or an object has just opened. */
void grun_json_separate(grun_json_writer *out);

void grun_json_put_integer(grun_json_writer *out, int64_t value);

/* Adds a string or, for bytes that are not UTF-8, what grun_json_put_base64() does. */
void grun_json_put_string(grun_json_writer *out, const char *text, size_t size_bytes);

/* Adds {"b64":"..."}. */
void grun_json_put_base64(grun_json_writer *out, const char *data, size_t size_bytes);

/* These start a member of an object, and add a whole one. Stray bytes become question marks. */
void grun_json_put_key(grun_json_writer *out, const char *key);
void grun_json_put_member(grun_json_writer *out, const char *key, const char *text);
