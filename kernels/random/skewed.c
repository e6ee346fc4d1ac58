/* Gamma and Poisson numbers, by rejection. Each has a stretch of the stream to itself. */
#include <math.h>

#include "kernels/pool.h"
#include "kernels/random/philox.h"
#include "kernels/random/random.h"

#define PIECE 256
#define LEAST_RATE_TO_REJECT 10

/* Marsaglia and Tsang, "A simple method for generating gamma variables". */
static double draw_gamma(grun_draws *draws, double shape)
{
    if (!(shape > 0) || isinf(shape))
        return shape > 0 ? shape : NAN;
    double scale = shape < 1 ? pow(1 - grun_draw_unit(draws), 1 / shape) : 1;
    double d = (shape < 1 ? shape + 1 : shape) - 1.0 / 3, c = 1 / sqrt(9 * d);
    for (;;) {
        double normal[2], radial = grun_draw_unit(draws);
        grun_normal_pair_f64(radial, grun_draw_unit(draws), normal);
        double x = normal[0], root = 1 + c * x, v = root * root * root;
        if (v > 0 && log(grun_draw_unit(draws)) < x * x / 2 + d * (1 - v + log(v)))
            return d * v * scale;
    }
}

/* The logarithm of the chance of `k`. Stirling's series spares large rates a cancellation. */
static double log_poisson(double k, double rate)
{
    if (k < 100)
        return k * log(rate) - rate - log(tgamma(k + 1));
    return k - rate - k * log1p((k - rate) / rate) - (log(2 * M_PI) + log(k)) / 2 - 1 / (12 * k);
}

/* Hoermann, "The transformed rejection method for generating Poisson random variables". */
static double draw_poisson_by_rejection(grun_draws *draws, double rate)
{
    double b = 0.931 + 2.53 * sqrt(rate), a = 0.02483 * b - 0.059;
    double hat = 1.1239 + 1.1328 / (b - 3.4), squeeze = 0.9277 - 3.6224 / (b - 2);
    for (;;) {
        double u = grun_draw_unit(draws) - 0.5, v = grun_draw_unit(draws), edge = 0.5 - fabs(u);
        double k = floor((2 * a / edge + b) * u + rate + 0.43);
        if (edge >= 0.07 && v <= squeeze)
            return k;
        if (k >= 0 && log(v * hat / (a / (edge * edge) + b)) <= log_poisson(k, rate))
            return k;
    }
}

static double draw_poisson(grun_draws *draws, double rate)
{
    if (!(rate >= 0) || isinf(rate))
        return rate > 0 ? rate : NAN;
    if (rate >= LEAST_RATE_TO_REJECT)
        return draw_poisson_by_rejection(draws, rate);
    double least = exp(-rate), product = grun_draw_unit(draws);
    int arrivals = 0;
    for (; product > least; arrivals++)
        product *= grun_draw_unit(draws);
    return arrivals;
}

typedef struct skewed_params {
    double (*draw)(grun_draws *draws, double parameter);
    size_t count;
} skewed_params;

static void draw_piece(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const skewed_params *params = args->params;
    const grun_stream *stream = args->in[0];
    for (size_t i = begin; i < end; i++) {
        grun_draws draws = { grun_stream_after(*stream, i * GRUN_BLOCKS_PER_DRAW) };
        ((double *)args->out[0])[i] = params->draw(&draws, ((const double *)args->in[1])[i]);
    }
}

static grun_status draw_all(const grun_args *args, grun_error *err)
{
    (void)err;
    const skewed_params *params = args->params;
    grun_parallel_for(args->stop, params->count, PIECE, draw_piece, (void *)args);
    return GRUN_OK;
}

static grun_status infer(grun_infer *op, grun_error *err)
{
    GRUN_TRY(grun_fact_expect_stream(op->in, err));
    op->out[0] = grun_fact_of(GRUN_F64, op->in[1].shape);
    return grun_fact_expect_dtype(&op->in[1], "the parameters", GRUN_F64, err);
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    skewed_params *params = GRUN_PARAMS(op, skewed_params);
    if (!params)
        return grun_no_memory(err, "a plan");
    params->draw = op->op == &grun_op_random_gamma ? draw_gamma : draw_poisson;
    params->count = (size_t)grun_shape_count(&op->out->shape);
    op->kernel = draw_all;
    op->flops = (int64_t)params->count * 4096;
    return GRUN_OK;
}

#define SKEWED_OP(id, title)       \
    const grun_op grun_op_##id = { \
        .name = (title),           \
        .min_inputs = 2,           \
        .max_inputs = 2,           \
        .outputs = 1,              \
        .infer = infer,            \
        .prepare = prepare,        \
    }
SKEWED_OP(random_gamma, "RandomGamma");
SKEWED_OP(random_poisson, "RandomPoisson");
