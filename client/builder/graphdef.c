/* Protobuf's wire format, written directly: packing a node through protobuf-c's descriptors would
 * cost more than all the rest of a lazy op. */
#include "client/builder/graphdef.h"

#include <string.h>

#include "client/array.h"
#include "common/rpc/tensorflow.h"
#include "common/varint.h"

#define PRODUCER 1205 /* TensorFlow 2.10 */

/* The fields of proto/tensorflow/graph.proto. */
enum {
    GRAPH_NODE = 1,
    GRAPH_VERSIONS = 4,
    VERSIONS_PRODUCER = 1
};
enum {
    NODE_NAME = 1,
    NODE_OP = 2,
    NODE_INPUT = 3,
    NODE_ATTR = 5,
    ENTRY_KEY = 1,
    ENTRY_VALUE = 2
};
enum {
    VALUE_LIST = 1,
    VALUE_S,
    VALUE_I,
    VALUE_F,
    VALUE_B,
    VALUE_TYPE,
    VALUE_SHAPE,
    VALUE_TENSOR
};
enum {
    LIST_FUNC = 9,
    VALUE_FUNC = 10,
    FUNC_NAME = 1
};
enum {
    SHAPE_DIM = 2,
    SHAPE_UNKNOWN_RANK = 3,
    DIM_SIZE = 1
};

enum {
    WIRE_VARINT = 0,
    WIRE_SIZED = 2,
    WIRE_FIXED32 = 5
};

static bool has_room(grun_graphdef *def, size_t size_bytes)
{
    grun_error ignored;
    def->refused = def->refused || GRUN_RESERVE(&def->bytes, size_bytes, &ignored) != GRUN_OK;
    return !def->refused;
}

static size_t store_varint(char *to, uint64_t number)
{
    size_t size_bytes = 0;
    for (; number >= 0x80; number >>= 7)
        to[size_bytes++] = (char)(number | 0x80);
    to[size_bytes++] = (char)number;
    return size_bytes;
}

static void put_head(grun_graphdef *def, int field, int wire_type, uint64_t number)
{
    if (!has_room(def, 1 + GRUN_MAX_VARINT_BYTES))
        return;
    char *end = def->bytes.items + def->bytes.count;
    *end = (char)(field << 3 | wire_type);
    def->bytes.count += 1 + store_varint(end + 1, number);
}

static void put_number(grun_graphdef *def, int field, int64_t number)
{
    put_head(def, field, WIRE_VARINT, (uint64_t)number);
}

static void put_bytes(grun_graphdef *def, int field, const void *data, size_t size_bytes)
{
    put_head(def, field, WIRE_SIZED, size_bytes);
    grun_graphdef_append(def, data, size_bytes);
}

static void put_float(grun_graphdef *def, int field, float number)
{
    grun_graphdef_append(def, &(char){ (char)(field << 3 | WIRE_FIXED32) }, 1);
    grun_graphdef_append(def, &number, sizeof number);
}

/* Leaves one byte for the size, which suits most messages. */
static size_t begin_message(grun_graphdef *def, int field)
{
    put_head(def, field, WIRE_SIZED, 0);
    return def->bytes.count;
}

static void end_message(grun_graphdef *def, size_t start)
{
    if (!has_room(def, GRUN_MAX_VARINT_BYTES))
        return;
    char head[GRUN_MAX_VARINT_BYTES], *body = def->bytes.items + start;
    size_t body_bytes = def->bytes.count - start, extra = store_varint(head, body_bytes) - 1;
    if (extra) {
        memmove(body + extra, body, body_bytes);
        memcpy(body, head + 1, extra);
        def->bytes.count += extra;
    }
    body[-1] = head[0];
}

static void put_shape(grun_graphdef *def, const grun_spec *spec)
{
    size_t shape = begin_message(def, VALUE_SHAPE);
    if (spec->rank < 0)
        put_number(def, SHAPE_UNKNOWN_RANK, true);
    for (int i = 0; i < spec->rank; i++) {
        size_t dim = begin_message(def, SHAPE_DIM);
        put_number(def, DIM_SIZE, spec->dims[i]);
        end_message(def, dim);
    }
    end_message(def, shape);
}

static void put_tensor(grun_graphdef *def, const grun_array *array)
{
    GRUN_SCOPED(grun_outgoing) outgoing = { 0 };
    grun_tensor view;
    Tensorflow__TensorProto *message;
    grun_error ignored;
    if (grun_array_to_tensor(array, &view, &ignored) ||
        grun_tf_tensor_write(&view, &outgoing, &message, &ignored)) {
        def->refused = true;
        return;
    }
    size_t size_bytes = protobuf_c_message_get_packed_size(&message->base);
    put_head(def, VALUE_TENSOR, WIRE_SIZED, size_bytes);
    if (has_room(def, size_bytes))
        def->bytes.count +=
            protobuf_c_message_pack(&message->base, (uint8_t *)def->bytes.items + def->bytes.count);
}

static void put_item(grun_graphdef *def, const grun_attr *attr, size_t i)
{
    const grun_string *texts = attr->values;
    switch (attr->kind) {
    case GRUN_ATTR_INT:
        put_number(def, VALUE_I, ((const int64_t *)attr->values)[i]);
        break;
    case GRUN_ATTR_FLOAT:
        put_float(def, VALUE_F, ((const float *)attr->values)[i]);
        break;
    case GRUN_ATTR_BOOL:
        put_number(def, VALUE_B, ((const bool *)attr->values)[i]);
        break;
    case GRUN_ATTR_STRING:
        put_bytes(def, VALUE_S, texts[i].data, texts[i].size);
        break;
    case GRUN_ATTR_DTYPE:
        put_number(def, VALUE_TYPE, grun_tf_type_of(((const grun_dtype *)attr->values)[i]));
        break;
    case GRUN_ATTR_SHAPE:
        put_shape(def, (const grun_spec *)attr->values + i);
        break;
    case GRUN_ATTR_TENSOR:
        put_tensor(def, (const grun_array *)attr->values + i);
        break;
    case GRUN_ATTR_FUNC: {
        size_t func = begin_message(def, attr->is_list ? LIST_FUNC : VALUE_FUNC);
        put_bytes(def, FUNC_NAME, texts[i].data, texts[i].size);
        end_message(def, func);
        break;
    }
    }
}

void grun_graphdef_attr(grun_graphdef *def, const grun_attr *attr)
{
    size_t entry = begin_message(def, NODE_ATTR);
    put_bytes(def, ENTRY_KEY, attr->name, strlen(attr->name));
    size_t value = begin_message(def, ENTRY_VALUE);
    if (attr->is_list) {
        size_t list = begin_message(def, VALUE_LIST);
        for (size_t i = 0; i < attr->count; i++)
            put_item(def, attr, i);
        end_message(def, list);
    } else {
        put_item(def, attr, 0);
    }
    end_message(def, value);
    end_message(def, entry);
}

static grun_status check_shape(const grun_spec *spec, grun_error *err)
{
    if (spec->rank < GRUN_UNKNOWN_RANK || spec->rank > GRUN_MAX_RANK)
        return grun_invalid(err, "a rank of %d is not from -1 to %d", spec->rank, GRUN_MAX_RANK);
    for (int i = 0; i < spec->rank; i++)
        if (spec->dims[i] < GRUN_UNKNOWN_DIM)
            return grun_invalid(err, "dimension %d is below -1", i);
    return GRUN_OK;
}

static grun_status check_item(const grun_attr *attr, size_t i, grun_error *err)
{
    switch (attr->kind) {
    case GRUN_ATTR_INT:
    case GRUN_ATTR_FLOAT:
    case GRUN_ATTR_BOOL:
        return GRUN_OK;
    case GRUN_ATTR_STRING:
    case GRUN_ATTR_FUNC: {
        const grun_string *text = (const grun_string *)attr->values + i;
        return text->data || !text->size ? GRUN_OK : grun_invalid(err, "a string has no data");
    }
    case GRUN_ATTR_DTYPE: {
        int dtype = (int)((const grun_dtype *)attr->values)[i];
        bool known = dtype > GRUN_NO_DTYPE && dtype < GRUN_ALL_DTYPES;
        return known ? GRUN_OK : grun_invalid(err, "%d is not a dtype", dtype);
    }
    case GRUN_ATTR_SHAPE:
        return check_shape((const grun_spec *)attr->values + i, err);
    case GRUN_ATTR_TENSOR:
        return grun_array_to_tensor((const grun_array *)attr->values + i, &(grun_tensor){ 0 }, err);
    }
    return grun_invalid(err, "%d is not a kind of attribute", (int)attr->kind);
}

grun_status grun_attr_check(const grun_attr *attr, grun_error *err)
{
    if (!attr->name || !*attr->name)
        return grun_invalid(err, "an attribute has no name");
    size_t count = attr->is_list ? attr->count : 1;
    if (count && !attr->values)
        return grun_invalid(err, "attribute \"%.100s\" has no value", attr->name);
    for (size_t i = 0; i < count; i++)
        if (check_item(attr, i, err) != GRUN_OK)
            return grun_error_prefix(err, "attribute \"%.100s\"", attr->name);
    return GRUN_OK;
}

grun_status grun_graphdef_status(const grun_graphdef *def, grun_error *err)
{
    return def->refused ? grun_no_memory(err, "a graph") : GRUN_OK;
}

void grun_graphdef_rewind(grun_graphdef *def, size_t size_bytes)
{
    def->bytes.count = size_bytes;
    def->refused = false;
}

void grun_graphdef_append(grun_graphdef *def, const void *data, size_t size_bytes)
{
    if (!size_bytes || !has_room(def, size_bytes))
        return;
    memcpy(def->bytes.items + def->bytes.count, data, size_bytes);
    def->bytes.count += size_bytes;
}

size_t grun_graphdef_begin_node(grun_graphdef *def, const char *name, const char *op)
{
    size_t mark = begin_message(def, GRAPH_NODE);
    put_bytes(def, NODE_NAME, name, strlen(name));
    put_bytes(def, NODE_OP, op, strlen(op));
    return mark;
}

void grun_graphdef_end_node(grun_graphdef *def, size_t mark)
{
    end_message(def, mark);
}

void grun_graphdef_input(grun_graphdef *def, const char *name)
{
    put_bytes(def, NODE_INPUT, name, strlen(name));
}

void grun_graphdef_version(grun_graphdef *def)
{
    size_t versions = begin_message(def, GRAPH_VERSIONS);
    put_number(def, VERSIONS_PRODUCER, PRODUCER);
    end_message(def, versions);
}
