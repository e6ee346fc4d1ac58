/* The types shared with the public header, and the idioms for ownership. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <graphrun/types.h>

#define GRUN_COUNT(array) (sizeof(array) / sizeof *(array))
#define GRUN_MIN(a, b) ((a) < (b) ? (a) : (b))
#define GRUN_MAX(a, b) ((a) > (b) ? (a) : (b))
#define GRUN_CEIL_DIV(n, step) (((n) + (step)-1) / (step))
#define GRUN_ROUND_UP(n, step) (GRUN_CEIL_DIV(n, step) * (step))
#define GRUN_PRINTF(format_at, args_at) __attribute__((format(printf, format_at, args_at)))

/* Discards a must-check result on purpose. */
#define GRUN_IGNORE(call) ((void)!(call))

/* `GRUN_AUTO(T) p = ...;` declares a `T *` that is destroyed when it goes out of scope. */
#define GRUN_AUTO(type) __attribute__((cleanup(type##_auto_))) type *
#define GRUN_DEFINE_AUTO(type, destroy)             \
    static inline void type##_auto_(type **pointer) \
    {                                               \
        destroy(*pointer);                          \
    }

/* `GRUN_SCOPED(T) v = { 0 };` declares a `T` that is given to T_clear() when it goes out of scope.
 */
#define GRUN_SCOPED(type) __attribute__((cleanup(type##_clear))) type

/* Hands over a pointer or a struct, and leaves zeros behind. */
#define GRUN_MOVE(owner)                 \
    ({                                   \
        __auto_type moved_ = (owner);    \
        (owner) = (typeof(moved_)){ 0 }; \
        moved_;                          \
    })
