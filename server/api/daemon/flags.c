/* Reading numbers, sizes and choices from the command line. */
#include "server/api/daemon/flags.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MIN_MEMORY_BYTES ((size_t)1 << 20)

grun_status grun_flag_int(const char *text, int least, int most, int *out, grun_error *err)
{
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < least || value > most)
        return grun_invalid(err, "\"%s\" is not a number from %d to %d", text, least, most);
    *out = (int)value;
    return GRUN_OK;
}

grun_status grun_flag_check_number(const char *text, grun_error *err)
{
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !isfinite(value))
        return grun_invalid(err, "\"%s\" is not a number", text);
    return GRUN_OK;
}

grun_status grun_flag_period(const char *text, int64_t *out_ms, grun_error *err)
{
    char *end;
    double seconds = strtod(text, &end);
    if (!isdigit((unsigned char)*text) || *end || seconds > INT32_MAX)
        return grun_invalid(err, "\"%s\" is not a number of seconds, or 0 for never", text);
    *out_ms = seconds > 0 ? GRUN_MAX((int64_t)(seconds * 1000), INT64_C(1)) : 0;
    return GRUN_OK;
}

grun_status grun_flag_bool(const char *text, bool *out, grun_error *err)
{
    *out = !text || strcasecmp(text, "true") == 0 || strcmp(text, "1") == 0;
    if (!*out && strcasecmp(text, "false") != 0 && strcmp(text, "0") != 0)
        return grun_invalid(err, "\"%s\" is not true or false", text);
    return GRUN_OK;
}

grun_status grun_flag_choice(const char *text, const char *const *names, int *out, grun_error *err)
{
    grun_error_set(err, GRUN_INVALID_ARGUMENT, "\"%s\" is not one of", text);
    for (int i = 0; names[i]; i++) {
        if (strcasecmp(text, names[i]) == 0) {
            *out = i;
            return GRUN_OK;
        }
        grun_error_append(err, "%s %s", i ? "," : "", names[i]);
    }
    return GRUN_INVALID_ARGUMENT;
}

grun_status grun_flag_size(const char *text, size_t *out, grun_error *err)
{
    static const char units[] = "KMGT";
    char *end;
    double size_bytes = strtod(text, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        size_bytes *= (double)((uint64_t)1024 << 10 * (unit - units));
        end += strcasecmp(end + 1, "iB") == 0 ? 2 : 1;
    }
    if (!isdigit((unsigned char)*text) || (*end && strcasecmp(end, "B") != 0) ||
        size_bytes < (double)MIN_MEMORY_BYTES || size_bytes >= (double)PTRDIFF_MAX)
        return grun_invalid(err, "\"%s\" is not a size of at least 1M, such as 512M or 4G", text);
    *out = (size_t)size_bytes;
    return GRUN_OK;
}
