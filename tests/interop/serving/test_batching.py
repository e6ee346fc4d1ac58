"""Batching across requests, through the real clients.

No test depends on timing. Most batches here wait for half an hour unless they fill, so requests
that make up a full batch return only together, and one that runs alone returns at once."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
import onnx
import pytest
import tensorflow as tf
import tritonclient.grpc as triton
import tritonclient.http as triton_http
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from bench.exports import MODELS
from daemons import PATIENCE_S, Daemon, fails, until
from onnx_models import oracle
from serving_clients import OPENER

ROWS = (1, 2, 3)
NEVER_US = 1_800_000_000
CONFIG = f"max_batch_size: 6 dynamic_batching {{ max_queue_delay_microseconds: {NEVER_US} }}"
PARAMETERS = f"max_batch_size {{ value: 6 }} batch_timeout_micros {{ value: {NEVER_US} }}\n"

rng = np.random.default_rng(6)


def noise(*shape):
    return rng.normal(size=shape).astype(np.float32)


CONSTANTS = {
    "w": noise(8, 8),
    "b": noise(8),
    "wide": noise(8, 700),
    "deep": noise(700, 37) / 30,
    "filter": noise(32, 32, 3, 3) / 17,
    "depthwise": noise(32, 1, 3, 3),
    **{name: noise(2, 20, width) for name, width in [("lstm_w", 8), ("lstm_r", 5)]},
    **{name: noise(1, 15, width) for name, width in [("gru_w", 8), ("gru_r", 5)]},
    **{name: np.array([i]) for i, name in enumerate(["zero", "one", "two", "three", "four"])},
    "back": np.array([-1]),
    "end": np.array([99]),
    "far": np.array([-99]),
    "first": np.array(0),
    "second": np.array(1),
}
X, IMAGE = "float[N, 4, 8] x", "float[N, 32, 12, 12] x"
COUNT = "n = Shape<end = 1>(x)"
JOINED = {
    "mlp": (X, "h = MatMul(x, wide) r = Relu(h) o = MatMul(r, deep) y = Softmax(o)"),
    "cnn": (
        IMAGE,
        "c = Conv<pads = [1, 1, 1, 1]>(x, filter) r = Add(c, x) d = Conv<group = 32>(r, depthwise)"
        " p = MaxPool<kernel_shape = [2, 2]>(d) g = GlobalAveragePool(p) y = Flatten(g)",
    ),
    "bytes": (  # its scales are powers of two, so that floats are as exact as integers
        IMAGE,
        "s = Constant<value_float = 0.0625>() q = QuantizeLinear(x, s) a = DequantizeLinear(q, s)"
        " v = QuantizeLinear(filter, s) k = DequantizeLinear(v, s)"
        " c = Conv<pads = [1, 1, 1, 1]>(a, k) u = Constant<value_float = 2.0>()"
        " p = QuantizeLinear(c, u) d = DequantizeLinear(p, u) r = Add(d, a)"
        " t = QuantizeLinear(r, u) e = DequantizeLinear(t, s) g = Tanh(e) y = QuantizeLinear(g, s)",
    ),
    "winograd": (IMAGE, "y = Conv<pads = [1, 1, 1, 1]>(x, filter)"),
    "attention": (
        X,
        "q = MatMul(x, w) k = Transpose<perm = [0, 2, 1]>(x) s = MatMul(q, k) a = Softmax(s)"
        " o = MatMul(a, x) y = LayerNormalization(o, b, b)",
    ),
    "decoder": (
        "float[N, 5, 4, 8] x",
        "t = Transpose<perm = [0, 2, 1, 3]>(x) l = Slice(t, zero, four, three)"
        " h = Slice(t, four, end, three) n = Neg(h) r = Concat<axis = 3>(n, l) c = Cos(t)"
        " u = Mul(t, c) v = Mul(r, c) q = Add(u, v) few = Slice(t, zero, two, one)"
        " f = Unsqueeze(few, two) twice = Concat<axis = 0>(two, one, one) e = Expand(f, twice)"
        " all = Shape(t) m = Reshape(e, all) k = Transpose<perm = [0, 1, 3, 2]>(m)"
        " s = MatMul(q, k) a = Softmax(s) y = MatMul(a, m)",
    ),
    "merged": (X, "f = Flatten<axis = 2>(x) g = Gemm(f, w, b) s = Shape(x) y = Reshape(g, s)"),
    "more_rows_out": (X, "y = Flatten<axis = 2>(x)"),
    "time_major": (
        X,
        "t = Transpose<perm = [1, 0, 2]>(x) f = Flatten<axis = 2>(t) g = MatMul(f, w)"
        " s = Shape(t) r = Reshape(g, s) y = Transpose<perm = [1, 0, 2]>(r)",
    ),
    "moves": (
        X,
        f"{COUNT} s = Concat<axis = 0>(n, one, one) e = Expand(b, s) c = Concat<axis = 1>(e, x)"
        " r = Slice(c, back, far, two, back) y = Gather<axis = 1>(r, second)",
    ),
    "lstm": (
        X,
        't = Transpose<perm = [1, 0, 2]>(x) o = LSTM<hidden_size = 5, direction = "bidirectional">'
        "(t, lstm_w, lstm_r) y = Transpose<perm = [2, 0, 1, 3]>(o)",
    ),
    "gru": (
        X,
        "t = Transpose<perm = [1, 0, 2]>(x) o, h = GRU<hidden_size = 5>(t, gru_w, gru_r)"
        " y = Squeeze(h, zero)",
    ),
    "lookup": ("int64[N, 5] x", "e = Gather(w, x) y = ReduceSum(e, one)"),
    "words": ("string[N, 2] x", "y = Concat<axis = 1>(x, x)"),
}
ALONE = {
    "centred": (X, "m = ReduceMean(x, zero) y = Sub(x, m)"),
    "softmax": (X, "y = Softmax<axis = 0>(x)"),
    "running_sum": (X, "y = CumSum(x, first)"),
    "rows_as_steps": (X, "y = GRU<hidden_size = 5>(x, gru_w, gru_r)"),
    "reversed": (X, "y = Slice(x, back, far, zero, back)"),
    "first_row": (X, "f = Gather(x, first) y = Add(x, f)"),
    "scaled_by_count": (X, f"{COUNT} f = Cast<to = 1>(n) y = Div(x, f)"),
    "numbered": (
        X,
        f"{COUNT} m = Squeeze(n) r = Range(first, m, second) f = Cast<to = 1>(r)"
        " s = Concat<axis = 0>(n, one, one) c = Reshape(f, s) y = Add(x, c)",
    ),
    "gram": (X, "f = Flatten(x) g = Gemm<transB = 1>(f, f) y = MatMul(g, f)"),
    "scrambled": (X, "t = Transpose<perm = [1, 0, 2]>(x) s = Shape(x) y = Reshape(t, s)"),
    "doubled": (X, "y = Concat<axis = 0>(x, x)"),
    "transposed": (X, "y = Transpose<perm = [1, 0, 2]>(x)"),
    "normalised": (X, "y = MeanVarianceNormalization<axes = [0, 1]>(x)"),
    "quantised": (X, "q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)"),
    "shape": (X, "y = Shape(x)"),
    "non_zero": (X, "y = NonZero(x)"),
}
OTHERS = {
    "first_four": (X, "y = Slice(x, zero, four, zero)"),
    "random": (X, "r = RandomUniformLike(x) y = Add(x, r)"),
    "any_width": ("float[N, W] x", "y = Softmax(x)"),
}
GRAPHS = JOINED | ALONE | OTHERS


def parse(port, body):
    header = '<ir_version: 9, opset_import: ["": 18]>'
    model = onnx.parser.parse_model(f"{header} g ({port}) => () {{ {body} }}")
    used = [key for key in CONSTANTS if any(key in node.input for node in model.graph.node)]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(CONSTANTS[k], k) for k in used)
    model.graph.output.add(name="y")
    return model


def input_of(name, rows):
    port = GRAPHS[name][0]
    shape = (rows, *map(int, re.findall(r", (\d+)", port)))
    if port.startswith("float"):
        return noise(*shape)
    numbers = rng.integers(8, size=shape)
    return numbers if port.startswith("int") else numbers.astype(bytes).astype(object)


class Server(Daemon):
    def __init__(self, *flags):
        super().__init__(*flags, "--http", "127.0.0.1:0")

    def fetch(self, path, body=None):
        with OPENER.open(f"http://{self.http_address}{path}", body, PATIENCE_S) as reply:
            return reply.read().decode()

    def metric(self, name):
        return int(re.search(rf"^graphrun_{name} (\d+)", self.fetch("/metrics"), re.M)[1])

    def await_waiting(self, rows):
        until(lambda: self.metric("batch_waiting_rows") == rows)

    def infer(self, name, x, api=triton):
        feeds = x if isinstance(x, dict) else {"x": x}
        inputs = []
        for key, value in feeds.items():
            inputs.append(api.InferInput(key, value.shape, np_to_triton_dtype(value.dtype)))
            inputs[-1].set_data_from_numpy(value)
        if api is triton_http:
            with api.InferenceServerClient(self.http_address) as client:
                return client.infer(name, inputs).as_numpy("y")
        with api.InferenceServerClient(self.address) as client:
            result = client.infer(name, inputs, client_timeout=4 * PATIENCE_S)
            return result.as_numpy(result.get_response().outputs[0].name)

    def try_infer(self, name, x):
        try:
            return self.infer(name, x)
        except InferenceServerException as error:
            return str(error).replace("_alone", "")

    def start_predict(self, channel, name, x, timeout=PATIENCE_S):
        request = predict_pb2.PredictRequest(inputs={"x": tf.make_tensor_proto(x)})
        request.model_spec.name = name
        stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
        return stub.Predict.future(request, timeout)

    def predict(self, name, x):
        with grpc.insecure_channel(self.address) as channel:
            return tf.make_ndarray(self.start_predict(channel, name, x).result().outputs["y"])

    def rest(self, name, x):
        body = json.dumps({"instances": x.tolist()}).encode()
        reply = json.loads(self.fetch(f"/v1/models/{name}:predict", body))
        return np.array(reply["predictions"], np.float32)

    def together(self, name, inputs, batches=1, send=infer):
        before = self.metric("batches_total")
        with ThreadPoolExecutor(len(inputs)) as pool:
            results = list(pool.map(lambda x: send(self, name, x), inputs))
        assert self.metric("batches_total") - before == batches
        return results


def add_pair(repository, name, place):
    """Adds a model that is batched, and a twin that is not."""
    for twin in name, f"{name}_alone":
        (repository / twin / "1").mkdir(parents=True)
        place(repository / twin / "1/model.onnx")
    (repository / name / "config.pbtxt").write_text(CONFIG)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("batching")
    for name in GRAPHS:
        add_pair(repository, name, lambda path, name=name: onnx.save(parse(*GRAPHS[name]), path))
    with Server("--model-repository", str(repository)) as server:
        yield server


@pytest.fixture
def start():
    with ExitStack() as running:
        yield lambda *flags: running.enter_context(Server(*flags))


def assert_as_alone(server, name, inputs, results):
    for x, got in zip(inputs, results, strict=True):
        np.testing.assert_array_equal(got, server.infer(f"{name}_alone", x), strict=True)


def test_a_bad_request_is_not_logged_as_a_reason_not_to_batch(start, tmp_path):
    model = parse("float[N, M] x", "y = MatMul(x, wide)")
    add_pair(tmp_path, "m", lambda path: onnx.save(model, path))
    server = start("--model-repository", str(tmp_path))
    assert "MatMul" in server.try_infer("m", np.ones((1, 3), np.float32))
    assert "model_not_batched" not in server.log


@pytest.mark.parametrize("name", JOINED | ALONE)
def test_answers_are_those_of_a_request_alone(server, name):
    inputs = [input_of(name, rows) for rows in ROWS]
    results = server.together(name, inputs, batches=int(name in JOINED))
    assert_as_alone(server, name, inputs, results)
    if name in ALONE:
        assert re.search(rf'model_not_batched.* model="?{name}\b', server.log)
    if name != "words":
        want = oracle(parse(*GRAPHS[name])).run(None, {"x": inputs[-1]})[0]
        np.testing.assert_allclose(results[-1], want, rtol=1e-4, atol=1e-4)


def test_every_protocol_joins_one_batch(server):
    senders = [Server.infer, Server.predict, Server.rest, lambda *a: Server.infer(*a, triton_http)]
    inputs = [input_of("mlp", rows) for rows in (1, 2, 1, 2)]
    before = server.metric("batched_requests_total")
    results = server.together("mlp", range(4), send=lambda s, m, i: senders[i](s, m, inputs[i]))
    assert_as_alone(server, "mlp", inputs, results)
    assert server.metric("batched_requests_total") - before == 4


def test_other_shapes_form_other_batches(server):
    inputs = [noise(rows, width) for rows in ROWS for width in (3, 20)]
    assert_as_alone(server, "any_width", inputs, server.together("any_width", inputs, batches=2))


def test_random_ops_and_full_requests_run_alone(server):
    server.together("random", [input_of("random", 1)], batches=0)
    inputs = [input_of("mlp", rows) for rows in (0, 6, 7)]
    assert_as_alone(server, "mlp", inputs, server.together("mlp", inputs, batches=0))


def test_a_batch_that_is_unsafe_only_at_its_full_size_disbands(server):
    inputs = [input_of("first_four", rows) for rows in ROWS]
    before = server.metric("failed_batches_total")
    assert_as_alone(server, "first_four", inputs, server.together("first_four", inputs, batches=0))
    assert server.metric("failed_batches_total") - before == 1


def test_a_bad_request_harms_no_other(server):
    inputs = [input_of("lookup", rows) for rows in ROWS]
    inputs[0][0, 0] = 99
    bad, *good = server.together("lookup", inputs, batches=0, send=Server.try_infer)
    assert bad == server.try_infer("lookup_alone", inputs[0])
    assert "99" in bad
    assert_as_alone(server, "lookup", inputs[1:], good)


def test_an_infinity_does_not_change_how_other_rows_round(server):
    inputs = [input_of("winograd", rows) for rows in ROWS]
    inputs[1][1, 0, 5, 5] = np.inf
    assert_as_alone(server, "winograd", inputs, server.together("winograd", inputs))


def test_a_member_leaves_by_its_own_deadline_or_cancellation(server):
    inputs = [input_of("mlp", rows) for rows in ROWS]
    with grpc.insecure_channel(server.address) as channel:
        leader = server.start_predict(channel, "mlp", input_of("mlp", 2))
        server.await_waiting(2)
        stays = server.start_predict(channel, "mlp", inputs[0])
        server.await_waiting(3)
        leader.cancel()
        server.await_waiting(1)
        # Of another shape, so that it can fill no batch however late the server notices.
        late = server.start_predict(channel, "any_width", noise(1, 7), timeout=0.05)
        assert late.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        results = server.together("mlp", inputs[1:])
        first = tf.make_ndarray(stays.result().outputs["y"])
    assert_as_alone(server, "mlp", inputs, [first, *results])
    server.await_waiting(0)


STEPS = [
    "{out} = Transpose<perm = [1, 0, 2]>({a})",
    "{out} = Transpose<perm = [0, 2, 1]>({a})",
    "{out} = Transpose<perm = [1, 2, 0]>({a})",
    "{out}s = Shape({b}) {out} = Reshape({a}, {out}s)",
    "{out} = Softmax<axis = {axis}>({a})",
    "{out} = LayerNormalization<axis = {axis}>({a}, {b})",
    "{out} = ReduceMean({a}, {axes})",
    "{out} = Slice({a}, back, far, {axes}, back)",
    "{out} = Slice({a}, zero, two, {axes})",
    "{out} = Concat<axis = {axis}>({a}, {b})",
    "{out}s = Shape({b}) {out} = Expand({a}, {out}s)",
    "{out} = Add({a}, {b})",
    "{out} = MatMul({a}, {b})",
    "{out} = Tanh({a})",
]


def random_body(random):
    names, steps = ["x"], []
    for out in [f"v{i}" for i in range(random.integers(1, 5))] + ["y"]:
        axis = random.integers(3)
        axes = ["zero", "one", "two"][axis]
        step = random.choice(STEPS)
        steps.append(
            step.format(out=out, a=names[-1], b=random.choice(names), axis=axis, axes=axes)
        )
        names.append(out)
    return " ".join(steps)


@pytest.mark.parametrize("count", [30, pytest.param(600, marks=pytest.mark.full)])
def test_random_graphs_answer_and_fail_as_they_do_alone(start, tmp_path, count):
    random = np.random.default_rng(count)
    bodies = [random_body(random) for _ in range(count)]
    for i, body in enumerate(bodies):
        model = parse("float[N, A, B] x", body)
        add_pair(tmp_path, f"g{i}", lambda path, model=model: onnx.save(model, path))
        # Some are safe for only some of the requests, which then never make a full batch.
        (tmp_path / f"g{i}/config.pbtxt").write_text(CONFIG.replace(str(NEVER_US), "20000"))
    server = start("--model-repository", str(tmp_path))
    with ThreadPoolExecutor(len(ROWS)) as pool:
        for i, body in enumerate(bodies):
            side = random.choice([1, 2, 6])
            inputs = [noise(rows, side, side) for rows in ROWS]
            got = list(pool.map(server.try_infer, [f"g{i}"] * len(ROWS), inputs))
            want = [server.try_infer(f"g{i}_alone", x) for x in inputs]
            np.testing.assert_equal(got, want, body)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    module = tf.Module()
    module.w = tf.Variable(noise(8, 3))
    serve = tf.function(
        lambda x: {"y": tf.nn.softmax(x @ module.w)},
        input_signature=[tf.TensorSpec([None, 8])],
        autograph=False,
    )
    folder = tmp_path_factory.mktemp("saved")
    for name in "plain", "tuned":
        tf.saved_model.save(module, str(folder / name / "1"), signatures=serve)
    (folder / "tuned/1/batching_params.pbtxt").write_text(PARAMETERS)
    return [f"--model={name}={folder / name}" for name in ("plain", "tuned")], serve


def flags_for(tmp_path, parameters):
    (tmp_path / "batching.config").write_text(parameters)
    return "--enable_batching", f"--batching_parameters_file={tmp_path / 'batching.config'}"


def test_tensorflow_servings_parameters(start, saved, tmp_path):
    models, serve = saved
    rest = """max_enqueued_batches { value: 1 } num_batch_threads { value: 2 }
        allowed_batch_sizes: 3 allowed_batch_sizes: 6 pad_variable_length_inputs: true
        thread_pool_name { value: "pool" } enable_large_batch_splitting { value: false }"""
    server = start(*models, *flags_for(tmp_path, PARAMETERS + rest))
    inputs = [noise(rows, 8) for rows in ROWS]
    for x, got in zip(inputs, server.together("plain", inputs, send=Server.predict), strict=True):
        np.testing.assert_allclose(got, serve(x)["y"], atol=1e-6)

    with grpc.insecure_channel(server.address) as channel:
        waits = server.start_predict(channel, "plain", noise(4, 8))
        server.await_waiting(4)
        refused = server.start_predict(channel, "plain", noise(3, 8))
        assert refused.code() == grpc.StatusCode.UNAVAILABLE
        assert "the batching queue is full" in refused.details()
        server.predict("plain", noise(2, 8))
        assert waits.code() == grpc.StatusCode.OK


def test_per_model_parameters(start, saved):
    server = start(*saved[0], "--enable_batching", "--enable_per_model_batching_parameters")
    inputs = [noise(rows, 8) for rows in ROWS]
    server.together("tuned", inputs)
    server.together("plain", inputs, batches=0)


@pytest.mark.parametrize("delay_us", [0, 2000])
def test_a_crowd_with_batches_that_do_not_fill(start, saved, tmp_path, delay_us):
    parameters = f"max_batch_size {{ value: 7 }} batch_timeout_micros {{ value: {delay_us} }}"
    server = start(*saved[0], *flags_for(tmp_path, parameters))
    inputs = [noise(rows, 8) for rows in rng.integers(1, 5, size=200)]
    with ThreadPoolExecutor(12) as pool:
        results = list(pool.map(lambda x: server.predict("plain", x), inputs))
    want = saved[1](np.concatenate(inputs))["y"]
    np.testing.assert_allclose(np.concatenate(results), want, atol=1e-6)


@pytest.mark.parametrize(
    ("parameters", "complaint"),
    [
        ("max_batch_size { value: 0 }", "max_batch_size must be from 1"),
        ("batch_timeout_micros { value: -1 }", "batch_timeout_micros must be from 0"),
        ("enable_priority_queue { value: true }", "enable_priority_queue"),
        (None, "--batching_parameters_file needs --enable_batching"),
    ],
)
def test_bad_parameters_are_refused_by_name(tmp_path, parameters, complaint):
    flags = flags_for(tmp_path, parameters or "")[parameters is None :]
    assert complaint in fails(*flags, status=None)


@pytest.mark.full
@pytest.mark.parametrize(
    ("title", "dims", "batches"),
    [
        ("MiniLM", (19,), 1),
        ("DistilBERT", (19,), 1),
        ("ResNet-18", (), 1),
        ("ViT", (), 1),
        ("MiniLM int8", (19,), 0),
    ],
)
def test_pretrained_models(start, tmp_path, title, dims, batches):
    model = MODELS[title]
    add_pair(tmp_path, "m", lambda path: path.write_bytes(model.path.read_bytes()))
    server = start("--model-repository", str(tmp_path))
    inputs = [model.feeds(rows, *dims) for rows in ROWS]
    assert_as_alone(server, "m", inputs, server.together("m", inputs, batches))
