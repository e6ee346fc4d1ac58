/* Normalising rows of float32, and groups of channels.
 *
 * The first pass finds a rough mean. The second sums the distances from that and their squares,
 * which are small however large the mean is, and so corrects it. The third writes. Short rows go
 * in groups, with a lane of the statistics for each, since those would take longer than the passes.
 */
#include <math.h>

#include "kernels/nn/norm/normalise.h"
#include "kernels/simd/vector_folds.h"
#include "kernels/simd/vector_math.h"

/* A group of rows this long stays in L1. */
#define SHORT_ROW 512
/* Sums are carried in double between stretches of this many elements. */
#define STRETCH 2048
/* Independent sums, to hide the latency of adding. */
#define CHAINS 4
/* Of a channels-last image, which is then read nearly in order. */
#define PIXELS_AT_ONCE 8

typedef struct sums {
    double distances, squares;
} sums;

GRUN_INLINE float total(const grun_vf32 *chains)
{
    return grun_vfold((chains[0] + chains[1]) + (chains[2] + chains[3]), grun_vadd);
}

/* Inlining drops whichever sum the caller ignores. */
GRUN_INLINE sums sum_about(const float *x, size_t length, float centre)
{
    sums all = { 0 };
    for (size_t i = 0; i < length;) {
        size_t end = GRUN_MIN(i + STRETCH, length);
        grun_vf32 distances[CHAINS] = { 0 }, squares[CHAINS] = { 0 };
        for (; i + CHAINS * GRUN_LANES <= end; i += CHAINS * GRUN_LANES) {
            GRUN_UNROLLED (k, CHAINS) {
                grun_vf32 d = grun_vload(x + i + k * GRUN_LANES) - centre;
                distances[k] += d;
                squares[k] = grun_vfma(d, d, squares[k]);
            }
        }
        for (; i < end; i += GRUN_LANES) {
            grun_vf32 d = grun_vload_upto(x + i, end - i) - centre;
            d = grun_vselect(grun_vfirst(end - i), d, grun_vsplat(0));
            distances[0] += d;
            squares[0] = grun_vfma(d, d, squares[0]);
        }
        all.distances += total(distances);
        all.squares += total(squares);
    }
    return all;
}

GRUN_INLINE void write_row(float *out, const float *x, const grun_norm_rows *rows, float centre,
                           float rest, float gain)
{
    const float *scale = rows->scale, *bias = rows->bias;
    GRUN_EACH_VECTOR(i, lanes, rows->length, {
        grun_vf32 y = (grun_vload_some(x + i, lanes) - centre - rest) * gain;
        y = grun_vfma(y, scale ? grun_vload_some(scale + i, lanes) : grun_vsplat(1),
                      bias ? grun_vload_some(bias + i, lanes) : grun_vsplat(-0.0F));
        grun_vstore_some(out + i, y, lanes);
    });
}

/* The mean is centre + rest. */
typedef struct statistics {
    float centre, rest, gain;
} statistics;

GRUN_INLINE statistics measure(const float *x, const grun_norm_rows *rows)
{
    size_t length = rows->length;
    double share = 1 / (double)length;
    float centre = rows->centres ? (float)(sum_about(x, length, 0).distances * share) : 0;
    sums about = sum_about(x, length, centre);
    double rest = rows->centres ? about.distances * share : 0;
    double variance = about.squares * share - rest * rest;
    float gain = 1 / sqrtf((float)((variance < 0 ? 0 : variance) + rows->epsilon));
    return (statistics){ centre, (float)rest, gain };
}

static void long_row(float *out, const float *x, const grun_norm_rows *rows)
{
    statistics row = measure(x, rows);
    write_row(out, x, rows, row.centre, row.rest, row.gain);
}

typedef struct means {
    grun_vf32 distances, squares;
} means;

/* Adds a vector of a row to the sums of its lanes. */
GRUN_INLINE void add_about(means *to, const float *x, size_t lanes, float centre)
{
    grun_vf32 d = grun_vload_some(x, lanes) - centre;
    if (lanes < GRUN_LANES)
        d = grun_vselect(grun_vfirst(lanes), d, grun_vsplat(0));
    to->distances += d;
    to->squares = grun_vfma(d, d, to->squares);
}

/* Of up to GRUN_LANES rows. Inlining drops whichever mean the caller ignores. */
GRUN_INLINE means means_about(const float *x, size_t count, size_t length, grun_vf32 centres)
{
    grun_vf32 distances[GRUN_LANES] = { 0 }, squares[GRUN_LANES] = { 0 };
    for (size_t first = 0; first < count; first += CHAINS) {
        means chains[CHAINS] = { 0 };
        size_t rows[CHAINS];
        GRUN_UNROLLED (k, CHAINS)
            rows[k] = GRUN_MIN(first + k, count - 1);
        GRUN_EACH_VECTOR(i, lanes, length, {
            GRUN_UNROLLED (k, CHAINS)
                add_about(&chains[k], x + rows[k] * length + i, lanes, centres[rows[k]]);
        });
        GRUN_UNROLLED (k, CHAINS) {
            distances[first + k] = chains[k].distances;
            squares[first + k] = chains[k].squares;
        }
    }
    return (means){ grun_vfold_each(distances, grun_vadd) / (float)length,
                    grun_vfold_each(squares, grun_vadd) / (float)length };
}

/* Those of a row in each lane. */
typedef struct lane_statistics {
    grun_vf32 centres, rests, gains;
} lane_statistics;

GRUN_INLINE lane_statistics measure_short(const float *x, size_t count, const grun_norm_rows *rows)
{
    size_t length = rows->length;
    grun_vf32 zero = { 0 };
    grun_vf32 centres = rows->centres ? means_about(x, count, length, zero).distances : zero;
    means about = means_about(x, count, length, centres);
    grun_vf32 rests = rows->centres ? about.distances : zero;
    grun_vf32 variances = grun_vat_least(grun_vfma(-rests, rests, about.squares), zero);
    return (lane_statistics){ centres, rests, 1 / grun_vsqrt(variances + (float)rows->epsilon) };
}

static void short_rows(float *out, const float *x, size_t count, grun_norm_rows rows)
{
    lane_statistics all = measure_short(x, count, &rows);
    for (size_t row = 0; row < count; row++)
        write_row(out + row * rows.length, x + row * rows.length, &rows, all.centres[row],
                  all.rests[row], all.gains[row]);
}

static void rows_f32(void *out, const void *in, size_t count, const grun_norm_rows *rows)
{
    bool is_short = rows->length <= SHORT_ROW;
    for (size_t row = 0; row < count; row += is_short ? GRUN_LANES : 1) {
        float *to = (float *)out + row * rows->length;
        const float *from = (const float *)in + row * rows->length;
        if (is_short)
            short_rows(to, from, GRUN_MIN(count - row, GRUN_LANES), *rows);
        else
            long_row(to, from, rows);
    }
}

/* Of the group that is `index` places after `group`. */
GRUN_INLINE void write_planes(float *out, const float *x, const grun_norm_group *group,
                              size_t index, statistics all)
{
    size_t pixels = group->pixels, first = index * group->channels;
    for (size_t c = first; c < first + group->channels; c++) {
        grun_vf32 gain = grun_vsplat(all.gain * group->scale[group->scale_step ? c : index]);
        grun_vf32 bias = grun_vsplat(group->bias[group->bias_step ? c : index]);
        GRUN_EACH_VECTOR(i, lanes, pixels, {
            grun_vf32 centred = grun_vload_some(x + c * pixels + i, lanes) - all.centre - all.rest;
            grun_vstore_some(out + c * pixels + i, grun_vfma(centred, gain, bias), lanes);
        });
    }
}

static void planes(float *out, const float *x, size_t count, const grun_norm_group *group)
{
    grun_norm_rows rows = { group->channels * group->pixels, group->epsilon, .centres = true };
    if (rows.length > SHORT_ROW) {
        for (size_t i = 0; i < count; i++)
            write_planes(out, x, group, i, measure(x + i * rows.length, &rows));
        return;
    }
    for (size_t first = 0; first < count; first += GRUN_LANES) {
        size_t some = GRUN_MIN(count - first, GRUN_LANES);
        lane_statistics all = measure_short(x + first * rows.length, some, &rows);
        for (size_t i = 0; i < some; i++)
            write_planes(out, x, group, first + i,
                         (statistics){ all.centres[i], all.rests[i], all.gains[i] });
    }
}

/* One vector of channels, over pixels [first, end). */
GRUN_INLINE void sum_channels(float *totals, const float *x, size_t first, size_t end,
                              size_t channels, size_t lanes)
{
    grun_vf32 origin = grun_vload_some(x, lanes), near = { 0 }, far = { 0 };
    for (size_t pixel = first; pixel < end; pixel++) {
        grun_vf32 d = grun_vload_some(x + pixel * channels, lanes) - origin;
        near += d;
        far = grun_vfma(d, d, far);
    }
    if (first) {
        near += grun_vload_some(totals, lanes);
        far += grun_vload_some(totals + channels, lanes);
    }
    grun_vstore_some(totals, near, lanes);
    grun_vstore_some(totals + channels, far, lanes);
}

static void sum_pixels(float *totals, const float *x, size_t pixels, size_t channels)
{
    for (size_t first = 0; first < pixels; first += PIXELS_AT_ONCE) {
        size_t end = GRUN_MIN(first + PIXELS_AT_ONCE, pixels);
        GRUN_EACH_VECTOR(c, lanes, channels,
                         sum_channels(totals + c, x + c, first, end, channels, lanes));
    }
}

static void write_pixels(float *out, const float *x, const float *terms, size_t pixels,
                         size_t channels)
{
    for (; pixels--; x += channels, out += channels) {
        GRUN_EACH_VECTOR(c, lanes, channels, {
            grun_vf32 y = grun_vload_some(x + c, lanes) - grun_vload_some(terms + c, lanes);
            y = grun_vfma(y, grun_vload_some(terms + channels + c, lanes),
                          grun_vload_some(terms + 2 * channels + c, lanes));
            grun_vstore_some(out + c, y, lanes);
        });
    }
}

const grun_normalising GRUN_SIMD(grun_normalising_code) = { rows_f32, planes, sum_pixels,
                                                            write_pixels };
