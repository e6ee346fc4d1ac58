/* Tensors with room to grow along one axis, as a decoder's cache does.
 *
 * Such a tensor lies as if that axis were somewhat longer. A longer tensor can then share its
 * buffer, and the shorter one stays as it was. Only a Concat, and the keys and values of an
 * Attention, can read one. For all else its gaps are closed first, by a copy. */
#pragma once

#include "kernels/fact.h"

/* 1 + the axis, or 0 if the tensor is dense. */
static inline int grun_room_axis(const grun_tensor *tensor)
{
    return tensor->buffer ? tensor->buffer->room_axis : 0;
}

/* The shape that gives a value's strides. */
grun_shape grun_room_shape(const grun_fact *fact);

/* Makes a tensor as `wanted` describes, which starts as `past` does along its axis. It has the
 * buffer of `past` if there is room that no other has claimed, and otherwise an uninitialised one.
 */
GRUN_MUST_CHECK grun_status grun_room_grow(grun_tensor *out, const grun_fact *wanted,
                                           const grun_tensor *past, grun_error *err);

/* Replaces a tensor that has room with a dense copy. Leaves it alone on failure. */
GRUN_MUST_CHECK grun_status grun_room_close(grun_tensor *tensor, grun_error *err);
