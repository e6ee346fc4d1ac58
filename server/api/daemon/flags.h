/* The kinds of the daemon's flags. */
#pragma once

#include "common/status.h"

typedef struct grun_flag grun_flag;

/* Stores a value in `field`. An error quotes the text, and the caller names the flag. */
typedef grun_status grun_flag_parser(const grun_flag *flag, const char *text, void *field,
                                     grun_error *err);

struct grun_flag {
    const char *name;
    int has_arg; /* as getopt_long() takes it */
    grun_flag_parser *parse;
    size_t offset; /* of its field */
    int least, most;
    const char *const *choices; /* ends with NULL */
};

grun_flag_parser grun_flag_bool;   /* true if it has no value, for which `text` is NULL */
grun_flag_parser grun_flag_int;    /* from `least` to `most` */
grun_flag_parser grun_flag_choice; /* an int that indexes `choices` */
grun_flag_parser grun_flag_period; /* seconds, as an int64_t of milliseconds; 0 means never */
grun_flag_parser grun_flag_size;   /* a size_t of bytes. "G", "GB" and "GiB" all mean 2^30 */
grun_flag_parser grun_flag_text;

/* A local path, which may be given once. To TensorFlow Serving, an empty value is the same as none.
 * The second refuses that, so that a variable that is not set cannot turn a protection off. */
grun_flag_parser grun_flag_path, grun_flag_firm_path;

/* These check the value of a flag that has no effect here, and store nothing. */
grun_flag_parser grun_flag_inert_bool, grun_flag_inert_int, grun_flag_inert_number;
