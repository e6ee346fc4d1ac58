"""Rotary position embedding as exporters spell it out, and graphs that only look like that."""

import numpy as np
import onnx
import pytest

from onnx_models import Example, check, kernels

USUAL = (
    "t = Transpose<perm = [0, 2, 1, 3]>(x) a = Slice(t, nil, half, last, one)"
    " b = Slice(t, half, far, last) n = Neg(b) r = Concat<axis = -1>(n, a)"
    " p = Mul(t, c) q = Mul(r, s) y = Add(p, q)"
)


def spelled(body, size, x=(2, 5, 3), table=(1, 1, 5)):
    random = np.random.default_rng(size)
    shapes = {"x": x, "c": table, "s": table}
    feeds = {k: random.standard_normal((*dims, size), np.float32) for k, dims in shapes.items()}
    inputs = ", ".join(f"float[?, ?, ?, {size}] {name}" for name in feeds)
    numbers = {"nil": 0, "one": 1, "half": size // 2, "far": 999, "last": -1}
    constants = ", ".join(f"int64[1] {name} = {{{n}}}" for name, n in numbers.items())
    text = f'<ir_version: 10, opset_import: ["": 20]> g ({inputs}) => (float[?, ?, ?, ?] y)'
    return Example(onnx.parser.parse_model(f"{text} <{constants}> {{ {body} }}"), feeds)


@pytest.mark.parametrize("size", [2, 38, 64])
def test_one_op_does_it_all(client, tmp_path, size):
    shapes = [((2, 5, 3), (1, 1, 5)), ((1, 1, 3), (2, 1, 4)), ((2, 90, 7), (2, 7, 90))]
    examples = [spelled(USUAL, size, *pair) for pair in shapes]
    check(client, tmp_path, *examples)
    assert kernels(client, tmp_path, examples[0]) == ["Rotary"]


@pytest.mark.parametrize(
    ("old", "new", "fused"),
    [
        ("Mul(t, c) q = Mul(r, s) y = Add(p, q)", "Mul(c, t) q = Mul(s, r) y = Add(q, p)", True),
        ("[0, 2, 1, 3]", "[2, 0, 1, 3]", True),
        ("Neg(b) r = Concat<axis = -1>(n, a)", "Neg(a) r = Concat<axis = -1>(n, b)", False),
        ("(n, a)", "(a, n)", False),
        ("Neg", "Abs", False),
        ("Mul(t, c)", "Mul(s, c)", False),
    ],
)
def test_variants_keep_their_meaning(client, tmp_path, old, new, fused):
    made = spelled(USUAL.replace(old, new), 8)
    check(client, tmp_path, made)
    assert ("Rotary" in kernels(client, tmp_path, made)) == fused
