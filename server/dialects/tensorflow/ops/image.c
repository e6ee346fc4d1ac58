/* Decoding, resampling and recolouring images. */
#include "kernels/image/image.h"
#include "kernels/math/elementwise.h"
#include "kernels/math/reduce.h"
#include "server/compile/compose/activations.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/guards.h"

/* TensorFlow reads the weights of its bicubic filter from a table of this many. */
#define BICUBIC_PHASES 1024

/* An attribute whose valid values are small, without letting a large one wrap into them. */
static int32_t small_int(grun_tf_call *op, const char *name, int absent)
{
    int64_t number = grun_tf_int(op, name, absent);
    return number == (int32_t)number ? (int32_t)number : -1;
}

/* Each of these ops takes every format. */
static grun_value *decode(grun_tf_call *op)
{
    grun_string method = grun_tf_string(op, "dct_method");
    grun_decode_image_attrs attrs = {
        .dtype = grun_tf_dtype(op, "dtype", GRUN_U8),
        .channels = small_int(op, "channels", 0),
        .shrink = small_int(op, "ratio", 1),
        .exact_dct =
            method.size && grun_tf_choice(op, "dct_method", "INTEGER_FAST INTEGER_ACCURATE"),
        .rough_color = !grun_tf_bool(op, "fancy_upscaling", true),
    };
    if (grun_tf_bool(op, "try_recover_truncated", false))
        return grun_ir_fail(op->ir, GRUN_UNIMPLEMENTED,
                            "\"try_recover_truncated\" is not supported");
    return grun_ir_add_one(
        op->ir, &(grun_ir_call){ &grun_op_decode_image, &attrs, sizeof attrs, op->in, op->inputs });
}

static grun_value *jpeg_shape(grun_tf_call *op)
{
    return grun_ir_cast(op->ir, GRUN_EMIT(op->ir, jpeg_shape, op->in[0]),
                        grun_tf_dtype(op, "output_type", GRUN_I32));
}

/* The row's variant is the filter. */
static grun_resize_attrs read_resize(grun_tf_call *op)
{
    bool corners = grun_tf_bool(op, "align_corners", false);
    bool centres = grun_tf_bool(op, "half_pixel_centers", false);
    grun_resize_attrs attrs = { .filter = (grun_resize_filter)op->row->variant };
    if (corners && centres)
        grun_tf_invalid(op, "\"align_corners\" and \"half_pixel_centers\" cannot both be set");
    if (corners) {
        attrs.coordinates = GRUN_COORDINATES_CORNERS;
        attrs.rounding = GRUN_ROUNDING_HALF_UP;
    } else if (centres) {
        attrs.coordinates = attrs.filter == GRUN_FILTER_NEAREST ? GRUN_COORDINATES_CENTRES
                                                                : GRUN_COORDINATES_HALF_PIXEL;
    }
    if (attrs.filter == GRUN_FILTER_CUBIC) {
        attrs.cubic_coefficient = centres ? -0.5F : -0.75F;
        attrs.exclude_outside = centres;
        attrs.phases = BICUBIC_PHASES;
    }
    return attrs;
}

/* Every type is interpolated in float32. Bytes become that as they are read. */
static grun_value *interpolable(grun_tf_call *op)
{
    grun_value *x = op->in[0];
    return x->fact.dtype == GRUN_U8 ? x : grun_ir_cast(op->ir, x, GRUN_F32);
}

static grun_value *resize(grun_tf_call *op)
{
    grun_resize_attrs attrs = read_resize(op);
    grun_value *x = attrs.filter == GRUN_FILTER_NEAREST ? op->in[0] : interpolable(op);
    return GRUN_EMIT_WITH(op->ir, resize, &attrs, x, op->in[1]);
}

static grun_value *size_of(grun_tf_call *op, grun_value *images)
{
    grun_value *dims = grun_ir_dims(op->ir, grun_ir_ranked(op->ir, images, "the images", 4));
    return GRUN_EMIT(op->ir, slice, dims, GRUN_INTS(op->ir, 1), GRUN_INTS(op->ir, 2));
}

/* (gradient, the images that were resized) */
static grun_value *interpolation_gradient(grun_tf_call *op)
{
    grun_resize_attrs attrs = read_resize(op);
    grun_value *gradient =
        GRUN_EMIT_WITH(op->ir, resize_transpose, &attrs, op->in[0], size_of(op, op->in[1]));
    return grun_ir_cast(op->ir, gradient, op->in[1]->fact.dtype);
}

static grun_value *nearest_gradient(grun_tf_call *op)
{
    grun_resize_attrs attrs = read_resize(op);
    grun_value *x = op->in[0];
    if (grun_dtype_is_integer(x->fact.dtype))
        x = grun_ir_cast(op->ir, x, GRUN_F64);
    return grun_tf_narrow(op, GRUN_EMIT_WITH(op->ir, resize_transpose, &attrs, x, op->in[1]));
}

static grun_resize_attrs read_scaling(grun_tf_call *op)
{
    static const grun_resize_filter filters[] = {
        GRUN_FILTER_LANCZOS3, GRUN_FILTER_LANCZOS1, GRUN_FILTER_LANCZOS5, GRUN_FILTER_GAUSSIAN,
        GRUN_FILTER_BOX,      GRUN_FILTER_LINEAR,   GRUN_FILTER_CUBIC,    GRUN_FILTER_MITCHELL,
    };
    int kernel =
        grun_tf_choice(op, "kernel_type",
                       "lanczos3 lanczos1 lanczos5 gaussian box triangle keyscubic mitchellcubic");
    return (grun_resize_attrs){
        .filter = filters[kernel],
        .coordinates = GRUN_COORDINATES_HALF_PIXEL,
        .cubic_coefficient = -0.5F,
        .antialias = grun_tf_bool(op, "antialias", true),
        .exclude_outside = true,
        .zero_outside = true,
    };
}

static grun_value *scale_and_translate(grun_tf_call *op)
{
    grun_resize_attrs attrs = read_scaling(op);
    return GRUN_EMIT_WITH(op->ir, resize, &attrs, interpolable(op), op->in[1], op->in[2],
                          op->in[3]);
}

static grun_value *scale_and_translate_gradient(grun_tf_call *op)
{
    grun_resize_attrs attrs = read_scaling(op);
    return GRUN_EMIT_WITH(op->ir, resize_transpose, &attrs, op->in[0], size_of(op, op->in[1]),
                          op->in[2], op->in[3]);
}

static grun_value *crop_and_resize(grun_tf_call *op)
{
    grun_crop_and_resize_attrs attrs = { grun_tf_choice(op, "method", "bilinear nearest"),
                                         (float)grun_tf_float(op, "extrapolation_value", 0) };
    return GRUN_EMIT_WITH(op->ir, crop_and_resize, &attrs,
                          grun_ir_cast(op->ir, op->in[0], GRUN_F32), op->in[1], op->in[2],
                          op->in[3]);
}

static grun_value *project(grun_tf_call *op)
{
    grun_project_attrs attrs = {
        grun_tf_choice(op, grun_tf_required(op, "interpolation"), "BILINEAR NEAREST"),
        (grun_border)grun_tf_choice(op, "fill_mode", "CONSTANT REFLECT WRAP NEAREST"),
    };
    grun_value *x = grun_ir_cast(op->ir, op->in[0], GRUN_F32);
    grun_value *fill = op->inputs == 4 ? op->in[3] : grun_ir_like(op->ir, x, 0);
    return grun_tf_narrow(op,
                          GRUN_EMIT_WITH(op->ir, project, &attrs, x, op->in[1], op->in[2], fill));
}

static void read_sides(grun_tf_call *op, const char *name, int64_t *out)
{
    grun_tf_list list = grun_tf_ints(op, name);
    if (list.count != 4 || list.items[0] != 1 || list.items[3] != 1) {
        grun_tf_invalid(op, "\"%s\" must have the form [1, rows, columns, 1]", name);
        return;
    }
    out[0] = list.items[1];
    out[1] = list.items[2];
}

static grun_value *extract_patches(grun_tf_call *op)
{
    bool same = grun_tf_choice(op, grun_tf_required(op, "padding"), "VALID SAME");
    grun_pool_attrs attrs = { .window = { 2, same ? GRUN_PADDING_SAME : GRUN_PADDING_EXPLICIT } };
    read_sides(op, "ksizes", attrs.size);
    read_sides(op, "strides", attrs.window.strides);
    read_sides(op, "rates", attrs.window.dilations);
    return GRUN_EMIT_WITH(op->ir, extract_patches, &attrs, op->in[0]);
}

static grun_value *adjust_contrast(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_value *x = grun_ir_widen(ir, op->in[0]);
    grun_value *factor = grun_ir_ranked(ir, op->in[1], "the factor", 0);
    grun_value *mean = GRUN_EMIT_WITH(ir, reduce_mean, &(grun_reduce_attrs){ .keep_dims = true }, x,
                                      GRUN_INTS(ir, -3, -2));
    grun_value *offset = GRUN_EMIT(ir, mul, GRUN_EMIT(ir, sub, x, mean), factor);
    return grun_tf_narrow(op, GRUN_EMIT(ir, add, offset, mean));
}

/* The three channels of some pixels, each with a last dimension of 1. */
typedef struct colour {
    grun_value *of[3];
} colour;

enum {
    HUE,
    SATURATION,
    VALUE
};

static colour channels_of(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    colour c;
    grun_ir_split(ir, grun_ir_widen(ir, op->in[0]), grun_ir_int(ir, -1), GRUN_INTS(ir, 1, 1, 1), 3,
                  c.of);
    return c;
}

static grun_value *pixels_of(grun_tf_call *op, colour c)
{
    return grun_tf_narrow(
        op, GRUN_EMIT(op->ir, concat, grun_ir_int(op->ir, -1), c.of[0], c.of[1], c.of[2]));
}

static grun_value *with(grun_tf_call *op, const grun_op *core, grun_value *x, double number)
{
    return GRUN_EMIT_OP(op->ir, core, NULL, 0, x, grun_ir_like(op->ir, x, number));
}

/* `x / divisor`, or 0 unless that is positive. */
static grun_value *share(grun_tf_call *op, grun_value *x, grun_value *divisor)
{
    grun_value *zero = grun_ir_like(op->ir, x, 0);
    return GRUN_EMIT(op->ir, select, GRUN_EMIT(op->ir, less, zero, divisor),
                     GRUN_EMIT(op->ir, div, x, divisor), zero);
}

static colour to_hsv(grun_tf_call *op, colour rgb)
{
    grun_ir *ir = op->ir;
    grun_value *most = GRUN_EMIT(ir, max, GRUN_EMIT(ir, max, rgb.of[0], rgb.of[1]), rgb.of[2]);
    grun_value *least = GRUN_EMIT(ir, min, GRUN_EMIT(ir, min, rgb.of[0], rgb.of[1]), rgb.of[2]);
    grun_value *range = GRUN_EMIT(ir, sub, most, least), *sixths = NULL;
    for (int i = 2; i >= 0; i--) {
        grun_value *lead = GRUN_EMIT(ir, sub, rgb.of[(i + 1) % 3], rgb.of[(i + 2) % 3]);
        grun_value *turn = with(op, &grun_op_add, share(op, lead, range), 2 * i);
        sixths = !sixths
                     ? turn
                     : GRUN_EMIT(ir, select, GRUN_EMIT(ir, equal, rgb.of[i], most), turn, sixths);
    }
    grun_value *hue = with(op, &grun_op_div, sixths, 6);
    hue = GRUN_EMIT(ir, sub, hue, GRUN_EMIT(ir, floor, hue));
    return (colour){ { hue, share(op, range, most), most } };
}

/* A channel fades as the hue moves from one sixth of a turn away from its own to two sixths. */
static colour to_rgb(grun_tf_call *op, colour hsv)
{
    grun_ir *ir = op->ir;
    grun_value *sixths = with(op, &grun_op_mul, hsv.of[HUE], 6);
    colour rgb;
    for (int i = 0; i < 3; i++) {
        grun_value *away = GRUN_EMIT(ir, abs, with(op, &grun_op_sub, sixths, i ? 2 * i : 3));
        if (i == 0) /* red lies at both ends, opposite the middle */
            away = GRUN_EMIT(ir, sub, grun_ir_like(ir, away, 3), away);
        grun_value *fade = with(op, &grun_op_sub, away, 1);
        fade = grun_ir_clamp(ir, fade, 0, 1);
        grun_value *lost = GRUN_EMIT(ir, mul, fade, hsv.of[SATURATION]);
        rgb.of[i] =
            GRUN_EMIT(ir, mul, hsv.of[VALUE], GRUN_EMIT(ir, sub, grun_ir_like(ir, lost, 1), lost));
    }
    return rgb;
}

static grun_value *rgb_to_hsv(grun_tf_call *op)
{
    return pixels_of(op, to_hsv(op, channels_of(op)));
}

static grun_value *hsv_to_rgb(grun_tf_call *op)
{
    return pixels_of(op, to_rgb(op, channels_of(op)));
}

static grun_value *adjust_saturation(grun_tf_call *op)
{
    colour hsv = to_hsv(op, channels_of(op));
    grun_value *scaled = GRUN_EMIT(op->ir, mul, hsv.of[SATURATION],
                                   grun_ir_ranked(op->ir, op->in[1], "the scale", 0));
    hsv.of[SATURATION] = grun_ir_clamp(op->ir, scaled, 0, 1);
    return pixels_of(op, to_rgb(op, hsv));
}

const grun_tf_op grun_tf_image_ops[] = {
    { "DecodeJpeg", "string -> uint8", decode },
    { "DecodeAndCropJpeg", "string int32 -> uint8", decode },
    { "DecodePng", "string -> dtype=uint8", decode },
    { "DecodeImage", "string -> dtype=uint8", decode },
    { "ExtractJpegShape", "string -> output_type=int32", jpeg_shape },

    { "ResizeNearestNeighbor", "T int32 -> T", resize, .variant = GRUN_FILTER_NEAREST },
    { "ResizeBilinear", "T int32 -> float32", resize, .variant = GRUN_FILTER_LINEAR },
    { "ResizeBicubic", "T int32 -> float32", resize, .variant = GRUN_FILTER_CUBIC },
    { "ResizeArea", "T int32 -> float32", resize, .variant = GRUN_FILTER_AREA },
    { "ScaleAndTranslate", "T int32 float32 float32 -> float32", scale_and_translate },
    { "ResizeNearestNeighborGrad", "T int32 -> T", nearest_gradient,
      .variant = GRUN_FILTER_NEAREST },
    { "ResizeBilinearGrad", "float32 T -> T", interpolation_gradient,
      .variant = GRUN_FILTER_LINEAR },
    { "ResizeBicubicGrad", "float32 T -> T", interpolation_gradient, .variant = GRUN_FILTER_CUBIC },
    { "ScaleAndTranslateGrad", "T T float32 float32 -> T", scale_and_translate_gradient },

    { "CropAndResize", "T float32 int32 int32 -> float32", crop_and_resize },
    { "ImageProjectiveTransformV2", "dtype float32 int32 -> dtype", project },
    { "ImageProjectiveTransformV3", "dtype float32 int32 float32 -> dtype", project },
    { "ExtractImagePatches", "T -> T", extract_patches },

    { "AdjustContrastv2", "T float32 -> T", adjust_contrast },
    { "AdjustSaturation", "T float32 -> T", adjust_saturation },
    { "RGBToHSV", "T -> T", rgb_to_hsv },
    { "HSVToRGB", "T -> T", hsv_to_rgb },
    { 0 },
};
