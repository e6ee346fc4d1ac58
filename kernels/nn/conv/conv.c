/* Convolution: its shape rule, the choice of method, and the two methods that suit any shape. */
#include "kernels/nn/conv/conv.h"

#include <inttypes.h>
#include <string.h>

#include "kernels/nn/gemm/gemm.h"
#include "kernels/nn/gemm/plain.h"
#include "kernels/pool.h"

static grun_status count_outputs(bool depthwise, int64_t channels, int64_t inputs, int64_t outputs,
                                 int64_t *out, grun_error *err)
{
    if (depthwise) {
        if (channels >= 0 && inputs >= 0 && channels != inputs)
            return grun_invalid(err, "the image has %" PRId64 " channels, but the filter %" PRId64,
                                channels, inputs);
        if (inputs < 0)
            inputs = channels;
        if (inputs < 0 || outputs < 0)
            *out = GRUN_UNKNOWN_DIM;
        else if (__builtin_mul_overflow(inputs, outputs, out))
            return grun_invalid(err, "the number of output channels overflows");
        return GRUN_OK;
    }
    *out = outputs;
    if (channels < 0 || inputs < 0 || channels == inputs)
        return GRUN_OK;
    if (!channels || !inputs || channels % inputs != 0)
        return grun_invalid(
            err, "the image's %" PRId64 " channels are not a multiple of the filter's %" PRId64,
            channels, inputs);
    if (outputs >= 0 && outputs % (channels / inputs) != 0)
        return grun_invalid(
            err, "the filter's %" PRId64 " outputs do not divide into %" PRId64 " groups", outputs,
            channels / inputs);
    return GRUN_OK;
}

grun_status grun_conv_shape(const grun_conv_attrs *attrs, const grun_shape *image,
                            const grun_shape *filter, grun_shape *out, grun_error *err)
{
    /* A first pass with an unknown size checks the window's rank, before it is used as an index. */
    grun_shape known = grun_shape_unknown(GRUN_MAX_SPATIAL + 2);
    GRUN_TRY(grun_window_infer(&attrs->window, known.dims, image, out, err));
    int rank = attrs->window.rank;
    if (filter->rank >= 0) {
        if (filter->rank != rank + 2)
            return grun_invalid(err, "the filter must have rank %d, but has shape %s", rank + 2,
                                grun_shape_text(filter).text);
        known = *filter;
        GRUN_TRY(grun_window_infer(&attrs->window, known.dims, image, out, err));
    }
    return count_outputs(attrs->depthwise, out->dims[rank + 1], known.dims[rank],
                         known.dims[rank + 1], &out->dims[rank + 1], err);
}

grun_status grun_conv_gradient_infer(grun_infer *op, const grun_shape *image,
                                     const grun_shape *filter, const grun_shape *gradient,
                                     const grun_shape *shape, grun_error *err)
{
    grun_shape result;
    GRUN_TRY(grun_conv_shape(op->attrs, image, filter, &result, err));
    GRUN_TRY(grun_window_expect_gradient(image, &result, gradient, err));
    grun_infer product = *op;
    product.inputs = 2;
    return grun_product_infer(&product, &(grun_epilogue){ 0 }, shape, err);
}

grun_conv grun_conv_of(const grun_conv_attrs *attrs, const grun_shape *image,
                       const grun_shape *filter)
{
    int rank = attrs->window.rank;
    grun_conv conv = { grun_geometry_of(&attrs->window, filter->dims, image) };
    conv.group_inputs = attrs->depthwise ? 1 : (size_t)filter->dims[rank];
    conv.groups = conv.geometry.channels / conv.group_inputs;
    conv.outputs = (size_t)filter->dims[rank + 1] * (attrs->depthwise ? conv.groups : 1);
    conv.group_outputs = conv.outputs / conv.groups;
    conv.pixels = conv.geometry.batch * grun_geometry_outputs(&conv.geometry);
    conv.taps = grun_geometry_taps(&conv.geometry);
    conv.out_stride = conv.outputs;
    return conv;
}

static grun_status infer(grun_infer *op, grun_error *err)
{
    const grun_conv_attrs *attrs = op->attrs;
    grun_shape shape;
    GRUN_TRY(grun_conv_shape(attrs, &op->in[0].shape, &op->in[1].shape, &shape, err));
    return grun_product_infer(op, &attrs->epilogue, &shape, err);
}

/* One product on the GEMM core for each group. */
typedef struct direct_params {
    grun_epilogue epilogue;
    grun_patches patches;
    grun_gemm gemm;
    const float *packed;
    size_t out_stride;
} direct_params;

static grun_status direct_kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const direct_params *p = args->params;
    grun_gemm_operands in = { args->in[0], p->packed ? p->packed : args->in[1],
                              grun_target_of(&p->epilogue, args, p->out_stride), args->scratch,
                              args->stop };
    grun_gemm_run(&p->gemm, &in);
    return GRUN_OK;
}

static grun_status plan_direct(grun_prepare *op, const grun_conv *conv,
                               const grun_epilogue *epilogue, grun_error *err)
{
    direct_params *p = GRUN_PARAMS(op, direct_params);
    if (!p)
        return grun_no_memory(err, "a plan");
    const grun_geometry *g = &conv->geometry;
    p->epilogue = *epilogue;
    p->out_stride = conv->out_stride;
    p->gemm = (grun_gemm){
        .batch = conv->groups,
        .rows = conv->pixels,
        .b = { .count = conv->groups,
               .rows = conv->taps * conv->group_inputs,
               .columns = conv->group_outputs,
               .step = conv->group_outputs,
               .row_stride = conv->outputs,
               .column_stride = 1 },
        .a_stride = g->channels,
        .a_step = conv->group_inputs,
        .column_step = conv->group_outputs,
    };
    if (!grun_geometry_is_pointwise(g)) {
        GRUN_TRY(grun_patches_init(&p->patches, g, conv->group_inputs, op->arena, err));
        p->gemm.patches = &p->patches;
    }
    op->kernel = direct_kernel;
    return grun_gemm_prepare(op, &p->gemm, epilogue, &p->packed, err);
}

/* The types other than float32. */
typedef struct plain_params {
    grun_conv conv;
    grun_plain_loop loop;
    size_t element_bytes;
} plain_params;

/* `pixel` is NULL for padding. */
static void add_tap(const plain_params *p, char *out, const char *pixel, const char *weights)
{
    static const union {
        uint64_t integer;
        double real;
    } zero;
    const grun_conv *conv = &p->conv;
    grun_plain_shape shape = { conv->group_inputs, conv->outputs, .b_step = conv->outputs,
                               .b_column = 1 };
    if (!pixel) {
        p->loop(out, &zero, weights, &shape);
        return;
    }
    shape.a_step = 1;
    if (conv->group_outputs == 1) {
        shape.a_column = conv->group_inputs;
        p->loop(out, pixel, weights, &shape);
        return;
    }
    shape.columns = conv->group_outputs;
    for (size_t group = 0; group < conv->groups; group++) {
        size_t offset = group * conv->group_outputs * p->element_bytes;
        p->loop(out + offset, pixel + group * conv->group_inputs * p->element_bytes,
                weights + offset, &shape);
    }
}

static void plain_pixels(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const plain_params *p = args->params;
    const grun_geometry *g = &p->conv.geometry;
    size_t pixel_bytes = p->conv.outputs * p->element_bytes;
    grun_pixel at = grun_geometry_output(g, begin);
    for (size_t i = begin; i < end; i++, grun_geometry_advance(g, &at, 1)) {
        char *out = memset((char *)args->out[0] + i * pixel_bytes, 0, pixel_bytes);
        const char *weights = args->in[1];
        for (int64_t zy = 0; zy < g->z.taps * g->y.taps; zy++) {
            int64_t line = grun_geometry_line(g, &at, zy / g->y.taps, zy % g->y.taps);
            for (int64_t tap = 0; tap < g->x.taps; tap++) {
                int64_t x = grun_axis_input(&g->x, at.x, tap);
                const char *pixel = NULL;
                if (line >= 0 && grun_axis_holds(&g->x, x))
                    pixel = (const char *)args->in[0] + (line + x * g->channels) * p->element_bytes;
                add_tap(p, out, pixel, weights);
                weights += p->conv.group_inputs * pixel_bytes;
            }
        }
    }
}

static grun_status plain_kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const grun_conv *conv = &((const plain_params *)args->params)->conv;
    grun_parallel_for(args->stop, conv->pixels,
                      grun_grain(conv->taps * conv->group_inputs * conv->outputs), plain_pixels,
                      (void *)args);
    return GRUN_OK;
}

static grun_status plan_plain(grun_prepare *op, const grun_conv *conv, grun_error *err)
{
    plain_params *p = GRUN_PARAMS(op, plain_params);
    if (!p)
        return grun_no_memory(err, "a plan");
    grun_dtype dtype = op->in[0].dtype;
    *p = (plain_params){ *conv, grun_plain_loop_for(dtype), grun_dtype_bytes(dtype) };
    op->kernel = plain_kernel;
    return GRUN_OK;
}

static grun_status plan_with_stride(grun_prepare *op, const grun_epilogue *epilogue, size_t stride,
                                    grun_error *err)
{
    grun_conv conv = grun_conv_of(op->attrs, &op->in[0].shape, &op->in[1].shape);
    conv.out_stride = GRUN_MAX(stride, conv.outputs);
    op->flops = grun_product_flops(conv.pixels * conv.outputs, conv.taps * conv.group_inputs);
    if (op->in[0].dtype != GRUN_F32)
        return plan_plain(op, &conv, err);
    if (grun_depthwise_suits(&conv))
        return grun_depthwise_prepare(op, &conv, epilogue, err);
    bool is_constant = grun_fact_known(&op->in[1]);
    if (!grun_winograd_suits(&conv, is_constant))
        return grun_small_conv_suits(&conv, is_constant)
                   ? grun_small_conv_prepare(op, &conv, epilogue, err)
                   : plan_direct(op, &conv, epilogue, err);

    /* Winograd's fallback seldom runs, so it is planned without a packed copy of the filter. */
    const grun_fact variables[] = { op->in[0], grun_fact_of(GRUN_F32, op->in[1].shape) };
    grun_prepare direct = *op;
    direct.in = variables;
    grun_conv image = conv;
    image.pixels /= conv.geometry.batch;
    image.geometry.batch = 1;
    GRUN_TRY(plan_direct(&direct, &image, epilogue, err));
    return grun_winograd_prepare(op, &conv, epilogue, &direct, err);
}

static grun_status plan(grun_prepare *op, const grun_epilogue *epilogue, grun_error *err)
{
    return plan_with_stride(op, epilogue, 0, err);
}

/* A residual would be read with the result's stride. */
bool grun_conv_can_spread(const grun_conv_attrs *attrs, const grun_fact *image,
                          const grun_fact *filter)
{
    return image->dtype == GRUN_F32 && !attrs->epilogue.has_residual &&
           grun_shape_count(&image->shape) && grun_shape_count(&filter->shape);
}

grun_status grun_conv_prepare_spread(grun_prepare *op, size_t stride, grun_error *err)
{
    return plan_with_stride(op, &((const grun_conv_attrs *)op->attrs)->epilogue, stride, err);
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    const grun_conv_attrs *attrs = op->attrs;
    grun_shape shape;
    GRUN_TRY(grun_conv_shape(attrs, &op->in[0].shape, &op->in[1].shape, &shape, err));
    return grun_product_prepare(op, &attrs->epilogue, &shape, plan, err);
}

const grun_op grun_op_conv = {
    .name = "Conv",
    .min_inputs = 2,
    .max_inputs = 5,
    .outputs = 1,
    .traits = GRUN_OP_WIDENS,
    .infer = infer,
    .prepare = prepare,
};
