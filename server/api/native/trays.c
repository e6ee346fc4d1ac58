/* The daemon's end of a tray. It makes the file, so it never opens a path for a client. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/rpc/hatch.h"
#include "kernels/pool.h"
#include "server/api/native/methods.h"
#include "server/runtime/registry.h"

#define IDLE_MS 2000
#define PIECE_BYTES ((size_t)64 << 10)
#define SLOW_BYTES ((size_t)1 << 20)

/* Trays only save time, so they get a small share of the memory and of the file descriptors. */
#define MEMORY_SHARE 16
#define MOST_TRAYS 64

static atomic_size_t open_bytes;

/* Hatches are counted apart, so that clients with many threads leave trays for large tensors. */
static atomic_size_t *open_trays_like(size_t size_bytes)
{
    static atomic_size_t hatches, others;
    return size_bytes == sizeof(grun_hatch) ? &hatches : &others;
}

/* The contents of the buffer whose references keep a tray open. */
typedef struct mapping {
    int fd;
    char *data;
    size_t size_bytes;
} mapping;

static void unmap(grun_buffer *buffer, void *context)
{
    (void)context;
    const mapping *file = buffer->data;
    if (file->data != MAP_FAILED)
        munmap(file->data, file->size_bytes);
    if (file->fd >= 0)
        close(file->fd);
    grun_memory_refund(file->size_bytes);
    --*open_trays_like(file->size_bytes);
    open_bytes -= file->size_bytes;
}

static grun_status map(size_t size_bytes, const char *tag, grun_buffer **out, grun_error *err)
{
    GRUN_AUTO(grun_buffer) buffer = grun_buffer_new(sizeof(mapping));
    if (!buffer || !grun_memory_charge(size_bytes))
        return grun_no_memory(err, "a tray");
    mapping *file = buffer->data;
    *file = (mapping){ -1, MAP_FAILED, size_bytes };
    buffer->on_free = unmap;
    size_t open_trays = ++*open_trays_like(size_bytes);
    open_bytes += size_bytes;
    if (open_trays > MOST_TRAYS || open_bytes > grun_memory_limit() / MEMORY_SHARE)
        return grun_fail(err, GRUN_OUT_OF_RANGE,
                         "trays are limited to %d of each kind, and to 1/%d of the memory limit",
                         MOST_TRAYS, MEMORY_SHARE);

    char name[sizeof GRUN_TRAY_PREFIX + sizeof(grun_id)];
    snprintf(name, sizeof name, GRUN_TRAY_PREFIX "%s", tag);
    file->fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    /* Sealed, since reading a file that a client had shrunk would kill the daemon. */
    if (file->fd >= 0 && !fchmod(file->fd, S_IRUSR | S_IWUSR) &&
        !ftruncate(file->fd, (off_t)size_bytes) &&
        !fcntl(file->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
        file->data = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, 0);
    if (file->data == MAP_FAILED)
        return grun_fail(err, GRUN_RESOURCE_EXHAUSTED, "making a tray: %m");
    *out = GRUN_MOVE(buffer);
    return GRUN_OK;
}

static void lend(void *buffer, void *out)
{
    *(grun_buffer **)out = grun_buffer_ref(buffer);
}

static bool is_busy(const void *buffer)
{
    return ((const grun_buffer *)buffer)->refs > 1;
}

static void end(void *buffer)
{
    grun_buffer_unref(buffer);
}

static const grun_kind tray_kind = {
    .noun = "tray",
    .why_missing = "expired",
    .lend = lend,
    .busy = is_busy,
    .end = end,
};

GRUN_NATIVE_HANDLER(open_tray)
{
    uint64_t size_bytes = ((const Graphrun__OpenTrayRequest *)message)->size_bytes;
    if (!size_bytes || size_bytes > GRUN_TRAY_MOST_BYTES)
        return grun_invalid(err, "a tray has from 1 to %zu bytes, not %" PRIu64,
                            GRUN_TRAY_MOST_BYTES, size_bytes);
    grun_id tag, id;
    grun_buffer *buffer;
    GRUN_TRY(grun_id_new(&tag, err));
    GRUN_TRY(map(size_bytes, tag.text, &buffer, err));
    Graphrun__OpenTrayResponse reply = GRAPHRUN__OPEN_TRAY_RESPONSE__INIT;
    reply.tray = id.text;
    reply.pid = getpid();
    reply.fd = ((const mapping *)buffer->data)->fd;
    reply.tag = tag.text;
    grun_entry entry = { &tray_kind, buffer, { .idle_ms = IDLE_MS } };
    GRUN_TRY(grun_registry_add(call->context, call->principal, &entry, &id, err));
    return grun_call_send(call, &reply.base, err);
}

typedef struct copy_job {
    char *to;
    const char *from;
} copy_job;

static void copy_piece(void *context, size_t begin, size_t end_at, int thread)
{
    (void)thread;
    const copy_job *job = context;
    memcpy(job->to + begin, job->from + begin, end_at - begin);
}

static void *copy(void *to, const void *from, size_t size_bytes)
{
    grun_parallel_for(NULL, size_bytes, PIECE_BYTES, copy_piece, &(copy_job){ to, from });
    return to;
}

/* `arena` keeps it open. */
static grun_status find(grun_call *call, const char *id, grun_arena *arena, const mapping **out,
                        grun_error *err)
{
    grun_buffer *buffer;
    if (grun_registry_get(call->context, call->principal, &tray_kind, id, &buffer, err) != GRUN_OK)
        return err->status = GRUN_ABORTED;
    GRUN_TRY(grun_arena_defer(arena, end, buffer, err));
    *out = buffer->data;
    return GRUN_OK;
}

void grun_native_hatch(grun_call *call, const char *id)
{
    const mapping *file;
    grun_error ignored;
    if (*id && !call->hatch && find(call, id, &call->arena, &file, &ignored) == GRUN_OK &&
        file->size_bytes == sizeof(grun_hatch))
        call->hatch = (grun_hatch *)file->data;
}

grun_status grun_native_tray(grun_call *call, const char *id, grun_tray *out, grun_error *err)
{
    *out = (grun_tray){ 0 };
    if (!*id)
        return GRUN_OK;
    const mapping *file;
    GRUN_TRY(find(call, id, &call->outgoing.arena, &file, err));
    *out = (grun_tray){ file->data, file->size_bytes, .copy = copy };
    if (file->size_bytes > SLOW_BYTES)
        grun_call_slow(call);
    return GRUN_OK;
}
