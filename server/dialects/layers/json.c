/* Members, words and numbers. */
#include "server/dialects/layers/json.h"

#include <ctype.h>
#include <math.h>

#include "server/dialects/rows.h"

#define MOST_WORD_BYTES 64

const json_t *grun_layers_member(const json_t *object, const char *key)
{
    const json_t *member = json_object_get(object, key);
    if (!member) {
        char camel[MOST_WORD_BYTES];
        size_t size = 0;
        for (const char *at = key; *at && size < sizeof camel; at++)
            camel[size++] = (char)(*at == '_' ? toupper(*++at) : *at);
        member = json_object_getn(object, camel, size);
    }
    return json_is_null(member) ? NULL : member;
}

const char *grun_layers_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(grun_layers_member(object, key));
    return text ? text : "";
}

int grun_layers_word(const char *words, const char *word)
{
    char snake[MOST_WORD_BYTES];
    size_t size = 0;
    for (; *word && size + 1 < sizeof snake; word++) {
        if (isupper((unsigned char)*word))
            snake[size++] = '_';
        snake[size++] = (char)tolower((unsigned char)*word);
    }
    return grun_word_index(words, (grun_string){ snake, size });
}

bool grun_layers_integer(const json_t *json, int64_t *out)
{
    double number = json_number_value(json);
    if (!json_is_number(json) || number != floor(number) || fabs(number) > INT32_MAX)
        return false;
    *out = (int64_t)number;
    return true;
}

grun_status grun_layers_shape(const json_t *list, grun_shape *out, grun_error *err)
{
    int64_t dims[GRUN_MAX_RANK];
    size_t rank = json_array_size(list);
    if (!json_is_array(list) || rank > GRUN_MAX_RANK)
        return grun_invalid(err, "the shape must be a list of at most %d sizes", GRUN_MAX_RANK);
    for (size_t i = 0; i < rank; i++) {
        const json_t *item = json_array_get(list, i);
        dims[i] = GRUN_UNKNOWN_DIM;
        if (!json_is_null(item) && !grun_layers_integer(item, &dims[i]))
            return grun_invalid(err, "item %zu of the shape is not a size", i);
    }
    return grun_shape_partial(dims, rank, out, err);
}
