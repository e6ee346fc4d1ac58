/* Normalising rows, short and long, against the formula in double precision. */
#include "kernels/nn/norm/normalise.h"

#include <math.h>

#include "tests/unit/harness/op.h"

static grun_tensor reference(const grun_normalise_attrs *attrs, const grun_tensor *in)
{
    grun_tensor out = grun_test_tensor(GRUN_F32, in->shape);
    int64_t length = in->shape.dims[1];
    const float *scale = in[1].data, *bias = in[2].data;
    for (int64_t row = 0; row < in->shape.dims[0]; row++) {
        const float *x = (const float *)in->data + row * length;
        double mean = 0, variance = 0;
        for (int64_t i = 0; attrs->centres && i < length; i++)
            mean += x[i] / (double)length;
        for (int64_t i = 0; i < length; i++)
            variance += pow(x[i] - mean, 2) / (double)length;
        for (int64_t i = 0; i < length; i++)
            ((float *)out.data)[row * length + i] =
                (float)((x[i] - mean) / sqrt(variance + attrs->epsilon) * scale[i] + bias[i]);
    }
    return out;
}

static const int64_t lengths[] = { 1, 3, 16, 40, 96, 129, 512, 513, 2100 };

GRUN_TEST_LOOP(rows_of_any_length, 2 * GRUN_COUNT(lengths))
{
    grun_normalise_attrs attrs = { -1, 1e-5, .centres = _i % 2, .has_scale = true };
    int64_t length = lengths[_i / 2], rows = grun_random_int(2, 50);
    double mean = grun_random_bool() ? 1e4 : 0;
    grun_tensor in[] = {
        grun_random_tensor_in(GRUN_F32, GRUN_SHAPE(rows, length), mean - 1, mean + 1),
        grun_random_tensor(GRUN_F32, GRUN_SHAPE(length)),
        grun_random_tensor(GRUN_F32, GRUN_SHAPE(length)),
    };
    *(float *)in->data = NAN; /* which spoils its own row alone */
    grun_tensor want = reference(&attrs, in);
    grun_trial trial = { &grun_op_normalise, &attrs, in, 3 };
    grun_check_trial(&trial, &want, (grun_tolerance){ .absolute = 2e-6 });

    /* The last row comes out the same by itself. */
    grun_tensor all, alone;
    grun_error err;
    GRUN_EXPECT_OK(grun_trial_run(&trial, &all, &err), &err);
    size_t row_bytes = (size_t)length * sizeof(float), last = (size_t)(rows - 1) * row_bytes;
    in[0] = (grun_tensor){ GRUN_F32, GRUN_SHAPE(1, length), (char *)in->data + last };
    GRUN_EXPECT_OK(grun_trial_run(&trial, &alone, &err), &err);
    ck_assert_mem_eq(alone.data, (char *)all.data + last, row_bytes);
}
