/* The kernel of every op whose pattern of moves follows from shapes: a list of strided copies.
 *
 * `prepare` describes parts of its operands as regions, and asks for copies between them. They are
 * made in that order, so one may read what an earlier one wrote. */
#pragma once

#include <string.h>

#include "kernels/op.h"

/* Enough to split every dimension in two. */
#define GRUN_REGION_RANK (2 * GRUN_MAX_RANK)

/* How many items of that size are worth handing to another thread. Each costs a cache line. */
static inline size_t grun_copy_grain(size_t item_bytes)
{
    return GRUN_MAX(((size_t)128 << 10) / GRUN_MAX(item_bytes, 64), 1);
}

/* Some elements of an operand, seen as an array. A stride may be zero or negative. */
typedef struct grun_region {
    bool in_output;
    int operand;
    int rank;
    int64_t offset, dims[GRUN_REGION_RANK], strides[GRUN_REGION_RANK]; /* in elements */
} grun_region;

/* All of an operand, seen with `shape`. */
grun_region grun_region_in(int input, const grun_shape *shape);
grun_region grun_region_out(int output, const grun_shape *shape);

/* Keeps `count` positions of an axis, `step` apart. They lie within the operand. */
void grun_region_narrow(grun_region *region, int along, int64_t start, int64_t count, int64_t step);

/* Adds a last axis. */
static inline void grun_region_add_axis(grun_region *region, int64_t count, int64_t stride)
{
    region->dims[region->rank] = count;
    region->strides[region->rank++] = stride;
}

/* Copies between regions of the same dimensions that do not overlap. `to` is in an output. The copy
 * is left out of a run in which both start at one address, since the input is then in its place. */
GRUN_MUST_CHECK grun_status grun_prepare_copy(grun_prepare *op, const grun_region *to,
                                              const grun_region *from, grun_error *err);

/* Fills a region with a scalar input. */
GRUN_MUST_CHECK grun_status grun_prepare_fill(grun_prepare *op, const grun_region *to, int input,
                                              grun_error *err);

/* Makes an output of the elements of a region, in order; and the reverse, from input 0. The first
 * lets the op run in place if that would move nothing. */
GRUN_MUST_CHECK grun_status grun_prepare_collect(grun_prepare *op, int output,
                                                 const grun_region *from, grun_error *err);
GRUN_MUST_CHECK grun_status grun_prepare_spread(grun_prepare *op, const grun_region *to,
                                                grun_error *err);

/* Copies `count` columns of a matrix [length, stride] to rows, at once. */
void grun_copy_columns(void *to, const void *from, size_t count, size_t length, size_t stride,
                       size_t element_bytes);

/* An op that moves the elements of input 0 as its other inputs say, by infer_<rule> and
 * prepare_<rule>. */
#define GRUN_MOVING_OP(text, inputs, rule)                                               \
    {                                                                                    \
        .name = (text), .min_inputs = (inputs), .max_inputs = (inputs), .outputs = 1,    \
        .traits = GRUN_OP_MOVES, .value_inputs = GRUN_INPUT(inputs) - 1 - GRUN_INPUT(0), \
        .infer = infer_##rule, .prepare = prepare_##rule                                 \
    }

/* memcpy() for a loop whose size does not change and is often small, but never 0. */
static inline void grun_copy_run(char *to, const char *from, size_t size_bytes)
{
#define GRUN_BOTH_ENDS_(n) \
    (memcpy(to, from, n), memcpy(to + size_bytes - (n), from + size_bytes - (n), n))
    if (__builtin_constant_p(size_bytes) || size_bytes > 32)
        memcpy(to, from, size_bytes);
    else if (size_bytes >= 16)
        GRUN_BOTH_ENDS_(16);
    else if (size_bytes >= 8)
        GRUN_BOTH_ENDS_(8);
    else if (size_bytes >= 4)
        GRUN_BOTH_ENDS_(4);
    else if (size_bytes >= 2)
        GRUN_BOTH_ENDS_(2);
    else
        *to = *from;
#undef GRUN_BOTH_ENDS_
}
