"""ONNX's convolutions, pools, normalisations, losses and sampling, against ONNX Runtime."""

import numpy as np
import pytest

import graphrun
from onnx_models import Const, one

SAME = ["SAME_UPPER", "SAME_LOWER"]


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def floats(rng, *shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def ints(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def either(rng, x):
    return Const(x) if rng.integers(2) else x


def test_conv(onnx_check, rng):
    examples = []
    for i in range(45):
        rank, groups = i % 3 + 1, int(rng.integers(1, 4))
        each, outputs = ints(rng, 1, 3, 2)
        attrs = {"strides": ints(rng, 1, 3, rank), "group": groups}
        if i % 5 < 2:
            attrs["auto_pad"] = SAME[i % 5]
        else:
            attrs |= {"pads": ints(rng, 0, 2, 2 * rank), "dilations": ints(rng, 1, 2, rank)}
        x = floats(rng, 2, groups * each, *ints(rng, 5, 8, rank))
        w = either(rng, floats(rng, groups * outputs, each, *ints(rng, 1, 3, rank)))
        bias = either(rng, floats(rng, groups * outputs)) if i % 4 else None
        examples.append(one("Conv", x, w, bias, opset=[7, 22][i % 2], **attrs))
    onnx_check(*examples, one("Conv", floats(rng, 0, 2, 4), floats(rng, 3, 2, 2)))


def test_conv_transpose(onnx_check, rng):
    examples = []
    for i in range(48):
        rank, groups = i % 3 + 1, int(rng.integers(1, 3))
        sides, strides = ints(rng, 3, 4, rank), ints(rng, 1, 3, rank)
        attrs = {"strides": strides, "group": groups, "dilations": ints(rng, 1, 2, rank)}
        attrs["output_padding"] = [int(rng.integers(stride)) for stride in strides]
        if i % 4 == 0:
            attrs["auto_pad"] = SAME[i // 4 % 2]
        elif i % 4 == 1:
            attrs["output_shape"] = [n * s - 1 for n, s in zip(sides, strides, strict=True)]
        else:
            attrs["pads"] = ints(rng, 0, 2, 2 * rank)
        w = either(rng, floats(rng, 2 * groups, 3, *ints(rng, 3, 4, rank)))
        x = floats(rng, 2, 2 * groups, *sides)
        examples.append(one("ConvTranspose", x, w, floats(rng, 3 * groups), **attrs))
    onnx_check(*examples)


def test_pools(onnx_check, rng):
    examples = []
    for i in range(30):
        rank = i % 3 + 1
        attrs = {"kernel_shape": ints(rng, 2, 3, rank), "strides": ints(rng, 1, 2, rank)}
        if i % 5 < 2:
            attrs["auto_pad"] = SAME[i % 5]
        else:
            attrs |= {"pads": ints(rng, 0, 1, 2 * rank), "ceil_mode": int(rng.integers(2))}
        x = floats(rng, 2, 3, *ints(rng, 5, 8, rank))
        dilated = {"dilations": ints(rng, 1, 2, rank)} if "pads" in attrs else {}
        examples += [
            one("MaxPool", x, outputs=2, storage_order=i % 2, **attrs, **dilated),
            one("AveragePool", x, **attrs, **dilated),
            one("AveragePool", x, count_include_pad=1, **attrs),
            one("LpPool", x, p=i % 2 + 2, **attrs, **dilated),
        ]
    x = floats(rng, 2, 3, 4, 5)
    examples += [one(f"Global{kind}Pool", x, opset=13) for kind in ("Max", "Average", "Lp")]
    onnx_check(*examples, one("MaxPool", np.int8(x * 20), outputs=2, kernel_shape=[2, 2]))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_norms_of_rows(onnx_check, rng, dtype):
    examples = []
    for length in [2, 15, 16, 17, 63, 64, 130, 2051]:
        x = floats(rng, 3, 2, length, dtype=dtype)
        for axis in [-1, 1]:
            scale, bias = (either(rng, floats(rng, *x.shape[axis:], dtype=dtype)) for _ in "ab")
            examples.append(one("LayerNormalization", x, scale, bias, axis=axis, outputs=3))
            examples.append(one("RMSNormalization", x, scale, axis=axis, epsilon=0.25))
    onnx_check(*examples, **({"rtol": 1e-6, "atol": 1e-6} if dtype == np.float64 else {}))


@pytest.mark.parametrize("length", [100, 768, 100_000])
def test_layer_norm_loses_nothing_to_a_large_mean(onnx_execute, rng, length):
    x = floats(rng, 3, length) + np.float32(1e5)
    (got,) = onnx_execute(one("LayerNormalization", x, Const(np.ones(length, np.float32))))
    centred = x - x.mean(1, np.float64, keepdims=True)
    np.testing.assert_allclose(got, centred / np.sqrt(centred.var(1)[:, None] + 1e-5), atol=1e-5)


def test_norms_of_channels(onnx_check, rng):
    x = floats(rng, 2, 6, 4, 5)
    scale, bias, mean = floats(rng, 3, 6)
    statistics = [scale, bias, mean, np.abs(mean)]
    onnx_check(
        *(one("BatchNormalization", x, *statistics, opset=opset) for opset in (7, 9, 15)),
        one("BatchNormalization", x[..., 0, 0], *map(Const, statistics), epsilon=0.5),
        one("BatchNormalization", x, *np.abs(floats(rng, 4, 6, 4, 5)), spatial=0, opset=7),
        one("BatchNormalization", x, *statistics, training_mode=1, momentum=0.7, outputs=3),
        one("InstanceNormalization", x[..., 0], scale, bias),
        one("GroupNormalization", x, scale, bias, num_groups=3, opset=21),
        one("MeanVarianceNormalization", x, axes=[1, 3]),
        one("LRN", x, size=3, alpha=0.5, beta=0.6, bias=2.0),
    )


def test_losses(onnx_check, rng):
    scores, labels = floats(rng, 3, 4, 5), rng.integers(0, 4, (3, 5))
    onnx_check(
        *(
            one(op, scores, labels, weights, reduction=reduction, opset=13, **ignored)
            for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
            for reduction in ("none", "sum", "mean")
            for weights, ignored in [(None, {"ignore_index": 2}), (np.abs(floats(rng, 4)), {})]
        )
    )


def test_grid_sample(onnx_check, rng):
    onnx_check(
        *(
            one(
                "GridSample",
                floats(rng, 2, 3, *ints(rng, 2, 6, rank)),
                floats(rng, 2, *[4] * rank, rank) * 2,
                mode=mode,
                padding_mode=padding,
                align_corners=corners,
                opset=20,
            )
            for mode, rank in [("linear", 2), ("linear", 3), ("nearest", 2), ("cubic", 2)]
            for padding in ("zeros", "border", "reflection")
            for corners in (0, 1)
        )
    )


def test_deform_conv(onnx_check, rng):
    x, w = floats(rng, 2, 4, 7, 6), floats(rng, 6, 2, 3, 2)
    offsets, mask = floats(rng, 2, 24, 3, 5), floats(rng, 2, 12, 3, 5)
    attrs = {"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [1, 2]}
    onnx_check(one("DeformConv", x, w, offsets, floats(rng, 6), mask, pads=[1, 0, 0, 1], **attrs))


def test_boxes(onnx_check, rng):
    x, images = floats(rng, 2, 3, 9, 11), rng.integers(0, 2, 20)
    corners = np.sort(floats(rng, 20, 2, 2) * 12 + 8, 1).reshape(20, 4)
    bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    boxes, scores = np.abs(floats(rng, 2, 30, 4)), floats(rng, 2, 3, 30)
    limits = [np.int64([7]), np.float32([0.3]), np.float32([0.1])]
    onnx_check(
        *(
            one("RoiAlign", x, corners, images, mode=mode, sampling_ratio=n, opset=opset, **bins)
            for mode in ("avg", "max")
            for n in (0, 2)
            for opset in (10, 16)
        ),
        *(
            one("NonMaxSuppression", boxes, scores, *limits[:given], center_point_box=given % 2)
            for given in range(4)
        ),
    )


def ones(*shape):
    return np.ones(shape, np.float32)


IMAGE, FILTER = ones(1, 4, 5, 5), ones(2, 4, 3, 3)
INVALID = [
    (one("Conv", IMAGE, ones(2, 2, 3, 3)), "shape|channels"),
    (one("Conv", IMAGE, FILTER, ones(1)), "the bias"),
    (one("Conv", IMAGE, FILTER, strides=[1]), "strides"),
    (one("Conv", IMAGE, FILTER, group=0), "group"),
    (one("Conv", IMAGE, FILTER, kernel_shape=[2, 2]), "shape"),
    (one("Conv", ones(4), ones(4)), "3 dimensions"),
    (one("ConvTranspose", IMAGE, FILTER), "shape"),
    (one("MaxPool", IMAGE), "kernel_shape"),
    (one("MaxUnpool", ones(1, 1, 1), np.array([[[2]]]), kernel_shape=[2]), "index|indices"),
    (one("GlobalAveragePool", ones(4)), "dimensions|rank"),
    (one("BatchNormalization", IMAGE, *[ones(3)] * 4), "channels"),
    (one("GroupNormalization", IMAGE, ones(4), ones(4), num_groups=3), "groups|reshape"),
    (one("LayerNormalization", IMAGE, ones(5), axis=4), "axis"),
    (one("SoftmaxCrossEntropyLoss", ones(1, 3), np.array([3])), "index|indices"),
    (one("GridSample", IMAGE, ones(1, 2, 2, 1)), "shape"),
    (one("RoiAlign", IMAGE, ones(1, 4), np.array([1])), "index|indices"),
    (one("RoiAlign", IMAGE, ones(1, 4) * np.nan, np.array([0])), "NaN"),
    (one("DeformConv", IMAGE, FILTER, ones(1, 18, 2, 2)), "shape"),
]


@pytest.mark.parametrize(("case", "cause"), INVALID, ids=range(len(INVALID)))
def test_invalid(onnx_execute, case, cause):
    with pytest.raises(graphrun.Error, match=cause):
        onnx_execute(case)
