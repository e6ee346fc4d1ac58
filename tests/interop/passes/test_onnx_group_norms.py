"""Group and instance norms in both layouts, and as PyTorch exports them."""

import numpy as np
import pytest

import onnx_models
from onnx_nets import Net


def instance_norm(net, x, channels):
    return net("InstanceNormalization", x, net.random(channels), net.random(channels))


def exported(net, x, channels, groups, shape=None, by=None):
    y = instance_norm(net, net("Reshape", x, np.int64([0, groups, -1])), groups)
    y = net("Reshape", y, net("Shape", x) if shape is None else np.int64(shape))
    by = by or (channels, 1, 1)
    return net("Add", net("Mul", y, net.random(*by)), net.random(*by))


SIZES = [(6, 3, 1, 5), (20, 1, 13, 11), (35, 7, 16, 16), (64, 32, 50, 41)]


@pytest.mark.parametrize(("channels", "groups", "height", "width"), SIZES)
def test_between_convolutions(net_check, channels, groups, height, width):
    net = Net(3, 3, height, width)
    x = exported(net, net.conv("x", 3, channels), channels, groups)
    x = instance_norm(net, net.conv(x, channels, channels, side=1), channels)
    kernels = net_check(net, net.conv(x, channels, 4))
    assert [k for k in kernels if k != "Transpose"] == [*["Conv", "GroupNorm"] * 2, "Conv"]
    assert kernels.count("Transpose") == 2


@pytest.mark.parametrize(("channels", "groups", "height", "width"), SIZES)
def test_channels_first(net_check, channels, groups, height, width):
    net = Net(2, channels, height, width)
    y = exported(net, "x", channels, groups, [-1, channels, height, width])
    assert net_check(net, y) == ["GroupNorm"]


def test_near_misses(net_check):
    net = Net(2, 6, 6, 4)
    net_check(net, exported(net, "x", 6, 4))  # groups that cut through channels
    net_check(net, exported(net, "x", 6, 3, [-1, 6, 4, 6]))
    net_check(net, exported(net, "x", 6, 3, by=(6, 1)))


def test_an_infinite_scale_keeps_its_own_step(client, tmp_path):
    net = Net(1, 2, 3, 3)
    y = net("Mul", instance_norm(net, "x", 2), np.float32([np.inf, 1]).reshape(2, 1, 1))
    case = onnx_models.example(net.nodes, net.inputs, [y])
    case.model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 2
    onnx_models.check(client, tmp_path, case)


def test_a_large_mean_costs_no_digits(client, tmp_path):
    net = Net(1, 20, 30, 5)
    x = net.inputs["x"] = net.inputs["x"] + np.float32(1e4)
    turned = net("Transpose", "x", perm=[0, 3, 1, 2])
    y = net("InstanceNormalization", turned, np.ones(5, np.float32), np.zeros(5, np.float32))
    case = onnx_models.example(net.nodes, net.inputs, [y])
    case.model.graph.input[0].type.tensor_type.shape.dim[3].dim_value = 5
    with onnx_models.load(client, tmp_path, case.model) as session:
        (got,), steps = session.profile([y], case.feeds)
    assert steps[0].kernel == "GroupNorm"
    x = x.astype(np.float64).transpose(0, 3, 1, 2)
    want = (x - x.mean((2, 3), keepdims=True)) / np.sqrt(x.var((2, 3), keepdims=True) + 1e-5)
    np.testing.assert_allclose(got, want, atol=1e-5)
