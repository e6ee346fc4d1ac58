"""Small ONNX models, and their comparison with ONNX Runtime.

def test_sum(onnx_check):
    x = np.ones((2, 3), np.float32)
    onnx_check(one("ReduceSum", x, Const(np.int64([1])), keepdims=0), one("Relu", x, opset=7))
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import graphrun

OPSET = 23
IR_VERSION = 10
TOLERANCES = {"float16": 4e-3, "bfloat16": 2e-2, "float32": 1e-4, "float64": 1e-9}

_numbers = itertools.count()


@dataclass(frozen=True)
class Const:
    """An input that is an initialiser."""

    value: np.ndarray


@dataclass(frozen=True)
class Example:
    model: Any
    feeds: dict[str, np.ndarray]

    def __str__(self) -> str:
        shapes = {name: f"{value.dtype}{list(value.shape)}" for name, value in self.feeds.items()}
        return f"{onnx.printer.to_text(self.model)[:1500]}{shapes}"


def example(
    nodes: Sequence[Any],
    inputs: dict[str, Any],
    outputs: Sequence[str],
    opset: int = OPSET,
    functions: Sequence[Any] = (),
) -> Example:
    """The graph declares each feed's type and rank, and no more."""
    feeds = {name: np.asarray(x) for name, x in inputs.items() if not isinstance(x, Const)}
    graph = helper.make_graph(
        nodes,
        "example",
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim
            )
            for name, x in feeds.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [
            numpy_helper.from_array(np.asarray(x.value), n)
            for n, x in inputs.items()
            if n not in feeds
        ],
    )
    domains = {each.domain for each in [*nodes, *functions]} - {""}
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(d, 1) for d in sorted(domains))]
    model = helper.make_model(
        graph, opset_imports=opsets, functions=functions, ir_version=IR_VERSION
    )
    return Example(model, feeds)


def one(op: str, *inputs: Any, outputs: int = 1, opset: int = OPSET, **attrs: Any) -> Example:
    """A model of one node. An input is an array, a Const, or None for one that is left out."""
    names = ["" if x is None else f"in{i}" for i, x in enumerate(inputs)]
    results = [f"out{i}" for i in range(outputs)]
    given = {name: x for name, x in zip(names, inputs, strict=True) if name}
    return example([helper.make_node(op, names, results, **attrs)], given, results, opset)


def load(client: graphrun.Client, folder: Path, model: Any) -> graphrun.Session:
    path = folder / f"{next(_numbers)}.onnx"
    path.write_bytes(model.SerializeToString())
    return client.load(path)


def oracle(model: Any) -> Any:
    """ONNX Runtime, running each op as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_same(
    got: np.ndarray, want: np.ndarray, rtol: float | None = None, atol: float | None = None
) -> None:
    if want.dtype.kind in "OU":
        texts = [x.encode() if isinstance(x, str) else x for x in want.flat]
        want = np.array(texts, object).reshape(want.shape)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), (
        f"{got.dtype}{list(got.shape)} should be {want.dtype}{list(want.shape)}"
    )
    if (usual := TOLERANCES.get(want.dtype.name)) is None:
        np.testing.assert_array_equal(got, want)
    else:
        rtol, atol = (usual if given is None else given for given in (rtol, atol))
        np.testing.assert_allclose(got.astype(np.float64), want.astype(np.float64), rtol, atol)


def check(client: graphrun.Client, folder: Path, *examples: Example, **tolerances: float) -> None:
    """Fails, listing the examples, unless the daemon answers each as ONNX Runtime does."""
    assert examples
    failures = []
    for each in examples:
        wanted = oracle(each.model).run(None, each.feeds)
        try:
            with load(client, folder, each.model) as session:
                for got, want in zip(session.execute(each.feeds), wanted, strict=True):
                    assert_same(got, want, **tolerances)
        except (AssertionError, graphrun.Error) as failure:
            failures.append(f"{each}: {failure}")
    assert not failures, f"{len(failures)} of {len(examples)} differ:\n" + "\n".join(failures[:5])


def kernels(client: graphrun.Client, folder: Path, made: Example) -> list[str]:
    """Those that the model's first output takes."""
    with load(client, folder, made.model) as session:
        return [step.kernel for step in session.profile(session.outputs[0].name, made.feeds).steps]
