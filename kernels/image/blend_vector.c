/* Weighted sums of whole pixels, and float32 samples away from the border. */
#include "kernels/image/blend.h"
#include "kernels/simd/vector_math.h"

static void add_f32(void *out, const grun_blend_term *terms, size_t count, size_t channels,
                    bool fresh)
{
    float *to = out;
    GRUN_EACH_VECTOR(i, lanes, channels, {
        grun_vf32 sum = fresh ? grun_vsplat(0) : grun_vload_some(to + i, lanes);
        for (size_t k = 0; k < count; k++)
            sum +=
                grun_vload_some((const float *)terms[k].pixel + i, lanes) * (float)terms[k].weight;
        grun_vstore_some(to + i, sum, lanes);
    });
}

#define BLEND(name, T, combined)                                                              \
    static void name(void *out, const grun_blend_term *terms, size_t count, size_t channels,  \
                     bool fresh)                                                              \
    {                                                                                         \
        if (fresh)                                                                            \
            memset(out, 0, channels * sizeof(T));                                             \
        for (size_t k = 0; k < count; k++) {                                                  \
            for (size_t i = 0; i < channels; i++) {                                           \
                T a = ((T *)out)[i], b = ((const T *)terms[k].pixel)[i] * (T)terms[k].weight; \
                ((T *)out)[i] = (combined);                                                   \
            }                                                                                 \
        }                                                                                     \
    }
BLEND(add_f64, double, a + b)
BLEND(max_f32, float, GRUN_MAX(b, a))
BLEND(max_f64, double, GRUN_MAX(b, a))

/* So few channels go in a short vector, since a whole one would drag in more cache lines. */
#define FEW_CHANNELS 4
typedef float few __attribute__((vector_size(FEW_CHANNELS * sizeof(float)), aligned(4)));

/* Where a batch of samples lies. */
typedef struct sites {
    int32_t corners[GRUN_SAMPLE_BATCH]; /* the number of the upper left pixel, or -1 */
    float down[GRUN_SAMPLE_BATCH], across[GRUN_SAMPLE_BATCH];
} sites;

GRUN_INLINE void find_sites(sites *out, const grun_plane *image, const float *places, size_t count,
                            bool linear)
{
    for (size_t i = 0; i < count; i++) {
        out->down[i] = places[2 * i];
        out->across[i] = places[2 * i + 1];
    }
    GRUN_EACH_VECTOR(i, lanes, count, {
        grun_vf32 y = grun_vload_some(out->down + i, lanes),
                  x = grun_vload_some(out->across + i, lanes);
        grun_vf32 top = linear ? grun_vfloor(y) : grun_vround(y);
        grun_vf32 left = linear ? grun_vfloor(x) : grun_vround(x), zero = { 0 };
        grun_vi32 inside = (top >= 0) & (top < (float)(image->height - linear)) & (left >= 0) &
                           (left < (float)(image->width - linear));
        grun_vi32 row = __builtin_convertvector(grun_vselect(inside, top, zero), grun_vi32);
        grun_vi32 column = __builtin_convertvector(grun_vselect(inside, left, zero), grun_vi32);
        grun_vi32 corners = (row * image->width + column) | ~inside;
        memcpy(out->corners + i, &corners, sizeof corners);
        grun_vstore(out->down + i, y - top);
        grun_vstore(out->across + i, x - left);
    });
}

/* A vector of the channels of a sample below. */
#define MIXED(load)                                                                 \
    (linear ? (load(0) * (1 - across) + load(channels) * across) * (1 - down) +     \
                  (load(row) * (1 - across) + load(row + channels) * across) * down \
            : load(0))
#define FEW(offset) (*(const few *)(upper + (offset)))
#define VECTOR(offset) grun_vload_some(upper + (offset) + c, lanes)

GRUN_INLINE uint32_t sample(float *out, grun_plane image, const float *places, size_t count,
                            bool linear)
{
    sites at;
    find_sites(&at, &image, places, count, linear);
    size_t channels = image.channels, row = (size_t)image.width * channels;
    for (size_t i = 0; i < count; i++) {
        const float *upper = image.pixels + (size_t)GRUN_MAX(at.corners[i], 0) * channels;
        for (size_t below = 0; below <= linear; below++) {
            __builtin_prefetch(upper + below * row);
            __builtin_prefetch(upper + below * row + (1 + linear) * channels - 1);
        }
    }
    /* A short vector reaches past its pixel, when it is read and when it is written. */
    bool is_few = channels <= FEW_CHANNELS;
    int32_t end =
        image.height * image.width - (is_few ? FEW_CHANNELS - 1 + linear * (image.width + 1) : 0);
    float staged[(GRUN_SAMPLE_BATCH + 1) * FEW_CHANNELS];
    uint32_t left_out = 0;
    for (size_t i = 0; i < count; i++) {
        if (at.corners[i] < 0 || at.corners[i] >= end) {
            left_out |= 1U << i;
            continue;
        }
        const float *upper = image.pixels + (size_t)at.corners[i] * channels;
        float down = at.down[i], across = at.across[i];
        if (is_few)
            *(few *)(staged + i * channels) = MIXED(FEW);
        else
            GRUN_EACH_VECTOR(c, lanes, channels,
                             grun_vstore_some(out + i * channels + c, MIXED(VECTOR), lanes));
    }
    if (is_few)
        memcpy(out, staged, count * channels * sizeof *out);
    return left_out;
}

static uint32_t nearest(float *out, const grun_plane *image, const float *places, size_t count)
{
    return sample(out, *image, places, count, false);
}

static uint32_t linear(float *out, const grun_plane *image, const float *places, size_t count)
{
    return sample(out, *image, places, count, true);
}

const grun_blend_table GRUN_SIMD(grun_blends) = {
    .nearest = nearest,
    .linear = linear,
    .add = { [GRUN_F32] = add_f32, [GRUN_F64] = add_f64 },
    .max = { [GRUN_F32] = max_f32, [GRUN_F64] = max_f64 },
};
