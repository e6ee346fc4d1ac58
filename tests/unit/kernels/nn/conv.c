/* Convolution and its gradients against their definitions. */
#include <float.h>
#include <math.h>

#include "tests/unit/kernels/nn/reference.h"

#define VAST ((int64_t)1 << 47)
#define LINE(stride, dilation, before, after) \
    (&(const grun_conv_attrs){                \
        .window = { 1, GRUN_PADDING_EXPLICIT, { stride }, { dilation }, { before }, { after } } })
#define VALID LINE(1, 1, 0, 0)
#define SAME(...) \
    (&(const grun_conv_attrs){ .window = { 1, GRUN_PADDING_SAME, { 1 }, { 1 } }, __VA_ARGS__ })

static const grun_case conv_cases[] = {
    { "valid", VALID, "f32[1,3,1] 1 2 3; f32[2,1,1] 10 1", "f32[1,2,1] 12 23" },
    { "odd padding goes after", SAME(), "f32[1,2,1] 1 2; f32[2,1,1] 10 1", "f32[1,2,1] 12 20" },
    { "padding takes part", SAME(), "f32[1,2,1] 1 2; f32[2,1,1] 1 inf", "f32[1,2,1] inf nan" },
    { "multiplier", SAME(.depthwise = true), "f32[1,1,2] 1 10; f32[1,2,2] 1 2 3 4",
      "f32[1,1,4] 1 2 30 40" },
    { "huge stride and padding", LINE(VAST, 1, VAST, VAST), "f32[1,1,1] 2; f32[1,1,1] 3",
      "f32[1,3,1] 0 6 0" },
    { "huge dilation", LINE(1, VAST, VAST, 0), "f32[1,1,2] 2 3; f32[2,1,2] 1 1 4 5",
      "f32[1,1,2] 8 15" },
    { "only padding", LINE(1, 1, 1, 1), "f32[1,0,1]; f32[1,1,1] 3", "f32[1,2,1] 0 0" },
    { "no channels", VALID, "f32[1,1,0]; f32[1,0,2]", "f32[1,1,2] 0 0" },
    { "no images", VALID, "f32[0,3,1]; f32[2,1,4]", "f32[0,2,4]" },
    { "just too wide", VALID, "f32[1,2,1]; f32[3,1,1]", "f32[1,0,1]" },
    { "too wide", VALID, "f32[1,2,1]; f32[4,1,1]", GRUN_INVALID("does not fit") },
    { "no taps", VALID, "f32[1,2,1]; f32[0,1,1]", GRUN_INVALID("window size") },
    { "channels", VALID, "f32[1,2,3]; f32[1,2,1]", GRUN_INVALID("not a multiple") },
    { "groups", VALID, "f32[1,2,4]; f32[1,2,3]", GRUN_INVALID("into 2 groups") },
    { "depthwise channels", SAME(.depthwise = true), "f32[1,2,4]; f32[1,2,1]",
      GRUN_INVALID("has 4 channels") },
    { "image rank", VALID, "f32[2,1]; f32[1,1,1]", GRUN_INVALID("image must have rank 3") },
    { "filter rank", VALID, "f32[1,2,1]; f32[1,1]", GRUN_INVALID("filter must have rank 3") },
    { "window rank", &(const grun_conv_attrs){ .window.rank = 4 }, "f32[1,2,1]; f32[1,1,1]",
      GRUN_INVALID("1 to 3 spatial") },
    { "stride", LINE(0, 1, 0, 0), "f32[1,2,1]; f32[1,1,1]", GRUN_INVALID("stride") },
    { "dilation", LINE(1, INT64_MAX, 0, 0), "f32[1,2,1]; f32[1,1,1]", GRUN_INVALID("dilation") },
    { "padding", LINE(1, 1, -1, 0), "f32[1,2,1]; f32[1,1,1]", GRUN_INVALID("padding") },
    { "extent", LINE(1, VAST, 0, 0), "f32[1,2,1]; f32[4,1,1]", GRUN_INVALID("overflows") },
};
GRUN_TEST_OP(conv, conv_cases)

static const grun_case transpose_cases[] = {
    { "gaps", LINE(3, 1, 0, 0), "f32[1,2,1] 1 2; f32[2,1,1] 10 inf; i32[3] 1 5 1",
      "f32[1,5,1] 10 inf 0 20 inf" },
    { "huge stride and padding", LINE(VAST, 1, VAST, VAST),
      "f32[1,3,1] 1 2 3; f32[1,1,1] 5; i32[3] 1 1 1", "f32[1,1,1] 10" },
    { "no gradient", VALID, "f32[1,0,1]; f32[2,1,1]; i32[3] 1 1 1", "f32[1,1,1] 0" },
    { "mismatch", VALID, "f32[1,2,1]; f32[2,1,1]; i32[3] 1 5 1", GRUN_INVALID("not [1,2,1]") },
    { "short shape", VALID, "f32[1,2,1]; f32[2,1,1]; i32[2] 1 5", GRUN_INVALID("3 dimensions") },
    { "negative shape", VALID, "f32[1,2,1]; f32[2,1,1]; i32[3] -1 3 1", GRUN_INVALID("negative") },
};
GRUN_TEST_OP(conv_transpose, transpose_cases)

typedef struct layer {
    grun_dtype dtype;
    int64_t batch, dims[GRUN_MAX_SPATIAL], size[GRUN_MAX_SPATIAL];
    int64_t groups, inputs, outputs; /* the last two in each group */
    grun_window window;
    bool non_finite;
    bool squares_of_4; /* Winograd's, which round more than a plain sum */
} layer;

typedef struct problem {
    grun_conv_attrs attrs;
    grun_shape image, filter, result;
    int64_t taps;
} problem;

static problem problem_of(const layer *l)
{
    int rank = l->window.rank;
    problem p = { .attrs = { .window = l->window,
                             .depthwise = l->inputs == 1 && grun_random_bool() },
                  .image = { rank + 2, { l->batch } },
                  .filter = { rank + 2 },
                  .taps = 1 };
    for (int i = 0; i < rank; i++) {
        p.image.dims[i + 1] = l->dims[i];
        p.taps *= p.filter.dims[i] = l->size[i];
    }
    p.image.dims[rank + 1] = l->groups * l->inputs;
    p.filter.dims[rank] = p.attrs.depthwise ? l->groups : l->inputs;
    p.filter.dims[rank + 1] = (p.attrs.depthwise ? 1 : l->groups) * l->outputs;
    p.result = window_result(&l->window, l->size, &p.image);
    p.result.dims[rank + 1] = l->groups * l->outputs;
    return p;
}

typedef enum operand {
    IMAGE,
    FILTER,
    RESULT
} operand;

/* Adds up every term of the convolution, or of the gradient of one of its operands. `given` holds
 * the inputs of that op. */
static grun_tensor sum_terms(const layer *l, const problem *p, const grun_tensor *given,
                             operand wanted)
{
    const grun_shape shapes[] = { p->image, p->filter, p->result };
    grun_tensor sums = grun_test_tensor(GRUN_F64, shapes[wanted]);
    double *sum = sums.data;
    int64_t outputs = l->groups * l->outputs;
    for (int64_t pixel = 0; pixel < grun_shape_count(&p->result) / outputs; pixel++) {
        for (int64_t tap = 0; tap < p->taps; tap++) {
            int64_t source = window_source(&l->window, l->size, &p->image, &p->result, pixel, tap);
            for (int64_t o = 0; o < outputs; o++) {
                int64_t first = (source * l->groups + o / l->outputs) * l->inputs;
                for (int64_t i = 0; i < l->inputs; i++) {
                    int64_t x = first + i, w = (tap * l->inputs + i) * outputs + o;
                    int64_t y = pixel * outputs + o;
                    if (wanted == RESULT)
                        sum[y] += element(&given[1], w) * (source < 0 ? 0 : element(given, x));
                    else if (source >= 0 && wanted == IMAGE)
                        sum[x] += element(&given[1], w) * element(given, y);
                    else if (source >= 0)
                        sum[w] += element(given, x) * element(&given[1], y);
                }
            }
        }
    }
    return sums;
}

/* A plain sum over a 3x3 filter has 9 terms for each input. At the corner of a square of 4, the
 * transforms magnify the rounding of a sum over the inputs by the sum over the six points of
 * (A * |G| * |B|)^2, which is 24.5. For a square of 2 it is 5. */
#define CORNER_GAIN (24.5 / 9)

static void check_conv(layer l)
{
    problem p = problem_of(&l);
    grun_tensor in[] = { random_operand(l.dtype, p.image), random_operand(l.dtype, p.filter) };
    if (l.non_finite)
        add_non_finite(&in[grun_random_int(0, 2) == 0]);
    grun_tensor sums = sum_terms(&l, &p, in, RESULT);
    double terms = (double)(p.taps * l.inputs) * (l.squares_of_4 ? CORNER_GAIN : 1);
    check_product((grun_trial){ &grun_op_conv, &p.attrs, in }, &p.attrs.epilogue, &sums,
                  (int64_t)terms);
}

static void check_gradient(const grun_trial *trial, const grun_tensor *sums, int64_t terms)
{
    grun_dtype dtype = trial->in[0].dtype;
    grun_tensor want = grun_test_tensor(dtype, sums->shape);
    for (size_t i = 0; i < grun_tensor_count(&want); i++)
        grun_element_set(dtype, want.data, i, element(sums, (int64_t)i));
    double epsilon = dtype == GRUN_F32 ? FLT_EPSILON : DBL_EPSILON;
    grun_check_trial(trial, &want, (grun_tolerance){ .absolute = epsilon * (double)(terms + 8) });
}

static void check_transpose(layer l)
{
    problem p = problem_of(&l);
    grun_tensor in[] = { random_operand(l.dtype, p.result), random_operand(l.dtype, p.filter),
                         grun_test_ints(p.image.dims, p.image.rank) };
    if (l.non_finite)
        add_non_finite(&in[grun_random_bool()]);
    grun_tensor sums = sum_terms(&l, &p, in, IMAGE);
    grun_trial trial = { &grun_op_conv_transpose, &p.attrs, in, 3,
                         .constants = grun_random_bool() ? GRUN_INPUT(1) : 0 };
    check_gradient(&trial, &sums, p.taps * l.outputs);
}

static void check_filter_gradient(layer l)
{
    problem p = problem_of(&l);
    grun_tensor in[] = { random_operand(l.dtype, p.image), random_operand(l.dtype, p.result),
                         grun_test_ints(p.filter.dims, p.filter.rank) };
    if (l.non_finite)
        add_non_finite(&in[0]);
    grun_tensor sums = sum_terms(&l, &p, in, FILTER);
    check_gradient(&(grun_trial){ &grun_op_conv_filter_gradient, &p.attrs, in, 3 }, &sums,
                   grun_shape_span(&p.result, 0, p.result.rank - 1));
}

static layer random_layer(grun_dtype dtype, bool depthwise)
{
    int rank = (int)grun_random_int(1, GRUN_MAX_SPATIAL);
    layer l = { dtype, grun_random_int(1, 2), .groups = 1,
                .non_finite = grun_dtype_is_float(dtype) && !grun_random_int(0, 4) };
    for (int i = 0; i < rank; i++) {
        bool last = i == rank - 1;
        l.dims[i] = grun_random_int(1, last ? 20 : 8 - 2 * (rank - 1));
        l.size[i] = grun_random_int(1, last ? 7 : 3);
    }
    l.window = random_window(rank, l.size, l.dims);
    if (depthwise || !grun_random_int(0, 3))
        l.groups = grun_random_int(2, depthwise ? 40 : 3);
    l.inputs = depthwise ? 1 : grun_random_int(1, grun_random_bool() ? 4 : 20);
    l.outputs = depthwise && grun_random_int(0, 3) ? 1 : grun_random_int(1, depthwise ? 3 : 20);
    if (!depthwise && l.groups > 1 && grun_random_bool())
        l.inputs = l.outputs = (int64_t)1 << grun_random_int(1, 4);
    return l;
}

static const grun_dtype dtypes[] = { GRUN_F32, GRUN_F32, GRUN_F32, GRUN_F64, GRUN_I32 };

GRUN_TEST_ROWS(random_layers, dtypes)
{
    for (int round = 0; round < 100; round++)
        check_conv(random_layer(dtypes[_i], round % 2));
}

GRUN_TEST_ROWS(random_transposes, dtypes)
{
    for (int round = 0; round < 60; round++)
        check_transpose(random_layer(dtypes[_i], round % 4 == 0));
}

static const grun_dtype floats[] = { GRUN_F32, GRUN_F32, GRUN_F64 };

GRUN_TEST_ROWS(random_filter_gradients, floats)
{
    for (int round = 0; round < 60; round++)
        check_filter_gradient(random_layer(floats[_i], round % 4 == 0));
}

#define WINDOW(rank, padding, ...)                \
    {                                             \
        rank, GRUN_PADDING_##padding, __VA_ARGS__ \
    }
#define SQUARE(stride) WINDOW(2, SAME, { stride, stride }, { 1, 1 })
#define DILATED WINDOW(2, SAME, { 1, 1 }, { 2, 2 })
#define CUBE(stride, dilation) WINDOW(3, SAME, { stride, 1, 1 }, { dilation, 1, 1 })
#define PADDED(top, left, bottom, right) \
    WINDOW(2, EXPLICIT, { 1, 1 }, { 1, 1 }, { top, left }, { bottom, right })
#define ATROUS(n) WINDOW(2, SAME, { 1, 1 }, { n, n })
#define PADDED_CUBE WINDOW(3, EXPLICIT, { 2, 1, 1 }, { 1, 1, 1 }, { 1, 1, 1 }, { 1, 1, 1 })

/* Each is large enough to reach a path that small ones do not. */
static const layer large_layers[] = {
    /* Stems, and many runs, long runs and many rows on the GEMM core. */
    { GRUN_F32, 1, { 40, 37 }, { 7, 7 }, 1, 3, 64, SQUARE(2) },
    { GRUN_F32, 1, { 12, 12 }, { 11, 11 }, 1, 17, 20, SQUARE(1) },
    { GRUN_F32, 1, { 70, 50 }, { 70, 40 }, 1, 3, 2, PADDED(1, 1, 0, 2) },
    { GRUN_F32, 1, { 5, 5 }, { 3, 3 }, 1, 530, 70, SQUARE(2) },
    { GRUN_F32, 2, { 14, 14 }, { 1, 1 }, 2, 40, 72, SQUARE(1) },
    { GRUN_F32, 1, { 2, 600 }, { 1, 5 }, 1, 5, 9, SQUARE(2) },
    /* Taps that are padding for whole tiles. */
    { GRUN_F32, 2, { 9, 14 }, { 3, 3 }, 1, 70, 40, ATROUS(8) },
    { GRUN_F32, 1, { 4, 8 }, { 3, 3 }, 1, 520, 33, ATROUS(6) },
    /* Small filters: each fold, several panels and segments, and lines that are read in place. */
    { GRUN_F32, 2, { 5, 131 }, { 3, 3 }, 1, 3, 32, SQUARE(2) },
    { GRUN_F32, 2, { 23, 19 }, { 1, 1 }, 1, 24, 150, SQUARE(1) },
    { GRUN_F32, 1, { 13, 11 }, { 1, 1 }, 1, 142, 40, SQUARE(1) },
    { GRUN_F32, 1, { 9, 15 }, { 1, 1 }, 1, 200, 20, SQUARE(2) },
    { GRUN_F32, 1, { 4, 300 }, { 3, 3 }, 1, 32, 3, SQUARE(1) },
    { GRUN_F32, 2, { 6, 13 }, { 3, 3 }, 1, 48, 1, SQUARE(1) },
    { GRUN_F32, 1, { 5, 15 }, { 5, 5 }, 1, 64, 5, SQUARE(2) },
    { GRUN_F32, 1, { 3, 90 }, { 2, 7 }, 1, 12, 9, PADDED(0, 30, 1, 17) },
    /* Depthwise, dilated, or with lines that are taken in parts. */
    { GRUN_F32, 1, { 4, 40 }, { 2, 9 }, 20, 1, 1, SQUARE(1) },
    { GRUN_F32, 1, { 2, 70 }, { 1, 15 }, 24, 1, 1, SQUARE(2) },
    { GRUN_F32, 1, { 6, 35 }, { 5, 5 }, 19, 1, 1, DILATED },
    { GRUN_F32, 2, { 3, 48 }, { 3, 9 }, 16, 1, 1, DILATED },
    { GRUN_F32, 1, { 2, 50 }, { 1, 21 }, 17, 1, 1, SQUARE(1) },
    /* Depthwise, with several blocks of channels. */
    { GRUN_F32, 1, { 7, 7 }, { 5, 5 }, 300, 1, 1, SQUARE(1) },
    { GRUN_F32, 1, { 24, 24 }, { 3, 3 }, 530, 1, 1, SQUARE(1) },
    { GRUN_F32, 2, { 28, 32 }, { 3, 3 }, 48, 1, 2, SQUARE(2) },
    { GRUN_F32, 1, { 29, 31 }, { 5, 5 }, 40, 1, 1, SQUARE(2) },
    /* Groups that fit in a vector. */
    { GRUN_F32, 1, { 6, 40 }, { 3, 3 }, 9, 4, 4, SQUARE(1) },
    { GRUN_F32, 2, { 9, 27 }, { 3, 3 }, 5, 8, 8, SQUARE(2) },
    { GRUN_F32, 1, { 5, 7 }, { 3, 3 }, 10, 16, 16, SQUARE(1) },
    { GRUN_F32, 1, { 5, 33 }, { 2, 5 }, 11, 2, 2, SQUARE(1) },
    /* Winograd's squares of 2 and of 4, in shared chunks and in a thread's own. */
    { GRUN_F32, 1, { 9, 11 }, { 3, 3 }, 1, 35, 70, SQUARE(1) },
    { GRUN_F32, 1, { 25, 30 }, { 3, 3 }, 1, 25, 18, SQUARE(1) },
    { GRUN_F32, 1, { 25, 30 }, { 3, 3 }, 1, 64, 17, SQUARE(1), .squares_of_4 = true },
    { GRUN_F32, 2, { 9, 8 }, { 3, 3 }, 3, 35, 19, SQUARE(1) },
    { GRUN_F32, 1, { 24, 22 }, { 3, 3 }, 2, 72, 24, SQUARE(1), .squares_of_4 = true },
    { GRUN_F32, 1, { 4, 22, 23 }, { 3, 3, 3 }, 1, 25, 16, CUBE(1, 1), .squares_of_4 = true },
    { GRUN_F32, 2, { 5, 8, 7 }, { 2, 3, 3 }, 2, 18, 17, CUBE(2, 1) },
    { GRUN_F32, 1, { 5, 7, 8 }, { 3, 3, 3 }, 1, 20, 16, CUBE(1, 2) },
    { GRUN_F32, 1, { 8, 8 }, { 3, 3 }, 1, 520, 33, SQUARE(1) },
    { GRUN_F32, 5, { 14, 13 }, { 3, 3 }, 1, 32, 32, PADDED(0, 3, 2, 0) },
    { GRUN_F32, 1, { 27, 26 }, { 3, 3 }, 1, 64, 40, SQUARE(1), .squares_of_4 = true },
    { GRUN_F32, 2, { 41, 38 }, { 3, 3 }, 1, 33, 32, PADDED(0, 0, 0, 0), .squares_of_4 = true },
    { GRUN_F32, 1, { 3, 9, 9 }, { 1, 3, 3 }, 1, 32, 32, PADDED_CUBE },
    /* Winograd's for 5x5, for one line of 3 to 5 taps, and with squares that interleave. */
    { GRUN_F32, 2, { 9, 7 }, { 5, 5 }, 1, 35, 33, SQUARE(1) },
    { GRUN_F32, 2, { 1, 67 }, { 1, 3 }, 1, 70, 65, SQUARE(1) },
    { GRUN_F32, 1, { 9, 14 }, { 1, 4 }, 2, 64, 64, WINDOW(2, SAME, { 2, 1 }, { 3, 1 }) },
    { GRUN_F32, 1, { 2, 35 }, { 1, 5 }, 1, 33, 130, PADDED(1, 6, 0, 1) },
    { GRUN_F32, 1, { 3, 2, 20 }, { 2, 1, 3 }, 1, 40, 64, CUBE(1, 1) },
    { GRUN_F32, 1, { 1, 83 }, { 1, 3 }, 1, 64, 64, ATROUS(6) },
    { GRUN_F32, 1, { 1, 41 }, { 1, 5 }, 1, 64, 64, ATROUS(4) },
    { GRUN_F32, 2, { 15, 17 }, { 3, 3 }, 1, 24, 17, DILATED },
    { GRUN_F32, 1, { 22, 29 }, { 3, 3 }, 1, 33, 16, ATROUS(3), .squares_of_4 = true },
    { GRUN_F32, 1, { 14, 15 }, { 5, 5 }, 1, 32, 32, DILATED },
    /* The filter's gradient in several blocks of channels, and in several chunks and shares. */
    { GRUN_F32, 3, { 7, 8 }, { 3, 3 }, 1, 130, 70, SQUARE(1) },
    { GRUN_F32, 3, { 23, 31 }, { 3, 3 }, 1, 9, 3, SQUARE(1) },
};

GRUN_TEST_ROWS(cancelled, large_layers)
{
    problem p = problem_of(&large_layers[_i]);
    grun_tensor in[] = { random_operand(GRUN_F32, p.image), random_operand(GRUN_F32, p.filter) },
                out;
    grun_stop stop = { .cancelled = true };
    grun_trial trial = {
        &grun_op_conv, &p.attrs, in, 2, .constants = GRUN_INPUT(1), .stop = &stop
    };
    grun_error err;
    GRUN_EXPECT_ERROR(grun_trial_run(&trial, &out, &err), &err, GRUN_CANCELLED, NULL);
}

GRUN_TEST_ROWS(large, large_layers)
{
    layer l = large_layers[_i];
    check_conv(l);
    check_transpose(l);
    check_filter_gradient(l);
    l.non_finite = true;
    check_conv(l);
    check_filter_gradient(l);
}

/* The left of the image is zeros and its right is flat, with noise between them. */
GRUN_TEST(a_changing_filter_keeps_zeros_and_ties)
{
    const int64_t side = 26, channels = 32, zeros = 7, flat = 17;
    layer l = { GRUN_F32, 1, { side, side }, { 3, 3 }, 1, channels, channels, PADDED(0, 0, 0, 0) };
    problem p = problem_of(&l);
    grun_tensor in[] = { random_operand(GRUN_F32, p.image), random_operand(GRUN_F32, p.filter) };
    float *image = in[0].data;
    for (int64_t i = 0; i < side * side * channels; i++) {
        int64_t x = i / channels % side;
        if (x < zeros || x >= flat)
            image[i] = x < zeros ? 0 : image[flat * channels + i % channels];
    }
    GRUN_EACH_ISA (isa) {
        grun_tensor got;
        grun_error err;
        GRUN_EXPECT_OK(grun_trial_run(&(grun_trial){ &grun_op_conv, &p.attrs, in, 2 }, &got, &err),
                       &err);
        for (int64_t i = 0; i < grun_shape_count(&p.result); i++) {
            int64_t x = i / channels % (side - 2);
            double want = x < flat ? 0 : element(&got, flat * channels + i % channels);
            GRUN_EXPECT((x >= zeros - 2 && x < flat) || element(&got, i) == want,
                        "element %d is %g on %s", (int)i, element(&got, i), grun_isa_text(isa));
        }
    }
}

/* A bound on each element has to allow for the tails, but the mean over many is sharp. A plain sum
 * of n such terms is off by n / 20 epsilons, and no part of a square is worse than its corner. */
GRUN_TEST(squares_of_4_round_no_worse_than_predicted)
{
    layer l = { GRUN_F32, 1, { 42, 42 }, { 3, 3 }, 1, 32, 32, PADDED(0, 0, 0, 0) };
    problem p = problem_of(&l);
    grun_tensor in[] = { random_operand(GRUN_F32, p.image), random_operand(GRUN_F32, p.filter) };
    grun_tensor sums = sum_terms(&l, &p, in, RESULT), got;
    grun_trial trial = { &grun_op_conv, &p.attrs, in, 2, .constants = GRUN_INPUT(1) };
    int64_t count = grun_shape_count(&p.result);
    double most = CORNER_GAIN * (double)(p.taps * l.inputs) / 20 * FLT_EPSILON;
    GRUN_EACH_ISA (isa) {
        grun_error err;
        GRUN_EXPECT_OK(grun_trial_run(&trial, &got, &err), &err);
        double squares = 0;
        for (int64_t i = 0; i < count; i++)
            squares += pow(element(&got, i) - element(&sums, i), 2);
        double error = sqrt(squares / (double)count);
        GRUN_EXPECT(error < most, "off by %g on %s, and not %g", error, grun_isa_text(isa), most);
    }
}
