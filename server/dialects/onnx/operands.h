/* Checks of the inputs of an ONNX op. Each yields its value, or else records a failure. */
#pragma once

#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/onnx/lower.h"

static inline grun_value *grun_onnx_floating(grun_onnx_call *op, grun_value *x)
{
    if (grun_dtype_is_float(x->fact.dtype))
        return x;
    return grun_onnx_invalid(op, "the input must hold floats, but is %s",
                             grun_dtype_text(x->fact.dtype));
}

/* Input `i`, which must have the type of input 0, with half floats widened. */
static inline grun_value *grun_onnx_wide_input(grun_onnx_call *op, int i)
{
    grun_dtype dtype = op->in[i]->fact.dtype, first = op->in[0]->fact.dtype;
    if (dtype == first)
        return grun_ir_widen(op->ir, op->in[i]);
    return grun_onnx_invalid(op, "input %d is %s, but input 0 is %s", i, grun_dtype_text(dtype),
                             grun_dtype_text(first));
}

/* These yield an input whose shape is checked as far as it is known, and in full when the node
 * runs, or NULL if it is left out. `what` names it in an error. `shape` has -1 for any size. */

static inline grun_value *grun_onnx_shaped(grun_onnx_call *op, int input, const char *what,
                                           grun_value *shape)
{
    if (!op->in[input])
        return NULL;
    bool was_well = op->ir->status == GRUN_OK;
    grun_value *x = GRUN_EMIT(op->ir, ensure_shape, op->in[input], shape);
    if (was_well && op->ir->status != GRUN_OK)
        (void)grun_error_prefix(&op->ir->error, "%s", what);
    return x;
}

static inline grun_value *grun_onnx_shaped_floats(grun_onnx_call *op, int input, const char *what,
                                                  grun_value *shape)
{
    if (op->in[input])
        grun_onnx_floating(op, op->in[input]);
    return grun_onnx_shaped(op, input, what, shape);
}

static inline grun_value *grun_onnx_ranked_floats(grun_onnx_call *op, int input, const char *what,
                                                  int rank)
{
    grun_value *x = op->in[input];
    return x ? grun_ir_ranked(op->ir, grun_onnx_floating(op, x), what, rank) : NULL;
}
