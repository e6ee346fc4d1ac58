/* The memory planner. It sees only sizes and lifetimes. */
#pragma once

#include "common/buffer.h"

typedef struct grun_block {
    size_t size_bytes;
    int first_step, last_step; /* in use from the start of one to the end of the other */
    size_t offset;             /* the result; a multiple of GRUN_ALIGNMENT */
} grun_block;

/* Gives each block an offset, such that blocks in use together never overlap. They come in order of
 * `first_step`. */
GRUN_MUST_CHECK grun_status grun_place_blocks(grun_block *blocks, size_t count, size_t *total_bytes,
                                              grun_error *err);
