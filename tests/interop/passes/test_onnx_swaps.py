"""Attention's keys, transposed as PyTorch exports them, and graphs that only look like that."""

import numpy as np
import pytest
from onnx.helper import make_node

from onnx_models import Const, check, example, load

HEADS, WIDTH = 2, 4
BOUNDS = {"lead": (-(2**63), -2), "length": (-2, -1), "width": (-1, 2**63 - 1), "batch": (0, 1)}


def scores(batch, length, merged=("any", "length", "width"), parted=("lead", "width", "length")):
    random = np.random.default_rng(length)
    inputs = {
        "q": random.standard_normal((batch, HEADS, 3, WIDTH), np.float32),
        "k": random.standard_normal((batch, HEADS, length, WIDTH), np.float32),
        "any": Const(np.int64([-1])),
        "scale": Const(np.float32(0.3)),
    }
    nodes = [make_node("Shape", ["k"], ["shape"])]
    for name, (begin, end) in BOUNDS.items():
        inputs |= {f"{name}0": Const(np.int64([begin])), f"{name}1": Const(np.int64([end]))}
        nodes.append(make_node("Slice", ["shape", f"{name}0", f"{name}1"], [name]))
    nodes += [
        make_node("Concat", merged, ["merged"], axis=0),
        make_node("Concat", parted, ["parted"], axis=0),
        make_node("Reshape", ["k", "merged"], ["stack"]),
        make_node("Transpose", ["stack"], ["swapped"], perm=[0, 2, 1]),
        make_node("Reshape", ["swapped", "parted"], ["keys"]),
        make_node("Mul", ["keys", "scale"], ["scaled"]),
        make_node("MatMul", ["q", "scaled"], ["scores"]),
    ]
    made = example(nodes, inputs, ["scores"])
    dims = made.model.graph.input[1].type.tensor_type.shape.dim
    dims[1].dim_value, dims[3].dim_value = HEADS, WIDTH
    return made


@pytest.mark.parametrize(("batch", "length"), [(1, 1), (2, 4), (3, 70)])
def test_the_product_reads_the_keys_in_place(client, tmp_path, batch, length):
    made = scores(batch, length)
    check(client, tmp_path, made)
    with load(client, tmp_path, made.model) as session:
        steps = session.profile("scores", made.feeds).steps
    assert [step.kernel for step in steps] == ["Mul", "MatMul"]


def test_other_reshapes_keep_their_meaning(client, tmp_path):
    check(
        client,
        tmp_path,
        scores(3, 6, merged=("any", "width", "length")),
        scores(3, 6, merged=("any", "batch", "width")),
        scores(3, 6, merged=("length", "any", "width")),
    )
