/* Ops that read shapes or rearrange elements, of any type. Axes, shapes and bounds are inputs of
 * any integer type, and a negative axis counts from the end. */
#pragma once

#include "kernels/op.h"

/* Shapes. */

/* (x) -> its dimensions, as int32 or int64 */
typedef struct grun_shape_attrs {
    grun_dtype dtype;
} grun_shape_attrs;
extern const grun_op grun_op_shape;

/* (shape, shape) -> the shape that they broadcast to */
extern const grun_op grun_op_broadcast_shapes;

/* The same elements in the same order. */

/* (x, shape), in which one dimension may be -1 */
extern const grun_op grun_op_reshape;

/* The same, but a 0 stands for the dimension of x in that place. */
extern const grun_op grun_op_reshape_keeping;

/* (x, axis) -> a matrix, whose columns are the dimensions from the axis on. That may be the rank.
 */
extern const grun_op grun_op_flatten;

/* (x, shape) -> x, which must have that shape. -1 stands for any size. */
extern const grun_op grun_op_ensure_shape;

/* (x, axes): adds dimensions of size 1, at one or more axes of the result */
extern const grun_op grun_op_expand_dims;

/* (x, optional axes): removes those dimensions, which must be of size 1, or else all that are */
extern const grun_op grun_op_squeeze;

/* (x) -> its bytes as another numeric type. A narrower type adds a last dimension, and a wider one
 * uses one up. */
typedef struct grun_bitcast_attrs {
    grun_dtype to;
} grun_bitcast_attrs;
extern const grun_op grun_op_bitcast;

/* Reordering and repeating. */

/* (x, permutation): output dimension i is input dimension permutation[i] */
extern const grun_op grun_op_transpose;

/* (x, permutation, shape, permutation): transposes, reshapes and transposes again. That is one copy
 * as a rule, and often none. */
extern const grun_op grun_op_retranspose;

/* (x, axes) */
extern const grun_op grun_op_reverse;

/* (x, shifts, axes): elements move up each axis by its shift, and wrap around */
extern const grun_op grun_op_roll;

/* (x, shape) */
extern const grun_op grun_op_broadcast;

/* (x, shape) -> x, broadcast to the shape that it and `shape` broadcast to */
extern const grun_op grun_op_expand;

/* (x, how many times for each dimension) */
extern const grun_op grun_op_tile;

/* (x [batch, space..., rest...], block sizes) -> [block * batch, space / block..., rest...], and
 * its inverse. The place within the block is the slower part of the new batch. */
extern const grun_op grun_op_space_to_batch, grun_op_batch_to_space;

/* (x [batch, space..., channels], block sizes) -> [batch, space / block..., block * channels], and
 * its inverse. The place within the block is the slower part of the new channels. */
typedef struct grun_depth_attrs {
    int32_t channels_first; /* the channels come before space, in and out */
} grun_depth_attrs;
extern const grun_op grun_op_space_to_depth, grun_op_depth_to_space;

/* The same, but the place within the block is the faster part. */
extern const grun_op grun_op_pixel_unshuffle, grun_op_pixel_shuffle;

/* Parts and wholes. */

/* (x, starts, sizes), which must lie within x. A size of -1 reaches to the end. */
extern const grun_op grun_op_slice;

/* (x, begins, ends, steps): NumPy's x[begin:end:step, ...]. Bit i of a mask changes entry i. */
typedef struct grun_strided_slice_attrs {
    uint64_t no_begin, no_end; /* left out, as in x[:end] and x[begin:] */
    /* The entry is `...`, `None`, or the single index `begin`; the first that applies. */
    uint64_t ellipsis, new_axis, single;
} grun_strided_slice_attrs;
extern const grun_op grun_op_strided_slice;

/* (x, begins, ends, axes, optional steps): begin:end:step along each of those axes. Going backward,
 * a begin that is before the first element means that element. */
extern const grun_op grun_op_slice_axes;

/* (x, begins, ends, steps, value): x[begin:end:step, ...] = value, with grun_strided_slice_attrs */
extern const grun_op grun_op_set_strided_slice;

/* (shape, begins, ends, steps, part, scalar filler) -> a tensor of that shape, whose strided slice
 * is the part. Likewise. */
extern const grun_op grun_op_unslice;

/* (axis, parts...) */
extern const grun_op grun_op_concat;

/* (x, axis, optional sizes) -> parts, equal unless sizes are given, of which one may be -1 */
extern const grun_op grun_op_split;

/* (x, axis) -> parts, equal but that the last falls short if they do not divide the dimension */
extern const grun_op grun_op_split_unevenly;

typedef enum grun_pad_mode {
    GRUN_PAD_CONSTANT,
    GRUN_PAD_REFLECT,   /* mirrored about the edge element */
    GRUN_PAD_SYMMETRIC, /* mirrored with the edge element repeated */
    GRUN_PAD_EDGE,
    GRUN_PAD_WRAP,
} grun_pad_mode;

/* (x, amounts [rank, 2], and for GRUN_PAD_CONSTANT the scalar to pad with) */
typedef struct grun_pad_attrs {
    grun_pad_mode mode;
    int32_t may_crop; /* a negative amount takes elements away, before any are added */
} grun_pad_attrs;
extern const grun_op grun_op_pad;

/* (x, amounts [rank, 2]): takes away what padding adds */
extern const grun_op grun_op_crop;

/* Indexing by data. An index outside [0, size) fails the run. With `from_end`, one in
 * [-size, 0) counts from the end. */

/* (x, indices, axis) -> x.shape[:axis] + indices.shape[batch_dims:] + x.shape[axis + 1:] */
typedef struct grun_gather_attrs {
    /* Leading dimensions that x and the indices share. Negative counts from the indices' rank. */
    int64_t batch_dims;
    int64_t from_end;
} grun_gather_attrs;
extern const grun_op grun_op_gather;

/* (x, indices [..., depth]) -> indices.shape[:-1] + x.shape[batch_dims + depth:] */
typedef struct grun_gather_nd_attrs {
    int32_t zero_if_outside; /* a bad index gives zeros, and does not fail */
    int32_t from_end;
    int64_t batch_dims;
} grun_gather_nd_attrs;
extern const grun_op grun_op_gather_nd;

/* (x, lengths): reverses the first lengths[b] steps of each sequence b of a batch */
typedef struct grun_reverse_sequence_attrs {
    int64_t batch_axis, time_axis;
} grun_reverse_sequence_attrs;
extern const grun_op grun_op_reverse_sequence;

/* Making and finding indices. */

/* (start, limit, step), signed integers or floats of one type. The step leads toward the limit. */
extern const grun_op grun_op_range;

/* The same, but a step that leads away from the limit gives no elements. */
extern const grun_op grun_op_range_or_empty;

/* (indices, depth, scalar on, scalar off). An index outside [0, depth) leaves all its row off. */
typedef struct grun_one_hot_attrs {
    int64_t axis; /* of the new dimension, in the result */
} grun_one_hot_attrs;
extern const grun_op grun_op_one_hot;

/* (shape, indices, axis) -> int64: for each index, the row-major place in that shape of the element
 * that is at the index along the axis, and at the index's own position along the others. A negative
 * index counts from the end, and one outside the axis fails the run. */
extern const grun_op grun_op_element_places;

/* (x, indices, axis) -> the elements of x at those places */
extern const grun_op grun_op_gather_elements;

/* (x) -> int64 [count, rank]: where the elements are that are neither zero nor false */
extern const grun_op grun_op_non_zero;

/* (permutation) -> y, such that y[permutation[i]] = i */
extern const grun_op grun_op_invert_permutation;

/* Diagonals of matrices [..., rows, columns]. */

/* (matrices, below, above): zeroes all but that many diagonals on each side of the main one. A
 * negative number keeps the whole side. */
extern const grun_op grun_op_band_part;

/* (matrices, offset): zeroes all that is below, or above, the diagonal that far above the main one.
 */
extern const grun_op grun_op_upper_triangle, grun_op_lower_triangle;

/* `band` is one offset above the main diagonal, or the lowest and the highest of several. One
 * diagonal is packed as [..., length]. Several are [..., count, longest], with the highest first,
 * and the shorter ones start at the left unless these say otherwise. */
typedef struct grun_diagonals_attrs {
    int32_t upper_to_right, lower_to_right;
} grun_diagonals_attrs;

/* (matrices, band, scalar filler) -> packed */
extern const grun_op grun_op_get_diagonals;

/* (matrices, packed, band) -> matrices */
extern const grun_op grun_op_set_diagonals;

/* (packed, band, rows, columns, scalar filler) -> matrices. A size of -1 is the least that fits;
 * if both are, the matrices are square. */
extern const grun_op grun_op_from_diagonals;
