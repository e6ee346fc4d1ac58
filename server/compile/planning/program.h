/* A simplified IR, cut into stages. It suits any shapes of the feeds, and is immutable but for its
 * caches.
 *
 * A planned stage is a stretch of ops whose shapes all follow from the shapes that enter it. Any
 * other op is a stage by itself. Tensors pass between stages in numbered slots, the feeds' coming
 * first. */
#pragma once

#include "server/compile/ir.h"
#include "server/compile/planning/cache.h"

#define GRUN_NO_SLOT (-1)

/* A value that a stage reads or makes. */
typedef struct grun_local {
    const grun_value *value;
    int slot;      /* where it comes from or goes to; GRUN_NO_SLOT if a constant or private */
    bool steers;   /* planning needs its elements, which depend on shapes and constants alone */
    size_t growth; /* if a growing feed grows into it, 1 + its place among the results */
} grun_local;

typedef struct grun_stage_op {
    const grun_ir_node *node;
    const int *in; /* indices of locals */
    int first_out; /* its outputs are consecutive locals */
} grun_stage_op;

typedef struct grun_stage {
    bool planned;
    int guard;                       /* the slot that must be live for it to run, or GRUN_NO_SLOT */
    const struct grun_program *body; /* if it is a loop */
    uint32_t spent;                  /* if it is not planned: GRUN_INPUT() of those it reads last */
    grun_stage_op *ops;
    grun_local *locals;
    int *imports, *exports; /* indices of locals */
    int *finished;          /* the slots that nothing reads after this stage */
    int op_count, local_count, import_count, export_count, finished_count;
    grun_cache plans;
} grun_stage;

typedef struct grun_program {
    const grun_ir *ir;
    grun_stage *stages;
    int stage_count, slot_count;
    /* By feed, outside a loop: it grows. A Concat alone reads its elements, so it may have room
     * (kernels/array/room.h), and joins more to its end for a result that no later stage reads. */
    const bool *grows;
    const int *slots;   /* by the id of a value */
    grun_cache *proofs; /* see runtime/execution/proofs.h */
    atomic_bool
        *is_cleared; /* for anyone to run on a served model: see runtime/principals/guard.h */
    atomic_int *tailorings; /* how often it has been compiled again for fixed shapes, or -1 if that
                               gains nothing */
} grun_program;

/* `arena` owns the program. The IR must last as long. */
GRUN_MUST_CHECK grun_status grun_program_new(const grun_ir *ir, grun_arena *arena,
                                             const grun_program **out, grun_error *err);
