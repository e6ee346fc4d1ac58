"""The models that the tests of KServe v2 ask for, and fixtures that serve them."""

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf

from daemons import Daemon

COUNTER = """
<ir_version: 9, opset_import: ["": 18]>
counter (float[N, 4] x, float[N, 4] h_in) => (float[N, 4] y, float[N, 4] h_out) {
    squashed = Tanh(x)
    h_out = Add(squashed, h_in)
    y = Mul(h_out, x)
}"""
TYPED = {
    "bool": "bool_contents",
    **dict.fromkeys(["int8", "int16", "int32"], "int_contents"),
    **dict.fromkeys(["uint8", "uint16", "uint32"], "uint_contents"),
    "int64": "int64_contents",
    "uint64": "uint64_contents",
    "float32": "fp32_contents",
    "float64": "fp64_contents",
    "object": "bytes_contents",
}
DTYPES = [*TYPED, "float16", "bfloat16"]
X = np.arange(8, dtype=np.float32).reshape(2, 4) / 8
STATE = {"x": X, "h_in": -X}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kserve")
    onnx.save(onnx.parser.parse_model(COUNTER), folder / "counter.onnx")

    echo = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 18]> echo () => () {}')
    for name in DTYPES:
        kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name))
        echo.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, None))
        echo.graph.output.append(onnx.helper.make_tensor_value_info(f"{name}_out", kind, None))
        echo.graph.node.append(onnx.helper.make_node("Identity", [name], [f"{name}_out"]))
    onnx.save(echo, folder / "echo.onnx")

    module = tf.Module()
    module.weights = tf.Variable(np.arange(12, dtype=np.float32).reshape(4, 3))

    def serve(x, words):
        return {"scores": tf.nn.softmax(x @ module.weights), "loud": tf.strings.upper(words)}

    specs = [tf.TensorSpec([None, 4]), tf.TensorSpec([None], tf.string)]
    function = tf.function(serve, input_signature=specs, autograph=False)
    tf.saved_model.save(module, str(folder / "saved"), signatures=function)
    return folder


@pytest.fixture(scope="module")
def daemon(folder):
    paths = {"counter": "counter.onnx", "echo": "echo.onnx", "saved": "saved"}
    models = [f"--model={name}={folder / path}" for name, path in paths.items()]
    with Daemon(*models, "--http", "127.0.0.1:0") as daemon:
        yield daemon


@pytest.fixture(scope="module")
def oracle():
    """ONNX Runtime's y, h_out and squashed."""
    model = onnx.parser.parse_model(COUNTER)
    model.graph.output.add(name="squashed")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda feeds: session.run(None, feeds)
