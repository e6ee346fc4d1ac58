"""Graphs that read one end of a product's rows, or only a value's shape."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import graphrun
from onnx_models import Example, check, load

WIDTH = 8
INPUTS = f"float[B, L, {WIDTH}] x, float[B, M, {WIDTH}] z"
CONSTANTS = (
    "int64 first = {0}, int64 second = {1}, int64 last = {-1}, int64[1] zero = {0},"
    " int64[1] one = {1}, int64[1] two = {2}, int64[1] back = {-1},"
    " int64[1] far = {9223372036854775807}"
)
LAYER = (
    "p = MatMul(x, w) r = Add(p, z) n = LayerNormalization(r, b, b) u = MatMul(n, w)"
    " g = Tanh(u) h = Add(g, r) "
)
NARROWED = {
    "first": LAYER + "y = Gather<axis = 1>(h, first)",
    "last": LAYER + "y = Gather<axis = -2>(h, last)",
    "first_slice": LAYER + "y = Slice(h, zero, one, one)",
    "last_slice": LAYER + "y = Slice(h, back, far, one, one)",
    "measured": LAYER + "s = Shape(u) t = Gather<axis = 1>(h, zero) y = Expand(t, s)",
}
WHOLE = {
    "second": LAYER + "y = Gather<axis = 1>(h, second)",
    "two_rows": LAYER + "y = Slice(h, zero, two, one)",
    "a_column": LAYER + "y = Gather<axis = 2>(n, first)",
    "both_ends": LAYER
    + "s = Gather<axis = 1>(h, first) t = Gather<axis = 1>(h, last) y = Sub(s, t)",
    "all_read": LAYER + "t = Slice(h, zero, one, one) y = Add(t, g)",
    "rows_mixed": "p = MatMul(x, w) n = LayerNormalization<axis = 1>(p, b, b)"
    " y = Gather<axis = 1>(n, first)",
}


def layer(body, length, other):
    random = np.random.default_rng(length)
    text = f'<ir_version: 10, opset_import: ["": 20]> g ({INPUTS}) => (float[] y) <{CONSTANTS}>'
    model = onnx.parser.parse_model(f"{text} {{ {body} }}")
    model.graph.output[0].ClearField("type")
    for name, shape in [("w", (WIDTH, WIDTH)), ("b", WIDTH)]:
        weights = random.standard_normal(shape, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    sizes = {"x": length, "z": other}
    feeds = {name: random.standard_normal((2, n, WIDTH), np.float32) for name, n in sizes.items()}
    return Example(model, feeds)


def first_kernel(client, folder, made):
    with load(client, folder, made.model) as session:
        return session.profile("y", made.feeds).steps[0].kernel


@pytest.mark.parametrize("name", NARROWED)
def test_one_row_is_computed(client, tmp_path, name):
    examples = [layer(NARROWED[name], *sizes) for sizes in [(1, 1), (1, 5), (5, 1), (5, 5)]]
    check(client, tmp_path, *examples)
    assert first_kernel(client, tmp_path, examples[-1]) == "SliceAxes"


@pytest.mark.parametrize("name", WHOLE)
def test_near_misses_keep_their_meaning(client, tmp_path, name):
    made = layer(WHOLE[name], 5, 5)
    check(client, tmp_path, made)
    assert first_kernel(client, tmp_path, made) == "MatMul"


def test_a_slice_of_no_rows_is_empty(client, tmp_path):
    check(client, tmp_path, layer(NARROWED["last_slice"], 0, 1))


@pytest.mark.parametrize("body", [NARROWED["first"], LAYER + "y = Shape(h)"])
def test_shapes_are_checked_though_nothing_is_computed_from_them(client, tmp_path, body):
    made = layer(body, 5, 4)
    clash = pytest.raises(graphrun.Error, match=r"Add.*\[2,5,8\].*\[2,4,8\]")
    with load(client, tmp_path, made.model) as session, clash:
        session.execute(made.feeds)
