/* What the two passes over quantised graphs share. */
#pragma once

#include "kernels/nn/quantised/quantised.h"
#include "server/compile/compose/quantise.h"
#include "server/compile/passes/passes.h"

/* A Quantise or a Dequantise with one scale and one zero point. */
typedef struct grun_coding {
    grun_value *const *in;
    float scale;
    int zero;
    grun_dtype dtype; /* of the codes */
} grun_coding;

/* Whether `value` is made by such a node of that op. */
static inline bool grun_is_coding(const grun_value *value, const grun_op *op, grun_coding *out)
{
    const grun_ir_node *node = grun_made_by(value, op);
    double scale, zero;
    if (!node || !grun_is_number(node->in[1], node->in[0], &scale) ||
        !grun_is_number(node->in[2], node->in[0], &zero))
        return false;
    *out = (grun_coding){ node->in, (float)scale, (int)zero, node->in[2]->fact.dtype };
    return true;
}

static inline bool grun_codings_agree(const grun_coding *a, const grun_coding *b)
{
    return a->scale == b->scale && a->zero == b->zero && a->dtype == b->dtype;
}
