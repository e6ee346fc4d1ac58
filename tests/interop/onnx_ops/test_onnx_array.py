"""ONNX's ops on shapes, slices, indices and extents, beyond the package's node tests."""

import itertools

import numpy as np
import pytest
from onnx import helper, numpy_helper

import graphrun
from onnx_models import Const, assert_same, example, load, one

MOST = np.iinfo(np.int64).max
node = helper.make_node


def ints(*items):
    return np.array(items, np.int64)


def floats(*items):
    return np.array(items, np.float32)


def data(*shape, dtype=np.float32):
    return np.random.default_rng(shape).uniform(0, 50, shape).astype(dtype)


def both(op, x, *operands, **attrs):
    """With the operands fed, and as constants."""
    constants = [None if each is None else Const(each) for each in operands]
    return [one(op, x, *operands, **attrs), one(op, x, *constants, **attrs)]


def with_lengths(*examples):
    """ONNX Runtime loads a Resize only if the length of its sizes is declared."""
    for each in examples:
        for declared in each.model.graph.input[1:]:
            declared.type.tensor_type.shape.dim[0].dim_value = len(each.feeds[declared.name])
    return examples


X = data(2, 3, 4)
EMPTY = data(2, 0, 4)
IMAGE = data(2, 3, 5, 7)
WORDS = np.array([["pear", "", "fig"], ["fig", "figs", "pear"]], object)


def test_shapes(onnx_check):
    onnx_check(
        *(one(op, x) for op in ("Shape", "Size", "Transpose") for x in (EMPTY, data(), WORDS)),
        *both("Reshape", X, ints(0, -1, 2)),
        *both("Reshape", EMPTY, ints(0, 0, 2, 2)),
        *both("Reshape", EMPTY, ints(0, 7), allowzero=1),
        *(one("Flatten", x, axis=axis) for x in (X, EMPTY) for axis in (-3, 1, 3)),
        one("Squeeze", data(1, 3, 1), axes=[2], opset=7),
        one("Squeeze", data(1, 3, 1)),
        one("Unsqueeze", X, axes=[-1, 0], opset=11),
        *both("Expand", data(3, 1), ints(2, 1, 0)),
        *both("Expand", WORDS, ints(1)),
        *both("Tile", X, ints(1, 0, 2)),
        one("ConstantOfShape", ints()),
        one("ConstantOfShape", ints(2, 3), value=numpy_helper.from_array(np.array([True]))),
        *(one("Range", *ints(*bounds)) for bounds in [(5, 1, 1), (1, 5, -1), (9, -2, -3)]),
        *(one("Trilu", X, np.int64(k), upper=up) for k in (-9, -1, 2, 9) for up in (0, 1)),
        *(one("EyeLike", data(3, 4), k=k) for k in (-5, -1, 3)),
        one("Concat", EMPTY, X, Const(X), axis=-2),
        one("Split", X, split=[1, 0, 3], axis=2, outputs=3, opset=7),
        one("Split", data(7), num_outputs=3, outputs=3),
    )


def test_slices(onnx_check):
    rng = np.random.default_rng(1)
    examples = [one("Slice", X, starts=[1, -2], ends=[MOST, 3], opset=7)]
    for _ in range(25):
        axes = rng.permutation(3)[: rng.integers(1, 4)] - 3 * rng.integers(2)
        starts, ends = rng.choice([-MOST, -5, -2, -1, 0, 1, 2, 9], (2, len(axes)))
        examples += both("Slice", X, starts, ends, axes, rng.choice([-2, -1, 1, 3], len(axes)))
    onnx_check(*examples)


def test_known_dimensions_survive_arithmetic_on_shapes(client, tmp_path):
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Gather", ["shape", "last"], ["width"]),
        node("Unsqueeze", ["width", "zero"], ["widths"]),
        node("Slice", ["shape", "zero", "two"], ["leading"]),
        node("Concat", ["leading", "one", "widths"], ["wanted"], axis=0),
        node("Reshape", ["x", "wanted"], ["y"]),
        node("Reshape", ["x", "heads"], ["z"]),
    ]
    constants = {"last": np.int64(-1), "zero": ints(0), "one": ints(1), "two": ints(2)}
    inputs = {name: Const(value) for name, value in constants.items()}
    model = example(nodes, {"x": X, "heads": Const(ints(0, 0, -1, 2)), **inputs}, ["y", "z"]).model
    with load(client, tmp_path, model) as session:
        shapes = session.output_shapes([[None, 3, 8]])
    assert [list(shape) for shape in shapes] == [[None, 3, 1, 8], [None, 3, 4, 2]]


def test_pads(onnx_check):
    rng = np.random.default_rng(2)
    examples = [
        one("Pad", X, pads=[0, 1, 2, 1, 0, -1], value=1.5, opset=7),
        one("Pad", EMPTY, ints(0, 1, 0, 0, 1, 1)),
        *both("Pad", X, ints(1, 2, 0, 1), np.float32(3), ints(-1, 0)),
        *both("CenterCropPad", IMAGE, ints(2, 8), axes=[-1, 2]),
    ]
    for mode, _ in itertools.product(("constant", "reflect", "edge", "wrap"), range(4)):
        pads = rng.integers(0 if mode == "wrap" else -1, 3, 6)
        examples += both("Pad", data(5, 6, 5, dtype=np.int32), pads, mode=mode)
    onnx_check(*examples)


def test_wrapping_goes_around_many_times(client, tmp_path):
    each = one("Pad", X, ints(0, 11, 1, 5, 0, 30), mode="wrap")
    with load(client, tmp_path, each.model) as session:
        (got,) = session.execute(each.feeds)
    assert_same(got, np.pad(X, [(0, 5), (11, 0), (1, 30)], "wrap"))


def test_gathers_and_scatters(onnx_check):
    rng = np.random.default_rng(3)
    examples = [
        *both("Gather", WORDS, np.int32([[-1, 0]]), axis=-1),
        *both("Gather", X, ints(), axis=1),
        *both("GatherND", X, rng.integers(-3, 3, (2, 5, 1)), batch_dims=1),
        *both("GatherND", X, rng.integers(-4, 4, (2, 3, 1)), batch_dims=2),
        one("ScatterND", WORDS, ints([-1, -2]), np.array(["plum"], object)),
        one("ScatterND", X > 25, ints([0], [0]), X < 9, reduction="add"),
        one("ReverseSequence", X, ints(2, 1, 2)),
        one("OneHot", floats(1, -1, 7), floats(3), floats(2, 5), axis=0),
    ]
    for axis in range(-1, 3):
        indices = rng.integers(-2, 2, (2, 2, 3))
        examples += both("GatherElements", X, indices, axis=axis)
        examples += [
            one("ScatterElements", X, indices, data(2, 2, 3), axis=axis, reduction=reduction)
            for reduction in ("none", "add", "mul", "min", "max")
        ]
    onnx_check(*examples)


def test_many_indices(onnx_check):
    """Threads share narrow slices if the indices keep near each other."""
    rng = np.random.default_rng(6)
    x = rng.integers(-9, 9, (70, 25, 20)).astype(np.float32)
    examples = []
    for axis, size in enumerate(x.shape):
        indices = rng.integers(0, size, x.shape)
        examples.append(one("GatherElements", x, indices, axis=axis))
        examples.append(one("ScatterElements", x, indices, x, axis=axis, reduction="add"))
    places = rng.integers(0, x.size, (x.size, 1))
    for indices in (places, np.sort(places, 0), places - 1 - places.min()):
        examples.append(one("ScatterND", x.ravel(), indices, x.ravel(), reduction="max"))
    onnx_check(*examples)


def test_the_mean_of_integers_does_not_overflow(client, tmp_path):
    x, updates = ints(MOST, -MOST, 5), ints(MOST, MOST - 1, -MOST + 1)
    each = one("ScatterElements", x, ints(0, 0, 1), updates, reduction="mean", opset=29)
    with load(client, tmp_path, each.model) as session:
        assert_same(session.execute(each.feeds)[0], ints(MOST - 1, -MOST, 5))


def test_finding_elements(onnx_check):
    repeats = np.random.default_rng(4).integers(-1, 1, (2, 9, 2))
    onnx_check(
        *(one("NonZero", x) for x in (repeats, EMPTY, X > 25)),
        *both("Compress", X, np.array([False, True]), axis=-1),
        one("Compress", WORDS, np.array([False, False])),
        *(one("Unique", x, outputs=4, sorted=s) for x in (repeats, WORDS) for s in (0, 1)),
        *(one("Unique", repeats.astype(np.float32), outputs=4, axis=axis) for axis in (1, -1)),
    )


def test_blocks(onnx_check):
    onnx_check(
        *(one("DepthToSpace", data(2, 18, 2, 3), blocksize=3, mode=m) for m in ("DCR", "CRD")),
        one("SpaceToDepth", data(2, 3, 4, 6), blocksize=2, opset=7),
        one(
            "Col2Im",
            data(2, 12, 12),
            Const(ints(5, 6)),
            Const(ints(2, 3)),
            strides=[2, 1],
            dilations=[1, 2],
            pads=[1, 0, 0, 2],
        ),
    )


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing(onnx_check, mode):
    rng = np.random.default_rng(5)
    examples = []
    for mapping in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"):
        for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"):
            attrs = {"coordinate_transformation_mode": mapping, "nearest_mode": rounding}
            scales = floats(1, 1, *rng.choice([0.4, 0.7, 1.5, 2, 3], 2))
            sizes = ints(2, 3, *rng.integers(1, 16, 2))
            examples.append(one("Resize", IMAGE, None, Const(scales), mode=mode, **attrs))
            examples.append(one("Resize", IMAGE, None, None, sizes, mode=mode, **attrs))
    onnx_check(*with_lengths(*examples))


def test_resizing_of_other_ranks_types_and_versions(onnx_check):
    scales, nothing = floats(1, 1, 2, 1.5), Const(floats())
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    region = floats(0, 0, -0.3, 0.2, 1, 1, 0.9, 1.4)
    examples = with_lengths(
        *(one("Upsample", IMAGE, scales=scales, mode=m, opset=7) for m in ("nearest", "linear")),
        one("Upsample", IMAGE, scales, opset=9),
        one("Resize", IMAGE, floats(1, 1, 0.6, 1.5), opset=10),
        one("Resize", IMAGE, nothing, nothing, ints(2, 3, 4, 9), mode="linear", opset=11),
        one("Resize", IMAGE, None, floats(1, 1, 1, 1)),
        one("Resize", data(2, 3, 5, 7, dtype=np.uint8), None, floats(2, 0.5, 3, 2)),
        one("Resize", data(2, 2, 3, 4, 5), None, floats(1, 1, 2, 0.5, 3), mode="linear"),
        one("Resize", IMAGE, None, floats(1, 2, 1.5, 1), mode="linear"),
        one("Resize", data(0, 3, 5, 7), None, scales),
        one("Resize", data(6), None, floats(2.5)),
        *(
            one("Resize", IMAGE, region, None, ints(2, 3, 6, 4), mode=mode, **crop)
            for mode in ("nearest", "linear")
        ),
    )
    onnx_check(*examples)


def test_resizing_follows_a_change_of_layout(onnx_check):
    nodes = [
        node("Transpose", ["x"], ["planes"], perm=[0, 3, 1, 2]),
        node("Resize", ["planes", "", "", "sizes"], ["y"], mode="linear"),
    ]
    onnx_check(*with_lengths(example(nodes, {"x": IMAGE, "sizes": ints(2, 7, 8, 4)}, ["y"])))


INVALID = [
    (one("Reshape", X, ints(0, 0, 0, 0)), "dimension 3"),
    (one("Reshape", X, Const(ints(0, 5, -1))), "cannot reshape"),
    (one("Flatten", X, axis=4), "axis"),
    (one("Unsqueeze", X), "axes are missing"),
    (one("Split", data(5), num_outputs=4, outputs=4), "cannot split"),
    (one("Slice", X, ints(0), ints(1), ints(0), ints(0)), "step"),
    (one("Slice", X, ints(0, 0), ints(1, 1), ints(0, -3)), "more than once"),
    (one("Slice", X, ints(0, 0), ints(1)), "the ends"),
    (one("Expand", X, ints(5)), "broadcast"),
    (one("Gather", X, ints(-3)), "index -3"),
    (one("GatherND", X, ints([0]), batch_dims=5), "batch dimensions"),
    (one("GatherElements", X, ints([[2]])), "index 2"),
    (one("GatherElements", X, np.zeros((1, 4, 1), np.int64)), "reach past"),
    (one("ScatterElements", X, ints([[0]]), X), "the updates"),
    (one("ScatterND", WORDS, ints([0, 0]), WORDS[0, :1], reduction="mean"), "mean"),
    (one("TensorScatter", X, data(2, 2, 4), ints(0, 2), opset=24), "index 3"),
    (one("Pad", X, ints(1, 1)), "the amounts"),
    (one("Pad", X, ints(-2, 0, 0, -1, 0, 0)), "too short to crop"),
    (one("Pad", X, ints(MOST, 0, 0, 0, 0, 0)), "too large"),
    (one("Pad", EMPTY, ints(0, 1, 0, 0, 0, 0), mode="wrap"), "too short"),
    (one("Resize", X), "either scales or sizes"),
    (one("Resize", X, None, floats(1, np.nan, 1)), "scale"),
    (one("Resize", X, None, floats(1, 1e30, 1)), "side"),
    (one("Resize", X, None, floats(2, 2)), "the scales"),
    (one("Resize", EMPTY, None, None, ints(2, 1, 4)), "empty"),
    (one("Col2Im", data(1, 4, 5), Const(ints(3, 3)), ints(2, 2)), "shape"),
    (one("DepthToSpace", IMAGE, blocksize=2), "divisible"),
    (one("ImageDecoder", np.array([1, 2, 3], np.uint8)), "neither JPEG nor PNG"),
]


@pytest.mark.parametrize(("each", "cause"), INVALID, ids=[cause for _, cause in INVALID])
def test_invalid_arguments(client, tmp_path, each, cause):
    with (
        pytest.raises(graphrun.Error, match=cause) as caught,
        load(client, tmp_path, each.model) as session,
    ):
        session.execute(each.feeds)
    assert caught.value.status == "INVALID_ARGUMENT"
