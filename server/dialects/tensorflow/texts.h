/* Conveniences for lowering the ops on text, tables and sparse tensors. */
#pragma once

#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/guards.h"

/* Like GRUN_EMIT_OP(), for grun_op_<name> with any fixed number of outputs, which go to `out`. */
#define GRUN_EMIT_INTO(out, ir, name, attrs, attrs_bytes, ...)                         \
    grun_ir_add(ir,                                                                    \
                &(grun_ir_call){ &grun_op_##name, attrs, attrs_bytes,                  \
                                 (grun_value *[]){ __VA_ARGS__ },                      \
                                 (int)GRUN_COUNT(((grun_value *[]){ __VA_ARGS__ })) }, \
                out)

/* A string attribute as a scalar constant. `absent` is its default. */
grun_value *grun_tf_text(grun_tf_call *op, const char *name, const char *absent);

/* A string attribute of one byte. If `absent` is 0 it may also be empty. */
int grun_tf_character(grun_tf_call *op, const char *name, char absent);

static inline grun_value *grun_tf_int64(grun_tf_call *op, grun_value *x)
{
    if (x->fact.dtype != GRUN_I32 && x->fact.dtype != GRUN_I64)
        return grun_tf_invalid(op, "indices must be int32 or int64, not %s",
                               grun_dtype_text(x->fact.dtype));
    return grun_ir_cast(op->ir, x, GRUN_I64);
}
