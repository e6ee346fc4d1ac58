/* Shapes, in which the rank or any dimension may be unknown. */
#pragma once

#include "common/dtype.h"
#include "common/status.h"

#define GRUN_UNKNOWN_RANK (-1)
#define GRUN_UNKNOWN_DIM ((int64_t)-1)

/* The most elements in a tensor, counting an empty dimension as 1. Below it, no product of
 * dimensions and an element size overflows. */
#define GRUN_MAX_ELEMENTS ((int64_t)1 << 48)

/* All zeros is a scalar's shape. */
typedef struct grun_shape {
    int rank;
    int64_t dims[GRUN_MAX_RANK];
} grun_shape;

#define GRUN_SHAPE(...) \
    ((grun_shape){ (int)GRUN_COUNT(((int64_t[]){ __VA_ARGS__ })), { __VA_ARGS__ } })

/* Every dimension unknown. `rank` may be GRUN_UNKNOWN_RANK. */
grun_shape grun_shape_unknown(int rank);

/* A fully known shape from untrusted numbers. */
GRUN_MUST_CHECK grun_status grun_shape_from(const int64_t *dims, size_t rank, grun_shape *out,
                                            grun_error *err);

/* The same, but a dimension may be GRUN_UNKNOWN_DIM. */
GRUN_MUST_CHECK grun_status grun_shape_partial(const int64_t *dims, size_t rank, grun_shape *out,
                                               grun_error *err);

/* Refuses a shape whose known dimensions exceed GRUN_MAX_ELEMENTS. */
GRUN_MUST_CHECK grun_status grun_shape_check(const grun_shape *shape, grun_error *err);

bool grun_shape_known(const grun_shape *shape);

/* The product of dimensions [from, to), or GRUN_UNKNOWN_DIM if one is unknown. It stops at one more
 * than GRUN_MAX_ELEMENTS, so a shape rule may count a shape that is yet to be checked. */
int64_t grun_shape_span(const grun_shape *shape, int from, int to);

/* The number of elements, or GRUN_UNKNOWN_DIM. */
int64_t grun_shape_count(const grun_shape *shape);

/* Whether both say the same, unknowns included. */
bool grun_shape_equal(const grun_shape *a, const grun_shape *b);

/* Whether some tensor could have both shapes. */
bool grun_shape_compatible(const grun_shape *a, const grun_shape *b);

/* NumPy's broadcasting. `out` may be either operand. */
GRUN_MUST_CHECK grun_status grun_shape_broadcast(const grun_shape *a, const grun_shape *b,
                                                 grun_shape *out, grun_error *err);

/* Turns an axis in [-rank, rank) into one in [0, rank). */
GRUN_MUST_CHECK grun_status grun_axis_resolve(int64_t axis, int rank, int *out, grun_error *err);

/* "[2,?,3]", or "[...]" for an unknown rank. Use as `grun_shape_text(&shape).text`. */
typedef struct grun_shape_string {
    char text[3 + 21 * GRUN_MAX_RANK];
} grun_shape_string;
grun_shape_string grun_shape_text(const grun_shape *shape);
