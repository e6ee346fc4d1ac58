/* Products of bytes against their definition. */
#include <math.h>
#include <string.h>

#include "kernels/nn/quantised/quantised.h"
#include "tests/unit/harness/op.h"
#include "tests/unit/harness/random.h"

static const grun_byte_attrs bare = { .result = GRUN_I32 };
static const grun_byte_attrs rounded = { { .has_scale = true }, .result = GRUN_U8, .zero = 3 };

static const grun_case cases[] = {
    { "no pair saturates", &bare,
      "u8[4] 255 255 255 255; i8[4,1] -128 -128 -128 -128; u8[] 0; i8[] 0", "i32[1] -130560" },
    { "no terms", &bare, "u8[1,0]; u8[0,2]; u8[] 3; u8[] 4", "i32[1,2] 0 0" },
    { "ties go to even before the zero is added", &rounded,
      "u8[1] 1; i8[1,4] 1 3 1 -1; u8[] 0; i8[] 0; f32[4] 0.5 0.5 1e30 1e30", "u8[4] 3 5 255 0" },
    { "a sum may pass int32 as it is scaled", &rounded,
      "u8[1] 255; i8[1,4] 127 -128 127 1; u8[] 0; i8[] 0; f32[4] 1e5 1e5 0.25 0.25",
      "u8[4] 255 0 255 67" },
    { "inner", &bare, "u8[1,2]; u8[3,2]; u8[] 0; u8[] 0", GRUN_INVALID("2 and 3 differ") },
    { "zeros", &bare, "u8[1,2]; u8[2,2]; u8[] 0; u8[3]", GRUN_INVALID("3 zero points") },
    { "scales", &rounded, "u8[2]; u8[2,2]; u8[] 0; u8[] 0; f32[1]", GRUN_INVALID("1 scales") },
    { "no scales", &rounded, "u8[2]; u8[2,2]; u8[] 0; u8[] 0", GRUN_INVALID("takes 5") },
    { "wide", &bare, "i16[1,2]; u8[2,2]; i16[] 0; u8[] 0", GRUN_INVALID("not int16") },
};
GRUN_TEST_OP(byte_matmul, cases)

#define FAR ((int64_t)1 << 40)
static const grun_byte_attrs far_apart = {
    .window = { 1, GRUN_PADDING_EXPLICIT, { FAR }, { 1 }, { FAR }, { FAR } }, .result = GRUN_I32
};

static const grun_case conv_cases[] = {
    { "padding that no window reads is not written", &far_apart,
      "u8[1,1,1] 9; i8[1,1,1] 2; u8[] 4; i8[] 0", "i32[1,3,1] 0 10 0" },
    { "no pixels", &far_apart, "i8[1,0,1]; i8[1,1,1] 2; i8[] 4; i8[] 1", "i32[1,2,1] 0 0" },
    { "depthwise, with no pixels", &far_apart, "u8[1,0,2]; i8[1,1,2] 2 3; u8[] 4; i8[] 1",
      "i32[1,2,2] 0 0 0 0" },
    { "depthwise windows far apart", &far_apart, "i8[1,1,2] 9 -9; i8[1,1,2] 2 3; i8[] 4; i8[] 0",
      "i32[1,3,2] 0 0 10 -39 0 0" },
    { "no channels", &far_apart, "u8[1,1,0]; i8[1,0,1]; u8[] 4; i8[] 1", "i32[1,3,1] 0 0 0" },
};
GRUN_TEST_OP(byte_conv, conv_cases)

static grun_tensor random_bytes(grun_dtype dtype, grun_shape shape)
{
    grun_tensor x = grun_random_tensor(dtype, shape);
    for (size_t i = 0; i < grun_tensor_count(&x); i++)
        ((uint8_t *)x.data)[i] = (uint8_t)grun_random();
    return x;
}

/* Whole numbers up to `most`, times a unit. */
static grun_tensor random_steps(grun_dtype dtype, grun_shape shape, int64_t most, double unit)
{
    grun_tensor x = grun_random_tensor(dtype, shape);
    for (size_t i = 0; i < grun_tensor_count(&x); i++)
        grun_element_set(dtype, x.data, i, (double)grun_random_int(-most, most) * unit);
    return x;
}

/* A smaller operand repeats. */
static double at(const grun_tensor *x, int64_t i)
{
    return grun_element_get(x->dtype, x->data, (size_t)i % grun_tensor_count(x));
}

static double clamp(double x, double low, double high)
{
    return fmin(fmax(x, low), high);
}

static double finished(const grun_byte_attrs *attrs, const grun_tensor *in, double y, int64_t i)
{
    const grun_blend *blend = &attrs->blend;
    y += at(&in[4], i);
    if (attrs->result == GRUN_I32)
        return y;
    y = (float)(y * at(&in[5], i) + at(&in[6], i));
    double residual = attrs->epilogue.has_residual ? at(&in[7], i) : 0;
    if (attrs->result == GRUN_F32)
        return clamp(y + residual, attrs->epilogue.low, attrs->epilogue.high);
    y = rint(clamp(y, attrs->epilogue.low, attrs->epilogue.high));
    if (attrs->epilogue.has_residual)
        y = rint(clamp(y * blend->product + residual * blend->residual + blend->bias, blend->low,
                       blend->high));
    double least = attrs->result == GRUN_I8 ? INT8_MIN : 0;
    return clamp(y + attrs->zero, least, least + UINT8_MAX);
}

static void draw_factors(grun_tensor *in, grun_shape a, grun_shape b)
{
    grun_dtype left = grun_random() & 1 ? GRUN_U8 : GRUN_I8;
    grun_dtype right = grun_random() & 1 ? GRUN_U8 : GRUN_I8;
    in[0] = random_bytes(left, a);
    in[1] = random_bytes(right, b);
    in[2] = random_bytes(left, (grun_shape){ 0 });
    in[3] =
        random_bytes(right, grun_random() & 1 ? GRUN_SHAPE(b.dims[b.rank - 1]) : (grun_shape){ 0 });
    if (grun_random() & 1)
        memset(in[3].data, right == GRUN_U8 ? 128 : 0, grun_tensor_count(&in[3]));
}

/* Gives the product a random epilogue, whose factors are powers of two so that it is exact. */
static void check(const grun_op *op, grun_byte_attrs attrs, grun_tensor *in,
                  const grun_tensor *sums)
{
    static const grun_dtype results[] = { GRUN_I32, GRUN_F32, GRUN_U8, GRUN_I8 };
    grun_shape shape = sums->shape, columns = GRUN_SHAPE(shape.dims[shape.rank - 1]);
    attrs.result = results[grun_random_int(0, 3)];
    attrs.has_offsets = true;
    in[4] = random_steps(GRUN_I32, columns, 9999, 1);
    if (attrs.result != GRUN_I32) {
        attrs.epilogue =
            (grun_epilogue){ true, true, grun_random() & 1, GRUN_ACTIVATION_CLAMP, -99, 140 };
        attrs.zero = (int32_t)grun_random_int(0, 127);
        attrs.blend = (grun_blend){ 0.5F, 0.75F, -80, -70, 200 };
        in[5] = random_steps(GRUN_F32, columns, 1, 0x1p-10);
        in[6] = random_steps(GRUN_F32, columns, 99, 0.25);
        grun_shape residual = shape;
        residual.dims[0] = grun_random() & 1 ? shape.dims[0] : 1;
        in[7] = attrs.result == GRUN_F32 ? random_steps(GRUN_F32, residual, 99, 1)
                                         : random_bytes(GRUN_U8, residual);
    }
    grun_tensor want = grun_random_tensor(attrs.result, shape);
    for (int64_t i = 0; i < grun_shape_count(&shape); i++)
        grun_element_set(want.dtype, want.data, (size_t)i, finished(&attrs, in, at(sums, i), i));
    grun_trial trial = { op, &attrs, in,
                         attrs.result == GRUN_I32 ? 5 : 7 + attrs.epilogue.has_residual,
                         .constants = GRUN_INPUT(3) | (grun_random() & GRUN_INPUT(1)) };
    grun_check_trial(&trial, &want, (grun_tolerance){ 0 });
}

GRUN_TEST_LOOP(random_matrices, 48)
{
    int64_t m = grun_random_int(1, _i % 8 ? 30 : 300), k = grun_random_int(1, 140);
    int64_t n = grun_random_int(1, 150);
    grun_tensor in[8], sums = grun_random_tensor(GRUN_F64, GRUN_SHAPE(m, n));
    draw_factors(in, GRUN_SHAPE(m, k), GRUN_SHAPE(k, n));
    for (int64_t i = 0; i < m * n; i++) {
        double sum = 0, a_zero = at(&in[2], 0), b_zero = at(&in[3], i);
        for (int64_t t = 0; t < k; t++)
            sum += (at(&in[0], i / n * k + t) - a_zero) * (at(&in[1], t * n + i % n) - b_zero);
        ((double *)sums.data)[i] = sum;
    }
    check(&grun_op_byte_matmul, (grun_byte_attrs){ 0 }, in, &sums);
}

/* Element `i` of a convolution whose result has that shape. */
static double convolved(const grun_window *window, const grun_tensor *in, const grun_shape *shape,
                        int64_t i)
{
    const int64_t *image = in[0].shape.dims, *filter = in[1].shape.dims;
    int rank = window->rank;
    int64_t inputs = filter[rank], outputs = filter[rank + 1], channels = image[rank + 1];
    int64_t first = i % outputs / (outputs / (channels / inputs)) * inputs;
    double sum = 0, a_zero = at(&in[2], 0), b_zero = at(&in[3], i);
    for (int64_t tap = 0; tap < grun_shape_span(&in[1].shape, 0, rank); tap++) {
        int64_t pixel = i / outputs, rest = tap, place = 0, step = channels;
        bool inside = true;
        for (int d = rank; d--; step *= image[d + 1]) {
            int64_t x = pixel % shape->dims[d + 1] * window->strides[d] - window->before[d] +
                        rest % filter[d] * window->dilations[d];
            inside &= x >= 0 && x < image[d + 1];
            place += x * step;
            pixel /= shape->dims[d + 1];
            rest /= filter[d];
        }
        for (int64_t c = 0; inside && c < inputs; c++)
            sum += (at(&in[0], pixel * step + place + first + c) - a_zero) *
                   (at(&in[1], (tap * inputs + c) * outputs + i % outputs) - b_zero);
    }
    return sum;
}

static void check_convolution(grun_window window, grun_shape image, grun_shape filter,
                              grun_shape shape)
{
    grun_tensor in[8], sums = grun_random_tensor(GRUN_F64, shape);
    draw_factors(in, image, filter);
    for (int64_t i = 0; i < grun_shape_count(&shape); i++)
        ((double *)sums.data)[i] = convolved(&window, in, &shape, i);
    check(&grun_op_byte_conv, (grun_byte_attrs){ .window = window }, in, &sums);
}

GRUN_TEST_LOOP(random_convolutions, 150)
{
    /* The most groups, and the most inputs and outputs of each. */
    static const int64_t kinds[][3] = { { 1, 12, 70 }, { 90, 1, 1 }, { 8, 4, 4 }, { 3, 8, 20 } };
    const int64_t *kind = kinds[_i % 4];
    int64_t groups = grun_random_int(1, kind[0]), inputs = grun_random_int(1, kind[1]);
    int rank = (int)grun_random_int(1, 3);
    grun_window window = { rank };
    grun_shape image = { rank + 2, { grun_random_int(1, 2) } }, filter = image, shape = image;
    for (int d = 0; d < rank; d++) {
        filter.dims[d] = grun_random_int(1, 3);
        window.strides[d] = grun_random_int(1, 3);
        window.dilations[d] = grun_random_int(1, 2);
        window.before[d] = _i % 3 ? grun_random_int(0, 2) : 0;
        window.after[d] = _i % 3 ? grun_random_int(0, 2) : 0;
        int64_t spare = grun_random_int(0, rank == 3 ? 2 : 7);
        image.dims[d + 1] = (filter.dims[d] - 1) * window.dilations[d] + 1 + spare;
        shape.dims[d + 1] = (spare + window.before[d] + window.after[d]) / window.strides[d] + 1;
    }
    image.dims[rank + 1] = groups * inputs;
    filter.dims[rank] = inputs;
    filter.dims[rank + 1] = shape.dims[rank + 1] = groups * grun_random_int(1, kind[2]);
    check_convolution(window, image, filter, shape);
}

/* Lines longer than a strip, filters of more than four lines, and windows that skip. */
GRUN_TEST_LOOP(random_depthwise_strips, 24)
{
    static const int64_t channels[] = { 3, 16, 24, 32, 64, 70 };
    int64_t count = channels[_i % GRUN_COUNT(channels)];
    grun_window window = { 2 };
    grun_shape image = GRUN_SHAPE(1, 0, 0, count), filter = GRUN_SHAPE(0, 0, 1, count),
               shape = image;
    for (int d = 0; d < 2; d++) {
        filter.dims[d] = grun_random_int(1, d ? 5 : 9);
        window.strides[d] = grun_random_int(1, 2);
        window.dilations[d] = d && _i % 5 == 0 ? 50 : 1;
        window.before[d] = window.after[d] = (filter.dims[d] - 1) * window.dilations[d] / 2 + 1;
        image.dims[d + 1] = d ? grun_random_int(30, 90) : grun_random_int(1, 3);
        int64_t reach = (filter.dims[d] - 1) * window.dilations[d] + 1;
        shape.dims[d + 1] =
            (image.dims[d + 1] + 2 * window.before[d] - reach) / window.strides[d] + 1;
    }
    check_convolution(window, image, filter, shape);
}

GRUN_TEST_LOOP(tables, 4)
{
    grun_shape shape = GRUN_SHAPE(grun_random_int(1, _i ? 3000 : 100000));
    grun_tensor in[] = { random_bytes(_i & 1 ? GRUN_U8 : GRUN_I8, shape),
                         random_bytes(GRUN_U8, GRUN_SHAPE(256)) };
    grun_tensor want = grun_random_tensor(GRUN_U8, shape);
    for (int64_t i = 0; i < shape.dims[0]; i++)
        ((uint8_t *)want.data)[i] = (uint8_t)at(&in[1], (int64_t)at(&in[0], i) + 256);
    grun_check_trial(&(grun_trial){ &grun_op_byte_map, NULL, in, 2 }, &want, (grun_tolerance){ 0 });
}

GRUN_TEST_LOOP(max_pools, 12)
{
    static const int64_t channels[] = { 5, 16, 24, 32, 64, 83 };
    const grun_pool_attrs attrs = {
        .window = { 1, GRUN_PADDING_EXPLICIT, { 2 }, { 1 }, { 1 }, { 1 } }, .size = { 3 }
    };
    int64_t count = channels[_i % GRUN_COUNT(channels)], pixels = grun_random_int(1, 20);
    grun_tensor x = random_bytes(GRUN_U8, GRUN_SHAPE(1, 2 * pixels - 1, count));
    grun_tensor want = grun_random_tensor(GRUN_U8, GRUN_SHAPE(1, pixels, count));
    for (int64_t i = 0; i < pixels * count; i++) {
        int64_t pixel = i / count, middle = i + pixel * count;
        double before = pixel ? at(&x, middle - count) : 0;
        double after = pixel + 1 < pixels ? at(&x, middle + count) : 0;
        ((uint8_t *)want.data)[i] = (uint8_t)fmax(at(&x, middle), fmax(before, after));
    }
    grun_check_trial(&(grun_trial){ &grun_op_max_pool, &attrs, &x, 1 }, &want,
                     (grun_tolerance){ 0 });
}
