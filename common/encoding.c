/* Byte-order marks, and conversion by iconv. */
#include "common/encoding.h"

#include <iconv.h>
#include <string.h>

static bool starts_with(grun_string text, const char *mark)
{
    return text.size >= strlen(mark) && memcmp(text.data, mark, strlen(mark)) == 0;
}

bool grun_text_is_utf16(grun_string text)
{
    return starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff");
}

grun_status grun_text_normalise(grun_string *text, grun_bytes *room, grun_error *err)
{
    if (starts_with(*text, "\xef\xbb\xbf"))
        *text = (grun_string){ text->data + 3, text->size - 3 };
    if (!grun_text_is_utf16(*text))
        return GRUN_OK;
    GRUN_TRY(GRUN_RESERVE(room, text->size / 2 * 3, err));
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return grun_fail(err, GRUN_INTERNAL, "reading UTF-16: %m");
    char *in = (char *)text->data, *out = room->items;
    size_t left_bytes = text->size;
    iconv(converter, &in, &left_bytes, &out, &(size_t){ room->capacity });
    iconv_close(converter);
    *text = (grun_string){ room->items, (size_t)(out - room->items) };
    return left_bytes ? grun_invalid(err, "the text is not valid UTF-16") : GRUN_OK;
}
