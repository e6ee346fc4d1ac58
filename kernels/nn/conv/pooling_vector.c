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
    if (averages)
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

/* With few channels, a vector of the image holds the corners of `each` windows. Its other lanes are
 * pooled too, and dropped. There must be at least `count` times that many pixels. */
GRUN_INLINE void pool_across(float *out, const float *corner, const grun_pool_box *box,
                             size_t pixels, size_t step, size_t each, size_t count, bool averages)
{
    size_t channels = box->channels, lanes = (each - 1) * step + channels;
    grun_vi32 pixel = __builtin_convertvector(
        (__builtin_convertvector(grun_vlanes(), grun_vf32) + 0.5F) / (float)channels, grun_vi32);
    grun_vi32 kept = (grun_vlanes() + pixel * (int32_t)(step - channels)) & (GRUN_LANES - 1);
    for (size_t next = 0; next < pixels; next += count * each) {
        size_t x = GRUN_MIN(next, pixels - count * each);
        grun_vf32 results[AT_ONCE];
        combine(results, corner + x * step, each * step, box, count, lanes, averages);
        GRUN_UNROLLED (v, count)
            grun_vstore_part(out + (x + v * each) * channels, grun_vpermute(results[v], kept),
                             each * channels);
    }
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
    if (pixels > 1 && step + box.channels <= GRUN_LANES) {
        size_t each = GRUN_MIN((uint32_t)(GRUN_LANES - box.channels) / (uint32_t)step + 1, pixels);
        if (pixels >= 4 * each)
            pool_across(out, corner, &box, pixels, step, each, 4, averages);
        else
            pool_across(out, corner, &box, pixels, step, each, 1, averages);
        return;
    }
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

const grun_pooling GRUN_SIMD(grun_pooling_code) = { max_f32, average_f32, max_u8,
                                                    max_gradient_f32 };
