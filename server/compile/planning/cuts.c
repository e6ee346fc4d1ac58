/* Which ops can be cut, and what a piece of each reads. */
#include "server/compile/planning/cuts.h"

#include "kernels/array/array.h"
#include "kernels/image/image.h"
#include "kernels/math/elementwise.h"
#include "kernels/math/reduce.h"
#include "kernels/nn/conv/conv.h"
#include "kernels/nn/norm/group_norm.h"
#include "kernels/nn/norm/normalise.h"
#include "kernels/nn/quantised/quantised.h"
#include "server/compile/deduce.h"

static const grun_fact *operand_of(const grun_sketch *sketch, const grun_draft *d, int i)
{
    return &sketch->facts[d->locals[i]];
}

static const grun_shape *shape_of(const grun_sketch *sketch, const grun_draft *d, int i)
{
    return &operand_of(sketch, d, i)->shape;
}

/* Gives the number of leading axes whose positions an op treats apart and alike. `which` is the
 * input that says so, if there is one. */
typedef int rule(const grun_sketch *sketch, const grun_draft *d, int which);

static grun_ints ints_of(const grun_sketch *sketch, const grun_draft *d, int which)
{
    grun_ints ints;
    grun_error ignored;
    if (grun_fact_ints(operand_of(sketch, d, which), "", &ints, &ignored) != GRUN_OK)
        ints.count = 0;
    return ints;
}

static int by_images(const grun_sketch *sketch, const grun_draft *d, int which)
{
    (void)sketch, (void)d, (void)which;
    return 1;
}

static int by_lines(const grun_sketch *sketch, const grun_draft *d, int which)
{
    (void)sketch, (void)d, (void)which;
    return 2;
}

static int before_axes(const grun_sketch *sketch, const grun_draft *d, int which)
{
    grun_ints axes = ints_of(sketch, d, which);
    int64_t rank = shape_of(sketch, d, !which)->rank, first = axes.count > 0 ? rank : 0;
    for (int i = 0; i < axes.count; i++)
        first = GRUN_MIN(first, axes.items[i] + (axes.items[i] < 0 ? rank : 0));
    return (int)first;
}

static int before_moved(const grun_sketch *sketch, const grun_draft *d, int which)
{
    grun_ints order = ints_of(sketch, d, which);
    int kept = 0;
    while (kept < order.count && order.items[kept] == kept)
        kept++;
    return kept;
}

static int before_padded(const grun_sketch *sketch, const grun_draft *d, int which)
{
    grun_ints amounts = ints_of(sketch, d, which);
    int zeros = 0;
    while (zeros < amounts.count && !amounts.items[zeros])
        zeros++;
    return zeros / 2;
}

static int before_normalised(const grun_sketch *sketch, const grun_draft *d, int which)
{
    int64_t axis = ((const grun_normalise_attrs *)d->attrs)->axis;
    return (int)axis + (axis < 0 ? shape_of(sketch, d, which)->rank : 0);
}

static int by_rows(const grun_sketch *sketch, const grun_draft *d, int which)
{
    bool turns =
        d->node->op == &grun_op_matmul && ((const grun_matmul_attrs *)d->attrs)->transpose_a;
    int rank = shape_of(sketch, d, 0)->rank;
    bool plain = shape_of(sketch, d, which)->rank == 2 && !turns &&
                 rank == shape_of(sketch, d, d->inputs)->rank;
    return plain ? rank - 1 : 0;
}

static grun_conv conv_of(const grun_sketch *sketch, const grun_draft *d)
{
    const grun_byte_attrs *bytes = d->attrs;
    grun_conv_attrs attrs = d->node->op == &grun_op_conv
                                ? *(const grun_conv_attrs *)d->attrs
                                : (grun_conv_attrs){ .window = bytes->window };
    return grun_conv_of(&attrs, shape_of(sketch, d, 0), shape_of(sketch, d, 1));
}

/* Winograd's rounding depends on where the squares lie. */
static int by_method(const grun_sketch *sketch, const grun_draft *d, int which)
{
    if (!grun_shape_count(shape_of(sketch, d, 0)) ||
        !grun_shape_count(shape_of(sketch, d, which)) ||
        shape_of(sketch, d, 0)->rank != shape_of(sketch, d, d->inputs)->rank)
        return 0;
    grun_conv conv = conv_of(sketch, d);
    return d->node->op == &grun_op_conv && grun_winograd_suits(&conv, true) ? 1 : 2;
}

static const struct {
    const grun_op *op;
    rule *axes;
    int which;
} rules[] = {
    { &grun_op_conv, by_method, 1 },
    { &grun_op_matmul, by_rows, 1 },
    { &grun_op_byte_conv, by_method, 1 },
    { &grun_op_byte_matmul, by_rows, 1 },
    { &grun_op_byte_map, by_lines },
    { &grun_op_max_pool, by_lines },
    { &grun_op_average_pool, by_lines },
    { &grun_op_conv_transpose, by_images },
    { &grun_op_resize, by_images },
    { &grun_op_group_norm, by_images },
    { &grun_op_map, by_lines },
    { &grun_op_normalise, before_normalised },
    { &grun_op_concat, before_axes, 0 },
    { &grun_op_split, before_axes, 1 },
    { &grun_op_slice_axes, before_axes, 3 },
    { &grun_op_split_unevenly, before_axes, 1 },
    { &grun_op_transpose, before_moved, 1 },
    { &grun_op_pad, before_padded, 1 },
    { &grun_op_reduce_sum, before_axes, 1 },
    { &grun_op_reduce_mean, before_axes, 1 },
    { &grun_op_reduce_max, before_axes, 1 },
    { &grun_op_softmax, before_axes, 1 },
};

static int axes_apart(const grun_sketch *sketch, const grun_draft *d)
{
    if (d->pieces)
        return 0;
    for (int i = 0; i < d->inputs + d->outputs; i++)
        if (operand_of(sketch, d, i)->room_axis)
            return 0;
    grun_dtype dtype = operand_of(sketch, d, d->inputs)->dtype;
    if (dtype != GRUN_F32 && dtype != GRUN_U8 && dtype != GRUN_I8)
        return 0;
    for (size_t i = 0; i < GRUN_COUNT(rules); i++)
        if (rules[i].op == d->node->op)
            return rules[i].axes(sketch, d, rules[i].which);
    return d->node->op->elementwise ? GRUN_CUT_AXES : 0;
}

static bool is_conv(const grun_op *op)
{
    return op == &grun_op_conv || op == &grun_op_byte_conv;
}

static bool is_product(const grun_op *op)
{
    return is_conv(op) || op == &grun_op_matmul || op == &grun_op_byte_matmul;
}

static bool is_pool(const grun_op *op)
{
    return op == &grun_op_max_pool || op == &grun_op_average_pool;
}

/* Whether an input lines up with the output from its last dimension. */
static bool broadcasts(const grun_draft *d, int input)
{
    const grun_op *op = d->node->op;
    if (is_product(op))
        return ((const grun_epilogue *)d->attrs)->has_residual && input == d->inputs - 1;
    return op == &grun_op_map || op->elementwise || (op == &grun_op_concat && input);
}

int grun_cut_dimension(const grun_sketch *sketch, const grun_draft *draft, int operand, int along)
{
    if (operand >= draft->inputs)
        return along;
    if (!broadcasts(draft, operand))
        return operand || draft->node->op == &grun_op_concat ? -1 : along;
    const grun_shape *in = shape_of(sketch, draft, operand);
    const grun_shape *out = shape_of(sketch, draft, draft->inputs);
    int own = along + in->rank - out->rank;
    return own >= 0 && in->dims[own] == out->dims[along] ? own : -1;
}

/* Along the first spatial dimension. */
static grun_axis window_of(const grun_sketch *sketch, const grun_draft *d)
{
    const grun_pool_attrs *pool = d->attrs;
    const grun_shape *image = shape_of(sketch, d, 0);
    grun_geometry g = is_pool(d->node->op) ? grun_geometry_of(&pool->window, pool->size, image)
                                           : conv_of(sketch, d).geometry;
    const grun_axis axes[] = { g.z, g.y, g.x };
    return axes[GRUN_MAX_SPATIAL + 2 - image->rank];
}

/* Whether an input's pieces are those that the op which writes it makes, through any view. */
static bool reads_as_written(const grun_sketch *sketch, const grun_draft *d, int input, int axis)
{
    const grun_shape *read = shape_of(sketch, d, input);
    const grun_shape *written = &sketch->facts[sketch->memory[d->locals[input]].owner].shape;
    for (int i = 0; i <= axis; i++)
        if (grun_cut_dimension(sketch, d, input, i) != i || written->rank <= i ||
            read->dims[i] != written->dims[i])
            return false;
    return true;
}

/* A residual that broadcasts can make the output larger than the product. */
static bool keeps_sizes(const grun_sketch *sketch, const grun_draft *d, const grun_cut *cut,
                        int axis)
{
    const grun_shape *in = shape_of(sketch, d, 0), *out = shape_of(sketch, d, d->inputs);
    for (int i = 0; i <= axis && is_product(d->node->op); i++)
        if (out->dims[i] != (i && cut->slides ? cut->window.outputs : in->dims[i]))
            return false;
    return true;
}

grun_cut grun_cut_of(const grun_sketch *sketch, const grun_draft *draft, int axis)
{
    grun_cut cut = { .barrier = GRUN_NO_STEP };
    if (axes_apart(sketch, draft) <= axis)
        return cut;
    const grun_op *op = draft->node->op;
    const grun_shape *out = shape_of(sketch, draft, draft->inputs);
    cut.slides = axis && (is_conv(op) || is_pool(op));
    if (cut.slides) {
        cut.window = window_of(sketch, draft);
        /* A band that ended with a window beyond the image might be taken to overhang. */
        if (grun_axis_input(&cut.window, cut.window.outputs - 1, 0) >= cut.window.inputs)
            return cut;
    }
    if (out->rank < axis + 2 || out->dims[axis] < 2 || !keeps_sizes(sketch, draft, &cut, axis))
        return cut;

    cut.length = out->dims[axis];
    for (int i = 0; i < draft->inputs + draft->outputs; i++) {
        double bytes = (double)grun_facts_bytes(operand_of(sketch, draft, i), 1);
        *(grun_cut_dimension(sketch, draft, i, axis) < 0 ? &cut.whole_bytes : &cut.cut_bytes) +=
            bytes;
        if (i < draft->inputs && !reads_as_written(sketch, draft, i, axis))
            cut.barrier =
                GRUN_MAX(cut.barrier, grun_sketch_memory(sketch, draft->locals[i])->first_step);
    }
    if (is_product(op))
        cut.flops = (double)grun_shape_span(out, 0, out->rank - 1) * /* a byte costs a quarter */
                    (double)grun_facts_bytes(operand_of(sketch, draft, 1), 1) / 2;
    return cut;
}

const void *grun_cut_attrs(const grun_sketch *sketch, const grun_draft *draft, const grun_cut *cut,
                           grun_span span)
{
    void *attrs = grun_arena_copy(sketch->arena, draft->attrs, draft->node->attrs_bytes);
    if (!attrs)
        return NULL;
    bool pools = is_pool(draft->node->op);
    grun_pool_attrs *pool = attrs;
    grun_window *window = pools                              ? &pool->window
                          : draft->node->op == &grun_op_conv ? &((grun_conv_attrs *)attrs)->window
                                                             : &((grun_byte_attrs *)attrs)->window;
    grun_geometry g = grun_geometry_of(
        window, pools ? pool->size : shape_of(sketch, draft, 1)->dims, shape_of(sketch, draft, 0));
    const grun_axis axes[] = { g.z, g.y, g.x };
    for (int i = 1; i < window->rank; i++) {
        window->before[i] = axes[GRUN_MAX_SPATIAL - window->rank + i].before;
        window->after[i] = axes[GRUN_MAX_SPATIAL - window->rank + i].after;
    }
    if (window->padding != GRUN_PADDING_OVERHANG)
        window->padding = GRUN_PADDING_EXPLICIT;
    grun_span reach = grun_cut_reach(cut, 0, span), reads = grun_cut_reads(cut, 0, span);
    window->before[0] = reads.begin - reach.begin;
    window->after[0] = GRUN_MIN(reach.end - reads.end, cut->window.after);
    return attrs;
}
