/* Softmax and its logarithm in float32, along rows or down columns. */
#include "kernels/math/sweep_vector.h"
#include "kernels/simd/vector_folds.h"
#include "kernels/simd/vector_log.h"

#define LONGEST_SUM 1024        /* of weights, before they are added to a double */
#define LONGEST_GROUPED_ROW 256 /* so that a group stays in the L1 cache */
#define SHORT_ROW 7             /* rows up to this long are turned into columns */

/* e^x for x <= 0. Masked attention is full of results that underflow, which some CPUs are very slow
 * to compute, so those are made 0. */
GRUN_INLINE grun_vf32 weigh(grun_vf32 x)
{
    const float lowest = -87.33F;
    return grun_vselect(x < lowest, grun_vsplat(0),
                        grun_vexp_in_range(grun_vat_least(x, grun_vsplat(lowest))));
}

/* For a logarithm, which must keep its digits when it is near 0: counts the maxima apart from the
 * sum of the other weights, which it gives. */
GRUN_INLINE grun_vf32 without_peaks(grun_vf32 shifted, grun_vf32 weight, grun_vf32 *peaks)
{
    *peaks += grun_vselect(shifted == 0, grun_vsplat(1), grun_vsplat(0));
    return grun_vselect(shifted == 0, grun_vsplat(0), weight);
}

GRUN_INLINE grun_vf32 load_scores(const float *from, size_t lanes)
{
    return lanes == GRUN_LANES ? grun_vload(from) : grun_vload_padded(from, lanes, -INFINITY);
}

/* Stores the weights, unless a logarithm is wanted, and leaves a part of their sum in each lane. */
GRUN_INLINE grun_vf32 weigh_run(float *to, const float *from, size_t length, float peak,
                                grun_vf32 *ties, bool logarithm)
{
    grun_vf32 total = { 0 };
    *ties = total;
    GRUN_EACH_VECTOR(i, lanes, length, {
        grun_vf32 shifted = load_scores(from + i, lanes) - peak, weight = weigh(shifted);
        total += logarithm ? without_peaks(shifted, weight, ties) : weight;
        if (!logarithm)
            grun_vstore_some(to + i, weight, lanes);
    });
    return total;
}

/* `finish` is the logarithm of the weights' sum, or its reciprocal. */
GRUN_INLINE void finish_row(float *to, const float *from, size_t length, float peak, float finish,
                            bool logarithm)
{
    GRUN_EACH_VECTOR(i, lanes, length, {
        grun_vstore_some(to + i,
                         logarithm ? grun_vload_some(from + i, lanes) - peak - finish
                                   : grun_vload_some(to + i, lanes) * finish,
                         lanes);
    });
}

/* Elements are shifted by their maximum so that exp() cannot overflow. */
GRUN_INLINE void softmax_long_row(float *to, const float *from, size_t length, bool logarithm)
{
    float peak = grun_fold_row(from, length, grun_vat_least, -INFINITY);
    double total = 0, other_ties = -1;
    for (size_t first = 0; first < length; first += LONGEST_SUM) {
        grun_vf32 ties,
            part = weigh_run(to + first, from + first, GRUN_MIN(length - first, LONGEST_SUM), peak,
                             &ties, logarithm);
        total += grun_vfold(part, grun_vadd);
        other_ties += grun_vfold(ties, grun_vadd);
    }
    float finish = logarithm ? log1pf((float)(total + other_ties)) : 1 / (float)total;
    finish_row(to, from, length, peak, finish, logarithm);
}

/* What is done once for a row has a lane. Each stage waits for the one before, so it goes over all
 * the rows, whose waits overlap. */
GRUN_INLINE void softmax_rows(float *to, const float *from, size_t rows, size_t length,
                              bool logarithm)
{
    const grun_reduction highest = { grun_vat_least, -INFINITY, grun_vitself };
    grun_vf32 parts[GRUN_LANES] = { 0 }, ties[GRUN_LANES] = { 0 };
    for (size_t k = 0; k < rows; k++)
        parts[k] = grun_fold_to_lanes(from + k * length, length, highest);
    grun_vf32 peaks = grun_vfold_each(parts, grun_vat_least);
    for (size_t k = 0; k < rows; k++)
        parts[k] =
            weigh_run(to + k * length, from + k * length, length, peaks[k], &ties[k], logarithm);
    grun_vf32 totals = grun_vfold_each(parts, grun_vadd);
    totals = logarithm ? grun_vlog1p(totals + (grun_vfold_each(ties, grun_vadd) - 1)) : 1 / totals;
    for (size_t k = 0; k < rows; k++)
        finish_row(to + k * length, from + k * length, length, peaks[k], totals[k], logarithm);
}

GRUN_INLINE void softmax_all_rows(float *to, const float *from, grun_lines lines, bool logarithm)
{
    size_t length = lines.length, rows = length <= LONGEST_GROUPED_ROW ? GRUN_LANES : 1;
    for (size_t k = 0; k < lines.count; k += rows) {
        if (rows == 1)
            softmax_long_row(to + k * length, from + k * length, length, logarithm);
        else
            softmax_rows(to + k * length, from + k * length, GRUN_MIN(rows, lines.count - k),
                         length, logarithm);
    }
}

/* What a softmax knows of a vector of columns. */
typedef struct tally {
    grun_vf32 peak, total, lost, peaks;
} tally;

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
            of->peak = grun_vat_least(of->peak, load_scores(from + i + j, lanes));
        });
    pool_tallies(tallies, width, lines.width);
    for (size_t i = 0; i < end; i += stride)
        GRUN_EACH_VECTOR(
            j, lanes, GRUN_MIN(width, end - i),
            weigh_columns(&tallies[j / GRUN_LANES], to + i + j, from + i + j, lanes, logarithm));
    pool_tallies(tallies, width, lines.width);
    for (size_t j = 0; j < width; j += GRUN_LANES) {
        tally *of = &tallies[j / GRUN_LANES];
        of->total = logarithm ? grun_vlog1p(of->total + (of->peaks - 1)) : 1 / of->total;
    }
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

void GRUN_SIMD(grun_softmax_lines)(void *out, const void *in, grun_lines lines)
{
    size_t block = lines.length * lines.stride;
    if (lines.stride > 1)
        for (size_t k = 0; k < lines.count; k++)
            softmax_columns((float *)out + k * block, (const float *)in + k * block, lines);
    else if (lines.length <= SHORT_ROW)
        softmax_short_rows(out, in, lines);
    else if (lines.option)
        softmax_all_rows(out, in, lines, true);
    else
        softmax_all_rows(out, in, lines, false);
}
