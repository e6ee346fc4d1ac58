/* A plan in the making: the kernel calls of a stage, or of one piece of it, with their shapes. */
#pragma once

#include "server/compile/planning/plan.h"

#define GRUN_NO_STEP (-1)

/* The memory of a local, and of the views that share it. */
typedef struct grun_storage {
    int owner;                 /* the local that the rest describes; itself unless it is a view */
    size_t base;               /* GRUN_BASE_ZERO for a known value */
    int first_step, last_step; /* from grun_sketch_date(); the first is the one that writes it */
    int reads;                 /* likewise */
    size_t block;              /* in the arena */
    /* From grun_sketch_join(): the local within whose memory it lies, which is itself unless it is
     * a part of a join. The stride is between its rows, or 0 if they are adjacent. */
    int host;
    size_t offset_bytes, stride_bytes;
} grun_storage;

/* A step that is not yet prepared. */
typedef struct grun_draft {
    const grun_ir_node *node;
    const void *attrs;
    int inputs, outputs;
    const int *locals;         /* the inputs, and then the outputs */
    const grun_pieces *pieces; /* if it stands for a stretch of ops, of which `node` is the first */
} grun_draft;

typedef struct grun_sketch {
    grun_arena *arena;   /* the plan's */
    grun_arena *scratch; /* for all that is here */
    const grun_stop *stop;
    grun_fact *facts;     /* by local */
    grun_storage *memory; /* likewise */
    grun_draft *drafts;
    int local_count, draft_count;
} grun_sketch;

/* Makes room for so many locals and drafts, in a sketch that has its arenas. */
GRUN_MUST_CHECK grun_status grun_sketch_reserve(grun_sketch *sketch, size_t locals, size_t drafts,
                                                grun_error *err);

static inline int grun_sketch_add_local(grun_sketch *sketch, const grun_fact *fact, size_t base)
{
    int local = sketch->local_count++;
    sketch->facts[local] = *fact;
    sketch->memory[local] = (grun_storage){ .owner = local, .base = base, .host = local };
    return local;
}

static inline grun_storage *grun_sketch_memory(const grun_sketch *sketch, int local)
{
    return &sketch->memory[sketch->memory[local].owner];
}

/* Finds the first and last steps of each storage, and counts its reads. */
void grun_sketch_date(const grun_sketch *sketch);

/* Puts the parts of each Concat within its result, where that can be. The sketch must be dated. */
GRUN_MUST_CHECK grun_status grun_sketch_join(const grun_sketch *sketch, grun_error *err);

/* Replaces each stretch of drafts that is faster in pieces along an axis, from `first_axis` on,
 * with one draft. */
GRUN_MUST_CHECK grun_status grun_sketch_divide(grun_sketch *sketch, int first_axis,
                                               grun_error *err);

/* Prepares the kernels and places their operands: all of a plan but what it exports. */
GRUN_MUST_CHECK grun_status grun_sketch_finish(const grun_sketch *sketch, grun_plan *plan,
                                               grun_error *err);
