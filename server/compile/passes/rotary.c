/* Finds rotary position embedding that a graph spells out, with the transposition before it. */
#include "kernels/nn/attention/rotary.h"

#include <string.h>

#include "kernels/array/array.h"
#include "kernels/math/elementwise.h"
#include "server/compile/passes/passes.h"

#define RANK 4

/* The length of the last axis, or a negative number. */
static int64_t size_of(const grun_value *x)
{
    return x->fact.shape.rank == RANK ? x->fact.shape.dims[RANK - 1] : -1;
}

static bool holds(const grun_value *value, int64_t wanted)
{
    int64_t number;
    return grun_is_int(value, &number) && number == wanted;
}

static bool is_half(const grun_value *part, const grun_value *x, int which)
{
    const grun_ir_node *slice = grun_made_by(part, &grun_op_slice_axes);
    return slice && slice->in[0] == x && 2 * size_of(part) == size_of(x) &&
           holds(slice->in[1], which * size_of(part)) &&
           grun_axis_of(slice->in[3], x) == RANK - 1 &&
           (slice->inputs == 4 || holds(slice->in[4], 1));
}

/* Whether `turned` is the second half of `x`, negated, and then the first. */
static bool is_turned(const grun_value *turned, const grun_value *x)
{
    const grun_ir_node *join = grun_made_by(turned, &grun_op_concat);
    return join && join->inputs == 3 && grun_axis_of(join->in[0], x) == RANK - 1 &&
           grun_made_by(join->in[1], &grun_op_neg) && is_half(join->in[1]->producer->in[0], x, 1) &&
           is_half(join->in[2], x, 0);
}

static grun_value *rotated(grun_ir *ir, grun_value *x, grun_value *cosines, grun_value *sines)
{
    static const int64_t swap[RANK] = { 0, 2, 1, 3 };
    grun_ints order;
    grun_value *source = grun_untransposed(x, &order);
    grun_rotary_attrs attrs = { source && size_of(source) == size_of(x) &&
                                memcmp(order.items, swap, sizeof swap) == 0 };
    return GRUN_EMIT_WITH(ir, rotary, &attrs, attrs.is_swapped ? source : x, cosines, sines);
}

static grun_value *fuse(grun_ir *ir, const grun_measures *measures, const grun_ir_node *node)
{
    if (node->op != &grun_op_add || node->out->fact.dtype != GRUN_F32)
        return NULL;
    for (int i = 0; i < 2; i++)
        if (!grun_made_by(node->in[i], &grun_op_mul) || !grun_is_read(measures, node->in[i], 1))
            return NULL;
    /* Each bit swaps the operands of the sum or of a product. */
    for (int order = 0; order < 8; order++) {
        int term = order & 1, left = order >> 1 & 1, right = order >> 2;
        grun_value **straight = node->in[term]->producer->in,
                   **turned = node->in[!term]->producer->in;
        grun_value *x = straight[left], *cosines = straight[!left], *sines = turned[!right];
        if (size_of(x) > 0 && size_of(cosines) == size_of(x) && size_of(sines) == size_of(x) &&
            is_turned(turned[right], x))
            return rotated(ir, x, cosines, sines);
    }
    return NULL;
}

void grun_fuse_rotary(grun_ir *ir)
{
    grun_ir_replace_measured(ir, fuse);
}
