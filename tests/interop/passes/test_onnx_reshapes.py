"""What fuses across reshapes whose sizes are known only at run time, and what must not."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnx_models import Example, check, load

WIDTH = 6
WEIGHTS = {"w": (WIDTH, WIDTH), "bias": (WIDTH,), "half": (WIDTH // 2,), "taps": (WIDTH, 1, 3, 3)}
CONSTANTS = (
    f"int64[2] rows = {{-1, {WIDTH}}}, int64[3] runs = {{0, 0, -1}}, int64[1] width = {{{WIDTH}}},"
    " int64[1] two = {2}, int64[1] three = {3}"
)
SIZES = "n = Shape<end = 1>(x) area = Shape<start = 1, end = 3>(x) "
TOKENS = SIZES + "any = Constant<value_ints = [-1]>() line = Concat<axis = 0>(n, any, width) "
SWAP = "Transpose<perm = [0, 2, 1]>"
PLANES = TOKENS + f"t = Reshape(x, line) p = {SWAP}(t) all = Concat<axis = 0>(n, width, area) "
DENSE = SIZES + "f = Reshape(x, rows) g = Gemm<transB = 1>(f, w, bias) "
WHOLE = DENSE + "all = Concat<axis = 0>(n, area, width) r = Reshape(g, all) "

# Each graph, and the kernels that it leaves.
GRAPHS = {
    "tokens_convolved": (
        PLANES + f"i = Reshape(p, all) c = Conv<group = {WIDTH}, pads = [1, 1, 1, 1]>(i, taps)"
        f" r = Reshape(c, runs) u = {SWAP}(r) y = Relu(u)",
        ["Retranspose", "Conv", "Retranspose"],
    ),
    "activated_between": (
        PLANES + "i = Reshape(p, all) e = Tanh(i) y = Transpose<perm = [3, 0, 2, 1]>(e)",
        ["Tanh", "Retranspose"],
    ),
    "axes_cut_across": (
        PLANES + f"r = Reshape(p, line) y = {SWAP}(r)",
        ["Retranspose"],
    ),
    "read_twice": (
        PLANES + "i = Reshape(p, all) u = Transpose<perm = [0, 1, 3, 2]>(i) y = MatMul(u, i)",
        ["Transpose", "Transpose", "MatMul"],
    ),
    "activated_rows": (WHOLE + "y = Gelu(r)", ["MatMul"]),
    "residual_rows": (WHOLE + "s = Add(r, x) y = Relu(s)", ["MatMul"]),
    "measured_rows": (
        WHOLE + "s = Shape(r) a = Relu(r) k = Shape(g) b = Reshape(a, k) y = Reshape(b, s)",
        ["MatMul"],
    ),
    "rows_read_twice": (WHOLE + "s = Softmax(r) y = Add(s, r)", ["MatMul", "Softmax", "Add"]),
    "rows_cut": (
        DENSE + "all = Concat<axis = 0>(n, area, two, three) r = Reshape(g, all) y = Add(r, half)",
        ["MatMul", "Add"],
    ),
}


def spelled(body, *sizes):
    random = np.random.default_rng(sum(sizes))
    text = f'<ir_version: 10, opset_import: ["": 20]> g (float[B, H, W, {WIDTH}] x) => (y)'
    model = onnx.parser.parse_model(f"{text} <{CONSTANTS}> {{ {body} }}")
    for name, shape in WEIGHTS.items():
        weights = random.standard_normal(shape, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    return Example(model, {"x": random.standard_normal((*sizes, WIDTH), np.float32)})


@pytest.mark.parametrize("name", GRAPHS)
def test_the_answer_and_the_kernels(client, tmp_path, name):
    body, kernels = GRAPHS[name]
    examples = [spelled(body, *sizes) for sizes in [(1, 1, 1), (2, 4, 1), (3, 5, 7)]]
    check(client, tmp_path, *examples)
    with load(client, tmp_path, examples[-1].model) as session:
        steps = session.profile("y", examples[-1].feeds).steps
    assert [step.kernel for step in steps] == kernels
