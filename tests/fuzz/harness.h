/* What the targets that fuzz decoders share.
 *
 * An input is a series of parts, each spelt as a protobuf field of bytes. Its number, and so the
 * input's first byte, says what a part is for. mutate.c keeps the lengths right at every depth. */
#pragma once

#include "common/stop.h"
#include "common/tensor.h"
#include "tests/fuzz/fuzz.h"

typedef struct grun_part {
    uint64_t kind;
    grun_string bytes;
} grun_part;

/* Takes a part off the front of `input`, if there is one. */
bool grun_part_take(grun_string *input, grun_part *out);

/* Gives the first part of an input to the decoder that its kind, from 1 up, stands for. */
typedef grun_status (*grun_fuzz_decoder)(grun_string bytes, grun_arena *arena, grun_error *err);
void grun_fuzz_pick(const grun_fuzz_decoder *decoders, size_t count, grun_string input);

/* Each target defines this. It runs once, before any input, under a small memory budget. */
GRUN_MUST_CHECK grun_status grun_fuzz_set_up(grun_error *err);

/* How long a run may take. */
int grun_fuzz_timeout_ms(void);

/* Whether `status` is GRUN_OK. Any other must come with a printable message.
 *
 * With GRAPHRUN_FUZZ_EXPLAIN in the environment, this prints "refused: " and the message, and there
 * are no deadlines. */
bool grun_fuzz_accepts(grun_status status, const grun_error *err);

/* Aborts unless `status` is GRUN_OK. */
void grun_fuzz_require(grun_status status, const grun_error *err);

/* A copy with a NUL after it, in a block by itself, so that ASan sees a read beyond. */
char *grun_fuzz_text(grun_string bytes, grun_arena *arena);

/* The words between the NULs of `bytes`, after a program's name. */
char **grun_fuzz_arguments(grun_string bytes, grun_arena *arena, int *count);

/* Reads every element, for the sanitizers to check. */
void grun_fuzz_touch(const grun_tensor *tensor);

/* A temporary folder, which lasts as long as the process. */
const char *grun_fuzz_folder(void);

/* Writes a file in that folder, and gives its path. It is removed when the arena is cleared. */
const char *grun_fuzz_file(const char *name, grun_string contents, grun_arena *arena);
