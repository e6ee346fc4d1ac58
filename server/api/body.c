/* Bodies in buffers that tensors can share, and their compression by ISA-L. */
#include "server/api/body.h"

#include <isa-l/igzip_lib.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* A Content-Length alone earns no more memory than this. */
#define TRUSTED_BYTES ((size_t)4 << 20)
#define STEP_BYTES ((size_t)64 << 10)

void grun_body_clear(grun_body *body)
{
    grun_buffer_unref(body->buffer);
    *body = (grun_body){ 0 };
}

static grun_status grow(grun_body *body, size_t needed_bytes, grun_error *err)
{
    size_t room_bytes = 2 * needed_bytes;
    if (body->expected_bytes >= needed_bytes)
        room_bytes = GRUN_MIN(body->expected_bytes, GRUN_MAX(room_bytes, TRUSTED_BYTES));
    size_t lead_bytes = -body->aligned_at % GRUN_ALIGNMENT;
    grun_buffer *grown =
        grun_buffer_new(lead_bytes + GRUN_MIN(room_bytes, GRUN_MAX_BODY_BYTES) + 1);
    if (!grown)
        return grun_no_memory(err, "the body");
    char *data = (char *)grown->data + lead_bytes;
    if (body->size_bytes)
        memcpy(data, body->data, body->size_bytes);
    grun_buffer_unref(body->buffer);
    body->buffer = grown;
    body->data = data;
    return GRUN_OK;
}

static size_t capacity_bytes(const grun_body *body)
{
    return body->buffer->size_bytes - (size_t)(body->data - (char *)body->buffer->data) - 1;
}

grun_status grun_body_add(grun_body *body, const char *data, size_t size_bytes, grun_error *err)
{
    size_t total_bytes = body->size_bytes + size_bytes;
    if (total_bytes > GRUN_MAX_BODY_BYTES)
        return grun_fail(err, GRUN_OUT_OF_RANGE, "the body is over the limit of %zu MiB",
                         GRUN_MAX_BODY_BYTES >> 20);
    if (!body->buffer || total_bytes > capacity_bytes(body))
        GRUN_TRY(grow(body, total_bytes, err));
    memcpy(body->data + body->size_bytes, data, size_bytes);
    body->data[total_bytes] = '\0';
    body->size_bytes = total_bytes;
    return GRUN_OK;
}

/* ---- Choosing a coding */

const char *grun_coding_name(grun_coding coding)
{
    static const char *const names[GRUN_CODINGS] = { "identity", "gzip", "deflate" };
    return names[coding];
}

/* GRUN_CODINGS for any other. */
static grun_coding find_coding(const char *name, size_t length)
{
    grun_coding coding = GRUN_IDENTITY;
    while (coding < GRUN_CODINGS && (strlen(grun_coding_name(coding)) != length ||
                                     strncasecmp(grun_coding_name(coding), name, length) != 0))
        coding++;
    return coding;
}

grun_status grun_coding_read(const char *header, grun_coding *out, grun_error *err)
{
    grun_coding coding = header && *header ? find_coding(header, strlen(header)) : GRUN_IDENTITY;
    if (coding == GRUN_CODINGS)
        return grun_invalid(err, "Content-Encoding must be gzip or deflate, not \"%s\"", header);
    *out = coding;
    return GRUN_OK;
}

grun_coding grun_coding_choose(const char *header)
{
    grun_coding best = GRUN_IDENTITY;
    double best_weight = 0;
    for (const char *item = header; item && *item;) {
        item += strspn(item, ", \t");
        grun_coding coding = find_coding(item, strcspn(item, ",; \t"));
        size_t length = strcspn(item, ",");
        const char *equals = memchr(item, '=', length); /* the only parameter is q */
        double weight = equals ? strtod(equals + 1, NULL) : 1;
        if (coding != GRUN_CODINGS && weight > best_weight) {
            best = coding;
            best_weight = weight;
        }
        item += length;
    }
    return best;
}

/* ---- Compression. HTTP's "deflate" is zlib's format. */

static grun_status inflate_into(grun_body *plain, const grun_body *packed, grun_coding coding,
                                grun_error *err)
{
    GRUN_AUTO_FREE struct {
        struct inflate_state stream;
        char step[STEP_BYTES];
    } *work = grun_alloc(1, sizeof *work);
    if (!work)
        return grun_no_memory(err, "decompression");
    struct inflate_state *stream = &work->stream;
    isal_inflate_init(stream);
    stream->crc_flag = coding == GRUN_GZIP ? ISAL_GZIP : ISAL_ZLIB;
    stream->next_in = (uint8_t *)packed->data;
    stream->avail_in = (uint32_t)packed->size_bytes;
    do {
        stream->next_out = (uint8_t *)work->step;
        stream->avail_out = STEP_BYTES;
        if (isal_inflate(stream) != ISAL_DECOMP_OK)
            return grun_invalid(err, "the body is corrupt, or in another format");
        GRUN_TRY(grun_body_add(plain, work->step, STEP_BYTES - stream->avail_out, err));
    } while (stream->block_state != ISAL_BLOCK_FINISH && !stream->avail_out);
    if (stream->block_state != ISAL_BLOCK_FINISH)
        return grun_invalid(err, "the body ends too soon");
    return stream->avail_in ? grun_invalid(err, "the body goes on after its end") : GRUN_OK;
}

grun_status grun_body_decompress(grun_body *body, grun_coding coding, grun_error *err)
{
    if (coding == GRUN_IDENTITY)
        return GRUN_OK;
    GRUN_SCOPED(grun_body) plain = { .aligned_at = body->aligned_at };
    GRUN_TRY(inflate_into(&plain, body, coding, err));
    grun_body_clear(body);
    *body = GRUN_MOVE(plain);
    return GRUN_OK;
}

grun_status grun_reply_compress(grun_bytes *reply, grun_coding coding, grun_error *err)
{
    if (coding == GRUN_IDENTITY)
        return GRUN_OK;
    if (reply->count > UINT32_MAX)
        return grun_invalid(err, "Accept-Encoding: a reply over 4 GiB cannot be compressed");
    GRUN_AUTO_FREE struct {
        struct isal_zstream stream;
        uint8_t tables[ISAL_DEF_LVL1_DEFAULT];
    } *work = grun_alloc(1, sizeof *work);
    if (!work)
        return grun_no_memory(err, "compression");
    struct isal_zstream *stream = &work->stream;
    isal_deflate_init(stream);
    stream->gzip_flag = coding == GRUN_GZIP ? IGZIP_GZIP : IGZIP_ZLIB;
    stream->level = 1;
    stream->level_buf = work->tables;
    stream->level_buf_size = sizeof work->tables;
    stream->next_in = (uint8_t *)reply->items;
    stream->avail_in = (uint32_t)reply->count;
    stream->end_of_stream = 1;

    GRUN_SCOPED(grun_bytes) packed = { 0 };
    while (stream->internal_state.state != ZSTATE_END) {
        GRUN_TRY(GRUN_RESERVE(&packed, STEP_BYTES, err));
        stream->next_out = (uint8_t *)packed.items + packed.count;
        stream->avail_out = STEP_BYTES;
        if (isal_deflate(stream) != COMP_OK)
            return grun_fail(err, GRUN_INTERNAL, "ISA-L could not compress the reply");
        packed.count += STEP_BYTES - stream->avail_out;
    }
    grun_bytes_clear(reply);
    *reply = GRUN_MOVE(packed);
    return GRUN_OK;
}
