/* Reading files of secrets, and checking the form of tokens. */
#include "common/rpc/secret.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/encoding.h"

#define TOKEN_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~+/="
#define READ_BYTES ((size_t)16 << 10)

static void wipe_bytes(grun_bytes *bytes)
{
    if (bytes->items)
        explicit_bzero(bytes->items, bytes->capacity);
    grun_bytes_clear(bytes);
}
#define WIPED __attribute__((cleanup(wipe_bytes)))

static void wipe_string(void *text)
{
    explicit_bzero((char *)((grun_string *)text)->data, ((grun_string *)text)->size);
}

static grun_status read_all(int fd, grun_bytes *bytes, grun_error *err)
{
    while (bytes->count <= GRUN_MAX_SECRET_FILE_BYTES) {
        GRUN_TRY(GRUN_RESERVE(bytes, READ_BYTES, err));
        ssize_t got = read(fd, bytes->items + bytes->count, READ_BYTES);
        if (got <= 0)
            return got ? grun_invalid(err, "%m") : GRUN_OK;
        bytes->count += (size_t)got;
    }
    return grun_invalid(err, "it is over the limit of %zu MiB", GRUN_MAX_SECRET_FILE_BYTES >> 20);
}

grun_status grun_secret_read(const char *path, grun_arena *arena, char **out, grun_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return grun_invalid(err, "%m");
    WIPED grun_bytes bytes = { 0 };
    grun_status status = read_all(fd, &bytes, err);
    close(fd);
    GRUN_TRY(status);

    WIPED grun_bytes converted = { 0 };
    grun_string text = { bytes.items, bytes.count };
    GRUN_TRY(grun_text_normalise(&text, &converted, err));
    if (memchr(text.data, '\0', text.size))
        return grun_invalid(err, "it is not text");
    grun_string *kept = GRUN_ARENA_NEW(arena, grun_string, 1);
    char *copy = grun_arena_text(arena, text.data, text.size);
    if (!kept || !copy)
        return grun_no_memory(err, "its text");
    *kept = (grun_string){ copy, text.size };
    GRUN_TRY(grun_arena_defer(arena, wipe_string, kept, err));
    *out = copy;
    return GRUN_OK;
}

grun_status grun_token_check(const char *token, grun_error *err)
{
    size_t length = strspn(token, TOKEN_LETTERS);
    if (!length || token[length] || length > GRUN_MAX_TOKEN_BYTES)
        return grun_invalid(err, "a token is one word of up to %d letters, digits and -._~+/=",
                            GRUN_MAX_TOKEN_BYTES);
    return GRUN_OK;
}
