/* Ops that reorder or repeat all of a tensor: transpose, reverse, roll, broadcast and tile. */
#include "kernels/array/copy.h"
#include "kernels/array/operands.h"

static grun_status infer_transpose(grun_infer *op, grun_error *err)
{
    grun_shape from = op->in[0].shape;
    grun_ints order;
    GRUN_TRY(grun_read_list(&op->in[1], "the permutation", &order, err));
    GRUN_TRY(grun_expect_entries(&from, order.count, "the permutation", err));
    op->out[0] = grun_fact_of(op->in[0].dtype, grun_shape_unknown(from.rank));

    unsigned used;
    GRUN_TRY(grun_axes_resolve(&order, from.rank, &used, err));
    for (int i = 0; i < order.count; i++)
        if (grun_ints_has(&order, i))
            op->out[0].shape.dims[i] = from.dims[(order.items[i] + from.rank) % from.rank];
    return GRUN_OK;
}

/* Input 0, seen with `shape` and then transposed. */
static grun_status transposed(const grun_shape *shape, const grun_fact *permutation,
                              grun_region *out, grun_error *err)
{
    grun_region x = grun_region_in(0, shape);
    grun_ints order;
    GRUN_TRY(grun_read_list(permutation, "the permutation", &order, err));
    *out = (grun_region){ 0 };
    for (int i = 0; i < x.rank; i++) {
        int64_t axis = (order.items[i] + x.rank) % x.rank;
        grun_region_add_axis(out, x.dims[axis], x.strides[axis]);
    }
    return GRUN_OK;
}

static grun_status prepare_transpose(grun_prepare *op, grun_error *err)
{
    grun_region from;
    GRUN_TRY(transposed(&op->in[0].shape, &op->in[1], &from, err));
    return grun_prepare_collect(op, 0, &from, err);
}

const grun_op grun_op_transpose = GRUN_MOVING_OP("Transpose", 2, transpose);

static grun_status infer_retranspose(grun_infer *op, grun_error *err)
{
    grun_shape between;
    GRUN_TRY(grun_read_shape(&op->in[2], &between, NULL, err)); /* refuses -1 */
    const grun_op *const steps[] = { &grun_op_transpose, &grun_op_reshape, &grun_op_transpose };
    op->out[0] = op->in[0];
    for (int i = 0; i < 3; i++) {
        grun_fact in[] = { op->out[0], op->in[1 + i] };
        GRUN_TRY(grun_op_infer(&(grun_infer){ steps[i], NULL, 2, 1, in, op->out, op->arena }, err));
    }
    return GRUN_OK;
}

/* Adds the axes that make up one axis of a reshaped region, which is `count` positions that lie
 * `step` elements apart in the region's own order. False if they cut across the region's axes. */
static bool add_reshaped_axis(grun_region *to, const grun_region *from, int64_t count, int64_t step)
{
    int64_t outer = 1; /* the step of the axis before */
    for (int i = 0; i < from->rank; i++)
        outer *= from->dims[i];
    for (int i = 0; i < from->rank; i++) {
        int64_t inner = outer / from->dims[i];
        int64_t low = GRUN_MAX(inner, step), high = GRUN_MIN(outer, count * step);
        if (low < high) {
            if (high % low)
                return false;
            grun_region_add_axis(to, high / low, from->strides[i] * (low / inner));
        }
        outer = inner;
    }
    return true;
}

typedef struct two_copies {
    grun_kernel kernel;
    const void *first, *second;
} two_copies;

static grun_status copy_through_scratch(const grun_args *args, grun_error *err)
{
    const two_copies *p = args->params;
    grun_args first = { p->first, args->in, &args->scratch, .stop = args->stop };
    GRUN_TRY(p->kernel(&first, err));
    return p->kernel(&(grun_args){ p->second, &args->scratch, args->out, .stop = args->stop }, err);
}

static grun_status prepare_retranspose(grun_prepare *op, grun_error *err)
{
    grun_shape between;
    grun_region first, second, both = { 0 };
    GRUN_TRY(grun_read_shape(&op->in[2], &between, NULL, err));
    GRUN_TRY(transposed(&op->in[0].shape, &op->in[1], &first, err));
    GRUN_TRY(transposed(&between, &op->in[3], &second, err));
    bool composes = true;
    for (int i = 0; composes && i < second.rank; i++)
        composes = add_reshaped_axis(&both, &first, second.dims[i], second.strides[i]);
    if (composes)
        return grun_prepare_collect(op, 0, &both, err);

    grun_prepare steps[] = { *op, *op };
    GRUN_TRY(grun_prepare_collect(&steps[0], 0, &first, err));
    GRUN_TRY(grun_prepare_collect(&steps[1], 0, &second, err));
    two_copies *p = GRUN_PARAMS(op, two_copies);
    if (!p)
        return grun_no_memory(err, "a plan");
    *p = (two_copies){ steps[0].kernel, steps[0].params, steps[1].params };
    op->scratch_bytes = (size_t)grun_shape_count(&between) * grun_dtype_bytes(op->out->dtype);
    op->kernel = copy_through_scratch;
    return GRUN_OK;
}

const grun_op grun_op_retranspose = GRUN_MOVING_OP("Retranspose", 4, retranspose);

static grun_status reversed_axes(const grun_fact *in, unsigned *out, grun_error *err)
{
    grun_ints axes;
    GRUN_TRY(grun_read_list(&in[1], "the axes", &axes, err));
    *out = 0;
    return in[0].shape.rank < 0 ? GRUN_OK : grun_axes_resolve(&axes, in[0].shape.rank, out, err);
}

static grun_status infer_reverse(grun_infer *op, grun_error *err)
{
    unsigned reversed;
    op->out[0] = grun_fact_of(op->in[0].dtype, op->in[0].shape);
    return reversed_axes(op->in, &reversed, err);
}

static grun_status prepare_reverse(grun_prepare *op, grun_error *err)
{
    unsigned reversed;
    GRUN_TRY(reversed_axes(op->in, &reversed, err));
    grun_region from = grun_region_in(0, &op->in[0].shape);
    for (int i = 0; i < from.rank; i++)
        if (reversed >> i & 1)
            grun_region_narrow(&from, i, from.dims[i] - 1, from.dims[i], -1);
    return grun_prepare_collect(op, 0, &from, err);
}

const grun_op grun_op_reverse = GRUN_MOVING_OP("Reverse", 2, reverse);

/* Adds up the known shifts of each axis, modulo its size. */
static grun_status total_shifts(const grun_fact *in, int64_t totals[GRUN_MAX_RANK], grun_error *err)
{
    const grun_shape *shape = &in[0].shape;
    grun_ints shifts, axes;
    GRUN_TRY(grun_fact_ints(&in[1], "the shifts", &shifts, err));
    GRUN_TRY(grun_fact_ints(&in[2], "the axes", &axes, err));
    if (in[1].shape.rank > 1 || !grun_shape_compatible(&in[1].shape, &in[2].shape))
        return grun_invalid(err, "shifts %s and axes %s must be scalars, or vectors of one length",
                            grun_shape_text(&in[1].shape).text, grun_shape_text(&in[2].shape).text);
    for (int i = 0; i < axes.count && shape->rank >= 0; i++) {
        if (!grun_ints_has(&axes, i) || !grun_ints_has(&shifts, i))
            continue;
        int axis;
        GRUN_TRY(grun_axis_resolve(axes.items[i], shape->rank, &axis, err));
        int64_t size = GRUN_MAX(shape->dims[axis], 1);
        totals[axis] = (totals[axis] + shifts.items[i] % size + size) % size;
    }
    return GRUN_OK;
}

static grun_status infer_roll(grun_infer *op, grun_error *err)
{
    op->out[0] = grun_fact_of(op->in[0].dtype, op->in[0].shape);
    return total_shifts(op->in, (int64_t[GRUN_MAX_RANK]){ 0 }, err);
}

/* Each axis is cut in two, and every combination of the pieces is one copy. */
static grun_status prepare_roll(grun_prepare *op, grun_error *err)
{
    const grun_shape *shape = &op->in[0].shape;
    int64_t shifts[GRUN_MAX_RANK] = { 0 };
    GRUN_TRY(total_shifts(op->in, shifts, err));
    for (unsigned wrapped = 0; wrapped < 1U << shape->rank; wrapped++) {
        grun_region to = grun_region_out(0, shape), from = grun_region_in(0, shape);
        for (int i = 0; i < shape->rank; i++) {
            int64_t kept = shape->dims[i] - shifts[i];
            bool wraps = wrapped >> i & 1;
            grun_region_narrow(&to, i, wraps ? 0 : shifts[i], wraps ? shifts[i] : kept, 1);
            grun_region_narrow(&from, i, wraps ? kept : 0, to.dims[i], 1);
        }
        GRUN_TRY(grun_prepare_copy(op, &to, &from, err));
    }
    return GRUN_OK;
}

const grun_op grun_op_roll = GRUN_MOVING_OP("Roll", 3, roll);

static grun_status infer_broadcast(grun_infer *op, grun_error *err)
{
    const grun_shape *from = &op->in[0].shape;
    grun_shape wanted;
    GRUN_TRY(grun_read_shape(&op->in[1], &wanted, NULL, err));
    op->out[0] = grun_fact_of(op->in[0].dtype, wanted);
    if (wanted.rank < 0 || from->rank < 0)
        return GRUN_OK;

    /* Every dimension but one of size 1 comes through unchanged. */
    grun_shape kept = grun_shape_unknown(GRUN_MAX(wanted.rank, from->rank));
    for (int i = 0; i < from->rank; i++)
        if (from->dims[i] != 1)
            kept.dims[kept.rank - from->rank + i] = from->dims[i];
    if (!grun_shape_merge(&op->out[0].shape, &kept))
        return grun_invalid(err, "cannot broadcast %s to %s", grun_shape_text(from).text,
                            grun_shape_text(&wanted).text);
    return GRUN_OK;
}

static grun_status prepare_broadcast(grun_prepare *op, grun_error *err)
{
    const grun_shape *shape = &op->out[0].shape;
    grun_region x = grun_region_in(0, &op->in[0].shape), from = { 0 };
    for (int i = 0, own = x.rank - shape->rank; i < shape->rank; i++, own++)
        grun_region_add_axis(&from, shape->dims[i],
                             own >= 0 && x.dims[own] > 1 ? x.strides[own] : 0);
    return grun_prepare_collect(op, 0, &from, err);
}

const grun_op grun_op_broadcast = GRUN_MOVING_OP("Broadcast", 2, broadcast);

static grun_status infer_expand(grun_infer *op, grun_error *err)
{
    grun_shape wanted;
    GRUN_TRY(grun_read_shape(&op->in[1], &wanted, NULL, err));
    op->out[0].dtype = op->in[0].dtype;
    return grun_shape_broadcast(&op->in[0].shape, &wanted, &op->out[0].shape, err);
}

const grun_op grun_op_expand = {
    .name = "Expand",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .traits = GRUN_OP_MOVES,
    .value_inputs = GRUN_INPUT(1),
    .infer = infer_expand,
    .prepare = prepare_broadcast,
};

static grun_status infer_tile(grun_infer *op, grun_error *err)
{
    grun_shape shape = op->in[0].shape;
    grun_ints times;
    GRUN_TRY(grun_read_list(&op->in[1], "the multiples", &times, err));
    GRUN_TRY(grun_expect_entries(&shape, times.count, "the multiples", err));
    for (int i = 0; i < shape.rank; i++) {
        bool known = grun_ints_has(&times, i);
        if (known && times.items[i] < 0)
            return grun_invalid(err, "multiple %d is negative (%" PRId64 ")", i, times.items[i]);
        GRUN_TRY(grun_dim_scale(&shape.dims[i], known ? times.items[i] : GRUN_UNKNOWN_DIM, err));
    }
    op->out[0] = grun_fact_of(op->in[0].dtype, shape);
    return GRUN_OK;
}

static grun_status prepare_tile(grun_prepare *op, grun_error *err)
{
    grun_region x = grun_region_in(0, &op->in[0].shape), from = { 0 };
    for (int i = 0; i < x.rank; i++) {
        grun_region_add_axis(&from, op->out[0].shape.dims[i] / x.dims[i], 0);
        grun_region_add_axis(&from, x.dims[i], x.strides[i]);
    }
    return grun_prepare_collect(op, 0, &from, err);
}

const grun_op grun_op_tile = GRUN_MOVING_OP("Tile", 2, tile);
