/* What is known about a value before it is computed. */
#pragma once

#include "common/tensor.h"

/* A value of at most this many elements can be known in part, as the result of Shape often is. */
#define GRUN_MAX_PARTIAL 64

typedef struct grun_fact {
    grun_dtype dtype; /* always known */
    grun_shape shape;
    const void *data;    /* the elements, or NULL; if set, the shape is known */
    uint64_t unknown;    /* bit i: element i of `data` is a stand-in for one that is not known */
    grun_buffer *buffer; /* borrowed; holds `data` if the value is a constant */
    int room_axis;       /* while planning, for the ops that can take it: as in grun_buffer */
} grun_fact;

static inline grun_fact grun_fact_of(grun_dtype dtype, grun_shape shape)
{
    return (grun_fact){ .dtype = dtype, .shape = shape };
}

static inline grun_fact grun_fact_of_tensor(const grun_tensor *tensor)
{
    return (grun_fact){ tensor->dtype, tensor->shape, tensor->data, 0, tensor->buffer };
}

/* Whether every element is known. */
static inline bool grun_fact_known(const grun_fact *fact)
{
    return fact->data && !fact->unknown;
}

/* A known value as a tensor that borrows its buffer, and so is not to be cleared. */
static inline grun_tensor grun_fact_view(const grun_fact *fact)
{
    return (grun_tensor){ fact->dtype, fact->shape, (void *)fact->data, fact->buffer };
}

/* The elements of a small integer operand, such as a shape or a list of axes. */
typedef struct grun_ints {
    int count;        /* -1 if not known */
    uint64_t unknown; /* bit i: items[i] is not known; all ones if the count is not */
    int64_t items[GRUN_MAX_PARTIAL];
} grun_ints;

/* Refuses a value that is not of an integer type, or has over GRUN_MAX_PARTIAL elements. `what`
 * names the operand in the error. The caller checks its rank. */
GRUN_MUST_CHECK grun_status grun_fact_ints(const grun_fact *fact, const char *what, grun_ints *out,
                                           grun_error *err);

/* Reads a one-element operand as an axis of `rank`, in [0, rank). Gives -1 if either is unknown. */
GRUN_MUST_CHECK grun_status grun_fact_axis(const grun_fact *fact, int rank, int *out,
                                           grun_error *err);

/* Refuses a value of another type, or one that is known to have another rank. */
GRUN_MUST_CHECK grun_status grun_fact_expect_dtype(const grun_fact *fact, const char *what,
                                                   grun_dtype dtype, grun_error *err);
GRUN_MUST_CHECK grun_status grun_fact_expect_rank(const grun_fact *fact, const char *what, int rank,
                                                  grun_error *err);
GRUN_MUST_CHECK grun_status grun_fact_expect_integers(const grun_fact *fact, const char *what,
                                                      grun_error *err);
GRUN_MUST_CHECK grun_status grun_fact_expect_scalar(const grun_fact *fact, const char *what,
                                                    grun_dtype dtype, grun_error *err);
