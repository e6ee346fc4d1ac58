/* Convolution with a filter of 3 to 5 taps and stride 1, in up to 4 times fewer multiplications.
 *
 * The image is cut into squares. A chunk of them is transformed, multiplied with the transformed
 * filter in one product for each point, and transformed back. Threads take whole chunks if there
 * are enough, and otherwise share each step, so that each reads only its part of a large filter.
 * Groups are done one by one. In a volume, the planes under the filter count as more channels.
 *
 * The transforms would spread an infinity over its square as NaN. So an image in which any sum is
 * not finite is done again, directly; for that reason the residual is never overwritten.
 *
 * With six points along an axis, rounding errors are relative to the largest input of a square.
 * With four, each output depends on its own window alone, so zeros stay zeros and a flat area stays
 * flat. The gradients of ReLU and of max pooling turn on those, so a filter that is not a constant,
 * as in training, never gets six.
 */
#include "kernels/nn/conv/winograd.h"

#include <string.h>

#include "kernels/derived.h"
#include "kernels/nn/conv/conv.h"
#include "kernels/nn/gemm/gemm.h"
#include "kernels/pool.h"

/* With fewer channels, the transforms cost more than they save. */
#define MIN_INPUTS 24
#define MIN_CHANNELS 16
/* Filters other than 3x3 save less, and those of one line least. The weights are one tap's. */
#define MIN_OTHER_OUTPUTS 32
#define MIN_LINE_WEIGHTS 4096
/* With fewer inputs, six points would round far worse than the short sums that they replace. */
#define MIN_INPUTS_OF_6 32
/* The transformed filter is up to 4 times the size. With fewer squares in an image than this,
 * reading it takes longer than the multiplications that it saves. */
#define MIN_SQUARES 16
#define MIN_SQUARES_OF_4 32

/* A thread's chunk is sized to stay in L2, but has enough squares to pay for reading the filter. */
#define CHUNK_BYTES (384 << 10)
#define MIN_CHUNK_SQUARES 24
/* Each thread would rather read all of such a filter than trade points with the others. */
#define SMALL_FILTER_BYTES (700 << 10)
#define FEWEST_SQUARES 12
#define MAX_OPERANDS 5

typedef struct filter_layout {
    const grun_winograd_transforms *transforms;
    grun_panels panels;      /* of one group: a matrix for each point */
    size_t groups, channels; /* a group reads so many of each pixel */
} filter_layout;

typedef struct params {
    grun_kernel direct; /* for one image */
    const void *direct_params;
    grun_geometry geometry;
    grun_epilogue epilogue;
    filter_layout filter;
    grun_weights weights;
    grun_squares squares;
    size_t chunks; /* of one group */
    bool shares_chunks;
    /* A chunk's points are laid out as [point][square][channel], inputs and then outputs. */
    size_t chunk_rows, in_stride, out_stride, chunk_floats;
    int inputs;
    size_t pixel_stride;       /* in the result */
    size_t flags_offset_bytes; /* in the scratch space */
} params;

static bool has_enough_channels(const grun_conv *conv, size_t inputs)
{
    const grun_geometry *g = &conv->geometry;
    return inputs >= MIN_INPUTS && conv->group_inputs >= MIN_CHANNELS &&
           conv->group_outputs >= (g->y.taps == 3 ? MIN_CHANNELS : MIN_OTHER_OUTPUTS) &&
           (g->y.taps > 1 || inputs * conv->group_outputs >= MIN_LINE_WEIGHTS);
}

static bool suits(const grun_winograd_transforms *method, const grun_conv *conv, bool is_constant)
{
    const grun_geometry *g = &conv->geometry;
    size_t inputs = (size_t)g->z.taps * conv->group_inputs;
    if (!grun_squares_fit(g, (int64_t)method->taps, (int64_t)method->lines) ||
        !has_enough_channels(conv, inputs))
        return false;
    grun_squares squares = grun_squares_of(g, method->side);
    return squares.across * squares.down >=
               (squares.height == 4 ? MIN_SQUARES_OF_4 : MIN_SQUARES) &&
           (method == grun_winograd_code()->of_2 || (is_constant && inputs >= MIN_INPUTS_OF_6));
}

/* The batch plays no part in this choice, so that all batch sizes share one filter. */
static const grun_winograd_transforms *method_for(const grun_conv *conv, bool is_constant)
{
    const grun_winograd *code = grun_winograd_code();
    for (size_t i = 0; i < GRUN_COUNT(code->methods); i++)
        if (suits(&code->methods[i], conv, is_constant))
            return &code->methods[i];
    return NULL;
}

bool grun_winograd_suits(const grun_conv *conv, bool is_constant)
{
    return method_for(conv, is_constant);
}

static size_t outputs_of(const filter_layout *filter)
{
    return filter->groups * filter->panels.columns;
}

static size_t group_floats(const filter_layout *filter)
{
    return grun_panels_bytes(&filter->panels) / sizeof(float);
}

typedef struct filter_job {
    const filter_layout *layout;
    float *packed;
    const float *taps;
} filter_job;

/* An item is one row of one panel, at every point. */
static void transform_filter_rows(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const filter_job *job = context;
    const grun_panels *b = &job->layout->panels;
    size_t step = grun_panels_floats(b), channels = job->layout->channels;
    size_t outputs = outputs_of(job->layout);
    size_t taps = job->layout->transforms->lines * job->layout->transforms->taps;
    for (size_t item = begin; item < end; item++) {
        size_t row = item % b->rows, column = item / b->rows * b->width;
        job->layout->transforms->filter(
            job->packed + column * b->rows + row * grun_panels_stride(b, column), step,
            job->taps + (row / channels * taps * channels + row % channels) * outputs + column,
            channels * outputs, GRUN_MIN(b->width, b->columns - column));
    }
}

static void transform_filter(void *packed, const void *source, const void *layout)
{
    filter_job job = { layout, packed, source };
    const grun_panels *b = &job.layout->panels;
    for (size_t group = 0; group < job.layout->groups; group++) {
        grun_parallel_for(NULL, GRUN_CEIL_DIV(b->columns, b->width) * b->rows,
                          grun_grain(b->count * b->width / 4), transform_filter_rows, &job);
        job.packed += group_floats(job.layout);
        job.taps += b->columns;
    }
}

typedef struct job {
    const params *p;
    const grun_args *args;
    grun_target target;
    const float *packed;
    atomic_bool *not_finite; /* by image */
    atomic_size_t not_finite_count;
} job;

typedef struct chunk {
    job *work;
    size_t group, first; /* the latter is a square */
    float *in, *out;
} chunk;

static void transform_inputs(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const chunk *c = context;
    const params *p = c->work->p;
    const grun_geometry *g = &p->geometry;
    for (size_t i = begin; i < end; i++) {
        grun_pixel at = grun_square_corner(g, &p->squares, c->first + i);
        for (size_t term = 0, count; term < p->filter.panels.rows; term += count) {
            size_t channels = p->filter.channels, channel = term % channels;
            count = GRUN_MIN(GRUN_MAX_RUN, channels - channel);
            const float *image =
                (const float *)c->work->args->in[0] + c->group * channels + channel;
            const float *pixels[GRUN_WINOGRAD_MAX_SIDE * GRUN_WINOGRAD_MAX_SIDE];
            grun_square_inputs(g, &p->squares, &at, term / channels, image, pixels);
            p->filter.transforms->input(c->in + i * p->in_stride + term,
                                        p->chunk_rows * p->in_stride, pixels, count);
        }
    }
}

static void transform_outputs(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const chunk *c = context;
    const params *p = c->work->p;
    const grun_geometry *g = &p->geometry;
    size_t columns = p->filter.panels.columns;
    for (size_t i = begin; i < end; i++) {
        grun_pixel at = grun_square_corner(g, &p->squares, c->first + i);
        grun_target target =
            grun_target_at(&c->work->target, grun_geometry_index(g, &at), c->group * columns);
        target.stride *= (size_t)g->x.dilation;
        if (!p->filter.transforms->output(
                &target, (size_t)g->x.outputs, grun_square_extent(&g->y, p->squares.height, at.y),
                grun_square_extent(&g->x, p->squares.width, at.x), c->out + i * p->out_stride,
                p->chunk_rows * p->out_stride, columns) &&
            !atomic_exchange(&c->work->not_finite[(c->first + i) / (p->squares.count / g->batch)],
                             true))
            c->work->not_finite_count++;
    }
}

static void convolve_chunks(void *context, size_t begin, size_t end, int thread)
{
    job *work = context;
    const params *p = work->p;
    const grun_stop *stop = work->args->stop;
    const grun_panels *b = &p->filter.panels;
    chunk c = { work, .in = (float *)work->args->scratch + thread * p->chunk_floats };
    c.out = c.in + b->count * p->chunk_rows * p->in_stride;
    for (size_t item = begin; item < end && work->not_finite_count < p->geometry.batch; item++) {
        grun_portion own = grun_portion_of(p->squares.count, p->chunks, item % p->chunks);
        size_t squares = own.count;
        c.group = item / p->chunks;
        size_t grain = p->shares_chunks ? grun_grain(b->count * b->rows) : squares;
        c.first = own.first;
        grun_gemm gemm = {
            .batch = b->count,
            .rows = squares,
            .b = *b,
            .packed = true,
            .a_stride = p->in_stride,
            .a_step = p->chunk_rows * p->in_stride,
            .row_step = p->chunk_rows,
            .serial = !p->shares_chunks,
        };
        gemm.b.columns = GRUN_ROUND_UP(b->columns, b->code->lanes); /* whole vectors are read */
        grun_gemm_plan(&gemm);

        grun_parallel_for(stop, squares, grain, transform_inputs, &c);
        grun_gemm_run(&gemm,
                      &(grun_gemm_operands){ c.in,
                                             work->packed + c.group * group_floats(&p->filter),
                                             { c.out, p->out_stride },
                                             .stop = stop });
        if (grun_stop_reason(stop) != GRUN_OK)
            return;
        grun_parallel_for(stop, squares, grain, transform_outputs, &c);
    }
}

static grun_status redo_image(const params *p, const grun_args *args, size_t image, grun_error *err)
{
    const grun_geometry *g = &p->geometry;
    size_t out_offset = image * grun_geometry_outputs(g) * p->pixel_stride;
    void *in[MAX_OPERANDS], *out = (float *)args->out[0] + out_offset;
    memcpy(in, args->in, (size_t)p->inputs * sizeof *in);
    in[0] = (float *)in[0] + image * grun_geometry_inputs(g) * g->channels;
    if (p->epilogue.has_residual)
        in[p->inputs - 1] = (float *)in[p->inputs - 1] + out_offset;
    return p->direct(&(grun_args){ p->direct_params, in, &out, args->scratch, args->stop }, err);
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    const params *p = args->params;
    job work = { p, args, grun_target_of(&p->epilogue, args, p->pixel_stride),
                 grun_weights_pack(&p->weights, args) };
    work.not_finite = memset((char *)args->scratch + p->flags_offset_bytes, 0,
                             p->geometry.batch * sizeof *work.not_finite);
    size_t items = p->filter.groups * p->chunks;
    grun_parallel_for(args->stop, items, p->shares_chunks ? items : 1, convolve_chunks, &work);
    for (size_t image = 0; image < p->geometry.batch; image++)
        if (work.not_finite[image])
            GRUN_TRY(redo_image(p, args, image, err));
    return GRUN_OK;
}

static void plan_chunks(params *p, size_t threads)
{
    const grun_panels *b = &p->filter.panels;
    size_t channels = p->filter.channels, groups = p->filter.groups;
    p->in_stride = grun_odd_lines(b->rows - channels + GRUN_ROUND_UP(channels, b->code->lanes));
    p->out_stride = grun_odd_lines(b->columns);
    size_t square_floats = b->count * (p->in_stride + p->out_stride);
    size_t squares = GRUN_MAX(CHUNK_BYTES / sizeof(float) / square_floats, MIN_CHUNK_SQUARES);
    size_t fewest =
        grun_panels_bytes(b) > SMALL_FILTER_BYTES ? 2 * MIN_CHUNK_SQUARES : FEWEST_SQUARES;
    p->shares_chunks = groups < threads && p->squares.count < threads * fewest;
    p->chunks = p->shares_chunks ? 1
                                 : GRUN_ROUND_UP(GRUN_CEIL_DIV(p->squares.count, squares),
                                                 groups < threads ? threads : 1);
    p->chunk_rows = GRUN_CEIL_DIV(p->squares.count, p->chunks) | 1;
    p->chunk_floats = p->chunk_rows * square_floats;
}

grun_status grun_winograd_prepare(grun_prepare *op, const grun_conv *conv,
                                  const grun_epilogue *epilogue, const grun_prepare *direct,
                                  grun_error *err)
{
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    const grun_geometry *g = &conv->geometry;
    *p = (params){ direct->kernel, direct->params, *g, *epilogue, .inputs = op->inputs };
    p->pixel_stride = conv->out_stride;
    size_t inputs = (size_t)g->z.taps * conv->group_inputs;
    const grun_winograd_transforms *method = method_for(conv, grun_fact_known(&op->in[1]));
    p->squares = grun_squares_of(g, method->side);
    p->filter.transforms = method;
    p->filter.panels = (grun_panels){ method->points, inputs, conv->group_outputs };
    p->filter.groups = conv->groups;
    p->filter.channels = conv->group_inputs;
    grun_panels_init(&p->filter.panels);

    size_t threads = (size_t)grun_pool_threads();
    plan_chunks(p, threads);
    size_t scratch_bytes = (p->shares_chunks ? 1 : threads) * p->chunk_floats * sizeof(float);
    p->flags_offset_bytes = GRUN_MAX(direct->scratch_bytes, scratch_bytes);
    op->scratch_bytes = p->flags_offset_bytes + g->batch * sizeof(atomic_bool);
    op->kernel = kernel;
    grun_packing packing = { transform_filter, &p->filter, sizeof p->filter,
                             conv->groups * grun_panels_bytes(&p->filter.panels) };
    return grun_prepare_weights(op, 1, packing, &p->weights, err);
}
