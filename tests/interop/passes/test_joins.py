"""Joins whose parts are written in place, and near misses."""

import numpy as np
import pytest

from onnx_nets import Net, compare


def branches(net, x):
    """One for each method of convolution, and two that cannot leave gaps. 184 channels in all."""
    small = net.conv(x, 32, 5)
    return [
        net("Relu", net.conv(x, 32, 32)),
        net("Sigmoid", small),
        net("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
        net("Sigmoid", net.conv(x, 32, 32, group=32)),
        net("Add", net.conv(x, 32, 32, side=1), x),
        net("Sigmoid", net.conv(x, 32, 38, side=5, group=2)),
        net("Sigmoid", net.conv(x, 32, 13, side=1)),
    ]


@pytest.mark.parametrize("shape", [(1, 9, 11), (3, 9, 11), (4, 40, 36)])
@pytest.mark.parametrize("fetched", [None, 0, 3])
def test_channels(net_check, shape, fetched):
    net = Net(shape[0], 3, *shape[1:])
    parts = branches(net, net.conv("x", 3, 32))
    y = net.conv(net("Concat", *parts, axis=1), 184, 8, side=1)
    net_check(net, y, *([] if fetched is None else [parts[fetched]]))


def test_parts_with_other_readers(net_check):
    net = Net(2, 3, 70, 64)
    a, b, c = (net.conv("x", 3, 24) for _ in range(3))
    x = net("Concat", a, net.conv(a, 24, 24, side=1), b, b, c, axis=1)
    x = net("Concat", x, net.conv("x", 3, 24), axis=1)
    net_check(net, net("Mul", net.conv(net("Relu", x), 144, 24, side=1), c))


def test_an_image_that_is_not_finite(client, tmp_path):
    """Winograd's method does such an image again, directly."""
    net = Net(3, 32, 10, 10)
    net.inputs["x"][1, 0, 4, 4] = np.inf
    parts = [net("Clip", net.conv("x", 32, 32), -9.0, 9.0) for _ in range(2)]
    compare(client, tmp_path, net, net("Concat", *parts, axis=1))


@pytest.mark.parametrize("seed", range(12))
def test_random_joins_of_joins(client, tmp_path, seed):
    rng = np.random.default_rng(seed)
    net = Net(1 + seed % 2, 3, 37)
    values = ["x"]
    for _ in range(14):
        recent = values[-4:]
        if rng.integers(2):
            values.append(net(str(rng.choice(["Sin", "Neg", "Softmax"])), str(rng.choice(recent))))
        else:
            values.append(net("Concat", *map(str, rng.choice(recent, 2)), axis=int(seed % 4 == 0)))
    compare(client, tmp_path, net, values[-1], values[int(rng.integers(1, 14))])
