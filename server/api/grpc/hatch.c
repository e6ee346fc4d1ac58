/* A hatch is watched by spinning, as the queue is after any call. */
#include "server/api/grpc/hatch.h"

#include <string.h>

#include "common/rpc/spin.h"

bool grun_hatch_can_answer(const grun_hatch *hatch, const grpc_byte_buffer *reply)
{
    uint32_t state = hatch->state;
    return reply->data.raw.slice_buffer.length <= GRUN_HATCH_ROOM_BYTES &&
           (state == GRUN_HATCH_ASKED || state == GRUN_HATCH_DOZING);
}

bool grun_hatch_answer(grun_hatch *hatch, const grpc_byte_buffer *reply)
{
    if (!grun_hatch_can_answer(hatch, reply))
        return false;
    const grpc_slice_buffer *slices = &reply->data.raw.slice_buffer;
    uint8_t *to = hatch->message;
    for (size_t i = 0; i < slices->count; i++)
        to = mempcpy(to, GRPC_SLICE_START_PTR(slices->slices[i]),
                     GRPC_SLICE_LENGTH(slices->slices[i]));
    hatch->size_bytes = (uint32_t)slices->length;
    return grun_hatch_move(hatch, GRUN_HATCH_ASKED, GRUN_HATCH_ANSWERED) ||
           grun_hatch_rouse(hatch, GRUN_HATCH_ANSWERED);
}

void grun_hatch_decline(grun_hatch *hatch)
{
    if (!grun_hatch_move(hatch, GRUN_HATCH_ASKED, GRUN_HATCH_LEFT))
        grun_hatch_rouse(hatch, GRUN_HATCH_LEFT);
}

grpc_byte_buffer *grun_hatch_await(grun_hatch *hatch)
{
    gpr_timespec end = grun_spin_begin();
    while (hatch->state == GRUN_HATCH_ANSWERED && grun_spin_again(end))
        continue;
    if (grun_hatch_move(hatch, GRUN_HATCH_ANSWERED, GRUN_HATCH_CLOSED))
        return NULL;
    grpc_slice copy =
        grpc_slice_from_copied_buffer((const char *)hatch->message, grun_hatch_size(hatch));
    grpc_byte_buffer *request = grpc_raw_byte_buffer_create(&copy, 1);
    grpc_slice_unref(copy);
    return request;
}
