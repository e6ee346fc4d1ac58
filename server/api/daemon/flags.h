/* The values of the daemon's flags. An error quotes the text, and the caller names the flag. */
#pragma once

#include "common/status.h"

GRUN_MUST_CHECK grun_status grun_flag_int(const char *text, int least, int most, int *out,
                                          grun_error *err);

GRUN_MUST_CHECK grun_status grun_flag_check_number(const char *text, grun_error *err);

/* Seconds, of which 0 means never. */
GRUN_MUST_CHECK grun_status grun_flag_period(const char *text, int64_t *out_ms, grun_error *err);

/* A flag with no value, for which `text` is NULL, is true. */
GRUN_MUST_CHECK grun_status grun_flag_bool(const char *text, bool *out, grun_error *err);

/* `names` ends with NULL. */
GRUN_MUST_CHECK grun_status grun_flag_choice(const char *text, const char *const *names, int *out,
                                             grun_error *err);

/* Bytes. "G", "GB" and "GiB" all mean 2^30. */
GRUN_MUST_CHECK grun_status grun_flag_size(const char *text, size_t *out, grun_error *err);
