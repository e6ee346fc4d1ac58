/* A file is the size of a JSON header, the header, and the data. Numbers are the one entry "value".
 * safetensors has no strings, so those are the entries "lengths" and "text". */
#include "server/runtime/durable/tensor_file.h"

#include <errno.h>
#include <fcntl.h>
#include <isa-l/crc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/json.h"

#define VERSION 1
#define MOST_HEADER_BYTES 65536
#define OUR_HEADER_BYTES 1024 /* with the longest name, all escaped, and the longest shape */
/* Data is summed and moved in pieces that stay in the cache between the two. */
#define PIECE_BYTES ((size_t)512 << 10)
/* The disk is started on each stretch while we write the next, which leaves little for fsync. */
#define STRETCH_BYTES ((size_t)8 << 20)

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are written as they lie");

/* Of the first entry, which for strings holds their lengths. */
static const char *const dtype_names[GRUN_DTYPES] = {
    [GRUN_BOOL] = "BOOL", [GRUN_I8] = "I8",      [GRUN_I16] = "I16",   [GRUN_I32] = "I32",
    [GRUN_I64] = "I64",   [GRUN_U8] = "U8",      [GRUN_U16] = "U16",   [GRUN_U32] = "U32",
    [GRUN_U64] = "U64",   [GRUN_F16] = "F16",    [GRUN_BF16] = "BF16", [GRUN_F32] = "F32",
    [GRUN_F64] = "F64",   [GRUN_STRING] = "U64",
};

grun_status grun_disk_explain(grun_error *err, const char *doing)
{
    int cause = errno;
    bool lacks = cause == ENOSPC || cause == EDQUOT || cause == EFBIG || cause == ENOMEM ||
                 cause == EMFILE || cause == ENFILE;
    return grun_fail(err, lacks ? GRUN_RESOURCE_EXHAUSTED : GRUN_INTERNAL, "%s: %s", doing,
                     strerror(cause));
}

static size_t count_of(const grun_tensor_header *header)
{
    return (size_t)grun_shape_count(&header->shape);
}

static size_t first_entry_bytes(const grun_tensor_header *header)
{
    bool is_string = header->dtype == GRUN_STRING;
    return count_of(header) * (is_string ? sizeof(uint64_t) : grun_dtype_bytes(header->dtype));
}

size_t grun_tensor_header_held_bytes(const grun_tensor_header *header)
{
    return count_of(header) * grun_dtype_bytes(header->dtype) + header->text_bytes;
}

/* The checksum starts with what gives the data its meaning. */
static uint32_t crc_of_meaning(const grun_tensor_header *header)
{
    char text[sizeof header->name + sizeof "bfloat16\n" + sizeof(grun_shape_string)];
    int length = snprintf(text, sizeof text, "%s\n%s%s\n", header->name,
                          grun_dtype_text(header->dtype), grun_shape_text(&header->shape).text);
    return crc32_gzip_refl(0, (const unsigned char *)text, (size_t)length);
}

/* ---- Writing */

/* Returns the size of all that precedes the data, which no checksum changes. */
static size_t spell_header(const grun_tensor_header *header, char out[OUR_HEADER_BYTES])
{
    char *const json = out + sizeof(uint64_t), *at = json;
    at += sprintf(at, "{\"__metadata__\":{\"graphrun\":\"%d\",\"crc32\":\"%08x\",\"name\":\"",
                  VERSION, header->crc);
    for (const char *letter = header->name; *letter; *at++ = *letter++)
        if (*letter == '"' || *letter == '\\')
            *at++ = '\\';
    size_t end = first_entry_bytes(header);
    at += sprintf(at, "\"},\"%s\":{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":[0,%zu]}",
                  header->dtype == GRUN_STRING ? "lengths" : "value", dtype_names[header->dtype],
                  grun_shape_text(&header->shape).text, end);
    if (header->dtype == GRUN_STRING)
        at += sprintf(at, ",\"text\":{\"dtype\":\"U8\",\"shape\":[%zu],\"data_offsets\":[%zu,%zu]}",
                      header->text_bytes, end, end + header->text_bytes);
    *at++ = '}';
    while ((at - out) % GRUN_ALIGNMENT)
        *at++ = ' ';
    memcpy(out, &(uint64_t){ (uint64_t)(at - json) }, sizeof(uint64_t));
    return (size_t)(at - out);
}

grun_tensor_header grun_tensor_file_plan(const char *name, const grun_tensor *value)
{
    grun_tensor_header header = { .dtype = value->dtype, .shape = value->shape };
    snprintf(header.name, sizeof header.name, "%s", name);
    const grun_string *strings = value->data;
    for (size_t i = 0, n = value->dtype == GRUN_STRING ? count_of(&header) : 0; i < n; i++)
        header.text_bytes += strings[i].size;
    header.data_at = spell_header(&header, (char[OUR_HEADER_BYTES]){ 0 });
    header.file_bytes = header.data_at + first_entry_bytes(&header) + header.text_bytes;
    return header;
}

typedef struct writer {
    int fd;
    const grun_stop *stop;
    size_t at, started_at; /* the disk has been started on what precedes the second */
    uint32_t crc;
    char *gathered; /* room for a piece */
    size_t gathered_bytes;
} writer;

static grun_status write_at(int fd, const char *data, size_t size_bytes, size_t at, grun_error *err)
{
    for (size_t done = 0; done < size_bytes;) {
        ssize_t wrote = pwrite(fd, data + done, size_bytes - done, (off_t)(at + done));
        if (wrote < 0 && errno != EINTR)
            return grun_disk_fail(err, "writing to the state folder");
        done += (size_t)GRUN_MAX(wrote, 0);
    }
    return GRUN_OK;
}

static grun_status write_data(writer *to, const char *data, size_t size_bytes, grun_error *err)
{
    for (size_t done = 0, piece; done < size_bytes; done += piece) {
        GRUN_TRY(grun_stop_check(to->stop, err));
        piece = GRUN_MIN(size_bytes - done, PIECE_BYTES);
        to->crc = crc32_gzip_refl(to->crc, (const unsigned char *)data + done, piece);
        GRUN_TRY(write_at(to->fd, data + done, piece, to->at, err));
        to->at += piece;
        if (to->at - to->started_at < STRETCH_BYTES)
            continue;
        /* Only a hint: fsync reports whatever goes wrong. */
        sync_file_range(to->fd, (off_t)to->started_at, STRETCH_BYTES, SYNC_FILE_RANGE_WRITE);
        to->started_at += STRETCH_BYTES;
    }
    return GRUN_OK;
}

static grun_status flush(writer *to, grun_error *err)
{
    return write_data(to, to->gathered, GRUN_MOVE(to->gathered_bytes), err);
}

static grun_status gather(writer *to, const void *data, size_t size_bytes, grun_error *err)
{
    if (size_bytes > PIECE_BYTES - to->gathered_bytes)
        GRUN_TRY(flush(to, err));
    if (!size_bytes || size_bytes > PIECE_BYTES)
        return write_data(to, data, size_bytes, err);
    memcpy(to->gathered + to->gathered_bytes, data, size_bytes);
    to->gathered_bytes += size_bytes;
    return GRUN_OK;
}

static grun_status write_strings(writer to, const grun_tensor *value, uint32_t *crc,
                                 grun_error *err)
{
    GRUN_AUTO_FREE char *room = to.gathered = grun_alloc(PIECE_BYTES, 1);
    if (!room)
        return grun_no_memory(err, "writing strings");
    const grun_string *strings = value->data;
    size_t count = grun_tensor_count(value);
    for (size_t i = 0; i < count; i++)
        GRUN_TRY(gather(&to, &(uint64_t){ strings[i].size }, sizeof(uint64_t), err));
    for (size_t i = 0; i < count; i++)
        GRUN_TRY(gather(&to, strings[i].data, strings[i].size, err));
    GRUN_TRY(flush(&to, err));
    *crc = to.crc;
    return GRUN_OK;
}

grun_status grun_tensor_file_write(int fd, grun_tensor_header *header, const grun_tensor *value,
                                   const grun_stop *stop, grun_error *err)
{
    writer to = { fd, stop, .at = header->data_at, .crc = crc_of_meaning(header) };
    if (value->dtype == GRUN_STRING)
        GRUN_TRY(write_strings(to, value, &to.crc, err));
    else
        GRUN_TRY(write_data(&to, value->data, grun_tensor_bytes(value), err));
    header->crc = to.crc;
    char text[OUR_HEADER_BYTES];
    return write_at(fd, text, spell_header(header, text), 0, err);
}

/* ---- Reading the header */

typedef struct source {
    int fd;
    size_t size_bytes;
    const grun_stop *stop;
} source;

/* The range lies within the source's size. */
static grun_status read_at(const source *from, void *out, size_t size_bytes, size_t at,
                           grun_error *err)
{
    for (size_t done = 0; done < size_bytes;) {
        ssize_t got = pread(from->fd, (char *)out + done, size_bytes - done, (off_t)(at + done));
        if (!got)
            return grun_damaged(err, "it shrank while it was read");
        if (got < 0 && errno != EINTR)
            return grun_disk_fail(err, "reading its file");
        done += (size_t)GRUN_MAX(got, 0);
    }
    return GRUN_OK;
}

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

/* -1 for what is no integer. */
static int64_t number_at(const json_t *array, size_t i)
{
    const json_t *item = json_array_get(array, i);
    return json_is_integer(item) ? json_integer_value(item) : -1;
}

static bool is_spelled_with(const char *text, const char *letters, size_t least, size_t most)
{
    size_t length = strspn(text, letters);
    return !text[length] && length >= least && length <= most;
}

static grun_status parse_metadata(const json_t *metadata, grun_tensor_header *out, grun_error *err)
{
    const char *digits = text_of(metadata, "graphrun");
    long version = is_spelled_with(digits, "0123456789", 1, 9) ? strtol(digits, NULL, 10) : 0;
    if (!version)
        return grun_damaged(err, "it has no format version");
    if (version > VERSION)
        return grun_fail(err, GRUN_FAILED_PRECONDITION,
                         "its file has format version %ld, and this graphrund reads up to %d",
                         version, VERSION);
    const char *crc = text_of(metadata, "crc32"), *name = text_of(metadata, "name");
    if (!is_spelled_with(crc, "0123456789abcdef", 8, 8))
        return grun_damaged(err, "it has no checksum");
    if (grun_handle_check_name(name, err) != GRUN_OK)
        return grun_damaged(err, "it has no valid name");
    out->crc = (uint32_t)strtoul(crc, NULL, 16);
    memcpy(out->name, name, strlen(name) + 1);
    return GRUN_OK;
}

/* Reads the dtype and shape of an entry whose bytes must start at `*at`, and steps past them. */
static grun_status parse_entry(const json_t *root, const char *key, size_t *at, grun_tensor *out,
                               grun_error *err)
{
    const json_t *entry = json_object_get(root, key), *shape = json_object_get(entry, "shape");
    out->dtype = GRUN_NO_DTYPE;
    for (int dtype = GRUN_NO_DTYPE + 1; dtype < GRUN_STRING; dtype++)
        if (strcmp(text_of(entry, "dtype"), dtype_names[dtype]) == 0)
            out->dtype = (grun_dtype)dtype;
    int64_t dims[GRUN_MAX_RANK];
    for (size_t i = 0; i < GRUN_MAX_RANK; i++)
        dims[i] = number_at(shape, i);
    if (!out->dtype || !json_is_array(shape) || json_array_size(shape) > GRUN_MAX_RANK ||
        grun_shape_from(dims, json_array_size(shape), &out->shape, err) != GRUN_OK)
        return grun_damaged(err, "it has no \"%s\" with a valid dtype and shape", key);

    const json_t *offsets = json_object_get(entry, "data_offsets");
    size_t end = *at + grun_tensor_bytes(out);
    if (json_array_size(offsets) != 2 || number_at(offsets, 0) != (int64_t)*at ||
        number_at(offsets, 1) != (int64_t)end)
        return grun_damaged(err, "the offsets of \"%s\" do not fit its shape", key);
    *at = end;
    return GRUN_OK;
}

static grun_status parse_entries(const json_t *root, grun_tensor_header *out, grun_error *err)
{
    bool is_string = json_object_get(root, "lengths");
    size_t data_bytes = 0;
    grun_tensor first, text;
    GRUN_TRY(parse_entry(root, is_string ? "lengths" : "value", &data_bytes, &first, err));
    if (is_string) {
        GRUN_TRY(parse_entry(root, "text", &data_bytes, &text, err));
        if (first.dtype != GRUN_U64 || text.dtype != GRUN_U8)
            return grun_damaged(err, "its strings are not U64 lengths and U8 text");
        out->text_bytes = grun_tensor_bytes(&text);
    }
    out->dtype = is_string ? GRUN_STRING : first.dtype;
    out->shape = first.shape;
    out->file_bytes = out->data_at + data_bytes;
    return GRUN_OK;
}

static grun_status read_header(const source *from, grun_tensor_header *out, grun_error *err)
{
    uint64_t json_bytes = UINT64_MAX;
    if (from->size_bytes >= sizeof json_bytes)
        GRUN_TRY(read_at(from, &json_bytes, sizeof json_bytes, 0, err));
    if (json_bytes > MOST_HEADER_BYTES || sizeof json_bytes + json_bytes > from->size_bytes)
        return grun_damaged(err, "its %zu bytes do not start with a header", from->size_bytes);

    GRUN_SCOPED(grun_arena) arena = { 0 };
    char *json = grun_arena_alloc(&arena, json_bytes, 1);
    if (!json)
        return grun_no_memory(err, "a file's header");
    GRUN_TRY(read_at(from, json, json_bytes, sizeof json_bytes, err));
    const json_t *root;
    grun_status status = grun_json_load((grun_string){ json, json_bytes }, JSON_REJECT_DUPLICATES,
                                        &arena, &root, err);
    if (status != GRUN_OK)
        return status == GRUN_INVALID_ARGUMENT ? grun_damaged(err, "its header is not JSON")
                                               : status;

    *out = (grun_tensor_header){ .data_at = sizeof json_bytes + json_bytes };
    GRUN_TRY(parse_metadata(json_object_get(root, "__metadata__"), out, err));
    GRUN_TRY(parse_entries(root, out, err));
    if (out->file_bytes != from->size_bytes)
        return grun_damaged(err, "it has %zu bytes, and should have %zu", from->size_bytes,
                            out->file_bytes);
    return GRUN_OK;
}

/* ---- Reading the data */

/* The lengths fill the second half of the elements' room, so each is read before it is overwritten.
 */
static grun_status expand_lengths(const grun_tensor *value, size_t text_bytes, grun_error *err)
{
    size_t count = grun_tensor_count(value), i = 0;
    grun_string *strings = value->data;
    const char *text = (const char *)(strings + count), *lengths = text - count * sizeof(uint64_t);
    for (uint64_t length; i < count; i++, text += length, text_bytes -= length) {
        memcpy(&length, lengths + i * sizeof length, sizeof length);
        if (length > text_bytes)
            break;
        strings[i] = (grun_string){ text, length };
    }
    if (i < count || text_bytes)
        return grun_damaged(err, "the lengths of its strings do not add up to their text");
    return GRUN_OK;
}

static grun_status read_data(const source *from, const grun_tensor_header *header, grun_tensor *out,
                             grun_error *err)
{
    size_t held_bytes = grun_tensor_header_held_bytes(header);
    size_t data_bytes = header->file_bytes - header->data_at;
    GRUN_SCOPED(grun_tensor) value = { header->dtype, header->shape };
    if (!(value.buffer = grun_buffer_new(held_bytes)))
        return grun_no_memory(err, "loading it");
    value.data = value.buffer->data;

    unsigned char *data = (unsigned char *)value.data + held_bytes - data_bytes;
    uint32_t crc = crc_of_meaning(header);
    for (size_t done = 0, piece; done < data_bytes; done += piece) {
        GRUN_TRY(grun_stop_check(from->stop, err));
        piece = GRUN_MIN(data_bytes - done, PIECE_BYTES);
        GRUN_TRY(read_at(from, data + done, piece, header->data_at + done, err));
        crc = crc32_gzip_refl(crc, data + done, piece);
    }
    if (crc != header->crc)
        return grun_damaged(err, "its checksum does not match");

    if (value.dtype == GRUN_STRING)
        GRUN_TRY(expand_lengths(&value, header->text_bytes, err));
    for (size_t i = 0, n = value.dtype == GRUN_BOOL ? data_bytes : 0; i < n; i++)
        data[i] = data[i] != 0;
    *out = GRUN_MOVE(value);
    return GRUN_OK;
}

static grun_status read_file(const source *from, grun_tensor_header *header, grun_tensor *out,
                             grun_error *err)
{
    grun_tensor_header found;
    GRUN_TRY(read_header(from, &found, err));
    if (out)
        GRUN_TRY(read_data(from, &found, out, err));
    *header = found;
    return GRUN_OK;
}

grun_status grun_tensor_file_read(int fd, const grun_stop *stop, grun_tensor_header *header,
                                  grun_tensor *out, grun_error *err)
{
    struct stat facts;
    if (fstat(fd, &facts) != 0)
        return grun_disk_fail(err, "reading its file");
    if (!S_ISREG(facts.st_mode))
        return grun_damaged(err, "it is not a regular file");
    return read_file(&(source){ fd, (size_t)facts.st_size, stop }, header, out, err);
}
