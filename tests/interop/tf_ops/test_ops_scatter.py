"""Scatters into plain tensors, slice updates, stitches and segments, against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from differential import Const, bfloat16, case, op, sample

NUMBERS = [np.int8, np.uint16, np.int32, np.int64, np.float16, bfloat16, np.float32, np.float64]
REDUCTIONS = ["Sum", "Prod", "Min", "Max"]
SIX = np.int32(6)


def ints(*items):
    return np.array(items, np.int32)


def rounded(case, dtype):
    """TensorFlow rounds half floats after every update, and the daemon once."""
    return case.within({np.float16: 8e-3, bfloat16: 6e-2}[dtype]) if dtype in NUMBERS[4:6] else case


def picks(rng, shape, depth, outer, dtype=np.int32):
    return np.stack([rng.integers(size, size=outer) for size in shape[:depth]], -1).astype(dtype)


LAYOUTS = [((5,), 1, (7,)), ((4, 3), 1, (2, 3)), ((4, 3, 2), 2, (9,)), ((2, 3, 2), 3, (4,))]
LAYOUTS += [((4, 3), 1, (0,)), ((40, 33), 1, (50,))]


@pytest.mark.parametrize("kind", ["Update", "Add", "Sub", "Min", "Max"])
def test_tensor_scatter(check, kind):
    rng = np.random.default_rng(0)

    def scatter(shape, depth, outer, dtype=np.float32, index=np.int32):
        tensor, updates = sample(rng, shape, dtype), sample(rng, outer + shape[depth:], dtype)
        indices = picks(rng, shape, depth, outer, index)
        made = op(f"TensorScatter{kind}", tensor=tensor, indices=indices, updates=updates)
        return rounded(made, dtype)

    def into_rows(indices, rows=2, width=3, **attrs):
        tensor, updates = sample(rng, (4, 3)), sample(rng, (rows, width))
        return op(f"TensorScatter{kind}", tensor=tensor, indices=indices, updates=updates, **attrs)

    dtypes = NUMBERS + [np.bool_, np.object_] * (kind == "Update")
    check(
        [scatter(*layout) for layout in LAYOUTS]
        + [scatter(*LAYOUTS[2], dtype, np.int64) for dtype in dtypes]
        + [
            into_rows(ints([1], [4]), bad_indices_policy="IGNORE"),
            into_rows(ints([1], [4])).refused(r"index 4 is not in \[0, 4\)"),
            into_rows(ints([-1], [0])).refused("index -1"),
            into_rows(ints([1], [2]), rows=3).refused("the updates"),
            into_rows(ints([1], [2]), width=2).refused("the updates"),
            into_rows(ints([0, 0, 0], [0, 0, 0])).refused("too many"),
        ]
    )


def test_scatter_into_zeros(check):
    rng = np.random.default_rng(1)

    def scatter(shape, depth, outer, dtype=np.float32):
        updates = sample(rng, outer + shape[depth:], dtype)
        indices = picks(rng, shape, depth, outer)
        return rounded(op("ScatterNd", indices=indices, updates=updates, shape=ints(*shape)), dtype)

    one = {"indices": ints([0]), "updates": sample(rng, (1, 2))}
    check(
        [scatter(*layout) for layout in LAYOUTS]
        + [scatter(*LAYOUTS[1], dtype) for dtype in [*NUMBERS, np.bool_]]
        + [
            op("ScatterNdNonAliasingAdd", input=sample(rng, (3, 2)), **one),
            op("ScatterNd", shape=ints(0, 2), **one).refused("no index"),
            op("ScatterNd", shape=ints(-1, 2), **one).refused(),
        ]
    )


def test_inplace_rows(check):
    rng = np.random.default_rng(2)

    def change(name, x, i, v):
        return getattr(tf.raw_ops, name)(x=tf.raw_ops.Neg(x=x), i=i, v=v)  # spare the feed

    x, v = sample(rng, (4, 3)), sample(rng, (3, 3))
    names = ["InplaceUpdate", "InplaceAdd", "InplaceSub"]
    check(
        [case(change, name, x, ints(0, -1, 6), v) for name in names]
        + [case(change, names[0], x, ints(0, 1), v).refused("the updates")]
    )


SLICES = [
    np.s_[1:3],
    np.s_[::-1, 2],
    np.s_[..., 1::2],
    np.s_[None, 3, :, None, -1:0:-2],
    np.s_[2:2],
    np.s_[1, 2, 3],
    np.s_[:, :1],
    np.s_[...],
]


def bounds_of(sliced):
    """The operands and masks that TensorFlow made of a subscript."""
    names = ["begin", "end", "ellipsis", "new_axis", "shrink_axis"]
    masks = {f"{name}_mask": sliced.op.get_attr(f"{name}_mask") for name in names}
    return dict(zip(["begin", "end", "strides"], sliced.op.inputs[1:], strict=True), **masks)


def test_strided_slices(check):
    rng = np.random.default_rng(3)

    def update(x, where, value):
        return tf.raw_ops.TensorStridedSliceUpdate(input=x, value=value, **bounds_of(x[where]))

    def gradient(x, where, dy):
        return tf.raw_ops.StridedSliceGrad(shape=tf.shape(x), dy=dy, **bounds_of(x[where]))

    cases = []
    for where, dtype in zip(SLICES * 2, [np.float32] * 8 + NUMBERS, strict=True):
        x = sample(rng, (4, 3, 5), dtype)
        shape = np.shape(x[where])
        cases += [case(each, x, where, sample(rng, shape, dtype)) for each in (update, gradient)]
        narrow = [1 if i % 2 else size for i, size in enumerate(shape)]
        cases += [case(update, x, where, sample(rng, s, dtype)) for s in (narrow, shape[1:], ())]
    words, x = sample(rng, (4,), np.object_), sample(rng, (4, 3))
    cases += [
        case(update, words, np.s_[::2], words[:2]),
        case(update, x, np.s_[1:3], sample(rng, (1, 2, 3))),
        case(update, x, np.s_[1:3], x).refused("does not broadcast"),
        case(gradient, x, np.s_[1:3], x).refused("the slice"),
        case(gradient, x, np.s_[4], x[0]).refused("out of range"),
    ]
    check(cases)


@pytest.mark.parametrize("name", ["DynamicStitch", "ParallelDynamicStitch"])
def test_stitch(check, name):
    rng = np.random.default_rng(4)
    indices = [SIX, ints(4, 1), ints([5, 2], [0, 3]), ints()]

    def stitch(tail, dtype=np.float32, indices=indices):
        data = [sample(rng, np.shape(each) + tail, dtype) for each in indices]
        return op(name, indices=indices, data=data)

    pair = sample(rng, (2, 3))
    check(
        [stitch((2,), dtype) for dtype in [*NUMBERS, np.bool_, np.object_]]
        + [stitch(tail) for tail in [(), (2, 3), (0,)]]
        + [stitch((2,), indices=[ints()])]
        + [stitch((2,), indices=[ints(0, 1, 2), ints(1, 0)])] * (name == "DynamicStitch")
        + [
            op(name, indices=[ints(0, -1)], data=[pair]).refused("index -1"),
            op(name, indices=[ints(0, 1, 2)], data=[pair]).refused(),
            op(name, indices=[ints(0, 1), ints(2, 3)], data=[pair, pair[:, :2]]).refused(),
        ]
    )


def test_stitched_shapes(check):
    def kept_shape(x):
        shape = tf.dynamic_stitch([tf.range(tf.rank(x)), [1]], [tf.shape(x), [1]])
        return tf.reshape(tf.reduce_sum(x, 1), shape)

    check([case(kept_shape, sample(np.random.default_rng(5), (2, 3, 4)))])


def test_partition(check):
    rng = np.random.default_rng(6)

    def partition(shape, rank, count=3, dtype=np.float32):
        parts = np.asarray(rng.integers(count, size=shape[:rank]), np.int32)
        data = sample(rng, shape, dtype)
        return op("DynamicPartition", data=data, partitions=parts, num_partitions=count)

    bad = {"data": sample(rng, (2, 3)), "num_partitions": 2}
    check(
        [partition((7, 2), 1, dtype=dtype) for dtype in [*NUMBERS, np.bool_, np.object_]]
        + [partition((3, 4, 2), rank) for rank in range(4)]
        + [partition((0, 2), 1), partition((4, 0), 1), partition((5,), 1, 1), partition((2,), 1, 9)]
        + [
            op("DynamicPartition", partitions=ints(0, 2), **bad).refused("index 2"),
            op("DynamicPartition", partitions=ints(0, 1, 0), **bad).refused("the partitions"),
        ]
    )


@pytest.mark.parametrize("kind", [*REDUCTIONS, "Mean"])
def test_sorted_segments(check, kind):
    rng = np.random.default_rng(7)
    ids = ints(1, 1, 1, 2, 5, 5)

    def reduce(shape, dtype=np.float32, ids=ids):
        return rounded(op(f"Segment{kind}", data=sample(rng, shape, dtype), segment_ids=ids), dtype)

    check(
        [reduce((6, 2), dtype) for dtype in NUMBERS]
        + [reduce(shape, ids=ids.astype(np.int64)) for shape in [(6,), (6, 2, 19), (6, 0)]]
        + [
            reduce((0, 3), ids=ints()),
            reduce((6, 2), ids=Const(ids)),
            reduce((3, 2), ids=ints(0, 2, 1)).refused("must be sorted"),
            reduce((2, 2), ids=ints(-2, 1)).refused("negative"),
            reduce((5, 2)).refused(),
            reduce((2, 2), ids=ints([0, 0], [1, 1])).refused("the segment ids"),
        ]
    )


@pytest.mark.parametrize("kind", REDUCTIONS)
def test_unsorted_segments(check, kind):
    rng = np.random.default_rng(8)

    def reduce(shape, rank=1, dtype=np.float32, count=SIX, ids=None):
        if ids is None:
            ids = np.asarray(rng.integers(-1, 5, shape[:rank]), np.int64)
        data = sample(rng, shape, dtype)
        made = op(f"UnsortedSegment{kind}", data=data, segment_ids=ids, num_segments=count)
        return rounded(made, dtype)

    check(
        [reduce((9, 2), dtype=dtype) for dtype in NUMBERS]
        + [reduce((3, 4, 2), rank, count=np.int64(5)) for rank in range(4)]
        + [
            reduce((0, 2)),
            reduce((3, 0)),
            reduce((3000, 40), ids=rng.permutation(3000) // 2, count=1500),
            reduce((2, 2), ids=ints(0, 6)).refused("index 6"),
            reduce((2, 2), ids=ints(0, 1, 2)).refused(),
            reduce((2, 2), count=np.int32(-1)).refused(),
        ]
    )


@pytest.mark.parametrize("kind", ["Sum", "Mean", "SqrtN"])
def test_sparse_segments(check, kind):
    rng = np.random.default_rng(9)
    indices, ids = ints(3, 0, 3, 1, 6, 0), ints(0, 0, 0, 2, 3, 3)

    def reduce(form, shape, dtype=np.float32, indices=indices, ids=ids, **more):
        more["grad" if "Grad" in form else "data"] = sample(rng, shape, dtype)
        name = f"SparseSegment{kind}{form}"
        return rounded(op(name, indices=indices, segment_ids=ids, **more), dtype)

    cases = []
    for form, rows, more in [
        ("", 7, {}),
        ("WithNumSegments", 7, {"num_segments": SIX}),
        ("Grad", 4, {"output_dim0": np.int32(8)}),
        ("GradV2", 4, {"dense_output_dim0": np.int32(8)}),
    ]:
        cases += [reduce(form, (rows, 3), dtype, **more) for dtype in NUMBERS[4:]]
        cases += [
            reduce(form, (rows,), indices=indices.astype(np.int64), **more),
            reduce(form, (rows, 2, 9), ids=ids.astype(np.int64), **more),
            reduce(form, (rows, 2), indices=indices + 2, **more).refused("index 8"),
            reduce(form, (rows, 2), indices=indices[1:], **more).refused(),
        ]
    none = {"indices": ints(), "ids": ints()}
    cases += [
        reduce("", (7, 2), **none),
        reduce("WithNumSegments", (7, 2), num_segments=np.int32(2), **none),
        reduce("", (7, 2), ids=ids[::-1]).refused("must be sorted"),
        reduce("WithNumSegments", (7, 2), num_segments=np.int32(3)).refused("index 3"),
    ]
    check(cases)
