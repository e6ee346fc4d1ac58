/* Reading numbers, sizes, choices and paths from the command line. */
#include "server/api/daemon/flags.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MIN_MEMORY_BYTES ((size_t)1 << 20)

grun_status grun_flag_int(const grun_flag *flag, const char *text, void *field, grun_error *err)
{
    char *end;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < flag->least || value > flag->most)
        return grun_invalid(err, "\"%s\" is not a number from %d to %d", text, flag->least,
                            flag->most);
    *(int *)field = (int)value;
    return GRUN_OK;
}

grun_status grun_flag_period(const grun_flag *flag, const char *text, void *field, grun_error *err)
{
    (void)flag;
    char *end;
    double seconds = strtod(text, &end);
    if (!isdigit((unsigned char)*text) || *end || seconds > INT32_MAX)
        return grun_invalid(err, "\"%s\" is not a number of seconds, or 0 for never", text);
    *(int64_t *)field = seconds > 0 ? GRUN_MAX((int64_t)(seconds * 1000), INT64_C(1)) : 0;
    return GRUN_OK;
}

grun_status grun_flag_bool(const grun_flag *flag, const char *text, void *field, grun_error *err)
{
    (void)flag;
    bool *out = field;
    *out = !text || strcasecmp(text, "true") == 0 || strcmp(text, "1") == 0;
    if (!*out && strcasecmp(text, "false") != 0 && strcmp(text, "0") != 0)
        return grun_invalid(err, "\"%s\" is not true or false", text);
    return GRUN_OK;
}

grun_status grun_flag_choice(const grun_flag *flag, const char *text, void *field, grun_error *err)
{
    grun_error_set(err, GRUN_INVALID_ARGUMENT, "\"%s\" is not one of", text);
    for (int i = 0; flag->choices[i]; i++) {
        if (strcasecmp(text, flag->choices[i]) == 0) {
            *(int *)field = i;
            return GRUN_OK;
        }
        grun_error_append(err, "%s %s", i ? "," : "", flag->choices[i]);
    }
    return GRUN_INVALID_ARGUMENT;
}

grun_status grun_flag_size(const grun_flag *flag, const char *text, void *field, grun_error *err)
{
    (void)flag;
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
    *(size_t *)field = (size_t)size_bytes;
    return GRUN_OK;
}

grun_status grun_flag_text(const grun_flag *flag, const char *text, void *field, grun_error *err)
{
    (void)flag, (void)err;
    *(const char **)field = text;
    return GRUN_OK;
}

grun_status grun_flag_path(const grun_flag *flag, const char *text, void *field, grun_error *err)
{
    if (strstr(text, "://"))
        return grun_invalid(err, "%s is not on a local disk", text);
    if (*text && *(const char **)field)
        return grun_invalid(err, "it may be given only once");
    return *text ? grun_flag_text(flag, text, field, err) : GRUN_OK;
}

grun_status grun_flag_firm_path(const grun_flag *flag, const char *text, void *field,
                                grun_error *err)
{
    return *text ? grun_flag_path(flag, text, field, err) : grun_invalid(err, "the path is empty");
}

grun_status grun_flag_inert_bool(const grun_flag *flag, const char *text, void *field,
                                 grun_error *err)
{
    (void)field;
    return grun_flag_bool(flag, text, &(bool){ 0 }, err);
}

grun_status grun_flag_inert_int(const grun_flag *flag, const char *text, void *field,
                                grun_error *err)
{
    (void)field;
    return grun_flag_int(flag, text, &(int){ 0 }, err);
}

grun_status grun_flag_inert_number(const grun_flag *flag, const char *text, void *field,
                                   grun_error *err)
{
    (void)flag, (void)field;
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !isfinite(value))
        return grun_invalid(err, "\"%s\" is not a number", text);
    return GRUN_OK;
}
