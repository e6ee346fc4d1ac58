"""Pipelines over an ONNX model, a SavedModel and sessions, from Python, C and curl."""

import json
import subprocess
import urllib.error

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import graphrun
from daemons import BUILD, PATIENCE_S, Daemon, until
from serving_clients import OPENER

ENCODER = """
<ir_version: 9, opset_import: ["": 18]>
encoder (float[N, 4] x) => (float[N, 4] y) {
    squashed = Tanh(x)
    y = Mul(squashed, x)
}"""
COUNTER = """
<ir_version: 9, opset_import: ["": 18]>
counter (float[N, M] x, float[N, M] h_in) => (float[N, M] y, float[N, M] h_out) {
    h_out = Add(x, h_in)
    y = Neg(h_out)
}"""
X = np.array([[1, 2, 3, 4]], np.float32)


def save_head(path, seed):
    module = tf.Module()
    module.weights = tf.Variable(np.random.default_rng(seed).random((4, 3), np.float32))

    def signature(function):
        return tf.function(function, input_signature=[tf.TensorSpec([None, 4])], autograph=False)

    signatures = {
        "serving_default": signature(lambda x: {"y": tf.nn.softmax(x @ module.weights)}),
        "logits": signature(lambda x: {"y": x @ module.weights}),
    }
    tf.saved_model.save(module, str(path), signatures=signatures)
    return lambda x, name="serving_default": signatures[name](x)["y"].numpy()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pipelines")


@pytest.fixture(scope="module")
def heads(folder):
    """TensorFlow's answers, by version."""
    return {version: save_head(folder / f"head/{version}", version) for version in (1, 2)}


@pytest.fixture(scope="module")
def encoded():
    """ONNX Runtime's y and squashed."""
    model = onnx.parser.parse_model(ENCODER)
    model.graph.output.add(name="squashed")
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})


@pytest.fixture(scope="module")
def daemon(folder, heads):
    flags = []
    for name, text in {"encoder": ENCODER, "counter": COUNTER}.items():
        onnx.save(onnx.parser.parse_model(text), folder / f"{name}.onnx")
        flags.append(f"--model={name}={folder}/{name}.onnx")
    (folder / "config").write_text(f"""model_config_list {{ config {{
        name: "head" base_path: "{folder}/head" model_version_policy {{ all {{}} }}
        version_labels {{ key: "stable" value: {min(heads)} }} }} }}""")
    with Daemon(*flags, f"--model_config_file={folder}/config", "--http", "127.0.0.1:0") as daemon:
        yield daemon


@pytest.fixture
def client(daemon):
    with graphrun.connect(daemon.address) as client:
        yield client


@pytest.fixture
def web(daemon):
    return daemon.http_address


def test_the_c_example(daemon, heads, encoded):
    command = [BUILD / "client/examples/pipeline", daemon.address, "encoder", "head"]
    printed = subprocess.check_output(command, text=True, timeout=60)
    assert_allclose([np.array(printed.split(), float)], heads[2](encoded[0]), rtol=1e-5)


def test_lists_take_the_dtype_of_their_tensor(client, folder, heads, encoded):
    session = client.load(folder / "encoder.onnx")
    pipeline = client.pipeline().step("a", "encoder").step("b", session)
    pipeline.step("c", "head", signature="logits")
    before = client.status().sessions
    got = pipeline.run(["a/y", "b/y", "c/y"], {f"{step}/x": [[1, 2, 3, 4]] for step in "abc"})
    assert_allclose(got[:2], [encoded[0]] * 2, rtol=1e-5)
    assert_allclose(got[2], heads[2](X, "logits"), rtol=1e-5)
    assert_array_equal(client.open("head").run("logits/y", {"logits/x": [[1, 2, 3, 4]]}), got[2])
    until(lambda: client.status().sessions <= before)


@pytest.mark.parametrize(
    ("model", "version", "choices"),
    [
        ("model", "", 'the daemon has "counter", "encoder", "head"'),
        ("head", "canary", 'it has "stable"'),
        ("head", 7, "the latest that are served: 2, 1"),
    ],
)
def test_what_is_not_served_is_refused_with_what_is(client, model, version, choices):
    with pytest.raises(graphrun.NotFoundError, match=f"{choices}$"):
        client.pipeline().step("s", model, version=version).run("s/y", {"s/x": X.tolist()})


@pytest.mark.parametrize(
    ("request_line", "advice"),
    [
        ("/v1/models/head:predict", "needs POST, not GET"),
        ("/v1/models/head/predict -d {}", "try POST /v1/models/MODEL:predict"),
        (
            "/v1/models/head:predict -d '{\"instances\": [1]}'",
            '{"error":"input \\"x\\": has shape [1]',
        ),
    ],
)
def test_the_usual_mistakes_with_curl_are_explained(web, request_line, advice):
    command = f"curl -sS --noproxy '*' http://{web}{request_line}"
    assert advice in subprocess.check_output(command, shell=True, text=True, timeout=60)


def test_versions_signatures_sessions_and_inner_tensors(client, folder, heads, encoded):
    pipeline = client.pipeline().step("e", client.load(folder / "encoder.onnx"))
    pipeline.step("old", "head", {"x": "e/squashed"}, version="stable", signature="logits")
    pipeline.step("new", "head", {"x": "e/y"})
    pipeline.step("sum", "counter", {"x": "old/y", "h_in": "new/y"})
    fed = client.put(X)
    total, (fetched,) = pipeline.run(["sum/h_out", ("e/x",)], {"e/x": graphrun.consume(fed)})
    assert_allclose(total, heads[1](encoded[1], "logits") + heads[2](encoded[0]), rtol=1e-5)
    assert_array_equal(fetched, X)
    with pytest.raises(graphrun.NotFoundError):
        client.handle(fed.id)


@pytest.mark.parametrize("seed", range(8))
def test_random_wirings_run_only_the_steps_needed(client, seed):
    rng = np.random.default_rng(seed)
    pipeline, feeds, values, needs = client.pipeline(), {}, {}, {}
    for step in map(str, range(12)):
        links, fed = {}, []
        for name in ("x", "h_in"):
            if values and rng.random() < 0.7:
                links[name] = str(rng.choice(list(values)))
                fed.append(values[links[name]])
            else:
                fed.append(feeds.setdefault(f"{step}/{name}", rng.random((2, 3), np.float32)))
        pipeline.step(step, "counter", links)
        for name, value in {"h_out": fed[0] + fed[1], "y": -(fed[0] + fed[1])}.items():
            values[f"{step}/{name}"] = value
            needs[f"{step}/{name}"] = {step}.union(*(needs[source] for source in links.values()))
    names = [str(name) for name in rng.choice(list(values), 3)]
    before = client.status().runs
    assert_array_equal(pipeline.run(names, feeds), [values[name] for name in names])
    assert client.status().runs - before == len(set().union(*(needs[name] for name in names)))


def test_a_tensor_dies_with_its_last_reader(start_daemon, folder, daemon):
    """Together, the tensors between the 64 steps are twice the memory limit."""
    daemon = start_daemon(f"--model=counter={folder}/counter.onnx", "--memory-limit", "64M")
    x = np.ones((512, 1024), np.float32)
    with graphrun.connect(daemon.address) as client:
        pipeline = client.pipeline().step("0", "counter")
        for i in range(1, 64):
            pipeline.step(str(i), "counter", {"x": "0/x", "h_in": f"{i - 1}/h_out"})
        assert_array_equal(pipeline.run("63/h_out", {"0/x": x, "0/h_in": x}), x * 65)
        with pytest.raises(graphrun.InvalidArgumentError, match="1 to 64 steps, not 65"):
            pipeline.step("64", "counter").run("64/y")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"name": "a"}, 'step "a": an earlier step has the same name'),
        ({"name": "b/c"}, 'step "b/c": its name'),
        ({"model": ""}, 'step "b": it needs either'),
        ({"model": "absent"}, 'step "b": .*absent'),
        ({"version": 7}, 'step "b": .*7'),
        ({"signature": "absent"}, 'step "b": .*no signature "absent"'),
        ({"links": {"x": "b/y"}}, 'step "b": "b/y" names no earlier step'),
        ({"links": {"x": "y"}}, 'step "b": "y" is not of the form'),
        ({"links": {"x": "a/absent"}}, 'step "a": .*absent'),
        ({"links": {"absent": "a/y"}}, 'step "b": .*absent'),
        ({"links": {}}, 'step "b": .*x'),
    ],
)
def test_a_failure_names_the_step_and_changes_no_handle(client, step, message):
    pipeline = client.pipeline().step("a", "encoder")
    pipeline.step(**{"name": "b", "model": "head", "links": {"x": "a/y"}, **step})
    fed = client.put(X)
    before = {handle.id for handle in client.handles()}
    with pytest.raises(graphrun.Error, match=message):
        pipeline.run([graphrun.keep("a/y"), "b/y"], {"a/x": graphrun.consume(fed)})
    assert {fed.id} <= {handle.id for handle in client.handles()} <= before


def test_an_op_can_be_fetched_but_not_linked(client):
    session = client.load(BUILD / "client/examples/scores.pb")
    pipeline = client.pipeline().step("a", session).step("b", "encoder", {"x": "a/done"})
    assert pipeline.run("a/done", {"a/x": X}) is None
    with pytest.raises(
        graphrun.InvalidArgumentError, match='step "b": feed "x" is linked to an op'
    ):
        pipeline.run("b/y", {"a/x": X})


@pytest.mark.parametrize(
    ("steps", "status", "message"),
    [
        (None, 400, '"steps" must be an array'),
        ([], 400, "1 to 64 steps"),
        ([3], 400, '"steps"[0] must be an object'),
        ([{"name": "a", "model": "head", "verison": "1"}], 400, 'no member "verison"'),
        ([{"name": "a", "model": "head", "version": 1}], 400, '"version" must be a string'),
        ([{"name": "a", "model": "head", "links": []}], 400, '"links" must be an object'),
        ([{"name": "z", "model": "head"}], 400, '"a/y" names no step'),
        ([{"name": "a", "session": "0" * 32}], 404, 'step "a"'),
    ],
)
def test_http_names_the_field_at_fault(web, steps, status, message):
    body = json.dumps({"steps": steps, "outputs": [{"name": "a/y"}]}).encode()
    with pytest.raises(urllib.error.HTTPError) as caught:
        OPENER.open(f"http://{web}/v2/pipeline", body, timeout=PATIENCE_S)
    with caught.value as reply:
        assert reply.code == status
        assert message in json.load(reply)["error"]
