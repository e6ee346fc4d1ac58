"""Networks whose images are large enough to be run a few at a time, and in bands of lines."""

import numpy as np
import pytest

import graphrun
from onnx_nets import Net, compare


def inverted_block(net, x, side=3):
    wide = net("Relu", net.conv(x, 8, 96, side=1))
    return wide, net("Relu", net.conv(wide, 96, 96, side, group=96))


@pytest.mark.parametrize("batch", [1, 2, 5])
def test_inverted_residual(net_check, batch):
    net = Net(batch, 3, 90, 70)
    x = net.conv("x", 3, 8)
    y = net("Add", net.conv(inverted_block(net, x)[1], 96, 8, side=1), x)
    assert net_check(net, y) == ["Transpose", *["Conv"] * 4, "Transpose"]


@pytest.mark.parametrize("fetched", [0, 1])
def test_a_value_within_a_stretch_can_be_fetched(net_check, fetched):
    net = Net(3, 8, 61, 64)
    inner = inverted_block(net, "x", side=5)
    net_check(net, net.conv(inner[1], 96, 8, side=1), inner[fetched])


def test_gates_and_constants_that_broadcast(net_check):
    net = Net(3, 8, 64, 64)
    x = inverted_block(net, "x")[1]
    gate = net("Sigmoid", net.conv(net("GlobalAveragePool", x), 96, 96, side=1))
    x = net("Add", net("Mul", x, gate), net.random(1, 96, 64, 64))
    x = net("Mul", net.conv(x, 96, 64, side=1), net.random(64, 1))
    net_check(net, net.conv(x, 64, 8, side=1))


def test_joins_splits_and_shuffles(net_check):
    net = Net(4, 8, 72, 56)
    left, right = net("Split", net.conv("x", 8, 96, side=1), np.array([48, 48]), axis=1, outputs=2)
    x = net("Concat", left, net.conv(right, 48, 48, side=1), axis=1)
    x = net("Reshape", x, np.array([-1, 2, 48, 72, 56]))
    x = net("Reshape", net("Transpose", x, perm=[0, 2, 1, 3, 4]), np.array([-1, 96, 72, 56]))
    net_check(net, net.conv(net("Relu", net.batch_norm(x, 96)), 96, 8, side=1))


def test_ops_that_mix_images_are_not_cut(client, tmp_path):
    net = Net(6, 8, 48, 48)
    x = inverted_block(net, "x")[1]
    x = net("Sub", x, net("ReduceMean", x, np.array([0])))
    x = net("Reshape", net("Relu", x), np.array([-1, 96, 24, 48]))
    compare(client, tmp_path, net, net.conv(x, 96, 8, side=1))


def test_a_batch_needs_only_the_memory_of_its_pieces(start_daemon, tmp_path):
    net = Net(32, 1, 64, 64)
    x = net("Relu", net.conv("x", 1, 256, side=1))  # 128 MiB in all
    y = net("GlobalAveragePool", net("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]))
    daemon = start_daemon("--memory-limit", "96M", "--threads", "2")
    with graphrun.connect(daemon.address) as client:
        compare(client, tmp_path, net, y)


def random_window(net, x, rank):
    rng = net.rng
    size = rng.integers(2, 6, rank).tolist()
    attrs = {"kernel_shape": size, "strides": rng.integers(1, 3, rank).tolist()}
    if rng.integers(4):
        attrs["pads"] = [int(rng.integers(side)) for side in size * 2]
    else:
        attrs["auto_pad"] = str(rng.choice(["SAME_UPPER", "SAME_LOWER"]))
    op = rng.choice(["Conv", "Conv", "MaxPool", "AveragePool"])
    if op == "Conv":
        if "pads" in attrs:
            attrs["dilations"] = rng.integers(1, 3, rank).tolist()
        return net("Conv", x, net.random(64, 1, *size), group=64, **attrs)
    if op == "AveragePool":
        attrs["count_include_pad"] = int(rng.integers(2))
    return net(str(op), x, ceil_mode=int("pads" in attrs and rng.integers(2)), **attrs)


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(i, marks=pytest.mark.full) for i in range(8, 40))]
)
def test_random_windows(net_check, seed):
    rng = np.random.default_rng(seed)
    rank = [2, 2, 1, 3][seed % 4]
    sides = [[(9000, 16000)], [(120, 200), (60, 80)], [(60, 90), (12, 16), (12, 16)]][rank - 1]
    net = Net(int(rng.integers(1, 4)), 2, *(int(rng.integers(*each)) for each in sides))
    net.rng = rng
    x = net("Conv", "x", net.random(64, 2, *[1] * rank))
    for _ in range(1 if rank == 3 else 2):
        x = random_window(net, x, rank)
    net_check(net, net("Conv", x, net.random(3, 64, *[1] * rank)))
