/* Ops that make streams and move along them. */
#include <string.h>

#include "kernels/array/operands.h"
#include "kernels/random/philox.h"
#include "kernels/random/random.h"

/* The key under which a seed is scrambled. */
#define SEED_KEY 0x02461e293ec8f720U

const grun_class grun_generator_class = { "a random generator", GRUN_RESOURCE,
                                          sizeof(_Atomic uint64_t) };

static grun_status infer_next(grun_infer *op, grun_error *err)
{
    op->out[0] = grun_fact_of(GRUN_U64, GRUN_SHAPE(3));
    return op->inputs ? grun_fact_expect_scalar(&op->in[1], "the count", GRUN_I64, err) : GRUN_OK;
}

static grun_status next(const grun_dynamic_args *args, grun_error *err)
{
    const grun_next_stream_attrs *attrs = args->attrs;
    GRUN_TRY(grun_tensor_init(args->out, GRUN_U64, &GRUN_SHAPE(3), err));
    grun_stream *stream = args->out->data;
    if (!args->inputs)
        return grun_stream_from_entropy(stream, err);
    GRUN_TRY(grun_object_expect(args->in, &grun_generator_class, err));
    _Atomic uint64_t *used = args->in->data;
    int64_t blocks = *(const int64_t *)args->in[1].data;
    *stream = (grun_stream){ atomic_fetch_add(used, (uint64_t)GRUN_MAX(blocks, 0)),
                             attrs->counter_high, attrs->key };
    return GRUN_OK;
}

const grun_op grun_op_next_stream = {
    .name = "NextStream",
    .max_inputs = 2,
    .outputs = 1,
    .traits = GRUN_OP_EFFECT | GRUN_OP_OBJECTS | GRUN_OP_BRIEF,
    .infer = infer_next,
    .run = next,
};

static grun_status infer_seed(grun_infer *op, grun_error *err)
{
    op->out[0] = grun_fact_of(GRUN_U64, GRUN_SHAPE(3));
    GRUN_TRY(grun_fact_expect_dtype(op->in, "the seed", GRUN_I64, err));
    return grun_expect_shape(op->in, "the seed", &GRUN_SHAPE(2), err);
}

static grun_status scramble(const grun_args *args, grun_error *err)
{
    (void)err;
    const uint64_t *seed = args->in[0];
    uint64_t block[2];
    grun_vector_philox()->words(block, (grun_stream){ seed[0], seed[1], SEED_KEY }, 4);
    *(grun_stream *)args->out[0] = (grun_stream){ .high = block[1], .key = block[0] };
    return GRUN_OK;
}

static grun_status prepare_seed(grun_prepare *op, grun_error *err)
{
    (void)err;
    op->kernel = scramble;
    return GRUN_OK;
}

const grun_op grun_op_seed_stream = {
    .name = "SeedStream",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .infer = infer_seed,
    .prepare = prepare_seed,
};

typedef struct skip_params {
    size_t size_bytes;
    bool backward;
} skip_params;

static grun_status infer_skip(grun_infer *op, grun_error *err)
{
    GRUN_TRY(grun_fact_expect_dtype(op->in, "the generator's state", GRUN_I64, err));
    GRUN_TRY(grun_fact_expect_rank(op->in, "the generator's state", 1, err));
    int64_t count = grun_shape_count(&op->in->shape);
    if (count != GRUN_UNKNOWN_DIM && count < 3)
        return grun_invalid(err, "the generator's state has %" PRId64 " elements but needs 3",
                            count);
    op->out[0] = grun_fact_of(GRUN_I64, op->in->shape);
    return grun_fact_expect_scalar(&op->in[1], "the distance", GRUN_I64, err);
}

static grun_status skip(const grun_args *args, grun_error *err)
{
    (void)err;
    const skip_params *params = args->params;
    uint64_t blocks = *(const uint64_t *)args->in[1];
    grun_stream *stream = memcpy(args->out[0], args->in[0], params->size_bytes);
    if (params->backward)
        stream->high -= __builtin_sub_overflow(stream->low, blocks, &stream->low);
    else
        *stream = grun_stream_after(*stream, blocks);
    return GRUN_OK;
}

static grun_status prepare_skip(grun_prepare *op, grun_error *err)
{
    const grun_skip_stream_attrs *attrs = op->attrs;
    skip_params *params = GRUN_PARAMS(op, skip_params);
    if (!params)
        return grun_no_memory(err, "a plan");
    *params = (skip_params){ (size_t)op->in->shape.dims[0] * sizeof(int64_t), attrs->backward };
    op->kernel = skip;
    return GRUN_OK;
}

const grun_op grun_op_skip_stream = {
    .name = "SkipStream",
    .min_inputs = 2,
    .max_inputs = 2,
    .outputs = 1,
    .infer = infer_skip,
    .prepare = prepare_skip,
};
