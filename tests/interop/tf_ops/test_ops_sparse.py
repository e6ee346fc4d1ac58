"""Ragged and sparse tensors, and bins, against TensorFlow."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from differential import op, remote_session, sample

I = np.int64  # noqa: E741
TYPES = [np.float32, np.int64, np.object_]


def sparse(rng, shape, dtype, shuffled=False):
    indices = np.argwhere(rng.random(shape) < 0.35)
    indices = rng.permutation(indices) if shuffled else indices
    return indices, sample(rng, [len(indices)], dtype), I(shape)


def test_ragged(check):
    rng = np.random.default_rng(0)
    outer, inner = I([0, 2, 2, 5]), I([0, 1, 4, 4, 6, 7])
    ids = [I(3), I([0, 0, 2, 2, 2]), I([0, 1, 1, 1, 3, 3, 4])]
    cases = []
    for dtype, each in itertools.product(TYPES, ([], [2])):
        values, default = sample(rng, [7, *each], dtype), sample(rng, [], dtype)
        for shape in (I(-1), I([-1, 2, 5, *each]), I([5, -1, 1, *each])):
            for tensors, types in (
                ([outer, inner], ["ROW_SPLITS"] * 2),
                (ids, ["FIRST_DIM_SIZE", "VALUE_ROWIDS", "VALUE_ROWIDS"]),
            ):
                cases += [
                    op(
                        "RaggedTensorToTensor",
                        shape=shape,
                        values=values,
                        default_value=default,
                        row_partition_tensors=tensors,
                        row_partition_types=types,
                    )
                ]
        cases += [
            op("RaggedTensorToSparse", rt_nested_splits=[outer, inner], rt_dense_values=values)
        ]
        cases += [
            op(
                "RaggedGather",
                params_nested_splits=[outer, inner],
                params_dense_values=values,
                indices=at,
                OUTPUT_RAGGED_RANK=1 + at.ndim,
            )
            for at in (I([2, 0, 2, 1]), I([]), np.int32([[1, 2], [0, 0]]))
        ]
    for dtype in (np.int32, np.int64, np.float32, np.float64):
        cases += [
            op("RaggedRange", starts=dtype([0, 5, 3]), limits=dtype(4), deltas=dtype(d))
            for d in (1.5, [3, -1, -2])
        ]
    check(
        [
            *cases,
            op("RaggedRange", starts=I([]), limits=I(1), deltas=I(1)),
            op("RaggedRange", starts=I(0), limits=I(1), deltas=I(0)).refused("step"),
            op("RaggedTensorToSparse", rt_nested_splits=[I([0])], rt_dense_values=I([])),
            op(
                "RaggedTensorToSparse", rt_nested_splits=[I([0, 3])], rt_dense_values=I([1])
            ).refused("splits"),
            op(
                "RaggedGather",
                params_nested_splits=[inner],
                params_dense_values=np.arange(7),
                indices=I([5]),
                OUTPUT_RAGGED_RANK=1,
            ).refused("not in"),
        ]
    )


def test_ragged_gather_past_the_highest_rank(graphrund):
    with tf.Graph().as_default():
        dims = tf.compat.v1.placeholder(tf.int64)
        gathered = tf.raw_ops.RaggedGather(
            params_nested_splits=[I([0, 1])],
            params_dense_values=I([1]),
            indices=tf.reshape(I([0]), tf.unique(dims).y),  # of a rank that only the run shows
            OUTPUT_RAGGED_RANK=40,
        )
        with (
            remote_session(graphrund) as session,
            pytest.raises(tf.errors.InvalidArgumentError, match="rank 40 is above the limit"),
        ):
            session.run(gathered, {dims: [1]})


def test_sparse(check):
    rng = np.random.default_rng(1)
    cases = []
    for dtype, dims in itertools.product(TYPES, ([6], [7, 2], [3, 2, 4], [2, 0])):
        (i, v, s), (j, w, _) = sparse(rng, dims, dtype), sparse(rng, dims, dtype, shuffled=True)
        default = sample(rng, [], dtype)
        cases += [
            op(
                "SparseToDense",
                sparse_indices=i,
                output_shape=s,
                sparse_values=v,
                default_value=default,
            ),
            op(
                "SparseToDense",
                sparse_indices=j,
                output_shape=s,
                sparse_values=default,
                default_value=sample(rng, [], dtype),
                validate_indices=False,
            ),
            op("SparseReshape", input_indices=j, input_shape=s, new_shape=I([-1, 2])),
            op("SparseReorder", input_indices=j, input_values=w, input_shape=s),
            op("SparseFillEmptyRows", indices=j, values=w, dense_shape=s, default_value=default),
            op("SparseSlice", indices=i, values=v, shape=s, start=s // 2, size=s * 0 + 3),
            op("SparseConcat", indices=[i, i], values=[v, v[::-1]], shapes=[s, s], concat_dim=-1),
        ]
    for dtype, a, b in itertools.product((np.float32, np.float64), (True, False), (True, False)):
        i, v, s = sparse(rng, [5, 3] if a else [3, 5], dtype, shuffled=True)
        cases += [
            op(
                "SparseTensorDenseMatMul",
                a_indices=i,
                a_values=v,
                a_shape=s,
                b=sample(rng, [9, 5] if b else [5, 9], dtype),
                adjoint_a=a,
                adjoint_b=b,
            )
        ]
    for at, why in (([1, 0], "out of order"), ([1, 1], "repeated"), ([0, 3], "out of bounds")):
        cases += [
            op(
                "SparseToDense",
                sparse_indices=I(at),
                output_shape=I([3]),
                sparse_values=I(1),
                default_value=I(0),
            ).refused(why)
        ]
    check(
        [
            *cases,
            op(
                "SparseReshape", input_indices=I([[0]]), input_shape=I([5]), new_shape=I([2, -1])
            ).refused("multiple"),
            op(
                "SparseFillEmptyRows",
                indices=I([[4, 0]]),
                values=I([1]),
                dense_shape=I([2, 2]),
                default_value=I(0),
            ).refused("out of bounds"),
            op(
                "SparseReorder", input_indices=I([[0]]), input_values=I([1, 2]), input_shape=I([5])
            ).refused("shape"),
        ]
    )


def test_crosses(check):
    rng = np.random.default_rng(2)
    words, numbers = sparse(rng, [4, 5], np.object_), sparse(rng, [4, 6], np.int64)
    dense = [sample(rng, [4, 2], np.object_), sample(rng, [4, 1], np.int64)]
    cases = []
    for some, others in (([words, numbers], dense[:1]), ([], dense), ([words], [])):
        given = {
            key: [x[n] for x in some] for n, key in enumerate(("indices", "values", "shapes"))
        } | {"dense_inputs": others}
        cases += [
            op("SparseCrossV2", **given, sep="/"),
            op(
                "SparseCross",
                **given,
                hashed_output=False,
                num_buckets=0,
                hash_key=0,
                out_type="string",
                internal_type="int64" if others else "string",
            ),
        ]
        for n in (0, 11):
            cases += [
                op(
                    "SparseCross",
                    **given,
                    hashed_output=True,
                    num_buckets=n,
                    hash_key=956888297470,
                    out_type="int64",
                    internal_type="int64",
                )
            ]
            # TensorFlow crashes on a strong hash of dense numbers.
            cases += [
                op(
                    "SparseCrossHashed",
                    **given,
                    num_buckets=I(n),
                    strong_hash=strong,
                    salt=I([3, 4]),
                )
                for strong in {False, bool(some)}
            ]
    check(
        [
            *cases,
            op(
                "SparseCrossV2",
                indices=[],
                values=[],
                shapes=[],
                dense_inputs=[dense[0], dense[1][:2]],
                sep="",
            ).refused("rows"),
        ]
    )


def test_bins(check):
    rng = np.random.default_rng(3)
    bins = rng.integers(6, size=(3, 4))
    cases = [
        op("Bucketize", input=np.float32([np.nan, np.inf, 1]), boundaries=b) for b in ([], [1.0])
    ]
    for dtype in (np.int32, np.int64, np.float32, np.float64):
        cases += [
            op("Bucketize", input=sample(rng, [5, 9], dtype), boundaries=[-3, -0.5, 0, 0, 1, 4.5])
        ]
        for weights, binary in (
            (sample(rng, [3, 4], dtype), False),
            (dtype([]), False),
            (dtype([]), True),
        ):
            flat = {"size": I(5), "weights": weights.ravel(), "binary_output": binary}
            cases += [
                op("Bincount", arr=np.int32(bins), size=np.int32(5), weights=weights),
                op("DenseBincount", input=bins, **flat | {"weights": weights}),
                op("DenseBincount", input=bins.ravel(), **flat),
                op("RaggedBincount", splits=I([0, 5, 5, 12]), values=bins.ravel(), **flat),
                op(
                    "SparseBincount",
                    indices=np.argwhere(bins >= 0),
                    values=bins.ravel(),
                    dense_shape=I([4, 4]),
                    **flat,
                ),
            ]
    check(
        [
            *cases,
            op("DenseBincount", input=I([]), size=I(2), weights=I([])),
            op("DenseBincount", input=I([-1]), size=I(2), weights=I([])).refused("non-negative"),
            op("Bucketize", input=bins, boundaries=[2, 1]).refused("sorted"),
        ]
    )
