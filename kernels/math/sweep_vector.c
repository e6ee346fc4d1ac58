/* Float32 reductions along an axis, and the places of extremes. */
#include "kernels/math/sweep_vector.h"
#include "kernels/array/copiers.h"
#include "kernels/array/copy.h"
#include "kernels/math/reduce.h"
#include "kernels/simd/vector_folds.h"

#define CHUNK ((size_t)1024) /* of a row, searched again if it holds a new record */

static inline grun_vf32 multiply(grun_vf32 a, grun_vf32 b)
{
    return a * b;
}

static inline grun_vf32 square(grun_vf32 x)
{
    return x * x;
}

GRUN_INLINE void fold_rows(float *to, const float *from, grun_lines lines, grun_reduction by)
{
    for (size_t k = 0; k < lines.count; k += GRUN_LANES) {
        grun_vf32 parts[GRUN_LANES];
        size_t rows = GRUN_MIN(lines.count - k, GRUN_LANES);
        for (size_t i = 0; i < rows; i++)
            parts[i] = grun_fold_to_lanes(from + (k + i) * lines.length, lines.length, by);
        if (rows == GRUN_LANES)
            grun_vstore(to + k, grun_vfold_each(parts, by.combine));
        else
            for (size_t i = 0; i < rows; i++)
                to[k + i] = grun_vfold(parts[i], by.combine);
    }
}

/* Takes `rows` > 0 rows into the results, or starts the results from them. */
GRUN_INLINE void fold_columns(float *to, const float *from, size_t rows, bool start,
                              grun_lines lines, grun_reduction by)
{
    GRUN_EACH_VECTOR(j, lanes, lines.width, {
        grun_vf32 total = by.term(grun_vload_some(from + j, lanes));
        for (size_t i = 1; i < rows; i++)
            total =
                grun_reduction_take(by, total, grun_vload_some(from + i * lines.stride + j, lanes));
        grun_vstore_some(to + j, start ? total : by.combine(grun_vload_some(to + j, lanes), total),
                         lanes);
    });
}

/* Rows that would leave most of a vector empty are turned into columns. */
GRUN_INLINE void fold_short_rows(float *to, const float *from, grun_lines lines, grun_reduction by)
{
    float turned[GRUN_MOST_PLANES * GRUN_WIDEST_BAND];
    for (size_t k = 0; k < lines.count; k += GRUN_WIDEST_BAND) {
        size_t rows = GRUN_MIN(lines.count - k, GRUN_WIDEST_BAND), length = lines.length;
        grun_copy_columns(turned, from + k * length, length, rows, length, sizeof *from);
        fold_columns(to + k, turned, length, true, (grun_lines){ 1, length, rows, rows }, by);
    }
}

GRUN_INLINE void fold(float *to, const float *from, grun_lines lines, grun_reduction by)
{
    if (lines.stride == 1) {
        if (lines.length <= GRUN_MOST_PLANES)
            fold_short_rows(to, from, lines, by);
        else
            fold_rows(to, from, lines, by);
        return;
    }
    for (size_t k = 0; k < lines.count; k++) {
        float *results = to + k * lines.stride;
        const float *block = from + k * lines.length * lines.stride;
        size_t i = lines.length % GRUN_ROWS_AT_ONCE;
        if (i)
            fold_columns(results, block, i, true, lines, by);
        for (; i < lines.length; i += GRUN_ROWS_AT_ONCE)
            fold_columns(results, block + i * lines.stride, GRUN_ROWS_AT_ONCE, i == 0, lines, by);
    }
}

static void sum(void *out, const void *in, grun_lines lines)
{
    if (lines.option == GRUN_TERMS_SQUARES)
        fold(out, in, lines, (grun_reduction){ grun_vadd, 0, square });
    else if (lines.option == GRUN_TERMS_MAGNITUDES)
        fold(out, in, lines, (grun_reduction){ grun_vadd, 0, grun_vabs });
    else
        fold(out, in, lines, (grun_reduction){ grun_vadd, 0, grun_vitself });
}

static void prod(void *out, const void *in, grun_lines lines)
{
    fold(out, in, lines, (grun_reduction){ multiply, 1, grun_vitself });
}

static void min(void *out, const void *in, grun_lines lines)
{
    fold(out, in, lines, (grun_reduction){ grun_vmin, INFINITY, grun_vitself });
}

static void max(void *out, const void *in, grun_lines lines)
{
    fold(out, in, lines, (grun_reduction){ grun_vmax, -INFINITY, grun_vitself });
}

/* Offers `rows` rows, from row `first` on, to the records of the columns. */
GRUN_INLINE void offer_rows(grun_vf32 *records, grun_vi32 *places, const float *from, size_t first,
                            size_t rows, grun_lines lines, grun_combiner *better)
{
    GRUN_EACH_VECTOR(j, lanes, lines.width, {
        grun_vf32 record = records[j / GRUN_LANES];
        grun_vi32 at = places[j / GRUN_LANES];
        for (size_t i = first; i < first + rows; i++) {
            grun_vf32 best = better(record, grun_vload_some(from + i * lines.stride + j, lanes));
            at ^= (at ^ (int32_t)i) & (best != record);
            record = best;
        }
        records[j / GRUN_LANES] = record;
        places[j / GRUN_LANES] = at;
    });
}

GRUN_INLINE void find_in_columns(int64_t *to, const float *from, grun_lines lines,
                                 grun_combiner *better, float worst)
{
    grun_vf32 records[GRUN_WIDEST_BAND / GRUN_LANES];
    grun_vi32 places[GRUN_WIDEST_BAND / GRUN_LANES];
    for (size_t k = 0; k < lines.count;
         k++, to += lines.stride, from += lines.length * lines.stride) {
        for (size_t j = 0; j * GRUN_LANES < lines.width; j++) {
            records[j] = grun_vsplat(worst);
            places[j] = (grun_vi32){ 0 };
        }
        for (size_t i = 0; i < lines.length; i += GRUN_ROWS_AT_ONCE)
            offer_rows(records, places, from, i, GRUN_MIN(lines.length - i, GRUN_ROWS_AT_ONCE),
                       lines, better);
        for (size_t j = 0; j < lines.width; j++)
            to[j] = ((const int32_t *)places)[j];
    }
}

GRUN_INLINE void find(int64_t *to, const float *from, grun_lines lines, grun_combiner *better,
                      float worst)
{
    if (lines.stride > 1) {
        find_in_columns(to, from, lines, better, worst);
        return;
    }
    for (size_t k = 0; k < lines.count; k++, from += lines.length) {
        float record = worst;
        size_t at = 0;
        for (size_t first = 0; first < lines.length; first += CHUNK) {
            size_t count = GRUN_MIN(lines.length - first, CHUNK);
            float best = grun_fold_row(from + first, count, better, record);
            if (best != record)
                at = first + grun_locate_in_row(from + first, count, best);
            record = best;
        }
        to[k] = (int64_t)at;
    }
}

static void argmin(void *out, const void *in, grun_lines lines)
{
    find(out, in, lines, grun_vat_most, INFINITY);
}

static void argmax(void *out, const void *in, grun_lines lines)
{
    find(out, in, lines, grun_vat_least, -INFINITY);
}

const grun_line_loops GRUN_SIMD(grun_vector_line_loops) = {
    sum, prod, min, max, argmin, argmax, GRUN_SIMD(grun_softmax_lines)
};
