"""Reductions and the other ops that work along an axis, against TensorFlow."""

import itertools

import numpy as np
import tensorflow as tf

from differential import FLOATS, INTEGERS, NON_FINITE, op, sample

REALS = INTEGERS + FLOATS
REDUCTIONS = {
    **dict.fromkeys(["Sum", "Mean", "Prod", "Min", "Max"], REALS),
    "All": [np.bool_],
    "Any": [np.bool_],
    "EuclideanNorm": [np.int32, *FLOATS],
}


def widened(name, dtype):
    """TensorFlow's op in a wider type. It rounds half floats at every step, which we do not."""

    def oracle(**operands):
        first = next(iter(operands))
        narrow = operands[first].dtype
        result = getattr(tf.raw_ops, name)(**{**operands, first: tf.cast(operands[first], dtype)})
        return tf.cast(result, narrow)

    return oracle


def accumulating(name, **operands):
    made = op(name, **operands)
    half = next(iter(operands.values())).dtype in FLOATS[:2]
    return made.against(widened(name, tf.float32)) if half else made


def random_shape(rng, lowest_rank=0):
    return rng.integers(rng.random() > 0.15, 5, rng.integers(lowest_rank, 5))


def with_non_finite(rng, shape, dtype=np.float32):
    x = sample(rng, shape, dtype)
    return np.where(rng.random(shape) < 0.3 / max(shape), rng.choice(NON_FINITE, shape), x).astype(
        dtype
    )


def test_reductions_of_every_type(check):
    rng = np.random.default_rng(1)
    cases = []
    for name, dtypes in REDUCTIONS.items():
        for dtype in dtypes * (30 // len(dtypes)):
            shape = random_shape(rng)
            axes = rng.permutation(len(shape))[: rng.integers(len(shape) + 1)]
            axes -= len(shape) * rng.integers(2, size=len(axes))
            axes = axes.astype(rng.choice([np.int32, np.int64]))
            x, keep_dims = sample(rng, shape, dtype), bool(rng.integers(2))
            cases.append(accumulating(name, input=x, axis=axes, keep_dims=keep_dims))
    check(cases)


def test_large_reductions_over_every_set_of_axes(check):
    x = sample(np.random.default_rng(2), (3, 150, 20, 37))
    sets = [list(axes) for count in range(5) for axes in itertools.combinations(range(4), count)]
    check(
        op(name, input=x, axis=axes).against(widened(name, tf.float64))
        for name in ["Mean", "Max"]
        for axes in sets
    )


def test_reductions_at_the_edges(check):
    rng = np.random.default_rng(3)
    cases = [
        op(name, input=x, axis=np.int32(axis))
        for name in ["Sum", "Mean", "Prod", "Min", "Max"]
        for x in [with_non_finite(rng, (20, 35)), with_non_finite(rng, (9, 3), np.float64)]
        for axis in [0, 1]
    ]
    for dtype in INTEGERS[:3] + INTEGERS[4:7]:
        x = np.full(5, np.iinfo(dtype).max, dtype)
        cases += [op(name, input=x, axis=0) for name in ["Sum", "Mean", "Prod"]]
    for name, dtypes in REDUCTIONS.items():
        cases += [op(name, input=np.zeros((2, 0), dtype), axis=1) for dtype in dtypes]
    check(cases)


def test_argmin_and_argmax(check):
    rng = np.random.default_rng(4)
    cases = []
    for name in ["ArgMin", "ArgMax"]:
        for dtype in [np.bool_, *REALS]:
            shape = rng.integers(1, 5, rng.integers(1, 5))
            axis = np.int32(rng.integers(-len(shape), len(shape)))
            output_type = [tf.int32, tf.int64][rng.integers(2)]
            cases.append(
                op(name, input=sample(rng, shape, dtype), dimension=axis, output_type=output_type)
            )
        for x in [
            sample(rng, (50, 70), np.int8).astype(np.float32),
            with_non_finite(rng, (50, 70)),
        ]:
            cases += [op(name, input=x, dimension=np.int64(axis)) for axis in [0, 1]]
        cases.append(op(name, input=np.zeros((0, 3)), dimension=1))
    check(cases)


def test_softmax(check):
    rng = np.random.default_rng(5)
    inputs = [sample(rng, shape, dtype) for dtype in FLOATS for shape in [(7,), (2, 3, 40)]]
    inputs += [sample(rng, shape) * 50 for shape in [(0, 3), (3, 0), (4, 1), (9, 5000)]]
    inputs += [with_non_finite(rng, (40, 20), dtype) for dtype in [np.float32, np.float64]]
    inputs += [np.full((2, 3), -np.inf, np.float32)]
    check(accumulating(name, logits=x) for name in ["Softmax", "LogSoftmax"] for x in inputs)


def test_scans(check):
    rng = np.random.default_rng(6)
    cases = []
    flags = [False, True]
    for name, dtype, exclusive, reverse in itertools.product(
        ["Cumsum", "Cumprod"], REALS, flags, flags
    ):
        shape = random_shape(rng, 1)
        x, axis = sample(rng, shape, dtype), np.int32(rng.integers(-len(shape), len(shape)))
        cases.append(accumulating(name, x=x, axis=axis, exclusive=exclusive, reverse=reverse))
    check(cases)


def test_top_k(check):
    rng = np.random.default_rng(7)
    cases = [
        op("TopKV2", input=sample(rng, (2, 3, 12), dtype), k=np.int32(k))
        for dtype in REALS
        for k in [0, 1, 5, 12]
    ]
    cases += [
        op("TopKV2", input=sample(rng, (40, 1500)), k=np.int64(600), index_type=tf.int64),
        op("TopKV2", input=np.float32([1, np.inf, -np.inf, 0, -0.0, 0]), k=6),
        op("TopKV2", input=sample(rng, (0, 4)), k=2),
        op("TopKV2", input=sample(rng, (3, 4)), k=1, sorted=False, index_type=tf.int16),
    ]
    check(cases)


def test_l2_loss(check):
    rng = np.random.default_rng(8)
    shapes = [(), (0, 2), (3, 4, 50)]
    check(
        accumulating("L2Loss", t=sample(rng, shape, dtype)) for shape in shapes for dtype in FLOATS
    )


def test_invalid_arguments(check):
    x = np.ones((2, 3), np.float32)
    check(
        [
            op("Sum", input=x, axis=np.int32([2])).refused("axis 2 is out of range"),
            op("Max", input=x, axis=np.int32([-3])).refused("axis -3 is out of range"),
            op("Mean", input=x, axis=np.int32([1, -1])).refused("axis 1 is given more than once"),
            op("Sum", input=x[0, 0], axis=np.int32(0)).refused("more axes|out of range"),
            op("ArgMax", input=x, dimension=np.int32(2)).refused("out of range"),
            op("ArgMax", input=x[:, :0], dimension=np.int32(1)).refused("empty"),
            op("ArgMin", input=x, dimension=np.int32([0])).refused("rank 0"),
            op("Softmax", logits=x[0, 0]).refused("out of range"),
            op("Cumsum", x=x, axis=np.int32(2)).refused("out of range"),
            op("Cumsum", x=x, axis=np.int32([0])).refused("rank 0"),
            op("TopKV2", input=x, k=np.int32(4)).refused("only 3 elements"),
            op("TopKV2", input=x, k=np.int32(-1)).refused("negative"),
            op("TopKV2", input=x, k=np.int32([1])).refused("rank 0"),
            op("TopKV2", input=x[0, 0], k=np.int32(1)).refused("scalar"),
        ]
    )
