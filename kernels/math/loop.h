/* How an elementwise op is defined: a loop over contiguous elements for each type that it takes.
 * The driver in map.c supplies broadcasting and threads. The files that define ops are compiled for
 * each instruction set, so that the compiler can vectorise their plain loops. */
#pragma once

#include "kernels/math/elementwise.h"
#include "kernels/simd/isa.h"

/* Computes `n` > 0 results from operands x, y and z, as many as the op has. `out` may be an operand
 * whose elements are as large. Returns false if some element has no result.
 *
 * Only vector loops with several operands are given `scalars`: if bit k is set, operand k is one
 * element, to be used throughout. */
#define GRUN_LOOP(name)                                                        \
    bool name(void *out, const void *x, __attribute__((unused)) const void *y, \
              __attribute__((unused)) const void *z, size_t n,                 \
              __attribute__((unused)) unsigned scalars)
typedef GRUN_LOOP(grun_loop);

typedef struct grun_elementwise {
    grun_loop *loops[GRUN_DTYPES];                      /* by the type of the last input */
    grun_loop *vector;                                  /* in place of loops[GRUN_F32] */
    grun_loop *(*pick)(grun_dtype from, grun_dtype to); /* in place of both */
    bool predicate;                                     /* the result is bool */
    bool conditional;                                   /* the first input is bool */
    const char *failure;                                /* why a loop over integers can fail */
    const struct grun_elementwise *builds[GRUN_ISAS];
} grun_elementwise;

/* Float32 loops that do the work of two ops, and round as they do: second(first(x, y), z). */
typedef struct grun_paired_loops {
    grun_loop *mul_add, *max_min;
} grun_paired_loops;
GRUN_SIMD_DECLARE(grun_paired_loops, grun_loop_pairs)

grun_status grun_elementwise_infer(grun_infer *op, grun_error *err);
grun_status grun_elementwise_prepare(grun_prepare *op, grun_error *err);

/* Defines grun_op_<id>. The rest of the arguments fill in its grun_elementwise. */
#define GRUN_ELEMENTWISE(id, title, arity, traits, ...) \
    GRUN_ELEMENTWISE_WITH(grun_elementwise_infer, id, title, arity, traits, __VA_ARGS__)
#define GRUN_ELEMENTWISE_WITH(rule, id, title, arity, traits, ...)       \
    extern const grun_elementwise GRUN_SIMD_BUILDS(, grun_##id##_loops); \
    GRUN_ELEMENTWISE_OP_(rule, id, title, arity, traits)                 \
    const grun_elementwise GRUN_SIMD(                                    \
        grun_##id##_loops) = { .builds = { GRUN_SIMD_BUILDS(&, grun_##id##_loops) }, __VA_ARGS__ }

/* The op itself belongs to one build. */
#if defined(GRUN_BUILD_PORTABLE)
#define GRUN_ELEMENTWISE_OP_(rule, id, title, arity, op_traits) \
    const grun_op grun_op_##id = {                              \
        .name = (title),                                        \
        .min_inputs = (arity),                                  \
        .max_inputs = (arity),                                  \
        .outputs = 1,                                           \
        .traits = (op_traits),                                  \
        .infer = (rule),                                        \
        .prepare = grun_elementwise_prepare,                    \
        .elementwise = &grun_##id##_loops_portable,             \
    };
#else
#define GRUN_ELEMENTWISE_OP_(rule, id, title, arity, op_traits)
#endif

/* Parts of a grun_elementwise, which name the loops <id>_i8 and so on. */
#define GRUN_ON(TYPE, loop) .loops[GRUN_##TYPE] = (loop)
#define GRUN_ON_SIGNED(id) \
    GRUN_ON(I8, id##_i8), GRUN_ON(I16, id##_i16), GRUN_ON(I32, id##_i32), GRUN_ON(I64, id##_i64)
#define GRUN_ON_INTEGERS(id)                                                                  \
    GRUN_ON_SIGNED(id), GRUN_ON(U8, id##_u8), GRUN_ON(U16, id##_u16), GRUN_ON(U32, id##_u32), \
        GRUN_ON(U64, id##_u64)
#define GRUN_ON_FLOATS(id) GRUN_ON(F64, id##_f64), .vector = id##_f32
#define GRUN_ON_REALS(id) GRUN_ON_INTEGERS(id), GRUN_ON_FLOATS(id)

/* Defines those loops with DEFINE(name, type, ...), which is one of the macros below. */
#define GRUN_FOR_SIGNED(DEFINE, id, ...)   \
    DEFINE(id##_i8, int8_t, __VA_ARGS__)   \
    DEFINE(id##_i16, int16_t, __VA_ARGS__) \
    DEFINE(id##_i32, int32_t, __VA_ARGS__) \
    DEFINE(id##_i64, int64_t, __VA_ARGS__)
#define GRUN_FOR_UNSIGNED(DEFINE, id, ...)  \
    DEFINE(id##_u8, uint8_t, __VA_ARGS__)   \
    DEFINE(id##_u16, uint16_t, __VA_ARGS__) \
    DEFINE(id##_u32, uint32_t, __VA_ARGS__) \
    DEFINE(id##_u64, uint64_t, __VA_ARGS__)
#define GRUN_FOR_INTEGERS(DEFINE, id, ...) \
    GRUN_FOR_SIGNED(DEFINE, id, __VA_ARGS__) GRUN_FOR_UNSIGNED(DEFINE, id, __VA_ARGS__)

/* Tells the vectoriser that no iteration reads what another writes, which holds even in place. */
#if defined(__clang__)
#define GRUN_INDEPENDENT
#else
#define GRUN_INDEPENDENT _Pragma("GCC ivdep")
#endif

/* A loop whose result, of type R, is an expression in `a` and `b`, of type T. */
#define GRUN_LOOP_OF(name, T, R, second, result)                    \
    static GRUN_LOOP(name)                                          \
    {                                                               \
        GRUN_INDEPENDENT                                            \
        for (size_t i = 0; i < n; i++) {                            \
            T a = ((const T *)x)[i];                                \
            __attribute__((unused)) T b = ((const T *)(second))[i]; \
            ((R *)out)[i] = (R)(result);                            \
        }                                                           \
        return true;                                                \
    }
#define GRUN_UNARY(name, T, result) GRUN_LOOP_OF(name, T, T, x, result)
#define GRUN_BINARY(name, T, result) GRUN_LOOP_OF(name, T, T, y, result)
#define GRUN_PREDICATE(name, T, result) GRUN_LOOP_OF(name, T, uint8_t, y, result)

/* A binary loop that fails unless `valid` holds for every `b`. */
#define GRUN_PARTIAL(name, T, valid, result)                           \
    GRUN_BINARY(name##_unchecked, T, result)                           \
    static GRUN_LOOP(name)                                             \
    {                                                                  \
        T refused = 0;                                                 \
        for (size_t i = 0; i < n; i++) {                               \
            T b = ((const T *)y)[i];                                   \
            refused |= !(valid);                                       \
        }                                                              \
        return !refused && name##_unchecked(out, x, y, z, n, scalars); \
    }
