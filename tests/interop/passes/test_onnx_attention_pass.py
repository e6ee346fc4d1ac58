"""Attention as exporters spell it out, and graphs that only look like that."""

import numpy as np
import onnx
import pytest

from onnx_models import Const, Example, check, kernels, one

HEADS, DEPTH = 3, 8
DECLARED = {
    **dict.fromkeys("qkv", f"float[B, L, {HEADS}, {DEPTH}]"),
    "packed": f"float[B, L, 3, {HEADS}, {DEPTH}]",
    "bias": "float[B, 1, L, L]",
    "seen": "bool[L, L]",
    "heat": "float[1]",
}
CONSTANTS = (
    "float c = {0.4}, float nil = {0}, float low = {-1e9}, int64[1] lead = {0},"
    " int64 i0 = {0}, int64 i1 = {1}, int64 i2 = {2},"
    " int64[1] one = {1}, int64[1] two = {2}, int64[1] far = {9}, int64[1] last = {-1}"
)
SWAP = "Transpose<perm = [0, 2, 1, 3]>"
HEADED = f"Q = {SWAP}(q) K = Transpose<perm = [0, 2, 3, 1]>(k) V = {SWAP}(v) "
SCORES = HEADED + "s = MatMul(Q, K) "
PACKED = "t = Transpose<perm = [2, 0, 3, 1, 4]>(packed) "
UNPACKED = "K = Transpose<perm = [0, 1, 3, 2]>(R) x = MatMul(Q, K) "
MIXED = f"o = MatMul(w, V) y = {SWAP}(o)"
REST = "w = Softmax(x) " + MIXED

FUSED = {
    "divided": SCORES + "d = Div(s, c) x = Add(bias, d) " + REST,
    "scaled_twice": HEADED + "a = Mul(Q, c) b = Mul(c, K) x = MatMul(a, b) " + REST,
    "fed_scale": SCORES + "x = Mul(s, heat) " + REST,
    "kept": SCORES + "d = Mul(s, c) m = Where(seen, d, low) x = Add(m, bias) " + REST,
    "dropped": SCORES + "m = Add(s, bias) x = Where(seen, low, m) " + REST,
    "guarded": SCORES
    + "x = Add(s, bias) p = Softmax(x) n = IsNaN(p) w = Where(n, nil, p) "
    + MIXED,
    "split": PACKED + "a, b, d = Split<axis = 0, num_outputs = 3>(t) Q = Squeeze(a, lead)"
    " R = Squeeze(b, lead) V = Squeeze(d, lead) " + UNPACKED + REST,
    "indexed": PACKED + "Q = Gather(t, i0) R = Gather(t, i1) V = Gather(t, i2) " + UNPACKED + REST,
    "sliced": PACKED + "a = Slice(t, lead, one, lead) b = Slice(t, one, two, lead, one)"
    " d = Slice(t, two, far, lead) Q = Squeeze(a, lead) R = Squeeze(b, lead) V = Squeeze(d, lead) "
    + UNPACKED
    + REST,
    "einsum": 's = Einsum<equation = "aecd,abcd->acbe">(k, q) x = Add(s, bias)'
    ' w = Softmax(x) y = Einsum<equation = "acbe,aecd->abcd">(w, v)',
    "measured": HEADED + "x = MatMul(Q, K) w = Softmax(x) o = MatMul(w, V) n = Shape<end = 3>(w)"
    f" d = Shape<start = 3>(o) all = Concat<axis = 0>(n, d) t = {SWAP}(o) y = Reshape(t, all)",
}
SPELLED_OUT = {
    "other_axis": SCORES + "w = Softmax<axis = 2>(s) " + MIXED,
    "scaled_mask": SCORES + "m = Where(seen, s, c) x = Mul(m, c) " + REST,
    "inverted": SCORES + "e = Exp(s) x = Div(c, e) " + REST,
    "other_filler": SCORES
    + "x = Add(s, bias) p = Softmax(x) n = IsNaN(p) w = Where(n, c, p) "
    + MIXED,
    "weights_reused": SCORES + "w = Softmax(s) o = MatMul(w, V) y = MatMul(w, o)",
}


def spelled(body, batch, length):
    random = np.random.default_rng(length)
    shape = (batch, length, HEADS, DEPTH)
    feeds = {name: random.standard_normal(shape, np.float32) for name in "qkv"}
    feeds["packed"] = np.stack(list(feeds.values()), 2)
    feeds["bias"] = random.standard_normal((batch, 1, length, length), np.float32)
    feeds["bias"][0, 0, 0] = -np.inf  # a query that sees no key
    feeds["seen"] = random.random((length, length)) < 0.5
    feeds["heat"] = np.float32([-0.7])
    inputs = ", ".join(f"{kind} {name}" for name, kind in DECLARED.items())
    text = f'<ir_version: 10, opset_import: ["": 20]> g ({inputs}) => (float[?, ?, ?, ?] y)'
    return Example(onnx.parser.parse_model(f"{text} <{CONSTANTS}> {{ {body} }}"), feeds)


@pytest.mark.parametrize("name", FUSED)
def test_one_op_does_it_all(client, tmp_path, name):
    examples = [spelled(FUSED[name], batch, length) for batch, length in [(1, 1), (2, 3), (2, 37)]]
    check(client, tmp_path, *examples)
    assert kernels(client, tmp_path, examples[-1]) == ["Attention"]


@pytest.mark.parametrize("name", SPELLED_OUT)
def test_near_misses_keep_their_meaning(client, tmp_path, name):
    made = spelled(SPELLED_OUT[name], 2, 9)
    check(client, tmp_path, made)
    assert "Attention" not in kernels(client, tmp_path, made)


@pytest.mark.parametrize(
    "bounds", ["last, far, two", "lead, far, two, two", "two, lead, two, last"]
)
def test_other_slices_keep_their_meaning(client, tmp_path, bounds):
    sliced = " ".join(f"{name}2 = Slice({name}, {bounds}) " for name in "qkv")
    body = SCORES.replace("(q)", "(q2)").replace("(k)", "(k2)").replace("(v)", "(v2)")
    check(client, tmp_path, spelled(sliced + body + "w = Softmax(s) " + MIXED, 2, 9))


def grouped(source, expanded, reshaped, heads=6, fixed=False):
    """Attention to a cache that is expanded and reshaped, and is fetched too."""
    random = np.random.default_rng(0)
    feeds = {
        "q": random.standard_normal((reshaped[0], heads, 5, DEPTH), np.float32),
        "x": random.standard_normal(source, np.float32),
    }
    shapes = [list(x.shape) if fixed else f"[{', '.join('?' * x.ndim)}]" for x in feeds.values()]
    text = f"""<ir_version: 10, opset_import: ["": 20]>
        g (float{shapes[0]} q, float{shapes[1]} x)
        => (float[?, ?, ?, ?] y, float[?, ?, ?, ?, ?] cache)
        <int64[5] wide = {{{str(expanded)[1:-1]}}}, int64[4] flat = {{{str(reshaped)[1:-1]}}}> {{
            cache = Neg(x) e = Expand(cache, wide) V = Reshape(e, flat)
            K = Transpose<perm = [0, 1, 3, 2]>(V) s = MatMul(q, K) w = Softmax(s) y = MatMul(w, V)
        }}"""
    return Example(onnx.parser.parse_model(text), feeds)


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("few", [1, 2, 6])
def test_shared_heads_are_not_repeated(client, tmp_path, few, fixed):
    made = grouped((2, few, 1, 9, 8), (2, few, 6 // few, 9, 8), (2, 6, 9, 8), fixed=fixed)
    check(client, tmp_path, made)
    assert kernels(client, tmp_path, made) == ["Neg", "Attention"]


@pytest.mark.parametrize(
    ("source", "expanded", "reshaped", "heads"),
    [
        ((2, 1, 2, 9, 8), (2, 3, 2, 9, 8), (2, 6, 9, 8), 6),
        ((1, 2, 1, 9, 8), (2, 2, 3, 9, 8), (2, 6, 9, 8), 6),
        ((2, 2, 1, 1, 8), (2, 2, 3, 9, 8), (2, 6, 9, 8), 6),
        ((2, 2, 1, 9, 8), (2, 2, 3, 9, 8), (1, 6, 18, 8), 6),
        ((2, 2, 1, 9, 8), (2, 2, 3, 9, 8), (2, 6, 9, 8), 1),
    ],
)
def test_other_repetitions_keep_their_meaning(client, tmp_path, source, expanded, reshaped, heads):
    check(client, tmp_path, grouped(source, expanded, reshaped, heads))


def test_the_attention_op_shares_heads(client, tmp_path):
    x, y, z = np.random.default_rng(0).standard_normal((3, 2, 3, 9, DEPTH), np.float32)
    made = one("Attention", np.hstack([x, y]), y, z, is_causal=1)
    check(client, tmp_path, made)
    assert kernels(client, tmp_path, made) == ["Attention"]


def test_the_attention_ops_are_fused(client, tmp_path):
    random = np.random.default_rng(0)
    x, y, z = random.standard_normal((3, 2, 9, 24), np.float32)
    weights, bias = random.standard_normal((24, 72), np.float32) / 5, np.ones(72, np.float32)
    mask = np.int32(np.arange(9) < [[9], [5]])
    runtime = {"domain": "com.microsoft", "num_heads": 3}
    for made in [
        one("Attention", x, y, z, q_num_heads=3, kv_num_heads=3, is_causal=1),
        one("MultiHeadAttention", x, y, z, None, mask, **runtime),
        one("Attention", x, Const(weights), Const(bias), mask, unidirectional=1, **runtime),
    ]:
        check(client, tmp_path, made)
        steps = kernels(client, tmp_path, made)
        assert "Attention" in steps
        assert "Transpose" not in steps
