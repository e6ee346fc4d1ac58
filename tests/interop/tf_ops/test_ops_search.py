"""Sorting, ranking and finding elements, against TensorFlow."""

import numpy as np
import tensorflow as tf

from differential import FLOATS, INTEGERS, case, op, sample

REALS = INTEGERS + FLOATS


def repetitive(rng, shape, dtype):
    return rng.choice(sample(rng, [3], dtype), shape)


def test_unique(check):
    rng = np.random.default_rng(1)
    odd = np.float32([0, np.nan, -0.0, np.nan, 1, np.inf, 1])
    cases = [op("UniqueWithCounts", x=odd), op("Unique", x=np.ones((2, 2))).refused("rank 1")]
    for dtype in [np.bool_, np.uint8, np.int16, np.int32, np.int64, *FLOATS, np.object_]:
        x, cube = repetitive(rng, rng.integers(12), dtype), repetitive(rng, (2, 9, 1), dtype)
        cases += [
            op("Unique", x=x, out_idx=tf.int64),
            op("UniqueWithCounts", x=x),
            op("UniqueV2", x=x, axis=np.int32([])),
            op("UniqueV2", x=cube, axis=[int(rng.integers(-3, 3))]),
            op("UniqueWithCountsV2", x=cube, axis=np.int64([1])),
        ]
    cases += [
        op("Unique", x=np.float32([])),
        op("Unique", x=rng.integers(-5000, 5000, 20000)),
        op("UniqueV2", x=odd, axis=np.int32([1])).refused("axis 1"),
    ]
    check(cases)


def test_list_diff(check):
    rng = np.random.default_rng(2)
    cases = [op("ListDiff", x=np.ones((2, 2)), y=np.ones(2)).refused("rank 1")]
    for dtype in [np.int32, np.int64, np.float32, np.object_]:
        x = sample(rng, [20], dtype)
        cases += [op("ListDiff", x=x[a:], y=x[b:]) for a, b in [(0, 12), (20, 3), (0, 20)]]
    check(cases)


def test_sorting(check):
    rng = np.random.default_rng(3)
    cases = [op("TopKV2", input=sample(rng, (2, 300), t), k=k) for t in REALS for k in (40, 300)]
    wide = rng.integers(-(2**63), 2**63, 9000), rng.standard_cauchy(9000).astype(np.float32)
    for x in wide:
        cases += [case(tf.sort, x), case(tf.argsort, x, direction="DESCENDING", stable=True)]
    for dtype in [np.int32, np.uint8, np.float32, np.float64]:
        x = sample(rng, (2, 3, 60), dtype)
        cases += [
            op("NthElement", input=x, n=np.int32(n), reverse=reverse)
            for n in (0, 17, 59)
            for reverse in (False, True)
        ]
    cases += [op("NthElement", input=x, n=np.int32(n)).refused() for n in (-1, 60)]
    check(cases)


def test_bounds(check):
    rng = np.random.default_rng(4)
    cases = []
    for name in ["LowerBound", "UpperBound"]:
        for dtype in REALS:
            rows = np.sort(sample(rng, (2, rng.integers(12)), dtype))
            values = np.hstack([rows, sample(rng, (2, rng.integers(4)), dtype)])
            cases.append(op(name, sorted_inputs=rows, values=values, out_type=tf.int64))
        cases.append(op(name, sorted_inputs=rows, values=np.ones((3, 1))).refused("the values"))
    check(cases)


def test_in_top_k(check):
    rng = np.random.default_rng(5)
    scores = sample(rng, (40, 6)).round()
    scores[:3, 0] = [np.nan, np.inf, -np.inf]
    targets = rng.integers(-1, 7, 40)
    cases = [op("InTopKV2", predictions=scores, targets=targets, k=np.int64(k)) for k in (0, 1, 7)]
    cases += [
        op("InTopK", predictions=scores, targets=targets.astype(np.int32), k=2),
        op("InTopK", predictions=scores[:0], targets=targets[:0], k=2),
        op("InTopK", predictions=scores, targets=targets[:1], k=2).refused("shape"),
    ]
    check(cases)


def test_cumulative_log_sum_exp(check):
    rng = np.random.default_rng(6)
    cases = [op("CumulativeLogsumexp", x=np.float32([-np.inf, -np.inf, 1e3, 1e3]), axis=0)]
    for dtype in FLOATS[2:]:
        for flags in range(8):
            x = sample(rng, (3, 5 * (flags != 7)), dtype)
            options = {"exclusive": bool(flags & 1), "reverse": bool(flags & 2)}
            cases.append(op("CumulativeLogsumexp", x=x, axis=flags >> 2, **options))
    check(cases)
