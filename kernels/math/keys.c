/* Making the keys of each type. */
#include "kernels/math/keys.h"

#include <math.h>
#include <string.h>

#define SIGN(T) ((uint64_t)1 << (8 * sizeof(T) - 1))
#define ONES(T) (SIGN(T) | (SIGN(T) - 1))

#define KEYS(tag, T, key)                                                      \
    static void keys_##tag(uint64_t *keys, const void *elements, size_t count) \
    {                                                                          \
        for (size_t i = 0; i < count; i++) {                                   \
            T a = ((const T *)elements)[i];                                    \
            keys[i] = (key);                                                   \
        }                                                                      \
    }
#define SIGNED_KEYS(tag, T, DTYPE) KEYS(tag, T, (uint64_t)a + SIGN(T))
#define UNSIGNED_KEYS(tag, T, DTYPE) KEYS(tag, T, a)
#define FLOAT_KEYS(tag, T, Bits)                                                 \
    static uint64_t key_##tag(T x)                                               \
    {                                                                            \
        x += 0; /* -0 becomes +0 */                                              \
        Bits bits;                                                               \
        memcpy(&bits, &x, sizeof bits);                                          \
        return isnan(x) ? ONES(T) : bits ^ (bits & SIGN(T) ? ONES(T) : SIGN(T)); \
    }                                                                            \
    KEYS(tag, T, key_##tag(a))
GRUN_EACH_SIGNED(SIGNED_KEYS)
GRUN_EACH_UNSIGNED(UNSIGNED_KEYS)
FLOAT_KEYS(f32, float, uint32_t)
FLOAT_KEYS(f64, double, uint64_t)

#define LIST(tag, T, DTYPE) [DTYPE] = keys_##tag,
grun_key_maker *const grun_key_makers[GRUN_DTYPES] = { [GRUN_BOOL] = keys_u8,
                                                       GRUN_EACH_REAL(LIST) };
