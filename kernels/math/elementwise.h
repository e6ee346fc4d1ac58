/* Ops that compute each element from the same element of their inputs, which broadcast as in NumPy.
 *
 * Inputs have one type, and so has the result, except where noted. Signed integers wrap. Only Cast
 * has attributes. */
#pragma once

#include "kernels/op.h"

/* Integers and floats. The sign of NaN is NaN. */
extern const grun_op grun_op_add, grun_op_sub, grun_op_mul, grun_op_neg, grun_op_abs, grun_op_sign;
/* Integers round toward zero, and fail on a zero divisor. The remainder has the dividend's sign. */
extern const grun_op grun_op_div, grun_op_mod;
/* The same, but the quotient rounds down, and the remainder has the divisor's sign. */
extern const grun_op grun_op_floor_div, grun_op_floor_mod;
/* Integers fail on a negative exponent. */
extern const grun_op grun_op_pow;
/* A NaN in either input gives NaN. */
extern const grun_op grun_op_min, grun_op_max;

/* Floats. */
#define GRUN_FUNCTION(id, ...) extern const grun_op grun_op_##id;
#define GRUN_SLEEF_FUNCTION GRUN_FUNCTION
#include "kernels/math/functions.inc"
#undef GRUN_FUNCTION
#undef GRUN_SLEEF_FUNCTION
/* Digamma is -inf at 0, and NaN at its other poles. */
extern const grun_op grun_op_atan2, grun_op_lgamma, grun_op_digamma, grun_op_erfinv;

/* Float32 alone: what the compiler makes of these activations where it finds them spelled out. */
extern const grun_op grun_op_swish, grun_op_hard_swish, grun_op_gelu, grun_op_gelu_tanh;

/* Integers bit by bit, and booleans. */
extern const grun_op grun_op_bit_and, grun_op_bit_or, grun_op_bit_xor, grun_op_invert;
/* Integers. The distance is clamped to [0, bits - 1]. A right shift keeps the sign. */
extern const grun_op grun_op_shift_left, grun_op_shift_right;
/* Integers: how many bits are set. */
extern const grun_op grun_op_count_bits;

/* The result is bool. Equality takes strings too. */
extern const grun_op grun_op_equal, grun_op_not_equal, grun_op_less, grun_op_less_equal;
/* (bool condition, if true, if false), of any type */
extern const grun_op grun_op_select;

/* (string, string) -> the two, end to end. No part of a fused map. */
extern const grun_op grun_op_join_strings;

/* Between any types but strings. Integers wrap. A float becomes an integer by rounding toward zero
 * and saturating, and NaN becomes 0. */
typedef struct grun_cast_attrs {
    grun_dtype to;
} grun_cast_attrs;
extern const grun_op grun_op_cast;

/* (x, scale, zero), of which the last two are float32. The first is the cast to uint8 of
 * round(x / scale) + zero, for a float32 x. The second is (x - zero) * scale, for a uint8 x. */
extern const grun_op grun_op_to_bytes, grun_op_from_bytes;

/* Whether an op with `elementwise` set has a loop for operands of that very type. */
bool grun_elementwise_takes(const grun_op *op, grun_dtype dtype);

/* Whether it may join a fused map when its last input is of `dtype`.
 * Those that can fail on their data may not, so that the error names its own node. */
bool grun_elementwise_fusable(const grun_op *op, grun_dtype dtype);

/* One operation of a fused map. Operand k is the node's input k if there is one, and otherwise the
 * result of instruction k - inputs, which is an earlier one. Unused operands are 0. */
typedef struct grun_map_instruction {
    const grun_op *op;
    grun_dtype dtype; /* of the result */
    int32_t operands[3];
} grun_map_instruction;

/* Any number of elementwise ops in one pass over memory. Inputs may differ in type. The output has
 * the shape that all inputs broadcast to, and holds the last instruction's result. */
typedef struct grun_map_attrs {
    int64_t count;
    grun_map_instruction instructions[];
} grun_map_attrs;
extern const grun_op grun_op_map;
