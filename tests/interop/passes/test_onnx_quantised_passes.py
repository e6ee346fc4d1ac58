"""Statically quantised graphs stay in bytes, and each layer is within a step of ONNX Runtime's."""

import itertools

import numpy as np
import pytest

import onnx_models
from onnx_nets import Net

MAPS = {"ToBytes": "Map", "FromBytes": "Map"}


class Quantised(Net):
    """Puts pairs of QuantizeLinear and DequantizeLinear where ONNX Runtime's quantiser does."""

    def __init__(self, *shape, codes=np.uint8, weights=np.int8, per_channel=True):
        super().__init__(*shape)
        self.codes, self.weight_codes, self.per_channel = codes, weights, per_channel
        self.steps = {}

    def rounded(self, x, scale=0.031, zero=121):
        settings = np.float32(scale), self.codes(zero + np.iinfo(self.codes).min)
        y = self("DequantizeLinear", self("QuantizeLinear", x, *settings), *settings)
        self.steps[y] = scale
        return y

    def weights(self, *shape, axis=0):
        each = shape[axis : axis + 1] if self.per_channel else ()
        least = np.iinfo(self.weight_codes).min
        codes = self.rng.integers(least, least + 256, shape).astype(self.weight_codes)
        scale = self.rng.uniform(0.005, 0.015, each) / np.sqrt(codes.size / shape[axis])
        zero = np.zeros(each) if least else self.rng.integers(120, 136, each)
        settings = np.asarray(scale, np.float32), np.asarray(zero, self.weight_codes)
        return self("DequantizeLinear", codes, *settings, axis=axis)

    def bias(self, count):
        codes = self.rng.integers(-3000, 3000, count, np.int32)
        return self("DequantizeLinear", codes, np.float32(1.3e-4))

    def conv(self, x, inputs, outputs, side=3, group=1, **attrs):
        operands = x, self.weights(outputs, inputs // group, side, side), self.bias(outputs)
        return self("Conv", *operands, pads=[side // 2] * 4, group=group, **attrs)


@pytest.fixture
def kernels(client, tmp_path):
    """Checks a net against ONNX Runtime, and lists the kernels that it ran."""

    def run(net, *outputs, steps=1):
        case = net.example(*outputs)
        with onnx_models.load(client, tmp_path, case.model) as session:
            results, profile = session.profile(list(outputs), case.feeds)
        wanted = onnx_models.oracle(case.model).run(None, case.feeds)
        for name, got, want in zip(outputs, results, wanted, strict=True):
            assert len(np.unique(want)) > 8
            onnx_models.assert_same(got, want, atol=1e-4 + steps * net.steps.get(name, 0))
            assert np.mean(~np.isclose(got, want, atol=1e-4)) < 0.01
        return [MAPS.get(step.kernel, step.kernel) for step in profile]

    return run


BYTES = [np.uint8, np.int8]
LAYERS = [(3, 20, 7, 1), (8, 70, 1, 1), (20, 20, 3, 20), (16, 16, 3, 4), (4, 8, 5, 4)]


@pytest.mark.parametrize(
    ("codes", "weights", "per_channel"), list(itertools.product(BYTES, BYTES, [True, False]))
)
def test_layers(kernels, codes, weights, per_channel):
    for i, (inputs, *rest) in enumerate(LAYERS):
        net = Quantised(2, inputs, 9, 8, codes=codes, weights=weights, per_channel=per_channel)
        y = net.conv(net.rounded("x"), inputs, *rest, strides=[1 + i % 2] * 2)
        y = [y, net("Relu", y), net("Clip", y, -0.4, 0.7)][i % 3]
        ran = kernels(net, net.rounded(y, 0.013, 77))
        assert [name for name in ran if name != "Transpose"] == ["Map", "ByteConv", "Map"]


@pytest.mark.parametrize("codes", BYTES)
def test_residual_network(kernels, codes):
    net = Quantised(2, 3, 12, 12, codes=codes)
    x = net("Pad", net.rounded("x"), np.int64([0, 0, 0, 0, 0, 0, 1, 1]))
    x = net.rounded(net("Relu", net.conv(net.rounded(x), 3, 8)), 0.02, 0)
    x = net.rounded(net("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 0.02, 0)
    y = net.rounded(net.conv(x, 8, 8), 0.0173)
    x = net.rounded(net("Relu", net("Add", x, y)), 0.0291, 5)
    x = net.rounded(net("Flatten", net.rounded(net("GlobalAveragePool", x))))
    x = net.rounded(net("Gemm", x, net.weights(50, 8), net.bias(50), transB=1))
    assert kernels(net, x) == [
        *["Map", "Pad", "Transpose", "ByteConv", "MaxPool", "ByteConv"],
        *["Map", "ReduceMean", "Map", "ByteMatMul", "Map"],
    ]


@pytest.mark.parametrize(("filler", "absorbed"), [(0.0, True), (0.31, False)])
def test_padding_is_absorbed(kernels, filler, absorbed):
    net = Quantised(1, 4, 7, 7)
    x = net.rounded(net.conv(net.rounded("x"), 4, 8))
    x = net.rounded(net("Pad", x, np.int64([0, 0, 0, 0, 0, 0, 1, 1]), filler))
    assert ("Pad" not in kernels(net, net.conv(x, 8, 8, group=8, strides=[2, 2]))) == absorbed


def test_padding_with_another_code_stays(kernels):
    net = Quantised(1, 4, 7, 7)
    settings = np.float32(0.031), np.uint8(121)
    x = net("QuantizeLinear", net.conv(net.rounded("x"), 4, 8), *settings)
    x = net("Pad", x, np.int64([0, 0, 0, 0, 0, 0, 1, 1]), np.uint8(0))
    assert "Pad" in kernels(net, net.conv(net("DequantizeLinear", x, *settings), 8, 8))


@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize("weights", BYTES)
def test_images_that_are_run_in_pieces(kernels, batch, weights):
    net = Quantised(batch, 8, 130, 90, weights=weights)
    x = net.rounded("x")
    y = net.rounded(net.conv(x, 8, 96, side=1), 0.0173)
    y = net.rounded(net("HardSwish", y), 0.0173, 30)
    y = net.rounded(net.conv(y, 96, 96, group=96), 0.0173)
    y = net.rounded(net("MaxPool", y, kernel_shape=[3, 3], pads=[1] * 4), 0.0173)
    y = net.rounded(net("Add", net.rounded(net.conv(y, 96, 8, side=1), 0.0173), x), 0.0473)
    assert kernels(net, y).count("ByteConv") == 3


@pytest.mark.parametrize(("rows", "others"), [(5, 5), (5, 1), (1, 5)])
@pytest.mark.parametrize("in_bytes", [True, False])
def test_a_residual_may_broadcast(kernels, rows, others, in_bytes):
    net = Quantised(rows, 33)
    net.inputs["other"] = net.random(others, 70)
    y = net("MatMul", net.rounded("x"), net.weights(33, 70, axis=1))
    if in_bytes:
        y = net("Add", net.rounded(y, 0.0071), net.rounded("other", 0.0213, 99))
        assert kernels(net, net.rounded(y)) == ["Map", "Map", "ByteMatMul", "Map"]
    else:
        assert kernels(net, net("Add", y, "other")) == ["Map", "ByteMatMul"]


def test_joins(kernels):
    for scale, requantised in (0.031, []), (0.0173, ["ByteMap"]):
        net = Quantised(1, 4, 6, 6)
        x = net.rounded(net.conv(net.rounded("x"), 4, 4))
        x = net.rounded(net("Concat", x, net.rounded(net.conv(x, 4, 4), scale), axis=1))
        ran = [name for name in kernels(net, net.conv(x, 8, 4)) if name != "Transpose"]
        assert ran == ["Map", "ByteConv", "ByteConv", *requantised, "Concat", "ByteConv"]


@pytest.mark.parametrize("codes", BYTES)
def test_activations_are_tables(kernels, codes):
    formulas = [
        lambda net, x: net("Mul", x, net.rounded(net("Sigmoid", x), 1 / 255, 0)),
        lambda net, x: net("HardSwish", x),
        lambda net, x: net("LeakyRelu", x, alpha=0.13),
    ]
    for formula in formulas:
        net = Quantised(3, 333, codes=codes)
        y = net.rounded(formula(net, net.rounded("x")), 0.0173, 30)
        assert kernels(net, y) == ["Map", "ByteMap", "Map"]
    net = Quantised(3, 333, codes=codes)
    x = net.rounded("x")
    others = net.random(333), net.rounded("x", 0.05), np.float32([[[1.3]]])
    assert "ByteMap" not in kernels(net, *(net.rounded(net("Mul", x, y)) for y in others))


def test_every_value_can_be_fetched(kernels):
    net = Quantised(1, 4, 6, 6)
    x = net.rounded("x")
    y = net.rounded(sums := net.conv(x, 4, 4))
    kernels(net, x, sums, y, net.rounded(net("Add", x, y), 0.0473), net.nodes[2].output[0])


def test_what_is_no_product_of_bytes(kernels):
    net = Quantised(9, 12)
    x = net.rounded("x")
    scaled_by_rows = net("MatMul", x, net.weights(12, 12, axis=0))
    float_image = net("MatMul", "x", net.weights(12, 12, axis=1))
    turned = net("Gemm", x, net.weights(9, 12, axis=1), transA=1)
    negative = net("MatMul", net.rounded("x", -0.03), net.weights(12, 12, axis=1))
    other_filler = net("Pad", x, np.int64([1, 1, 1, 1]), 0.123)
    ran = kernels(net, scaled_by_rows, float_image, turned, negative, other_filler)
    assert ran.count("MatMul") == 4


def test_weights_that_are_quantised_in_the_graph(kernels):
    net = Quantised(2, 40, 5, 5)
    settings = np.full(40, 0.02, np.float32), np.zeros(40, np.int8)
    codes = net("QuantizeLinear", net.random(40, 40, 3, 3), *settings, axis=0)
    weights = net("DequantizeLinear", codes, *settings, axis=0)
    assert "ByteConv" in kernels(net, net("Conv", net.rounded("x"), weights))


def test_operator_form(kernels):
    net = Quantised(2, 8, 6, 6, weights=np.uint8)
    own = np.float32(0.0173), np.uint8(121)
    other = np.float32(0.0291), np.uint8(100)

    def contrib(op, *operands, **attrs):
        return net(op, *operands, domain="com.microsoft", **attrs)

    def floats(codes):
        y = net("DequantizeLinear", codes, *other)
        net.steps[y] = other[0]
        return y

    def weights(*shape):
        scales = net.rng.uniform(0.001, 0.002, shape[0]).astype(np.float32)
        return net.rng.integers(0, 256, shape, np.uint8), scales, np.full(shape[0], 130, np.uint8)

    x = net("QuantizeLinear", "x", *own)
    bias = net.rng.integers(-9999, 9999, 8, np.int32)
    y = net("QLinearConv", x, *own, *weights(8, 8, 3, 3), *other, bias, pads=[1] * 4)
    ran = kernels(net, floats(contrib("QLinearAdd", y, *other, x, *own, *other)))
    assert [name for name in ran if name != "Transpose"].count("ByteConv") == 1

    rows = net("Flatten", x, axis=3)
    results = [
        contrib("QLinearMul", x, *own, y, *other, *other),
        contrib("QLinearSigmoid", x, *own, *other),
        contrib("QLinearLeakyRelu", x, *own, *other, alpha=0.2),
        contrib("QLinearSoftmax", x, *own, np.float32(1 / 256), np.uint8(0), axis=-1, opset=13),
        contrib("QLinearConcat", *other, x, *own, y, *other, axis=1),
        contrib("QLinearAveragePool", x, *own, *other, kernel_shape=[3, 3], pads=[1] * 4),
        contrib("QLinearGlobalAveragePool", x, *own, np.float32(0.00213), other[1]),
        contrib("QGemm", rows, *own, *weights(8, 6), bias, *other, transB=1, alpha=0.7),
    ]
    unscaled = contrib("QGemm", rows, *own, *weights(8, 6), transB=1)
    assert kernels(net, unscaled, *map(floats, results)).count("ByteMatMul") == 2
