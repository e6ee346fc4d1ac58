/* Layers that pad, crop or resize images. */
#include "kernels/image/image.h"
#include "server/compile/compose/arithmetic.h"
#include "server/compile/compose/compose.h"
#include "server/compile/match.h"
#include "server/dialects/layers/layer.h"

/* The amounts [4, 2] from one number, one for each axis, or a pair for each. */
static grun_value *read_margins(grun_layer_call *layer, const char *key, int64_t absent)
{
    const json_t *all = grun_layers_member(layer->config, key);
    int64_t amounts[4][2] = { 0 };
    int first = grun_layer_channels_first(layer) ? 2 : 1;
    for (size_t axis = 0; axis < 2; axis++) {
        const json_t *both = json_array_size(all) == 2 ? json_array_get(all, axis) : all;
        for (size_t side = 0; side < 2; side++) {
            const json_t *one = json_array_size(both) == 2 ? json_array_get(both, side) : both;
            int64_t *amount = &amounts[first + axis][side];
            *amount = absent;
            if (all && (!grun_layers_integer(one, amount) || *amount < 0))
                return grun_layer_invalid(layer, "\"%s\" must be a size, two, or two pairs", key);
        }
    }
    return grun_ir_constant(layer->ir, &(grun_tensor){ GRUN_I64, GRUN_SHAPE(4, 2), amounts });
}

static grun_value *pad(grun_layer_call *layer)
{
    grun_value *x = layer->in[0];
    return GRUN_EMIT_WITH(layer->ir, pad, &(grun_pad_attrs){ GRUN_PAD_CONSTANT }, x,
                          read_margins(layer, "padding", 1), grun_ir_like(layer->ir, x, 0));
}

static grun_value *crop(grun_layer_call *layer)
{
    return GRUN_EMIT(layer->ir, crop, layer->in[0], read_margins(layer, "cropping", 0));
}

static grun_value *upsample(grun_layer_call *layer)
{
    grun_ir *ir = layer->ir;
    bool channels_first = grun_layer_channels_first(layer);
    bool bilinear = grun_layer_choice(layer, "interpolation", "nearest bilinear");
    int64_t factors[] = { 2, 2 };
    grun_layer_sizes(layer, "size", 2, factors);
    grun_value *x = grun_layer_move_axis(ir, layer->in[0], channels_first ? 1 : 3, 3);
    grun_value *size =
        GRUN_EMIT(ir, mul, grun_ir_dims_between(ir, x, 1, 3), grun_ir_ints(ir, factors, 2));
    /* From the pixels' centres, no rounding error can pick a neighbour. */
    grun_resize_attrs attrs = { GRUN_FILTER_NEAREST, GRUN_COORDINATES_CENTRES };
    if (bilinear)
        attrs = (grun_resize_attrs){ GRUN_FILTER_LINEAR, GRUN_COORDINATES_ASYMMETRIC };
    return grun_layer_move_axis(ir, GRUN_EMIT_WITH(ir, resize, &attrs, x, size), 3,
                                channels_first ? 1 : 3);
}

/* The preprocessing layers take a lone image too. */
static grun_value *as_batch(grun_layer_call *layer)
{
    grun_value *x = layer->in[0];
    if (grun_rank_of(x) == 3)
        return GRUN_EMIT(layer->ir, expand_dims, x, grun_ir_int(layer->ir, 0));
    return grun_rank_of(x) == 4 ? x : grun_layer_invalid(layer, "the input must have rank 3 or 4");
}

static grun_value *as_given(grun_layer_call *layer, grun_value *y)
{
    return grun_rank_of(layer->in[0]) == 3
               ? GRUN_EMIT(layer->ir, squeeze, y, GRUN_INTS(layer->ir, 0))
               : y;
}

static grun_value *target_size(grun_layer_call *layer)
{
    return GRUN_INTS(layer->ir, grun_layer_size(layer, "height"), grun_layer_size(layer, "width"));
}

/* TF.js crops nothing for "crop_to_aspect_ratio", but aligns the corners without it. */
static grun_value *resize(grun_layer_call *layer)
{
    bool nearest = grun_layer_choice(layer, "interpolation", "bilinear nearest");
    bool corners = !grun_layer_bool(layer, "crop_to_aspect_ratio", false);
    grun_resize_attrs attrs = { nearest ? GRUN_FILTER_NEAREST : GRUN_FILTER_LINEAR,
                                corners ? GRUN_COORDINATES_CORNERS : GRUN_COORDINATES_ASYMMETRIC,
                                corners ? GRUN_ROUNDING_HALF_UP : GRUN_ROUNDING_DOWN };
    return as_given(layer,
                    GRUN_EMIT_WITH(layer->ir, resize, &attrs, as_batch(layer), target_size(layer)));
}

/* `edge / size` as a box holds it, in float32. */
static grun_value *box_edge(grun_ir *ir, grun_value *edge, grun_value *size)
{
    return grun_ir_cast(ir, grun_ir_cast(ir, GRUN_EMIT(ir, div, edge, size), GRUN_F32), GRUN_F64);
}

/* TF.js samples the nearest pixels to a grid over the middle of the image, in float64, and that
 * may skip one. Stores whether the image is too small along this axis. */
static grun_value *crop_axis(grun_ir *ir, grun_value *x, int axis, int64_t count,
                             grun_value **small)
{
    grun_value *size = grun_ir_only(ir, grun_ir_dims_between(ir, x, axis, axis + 1));
    size = grun_ir_cast(ir, size, GRUN_F64);
    grun_value *zero = grun_ir_like(ir, size, 0), *one = grun_ir_like(ir, size, 1);
    grun_value *excess = grun_ir_plus(ir, size, (double)-count), *last = grun_ir_plus(ir, size, -1);
    grun_value *margin = GRUN_EMIT(ir, floor, grun_ir_scaled(ir, excess, 0.5));
    if (axis == 2) /* a lone column is taken from the left */
        margin = GRUN_EMIT(ir, max, margin, GRUN_EMIT(ir, min, excess, one));
    *small = grun_ir_is_negative(ir, excess);

    grun_value *begin = box_edge(ir, margin, size);
    grun_value *end = box_edge(ir, grun_ir_plus(ir, margin, (double)count), size);
    grun_value *step = GRUN_EMIT(ir, mul, GRUN_EMIT(ir, sub, end, begin), last);
    step = GRUN_EMIT(ir, div, step, grun_ir_like(ir, size, count > 1 ? (double)count - 1 : 2));
    grun_value *places = GRUN_EMIT(ir, range, zero, grun_ir_like(ir, size, (double)count), one);
    places = GRUN_EMIT(ir, mul, count > 1 ? places : grun_ir_plus(ir, places, 1), step);
    places = GRUN_EMIT(ir, add, GRUN_EMIT(ir, mul, begin, last), places);
    places = GRUN_EMIT(ir, min, GRUN_EMIT(ir, max, grun_ir_plus(ir, places, 0.5), zero), last);
    return grun_ir_gather(ir, x, grun_ir_cast(ir, places, GRUN_I64), axis);
}

/* An image that is too small is resized instead. */
static grun_value *crop_centre(grun_layer_call *layer)
{
    grun_ir *ir = layer->ir;
    grun_value *x = as_batch(layer), *low, *narrow;
    grun_value *y = crop_axis(ir, x, 1, grun_layer_size(layer, "height"), &low);
    y = crop_axis(ir, y, 2, grun_layer_size(layer, "width"), &narrow);
    grun_value *small = GRUN_EMIT(ir, bit_or, low, narrow);
    if (grun_fact_known(&small->fact) && !*(const bool *)small->fact.data)
        return as_given(layer, y);
    grun_value *resized = GRUN_EMIT_WITH(ir, resize, &(grun_resize_attrs){ GRUN_FILTER_LINEAR },
                                         grun_ir_cast(ir, x, GRUN_F32), target_size(layer));
    return as_given(layer, GRUN_EMIT(ir, select, small, grun_ir_cast_like(ir, resized, x), y));
}

const grun_layer_class grun_layer_image_classes[] = {
    { "CenterCrop", crop_centre, GRUN_LAYER_KEEPS_TYPE },
    { "Cropping2D", crop, GRUN_LAYER_KEEPS_TYPE, 4 },
    { "Resizing", resize },
    { "UpSampling2D", upsample, .rank = 4 },
    { "ZeroPadding2D", pad, GRUN_LAYER_KEEPS_TYPE, 4 },
    { 0 },
};
