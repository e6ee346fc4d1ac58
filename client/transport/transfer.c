/* The Upload and Download streams. */
#include "client/transport/transfer.h"

#include <errno.h>
#include <unistd.h>

#include "common/rpc/tensors.h"

/* The next chunk of a file that has `left_bytes` more. */
static grun_status read_chunk(int fd, size_t left_bytes, grun_outgoing *outgoing,
                              ProtobufCBinaryData *chunk, grun_error *err)
{
    GRUN_AUTO(grun_buffer) buffer = grun_buffer_new(GRUN_MIN(left_bytes, GRUN_CHUNK_BYTES));
    if (!buffer)
        return grun_no_memory(err, "a chunk");
    ssize_t count = TEMP_FAILURE_RETRY(read(fd, buffer->data, buffer->size_bytes));
    if (count < 0)
        return grun_invalid(err, "%m");
    if (count == 0)
        return grun_fail(err, GRUN_DATA_LOSS, "it shrank while it was read");
    return grun_outgoing_lend(outgoing, chunk, buffer->data, (size_t)count, buffer, err);
}

/* The elements come from `fd`, unless that is negative. */
static grun_status upload(grun_client *client, grun_exchange *exchange, const grun_tensor *tensor,
                          int fd, grun_arena *arena, Graphrun__Handle **out, grun_error *err)
{
    /* What was dropped may be the room that this tensor needs. */
    grun_client_flush(client);

    grun_chunker chunker = { tensor };
    Graphrun__TensorHeader header = grun_chunker_header(&chunker);
    Graphrun__UploadRequest request = GRAPHRUN__UPLOAD_REQUEST__INIT;
    request.header = &header;
    request.lifetime = exchange->place.lifetime;

    GRUN_SCOPED(grun_stream) stream = { exchange };
    size_t left_bytes = header.size_bytes;
    do {
        GRUN_TRY(fd < 0 ? grun_chunker_next(&chunker, &exchange->outgoing, &request.chunk, err)
                        : read_chunk(fd, left_bytes, &exchange->outgoing, &request.chunk, err));
        left_bytes -= request.chunk.len;
        GRUN_TRY(grun_stream_send(&stream, &request.base, !left_bytes, err));
        grun_exchange_report(exchange, header.size_bytes - left_bytes, header.size_bytes);
        grun_outgoing_clear(&exchange->outgoing);
        graphrun__upload_request__init(&request);
    } while (left_bytes);
    GRUN_TRY(grun_stream_receive(&stream, arena, out, err));
    exchange->place.replica = exchange->answered_by; /* what follows needs the handle */
    return grun_stream_finish(&stream, err);
}

grun_status grun_upload(grun_client *client, grun_exchange *exchange, const grun_tensor *tensor,
                        grun_arena *arena, Graphrun__Handle **out, grun_error *err)
{
    return upload(client, exchange, tensor, -1, arena, out, err);
}

grun_status grun_upload_file(grun_client *client, grun_exchange *exchange, int fd,
                             size_t size_bytes, grun_arena *arena, Graphrun__Handle **out,
                             grun_error *err)
{
    grun_tensor bytes = { GRUN_U8, GRUN_SHAPE((int64_t)size_bytes) };
    return upload(client, exchange, &bytes, fd, arena, out, err);
}

static grun_status begin_download(grun_stream *stream, const char *id, bool release,
                                  const Graphrun__TensorHeader **out, grun_error *err)
{
    Graphrun__DownloadRequest request = GRAPHRUN__DOWNLOAD_REQUEST__INIT;
    request.handle = (char *)id;
    request.release = release;
    GRUN_TRY(grun_stream_send(stream, &request.base, true, err));
    Graphrun__DownloadResponse *reply;
    GRUN_TRY(grun_stream_receive(stream, &stream->exchange->outgoing.arena, &reply, err));
    if (!reply->header)
        return grun_fail(err, GRUN_INTERNAL, "the daemon sent a tensor with no header");
    *out = reply->header;
    return GRUN_OK;
}

grun_status grun_download(grun_exchange *exchange, const char *id, bool release, void *into,
                          grun_tensor *out, grun_error *err)
{
    GRUN_SCOPED(grun_stream) stream = { exchange };
    const Graphrun__TensorHeader *header;
    GRUN_TRY(begin_download(&stream, id, release, &header, err));
    GRUN_SCOPED(grun_assembler) assembler = { 0 };
    GRUN_TRY(grun_assembler_init(&assembler, header, err));
    if (into)
        assembler.tensor.data = assembler.next = into;
    while (assembler.missing_bytes) {
        GRUN_SCOPED(grun_arena) arena = { 0 };
        Graphrun__DownloadResponse *reply;
        GRUN_TRY(grun_stream_receive(&stream, &arena, &reply, err));
        GRUN_TRY(grun_assembler_add(&assembler, &reply->chunk, err));
        grun_exchange_report(exchange, assembler.size_bytes - assembler.missing_bytes,
                             assembler.size_bytes);
    }
    GRUN_TRY(grun_stream_finish(&stream, err));
    return grun_assembler_finish(&assembler, out, err);
}
