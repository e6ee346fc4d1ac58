"""What ops compute: in all three modes, against NumPy and TensorFlow."""

import operator
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import graphrun
from daemons import ROOT

MODES = ["graph", "eager", "lazy"]
F = np.linspace(-2, 3.5, 12, dtype=np.float32).reshape(3, 4)
N = np.arange(-5, 7, dtype=np.int32).reshape(3, 4)
IMAGES = np.random.default_rng(0).standard_normal((2, 7, 6, 3), np.float32)
FILTERS = np.random.default_rng(1).standard_normal((3, 2, 3, 4), np.float32)


@pytest.fixture(params=MODES)
def b(client, request):
    return getattr(client, request.param)()


def read(tensors):
    builder = tensors[0].builder
    if not isinstance(builder, graphrun.Graph):
        return [tensor.numpy() for tensor in tensors]
    with builder.session() as session:
        return session.run(list(tensors))


def assert_same(tensors, wanted):
    for tensor, got, want in zip(tensors, read(tensors), wanted, strict=True):
        want = np.asarray(want)
        assert (tensor.dtype, got.dtype, got.shape) == (want.dtype, want.dtype, want.shape), tensor
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, err_msg=tensor.name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=tensor.name)


class NumPy:
    """The helpers that NumPy lacks or spells differently."""

    tensor = staticmethod(np.asarray)
    gather = staticmethod(np.take)

    def __getattr__(self, name):
        return getattr(np, name)

    def relu(self, x):
        return np.maximum(x, 0)

    def softmax(self, x):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    def cast(self, x, dtype):
        return x.astype(dtype)


# Each takes two 4x4 matrices to another, and is continuous, so rounding cannot tip a result over.
STEPS = [
    lambda b, x, y: x + y,
    lambda b, x, y: 0.5 - x * b.tanh(y),
    lambda b, x, y: x / (abs(y) + 1),
    lambda b, x, y: b.tanh(x @ y / 4),
    lambda b, x, y: b.relu(-x),
    lambda b, x, y: b.softmax(x),
    lambda b, x, y: b.where(x > y, x, y),
    lambda b, x, y: b.clip(x, -1, 1.5) ** 2,
    lambda b, x, y: b.transpose(x),
    lambda b, x, y: x[::-1] - y[1],
    lambda b, x, y: x - b.mean(y, 1, keepdims=True),
    lambda b, x, y: x * b.sin(b.max(y)),
    lambda b, x, y: b.concat([x[:1], y[1:]]),
    lambda b, x, y: b.concat(b.split(x, 2, 1)[::-1], 1),
    lambda b, x, y: b.sum(b.stack([x, y], 1), 1) / 2,
    lambda b, x, y: b.gather(x, [3, 0, 0, 2], 1),
    lambda b, x, y: b.reshape(b.reshape(x, [2, 8])[:, ::-1], [4, -1]),
    lambda b, x, y: b.cast(b.cast(x, np.float64) * 0.3, np.float32),
]


def random_program(b, seed, reads=False):
    """Drops values at random, and with `reads` forces some half way."""
    random = np.random.default_rng(seed)
    values = [b.tensor(random.standard_normal((4, 4), np.float32)) for _ in range(3)]
    for _ in range(random.integers(5, 40)):
        x, y = random.integers(len(values), size=2)
        values.append(STEPS[random.integers(len(STEPS))](b, values[x], values[y]))
        if random.random() < 0.15 and reads:
            np.asarray(values[x])
        if random.random() < 0.7:
            del values[random.integers(len(values) - 1)]
    return values


def test_random_programs_agree_with_numpy(b):
    for seed in range(25):
        print("seed", seed)
        reads = seed % 2 and not isinstance(b, graphrun.Graph)
        assert_same(random_program(b, seed, reads), random_program(NumPy(), seed))


@pytest.mark.parametrize("seed", range(5))
def test_tensorflow_runs_a_saved_graph(client, tmp_path, seed):
    b = client.graph()
    x = b.placeholder(np.float32, [None, 4], name="x")
    with b.scope("outer"), b.after(b.op("Assert", b.all(x < 100), [x, "too large"])):
        outputs = [x @ value for value in random_program(b, seed)]
    b.save(tmp_path / "graph.pb")
    names = [output.name for output in outputs]
    with tf.Graph().as_default(), tf.compat.v1.Session() as theirs:
        saved = tf.compat.v1.GraphDef.FromString((tmp_path / "graph.pb").read_bytes())
        tf.import_graph_def(saved, name="")
        want = theirs.run(names, {"x:0": F})
        with pytest.raises(tf.errors.InvalidArgumentError, match="too large"):
            theirs.run(names, {"x:0": F + 100})
    np.testing.assert_allclose(b.session().run(outputs, {x: F}), want, rtol=1e-5, atol=1e-5)
    loaded = client.load(tmp_path / "graph.pb")
    np.testing.assert_allclose(loaded.run(names, {"x": F}), want, rtol=1e-5, atol=1e-5)


ARITHMETIC = "add sub mul truediv floordiv mod lt le gt ge eq ne"


@pytest.mark.parametrize(
    ("names", "x", "y", "scalar"),
    [
        (f"{ARITHMETIC} pow", abs(F) + 1, F + 0.25, 1.5),
        (ARITHMETIC, F.astype(np.float64) + 0.25, F[::-1].astype(np.float64) + 0.25, 3),
        (ARITHMETIC, N * 2 + 1, N[::-1] * 2 + 1, -3),
        ("pow and_ or_ xor lshift rshift", abs(N), abs(N[::-1]), 2),
        ("add mul and_", abs(N).astype(np.uint8), abs(N).astype(np.uint8), 200),
        ("add mul", F.astype(np.float16), F.astype(np.float16), 0.5),
        ("and_ or_ xor eq", N > 0, N % 2 == 0, True),
    ],
)
def test_operators(b, names, x, y, scalar):
    tx, ty, row = b.tensor(x), b.tensor(y), y[0]
    ours = [(tx, ty), (tx, y), (x, ty), (tx, scalar), (scalar, ty), (tx, row.tolist())]
    theirs = [(x, y), (x, y), (x, y), (x, scalar), (scalar, y), (x, row)]
    for apply in (getattr(operator, name) for name in names.split()):
        assert_same([apply(*pair) for pair in ours], [apply(*pair) for pair in theirs])


def test_unary_operators_and_products(b):
    x, n = b.tensor(F), b.tensor(N)
    assert_same(
        [-x, +x, abs(n), ~n, ~(n > 0), x @ F.T, F.T @ x, b.matmul(x, x, transpose_b=True)],
        [-F, F, abs(N), ~N, ~(N > 0), F @ F.T, F.T @ F, F @ F.T],
    )


def test_random_indices_agree_with_numpy(b):
    random = np.random.default_rng(0)
    array = np.arange(60, dtype=np.int32).reshape(3, 4, 5)

    def item():
        start, stop = random.choice([None, -(10**30), -7, -2, -1, 0, 1, 3, 9, 10**30], 2)
        step = random.choice([None, 1, 2, -1, -3, 10**30])
        return [random.integers(-3, 3), slice(start, stop, step), None][random.integers(3)]

    keys = [(), ..., -1, None, slice(1, None)]
    for _ in range(100):
        key = [item() for _ in range(random.integers(1, 4))]
        if random.random() < 0.4:
            key.insert(random.integers(len(key) + 1), ...)
        keys.append(tuple(key))
    x = b.tensor(array)
    assert_same([x[key] for key in keys], [array[key] for key in keys])


def test_helpers_agree_with_tensorflow(b):
    same = "identity negative abs sign square reciprocal sqrt rsqrt exp expm1 log log1p sin cos tan"
    same += " erf floor ceil round is_nan is_finite zeros_like ones_like relu relu6 elu selu"
    same += " sigmoid tanh softplus softmax log_softmax leaky_relu shape transpose"
    cases = [(name, F + 0.25) for name in same.split()]
    cases += [(name, abs(F), F + 0.25) for name in ("add", "subtract", "multiply", "divide")]
    cases += [(name, abs(F), F + 0.25) for name in ("mod", "pow", "maximum", "minimum")]
    cases += [("argmax", F, 1), ("argmin", F, 0), ("expand_dims", F, -1)]
    cases += [("conv2d", IMAGES, FILTERS, (2, 1), "SAME"), ("conv2d", IMAGES, FILTERS, 1, "VALID")]
    cases += [("max_pool", IMAGES, 2, 2, "VALID"), ("avg_pool", IMAGES, (3, 2), 1, "SAME")]

    def theirs(name):
        return next(getattr(home, name) for home in (tf.math, tf.nn, tf) if hasattr(home, name))

    assert_same(
        [getattr(b, name)(*args) for name, *args in cases],
        [theirs(name)(*args) for name, *args in cases],
    )


def test_reductions_agree_with_numpy(b):
    for name in ("sum", "mean", "prod", "min", "max", "all", "any"):
        x = F > 0 if name in ("all", "any") else F
        cases = [(axis, keep) for axis in (None, 0, -1, (0, 1), ()) for keep in (False, True)]
        assert_same(
            [getattr(b, name)(x, axis, keepdims=keep) for axis, keep in cases],
            [getattr(np, name)(x, axis, keepdims=keep) for axis, keep in cases],
        )


def test_lists_and_several_outputs(b):
    x = b.tensor(F)
    assert_same(b.split(x, [1, -1], 1), [F[:, :1], F[:, 1:]])
    assert_same([*b.split(x, 1), b.concat([x]), b.argmax(x)], [F, F, np.argmax(F)])
    assert_same(b.op("TopKV2", x, 1), [F[:, 3:], np.full((3, 1), 3, np.int32)])
    assert_same(b.top_k(x, 2), [F[:, :1:-1], np.array([[3, 2]] * 3, np.int32)])
    with pytest.raises(graphrun.UnimplementedError, match='did you mean "TopKV2"'):
        b.op("TopKv2", x, 1)
    assert_same(b.op("IdentityN", [x, N, 2.5]), [F, N, np.float32(2.5)])
    assert_same([b.op("AddN", [1, x[0, 0], 2])], [F[0, 0] + 3])
    assert_same([b.reshape(x, [b.shape(x)[1], -1])], [F.reshape(4, 3)])
    assert_same(list(x), list(F))


def test_python_values_take_a_dtype(b):
    assert_same(
        [b.constant(1.5), b.constant([1, 2]), b.constant(2**40), b.constant(1, np.uint8)],
        [np.float32(1.5), np.int32([1, 2]), np.int64(2**40), np.uint8(1)],
    )
    assert_same(
        [b.add(1, 0.5), b.tensor(F) * np.sqrt(4), b.where([True, False], 1, np.int64(5))],
        [np.float32(1.5), F * 2, np.int64([1, 5])],
    )
    assert_same([b.tensor(F.astype(">f4").T[::-1])], [F.T[::-1]])
    assert read([b.constant(["a", "é"])])[0].tolist() == [b"a", "é".encode()]


def test_the_example(graphrund):
    command = [sys.executable, ROOT / "client/examples/modes.py", graphrund.address]
    assert subprocess.check_output(command, text=True, timeout=60).splitlines() == [
        "graph: [3.5 6. ]",
        "eager: [3.5 6. ]",
        "lazy, before any run: float32 (2,)",
        "lazy: [3.5 6. ]",
    ]
