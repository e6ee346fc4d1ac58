/* The types that the library and the daemon are both built on. */
#ifndef GRAPHRUN_TYPES_H
#define GRAPHRUN_TYPES_H

#include <stddef.h>

/* The outcome of a call. The numbers and meanings are gRPC's. */
typedef enum grun_status {
    GRUN_OK = 0,
    GRUN_CANCELLED = 1,
    GRUN_UNKNOWN = 2,
    GRUN_INVALID_ARGUMENT = 3,
    GRUN_DEADLINE_EXCEEDED = 4,
    GRUN_NOT_FOUND = 5,
    GRUN_ALREADY_EXISTS = 6,
    GRUN_PERMISSION_DENIED = 7,
    GRUN_RESOURCE_EXHAUSTED = 8,
    GRUN_FAILED_PRECONDITION = 9,
    GRUN_ABORTED = 10,
    GRUN_OUT_OF_RANGE = 11,
    GRUN_UNIMPLEMENTED = 12,
    GRUN_INTERNAL = 13,
    GRUN_UNAVAILABLE = 14,
    GRUN_DATA_LOSS = 15,
    GRUN_UNAUTHENTICATED = 16,
} grun_status;

/* Filled in by a call that fails, and untouched otherwise. It owns no memory. */
typedef struct grun_error {
    grun_status status;
    char message[2048];
} grun_error;

/* Element types. The numbers are those of DType in graphrun.proto. */
typedef enum grun_dtype {
    GRUN_NO_DTYPE = 0,
    GRUN_BOOL = 1,
    GRUN_I8 = 2,
    GRUN_I16 = 3,
    GRUN_I32 = 4,
    GRUN_I64 = 5,
    GRUN_U8 = 6,
    GRUN_U16 = 7,
    GRUN_U32 = 8,
    GRUN_U64 = 9,
    GRUN_F16 = 10,
    GRUN_BF16 = 11,
    GRUN_F32 = 12,
    GRUN_F64 = 13,
    GRUN_STRING = 14,
    /* Objects, such as a variable and a tensor list. They can be kept and fed, but not read. */
    GRUN_RESOURCE = 15,
    GRUN_VARIANT = 16,
} grun_dtype;

/* The element of a GRUN_STRING tensor: any bytes, with no terminator. */
typedef struct grun_string {
    const char *data;
    size_t size;
} grun_string;

/* Tensors have at most this many dimensions. */
#define GRUN_MAX_RANK 10

#define GRUN_MUST_CHECK __attribute__((warn_unused_result))

#endif
