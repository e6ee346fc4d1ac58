/* Ops that change the extent of an image, or of any tensor: by margins, by resampling, by blocks,
 * or by decoding it. */
#include "kernels/image/image.h"
#include "kernels/math/elementwise.h"
#include "kernels/scatter/scatter.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/onnx/lower.h"

/* Turns all the amounts before and then all those after into a row for each axis of input 0. */
static grun_value *margins(grun_onnx_call *op, grun_value *pads, grun_value *axes)
{
    grun_ir *ir = op->ir;
    grun_value *rows = GRUN_EMIT(ir, reshape, pads, GRUN_INTS(ir, 2, -1));
    rows = GRUN_EMIT(ir, transpose, rows, GRUN_INTS(ir, 1, 0));
    if (!axes)
        return rows;
    grun_value *rank = grun_ir_dims(ir, grun_ir_dims(ir, op->in[0]));
    grun_value *table = GRUN_JOIN(ir, rank, GRUN_INTS(ir, 2));
    grun_value *none = grun_ir_zeros(ir, rows->fact.dtype, table);
    return GRUN_EMIT_WITH(ir, scatter, &(grun_scatter_attrs){ .from_end = true }, none, axes, rows);
}

static grun_value *pad(grun_onnx_call *op)
{
    static const grun_pad_mode modes[] = { GRUN_PAD_CONSTANT, GRUN_PAD_REFLECT, GRUN_PAD_EDGE,
                                           GRUN_PAD_WRAP };
    grun_ir *ir = op->ir;
    grun_value *x = op->in[0], *pads = grun_onnx_ints_or_input(op, "pads", 1);
    if (!pads)
        return grun_onnx_invalid(op, "the pads are missing");
    grun_value *amounts = margins(op, pads, op->in[3]);
    grun_pad_attrs attrs = { modes[grun_onnx_choice(op, "mode", "constant reflect edge wrap")],
                             .may_crop = true };
    if (attrs.mode != GRUN_PAD_CONSTANT)
        return GRUN_EMIT_WITH(ir, pad, &attrs, x, amounts);
    grun_value *value = op->in[2] ? grun_ir_only(ir, op->in[2])
                        : grun_onnx_has(op, "value")
                            ? grun_ir_scalar(ir, x->fact.dtype, grun_onnx_float(op, "value", 0))
                            : grun_ir_zero(ir, x->fact.dtype);
    return GRUN_EMIT_WITH(ir, pad, &attrs, x, amounts, value);
}

/* The attribute "axes", or else all the axes of input 0. */
static grun_value *listed_axes(grun_onnx_call *op)
{
    grun_value *axes = grun_onnx_ints_or_input(op, "axes", op->row->max_inputs);
    return axes ? axes : grun_ir_all_axes(op->ir, op->in[0]);
}

static grun_value *center_crop_pad(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = op->in[0], *axes = listed_axes(op);
    grun_value *sides = GRUN_EMIT(ir, ensure_shape, op->in[1], grun_ir_dims(ir, axes));
    grun_value *added = GRUN_EMIT(ir, sub, grun_ir_cast(ir, sides, GRUN_I64),
                                  grun_ir_pick(ir, grun_ir_dims(ir, x), axes, 0));
    grun_value *before = GRUN_EMIT(ir, div, added, grun_ir_int(ir, 2));
    grun_value *pads = GRUN_JOIN(ir, before, GRUN_EMIT(ir, sub, added, before));
    return GRUN_EMIT_WITH(ir, pad, &(grun_pad_attrs){ .may_crop = true }, x,
                          margins(op, pads, axes), grun_ir_zero(ir, x->fact.dtype));
}

/* Integers are interpolated as floats, and rounded. */
static grun_value *resample(grun_onnx_call *op, grun_resize_axes_attrs *attrs, grun_value *amounts,
                            grun_value *region)
{
    static const grun_resize_filter filters[] = { GRUN_FILTER_NEAREST, GRUN_FILTER_LINEAR,
                                                  GRUN_FILTER_CUBIC };
    grun_ir *ir = op->ir;
    attrs->resize.filter = filters[grun_onnx_choice(op, "mode", "nearest linear cubic")];
    grun_value *in[] = { op->in[0], listed_axes(op), amounts, region };
    grun_dtype dtype = in[0]->fact.dtype;
    bool rounds = attrs->resize.filter != GRUN_FILTER_NEAREST && grun_dtype_is_integer(dtype);
    if (rounds)
        in[0] =
            grun_ir_cast(ir, in[0], grun_dtype_bytes(dtype) < sizeof(float) ? GRUN_F32 : GRUN_F64);
    grun_value *y = grun_ir_add_one(
        ir, &(grun_ir_call){ &grun_op_resize_axes, attrs, sizeof *attrs, in, region ? 4 : 3 });
    return rounds ? grun_ir_cast(ir, GRUN_EMIT(ir, round, y), dtype) : y;
}

static grun_value *upsample(grun_onnx_call *op)
{
    grun_value *scales = op->in[1];
    if (!scales) {
        size_t count;
        const float *items = grun_onnx_floats(op, grun_onnx_required(op, "scales"), &count);
        scales = grun_ir_constant(
            op->ir, &(grun_tensor){ GRUN_F32, GRUN_SHAPE((int64_t)count), (void *)items });
    }
    grun_resize_axes_attrs attrs = { .resize = { .rounding = GRUN_ROUNDING_UP_IN_SHRINKING,
                                                 .cubic_coefficient = -0.75F } };
    return resample(op, &attrs, grun_ir_cast(op->ir, scales, GRUN_F32), NULL);
}

/* Before opset 13, an empty tensor stands for an input that is left out. */
static bool is_given(const grun_value *input)
{
    return input && grun_shape_count(&input->fact.shape) != 0;
}

static grun_value *resize(grun_onnx_call *op)
{
    static const grun_resize_coordinates coordinates[] = {
        GRUN_COORDINATES_HALF_PIXEL,
        GRUN_COORDINATES_HALF_PIXEL_SYMMETRIC,
        GRUN_COORDINATES_HALF_PIXEL_OR_FIRST,
        GRUN_COORDINATES_CORNERS,
        GRUN_COORDINATES_ASYMMETRIC,
        GRUN_COORDINATES_CENTRES,
        GRUN_COORDINATES_REGION,
    };
    static const grun_resize_rounding roundings[] = { GRUN_ROUNDING_HALF_DOWN,
                                                      GRUN_ROUNDING_HALF_UP, GRUN_ROUNDING_DOWN,
                                                      GRUN_ROUNDING_UP };
    if (op->opset < 11)
        return upsample(op);
    int mapping =
        grun_onnx_choice(op, "coordinate_transformation_mode",
                         "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners "
                         "asymmetric tf_half_pixel_for_nn tf_crop_and_resize");
    int rounding =
        grun_onnx_choice(op, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil");
    grun_resize_axes_attrs attrs = {
        .resize = { .coordinates = coordinates[mapping],
                    .rounding = roundings[rounding],
                    .cubic_coefficient = (float)grun_onnx_float(op, "cubic_coeff_a", -0.75),
                    .antialias = grun_onnx_int(op, "antialias", 0) != 0,
                    .exclude_outside = grun_onnx_int(op, "exclude_outside", 0) != 0 },
        .aspect = (grun_resize_aspect)grun_onnx_choice(op, "keep_aspect_ratio_policy",
                                                       "stretch not_larger not_smaller"),
        .fill = (float)grun_onnx_float(op, "extrapolation_value", 0),
    };
    grun_ir *ir = op->ir;
    grun_value *region = op->in[1], *scales = op->in[2], *sizes = op->in[3];
    if (is_given(sizes) ? scales && grun_shape_count(&scales->fact.shape) > 0 : !is_given(scales))
        return grun_onnx_invalid(op, "takes either scales or sizes");
    bool crops = attrs.resize.coordinates == GRUN_COORDINATES_REGION && is_given(region);
    grun_value *amounts =
        is_given(sizes) ? grun_ir_cast(ir, sizes, GRUN_I64) : grun_ir_cast(ir, scales, GRUN_F32);
    return resample(op, &attrs, amounts, crops ? grun_ir_cast(ir, region, GRUN_F32) : NULL);
}

static grun_value *between_space_and_depth(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    const grun_op *core = op->row->core;
    if (grun_onnx_choice(op, "mode", "DCR CRD"))
        core = core == &grun_op_depth_to_space ? &grun_op_pixel_shuffle : &grun_op_pixel_unshuffle;
    int64_t side = grun_onnx_int(op, grun_onnx_required(op, "blocksize"), 1);
    if (!GRUN_IR_TRY(ir, grun_fact_expect_rank(&op->in[0]->fact, "the input", 4, &ir->error)))
        return &ir->dummy;
    grun_depth_attrs attrs = { .channels_first = true };
    return GRUN_EMIT_OP(ir, core, &attrs, sizeof attrs, op->in[0], GRUN_INTS(ir, side, side));
}

/* Item `i` of a list of `count`, each at least `least`, which is also what an absent list holds. */
static int64_t item_of(grun_onnx_call *op, const char *name, int i, int count, int64_t least)
{
    size_t given;
    const int64_t *items = grun_onnx_ints(op, name, &given);
    if (given == (size_t)count && items[i] >= least && items[i] <= INT32_MAX)
        return items[i];
    if (given)
        grun_onnx_invalid(op, "attribute \"%s\" must be %d numbers from %d to 2^31", name, count,
                          (int)least);
    return least;
}

/* Takes row-major places in an image into one more dimension: `count` positions, `step` apart. */
static grun_value *extend_places(grun_ir *ir, grun_value *places, grun_value *side,
                                 grun_value *count, grun_value *step)
{
    grun_value *rows =
        GRUN_EMIT(ir, expand_dims, GRUN_EMIT(ir, mul, places, side), GRUN_INTS(ir, 1));
    grun_value *columns = GRUN_EMIT(ir, mul, grun_ir_count_to(ir, count), step);
    return grun_ir_flat(ir, GRUN_EMIT(ir, add, rows, columns));
}

/* Sums the columns into a padded image, [space..., batch, channels], and crops that. */
static grun_value *col2im(grun_onnx_call *op)
{
    grun_ir *ir = op->ir;
    int64_t length = grun_shape_count(&op->in[1]->fact.shape);
    if (length < 1 || length > GRUN_MAX_RANK - 2)
        return grun_onnx_unsupported(op, "the image must be known to have from 1 to %d dimensions",
                                     GRUN_MAX_RANK - 2);
    int rank = (int)length;
    grun_value *zero = grun_ir_int(ir, 0), *one = grun_ir_int(ir, 1);
    grun_value *block = GRUN_EMIT(ir, ensure_shape, op->in[2], GRUN_INTS(ir, rank));
    grun_value *within = GRUN_INTS(ir, 0), *corners = within, *sides = grun_ir_ints(ir, NULL, 0);
    grun_value *pixels = GRUN_INTS(ir, 1);
    int64_t pads[GRUN_MAX_RANK][2] = { 0 }, order[GRUN_MAX_RANK] = { rank, rank + 1 };
    for (int i = 0; i < rank; i++) {
        pads[i][0] = item_of(op, "pads", i, 2 * rank, 0);
        pads[i][1] = item_of(op, "pads", rank + i, 2 * rank, 0);
        order[i + 2] = i;
        grun_value *stride = grun_ir_int(ir, item_of(op, "strides", i, rank, 1));
        grun_value *dilation = grun_ir_int(ir, item_of(op, "dilations", i, rank, 1));
        grun_value *side = grun_ir_pick(ir, op->in[1], grun_ir_int(ir, i), 0);
        side = GRUN_EMIT(ir, add, side, grun_ir_int(ir, pads[i][0] + pads[i][1]));
        grun_value *size = grun_ir_pick(ir, block, grun_ir_int(ir, i), 0);
        grun_value *reach = GRUN_EMIT(ir, mul, GRUN_EMIT(ir, sub, size, one), dilation);
        grun_value *room = GRUN_EMIT(ir, sub, GRUN_EMIT(ir, sub, side, one), reach);
        grun_value *count = GRUN_EMIT(ir, add, GRUN_EMIT(ir, floor_div, room, stride), one);
        within = extend_places(ir, within, side, size, dilation);
        corners = extend_places(ir, corners, side, count, stride);
        sides = GRUN_EMIT(ir, concat, zero, sides, grun_ir_flat(ir, side));
        pixels = GRUN_EMIT(ir, mul, pixels, side);
    }
    grun_value *places = GRUN_EMIT(ir, add, GRUN_EMIT(ir, expand_dims, within, one), corners);

    grun_value *wanted =
        GRUN_EMIT(ir, concat, zero, GRUN_INTS(ir, -1, -1), grun_ir_dims(ir, corners));
    grun_value *x = GRUN_EMIT(ir, ensure_shape, op->in[0], wanted);
    x = GRUN_EMIT(ir, reshape_keeping, x,
                  GRUN_EMIT(ir, concat, zero, GRUN_INTS(ir, 0, -1), grun_ir_dims(ir, places)));
    grun_value *planes = grun_ir_dims_between(ir, x, 0, 2);
    grun_value *image =
        grun_ir_zeros(ir, x->fact.dtype, GRUN_EMIT(ir, concat, zero, pixels, planes));
    image = GRUN_EMIT_WITH(ir, scatter_combine, &(grun_scatter_attrs){ GRUN_COMBINE_ADD }, image,
                           places, GRUN_EMIT(ir, transpose, x, GRUN_INTS(ir, 2, 3, 0, 1)));
    image = GRUN_EMIT(ir, reshape, image, GRUN_EMIT(ir, concat, zero, sides, planes));
    image =
        GRUN_EMIT(ir, crop, image,
                  grun_ir_constant(ir, &(grun_tensor){ GRUN_I64, GRUN_SHAPE(rank + 2, 2), pads }));
    return GRUN_EMIT(ir, transpose, image, grun_ir_ints(ir, order, rank + 2));
}

/* By the weights of ITU-R BT.601, in 16 bits. A JPEG's own luma differs where colours are clipped.
 */
static grun_value *luma(grun_ir *ir, grun_value *rgb)
{
    grun_value *weights = grun_ir_cast(ir, GRUN_INTS(ir, 19595, 38470, 7471), GRUN_I32);
    grun_value *sum = grun_ir_matmul(ir, grun_ir_cast(ir, rgb, GRUN_I32),
                                     GRUN_EMIT(ir, expand_dims, weights, GRUN_INTS(ir, 1)));
    sum = GRUN_EMIT(ir, add, sum, grun_ir_scalar(ir, GRUN_I32, 1 << 15));
    return grun_ir_cast(ir, GRUN_EMIT(ir, shift_right, sum, grun_ir_scalar(ir, GRUN_I32, 16)),
                        GRUN_U8);
}

static grun_value *image_decoder(grun_onnx_call *op)
{
    enum {
        RGB,
        BGR,
        GREY
    };
    int format = grun_onnx_choice(op, "pixel_format", "RGB BGR Grayscale");
    grun_decode_image_attrs attrs = { GRUN_U8, .channels = 3, .shrink = 1, .exact_dct = true };
    grun_value *image = GRUN_EMIT_WITH(op->ir, decode_image, &attrs, op->in[0]);
    if (format == GREY)
        return luma(op->ir, image);
    return format == BGR ? GRUN_EMIT(op->ir, reverse, image, GRUN_INTS(op->ir, 2)) : image;
}

const grun_onnx_op grun_onnx_resize_ops[] = {
    { "Pad", 1, 4, "mode pads value", pad },
    { "CenterCropPad", 2, 2, "axes", center_crop_pad },

    { "Upsample", 1, 2, "mode scales", upsample },
    { "Resize", 1, 4,
      "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
      "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
      resize },

    { "DepthToSpace", 1, 1, "blocksize mode", between_space_and_depth, &grun_op_depth_to_space },
    { "SpaceToDepth", 1, 1, "blocksize mode", between_space_and_depth, &grun_op_space_to_depth },
    { "Col2Im", 3, 3, "dilations pads strides", col2im },

    { "ImageDecoder", 1, 1, "pixel_format", image_decoder },
    { 0 },
};
