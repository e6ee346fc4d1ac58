/* Text as editors save it: UTF-8 with or without a byte-order mark, or UTF-16 with one. */
#pragma once

#include "common/vec.h"

bool grun_text_is_utf16(grun_string text);

/* Leaves `text` as UTF-8 with no byte-order mark, in `room` if it has to be converted. */
GRUN_MUST_CHECK grun_status grun_text_normalise(grun_string *text, grun_bytes *room,
                                                grun_error *err);
