/* The driver of ops that work along an axis. It sees a tensor as [outer, length, inner], and shares
 * the lines along the middle dimension among threads. */
#pragma once

#include <math.h>

#include "kernels/op.h"
#include "kernels/simd/isa.h"

/* The most lines that a loop is given side by side. */
#define GRUN_WIDEST_BAND 1024

/* The first `width` columns of an array [count, length, stride]. The output is laid out likewise,
 * with a length of 1 if the loop reduces. */
typedef struct grun_lines {
    size_t count, length, width, stride;
    uint64_t option; /* means what the loop says */
} grun_lines;

typedef void grun_line_loop(void *out, const void *in, grun_lines lines);

typedef struct grun_sweep {
    grun_line_loop *loop;
    uint64_t option;
    size_t outer, length, inner;
    size_t in_bytes, out_bytes; /* of an element */
    /* How many results a line gives: each reduces a part of it, all but the last of the same
     * length. With 0, every element gives one. */
    size_t parts;
} grun_sweep;

void grun_sweep_run(const grun_sweep *sweep, void *out, const void *in, const grun_stop *stop);

/* For an op (x, axis): makes its kernel one sweep, which reduces if the output lacks the axis. */
GRUN_MUST_CHECK grun_status grun_sweep_prepare(grun_prepare *op, grun_line_loop *loop,
                                               uint64_t option, grun_error *err);

/* Refuses a first input whose type, once widened, has no entry in `loops`. */
GRUN_MUST_CHECK grun_status grun_sweep_check_dtype(const grun_infer *op,
                                                   grun_line_loop *const loops[GRUN_DTYPES],
                                                   grun_error *err);

/* The shape rule of an op (x, axis) whose output is like x. */
GRUN_MUST_CHECK grun_status grun_sweep_infer_alike(grun_infer *op,
                                                   grun_line_loop *const loops[GRUN_DTYPES],
                                                   grun_error *err);

/* Defines grun_op_<id>, which takes (x, axes). */
#define GRUN_AXIS_OP(id, title, infer_op, prepare_op) \
    const grun_op grun_op_##id = {                    \
        .name = (title),                              \
        .min_inputs = 2,                              \
        .max_inputs = 2,                              \
        .outputs = 1,                                 \
        .traits = GRUN_OP_WIDENS,                     \
        .value_inputs = GRUN_INPUT(1),                \
        .infer = (infer_op),                          \
        .prepare = (prepare_op),                      \
    }

/* The ends of a type's range. */
#define GRUN_HIGHEST(T)           \
    _Generic((T)0, float          \
             : INFINITY, double   \
             : INFINITY, int8_t   \
             : INT8_MAX, int16_t  \
             : INT16_MAX, int32_t \
             : INT32_MAX, int64_t \
             : INT64_MAX, default \
             : (T)-1)
#define GRUN_LOWEST(T)            \
    _Generic((T)0, float          \
             : -INFINITY, double  \
             : -INFINITY, int8_t  \
             : INT8_MIN, int16_t  \
             : INT16_MIN, int32_t \
             : INT32_MIN, int64_t \
             : INT64_MIN, default \
             : (T)0)

/* A number in the type that its sums and products are safe in: integers wrap only if unsigned. */
#define GRUN_WRAPPING(a) _Generic((a), float : (a), double : (a), default : (uint64_t)(a))

/* The table of the loops <id>_i8 and so on, for every integer and float. */
#define GRUN_REAL_LOOPS(id)                                                                   \
    [GRUN_I8] = id##_i8, [GRUN_I16] = id##_i16, [GRUN_I32] = id##_i32, [GRUN_I64] = id##_i64, \
    [GRUN_U8] = id##_u8, [GRUN_U16] = id##_u16, [GRUN_U32] = id##_u32, [GRUN_U64] = id##_u64, \
    [GRUN_F32] = id##_f32, [GRUN_F64] = id##_f64

/* The bits of a scan's option. */
enum {
    GRUN_SCAN_EXCLUSIVE = 1,
    GRUN_SCAN_REVERSE = 2
};

typedef grun_line_loop *grun_line_loop_of[GRUN_DTYPES];
typedef struct grun_typed_line_loops {
    grun_line_loop_of sum, prod, min, max, argmin, argmax;
    grun_line_loop_of divide; /* lines of one element, by the option */
    grun_line_loop_of cumsum, cumprod, log_sum;
} grun_typed_line_loops;
GRUN_SIMD_DECLARE(grun_typed_line_loops, grun_plain_line_loops)

/* Faster float32 loops, for lines that are not empty. */
typedef struct grun_line_loops {
    grun_line_loop *sum; /* the option is a grun_terms */
    grun_line_loop *prod, *min, *max;
    grun_line_loop *argmin, *argmax; /* for lines of up to INT32_MAX */
    grun_line_loop *softmax;         /* the option asks for the logarithm */
} grun_line_loops;
GRUN_SIMD_DECLARE(grun_line_loops, grun_vector_line_loops)
