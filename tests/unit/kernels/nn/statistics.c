/* Group norms and bounds, against their formulas in double precision. */
#include <math.h>

#include "kernels/nn/norm/group_norm.h"
#include "kernels/nn/quantised/bounds.h"
#include "tests/unit/harness/op.h"

typedef struct layout {
    int64_t channels, groups, pixels;
} layout;

/* Element `i` of a group, which is counted over the batch. */
static int64_t place_of(layout l, bool channels_last, int64_t group, int64_t i)
{
    int64_t width = l.channels / l.groups, channel = group % l.groups * width + i / l.pixels;
    return channels_last ? (group / l.groups * l.pixels + i % l.pixels) * l.channels + channel
                         : group * width * l.pixels + i;
}

static grun_tensor reference(layout l, const grun_group_norm_attrs *attrs, const grun_tensor *in)
{
    grun_tensor out = grun_test_tensor(GRUN_F32, in->shape);
    const float *x = in[0].data, *scale = in[1].data, *bias = in[2].data;
    int64_t width = l.channels / l.groups, count = width * l.pixels;
    for (int64_t group = 0; group < in->shape.dims[0] * l.groups; group++) {
        double mean = 0, variance = 0;
        for (int64_t i = 0; i < count; i++)
            mean += x[place_of(l, attrs->channels_last, group, i)] / (double)count;
        for (int64_t i = 0; i < count; i++)
            variance += pow(x[place_of(l, attrs->channels_last, group, i)] - mean, 2);
        double deviation = sqrt(variance / (double)count + attrs->epsilon);
        for (int64_t i = 0; i < count; i++) {
            int64_t at = place_of(l, attrs->channels_last, group, i);
            int64_t channel = group % l.groups * width + i / l.pixels;
            ((float *)out.data)[at] =
                (float)((x[at] - mean) / deviation * scale[channel] + bias[group % l.groups]);
        }
    }
    return out;
}

static const layout layouts[] = {
    { 1, 1, 1 }, { 6, 3, 5 }, { 37, 37, 49 }, { 35, 7, 128 }, { 20, 1, 129 }, { 64, 32, 700 },
};

GRUN_TEST_LOOP(groups_in_either_layout, 2 * GRUN_COUNT(layouts))
{
    layout l = layouts[_i / 2];
    grun_group_norm_attrs attrs = { l.groups, 1e-5, .channels_last = _i % 2 };
    grun_shape shape =
        _i % 2 ? GRUN_SHAPE(3, l.pixels, l.channels) : GRUN_SHAPE(3, l.channels, l.pixels);
    double mean = grun_random_bool() ? 1e4 : 0;
    grun_tensor in[] = {
        grun_random_tensor_in(GRUN_F32, shape, mean - 1, mean + 1),
        grun_random_tensor(GRUN_F32, GRUN_SHAPE(l.channels)),
        grun_random_tensor(GRUN_F32, GRUN_SHAPE(l.groups)),
    };
    *(float *)in->data = NAN; /* which spoils its own group alone */
    grun_tensor want = reference(l, &attrs, in);
    grun_check_trial(&(grun_trial){ &grun_op_group_norm, &attrs, in, 3 }, &want,
                     (grun_tolerance){ .absolute = 1e-5 });
}

static const int64_t counts[] = { 0, 1, 7, 32, 61, 70001 };

GRUN_TEST_LOOP(bounds_hold_zero_and_keep_nan, 3 * GRUN_COUNT(counts))
{
    int64_t count = counts[_i / 3];
    grun_tensor in = grun_random_tensor_in(GRUN_F32, GRUN_SHAPE(count), _i % 3 ? -5 : 1, 5);
    float *x = in.data;
    if (_i % 3 == 2 && count)
        x[grun_random_int(0, count - 1)] = NAN;
    grun_tensor want[] = { grun_test_tensor(GRUN_F32, (grun_shape){ 0 }),
                           grun_test_tensor(GRUN_F32, (grun_shape){ 0 }) };
    float *low = want[0].data, *high = want[1].data;
    for (int64_t i = 0; i < count; i++) {
        *low = x[i] < *low || isnan(x[i]) ? x[i] : *low;
        *high = x[i] > *high || isnan(x[i]) ? x[i] : *high;
    }
    grun_check_trial(&(grun_trial){ &grun_op_bounds, NULL, &in, 1, 2 }, want, GRUN_EXACT);
}
