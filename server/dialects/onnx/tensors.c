/* Reading tensors from wherever a model keeps their elements. */
#include "server/dialects/onnx/tensors.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/paging.h"
#include "common/rpc/tensors.h"

#define EXTERNAL 1

static const struct {
    grun_dtype dtype;
    const char *lacking;
} types[] = {
    [1] = { GRUN_F32 },
    [2] = { GRUN_U8 },
    [3] = { GRUN_I8 },
    [4] = { GRUN_U16 },
    [5] = { GRUN_I16 },
    [6] = { GRUN_I32 },
    [7] = { GRUN_I64 },
    [8] = { GRUN_STRING },
    [9] = { GRUN_BOOL },
    [10] = { GRUN_F16 },
    [11] = { GRUN_F64 },
    [12] = { GRUN_U32 },
    [13] = { GRUN_U64 },
    [14] = { .lacking = "complex64" },
    [15] = { .lacking = "complex128" },
    [16] = { GRUN_BF16 },
    [17] = { .lacking = "float8e4m3fn" },
    [18] = { .lacking = "float8e4m3fnuz" },
    [19] = { .lacking = "float8e5m2" },
    [20] = { .lacking = "float8e5m2fnuz" },
    [21] = { .lacking = "uint4" },
    [22] = { .lacking = "int4" },
    [23] = { .lacking = "float4e2m1" },
    [24] = { .lacking = "float8e8m0" },
    [25] = { .lacking = "uint2" },
    [26] = { .lacking = "int2" },
    [27] = { .lacking = "float6e2m3" },
    [28] = { .lacking = "float6e3m2" },
};

grun_status grun_onnx_dtype_read(int64_t type, grun_dtype *out, grun_error *err)
{
    if (type < 1 || (size_t)type >= GRUN_COUNT(types))
        return grun_invalid(err, "%" PRId64 " is not the number of a type", type);
    if (types[type].lacking)
        return grun_fail(err, GRUN_UNIMPLEMENTED, "the type %s is not supported",
                         types[type].lacking);
    *out = types[type].dtype;
    return GRUN_OK;
}

grun_status grun_onnx_type_read(const Onnx__TypeProto *message, grun_declaration *out,
                                grun_error *err)
{
    *out = (grun_declaration){ .shape = grun_shape_unknown(GRUN_UNKNOWN_RANK) };
    if (!message || !message->value_case)
        return GRUN_OK;
    if (message->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE) {
        *out = (grun_declaration){ GRUN_VARIANT };
        return GRUN_OK;
    }
    GRUN_IGNORE(grun_onnx_dtype_read(message->tensor_type->elem_type, &out->dtype, err));
    const Onnx__TensorShapeProto *shape = message->tensor_type->shape;
    if (!shape)
        return GRUN_OK;
    int64_t dims[GRUN_MAX_RANK];
    for (size_t i = 0; i < GRUN_MIN(shape->n_dim, GRUN_MAX_RANK); i++)
        dims[i] =
            shape->dim[i]->value_case ? GRUN_MAX(shape->dim[i]->dim_value, -1) : GRUN_UNKNOWN_DIM;
    return grun_shape_partial(dims, shape->n_dim, &out->shape, err);
}

static grun_status expect_size(const grun_tensor *tensor, uint64_t wanted, uint64_t found,
                               const char *unit, grun_error *err)
{
    if (wanted == found)
        return GRUN_OK;
    return grun_invalid(err, "%s%s takes %" PRIu64 " %s, but there are %" PRIu64,
                        grun_dtype_text(tensor->dtype), grun_shape_text(&tensor->shape).text,
                        wanted, unit, found);
}

static const char *entry_of(const Onnx__TensorProto *message, const char *key)
{
    for (size_t i = message->n_external_data; i--;)
        if (strcmp(message->external_data[i]->key, key) == 0)
            return message->external_data[i]->value;
    return NULL;
}

const char *grun_onnx_tensor_location(const Onnx__TensorProto *message)
{
    return message->data_location == EXTERNAL ? entry_of(message, "location") : NULL;
}

/* Leaves `*out` alone if the entry is absent. */
static grun_status read_count(const Onnx__TensorProto *message, const char *key, uint64_t *out,
                              grun_error *err)
{
    const char *text = entry_of(message, key);
    if (!text)
        return GRUN_OK;
    errno = 0;
    *out = strtoull(text, NULL, 10);
    if (errno || !*text || text[strspn(text, "0123456789")])
        return grun_invalid(err, "the %s of its external data, \"%.100s\", is no number of bytes",
                            key, text);
    return GRUN_OK;
}

static grun_status read_external(const Onnx__TensorProto *message, const grun_model_source *source,
                                 grun_tensor *tensor, grun_error *err)
{
    const char *location = grun_onnx_tensor_location(message);
    if (!location)
        return grun_invalid(err, "its external data has no location");
    uint64_t offset = 0, length = grun_tensor_bytes(tensor);
    GRUN_TRY(read_count(message, "offset", &offset, err));
    GRUN_TRY(read_count(message, "length", &length, err));
    GRUN_TRY(expect_size(tensor, grun_tensor_bytes(tensor), length, "bytes", err));

    grun_path path;
    GRUN_SCOPED(grun_file) file = { 0 };
    GRUN_TRY(grun_path_join(source->folder, location, &path, err));
    GRUN_TRY(grun_file_open(source->files, path.text, &file, err));
    GRUN_TRY(grun_file_expect(&file, offset, length, err));
    GRUN_TRY(grun_tensor_init(tensor, tensor->dtype, &tensor->shape, err));
    if (!file.upload)
        return grun_file_read(&file, offset, length, tensor->data, source->stop, err);
    grun_buffer_fill_from(tensor->buffer, file.upload->buffer, (char *)file.upload->data + offset);
    return grun_stop_check(source->stop, err);
}

static grun_status read_strings(const Onnx__TensorProto *message, grun_tensor *tensor,
                                grun_error *err)
{
    GRUN_TRY(
        expect_size(tensor, grun_tensor_count(tensor), message->n_string_data, "strings", err));
    GRUN_TRY(grun_tensor_init(tensor, GRUN_STRING, &tensor->shape, err));
    for (size_t i = 0; i < message->n_string_data; i++)
        ((grun_string *)tensor->data)[i] =
            (grun_string){ (const char *)message->string_data[i].data,
                           message->string_data[i].len };
    return grun_tensor_own_strings(tensor, err);
}

/* A list's numbers may be wider than the elements, which are then their low bytes. */
static grun_status read_list(const Onnx__TensorProto *message, grun_tensor *tensor, grun_error *err)
{
    struct list {
        const void *items;
        size_t count, item_bytes;
    } from = { message->int32_data, message->n_int32_data, sizeof(int32_t) };
    if (tensor->dtype == GRUN_F32)
        from = (struct list){ message->float_data, message->n_float_data, sizeof(float) };
    else if (tensor->dtype == GRUN_F64)
        from = (struct list){ message->double_data, message->n_double_data, sizeof(double) };
    else if (tensor->dtype == GRUN_I64)
        from = (struct list){ message->int64_data, message->n_int64_data, sizeof(int64_t) };
    else if (tensor->dtype == GRUN_U32 || tensor->dtype == GRUN_U64)
        from = (struct list){ message->uint64_data, message->n_uint64_data, sizeof(uint64_t) };
    GRUN_TRY(expect_size(tensor, grun_tensor_count(tensor), from.count, "elements", err));
    GRUN_TRY(grun_tensor_init(tensor, tensor->dtype, &tensor->shape, err));
    size_t size = grun_dtype_bytes(tensor->dtype);
    for (size_t i = 0; i < from.count; i++)
        memcpy((char *)tensor->data + i * size, (const char *)from.items + i * from.item_bytes,
               size);
    return GRUN_OK;
}

static grun_status read_elements(const Onnx__TensorProto *message, const grun_model_source *source,
                                 grun_tensor *tensor, grun_error *err)
{
    if (tensor->dtype == GRUN_STRING)
        return read_strings(message, tensor, err);
    if (message->data_location == EXTERNAL)
        return read_external(message, source, tensor, err);
    if (!message->raw_data.len)
        return read_list(message, tensor, err);
    GRUN_TRY(expect_size(tensor, grun_tensor_bytes(tensor), message->raw_data.len, "bytes", err));
    GRUN_TRY(grun_payload_share(&message->raw_data, &tensor->buffer, err));
    tensor->data = tensor->buffer->data;
    return GRUN_OK;
}

static void clear_stored(void *stored)
{
    grun_tensor_clear(&((grun_onnx_stored *)stored)->tensor);
}

static grun_status stored_new(grun_arena *arena, grun_onnx_stored **out, grun_error *err)
{
    *out = GRUN_ARENA_NEW(arena, grun_onnx_stored, 1);
    return *out ? grun_arena_defer(arena, clear_stored, *out, err)
                : grun_no_memory(err, "a tensor");
}

grun_status grun_onnx_tensor_read(const Onnx__TensorProto *message, const grun_model_source *source,
                                  grun_arena *arena, const grun_onnx_stored **out, grun_error *err)
{
    if (!message)
        return grun_invalid(err, "the tensor is missing");
    grun_onnx_stored *stored;
    GRUN_TRY(stored_new(arena, &stored, err));
    *out = stored;
    grun_tensor *tensor = &stored->tensor;
    grun_status status = grun_onnx_dtype_read(message->data_type, &tensor->dtype, err);
    if (status == GRUN_UNIMPLEMENTED) {
        stored->lacking = grun_arena_format(arena, "%s", err->message);
        return stored->lacking ? GRUN_OK : grun_no_memory(err, "a tensor");
    }
    GRUN_TRY(status);
    GRUN_TRY(grun_shape_from(message->dims, message->n_dims, &tensor->shape, err));
    GRUN_TRY(read_elements(message, source, tensor, err));
    return grun_tensor_check_elements(tensor, err);
}

/* Each value has one index into all the elements, or one for each dimension. */
static grun_status scatter(const grun_tensor *values, const grun_tensor *indices,
                           grun_tensor *dense, grun_error *err)
{
    size_t count = grun_tensor_count(values), size = grun_dtype_bytes(values->dtype);
    grun_shape dims =
        indices->shape.rank == 2 ? dense->shape : GRUN_SHAPE((int64_t)grun_tensor_count(dense));
    if (!grun_dtype_is_integer(indices->dtype) || grun_tensor_count(indices) != count * dims.rank)
        return grun_invalid(err, "its indices, %s%s, do not suit %zu values",
                            grun_dtype_text(indices->dtype), grun_shape_text(&indices->shape).text,
                            count);
    memset(dense->data, 0, grun_tensor_bytes(dense));
    for (size_t i = 0; i < count; i++) {
        int64_t at = 0;
        for (int d = 0; d < dims.rank; d++) {
            int64_t index = grun_element_int(indices->dtype, indices->data, i * dims.rank + d);
            if (index < 0 || index >= dims.dims[d])
                return grun_invalid(err, "the index of its value %zu is out of range", i);
            at = at * dims.dims[d] + index;
        }
        memcpy((char *)dense->data + at * size, (const char *)values->data + i * size, size);
    }
    return grun_tensor_own_strings(dense, err);
}

grun_status grun_onnx_sparse_read(const Onnx__SparseTensorProto *message,
                                  const grun_model_source *source, grun_arena *arena,
                                  const grun_onnx_stored **out, grun_error *err)
{
    const grun_onnx_stored *indices;
    GRUN_TRY(grun_onnx_tensor_read(message->values, source, arena, out, err));
    if ((*out)->lacking)
        return GRUN_OK;
    GRUN_TRY(grun_onnx_tensor_read(message->indices, source, arena, &indices, err));
    grun_onnx_stored *dense;
    grun_shape shape;
    const grun_tensor *values = &(*out)->tensor;
    GRUN_TRY(stored_new(arena, &dense, err));
    GRUN_TRY(grun_shape_from(message->dims, message->n_dims, &shape, err));
    GRUN_TRY(grun_tensor_init(&dense->tensor, values->dtype, &shape, err));
    *out = dense;
    return scatter(values, &indices->tensor, &dense->tensor, err);
}
