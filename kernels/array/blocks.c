/* Ops that move blocks of an image's pixels into its batch or its channels, and back. */
#include "kernels/array/copy.h"
#include "kernels/array/operands.h"

static bool uses_batch(const grun_op *op)
{
    return op == &grun_op_space_to_batch || op == &grun_op_batch_to_space;
}

static bool shrinks_space(const grun_op *op)
{
    return op == &grun_op_space_to_batch || op == &grun_op_space_to_depth ||
           op == &grun_op_pixel_unshuffle;
}

/* 1 if the channels come before space, and otherwise 0. */
static int leading_channels(const grun_op *op, const grun_depth_attrs *attrs)
{
    return !uses_batch(op) && attrs->channels_first;
}

/* The axis that takes the place within a block. */
static int home_axis(const grun_op *op, const grun_depth_attrs *attrs, int rank)
{
    return uses_batch(op) ? 0 : attrs->channels_first ? 1 : rank - 1;
}

static grun_status rescale(grun_shape *shape, int axis, int64_t factor, bool divide,
                           grun_error *err)
{
    int64_t *dim = &shape->dims[axis];
    if (!divide || *dim < 0 || factor < 0)
        return grun_dim_scale(dim, factor, err);
    if (*dim % factor != 0)
        return grun_invalid(err, "dimension %d (%" PRId64 ") is not divisible by %" PRId64, axis,
                            *dim, factor);
    *dim /= factor;
    return GRUN_OK;
}

static grun_status infer_blocks(grun_infer *op, grun_error *err)
{
    grun_shape shape = op->in[0].shape;
    grun_ints block;
    GRUN_TRY(grun_read_list(&op->in[1], "the block sizes", &block, err));
    op->out[0] = grun_fact_of(op->in[0].dtype, grun_shape_unknown(shape.rank));
    if (shape.rank < 0 || block.count < 0)
        return GRUN_OK;
    GRUN_TRY(uses_batch(op->op)
                 ? grun_expect_least_rank(&op->in[0], "the input", block.count + 1, err)
                 : grun_fact_expect_rank(&op->in[0], "the input", block.count + 2, err));

    int64_t volume = 1;
    int space = 1 + leading_channels(op->op, op->attrs);
    for (int i = 0; i < block.count; i++) {
        int64_t size = grun_ints_has(&block, i) ? block.items[i] : GRUN_UNKNOWN_DIM;
        if (grun_ints_has(&block, i) && size < 1)
            return grun_invalid(err, "block size %" PRId64 " is not positive", size);
        GRUN_TRY(grun_dim_scale(&volume, size, err));
        GRUN_TRY(rescale(&shape, space + i, size, shrinks_space(op->op), err));
    }
    int home = home_axis(op->op, op->attrs, shape.rank);
    GRUN_TRY(rescale(&shape, home, volume, !shrinks_space(op->op), err));
    op->out[0].shape = shape;
    return GRUN_OK;
}

static grun_status prepare_blocks(grun_prepare *op, grun_error *err)
{
    bool shrinks = shrinks_space(op->op);
    grun_ints block;
    GRUN_TRY(grun_read_list(&op->in[1], "the block sizes", &block, err));
    grun_region image =
        shrinks ? grun_region_in(0, &op->in[0].shape) : grun_region_out(0, &op->out[0].shape);

    /* The image's pixels, in the order in which the other tensor holds them. */
    grun_region blocked = { .in_output = image.in_output };
    int space = 1 + leading_channels(op->op, op->attrs);
    int home = home_axis(op->op, op->attrs, image.rank);
    home += op->op == &grun_op_pixel_shuffle || op->op == &grun_op_pixel_unshuffle;
    for (int i = 0; i <= image.rank; i++) {
        for (int j = 0; i == home && j < block.count; j++)
            grun_region_add_axis(&blocked, block.items[j], image.strides[space + j]);
        int64_t size = i >= space && i < space + block.count ? block.items[i - space] : 1;
        if (i < image.rank)
            grun_region_add_axis(&blocked, image.dims[i] / size, image.strides[i] * size);
    }
    return shrinks ? grun_prepare_collect(op, 0, &blocked, err)
                   : grun_prepare_spread(op, &blocked, err);
}

const grun_op grun_op_space_to_batch = GRUN_MOVING_OP("SpaceToBatch", 2, blocks);
const grun_op grun_op_batch_to_space = GRUN_MOVING_OP("BatchToSpace", 2, blocks);
const grun_op grun_op_space_to_depth = GRUN_MOVING_OP("SpaceToDepth", 2, blocks);
const grun_op grun_op_depth_to_space = GRUN_MOVING_OP("DepthToSpace", 2, blocks);
const grun_op grun_op_pixel_unshuffle = GRUN_MOVING_OP("PixelUnshuffle", 2, blocks);
const grun_op grun_op_pixel_shuffle = GRUN_MOVING_OP("PixelShuffle", 2, blocks);
