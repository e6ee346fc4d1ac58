/* Softmax attention as one op, which never holds more than a few rows of the scores. */
#pragma once

#include "kernels/op.h"
#include "kernels/simd/isa.h"

#define GRUN_MAX_MASKS 3
#define GRUN_HIDING_TERM (-1e30F)

/* An input seen as a stack of matrices, whose columns are its own last axis. */
typedef struct grun_matrix_view {
    int32_t rank;
    int32_t axes[GRUN_MAX_RANK]; /* of the input. Along any other, only the first place is seen. */
    /* Unless `length` is 0, only that many places along one of the input's axes are seen. */
    int32_t cut_axis, first, length;
    /* Of keys or values, if they and the queries have an axis of heads before their matrices: when
     * there are several times as many heads of queries, each head serves so many in a row. */
    int32_t is_shared;
} grun_matrix_view;

typedef enum grun_mask_kind {
    GRUN_MASK_NONE,
    GRUN_MASK_ADDS,
    GRUN_MASK_KEEPS, /* booleans: a score becomes the filler where they are false, */
    GRUN_MASK_DROPS, /* or where they are true */
} grun_mask_kind;

typedef struct grun_mask {
    grun_mask_kind kind;
    float filler;
    int32_t must_fit; /* or else the scores may broadcast to its shape */
} grun_mask;

enum {
    GRUN_QUERIES,
    GRUN_KEYS,
    GRUN_VALUES,
    GRUN_SCORE_SCALE,
    GRUN_FIRST_MASK
};

/* (queries [..., M, D], keys [..., N, D], values [..., N, E], scale, masks...) -> [..., M, E], in
 * float32:
 *
 *     softmax(masked(queries * keys' * scale)) * values
 *
 * Leading dimensions broadcast. So do the masks with the scores, to which they apply in order. */
typedef struct grun_attention_attrs {
    grun_matrix_view views[GRUN_VALUES + 1];
    grun_matrix_view result; /* a permutation, with no cut */
    grun_mask masks[GRUN_MAX_MASKS];
    int32_t zeroes_nans; /* among the weights, as of a query that may see no key */
} grun_attention_attrs;
extern const grun_op grun_op_attention;

/* The scores of some queries. Each row has room for whole vectors. */
typedef struct grun_scores {
    float *data;
    size_t stride, rows, columns;
} grun_scores;

/* The rows of a mask that go with them. */
typedef struct grun_mask_rows {
    grun_mask mask;
    const void *data;
    size_t stride;
    bool is_uniform; /* one element serves a whole row */
} grun_mask_rows;

typedef struct grun_attending {
    /* Scales scores, masks them, and finds the largest of each row. */
    void (*mask)(const grun_scores *scores, float scale, const grun_mask_rows *mask, float *peaks);
    /* After that, makes them weights, and finds what each row must be multiplied by to sum to 1. */
    void (*weigh)(const grun_scores *scores, const float *peaks, float *gains);
    void (*amplify)(float *to, size_t stride, size_t rows, size_t columns, const float *gains);
    /* Whether a mask that is not uniform makes a score of 0 GRUN_HIDING_TERM or less in all the
     * columns from `begin` to `end`. */
    bool (*hides)(const grun_mask_rows *mask, size_t rows, size_t begin, size_t end);
    float (*sum_squares)(const float *from, size_t stride, size_t rows, size_t columns);
} grun_attending;
GRUN_SIMD_DECLARE(grun_attending, grun_attending_code)
