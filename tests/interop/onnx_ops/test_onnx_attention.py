"""ONNX's attention and rotary ops, against ONNX Runtime or the standard's reference."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import graphrun
from onnx_models import Const, assert_same, one

rng = np.random.default_rng(3)


def floats(*shape):
    return rng.uniform(-1, 1, shape).astype(np.float32)


Q, K, V = floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 6)
PACKED = floats(2, 3, 32), floats(2, 3, 16), floats(2, 3, 12)
HEADS = {"q_num_heads": 4, "kv_num_heads": 2}
TABLES = floats(9, 4), floats(9, 4)
PLACES = np.array([[0, 8, 2], [3, 4, 5]], np.int64)


def test_attention(onnx_check):
    onnx_check(
        one("Attention", Q, K, V),
        one("Attention", Q, Const(K), Const(V), Const(floats(3, 5)), scale=0.7, softcap=1.5),
        one("Attention", Q, K, V, floats(2, 1, 3, 5) > -0.8, is_causal=1),
        one("Attention", *PACKED, None, K, V, outputs=3, is_causal=1, **HEADS),
        one("Attention", *PACKED, None, K[:, :, :0], V[:, :, :0], outputs=3, **HEADS),
    )


def test_rotary_embedding(onnx_check):
    halves = [Const(table[:, :2]) for table in TABLES]
    onnx_check(
        one("RotaryEmbedding", Q, *TABLES, PLACES),
        one("RotaryEmbedding", PACKED[0], *TABLES, Const(PLACES), num_heads=4, interleaved=1),
        one("RotaryEmbedding", Q, *halves, PLACES, rotary_embedding_dim=4, interleaved=1),
        one("RotaryEmbedding", Q, *TABLES, PLACES, rotary_embedding_dim=8),
    )


def linear(*inputs, **attrs):
    return one("LinearAttention", *inputs, opset=29, **{"outputs": 2, **HEADS, **attrs})


@pytest.mark.parametrize(
    "example",
    [
        one("Attention", *(x.astype(np.float64) for x in (Q, K, V)), is_causal=1),
        one("Attention", Q[:, :, :0], K, V, is_causal=1),
        one("Attention", Q[:0], K[:0], V[:0]),
        one("Attention", Q, K, V, floats(3, 4), None, None, np.array([0, 2], np.int64), opset=24),
        one("Attention", Q, K[:, :, :1], V[:, :, :1], left_window_size=1, opset=25),
        linear(*PACKED, floats(2, 2, 8, 6), floats(2, 3, 16), floats(2, 3, 1), outputs=3),
        linear(*(x[:, :0] for x in PACKED), floats(2, 2, 8, 6), update_rule="linear", outputs=3),
        linear(
            *(PACKED[1], PACKED[1], PACKED[2], None, floats(2, 3, 4), floats(2, 3, 4)),
            q_num_heads=2,
            v_num_heads=4,
        ),
    ],
)
def test_as_the_reference(onnx_execute, example):
    wanted = ReferenceEvaluator(example.model).run(None, example.feeds)
    for got, want in zip(onnx_execute(example), wanted, strict=True):
        assert_same(got, want)


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (one("Attention", Q[0, 0], K, V), "Q .*rank 4"),
        (one("Attention", Q.astype(np.int32), K, V), "must hold floats"),
        (one("Attention", Q[:, :3], K, V), "3 query heads"),
        (one("Attention", Q, K[:, :0], V[:, :0]), "zero"),
        (one("Attention", *PACKED), "q_num_heads"),
        (one("Attention", *PACKED, q_num_heads=0, kv_num_heads=2), "0 heads"),
        (one("Attention", Q, K, V, None, K), "together"),
        (one("Attention", Q[:, :, :1], K, V, floats(3, 5)), "shape"),
        (one("Attention", Q, K, V, floats(3, 6), opset=24), "Attention"),
        (one("Attention", Q, K, V, qk_matmul_output_mode=4), "qk_matmul_output_mode"),
        (one("RotaryEmbedding", Q, *TABLES, PLACES + 1), "9"),
        (one("RotaryEmbedding", Q, *TABLES, PLACES, rotary_embedding_dim=4), "shape"),
        (one("RotaryEmbedding", Q, *TABLES, PLACES, rotary_embedding_dim=-2), "Rotary"),
        (linear(*PACKED), "decay"),
        (linear(*PACKED, update_rule="linear", kv_num_heads=3), "multiple"),
        (linear(*PACKED, floats(2, 2, 8, 5), update_rule="linear"), "shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(onnx_execute, example, message):
    with pytest.raises(graphrun.Error, match=message):
        onnx_execute(example)
