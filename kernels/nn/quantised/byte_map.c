/* Any function of one byte, as a table. */
#include "kernels/nn/quantised/byte_tiles.h"
#include "kernels/pool.h"

#define PIECE_BYTES ((size_t)32 << 10)

static grun_status infer(grun_infer *op, grun_error *err)
{
    if (grun_dtype_bytes(op->in[0].dtype) != 1 || grun_dtype_bytes(op->in[1].dtype) != 1 ||
        !grun_shape_compatible(&op->in[1].shape, &GRUN_SHAPE(UINT8_MAX + 1)))
        return grun_invalid(err, "takes bytes, and a table of 256 bytes");
    op->out[0] = grun_fact_of(op->in[1].dtype, op->in[0].shape);
    return GRUN_OK;
}

typedef struct params {
    const grun_byte_tiles *code;
    size_t count;
} params;

static void look_up(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const params *p = args->params;
    p->code->look_up((uint8_t *)args->out[0] + begin, (const uint8_t *)args->in[0] + begin,
                     end - begin, args->in[1]);
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const params *p = args->params;
    grun_parallel_for(args->stop, p->count, PIECE_BYTES, look_up, (void *)args);
    return GRUN_OK;
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    *p = (params){ grun_byte_code(), (size_t)grun_shape_count(&op->out->shape) };
    op->kernel = kernel;
    op->in_place = GRUN_INPUT(0);
    return GRUN_OK;
}

const grun_op grun_op_byte_map = {
    .name = "ByteMap",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .infer = infer,
    .prepare = prepare,
};
