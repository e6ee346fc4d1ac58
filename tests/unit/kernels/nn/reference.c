/* Epilogues and sliding windows, element by element, in double precision. */
#include "tests/unit/kernels/nn/reference.h"

#include <float.h>
#include <math.h>

grun_tensor random_operand(grun_dtype dtype, grun_shape shape)
{
    return grun_dtype_is_float(dtype) ? grun_random_tensor(dtype, shape)
                                      : grun_random_tensor_in(dtype, shape, -9, 9);
}

void add_non_finite(grun_tensor *tensor)
{
    const double values[] = { NAN, INFINITY, -INFINITY };
    size_t count = grun_tensor_count(tensor);
    for (int i = 0; i < 2 && count; i++)
        grun_element_set(tensor->dtype, tensor->data, grun_random() % count,
                         GRUN_RANDOM_ITEM(values));
}

double element(const grun_tensor *tensor, int64_t i)
{
    return tensor->dtype == GRUN_F32 ? ((const float *)tensor->data)[i]
                                     : grun_element_get(tensor->dtype, tensor->data, (size_t)i);
}

int64_t broadcast_source(const grun_shape *shape, const grun_shape *to, int64_t i)
{
    int64_t source = 0, stride = 1;
    for (int back = 1; back <= shape->rank; back++) {
        source += i % to->dims[to->rank - back] % shape->dims[shape->rank - back] * stride;
        stride *= shape->dims[shape->rank - back];
        i /= to->dims[to->rank - back];
    }
    return source;
}

static double activate(const grun_epilogue *epilogue, double y)
{
    switch (epilogue->activation) {
    case GRUN_ACTIVATION_CLAMP:
        return isnan(y) ? y : fmin(fmax(y, epilogue->low), epilogue->high);
    case GRUN_ACTIVATION_LEAKY:
        return y > 0 ? y : y * epilogue->low;
    case GRUN_ACTIVATION_SIGMOID:
        return 1 / (1 + exp(-y));
    case GRUN_ACTIVATION_SWISH:
        return y * (1 / (1 + exp(-y)));
    case GRUN_ACTIVATION_HARD_SWISH:
        return y * (fmin(fmax(y + 3, 0), 6) / 6);
    case GRUN_ACTIVATION_GELU:
        return y == -INFINITY ? 0 : y * erfc(-y / sqrt(2)) / 2;
    case GRUN_ACTIVATION_GELU_TANH:
        return y * (1 + tanh(sqrt(2 / M_PI) * (y + 0.044715 * pow(y, 3)))) / 2;
    default:
        return y;
    }
}

/* Usually the product's own; otherwise one that is smaller, larger, or both. */
static grun_shape random_residual_shape(grun_shape shape)
{
    if (grun_random_int(0, 2))
        return shape;
    grun_shape other = { .rank = (int)grun_random_int(0, shape.rank + 1) };
    for (int back = 1; back <= other.rank; back++) {
        int64_t dim = back <= shape.rank ? shape.dims[shape.rank - back] : 1;
        other.dims[other.rank - back] = grun_random_bool() ? 1 : dim == 1 ? 2 : dim;
    }
    return other;
}

void check_product(grun_trial trial, grun_epilogue *epilogue, const grun_tensor *sums,
                   int64_t terms)
{
    grun_dtype dtype = trial.in[0].dtype;
    grun_tensor in[5] = { trial.in[0], trial.in[1] }, *next = in + 2;
    *epilogue = (grun_epilogue){ 0 };
    if (dtype == GRUN_F32)
        *epilogue = (grun_epilogue){ grun_random_bool(),
                                     grun_random_bool(),
                                     grun_random_bool(),
                                     (grun_activation)grun_random_int(0, GRUN_ACTIVATIONS - 1),
                                     -1.5F,
                                     grun_random_bool() ? 6 : INFINITY };
    if (epilogue->activation == GRUN_ACTIVATION_LEAKY)
        epilogue->low = -0.75F; /* a steeper slope would magnify the errors of the sums */
    int64_t columns = sums->shape.dims[sums->shape.rank - 1];
    const grun_tensor *scale = NULL, *bias = NULL, *residual = NULL;
    grun_shape shape = sums->shape;
    if (epilogue->has_scale) {
        *next = grun_random_tensor(dtype, GRUN_SHAPE(columns));
        scale = next++;
    }
    if (epilogue->has_bias) {
        *next = grun_random_tensor(dtype, GRUN_SHAPE(columns));
        bias = next++;
    }
    if (epilogue->has_residual) {
        *next = grun_random_tensor(dtype, random_residual_shape(shape));
        residual = next++;
        grun_error err;
        GRUN_EXPECT_OK(grun_shape_broadcast(&shape, &residual->shape, &shape, &err), &err);
    }

    grun_tensor want = grun_test_tensor(dtype, shape);
    for (int64_t i = 0; i < grun_shape_count(&shape); i++) {
        int64_t source = broadcast_source(&sums->shape, &shape, i);
        double y = element(sums, source);
        if (scale)
            y *= element(scale, source % columns);
        if (bias)
            y += element(bias, source % columns);
        if (residual)
            y += element(residual, broadcast_source(&residual->shape, &shape, i));
        grun_element_set(dtype, want.data, (size_t)i, activate(epilogue, y));
    }

    /* Rounding errors add up as a random walk, whose steps grow with the partial sums. */
    double epsilon = dtype == GRUN_F32 ? FLT_EPSILON : DBL_EPSILON;
    grun_tolerance tolerance = { .ulps = 4, .absolute = epsilon * (double)(terms + 8) };
    trial.in = in;
    trial.inputs = (int)(next - in);
    for (int constant = 0; constant < 2; constant++) {
        trial.constants = constant ? GRUN_INPUT(1) : 0;
        grun_check_trial(&trial, &want, tolerance);
    }
}

grun_window random_window(int rank, const int64_t *size, const int64_t *dims)
{
    grun_window window = { rank, grun_random_bool() ? GRUN_PADDING_SAME : GRUN_PADDING_EXPLICIT };
    for (int i = 0; i < rank; i++) {
        window.strides[i] = grun_random_bool() ? 1 : grun_random_int(2, grun_random_int(2, 4));
        window.dilations[i] = grun_random_int(0, 3) ? 1 : grun_random_int(2, 3);
        if (window.padding == GRUN_PADDING_SAME)
            continue;
        int64_t padding = grun_random_bool() ? 0 : grun_random_int(0, 5);
        window.before[i] = grun_random_int(0, padding);
        int64_t missing = (size[i] - 1) * window.dilations[i] + 1 - dims[i];
        window.after[i] = GRUN_MAX(padding, missing) - window.before[i];
    }
    return window;
}

grun_shape window_result(const grun_window *window, const int64_t *size, const grun_shape *image)
{
    grun_shape result = *image;
    for (int i = 0; i < window->rank; i++) {
        int64_t last_start = image->dims[i + 1] - 1, count = 0;
        if (window->padding == GRUN_PADDING_EXPLICIT)
            last_start +=
                window->before[i] + window->after[i] - (size[i] - 1) * window->dilations[i];
        for (int64_t start = 0; start <= last_start; start += window->strides[i])
            count++;
        result.dims[i + 1] = count;
    }
    return result;
}

int64_t window_source(const grun_window *window, const int64_t *size, const grun_shape *image,
                      const grun_shape *result, int64_t pixel, int64_t tap)
{
    int64_t source = 0, stride = 1;
    for (int i = window->rank - 1; i >= 0; i--) {
        int64_t inputs = image->dims[i + 1], outputs = result->dims[i + 1];
        int64_t before = window->before[i];
        if (window->padding == GRUN_PADDING_SAME) {
            int64_t last =
                (outputs - 1) * window->strides[i] + (size[i] - 1) * window->dilations[i];
            before = last < inputs ? 0 : (last + 1 - inputs) / 2;
        }
        int64_t at =
            pixel % outputs * window->strides[i] + tap % size[i] * window->dilations[i] - before;
        if (at < 0 || at >= inputs)
            return -1;
        source += at * stride;
        stride *= inputs;
        pixel /= outputs;
        tap /= size[i];
    }
    return source + pixel * stride;
}
