"""One-op TensorFlow graphs, for the core ops that no ONNX op comes down to."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from bench.op_cases import SIZES, Fed, f32, indices, values
from bench.peers import Call

LARGEST_CONSTANT = 1000


def is_fed(argument: object) -> bool:
    large = isinstance(argument, np.ndarray) and argument.size > LARGEST_CONSTANT
    return large or isinstance(argument, Fed)


class RawCase:
    """Takes the op's arguments by name. Large arrays are fed, or the op might be folded.

    In a list of them, the first stands for all.
    """

    def __init__(self, title: str, **arguments: Any) -> None:
        self.title, self.arguments = title, arguments
        self.op = getattr(tf.raw_ops, title.split(maxsplit=1)[0])
        sole = {name: x[0] if isinstance(x, list) and x else x for name, x in arguments.items()}
        self.feeds = {name: x for name, x in sole.items() if is_fed(x)}

    def bind(self, inputs: dict[str, Any]) -> Call:
        lists = {
            name: [inputs[name]] * len(items)
            for name, items in self.arguments.items()
            if name in inputs and isinstance(items, list)
        }
        return partial(self.op, **self.arguments | inputs | lists)

    def graph(self) -> tuple[bytes, list[str]]:
        """With the names of its results. The op "init" must run first."""
        with tf.Graph().as_default() as graph:
            inputs = {
                name: tf.compat.v1.placeholder(fed.dtype, fed.shape, name)
                for name, fed in self.feeds.items()
            }
            results = tf.nest.flatten(self.bind(inputs)())
            tf.compat.v1.global_variables_initializer()
        return graph.as_graph_def().SerializeToString(), [result.name for result in results]

    def eager(self) -> Call:
        arrays = {name: values(x) if isinstance(x, Fed) else x for name, x in self.feeds.items()}
        return self.bind({name: tf.constant(array) for name, array in arrays.items()})


class Draw(RawCase):
    """An op whose random numbers are not TensorFlow's. Its results are not compared."""


class Decode(RawCase):
    def __init__(self, title: str, contents: Any) -> None:
        super().__init__(title)
        self.feeds = {"contents": np.array(contents.numpy(), object)}


class Update(RawCase):
    """An op that changes variables, which start as ones. Its result is a few rows of the first."""

    def __init__(self, title: str, states: str, size: tuple[int, ...], **arguments: Any) -> None:
        super().__init__(title, **arguments)
        self.states, self.size = states.split(), size

    def bind(self, inputs: dict[str, Any]) -> Call:
        states = {name: tf.Variable(tf.ones(self.size)) for name in self.states}
        update = super().bind(inputs | {name: state.handle for name, state in states.items()})

        def step() -> Any:
            with tf.control_dependencies([update()]):
                return states[self.states[0]].sparse_read(np.arange(8))

        return step


def functions(n: int, c: int, h: int, w: int) -> Iterator[RawCase]:
    x = Fed((n, c, h, w), low=0.1)
    for op in ("Rsqrt", "Expm1", "Log1p", "Erfc"):
        yield RawCase(op, x=x)
    few = Fed((c, h, w), low=0.1, high=0.9)
    yield from (RawCase(op, x=few) for op in ("Lgamma", "Digamma", "Erfinv"))
    yield RawCase("Atan2", y=x._replace(low=-4, seed=1), x=x)
    yield RawCase("FloorDiv int32", x=x.like("int32"), y=x.like("int32", 1))
    yield RawCase("NotEqual", x=x, y=f32(1))
    yield RawCase("PopulationCount", x=x.like("int32"))
    yield RawCase("Cumprod", x=x._replace(low=0.9, high=1.1), axis=3)
    yield RawCase("CumulativeLogsumexp", x=few, axis=2)
    yield RawCase("Bucketize", input=x, boundaries=np.linspace(0, 4, c).tolist())
    bounds = np.linspace(0, 4, h * w, dtype=f32)[None]
    yield RawCase("LowerBound", sorted_inputs=bounds, values=Fed((1, c * h * w), low=0))
    yield RawCase("LRN channels last", input=Fed((2, h, w, c)), depth_radius=2, beta=0.75)


def moves(n: int, c: int, h: int, w: int) -> Iterator[RawCase]:
    x, image = Fed((n, c, h, w)), Fed((n, h, w, c))
    yield RawCase("Roll", input=x, shift=[3, 5], axis=[1, 3])
    yield RawCase("ReverseV2 channels", tensor=Fed((n * c * h * w // 3, 3)), axis=[1])
    blocks, none = [2, 2], [[0, 0], [0, 0]]
    yield RawCase("SpaceToBatchND", input=image, block_shape=blocks, paddings=none)
    yield RawCase("BatchToSpaceND", input=image, block_shape=blocks, crops=none)
    yield RawCase("SpaceToDepth channels last", input=image, block_size=2)
    inside = {"begin": [0, 1], "end": [n, c - 1], "strides": [1, 1]}
    part = Fed((n, c - 2, h, w), seed=1)
    yield RawCase("StridedSlice", input=x, **inside)
    yield RawCase("Split evenly", axis=2, value=x, num_split=4)
    yield RawCase("StridedSliceGrad", shape=x.shape, dy=part, **inside)
    yield RawCase("TensorStridedSliceUpdate", input=x, value=part, **inside)
    yield RawCase("MatrixBandPart", input=x, num_lower=3, num_upper=5)
    yield RawCase("MatrixDiag", diagonal=Fed((n * c, h)))
    yield RawCase("MatrixDiagPart", input=x)
    yield RawCase("MatrixSetDiag", input=x, diagonal=Fed((n, c, h)))
    yield RawCase("InvertPermutation", x=indices((c * h * w,), c * h * w, distinct=True))


def segments(n: int, c: int, h: int, w: int) -> Iterator[RawCase]:
    rows, count = n * c * h, c * h * w
    table, ids, flat = Fed((rows, w)), indices((rows,), rows // 8), Fed((count,))
    ordered = np.sort(values(ids))
    yield RawCase("SegmentSum", data=table, segment_ids=ordered)
    yield RawCase("SparseSegmentMean", data=table, indices=ids, segment_ids=ordered)
    for op in ("UnsortedSegmentSum", "UnsortedSegmentMax"):
        yield RawCase(op, data=table, segment_ids=ids, num_segments=rows // 8)
    parts = Fed((rows,), "int32", 0, 4)
    yield RawCase("DynamicPartition", data=table, partitions=parts, num_partitions=4)
    yield RawCase("Bincount", arr=flat.like("int32", 0, 1000), size=1000, weights=flat)

    places = np.sort(values(indices((count // 4,), rows * w, distinct=True)))
    pairs, some = np.stack(np.divmod(places, w), 1), Fed(places.shape)
    filled = {"sparse_values": some, "output_shape": np.array([rows, w]), "default_value": f32(0)}
    yield RawCase("SparseToDense", sparse_indices=pairs, **filled)
    matrix = {"a_values": some, "a_shape": [rows, w], "b": Fed((w, c))}
    yield RawCase("SparseTensorDenseMatMul", a_indices=pairs, **matrix)
    shuffled = np.random.default_rng(0).permutation(pairs)
    yield RawCase("SparseReorder", input_indices=shuffled, input_values=some, input_shape=[rows, w])
    sparse = {"indices": pairs, "values": some}
    yield RawCase("SparseFillEmptyRows", **sparse, dense_shape=[rows, w], default_value=f32(0))
    yield RawCase("SparseSlice", **sparse, shape=[rows, w], start=[1, 1], size=[rows // 2, w // 2])
    shapes = {"input_shape": [rows, w], "new_shape": [n, -1, h]}
    yield RawCase("SparseReshape", input_indices=pairs, **shapes)
    twice = {"indices": [pairs] * 2, "shapes": [[rows, w]] * 2}
    yield RawCase("SparseConcat", values=[some] * 2, concat_dim=1, **twice)
    hashed = {"num_buckets": 1000, "strong_hash": False, "salt": [1, 2], "dense_inputs": []}
    yield RawCase("SparseCrossHashed", values=[indices(some.shape, 99)] * 2, **twice, **hashed)
    splits = np.searchsorted(pairs[:, 0], np.arange(rows + 1))
    ragged = {"row_partition_tensors": [splits], "row_partition_types": ["ROW_SPLITS"]}
    yield RawCase(
        "RaggedTensorToTensor", shape=np.array([-1, w]), values=some, default_value=f32(0), **ragged
    )
    counted = {"values": some.like("int32", 0, c), "size": c, "weights": some}
    yield RawCase("RaggedBincount", splits=splits, **counted)
    yield RawCase("RaggedTensorToSparse", rt_nested_splits=[splits], rt_dense_values=some)
    picked = {"params_dense_values": some, "indices": ids, "OUTPUT_RAGGED_RANK": 1}
    yield RawCase("RaggedGather", params_nested_splits=[splits], **picked)
    yield RawCase("RaggedRange", starts=0, limits=Fed((rows,), "int32", 0, w), deltas=1)


def images(n: int, c: int, h: int, w: int) -> Iterator[RawCase]:
    photos, maps = Fed((n // 2, h * 4, w * 2, 3)), Fed((n // 2, h, w, c))
    yield RawCase("ResizeBilinear", images=photos, size=[h * 7, w * 3])
    photo = tf.cast(
        tf.image.resize(values(Fed((h, w, 3), low=0, high=255)), [h * 8, w * 8]), "uint8"
    )
    yield Decode("DecodeJpeg", tf.io.encode_jpeg(photo))
    yield Decode("DecodePng", tf.io.encode_png(photo))
    halved = Fed((n // 2, h // 2, w // 2, c), seed=1)
    yield RawCase("ResizeBilinearGrad", grads=maps, original_image=halved)
    boxes = {"boxes": Fed((w, 4), low=0, high=1), "box_ind": np.zeros(w, np.int32)}
    yield RawCase("CropAndResize", image=maps, crop_size=[14, 14], **boxes)
    turn = {"transforms": [[0.8, -0.6, h, 0.6, 0.8, -h, 0, 0]], "interpolation": "BILINEAR"}
    yield RawCase(
        "ImageProjectiveTransformV2", images=photos, output_shape=photos.shape[1:3], **turn
    )
    window = {"strides": [1, 2, 2, 1], "padding": "SAME"}
    yield RawCase("ExtractImagePatches", images=maps, ksizes=[1, 3, 3, 1], rates=[1] * 4, **window)
    pooled = {"ksize": [1, 2, 2, 1], **window}
    peaks = tf.raw_ops.MaxPool(input=values(maps), **pooled).numpy()
    yield RawCase("MaxPoolGrad", orig_input=maps, orig_output=peaks, grad=halved, **pooled)
    yield RawCase("AvgPoolGrad", orig_input_shape=maps.shape, grad=halved, **pooled)
    volume, cubes = (
        Fed((1, n * 2, h // 2, w // 2, c)),
        {"ksize": [1, 2, 2, 2, 1], "padding": "SAME"},
    )
    cubes["strides"] = cubes["ksize"]
    peaks = tf.raw_ops.MaxPool3D(input=values(volume), **cubes).numpy()
    yield RawCase("MaxPool3DGrad", orig_input=volume, orig_output=peaks, grad=peaks, **cubes)
    sizes = [3, 3, c, c]
    yield RawCase(
        "Conv2DBackpropFilter", input=maps, filter_sizes=sizes, out_backprop=halved, **window
    )


def random(n: int, c: int, h: int, w: int) -> Iterator[RawCase]:
    seed = Fed((2,), "int64", 0, 100)
    for op in ("StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal"):
        yield RawCase(op, shape=[n, c, h, w], seed=seed)
    yield RawCase("StatelessRandomUniformInt", shape=[n, c, h, w], seed=seed, minval=0, maxval=w)
    yield Draw("StatelessMultinomial", logits=Fed((c, h * w)), num_samples=n, seed=seed)
    rates = Fed((h * w,), low=0.5, high=20)
    yield Draw("RandomGamma", shape=[n * 2], alpha=rates)
    yield Draw("RandomPoissonV2", shape=[n * 2], rate=rates)
    yield Draw("RandomShuffle", value=Fed((c * h * w,)))


def updates(n: int, c: int, h: int, w: int) -> Iterator[RawCase]:
    size, rate = (n * c * h, w), {"lr": 1e-3}
    dense = {"grad": Fed(size), **rate}
    powers = {"beta1_power": 0.9, "beta2_power": 0.999, "beta1": 0.9, "beta2": 0.999}
    yield Update("ResourceApplyAdam", "var m v", size, epsilon=1e-7, **powers, **dense)
    yield Update("ResourceApplyKerasMomentum", "var accum", size, momentum=0.9, **dense)
    rows, some = indices((c * h,), size[0], distinct=True), Fed((c * h, w))
    yield Update("ResourceSparseApplyAdagrad", "var accum", size, grad=some, indices=rows, **rate)
    yield Update("ResourceScatterAdd", "resource", size, indices=rows, updates=some)
    yield Update("AssignAddVariableOp", "resource", size, value=Fed(size))


def raw_cases() -> Iterator[RawCase]:
    for family in functions, moves, segments, images, random, updates:
        yield from family(*SIZES["large"])
