/* Cutting a sweep into items, each one band of one part of one outer index, for the thread pool. */
#include "kernels/math/sweep.h"

#include "kernels/pool.h"

#define PIECE_ELEMENTS ((size_t)32768) /* enough to be worth waking a thread for */

typedef struct job {
    const grun_sweep *sweep;
    char *out;
    const char *in;
    size_t parts, part_length, bands;
} job;

static void run_items(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const job *work = context;
    const grun_sweep *sweep = work->sweep;
    size_t inner = sweep->inner, out_length = sweep->parts ? sweep->parts : sweep->length;
    /* Whole blocks lie end to end, so one call takes them all. */
    size_t count = work->parts * work->bands == 1 ? end - begin : 1;
    for (size_t item = begin; item < end; item += count) {
        size_t column = item % work->bands * GRUN_WIDEST_BAND;
        size_t part = item / work->bands % work->parts, outer = item / work->bands / work->parts;
        size_t row = part * work->part_length;
        grun_lines lines = { count, GRUN_MIN(work->part_length, sweep->length - row),
                             GRUN_MIN(GRUN_WIDEST_BAND, inner - column), inner, sweep->option };
        sweep->loop(work->out + ((outer * out_length + part) * inner + column) * sweep->out_bytes,
                    work->in + ((outer * sweep->length + row) * inner + column) * sweep->in_bytes,
                    lines);
    }
}

void grun_sweep_run(const grun_sweep *sweep, void *out, const void *in, const grun_stop *stop)
{
    size_t parts = GRUN_MAX(sweep->parts, 1);
    job work = { sweep,
                 out,
                 in,
                 parts,
                 GRUN_CEIL_DIV(sweep->length, parts),
                 GRUN_CEIL_DIV(sweep->inner, GRUN_WIDEST_BAND) };
    size_t item_elements = GRUN_MAX(work.part_length, 1) * GRUN_MIN(sweep->inner, GRUN_WIDEST_BAND);
    grun_parallel_for(stop, sweep->outer * parts * work.bands,
                      GRUN_CEIL_DIV(PIECE_ELEMENTS, item_elements), run_items, &work);
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    grun_sweep_run(args->params, args->out[0], args->in[0], args->stop);
    return GRUN_OK;
}

grun_status grun_sweep_prepare(grun_prepare *op, grun_line_loop *loop, uint64_t option,
                               grun_error *err)
{
    int axis;
    GRUN_TRY(grun_fact_axis(&op->in[1], op->in[0].shape.rank, &axis, err));
    grun_sweep *sweep = GRUN_PARAMS(op, grun_sweep);
    if (!sweep)
        return grun_no_memory(err, "a plan");
    const grun_shape *shape = &op->in[0].shape;
    *sweep = (grun_sweep){
        .loop = loop,
        .option = option,
        .outer = (size_t)grun_shape_span(shape, 0, axis),
        .length = (size_t)shape->dims[axis],
        .inner = (size_t)grun_shape_span(shape, axis + 1, shape->rank),
        .in_bytes = grun_dtype_bytes(op->in[0].dtype),
        .out_bytes = grun_dtype_bytes(op->out[0].dtype),
        .parts = op->out[0].shape.rank < shape->rank,
    };
    op->kernel = kernel;
    return GRUN_OK;
}

grun_status grun_sweep_check_dtype(const grun_infer *op, grun_line_loop *const loops[GRUN_DTYPES],
                                   grun_error *err)
{
    grun_dtype dtype = op->in[0].dtype;
    if (loops[grun_dtype_is_half(dtype) ? GRUN_F32 : dtype])
        return GRUN_OK;
    return grun_invalid(err, "%s is not defined for %s", op->op->name, grun_dtype_text(dtype));
}

grun_status grun_sweep_infer_alike(grun_infer *op, grun_line_loop *const loops[GRUN_DTYPES],
                                   grun_error *err)
{
    int axis;
    GRUN_TRY(grun_sweep_check_dtype(op, loops, err));
    GRUN_TRY(grun_fact_axis(&op->in[1], op->in[0].shape.rank, &axis, err));
    op->out[0] = grun_fact_of(op->in[0].dtype, op->in[0].shape);
    return GRUN_OK;
}
