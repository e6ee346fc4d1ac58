/* Reductions over segments, as scatters into a tensor that has a row for each segment. */
#include <float.h>

#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/lower.h"
#include "server/dialects/tensorflow/scatters.h"

/* A row's variant is a grun_combination, or one of these sums that are then divided. */
enum {
    MEAN = GRUN_COMBINATIONS,
    SQRT_N
};

#define F16_MAX 0x1.ffcp15
#define BF16_MAX 0x1.fep127

/* `sources` may be NULL. */
static grun_value *scatter(grun_ir *ir, grun_scatter_attrs attrs, grun_value *into, grun_value *ids,
                           grun_value *updates, grun_value *sources)
{
    grun_value *in[] = { into, ids, updates, sources };
    return grun_ir_add_one(ir, &(grun_ir_call){ grun_scatter_op(attrs.combination), &attrs,
                                                sizeof attrs, in, sources ? 4 : 3 });
}

static grun_scatter_attrs combining(const grun_tf_call *op)
{
    int variant = op->row->variant;
    return (grun_scatter_attrs){ variant >= MEAN ? GRUN_COMBINE_ADD : (grun_combination)variant };
}

/* That many rows, each filled with a number and like the slices of `data` that `ids` are for. */
static grun_value *blank(grun_tf_call *op, double number, grun_value *rows, grun_value *data,
                         grun_value *ids)
{
    grun_value *dims = GRUN_JOIN(op->ir, rows, grun_tf_dims_beyond(op->ir, data, ids));
    return GRUN_EMIT(op->ir, broadcast, grun_ir_like(op->ir, data, number), dims);
}

static grun_value *given_rows(grun_tf_call *op, int input)
{
    grun_value *rows = GRUN_EMIT(op->ir, reshape, op->in[input], GRUN_INTS(op->ir, 1));
    return grun_ir_cast(op->ir, rows, GRUN_I64);
}

/* Divides the row of each segment as the variant asks. */
static grun_value *weigh(grun_tf_call *op, grun_value *rows, grun_value *ids)
{
    if (op->row->variant < MEAN)
        return rows;
    grun_ir *ir = op->ir;
    grun_value *one = grun_ir_int(ir, 1), *length = grun_ir_some_dims(ir, rows, 0, 1);
    grun_scatter_attrs counting = { GRUN_COMBINE_ADD, .takes_scalar = true };
    grun_value *zeros = GRUN_EMIT(ir, broadcast, grun_ir_int(ir, 0), length);
    grun_value *sizes = GRUN_EMIT(ir, max, scatter(ir, counting, zeros, ids, one, NULL), one);
    sizes = grun_ir_cast(ir, sizes, rows->fact.dtype);
    if (op->row->variant == SQRT_N)
        sizes = GRUN_EMIT(ir, sqrt, sizes);
    return GRUN_EMIT(ir, div, rows,
                     grun_tf_matching(op, sizes, "the sizes", rows, GRUN_TF_OR_ROWS));
}

static double highest(grun_dtype dtype)
{
    switch (dtype) {
    case GRUN_F16:
        return F16_MAX;
    case GRUN_BF16:
        return BF16_MAX;
    case GRUN_F32:
        return FLT_MAX;
    default:
        return DBL_MAX; /* integers saturate */
    }
}

static grun_value *unsorted(grun_tf_call *op)
{
    grun_scatter_attrs attrs = combining(op);
    attrs.skip = GRUN_SKIP_NEGATIVE;
    double top = highest(op->in[0]->fact.dtype);
    const double empty[GRUN_COMBINATIONS] = {
        [GRUN_COMBINE_MUL] = 1, [GRUN_COMBINE_MIN] = top, [GRUN_COMBINE_MAX] = -top
    };
    grun_value *data = grun_ir_widen(op->ir, op->in[0]), *ids = op->in[1];
    grun_value *into = blank(op, empty[attrs.combination], given_rows(op, 2), data, ids);
    return grun_tf_narrow(op, scatter(op->ir, attrs, into, ids, data, NULL));
}

/* The ids are input `ids_input`, and the number of segments may follow them. */
static grun_value *reduce_sorted(grun_tf_call *op, int ids_input, grun_value *sources)
{
    grun_ir *ir = op->ir;
    grun_scatter_attrs attrs = combining(op);
    grun_value *data = grun_ir_widen(ir, op->in[0]);
    grun_value *ids = GRUN_EMIT(ir, sorted_ids, op->in[ids_input]);
    grun_value *rows =
        ids_input + 1 < op->inputs ? given_rows(op, ids_input + 1) : grun_tf_rows_for(ir, ids);
    grun_value *into = blank(op, attrs.combination == GRUN_COMBINE_MUL, rows, data, ids);
    /* An empty segment gives 0, so any other must start from a row of its own. */
    if (attrs.combination == GRUN_COMBINE_MIN || attrs.combination == GRUN_COMBINE_MAX)
        into = scatter(ir, (grun_scatter_attrs){ GRUN_COMBINE_REPLACE }, into, ids, data, sources);
    return grun_tf_narrow(op, weigh(op, scatter(ir, attrs, into, ids, data, sources), ids));
}

static grun_value *sorted(grun_tf_call *op)
{
    return reduce_sorted(op, 1, NULL);
}

static grun_value *sparse(grun_tf_call *op)
{
    return reduce_sorted(op, 2, grun_ir_ranked(op->ir, op->in[1], "the indices", 1));
}

/* Adds the gradient of each segment to the row at each of its places. */
static grun_value *spread(grun_tf_call *op, grun_value *places, grun_value *rows)
{
    grun_value *ids = grun_ir_ranked(op->ir, op->in[2], "the segment ids", 1);
    grun_value *gradient = weigh(op, grun_ir_widen(op->ir, op->in[0]), ids);
    grun_value *into = blank(op, 0, rows, gradient, ids);
    return grun_tf_narrow(op, scatter(op->ir, combining(op), into, places, gradient, ids));
}

static grun_value *gradient(grun_tf_call *op)
{
    return spread(op, op->in[1], given_rows(op, 3));
}

/* Only the rows that some index picks, and their numbers. */
static grun_value *sparse_gradient(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *indices = op->in[1];
    grun_value *used = GRUN_EMIT(ir, broadcast, grun_ir_scalar(ir, GRUN_I32, 0), given_rows(op, 3));
    used = scatter(ir, (grun_scatter_attrs){ .takes_scalar = true }, used, indices,
                   grun_ir_scalar(ir, GRUN_I32, 1), NULL);
    grun_value *numbers = GRUN_EMIT(ir, squeeze, GRUN_EMIT(ir, non_zero, used), grun_ir_int(ir, 1));
    op->out[1] = grun_ir_cast(ir, numbers, indices->fact.dtype);

    grun_value *axis = grun_ir_int(ir, 0);
    grun_value *before =
        GRUN_EMIT_WITH(ir, cumsum, &(grun_scan_attrs){ .exclusive = true }, used, axis);
    grun_value *places =
        GRUN_EMIT_WITH(ir, gather, &(grun_gather_attrs){ 0 }, before, indices, axis);
    return spread(op, places, grun_ir_some_dims(ir, numbers, 0, 1));
}

#define SPARSE(name, how)                                                                         \
    { "SparseSegment" name, "T Tidx Tsegmentids -> T", sparse, .variant = (how) },                \
        { "SparseSegment" name "WithNumSegments", "T Tidx Tsegmentids Tnumsegments -> T", sparse, \
          .variant = (how) },                                                                     \
        { "SparseSegment" name "Grad", "T Tidx Tsegmentids int32 -> T", gradient,                 \
          .variant = (how) },                                                                     \
    {                                                                                             \
        "SparseSegment" name "GradV2",                                                            \
            "T Tidx Tsegmentids int32 -> output:T sorted_unique_indices:Tidx", sparse_gradient,   \
            .variant = (how)                                                                      \
    }

const grun_tf_op grun_tf_segment_ops[] = {
    { "SegmentSum", "T Tindices -> T", sorted, .variant = GRUN_COMBINE_ADD },
    { "SegmentMean", "T Tindices -> T", sorted, .variant = MEAN },
    { "SegmentProd", "T Tindices -> T", sorted, .variant = GRUN_COMBINE_MUL },
    { "SegmentMin", "T Tindices -> T", sorted, .variant = GRUN_COMBINE_MIN },
    { "SegmentMax", "T Tindices -> T", sorted, .variant = GRUN_COMBINE_MAX },
    { "UnsortedSegmentSum", "T Tindices Tnumsegments -> T", unsorted, .variant = GRUN_COMBINE_ADD },
    { "UnsortedSegmentProd", "T Tindices Tnumsegments -> T", unsorted,
      .variant = GRUN_COMBINE_MUL },
    { "UnsortedSegmentMin", "T Tindices Tnumsegments -> T", unsorted, .variant = GRUN_COMBINE_MIN },
    { "UnsortedSegmentMax", "T Tindices Tnumsegments -> T", unsorted, .variant = GRUN_COMBINE_MAX },
    SPARSE("Sum", GRUN_COMBINE_ADD),
    SPARSE("Mean", MEAN),
    SPARSE("SqrtN", SQRT_N),
    { 0 },
};
