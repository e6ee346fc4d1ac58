/* Convolution with a filter that has few terms or few outputs, such as a network's first and last
 * layers, and the pointwise ones round a depthwise one.
 *
 * A line of the result is cut into segments that stay in L1. Where a segment reads padding, the
 * lines under it are first copied between zeros, so the arithmetic never meets a border. */
#include "kernels/nn/conv/small_conv.h"

#include <string.h>

#include "kernels/derived.h"
#include "kernels/nn/conv/conv.h"
#include "kernels/nn/gemm/tiles.h"
#include "kernels/pool.h"

/* The filter is read again for each tile, so it must stay in L2. */
#define MAX_WEIGHTS (64 << 10)
/* One that is not a constant is also packed again for each run. */
#define MAX_CHANGING_WEIGHTS (16 << 10)
#define MAX_RUNS 64
#define MAX_GAP 32 /* in pixels, of a dilation or a stride whose gaps are copied too */
/* Beyond these, the GEMM core is as fast, unless folding spares it work. */
#define FEW_TERMS 48
#define FEW_CHANNELS 16
#define FEW_OUTPUTS 32

#define SEGMENT_FLOATS (6 << 10)
#define SHORT_LINE_FLOATS 512 /* which is copied whole rather than cut at its borders */
#define SEGMENTS_PER_THREAD 4

/* Packed, it is a series of panels. Each is [terms / fold][its columns][fold], with its columns
 * filled up to whole vectors. */
typedef struct filter_layout {
    size_t terms, columns, lanes, log_fold;
} filter_layout;

static size_t vectors_for(const filter_layout *f, size_t columns)
{
    return ((columns << f->log_fold) + f->lanes - 1) >> __builtin_ctzl(f->lanes);
}

static size_t floats_for(const filter_layout *f, size_t columns)
{
    return (f->terms >> f->log_fold) * vectors_for(f, columns) * f->lanes;
}

/* Of the panel that starts at `column`. Four vectors are better as two and two. */
static size_t panel_columns(const filter_layout *f, size_t column)
{
    size_t left = f->columns - column;
    size_t vectors = vectors_for(f, left) == 4 ? 2 : GRUN_SMALL_VECTORS;
    return GRUN_MIN(left, vectors * f->lanes >> f->log_fold);
}

static void pack_filter(void *packed, const void *source, const void *layout)
{
    const filter_layout *f = layout;
    const float *from = source;
    float *to = memset(packed, 0, floats_for(f, f->columns) * sizeof *to);
    size_t fold = (size_t)1 << f->log_fold;
    for (size_t first = 0, columns; first < f->columns; first += columns) {
        columns = panel_columns(f, first);
        for (size_t term = 0; term < f->terms; term += fold) {
            for (size_t i = 0; i < columns * fold; i++)
                to[i] = from[(term + (i & (fold - 1))) * f->columns + first + (i >> f->log_fold)];
            to += vectors_for(f, columns) * f->lanes;
        }
    }
}

/* Undilated taps along a line are adjacent in memory, and make one run. */
static size_t runs_in_line(const grun_geometry *g)
{
    return g->x.dilation == 1 ? 1 : (size_t)g->x.taps;
}

static size_t run_depth(const grun_geometry *g)
{
    return (size_t)g->x.taps / runs_in_line(g) * g->channels;
}

/* Roughly, the vector operations for one pixel. A tile of one vector waits for its loads. */
static size_t cost_of(const filter_layout *f)
{
    size_t vectors = vectors_for(f, f->columns), steps = f->terms >> f->log_fold;
    size_t unfolding = f->log_fold ? 2 * f->log_fold + 1 : 0;
    return (steps + unfolding) * vectors + (vectors == 1 ? steps / 4 : 0);
}

static filter_layout layout_of(const grun_conv *conv)
{
    filter_layout best = { conv->taps * conv->group_inputs, conv->outputs,
                           grun_small_conv_code()->lanes };
    filter_layout f = best;
    for (size_t way = 1; way < GRUN_SMALL_FOLDS; way++) {
        f.log_fold = way < GRUN_SMALL_FOLDS - 1 ? way : (size_t)__builtin_ctzl(f.lanes);
        if (run_depth(&conv->geometry) % (1U << f.log_fold) == 0 && cost_of(&f) < cost_of(&best))
            best = f;
    }
    return best;
}

/* The image plays no part in this, since a band of it must round as the whole does. */
bool grun_small_conv_suits(const grun_conv *conv, bool is_constant)
{
    const grun_geometry *g = &conv->geometry;
    size_t most_weights = is_constant ? MAX_WEIGHTS : MAX_CHANGING_WEIGHTS;
    if (conv->groups > 1 || conv->taps * g->channels * conv->outputs > most_weights ||
        g->x.dilation > MAX_GAP || (size_t)(g->z.taps * g->y.taps) * runs_in_line(g) > MAX_RUNS)
        return false;
    filter_layout f = layout_of(conv);
    return f.terms <= FEW_TERMS || g->channels < FEW_CHANNELS || f.columns <= FEW_OUTPUTS ||
           f.log_fold;
}

typedef struct params {
    grun_geometry geometry;
    grun_epilogue epilogue;
    const grun_small_conv *code;
    filter_layout filter;
    grun_weights weights;
    size_t out_stride;
    size_t segment_pixels, line_segments, segments, grain;
    grun_span inner; /* whole tiles of a line that read no padding, if there are many */
    size_t line_runs, line_floats;
    size_t staging_floats; /* for each thread */
} params;

/* The input pixels along a line that some adjacent outputs span. */
static int64_t span_of(const grun_axis *x, size_t pixels)
{
    return ((int64_t)pixels - 1) * x->stride + (x->taps - 1) * x->dilation + 1;
}

/* A thread's copies of the lines under a segment. They go round the slots, so that the next line of
 * the result finds those that it shares. */
typedef struct stage {
    float *copies;
    int64_t first, span;     /* the pixels of each line */
    int64_t lines[MAX_RUNS]; /* as grun_geometry_line() gives them, or NOTHING */
} stage;

#define NOTHING (-2)

static const float *line_at(const params *p, const float *image, int64_t line, stage *s,
                            size_t slot)
{
    const grun_geometry *g = &p->geometry;
    if (line >= 0 && s->first >= 0 && s->first + s->span <= g->x.inputs)
        return image + line + s->first * g->channels;
    float *copy = s->copies + slot * p->line_floats;
    if (s->lines[slot] != line) {
        grun_span real = grun_axis_clip(&g->x, s->first, 1, s->span);
        if (line < 0 || real.begin == real.end)
            real = (grun_span){ 0 };
        else
            image += line + (s->first + real.begin) * g->channels;
        p->code->pad(copy, image, real.begin * g->channels, (real.end - real.begin) * g->channels,
                     (s->span - real.end) * g->channels);
        s->lines[slot] = line;
    }
    return copy;
}

static void locate_runs(const params *p, const float *image, const grun_pixel *at, size_t pixels,
                        const float **runs, stage *s)
{
    const grun_geometry *g = &p->geometry;
    int64_t first = grun_axis_input(&g->x, at->x, 0), span = span_of(&g->x, pixels);
    if (first != s->first || span != s->span)
        for (int64_t i = 0; i < g->z.taps * g->y.taps; i++)
            s->lines[i] = NOTHING;
    s->first = first;
    s->span = span;
    int64_t turn = at->y * g->y.stride % g->y.taps;
    for (int64_t z = 0; z < g->z.taps; z++) {
        for (int64_t y = 0; y < g->y.taps; y++) {
            size_t slot =
                (size_t)(z * g->y.taps + y + turn - (y + turn < g->y.taps ? 0 : g->y.taps));
            const float *from = line_at(p, image, grun_geometry_line(g, at, z, y), s, slot);
            for (size_t run = 0; run < p->line_runs; run++)
                *runs++ = from + run * g->x.dilation * g->channels;
        }
    }
}

static void multiply_panels(const params *p, const float *packed, grun_segment *segment,
                            const grun_target *target)
{
    const filter_layout *f = &p->filter;
    size_t way = GRUN_MIN(f->log_fold, GRUN_SMALL_FOLDS - 1);
    segment->weights = packed;
    for (size_t column = 0; column < f->columns; column += segment->columns) {
        segment->columns = panel_columns(f, column);
        segment->target = grun_target_at(target, 0, column);
        p->code->multiply[way][vectors_for(f, segment->columns) - 1](segment);
        segment->weights += floats_for(f, segment->columns);
    }
    if (grun_activation_is_smooth(target->activation))
        grun_gemm_code()->activate(target->activation, target->out, target->stride, segment->pixels,
                                   f->columns);
}

/* Up to the end of its segment, or sooner if that spares copying. */
static size_t pixels_from(const params *p, int64_t x)
{
    int64_t end = GRUN_MIN((x / (int64_t)p->segment_pixels + 1) * (int64_t)p->segment_pixels,
                           p->geometry.x.outputs);
    int64_t edge = x < p->inner.begin ? p->inner.begin : x < p->inner.end ? p->inner.end : end;
    return (size_t)(GRUN_MIN(edge, end) - x);
}

static size_t first_row(const params *p, size_t segment)
{
    return segment / p->line_segments * (size_t)p->geometry.x.outputs +
           segment % p->line_segments * p->segment_pixels;
}

typedef struct job {
    const grun_args *args;
    const float *packed;
} job;

static void convolve_segments(void *context, size_t begin, size_t end, int thread)
{
    const job *work = context;
    const grun_args *args = work->args;
    const params *p = args->params;
    const grun_geometry *g = &p->geometry;
    const float *runs[MAX_RUNS];
    grun_segment segment = { runs, p->filter.terms / run_depth(g), run_depth(g),
                             .step = (size_t)g->x.stride * g->channels };
    grun_target whole = grun_target_of(&p->epilogue, args, p->out_stride);
    stage staged = { (float *)args->scratch + thread * p->staging_floats };
    size_t row = first_row(p, begin), end_row = first_row(p, end);
    grun_pixel at = grun_geometry_output(g, row);
    for (; row < end_row; row += segment.pixels) {
        segment.pixels = pixels_from(p, at.x);
        locate_runs(p, args->in[0], &at, segment.pixels, runs, &staged);
        grun_target target = grun_target_at(&whole, row, 0);
        multiply_panels(p, work->packed, &segment, &target);
        grun_geometry_advance(g, &at, (int64_t)segment.pixels);
    }
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const params *p = args->params;
    job work = { args, grun_weights_pack(&p->weights, args) };
    grun_parallel_for(args->stop, p->segments, p->grain, convolve_segments, &work);
    return GRUN_OK;
}

static void plan_segments(params *p, size_t pixels, size_t threads)
{
    const grun_geometry *g = &p->geometry;
    size_t width = (size_t)g->x.outputs, lines = (size_t)(g->z.taps * g->y.taps);
    size_t stride = GRUN_MIN((size_t)g->x.stride, SEGMENT_FLOATS);
    size_t most = GRUN_MIN(SEGMENT_FLOATS / (lines * stride * g->channels + p->filter.columns),
                           pixels / (SEGMENTS_PER_THREAD * threads));
    size_t even = g->x.stride > GRUN_MAX(g->x.taps, MAX_GAP) ? 1 : p->code->even_pixels;
    p->segment_pixels = GRUN_CEIL_DIV(width, GRUN_CEIL_DIV(width, GRUN_MAX(most, 2 * even)));
    p->segment_pixels = even == 1 ? 1 : GRUN_MIN(GRUN_ROUND_UP(p->segment_pixels, even), width);
    p->line_segments = GRUN_CEIL_DIV(width, p->segment_pixels);
    p->segments = pixels / width * p->line_segments;
    p->grain = grun_grain(p->segment_pixels * cost_of(&p->filter));
    grun_span inner = grun_axis_inner(&g->x);
    inner.begin = GRUN_ROUND_UP(inner.begin, (int64_t)even);
    inner.end -= inner.end < g->x.outputs ? inner.end % (int64_t)even : 0;
    if (inner.end - inner.begin >= 2 * (int64_t)even && width * g->channels > SHORT_LINE_FLOATS)
        p->inner = inner;
    p->line_floats = GRUN_ROUND_UP(span_of(&g->x, p->segment_pixels) * g->channels + p->code->lanes,
                                   p->code->lanes);
    p->staging_floats = lines * p->line_floats;
}

grun_status grun_small_conv_prepare(grun_prepare *op, const grun_conv *conv,
                                    const grun_epilogue *epilogue, grun_error *err)
{
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    *p = (params){ conv->geometry, *epilogue, grun_small_conv_code(), layout_of(conv) };
    grun_geometry *g = &p->geometry;
    if (grun_geometry_is_pointwise(g)) { /* so all pixels are one line */
        g->x.inputs = g->x.outputs = (int64_t)conv->pixels;
        g->z.inputs = g->z.outputs = g->y.inputs = g->y.outputs = 1;
        g->batch = 1;
    }
    p->out_stride = conv->out_stride;

    p->line_runs = runs_in_line(g);
    size_t threads = (size_t)grun_pool_threads();
    plan_segments(p, conv->pixels, threads);
    op->scratch_bytes = threads * p->staging_floats * sizeof(float);
    op->in_place = grun_product_residual_input(epilogue);
    op->kernel = kernel;
    grun_packing packing = { pack_filter, &p->filter, sizeof p->filter,
                             floats_for(&p->filter, conv->outputs) * sizeof(float) };
    return grun_prepare_weights(op, 1, packing, &p->weights, err);
}
