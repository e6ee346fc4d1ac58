/* Ops that read an image between its pixels, and that choose among boxes. */
#include <inttypes.h>
#include <math.h>

#include "kernels/image/sample.h"
#include "kernels/math/reduce.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/onnx/operands.h"
#include "server/dialects/onnx/window.h"

/* The coordinates of each element of a tensor of those dimensions, as [elements, rank]. */
static grun_value *coordinates(grun_ir *ir, grun_value *dims)
{
    grun_value *zero = grun_ir_int(ir, 0), *one = grun_ir_int(ir, 1);
    grun_value *places = GRUN_EMIT(ir, range, zero, grun_ir_product(ir, dims), one);
    dims = GRUN_EMIT(ir, max, dims, one);
    grun_value *steps = GRUN_EMIT_WITH(ir, cumprod, (&(grun_scan_attrs){ true, true }), dims, zero);
    places = GRUN_EMIT(ir, div, GRUN_EMIT(ir, expand_dims, places, one), steps);
    return GRUN_EMIT(ir, mod, places, dims);
}

static grun_value *reversed(grun_ir *ir, grun_value *x)
{
    return GRUN_EMIT(ir, reverse, x, GRUN_INTS(ir, -1));
}

static grun_value *grid_sample(grun_onnx_call *op)
{
    static const grun_resize_filter filters[] = { GRUN_FILTER_LINEAR, GRUN_FILTER_NEAREST,
                                                  GRUN_FILTER_CUBIC };
    static const grun_border borders[] = { GRUN_BORDER_FILL, GRUN_BORDER_NEAREST,
                                           GRUN_BORDER_REFLECT };
    grun_ir *ir = op->ir;
    const char *modes = op->opset < 20 ? "bilinear nearest bicubic" : "linear nearest cubic";
    grun_sample_attrs attrs = {
        filters[grun_onnx_choice(op, "mode", modes)],
        borders[grun_onnx_choice(op, "padding_mode", "zeros border reflection")],
        grun_onnx_int(op, "align_corners", 0) != 0,
    };
    grun_value *x = op->in[0], *grid = grun_ir_widen(ir, grun_onnx_floating(op, op->in[1]));
    int rank = GRUN_MAX(x->fact.shape.rank, grid->fact.shape.rank);
    if (rank < 0 || x->fact.dtype == GRUN_STRING)
        return grun_onnx_unsupported(op, "strings, and inputs of unknown rank, are not supported");
    rank = GRUN_MAX(rank, 3);
    x = grun_ir_channels_last(ir, grun_ir_widen(ir, x), rank);
    x = grun_dtype_is_float(x->fact.dtype) ? x : grun_ir_cast(ir, x, GRUN_F64);

    /* The grid runs from -1 to 1, and lists the last axis first. */
    grun_value *sides = grun_ir_cast_like(ir, grun_ir_some_dims(ir, x, 1, rank - 2), grid);
    grun_shape shape = grun_shape_unknown(rank);
    shape.dims[rank - 1] = rank - 2;
    grid = GRUN_EMIT(ir, ensure_shape, grid, grun_ir_ints(ir, shape.dims, rank));
    grid = grun_ir_plus(ir, reversed(ir, grid), 1);
    grid = attrs.ends_at_centres ? GRUN_EMIT(ir, mul, grid, grun_ir_plus(ir, sides, -1))
                                 : grun_ir_plus(ir, GRUN_EMIT(ir, mul, grid, sides), -1);
    grid = grun_ir_cast_like(ir, grun_ir_scaled(ir, grid, 0.5), x);
    grun_value *y = grun_ir_cast_like(ir, GRUN_EMIT_WITH(ir, sample, &attrs, x, grid), op->in[0]);
    return grun_ir_channels_first(ir, y, rank);
}

/* (matrices [batch, rank, rank + 1], shape of the images) -> a grid for GridSample */
static grun_value *affine_grid(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *theta = grun_ir_widen(ir, grun_onnx_floating(op, op->in[0]));
    theta = grun_ir_ranked(ir, theta, "theta", 3);
    grun_value *size = grun_ir_ranked(ir, op->in[1], "the size", 1), *zero = grun_ir_int(ir, 0);
    grun_value *space = GRUN_EMIT(ir, slice, size, GRUN_INTS(ir, 2), GRUN_INTS(ir, -1));
    grun_value *batch = GRUN_EMIT(ir, slice, size, GRUN_INTS(ir, 0), GRUN_INTS(ir, 1));
    grun_value *rank = grun_ir_dims(ir, space);
    theta = GRUN_EMIT(ir, ensure_shape, theta,
                      GRUN_EMIT(ir, concat, zero, batch, rank, grun_ir_plus(ir, rank, 1)));

    grun_value *sides = grun_ir_cast_like(ir, space, theta);
    grun_value *base = grun_ir_scaled(ir, grun_ir_cast_like(ir, coordinates(ir, space), theta), 2);
    if (grun_onnx_int(op, "align_corners", 0))
        sides = GRUN_EMIT(ir, max, grun_ir_plus(ir, sides, -1), grun_ir_like(ir, sides, 1));
    else
        base = grun_ir_plus(ir, base, 1);
    base = reversed(ir, grun_ir_plus(ir, GRUN_EMIT(ir, div, base, sides), -1));
    grun_value *column = GRUN_EMIT(ir, reshape, GRUN_INTS(ir, 0, 0, 0, 1), GRUN_INTS(ir, 2, 2));
    base = GRUN_EMIT_WITH(ir, pad, &(grun_pad_attrs){ GRUN_PAD_CONSTANT }, base, column,
                          grun_ir_like(ir, base, 1));
    grun_value *grid =
        GRUN_EMIT_WITH(ir, matmul, &(grun_matmul_attrs){ .transpose_b = true }, base, theta);
    grid = GRUN_EMIT(ir, reshape, grid, GRUN_EMIT(ir, concat, zero, batch, space, rank));
    return grun_ir_cast_like(ir, grid, op->in[0]);
}

/* The sizes of a deformable convolution. Each is a vector, of one item but for the first two. */
typedef struct deformation {
    grun_value *filter_sides, *result_sides;
    grun_value *batch, *groups, *images; /* one for each group of offsets of each of the batch */
    grun_value *taps, *pixels, *channels, *group_channels;
} deformation;

static grun_value *listed_product(grun_ir *ir, grun_value *dims)
{
    return grun_ir_flat(ir, grun_ir_product(ir, dims));
}

static deformation deformation_of(grun_onnx_call *op, const grun_onnx_conv *c)
{
    grun_ir *ir = op->ir;
    const grun_window *window = &c->attrs.window;
    int64_t groups = grun_onnx_int(op, "offset_group", 1), spare[GRUN_MAX_SPATIAL];
    if (groups < 1 || groups > INT32_MAX)
        grun_onnx_invalid(op, "\"offset_group\" is %" PRId64 ", which is out of range", groups);
    for (int i = 0; i < window->rank; i++)
        spare[i] = window->before[i] + window->after[i] + window->dilations[i] - 1;

    deformation d = { grun_ir_some_dims(ir, c->filter, 0, window->rank),
                      .batch = grun_ir_some_dims(ir, op->in[0], 0, 1),
                      .groups = GRUN_INTS(ir, groups) };
    grun_value *room = GRUN_EMIT(ir, add, grun_ir_some_dims(ir, op->in[0], 2, window->rank),
                                 grun_ir_ints(ir, spare, window->rank));
    grun_value *dilations = grun_ir_ints(ir, window->dilations, window->rank);
    room = GRUN_EMIT(ir, sub, room, GRUN_EMIT(ir, mul, d.filter_sides, dilations));
    room = GRUN_EMIT(ir, floor_div, room, grun_ir_ints(ir, window->strides, window->rank));
    d.result_sides = grun_ir_plus(ir, room, 1);
    d.images = GRUN_EMIT(ir, mul, d.batch, d.groups);
    d.taps = listed_product(ir, d.filter_sides);
    d.pixels = listed_product(ir, d.result_sides);
    d.channels = grun_onnx_filter_channels(ir, c);
    d.group_channels = GRUN_EMIT(ir, div, d.channels, d.groups);
    return d;
}

/* An input that has `each` channels for every tap, as [images, pixels, taps, each]. */
static grun_value *by_tap(grun_onnx_call *op, const deformation *d, int input, int64_t each)
{
    grun_ir *ir = op->ir;
    grun_value *channels = grun_ir_scaled(ir, GRUN_EMIT(ir, mul, d->groups, d->taps), (double)each);
    grun_value *x = GRUN_EMIT(ir, ensure_shape, grun_onnx_wide_input(op, input),
                              GRUN_JOIN(ir, d->batch, channels, d->result_sides));
    x = GRUN_EMIT(ir, reshape, x,
                  GRUN_JOIN(ir, d->images, d->taps, GRUN_INTS(ir, each), d->pixels));
    return GRUN_EMIT(ir, transpose, x, GRUN_INTS(ir, 0, 3, 1, 2));
}

/* Where an ordinary convolution reads, as [pixels, taps, rank]. */
static grun_value *regular_places(grun_ir *ir, const deformation *d, const grun_window *window)
{
    grun_value *starts = GRUN_EMIT(ir, mul, coordinates(ir, d->result_sides),
                                   grun_ir_ints(ir, window->strides, window->rank));
    starts = GRUN_EMIT(ir, sub, starts, grun_ir_ints(ir, window->before, window->rank));
    grun_value *steps = GRUN_EMIT(ir, mul, coordinates(ir, d->filter_sides),
                                  grun_ir_ints(ir, window->dilations, window->rank));
    return GRUN_EMIT(ir, add, GRUN_EMIT(ir, expand_dims, starts, grun_ir_int(ir, 1)), steps);
}

/* (images, weights, offsets, bias, mask). Each result's samples are laid out in a line, which an
 * ordinary convolution then spans. */
static grun_value *deform_conv(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = grun_onnx_wide_input(op, 0);
    grun_onnx_conv c = grun_onnx_conv_of(op, x, grun_onnx_wide_input(op, 1));
    deformation d = deformation_of(op, &c);
    grun_value *places = by_tap(op, &d, 2, c.rank - 2);
    places = GRUN_EMIT(ir, add, places,
                       grun_ir_cast_like(ir, regular_places(ir, &d, &c.attrs.window), places));
    grun_value *sides = grun_ir_some_dims(ir, x, 2, c.rank - 2);
    x = GRUN_EMIT(ir, reshape, x, GRUN_JOIN(ir, d.images, d.group_channels, sides));
    x = GRUN_EMIT_WITH(ir, sample, (&(grun_sample_attrs){ GRUN_FILTER_LINEAR, GRUN_BORDER_FILL }),
                       grun_ir_channels_last(ir, x, c.rank), places);
    if (op->in[4])
        x = GRUN_EMIT(ir, mul, x, by_tap(op, &d, 4, 1));
    x = GRUN_EMIT(ir, reshape, x,
                  GRUN_JOIN(ir, d.batch, d.groups, d.pixels, d.taps, d.group_channels));
    x = GRUN_EMIT(ir, transpose, x, GRUN_INTS(ir, 0, 2, 3, 1, 4));
    x = GRUN_EMIT(ir, reshape, x, GRUN_JOIN(ir, d.batch, d.pixels, d.taps, d.channels));

    grun_value *shape =
        GRUN_JOIN(ir, GRUN_INTS(ir, 1), d.taps, grun_ir_some_dims(ir, c.filter, c.rank - 2, 2));
    grun_value *y = GRUN_EMIT_WITH(ir, conv, &(grun_conv_attrs){ .window = grun_window_unit(2) }, x,
                                   GRUN_EMIT(ir, reshape, c.filter, shape));
    shape = GRUN_JOIN(ir, d.batch, d.result_sides, grun_ir_some_dims(ir, c.filter, c.rank - 1, 1));
    y = grun_onnx_conv_result(op, &c, GRUN_EMIT(ir, reshape, y, shape),
                              op->in[3] ? grun_onnx_wide_input(op, 3) : NULL);
    return grun_ir_cast_like(ir, y, op->in[0]);
}

static grun_value *roi_align(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    bool shifts = op->opset >= 16 && !grun_onnx_choice(op, "coordinate_transformation_mode",
                                                       "half_pixel output_half_pixel");
    grun_pool_boxes_attrs attrs = {
        .height = grun_onnx_int(op, "output_height", 1),
        .width = grun_onnx_int(op, "output_width", 1),
        .samples = grun_onnx_int(op, "sampling_ratio", 0),
        .largest_term = grun_onnx_choice(op, "mode", "avg max"),
        .least_side = shifts ? -INFINITY : 1,
    };
    grun_value *boxes =
        grun_ir_scaled(ir, grun_onnx_wide_input(op, 1), grun_onnx_float(op, "spatial_scale", 1));
    boxes = shifts ? grun_ir_plus(ir, boxes, -0.5) : boxes;
    grun_value *x = grun_ir_channels_last(ir, grun_onnx_wide_input(op, 0), 4);
    grun_value *y = GRUN_EMIT_WITH(ir, pool_boxes, &attrs, x, boxes, op->in[2]);
    return grun_ir_channels_first(ir, grun_ir_cast_like(ir, y, op->in[0]), 4);
}

static grun_value *optional_number(grun_onnx_call *op, int input, grun_dtype dtype, double absent)
{
    return op->in[input] ? grun_ir_only(op->ir, op->in[input])
                         : grun_ir_scalar(op->ir, dtype, absent);
}

/* From the centres and the sizes of boxes to their corners. */
static grun_value *corners_of(grun_ir *ir, grun_value *boxes)
{
    grun_value *last = grun_ir_int(ir, -1), *halves[2];
    grun_ir_split(ir, boxes, last, NULL, 2, halves);
    grun_value *radii = grun_ir_scaled(ir, halves[1], 0.5);
    return GRUN_EMIT(ir, concat, last, GRUN_EMIT(ir, sub, halves[0], radii),
                     GRUN_EMIT(ir, add, halves[0], radii));
}

/* -> [chosen, 3]: the image, the class and the index of each box */
static grun_value *suppress(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *boxes = grun_ir_ranked(ir, op->in[0], "the boxes", 3);
    grun_value *scores = grun_ir_ranked(ir, op->in[1], "the scores", 3);
    if (grun_onnx_int(op, "center_point_box", 0))
        boxes = corners_of(ir, boxes);
    grun_value *zero = grun_ir_int(ir, 0), *out[2];
    grun_value *in[] = {
        GRUN_EMIT(ir, expand_dims, boxes, grun_ir_int(ir, 2)),
        grun_ir_channels_last(ir, scores, 3),
        GRUN_EMIT(ir, max, optional_number(op, 2, GRUN_I64, 0), zero),
        optional_number(op, 3, GRUN_F32, 0),
        optional_number(op, 4, GRUN_F32, -INFINITY),
        grun_ir_zero(ir, GRUN_F32),
    };
    grun_ir_add(ir, &(grun_ir_call){ &grun_op_suppress_boxes, .in = in, .inputs = GRUN_COUNT(in) },
                out);
    grun_value *chosen = GRUN_EMIT(ir, non_zero, GRUN_EMIT(ir, less_equal, zero, out[0]));
    grun_value *indices =
        GRUN_EMIT_WITH(ir, gather_nd, &(grun_gather_nd_attrs){ 0 }, out[0], chosen);
    grun_value *one = grun_ir_int(ir, 1);
    chosen = GRUN_EMIT(ir, slice, chosen, GRUN_INTS(ir, 0, 0), GRUN_INTS(ir, -1, 2));
    return GRUN_EMIT(ir, concat, one, chosen, GRUN_EMIT(ir, expand_dims, indices, one));
}

const grun_onnx_op grun_onnx_sample_ops[] = {
    { "GridSample", 2, 2, "align_corners mode padding_mode", grid_sample },
    { "AffineGrid", 2, 2, "align_corners", affine_grid },
    { "DeformConv", 3, 5, "dilations group kernel_shape offset_group pads strides", deform_conv },
    { "RoiAlign", 3, 3,
      "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale",
      roi_align },
    { "NonMaxSuppression", 2, 5, "center_point_box", suppress },
    { 0 },
};
