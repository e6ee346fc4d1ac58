/* The gradient of a convolution with respect to its image.
 *
 * A line of the image is the sum, over the taps that read it, of a line of the gradient times that
 * tap's weights, transposed. So threads share no sums, and nothing is multiplied by padding or by
 * the gaps between strides. */
#include <string.h>

#include "kernels/derived.h"
#include "kernels/nn/conv/conv.h"
#include "kernels/nn/conv/depthwise.h"
#include "kernels/nn/gemm/gemm.h"
#include "kernels/nn/gemm/plain.h"
#include "kernels/pool.h"

/* Longer lines are cut, so that a single one keeps all threads busy. */
#define STRETCH_PIXELS 256
/* With fewer channels, a line of up to so many weights makes one row of a product. */
#define FEW_CHANNELS 16
#define MAX_MERGED 128

static grun_status infer(grun_infer *op, grun_error *err)
{
    const grun_conv_attrs *attrs = op->attrs;
    const grun_shape *gradient = &op->in[0].shape;
    grun_shape image;
    GRUN_TRY(grun_window_read_shape(&attrs->window, &op->in[2], "the image shape", &image, err));
    if (image.dims[0] < 0 && gradient->rank > 0)
        image.dims[0] = gradient->dims[0];
    return grun_conv_gradient_infer(op, &image, &op->in[1].shape, gradient, &image, err);
}

/* The filter as a matrix for each tap, group by group. */
typedef struct filter_layout {
    grun_panels panels; /* of one group */
    size_t groups;
} filter_layout;

static void pack_filter(void *packed, const void *source, const void *layout)
{
    const filter_layout *filter = layout;
    const grun_panels *panels = &filter->panels;
    for (size_t group = 0; group < filter->groups; group++)
        grun_panels_pack((char *)packed + group * grun_panels_bytes(panels),
                         (const float *)source + group * panels->rows, panels);
}

typedef struct params {
    grun_conv conv;
    size_t element_bytes;
    /* One of these three is set. */
    const grun_depthwise *depthwise;
    grun_plain_loop loop;
    filter_layout filter; /* for the GEMM core */
    grun_weights weights;
    bool merges; /* its matrices are lines of taps */
} params;

typedef struct job {
    const params *p;
    const char *gradient, *filter;
    char *image;
    const grun_stop *stop;
} job;

static void add_tap_on_core(const job *work, float *image, size_t stride, const float *gradient,
                            size_t count, size_t tap)
{
    const grun_conv *conv = &work->p->conv;
    grun_gemm gemm = { 1, count, work->p->filter.panels, true, conv->outputs, .serial = true };
    grun_gemm_plan(&gemm);
    for (size_t group = 0; group < conv->groups; group++) {
        grun_gemm_operands in = {
            .a = gradient + group * conv->group_outputs,
            .b = (const float *)work->filter + (group * conv->taps + tap) * gemm.packed_floats,
            .target = { image + group * conv->group_inputs, stride, .adds = true },
        };
        grun_gemm_run(&gemm, &in);
    }
}

/* Adds one tap's share of `count` adjacent pixels of the gradient to pixels a stride apart. */
static void add_tap(const job *work, char *image, const char *gradient, size_t count, size_t tap)
{
    const params *p = work->p;
    const grun_conv *conv = &p->conv;
    size_t size = p->element_bytes,
           stride = (size_t)conv->geometry.x.stride * conv->geometry.channels;
    if (p->filter.groups) {
        add_tap_on_core(work, (float *)image, stride, (const float *)gradient, count, tap);
        return;
    }
    const char *weights = work->filter + tap * conv->group_inputs * conv->outputs * size;
    if (p->depthwise) {
        p->depthwise->add_to_image((float *)image, (const float *)weights, (const float *)gradient,
                                   (grun_tap_line){ count, conv->outputs, stride });
        return;
    }
    grun_plain_shape shape = { conv->group_outputs, conv->group_inputs, .a_step = 1, .b_step = 1,
                               .b_column = conv->outputs };
    size_t groups = conv->groups;
    if (conv->group_inputs == 1) { /* all groups in one call */
        shape.columns = groups;
        shape.a_column = shape.b_column = conv->group_outputs;
        groups = 1;
    }
    for (size_t i = 0; i < count; i++) {
        for (size_t group = 0; group < groups; group++) {
            size_t column = group * conv->group_outputs;
            p->loop(image + (i * stride + group * conv->group_inputs) * size,
                    gradient + (i * conv->outputs + column) * size, weights + column * size,
                    &shape);
        }
    }
}

/* The windows of all pixels are written whole, so there is a margin round the stretch. Those that
 * overlap go in different products. */
static void add_merged_taps(const job *work, float *image, const grun_axis *x, size_t line,
                            size_t first_tap)
{
    const grun_conv *conv = &work->p->conv;
    size_t channels = conv->geometry.channels;
    grun_axis reach = { .inputs = x->inputs + x->taps - 1 };
    grun_span span = grun_axis_clip(&reach, x->taps - 1 - x->before, x->stride, x->outputs);
    int64_t apart = GRUN_CEIL_DIV(x->taps, x->stride);
    for (int64_t i = span.begin; i < GRUN_MIN(span.begin + apart, span.end); i++) {
        grun_gemm gemm = { 1,
                           (size_t)GRUN_CEIL_DIV(span.end - i, apart),
                           work->p->filter.panels,
                           true,
                           apart * conv->outputs,
                           .serial = true };
        grun_gemm_plan(&gemm);
        grun_gemm_operands in = {
            .a = (const float *)work->gradient + (line * x->outputs + i) * conv->outputs,
            .b = (const float *)work->filter + first_tap / x->taps * gemm.packed_floats,
            .target = { image + grun_axis_input(x, i, 0) * (int64_t)channels,
                        apart * x->stride * channels, .adds = true },
        };
        grun_gemm_run(&gemm, &in);
    }
}

/* Adds a line of the gradient, times a line of taps, to the pixels that `x` describes. */
static void add_line(const job *work, char *image, const grun_axis *x, size_t line,
                     size_t first_tap)
{
    const grun_conv *conv = &work->p->conv;
    size_t size = work->p->element_bytes;
    if (work->p->merges) {
        add_merged_taps(work, (float *)image, x, line, first_tap);
        return;
    }
    for (int64_t tap = 0; tap < x->taps; tap++) {
        grun_span span = grun_axis_clip(x, grun_axis_input(x, 0, tap), x->stride, x->outputs);
        if (span.begin < span.end)
            add_tap(work,
                    image + grun_axis_input(x, span.begin, tap) * conv->geometry.channels * size,
                    work->gradient + (line * x->outputs + span.begin) * conv->outputs * size,
                    (size_t)(span.end - span.begin), first_tap + (size_t)tap);
    }
}

/* The outputs whose windows span an input. */
static grun_span readers(const grun_axis *axis, int64_t input)
{
    grun_axis window = { .inputs = (axis->taps - 1) * axis->dilation + 1 };
    return grun_axis_clip(&window, window.inputs - 1 - axis->before - input, axis->stride,
                          axis->outputs);
}

/* The tap of one of those outputs that reads the input, or -1 if the dilation skips it. */
static int64_t reading_tap(const grun_axis *axis, int64_t output, int64_t input)
{
    int64_t distance = input - grun_axis_input(axis, output, 0);
    return distance % axis->dilation ? -1 : distance / axis->dilation;
}

static void sum_stretches(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const job *work = context;
    const grun_geometry *g = &work->p->conv.geometry;
    size_t pixel_bytes = g->channels * work->p->element_bytes;
    int64_t stretches = GRUN_CEIL_DIV(g->x.inputs, STRETCH_PIXELS);
    float staging[STRETCH_PIXELS * FEW_CHANNELS + 2 * MAX_MERGED];
    for (int64_t item = (int64_t)begin; item < (int64_t)end; item++) {
        int64_t line = item / stretches, plane = line / g->y.inputs;
        grun_pixel at = { plane / g->z.inputs, plane % g->z.inputs, line % g->y.inputs,
                          item % stretches * STRETCH_PIXELS };
        grun_axis x = g->x;
        x.before += at.x;
        x.inputs = GRUN_MIN(STRETCH_PIXELS, x.inputs - at.x);
        char *result = work->image + (line * g->x.inputs + at.x) * pixel_bytes;
        size_t margin_bytes = work->p->merges ? x.taps * pixel_bytes : 0;
        char *image = margin_bytes ? (char *)staging + margin_bytes : result;
        memset(image - margin_bytes, 0, x.inputs * pixel_bytes + 2 * margin_bytes);

        grun_span zs = readers(&g->z, at.z), ys = readers(&g->y, at.y);
        for (int64_t z = zs.begin; z < zs.end; z++) {
            int64_t tap_z = reading_tap(&g->z, z, at.z);
            for (int64_t y = ys.begin; y < ys.end && tap_z >= 0; y++) {
                int64_t tap_y = reading_tap(&g->y, y, at.y);
                if (grun_stop_reason(work->stop) != GRUN_OK)
                    return;
                if (tap_y >= 0)
                    add_line(work, image, &x, (at.image * g->z.outputs + z) * g->y.outputs + y,
                             (tap_z * g->y.taps + tap_y) * x.taps);
            }
        }
        if (image != result)
            memcpy(result, image, x.inputs * pixel_bytes);
    }
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const params *p = args->params;
    const grun_geometry *g = &p->conv.geometry;
    job work = { p, args->in[0], args->in[1], args->out[0], args->stop };
    if (p->filter.groups)
        work.filter = grun_weights_pack(&p->weights, args);
    size_t lines = g->batch * g->z.inputs * g->y.inputs;
    size_t weights = p->conv.taps * p->conv.group_inputs * p->conv.outputs;
    size_t operations = GRUN_MIN(g->x.inputs, STRETCH_PIXELS) * GRUN_CEIL_DIV(weights, 4);
    grun_parallel_for(args->stop, lines * GRUN_CEIL_DIV(g->x.inputs, STRETCH_PIXELS),
                      grun_grain(operations), sum_stretches, &work);
    return GRUN_OK;
}

static grun_status plan_core(grun_prepare *op, params *p, grun_error *err)
{
    const grun_conv *conv = &p->conv;
    const grun_geometry *g = &conv->geometry;
    p->merges = conv->groups == 1 && g->channels < FEW_CHANNELS && g->x.dilation == 1 &&
                g->x.taps * g->channels <= MAX_MERGED;
    size_t merged_taps = p->merges ? (size_t)g->x.taps : 1;
    p->filter.groups = conv->groups;
    p->filter.panels = (grun_panels){
        .count = conv->taps / merged_taps,
        .rows = conv->group_outputs,
        .columns = merged_taps * conv->group_inputs,
        .step = merged_taps * conv->group_inputs * conv->outputs,
        .row_stride = 1,
        .column_stride = conv->outputs,
    };
    grun_panels_init(&p->filter.panels);
    grun_packing packing = { pack_filter, &p->filter, sizeof p->filter,
                             conv->groups * grun_panels_bytes(&p->filter.panels) };
    return grun_prepare_weights(op, 1, packing, &p->weights, err);
}

static grun_status plan(grun_prepare *op, const grun_epilogue *epilogue, grun_error *err)
{
    (void)epilogue;
    params *p = GRUN_PARAMS(op, params);
    if (!p)
        return grun_no_memory(err, "a plan");
    grun_conv conv = p->conv = grun_conv_of(op->attrs, &op->out[0].shape, &op->in[1].shape);
    p->element_bytes = grun_dtype_bytes(op->in[0].dtype);
    op->kernel = kernel;
    op->flops = grun_product_flops(conv.pixels * conv.outputs, conv.taps * conv.group_inputs);
    bool single = op->in[0].dtype == GRUN_F32;
    if (single && (conv.groups == 1 || conv.group_inputs > 1))
        return plan_core(op, p, err);
    if (single && conv.group_outputs == 1)
        p->depthwise = grun_depthwise_code();
    else
        p->loop = grun_plain_loop_for(op->in[0].dtype);
    return GRUN_OK;
}

GRUN_CONV_GRADIENT_OP(conv_transpose, "ConvTranspose", infer, plan);
