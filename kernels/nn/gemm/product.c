/* The shape rule of an epilogue, and the cases that no product's own kernel has to handle. */
#include "kernels/nn/gemm/product.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "kernels/nn/gemm/tiles.h"
#include "kernels/pool.h"

static int residual_index(const grun_epilogue *epilogue)
{
    return 2 + !!epilogue->has_scale + !!epilogue->has_bias;
}

static grun_status check_vector(const grun_fact *vector, const char *what, const grun_shape *shape,
                                grun_error *err)
{
    GRUN_TRY(grun_fact_expect_rank(vector, what, 1, err));
    int64_t length = vector->shape.rank < 0 ? GRUN_UNKNOWN_DIM : vector->shape.dims[0];
    int64_t columns = shape->rank < 0 ? GRUN_UNKNOWN_DIM : shape->dims[shape->rank - 1];
    if (length >= 0 && columns >= 0 && length != columns)
        return grun_invalid(err, "%s has %" PRId64 " elements, but the product has shape %s", what,
                            length, grun_shape_text(shape).text);
    return GRUN_OK;
}

grun_status grun_product_infer(grun_infer *op, const grun_epilogue *epilogue,
                               const grun_shape *shape, grun_error *err)
{
    grun_dtype dtype = op->in[0].dtype;
    if (!grun_dtype_is_float(dtype) && !grun_dtype_is_integer(dtype))
        return grun_invalid(err, "cannot multiply values of type %s", grun_dtype_text(dtype));
    for (int i = 1; i < op->inputs; i++)
        if (op->in[i].dtype != dtype)
            return grun_invalid(err, "operand types %s and %s differ", grun_dtype_text(dtype),
                                grun_dtype_text(op->in[i].dtype));

    int inputs = residual_index(epilogue) + !!epilogue->has_residual;
    if (op->inputs != inputs)
        return grun_invalid(err, "has %d inputs but takes %d", op->inputs, inputs);
    if ((unsigned)epilogue->activation >= GRUN_ACTIVATIONS)
        return grun_invalid(err, "unknown activation %d", (int)epilogue->activation);
    if (epilogue->activation == GRUN_ACTIVATION_CLAMP && isunordered(epilogue->low, epilogue->high))
        return grun_invalid(err, "the bounds of a clamp must be numbers");
    if ((inputs > 2 || epilogue->activation) && dtype != GRUN_F32 && !grun_dtype_is_half(dtype))
        return grun_invalid(err, "a product of type %s takes no epilogue", grun_dtype_text(dtype));

    if (epilogue->has_scale)
        GRUN_TRY(check_vector(&op->in[2], "the scale", shape, err));
    if (epilogue->has_bias)
        GRUN_TRY(check_vector(&op->in[residual_index(epilogue) - 1], "the bias", shape, err));
    op->out[0] = grun_fact_of(dtype, *shape);
    if (!epilogue->has_residual)
        return GRUN_OK;
    return grun_shape_broadcast(shape, &op->in[inputs - 1].shape, &op->out[0].shape, err);
}

uint32_t grun_product_residual_input(const grun_epilogue *epilogue)
{
    return epilogue->has_residual ? GRUN_INPUT(residual_index(epilogue)) : 0;
}

int64_t grun_product_flops(size_t sums, size_t terms)
{
    int64_t flops;
    return __builtin_mul_overflow(sums, 2 * terms, &flops) ? INT64_MAX : flops;
}

grun_target grun_target_of(const grun_epilogue *epilogue, const grun_args *args, size_t stride)
{
    int residual = residual_index(epilogue);
    return (grun_target){
        .out = args->out[0],
        .stride = stride,
        .scale = epilogue->has_scale ? args->in[2] : NULL,
        .bias = epilogue->has_bias ? args->in[residual - 1] : NULL,
        .residual = epilogue->has_residual ? args->in[residual] : NULL,
        .activation = epilogue->activation,
        .low = epilogue->low,
        .high = epilogue->high,
    };
}

grun_pairing grun_pairing_of(const grun_shape *a, const grun_shape *b, const grun_shape *both)
{
    const grun_shape *sides[] = { a, b };
    grun_pairing pairing = { .rank = both->rank };
    for (int side = 0; side < 2; side++) {
        size_t stride = 1;
        for (int i = 0; i < both->rank; i++) {
            int axis = sides[side]->rank - 1 - i;
            size_t dim = axis < 0 ? 1 : (size_t)sides[side]->dims[axis];
            pairing.dims[i] = (size_t)both->dims[both->rank - 1 - i];
            pairing.strides[i][side] = dim == 1 ? 0 : stride;
            stride *= dim;
        }
    }
    return pairing;
}

grun_pair grun_pairing_at(const grun_pairing *pairing, size_t index)
{
    grun_pair pair = { 0 };
    for (int i = 0; i < pairing->rank && index; i++) {
        size_t at = index % pairing->dims[i];
        pair.a += at * pairing->strides[i][0];
        pair.b += at * pairing->strides[i][1];
        index /= pairing->dims[i];
    }
    return pair;
}

/* Sums of no terms. */
typedef struct zeros_params {
    grun_epilogue epilogue;
    const grun_gemm_tiles *code; /* for float32 */
    size_t rows, columns, size_bytes;
} zeros_params;

static grun_status zeros_kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const zeros_params *p = args->params;
    memset(args->out[0], 0, p->size_bytes);
    if (p->code) {
        grun_target target = grun_target_of(&p->epilogue, args, p->columns);
        p->code->finish(&target, target.out, p->columns, p->rows, p->columns);
    }
    return GRUN_OK;
}

static grun_status plan_product(grun_prepare *op, const grun_epilogue *epilogue,
                                const grun_shape *shape, grun_product_planner plan, grun_error *err)
{
    if (grun_shape_count(&op->in[0].shape) && grun_shape_count(&op->in[1].shape))
        return plan(op, epilogue, err);
    zeros_params *p = GRUN_PARAMS(op, zeros_params);
    if (!p)
        return grun_no_memory(err, "a plan");
    p->epilogue = *epilogue;
    p->code = op->in[0].dtype == GRUN_F32 ? grun_gemm_code() : NULL;
    p->rows = (size_t)grun_shape_span(shape, 0, shape->rank - 1);
    p->columns = (size_t)shape->dims[shape->rank - 1];
    p->size_bytes = p->rows * p->columns * grun_dtype_bytes(op->in[0].dtype);
    op->kernel = zeros_kernel;
    return GRUN_OK;
}

/* The scaled and biased product goes to the end of the scratch, and a second pass does the rest. */
typedef struct broadcast_params {
    grun_kernel product;
    const void *product_params;
    size_t product_offset_bytes;
    grun_epilogue epilogue;
    const grun_gemm_tiles *code;
    grun_pairing pairing;
    size_t rows;
} broadcast_params;

typedef struct broadcast_job {
    const broadcast_params *p;
    const float *product, *residual;
    grun_target target;
} broadcast_job;

static void broadcast_rows(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const broadcast_job *job = context;
    const grun_pairing *pairing = &job->p->pairing;
    size_t columns = pairing->dims[0];
    grun_target target = grun_target_at(&job->target, begin, 0);
    for (size_t row = begin; row < end; row++) {
        grun_pair at = grun_pairing_at(pairing, row * columns);
        float *out = job->target.out + row * columns;
        for (size_t i = 0; i < columns; i++)
            out[i] = job->product[at.a + i * pairing->strides[0][0]] +
                     job->residual[at.b + i * pairing->strides[0][1]];
    }
    job->p->code->finish(&target, target.out, columns, end - begin, columns);
}

static grun_status broadcast_kernel(const grun_args *args, grun_error *err)
{
    const broadcast_params *p = args->params;
    void *product = (char *)args->scratch + p->product_offset_bytes;
    grun_args inner = *args;
    inner.params = p->product_params;
    inner.out = &product;
    GRUN_TRY(p->product(&inner, err));
    GRUN_TRY(grun_stop_check(args->stop, err));

    size_t columns = p->pairing.dims[0];
    grun_target target = grun_target_of(&p->epilogue, args, columns);
    broadcast_job job = { p, product, target.residual, target };
    job.target.scale = job.target.bias = job.target.residual = NULL;
    grun_parallel_for(args->stop, p->rows, grun_grain(columns), broadcast_rows, &job);
    return GRUN_OK;
}

grun_status grun_product_prepare(grun_prepare *op, const grun_epilogue *epilogue,
                                 const grun_shape *shape, grun_product_planner plan,
                                 grun_error *err)
{
    const grun_shape *residual = &op->in[op->inputs - 1].shape, *out = &op->out[0].shape;
    int64_t count = grun_shape_count(shape);
    if (!epilogue->has_residual ||
        (grun_shape_count(residual) == count && grun_shape_count(out) == count))
        return plan_product(op, epilogue, shape, plan, err);

    grun_epilogue first = { .has_scale = epilogue->has_scale, .has_bias = epilogue->has_bias };
    GRUN_TRY(plan_product(op, &first, shape, plan, err));
    broadcast_params second = {
        .product = op->kernel,
        .product_params = op->params,
        .product_offset_bytes = GRUN_ROUND_UP(op->scratch_bytes, GRUN_ALIGNMENT),
        .epilogue = *epilogue,
        .code = grun_gemm_code(),
        .pairing = grun_pairing_of(shape, residual, out),
        .rows = (size_t)grun_shape_span(out, 0, out->rank - 1),
    };
    op->params = grun_arena_copy(op->arena, &second, sizeof second);
    if (!op->params)
        return grun_no_memory(err, "a plan");
    op->kernel = broadcast_kernel;
    op->scratch_bytes = second.product_offset_bytes + (size_t)count * sizeof(float);
    return GRUN_OK;
}
