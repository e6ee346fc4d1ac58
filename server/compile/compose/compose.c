/* Measuring, making and rearranging tensors. */
#include "server/compile/compose/compose.h"

#include "kernels/math/reduce.h"
#include "kernels/nn/nn.h"

grun_value *grun_ir_dims(grun_ir *ir, grun_value *x)
{
    return GRUN_EMIT_WITH(ir, shape, &(grun_shape_attrs){ GRUN_I64 }, x);
}

grun_value *grun_ir_rank(grun_ir *ir, grun_value *x)
{
    return grun_ir_length(ir, grun_ir_dims(ir, x), GRUN_I64);
}

grun_value *grun_ir_length(grun_ir *ir, grun_value *vector, grun_dtype dtype)
{
    return grun_ir_only(ir, GRUN_EMIT_WITH(ir, shape, &(grun_shape_attrs){ dtype }, vector));
}

grun_value *grun_ir_sizes(grun_ir *ir, grun_value *x, grun_value *axes)
{
    return grun_ir_pick(ir, grun_ir_dims(ir, x), axes, 0);
}

grun_value *grun_ir_extent(grun_ir *ir, grun_value *x, int axis)
{
    const grun_shape *shape = &x->fact.shape;
    if (axis < 0 && shape->rank + axis >= 0)
        axis += shape->rank;
    if (axis >= 0 && axis < shape->rank && shape->dims[axis] >= 0)
        return GRUN_INTS(ir, shape->dims[axis]);
    return grun_ir_sizes(ir, x, GRUN_INTS(ir, axis));
}

grun_value *grun_ir_dims_between(grun_ir *ir, grun_value *x, int64_t from, int64_t to)
{
    grun_value *dims = grun_ir_dims(ir, x);
    return GRUN_EMIT(ir, slice_axes, dims, GRUN_INTS(ir, from), GRUN_INTS(ir, to),
                     GRUN_INTS(ir, 0));
}

grun_value *grun_ir_some_dims(grun_ir *ir, grun_value *x, int first, int count)
{
    return GRUN_EMIT(ir, slice, grun_ir_dims(ir, x), GRUN_INTS(ir, first), GRUN_INTS(ir, count));
}

grun_value *grun_ir_all_axes(grun_ir *ir, grun_value *x)
{
    return grun_ir_count_to(ir, grun_ir_rank(ir, x));
}

grun_value *grun_ir_axes_from(grun_ir *ir, grun_value *x, int64_t first)
{
    grun_value *end = first < 0 ? grun_ir_int(ir, 0) : grun_ir_rank(ir, x);
    return GRUN_EMIT(ir, range, grun_ir_int(ir, first), end, grun_ir_int(ir, 1));
}

grun_value *grun_ir_ranked(grun_ir *ir, grun_value *x, const char *what, int rank)
{
    if (!GRUN_IR_TRY(ir, grun_fact_expect_rank(&x->fact, what, rank, &ir->error)))
        return &ir->dummy;
    if (x->fact.shape.rank == rank)
        return x;
    return GRUN_EMIT(ir, ensure_shape, x, grun_ir_ints(ir, grun_shape_unknown(rank).dims, rank));
}

grun_value *grun_ir_text(grun_ir *ir, grun_string text)
{
    return grun_ir_constant(ir, &(grun_tensor){ .dtype = GRUN_STRING, .data = &text });
}

grun_value *grun_ir_zero(grun_ir *ir, grun_dtype dtype)
{
    if (dtype != GRUN_STRING)
        return grun_ir_scalar(ir, dtype, 0);
    return grun_ir_text(ir, (grun_string){ 0 });
}

grun_value *grun_ir_zeros(grun_ir *ir, grun_dtype dtype, grun_value *shape)
{
    return GRUN_EMIT(ir, broadcast, grun_ir_zero(ir, dtype), shape);
}

grun_value *grun_ir_count_to(grun_ir *ir, grun_value *count)
{
    return GRUN_EMIT(ir, range, grun_ir_int(ir, 0), count, grun_ir_int(ir, 1));
}

grun_value *grun_ir_places(grun_ir *ir, grun_value *x, int axis)
{
    return grun_ir_count_to(ir, grun_ir_only(ir, grun_ir_extent(ir, x, axis)));
}

grun_value *grun_ir_only(grun_ir *ir, grun_value *x)
{
    return GRUN_EMIT(ir, reshape, x, grun_ir_ints(ir, NULL, 0));
}

grun_value *grun_ir_flat(grun_ir *ir, grun_value *x)
{
    return GRUN_EMIT(ir, reshape, x, GRUN_INTS(ir, -1));
}

grun_value *grun_ir_gather(grun_ir *ir, grun_value *x, grun_value *indices, int64_t axis)
{
    return GRUN_EMIT_WITH(ir, gather, &(grun_gather_attrs){ 0 }, x, indices, grun_ir_int(ir, axis));
}

grun_value *grun_ir_pick(grun_ir *ir, grun_value *x, grun_value *indices, int64_t axis)
{
    return GRUN_EMIT_WITH(ir, gather, &(grun_gather_attrs){ .from_end = true }, x, indices,
                          grun_ir_int(ir, axis));
}

grun_value *grun_ir_concat(grun_ir *ir, int64_t axis, grun_value *const *parts, int count)
{
    return grun_ir_add_after(ir, &grun_op_concat, grun_ir_int(ir, axis), parts, count);
}

grun_value *grun_ir_add_after(grun_ir *ir, const grun_op *op, grun_value *first,
                              grun_value *const *rest, int count)
{
    grun_value **in = grun_ir_alloc(ir, (size_t)count + 1, sizeof(grun_value *));
    if (!in)
        return &ir->dummy;
    for (int i = 0; i <= count; i++)
        in[i] = i ? rest[i - 1] : first;
    return grun_ir_add_one(ir, &(grun_ir_call){ op, .in = in, .inputs = count + 1 });
}

void grun_ir_split(grun_ir *ir, grun_value *x, grun_value *axis, grun_value *sizes, int count,
                   grun_value **parts)
{
    grun_value *in[] = { x, axis, sizes };
    grun_ir_call call = { &grun_op_split, .in = in, .inputs = sizes ? 3 : 2, .outputs = count };
    grun_ir_add(ir, &call, parts);
}

grun_value *grun_ir_product(grun_ir *ir, grun_value *vector)
{
    return GRUN_EMIT_WITH(ir, reduce_prod, &(grun_reduce_attrs){ 0 }, vector, grun_ir_int(ir, 0));
}

grun_value *grun_ir_matmul(grun_ir *ir, grun_value *a, grun_value *b)
{
    return GRUN_EMIT_WITH(ir, matmul, &(grun_matmul_attrs){ 0 }, a, b);
}
