"""What all services share: health checks, compressed requests, and an operator's limits."""

import threading
from contextlib import ExitStack

import grpc
import numpy as np
import pytest
import tensorflow as tf
import tritonclient.grpc as triton
from grpc_health.v1 import health_pb2, health_pb2_grpc

from daemons import PATIENCE_S, until
from repositories import put
from serving_clients import Client, ask, assert_refused, predict_request

Code = grpc.StatusCode
Health = health_pb2.HealthCheckResponse


def about(service):
    return health_pb2.HealthCheckRequest(service=service)


def test_health_check(graphrund):
    with grpc.insecure_channel(graphrund.address) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        for name in ["", "inference.GRPCInferenceService", "tensorflow.serving.PredictionService"]:
            assert check(about(name)).status == Health.SERVING
        assert_refused(Code.NOT_FOUND, "absent", check, about("absent"))


def test_watches_hear_that_the_daemon_stops(start_daemon):
    daemon = start_daemon()
    with grpc.insecure_channel(daemon.address) as channel:
        watch = health_pb2_grpc.HealthStub(channel).Watch
        known, left, unknown = (watch(about(name), timeout=PATIENCE_S) for name in ("", "", "no"))
        first = [next(each).status for each in (known, left, unknown)]
        assert first == [Health.SERVING, Health.SERVING, Health.SERVICE_UNKNOWN]
        left.cancel()

        # An open stream keeps the daemon draining, so that it cannot hang up first.
        heard = threading.Event()

        def requests():
            yield b""
            heard.wait(PATIENCE_S)

        stream = channel.stream_stream("/inference.GRPCInferenceService/ModelStreamInfer")
        replies = stream(requests())
        next(replies)
        daemon.process.terminate()
        assert next(known).status == Health.NOT_SERVING
        for each in (known, unknown):
            assert_refused(Code.UNAVAILABLE, "stopping", next, each)
        heard.set()
        daemon.process.wait(PATIENCE_S)


@pytest.fixture
def serve(start_daemon, tmp_path):
    put(tmp_path, 3)
    with ExitStack() as stack:

        def start(*flags):
            client = Client(start_daemon(f"--model=m={tmp_path}", *flags))
            stack.enter_context(client.channel)
            return client

        yield start


@pytest.mark.parametrize("flags", [[], ["--grpc_channel_arguments=grpc.max_concurrent_streams=9"]])
@pytest.mark.parametrize("coding", ["gzip", "deflate"])
def test_compressed_requests(serve, coding, flags):
    client, compression = serve(*flags), grpc.Compression[coding.title()]
    for size in [0, 300, 300_000]:
        x = np.random.default_rng(size).integers(0, 99, size).astype(np.float32)
        reply = client.stub.Predict(predict_request({"x": x}), compression=compression)
        np.testing.assert_array_equal(tf.make_ndarray(reply.outputs["y"]), x + 3)
    with triton.InferenceServerClient(client.daemon.address) as other:
        given = triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)
        y = other.infer("m", [given], compression_algorithm=coding).as_numpy("y")
    np.testing.assert_array_equal(y, x + 3)


def test_inflation_is_bounded(serve):
    client = serve("--grpc_channel_arguments=grpc.max_concurrent_streams=9")
    predict = client.channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
    gzip = grpc.Compression.Gzip
    assert_refused(Code.OUT_OF_RANGE, "64 MiB", predict, bytes(65 << 20), compression=gzip)
    assert client.adds() == 3


def test_limit_on_messages(serve):
    client = serve("--grpc_channel_arguments=grpc.max_receive_message_length=999,grpc.other=text")
    assert client.adds() == 3
    large = {"x": np.zeros(250, np.float32)}
    assert_refused(Code.RESOURCE_EXHAUSTED, "999", client.predict, large)


def test_limit_on_the_age_of_connections(serve):
    limits = "grpc.max_connection_age_ms=100,grpc.max_connection_age_grace_ms=100"
    client = serve(f"--grpc_channel_arguments={limits}")
    watch = health_pb2_grpc.HealthStub(client.channel).Watch(about(""), timeout=PATIENCE_S)
    assert_refused(Code.UNAVAILABLE, "", list, watch)


@pytest.fixture
def endless_model(tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [], "x")
        tf.while_loop(lambda y: y >= 0, lambda y: [y + 1], [x])
    tf.io.write_graph(graph, str(tmp_path), "model.graphdef", as_text=False)
    return f"--model=m={tmp_path}/model.graphdef"


def test_limit_on_runs_over_http(start_daemon, endless_model):
    daemon = start_daemon(endless_model, "--http", "127.0.0.1:0", "--rest_api_timeout_in_ms=50")
    assert ask(daemon.http_address, "/v1/models/m:predict", {"inputs": 0})[0] == 504


def test_limit_on_threads(start_daemon, endless_model):
    client = Client(start_daemon(endless_model, "--grpc_max_threads=1"))
    with client.channel:
        endless = predict_request({"x": np.float32(0)})
        calls = [client.stub.Predict.future(endless, timeout=PATIENCE_S) for _ in range(2)]
        until(lambda: any(call.done() for call in calls))
        assert_refused(
            Code.RESOURCE_EXHAUSTED, "limit is 1", next(c for c in calls if c.done()).result
        )
