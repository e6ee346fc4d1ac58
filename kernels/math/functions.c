/* The elementwise functions of floats: the rows of functions.inc, and a few of other forms. */
#include "kernels/math/loop_vector.h"
#include "kernels/simd/vector_activations.h"
#include "kernels/simd/vector_log.h"
#include "kernels/simd/vector_sleef.h"

#define FUNCTION(id, title, f32)     \
    GRUN_VECTOR_UNARY(id##_f32, f32) \
    GRUN_ELEMENTWISE(id, title, 1, GRUN_OP_WIDENS, GRUN_ON_FLOATS(id));

#define GRUN_FUNCTION(id, title, f32, f64) \
    GRUN_UNARY(id##_f64, double, f64) FUNCTION(id, title, f32)

#define GRUN_SLEEF_FUNCTION(id, title, f32, accuracy)                                   \
    static GRUN_LOOP(id##_f64)                                                          \
    {                                                                                   \
        GRUN_EACH_VECTOR(i, lanes, 2 * n, {                                             \
            grun_vf64 a = (grun_vf64)grun_loop_load(x, i, lanes, false);                \
            grun_loop_store(out, i, lanes, (grun_vf32)GRUN_SLEEF_F64(id, accuracy, a)); \
        });                                                                             \
        return true;                                                                    \
    }                                                                                   \
    FUNCTION(id, title, f32)

#include "kernels/math/functions.inc"

#define ACTIVATION(id, title)                  \
    GRUN_VECTOR_UNARY(id##_f32, grun_v##id(a)) \
    GRUN_ELEMENTWISE(id, title, 1, 0, .vector = id##_f32)

ACTIVATION(swish, "Swish");
ACTIVATION(hard_swish, "HardSwish");
ACTIVATION(gelu, "Gelu");
ACTIVATION(gelu_tanh, "GeluTanh");

GRUN_VECTOR_BINARY(atan2_f32, GRUN_SLEEF_2(atan2, u10, a, b))
GRUN_BINARY(atan2_f64, double, atan2(a, b))
GRUN_ELEMENTWISE(atan2, "Atan2", 2, GRUN_OP_WIDENS, GRUN_ON_FLOATS(atan2));

/* Plain lgamma() writes the sign to a global, which threads would race for. */
GRUN_UNARY(lgamma_f32, float, lgammaf_r(a, &(int){ 0 }))
GRUN_UNARY(lgamma_f64, double, lgamma_r(a, &(int){ 0 }))
GRUN_ELEMENTWISE(lgamma, "Lgamma", 1, GRUN_OP_WIDENS, GRUN_ON(F32, lgamma_f32),
                 GRUN_ON(F64, lgamma_f64));
