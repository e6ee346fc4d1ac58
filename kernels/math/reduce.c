/* Sums, means, products, minima and maxima over any axes, as a series of sweeps.
 *
 * A sweep shortens one run of neighbouring axes by a bounded factor. That gives threads work even
 * when there is one result, fixes the order of the arithmetic, and keeps the rounding error of a
 * sum in proportion to the logarithm of its length. */
#include "kernels/math/reduce.h"

#include <assert.h>

#include "kernels/array/operands.h"
#include "kernels/math/sweep.h"

/* The most elements that one sweep combines into a result, if they are adjacent and if they are
 * not. */
#define LONGEST_ROW ((size_t)8192)
#define LONGEST_COLUMN ((size_t)128)
/* 7 full sweeps get through GRUN_MAX_ELEMENTS; each run of axes may add one, and so may a mean. */
#define MOST_SWEEPS (7 + GRUN_CEIL_DIV(GRUN_MAX_RANK, 2) + 1)

static grun_status infer(grun_infer *op, grun_line_loop *const *loops, grun_error *err)
{
    const grun_shape *from = &op->in[0].shape;
    bool keep = ((const grun_reduce_attrs *)op->attrs)->keep_dims;
    grun_ints axes;
    GRUN_TRY(grun_sweep_check_dtype(op, loops, err));
    GRUN_TRY(grun_fact_ints(&op->in[1], "the list of axes", &axes, err));
    op->out[0] = grun_fact_of(op->in[0].dtype, grun_shape_unknown(GRUN_UNKNOWN_RANK));
    if (from->rank < 0)
        return GRUN_OK;

    unsigned reduced;
    GRUN_TRY(grun_axes_resolve(&axes, from->rank, &reduced, err));
    grun_shape *to = &op->out[0].shape;
    if (axes.unknown && !keep) {
        if (axes.count >= 0)
            *to = grun_shape_unknown(from->rank - axes.count);
        return GRUN_OK;
    }
    to->rank = 0;
    for (int d = 0; d < from->rank; d++) {
        if (!(reduced >> d & 1))
            to->dims[to->rank++] =
                axes.unknown && from->dims[d] != 1 ? GRUN_UNKNOWN_DIM : from->dims[d];
        else if (keep)
            to->dims[to->rank++] = 1;
    }
    return GRUN_OK;
}

#define IN_OUTPUT SIZE_MAX

typedef struct series {
    int count;
    struct stage {
        grun_sweep sweep;
        size_t offset_bytes; /* of its results in the scratch space, or IN_OUTPUT */
    } stages[MOST_SWEEPS];
} series;

static grun_status kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const series *plan = args->params;
    const void *from = args->in[0];
    for (int i = 0; i < plan->count && (i == 0 || !grun_stop_reason(args->stop)); i++) {
        size_t offset_bytes = plan->stages[i].offset_bytes;
        void *to = offset_bytes == IN_OUTPUT ? args->out[0] : (char *)args->scratch + offset_bytes;
        grun_sweep_run(&plan->stages[i].sweep, to, from, args->stop);
        from = to;
    }
    return GRUN_OK;
}

/* Moves the size of each run of reduced axes to its last, and leaves 1 in the others. */
static void merge_runs(grun_shape *shape, unsigned reduced)
{
    for (int d = 0, run = -1; d < shape->rank; d++) {
        if (reduced >> d & 1) {
            if (run >= 0) {
                shape->dims[d] *= shape->dims[run];
                shape->dims[run] = 1;
            }
            run = d;
        } else if (shape->dims[d] != 1) {
            run = -1;
        }
    }
}

/* Shortens the longest run in `left`, which leaves the least for the next sweep. */
static grun_sweep next_sweep(grun_shape *left, unsigned reduced)
{
    int axis = __builtin_ctz(reduced);
    for (int d = axis + 1; d < left->rank; d++)
        if (reduced >> d & 1 && left->dims[d] > left->dims[axis])
            axis = d;
    grun_sweep sweep = {
        .outer = (size_t)grun_shape_span(left, 0, axis),
        .length = (size_t)left->dims[axis],
        .inner = (size_t)grun_shape_span(left, axis + 1, left->rank),
    };
    sweep.parts = GRUN_CEIL_DIV(sweep.length, sweep.inner == 1 ? LONGEST_ROW : LONGEST_COLUMN);
    left->dims[axis] = (int64_t)sweep.parts;
    return sweep;
}

static void add_stage(series *plan, grun_sweep sweep, grun_dtype dtype, size_t offset_bytes)
{
    assert(plan->count < MOST_SWEEPS);
    sweep.in_bytes = sweep.out_bytes = grun_dtype_bytes(dtype);
    plan->stages[plan->count++] = (struct stage){ sweep, offset_bytes };
}

static grun_status prepare(grun_prepare *op, grun_line_loop *const *loops, grun_line_loop *vector,
                           bool average, grun_error *err)
{
    grun_dtype dtype = op->in[0].dtype;
    grun_shape left = op->in[0].shape;
    grun_ints axes;
    unsigned reduced;
    GRUN_TRY(grun_fact_ints(&op->in[1], "the list of axes", &axes, err));
    GRUN_TRY(grun_axes_resolve(&axes, left.rank, &reduced, err));
    series *plan = GRUN_PARAMS(op, series);
    if (!plan)
        return grun_no_memory(err, "a plan");

    size_t results = (size_t)grun_shape_count(&op->out[0].shape);
    size_t terms = (size_t)grun_shape_count(&left) / results;
    merge_runs(&left, reduced);
    for (bool last = false; !last;) {
        grun_sweep sweep = { .outer = 1, .length = terms, .inner = results, .parts = 1 };
        if (terms > 1)
            sweep = next_sweep(&left, reduced);
        sweep.loop = dtype == GRUN_F32 && sweep.length ? vector : loops[dtype];
        sweep.option = plan->count ? 0 : ((const grun_reduce_attrs *)op->attrs)->terms;
        size_t count = sweep.outer * sweep.parts * sweep.inner;
        last = count == results;
        add_stage(plan, sweep, dtype, last ? IN_OUTPUT : op->scratch_bytes);
        if (!last)
            op->scratch_bytes += GRUN_ROUND_UP(count * grun_dtype_bytes(dtype), GRUN_ALIGNMENT);
    }
    if (average)
        add_stage(plan,
                  (grun_sweep){ grun_plain_line_loops()->divide[dtype], terms, results, .length = 1,
                                .inner = 1 },
                  dtype, IN_OUTPUT);
    op->kernel = kernel;
    return GRUN_OK;
}

#define REDUCTION(id, title, loop, average)                                                        \
    static grun_status infer_##id(grun_infer *op, grun_error *err)                                 \
    {                                                                                              \
        return infer(op, grun_plain_line_loops()->loop, err);                                      \
    }                                                                                              \
    static grun_status prepare_##id(grun_prepare *op, grun_error *err)                             \
    {                                                                                              \
        return prepare(op, grun_plain_line_loops()->loop, grun_vector_line_loops()->loop, average, \
                       err);                                                                       \
    }                                                                                              \
    GRUN_AXIS_OP(reduce_##id, title, infer_##id, prepare_##id)

REDUCTION(sum, "ReduceSum", sum, false);
REDUCTION(mean, "ReduceMean", sum, true);
REDUCTION(prod, "ReduceProd", prod, false);
REDUCTION(min, "ReduceMin", min, false);
REDUCTION(max, "ReduceMax", max, false);
