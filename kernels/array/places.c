/* Turns indices along one axis into places among all the elements, and gathers by them. */
#include "kernels/array/batches.h"
#include "kernels/array/copy.h"
#include "kernels/array/operands.h"

#define GRAIN ((size_t)8192)

/* The shape of the tensor that the indices point into. */
static grun_status indexed_shape(const grun_op *op, const grun_fact *x, grun_shape *out,
                                 grun_error *err)
{
    if (op == &grun_op_element_places)
        return grun_read_shape(x, out, NULL, err);
    *out = x->shape;
    return GRUN_OK;
}

enum {
    INDEXED,
    INDICES,
    AXIS
};

static grun_status infer(grun_infer *op, grun_error *err)
{
    const grun_shape *indices = &op->in[INDICES].shape;
    grun_shape x;
    int axis;
    GRUN_TRY(grun_fact_expect_integers(&op->in[INDICES], "the indices", err));
    GRUN_TRY(indexed_shape(op->op, &op->in[INDEXED], &x, err));
    GRUN_TRY(grun_fact_axis(&op->in[AXIS], x.rank, &axis, err));
    op->out[0] = grun_fact_of(op->op == &grun_op_element_places ? GRUN_I64 : op->in[INDEXED].dtype,
                              *indices);
    if (axis < 0)
        return GRUN_OK;
    GRUN_TRY(grun_fact_expect_rank(&op->in[INDICES], "the indices", x.rank, err));
    for (int i = 0; i < indices->rank; i++)
        if (i != axis && x.dims[i] >= 0 && indices->dims[i] > x.dims[i])
            return grun_invalid(err, "the indices %s reach past the input %s in dimension %d",
                                grun_shape_text(indices).text, grun_shape_text(&x).text, i);
    return GRUN_OK;
}

typedef struct params {
    grun_dtype dtype;
    grun_shape indices;
    int64_t size, stride;           /* of the axis */
    int64_t strides[GRUN_MAX_RANK]; /* of the other dimensions, and 0 for that one */
    size_t element_bytes;           /* or 0, to give the places themselves */
} params;

static int64_t start_of_row(const params *p, int64_t row)
{
    int64_t start = 0;
    for (int i = p->indices.rank - 2; i >= 0; row /= p->indices.dims[i--])
        start += row % p->indices.dims[i] * p->strides[i];
    return start;
}

/* For indices [first, first + count), which lie in one row. */
static inline __attribute__((always_inline)) grun_status
pick_run(const grun_args *args, grun_dtype dtype, size_t element_bytes, size_t first, size_t count,
         int64_t start, grun_error *err)
{
    const params *p = args->params;
    const char *indices = args->in[INDICES], *from = args->in[INDEXED];
    void *to = args->out[0];
    int64_t size = p->size, stride = p->stride, step = p->strides[p->indices.rank - 1];
    for (size_t i = first; i < first + count; i++, start += step) {
        int64_t index = grun_index_at(dtype, indices, i);
        size_t position = grun_index_position(index, size, true);
        if (position >= (size_t)size)
            return grun_refuse_index(index, size, i, err);
        int64_t place = start + (int64_t)position * stride;
        if (element_bytes)
            grun_copy_run((char *)to + i * element_bytes, from + (size_t)place * element_bytes,
                          element_bytes);
        else
            ((int64_t *)to)[i] = place;
    }
    return GRUN_OK;
}

static grun_status pick(const void *context, size_t first, size_t count, grun_error *err)
{
    const grun_args *args = context;
    const params *p = args->params;
    int last = p->indices.rank - 1;
    size_t width = (size_t)p->indices.dims[last], row = first / width, column = first % width;
    for (size_t run; count; first += run, count -= run, row++, column = 0) {
        run = GRUN_MIN(width - column, count);
        int64_t start = start_of_row(p, (int64_t)row) + (int64_t)column * p->strides[last];
        /* Constant arguments give the usual cases loops of their own. */
        if (p->dtype == GRUN_I64 && p->element_bytes == sizeof(float))
            GRUN_TRY(pick_run(args, GRUN_I64, sizeof(float), first, run, start, err));
        else if (p->dtype == GRUN_I64 && !p->element_bytes)
            GRUN_TRY(pick_run(args, GRUN_I64, 0, first, run, start, err));
        else
            GRUN_TRY(pick_run(args, p->dtype, p->element_bytes, first, run, start, err));
    }
    return GRUN_OK;
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    const params *p = args->params;
    return grun_for_batches(args->stop, (size_t)grun_shape_count(&p->indices), GRAIN, pick, args,
                            err);
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    grun_shape x;
    int axis;
    GRUN_TRY(indexed_shape(op->op, &op->in[INDEXED], &x, err));
    GRUN_TRY(grun_fact_axis(&op->in[AXIS], x.rank, &axis, err));
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    grun_region all = grun_region_in(0, &x);
    *p = (params){ op->in[INDICES].dtype, op->in[INDICES].shape, x.dims[axis], all.strides[axis] };
    if (op->op == &grun_op_gather_elements)
        p->element_bytes = grun_dtype_bytes(op->out[0].dtype);
    for (int i = 0; i < x.rank; i++)
        p->strides[i] = i == axis ? 0 : all.strides[i];
    op->kernel = kernel;
    op->selects = true;
    return GRUN_OK;
}

const grun_op grun_op_element_places = {
    .name = "ElementPlaces",
    .min_inputs = 3,
    .max_inputs = 3,
    .outputs = 1,
    .value_inputs = GRUN_INPUT(INDEXED) | GRUN_INPUT(AXIS),
    .infer = infer,
    .prepare = prepare,
};

const grun_op grun_op_gather_elements = {
    .name = "GatherElements",
    .min_inputs = 3,
    .max_inputs = 3,
    .outputs = 1,
    .traits = GRUN_OP_MOVES,
    .value_inputs = GRUN_INPUT(AXIS),
    .index_inputs = GRUN_INPUT(INDICES),
    .infer = infer,
    .prepare = prepare,
};
