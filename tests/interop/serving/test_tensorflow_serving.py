"""TensorFlow Serving's gRPC API through its own client, against TensorFlow and ONNX Runtime."""

from types import SimpleNamespace

import grpc
import numpy as np
import pytest
import tensorflow as tf
from onnx import helper
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    inference_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
    session_service_pb2,
)

import onnx_models
from daemons import PATIENCE_S, Daemon
from serving_clients import CLASSIFY, REGRESS, assert_refused, signature

v1 = tf.compat.v1
INVALID, NOT_FOUND = grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.NOT_FOUND
PRECONDITION = grpc.StatusCode.FAILED_PRECONDITION
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float16", "bfloat16", "float32", "float64", "string"]

rng = np.random.default_rng(6)
X = rng.normal(size=(5, 3)).astype(np.float32)
FEEDS = {"x": X, "scale": np.float32(1.5)}
NET = onnx_models.example(
    [helper.make_node("MatMul", ["x", "w"], ["inner"]), helper.make_node("Tanh", ["inner"], ["y"])],
    {"x": X, "w": onnx_models.Const(rng.normal(size=(3, 4)).astype(np.float32))},
    ["y"],
)


def build_signatures():
    w = v1.get_variable("w", initializer=rng.normal(size=(3, 2)).astype(np.float32))
    x = v1.placeholder(tf.float32, [None, 3], "features")
    scale = v1.placeholder(tf.float32, [], "factor")
    hidden = tf.matmul(x, w, name="hidden")
    count = v1.get_variable("count", initializer=0)
    tf.group(count.assign_add(1), name="bump")
    tf.identity(count, "counted")
    tf.no_op("nothing")

    examples = v1.placeholder(tf.string, [None], "examples")
    features = {"x": tf.io.FixedLenFeature([3], tf.float32)}
    features["bias"] = tf.io.FixedLenFeature([1], tf.float32, [0.0])
    parsed = tf.io.parse_example(examples, features)
    logits = tf.matmul(parsed["x"], w) + parsed["bias"]
    scores = tf.nn.softmax(logits, name="scores")
    labels = tf.tile([["no", "yes"]], [tf.shape(logits)[0], 1])
    value = tf.reduce_sum(logits, 1, keepdims=True, name="value")
    fed = {"inputs": examples}
    best = tf.argmax(hidden, 1, name="best_of")
    echoes = {name: v1.placeholder(name) for name in DTYPES}
    return {
        "serving_default": signature(
            {"x": x, "scale": scale},
            {"y": tf.multiply(hidden, scale, "scaled"), "best": best},
        ),
        "classify": signature(fed, {"classes": labels, "scores": scores}, CLASSIFY),
        "scores": signature(fed, {"scores": scores}, CLASSIFY),
        "regress": signature(fed, {"outputs": value}, REGRESS),
        "wide": signature(fed, {"outputs": logits, "classes": logits}, REGRESS),
        **{name: signature({"x": t}, {"y": tf.identity(t)}) for name, t in echoes.items()},
    }


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A daemon with version 7 of the SavedModel "tf", and the ONNX model "net"."""
    folder = tmp_path_factory.mktemp("serving")
    (folder / "net.onnx").write_bytes(NET.model.SerializeToString())
    with tf.Graph().as_default():
        signatures = build_signatures()
        oracle = v1.Session()
        oracle.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder / "tf/7"))
        builder.add_meta_graph_and_variables(oracle, ["serve"], signatures)
        builder.save()
    daemon = Daemon("--model", f"tf={folder}/tf", "--model", f"net={folder}/net.onnx")
    with oracle, grpc.insecure_channel(daemon.address) as channel:
        yield SimpleNamespace(
            oracle=oracle,
            signatures=signatures,
            stub=prediction_service_pb2_grpc.PredictionServiceStub(channel),
            models=model_service_pb2_grpc.ModelServiceStub(channel),
            # The package has this service's messages, but no stub.
            session_run=channel.unary_unary(
                "/tensorflow.serving.SessionService/SessionRun",
                session_service_pb2.SessionRunRequest.SerializeToString,
                session_service_pb2.SessionRunResponse.FromString,
            ),
        )
    daemon.stop()


def predict(served, feeds=FEEDS, outputs=(), name="tf", **spec):
    inputs = {alias: tf.make_tensor_proto(value) for alias, value in feeds.items()}
    request = predict_pb2.PredictRequest(
        model_spec={"name": name, **spec}, inputs=inputs, output_filter=outputs
    )
    return served.stub.Predict(request, timeout=PATIENCE_S)


def assert_close(message, want):
    onnx_models.assert_same(tf.make_ndarray(message), want)


def expected(served, fetch):
    return served.oracle.run(fetch, {"features:0": X, "factor:0": FEEDS["scale"]})


def test_predict(served):
    reply = predict(served)
    assert set(reply.outputs) == {"y", "best"}
    assert_close(reply.outputs["y"], expected(served, "scaled:0"))
    assert reply.outputs["best"].int64_val == list(expected(served, "best_of:0"))
    spec = reply.model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == ("tf", 7, "serving_default")
    assert predict(served, version={"value": 7}).outputs == reply.outputs


def test_output_filter_reaches_any_tensor(served):
    reply = predict(served, outputs=["best", "hidden", "hidden:0"])
    assert set(reply.outputs) == {"best", "hidden", "hidden:0"}
    assert_close(reply.outputs["hidden"], expected(served, "hidden:0"))
    assert reply.outputs["hidden:0"] == reply.outputs["hidden"]


def test_predict_with_onnx(served):
    (want,) = onnx_models.oracle(NET.model).run(None, NET.feeds)
    assert_close(predict(served, NET.feeds, name="net").outputs["y"], want)
    inner = predict(served, NET.feeds, ["inner"], name="net").outputs["inner"]
    onnx_models.assert_same(np.tanh(tf.make_ndarray(inner)), want)


@pytest.mark.parametrize("dtype", DTYPES)
def test_replies_are_typed_lists(served, dtype):
    for shape in [(), (0, 2), (2, 3), (20000,)]:
        if dtype in INTEGERS:
            x = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
        elif dtype == "string":
            x = np.array([rng.bytes(i % 4) for i in range(int(np.prod(shape)))], object)
        else:
            x = rng.normal(size=shape).round(0 if dtype == "bool" else 3)
        x = x.reshape(shape).astype(tf.as_dtype(dtype).as_numpy_dtype)
        y = predict(served, {"x": x}, signature_name=dtype).outputs["y"]
        assert not y.tensor_content
        got = tf.make_ndarray(y)
        assert (got.dtype, got.shape, got.tolist()) == (x.dtype, x.shape, x.tolist())


@pytest.mark.parametrize(
    ("code", "words", "options"),
    [
        (INVALID, "model_spec", {"name": ""}),
        (NOT_FOUND, "absent", {"name": "absent"}),
        (NOT_FOUND, "8", {"version": {"value": 8}}),
        (NOT_FOUND, "-1", {"version": {"value": -1}}),
        (INVALID, "canary", {"version_label": "canary"}),
        (PRECONDITION, 'no signature "other"', {"signature_name": "other"}),
        (INVALID, 'input "scale"', {"feeds": {"x": X}, "outputs": ["best"]}),
        (INVALID, 'no input "hidden"', {"feeds": {**FEEDS, "hidden": X}}),
        (INVALID, "float64", {"feeds": {**FEEDS, "x": X.astype(np.float64)}}),
        (INVALID, "[3,5], but the graph declares", {"feeds": {**FEEDS, "x": X.T}}),
        (INVALID, 'no output "z"', {"outputs": ["z"]}),
        (INVALID, "twice", {"outputs": ["y", "best", "y"]}),
        (INVALID, "^bump", {"outputs": ["^bump"]}),
        (INVALID, "nothing", {"outputs": ["nothing"]}),
    ],
)
def test_bad_predictions(served, code, words, options):
    assert_refused(code, words, predict, served, **options)


def test_malformed_requests(served):
    assert_refused(INVALID, "model_spec", served.stub.Predict, predict_pb2.PredictRequest())
    request = predict_pb2.PredictRequest(model_spec={"name": "net"})
    request.inputs["x"].CopyFrom(tf.make_tensor_proto(X))
    request.inputs["x"].tensor_content = b"short"
    assert_refused(INVALID, 'input "x": tensor_content', served.stub.Predict, request)


def metadata(served, name, fields=("signature_def",)):
    request = get_model_metadata_pb2.GetModelMetadataRequest(
        model_spec={"name": name}, metadata_field=fields
    )
    signatures = get_model_metadata_pb2.SignatureDefMap()
    assert served.stub.GetModelMetadata(request).metadata["signature_def"].Unpack(signatures)
    return dict(signatures.signature_def)


def test_metadata(served):
    assert metadata(served, "tf") == served.signatures
    only = metadata(served, "net")["serving_default"]
    assert (only.method_name, list(only.outputs)) == ("tensorflow/serving/predict", ["y"])
    assert only.inputs["x"].dtype == tf.float32.as_datatype_enum
    assert [dim.size for dim in only.inputs["x"].tensor_shape.dim] == [-1, -1]
    assert_refused(INVALID, "metadata_field", metadata, served, "tf", [])
    assert_refused(INVALID, "weights", metadata, served, "tf", ["weights"])
    assert_refused(NOT_FOUND, "absent", metadata, served, "absent")


def test_status(served):
    def status(**spec):
        request = get_model_status_pb2.GetModelStatusRequest(model_spec=spec)
        versions = served.models.GetModelStatus(request).model_version_status
        return [(each.version, each.state, each.status.error_code) for each in versions]

    available = [(7, get_model_status_pb2.ModelVersionStatus.AVAILABLE, 0)]
    assert status(name="tf") == status(name="tf", version={"value": 7}) == available
    assert_refused(NOT_FOUND, "version 1", status, name="tf", version={"value": 1})
    assert_refused(NOT_FOUND, "absent", status, name="absent")


def test_versions_and_labels(start_daemon, tmp_path):
    versions = {1: onnx_models.one("Neg", X).model, 2: onnx_models.one("Abs", X).model, 3: None}
    for number, model in versions.items():
        (tmp_path / str(number)).mkdir()
        content = model.SerializeToString() if model else b"broken"
        (tmp_path / f"{number}/model.onnx").write_bytes(content)
    (tmp_path / "config").write_text(f"""model_config_list {{ config {{
        name: "m" base_path: "{tmp_path}" model_version_policy {{ all {{}} }}
        version_labels {{ key: "stable" value: 1 }} }} }}""")
    daemon = start_daemon(f"--model_config_file={tmp_path}/config")
    with grpc.insecure_channel(daemon.address) as channel:
        client = SimpleNamespace(stub=prediction_service_pb2_grpc.PredictionServiceStub(channel))
        for spec, number, want in [({}, 2, abs(X)), ({"version_label": "stable"}, 1, -X)]:
            reply = predict(client, {"in0": X}, name="m", **spec)
            assert reply.model_spec.version.value == number
            assert_close(reply.outputs["out0"], want)

        def status(**spec):
            request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "m", **spec})
            stub = model_service_pb2_grpc.ModelServiceStub(channel)
            return stub.GetModelStatus(request).model_version_status

        broken, second, first = status()
        assert (broken.version, broken.state, second.state) == (3, broken.END, second.AVAILABLE)
        assert broken.status.error_code and broken.status.error_message
        assert list(status(version_label="stable")) == [first]


def example(**features):
    lists = {name: {"float_list": {"value": values}} for name, values in features.items()}
    return tf.train.Example(features={"feature": lists})


EXAMPLES = {"example_list": {"examples": [example(x=row) for row in X]}}


def expected_of_examples(served, fetch, **context):
    examples = [example(x=row, **context).SerializeToString() for row in X]
    return served.oracle.run(fetch, {"examples:0": examples})


def classify(served, signature_name, examples=EXAMPLES):
    spec = {"name": "tf", "signature_name": signature_name}
    request = classification_pb2.ClassificationRequest(model_spec=spec, input=examples)
    return served.stub.Classify(request).result


def regress(served, signature_name, examples=EXAMPLES):
    spec = {"name": "tf", "signature_name": signature_name}
    request = regression_pb2.RegressionRequest(model_spec=spec, input=examples)
    return served.stub.Regress(request).result


def infer(served, *tasks):
    request = inference_pb2.MultiInferenceRequest(input=EXAMPLES)
    for name, signature_name, method in tasks:
        spec = {"name": name, "signature_name": signature_name}
        request.tasks.add(model_spec=spec, method_name=method)
    return served.stub.MultiInference(request).results


@pytest.mark.parametrize(("name", "labels"), [("classify", ["no", "yes"]), ("scores", ["", ""])])
def test_classify(served, name, labels):
    rows = [row.classes for row in classify(served, name).classifications]
    assert [[each.label for each in row] for row in rows] == [labels] * len(X)
    scores = np.array([[each.score for each in row] for row in rows], np.float32)
    onnx_models.assert_same(scores, expected_of_examples(served, "scores:0"))


def test_regress_with_a_context(served):
    examples = {**EXAMPLES["example_list"], "context": example(bias=[3])}
    result = regress(served, "regress", {"example_list_with_context": examples})
    values = np.array([[each.value] for each in result.regressions], np.float32)
    onnx_models.assert_same(values, expected_of_examples(served, "value:0", bias=[3]))


def test_multi_inference(served):
    first, second = infer(served, ("tf", "regress", REGRESS), ("tf", "classify", CLASSIFY))
    assert first.regression_result == regress(served, "regress")
    assert second.classification_result == classify(served, "classify")
    assert (second.model_spec.signature_name, second.model_spec.version.value) == ("classify", 7)


def test_bad_examples(served):
    assert_refused(INVALID, "no examples", classify, served, "classify", {})
    assert_refused(INVALID, "other", classify, served, "other")
    assert_refused(INVALID, "one input", classify, served, "")
    assert_refused(PRECONDITION, '"inputs"', classify, served, "string")
    assert_refused(PRECONDITION, '"scores"', classify, served, "regress")
    assert_refused(INVALID, "must be string[5,2]", classify, served, "wide")
    assert_refused(INVALID, "must be float32[5,1]", regress, served, "wide")
    short = {"example_list": {"examples": [example(x=[1])]}}
    assert_refused(INVALID, "x", regress, served, "regress", short)
    task = ("tf", "regress", REGRESS)
    assert_refused(INVALID, "no tasks", infer, served)
    assert_refused(INVALID, "two tasks", infer, served, task, task)
    assert_refused(INVALID, "same model", infer, served, task, ("net", "", REGRESS))
    assert_refused(grpc.StatusCode.UNIMPLEMENTED, "rank", infer, served, ("tf", "regress", "rank"))


def session_run(served, feeds, name="tf", **fields):
    feed = [{"name": key, "tensor": tf.make_tensor_proto(value)} for key, value in feeds.items()]
    return served.session_run(
        session_service_pb2.SessionRunRequest(model_spec={"name": name}, feed=feed, **fields)
    )


def test_session_run(served):
    feeds = {"hidden:0": X[:, :2], "factor:0": np.float32(2)}
    reply = session_run(served, feeds, fetch=["scaled:0"], options={"trace_level": 3})
    assert [each.name for each in reply.tensor] == ["scaled:0"]
    assert_close(reply.tensor[0].tensor, served.oracle.run("scaled:0", feeds))
    assert reply.metadata.step_stats.dev_stats[0].node_stats

    (y,) = session_run(served, FEEDS, fetch=["y"], tensor_name_is_alias=True).tensor
    assert_close(y.tensor, expected(served, "scaled:0"))
    (y,) = session_run(served, NET.feeds, "net", fetch=["y"]).tensor
    assert_close(y.tensor, onnx_models.oracle(NET.model).run(None, NET.feeds)[0])

    assert not session_run(served, {}, target=["bump"]).tensor
    assert session_run(served, {}, fetch=["counted:0"]).tensor[0].tensor.int_val == [1]


def test_bad_session_runs(served):
    assert_refused(INVALID, "at least one", session_run, served, {})
    assert_refused(NOT_FOUND, "absent", session_run, served, {}, fetch=["absent:0"])
    assert_refused(INVALID, "not a tensor", session_run, served, {}, fetch=["nothing"])
    aliased = {"fetch": ["hidden"], "tensor_name_is_alias": True}
    assert_refused(INVALID, "no output", session_run, served, FEEDS, **aliased)
