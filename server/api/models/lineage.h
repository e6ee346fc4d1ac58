/* The versions of one served model, through their life cycle. Not thread-safe. */
#pragma once

#include "server/api/models/catalog.h"
#include "server/runtime/served.h"

typedef struct grun_lineage grun_lineage;

/* Runs a version that has been loaded from `path`, before it takes traffic. */
typedef grun_status grun_warmer(const char *name, grun_session *session, const char *path,
                                int rounds, const grun_stop *stop, grun_error *err);

/* One look at the disk, for all models. */
typedef struct grun_pass {
    const grun_stop *stop;
    grun_warmer *warm_up; /* or NULL */
    int warm_up_rounds;
    bool eager;     /* loads files without waiting to see them unchanged in a second pass */
    bool unsettled; /* set if a version waits for that */
    bool unloaded;  /* set if a version has left the table */
    const grun_batching_flags *batching;
} grun_pass;

GRUN_MUST_CHECK grun_status grun_lineage_new(grun_runtime *runtime, const char *name,
                                             grun_lineage **out, grun_error *err);

/* Takes the model out of the table, unless it is a draft. */
void grun_lineage_free(grun_lineage *lineage);
GRUN_DEFINE_AUTO(grun_lineage, grun_lineage_free)

const char *grun_lineage_name(const grun_lineage *lineage);

/* Gives its row for the table, which lasts until the lineage changes or the arena is cleared. */
GRUN_MUST_CHECK grun_status grun_lineage_describe(const grun_lineage *lineage, grun_arena *arena,
                                                  grun_served_model *out, grun_error *err);

/* Loads what the listing asks for, and then unloads the rest. Logs each change and, once, each
 * failure. Returns whether any version is being served. */
bool grun_lineage_update(grun_lineage *lineage, const grun_listing *listing, grun_pass *pass);

/* Gives a draft: what the listing would make of `current`, which may be NULL, with no change to it
 * or to the table. Fails unless the listing is met. */
GRUN_MUST_CHECK grun_status grun_lineage_draft(grun_runtime *runtime, const grun_lineage *current,
                                               const grun_listing *listing, grun_pass *pass,
                                               grun_lineage **out, grun_error *err);

/* Makes `lineage` what the draft is, once the table says so. The draft is then only to be freed. */
void grun_lineage_adopt(grun_lineage *lineage, grun_lineage *draft);
