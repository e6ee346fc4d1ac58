/* Reference-counted storage, written once by its maker and immutable once shared. */
#pragma once

#include <stdatomic.h>

#include "common/arena.h"

#define GRUN_ALIGNMENT 64

typedef struct grun_buffer grun_buffer;
struct grun_buffer {
    void *data; /* aligned to GRUN_ALIGNMENT */
    size_t size_bytes;
    uint64_t serial; /* never reused in this process, so it stands for the contents in cache keys */
    atomic_size_t refs;
    /* If set, called just before the buffer is freed. */
    void (*on_free)(grun_buffer *buffer, void *context);
    void *context;
    uint64_t paged_serial; /* that it had when it was last paged out, or 0; see paging.h */

    /* If it holds a tensor that has room to grow (kernels/array/room.h): 1 + that axis, and how
     * many places along it have been written or claimed. The rest may yet be written, under the
     * same serial, so such a tensor is never a constant. */
    int room_axis;
    _Atomic int64_t room_taken;
};

/* Uninitialised bytes with one reference, or NULL if memory is refused. */
GRUN_MUST_CHECK grun_buffer *grun_buffer_new(size_t size_bytes);

/* Gives a new serial to a buffer that has one owner, who is about to write to it again. */
void grun_buffer_renew(grun_buffer *buffer);

/* Both are thread-safe and accept NULL. */
grun_buffer *grun_buffer_ref(grun_buffer *buffer);
void grun_buffer_unref(grun_buffer *buffer);
GRUN_DEFINE_AUTO(grun_buffer, grun_buffer_unref)

/* Keeps the buffer alive until `arena` is cleared. */
GRUN_MUST_CHECK grun_status grun_arena_hold(grun_arena *arena, grun_buffer *buffer,
                                            grun_error *err);
