/* Cancels changes of layout. The core ops are channels-last, so a channels-first graph arrives with
 * a transposition on each side of every convolution. The one after is pushed down through the ops
 * that follow, until it meets the one before the next convolution and both vanish. */
#include <string.h>

#include "kernels/array/array.h"
#include "kernels/image/image.h"
#include "kernels/math/elementwise.h"
#include "kernels/math/reduce.h"
#include "kernels/nn/nn.h"
#include "kernels/nn/norm/group_norm.h"
#include "server/compile/compose/channels.h"
#include "server/compile/compose/compose.h"
#include "server/compile/passes/passes.h"

#define MOST_OPERANDS 3

static grun_value *merge_transposes(grun_ir *ir, const grun_ir_node *node)
{
    grun_ints order, inner;
    grun_value *source = grun_untransposed(node->out, &order);
    if (!source)
        return NULL;
    grun_value *deeper = grun_untransposed(source, &inner);
    bool identity = true;
    for (int i = 0; i < order.count; i++) {
        order.items[i] = deeper ? inner.items[order.items[i]] : order.items[i];
        identity &= order.items[i] == i;
    }
    if (identity)
        return deeper ? deeper : source;
    return deeper ? GRUN_EMIT(ir, transpose, deeper, grun_ir_ints(ir, order.items, order.count))
                  : NULL;
}

/* The channels-last value that `value` is the channels-first form of, or NULL. */
static grun_value *channels_last_source(const grun_value *value)
{
    grun_ints order;
    grun_value *source = grun_untransposed(value, &order);
    if (!source || order.count < 3 || order.items[0] != 0 || order.items[1] != order.count - 1)
        return NULL;
    for (int i = 2; i < order.count; i++)
        if (order.items[i] != i - 1)
            return NULL;
    return source;
}

/* Which channels-first axis is channels-last axis `i`. */
static int first_axis_of(int i, int rank)
{
    return i == 0 ? 0 : i == rank - 1 ? 1 : i + 1;
}

/* Whether `value` is an image of that rank whose every spatial dimension is 1. */
static bool is_one_pixel(const grun_value *value, int rank)
{
    const grun_shape *shape = &value->fact.shape;
    return rank > 3 && shape->rank == rank && grun_shape_span(shape, 2, rank) == 1;
}

static grun_value *spatial_axes(grun_ir *ir, int first, int rank)
{
    return GRUN_EMIT(ir, range, grun_ir_int(ir, first), grun_ir_int(ir, first + rank - 2),
                     grun_ir_int(ir, 1));
}

/* Moves the spatial axes of an image of one pixel, which takes no work. */
static grun_value *move_pixel_axes(grun_ir *ir, grun_value *value, int from, int to)
{
    int rank = value->fact.shape.rank;
    value = GRUN_EMIT(ir, squeeze, value, spatial_axes(ir, from, rank));
    return GRUN_EMIT(ir, expand_dims, value, spatial_axes(ir, to, rank));
}

/* Whether an operand can be had channels-last without moving data at run time: it is a
 * transposition, a constant or one pixel, or it has one dimension that is not 1. */
static bool turns_freely(const grun_value *value, int rank)
{
    const grun_shape *shape = &value->fact.shape;
    if ((channels_last_source(value) && shape->rank == rank) || is_one_pixel(value, rank))
        return true;
    int spread = 0;
    for (int i = 0; i < shape->rank; i++)
        spread += shape->dims[i] != 1;
    return grun_shape_known(shape) && (spread <= 1 || grun_fact_known(&value->fact));
}

static grun_value *to_channels_last(grun_ir *ir, grun_value *value, int rank)
{
    const grun_shape *shape = &value->fact.shape;
    if (shape->rank == 0)
        return value;
    if (channels_last_source(value) && shape->rank == rank)
        return channels_last_source(value);
    if (!grun_shape_known(shape))
        return move_pixel_axes(ir, value, 2, 1);
    int64_t dims[GRUN_MAX_RANK], turned[GRUN_MAX_RANK], order[GRUN_MAX_RANK];
    for (int i = 0; i < rank; i++)
        dims[i] = i < rank - shape->rank ? 1 : shape->dims[i - (rank - shape->rank)];
    for (int i = 0; i < rank; i++) {
        order[i] = first_axis_of(i, rank);
        turned[i] = dims[order[i]];
    }
    if (!grun_fact_known(&value->fact))
        return GRUN_EMIT(ir, reshape, value, grun_ir_ints(ir, turned, rank));
    value = GRUN_EMIT(ir, reshape, value, grun_ir_ints(ir, dims, rank));
    return GRUN_EMIT(ir, transpose, value, grun_ir_ints(ir, order, rank));
}

static grun_value *redo_channels_last(grun_ir *ir, const grun_ir_node *node, grun_value **in)
{
    return grun_ir_channels_first(ir, grun_ir_redo(ir, node, in), node->out->fact.shape.rank);
}

/* Gives the operands channels-last, if that is free and some are transpositions. */
static bool turn_all(grun_ir *ir, grun_value *const *operands, int count, int rank,
                     grun_value **out)
{
    bool any_turned = false;
    for (int i = 0; i < count; i++) {
        if (!turns_freely(operands[i], rank))
            return false;
        any_turned |= operands[i]->fact.shape.rank == rank && channels_last_source(operands[i]);
    }
    for (int i = 0; any_turned && i < count; i++)
        out[i] = to_channels_last(ir, operands[i], rank);
    return any_turned;
}

static grun_value *pass_elementwise(grun_ir *ir, const grun_ir_node *node)
{
    grun_value *in[MOST_OPERANDS];
    return turn_all(ir, node->in, node->inputs, node->out->fact.shape.rank, in)
               ? redo_channels_last(ir, node, in)
               : NULL;
}

static grun_value *pass_pad(grun_ir *ir, const grun_ir_node *node)
{
    grun_value *in[MOST_OPERANDS] = { channels_last_source(node->in[0]), NULL,
                                      node->in[node->inputs - 1] };
    grun_ints amounts;
    if (!in[0] || !grun_is_ints(node->in[1], &amounts))
        return NULL;
    int rank = in[0]->fact.shape.rank;
    int64_t turned[GRUN_MAX_RANK][2];
    for (int i = 0; i < rank; i++)
        for (int side = 0; side < 2; side++)
            turned[i][side] = amounts.items[2 * first_axis_of(i, rank) + side];
    in[1] = grun_ir_constant(ir, &(grun_tensor){ GRUN_I64, GRUN_SHAPE(rank, 2), turned });
    return redo_channels_last(ir, node, in);
}

/* The channels-last form of known channels-first axes, or NULL. Sets bit i of `set` for axis i. */
static grun_value *turn_axes(grun_ir *ir, const grun_value *value, int rank, unsigned *set)
{
    grun_ints axes;
    if (rank < 3 || !grun_is_ints(value, &axes))
        return NULL;
    for (int i = 0; i < axes.count; i++) {
        if (axes.items[i] < -rank || axes.items[i] >= rank)
            return NULL;
        int64_t axis = (axes.items[i] + rank) % rank;
        *set |= 1U << axis;
        axes.items[i] = axis == 0 ? 0 : axis == 1 ? rank - 1 : axis - 1;
    }
    return grun_ir_constant(ir, &(grun_tensor){ GRUN_I64, value->fact.shape, axes.items });
}

/* A join of images feeds a convolution as a rule, so a part that is channels-first is turned alone,
 * rather than with the whole, unless most parts are. */
static grun_value *pass_concat(grun_ir *ir, const grun_ir_node *node)
{
    int rank = node->out->fact.shape.rank;
    unsigned set = 0;
    grun_value *axis = turn_axes(ir, node->in[0], rank, &set);
    grun_value **in = axis ? grun_ir_alloc(ir, (size_t)node->inputs, sizeof(grun_value *)) : NULL;
    int turned = 0, costly = 0;
    for (int i = 1; i < node->inputs; i++) {
        turned += channels_last_source(node->in[i]) != NULL;
        costly += !turns_freely(node->in[i], rank);
    }
    if (!in || !turned || costly > (set == 2 ? turned : 0))
        return NULL;
    in[0] = axis;
    for (int i = 1; i < node->inputs; i++)
        in[i] = turns_freely(node->in[i], rank) ? to_channels_last(ir, node->in[i], rank)
                                                : grun_ir_channels_last(ir, node->in[i], rank);
    return redo_channels_last(ir, node, in);
}

static bool is_reduction(const grun_op *op)
{
    return op == &grun_op_reduce_mean || op == &grun_op_reduce_sum || op == &grun_op_reduce_max ||
           op == &grun_op_reduce_min;
}

/* For an op that works on input 0 along some axes: the input that lists them. Otherwise 0. */
static int axes_input(const grun_op *op)
{
    if (op == &grun_op_slice_axes)
        return 3;
    return is_reduction(op) || op == &grun_op_split || op == &grun_op_split_unevenly ||
           op == &grun_op_resize_axes;
}

static void pass_along_axes(grun_ir *ir, grun_ir_node *node, int listed)
{
    grun_value *source = channels_last_source(node->in[0]);
    int rank = node->in[0]->fact.shape.rank;
    unsigned set = 0;
    grun_value *axes = source ? turn_axes(ir, node->in[listed], rank, &set) : NULL;
    /* What a reduction leaves is in the same order both ways if it lacks channels or space. */
    bool drops = is_reduction(node->op) && !((const grun_reduce_attrs *)node->attrs)->keep_dims;
    if (!axes || (drops && !(set & 2) && (set | 3) != (1U << rank) - 1))
        return;
    grun_value **in = grun_ir_alloc(ir, (size_t)node->inputs, sizeof(grun_value *));
    if (!in)
        return;
    for (int i = 0; i < node->inputs; i++)
        in[i] = i == 0 ? source : i == listed ? axes : node->in[i];
    grun_value **out = grun_ir_redo_all(ir, node, in);
    for (int i = 0; out && i < node->outputs; i++)
        grun_ir_replace(ir, &node->out[i],
                        drops ? out[i] : grun_ir_channels_first(ir, out[i], rank));
}

/* If `parts` is `image` with its channels and its space each cut into axes, lists those axes in
 * channels-last order. All dimensions but the batch must be known. */
static bool order_parts(const grun_shape *parts, const grun_shape *image, int64_t *order)
{
    int64_t size = grun_shape_span(image, 1, image->rank);
    if (size < 1 || parts->rank < 2 || grun_shape_span(parts, 1, parts->rank) != size)
        return false;
    for (int space = 1; space <= parts->rank; space++) {
        if (grun_shape_span(parts, 1, space) != image->dims[1])
            continue;
        for (int i = 0; i < parts->rank; i++)
            order[i] = i ? 1 + (space + i - 2) % (parts->rank - 1) : 0;
        return true;
    }
    return false;
}

/* Gives `value` the dimensions of `shape` in that order, which leaves the batch first. */
static grun_value *reshape_in_order(grun_ir *ir, grun_value *value, const grun_shape *shape,
                                    const int64_t *order)
{
    int64_t dims[GRUN_MAX_RANK] = {
        shape->dims[0]
    }; /* if that is unknown, -1 has the reshape find it */
    for (int i = 1; i < shape->rank; i++)
        dims[i] = shape->dims[order[i]];
    return GRUN_EMIT(ir, reshape, value, grun_ir_ints(ir, dims, shape->rank));
}

/* A shuffle of channels or pixels cuts an image's axes into parts, transposes those, and merges
 * them again. Channels-last, it is the same with the parts in another order. */
static grun_value *pass_shuffle(grun_ir *ir, const grun_ir_node *node)
{
    grun_ints shuffle;
    const grun_value *moved = node->in[0], *parts = grun_untransposed(moved, &shuffle);
    if (!parts || moved->uses != 1 || !grun_is_reshape(parts->producer))
        return NULL;
    const grun_value *image = parts->producer->in[0];
    const grun_shape *result = &node->out->fact.shape;
    grun_value *x = channels_last_source(image);
    int64_t before[GRUN_MAX_RANK] = { 0 }, after[GRUN_MAX_RANK] = { 0 }, whole[GRUN_MAX_RANK];
    if (!x || result->rank != x->fact.shape.rank ||
        !order_parts(&parts->fact.shape, &image->fact.shape, before) || shuffle.items[0] != 0 ||
        !order_parts(&moved->fact.shape, result, after))
        return NULL;
    int64_t place[GRUN_MAX_RANK] = { 0 }, order[GRUN_MAX_RANK];
    for (int i = 0; i < shuffle.count; i++)
        place[before[i]] = i;
    for (int i = 0; i < shuffle.count; i++)
        order[i] = place[shuffle.items[after[i]]];
    for (int i = 0; i < result->rank; i++)
        whole[i] = first_axis_of(i, result->rank);
    x = reshape_in_order(ir, x, &parts->fact.shape, before);
    x = GRUN_EMIT(ir, transpose, x, grun_ir_ints(ir, order, shuffle.count));
    return grun_ir_channels_first(ir, reshape_in_order(ir, x, result, whole), result->rank);
}

/* Tokens become an image by a transposition, and a reshape that cuts up their last axis. */
static grun_value *pass_regrid(grun_ir *ir, const grun_ir_node *node)
{
    grun_value *x = channels_last_source(node->in[0]);
    const grun_shape *from = &node->in[0]->fact.shape, *to = &node->out->fact.shape;
    if (!x || from->rank != 3 || to->rank <= 3 || to->dims[1] < 2 || to->dims[1] != from->dims[1] ||
        grun_shape_span(to, 2, to->rank) < 2 ||
        grun_shape_span(to, 2, to->rank) != grun_shape_span(from, 2, from->rank))
        return NULL;
    int64_t order[GRUN_MAX_RANK];
    for (int i = 0; i < to->rank; i++)
        order[i] = first_axis_of(i, to->rank);
    return grun_ir_channels_first(ir, reshape_in_order(ir, x, to, order), to->rank);
}

static bool trades_space_and_depth(const grun_op *op)
{
    return op == &grun_op_space_to_depth || op == &grun_op_depth_to_space ||
           op == &grun_op_pixel_unshuffle || op == &grun_op_pixel_shuffle;
}

static grun_value *pass_blocks(grun_ir *ir, const grun_ir_node *node)
{
    grun_value *x = channels_last_source(node->in[0]);
    if (!x || !((const grun_depth_attrs *)node->attrs)->channels_first)
        return NULL;
    grun_depth_attrs attrs = { .channels_first = false };
    return grun_ir_channels_first(
        ir, GRUN_EMIT_OP(ir, node->op, &attrs, sizeof attrs, x, node->in[1]), x->fact.shape.rank);
}

static grun_value *pass_group_norm(grun_ir *ir, const grun_ir_node *node)
{
    grun_value *x = channels_last_source(node->in[0]);
    grun_group_norm_attrs attrs = *(const grun_group_norm_attrs *)node->attrs;
    if (!x || attrs.channels_last)
        return NULL;
    attrs.channels_last = true;
    return grun_ir_channels_first(
        ir, GRUN_EMIT_WITH(ir, group_norm, &attrs, x, node->in[1], node->in[2]),
        x->fact.shape.rank);
}

/* A transposition is not worth keeping for its shape alone. */
static grun_value *pass_shape(grun_ir *ir, const grun_ir_node *node)
{
    grun_value *source = channels_last_source(node->in[0]);
    if (!source)
        return NULL;
    grun_value *dims = grun_ir_redo(ir, node, &source);
    return grun_ir_pick(ir, dims, node->in[0]->producer->in[1], 0);
}

static void cancel(grun_ir *ir, grun_ir_node *node, void *context)
{
    (void)context;
    if (node->op == &grun_op_transpose)
        grun_ir_replace(ir, node->out, merge_transposes(ir, node));
    else if (node->op->elementwise)
        grun_ir_replace(ir, node->out, pass_elementwise(ir, node));
    else if (node->op == &grun_op_pad)
        grun_ir_replace(ir, node->out, pass_pad(ir, node));
    else if (node->op == &grun_op_concat)
        grun_ir_replace(ir, node->out, pass_concat(ir, node));
    else if (grun_is_reshape(node))
        grun_ir_replace(ir, node->out, pass_shuffle(ir, node) ?: pass_regrid(ir, node));
    else if (trades_space_and_depth(node->op))
        grun_ir_replace(ir, node->out, pass_blocks(ir, node));
    else if (node->op == &grun_op_group_norm)
        grun_ir_replace(ir, node->out, pass_group_norm(ir, node));
    else if (node->op == &grun_op_shape)
        grun_ir_replace(ir, node->out, pass_shape(ir, node));
    else if (axes_input(node->op))
        pass_along_axes(ir, node, axes_input(node->op));
}

/* Whether neighbouring windows of a line fill a vector well enough. */
static bool is_close_set(const grun_pool_attrs *pool)
{
    const int64_t longest_stride = 4, widest = 16;
    int x = pool->window.rank - 1;
    return pool->window.strides[x] <= longest_stride && pool->size[x] <= widest &&
           pool->window.dilations[x] <= widest;
}

/* For a pool that has a transposition on each side. */
static grun_value *pool_in_planes(grun_ir *ir, const grun_ir_node *pool, const grun_ints *back)
{
    const grun_pool_attrs *attrs = pool->attrs;
    grun_ints order;
    grun_value *x = grun_untransposed(pool->in[0], &order);
    if (!x || x->fact.dtype != GRUN_F32 || attrs->window.rank == GRUN_MAX_SPATIAL ||
        !is_close_set(attrs) || pool->in[0]->uses != 1)
        return NULL;
    for (int i = 0; i < order.count; i++)
        if (order.items[back->items[i]] != i)
            return NULL;
    return grun_ir_pool_planes(ir, pool->op, *attrs, x);
}

/* An image that grows is better transposed while it is small. One of unknown size is taken to. */
static grun_value *resize_in_planes(grun_ir *ir, const grun_ir_node *resize)
{
    const int64_t least_growth = 4;
    int rank = resize->out->fact.shape.rank;
    int64_t from = grun_shape_span(&resize->in[0]->fact.shape, 1, rank);
    int64_t to = grun_shape_span(&resize->out->fact.shape, 1, rank);
    grun_ints axes;
    if ((from >= 0 && to >= 0 && to / least_growth < from) || resize->inputs != 3 ||
        !grun_is_ints(resize->in[1], &axes))
        return NULL;
    for (int i = 0; i < axes.count; i++)
        axes.items[i] = first_axis_of((int)(axes.items[i] + rank) % rank, rank);
    return GRUN_EMIT_OP(ir, resize->op, resize->attrs, resize->attrs_bytes,
                        grun_ir_channels_first(ir, resize->in[0], rank),
                        grun_ir_ints(ir, axes.items, axes.count), resize->in[2]);
}

/* For a transposition to channels-first that nothing has cancelled. */
static grun_value *lighten(grun_ir *ir, const grun_ir_node *node)
{
    grun_value *source = node->op == &grun_op_transpose ? channels_last_source(node->out) : NULL;
    grun_ints order;
    if (!source || !grun_untransposed(node->out, &order))
        return NULL;
    const grun_op *op = source->producer && source->uses == 1 ? source->producer->op : NULL;
    if (is_one_pixel(node->out, order.count))
        return move_pixel_axes(ir, source, 1, 2);
    if (op == &grun_op_max_pool || op == &grun_op_average_pool)
        return pool_in_planes(ir, source->producer, &order);
    if (op == &grun_op_resize_axes)
        return resize_in_planes(ir, source->producer);
    return NULL;
}

void grun_cancel_transposes(grun_ir *ir)
{
    grun_ir_rewrite(ir, cancel, NULL);
    grun_ir_replace_each(ir, lighten);
}
