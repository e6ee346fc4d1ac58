/* The C library's functions on vectors: SLEEF's, or in the portable build one lane at a time. */
#pragma once

#include <math.h>
#include <sleef.h>

#include "kernels/simd/vector.h"

/* A double travels in two lanes. */
typedef double grun_vf64 __attribute__((vector_size(sizeof(grun_vf32))));

/* The vector of `call`, an expression in `lane`. */
#define GRUN_EACH_LANE(call)                          \
    ({                                                \
        grun_vf32 each_ = { 0 };                      \
        for (int lane = 0; lane < GRUN_LANES; lane++) \
            each_[lane] = (call);                     \
        each_;                                        \
    })

#if defined(GRUN_BUILD_AVX512)
#define GRUN_SLEEF_(id, accuracy) Sleef_##id##f16_##accuracy##avx512f
#define GRUN_SLEEF_F64_(id, accuracy) Sleef_##id##d8_##accuracy##avx512f
#elif defined(GRUN_BUILD_AVX2)
#define GRUN_SLEEF_(id, accuracy) Sleef_##id##f8_##accuracy##avx2
#define GRUN_SLEEF_F64_(id, accuracy) Sleef_##id##d4_##accuracy##avx2
#elif defined(GRUN_BUILD_NEON)
#define GRUN_SLEEF_(id, accuracy) Sleef_##id##f4_##accuracy##advsimd
#define GRUN_SLEEF_F64_(id, accuracy) Sleef_##id##d2_##accuracy##advsimd
#endif

/* The function `id` of one variable or two. `accuracy` is in tenths of an ulp, as in u10, and is
 * empty for an exact function. */
#if defined(GRUN_BUILD_PORTABLE)
#define GRUN_SLEEF(id, accuracy, a) GRUN_EACH_LANE(id##f((a)[lane]))
#define GRUN_SLEEF_2(id, accuracy, a, b) GRUN_EACH_LANE(id##f((a)[lane], (b)[lane]))
#define GRUN_SLEEF_F64(id, accuracy, a) ((grun_vf64){ id((a)[0]), id((a)[1]) })
#else
#define GRUN_SLEEF(id, accuracy, a) GRUN_SLEEF_(id, accuracy)(a)
#define GRUN_SLEEF_2(id, accuracy, a, b) GRUN_SLEEF_(id, accuracy)(a, b)
#define GRUN_SLEEF_F64(id, accuracy, a) GRUN_SLEEF_F64_(id, accuracy)(a)
#endif

/* For the functions that SLEEF overflows in, before their results do. */
#define GRUN_SLEEF_UP_TO(id, accuracy, a, limit)                                            \
    ({                                                                                      \
        grun_vf32 near_ = GRUN_SLEEF(id, accuracy, a);                                      \
        grun_vi32 beyond_ = grun_vabs(a) > (limit);                                         \
        grun_vany(beyond_) ? grun_vselect(beyond_, GRUN_EACH_LANE(id##f((a)[lane])), near_) \
                           : near_;                                                         \
    })
