"""The HTTP listener and TensorFlow Serving's REST API, through urllib and curl."""

import base64
import http.client
import json
import subprocess

import numpy as np
import pytest
import tensorflow as tf

from daemons import PATIENCE_S, Daemon, fails, reserve, until
from serving_clients import ask

TYPES = ["float16", "float32", "float64", "int8", "uint8", "int32", "int64", "uint64", "bool"]
PREDICT = "/v1/models/m:predict"


def spin(n):
    return tf.while_loop(lambda i: i < n, lambda i: [i + 1], [tf.constant(0, tf.int64)])[0]


@pytest.fixture(scope="module")
def signatures():
    def traced(function, **specs):
        return tf.function(function, autograph=False).get_concrete_function(
            **{name: tf.TensorSpec(*spec, name=name) for name, spec in specs.items()}
        )

    return {
        "serving_default": traced(lambda x: {"y": x * 0.5 + 2}, x=([None, 2], tf.float32)),
        "pair": traced(
            lambda a, n: {"sum": tf.reduce_sum(a, 1), "next": n + 1},
            a=([None, 2], tf.float32),
            n=([None], tf.int64),
        ),
        "text": traced(lambda s: {"same": s, "same_bytes": s}, s=([None], tf.string)),
        "spin": traced(lambda n: {"i": spin(n)}, n=([], tf.int64)),
        **{name: traced(lambda x: {"y": x}, x=(None, name)) for name in TYPES},
    }


@pytest.fixture(scope="module")
def flags(signatures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tf.saved_model.save(tf.Module(), str(folder / "7"), signatures)
    return "--model", f"m={folder}", "--http", "127.0.0.1:0"


@pytest.fixture(scope="module")
def address(flags):
    with Daemon(*flags) as daemon:
        yield daemon.http_address


def predict(address, signature, **body):
    status, reply = ask(address, PREDICT, {"signature_name": signature, **body})
    assert status == 200, reply
    return reply


def curl(address, *arguments, data):
    command = ["curl", "-s", "--noproxy", "*", "-w", "%{http_code}", "--data-binary", "@-"]
    command += [*arguments, f"http://{address}{PREDICT}"]
    out = subprocess.run(
        command, input=data, capture_output=True, check=True, timeout=PATIENCE_S
    ).stdout
    return int(out[-3:]), json.loads(out[:-3])


def test_rows_and_columns_match_tensorflow(address, signatures):
    x = np.random.default_rng(0).normal(size=(5, 2)).astype(np.float32)
    want = signatures["serving_default"](x=x)["y"].numpy()
    for key, form, given in [
        ("predictions", "instances", x.tolist()),
        ("predictions", "instances", [{"x": row} for row in x.tolist()]),
        ("outputs", "inputs", x.tolist()),
        ("outputs", "inputs", {"x": x.tolist()}),
    ]:
        status, reply = curl(address, data=json.dumps({form: given}).encode())
        assert status == 200
        np.testing.assert_array_equal(np.float32(reply[key]), want, strict=True)


def test_several_inputs_and_outputs(address, signatures):
    a, n = [[1, 2.5], [3, 4]], [2**62, -5]
    want = {
        k: v.numpy().tolist()
        for k, v in signatures["pair"](a=tf.constant(a), n=tf.constant(n)).items()
    }
    assert predict(address, "pair", inputs={"n": n, "a": a}) == {"outputs": want}
    rows = predict(address, "pair", instances=[{"a": a[i], "n": n[i]} for i in (0, 1)])
    assert rows == {"predictions": [{k: v[i] for k, v in want.items()} for i in (0, 1)]}


@pytest.mark.parametrize("dtype", TYPES)
def test_values_survive_exactly(address, dtype):
    x = np.frombuffer(np.random.default_rng(1).bytes(48000), dtype if dtype != "bool" else "u1")
    if dtype == "bool":
        x = x > 127
    elif x.dtype.kind == "f":
        edges = [np.nan, np.inf, -np.inf, -0.0, float.fromhex("0x1.5c87fap-84"), 1]
        x = np.append(x, np.array(edges, dtype))
    else:
        x = np.append(x, np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype))
    x = x.reshape(2, -1, 1)
    got = np.array(predict(address, dtype, inputs=x.tolist())["outputs"], dtype)
    np.testing.assert_array_equal(got, x, strict=True)
    assert np.array_equal(np.signbit(got[x == 0]), np.signbit(x[x == 0]))


@pytest.mark.parametrize("value", [3.0, [], [[], []], [[[1.0]]]])
def test_scalars_and_empty_tensors(address, value):
    assert predict(address, "float32", inputs=value) == {"outputs": value}


def test_strings_and_base64(address):
    def b64(data):
        return {"b64": base64.b64encode(data).decode()}

    texts = ["", 'a"\\\n\0</script>', "é😀"]
    got = predict(address, "text", instances=[*texts, b64(b"\xff\xfe>?"), b64(b"hi")])
    want = [{"same": text, "same_bytes": b64(text.encode())} for text in texts]
    want += [{"same": b64(b"\xff\xfe>?"), "same_bytes": b64(b"\xff\xfe>?")}]
    assert got == {"predictions": [*want, {"same": "hi", "same_bytes": b64(b"hi")}]}


def test_classify_and_regress(start_daemon, tmp_path):
    v1 = tf.compat.v1
    types = {"x": tf.float32, "n": tf.int64, "s": tf.string}
    with tf.Graph().as_default(), v1.Session() as session:
        fed = v1.placeholder(tf.string, [None])
        x, n, s = map(
            tf.io.parse_example(
                fed, {k: tf.io.FixedLenFeature([2], t) for k, t in types.items()}
            ).get,
            types,
        )
        scores = x * tf.cast(n, tf.float32)
        defs = {
            "c": v1.saved_model.classification_signature_def(fed, s, scores),
            "r": v1.saved_model.regression_signature_def(fed, scores[:, 0]),
        }
        builder = v1.saved_model.Builder(str(tmp_path / "1"))
        builder.add_meta_graph_and_variables(session, ["serve"], defs)
        builder.save()
    address = start_daemon("--model", f"m={tmp_path}", "--http", "127.0.0.1:0").http_address
    examples = [{"x": [1, 0.5], "s": ["a", {"b64": "Yg=="}]}, {"x": [2.0, 4.0], "s": ["é", ""]}]

    def post(verb, **changes):
        body = {"signature_name": verb[0], "context": {"n": [2, 3]}, "examples": examples}
        return ask(address, f"/v1/models/m:{verb}", body | changes)

    assert post("regress") == (200, {"results": [2.0, 4.0]})
    assert post("classify") == (
        200,
        {"results": [[["a", 2.0], ["b", 1.5]], [["é", 4.0], ["", 12.0]]]},
    )
    for changes, message in [
        (
            {"examples": [{}, {"x": [1.0, "2"]}]},
            '"examples"[1]: feature "x": at [1]: expected float32',
        ),
        ({"examples": [{"x": [[1]]}]}, 'feature "x": expected a value or a flat list'),
        ({"examples": [{"x": [], "s": ["a", "b"]}]}, '"x"'),
        ({"examples": []}, '"examples" must be an array'),
        ({"context": 1}, '"context": expected an object'),
        ({"signature_name": "c"}, 'no output called "outputs"'),
    ]:
        status, reply = post("regress", **changes)
        assert status == 400
        assert message in reply["error"]


def test_a_body_as_editors_save_it(address):
    body = b'\xef\xbb\xbf{\r\n\t"instances": [[2, 4e0]]\r\n}\r\n'
    for arguments in [(), ("-H", "Transfer-Encoding: chunked")]:
        assert curl(address, *arguments, data=body) == (200, {"predictions": [[3.0, 4.0]]})


@pytest.mark.parametrize(
    ("signature", "body", "message"),
    [
        ("", {"instances": [[1, 2], [3]]}, 'input "x": at [1]: the array is ragged'),
        ("", {"inputs": [[1, 2], 3]}, 'input "x": at [1]: the array is ragged'),
        ("", {"inputs": [[1, [2]]]}, "at [0,1]: expected float32, not an array"),
        ("", {"instances": [[1, "2"]]}, 'input "x": at [0,1]: expected float32, not a string'),
        ("", {"instances": []}, '"instances" must be an array'),
        ("", {"instances": [1], "inputs": 1}, 'either "instances" or "inputs"'),
        ("", {"inputs": {'"\n': 1}}, 'no input ""\\x0'),
        ("int8", {"inputs": [1, 128]}, "at [1]: expected int8, not 128"),
        ("int64", {"inputs": 2**63}, "expected int64, not 9223372036854775808"),
        ("int32", {"inputs": 1.5}, "expected int32, not 1.5"),
        ("int32", {"inputs": 1.0}, "expected int32, not 1.0"),
        ("uint64", {"inputs": -1}, "expected uint64, not -1"),
        ("bool", {"inputs": None}, "expected bool, not null"),
        ("text", {"inputs": [{"b64": "!"}]}, 'at [0]: "b64" is not base64'),
        ("pair", {"instances": [{"a": [1, 2]}]}, '"instances"[0]: input "n" is missing'),
        ("pair", {"inputs": [1]}, "names the 2 inputs"),
        ("pair", {"inputs": {"a": [[1, 2]], "n": [1], "z": 1}}, 'no input "z"'),
        ("absent", {"inputs": 1}, '"absent"'),
        (3, {"inputs": 1}, '"signature_name" must be a string'),
        ("float32", {"inputs": json.loads("[" * 40 + "]" * 40)}, "dimensions"),
    ],
)
def test_bad_fields_are_named(address, signature, body, message):
    status, reply = ask(address, PREDICT, {"signature_name": signature, **body})
    assert status == 400
    assert message in reply["error"]


def test_broken_json(address):
    whole = '{"instances": [{"x": [-1.5e3, NaN]}], "note": "é\\u00e9"}'.encode()
    encoded = [whole.decode().encode(name) for name in ("latin-1", "utf-16")]
    for body in [*(whole[:n] for n in range(len(whole))), whole + b"\0x", b"[" * 100000, *encoded]:
        status, reply = ask(address, PREDICT, body)
        assert status == 400
        assert "JSON" in reply["error"]


def test_oversized_bodies(address):
    body = b" " * (2**26 + 1)
    over = "the body is over the limit of 64 MiB"
    want = (413, {"error": f"Content-Length {len(body)}: {over}"})
    assert ask(address, PREDICT, body) == want
    assert curl(address, data=body) == want
    want = (413, {"error": over})
    assert curl(address, "-H", "Transfer-Encoding: chunked", data=body) == want


def test_status_and_metadata(address):
    status = {
        "version": "7",
        "state": "AVAILABLE",
        "status": {"error_code": "OK", "error_message": ""},
    }
    for path in ["/v1/models/m", "/v1/models/m/versions/7"]:
        assert ask(address, path) == (200, {"model_version_status": [status]})
        _, reply = ask(address, path + "/metadata")
        assert reply["model_spec"] == {"name": "m", "signature_name": "", "version": "7"}


def test_metadata_matches_the_saved_model(address, flags):
    from google.protobuf import json_format
    from tensorflow.python.saved_model import loader_impl

    saved = loader_impl.parse_saved_model(flags[1][2:] + "/7").meta_graphs[0].signature_def
    got = ask(address, "/v1/models/m/metadata")[1]["metadata"]["signature_def"]["signature_def"]
    for name in ["serving_default", "pair", "text", "spin", *TYPES]:
        assert json_format.ParseDict(got[name], type(saved[name])()) == saved[name]


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/v1/models/m/versions/7:predict", {"inputs": [[1, 2]]}, 200),
        ("/v1/models/m/versions/8:predict", {"inputs": [[1, 2]]}, 404),
        ("/v1/models/m:classify", {}, 400),
        ("/v1/models/m/versions/8", None, 404),
        ("/v1/models/m/versions/-1", None, 400),
        ("/v1/models/m/other", None, 400),
        ("/v1/models/%ff%22", None, 404),
        ("/", None, 404),
    ],
)
def test_paths(address, path, body, status):
    assert ask(address, path, body)[0] == status


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "LocalHost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Host": "a.example", "Origin": "http://a.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_other_origins_are_refused(address, headers, status):
    assert ask(address, PREDICT, {"inputs": [[1, 2]]}, **headers)[0] == status


def test_addresses_that_are_refused(address):
    for text, message in [("0.0.0.0:0", "--no-auth"), (address, "in use"), ("unix:x", "HOST:PORT")]:
        assert message in fails("--http", text, status=None)


def test_rest_api_port(start_daemon):
    with reserve() as free:
        port = free.getsockname()[1]
        assert start_daemon(f"--rest_api_port={port}").http_address == f"127.0.0.1:{port}"
    assert "HTTP" not in start_daemon("--rest_api_port=0").log


def admitted(address, body):
    """A connection whose request the daemon has begun, and whose body is yet to be sent."""
    connection = http.client.HTTPConnection(address, timeout=PATIENCE_S + 10)
    connection.request(
        "POST", PREDICT, headers={"Content-Length": len(body), "Expect": "100-continue"}
    )
    assert b" 100 " in connection.sock.recv(100)
    return connection


def test_a_drain_finishes_requests(start_daemon, flags):
    daemon, body = start_daemon(*flags, "--drain-seconds", "600"), b'{"inputs": [[2, 4]]}'
    connection = admitted(daemon.http_address, body)
    daemon.process.terminate()
    until(lambda: " drain" in daemon.log)
    connection.send(body)
    assert json.load(connection.getresponse()) == {"outputs": [[3.0, 4.0]]}
    assert daemon.process.wait(PATIENCE_S) == 0
    connection.close()


ENDLESS = json.dumps({"signature_name": "spin", "inputs": 2**62}).encode()


def test_a_drain_cancels_what_outlasts_it(start_daemon, flags):
    daemon = start_daemon(*flags, "--drain-seconds", "0", "--rest_api_timeout_in_ms=600000")
    connection = admitted(daemon.http_address, ENDLESS)
    connection.send(ENDLESS)
    daemon.await_computing()
    daemon.process.terminate()
    assert daemon.process.wait(PATIENCE_S) == 0
    connection.close()


@pytest.mark.full
def test_a_run_has_a_deadline(address):
    connection = admitted(address, ENDLESS)
    connection.send(ENDLESS)
    assert connection.getresponse().status == 504
    connection.close()
