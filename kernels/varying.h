/* Conveniences for ops whose results vary in size with their data: text, tables, sparse tensors. */
#pragma once

#include <string.h>

#include "common/vec.h"
#include "kernels/array/operands.h"

/* The start of an op's definition. */
#define GRUN_OPERANDS(text, least, most, results) \
    .name = (text), .min_inputs = (least), .max_inputs = (most), .outputs = (results)

/* The arguments for "%.*s" that show the start of a user's string. */
#define GRUN_EXCERPT(string) (int)GRUN_MIN((string).size, 100), (string).size ? (string).data : ""

typedef GRUN_VEC(int64_t) grun_int_vec;
typedef GRUN_VEC(grun_string) grun_string_vec;

/* A vector of unknown length. */
static inline grun_fact grun_some(grun_dtype dtype)
{
    return grun_fact_of(dtype, GRUN_SHAPE(GRUN_UNKNOWN_DIM));
}

/* A dimension of a value whose rank has been checked, but may be unknown. */
static inline int64_t grun_fact_dim(const grun_fact *fact, int axis)
{
    return axis < fact->shape.rank ? fact->shape.dims[axis] : GRUN_UNKNOWN_DIM;
}

GRUN_MUST_CHECK static inline grun_status grun_expect(const grun_fact *fact, const char *what,
                                                      grun_dtype dtype, int rank, grun_error *err)
{
    GRUN_TRY(grun_fact_expect_dtype(fact, what, dtype, err));
    return grun_fact_expect_rank(fact, what, rank, err);
}

/* These make a result from a copy of borrowed elements. */
GRUN_MUST_CHECK static inline grun_status
grun_give(grun_tensor *out, grun_dtype dtype, grun_shape shape, const void *data, grun_error *err)
{
    return grun_tensor_copy(out, &(grun_tensor){ dtype, shape, (void *)data }, err);
}

GRUN_MUST_CHECK static inline grun_status grun_give_vector(grun_tensor *out, grun_dtype dtype,
                                                           size_t count, const void *data,
                                                           grun_error *err)
{
    return grun_give(out, dtype, GRUN_SHAPE((int64_t)count), data, err);
}

/* Writes `count` copies of an element, or of a block of them. */
static inline void grun_repeat(void *to, const void *block, size_t block_bytes, size_t count)
{
    size_t size_bytes = block_bytes * count;
    if (size_bytes)
        memcpy(to, block, block_bytes);
    /* The source doubles only while it fits the L1 cache. */
    for (size_t done = block_bytes, step = 0; done < size_bytes; done += step) {
        step = step < 8192 ? done : step;
        memcpy((char *)to + done, to, GRUN_MIN(step, size_bytes - done));
    }
}

static inline grun_string grun_string_at(const void *strings, size_t i)
{
    return ((const grun_string *)strings)[i];
}

static inline bool grun_strings_equal(grun_string a, grun_string b)
{
    return a.size == b.size && (!a.size || !memcmp(a.data, b.data, a.size));
}

/* grun_stop_check(), on every 1,024th turn of a loop. */
GRUN_MUST_CHECK static inline grun_status grun_stop_poll(const grun_stop *stop, size_t turn,
                                                         grun_error *err)
{
    return turn % 1024 == 1023 ? grun_stop_check(stop, err) : GRUN_OK;
}
