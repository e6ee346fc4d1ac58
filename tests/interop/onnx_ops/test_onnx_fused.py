"""The fused ops of ONNX Runtime's own domain, against it."""

from functools import partial

import numpy as np
import pytest

import graphrun
from onnx_models import Const, assert_same, one, oracle

rng = np.random.default_rng(5)
fused = partial(one, domain="com.microsoft")


def floats(*shape):
    return rng.uniform(-1, 1, shape).astype(np.float32)


X, ROW = floats(2, 3, 8), Const(floats(8))
PROJECTION = Const(floats(8, 24)), Const(floats(24))
KEPT = np.array([[1, 1, 1], [1, 1, 0]], np.int32)


def test_activations_and_products(onnx_check):
    onnx_check(
        fused("Gelu", X),
        fused("BiasGelu", X, ROW),
        fused("FastGelu", X),
        fused("FastGelu", X, ROW),
        fused("QuickGelu", X),
        fused("QuickGelu", X, alpha=0.5),
        fused("FusedMatMul", X, floats(2, 5, 8), transB=1, alpha=0.25),
        fused("FusedMatMul", X, Const(floats(3, 4)), transA=1),
    )


def test_normalisations(onnx_check):
    with_sum = fused("SkipLayerNormalization", X, floats(3, 8), ROW, floats(8), ROW, outputs=4)
    with_sum.model.graph.node[0].output[1:3] = ["", ""]
    del with_sum.model.graph.output[1:3]
    ids, table = np.int32([[0, 4, 2], [1, 1, 3]]), Const(floats(5, 8))
    places, shift = Const(floats(5, 8)), Const(floats(8))
    embed = partial(fused, "EmbedLayerNormalization", ids)
    onnx_check(
        with_sum,
        fused("SkipLayerNormalization", X, floats(2, 3, 8), ROW, epsilon=0.1),
        fused("SkipSimplifiedLayerNormalization", X, floats(2, 3, 8), ROW, floats(8), epsilon=0.1),
        one("SimplifiedLayerNormalization", X, ROW, epsilon=0.1, axis=-1),
        embed(KEPT, table, places, Const(floats(2, 8)), ROW, shift, KEPT, outputs=3),
        embed(None, table, places, None, ROW, shift, None, ids[:1], outputs=2),
    )


def test_self_attention(onnx_check):
    attention = partial(fused, "Attention", X, *PROJECTION, num_heads=2)
    onnx_check(
        attention(),
        attention(KEPT, scale=0.3, mask_filter_value=-2.0),
        attention(np.int32([3, 1]), None, floats(1, 2, 3, 3)),
        attention(np.int32(floats(2, 3, 3) > -0.6)),
        attention(KEPT, unidirectional=1),
        attention(None, floats(2, 2, 2, 4, 4), unidirectional=1, outputs=2),
        attention(qkv_hidden_sizes=[6, 6, 12]),
    )


def test_multi_head_attention(onnx_check):
    attention = partial(fused, "MultiHeadAttention", X, num_heads=2)
    key, value, cached = floats(2, 3, 8), floats(2, 3, 8), floats(2, 2, 5, 4)
    onnx_check(
        attention(floats(2, 5, 8), floats(2, 5, 6), Const(floats(22))),
        attention(key, value, None, KEPT, floats(2, 1, 3, 3)),
        attention(key, value, None, np.int32([2, 3])),
        attention(cached, -cached, PROJECTION[1]),
        attention(
            key, value, PROJECTION[1], None, None, cached, -cached, unidirectional=1, outputs=3
        ),
    )


def test_rotary_embedding(onnx_check):
    rotary = partial(fused, "RotaryEmbedding")
    places, tables = np.int64([[0, 1, 2], [5, 3, 8]]), (floats(9, 2), Const(floats(9, 2)))
    onnx_check(
        rotary(X, places, *tables),
        rotary(X, np.int64([4]), *tables, interleaved=1),
        rotary(X, places, *tables, num_heads=2),
        rotary(floats(2, 3, 12), places, *tables, num_heads=2, rotary_embedding_dim=4),
        rotary(floats(2, 5, 3, 4), places, *tables),
        rotary(floats(2, 5, 3, 4), np.int64([2]), *tables),
    )


def grouped(steps, held, lengths, *more, packed=False, **attrs):
    """Four heads of 32 share two. The lengths count the new steps too."""
    batch = len(lengths)
    new = [floats(batch, steps, 32 * heads) for heads in (4, 2, 2)]
    if packed:
        new = [np.concatenate(new, -1), None, None]
    past = [None if held is None else floats(batch, 2, held, 32) for _ in range(2)]
    counts = np.int32(lengths) - 1, np.int32(max(lengths))
    attrs = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **attrs}
    return fused("GroupQueryAttention", *new, *past, *counts, *more, **attrs)


def test_group_query_attention(onnx_check):
    whole, half = ([Const(floats(12, pairs)) for _ in range(2)] for pairs in (16, 8))
    onnx_check(
        grouped(3, None, [3, 3]),
        grouped(3, 0, [3], scale=0.4, softcap=0.7),
        grouped(1, 4, [5, 2]),
        grouped(3, 4, [7], packed=True),
        grouped(1, 9, [4, 6]),
        grouped(3, 4, [7], local_window_size=2),
        grouped(3, 0, [3, 3], *whole, do_rotary=1),
        grouped(1, 4, [3, 5], *half, do_rotary=1, rotary_interleaved=1, packed=True),
        grouped(2, 4, [6], None, None, None, floats(1, 1, 2, 6)),
    )


def test_a_padded_prompt_is_right_up_to_its_length(onnx_execute):
    example = grouped(4, 0, [4, 2])
    got, want = onnx_execute(example)[0], oracle(example.model).run(None, example.feeds)[0]
    assert_same(got[0], want[0])
    assert_same(got[1, :2], want[1, :2])


@pytest.mark.parametrize(
    "example",
    [
        grouped(1, 2, [5]),
        grouped(1, 2, [3, 0]),
        grouped(1, 2, [3], kv_num_heads=3),
        grouped(1, 2, [3], kv_num_heads=0),
        grouped(1, 2, [3], local_window_size=-(2**63)),
        grouped(1, 2, [3], do_rotary=1),
        grouped(1, 2, [3], floats(2, 16), floats(2, 16), do_rotary=1),
        fused("RotaryEmbedding", X, np.zeros(1, np.int64), floats(9, 0), floats(9, 0)),
        fused("RotaryEmbedding", X, np.zeros(1, np.int64), floats(9, 3), floats(9, 3)),
    ],
)
def test_bad_lengths_and_heads_are_errors(onnx_execute, example):
    with pytest.raises(graphrun.Error) as caught:
        onnx_execute(example)
    assert caught.value.status == "INVALID_ARGUMENT"


@pytest.mark.parametrize(
    "example",
    [
        grouped(1, 2, [3], None, None, None, None, floats(4)),
        fused("Attention", X, *PROJECTION, num_heads=2, do_rotary=1),
        fused("MultiHeadAttention", floats(2, 3, 2, 3, 4), num_heads=2),
        fused("FusedMatMul", X, X, transBatchA=1),
        fused("SkipLayerNormalization", X, X, ROW, outputs=2),
    ],
)
def test_other_forms_are_refused(onnx_execute, example):
    with pytest.raises(graphrun.Error) as caught:
        onnx_execute(example)
    assert caught.value.status == "UNIMPLEMENTED"
