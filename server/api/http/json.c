/* JSON documents as flat arrays of values, and JSON text in budgeted memory. */
#include "server/api/http/json.h"

#include <sodium/utils.h>
#include <string.h>
#include <unistr.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct parser {
    const char *text;
    GRUN_VEC(grun_json) values;
    size_t open[GRUN_JSON_MAX_DEPTH]; /* where the unfinished arrays and objects are */
    int depth;
    grun_status status;
    grun_error *err;
} parser;

static grun_status add_value(parser *p, grun_json value)
{
    /* The grammar allows nothing but ASCII elsewhere. */
    if (value.kind == GRUN_JSON_STRING && u8_check((const uint8_t *)value.text, value.size))
        return grun_invalid(p->err, "invalid JSON at byte %td: the string is not UTF-8",
                            value.text - p->text);
    if (p->depth)
        p->values.items[p->open[p->depth - 1]].size++;
    if (value.kind >= GRUN_JSON_ARRAY) {
        if (p->depth == GRUN_JSON_MAX_DEPTH)
            return grun_invalid(p->err, "the JSON nests more than %d deep", GRUN_JSON_MAX_DEPTH);
        p->open[p->depth++] = p->values.count;
    }
    return GRUN_PUSH(&p->values, value, p->err);
}

static bool on_event(void *context, grun_json_kind kind, const char *text, size_t size)
{
    parser *p = context;
    if (kind == GRUN_JSON_END) {
        size_t start = p->open[--p->depth];
        p->values.items[start].span = p->values.count - start;
    } else {
        p->status = add_value(p, (grun_json){ kind, (uint32_t)size, { text } });
    }
    return p->status == GRUN_OK;
}

grun_status grun_json_parse(char *text, uint32_t size_bytes, grun_arena *arena,
                            const grun_json **out, grun_error *err)
{
    const char *stray = memchr(text, 0, size_bytes);
    if (stray)
        return grun_invalid(err, "invalid JSON at byte %td: it is not UTF-8 text", stray - text);

    size_t start = strncmp(text, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0, at;
    parser p = { text, .err = err };
    const char *fault = grun_json_scan(text + start, on_event, &p, &at);
    GRUN_TRY(grun_arena_defer(arena, grun_free, p.values.items, err));
    GRUN_TRY(p.status);
    if (fault)
        return grun_invalid(err, "invalid JSON at byte %zu: %s", start + at, fault);
    *out = p.values.items;
    return GRUN_OK;
}

const grun_json *grun_json_member(const grun_json *object, const char *name)
{
    if (object->kind != GRUN_JSON_OBJECT)
        return NULL;
    size_t size = strlen(name);
    GRUN_JSON_EACH_KEY (key, object) {
        if (key->size == size && memcmp(key->text, name, size) == 0)
            return key + 1;
    }
    return NULL;
}

const char *grun_json_kind_text(grun_json_kind kind)
{
    static const char *const texts[] = { "null",     "false",    "true",     "a number",
                                         "a string", "an array", "an object" };
    return texts[kind];
}

void grun_json_separate(grun_json_writer *out)
{
    if (!out->failed && !strchr("[{", out->bytes.items[out->bytes.count - 1]))
        grun_json_put(out, ",");
}

void grun_json_put_integer(grun_json_writer *out, int64_t value)
{
    char *room = grun_json_room(out, GRUN_JSON_NUMBER_BYTES);
    if (room)
        out->bytes.count += grun_json_spell_i64(room, value);
}

static void put_quoted(grun_json_writer *out, const char *text, size_t size_bytes)
{
    out->failed |= size_bytes > UINT32_MAX / 6; /* RapidJSON counts in 32 bits */
    char *room = grun_json_room(out, 2 + 6 * size_bytes);
    if (room)
        out->bytes.count += grun_json_quote(room, text, size_bytes);
}

void grun_json_put_string(grun_json_writer *out, const char *text, size_t size_bytes)
{
    if (size_bytes && u8_check((const uint8_t *)text, size_bytes))
        grun_json_put_base64(out, text, size_bytes);
    else
        put_quoted(out, text, size_bytes);
}

void grun_json_put_base64(grun_json_writer *out, const char *data, size_t size_bytes)
{
    grun_json_put(out, "{\"b64\":\"");
    size_t size = sodium_base64_encoded_len(size_bytes, sodium_base64_VARIANT_ORIGINAL);
    char *room = grun_json_room(out, size);
    if (room) {
        sodium_bin2base64(room, size, (const uint8_t *)data, size_bytes,
                          sodium_base64_VARIANT_ORIGINAL);
        out->bytes.count += size - 1; /* without the NUL */
    }
    grun_json_put(out, "\"}");
}

static void put_text(grun_json_writer *out, const char *text)
{
    size_t start = out->bytes.count;
    put_quoted(out, text, strlen(text));
    if (out->failed)
        return;
    uint8_t *at = (uint8_t *)out->bytes.items + start;
    const uint8_t *end = (uint8_t *)out->bytes.items + out->bytes.count;
    while ((at = (uint8_t *)u8_check(at, (size_t)(end - at))))
        *at = '?';
}

void grun_json_put_key(grun_json_writer *out, const char *key)
{
    grun_json_separate(out);
    put_text(out, key);
    grun_json_put(out, ":");
}

void grun_json_put_member(grun_json_writer *out, const char *key, const char *text)
{
    grun_json_put_key(out, key);
    put_text(out, text);
}
