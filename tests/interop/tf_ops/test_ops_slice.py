"""Ops that take tensors apart or put them together, against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from arrays import COMMON, NUMBERS, Draw, i32, ramp
from differential import DTYPES, case, op

ALIGNMENTS = ["RIGHT_LEFT", "LEFT_RIGHT", "LEFT_LEFT", "RIGHT_RIGHT"]


def boxes(d):
    shape, width = d.shape(), d.of([np.int32, np.int64])
    begin = [d.between(0, n) // d.between(1, 2) for n in shape]
    size = [d.of([-1, d.between(0, n - b), n - b]) for n, b in zip(shape, begin, strict=True)]
    yield op("Slice", input=d.tensor(shape), begin=d.ints(begin, width), size=d.ints(size, width))


def strided_slices(d):
    for _ in range(3):
        shape, width = d.shape(1, 5), d.of([np.int32, np.int64])
        entries = d.between(1, len(shape))
        begin, end = d.rng.integers(-6, 7, (2, entries))
        single = d.between(0, 31) & d.between(0, 31)
        steps = [1 if single >> i & 1 else d.of([1, 1, -1, 2, -2, 3]) for i in range(entries)]
        begin = [d.between(-1, 1) if single >> i & 1 else b for i, b in enumerate(begin)]
        yield op(
            "StridedSlice",
            input=d.tensor(shape),
            begin=np.array(begin, width),
            end=d.ints(end, width),
            strides=d.ints(steps, width),
            begin_mask=d.between(0, 31),
            end_mask=d.between(0, 31),
            ellipsis_mask=d.of([0, 1 << d.between(0, entries - 1)]),
            new_axis_mask=d.between(0, 31) & d.between(0, 31),
            shrink_axis_mask=single,
        ).or_refused()


def joins(d):
    shape, dtype = d.shape(1, 4), [d.of(DTYPES)]
    axis = d.axis(len(shape))
    stacked = [d.either(d.tensor(shape[1:], dtype)) for _ in range(d.between(1, 4))]
    yield op("Pack", values=stacked, axis=axis)
    parts = []
    for _ in range(d.between(2, 4)):
        shape[axis] = d.between(0, 3)
        parts.append(d.tensor(shape, dtype))
    yield op("ConcatV2", values=parts, axis=d.ints(axis))
    yield op("Concat", concat_dim=d.ints(axis, np.int32), values=parts)


def splits(d):
    shape, count = d.shape(1, 4), d.between(1, 4)
    axis = d.axis(len(shape))
    shape[axis] = count
    yield op("Unpack", value=d.tensor(shape), num=count, axis=axis)
    shape[axis] = count * d.between(0, 3)
    yield op("Split", axis=d.ints(axis, np.int32), value=d.tensor(shape), num_split=count)
    sizes = [d.between(0, 3) for _ in range(count)]
    shape[axis] = sum(sizes)
    if count > 1 and d.between(0, 1):
        sizes[d.axis(count)] = -1
    x, axis = d.tensor(shape), d.ints(axis, np.int32)
    yield op("SplitV", value=x, size_splits=d.ints(sizes), axis=axis, num_split=count)


def pads(d):
    shape = d.shape()
    x, amounts = d.tensor(shape, COMMON), d.rng.integers(0, 3, (len(shape), 2))
    yield op("Pad", input=x, paddings=d.ints(amounts))
    value = d.either(d.tensor([], [x.dtype.type]))
    yield op("PadV2", input=x, paddings=d.ints(amounts), constant_values=value)
    mode, shape = d.of(["REFLECT", "SYMMETRIC"]), [n + 1 for n in shape]
    amounts = np.reshape([d.rng.integers(0, n + (mode != "REFLECT"), 2) for n in shape], (-1, 2))
    yield op("MirrorPad", input=d.tensor(shape, COMMON), paddings=d.ints(amounts), mode=mode)


def gathers(d):
    shape = [n + 1 for n in d.shape(1, 4)]
    x, rank = d.tensor(shape), len(shape)
    yield op("Gather", params=x, indices=d.ints(d.rng.integers(0, shape[0], d.shape(0, 2))))
    axis = d.between(0, rank - 1)
    shared, own = d.between(0, axis), d.shape(0, 2)
    yield op(
        "GatherV2",
        params=x,
        indices=d.ints(d.rng.integers(0, shape[axis], shape[:shared] + own)),
        axis=d.ints(axis - d.of([0, rank])),
        batch_dims=-len(own) if shared and own and d.between(0, 1) else shared,
    )
    depth, slack = d.between(0, rank), d.between(0, 1)
    indices = d.rng.integers(-slack, np.array(shape[:depth], int) + slack, [*own, depth])
    policy = "IGNORE" if slack else d.of(["", "DEFAULT", "ERROR"])
    yield op("GatherNd", params=x, indices=d.ints(indices), bad_indices_policy=policy)


def sequences(d):
    shape = d.shape(2, 5)
    batch, time = map(int, d.rng.permutation(len(shape))[:2])
    x, lengths = d.tensor(shape, COMMON), d.rng.integers(0, shape[time] + 1, shape[batch])
    yield op("ReverseSequence", input=x, seq_lengths=d.ints(lengths), seq_dim=time, batch_dim=batch)


def indicators(d):
    shape = d.shape(0, 3)
    on, off = (
        np.array(value, dtype) for dtype in [d.of(COMMON)] for value in d.tensor([2], [dtype])
    )
    yield op(
        "OneHot",
        indices=d.ints(d.rng.integers(-1, 6, shape).astype(d.of([np.uint8, np.int32]))),
        depth=d.ints(d.between(0, 5), np.int32),
        on_value=d.either(on),
        off_value=off,
        axis=d.between(-1, len(shape)),
    )
    x = d.tensor(d.shape(1, 5), [t for t in COMMON[:-1] if t is not np.float16])
    yield op("Where", condition=d.either(x * d.tensor(x.shape, [np.bool_])))


def bands(d):
    *batch, rows, columns = shape = d.shape(2, 4)
    x, width = d.tensor(shape, COMMON[:-1]), d.of([np.int32, np.int64])
    lower, upper = (d.ints(d.between(-1, n), width) for n in (rows, columns))
    yield op("MatrixBandPart", input=x, num_lower=lower, num_upper=upper)
    yield op("MatrixDiag", diagonal=x)
    yield op("MatrixDiagPart", input=x)
    diagonal = d.tensor([*batch, min(rows, columns)], [x.dtype.type])
    yield op("MatrixSetDiag", input=x, diagonal=diagonal)
    dims = d.shape(1, 2)
    yield op("Diag", diagonal=d.tensor(dims, NUMBERS[1:]))
    yield op("DiagPart", input=d.tensor(dims * 2, NUMBERS[1:]))


def diagonals(d):
    batch, rows, columns = d.shape(0, 2), d.between(1, 5), d.between(1, 5)
    dtype = [d.of(COMMON[:-1])]
    low, high = sorted(d.between(1 - rows, columns - 1) for _ in range(2))
    k = d.ints([low, high] if low < high else d.of([low, [low], [low, low]]), np.int32)
    length = min(rows + min(high, 0), columns - max(low, 0))
    x, filler = d.tensor([*batch, rows, columns], dtype), d.either(d.tensor([], dtype))
    packed = d.tensor([*batch, *[high - low + 1] * (low < high), length], dtype)
    version, align = d.of([("V2", {}), *(("V3", {"align": each}) for each in ALIGNMENTS)])
    yield op(f"MatrixDiagPart{version}", input=x, k=k, padding_value=filler, **align)
    yield op(f"MatrixSetDiag{version}", input=x, diagonal=packed, k=k, **align)
    yield op(
        f"MatrixDiag{version}",
        diagonal=packed,
        k=k,
        num_rows=d.ints(d.of([rows, -1]), np.int32),
        num_cols=d.ints(d.of([columns, -1]), np.int32),
        padding_value=filler,
        **align,
    )


@pytest.mark.parametrize(
    "family",
    [boxes, strided_slices, joins, splits, pads, gathers, sequences, indicators, bands, diagonals],
)
def test_random_cases(check, family):
    check(Draw.cases(family))


def test_as_python_writes_them(check):
    x, big = ramp(2, 3, 4), np.iinfo(np.int64)
    check(
        [
            case(lambda x: x[..., None, ::-1], x),
            case(lambda x, i: x[i, :, i:], x, np.int32(-1)),
            case(lambda x: tf.unstack(tf.shape(x), 3), x),
            case(lambda x: tf.gather(tf.shape(x), [2, 0]), x),
            case(lambda x: tf.split(x, [1] * 70 + [-1]), ramp(80)),
            case(lambda n: tf.eye(n, 4, [2]), np.int32(3)),
            case(lambda x: tf.linalg.diag(x, k=1), x),
            case(tf.linalg.trace, x),
            case(lambda x: tf.gather_nd(x, tf.where(x > 7)), x),
            op("Where", condition=np.float32([0, -0.0, np.nan, 1e-30])),
            op("Where", condition=np.arange(21000).reshape(7, 30, 100) % 4099 == 0),
            *(
                op("StridedSlice", input=x, begin=[b], end=[e], strides=np.array([s])).within(0)
                for b, e, s in np.array([(big.min, big.max, 1), (big.max, big.min, -1)])
            ),
        ]
    )


def test_bad_arguments(check):
    x, zero, one, filler = ramp(2, 3), np.int32(0), np.int32(1), np.float32(0)

    def subscript(*entries, **masks):
        begin, end, strides = i32(*entries).T
        return op("StridedSlice", input=x, begin=begin, end=end, strides=strides, **masks)

    def matrices(k, rows, columns):
        sizes = {"num_rows": np.int32(rows), "num_cols": np.int32(columns)}
        return op("MatrixDiagV3", diagonal=x, k=k, padding_value=filler, **sizes)

    refusals = {
        "do not fit": [
            op("Slice", input=x, begin=i32(0, 2), size=i32(1, 2)),
            op("Slice", input=x, begin=i32(-1, 0), size=i32(1, 1)),
            op("Slice", input=x, begin=i32(0, 0), size=i32(1, -2)),
            matrices(zero, 2, 3),
            matrices(zero, 4, 4),
        ],
        "one entry for each": [
            op("Slice", input=x, begin=i32(0), size=i32(1)),
            op("Pad", input=x, paddings=i32([1, 1])),
        ],
        "must not be 0": [subscript((0, 1, 0))],
        "negative step": [subscript((0, 1, -1), shrink_axis_mask=1)],
        "one ellipsis": [subscript((0, 1, 1), (0, 1, 1), ellipsis_mask=3)],
        "too many": [subscript(*[(0, 1, 1)] * 3), op("GatherNd", params=x, indices=i32(0, 0, 0))],
        "differ in length": [op("StridedSlice", input=x, begin=i32(0), end=i32(), strides=i32(1))],
        "out of range": [
            subscript((2, 3, 1), shrink_axis_mask=1),
            op("ConcatV2", values=[x, x], axis=np.int32(2)),
            op("Pack", values=[x, x], axis=3),
            op("Split", axis=np.int32(-3), value=x, num_split=1),
            op("GatherV2", params=x, indices=zero, axis=np.int32(2)),
            op("OneHot", indices=zero, depth=one, on_value=one, off_value=zero, axis=2),
        ],
        "does not match": [
            op("ConcatV2", values=[x, x.T], axis=zero),
            op("Pack", values=[x, x.T]),
        ],
        "rank 2": [
            op("ConcatV2", values=[x, x[0]], axis=zero),
            op("MatrixBandPart", input=x[0], num_lower=zero, num_upper=zero),
        ],
        "equal parts": [op("Split", axis=one, value=x, num_split=2)],
        "do not add up": [
            op("SplitV", value=x, size_splits=i32(1, 1), axis=one, num_split=2),
            op("SplitV", value=x, size_splits=i32(4, -1), axis=one, num_split=2),
            op("Unpack", value=x, num=3),
        ],
        "may be -1": [op("SplitV", value=x, size_splits=i32(-1, -1), axis=one, num_split=2)],
        "negative": [
            op("Pad", input=x, paddings=i32([0, -1], [0, 0])),
            op("OneHot", indices=zero, depth=-one, on_value=one, off_value=zero),
        ],
        "too short": [
            op("MirrorPad", input=x, paddings=i32([2, 0], [0, 0]), mode="REFLECT"),
            op("MirrorPad", input=x, paddings=i32([0, 3], [0, 0]), mode="SYMMETRIC"),
        ],
        "is not in": [
            op("GatherV2", params=x, indices=i32(0, 3), axis=one),
            op("Gather", params=x, indices=i32(-1)),
            op("GatherNd", params=x, indices=i32([1, 3])),
            op("ReverseSequence", input=x, seq_lengths=i32(1, 4), seq_dim=1),
        ],
        "batch dimensions": [
            op("GatherV2", params=x, indices=i32(0, 0, 0), axis=one, batch_dims=1),
            op("GatherV2", params=x, indices=i32([0], [0]), axis=one, batch_dims=2),
        ],
        "must have shape": [
            op("ReverseSequence", input=x, seq_lengths=i32(1), seq_dim=1),
            op("MatrixSetDiagV3", input=x, diagonal=ramp(3), k=zero),
        ],
        "do not lie within": [op("MatrixDiagPartV3", input=x, k=i32(0, 3), padding_value=filler)],
        "no band": [matrices(i32(1, 0), -1, -1)],
        "are given": [matrices(i32(-1, 1), -1, -1)],
        "not the expected": [op("DiagPart", input=x), op("DiagPart", input=ramp(2, 2, 2))],
    }
    check(each.refused(pattern) for pattern, cases in refusals.items() for each in cases)
