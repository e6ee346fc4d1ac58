/* The conversions to and from quantised bytes, against their formulas. */
#include <math.h>

#include "kernels/math/elementwise.h"
#include "tests/unit/harness/op.h"
#include "tests/unit/harness/random.h"

static const grun_case to_cases[] = {
    { "ties go to even before the zero is added", NULL, "f32[3] 1 3 -1; f32[] 2; f32[] 3",
      "u8[3] 3 5 3" },
    { "it saturates", NULL, "f32[5] nan inf -inf 1e30 -4; f32[] 1; f32[] 3",
      "u8[5] 0 255 0 255 0" },
    { "one number", NULL, "f32[] 6; f32[2] 2 3; f32[2] 1 7", "u8[2] 4 9" },
    { "bytes", NULL, "u8[1]; f32[] 1; f32[] 0", GRUN_INVALID("uint8") },
};
GRUN_TEST_OP(to_bytes, to_cases)

static const grun_case from_cases[] = {
    { "one code", NULL, "u8[] 200; f32[2] 2 3; f32[2] 1 201", "f32[2] 398 -3" },
    { "a zero of bytes", NULL, "u8[1]; f32[] 1; u8[] 0", GRUN_INVALID("uint8") },
};
GRUN_TEST_OP(from_bytes, from_cases)

GRUN_TEST_LOOP(there_and_back, 16)
{
    grun_shape shape = GRUN_SHAPE(grun_random_int(1, 300));
    grun_tensor in[] = { grun_random_tensor(GRUN_F32, shape),
                         grun_random_tensor(GRUN_F32, _i & 1 ? shape : GRUN_SHAPE(1)),
                         grun_random_tensor(GRUN_F32, _i & 2 ? shape : GRUN_SHAPE(1)) };
    grun_tensor codes = grun_random_tensor(GRUN_U8, shape),
                back = grun_random_tensor(GRUN_F32, shape);
    float *x = in[0].data, *scales = in[1].data, *zeros = in[2].data;
    for (size_t i = 0; i < grun_tensor_count(&codes); i++) {
        x[i] = (float)grun_random_int(-999, 999) / 4;
        if (!i || _i & 1)
            scales[i] = (float)grun_random_int(1, 30) / 10;
        if (!i || _i & 2)
            zeros[i] = (float)grun_random_int(0, UINT8_MAX);
        float scale = scales[_i & 1 ? i : 0], zero = zeros[_i & 2 ? i : 0];
        double code = fmin(fmax(rintf(x[i] / scale) + zero, 0), UINT8_MAX);
        grun_element_set(GRUN_U8, codes.data, i, code);
        grun_element_set(GRUN_F32, back.data, i, (code - zero) * scale);
    }
    grun_check_trial(&(grun_trial){ &grun_op_to_bytes, NULL, in, 3 }, &codes,
                     (grun_tolerance){ 0 });
    in[0] = codes;
    grun_check_trial(&(grun_trial){ &grun_op_from_bytes, NULL, in, 3 }, &back,
                     (grun_tolerance){ 0 });
}
