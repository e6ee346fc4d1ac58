/* Tensors of uniform and normal numbers. An element takes one word, or two if it has 64 bits. */
#include <math.h>
#include <string.h>

#include "kernels/array/operands.h"
#include "kernels/pool.h"
#include "kernels/random/philox.h"
#include "kernels/random/random.h"

#define PIECE 3072 /* elements; a whole number of blocks, and of vector steps */
#define TRUNCATION 2

typedef struct fill_job fill_job;
typedef void fill_loop(const fill_job *job, void *out, size_t first, size_t count);

typedef struct fill_params {
    fill_loop *loop;
    const grun_philox_loops *philox;
    grun_dtype dtype;
    size_t count, element_words;
    bool bounded;
} fill_params;

struct fill_job {
    fill_params is;
    grun_stream stream;
    uint64_t lowest, range;
    char *out;
};

static grun_stream stream_at(const fill_job *job, size_t element)
{
    return grun_stream_after(job->stream, element * job->is.element_words / 4);
}

static void uniform_f32(const fill_job *job, void *out, size_t first, size_t count)
{
    job->is.philox->units(out, stream_at(job, first), count);
}

/* Only as many bits as the type holds, so that none rounds up to 1. */
static void uniform_half(const fill_job *job, void *out, size_t first, size_t count)
{
    uint32_t words[PIECE], steps = job->is.dtype == GRUN_F16 ? 1 << 10 : 1 << 7;
    job->is.philox->words(words, stream_at(job, first), count);
    for (size_t i = 0; i < count; i++)
        grun_element_set(job->is.dtype, out, i, (double)(words[i] & (steps - 1)) / steps);
}

static void uniform_f64(const fill_job *job, void *out, size_t first, size_t count)
{
    uint32_t words[2 * PIECE];
    job->is.philox->words(words, stream_at(job, first), 2 * count);
    for (size_t i = 0; i < count; i++)
        ((double *)out)[i] = grun_unit_f64(words[2 * i], words[2 * i + 1]);
}

#define UNIFORM_INTEGERS(tag, T)                                                          \
    static void uniform_##tag(const fill_job *job, void *out, size_t first, size_t count) \
    {                                                                                     \
        job->is.philox->words(out, stream_at(job, first), count * job->is.element_words); \
        for (size_t i = 0; job->is.bounded && i < count; i++)                             \
            ((T *)out)[i] = (T)job->lowest + ((T *)out)[i] % (T)job->range;               \
    }
UNIFORM_INTEGERS(u32, uint32_t)
UNIFORM_INTEGERS(u64, uint64_t)

static void normal_narrow(const fill_job *job, void *out, size_t first, size_t count)
{
    float numbers[PIECE];
    job->is.philox->units(numbers, stream_at(job, first), GRUN_ROUND_UP(count, 2));
    for (size_t i = 0; i < count; i += 2)
        grun_normal_pair_f32(numbers[i], numbers[i + 1], &numbers[i]);
    if (job->is.dtype == GRUN_F32)
        memcpy(out, numbers, count * sizeof *numbers);
    else
        for (size_t i = 0; i < count; i++)
            grun_element_set(job->is.dtype, out, i, numbers[i]);
}

static void normal_f64(const fill_job *job, void *out, size_t first, size_t count)
{
    double numbers[PIECE];
    uint32_t words[2 * PIECE];
    job->is.philox->words(words, stream_at(job, first), 2 * GRUN_ROUND_UP(count, 2));
    for (size_t i = 0; i < count; i += 2) {
        const uint32_t *block = &words[2 * i];
        grun_normal_pair_f64(grun_unit_f64(block[0], block[1]), grun_unit_f64(block[2], block[3]),
                             &numbers[i]);
    }
    memcpy(out, numbers, count * sizeof *numbers);
}

static void draw_normal_pair(grun_draws *draws, grun_dtype dtype, double pair[2])
{
    if (dtype == GRUN_F64) {
        double radial = grun_draw_unit(draws);
        grun_normal_pair_f64(radial, grun_draw_unit(draws), pair);
        return;
    }
    float narrow[2], radial = grun_unit_f32(grun_draw_word(draws));
    grun_normal_pair_f32(radial, grun_unit_f32(grun_draw_word(draws)), narrow);
    pair[0] = narrow[0];
    pair[1] = narrow[1];
}

/* Each group of elements has a stretch of the stream to itself, and draws until it is full. */
static void truncated(const fill_job *job, void *out, size_t first, size_t count)
{
    size_t group = 4 / job->is.element_words;
    for (size_t i = 0; i < count;) {
        uint64_t start = (first + i) * (GRUN_BLOCKS_PER_DRAW / 4);
        grun_draws draws = { grun_stream_after(job->stream, start) };
        for (size_t end = GRUN_MIN(i + group, count); i < end;) {
            double pair[2];
            draw_normal_pair(&draws, job->is.dtype, pair);
            for (int k = 0; k < 2 && i < end; k++)
                if (fabs(pair[k]) < TRUNCATION)
                    grun_element_set(job->is.dtype, out, i++, pair[k]);
        }
    }
}

static fill_loop *const loops[][GRUN_ALL_DTYPES] = {
    [GRUN_UNIFORM] = { [GRUN_F16] = uniform_half,
                       [GRUN_BF16] = uniform_half,
                       [GRUN_F32] = uniform_f32,
                       [GRUN_F64] = uniform_f64,
                       [GRUN_I32] = uniform_u32,
                       [GRUN_U32] = uniform_u32,
                       [GRUN_I64] = uniform_u64,
                       [GRUN_U64] = uniform_u64 },
    [GRUN_NORMAL] = { [GRUN_F16] = normal_narrow,
                      [GRUN_BF16] = normal_narrow,
                      [GRUN_F32] = normal_narrow,
                      [GRUN_F64] = normal_f64 },
    [GRUN_TRUNCATED_NORMAL] = { [GRUN_F16] = truncated,
                                [GRUN_BF16] = truncated,
                                [GRUN_F32] = truncated,
                                [GRUN_F64] = truncated },
};

static void fill_piece(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const fill_job *job = context;
    for (size_t at = begin; at < end; at += PIECE)
        job->is.loop(job, job->out + at * grun_dtype_bytes(job->is.dtype), at,
                     GRUN_MIN(end - at, PIECE));
}

static grun_status fill(const grun_args *args, grun_error *err)
{
    fill_job job = { *(const fill_params *)args->params, *(const grun_stream *)args->in[0],
                     .out = args->out[0] };
    if (job.is.bounded) {
        int64_t lowest = grun_element_int(job.is.dtype, args->in[2], 0);
        int64_t limit = grun_element_int(job.is.dtype, args->in[3], 0);
        if (job.is.dtype == GRUN_U64 ? (uint64_t)lowest >= (uint64_t)limit : lowest >= limit)
            return grun_invalid(err, "the minimum %" PRId64 " is not below the maximum %" PRId64,
                                lowest, limit);
        job.lowest = (uint64_t)lowest;
        job.range = (uint64_t)limit - job.lowest;
    }
    size_t grain = job.is.loop == uniform_f32 ? 4 * PIECE : PIECE;
    grun_parallel_for(args->stop, job.is.count, grain, fill_piece, &job);
    return GRUN_OK;
}

static grun_status infer(grun_infer *op, grun_error *err)
{
    const grun_random_attrs *attrs = op->attrs;
    if (!loops[attrs->distribution][attrs->dtype] ||
        (op->inputs > 2 && (op->inputs != 4 || !grun_dtype_is_integer(attrs->dtype))))
        return grun_invalid(err, "cannot draw numbers of type %s", grun_dtype_text(attrs->dtype));
    GRUN_TRY(grun_fact_expect_stream(op->in, err));
    for (int i = 2; i < op->inputs; i++)
        GRUN_TRY(grun_fact_expect_scalar(&op->in[i], i == 2 ? "the minimum" : "the maximum",
                                         attrs->dtype, err));
    op->out->dtype = attrs->dtype;
    return grun_read_shape(&op->in[1], &op->out->shape, NULL, err);
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    const grun_random_attrs *attrs = op->attrs;
    fill_params *params = GRUN_PARAMS(op, fill_params);
    if (!params)
        return grun_no_memory(err, "a plan");
    *params = (fill_params){
        .loop = loops[attrs->distribution][attrs->dtype],
        .philox = grun_vector_philox(),
        .dtype = attrs->dtype,
        .count = (size_t)grun_shape_count(&op->out->shape),
        .element_words = grun_dtype_bytes(attrs->dtype) == 8 ? 2 : 1,
        .bounded = op->inputs > 2,
    };
    op->kernel = fill;
    op->flops = (int64_t)params->count * (attrs->distribution == GRUN_UNIFORM ? 32 : 512);
    return GRUN_OK;
}

const grun_op grun_op_random = {
    .name = "Random",
    .min_inputs = 2,
    .max_inputs = 4,
    .outputs = 1,
    .value_inputs = GRUN_INPUT(1),
    .infer = infer,
    .prepare = prepare,
};
