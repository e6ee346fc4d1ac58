/* Pooling float32 and uint8, several pixels or several vectors of channels at a time. */
#include <float.h>

#include "kernels/nn/conv/pooling.h"
#include "kernels/simd/vector.h"

#define AT_ONCE 6

/* Makes `count` vectors, of windows that are `in_step` apart. */
GRUN_INLINE void combine(grun_vf32 *results, const float *corner, size_t in_step,
                         const grun_pool_box *box, size_t count, size_t lanes, bool averages)
{
    GRUN_UNROLLED (v, count)
        results[v] = grun_vsplat(averages ? 0 : -FLT_MAX);
    GRUN_EACH_IN_BOX (box, offset) {
        GRUN_UNROLLED (v, count) {
            grun_vf32 x = grun_vload_some(corner + offset + v * in_step, lanes);
            results[v] = averages ? results[v] + x : grun_vat_least(results[v], x);
        }
    }
    if (averages && box->divisor != 1)
        GRUN_UNROLLED (v, count)
            results[v] /= (float)box->divisor;
}

GRUN_INLINE void pool_vectors(float *out, size_t out_step, const float *corner, size_t in_step,
                              const grun_pool_box *box, size_t count, size_t lanes, bool averages)
{
    grun_vf32 results[AT_ONCE];
    combine(results, corner, in_step, box, count, lanes, averages);
    GRUN_UNROLLED (v, count)
        grun_vstore_some(out + v * out_step, results[v], lanes);
}

GRUN_INLINE void pool_pixel(float *out, const float *corner, const grun_pool_box *box,
                            bool averages)
{
    const size_t wide = 4 * GRUN_LANES;
    size_t done = 0;
    for (; done + wide <= box->channels; done += wide)
        pool_vectors(out + done, GRUN_LANES, corner + done, GRUN_LANES, box, 4, GRUN_LANES,
                     averages);
    GRUN_EACH_VECTOR(
        i, lanes, box->channels - done,
        pool_vectors(out + done + i, 0, corner + done + i, 0, box, 1, lanes, averages));
}

GRUN_INLINE void pool(float *out, const float *corner, const grun_pool_box *shared, size_t pixels,
                      size_t step, bool averages)
{
    const grun_pool_box box = *shared; /* which no store can alias */
    if (pixels < AT_ONCE) {
        for (size_t x = 0; x < pixels; x++)
            pool_pixel(out + x * box.channels, corner + x * step, &box, averages);
        return;
    }
    for (size_t next = 0; next < pixels; next += AT_ONCE) {
        size_t x = GRUN_MIN(next, pixels - AT_ONCE); /* the last few overlap those before */
        GRUN_EACH_VECTOR(i, lanes, box.channels,
                         pool_vectors(out + x * box.channels + i, box.channels,
                                      corner + x * step + i, step, &box, AT_ONCE, lanes, averages));
    }
}

/* Combines the lines under a band into one, with the padding that the band reaches. */
GRUN_INLINE void combine_lines(float *line, const grun_pool_band *band, bool averages)
{
    const size_t wide = 4 * GRUN_LANES;
    grun_vf32 nothing = grun_vsplat(averages ? 0 : -FLT_MAX);
    for (size_t i = 0; i < band->before; i += GRUN_LANES)
        grun_vstore(line + i, nothing);
    line += band->before;
    size_t done = 0;
    for (; done + wide <= band->inside; done += wide)
        pool_vectors(line + done, GRUN_LANES, band->first + done, GRUN_LANES, &band->lines, 4,
                     GRUN_LANES, averages);
    GRUN_EACH_VECTOR(i, lanes, band->inside - done,
                     pool_vectors(line + done + i, 0, band->first + done + i, 0, &band->lines, 1,
                                  lanes, averages));
    for (size_t i = 0; i < band->after + GRUN_LANES; i += GRUN_LANES)
        grun_vstore(line + band->inside + i, nothing);
}

/* A vector of the line holds the corners of several windows. Its other lanes are pooled too, and
 * dropped. */
GRUN_INLINE void pool_band(float *out, const grun_pool_band *shared, bool averages)
{
    const grun_pool_band band = *shared; /* which no store can alias */
    float line[GRUN_LONGEST_BAND + 2 * GRUN_LANES];
    combine_lines(line, &band, averages);
    size_t channels = band.lines.channels, each = band.vector_pixels * channels;
    grun_vi32 pixel = __builtin_convertvector(
        (__builtin_convertvector(grun_vlanes(), grun_vf32) + 0.5F) / (float)channels, grun_vi32);
    grun_vi32 kept = (grun_vlanes() + pixel * (int32_t)(band.step - channels)) & (GRUN_LANES - 1);
    const float *corner = line;
    for (size_t i = 0; i < band.results; i += each, corner += band.vector_pixels * band.step) {
        grun_vf32 result = grun_vload(corner);
        for (size_t tap = 1; tap < band.taps; tap++) {
            grun_vf32 x = grun_vload(corner + tap * band.tap_step);
            result = averages ? result + x : grun_vat_least(result, x);
        }
        size_t lanes = GRUN_MIN(each, band.results - i);
        result = grun_vpermute(result, kept);
        if (averages)
            result /= grun_vload_part(band.divisors + i, lanes) * band.line_divisor;
        grun_vstore_part(out + i, result, lanes);
    }
}

static void max_band(float *out, const grun_pool_band *band)
{
    pool_band(out, band, false);
}

static void average_band(float *out, const grun_pool_band *band)
{
    pool_band(out, band, true);
}

static void max_f32(void *out, const void *corner, const grun_pool_box *box, size_t pixels,
                    size_t step)
{
    pool(out, corner, box, pixels, step, false);
}

static void average_f32(void *out, const void *corner, const grun_pool_box *box, size_t pixels,
                        size_t step)
{
    pool(out, corner, box, pixels, step, true);
}

/* Takes `width` channels at a time, of which the last few overlap those before. */
GRUN_INLINE void max_bytes(uint8_t *out, const uint8_t *corner, const grun_pool_box *box,
                           size_t pixels, size_t step, size_t width)
{
    for (size_t x = 0; x < pixels; x++, out += box->channels, corner += step) {
        for (size_t next = 0; next < box->channels; next += width) {
            size_t first = GRUN_MIN(next, box->channels - width);
            uint8_t most[sizeof(grun_vf32)] = { 0 };
            GRUN_EACH_IN_BOX (box, offset)
#pragma GCC unroll 1 /* so that it is vectorised */
                for (size_t i = 0; i < width; i++)
                    most[i] = GRUN_MAX(most[i], corner[offset + first + i]);
            memcpy(out + first, most, width);
        }
    }
}

static void max_u8(void *out, const void *corner, const grun_pool_box *shared, size_t pixels,
                   size_t step)
{
    const grun_pool_box box = *shared; /* which no store can alias */
    if (box.channels >= sizeof(grun_vf32))
        max_bytes(out, corner, &box, pixels, step, sizeof(grun_vf32));
    else if (box.channels >= 16)
        max_bytes(out, corner, &box, pixels, step, 16);
    else
        max_bytes(out, corner, &box, pixels, step, 1);
}

GRUN_INLINE void spread_vector(float *sums, const float *corner, const float *gradient,
                               const grun_pool_box *box, size_t lanes)
{
    grun_vf32 most = grun_vload_some(corner, lanes);
    grun_vi32 winner = { 0 }, tap = { 0 };
    GRUN_EACH_IN_BOX (box, offset) {
        grun_vf32 x = grun_vload_some(corner + offset, lanes);
        winner = (grun_vi32)grun_vselect(x > most, (grun_vf32)tap, (grun_vf32)winner);
        most = grun_vselect(x > most, x, most);
        tap += 1;
    }
    grun_vf32 amount = grun_vload_some(gradient, lanes);
    GRUN_EACH_IN_BOX (box, offset) {
        grun_vf32 sum = grun_vload_some(sums + offset, lanes);
        grun_vstore_some(sums + offset, grun_vselect(winner == 0, sum + amount, sum), lanes);
        winner -= 1;
    }
}

static void max_gradient_f32(void *sums, const void *corner, const void *gradient,
                             const grun_pool_box *box)
{
    const grun_pool_box local = *box; /* which no store can alias */
    GRUN_EACH_VECTOR(i, lanes, local.channels,
                     spread_vector((float *)sums + i, (const float *)corner + i,
                                   (const float *)gradient + i, &local, lanes));
}

const grun_pooling GRUN_SIMD(grun_pooling_code) = { GRUN_LANES,      max_f32,  average_f32,
                                                    max_u8,          max_band, average_band,
                                                    max_gradient_f32 };
