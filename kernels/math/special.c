#include "kernels/math/special.h"

#include <math.h>

#include "kernels/math/loop.h"

/* The recurrence leads up to where the asymptotic series is exact to the last digit. */
static double digamma(double x)
{
    static const double series[] = { 1.0 / 12,  -691.0 / 32760, 1.0 / 132, -1.0 / 240,
                                     1.0 / 252, -1.0 / 120,     1.0 / 12 };
    double shift = 0;
    if (x <= 0) {
        if (x == floor(x))
            return x == 0 ? -INFINITY : NAN;
        shift = M_PI / tan(M_PI * (x - round(x)));
        x = 1 - x;
    }
    /* The reciprocals are summed as one fraction, to spare divisions. */
    double above = 0, below = 1;
    while (x < 10) {
        above = above * x + below;
        below *= x++;
    }
    double tail = 0, inverse = 1 / x;
    for (size_t i = 0; i < GRUN_COUNT(series); i++)
        tail = (tail + series[i]) * (inverse * inverse);
    return log(x) - 0.5 * inverse - tail - (shift + above / below);
}

/* Winitzki's estimate is good to three digits, and each of Halley's steps triples them. */
static double erfinv(double y)
{
    double size = fabs(y);
    if (!(size < 1))
        return size == 1 ? y * INFINITY : NAN;
    const double a = 0.147;
    double logarithm = log1p(-size * size), middle = 2 / (M_PI * a) + logarithm / 2;
    double x = sqrt(sqrt(middle * middle - logarithm / a) - middle);
    for (int step = 0; step < 3; step++) {
        double excess = size < 0.5 ? erf(x) - size : 1 - size - erfc(x);
        x -= excess / (M_2_SQRTPI * exp(-x * x) + x * excess);
    }
    return copysign(x, y);
}

GRUN_UNARY(digamma_f32, float, digamma(a))
GRUN_UNARY(digamma_f64, double, digamma(a))
GRUN_ELEMENTWISE(digamma, "Digamma", 1, GRUN_OP_WIDENS, GRUN_ON(F32, digamma_f32),
                 GRUN_ON(F64, digamma_f64));

GRUN_UNARY(erfinv_f64, double, erfinv(a))
GRUN_ELEMENTWISE(erfinv, "Erfinv", 1, GRUN_OP_WIDENS, GRUN_ON_FLOATS(erfinv));

GRUN_FOR_INTEGERS(GRUN_UNARY, count_bits, __builtin_popcountll((uint64_t)a << (64 - 8 * sizeof a)))
GRUN_ELEMENTWISE(count_bits, "CountBits", 1, 0, GRUN_ON_INTEGERS(count_bits));
