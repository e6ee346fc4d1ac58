/* Writing log lines, as text or as JSON. Both forms quote a field as JSON does. */
#include "server/api/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "common/status.h"
#include "server/api/rapidjson.h"

const char *const grun_log_levels[] = { "debug", "info", "warning", "error", NULL };
const char *const grun_log_formats[] = { "text", "json", NULL };

static bool as_json;
static grun_log_level least_level = GRUN_LOG_INFO;

void grun_log_configure(grun_log_format format, grun_log_level least)
{
    /* So that a line leaves in one write. */
    static char buffer[16 << 10];
    setvbuf(stderr, buffer, _IOLBF, sizeof buffer);
    as_json = format == GRUN_LOG_JSON;
    least_level = least;
}

bool grun_log_wants(grun_log_level level)
{
    return level >= least_level;
}

static void put_field(const grun_log_field *field)
{
    if (field->text && !*field->text)
        return;
    fprintf(stderr, as_json ? ",\"%s\":" : " %s=", field->key);
    if (!field->text) {
        fprintf(stderr, "%" PRId64, field->number);
        return;
    }
    grun_error safe;
    grun_error_set(&safe, GRUN_UNKNOWN, "%s", field->text);
    char quoted[2 + 6 * sizeof safe.message];
    fwrite(quoted, 1, grun_json_quote(quoted, safe.message, strlen(safe.message)), stderr);
}

static void put_heading(grun_log_level level, const char *event)
{
    struct timespec now;
    struct tm utc;
    char seconds[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(seconds, sizeof seconds, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    fprintf(stderr,
            as_json ? "{\"time\":\"%s.%03ldZ\",\"level\":\"%s\",\"event\":\"%s\""
                    : "%s.%03ldZ %s %s",
            seconds, now.tv_nsec / 1000000, grun_log_levels[level], event);
}

void grun_log_event(grun_log_level level, const char *event, const grun_log_field *fields,
                    const char *format, ...)
{
    if (!grun_log_wants(level))
        return;
    grun_error said; /* whose text is made safe for logs */
    va_list args;
    va_start(args, format);
    vsnprintf(said.message, sizeof said.message, format, args);
    va_end(args);
    grun_error_set(&said, GRUN_UNKNOWN, "%s", said.message);

    flockfile(stderr);
    put_heading(level, event);
    for (; fields && fields->key; fields++)
        put_field(fields);
    if (as_json)
        put_field(&(grun_log_field){ "message", said.message });
    else if (*said.message)
        fprintf(stderr, ": %s", said.message);
    fputs(as_json ? "}\n" : "\n", stderr);
    funlockfile(stderr);
}
