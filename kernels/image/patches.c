/* Copying each place of a sliding window out of an image. */
#include <string.h>

#include "kernels/array/operands.h"
#include "kernels/image/resize.h"
#include "kernels/nn/conv/window.h"
#include "kernels/pool.h"

static grun_status infer(grun_infer *op, grun_error *err)
{
    const grun_pool_attrs *attrs = op->attrs;
    if (attrs->window.rank != 2 || attrs->size[0] < 1 || attrs->size[1] < 1)
        return grun_invalid(err, "a patch must have a positive height and width");
    grun_shape *shape = &op->out[0].shape;
    op->out[0].dtype = op->in[0].dtype;
    GRUN_TRY(grun_window_infer(&attrs->window, attrs->size, &op->in[0].shape, shape, err));
    GRUN_TRY(grun_dim_scale(&shape->dims[3], attrs->size[0], err));
    return grun_dim_scale(&shape->dims[3], attrs->size[1], err);
}

typedef struct params {
    grun_geometry geometry;
    size_t pixel_bytes, patches, grain;
} params;

static void copy_patches(void *context, size_t begin, size_t end, int thread)
{
    (void)thread;
    const grun_args *args = context;
    const params *plan = args->params;
    const grun_geometry *g = &plan->geometry;
    size_t size = plan->pixel_bytes, line_bytes = (size_t)g->x.taps * size;
    char *out = (char *)args->out[0] + begin * grun_geometry_taps(g) * size;
    grun_pixel at = grun_geometry_output(g, begin);
    for (size_t i = begin; i < end; i++, grun_geometry_advance(g, &at, 1)) {
        int64_t left = grun_axis_input(&g->x, at.x, 0);
        grun_span inside = grun_axis_clip(&g->x, left, g->x.dilation, g->x.taps);
        int64_t run = g->x.dilation == 1 ? inside.end - inside.begin : 1;
        for (int64_t tap = 0; tap < g->y.taps; tap++, out += line_bytes) {
            int64_t y = grun_axis_input(&g->y, at.y, tap);
            bool present = grun_axis_holds(&g->y, y);
            if (!present || inside.end - inside.begin < g->x.taps)
                memset(out, 0, line_bytes);
            for (int64_t x = inside.begin; present && x < inside.end; x += run) {
                int64_t from =
                    (at.image * g->y.inputs + y) * g->x.inputs + left + x * g->x.dilation;
                memcpy(out + x * size, (const char *)args->in[0] + from * size, run * size);
            }
        }
    }
}

static grun_status kernel(const grun_args *args, grun_error *err)
{
    (void)err;
    const params *plan = args->params;
    grun_parallel_for(args->stop, plan->patches, plan->grain, copy_patches, (void *)args);
    return GRUN_OK;
}

static grun_status prepare(grun_prepare *op, grun_error *err)
{
    const grun_pool_attrs *attrs = op->attrs;
    params *plan = GRUN_PARAMS(op, params);
    if (!plan)
        return grun_no_memory(err, "a plan");
    plan->geometry = grun_geometry_of(&attrs->window, attrs->size, &op->in[0].shape);
    plan->pixel_bytes = plan->geometry.channels * grun_dtype_bytes(op->in[0].dtype);
    plan->patches = (size_t)grun_shape_span(&op->out->shape, 0, 3);
    plan->grain = GRUN_CEIL_DIV(GRUN_IMAGE_PIECE_ELEMENTS, (size_t)op->out->shape.dims[3]);
    op->kernel = kernel;
    return GRUN_OK;
}

const grun_op grun_op_extract_patches = {
    .name = "ExtractPatches",
    .min_inputs = 1,
    .max_inputs = 1,
    .outputs = 1,
    .infer = infer,
    .prepare = prepare,
};
