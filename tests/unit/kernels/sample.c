/* Sampling an image, against a sum over all its pixels. */
#include "kernels/image/sample.h"

#include <math.h>

#include "tests/unit/harness/op.h"

static double weight(grun_resize_filter filter, double place, int64_t pixel)
{
    if (filter == GRUN_FILTER_NEAREST)
        return rint(place) == (double)pixel;
    return fmax(1 - fabs(place - (double)pixel), 0);
}

/* Places are whole quarters and pixels are whole numbers, so every sum is exact. */
GRUN_TEST_LOOP(samples_match_reference, 42)
{
    grun_sample_attrs attrs = { _i % 2 ? GRUN_FILTER_LINEAR : GRUN_FILTER_NEAREST,
                                GRUN_BORDER_FILL };
    int64_t height = grun_random_int(1, 9), width = grun_random_int(1, 9), channels = 1 + _i / 2;
    int64_t count = grun_random_int(1, 80), pixels = height * width;
    grun_tensor in[] = { grun_test_tensor(GRUN_F32, GRUN_SHAPE(2, height, width, channels)),
                         grun_test_tensor(GRUN_F32, GRUN_SHAPE(2, count, 2)) };
    grun_tensor want = grun_test_tensor(GRUN_F32, GRUN_SHAPE(2, count, channels));
    float *images = in[0].data, *places = in[1].data;
    for (int64_t i = 0; i < 2 * pixels * channels; i++)
        images[i] = (float)grun_random_int(1, 99);
    for (int64_t i = 0; i < 4 * count; i++)
        places[i] = (float)grun_random_int(-5, 4 * (i % 2 ? width : height)) / 4;

    for (int64_t i = 0; i < 2 * count * channels; i++) {
        int64_t sample = i / channels;
        const float *at = places + 2 * sample;
        double sum = 0;
        for (int64_t k = 0; k < pixels; k++)
            sum += weight(attrs.filter, at[0], k / width) * weight(attrs.filter, at[1], k % width) *
                   images[(sample / count * pixels + k) * channels + i % channels];
        ((float *)want.data)[i] = (float)sum;
    }
    grun_check_trial(&(grun_trial){ &grun_op_sample, &attrs, in, 2 }, &want, GRUN_EXACT);
}
