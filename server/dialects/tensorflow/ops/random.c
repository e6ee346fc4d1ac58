/* Random ops. Each distribution is written once, and the row's variant says where its stream comes
 * from. Streams are used up as fast as TensorFlow uses them, so that later runs agree too. */
#include "server/compile/compose/random.h"
#include "kernels/math/elementwise.h"
#include "kernels/math/reduce.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/guards.h"

enum {
    PHILOX = 1,
    ANY_ALGORITHM = 3
};

/* The stream is given by... */
enum {
    ATTRS, /* "seed" and "seed2", or by entropy if both are 0 */
    SEED,  /* one input */
    KEY,   /* three inputs: the key, the counter and the algorithm */
};

static grun_value *product(grun_ir *ir, grun_value *vector)
{
    return GRUN_EMIT_WITH(ir, reduce_prod, &(grun_reduce_attrs){ 0 },
                          grun_ir_cast(ir, vector, GRUN_I64), GRUN_INTS(ir, 0));
}

static grun_value *part(grun_ir *ir, grun_value *vector, int64_t start, int64_t size)
{
    return GRUN_EMIT(ir, slice, vector, GRUN_INTS(ir, start), GRUN_INTS(ir, size));
}

static void expect_philox(grun_tf_call *op, grun_value *algorithm)
{
    grun_ir *ir = op->ir;
    algorithm = grun_ir_ranked(ir, algorithm, "the algorithm", 0);
    grun_value *fine =
        GRUN_EMIT(ir, bit_or, GRUN_EMIT(ir, equal, algorithm, grun_ir_like(ir, algorithm, PHILOX)),
                  GRUN_EMIT(ir, equal, algorithm, grun_ir_like(ir, algorithm, ANY_ALGORITHM)));
    grun_tf_require(ir, fine, "the only random algorithm that is supported is Philox");
}

static grun_value *stream_of_seed(grun_ir *ir, grun_value *seed)
{
    return GRUN_EMIT(ir, seed_stream, grun_ir_cast(ir, seed, GRUN_I64));
}

/* A node has a generator in each session. Where nodes last for one run, a seed has. */
static grun_value *stream_of_attrs(grun_tf_call *op, grun_value *blocks)
{
    grun_ir *ir = op->ir;
    grun_next_stream_attrs seeds = { (uint64_t)grun_tf_int(op, "seed", 0),
                                     (uint64_t)grun_tf_int(op, "seed2", 0) };
    if (!seeds.key && !seeds.counter_high)
        return grun_ir_entropy(ir);
    const char *name = ir->stores.transient ? op->row->name : op->node->name;
    return grun_ir_seeded_stream(ir, name, seeds, blocks);
}

/* `at` is where the inputs that give the stream start, if there are any. */
static grun_value *stream(grun_tf_call *op, int at, grun_value *blocks)
{
    grun_ir *ir = op->ir;
    if (op->row->variant == ATTRS)
        return stream_of_attrs(op, blocks);
    if (op->row->variant == SEED)
        return stream_of_seed(ir, op->in[at]);
    expect_philox(op, op->in[at + 2]);
    return GRUN_JOIN(ir, part(ir, grun_ir_ranked(ir, op->in[at + 1], "the counter", 1), 0, 2),
                     grun_ir_ranked(ir, op->in[at], "the key", 1));
}

static grun_value *stream_for_shape(grun_tf_call *op, grun_value *shape)
{
    return stream(op, 1, grun_ir_blocks_for(op->ir, product(op->ir, shape)));
}

static grun_value *filled(grun_tf_call *op, grun_distribution distribution, grun_dtype absent)
{
    grun_random_attrs attrs = { distribution, grun_tf_dtype(op, "dtype", absent) };
    grun_value *shape = grun_ir_ranked(op->ir, op->in[0], "the shape", 1);
    return GRUN_EMIT_WITH(op->ir, random, &attrs, stream_for_shape(op, shape), shape);
}

static grun_value *uniform(grun_tf_call *op)
{
    return filled(op, GRUN_UNIFORM, GRUN_F32);
}

static grun_value *bits(grun_tf_call *op)
{
    return filled(op, GRUN_UNIFORM, GRUN_U64);
}

static grun_value *normal(grun_tf_call *op)
{
    return filled(op, GRUN_NORMAL, GRUN_F32);
}

static grun_value *truncated(grun_tf_call *op)
{
    return filled(op, GRUN_TRUNCATED_NORMAL, GRUN_F32);
}

static grun_value *integers(grun_tf_call *op)
{
    grun_value *shape = grun_ir_ranked(op->ir, op->in[0], "the shape", 1);
    grun_value *lowest = op->in[op->inputs - 2], *limit = op->in[op->inputs - 1];
    grun_random_attrs attrs = { GRUN_UNIFORM, lowest->fact.dtype };
    return GRUN_EMIT_WITH(op->ir, random, &attrs, stream_for_shape(op, shape), shape, lowest,
                          limit);
}

/* The stateful forms draw `shape` numbers for each parameter; the others, that many in all. */
static grun_value *skewed(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *given = op->in[op->inputs - 1];
    grun_value *shape = grun_ir_cast(ir, grun_ir_ranked(ir, op->in[0], "the shape", 1), GRUN_I64);
    if (op->row->variant == ATTRS)
        shape = GRUN_JOIN(ir, shape, grun_ir_dims(ir, given));
    grun_value *parameters = GRUN_EMIT(ir, broadcast, grun_ir_cast(ir, given, GRUN_F64), shape);
    grun_value *drawn =
        GRUN_EMIT_OP(ir, op->row->core, NULL, 0, stream_for_shape(op, shape), parameters);
    if (op->row->core == &grun_op_random_poisson)
        return grun_ir_cast(ir, drawn, grun_tf_dtype(op, "dtype", GRUN_I64));
    return grun_ir_cast(ir, drawn, given->fact.dtype);
}

static grun_value *shuffle(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = op->in[0], *dims = grun_ir_dims(ir, x);
    grun_value *padded = GRUN_JOIN(ir, dims, GRUN_INTS(ir, 1)); /* a scalar is one row */
    grun_value *rows = part(ir, padded, 0, 1), *count = grun_ir_only(ir, rows);
    grun_value *width =
        GRUN_EMIT(ir, reshape, product(ir, part(ir, padded, 1, -1)), GRUN_INTS(ir, 1));
    /* A word for each row but the last. */
    grun_value *blocks =
        GRUN_EMIT(ir, div, GRUN_EMIT(ir, add, count, grun_ir_int(ir, 2)), grun_ir_int(ir, 4));
    grun_value *order = GRUN_EMIT(ir, random_order, stream(op, 1, blocks), count);
    grun_value *matrix = GRUN_EMIT(ir, reshape, x, GRUN_JOIN(ir, rows, width));
    grun_value *shuffled = grun_ir_gather(ir, matrix, order, 0);
    return GRUN_EMIT(ir, reshape, shuffled, dims);
}

static grun_value *multinomial(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *logits = grun_ir_ranked(ir, op->in[0], "the logits", 2);
    grun_value *count = grun_ir_cast(ir, grun_ir_ranked(ir, op->in[1], "the count", 0), GRUN_I64);
    grun_value *fours =
        GRUN_EMIT(ir, div, GRUN_EMIT(ir, add, count, grun_ir_int(ir, 3)), grun_ir_int(ir, 4));
    grun_value *each = GRUN_EMIT(ir, mul, fours, grun_ir_int(ir, 8));
    grun_value *rows = grun_ir_only(ir, part(ir, grun_ir_dims(ir, logits), 0, 1));
    grun_value *from = stream(op, 2, grun_ir_blocks_for(ir, GRUN_EMIT(ir, mul, rows, each)));
    return grun_ir_cast(ir, GRUN_EMIT(ir, random_classes, from, logits, count),
                        grun_tf_dtype(op, "output_dtype", GRUN_I64));
}

static grun_value *algorithm(grun_tf_call *op)
{
    return grun_ir_scalar(op->ir, GRUN_I32, PHILOX);
}

static grun_value *key_and_counter(grun_tf_call *op)
{
    grun_value *both = stream_of_seed(op->ir, op->in[0]);
    op->out[1] = part(op->ir, both, 0, 2);
    if (op->outputs > 2)
        op->out[2] = algorithm(op);
    return part(op->ir, both, 2, 1);
}

/* The update is atomic and gives the new state, so the old one is found by stepping back. */
static grun_value *read_and_skip(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    expect_philox(op, op->in[1]);
    grun_value *in[] = { op->in[0], grun_ir_blocks_for(ir, grun_ir_cast(ir, op->in[2], GRUN_I64)) };
    grun_skip_stream_attrs forward = { false }, backward = { true };
    grun_value *after = grun_ir_update(
        ir, &(grun_ir_call){ &grun_op_skip_stream, &forward, sizeof forward, in, 2 });
    return part(ir, GRUN_EMIT_WITH(ir, skip_stream, &backward, after, in[1]), 0, 3);
}

#define KEYED "uint64 uint64 int32"

const grun_tf_op grun_tf_random_ops[] = {
    { "Multinomial", "T int32 -> output_dtype=int64", multinomial, .stateful = true },
    { "RandomGamma", "S T -> T", skewed, &grun_op_random_gamma, .stateful = true },
    { "RandomPoissonV2", "S R -> dtype=int64", skewed, &grun_op_random_poisson, .stateful = true },
    { "RandomShuffle", "T -> T", shuffle, .stateful = true },
    { "RandomStandardNormal", "T -> dtype", normal, .stateful = true },
    { "RandomUniform", "T -> dtype", uniform, .stateful = true },
    { "RandomUniformInt", "T Tout Tout -> Tout", integers, .stateful = true },
    { "TruncatedNormal", "T -> dtype", truncated, .stateful = true },

    { "StatelessMultinomial", "T int32 Tseed -> output_dtype=int64", multinomial, NULL, SEED },
    { "StatelessRandomGammaV2", "T Tseed dtype -> dtype", skewed, &grun_op_random_gamma, SEED },
    { "StatelessRandomNormal", "T Tseed -> dtype=float32", normal, NULL, SEED },
    { "StatelessRandomPoisson", "T Tseed Rtype -> dtype", skewed, &grun_op_random_poisson, SEED },
    { "StatelessRandomUniform", "T Tseed -> dtype=float32", uniform, NULL, SEED },
    { "StatelessRandomUniformFullInt", "T Tseed -> dtype=uint64", bits, NULL, SEED },
    { "StatelessRandomUniformInt", "T Tseed dtype dtype -> dtype", integers, NULL, SEED },
    { "StatelessTruncatedNormal", "T Tseed -> dtype=float32", truncated, NULL, SEED },

    { "StatelessRandomGammaV3", "shape_dtype " KEYED " dtype -> dtype", skewed,
      &grun_op_random_gamma, KEY },
    { "StatelessRandomNormalV2", "Tshape " KEYED " -> dtype=float32", normal, NULL, KEY },
    { "StatelessRandomUniformFullIntV2", "Tshape " KEYED " -> dtype=uint64", bits, NULL, KEY },
    { "StatelessRandomUniformIntV2", "Tshape " KEYED " dtype dtype -> dtype", integers, NULL, KEY },
    { "StatelessRandomUniformV2", "Tshape " KEYED " -> dtype=float32", uniform, NULL, KEY },
    { "StatelessShuffle", "T " KEYED " -> T", shuffle, NULL, KEY },
    { "StatelessTruncatedNormalV2", "Tshape " KEYED " -> dtype=float32", truncated, NULL, KEY },

    { "RngReadAndSkip", "resource int32 uint64 -> int64", read_and_skip, .stateful = true,
      .writes = true },
    { "StatelessRandomGetAlg", "-> int32", algorithm, .stateful = true },
    { "StatelessRandomGetKeyCounter", "Tseed -> key:uint64 counter:uint64", key_and_counter },
    { "StatelessRandomGetKeyCounterAlg", "Tseed -> key:uint64 counter:uint64 alg:int32",
      key_and_counter },
    { 0 },
};
