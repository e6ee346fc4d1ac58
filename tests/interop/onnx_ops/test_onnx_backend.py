"""The node tests of the `onnx` package."""

import numpy as np
import pytest

import graphrun
from onnx_backend import cases, outcome

pytestmark = pytest.mark.full

# These hold one draw from NumPy's generator. The ops' own tests check the distributions.
DRAWN = {
    *(f"test_bernoulli{a}{b}" for a in ("", "_double", "_seed") for b in ("", "_expanded")),
    *(f"test_training_dropout{a}{b}" for a in ("", "_default") for b in ("", "_mask")),
}


def inverse_dft(x, axis=1):
    z = np.fft.ifft(x[..., 0] + 1j * x[..., 1], axis=int(axis))
    return np.stack([z.real, z.imag], -1)


def causal_attention(q, k, v):
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    weights = np.exp(scores) * np.tri(*scores.shape[-2:])
    return weights / weights.sum(-1, keepdims=True) @ v


# The answers that these expect hold rounding errors about as large as their own tolerances.
EXACT = {
    "test_dft_inverse": inverse_dft,
    "test_dft_inverse_opset19": inverse_dft,
    "test_attention_4d_causal_fp16_expanded": causal_attention,
}


@pytest.fixture(scope="module")
def outcomes(graphrund):
    with graphrun.connect(graphrund.address) as client:
        return [(case, *outcome(client, case)) for case in cases()]


def test_most_plain_cases_pass(outcomes):
    verdicts = [verdict for case, verdict, _ in outcomes if case.is_plain]
    assert len(verdicts) > 1000
    assert verdicts.count("passed") >= 0.92 * len(verdicts)


def test_the_rest_are_refused_by_name(outcomes):
    def ops(graph):
        for node in graph.node:
            yield node.op_type
            for attribute in node.attribute:
                yield from ops(attribute.g)

    faults = [
        f"{case.name}: {verdict}: {why[:200]}"
        for case, verdict, why in outcomes
        if verdict != "passed"
        and not (verdict == "refused" and any(op in why for op in ops(case.model.graph)))
        and not (verdict == "wrong" and case.name in {*DRAWN, *EXACT})
    ]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("name", EXACT)
def test_we_are_nearer_to_float64_than_the_expected_answer(client, outcomes, name):
    [case] = (case for case, *_ in outcomes if case.name == name)
    [(inputs, [expected])] = case.data_sets
    exact = EXACT[name](*(x.astype(np.float64) for x in inputs))
    [got] = client.load(case.model.SerializeToString()).execute(inputs)
    assert abs(got - exact).max() <= abs(expected - exact).max() < 1e-3
