/* Reading a model's files, in whatever format they are. */
#pragma once

#include "common/files.h"
#include "common/map.h"
#include "server/compile/lowering/lower.h"

#define GRUN_MAX_SETUPS 2

/* A run that a model needs before any other, and that may read the model's files. */
typedef struct grun_setup {
    const char *purpose; /* "restoring the variables" */
    const char *target;
    const grun_feed *feeds;
    size_t feed_count;
} grun_setup;

typedef struct grun_model_draft {
    grun_graph_draft graph; /* its arena holds the setups' names and feeds too */
    grun_setup setups[GRUN_MAX_SETUPS];
    size_t setup_count;
} grun_model_draft;

static inline void grun_model_draft_clear(grun_model_draft *draft)
{
    grun_graph_draft_clear(&draft->graph);
}

/* The files that a model names and an upload lacks, relative to its main file. All zeros is none.
 */
typedef struct grun_missing_files {
    GRUN_VEC(char *) names;
    grun_map seen;
    grun_arena arena;
} grun_missing_files;

void grun_missing_files_clear(grun_missing_files *missing);

/* The file that holds a model's graph. */
typedef struct grun_model_source {
    const grun_files *files;
    const char *folder; /* that it is in, among `files`; may be "" */
    const char *name;
    grun_string contents;
    const grun_stop *stop;
    grun_buffer *buffer;         /* that holds the contents */
    grun_missing_files *missing; /* NULL unless the client can send more */
} grun_model_source;

/* A reader announces every file that the main one names, and then asks whether they are all there,
 * before it reads any. An upload thus learns at once of all that it has still to send. */
GRUN_MUST_CHECK grun_status grun_model_names_file(const grun_model_source *source, const char *name,
                                                  grun_error *err);
GRUN_MUST_CHECK grun_status grun_model_has_files(const grun_model_source *source, grun_error *err);

/* `path` is a model's file, its folder, or a folder of numbered versions, which stands for the
 * latest. Errors leave it to the caller to name `path`. `out` starts as zeros, and is to be cleared
 * whatever happens. `missing` may be NULL. */
GRUN_MUST_CHECK grun_status grun_model_read(const grun_files *files, const char *path,
                                            const grun_stop *stop, grun_missing_files *missing,
                                            grun_model_draft *out, grun_error *err);
