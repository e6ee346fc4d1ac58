/* Softmax and its logarithm in float32, along rows or down columns. */
#include "kernels/math/sweep_vector.h"
#include "kernels/simd/vector_math.h"

#define LONGEST_SUM 1024        /* of weights, before they are added to a double */
#define LONGEST_GROUPED_ROW 256 /* so that a group stays in the L1 cache */
#define SHORT_ROW 7             /* rows up to this long are turned into columns */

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
            grun_vf32 x = lanes == GRUN_LANES
                              ? grun_vload(from + first + i)
                              : grun_vload_padded(from + first + i, lanes, -INFINITY);
            grun_vf32 weight = weigh(x - peak);
            part += logarithm ? without_peaks(x - peak, weight, &peaks) : weight;
            if (!logarithm)
                grun_vstore_some(to + first + i, weight, lanes);
        });
        total += grun_vfold(part, grun_vadd);
        ties += logarithm ? grun_vfold(peaks, grun_vadd) : 0;
    }
    return (float)(logarithm ? total + ties : total);
}

/* Elements are shifted by their maximum so that exp() cannot overflow. Each stage waits for the one
 * before, so it goes over several rows, whose waits overlap. */
GRUN_INLINE void softmax_rows(float *to, const float *from, size_t rows, size_t length,
                              bool logarithm)
{
    float peaks[GRUN_ROWS_AT_ONCE], totals[GRUN_ROWS_AT_ONCE];
    for (size_t k = 0; k < rows; k++)
        peaks[k] = grun_fold_row(from + k * length, length, grun_vat_least, -INFINITY);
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
    return lanes == GRUN_LANES ? grun_vload(from) : grun_vload_padded(from, lanes, -INFINITY);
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
            of->peak = grun_vat_least(of->peak, load_scores(from + i + j, lanes));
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

void GRUN_SIMD(grun_softmax_lines)(void *out, const void *in, grun_lines lines)
{
    if (lines.stride == 1 && lines.length <= SHORT_ROW) {
        softmax_short_rows(out, in, lines);
        return;
    }
    size_t rows = lines.stride == 1 && lines.length <= LONGEST_GROUPED_ROW ? GRUN_ROWS_AT_ONCE : 1;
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
