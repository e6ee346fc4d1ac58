/* Multiplying and adding in every type. */
#include "kernels/nn/gemm/plain.h"

/* Multiplying by 1U keeps narrow integers from being promoted to int, which could overflow. The
 * two usual layouts have loops of their own, which the compiler vectorises. */
#define PLAIN_LOOP(tag, T, dtype)                                                              \
    static void loop_##tag(void *sums, const void *left, const void *right,                    \
                           const grun_plain_shape *shape)                                      \
    {                                                                                          \
        const grun_plain_shape s = *shape;                                                     \
        T *restrict out = sums;                                                                \
        for (size_t k = 0; k < s.depth; k++) {                                                 \
            const T *a = (const T *)left + k * s.a_step, *b = (const T *)right + k * s.b_step; \
            if (s.a_column == 0 && s.b_column == 1)                                            \
                for (size_t j = 0; j < s.columns; j++)                                         \
                    out[j] += 1U * a[0] * b[j];                                                \
            else if (s.a_column == 1 && s.b_column == 1)                                       \
                for (size_t j = 0; j < s.columns; j++)                                         \
                    out[j] += 1U * a[j] * b[j];                                                \
            else                                                                               \
                for (size_t j = 0; j < s.columns; j++)                                         \
                    out[j] += 1U * a[j * s.a_column] * b[j * s.b_column];                      \
        }                                                                                      \
    }
GRUN_EACH_UNSIGNED(PLAIN_LOOP)
GRUN_EACH_FLOAT(PLAIN_LOOP)

grun_plain_loop grun_plain_loop_for(grun_dtype dtype)
{
    static const grun_plain_loop loops[GRUN_DTYPES] = {
        [GRUN_I8] = loop_u8,   [GRUN_U8] = loop_u8,   [GRUN_I16] = loop_u16, [GRUN_U16] = loop_u16,
        [GRUN_I32] = loop_u32, [GRUN_U32] = loop_u32, [GRUN_I64] = loop_u64, [GRUN_U64] = loop_u64,
        [GRUN_F32] = loop_f32, [GRUN_F64] = loop_f64,
    };
    return loops[dtype];
}
