/* Picking the largest few of float32 rows and columns, without a heap. */
#include "kernels/math/sweep_vector.h"
#include "kernels/math/top_k.h"

/* Copies a row into whole vectors. False if it has a NaN. */
GRUN_INLINE bool copy_numbers(float *to, const float *row, size_t length)
{
    grun_vi32 unordered = { 0 };
    GRUN_EACH_VECTOR(i, lanes, length, {
        grun_vf32 x = lanes == GRUN_LANES ? grun_vload(row + i)
                                          : grun_vload_padded(row + i, lanes, -INFINITY);
        grun_vstore(to + i, x);
        unordered |= grun_visnan(x);
    });
    return !grun_vany(unordered);
}

/* Each winner is struck out of a copy with a NaN. The rows grun_reduction_take turns, so that their
 * waits overlap.
 */
static bool best_few(size_t places[][GRUN_FEW], const float *from, size_t rows, size_t length,
                     size_t k)
{
    float left[GRUN_FEW][GRUN_FEW_AMONG], peaks[GRUN_FEW];
    size_t padded = GRUN_ROUND_UP(length, GRUN_LANES);
    for (size_t row = 0; row < rows; row++)
        if (!copy_numbers(left[row], from + row * length, length))
            return false;
    for (size_t place = 0; place < k; place++) {
        for (size_t row = 0; row < rows; row++)
            peaks[row] = grun_fold_row(left[row], padded, grun_vat_least, -INFINITY);
        for (size_t row = 0; row < rows; row++)
            places[row][place] = grun_locate_in_row(left[row], padded, peaks[row]);
        for (size_t row = 0; row < rows; row++)
            left[row][places[row][place]] = NAN;
    }
    return true;
}

/* The best so far of a vector of columns, in falling order. NaN marks a vacancy. */
typedef struct ladder {
    grun_vf32 records[GRUN_FEW], places[GRUN_FEW];
} ladder;

/* Puts `x` on the first rung whose record it beats, and moves the others down. */
GRUN_INLINE void climb(ladder *of, grun_vf32 x, grun_vf32 place, int rungs)
{
#pragma GCC unroll 8
    for (int i = rungs - 1; i >= 0; i--) {
        grun_vi32 stays = x <= of->records[i];
        grun_vi32 lands = i ? x <= of->records[i - 1] : ~(grun_vi32){ 0 };
        int above = i ? i - 1 : 0;
        of->records[i] =
            grun_vselect(stays, of->records[i], grun_vselect(lands, x, of->records[above]));
        of->places[i] =
            grun_vselect(stays, of->places[i], grun_vselect(lands, place, of->places[above]));
    }
}

/* False if there is a NaN. */
GRUN_INLINE bool climb_band(ladder *ladders, const float *from, grun_lines band, int rungs)
{
    grun_vi32 unordered = { 0 };
    for (size_t first = 0; first < band.length; first += GRUN_ROWS_AT_ONCE)
        for (size_t j = 0; j < band.width; j += GRUN_LANES) {
            ladder *kept = &ladders[j / GRUN_LANES], held;
            for (int i = 0; i < rungs; i++) {
                held.records[i] = kept->records[i];
                held.places[i] = kept->places[i];
            }
            for (size_t i = first; i < GRUN_MIN(first + GRUN_ROWS_AT_ONCE, band.length); i++) {
                grun_vf32 x = grun_vload_some(from + i * band.stride + j,
                                              GRUN_MIN(band.width - j, GRUN_LANES));
                unordered |= grun_visnan(x);
                climb(&held, x, grun_vsplat((float)(int32_t)i), rungs);
            }
            for (int i = 0; i < rungs; i++) {
                kept->records[i] = held.records[i];
                kept->places[i] = held.places[i];
            }
        }
    return !grun_vany(unordered);
}

static bool best_of_columns(float *best, int64_t *places, const float *from, grun_lines band)
{
    ladder ladders[GRUN_FEW_BAND / GRUN_LANES];
    size_t k = band.option;
    memset(ladders, 0xff, GRUN_CEIL_DIV(band.width, GRUN_LANES) * sizeof *ladders); /* all NaN */
    if (!(k == 1   ? climb_band(ladders, from, band, 1)
          : k <= 4 ? climb_band(ladders, from, band, 4)
                   : climb_band(ladders, from, band, GRUN_FEW)))
        return false;
    for (size_t i = 0; i < k; i++, best += band.stride, places += band.stride)
        GRUN_EACH_VECTOR(j, lanes, band.width, {
            const ladder *of = &ladders[j / GRUN_LANES];
            grun_vstore_some(best + j, of->records[i], lanes);
            for (size_t lane = 0; lane < lanes; lane++)
                places[j + lane] = (int32_t)of->places[i][lane];
        });
    return true;
}

static size_t first_above(const float *row, size_t length, float bar)
{
    size_t i = 0;
    while (i + GRUN_LANES <= length && !grun_vany(~(grun_vload(row + i) <= bar)))
        i += GRUN_LANES;
    while (i < length && row[i] <= bar)
        i++;
    return i;
}

const grun_ranking GRUN_SIMD(grun_ranking_code) = { best_few, best_of_columns, first_above };
