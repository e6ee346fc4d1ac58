/* The float32 loops along an axis. A row, whose elements are adjacent, is spread over the lanes of
 * a vector. Columns have a lane each. */
#include "kernels/array/copiers.h"
#include "kernels/array/copy.h"
#include "kernels/math/reduce.h"
#include "kernels/math/sweep.h"
#include "kernels/simd/vector_folds.h"
#include "kernels/simd/vector_math.h"

#define UNROLL 4         /* independent chains, to cover the latency of one */
#define ROWS_AT_ONCE 8   /* of columns, between visits to the running results */
#define LONGEST_SUM 1024 /* of a softmax's weights, before they are added to a double */

#define CHUNK ((size_t)1024)    /* of a row, searched again if it holds a new record */
#define LONGEST_GROUPED_ROW 256 /* of a softmax, so that a group stays in the L1 cache */
#define SHORT_ROW 7             /* rows up to this long are turned into columns */

typedef grun_vf32 combiner(grun_vf32 a, grun_vf32 b);

static inline grun_vf32 add(grun_vf32 a, grun_vf32 b)
{
    return a + b;
}

static inline grun_vf32 multiply(grun_vf32 a, grun_vf32 b)
{
    return a * b;
}

/* These pass over a NaN in `b`. */
static inline grun_vf32 larger(grun_vf32 a, grun_vf32 b)
{
    return grun_vat_least(a, b);
}

static inline grun_vf32 smaller(grun_vf32 a, grun_vf32 b)
{
    return grun_vat_most(a, b);
}

GRUN_INLINE grun_vf32 load_padded(const float *from, size_t lanes, float padding)
{
    return grun_vselect(grun_vfirst(lanes), grun_vload_part(from, lanes), grun_vsplat(padding));
}

typedef grun_vf32 mapper(grun_vf32 x);

static inline grun_vf32 itself(grun_vf32 x)
{
    return x;
}

static inline grun_vf32 square(grun_vf32 x)
{
    return x * x;
}

typedef struct reduction {
    combiner *combine;
    float identity;
    mapper *term; /* keeps the identity */
} reduction;

GRUN_INLINE grun_vf32 take(reduction by, grun_vf32 total, grun_vf32 x)
{
    return by.combine(total, by.term(x));
}

/* Leaves a part of the result in each lane. */
GRUN_INLINE grun_vf32 fold_to_lanes(const float *from, size_t length, reduction by)
{
    grun_vf32 total = grun_vsplat(by.identity);
    size_t i = 0;
    if (length >= UNROLL * GRUN_LANES) {
        grun_vf32 chains[UNROLL] = { total, total, total, total };
        for (; i + UNROLL * GRUN_LANES <= length; i += UNROLL * GRUN_LANES)
            for (size_t k = 0; k < UNROLL; k++)
                chains[k] = take(by, chains[k], grun_vload(from + i + k * GRUN_LANES));
        total = by.combine(by.combine(chains[0], chains[1]), by.combine(chains[2], chains[3]));
    }
    for (; i + GRUN_LANES <= length; i += GRUN_LANES)
        total = take(by, total, grun_vload(from + i));
    if (i < length)
        total = take(by, total, load_padded(from + i, length - i, by.identity));
    return total;
}

GRUN_INLINE float fold_row(const float *from, size_t length, combiner *combine, float identity)
{
    return grun_vfold(fold_to_lanes(from, length, (reduction){ combine, identity, itself }),
                      combine);
}

GRUN_INLINE void fold_rows(float *to, const float *from, grun_lines lines, reduction by)
{
    for (size_t k = 0; k < lines.count; k += GRUN_LANES) {
        grun_vf32 parts[GRUN_LANES];
        size_t rows = GRUN_MIN(lines.count - k, GRUN_LANES);
        for (size_t i = 0; i < rows; i++)
            parts[i] = fold_to_lanes(from + (k + i) * lines.length, lines.length, by);
        if (rows == GRUN_LANES)
            grun_vstore(to + k, grun_vfold_each(parts, by.combine));
        else
            for (size_t i = 0; i < rows; i++)
                to[k + i] = grun_vfold(parts[i], by.combine);
    }
}

/* Takes `rows` > 0 rows into the results, or starts the results from them. */
GRUN_INLINE void fold_columns(float *to, const float *from, size_t rows, bool start,
                              grun_lines lines, reduction by)
{
    GRUN_EACH_VECTOR(j, lanes, lines.width, {
        grun_vf32 total = by.term(grun_vload_some(from + j, lanes));
        for (size_t i = 1; i < rows; i++)
            total = take(by, total, grun_vload_some(from + i * lines.stride + j, lanes));
        grun_vstore_some(to + j, start ? total : by.combine(grun_vload_some(to + j, lanes), total),
                         lanes);
    });
}

/* Rows that would leave most of a vector empty are turned into columns. */
GRUN_INLINE void fold_short_rows(float *to, const float *from, grun_lines lines, reduction by)
{
    float turned[GRUN_MOST_PLANES * GRUN_WIDEST_BAND];
    for (size_t k = 0; k < lines.count; k += GRUN_WIDEST_BAND) {
        size_t rows = GRUN_MIN(lines.count - k, GRUN_WIDEST_BAND), length = lines.length;
        grun_copy_columns(turned, from + k * length, length, rows, length, sizeof *from);
        fold_columns(to + k, turned, length, true, (grun_lines){ 1, length, rows, rows }, by);
    }
}

GRUN_INLINE void fold(float *to, const float *from, grun_lines lines, reduction by)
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
        size_t i = lines.length % ROWS_AT_ONCE;
        if (i)
            fold_columns(results, block, i, true, lines, by);
        for (; i < lines.length; i += ROWS_AT_ONCE)
            fold_columns(results, block + i * lines.stride, ROWS_AT_ONCE, i == 0, lines, by);
    }
}

static void sum(void *out, const void *in, grun_lines lines)
{
    if (lines.option == GRUN_TERMS_SQUARES)
        fold(out, in, lines, (reduction){ add, 0, square });
    else if (lines.option == GRUN_TERMS_MAGNITUDES)
        fold(out, in, lines, (reduction){ add, 0, grun_vabs });
    else
        fold(out, in, lines, (reduction){ add, 0, itself });
}

static void prod(void *out, const void *in, grun_lines lines)
{
    fold(out, in, lines, (reduction){ multiply, 1, itself });
}

static void min(void *out, const void *in, grun_lines lines)
{
    fold(out, in, lines, (reduction){ grun_vmin, INFINITY, itself });
}

static void max(void *out, const void *in, grun_lines lines)
{
    fold(out, in, lines, (reduction){ grun_vmax, -INFINITY, itself });
}

/* The first place of a number that is in the row, without a branch to mispredict. */
GRUN_INLINE size_t locate(const float *from, size_t length, float wanted)
{
    grun_vf32 places = __builtin_convertvector(grun_vlanes(), grun_vf32);
    grun_vf32 least = grun_vsplat(INFINITY);
    GRUN_EACH_VECTOR(i, lanes, length, {
        least = grun_vselect(grun_vload_some(from + i, lanes) == wanted,
                             grun_vat_most(least, places), least);
        places += GRUN_LANES;
    });
    return (size_t)(int32_t)grun_vfold(least, grun_vat_most);
}

/* Offers `rows` rows, from row `first` on, to the records of the columns. */
GRUN_INLINE void offer_rows(grun_vf32 *records, grun_vi32 *places, const float *from, size_t first,
                            size_t rows, grun_lines lines, combiner *better)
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

GRUN_INLINE void find_in_columns(int64_t *to, const float *from, grun_lines lines, combiner *better,
                                 float worst)
{
    grun_vf32 records[GRUN_WIDEST_BAND / GRUN_LANES];
    grun_vi32 places[GRUN_WIDEST_BAND / GRUN_LANES];
    for (size_t k = 0; k < lines.count;
         k++, to += lines.stride, from += lines.length * lines.stride) {
        for (size_t j = 0; j * GRUN_LANES < lines.width; j++) {
            records[j] = grun_vsplat(worst);
            places[j] = (grun_vi32){ 0 };
        }
        for (size_t i = 0; i < lines.length; i += ROWS_AT_ONCE)
            offer_rows(records, places, from, i, GRUN_MIN(lines.length - i, ROWS_AT_ONCE), lines,
                       better);
        for (size_t j = 0; j < lines.width; j++)
            to[j] = ((const int32_t *)places)[j];
    }
}

GRUN_INLINE void find(int64_t *to, const float *from, grun_lines lines, combiner *better,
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
            float best = fold_row(from + first, count, better, record);
            if (best != record)
                at = first + locate(from + first, count, best);
            record = best;
        }
        to[k] = (int64_t)at;
    }
}

static void argmin(void *out, const void *in, grun_lines lines)
{
    find(out, in, lines, smaller, INFINITY);
}

static void argmax(void *out, const void *in, grun_lines lines)
{
    find(out, in, lines, larger, -INFINITY);
}

/* Copies a row into whole vectors. False if it has a NaN. */
GRUN_INLINE bool copy_numbers(float *to, const float *row, size_t length)
{
    grun_vi32 unordered = { 0 };
    GRUN_EACH_VECTOR(i, lanes, length, {
        grun_vf32 x =
            lanes == GRUN_LANES ? grun_vload(row + i) : load_padded(row + i, lanes, -INFINITY);
        grun_vstore(to + i, x);
        unordered |= grun_visnan(x);
    });
    return !grun_vany(unordered);
}

/* Each winner is struck out of a copy with a NaN. The rows take turns, so that their waits overlap.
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
            peaks[row] = fold_row(left[row], padded, larger, -INFINITY);
        for (size_t row = 0; row < rows; row++)
            places[row][place] = locate(left[row], padded, peaks[row]);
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
    for (size_t first = 0; first < band.length; first += ROWS_AT_ONCE)
        for (size_t j = 0; j < band.width; j += GRUN_LANES) {
            ladder *kept = &ladders[j / GRUN_LANES], held;
            for (int i = 0; i < rungs; i++) {
                held.records[i] = kept->records[i];
                held.places[i] = kept->places[i];
            }
            for (size_t i = first; i < GRUN_MIN(first + ROWS_AT_ONCE, band.length); i++) {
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

/* e^x for x <= 0. Masked attention is full of results that underflow, which some CPUs are very slow
 * to compute, so those are made 0. */
GRUN_INLINE grun_vf32 weigh(grun_vf32 x)
{
    const float lowest = -87.33F;
    return grun_vselect(x < lowest, grun_vsplat(0),
                        grun_vexp(grun_vat_least(x, grun_vsplat(lowest))));
}

/* For a logarithm, which must keep its digits when it is near 0: counts the maxima apart from the
 * sum of the other weights, which it gives. */
GRUN_INLINE grun_vf32 without_peaks(grun_vf32 shifted, grun_vf32 weight, grun_vf32 *peaks)
{
    *peaks += grun_vselect(shifted == 0, grun_vsplat(1), grun_vsplat(0));
    return grun_vselect(shifted == 0, grun_vsplat(0), weight);
}

/* Stores the weights, unless a logarithm is wanted, and gives their sum, or that less 1. */
GRUN_INLINE float weigh_row(float *to, const float *from, size_t length, float peak, bool logarithm)
{
    double total = 0, ties = -1;
    for (size_t first = 0; first < length; first += LONGEST_SUM) {
        grun_vf32 part = { 0 }, peaks = { 0 };
        GRUN_EACH_VECTOR(i, lanes, GRUN_MIN(length - first, LONGEST_SUM), {
            grun_vf32 x = lanes == GRUN_LANES ? grun_vload(from + first + i)
                                              : load_padded(from + first + i, lanes, -INFINITY);
            grun_vf32 weight = weigh(x - peak);
            part += logarithm ? without_peaks(x - peak, weight, &peaks) : weight;
            if (!logarithm)
                grun_vstore_some(to + first + i, weight, lanes);
        });
        total += grun_vfold(part, add);
        ties += logarithm ? grun_vfold(peaks, add) : 0;
    }
    return (float)(logarithm ? total + ties : total);
}

/* Elements are shifted by their maximum so that exp() cannot overflow. Each stage waits for the one
 * before, so it goes over several rows, whose waits overlap. */
GRUN_INLINE void softmax_rows(float *to, const float *from, size_t rows, size_t length,
                              bool logarithm)
{
    float peaks[ROWS_AT_ONCE], totals[ROWS_AT_ONCE];
    for (size_t k = 0; k < rows; k++)
        peaks[k] = fold_row(from + k * length, length, larger, -INFINITY);
    for (size_t k = 0; k < rows; k++)
        totals[k] = weigh_row(to + k * length, from + k * length, length, peaks[k], logarithm);
    for (size_t k = 0; k < rows; k++)
        totals[k] = logarithm ? log1pf(totals[k]) : 1 / totals[k];
    for (size_t k = 0; k < rows; k++, to += length, from += length) {
        float peak = peaks[k], finish = totals[k];
        GRUN_EACH_VECTOR(i, lanes, length, {
            grun_vstore_some(to + i,
                             logarithm ? grun_vload_some(from + i, lanes) - peak - finish
                                       : grun_vload_some(to + i, lanes) * finish,
                             lanes);
        });
    }
}

/* What a softmax knows of a vector of columns. */
typedef struct tally {
    grun_vf32 peak, total, lost, peaks;
} tally;

GRUN_INLINE grun_vf32 load_scores(const float *from, size_t lanes)
{
    return lanes == GRUN_LANES ? grun_vload(from) : load_padded(from, lanes, -INFINITY);
}

GRUN_INLINE void weigh_columns(tally *of, float *to, const float *from, size_t lanes,
                               bool logarithm)
{
    grun_vf32 shifted = load_scores(from, lanes) - of->peak, weight = weigh(shifted);
    grun_vstore_some(to, logarithm ? shifted : weight, lanes);
    weight = logarithm ? without_peaks(shifted, weight, &of->peaks) : weight;
    grun_vf32 term = weight + of->lost, next = of->total + term; /* Kahan's summation */
    of->lost = term - (next - of->total);
    of->total = next;
}

/* Gives the lanes that are `period` apart, and so of one column, what they know between them. */
static void pool_tallies(tally *tallies, size_t width, size_t period)
{
    for (size_t column = 0; period < width && column < period; column++) {
        float peak = -INFINITY;
        double total = 0, peaks = 0;
        for (size_t j = column; j < width; j += period) {
            const tally *of = &tallies[j / GRUN_LANES];
            peak = GRUN_MAX(peak, of->peak[j % GRUN_LANES]);
            total += of->total[j % GRUN_LANES];
            peaks += of->peaks[j % GRUN_LANES];
        }
        for (size_t j = column; j < width; j += period) {
            tally *of = &tallies[j / GRUN_LANES];
            of->peak[j % GRUN_LANES] = peak;
            of->total[j % GRUN_LANES] = (float)total;
            of->peaks[j % GRUN_LANES] = (float)peaks;
        }
    }
}

/* Each pass goes across the band, since rows that are far apart would evict each other. Many narrow
 * rows are taken several at a time, as if they were one. */
static void softmax_columns(float *to, const float *from, grun_lines lines)
{
    tally tallies[GRUN_WIDEST_BAND / GRUN_LANES];
    bool joins = lines.width == lines.stride && lines.width < GRUN_LANES &&
                 lines.length >= 8 * (size_t)GRUN_LANES;
    size_t joined = joins ? GRUN_LANES : 1, end = lines.length * lines.stride;
    size_t width = joined * lines.width, stride = joined * lines.stride;
    bool logarithm = lines.option;
    for (size_t j = 0; j < width; j += GRUN_LANES)
        tallies[j / GRUN_LANES] = (tally){ .peak = grun_vsplat(-INFINITY) };
    for (size_t i = 0; i < end; i += stride)
        GRUN_EACH_VECTOR(j, lanes, GRUN_MIN(width, end - i), {
            tally *of = &tallies[j / GRUN_LANES];
            of->peak = larger(of->peak, load_scores(from + i + j, lanes));
        });
    pool_tallies(tallies, width, lines.width);
    for (size_t i = 0; i < end; i += stride)
        GRUN_EACH_VECTOR(
            j, lanes, GRUN_MIN(width, end - i),
            weigh_columns(&tallies[j / GRUN_LANES], to + i + j, from + i + j, lanes, logarithm));
    pool_tallies(tallies, width, lines.width);
    GRUN_EACH_VECTOR(j, lanes, width, {
        tally *of = &tallies[j / GRUN_LANES];
        of->total = logarithm ? of->total + (of->peaks - 1) : 1 / of->total;
        for (size_t lane = 0; logarithm && lane < lanes; lane++)
            of->total[lane] = log1pf(of->total[lane]);
    });
    for (size_t i = 0; i < end; i += stride)
        GRUN_EACH_VECTOR(j, lanes, GRUN_MIN(width, end - i), {
            grun_vf32 x = grun_vload_some(to + i + j, lanes),
                      finish = tallies[j / GRUN_LANES].total;
            grun_vstore_some(to + i + j, logarithm ? x - finish : x * finish, lanes);
        });
}

/* Rows that would leave most of a vector empty get a lane each. */
static void softmax_short_rows(float *to, const float *from, grun_lines lines)
{
    enum {
        ROWS = 4 * GRUN_LANES
    };
    float turned[SHORT_ROW * ROWS];
    for (size_t first = 0; first < lines.count; first += ROWS) {
        size_t rows = GRUN_MIN(lines.count - first, ROWS);
        for (size_t i = 0; i < lines.length; i++)
            for (size_t row = 0; row < rows; row++)
                turned[i * ROWS + row] = from[(first + row) * lines.length + i];
        softmax_columns(turned, turned, (grun_lines){ 1, lines.length, rows, ROWS, lines.option });
        for (size_t i = 0; i < lines.length; i++)
            for (size_t row = 0; row < rows; row++)
                to[(first + row) * lines.length + i] = turned[i * ROWS + row];
    }
}

static void softmax(void *out, const void *in, grun_lines lines)
{
    if (lines.stride == 1 && lines.length <= SHORT_ROW) {
        softmax_short_rows(out, in, lines);
        return;
    }
    size_t rows = lines.stride == 1 && lines.length <= LONGEST_GROUPED_ROW ? ROWS_AT_ONCE : 1;
    for (size_t k = 0; k < lines.count; k += rows) {
        float *to = (float *)out + k * lines.length * lines.stride;
        const float *from = (const float *)in + k * lines.length * lines.stride;
        if (lines.stride > 1)
            softmax_columns(to, from, lines);
        else if (lines.option)
            softmax_rows(to, from, GRUN_MIN(rows, lines.count - k), lines.length, true);
        else
            softmax_rows(to, from, GRUN_MIN(rows, lines.count - k), lines.length, false);
    }
}

const grun_line_loops GRUN_SIMD(grun_vector_line_loops) = {
    sum, prod, min, max, argmin, argmax, softmax, best_few, best_of_columns, first_above
};
