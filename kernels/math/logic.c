/* Comparisons, operations on bits, and selection. */
#include "kernels/math/loop_vector.h"
#include "kernels/varying.h"

#define COMPARISON(id, title, operator, ...)                                             \
    GRUN_FOR_INTEGERS(GRUN_PREDICATE, id, a operator b)                                  \
    GRUN_VECTOR_PREDICATE(id##_f32, a operator b)                                        \
    GRUN_PREDICATE(id##_f64, double, a operator b)                                       \
    GRUN_ELEMENTWISE(id, title, 2, GRUN_OP_WIDENS, GRUN_ON_REALS(id), .predicate = true, \
                     __VA_ARGS__)

GRUN_PREDICATE(equal_string, grun_string, grun_strings_equal(a, b))
GRUN_PREDICATE(not_equal_string, grun_string, !grun_strings_equal(a, b))

COMPARISON(equal, "Equal", ==, GRUN_ON(BOOL, equal_u8), GRUN_ON(STRING, equal_string));
COMPARISON(not_equal, "NotEqual", !=, GRUN_ON(BOOL, not_equal_u8),
           GRUN_ON(STRING, not_equal_string));
COMPARISON(less, "Less", <, GRUN_ON(BOOL, less_u8));
COMPARISON(less_equal, "LessEqual", <=, GRUN_ON(BOOL, less_equal_u8));

/* For loops that care only about the size of an integer. */
#define ON_BITS(id)                                                                               \
    GRUN_ON(I8, id##_u8), GRUN_ON(I16, id##_u16), GRUN_ON(I32, id##_u32), GRUN_ON(I64, id##_u64), \
        GRUN_ON(U8, id##_u8), GRUN_ON(U16, id##_u16), GRUN_ON(U32, id##_u32),                     \
        GRUN_ON(U64, id##_u64)

#define BITWISE(id, title, operator)                 \
    GRUN_FOR_UNSIGNED(GRUN_BINARY, id, a operator b) \
    GRUN_ELEMENTWISE(id, title, 2, 0, ON_BITS(id), GRUN_ON(BOOL, id##_u8))

BITWISE(bit_and, "And", &);
BITWISE(bit_or, "Or", |);
BITWISE(bit_xor, "Xor", ^);

GRUN_FOR_UNSIGNED(GRUN_UNARY, invert, ~a)
GRUN_UNARY(invert_bool, uint8_t, !a)
GRUN_ELEMENTWISE(invert, "Invert", 1, 0, ON_BITS(invert), GRUN_ON(BOOL, invert_bool));

#define UNSIGNED(a) __builtin_choose_expr(sizeof(a) <= 4, (uint32_t)(a), (uint64_t)(a))
#define DISTANCE(b) ((b) > 0 ? GRUN_MIN(b, (typeof(b))(8 * sizeof(b) - 1)) : 0)

GRUN_FOR_INTEGERS(GRUN_BINARY, shift_left, UNSIGNED(a) << DISTANCE(b))
GRUN_ELEMENTWISE(shift_left, "ShiftLeft", 2, 0, GRUN_ON_INTEGERS(shift_left));

GRUN_FOR_INTEGERS(GRUN_BINARY, shift_right, a >> DISTANCE(b))
GRUN_ELEMENTWISE(shift_right, "ShiftRight", 2, 0, GRUN_ON_INTEGERS(shift_right));

GRUN_FOR_INTEGERS(GRUN_UNARY, count_bits, __builtin_popcountll((uint64_t)a << (64 - 8 * sizeof a)))
GRUN_ELEMENTWISE(count_bits, "CountBits", 1, 0, GRUN_ON_INTEGERS(count_bits));

#define SELECT(name, T, ...)                                    \
    static GRUN_LOOP(name)                                      \
    {                                                           \
        GRUN_INDEPENDENT                                        \
        for (size_t i = 0; i < n; i++) {                        \
            T yes = ((const T *)y)[i], no = ((const T *)z)[i];  \
            ((T *)out)[i] = ((const uint8_t *)x)[i] ? yes : no; \
        }                                                       \
        return true;                                            \
    }
GRUN_FOR_UNSIGNED(SELECT, select, )
GRUN_VECTOR_LOOP(select_f32, {
    const uint8_t *condition = x;
    grun_vu32 truth =
        scalars & 1 ? (grun_vu32){ 0 } + *condition : grun_vload_u8(condition + i, lanes);
    grun_loop_store(out, i, lanes,
                    grun_vselect(truth != 0, grun_loop_load(y, i, lanes, scalars & 2),
                                 grun_loop_load(z, i, lanes, scalars & 4)));
})
SELECT(select_f64, double, )
SELECT(select_string, grun_string, )
GRUN_ELEMENTWISE(select, "Select", 3, 0, ON_BITS(select), GRUN_ON_FLOATS(select),
                 GRUN_ON(BOOL, select_u8), GRUN_ON(F16, select_u16), GRUN_ON(BF16, select_u16),
                 GRUN_ON(STRING, select_string), .conditional = true);
