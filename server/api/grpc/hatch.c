/* Watching a hatch takes the place of the spin that follows any call. */
#include "server/api/grpc/hatch.h"

#include <string.h>

#include "common/rpc/spin.h"

bool grun_hatch_answer(grun_hatch *hatch, const grun_poller *poller, const grpc_byte_buffer *reply)
{
    const grpc_slice_buffer *slices = &reply->data.raw.slice_buffer;
    uint32_t state = hatch->state;
    if (slices->length > GRUN_HATCH_ROOM_BYTES || !grun_poller_is_free(poller) ||
        (state != GRUN_HATCH_ASKED && state != GRUN_HATCH_DOZING))
        return false;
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

grpc_byte_buffer *grun_hatch_await(grun_hatch *hatch, grun_poller *poller)
{
    gpr_timespec end = grun_spin_begin();
    while (!grun_poller_has_event(poller) && hatch->state == GRUN_HATCH_ANSWERED &&
           grun_spin_again(end) && hatch->state == GRUN_HATCH_ANSWERED)
        continue;
    if (grun_hatch_move(hatch, GRUN_HATCH_ANSWERED, GRUN_HATCH_CLOSED))
        return NULL;
    grpc_slice copy =
        grpc_slice_from_copied_buffer((const char *)hatch->message, grun_hatch_size(hatch));
    grpc_byte_buffer *request = grpc_raw_byte_buffer_create(&copy, 1);
    grpc_slice_unref(copy);
    return request;
}
