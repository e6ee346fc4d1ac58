"""KServe v2 over HTTP, through the real tritonclient and in plain JSON."""

import http.client
import json

import numpy as np
import pytest
import tritonclient.http as triton_http
from tritonclient.utils import np_to_triton_dtype

from daemons import PATIENCE_S
from kserve_models import STATE, TYPED, X, daemon, folder, oracle

__all__ = ["daemon", "folder", "oracle"]  # fixtures


@pytest.fixture
def web(daemon):
    with triton_http.InferenceServerClient(daemon.http_address) as client:
        yield client


@pytest.fixture
def post(daemon):
    connection = http.client.HTTPConnection(daemon.http_address, timeout=PATIENCE_S)

    def post(body, tail=b"", length=None):
        text = json.dumps(body).encode()
        headers = {"Inference-Header-Content-Length": length or len(text)} if tail else {}
        connection.request("POST", "/v2/models/counter/infer", text + tail, headers)
        reply = connection.getresponse()
        return reply.status, json.load(reply)

    yield post
    connection.close()


def web_input(name, a, binary):
    made = triton_http.InferInput(name, list(a.shape), np_to_triton_dtype(a.dtype))
    return made.set_data_from_numpy(a, binary)


def json_input(name="x", **members):
    return {"name": name, "datatype": "FP32", "shape": [2, 4], "data": X.tolist(), **members}


def test_describes_the_server_and_its_models(web):
    assert web.is_server_live()
    assert web.is_server_ready()
    assert "binary_tensor_data" in web.get_server_metadata()["extensions"]
    metadata = web.get_model_metadata("counter")
    assert metadata["inputs"][0] == {"name": "x", "datatype": "FP32", "shape": [-1, 4]}
    assert web.is_model_ready("counter", metadata["versions"][0])
    assert not web.is_model_ready("counter", "99")
    assert not web.is_model_ready("absent")
    words = {"name": "words", "data_type": "TYPE_STRING", "dims": [-1]}
    assert words in web.get_model_config("saved")["input"]
    assert [m["name"] for m in web.get_model_repository_index()] == ["counter", "echo", "saved"]


@pytest.mark.parametrize("binary", [(True, True), (True, False), (False, True), (False, False)])
def test_matches_onnx_runtime(web, oracle, binary):
    fed = [web_input(name, a, b) for (name, a), b in zip(STATE.items(), binary, strict=True)]
    names = ["y", "h_out"]
    asked = [triton_http.InferRequestedOutput(*pair) for pair in zip(names, binary, strict=True)]
    for wanted in (asked, None):
        result = web.infer("counter", fed, outputs=wanted, request_id="7")
        assert result.get_response()["id"] == "7"
        assert ("data" in result.get_output("y")) == bool(wanted and not binary[0])
        for name, expected in zip(names, oracle(STATE), strict=False):
            np.testing.assert_allclose(result.as_numpy(name), expected, atol=1e-6)


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("dtype", [*TYPED, "float16"])
def test_carries_each_type(web, dtype, binary):
    for shape in [(), (2, 0, 3), (40, 50)]:
        a = np.random.default_rng(1).integers(0, 100, shape)
        a = a.astype("S").astype(object) if dtype == "object" else a.astype(dtype)
        asked = [triton_http.InferRequestedOutput(f"{dtype}_out", binary)]
        result = web.infer("echo", [web_input(dtype, a, binary)], outputs=asked)
        got = result.as_numpy(f"{dtype}_out")
        assert result.get_output(f"{dtype}_out")["shape"] == list(shape)
        kind = "S" if dtype == "object" else dtype
        np.testing.assert_array_equal(got.astype(kind).ravel(), a.astype(kind).ravel())


def test_carries_a_state_in_plain_json(post, oracle):
    state, expected, release = json_input("h_in"), X, ""
    asked = [{"name": "y"}, {"name": "h_out", "parameters": {"keep": True}}]
    for _ in range(3):
        body = {"inputs": [json_input(), state], "outputs": asked}
        status, reply = post({**body, "parameters": {"release": release}})
        assert status == 200, reply
        y, expected, _ = oracle({"x": X, "h_in": expected})
        np.testing.assert_allclose(reply["outputs"][0]["data"], y.ravel(), atol=1e-6)
        assert "data" not in reply["outputs"][1]
        release = reply["outputs"][1]["parameters"]["handle"]
        state = {"name": "h_in", "parameters": {"handle": release}}
    assert post(body)[0] == 404


@pytest.mark.parametrize(
    ("members", "extra", "message"),
    [
        ({"name": 3}, (), '"name" must be a string'),
        ({"datatype": "FP33"}, (), "not a datatype"),
        ({"shape": None}, (), '"shape" is missing'),
        ({"shape": [-2, -4]}, (), 'input "x"'),
        ({"shape": [4, 2]}, (), '"data" has the shape'),
        ({"data": [1, 2]}, (), '"data" has the shape'),
        ({"data": ["a"]}, (), '"data": at'),
        ({"data": None}, (), "exactly one"),
        ({"data": None, "parameters": {"binary_data_size": 32}}, (b"abcd",), "4 bytes left"),
        ({"data": None, "parameters": {"binary_data_size": 4}}, (b"abcd",), "needs 32 raw"),
        ({}, (b"abcd",), "last 4 bytes"),
        ({}, (b"abcd", 9999), "Inference-Header-Content-Length"),
    ],
)
def test_names_the_field_at_fault(post, members, extra, message):
    status, reply = post({"inputs": [json_input(**members)]}, *extra)
    assert status == 400
    assert message in reply["error"]
