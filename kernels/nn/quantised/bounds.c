/* Each thread widens a range of its own, and the ends of those are then taken together. */
#include "kernels/nn/quantised/bounds.h"

#include <string.h>

#include "kernels/pool.h"

#define PIECE_ELEMENTS 32768

static grun_status infer(grun_infer *op, grun_error *err)
{
    op->out[0] = op->out[1] = grun_fact_of(GRUN_F32, (grun_shape){ 0 });
    return grun_fact_expect_dtype(op->in, "the input", GRUN_F32, err);
}

typedef struct params {
    const grun_bounding *code;
    size_t count;
} params;

static void widen_own(void *context, size_t begin, size_t end, int thread)
{
    const grun_args *args = context;
    const params *p = args->params;
    p->code->widen((grun_bounds *)args->scratch + thread, (const float *)args->in[0] + begin,
                   end - begin);
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const params *p = args->params;
    size_t threads = (size_t)grun_pool_threads();
    memset(args->scratch, 0, threads * sizeof(grun_bounds));
    grun_parallel_for(args->stop, p->count, PIECE_ELEMENTS, widen_own, (void *)args);
    grun_bounds all = { 0 };
    p->code->widen(&all, args->scratch, 2 * threads);
    *(float *)args->out[0] = all.low;
    *(float *)args->out[1] = all.high;
    return GRUN_OK;
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    *p = (params){ grun_bounding_code(), (size_t)grun_shape_count(&op->in->shape) };
    op->scratch_bytes = (size_t)grun_pool_threads() * sizeof(grun_bounds);
    op->kernel = kernel;
    return GRUN_OK;
}

const grun_op grun_op_bounds = {
    .name = "Bounds",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 2,
    .infer = infer,
    .prepare = prepare,
};
