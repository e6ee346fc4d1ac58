"""ONNX's elementwise ops, reductions and products, where the package's node tests do not reach."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import graphrun
from onnx_models import Const, example, one


def floats(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(0, 2, shape).astype(dtype)


X = floats(2, 3, 4)
ACTIVATIONS = "Relu LeakyRelu ThresholdedRelu Elu Selu Softplus Softsign HardSigmoid HardSwish Mish"
REDUCTIONS = "Sum Mean Prod Min Max L1 L2 SumSquare LogSum LogSumExp"


def test_activations(onnx_check):
    x = np.float32([-80, -9, -1, -1e-3, 0, 1e-3, 0.5, 1, 9, 80])
    onnx_check(
        *(one(op, x.astype(t), opset=21) for op in ACTIVATIONS.split() for t in ("f2", "f4")),
        *(one("Gelu", x, approximate=how) for how in ("none", "tanh")),
        one("Celu", x, alpha=2.0),
        one("Shrink", np.int32([-5, -1, 0, 1, 5]), lambd=1.5, bias=1.0),
        one("PRelu", X, Const(floats(3, 1))),
        one("Clip", x, opset=7, min=-1.0),
        one("Clip", x, None, Const(np.float32(1))),
    )


def test_powers(onnx_check):
    bases = [abs(X), abs(X).astype("f8"), np.int32([1, 2, 7]), np.int64([1, 2, 7])]
    exponents = [np.float32(0.5), np.float32([2]), np.int64(3), np.float64([[[[2]]]]), np.int32(-1)]
    onnx_check(*(one("Pow", x, w(y)) for x in bases for y in exponents for w in (Const, np.array)))


def test_casts_of_strings(onnx_check):
    numbers = [np.float32([0.1, -2, 1e20, np.nan, np.inf, -np.inf]), np.int64([-3, 2**60])]
    texts = np.array(["1e-3", "-INF", "NaN", "7"], object)
    onnx_check(
        *(one("Cast", x, to=TensorProto.STRING) for x in numbers),
        *(one("Cast", texts, to=to) for to in (TensorProto.FLOAT, TensorProto.FLOAT16)),
        one("Cast", np.array(["-12", "100"], object), to=TensorProto.INT8),
    )


@pytest.mark.parametrize("name", REDUCTIONS.split())
def test_reductions(onnx_check, name):
    op, x = f"Reduce{name}", abs(X)
    onnx_check(
        one(op, x, opset=7, axes=[0, 2], keepdims=0),
        one(op, x, opset=11),
        one(op, x, Const(np.int64([-1]))),
        one(op, x, np.int64([1]), keepdims=0),
        one(op, x, np.int64([]), keepdims=0),
        one(op, floats(0, 3), np.int64([1])),
    )


def test_ops_along_an_axis(onnx_check):
    ties = np.random.default_rng(0).integers(0, 3, (3, 4, 5)).astype(np.int32)
    for axis in (0, 1, -1):
        onnx_check(
            *(
                one(op, X, opset=opset, axis=axis)
                for op in ("Softmax", "LogSoftmax", "Hardmax")
                for opset in (11, 13)
            ),
            one("ArgMax", ties, axis=axis, select_last_index=1),
            one("TopK", ties, np.int64([2]), outputs=2, axis=axis, largest=0),
            one("TopK", X, outputs=2, opset=9, axis=axis, k=2),
            one("LpNormalization", X, opset=21, axis=axis, p=1),
            one("CumSum", ties, np.int32(axis), exclusive=1, reverse=1),
        )


@pytest.mark.parametrize("sum_axis", [0, 1])
def test_a_softmax_that_is_spelled_out(onnx_check, sum_axis):
    nodes = [
        helper.make_node("ReduceMax", ["x"], ["peak"], axes=[1]),
        helper.make_node("Sub", ["x", "peak"], ["shifted"]),
        helper.make_node("Exp", ["shifted"], ["power"]),
        helper.make_node("ReduceSum", ["power"], ["sum"], axes=[sum_axis]),
        helper.make_node("Div", ["power", "sum"], ["chances"]),
        helper.make_node("Log", ["sum"], ["log"]),
        helper.make_node("Sub", ["shifted", "log"], ["logs"]),
        helper.make_node("Div", ["shifted", "sum"], ["other"]),
    ]
    onnx_check(example(nodes, {"x": X}, ["chances", "logs", "other", "sum"], 11))


def test_products(onnx_check):
    shapes = [[(4,), (4,)], [(4,), (2, 4, 3)], [(2, 3, 4), (4,)], [(2, 1, 3, 4), (5, 4, 2)]]
    a, b = floats(3, 40), floats(20, 40)
    onnx_check(
        *(one("MatMul", floats(*left), floats(*right)) for left, right in shapes),
        *(
            one("Gemm", a, wrap(b), wrap(floats(*bias)), transB=1, alpha=0.5, beta=2.0)
            for bias in [(), (20,), (3, 1), (3, 20)]
            for wrap in (Const, np.array)
        ),
        one("Einsum", X, floats(4, 2), equation="...ij, jk"),
        one("Det", floats(3, 6, 6) / 2, opset=21),
        one("Det", np.float32([[0, 1], [0, 2]]), opset=21),
    )


@pytest.mark.parametrize("length", [1, 2, 7, 16, 45, 400])
def test_fourier_transforms(onnx_execute, length):
    x = floats(2, 30, 3, 2, dtype=np.float64)
    real, both = x[..., 0], x[..., 0] + 1j * x[..., 1]
    for given, want, attrs in [
        (x, np.fft.fft(both, length, 1), {}),
        (x, np.fft.ifft(both, length, 1), {"inverse": 1}),
        (x[..., :1].copy(), np.fft.rfft(real, length, 1), {"onesided": 1}),
        (x, np.fft.irfft(both, length, 1), {"inverse": 1, "onesided": 1}),
    ]:
        [got] = onnx_execute(one("DFT", given, np.int64(length), np.int64(1), **attrs))
        np.testing.assert_allclose(got @ [1, 1j][: got.shape[-1]], want, atol=1e-11)


def test_spectrograms(onnx_check):
    signal, step = floats(2, 100, 1), Const(np.int64(7))
    mel = [np.int64(20), np.int64(256), np.int64(16000), np.float32(20), np.float32(7600)]
    onnx_check(
        one("STFT", signal, step, floats(20)),
        one("STFT", signal, step, None, np.int64(16), onesided=0),
        one("MelWeightMatrix", *mel),
        *(one(f"{w}Window", np.int64(9), periodic=0) for w in ("Hann", "Hamming", "Blackman")),
    )


def test_distributions(onnx_execute):
    n = 20_000
    ones = np.ones(n, np.float32)
    [uniform] = onnx_execute(one("RandomUniformLike", ones, low=2.0, high=4.0, seed=1.0))
    assert uniform.min() >= 2 and uniform.max() <= 4 and abs(uniform.mean() - 3) < 0.03
    [normal] = onnx_execute(one("RandomNormal", shape=[n], mean=1.0, scale=3.0, seed=0.0))
    np.testing.assert_allclose([normal.mean(), normal.std()], [1, 3], atol=0.1)
    [coins] = onnx_execute(one("Bernoulli", ones / 5, seed=2.0))
    assert set(coins) == {0, 1} and abs(coins.mean() - 0.2) < 0.02
    logits = np.log(np.float32([[1, 3]]))
    [classes] = onnx_execute(one("Multinomial", logits, sample_size=n, seed=3.0))
    assert classes.dtype == np.int32 and abs(classes.mean() - 0.75) < 0.02
    y, mask = onnx_execute(one("Dropout", ones, np.float32(0.75), np.True_, outputs=2, seed=4))
    np.testing.assert_array_equal(y, 4 * mask)
    assert abs(mask.mean() - 0.25) < 0.02


def test_only_a_seed_repeats(onnx_execute):
    seeded, free = one("RandomUniform", shape=[8], seed=0.0), one("RandomUniform", shape=[8])
    np.testing.assert_array_equal(onnx_execute(seeded), onnx_execute(seeded))
    assert not np.array_equal(onnx_execute(free), onnx_execute(free))


def test_text(onnx_check):
    words = np.random.default_rng(0).choice(["a", "b", "c"], (3, 9)).astype(object)
    pool = {
        "pool_strings": list("ab" + "abca" + "abc"),
        "ngram_counts": [0, 2, 6],
        "ngram_indexes": [0, 1, 2, 3, 4],
        "weights": [0.5, 1.0, 2.0, 3.0, 4.0],
        "min_gram_length": 1,
        "max_gram_length": 3,
    }
    lines = np.array(["a b", " a  b c d ", "a"], object)
    onnx_check(
        *(
            one("TfIdfVectorizer", x, mode=mode, max_skip_count=2, **pool)
            for x in (words, words[0], words[:, :1])
            for mode in ("TF", "IDF", "TFIDF")
        ),
        one("StringSplit", lines, outputs=2),
        one("StringSplit", lines, outputs=2, delimiter=" ", maxsplit=2),
    )


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (one("Add", X, X.astype("f8")), "float64"),
        (one("Sum", X, X.astype("f2")), "input 1 is float16"),
        (one("And", np.int32(1), np.int32(1)), "must hold booleans"),
        (one("Elu", np.int32(1)), "must hold floats"),
        (one("Div", np.int32(1), np.int32(0)), "division by zero"),
        (one("BitShift", X, X, direction="LEFT"), "float32"),
        (one("BitCast", X, opset=26, to=TensorProto.INT8), "differ in size"),
        (one("Cast", np.array(["x"], object), to=TensorProto.FLOAT), "not a valid"),
        (one("Softmax", X, opset=11, axis=3), "axis"),
        (one("ArgMax", np.float32(1), select_last_index=1), "more axes .1. than dimensions .0."),
        (one("ReduceSum", X, np.array([3])), "axis"),
        (one("TopK", X, np.array([5]), outputs=2), "5"),
        (one("Gemm", X, floats(4, 2)), "must have rank 2"),
        (one("Gemm", floats(1, 4), floats(4, 2), floats(1, 1, 2)), "does not fit"),
        (one("Det", X), "square"),
        (one("DFT", X), "last dimension"),
        (one("DFT", floats(4, 1), np.int64(2**40)), "length must be"),
        (one("STFT", floats(1, 8, 1), np.int64(0), floats(4)), "step"),
        (one("RandomNormal"), "shape"),
        (one("RegexFullMatch", np.array(["x"], object), pattern="("), r"\("),
        (one("TfIdfVectorizer", np.array([1])), "pool_int64s"),
    ],
)
def test_bad_models(onnx_execute, model, cause):
    with pytest.raises(graphrun.Error, match=cause) as caught:
        onnx_execute(model)
    assert caught.value.status == "INVALID_ARGUMENT"
