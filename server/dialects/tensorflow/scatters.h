/* What the ops that scatter share, with each other and with those that gather. */
#pragma once

#include "kernels/math/elementwise.h"
#include "kernels/math/reduce.h"
#include "kernels/scatter/scatter.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/guards.h"

/* The attributes of StridedSlice and its kin, and "bad_indices_policy". */
grun_strided_slice_attrs grun_tf_slice_masks(grun_tf_call *op);
bool grun_tf_ignores_bad_indices(grun_tf_call *op);

/* The dimensions of `x`, but for as many at the start as `indices` has. */
static inline grun_value *grun_tf_dims_beyond(grun_ir *ir, grun_value *x, grun_value *indices)
{
    grun_value *rank = grun_ir_dims(ir, grun_ir_dims(ir, indices));
    return GRUN_EMIT(ir, slice, grun_ir_dims(ir, x), rank, GRUN_INTS(ir, -1));
}

/* The fewest rows that have room for a vector of indices. */
static inline grun_value *grun_tf_rows_for(grun_ir *ir, grun_value *indices)
{
    grun_value *last = GRUN_EMIT_WITH(ir, reduce_max, &(grun_reduce_attrs){ .keep_dims = true },
                                      grun_ir_cast(ir, indices, GRUN_I64), grun_ir_int(ir, 0));
    return GRUN_EMIT(ir, add, GRUN_EMIT(ir, max, last, grun_ir_int(ir, -1)), grun_ir_int(ir, 1));
}
