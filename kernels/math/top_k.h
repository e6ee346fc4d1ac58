/* The vector code of TopK, for float32. */
#pragma once

#include "kernels/math/sweep.h"

/* The limits of best_few(): of its rows and its k, and of its length. */
#define GRUN_FEW 8
#define GRUN_FEW_AMONG 512
#define GRUN_FEW_BAND 256 /* the widest for best_of_columns() */

typedef struct grun_ranking {
    /* The places of the `k` largest, of each row, as TopK orders them. False if there is a NaN. */
    bool (*best_few)(size_t places[][GRUN_FEW], const float *from, size_t rows, size_t length,
                     size_t k);
    /* The same of one band of columns, up to 2^24 long, whose option is k. Gives [k, stride]. */
    bool (*best_of_columns)(float *best, int64_t *places, const float *from, grun_lines band);
    /* The place of the first element that is NaN or above `bar`, or else `length`. */
    size_t (*first_above)(const float *row, size_t length, float bar);
} grun_ranking;
GRUN_SIMD_DECLARE(grun_ranking, grun_ranking_code)
