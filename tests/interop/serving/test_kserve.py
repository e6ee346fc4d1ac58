"""KServe v2 over gRPC, through the real tritonclient."""

import queue
import signal
import time

import grpc
import numpy as np
import pytest
import tensorflow as tf
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from daemons import PATIENCE_S, until
from kserve_models import DTYPES, STATE, TYPED, X, daemon, folder, oracle

__all__ = ["daemon", "folder", "oracle"]  # fixtures


@pytest.fixture
def client(daemon):
    with triton.InferenceServerClient(daemon.address) as client:
        yield client


@pytest.fixture
def channel(daemon):
    with grpc.insecure_channel(daemon.address) as channel:
        yield channel


@pytest.fixture
def infer(channel):
    """ModelInfer through tritonclient's generated stub, for what its client cannot say."""
    stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
    return lambda **fields: triton.InferResult(
        stub.ModelInfer(service_pb2.ModelInferRequest(**fields), timeout=PATIENCE_S)
    )


def inputs(arrays):
    return [
        triton.InferInput(name, a.shape, np_to_triton_dtype(a.dtype)).set_data_from_numpy(a)
        for name, a in arrays.items()
    ]


def outputs(*names):
    return [triton.InferRequestedOutput(name) for name in names]


def handle_of(result, name):
    return result.get_output(name).parameters["handle"].string_param


def read(client, handle):
    result = client.infer("counter", [], outputs=outputs("x"), parameters={"handle:x": handle})
    return result.as_numpy("x")


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, strict=True)


def sample(dtype, shape):
    rng = np.random.default_rng(6)
    count = int(np.prod(shape))
    if dtype == "object":
        values = np.array([rng.bytes(n) for n in rng.choice([0, 3, 19, 4100], count)], object)
    elif "int" in dtype:
        values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, count, dtype, True)
    else:
        values = rng.normal(size=count) > 0 if dtype == "bool" else rng.normal(size=count)
    return values.astype(dtype).reshape(shape)


def test_describes_the_server_and_its_models(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.get_server_metadata().name == "graphrun"
    metadata = client.get_model_metadata("saved")
    (version,) = metadata.versions
    assert {t.name: (t.datatype, t.shape) for t in [*metadata.inputs, *metadata.outputs]} == {
        "x": ("FP32", [-1, 4]),
        "words": ("BYTES", [-1]),
        "scores": ("FP32", [-1, 3]),
        "loud": ("BYTES", [-1]),
    }
    assert client.is_model_ready("saved")
    assert client.is_model_ready("saved", version)
    for name, absent in [("nothing", ""), ("saved", "77"), ("saved", "-1"), ("saved", "9" * 30)]:
        assert not client.is_model_ready(name, absent)
        with pytest.raises(InferenceServerException, match="NOT_FOUND"):
            client.get_model_metadata(name, absent)
    index = client.get_model_repository_index().models
    assert [(m.name, m.state) for m in index] == [
        (n, "READY") for n in ["counter", "echo", "saved"]
    ]


def test_configuration(client):
    config = client.get_model_config("counter", as_json=True)["config"]
    port = {"data_type": "TYPE_FP32", "dims": ["-1", "4"]}
    assert config["input"] == [{"name": name, **port} for name in ["x", "h_in"]]
    assert config["output"] == [{"name": name, **port} for name in ["y", "h_out"]]
    for port in client.get_model_config("echo", as_json=True)["config"]["input"]:
        datatype = np_to_triton_dtype(np.dtype(port["name"])).replace("BYTES", "STRING")
        assert port["data_type"] == f"TYPE_{datatype}"


@pytest.mark.parametrize("rows", [0, 1, 100_000])
def test_onnx_model(client, oracle, rows):
    feeds = {"x": sample("float32", (rows, 4)), "h_in": np.ones((rows, 4), np.float32)}
    y, h_out, squashed = oracle(feeds)
    result = client.infer("counter", inputs(feeds), request_id="first", priority=1)
    assert (result.get_response().id, result.get_response().model_name) == ("first", "counter")
    close(result.as_numpy("y"), y)
    close(result.as_numpy("h_out"), h_out)
    result = client.infer("counter", inputs(feeds), outputs=outputs("squashed"))
    assert len(result.get_response().outputs) == 1
    close(result.as_numpy("squashed"), squashed)


def test_saved_model(client, folder):
    feeds = {"x": X, "words": np.array([b"one", b"", b"t\0o\xff"], object)}
    model = tf.saved_model.load(str(folder / "saved"))
    want = model.signatures["serving_default"](**{k: tf.constant(v) for k, v in feeds.items()})
    result = client.infer("saved", inputs(feeds))
    close(result.as_numpy("scores"), want["scores"].numpy())
    assert list(result.as_numpy("loud")) == list(want["loud"].numpy())


def test_versions_and_labels(start_daemon, folder, tmp_path):
    for version, name in [("1", "counter.onnx"), ("2", "echo.onnx"), ("3", None)]:
        path = tmp_path / "m" / version / "model.onnx"
        path.parent.mkdir(parents=True)
        path.write_bytes((folder / name).read_bytes() if name else b"broken")
    (tmp_path / "config").write_text(f"""model_config_list {{ config {{
        name: "m" base_path: "{tmp_path}/m" model_version_policy {{ all {{}} }}
        version_labels {{ key: "stable" value: 1 }} }} }}""")
    daemon = start_daemon(f"--model_config_file={tmp_path}/config")
    with triton.InferenceServerClient(daemon.address) as client:
        assert client.get_model_metadata("m").versions == ["1", "2"]
        assert len(client.get_model_metadata("m").inputs) == len(DTYPES)
        for version in ["1", "stable"]:
            assert client.infer("m", inputs(STATE), version).get_response().model_version == "1"
        assert not client.is_model_ready("m", "3")
        index = client.get_model_repository_index().models
        assert [(m.version, m.state, bool(m.reason)) for m in index] == [
            ("1", "READY", False),
            ("2", "READY", False),
            ("3", "UNAVAILABLE", True),
        ]


def test_a_graph_with_no_signature(start_daemon, tmp_path):
    with tf.Graph().as_default() as graph:
        tf.negative(tf.compat.v1.placeholder(tf.float32, name="x"), name="y")
        tf.no_op(name="op")
    tf.io.write_graph(graph, str(tmp_path), "graph.pb", as_text=False)
    daemon = start_daemon(f"--model=bare={tmp_path / 'graph.pb'}")
    with triton.InferenceServerClient(daemon.address) as client:
        assert [y.name for y in client.get_model_metadata("bare").outputs] == ["y"]
        close(client.infer("bare", inputs({"x": X})).as_numpy("y"), -X)
        with pytest.raises(InferenceServerException, match="an op, with no value"):
            client.infer("bare", inputs({"x": X}), outputs=outputs("op"))


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3), (700,)])
def test_every_datatype_raw_and_typed(client, infer, shape):
    for dtype in DTYPES:
        value, out = sample(dtype, shape), f"{dtype}_out"
        results = [client.infer("echo", inputs({dtype: value}), outputs=outputs(out))]
        if dtype in TYPED:
            tensor = {"name": dtype, "datatype": np_to_triton_dtype(value.dtype), "shape": shape}
            tensor["contents"] = {TYPED[dtype]: value.ravel().tolist()}
            results.append(infer(model_name="echo", inputs=[tensor], outputs=[{"name": out}]))
        for result in results:
            np.testing.assert_array_equal(result.as_numpy(out), value, strict=True)


def test_a_loop_carries_its_state_in_handles(client, oracle):
    result = client.infer("counter", inputs(STATE), parameters={"keep:h_out": True})
    assert result.get_output("h_out").parameters["idle_ms"].int64_param == 3_600_000
    want = oracle(STATE)[1]
    for _ in range(3):
        state = handle_of(result, "h_out")
        parameters = {"handle:h_in": state, "keep:h_out": True, "release": state}
        result = client.infer("counter", inputs({"x": X}), "", outputs("y"), parameters=parameters)
        y, want, _ = oracle({"x": X, "h_in": want})
        close(result.as_numpy("y"), y)
        with pytest.raises(InferenceServerException, match="NOT_FOUND"):
            read(client, state)

    state = handle_of(result, "h_out")
    with pytest.raises(InferenceServerException, match="absent"):
        client.infer("counter", [], outputs=outputs("absent"), parameters={"release": state})
    close(read(client, state), want)
    client.infer("counter", [], parameters={"release": f"unknown, {state}"})
    with pytest.raises(InferenceServerException, match="NOT_FOUND"):
        read(client, state)


def test_handles_in_the_parameters_of_tensors(infer, oracle):
    x = {"name": "x", "datatype": "FP32", "shape": X.shape}
    kept = infer(
        model_name="counter",
        inputs=[x],
        raw_input_contents=[X.tobytes()],
        outputs=[{"name": "squashed", "parameters": {"keep": {"bool_param": True}}}, {"name": "x"}],
    )
    assert kept.get_response().raw_output_contents == [b"", X.tobytes()]
    assert kept.get_output("squashed").shape == [2, 4]
    h_in = {"name": "h_in", "parameters": {"handle": {"string_param": handle_of(kept, "squashed")}}}
    result = infer(model_name="counter", inputs=[h_in, x], raw_input_contents=[X.tobytes()])
    close(result.as_numpy("y"), oracle({"x": X, "h_in": oracle(STATE)[2]})[0])


def test_an_idle_handle_expires(client):
    result = client.infer("counter", inputs(STATE), parameters={"keep:y": True, "idle_ms": 1})
    assert result.get_output("y").parameters["idle_ms"].int64_param == 1
    with pytest.raises(InferenceServerException, match="NOT_FOUND"):
        for attempt in range(8):
            time.sleep(0.05 * 2**attempt)
            read(client, handle_of(result, "y"))


def test_a_stream_outlives_a_failed_request(client, oracle):
    replies = queue.Queue()
    client.start_stream(lambda result, error: replies.put(error or result))
    for number, model in enumerate(["counter", "nothing", "counter"]):
        client.async_stream_infer(model, inputs(STATE), request_id=str(number))
    first, failure, last = (replies.get(timeout=PATIENCE_S) for _ in range(3))
    client.stop_stream()
    assert "nothing" in failure.message()
    assert [r.get_response().id for r in (first, last)] == ["0", "2"]
    assert last.get_response().parameters["triton_final_response"].bool_param
    close(last.as_numpy("y"), oracle(STATE)[0])
    assert replies.empty()


@pytest.mark.parametrize("shape", [(5,), (3, 5), (2, 2, 3), (2, 2)])
def test_classification(client, shape):
    scores = np.random.default_rng(0).integers(-3, 3, shape).astype(np.float32) / 4
    scores.flat[0] = np.nan
    asked = [triton.InferRequestedOutput("float32_out", class_count=3)]
    found = client.infer("echo", inputs({"float32": scores}), outputs=asked).as_numpy("float32_out")
    rows = scores.reshape(shape[0] if len(shape) > 1 else 1, -1)
    best = [[b"%f:%d" % (r[i], i) for i in np.argsort(-r, kind="stable")[:3]] for r in rows]
    assert found.tolist() == (best if len(shape) > 1 else best[0])
    assert "classification" in client.get_server_metadata().extensions


def test_classification_needs_scores(client):
    asked = [triton.InferRequestedOutput("bool_out", class_count=1)]
    with pytest.raises(InferenceServerException, match='output "bool_out".*floating-point'):
        client.infer("echo", inputs({"bool": np.ones(2, bool)}), outputs=asked)


def test_asynchronous_requests_keep_their_ids(client, oracle):
    replies = queue.Queue()
    for number in range(8):
        client.async_infer(
            "counter",
            inputs({"x": X * number, "h_in": X}),
            lambda result, error: replies.put(error or result),
            request_id=str(number),
            priority=1,
            parameters={"caller": "test"},
        )
    results = {r.get_response().id: r for r in (replies.get(timeout=PATIENCE_S) for _ in range(8))}
    for number in range(8):
        expected = oracle({"x": X * number, "h_in": X})[0]
        np.testing.assert_allclose(results[str(number)].as_numpy("y"), expected, rtol=1e-5)


def test_shared_memory_is_empty_and_other_methods_are_refused_by_name(client):
    client.unregister_system_shared_memory()
    client.unregister_cuda_shared_memory()
    assert not client.get_system_shared_memory_status().regions
    assert not client.get_cuda_shared_memory_status().regions
    with pytest.raises(InferenceServerException, match='NOT_FOUND.*"region"'):
        client.get_system_shared_memory_status("region")
    for method, call in {
        "RepositoryModelLoad": client.load_model,
        "RepositoryModelUnload": client.unload_model,
        "ModelStatistics": client.get_inference_statistics,
        "TraceSetting": client.get_trace_settings,
        "SystemSharedMemoryRegister": lambda name: client.register_system_shared_memory(
            name, "", 1
        ),
    }.items():
        with pytest.raises(InferenceServerException, match=f"UNIMPLEMENTED.*{method}"):
            call("counter")


def test_refuses_what_would_change_the_answer(client):
    shared = triton.InferInput("x", [2, 4], "FP32")
    shared.set_shared_memory("region", 32)
    for name, arguments in {
        "shared_memory": {"inputs": [shared]},
        "sequence_id": {"sequence_id": 3},
    }.items():
        with pytest.raises(InferenceServerException, match=f'UNIMPLEMENTED.*parameter "{name}'):
            client.infer("counter", **{"inputs": inputs(STATE), **arguments})


@pytest.mark.parametrize(
    ("arrays", "parameters", "message"),
    [
        ({"x": X}, {}, "h_in"),
        ({**STATE, "z": X}, {}, '"z"'),
        ({**STATE, "x": X.astype(np.float64)}, {}, "float64"),
        ({**STATE, "x": X.reshape(4, 2)}, {}, r"\[4,2\]"),
        (STATE, {"keep": True}, "keep:NAME"),
        (STATE, {"keep:y": 1}, '"keep:y" must be a boolean'),
        (STATE, {"handle:x": 1}, '"handle:x" must be a string'),
        (STATE, {"idle_ms": 0}, '"idle_ms" must be from 1'),
    ],
)
def test_bad_requests(client, arrays, parameters, message):
    with pytest.raises(InferenceServerException, match=f"(INVALID_ARGUMENT|NOT_FOUND).*{message}"):
        client.infer("counter", inputs(arrays), parameters=parameters)


@pytest.mark.parametrize(
    ("datatype", "shape", "contents", "raw", "message"),
    [
        ("FLOAT", [1], {}, [b"1234"], '"x": "FLOAT" is not a datatype'),
        ("FP32", [-1], {}, [b"1234"], '"x": .*-1'),
        ("FP32", [2], {}, [b"1234"], "needs 8 raw bytes, but has 4"),
        ("FP32", [1], {}, [b"1234", b""], "has 2 entries, but the inputs take 1"),
        ("FP32", [1], {"fp32_contents": [1]}, [b"1234"], "it has `contents`"),
        ("FP32", [1 << 40], {"fp32_contents": [1]}, [], "`fp32_contents` has 1"),
        ("FP32", [1], {"fp64_contents": [1]}, [], "belong in `fp32_contents`"),
        ("FP16", [1], {}, [], "belong in `raw_input_contents`"),
        ("INT8", [2], {"int_contents": [1, -129]}, [], "element 1, -129, does not fit INT8"),
        ("BOOL", [1], {}, [b"\2"], "other than 0 or 1"),
        ("BYTES", [1 << 40], {}, [b"\0\0\0\0"], "too few"),
        ("BYTES", [1], {}, [b"\xff\xff\xff\xffab"], "end within string 0"),
        ("BYTES", [2], {}, [b"\3\0\0\0abc\0"], "end before string 1"),
        ("BYTES", [1], {}, [b"\1\0\0\0abc"], "2 raw bytes follow"),
    ],
)
def test_bad_tensors(infer, datatype, shape, contents, raw, message):
    tensor = {"name": "x", "datatype": datatype, "shape": shape, "contents": contents}
    with pytest.raises(grpc.RpcError, match=message) as failure:
        infer(model_name="counter", inputs=[tensor], raw_input_contents=raw)
    assert failure.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_a_daemon_that_is_leaving_is_live_but_not_ready(start_daemon, tmp_path):
    """Reading the tokens again does not cut the wait short."""
    (tmp_path / "tokens").write_text(f"ann {'a' * 32} call")
    daemon = start_daemon("--leave-seconds", "3600", "--tokens", tmp_path / "tokens")
    with triton.InferenceServerClient(daemon.address) as client:
        assert client.is_server_ready()
        daemon.process.send_signal(signal.SIGTERM)
        until(lambda: not client.is_server_ready())
        for _ in range(20):
            daemon.process.send_signal(signal.SIGHUP)
            assert client.is_server_live()
    daemon.process.send_signal(signal.SIGINT)
    assert daemon.process.wait(PATIENCE_S) == 0
