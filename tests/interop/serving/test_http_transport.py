"""What the HTTP listener does for every protocol: framing, compression, limits and lifetimes."""

import gzip
import http.client
import json
import socket
import zlib
from contextlib import closing

import ml_dtypes
import numpy as np
import onnx
import pytest
import tritonclient.http as triton
from tritonclient.utils import np_to_triton_dtype

from daemons import PATIENCE_S, Daemon, until

NUMBERS = ["float16", "bfloat16", "float32", "float64", "int64", "uint64"]
MODELS = {
    "twice": "(float[N] x) => (float[N] y) { y = Add(x, x) }",
    "chain": "(float[N] x) => (float[N] y) { inner = Neg(x) y = Add(inner, inner) }",
    "zeros": "(int64[1] n) => (float[N] y) { y = ConstantOfShape(n) }",
    "spin": """(int64 n) => (int64 y) {
        y = Loop<body = step (int64 i, bool go, int64 a) => (bool on, int64 b) {
            on = Identity(go)
            b = Add(a, i)
        }>(n, , n)
    }""",
    **{
        name: "({0}[N] x) => ({0}[N] y) {{ y = Identity(x) }}".format(
            {"float32": "float", "float64": "double"}.get(name, name)
        )
        for name in NUMBERS
    },
}
PREDICT, INFER = "/v1/models/twice:predict", "/v2/models/twice/infer"
BODY, ANSWER = b'{"inputs": [1, 2]}', {"outputs": [2.0, 4.0]}
V2_BODY = b'{"inputs": [{"name": "x", "datatype": "FP32", "shape": [2], "data": [1, 2]}]}'
PACK = {"gzip": gzip.compress, "deflate": zlib.compress}


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transport")
    for name, text in MODELS.items():
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {text}')
        onnx.save(model, folder / f"{name}.onnx")
    return "--http", "127.0.0.1:0", *(f"--model={name}={folder}/{name}.onnx" for name in MODELS)


@pytest.fixture(scope="module")
def daemon(flags):
    with Daemon(*flags) as daemon:
        yield daemon


def connect(daemon):
    connection = http.client.HTTPConnection(daemon.http_address, timeout=PATIENCE_S)
    connection.connect()
    return closing(connection)


def ask(connection, path, body, headers=()):
    connection.request("POST", path, body, dict(headers))
    reply = connection.getresponse()
    return reply.status, json.load(reply)


@pytest.fixture
def connection(daemon):
    with connect(daemon) as connection:
        yield connection


@pytest.fixture
def client(daemon):
    with triton.InferenceServerClient(daemon.http_address) as client:
        yield client


def tensor(x, binary=True):
    made = triton.InferInput("x", list(x.shape), np_to_triton_dtype(x.dtype))
    return made.set_data_from_numpy(x, binary)


def begin(connection, length):
    """Sends the headers alone, and waits until the daemon has accepted them."""
    headers = {"Content-Length": length, "Expect": "100-continue"}
    connection.request("POST", PREDICT, headers=headers)
    assert connection.sock.recv(25, socket.MSG_WAITALL) == b"HTTP/1.1 100 Continue\r\n\r\n"


def test_http_1_0(connection):
    head = f"POST {PREDICT} HTTP/1.0\r\nContent-Length: {len(BODY)}\r\n\r\n"
    connection.sock.sendall(head.encode() + BODY)
    with connection.sock.makefile("rb") as stream:
        head, body = stream.read().split(b"\r\n\r\n")
    assert (head.split()[1], json.loads(body)) == (b"200", ANSWER)


def test_one_connection_takes_each_framing_in_turn(connection):
    first = connection.sock
    assert ask(connection, PREDICT, (bytes([byte]) for byte in BODY)) == (200, ANSWER)
    assert ask(connection, "/absent", BODY)[0] == 404
    begin(connection, len(BODY))
    connection.send(BODY)
    assert json.load(connection.getresponse()) == ANSWER
    assert ask(connection, PREDICT, b" " * 9_000_000 + BODY) == (200, ANSWER)
    assert connection.sock is first


@pytest.mark.parametrize("dtype", NUMBERS)
def test_any_bits_survive_json_in_both_protocols(connection, dtype):
    if np.dtype(dtype).itemsize == 2:
        x = np.arange(2**16, dtype=np.uint16).view(dtype)
    else:
        x = np.frombuffer(np.random.default_rng(6).bytes(80_000), dtype)
    if "float" in dtype:
        with np.errstate(invalid="ignore"):
            x = x[~np.isnan(x)]
    data = x.tolist()
    fed = {"name": "x", "datatype": np_to_triton_dtype(x.dtype), "shape": x.shape, "data": data}
    _, rest = ask(connection, f"/v1/models/{dtype}:predict", json.dumps({"instances": data}))
    _, v2 = ask(connection, f"/v2/models/{dtype}/infer", json.dumps({"inputs": [fed]}))
    for got in (rest["predictions"], v2["outputs"][0]["data"]):
        assert np.array(got, dtype).tobytes() == x.tobytes()


def test_bfloat16_as_binary(client):
    x = np.arange(2**16, dtype=np.uint16).view(ml_dtypes.bfloat16)
    assert client.infer("bfloat16", [tensor(x)]).as_numpy("y").tobytes() == x.tobytes()


def test_data_may_be_nested_in_another_rank(connection):
    status, reply = ask(connection, INFER, V2_BODY.replace(b"[1, 2]", b"[[1], [2]]"))
    assert (status, reply["outputs"][0]["data"]) == (200, ANSWER["outputs"])


def test_a_binary_input_outlives_its_request_as_a_handle(client):
    rng = np.random.default_rng(2)
    kept = {}
    for padding in range(9):
        x = rng.normal(size=5000)
        result = client.infer(
            "float64", [tensor(x)], request_id="a" * padding, parameters={"keep:y": True}
        )
        kept[result.get_output("y")["parameters"]["handle"]] = x
    for handle, x in kept.items():
        result = client.infer("float64", [], parameters={"handle:x": handle})
        np.testing.assert_array_equal(result.as_numpy("y"), x, strict=True)


def test_rest_fetches_an_internal_tensor(connection):
    def predict(names):
        body = json.dumps({"inputs": [1], "output_filter": names})
        return ask(connection, "/v1/models/chain:predict", body)

    assert predict(["inner", "y"]) == (200, {"outputs": {"inner": [-1.0], "y": [-2.0]}})
    assert predict(["inner"]) == (200, {"outputs": [-1.0]})
    assert predict([]) == (200, {"outputs": [-2.0]})
    for names, message in [("y", "an array"), (["y", []], '"[1]'), (["z"], 'no output "z"')]:
        status, reply = predict(names)
        assert status == 400
        assert message in reply["error"]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("coding", PACK)
def test_tritonclient_compresses_both_ways(client, coding, binary):
    for size in (0, 3, 40_000):
        x = np.random.default_rng(size).normal(size=size).astype(np.float32)
        result = client.infer(
            "twice",
            [tensor(x, binary)],
            outputs=[triton.InferRequestedOutput("y", binary)],
            request_compression_algorithm=coding,
            response_compression_algorithm=coding,
        )
        np.testing.assert_array_equal(result.as_numpy("y"), 2 * x)


@pytest.mark.parametrize(
    ("path", "accepted", "chosen"),
    [
        (INFER, "gzip, deflate, br", "gzip"),
        (INFER, "br,GZIP ; q=0.2, deflate;q=0.9", "deflate"),
        (INFER, "gzip;q=0.5, identity", None),
        (INFER, "gzip;q=0, zstd, ,;=", None),
        (PREDICT, "gzip, deflate", None),
    ],
)
def test_the_reply_has_the_preferred_coding(connection, path, accepted, chosen):
    body = V2_BODY if path == INFER else BODY
    connection.request("POST", path, body, {"Accept-Encoding": accepted})
    reply = connection.getresponse()
    assert reply.headers["Content-Encoding"] == chosen
    unpack = {"gzip": gzip.decompress, "deflate": zlib.decompress, None: bytes}[chosen]
    assert b"[2.0,4.0]" in unpack(reply.read())


@pytest.mark.parametrize("coding", PACK)
def test_damaged_compression_is_refused(connection, coding):
    headers = {"Content-Encoding": coding}
    for size in (100, 2**16 - 1, 2**16, 2**16 + 1):
        assert ask(connection, PREDICT, PACK[coding](BODY.rjust(size)), headers) == (200, ANSWER)
    whole = PACK[coding](BODY)
    cut = [whole[:n] for n in range(1, len(whole))]
    for body in [*cut, BODY, whole + whole, whole[:-1] + bytes([whole[-1] ^ 1])]:
        status, reply = ask(connection, PREDICT, body, headers)
        assert status == 400
        assert f"Content-Encoding {coding}" in reply["error"]


def test_an_unknown_coding_is_refused(connection):
    error = {"error": 'Content-Encoding must be gzip or deflate, not "br"'}
    assert ask(connection, PREDICT, BODY, {"Content-Encoding": "br"}) == (415, error)


@pytest.mark.parametrize("path", [PREDICT, INFER])
def test_an_oversized_body_is_refused_by_its_header(connection, path):
    over = "the body is over the limit of 64 MiB"
    packed = gzip.compress(bytes(2**26 + 1), 1)
    error = {"error": f"Content-Encoding gzip: {over}"}
    assert ask(connection, path, packed, {"Content-Encoding": "gzip"}) == (413, error)
    error = {"error": f"Content-Length {2**40}: {over}"}
    assert ask(connection, path, None, {"Content-Length": 2**40}) == (413, error)


def test_the_memory_limit_refuses_one_request(start_daemon, flags):
    with connect(start_daemon(*flags, "--memory-limit", "16M")) as connection:
        for path, body in [
            ("/v1/models/zeros:predict", b'{"inputs": [100000000]}'),
            (PREDICT, BODY.rjust(20 << 20)),
        ]:
            status, reply = ask(connection, path, body)
            assert status == 429
            assert "memory" in reply["error"]
        assert ask(connection, PREDICT, BODY) == (200, ANSWER)


def test_a_stopping_daemon_refuses_new_requests(start_daemon, flags):
    daemon = start_daemon(*flags, "--drain-seconds", "60")
    with connect(daemon) as held, connect(daemon) as other:
        begin(held, len(BODY))
        assert ask(other, PREDICT, BODY) == (200, ANSWER)
        daemon.process.terminate()
        until(lambda: ask(other, PREDICT, BODY) == (503, {"error": "the server is stopping"}))
        held.send(BODY)
        assert json.load(held.getresponse()) == ANSWER
    assert daemon.process.wait(PATIENCE_S) == 0


def test_a_run_ends_when_its_client_leaves(start_daemon, flags):
    daemon = start_daemon(*flags, "--drain-seconds", "600", "--rest_api_timeout_in_ms=600000")
    with connect(daemon) as connection:
        connection.request("POST", "/v1/models/spin:predict", json.dumps({"inputs": 2**62}))
        daemon.await_computing()
    daemon.process.terminate()
    assert daemon.process.wait(PATIENCE_S) == 0  # The drain would wait for a run that went on.
