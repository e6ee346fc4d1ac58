/* The C++ behind http/json.h and the log: RapidJSON for the grammar, and <charconv> for exact
 * numbers. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum grun_json_kind {
    GRUN_JSON_NULL,
    GRUN_JSON_FALSE,
    GRUN_JSON_TRUE,
    GRUN_JSON_NUMBER,
    GRUN_JSON_STRING, /* or a key */
    GRUN_JSON_ARRAY,
    GRUN_JSON_OBJECT,
    GRUN_JSON_END, /* of an array or an object; only an event */
} grun_json_kind;

/* `text` is a number as it is spelt, or a decoded string. Returns whether to go on. */
typedef bool (*grun_json_event)(void *context, grun_json_kind kind, const char *text, size_t size);

/* Scans up to the first NUL, decoding strings in place. Returns NULL, or what is wrong at `*at`.
 * It recurses, so `event` must bound the nesting. */
const char *grun_json_scan(char *text, grun_json_event event, void *context, size_t *at);

/* Writes the text with quotes and escapes, in at most 2 + 6 * `size` bytes. Returns how many. */
size_t grun_json_quote(char *out, const char *text, size_t size);

/* Each fails unless all of the text is a number of that type. Floats are correctly rounded. */
bool grun_json_read_f32(const char *text, size_t size, float *out);
bool grun_json_read_f64(const char *text, size_t size, double *out);
bool grun_json_read_i64(const char *text, size_t size, int64_t *out);
bool grun_json_read_u64(const char *text, size_t size, uint64_t *out);

/* Each writes the shortest text that reads back as the value, and returns its size. */
#define GRUN_JSON_NUMBER_BYTES 32
size_t grun_json_spell_f32(char *out, float value);
size_t grun_json_spell_f64(char *out, double value);
size_t grun_json_spell_i64(char *out, int64_t value);
size_t grun_json_spell_u64(char *out, uint64_t value);

#ifdef __cplusplus
}
#endif
