/* Converting between tensors and the native protocol's messages. */
#include "common/rpc/tensors.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements travel as they lie in memory");
static_assert((int)GRAPHRUN__DTYPE__STRING == GRUN_STRING, "the two enums have the same numbers");

/* In chunks, the length of each string. */
typedef uint64_t wire_length;

static grun_status refuse_size(const grun_tensor *tensor, uint64_t want, uint64_t got,
                               const char *unit, grun_error *err)
{
    return grun_invalid(err, "a %s%s tensor needs %" PRIu64 " %s, but has %" PRIu64,
                        grun_dtype_text(tensor->dtype), grun_shape_text(&tensor->shape).text, want,
                        unit, got);
}

grun_status grun_tensor_check_elements(const grun_tensor *tensor, grun_error *err)
{
    if (tensor->dtype != GRUN_BOOL)
        return GRUN_OK;
    const uint8_t *bytes = tensor->data;
    uint8_t bits = 0;
    for (size_t i = 0, count = grun_tensor_count(tensor); i < count; i++)
        bits |= bytes[i];
    return bits > 1 ? grun_invalid(err, "a bool tensor holds a byte other than 0 or 1") : GRUN_OK;
}

/* Allocates the elements of a described string tensor, with room for their text after them. */
static grun_status allocate_strings(grun_tensor *tensor, uint64_t text_bytes, grun_error *err)
{
    if (text_bytes <= PTRDIFF_MAX)
        tensor->buffer = grun_buffer_new(grun_tensor_bytes(tensor) + text_bytes);
    if (!tensor->buffer)
        return grun_no_memory(err, "a string tensor");
    tensor->data = tensor->buffer->data;
    return GRUN_OK;
}

grun_status grun_tensor_describe(Graphrun__DType dtype, const int64_t *dims, size_t rank,
                                 grun_tensor *out, grun_error *err)
{
    grun_tensor tensor = { .dtype = (grun_dtype)dtype };
    if (!grun_dtype_bytes(tensor.dtype))
        return grun_invalid(err, "dtype %d is not an element type", (int)dtype);
    GRUN_TRY(grun_shape_from(dims, rank, &tensor.shape, err));
    *out = tensor;
    return GRUN_OK;
}

grun_status grun_spec_from_message(const Graphrun__TensorSpec *message, grun_dtype *dtype,
                                   grun_shape *shape, grun_error *err)
{
    if ((size_t)message->dtype >= GRUN_ALL_DTYPES)
        return grun_invalid(err, "dtype %d is not an element type", (int)message->dtype);
    *dtype = (grun_dtype)message->dtype;
    *shape = grun_shape_unknown(GRUN_UNKNOWN_RANK);
    return message->unknown_rank ? GRUN_OK
                                 : grun_shape_partial(message->shape, message->n_shape, shape, err);
}

Graphrun__TensorSpec *grun_spec_to_message(grun_arena *arena, const char *name, grun_dtype dtype,
                                           const grun_shape *shape)
{
    Graphrun__TensorSpec *message = grun_message_new(arena, &graphrun__tensor_spec__descriptor);
    if (message) {
        message->name = (char *)name;
        message->dtype = (Graphrun__DType)dtype;
        message->unknown_rank = shape->rank < 0;
        message->n_shape = (size_t)GRUN_MAX(shape->rank, 0);
        message->shape = (int64_t *)shape->dims;
    }
    return message;
}

/* ---- Whole tensors */

static grun_status read_strings(const Graphrun__Tensor *message, grun_tensor *tensor,
                                grun_error *err)
{
    size_t count = grun_tensor_count(tensor), text_bytes = 0;
    if (message->data.len)
        return grun_invalid(err, "a string tensor's elements belong in `strings`, not in `data`");
    if (message->n_strings != count)
        return refuse_size(tensor, count, message->n_strings, "strings", err);
    for (size_t i = 0; i < count; i++)
        text_bytes += message->strings[i].len;
    GRUN_TRY(allocate_strings(tensor, text_bytes, err));

    grun_string *strings = tensor->data;
    char *text = (char *)(strings + count);
    for (size_t i = 0; i < count; i++) {
        strings[i] = (grun_string){ text, message->strings[i].len };
        grun_payload_copy(&message->strings[i], text);
        text += strings[i].size;
    }
    return GRUN_OK;
}

static grun_status read_numbers(const Graphrun__Tensor *message, grun_tensor *tensor,
                                grun_error *err)
{
    if (message->n_strings)
        return grun_invalid(err, "a %s tensor's elements belong in `data`, not in `strings`",
                            grun_dtype_text(tensor->dtype));
    if (message->data.len != grun_tensor_bytes(tensor))
        return refuse_size(tensor, grun_tensor_bytes(tensor), message->data.len, "bytes", err);
    GRUN_TRY(grun_payload_share(&message->data, &tensor->buffer, err));
    tensor->data = tensor->buffer->data;
    return grun_tensor_check_elements(tensor, err);
}

grun_status grun_tensor_from_message(const Graphrun__Tensor *message, grun_tensor *out,
                                     grun_error *err)
{
    if (*message->overflow_handle)
        return grun_invalid(err, "the tensor has an `overflow_handle` in place of its elements");
    GRUN_SCOPED(grun_tensor) tensor = { 0 };
    GRUN_TRY(grun_tensor_describe(message->dtype, message->shape, message->n_shape, &tensor, err));
    GRUN_TRY((tensor.dtype == GRUN_STRING ? read_strings : read_numbers)(message, &tensor, err));
    *out = GRUN_MOVE(tensor);
    return GRUN_OK;
}

static grun_status lend_strings(const grun_tensor *tensor, grun_outgoing *outgoing,
                                Graphrun__Tensor *message, grun_error *err)
{
    const grun_string *strings = tensor->data;
    message->n_strings = grun_tensor_count(tensor);
    message->strings = GRUN_ARENA_NEW(&outgoing->arena, ProtobufCBinaryData, message->n_strings);
    if (!message->strings)
        return grun_no_memory(err, "a message");
    if (tensor->buffer)
        GRUN_TRY(grun_arena_hold(&outgoing->arena, tensor->buffer, err));
    for (size_t i = 0; i < message->n_strings; i++) {
        grun_buffer *keeper = strings[i].size >= GRUN_BULK_BYTES ? tensor->buffer : NULL;
        GRUN_TRY(grun_outgoing_lend(outgoing, &message->strings[i], strings[i].data,
                                    strings[i].size, keeper, err));
    }
    return GRUN_OK;
}

grun_status grun_tensor_to_message(const grun_tensor *tensor, grun_outgoing *outgoing,
                                   Graphrun__Tensor **out, grun_error *err)
{
    GRUN_TRY(grun_dtype_expect_elements(tensor->dtype, err));
    size_t rank = (size_t)tensor->shape.rank;
    Graphrun__Tensor *message = grun_message_new(&outgoing->arena, &graphrun__tensor__descriptor);
    int64_t *dims = grun_arena_copy(&outgoing->arena, tensor->shape.dims, rank * sizeof *dims);
    if (!message || !dims)
        return grun_no_memory(err, "a message");
    message->dtype = (Graphrun__DType)tensor->dtype;
    message->shape = dims;
    message->n_shape = rank;
    if (tensor->dtype == GRUN_STRING)
        GRUN_TRY(lend_strings(tensor, outgoing, message, err));
    else
        GRUN_TRY(grun_outgoing_lend(outgoing, &message->data, tensor->data,
                                    grun_tensor_bytes(tensor), tensor->buffer, err));
    *out = message;
    return GRUN_OK;
}

size_t grun_tensor_wire_bytes(const grun_tensor *tensor)
{
    if (tensor->dtype != GRUN_STRING)
        return grun_tensor_bytes(tensor);
    const grun_string *strings = tensor->data;
    size_t size_bytes = 0;
    for (size_t i = 0, count = grun_tensor_count(tensor); i < count; i++)
        size_bytes += sizeof(wire_length) + strings[i].size;
    return size_bytes;
}

/* ---- Cutting into chunks */

Graphrun__TensorHeader grun_chunker_header(const grun_chunker *chunker)
{
    Graphrun__TensorHeader header = GRAPHRUN__TENSOR_HEADER__INIT;
    header.dtype = (Graphrun__DType)chunker->tensor->dtype;
    header.shape = (int64_t *)chunker->tensor->shape.dims;
    header.n_shape = (size_t)chunker->tensor->shape.rank;
    header.size_bytes = grun_tensor_wire_bytes(chunker->tensor);
    return header;
}

/* Fills a chunk with the next lengths and text, and returns its size. */
static size_t gather_strings(grun_chunker *chunker, char *chunk)
{
    const grun_string *strings = chunker->tensor->data;
    size_t count = grun_tensor_count(chunker->tensor), used = 0;
    for (size_t i = chunker->offset_bytes / sizeof(wire_length);
         i < count && used < GRUN_CHUNK_BYTES; i++, used += sizeof(wire_length))
        memcpy(chunk + used, &(wire_length){ strings[i].size }, sizeof(wire_length));

    while (chunker->string < count && used < GRUN_CHUNK_BYTES) {
        const grun_string *string = &strings[chunker->string];
        size_t piece =
            GRUN_MIN(string->size - chunker->string_offset_bytes, GRUN_CHUNK_BYTES - used);
        if (piece)
            memcpy(chunk + used, string->data + chunker->string_offset_bytes, piece);
        used += piece;
        chunker->string_offset_bytes += piece;
        if (chunker->string_offset_bytes == string->size) {
            chunker->string++;
            chunker->string_offset_bytes = 0;
        }
    }
    return used;
}

grun_status grun_chunker_next(grun_chunker *chunker, grun_outgoing *outgoing,
                              ProtobufCBinaryData *chunk, grun_error *err)
{
    const grun_tensor *tensor = chunker->tensor;
    if (tensor->dtype == GRUN_STRING) {
        GRUN_AUTO(grun_buffer) gathered = grun_buffer_new(GRUN_CHUNK_BYTES);
        if (!gathered)
            return grun_no_memory(err, "a chunk");
        size_t size_bytes = gather_strings(chunker, gathered->data);
        GRUN_TRY(grun_outgoing_lend(outgoing, chunk, gathered->data, size_bytes, gathered, err));
    } else {
        size_t left_bytes = grun_tensor_bytes(tensor) - chunker->offset_bytes;
        const char *data = left_bytes ? (char *)tensor->data + chunker->offset_bytes : NULL;
        GRUN_TRY(grun_outgoing_lend(outgoing, chunk, data, GRUN_MIN(left_bytes, GRUN_CHUNK_BYTES),
                                    tensor->buffer, err));
    }
    chunker->offset_bytes += chunk->len;
    return GRUN_OK;
}

/* ---- Joining chunks
 *
 * The chunks of a string tensor fill the end of its buffer, so that the text lands in its final
 * place and the lengths in the back half of the elements, which are then made from them. */

grun_status grun_assembler_init(grun_assembler *out, const Graphrun__TensorHeader *header,
                                grun_error *err)
{
    if (!header)
        return grun_invalid(err, "the first message has no header");
    grun_tensor tensor;
    GRUN_TRY(grun_tensor_describe(header->dtype, header->shape, header->n_shape, &tensor, err));

    uint64_t size_bytes = header->size_bytes;
    if (tensor.dtype == GRUN_STRING) {
        size_t lengths_bytes = grun_tensor_count(&tensor) * sizeof(wire_length);
        if (size_bytes < lengths_bytes)
            return refuse_size(&tensor, lengths_bytes, size_bytes, "bytes for its lengths", err);
        GRUN_TRY(allocate_strings(&tensor, size_bytes - lengths_bytes, err));
    } else {
        if (size_bytes && size_bytes != grun_tensor_bytes(&tensor))
            return refuse_size(&tensor, grun_tensor_bytes(&tensor), size_bytes, "bytes", err);
        size_bytes = grun_tensor_bytes(&tensor);
        GRUN_TRY(grun_tensor_init(&tensor, tensor.dtype, &tensor.shape, err));
    }
    *out = (grun_assembler){
        .tensor = tensor,
        .next = (char *)tensor.data + tensor.buffer->size_bytes - size_bytes,
        .size_bytes = size_bytes,
        .missing_bytes = size_bytes,
    };
    return GRUN_OK;
}

void grun_assembler_clear(grun_assembler *assembler)
{
    grun_tensor_clear(&assembler->tensor);
}

grun_status grun_assembler_add(grun_assembler *assembler, const ProtobufCBinaryData *chunk,
                               grun_error *err)
{
    if (chunk->len > assembler->missing_bytes)
        return grun_invalid(err, "the chunks hold more than the tensor's %zu bytes",
                            assembler->size_bytes);
    grun_payload_copy(chunk, assembler->next);
    assembler->next += chunk->len;
    assembler->missing_bytes -= chunk->len;
    return GRUN_OK;
}

static grun_status point_at_text(const grun_assembler *assembler, grun_error *err)
{
    static_assert(sizeof(grun_string) >= sizeof(wire_length), "elements never overtake lengths");
    grun_string *strings = assembler->tensor.data;
    size_t count = grun_tensor_count(&assembler->tensor), i = 0;
    const char *text = (char *)(strings + count), *end = assembler->next;
    const char *lengths = end - assembler->size_bytes;
    for (wire_length length; i < count; i++, text += length) {
        memcpy(&length, lengths + i * sizeof length, sizeof length);
        if (length > (size_t)(end - text))
            break;
        strings[i] = (grun_string){ text, length };
    }
    if (i < count || text != end)
        return grun_invalid(err, "the lengths of the strings do not add up to their text");
    return GRUN_OK;
}

grun_status grun_assembler_finish(grun_assembler *assembler, grun_tensor *out, grun_error *err)
{
    if (assembler->missing_bytes)
        return refuse_size(&assembler->tensor, assembler->size_bytes,
                           assembler->size_bytes - assembler->missing_bytes, "bytes", err);
    if (assembler->tensor.dtype == GRUN_STRING)
        GRUN_TRY(point_at_text(assembler, err));
    GRUN_TRY(grun_tensor_check_elements(&assembler->tensor, err));
    *out = GRUN_MOVE(assembler->tensor);
    return GRUN_OK;
}
