"""Every protocol serves every format, each against the framework that it came from."""

import json
import shutil

import grpc
import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import tritonclient.grpc
import tritonclient.http
from onnx.helper import make_node
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from daemons import PATIENCE_S, Daemon
from onnx_models import Const, example
from serving_clients import ask
from tfjs_models import saved_models

v1 = tf.compat.v1
X = np.random.default_rng(6).normal(size=(5, 3)).astype(np.float32)


def keras_export(folder):
    keras.utils.set_random_seed(6)
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(4, "tanh")])
    model.export(folder, verbose=False)
    return X, keras.ops.convert_to_numpy(model(X))


def frozen_graph(folder):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        y = tf.nn.softmax(tf.matmul(x, X.T), name="y")
        tf.no_op("nothing")
        tf.io.write_graph(graph, str(folder), "model.graphdef", as_text=False)
        return X, session.run(y, {x: X})


def onnx_model(folder):
    nodes = [make_node("MatMul", ["x", "w"], ["inner"]), make_node("Tanh", ["inner"], ["y"])]
    model = example(nodes, {"x": X, "w": Const(X.T)}, ["y"]).model
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return X, onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"x": X})[0]


def layers_model(folder):
    shutil.copytree(saved_models() / "perceptron", folder, dirs_exist_ok=True)
    want = json.loads((folder / "want.json").read_text())
    return np.float32(want["inputs"][0]), np.float32(want["runs"][0][0])


FORMATS = [keras_export, frozen_graph, onnx_model, layers_model]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    root, examples = tmp_path_factory.mktemp("formats"), {}
    for make in FORMATS:
        (root / make.__name__ / "1").mkdir(parents=True)
        examples[make] = make(root / make.__name__ / "1")
    with Daemon(f"--model-repository={root}", "--http", "127.0.0.1:0") as daemon:
        yield daemon, examples


def serving_grpc(daemon, name, x):
    _, metadata = ask(daemon.http_address, f"/v1/models/{name}/metadata")
    (alias,) = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"]
    request = predict_pb2.PredictRequest(
        model_spec={"name": name}, inputs={alias: tf.make_tensor_proto(x)}
    )
    with grpc.insecure_channel(daemon.address) as channel:
        stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
        (y,) = stub.Predict(request, timeout=PATIENCE_S).outputs.values()
    return tf.make_ndarray(y)


def serving_rest(daemon, name, x):
    _, reply = ask(daemon.http_address, f"/v1/models/{name}:predict", {"instances": x.tolist()})
    return np.float32(reply["predictions"])


def infer(module, client, name, x, metadata):
    (given,), (wanted,) = metadata["inputs"], metadata["outputs"]
    tensor = module.InferInput(given["name"], x.shape, given["datatype"])
    tensor.set_data_from_numpy(x)
    return client.infer(name, [tensor]).as_numpy(wanted["name"])


def kserve_grpc(daemon, name, x):
    with tritonclient.grpc.InferenceServerClient(daemon.address) as client:
        metadata = client.get_model_metadata(name, as_json=True)
        return infer(tritonclient.grpc, client, name, x, metadata)


def kserve_http(daemon, name, x):
    with tritonclient.http.InferenceServerClient(daemon.http_address) as client:
        return infer(tritonclient.http, client, name, x, client.get_model_metadata(name))


@pytest.mark.parametrize("protocol", [serving_grpc, serving_rest, kserve_grpc, kserve_http])
@pytest.mark.parametrize("model", FORMATS)
def test_protocol_serves_format(served, model, protocol):
    daemon, examples = served
    x, want = examples[model]
    np.testing.assert_allclose(protocol(daemon, model.__name__, x), want, 1e-4, 1e-5, strict=True)
