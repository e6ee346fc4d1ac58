/* A stage specialised to its shapes: a flat array of steps, with a place for every operand. */
#pragma once

#include "server/compile/planning/placement.h"
#include "server/compile/planning/program.h"

/* An operand lies at an offset from one of a run's base addresses. After these two come the stage's
 * imports, and then the plan's `fresh` tensors. */
enum {
    GRUN_BASE_ZERO,
    GRUN_BASE_ARENA,
    GRUN_BASE_IMPORTS
};

typedef struct grun_place {
    size_t base;
    uintptr_t offset;
} grun_place;

/* Some images of a stretch of ops, or some lines of one. The imports of its plan are the operands
 * of the stretch's step, each from an offset. */
typedef struct grun_piece {
    const struct grun_plan *plan;
    const size_t *offsets_bytes;
} grun_piece;

typedef struct grun_pieces {
    const grun_piece *items;
    size_t count;
    size_t images;             /* for each of which all the items are run */
    const size_t *image_bytes; /* by operand */
    bool apart;                /* each thread takes whole pieces, and otherwise they share each */
    size_t thread_bytes;       /* for a plan's arena, and then the addresses of its places */
    size_t scratch_bytes;
    double work;
    const grun_ir_node *const *nodes; /* whose kernels each piece calls, in order */
    size_t node_count;
} grun_pieces;

typedef struct grun_step {
    grun_kernel kernel;
    const void *params;
    int inputs, outputs; /* its places are the inputs', the outputs' and then the scratch space's */
    const grun_ir_node *node;
    const grun_pieces *pieces; /* in place of a kernel */
} grun_step;

/* A value that leaves the stage: a tensor, whose memory is that of a base unless it is a constant.
 */
typedef struct grun_export {
    grun_tensor tensor;
    size_t base;
} grun_export;

/* A tensor that each run allocates, or, if it is to have room, may grow out of a base. */
typedef struct grun_fresh {
    grun_fact fact;
    size_t past;
} grun_fresh;

typedef struct grun_plan {
    const grun_step *steps;
    const grun_place *places;
    const grun_fresh *fresh;
    const grun_export *exports;
    size_t step_count, place_count, fresh_count;
    size_t arena_bytes;
    const grun_block *blocks; /* of the arena; only where GRUN_POISONS */
    size_t block_count;
    double work; /* roughly, in nanoseconds on one thread */
} grun_plan;

/* What a plan is made for. */
typedef struct grun_occasion {
    const grun_stage *stage;
    const grun_tensor *slots;
    const bool *keeps; /* as in grun_run */
} grun_occasion;

/* All that the plan depends on: the shapes of its imports, the elements of those that steer, and
 * which imports and exports may have room. */
GRUN_MUST_CHECK grun_status grun_plan_key(const grun_occasion *occasion, grun_bytes *key,
                                          grun_error *err);

/* `arena` owns the plan. The program must last as long. */
GRUN_MUST_CHECK grun_status grun_plan_new(const grun_occasion *occasion, const grun_stop *stop,
                                          grun_arena *arena, const grun_plan **out,
                                          grun_error *err);
