/* .npy headers, damage and round trips. The CLI's tests have the files that NumPy writes.
 */
#include "common/npy.h"

#include <stdlib.h>
#include <string.h>

#include "tests/unit/harness/tensors.h"

static grun_status read_bytes(const void *data, size_t size_bytes, grun_tensor *out,
                              grun_error *err)
{
    FILE *file = fmemopen((void *)data, size_bytes, "r");
    grun_status status = grun_npy_read(file, out, err);
    fclose(file);
    if (status == GRUN_OK)
        *out = grun_test_adopt(*out);
    return status;
}

static grun_string written(const grun_tensor *tensor)
{
    char *data;
    size_t size_bytes;
    grun_error err;
    FILE *file = open_memstream(&data, &size_bytes);
    GRUN_EXPECT_OK(grun_npy_write(file, tensor, &err), &err);
    fclose(file);
    GRUN_EXPECT_OK(grun_arena_defer(grun_test_arena(), free, data, &err), &err);
    return (grun_string){ data, size_bytes };
}

#define HEADER(type, fortran, shape) \
    "{'descr': " type ", 'fortran_order': " fortran ", 'shape': " shape ", }"

/* Each is followed by the bytes 1 to 6. */
static const struct {
    const char *header, *want, *error;
} headers[] = {
    { HEADER("'|u1'", "False", "(2, 3)"), "u8[2,3] 1 2 3 4 5 6" },
    { HEADER("'|u1'", "True", "(2, 3)"), "u8[2,3] 1 3 5 2 4 6" },
    { HEADER("'<i2'", "False", "(2L,)"), "i16[2] 513 1027" },
    { HEADER("'>i2'", "False", "()"), "i16[] 258" },
    { HEADER("'|b1'", "False", "(3,)"), "bool[3] 1 1 1" },
    { HEADER("'<f8'", "True", "(3, 0)"), "f64[3,0]" },
    { "{\"shape\":(1,),\"fortran_order\":False,\"descr\":\"i1\"}", "i8[1] 1" },
    { HEADER("'|O'", "False", "(1,)"), .error = "pickled" },
    { HEADER("[('a', '<f4')]", "False", "(1,)"), .error = "structured" },
    { HEADER("'<c8'", "False", "()"), .error = "\"<c8\" is not supported" },
    { HEADER("'<M8[s]'", "False", "()"), .error = "not supported" },
    { HEADER("'<f16'", "False", "()"), .error = "not supported" },
    { HEADER("''", "False", "()"), .error = "not supported" },
    { HEADER("'|S0'", "False", "(4000000000,)"), .error = "not supported" },
    { HEADER("'<U1'", "False", "()"), .error = "string 0 is not valid Unicode" },
    { HEADER("'<f4'", "False", "(2,)"), .error = "ends inside its data" },
    { HEADER("'<f4'", "False", "(-1,)"), .error = "negative" },
    { HEADER("'<f4'", "False", "(99999999999999999999,)"), .error = "overflows" },
    { HEADER("'|S2000000000'", "False", "(100000000000,)"), .error = "overflows" },
    { HEADER("'<f4'", "False", "(1,1,1,1,1,1,1,1,1,1,1)"), .error = "rank 11" },
    { HEADER("'<f4'", "False", "(1 1)"), .error = "malformed" },
    { HEADER("'<f4'", "0", "()"), .error = "malformed" },
    { "{'descr': '<f4', 'shape': ()}", .error = "lacks \"fortran_order\"" },
    { "{'strides': ()}", .error = "unknown key \"strides\"" },
};

GRUN_TEST_ROWS(npy_headers, headers)
{
    char file[256];
    int size_bytes = sprintf(file, "\x93NUMPY\1%c%c%c%s\1\2\3\4\5\6", 0,
                             (int)strlen(headers[_i].header), 0, headers[_i].header);
    grun_tensor got;
    grun_error err;
    grun_status status = read_bytes(file, (size_t)size_bytes, &got, &err);
    if (headers[_i].error) {
        GRUN_EXPECT_ERROR(status, &err, GRUN_INVALID_ARGUMENT, headers[_i].error);
    } else {
        GRUN_EXPECT_OK(status, &err);
        grun_tensor want = grun_test_parse(headers[_i].want);
        GRUN_EXPECT_TENSOR(&got, &want, GRUN_EXACT);
    }
}

GRUN_TEST(npy_round_trips)
{
    for (int i = 0; i < 300; i++) {
        grun_dtype dtype = (grun_dtype)grun_random_int(GRUN_BOOL, GRUN_F64);
        grun_shape shape = grun_random_shape((int)grun_random_int(0, GRUN_MAX_RANK), 0, 2);
        grun_tensor want = grun_random_tensor(dtype == GRUN_BF16 ? GRUN_F16 : dtype, shape), got;
        grun_string file = written(&want);
        GRUN_EXPECT((file.size - grun_tensor_bytes(&want)) % 64 == 0, "the data is not aligned");
        grun_error err;
        GRUN_EXPECT_OK(read_bytes(file.data, file.size, &got, &err), &err);
        GRUN_EXPECT_TENSOR(&got, &want, GRUN_EXACT);
    }
}

GRUN_TEST(npy_widens_bfloat16)
{
    grun_tensor narrow = grun_test_parse("bf16[3] 1.5 -0 inf"), got;
    grun_tensor want = grun_test_parse("f32[3] 1.5 -0 inf");
    grun_string file = written(&narrow);
    grun_error err;
    GRUN_EXPECT_OK(read_bytes(file.data, file.size, &got, &err), &err);
    GRUN_EXPECT_TENSOR(&got, &want, GRUN_EXACT);
}

GRUN_TEST(npy_refuses_a_string_that_it_would_shorten)
{
    grun_tensor tensor = { GRUN_STRING, .data = &(grun_string){ "a\0", 2 } };
    grun_error err;
    GRUN_EXPECT_ERROR(grun_npy_write(stdout, &tensor, &err), &err, GRUN_INVALID_ARGUMENT,
                      "zero byte");
}

GRUN_TEST(npy_damage)
{
    grun_tensor want = grun_test_parse("string[2,2] one '' three 4"), got;
    grun_string file = written(&want);
    grun_error err;
    GRUN_EXPECT_OK(read_bytes(file.data, file.size, &got, &err), &err);
    GRUN_EXPECT_TENSOR(&got, &want, GRUN_EXACT);

    for (size_t size_bytes = 1; size_bytes < file.size; size_bytes++)
        GRUN_EXPECT_ERROR(read_bytes(file.data, size_bytes, &got, &err), &err,
                          GRUN_INVALID_ARGUMENT, "the file ends");
    for (int i = 0; i < 5000; i++) {
        char *copy = memcpy(grun_test_alloc(file.size, 1), file.data, file.size);
        copy[grun_random() % file.size] = (char)grun_random();
        grun_status status = read_bytes(copy, file.size, &got, &err);
        GRUN_EXPECT(status == GRUN_OK || status == GRUN_INVALID_ARGUMENT, "%s", err.message);
    }
}
