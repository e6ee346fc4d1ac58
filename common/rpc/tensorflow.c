/* Converting between TensorProto and our tensors. */
#include "common/rpc/tensorflow.h"

#include <inttypes.h>
#include <string.h>

#include "common/varint.h"

static const int32_t type_numbers[GRUN_ALL_DTYPES] = {
    [GRUN_F32] = 1,      [GRUN_F64] = 2,  [GRUN_I32] = 3,
    [GRUN_U8] = 4,       [GRUN_I16] = 5,  [GRUN_I8] = 6,
    [GRUN_STRING] = 7,   [GRUN_I64] = 9,  [GRUN_BOOL] = 10,
    [GRUN_BF16] = 14,    [GRUN_U16] = 17, [GRUN_F16] = 19,
    [GRUN_U32] = 22,     [GRUN_U64] = 23, [GRUN_RESOURCE] = GRUN_TF_RESOURCE,
    [GRUN_VARIANT] = 21,
};

static const char *const unsupported_types[] = {
    [8] = "complex64",
    [11] = "qint8",
    [12] = "quint8",
    [13] = "qint32",
    [15] = "qint16",
    [16] = "quint16",
    [18] = "complex128",
    [24] = "float8_e5m2",
    [25] = "float8_e4m3fn",
    [26] = "float8_e4m3fnuz",
    [27] = "float8_e4m3b11fnuz",
    [28] = "float8_e5m2fnuz",
    [29] = "int4",
    [30] = "uint4",
    [31] = "int2",
    [32] = "uint2",
    [33] = "float4_e2m1fn",
};

/* A reference to a variable has the number of its type plus this. */
#define REFERENCE 100

grun_status grun_tf_dtype_read(int32_t type, grun_dtype *out, grun_error *err)
{
    int32_t base = type > REFERENCE ? type - REFERENCE : type;
    for (grun_dtype dtype = GRUN_BOOL; dtype < GRUN_ALL_DTYPES; dtype++) {
        if (type_numbers[dtype] == base) {
            *out = dtype;
            return GRUN_OK;
        }
    }
    if ((size_t)base < GRUN_COUNT(unsupported_types) && unsupported_types[base])
        return grun_fail(err, GRUN_UNIMPLEMENTED, "the type %s is not supported",
                         unsupported_types[base]);
    return grun_invalid(err, "%" PRId32 " is not the number of a type", type);
}

bool grun_tf_type_named(const char *name, int32_t *out)
{
    static const char *const spellings[GRUN_COUNT(unsupported_types)] = {
        [0] = "invalid", [1] = "float",     [2] = "double",
        [19] = "half",   [20] = "resource", [21] = "variant",
    };
    if (strncasecmp(name, "DT_", strlen("DT_")) != 0)
        return false;
    name += strlen("DT_");
    for (int32_t type = 0; type < (int32_t)GRUN_COUNT(spellings); type++) {
        const char *known = spellings[type] ? spellings[type] : unsupported_types[type];
        for (grun_dtype dtype = GRUN_BOOL; !known && dtype < GRUN_DTYPES; dtype++)
            known = type_numbers[dtype] == type ? grun_dtype_text(dtype) : NULL;
        if (!known || strncasecmp(name, known, strlen(known)) != 0)
            continue;
        const char *rest = name + strlen(known);
        *out = type + (*rest ? REFERENCE : 0);
        if (!*rest || strcasecmp(rest, "_REF") == 0)
            return true;
    }
    return false;
}

int32_t grun_tf_type_of(grun_dtype dtype)
{
    return type_numbers[dtype];
}

grun_status grun_tf_shape_read(const Tensorflow__TensorShapeProto *message, grun_shape *out,
                               grun_error *err)
{
    size_t rank = message ? message->n_dim : 0;
    if (rank > GRUN_MAX_RANK)
        return grun_invalid(err, "a shape has %zu dimensions, and the limit is %d", rank,
                            GRUN_MAX_RANK);
    grun_shape shape = { .rank = message && message->unknown_rank ? GRUN_UNKNOWN_RANK : (int)rank };
    for (int i = 0; i < shape.rank; i++) {
        shape.dims[i] = message->dim[i]->size;
        if (shape.dims[i] < GRUN_UNKNOWN_DIM)
            return grun_invalid(err, "dimension %d is negative: %" PRId64, i, shape.dims[i]);
    }
    GRUN_TRY(grun_shape_check(&shape, err));
    *out = shape;
    return GRUN_OK;
}

/* Points `items` into content that holds `count` lengths and then that many runs of bytes. */
static grun_status split_content(const ProtobufCBinaryData *content, grun_string *items,
                                 size_t count, grun_error *err)
{
    grun_string left = { (const char *)content->data, content->len };
    for (size_t i = 0; i < count; i++) {
        uint64_t length;
        if (!grun_varint_take(&left, &length) || length > UINT32_MAX)
            return grun_invalid(err, "tensor_content has no valid length for element %zu", i);
        items[i].size = length;
    }
    for (size_t i = 0; i < count; i++) {
        if (items[i].size > left.size)
            return grun_invalid(err, "tensor_content ends within element %zu", i);
        items[i].data = left.data;
        left = (grun_string){ left.data + items[i].size, left.size - items[i].size };
    }
    if (left.size)
        return grun_invalid(err, "tensor_content has %zu bytes after its last element", left.size);
    return GRUN_OK;
}

/* Fills a tensor with copies of the last of its first `given` elements, or with zeros. */
static void repeat_last(grun_tensor *tensor, size_t given)
{
    size_t size = grun_dtype_bytes(tensor->dtype), total = grun_tensor_bytes(tensor);
    if (!given) {
        memset(tensor->data, 0, total);
        return;
    }
    char *run = (char *)tensor->data + (given - 1) * size;
    total -= (given - 1) * size;
    for (size_t done = size; done < total; done *= 2)
        memcpy(run + done, run, GRUN_MIN(done, total - done));
}

static grun_status read_strings(const Tensorflow__TensorProto *message, const grun_shape *shape,
                                grun_tensor *out, grun_error *err)
{
    const ProtobufCBinaryData *content = &message->tensor_content;
    size_t count = (size_t)grun_shape_count(shape);
    if (content->len && content->len < count)
        return grun_invalid(err, "tensor_content has %zu bytes, too few for %zu strings",
                            content->len, count);
    GRUN_SCOPED(grun_tensor) views = { 0 };
    GRUN_TRY(grun_tensor_init(&views, GRUN_STRING, shape, err));
    grun_string *items = views.data;
    if (content->len) {
        GRUN_TRY(split_content(content, items, count, err));
    } else {
        size_t given = GRUN_MIN(message->n_string_val, count);
        for (size_t i = 0; i < given; i++)
            items[i] = (grun_string){ (const char *)message->string_val[i].data,
                                      message->string_val[i].len };
        repeat_last(&views, given);
    }
    return grun_tensor_copy(out, &views, err);
}

static grun_status read_content(const ProtobufCBinaryData *content, grun_dtype dtype,
                                const grun_shape *shape, grun_tensor *out, grun_error *err)
{
    grun_tensor tensor = { .dtype = dtype, .shape = *shape };
    if (content->len != grun_tensor_bytes(&tensor))
        return grun_invalid(err, "tensor_content has %zu bytes, but %s%s takes %zu", content->len,
                            grun_dtype_text(dtype), grun_shape_text(shape).text,
                            grun_tensor_bytes(&tensor));
    if (dtype == GRUN_BOOL) {
        uint8_t bits = 0;
        for (size_t i = 0; i < content->len; i++)
            bits |= content->data[i];
        if (bits > 1)
            return grun_invalid(err, "tensor_content has a bool that is neither 0 nor 1");
    }
    GRUN_TRY(grun_payload_share(content, &tensor.buffer, err));
    tensor.data = tensor.buffer->data;
    *out = tensor;
    return GRUN_OK;
}

/* Stores the elements that the list for the tensor's type holds, and returns how many. */
static size_t copy_list(const Tensorflow__TensorProto *message, grun_tensor *tensor)
{
    size_t count = grun_tensor_count(tensor);
#define COPY(T, list)                                 \
    count = GRUN_MIN(count, message->n_##list);       \
    for (size_t i = 0; i < count; i++)                \
        ((T *)tensor->data)[i] = (T)message->list[i]; \
    return count

    switch (tensor->dtype) {
    case GRUN_BOOL:
        COPY(bool, bool_val);
    case GRUN_I8:
    case GRUN_U8:
        COPY(uint8_t, int_val);
    case GRUN_I16:
    case GRUN_U16:
        COPY(uint16_t, int_val);
    case GRUN_I32:
        COPY(int32_t, int_val);
    case GRUN_U32:
        COPY(uint32_t, uint32_val);
    case GRUN_I64:
        COPY(int64_t, int64_val);
    case GRUN_U64:
        COPY(uint64_t, uint64_val);
    case GRUN_F16:
    case GRUN_BF16:
        COPY(uint16_t, half_val);
    case GRUN_F32:
        COPY(float, float_val);
    default:
        COPY(double, double_val);
    }
#undef COPY
}

grun_status grun_tf_tensor_read(const Tensorflow__TensorProto *message, grun_tensor *out,
                                grun_error *err)
{
    grun_dtype dtype;
    grun_shape shape;
    GRUN_TRY(grun_tf_dtype_read(message->dtype, &dtype, err));
    GRUN_TRY(grun_dtype_expect_elements(dtype, err));
    GRUN_TRY(grun_tf_shape_read(message->tensor_shape, &shape, err));
    if (!grun_shape_known(&shape))
        return grun_invalid(err, "a tensor's shape must be known, but is %s",
                            grun_shape_text(&shape).text);
    if (dtype == GRUN_STRING)
        return read_strings(message, &shape, out, err);
    if (message->tensor_content.len)
        return read_content(&message->tensor_content, dtype, &shape, out, err);
    GRUN_TRY(grun_tensor_init(out, dtype, &shape, err));
    repeat_last(out, copy_list(message, out));
    return GRUN_OK;
}

grun_status grun_tf_resource_read(const Tensorflow__TensorProto *message, grun_arena *arena,
                                  const Tensorflow__ResourceHandleProto **out, grun_error *err)
{
    if (message->tensor_shape && message->tensor_shape->n_dim)
        return grun_invalid(err, "a resource must be a scalar");
    if (message->tensor_content.len) {
        grun_string element;
        GRUN_TRY(split_content(&message->tensor_content, &element, 1, err));
        return grun_decode_bytes(&tensorflow__resource_handle_proto__descriptor, element.data,
                                 element.size, arena, out, err);
    }
    if (!message->n_resource_handle_val)
        return grun_invalid(err, "the resource is empty");
    *out = message->resource_handle_val[0];
    return GRUN_OK;
}

/* Strings go in the list, since `tf.make_ndarray` cannot read them from content. */
static grun_status write_strings(const grun_tensor *tensor, grun_outgoing *outgoing,
                                 Tensorflow__TensorProto *message, grun_error *err)
{
    const grun_string *items = tensor->data;
    message->n_string_val = grun_tensor_count(tensor);
    message->string_val =
        GRUN_ARENA_NEW(&outgoing->arena, ProtobufCBinaryData, message->n_string_val);
    if (!message->string_val)
        return grun_no_memory(err, "a reply");
    for (size_t i = 0; i < message->n_string_val; i++)
        GRUN_TRY(grun_outgoing_lend(outgoing, &message->string_val[i], items[i].data, items[i].size,
                                    tensor->buffer, err));
    return GRUN_OK;
}

grun_status grun_tf_tensor_write(const grun_tensor *tensor, grun_outgoing *outgoing,
                                 Tensorflow__TensorProto **out, grun_error *err)
{
    GRUN_TRY(grun_dtype_expect_elements(tensor->dtype, err));
    struct parts {
        Tensorflow__TensorProto tensor;
        Tensorflow__TensorShapeProto shape;
        Tensorflow__TensorShapeProto__Dim *list[GRUN_MAX_RANK];
        Tensorflow__TensorShapeProto__Dim dims[];
    } * parts;
    size_t rank = (size_t)tensor->shape.rank;
    parts = grun_arena_alloc(&outgoing->arena, 1, sizeof *parts + rank * sizeof *parts->dims);
    if (!parts)
        return grun_no_memory(err, "a reply");

    for (size_t i = 0; i < rank; i++) {
        parts->list[i] = &parts->dims[i];
        tensorflow__tensor_shape_proto__dim__init(&parts->dims[i]);
        parts->dims[i].size = tensor->shape.dims[i];
    }
    tensorflow__tensor_shape_proto__init(&parts->shape);
    parts->shape.dim = parts->list;
    parts->shape.n_dim = rank;

    Tensorflow__TensorProto *message = &parts->tensor;
    tensorflow__tensor_proto__init(message);
    message->dtype = type_numbers[tensor->dtype];
    message->tensor_shape = &parts->shape;
    if (tensor->dtype == GRUN_STRING)
        GRUN_TRY(write_strings(tensor, outgoing, message, err));
    else
        GRUN_TRY(grun_outgoing_lend(outgoing, &message->tensor_content, tensor->data,
                                    grun_tensor_bytes(tensor), tensor->buffer, err));
    *out = message;
    return GRUN_OK;
}
