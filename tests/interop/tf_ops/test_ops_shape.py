"""Ops that read or change shapes, or make or reorder a whole tensor, against TensorFlow."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from arrays import COMMON, NUMBERS, Draw, i32, ramp
from differential import DTYPES, FLOATS, INTEGERS, case, op


def shapes(d):
    x, out_type = d.tensor(d.shape()), d.of([tf.int32, tf.int64])
    yield op("Shape", input=x, out_type=out_type)
    yield op("ShapeN", input=[x, d.tensor(d.shape(), [x.dtype.type])], out_type=out_type)
    yield op("Size", input=x, out_type=out_type)
    yield op("Rank", input=x)


def broadcast_args(d):
    full, dtype = d.shape(), d.of([np.int32, np.int64])
    s0, s1 = ([d.of([1, n]) for n in full[d.between(0, len(full)) :]] for _ in range(2))
    yield op("BroadcastArgs", s0=d.ints(s0, dtype), s1=d.ints(s1, dtype))


def reshape(d):
    shape = d.shape()
    wanted = [*d.rng.permutation(shape), *[1] * d.between(0, 2)]
    if wanted and d.between(0, 1):
        wanted[d.axis(len(wanted))] = -1
    yield op("Reshape", tensor=d.tensor(shape), shape=d.ints(wanted))


def expand_and_squeeze(d):
    shape = [d.of([1, n]) for n in d.shape()]
    x = d.tensor(shape)
    yield op("ExpandDims", input=x, axis=d.ints(d.axis(len(shape) + 1)))
    ones = [i - d.of([0, len(shape)]) for i, n in enumerate(shape) if n == 1 and d.between(0, 1)]
    yield op("Squeeze", input=x, axis=ones)
    yield op("EnsureShape", input=x, shape=d.of([None, [d.of([None, n]) for n in shape]]))


def bitcast(d):
    source, target = d.of(INTEGERS + FLOATS), d.of(INTEGERS)
    ratio = np.dtype(target).itemsize // np.dtype(source).itemsize
    yield op("Bitcast", input=d.tensor(d.shape() + [ratio] * (ratio > 1), [source]), type=target)


def fill(d):
    yield op("Fill", dims=d.ints(d.shape()), value=d.either(d.tensor([])))
    yield op("ZerosLike", x=d.tensor(d.shape()))
    yield op("OnesLike", x=d.tensor(d.shape(), DTYPES[:-1]))


def ranges(d):
    dtype = d.of([np.int32, np.int64, np.float32, np.float64])
    unit = d.of([1, 0.1, 0.25, 0.3]) if np.issubdtype(dtype, np.floating) else 1
    start, step = d.between(-20, 20), d.of([-3, -1, 1, 2, 7])
    limit = start + np.sign(step) * d.between(0, 30)
    start, limit, step = (d.either(np.array(n * unit, dtype)) for n in (start, limit, step))
    yield op("Range", start=start, limit=limit, delta=step)
    start, stop = map(np.array, d.tensor([2], [np.float32, np.float64]))
    yield op("LinSpace", start=start, stop=stop, num=d.ints(d.between(1, 9))).within(1e-6)


def repeat(d):
    shape = d.shape()
    part = [d.of([1, n]) for n in shape[d.between(0, len(shape)) :]]
    yield op("BroadcastTo", input=d.tensor(part), shape=d.ints(shape))
    multiples = [d.of([0, *[1, 2, 3] * 4]) for _ in shape]
    yield op("Tile", input=d.tensor(shape, COMMON), multiples=d.ints(multiples))


def transpose(d):
    shape = d.shape(0, 6)
    order = d.rng.permutation(len(shape))
    yield op(d.of(["Transpose", "ConjugateTranspose"]), x=d.tensor(shape), perm=d.ints(order))
    yield op("InvertPermutation", x=d.ints(order))


def reverse_and_roll(d):
    shape = d.shape(1, 5)
    x, rank = d.tensor(shape, COMMON), len(shape)
    axes = [i - d.of([0, rank]) for i in range(rank) if d.between(0, 1)]
    yield op("ReverseV2", tensor=x, axis=d.ints(axes))
    count = d.of([(), (1,), (2,), (4,)])
    shifts, axes = d.rng.integers(-12, 12, count), d.rng.integers(-rank, rank, count)
    yield op("Roll", input=x, shift=d.ints(shifts), axis=d.ints(axes))


def depth_blocks(d):
    side = d.between(2, 3)
    n, h, w, c = d.shape(4, 4)
    for name, shape in (
        ("SpaceToDepth", [n, h * side, w * side, c]),
        ("DepthToSpace", [n, h, w, c * side * side]),
    ):

        def by_transposing(input, name=name, **_):
            y = getattr(tf.raw_ops, name)(input=tf.transpose(input, [0, 2, 3, 1]), block_size=side)
            return tf.transpose(y, [0, 3, 1, 2])

        x = d.tensor(shape, COMMON)
        yield op(name, input=x, block_size=side)
        first = op(name, input=x.transpose(0, 3, 1, 2), block_size=side, data_format="NCHW")
        yield first.against(by_transposing)


def blockwise(name, block, length, **inputs):
    """TensorFlow builds these ops only if it knows the length of the block shape."""
    return getattr(tf.raw_ops, name)(block_shape=tf.ensure_shape(block, [length]), **inputs)


def batch_blocks(d):
    square = d.between(0, 3) == 0
    block = [d.between(2, 3)] * 2 if square else [d.between(1, 3) for _ in range(d.between(1, 3))]
    batch, rest = d.between(1, 2), d.shape(1, 1) if square else d.shape(0, 2)
    coarse = [d.between(2, 3) for _ in block]
    margins = [[d.between(0, 1), d.between(0, 1)] for _ in block]
    space = [n * size - sum(m) for n, size, m in zip(coarse, block, margins, strict=True)]
    image = d.tensor([batch, *space, *rest], NUMBERS)
    blocked = d.tensor([batch * int(np.prod(block)), *coarse, *rest], NUMBERS)
    if square:
        yield op("SpaceToBatch", input=image, paddings=d.ints(margins), block_size=block[0])
        yield op(
            "BatchToSpace", input=blocked, crops=d.ints(margins, np.int32), block_size=block[0]
        )
    else:
        yield case(
            blockwise,
            "SpaceToBatchND",
            d.ints(block),
            len(block),
            input=image,
            paddings=d.ints(margins),
        )
        yield case(
            blockwise,
            "BatchToSpaceND",
            d.ints(block),
            len(block),
            input=blocked,
            crops=d.ints(margins),
        )


@pytest.mark.parametrize(
    "family",
    [
        shapes,
        broadcast_args,
        reshape,
        expand_and_squeeze,
        bitcast,
        fill,
        ranges,
        repeat,
        transpose,
        reverse_and_roll,
        depth_blocks,
        batch_blocks,
    ],
)
def test_random_cases(check, family):
    check(Draw.cases(family))


def test_range_counts_round_as_tensorflow_does(check):
    tenths = itertools.product([np.float32, np.float64], [1, 3, 7], [4, 7, 10, 13, 22], [1, 3])
    check(
        op("Range", start=t(a / 10), limit=t(b / 10), delta=t(step / 10)).within(0)
        for t, a, b, step in tenths
        if a <= b
    )


def test_unusual_but_valid(check):
    big = np.iinfo(np.int64).max
    check(
        [
            op("Reshape", tensor=ramp(0, 6), shape=i32(0, -1, 2)),
            op("Reshape", tensor=ramp(0, 6), shape=i32(-1, 2)),
            op("ExpandDims", input=ramp(2), axis=i32(1)),
            op("Fill", dims=np.int32(3), value=ramp(1)),
            op("Transpose", x=ramp(2, 3), perm=i32(-1, 0)),
            op("Range", start=np.int64(-big), limit=np.int64(big), delta=np.int64(big)),
            *(op("Range", start=t(1), limit=t(9), delta=t(0.5)) for t in FLOATS),
            case(lambda x: tf.reshape(tf.squeeze(x), [tf.shape(x)[0], -1]), ramp(2, 1, 3, 2)),
            case(lambda x: tf.transpose(tf.squeeze(x)), ramp(2, 1, 3, 4)),
            case(lambda x: tf.linspace(tf.ensure_shape(x, [None]), 9.0, 5), ramp(2)),
            case(lambda x: tf.repeat(tf.reshape(x, [2, 3]), [2, 0, 1], axis=1), ramp(2, 3)),
            case(lambda x: tf.meshgrid(x, x[1:]), ramp(3)),
        ]
    )


def test_bad_arguments(check):
    x, image, none = ramp(2, 3), ramp(1, 4, 4, 1), i32([0, 0], [0, 0])
    zero, one = np.int32(0), np.int32(1)
    refusals = {
        "do not broadcast": [op("BroadcastArgs", s0=i32(2), s1=i32(3))],
        "cannot reshape": [op("Reshape", tensor=x, shape=s) for s in (i32(4), i32(4, -1), i32(0))],
        "at most one": [op("Reshape", tensor=x, shape=i32(-1, -1))],
        "negative": [
            op("Reshape", tensor=x, shape=i32(-2, 3)),
            op("Fill", dims=i32(-1), value=one),
            op("Tile", input=x, multiples=i32(1, -1)),
            op("BroadcastTo", input=x, shape=i32(-1, 3)),
        ],
        "overflow": [
            op("Fill", dims=np.array([2**40, 2**40]), value=one),
            op("Tile", input=x, multiples=np.array([2**62, 4])),
        ],
        "out of range": [
            op("ExpandDims", input=x, axis=np.int32(3)),
            op("Squeeze", input=x, axis=[-3]),
            op("Transpose", x=x, perm=i32(0, 2)),
            op("ReverseV2", tensor=x, axis=i32(2)),
            op("Roll", input=x, shift=one, axis=np.int32(2)),
        ],
        "not 1": [op("Squeeze", input=x, axis=[0])],
        "not the expected": [op("EnsureShape", input=x, shape=s) for s in ([None, 4], [2], [])],
        "last dimension must be 2": [op("Bitcast", input=x, type=tf.int64)],
        "must not be 0": [op("Range", start=zero, limit=one, delta=zero)],
        "never reach": [
            op("Range", start=one, limit=zero, delta=one),
            op("LinSpace", start=x[0, 0], stop=x[0, 1], num=zero),
        ],
        "cannot broadcast": [op("BroadcastTo", input=x, shape=s) for s in (i32(3), i32(1, 3))],
        "one entry for each": [
            op("Tile", input=x, multiples=i32(1)),
            op("Transpose", x=x, perm=i32(0)),
            op("SpaceToBatchND", input=image, block_shape=[2], paddings=none),
        ],
        "more than once": [
            op("Transpose", x=x, perm=i32(0, 0)),
            op("ReverseV2", tensor=x, axis=i32(1, -1)),
            op("InvertPermutation", x=i32(1, 1)),
        ],
        "not in": [op("InvertPermutation", x=i32(0, 2))],
        "one length": [op("Roll", input=x, shift=i32(1, 1), axis=i32(0))],
        "not divisible": [
            op("SpaceToDepth", input=image, block_size=3),
            op("DepthToSpace", input=image, block_size=2),
            op("SpaceToBatchND", input=image, block_shape=[3, 2], paddings=none),
            op("BatchToSpaceND", input=image, block_shape=[2, 2], crops=none),
        ],
        "not positive": [
            case(blockwise, "SpaceToBatchND", i32(0, 2), 2, input=image, paddings=none)
        ],
        "rank 4": [op("SpaceToDepth", input=x, block_size=2)],
    }
    check(each.refused(pattern) for pattern, cases in refusals.items() for each in cases)
