"""What the compiler makes of channels-first networks, and of formulas that are spelled out."""

import numpy as np
import pytest

import onnx_models
from onnx_nets import Net


@pytest.fixture
def kernels(client, tmp_path):
    """Checks a net against ONNX Runtime, and lists the kernels that it ran."""

    def run(net, *outputs):
        case = net.example(*outputs)
        with onnx_models.load(client, tmp_path, case.model) as session:
            results, steps = session.profile(list(outputs), case.feeds)
        wanted = onnx_models.oracle(case.model).run(None, case.feeds)
        for got, want in zip(results, wanted, strict=True):
            onnx_models.assert_same(got, want)
        return [step.kernel for step in steps]

    return run


def test_residual_network(kernels):
    net = Net(2, 3, 12, 12)
    x = net("Relu", net.batch_norm(net.conv("x", 3, 8), 8))
    x = net("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = net.batch_norm(net.conv(net("Relu", net.conv(x, 8, 8)), 8, 8), 8)
    x = net("Flatten", net("GlobalAveragePool", net("Relu", net("Add", y, x))))
    x = net("Gemm", x, net.random(5, 8), net.random(5), transB=1)
    assert kernels(net, x) == [
        "Transpose",
        "Conv",
        "MaxPool",
        "Conv",
        "Conv",
        "ReduceMean",
        "MatMul",
    ]


def test_mobile_network(kernels):
    net = Net(2, 3, 8, 8)
    x = net("Clip", net.conv("x", 3, 8), 0.0, 6.0)
    y = net("Clip", net.conv(x, 8, 8, group=8), 0.0, 6.0)
    gate = net("Relu", net.conv(net("GlobalAveragePool", y), 8, 4, 1))
    y = net("Mul", y, net("Sigmoid", net.conv(gate, 4, 8, 1)))
    y = net("ReduceMean", net("Add", net.conv(y, 8, 8, 1), x), np.int64([2, 3]), keepdims=0)
    expected = [
        "Transpose",
        "Conv",
        "Conv",
        "ReduceMean",
        "Conv",
        "Conv",
        "Mul",
        "Conv",
        "ReduceMean",
    ]
    assert kernels(net, y) == expected


def test_network_that_splits_and_joins(kernels):
    net = Net(2, 3, 8, 8)
    skip = net("Relu", net.conv("x", 3, 8))
    low = net("AveragePool", skip, kernel_shape=[2, 2], strides=[2, 2])
    left, right = net("Split", low, axis=1, num_outputs=2, outputs=2)
    left = net("Resize", left, "", np.float32([1, 1, 2, 2]), mode="linear")
    right = net("ConvTranspose", right, net.random(4, 4, 2, 2), strides=[2, 2])
    skip = net("Slice", skip, np.int64([2]), np.int64([7]), np.int64([-3]))
    ran = kernels(net, net.conv(net("Concat", left, right, skip, axis=1), 13, 2))
    assert [i for i, kernel in enumerate(ran) if kernel == "Transpose"] == [0, len(ran) - 1]


@pytest.mark.parametrize(
    ("conv", "pool", "moves"),
    [
        ({}, {"strides": [2, 2]}, True),
        ({}, {"strides": [1, 3], "pads": [1, 1, 0, 1], "count_include_pad": 1}, True),
        ({}, {}, False),
        ({"pads": [0, 1, 0, 0]}, {"strides": [2, 2]}, False),
        ({"strides": [2, 1]}, {"strides": [2, 2]}, False),
    ],
)
def test_an_average_goes_before_a_pointwise_convolution(kernels, conv, pool, moves):
    net = Net(2, 6, 9, 8)
    x = net("Conv", "x", net.random(4, 6, 1, 1), **conv)
    y = net("AveragePool", x, kernel_shape=[2, 3], **pool)
    for outputs, is_first in ([y], moves), ([y, x], False):
        ran = kernels(net, *outputs)
        assert (ran.index("AveragePool") < ran.index("Conv")) == is_first


def test_a_leak_joins_the_product_before_it(kernels):
    net = Net(2, 3, 6, 5)
    x = net.conv(net.conv("x", 3, 8), 8, 8)
    y = net("LeakyRelu", x, alpha=0.2)
    assert kernels(net, y) == ["Transpose", "Conv", "Conv", "Transpose"]
    assert "Map" in kernels(net, y, x)
    assert "Map" in kernels(net, net("LeakyRelu", y, alpha=-3.0))
    assert "Map" in kernels(net, net("PRelu", x, net.random(8, 1, 1)))


@pytest.mark.parametrize(("bound", "fused"), [(0.0, True), (0.5, False)])
def test_a_leak_that_is_spelled_out(kernels, bound, fused):
    net = Net(4, 9)
    x = net("MatMul", "x", net.random(9, 20))
    y = net("Where", net("Less", bound, x), x, net("Mul", x, 1.5))
    assert (kernels(net, y) == ["MatMul"]) == fused


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("space", [[70], [9, 41], [3, 4, 21]])
def test_a_lone_pool_stays_channels_first(kernels, op, space):
    rank = len(space)
    for attrs in [
        {"pads": [1] * rank + [0] * rank, "strides": [2] * rank, "ceil_mode": 1},
        {"auto_pad": "SAME_LOWER", "strides": [3] * rank},
        {"dilations": [1] * (rank - 1) + [2]},
    ]:
        net = Net(2, 3, *space)
        ran = kernels(net, net(op, "x", kernel_shape=[3] * rank, **attrs))
        assert ran == [op] if rank < 3 else op in ran


@pytest.mark.parametrize(
    ("begin", "end", "axis", "step", "dropped"),
    [
        (0, 6, 1, 1, True),
        (-9, 99, -1, 1, True),
        (0, 5, 1, 1, False),
        (-1, -9, 1, -1, False),
        (0, 2, 0, 1, False),
    ],
)
def test_a_slice_of_everything_is_dropped(kernels, begin, end, axis, step, dropped):
    net = Net(3, 6, 4)
    x = net("Slice", net("Abs", "x"), *np.int64([[begin], [end], [axis], [step]]))
    assert ("SliceAxes" not in kernels(net, net("Neg", x))) == dropped


def shuffled(net, x, parts, order, shape):
    x = net("Transpose", net("Reshape", x, np.int64([-1, *parts])), perm=order)
    return net("Reshape", x, np.int64([-1, *shape]))


def test_a_shuffle_is_one_transposition(kernels):
    net = Net(2, 3, 4, 6)
    x = shuffled(net, net.conv("x", 3, 12), [3, 4, 4, 6], [0, 2, 1, 3, 4], [12, 4, 6])
    x = shuffled(net, net.conv(x, 12, 12), [3, 2, 2, 4, 6], [0, 1, 4, 2, 5, 3], [3, 8, 12])
    x = shuffled(net, net.conv(x, 3, 2), [2, 4, 2, 6, 2], [0, 1, 3, 5, 2, 4], [8, 4, 6])
    assert kernels(net, net.conv(x, 8, 2)) == ["Transpose", "Conv"] * 4 + ["Transpose"]


def test_tokens_become_an_image_that_is_channels_last(kernels):
    net = Net(2, 12, 5)
    image = net("Reshape", net("Transpose", "x", perm=[0, 2, 1]), np.int64([-1, 5, 3, 4]))
    x = net("Concat", image, net("Abs", image), axis=1)
    assert kernels(net, net.conv(x, 10, 2)) == ["Abs", "Concat", "Conv", "Transpose"]


def test_random_shuffles(kernels):
    net = Net(2, 3, 4, 3)
    x, outputs = net.conv("x", 3, 6), []
    for _ in range(60):
        parts = [[2, 3, 4, 3], [6, 2, 2, 3], [3, 2, 1, 12], [4, 3, 2, 3]][net.rng.integers(4)]
        order = [0, *net.rng.permutation(4) + 1] if net.rng.random() < 0.8 else [1, 0, 2, 4, 3]
        shape = [[6, 4, 3], [12, 2, 3], [2, 6, 6], [1, 8, 9], [72, 1, 1], [3, 4, 3]]
        outputs.append(shuffled(net, x, parts, order, shape[net.rng.integers(6)]))
    assert kernels(net, *outputs).count("Conv") == 1


def test_a_join_with_a_part_that_is_channels_first(kernels):
    net = Net(2, 3, 4, 5)
    x = net("Concat", net("Abs", "x"), net.conv("x", 3, 6), axis=1)
    ran = kernels(net, net.conv(x, 9, 2))
    assert ran[ran.index("Concat") + 1] == "Conv"


@pytest.mark.parametrize("keep", [0, 1])
def test_reductions_after_a_convolution(kernels, keep):
    net = Net(2, 3, 4, 5)
    x = net.conv("x", 3, 6)
    lists = [[0], [1], [2], [-1], [0, 2], [1, 3], [2, 3], [0, 2, 3], [0, 1, 2, 3]]
    ran = kernels(net, *(net("ReduceMax", x, np.int64(axes), keepdims=keep) for axes in lists))
    assert ran.count("Conv") == 1


def mean(net, x, axes=(-1,)):
    return net("ReduceMean", x, np.int64(axes))


def exported(net, axes=(-1,)):
    centred = net("Sub", "x", mean(net, "x", axes))
    variance = mean(net, net("Pow", centred, 2.0), axes)
    y = net("Div", centred, net("Sqrt", net("Add", variance, 1e-2)))
    return net("Add", net("Mul", y, net.random(20)), net.random(1, 20)), variance


def root_mean_square(net):
    squares = mean(net, net("Mul", "x", "x"), [2])
    inverse = net("Div", 1.0, net("Sqrt", net("Add", 1e-2, squares)))
    return net("Mul", net.random(20), net("Mul", "x", inverse)), squares


def moments(net):
    average = mean(net, "x")
    centred = net("Sub", "x", average)
    variance = mean(net, net("Mul", centred, centred))
    gain = net("Mul", net("Reciprocal", net("Sqrt", net("Add", variance, 1e-2))), net.random(20))
    shift = net("Add", net("Mul", net("Neg", average), gain), net.random(20))
    return net("Add", net("Mul", "x", gain), shift), variance


@pytest.mark.parametrize("form", [exported, root_mean_square, moments])
def test_a_norm_is_one_step_unless_a_part_is_fetched(kernels, form):
    net = Net(2, 3, 20)
    y, part = form(net)
    assert kernels(net, y) == ["Normalise"]
    assert "Normalise" not in kernels(net, y, part)


@pytest.mark.parametrize(("axes", "fused"), [([2, 1], True), ([1], False), ([0, 2], False)])
def test_only_the_last_axes_are_fused(kernels, axes, fused):
    net = Net(2, 3, 20)
    assert ("Normalise" in kernels(net, exported(net, axes)[0])) == fused


def erf_gate(n, x, root=2**0.5):
    return n("Add", n("Erf", n("Div", x, root)), 1.0)


def tanh_gate(n, x):
    inner = n("Mul", n("Add", x, n("Mul", n("Pow", x, 3.0), 0.044715)), (2 / np.pi) ** 0.5)
    return n("Add", 1.0, n("Tanh", inner))


def ramp(n, x, top=6.0):
    return n("Clip", n("Add", x, 3.0), 0.0, top)


ACTIVATIONS = [
    ("Gelu", lambda n, x: n("Mul", n("Mul", x, erf_gate(n, x)), 0.5)),
    ("Gelu", lambda n, x: n("Mul", n("Mul", 0.5, x), erf_gate(n, x))),
    ("Gelu", lambda n, x: n("Mul", n("Div", erf_gate(n, x), 2.0), x)),
    ("GeluTanh", lambda n, x: n("Mul", n("Mul", x, 0.5), tanh_gate(n, x))),
    ("Swish", lambda n, x: n("Mul", n("Sigmoid", x), x)),
    ("HardSwish", lambda n, x: n("HardSwish", x)),
    ("HardSwish", lambda n, x: n("Mul", x, n("HardSigmoid", x, alpha=1 / 6))),
    ("HardSwish", lambda n, x: n("Div", n("Mul", x, ramp(n, x)), 6.0)),
    ("Map", lambda n, x: n("Mul", n("Mul", x, erf_gate(n, x, 1.414)), 0.5)),
    ("Map", lambda n, x: n("Mul", x, erf_gate(n, x))),
    ("Map", lambda n, x: n("Mul", x, n("HardSigmoid", x))),
    ("Map", lambda n, x: n("Div", n("Mul", x, ramp(n, x, 5.0)), 6.0)),
    ("Map", lambda n, x: n("Div", x, n("Add", n("Sigmoid", x), 1.0))),
    ("Map", lambda n, x: n("Mul", x, n("Sigmoid", n("Neg", x)))),
]


@pytest.mark.parametrize(("kernel", "spell"), ACTIVATIONS)
def test_an_activation_is_recognised_however_it_is_spelled(kernels, kernel, spell):
    net = Net(1, 40, 64)
    net.inputs["x"] *= 3
    assert kernels(net, spell(net, "x")) == [kernel]
    net = Net(1, 40, 64)
    y = spell(net, net("MatMul", "x", net.random(64, 70) / 4))
    assert kernels(net, y) == ["MatMul"] + ["Map"] * (kernel == "Map")


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_space_and_depth_are_traded_in_either_layout(kernels, mode):
    net = Net(2, 8, 6, 4)
    x = net("DepthToSpace", "x", blocksize=2, mode=mode)
    assert len(kernels(net, net("SpaceToDepth", x, blocksize=2))) == 2
    x = net("DepthToSpace", net.conv("x", 8, 12), blocksize=2, mode=mode)
    x = net("SpaceToDepth", net.conv(x, 3, 5), blocksize=2)
    assert kernels(net, net.conv(x, 20, 4)).count("Transpose") == 2


def test_sums_take_their_terms_as_they_read(kernels):
    net = Net(3, 5, 20)
    squares, axes = net("Mul", "x", "x"), np.array([1])
    mean = net("ReduceMean", squares, axes)
    assert kernels(net, mean) == ["ReduceMean"]
    assert kernels(net, mean, squares) == ["Mul", "ReduceMean"]
    assert kernels(net, net("ReduceL1", "x", axes)) == ["ReduceSum"]
    assert kernels(net, net("ReduceMax", squares, axes)) == ["Mul", "ReduceMax"]
    assert kernels(net, net("ReduceSum", net("Mul", "x", 2.0), axes)) == ["Mul", "ReduceSum"]


@pytest.mark.parametrize("mode", ["linear", "cubic", "nearest"])
def test_a_result_is_transposed_before_it_is_enlarged(kernels, mode):
    net = Net(2, 3, 5, 7)
    y = net("Resize", net.conv("x", 3, 5), "", np.float32([1, 1, 4, 3]), mode=mode)
    assert kernels(net, y) == ["Transpose", "Conv", "Transpose", "ResizeAxes"]
