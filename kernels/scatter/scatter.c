/* Scatters. Every index is checked first. Then each thread takes a range of the target's slices and
 * goes through all the picks that may lie in it, so a slice gets its updates in order. */
#include "kernels/array/copy.h"
#include "kernels/array/operands.h"
#include "kernels/math/sweep.h"
#include "kernels/pool.h"
#include "kernels/scatter/combine.h"

/* With narrower slices, going through the picks is most of the work, and threads help only if
 * they can pass over whole stretches of them. */
#define LEAST_SHARED_BYTES 64
#define STRETCHES 64
#define LEAST_SURVEYED ((size_t)1 << 15) /* picks */
#define COPY_GRAIN_BYTES ((size_t)256 << 10)
#define ROUND_BYTES ((size_t)64 << 20) /* of updates, between looks at `stop` */

enum {
    TARGET,
    INDICES,
    UPDATES,
    SOURCES
};

/* The shapes of the picks and of one slice. Either rank may be unknown. */
typedef struct layout {
    grun_shape picks, slice;
    int depth;
} layout;

static grun_status lay_out(const grun_fact *in, const grun_scatter_attrs *attrs, layout *out,
                           grun_error *err)
{
    const grun_shape *x = &in[TARGET].shape;
    *out = (layout){ in[INDICES].shape, grun_shape_unknown(GRUN_UNKNOWN_RANK) };
    int64_t depth = 1;
    if (attrs->has_depth) {
        GRUN_TRY(grun_expect_least_rank(&in[INDICES], "the indices", 1, err));
        depth = out->picks.rank < 0 ? GRUN_UNKNOWN_DIM : out->picks.dims[--out->picks.rank];
    }
    if (x->rank < 0 || depth < 0)
        return GRUN_OK;
    if (depth > x->rank)
        return grun_invalid(err, "%" PRId64 " indices are too many for shape %s", depth,
                            grun_shape_text(x).text);
    if (attrs->skip == GRUN_SKIP_NONE && grun_shape_count(&out->picks) > 0 &&
        grun_shape_span(x, 0, (int)depth) == 0)
        return grun_invalid(err, "no index lies within shape %s", grun_shape_text(x).text);
    out->depth = (int)depth;
    out->slice.rank = 0;
    grun_shape_append(&out->slice, x, out->depth, x->rank);
    return GRUN_OK;
}

static grun_status check_updates(const grun_infer *op, const layout *shapes, grun_error *err)
{
    const grun_scatter_attrs *attrs = op->attrs;
    grun_shape wanted = shapes->picks;
    if (op->inputs > SOURCES) {
        GRUN_TRY(grun_fact_expect_integers(&op->in[SOURCES], "the sources", err));
        GRUN_TRY(grun_expect_shape(&op->in[SOURCES], "the sources", &shapes->picks, err));
        wanted = grun_shape_unknown(1);
    }
    if (wanted.rank < 0 || shapes->slice.rank < 0 ||
        (attrs->takes_scalar && op->in[UPDATES].shape.rank == 0))
        return GRUN_OK;
    GRUN_TRY(grun_expect_rank_fits(wanted.rank + shapes->slice.rank, err));
    grun_shape_append(&wanted, &shapes->slice, 0, shapes->slice.rank);
    return grun_expect_shape(&op->in[UPDATES], "the updates", &wanted, err);
}

static grun_status infer_scatter(grun_infer *op, grun_error *err)
{
    const grun_scatter_attrs *attrs = op->attrs;
    grun_dtype dtype = op->in[TARGET].dtype;
    GRUN_TRY(grun_fact_expect_integers(&op->in[INDICES], "the indices", err));
    GRUN_TRY(grun_fact_expect_dtype(&op->in[UPDATES], "the updates", dtype, err));
    if (!grun_dtype_is_half(dtype) && !grun_combine_loop_for(attrs->combination, dtype))
        return grun_invalid(err, "takes numbers, not %s", grun_dtype_text(dtype));
    layout shapes;
    GRUN_TRY(lay_out(op->in, attrs, &shapes, err));
    op->out[0] = grun_fact_of(dtype, op->in[TARGET].shape);
    return check_updates(op, &shapes, err);
}

typedef struct scatter_params {
    grun_picking targets, sources; /* no picks among the sources, if there are none */
    grun_combine_loop *loop;
    grun_combine_job job; /* but for its pointers */
    size_t slices, grain;
    grun_dtype dtype;
    size_t divisors; /* how many of the updates must not be 0 */
} scatter_params;

/* The lowest and the highest target in each stretch of the picks. */
typedef struct survey {
    size_t stretches, stretch;
    size_t lows[STRETCHES], highs[STRETCHES];
} survey;

typedef struct scatter_job {
    grun_combine_loop *loop;
    grun_combine_job job;
    const survey *reach;
} scatter_job;

static void combine_share(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const scatter_job *work = context;
    const survey *reach = work->reach;
    grun_combine_job part = work->job;
    for (size_t i = part.first / reach->stretch; part.first < work->job.last; i++) {
        part.last = GRUN_MIN((i + 1) * reach->stretch, work->job.last);
        if (reach->lows[i] < end && reach->highs[i] >= begin)
            work->loop(&part, begin, end);
        part.first = part.last;
    }
}

/* Whether there are many indices, and they can serve as the numbers of slices just as they are. */
static bool survey_indices(const grun_args *args, survey *reach)
{
    const scatter_params *p = args->params;
    if (p->targets.dtype != GRUN_I64 || p->targets.depth != 1 ||
        p->targets.picks < LEAST_SURVEYED || args->in[INDICES] == args->out[0])
        return false;
    const grun_typed_line_loops *loops = grun_plain_line_loops();
    grun_sweep sweep = { loops->max[GRUN_U64],       .outer = 1,
                         .length = p->targets.picks, .inner = 1,
                         .in_bytes = sizeof(size_t), .out_bytes = sizeof(size_t),
                         .parts = STRETCHES };
    reach->stretches = STRETCHES;
    reach->stretch = GRUN_CEIL_DIV(sweep.length, STRETCHES);
    grun_sweep_run(&sweep, reach->highs, args->in[INDICES], NULL);
    for (size_t i = 0; i < STRETCHES; i++)
        if (reach->highs[i] >= p->slices)
            return false;
    sweep.loop = loops->min[GRUN_U64];
    grun_sweep_run(&sweep, reach->lows, args->in[INDICES], NULL);
    return true;
}

/* How many slices a thread takes: as few as twice what a stretch spans on average. */
static size_t choose_grain(const scatter_params *p, const survey *reach)
{
    size_t spans = 0, threads = (size_t)grun_pool_threads();
    for (size_t i = 0; i < reach->stretches; i++)
        spans += reach->highs[i] - reach->lows[i] + 1;
    size_t shares = GRUN_MIN(p->slices * reach->stretches / GRUN_MAX(2 * spans, 1), threads);
    return GRUN_MIN(GRUN_CEIL_DIV(p->slices, GRUN_MAX(shares, 1)), p->grain);
}

static void copy_target(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    memcpy((char *)args->out[0] + begin, (const char *)args->in[TARGET] + begin, end - begin);
}

static grun_status scatter(const grun_args *args, grun_error *err)
{
    const scatter_params *p = args->params;
    size_t *targets = args->scratch, *sources = targets + p->targets.picks;
    survey reach;
    if (survey_indices(args, &reach)) {
        targets = args->in[INDICES];
    } else {
        GRUN_TRY(grun_locate(&p->targets, args->in[INDICES], targets, err));
        reach.stretches = 1;
        reach.stretch = GRUN_MAX(p->targets.picks, 1);
        reach.lows[0] = 0;
        reach.highs[0] = p->slices;
    }
    if (p->sources.picks)
        GRUN_TRY(grun_locate(&p->sources, args->in[SOURCES], sources, err));
    for (size_t i = 0; i < p->divisors; i++)
        if (grun_index_at(p->dtype, args->in[UPDATES], i) == 0)
            return grun_invalid(err, "integer division by zero (element %zu of the updates)", i);

    if (args->out[0] != args->in[TARGET])
        grun_parallel_for(args->stop, p->slices * p->job.width * p->job.element_bytes,
                          COPY_GRAIN_BYTES, copy_target, (void *)args);
    scatter_job work = { p->loop, p->job, &reach };
    work.job.to = args->out[0];
    work.job.from = args->in[UPDATES];
    work.job.targets = targets;
    work.job.sources = p->sources.picks ? sources : NULL;
    size_t grain = choose_grain(p, &reach);
    size_t round =
        GRUN_MAX(ROUND_BYTES / GRUN_MAX(p->job.width * p->job.element_bytes, sizeof(size_t)), 1);
    for (; work.job.last < p->targets.picks; work.job.first = work.job.last) {
        GRUN_TRY(grun_stop_check(args->stop, err));
        work.job.last = GRUN_MIN(work.job.first + round, p->targets.picks);
        grun_parallel_for(args->stop, p->slices, grain, combine_share, &work);
    }
    return GRUN_OK;
}

static grun_status prepare_scatter(grun_prepare *op, grun_error *err)
{
    const grun_scatter_attrs *attrs = op->attrs;
    const grun_shape *x = &op->in[TARGET].shape, *updates = &op->in[UPDATES].shape;
    grun_dtype dtype = op->in[TARGET].dtype;
    layout shapes;
    GRUN_TRY(lay_out(op->in, attrs, &shapes, err));
    scatter_params *p = GRUN_PARAMS(op, scatter_params);
    if (!p)
        return grun_no_memory(err, "a plan");
    size_t picks = (size_t)grun_shape_count(&shapes.picks);
    *p = (scatter_params){
        .targets = { op->in[INDICES].dtype, attrs->skip, picks, (size_t)shapes.depth,
                     .from_end = attrs->from_end },
        .loop = grun_combine_loop_for(attrs->combination, dtype),
        .job = { .width = (size_t)grun_shape_count(&shapes.slice),
                 .element_bytes = grun_dtype_bytes(dtype),
                 .from_scalar = updates->rank == 0 },
        .slices = (size_t)grun_shape_span(x, 0, shapes.depth),
        .dtype = dtype,
    };
    memcpy(p->targets.dims, x->dims, sizeof x->dims);
    if (op->inputs > SOURCES && updates->rank)
        p->sources =
            (grun_picking){ op->in[SOURCES].dtype, GRUN_SKIP_NONE, picks, 1, { updates->dims[0] } };
    if (attrs->combination == GRUN_COMBINE_DIV && grun_dtype_is_integer(dtype) && picks)
        p->divisors = (size_t)grun_shape_count(updates);

    size_t slice_bytes = p->job.width * p->job.element_bytes;
    size_t shares = slice_bytes < LEAST_SHARED_BYTES ? 1 : picks / grun_copy_grain(slice_bytes);
    shares = GRUN_MAX(GRUN_MIN(shares, (size_t)grun_pool_threads()), 1);
    p->grain = GRUN_CEIL_DIV(p->slices, shares);
    op->scratch_bytes = (picks + p->sources.picks) * sizeof(size_t);
    op->flops = (int64_t)GRUN_MIN((double)picks * (double)p->job.width, (double)GRUN_MAX_ELEMENTS);
    op->in_place = GRUN_INPUT(TARGET);
    op->kernel = scatter;
    return GRUN_OK;
}

#define SCATTER_OP(text, trait)                                                            \
    {                                                                                      \
        .name = (text), .min_inputs = 3, .max_inputs = 4, .outputs = 1, .traits = (trait), \
        .index_inputs = GRUN_INPUT(INDICES) | GRUN_INPUT(SOURCES), .infer = infer_scatter, \
        .prepare = prepare_scatter                                                         \
    }
const grun_op grun_op_scatter = SCATTER_OP("Scatter", GRUN_OP_MOVES);
const grun_op grun_op_scatter_combine = SCATTER_OP("ScatterCombine", GRUN_OP_WIDENS);
