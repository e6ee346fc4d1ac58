/* The axes of an image: moving its channels, and lining a vector up with them. */
#pragma once

#include "kernels/nn/nn.h"
#include "server/compile/ir.h"

/* [batch, channels, space...] as [batch, space..., channels], and back. `x` must have that rank,
 * which is at least 2. The compiler cancels these between neighbours. */
grun_value *grun_ir_channels_last(grun_ir *ir, grun_value *x, int rank);
grun_value *grun_ir_channels_first(grun_ir *ir, grun_value *x, int rank);

/* `vector`, which must have an element for each channel of `x`, shaped to broadcast along them.
 * `what` names it in errors, and must outlive the IR. */
grun_value *grun_ir_per_channel(grun_ir *ir, grun_value *vector, const char *what, grun_value *x,
                                bool channels_first);

/* The axes of `x` other than that of its channels. */
grun_value *grun_ir_other_axes(grun_ir *ir, grun_value *x, bool channels_first);

/* Pools a channels-first image as it lies, with its channels as one more spatial axis. So its
 * window must have fewer than GRUN_MAX_SPATIAL. */
grun_value *grun_ir_pool_planes(grun_ir *ir, const grun_op *pool, grun_pool_attrs attrs,
                                grun_value *x);
