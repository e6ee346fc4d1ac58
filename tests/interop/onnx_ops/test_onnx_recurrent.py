"""ONNX's RNN, GRU and LSTM, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import graphrun
from onnx_models import Const, assert_same, one

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
DIRECTIONS = ["forward", "reverse", "bidirectional"]
UNITS = 5


def layer(op, direction="forward", *, steps=4, lengths=None, weights=Const, bare=False, **attrs):
    rng = np.random.default_rng(7)
    dtype, peepholes = attrs.pop("dtype", np.float32), attrs.pop("peepholes", False)
    ways, sums, batch = 1 + (direction == "bidirectional"), GATES[op] * UNITS, 3

    def values(*shape, batched=False):
        x = rng.uniform(-1, 1, shape).astype(dtype)
        return x.swapaxes(0, 1).copy() if batched and attrs.get("layout") else x

    inputs = [
        values(steps, batch, 2, batched=True),
        weights(values(ways, sums, 2)),
        weights(values(ways, sums, UNITS)),
        weights(values(ways, 2 * sums)),
        None if lengths is None else np.int32(lengths),
        values(ways, batch, UNITS, batched=True),
    ]
    if op == "LSTM":
        inputs.append(values(ways, batch, UNITS, batched=True))
    if peepholes:
        inputs.append(weights(values(ways, 3 * UNITS)))
    attrs = {"hidden_size": UNITS, "outputs": 2 + (op == "LSTM"), **attrs}
    return one(op, *inputs[: 3 if bare else None], direction=direction, **attrs)


@pytest.mark.parametrize("op", GATES)
def test_directions_and_lengths(onnx_check, op):
    onnx_check(
        *(
            layer(op, direction, lengths=lengths)
            for direction, lengths in itertools.product(DIRECTIONS, [None, [4, 1, 3], [0, 2, 2]])
        ),
        layer(op, "bidirectional", weights=np.asarray),
        layer(op, bare=True, opset=7),
        layer(op, steps=1, outputs=1),
        layer(op, clip=0.4),
    )


def test_variants(onnx_check):
    onnx_check(
        layer("GRU", "bidirectional", linear_before_reset=1),
        layer("GRU", linear_before_reset=1, bare=True),
        layer("GRU", linear_before_reset=1, weights=np.asarray, lengths=[1, 2, 3]),
        layer("GRU", "bidirectional", linear_before_reset=1, clip=0.4, lengths=[4, 0, 3]),
        layer("LSTM", input_forget=1, peepholes=True),
        layer("LSTM", input_forget=1),
        layer("LSTM", "bidirectional", peepholes=True, lengths=[4, 0, 3]),
        layer("LSTM", dtype=np.float16),
    )


def test_activations(onnx_check):
    plain = ["Relu", "Softsign", "Softplus", "LeakyRelu", "Elu", "HardSigmoid"]
    tuned = ["Affine", "ScaledTanh", "HardSigmoid", "LeakyRelu", "ThresholdedRelu", "Elu"]
    parameters = {"activation_alpha": [0.3], "activation_beta": [0.6]}
    onnx_check(
        *(layer("GRU", activations=["Sigmoid", name]) for name in plain),
        *(layer("GRU", activations=["Sigmoid", name], **parameters) for name in tuned),
        layer("GRU", "bidirectional", activations=["Sigmoid", "Tanh", "Sigmoid", "Relu"]),
        layer("LSTM", activations=["HardSigmoid", "Relu", "Sigmoid"]),
        layer(
            "LSTM",
            "bidirectional",
            activations=["HardSigmoid", "Tanh", "Elu", "Sigmoid", "ScaledTanh", "Softsign"],
            activation_alpha=[0.3, 0.7, 1.1],
            activation_beta=[0.4, 0.9],
        ),
    )


@pytest.mark.parametrize("op", GATES)
def test_batch_first(onnx_execute, op):
    """ONNX Runtime lacks this layout, so it is compared with the other."""
    y, *states = onnx_execute(layer(op, "bidirectional", lengths=[4, 1, 3]))
    wanted = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    got = onnx_execute(layer(op, "bidirectional", lengths=[4, 1, 3], layout=1))
    for each, want in zip(got, wanted, strict=True):
        assert_same(each, want)


def test_doubles(onnx_execute):
    example = layer("LSTM", dtype=np.float64, outputs=2, peepholes=True)
    wanted = ReferenceEvaluator(example.model).run(None, example.feeds)
    for got, want in zip(onnx_execute(example), wanted, strict=True):
        assert_same(got, want)


def test_no_steps(onnx_execute):
    example = layer("GRU", "bidirectional", steps=0)
    y, state = onnx_execute(example)
    assert y.shape == (0, 2, 3, UNITS)
    assert_same(state, example.feeds["in5"])


@pytest.mark.parametrize(("steps", "only_last"), [(4, False), (2**40, True)])
def test_empty_batch(onnx_execute, steps, only_last):
    example = layer("GRU", "bidirectional", bare=True)
    example.feeds["in0"] = np.empty((steps, 0, 2), np.float32)
    if only_last:
        example.model.graph.node[0].output[0] = ""
        del example.model.graph.output[0]
    *sequences, state = onnx_execute(example)
    assert [y.shape for y in sequences] == [(steps, 2, 0, UNITS)] * (not only_last)
    assert state.shape == (2, 0, UNITS)


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (layer("LSTM", hidden_size=4), "W: shape"),
        (layer("LSTM", hidden_size=-1), "LSTM"),
        (layer("GRU", lengths=[1, 5, 1]), "5"),
        (layer("GRU", lengths=[1, -1, 1]), "-1"),
        (layer("GRU", lengths=[1]), "shape"),
        (layer("GRU", activations=["Tanh"]), "needs 2"),
        (layer("RNN", activations=["Swish"]), "Swish"),
        (layer("RNN", "sideways"), "sideways"),
        (layer("RNN", dtype=np.int32), "must hold floats"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(onnx_execute, example, message):
    with pytest.raises(graphrun.Error, match=message):
        onnx_execute(example)


def quantised_lstm(direction, dtype, per_sum=False):
    rng = np.random.default_rng(8)
    ways, sums = 1 + (direction == "bidirectional"), 4 * UNITS
    each = (ways, sums) if per_sum else (ways,)
    zero = np.full(each, 60 if dtype is np.uint8 else 0, dtype)

    def floats(*shape):
        return rng.uniform(-1, 1, shape).astype(np.float32)

    # Seven bits, since ONNX Runtime's products of eight can saturate.
    weights = [rng.integers(-60, 60, (ways, n, sums)) + zero.flat[0] for n in (6, UNITS)]
    inputs = [floats(4, 2, 6), *(Const(w.astype(dtype)) for w in weights), floats(ways, 2 * sums)]
    inputs += [None, floats(ways, 2, UNITS), floats(ways, 2, UNITS), None]
    for _ in weights:
        inputs += [Const((floats(*each) + 2) / 150), Const(zero)]
    attrs = {"direction": direction, "hidden_size": UNITS, "domain": "com.microsoft"}
    return one("DynamicQuantizeLSTM", *inputs, outputs=3, **attrs)


def test_quantised_lstm(onnx_check):
    onnx_check(
        *(quantised_lstm(direction, np.int8) for direction in DIRECTIONS),
        quantised_lstm("bidirectional", np.int8, per_sum=True),
        quantised_lstm("forward", np.uint8),
    )
