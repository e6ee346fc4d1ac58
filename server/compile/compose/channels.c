/* Moving channels, and checking vectors against them. */
#include "server/compile/compose/channels.h"

#include <inttypes.h>
#include <string.h>

#include "kernels/math/elementwise.h"
#include "server/compile/compose/compose.h"

grun_value *grun_ir_channels_last(grun_ir *ir, grun_value *x, int rank)
{
    int64_t order[GRUN_MAX_RANK] = { 0 };
    for (int i = 1; i < rank; i++)
        order[i] = i == rank - 1 ? 1 : i + 1;
    x = grun_ir_ranked(ir, x, "the input", rank);
    return GRUN_EMIT(ir, transpose, x, grun_ir_ints(ir, order, rank));
}

grun_value *grun_ir_channels_first(grun_ir *ir, grun_value *x, int rank)
{
    int64_t order[GRUN_MAX_RANK] = { 0 };
    for (int i = 1; i < rank; i++)
        order[i] = i == 1 ? rank - 1 : i - 1;
    return GRUN_EMIT(ir, transpose, x, grun_ir_ints(ir, order, rank));
}

typedef struct per_channel_attrs {
    const char *what;
    intptr_t channels_first;
} per_channel_attrs;

static int64_t channel_count(const grun_shape *shape, bool channels_first)
{
    return shape->rank < 2 ? GRUN_UNKNOWN_DIM : shape->dims[channels_first ? 1 : shape->rank - 1];
}

/* [channels], or [channels, 1...] */
static grun_shape along_channels(int64_t channels, int rank, bool channels_first)
{
    if (channels_first && rank < 0)
        return grun_shape_unknown(GRUN_UNKNOWN_RANK);
    grun_shape shape = GRUN_SHAPE(channels);
    while (channels_first && shape.rank < rank - 1)
        shape.dims[shape.rank++] = 1;
    return shape;
}

static grun_status infer_per_channel(grun_infer *op, grun_error *err)
{
    const per_channel_attrs *attrs = op->attrs;
    const grun_fact *vector = &op->in[0];
    const grun_shape *x = &op->in[1].shape;
    if (x->rank == 0 || x->rank == 1)
        return grun_invalid(err, "the input has shape %s, but needs at least 2 dimensions",
                            grun_shape_text(x).text);
    GRUN_TRY(grun_fact_expect_rank(vector, attrs->what, 1, err));
    int64_t channels = channel_count(x, attrs->channels_first);
    if (!grun_shape_compatible(&vector->shape, &GRUN_SHAPE(channels)))
        return grun_invalid(err, "%s has shape %s, but the input %s has %" PRId64 " channels",
                            attrs->what, grun_shape_text(&vector->shape).text,
                            grun_shape_text(x).text, channels);
    channels = GRUN_MAX(channels, grun_shape_count(&vector->shape));
    op->out[0] =
        grun_fact_of(vector->dtype, along_channels(channels, x->rank, attrs->channels_first));
    return GRUN_OK;
}

static const grun_op grun_op_per_channel = {
    .name = "PerChannel",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .traits = GRUN_OP_VIEW,
    .infer = infer_per_channel,
};

grun_value *grun_ir_per_channel(grun_ir *ir, grun_value *vector, const char *what, grun_value *x,
                                bool channels_first)
{
    int64_t channels = channel_count(&x->fact.shape, channels_first);
    if (channels == GRUN_UNKNOWN_DIM ||
        !grun_shape_equal(&vector->fact.shape, &GRUN_SHAPE(channels)))
        return GRUN_EMIT_WITH(ir, per_channel, (&(per_channel_attrs){ what, channels_first }),
                              vector, x);
    grun_shape shape = along_channels(channels, x->fact.shape.rank, channels_first);
    if (shape.rank == 1)
        return vector;
    return GRUN_EMIT(ir, reshape, vector, grun_ir_ints(ir, shape.dims, shape.rank));
}

grun_value *grun_ir_other_axes(grun_ir *ir, grun_value *x, bool channels_first)
{
    grun_value *one = grun_ir_int(ir, 1), *count = GRUN_EMIT(ir, sub, grun_ir_rank(ir, x), one);
    grun_value *axes = GRUN_EMIT(ir, range, grun_ir_int(ir, 0), count, one);
    return channels_first ? GRUN_EMIT(ir, add, axes, GRUN_EMIT(ir, min, axes, one)) : axes;
}

grun_value *grun_ir_pool_planes(grun_ir *ir, const grun_op *pool, grun_pool_attrs attrs,
                                grun_value *x)
{
    grun_window *window = &attrs.window;
    int64_t *lists[] = { attrs.size, window->strides, window->dilations, window->before,
                         window->after };
    for (size_t i = 0; i < GRUN_COUNT(lists); i++)
        memmove(lists[i] + 1, lists[i], (size_t)window->rank * sizeof **lists);
    attrs.size[0] = window->strides[0] = window->dilations[0] = 1;
    window->before[0] = window->after[0] = 0;
    window->rank++;
    grun_value *last = GRUN_INTS(ir, window->rank + 1);
    x = GRUN_EMIT_OP(ir, pool, &attrs, sizeof attrs, GRUN_EMIT(ir, expand_dims, x, last));
    return GRUN_EMIT(ir, squeeze, x, last);
}
