/* The elementwise functions that the C library lacks. */
#include <math.h>

#include "kernels/math/loop_vector.h"
#include "kernels/simd/vector_log.h"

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

/* The ratio to y is fitted in w = -log(1 - y^2), and in the tails in the root of that. */
GRUN_INLINE grun_vf32 inverse_erf(grun_vf32 y)
{
    grun_vf32 w = -grun_vlog_normal((1 - y) * (1 + y));
    grun_vf32 middle = GRUN_VPOLYNOMIAL(w - 2, 6.9001743e-08F, 2.16154291e-07F, -4.88945579e-06F,
                                        7.86827695e-06F, 0.000215989669F, -0.00169245712F,
                                        -0.00196819124F, 0.249768153F, 1.37721527F);
    grun_vf32 tail =
        GRUN_VPOLYNOMIAL(grun_vsqrt(grun_vabs(w)) - 3, 0.000124645929F, -0.000321543921F,
                         -6.23034794e-05F, 0.00149682653F, -0.00359849399F, 0.00568390545F,
                         -0.00763636502F, 0.00944544468F, 1.00167489F, 2.83297682F);
    grun_vf32 beyond = grun_vselect(grun_vabs(y) == 1, grun_vsplat(INFINITY), grun_vsplat(NAN));
    return y * grun_vselect(grun_vabs(y) < 1, grun_vselect(w < 4, middle, tail), beyond);
}

GRUN_UNARY(digamma_f32, float, digamma(a))
GRUN_UNARY(digamma_f64, double, digamma(a))
GRUN_ELEMENTWISE(digamma, "Digamma", 1, GRUN_OP_WIDENS, GRUN_ON(F32, digamma_f32),
                 GRUN_ON(F64, digamma_f64));

GRUN_VECTOR_UNARY(erfinv_f32, inverse_erf(a))
GRUN_UNARY(erfinv_f64, double, erfinv(a))
GRUN_ELEMENTWISE(erfinv, "Erfinv", 1, GRUN_OP_WIDENS, GRUN_ON_FLOATS(erfinv));
