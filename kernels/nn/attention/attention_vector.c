/* The steps of attention between its two products, on rows of scores that are in cache. */
#include "kernels/nn/attention/attention.h"
#include "kernels/simd/vector_activations.h"

/* A weight below 2 to this power is 0, so that its products are not slow subnormals. */
#define LEAST_POWER (-100.0F)
/* Rows go in groups, whose chains of dependent steps overlap. */
#define GROUP 4

/* `lanes` scores of a row, masked by the elements from `at` on. */
GRUN_INLINE grun_vf32 masked(grun_vf32 x, float scale, const grun_mask_rows *mask, size_t at,
                             size_t lanes)
{
    grun_mask_kind kind = mask->mask.kind;
    if (kind == GRUN_MASK_NONE)
        return x * scale;
    if (kind == GRUN_MASK_ADDS) {
        const float *terms = (const float *)mask->data + at;
        return grun_vfma(x, grun_vsplat(scale),
                         mask->is_uniform ? grun_vsplat(*terms) : grun_vload_some(terms, lanes));
    }
    const uint8_t *flags = (const uint8_t *)mask->data + at;
    grun_vu32 set = mask->is_uniform ? (grun_vu32){ 0 } + *flags : grun_vload_u8(flags, lanes);
    return grun_vselect(kind == GRUN_MASK_KEEPS ? set != 0 : set == 0, x * scale,
                        grun_vsplat(mask->mask.filler));
}

/* Masks a vector of scores where it lies. Any spare lanes get scores that weigh nothing. */
GRUN_INLINE grun_vf32 mask_vector(const grun_scores *s, float scale, const grun_mask_rows *mask,
                                  size_t row, size_t column, size_t lanes)
{
    float *at = s->data + row * s->stride + column;
    grun_vf32 x = masked(grun_vload_some(at, lanes), scale, mask,
                         row * mask->stride + (mask->is_uniform ? 0 : column), lanes);
    if (lanes < GRUN_LANES)
        x = grun_vselect(grun_vfirst(lanes), x, grun_vsplat(-INFINITY));
    grun_vstore(at, x);
    return x;
}

/* A NaN spoils its row whether or not it is taken for the peak. */
GRUN_INLINE void mask_rows(grun_scores s, float scale, grun_mask_rows mask, float *peaks,
                           size_t first, size_t rows)
{
    grun_vf32 most[GROUP];
    GRUN_UNROLLED (r, rows)
        most[r] = grun_vsplat(-INFINITY);
    GRUN_EACH_VECTOR(i, lanes, s.columns, {
        GRUN_UNROLLED (r, rows)
            most[r] = grun_vat_least(most[r], mask_vector(&s, scale, &mask, first + r, i, lanes));
    });
    GRUN_UNROLLED (r, rows)
        peaks[first + r] = grun_vfold(most[r], grun_vat_least);
}

/* Inlining drops the tests of whatever is constant. */
GRUN_INLINE void mask_as(grun_scores s, float scale, grun_mask_rows mask, float *peaks,
                         grun_mask_kind kind, bool is_uniform)
{
    mask.mask.kind = kind;
    mask.is_uniform = is_uniform;
    size_t row = 0;
    for (; row + GROUP <= s.rows; row += GROUP)
        mask_rows(s, scale, mask, peaks, row, GROUP);
    for (; row < s.rows; row++)
        mask_rows(s, scale, mask, peaks, row, 1);
}

static void mask(const grun_scores *scores, float scale, const grun_mask_rows *rows, float *peaks)
{
    if (rows->mask.kind == GRUN_MASK_NONE)
        mask_as(*scores, scale, *rows, peaks, GRUN_MASK_NONE, false);
    else if (rows->mask.kind == GRUN_MASK_ADDS && !rows->is_uniform)
        mask_as(*scores, scale, *rows, peaks, GRUN_MASK_ADDS, false);
    else
        mask_as(*scores, scale, *rows, peaks, rows->mask.kind, rows->is_uniform);
}

GRUN_INLINE void weigh_rows(grun_scores s, const float *peaks, float *gains, size_t first,
                            size_t rows)
{
    grun_vf32 totals[GROUP] = { 0 }, most[GROUP], powers[GROUP], weights[GROUP];
    GRUN_UNROLLED (r, rows)
        most[r] = grun_vsplat(peaks[first + r]);
    for (size_t i = 0; i < s.columns; i += GRUN_LANES) {
        float *at = s.data + first * s.stride + i;
        GRUN_UNROLLED (r, rows) {
            powers[r] = (grun_vload(at + r * s.stride) - most[r]) * (float)M_LOG2E;
            weights[r] = grun_vat_least(powers[r], grun_vsplat(LEAST_POWER));
        }
        grun_vexp2_each(weights, rows);
        GRUN_UNROLLED (r, rows) {
            weights[r] = grun_vselect(powers[r] < LEAST_POWER, grun_vsplat(0), weights[r]);
            grun_vstore(at + r * s.stride, weights[r]);
            totals[r] += weights[r];
        }
    }
    GRUN_UNROLLED (r, rows)
        gains[first + r] = 1 / grun_vfold(totals[r], grun_vadd);
}

static void weigh(const grun_scores *scores, const float *peaks, float *gains)
{
    const grun_scores s = *scores; /* which no store can alias */
    size_t row = 0;
    for (; row + GROUP <= s.rows; row += GROUP)
        weigh_rows(s, peaks, gains, row, GROUP);
    for (; row < s.rows; row++)
        weigh_rows(s, peaks, gains, row, 1);
}

static void amplify(float *to, size_t stride, size_t rows, size_t columns, const float *gains)
{
    for (size_t row = 0; row < rows; row++, to += stride) {
        float gain = gains[row];
        GRUN_EACH_VECTOR(i, lanes, columns,
                         grun_vstore_some(to + i, grun_vload_some(to + i, lanes) * gain, lanes));
    }
}

static bool hides(const grun_mask_rows *mask, size_t rows, size_t begin, size_t end)
{
    const grun_vf32 zero = grun_vsplat(0), one = grun_vsplat(1);
    while (rows--) { /* the last sees most, as a rule */
        grun_vf32 seen = zero;
        GRUN_EACH_VECTOR(i, lanes, end - begin, {
            grun_vf32 x = masked(zero, 1, mask, rows * mask->stride + begin + i, lanes);
            x = grun_vselect(x <= GRUN_HIDING_TERM, zero, one);
            seen += lanes < GRUN_LANES ? grun_vselect(grun_vfirst(lanes), x, zero) : x;
        });
        if (grun_vfold(seen, grun_vadd) > 0)
            return false;
    }
    return true;
}

static float sum_squares(const float *from, size_t stride, size_t rows, size_t columns)
{
    grun_vf32 total = grun_vsplat(0);
    for (size_t row = 0; row < rows; row++, from += stride) {
        grun_vf32 sum = grun_vsplat(0);
        GRUN_EACH_VECTOR(i, lanes, columns, {
            grun_vf32 x = grun_vload_some(from + i, lanes);
            sum = grun_vfma(x, x, sum);
        });
        total += sum;
    }
    return grun_vfold(total, grun_vadd);
}

const grun_attending GRUN_SIMD(grun_attending_code) = { mask, weigh, amplify, hides, sum_squares };
