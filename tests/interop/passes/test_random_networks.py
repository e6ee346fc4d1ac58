"""Random networks of the patterns that passes look for, and of near misses, against ONNX Runtime.

Values have several readers, are fetched or fed, lie in branches, and have unknown dimensions.
"""

import numpy as np
import onnx
import pytest
from onnx import helper

import onnx_models
from onnx_nets import Net


class Grower(Net):
    """Each step makes an image of another, and gives it with its shape but for the batch."""

    def __init__(self, seed, batch, side):
        super().__init__()
        self.rng = np.random.default_rng(seed)
        shape = (self.any(2, 4, 8), self.any(side, side + 2), self.any(side, side + 2))
        self.inputs["x"] = self.random(batch, *shape)
        self.shapes = {"x": shape}

    def any(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def alike(self, x, but=None):
        """Some image of the shape of `x`, but along one axis."""

        def key(name):
            return [size for i, size in enumerate(self.shapes[name], 1) if i != but]

        return self.any(*(name for name in self.shapes if key(name) == key(x)))

    def reshape(self, x, *dims):
        return self("Reshape", x, np.int64([self.any(0, -1), *dims]))

    def either(self, op, a, b):
        return self(op, *self.any((a, b), (b, a)))

    def dense(self, x, size):
        y = self("MatMul", x, self.random(size, size) / size)
        return self.any(y, self.either("Add", y, self.random(size)))

    def convolve(self, x, c, h, w):
        outputs, group = self.any((c, c), (c, 1), (4, 1), (16, 1), (32, 1))
        y = self.conv(x, c, outputs, self.any(1, 3), group)
        return self("Mul", y, 0.5) if c > 16 else y, (outputs, h, w)

    def activate(self, x, *shape):
        op = self.any("Relu", "LeakyRelu", "Sigmoid", "HardSwish", "Gelu", "Abs", "Tanh")
        return self(op, x), shape

    def scale(self, x, c, h, w):
        by = self.any((c, 1, 1), (1, c, 1, 1), (w,), (h, 1), (), (c, h, w))
        return self.either(self.any("Add", "Sub", "Mul", "Max"), x, self.random(*by)), (c, h, w)

    def combine(self, x, *shape):
        return self.either(self.any("Add", "Add", "Sub", "Min"), x, self.alike(x)), shape

    def join(self, x, *shape):
        axis = self.any(1, 1, 2, 3)
        parts = [x, *(self.alike(x, axis) for _ in range(self.any(1, 2)))]
        sizes = [self.shapes[part][axis - 1] for part in parts]
        if axis == 1 and self.any(True, False):
            parts, sizes = [self.conv(p, n, 8) for p, n in zip(parts, sizes, strict=True)], [8]
            sizes *= len(parts)
        shape = tuple(sum(sizes) if i == axis else size for i, size in enumerate(shape, 1))
        return self("Concat", *parts, axis=self.any(axis, axis - 4)), shape

    def part(self, x, *shape):
        axis = self.any(1, 2, 3)
        first = shape[axis - 1] // 2
        rest = shape[axis - 1] - first
        split = self("Split", x, np.int64([first, rest]), axis=axis, outputs=2)[1]
        y = self.any(split, self("Slice", x, *np.int64([[first], [1 << 40], [axis]])))
        return y, tuple(rest if i == axis else size for i, size in enumerate(shape, 1))

    def group_norm(self, x, c, h, w):
        groups = self.any(*(n for n in (1, 2, 4, c) if c * h * w % n == 0))
        y = self("Reshape", x, np.int64([0, groups, self.any(-1, c * h * w // groups)]))
        y = self("InstanceNormalization", y, *self.random(2, groups), epsilon=0.1)
        if self.any(True, False):
            return self.scale(self("Reshape", y, self("Shape", x)), c, h, w)
        h, w = self.any((h, w), (w, h))
        return self.scale(self.reshape(y, c, h, w), c, h, w)

    def tokens(self, x, c, h, w):
        y = self("Transpose", self.reshape(x, c, h * w), perm=[0, 2, 1])
        flat = self.dense(self("Reshape", y, np.int64([-1, c])), c)
        y = self.any(y, self.dense(y, c), self("Reshape", flat, np.int64([-1, h * w, c])))
        y = self.any(y, self("Relu", y), self("Mul", y, 0.5), self("Add", y, self.random(c)))
        y = self.any(y, self.reshape(y, c, h * w))
        h, w = self.any((h, w), (w, h))
        return self.reshape(self("Transpose", y, perm=[0, 2, 1]), c, h, w), (c, h, w)

    def shuffle(self, x, c, h, w):
        parts = self.any((2, c // 2, h, w), (c, 2, h // 2, w), (c // 2, 2, w, h))
        if np.prod(parts) != c * h * w:
            parts = (c, 1, h, w)
        order = [0, *(1 + self.rng.permutation(4)).tolist()]
        y = self("Transpose", self.reshape(x, *parts), perm=order)
        return self.reshape(y, c, h, w), (c, h, w)

    def turn(self, x, *shape):
        order = self.rng.permutation(3).tolist()
        y = self("Transpose", x, perm=[0, *(1 + i for i in order)])
        return y, tuple(shape[i] for i in order)

    def centre(self, x, *shape):
        terms = self.any(self("Mul", x, x), self("Abs", x), self("Mul", x, self.alike(x)), x)
        axes = np.int64([axis for axis in (1, 2, -1) if self.any(True, False)])
        mean = self("ReduceMean", terms, axes, noop_with_empty_axes=1)
        return self("Sub", self.any(x, terms), self("Tanh", mean)), shape

    def resample(self, x, c, h, w):
        if h * w < 40:
            mode = self.any("nearest", "linear")
            return self("Resize", x, "", np.float32([1, 1, 2, 3]), mode=mode), (c, 2 * h, 3 * w)
        op = self.any("MaxPool", "AveragePool")
        y = self(op, x, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1])
        return y, (c, (h + 1) // 2, w)

    def pad(self, x, c, h, w):
        amounts = np.int64([0, 0, 1, 0, 0, 0, 1, 2])
        return self.convolve(self("Pad", x, amounts, self.any(0.0, 1.0)), c, h + 2, w + 2)

    def rotate(self, x, c, h, w):
        cut = self.any(w // 2, w // 2, w // 2, 1)
        first = self("Slice", x, *np.int64([[0], [cut], [-1]]))
        second = self("Slice", self.any(x, x, self.alike(x)), *np.int64([[cut], [w], [3]]))
        turned = self("Concat", self("Neg", second), first, axis=-1)
        cos, sin = self.random(2, *self.any((1, 1, h, w), (1, c, 1, w), (h, w), (1, c, h, 1)))
        y = self.either("Add", self.either("Mul", x, cos), self.either("Mul", turned, sin))
        return y, (c, h, w)

    def attend(self, x, c, h, w):
        keys = self.alike(x, but=2)
        length = self.shapes[keys][1]
        y = self("MatMul", self("Tanh", x), self("Transpose", keys, perm=[0, 1, 3, 2]))
        for _ in range(self.any(0, 1, 2, 3)):
            mask = self.random(*self.any((h, length), (length,), (c, h, 1), ()))
            y = self.any(
                self("Div", y, 4.0),
                self.either("Add", y, mask),
                self("Where", np.asarray(mask > 0), *self.any((y, -9.0), (-9.0, y))),
            )
        y = self("Softmax", y, axis=self.any(-1, -1, 3, 2))
        return self("MatMul", y, self.alike(keys)), (c, h, w)

    def branch(self, x, *shape):
        """The way that is taken goes on with what was begun outside."""
        step = self.any(self.activate, self.scale, self.combine, self.centre, self.rotate)
        ways = []
        for make in (step, self.activate):
            start = len(self.nodes)  # no output needs the outer copies of these
            y = onnx.ValueInfoProto(name=make(x, *shape)[0])
            ways.append(helper.make_graph(self.nodes[start:], "way", [], [y]))
        test = self("Less", self("ReduceMin", "x", keepdims=0), self.any(9.0, -9.0))
        return self("If", test, then_branch=ways[0], else_branch=ways[1]), shape

    def grow(self, steps):
        x = "x"
        for _ in range(steps):
            source = self.any(x, x, x, self.any(*self.shapes))
            step = self.any(
                *(self.convolve, self.convolve, self.activate, self.scale, self.combine, self.join),
                *(self.part, self.group_norm, self.tokens, self.shuffle, self.turn, self.centre),
                *(self.resample, self.pad, self.rotate, self.attend, self.branch),
            )
            y, shape = step(source, *self.shapes[source])
            if min(shape) > 1 and np.prod(shape) < 40 * self.inputs["x"][0].size:
                x, self.shapes[y] = y, shape
        return x


def needed(nodes, outputs, fed=()):
    """The nodes that lead to some outputs."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if (wanted - set(fed)) & set(node.output):
            kept.append(node)
            inner = [each for attribute in node.attribute for each in attribute.g.node]
            read = {name for each in (node, *inner) for name in each.input}
            wanted |= read - {name for each in inner for name in each.output}
    return kept[::-1]


def check(client, folder, seed, side):
    net = Grower(seed, seed % 3 + 1, side)
    last = net.grow(8)
    nodes = needed(net.nodes, [last])
    if not nodes:
        return
    inner = [name for node in nodes for name in node.output]
    outputs = list(dict.fromkeys([last, *(net.any(*inner) for _ in range(net.any(0, 0, 1, 3)))]))
    case = onnx_models.example(nodes, net.inputs, outputs)
    for axis in net.any((), (1,), (1, 2, 3), (1, 2, 3), (0, 1, 2, 3)):
        dims = case.model.graph.input[0].type.tensor_type.shape.dim
        dims[axis].dim_value = case.feeds["x"].shape[axis]
    runs = [case]
    lone = [node.output[0] for node in nodes if len(node.output) == 1]
    if others := [name for name in lone if name in net.shapes and name not in outputs]:
        name = net.any(*others)
        fed = {name: net.random(len(case.feeds["x"]), *net.shapes[name])}
        cut = onnx_models.example(needed(nodes, outputs, fed), net.inputs | fed, outputs)
        runs.append(cut)

    with onnx_models.load(client, folder, case.model) as session:
        for each in runs:
            wanted = onnx_models.oracle(each.model).run(None, each.feeds)
            for got, want in zip(session.run(outputs, each.feeds), wanted, strict=True):
                largest = np.abs(want).max(initial=1)
                assert got.shape == want.shape, f"seed {seed}"
                np.testing.assert_allclose(got, want, 0, 2e-4 * largest, err_msg=f"seed {seed}")


def test_small_images(client, tmp_path):
    for seed in range(100):
        check(client, tmp_path, seed, side=4)


@pytest.mark.full
def test_images_that_run_in_pieces(client, tmp_path):
    for seed in range(100):
        check(client, tmp_path, seed, side=64)
