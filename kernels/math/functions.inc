/* The functions of one float. A row is the whole of an op, grun_op_<id>: elementwise.h declares it,
 * and functions.c compiles it for each instruction set.
 *
 *   GRUN_FUNCTION(id, name, float32 result for the vector `a`, float64 result for the double `a`)
 *
 * GRUN_SLEEF_FUNCTION takes its float64 loop from SLEEF, at the accuracy in the last column. */
GRUN_SLEEF_FUNCTION(floor, "Floor", grun_vfloor(a), )
GRUN_SLEEF_FUNCTION(ceil, "Ceil", grun_vceil(a), )
GRUN_FUNCTION(round, "Round", grun_vround(a), rint(a)) /* ties to even */

GRUN_FUNCTION(sqrt, "Sqrt", grun_vsqrt(a), sqrt(a))
GRUN_FUNCTION(rsqrt, "Rsqrt", 1 / grun_vsqrt(a), 1 / sqrt(a))
GRUN_SLEEF_FUNCTION(exp, "Exp", grun_vexp(a), u10)
GRUN_FUNCTION(expm1, "Expm1", grun_vexpm1(a), expm1(a))
GRUN_SLEEF_FUNCTION(log, "Log", GRUN_SLEEF(log, u10, a), u10)
GRUN_FUNCTION(log1p, "Log1p", grun_vlog1p(a), log1p(a))
GRUN_FUNCTION(sigmoid, "Sigmoid", grun_vsigmoid(a), 1 / (1 + exp(-a)))
GRUN_FUNCTION(erf, "Erf", grun_verf(a), erf(a))
GRUN_FUNCTION(erfc, "Erfc", grun_verfc(a), erfc(a))

GRUN_SLEEF_FUNCTION(sin, "Sin", GRUN_SLEEF(sin, u10, a), u10)
GRUN_SLEEF_FUNCTION(cos, "Cos", GRUN_SLEEF(cos, u10, a), u10)
GRUN_FUNCTION(tan, "Tan", GRUN_SLEEF(tan, u10, a), tan(a))
GRUN_FUNCTION(asin, "Asin", GRUN_SLEEF(asin, u10, a), asin(a))
GRUN_FUNCTION(acos, "Acos", GRUN_SLEEF(acos, u10, a), acos(a))
GRUN_FUNCTION(atan, "Atan", GRUN_SLEEF(atan, u10, a), atan(a))

GRUN_FUNCTION(sinh, "Sinh", GRUN_SLEEF_UP_TO(sinh, u10, a, 88.5F), sinh(a))
GRUN_FUNCTION(cosh, "Cosh", GRUN_SLEEF_UP_TO(cosh, u10, a, 88.5F), cosh(a))
GRUN_SLEEF_FUNCTION(tanh, "Tanh", grun_vtanh(a), u10)
GRUN_FUNCTION(asinh, "Asinh", GRUN_SLEEF_UP_TO(asinh, u10, a, 1e19F), asinh(a))
GRUN_FUNCTION(acosh, "Acosh", GRUN_SLEEF_UP_TO(acosh, u10, a, 1e19F), acosh(a))
GRUN_FUNCTION(atanh, "Atanh", GRUN_SLEEF(atanh, u10, a), atanh(a))
