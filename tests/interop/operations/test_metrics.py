"""Prometheus metrics and the log, which both account for requests."""

import json
import random
import re
import socket
import subprocess
import urllib.error
import urllib.parse
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

import graphrun
import native
from daemons import PATIENCE_S, ROOT, fails, until
from repositories import QUICKLY, adder, put
from serving_clients import OPENER

PROMTOOL = ROOT / "build/prometheus/usr/bin/promtool"
PREDICT = "POST /v1/models/*:predict"
INFER = "inference.GRPCInferenceService/ModelInfer"
ODD_NAME = 'é "q" \\ \n\u2028\udcff'
ODD_NAME_ESCAPED = 'é "q" \\ \\x0a\\xe2\\x80\\xa8\\xff'


def fetch(daemon, path, body=None):
    url = f"http://{daemon.http_address}{urllib.parse.quote(path, '/:', errors='surrogateescape')}"
    try:
        reply = OPENER.open(url, body and json.dumps(body).encode(), PATIENCE_S)
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return reply.status, reply.headers["Content-Type"], reply.read().decode()


def predict(daemon, model="m", x=1.0):
    return fetch(daemon, f"/v1/models/{model}:predict", {"instances": [x]})[0]


def inference(model="m", size=1):
    tensor = {"name": "x", "datatype": "FP32", "shape": [size]}
    return service_pb2.ModelInferRequest(
        model_name=model, inputs=[tensor], raw_input_contents=[bytes(4)]
    )


class Scrape:
    def __init__(self, daemon):
        status, kind, self.text = fetch(daemon, "/metrics")
        assert (status, kind) == (200, "text/plain; version=0.0.4; charset=utf-8")
        self.samples = []
        for name, labels, value in re.findall(r"^(\w+)(\{.*\})? (\S+)$", self.text, re.M):
            pairs = re.findall(r'(\w+)=("(?:[^"\\]|\\.)*")', labels)
            self.samples.append((name, {k: json.loads(v) for k, v in pairs}, float(value)))

    def by(self, name, *keys, **wanted):
        return {
            tuple(labels[key] for key in keys): value
            for found, labels, value in self.samples
            if found == name and wanted.items() <= labels.items()
        }

    def __getitem__(self, name):
        return self.by(name)[()]


@pytest.fixture
def serve(start_daemon, tmp_path):
    path = tmp_path / "adder.onnx"
    path.write_bytes(adder(1))
    models = [f"--model={name}={path}" for name in ("m", ODD_NAME)]
    return lambda *flags: start_daemon("--http=127.0.0.1:0", *models, *flags)


def test_concurrent_requests_are_counted_exactly(serve):
    daemon = serve()
    draw = random.Random(1)
    kinds = [draw.choices(["http", "grpc"]) + draw.choices([0, 1, 2]) for _ in range(150)]
    with grpc.insecure_channel(daemon.address) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)

        def ask(i):
            protocol, fault = kinds[i]
            model = f"unknown{i}" if fault == 2 else "m"
            if protocol == "http":
                assert predict(daemon, model, "text" if fault else 1) == (200, 400, 404)[fault]
            else:
                stub.ModelInfer.future(inference(model, 2 if fault else 1)).exception()
            code = ("OK", "INVALID_ARGUMENT", "NOT_FOUND")[fault]
            return protocol, PREDICT if protocol == "http" else INFER, model * (fault < 2), code

        with ThreadPoolExecutor(8) as pool:
            want = Counter(pool.map(ask, range(len(kinds))))
        for i in range(3):
            assert channel.unary_unary(f"/no.Such/Method{i}").future(b"").exception()
            assert fetch(daemon, f"/nothing{i}")[0] == 404
    want["grpc", "unknown", "", "UNIMPLEMENTED"] = want["http", "unknown", "", "NOT_FOUND"] = 3

    scrape = Scrape(daemon)
    keys = ("protocol", "method", "model", "code")
    assert scrape.by("graphrun_requests_total", *keys) == want
    errors = {key: count for key, count in want.items() if key[3] != "OK"}
    assert scrape.by("graphrun_request_errors_total", *keys) == errors
    for protocol, method in [("http", PREDICT), ("grpc", INFER)]:
        sums = []
        ran, refused = (want[protocol, method, "m", code] for code in ("OK", "INVALID_ARGUMENT"))
        for span, count in [("request", ran + refused), ("queue", ran), ("compute", ran)]:
            name, labels = f"graphrun_{span}_duration_seconds", {"method": method, "model": "m"}
            buckets = list(scrape.by(f"{name}_bucket", "le", **labels).values())
            assert buckets == sorted(buckets)
            assert buckets[-1] == scrape.by(f"{name}_count", **labels)[()] >= count
            assert buckets[-1] <= ran + refused
            sums.append(scrape.by(f"{name}_sum", **labels)[()])
        assert min(sums) > 0 and sums[1] + sums[2] <= sums[0]


def test_one_request_lands_in_the_bucket_of_its_time(serve):
    daemon = serve()
    predict(daemon)
    scrape = Scrape(daemon)
    seconds = scrape["graphrun_compute_duration_seconds_sum"]
    buckets = scrape.by("graphrun_compute_duration_seconds_bucket", "le")
    assert len(buckets) == 19
    assert all(count == (seconds <= float(bound)) for (bound,), count in buckets.items())


def test_streams_count_each_answered_request(serve):
    daemon = serve()
    with native.Client(daemon.address) as client:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(client.channel)
        asked = [inference(), inference("other"), inference()]
        assert len(list(stub.ModelStreamInfer(iter(asked)))) == 3
        client.download(client.upload(np.zeros(3 << 20, np.uint8)).id)
    assert Scrape(daemon).by("graphrun_requests_total", "method", "model", "code") == {
        ("inference.GRPCInferenceService/ModelStreamInfer", "m", "OK"): 2,
        ("inference.GRPCInferenceService/ModelStreamInfer", "", "NOT_FOUND"): 1,
        ("graphrun.GraphRun/Upload", "", "OK"): 1,
        ("graphrun.GraphRun/Download", "", "OK"): 1,
    }


def test_gauges_and_caches_follow_a_native_client(serve):
    daemon = serve("--memory-limit=256M")
    with graphrun.connect(daemon.address) as client, client.open("m") as session:
        session.run("y", {"x": np.zeros(5, np.float32)})
        before = Scrape(daemon)
        for _ in range(3):
            session.run("y", {"x": np.zeros(5, np.float32)})
        handle = client.put(np.ones(8 << 20, np.uint8))
        after = Scrape(daemon)
        handle.release()
        assert Scrape(daemon)["graphrun_handle_bytes"] == 0

    def rise(name):
        return after[f"graphrun_{name}"] - before[f"graphrun_{name}"]

    assert rise("runs_total") == rise("program_cache_hits_total") == 3
    assert rise("program_cache_misses_total") == rise("plan_cache_misses_total") == 0
    assert rise("plan_cache_hits_total") >= 3
    assert (after["graphrun_sessions"], after["graphrun_handles"]) == (1, 1)
    assert 8 << 20 <= after["graphrun_handle_bytes"] <= after["graphrun_memory_used_bytes"]
    assert after["graphrun_memory_limit_bytes"] == 256 << 20
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    mapped_bytes = int(re.search(r"VmPeak:\s*(\d+)", status)[1]) << 10
    assert 8 << 20 < after["process_resident_memory_bytes"] < mapped_bytes
    runs = after.by("graphrun_requests_total", "model", method="graphrun.GraphRun/Run")
    assert runs == {("m",): 4}


def test_versions_have_their_states(start_daemon, tmp_path):
    put(tmp_path, 1)
    daemon = start_daemon("--http=127.0.0.1:0", f"--model=m={tmp_path}", *QUICKLY)
    put(tmp_path, 2)
    put(tmp_path, 3, b"broken")
    want = {("1", "unloaded"): 1, ("2", "available"): 1, ("3", "failed"): 1}
    until(lambda: Scrape(daemon).by("graphrun_model_version", "version", "state") == want)


def test_odd_names_are_escaped_and_promtool_agrees(serve):
    daemon = serve()
    assert [predict(daemon, name) for name in (ODD_NAME, "m", "other")] == [200, 200, 404]
    scrape = Scrape(daemon)
    for name, labels in [("requests_total", {"code": "OK"}), ("model_version", {})]:
        assert scrape.by(f"graphrun_{name}", "model", **labels) == {
            (ODD_NAME_ESCAPED,): 1,
            ("m",): 1,
        }
    if not PROMTOOL.exists():
        pytest.skip("./dev test unpacks promtool")
    done = subprocess.run(
        [PROMTOOL, "check", "metrics"], input=scrape.text.encode(), capture_output=True
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("text", "path", "status"),
    [
        ('\ufeffprometheus_config {\r\n  enable: true,\r\n  path: "/a/b"\r\n}', "/a/b", 200),
        ("prometheus_config: { enable: true }", "/monitoring/prometheus/metrics", 200),
        ('prometheus_config { enable: false path: "/a" }', "/a", 404),
    ],
)
def test_monitoring_config_adds_a_path(serve, tmp_path, text, path, status):
    (tmp_path / "config").write_text(text, "utf-8")
    daemon = serve(f"--monitoring_config_file={tmp_path}/config")
    found, _, body = fetch(daemon, path)
    assert (found, "graphrun_handles 0" in body) == (status, status == 200)
    assert fetch(daemon, "/metrics")[0] == 200
    assert fetch(daemon, path + "x")[0] == 404


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('prometheus_config { enable: true path: "a" }', "does not start with a slash"),
        ("prometheus_config { enabled: true }", "enabled"),
    ],
)
def test_failure_to_start_is_one_json_line(tmp_path, text, cause):
    (tmp_path / "config").write_text(text)
    line = json.loads(fails("--log-format=json", "--monitoring_config_file=config", cwd=tmp_path))
    assert (line["level"], line["event"]) == ("error", "start_failed")
    assert "--monitoring_config_file config" in line["message"] and cause in line["message"]


def log_lines(daemon):
    """Stops the daemon, and gives what it wrote to standard error."""
    daemon.process.terminate()
    daemon.process.wait(PATIENCE_S)
    return [s for s in daemon.log.splitlines() if not s.startswith(("listening", "serving HTTP"))]


def test_json_log_tells_a_daemons_life(serve, monkeypatch):
    monkeypatch.setenv("TZ", "XXX-9")
    daemon = serve("--log-format=JSON", "--log-level=debug", "--memory-limit=8M")
    assert [predict(daemon, name) for name in (ODD_NAME, ODD_NAME + "2")] == [200, 404]
    with native.Client(daemon.address) as client, native.refused("RESOURCE_EXHAUSTED"):
        client.upload(np.zeros(9 << 20, np.uint8))
    host, port = daemon.http_address.split(":")
    with socket.create_connection((host, int(port)), PATIENCE_S) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\nno colon\r\n\r\n")
        connection.recv(1)
    until(lambda: "libmicrohttpd" in daemon.log)

    lines = [json.loads(line) for line in log_lines(daemon)]
    for line in lines:
        age = datetime.now(UTC) - datetime.fromisoformat(line["time"])
        assert abs(age.total_seconds()) < 3600
    lines = [line for line in lines if line["event"] not in ("libmicrohttpd", "grpc")]
    assert [line["event"] for line in lines] == [
        *["model_loaded"] * 2,
        *["start", "listen", "listen", "request", "request", "request_failed", "drain", "stop"],
    ]
    assert {(line["model"], line["version"]) for line in lines[:2]} == {
        ("m", 1),
        (ODD_NAME_ESCAPED, 1),
    }
    _, _, start, _, listen, served, unknown, failed, *_ = lines
    assert start["memory_limit_bytes"] == 8 << 20
    assert (listen["protocol"], listen["address"]) == ("grpc", daemon.address)
    assert (served["method"], served["model"], served["code"]) == (PREDICT, ODD_NAME_ESCAPED, "OK")
    assert served["compute_us"] <= served["duration_us"]
    assert "model" not in unknown and ODD_NAME_ESCAPED + "2" in unknown["message"]
    assert (failed["level"], failed["code"]) == ("error", "RESOURCE_EXHAUSTED")


def test_any_name_stays_on_one_line_of_text(serve):
    daemon = serve("--log-level=debug")
    draw = random.Random(2)
    for _ in range(40):
        name = bytes(draw.choices(b'\n\r\x1b\x85\xc2\xe2\x80\xa8\xff"\\%s a', k=12))
        assert predict(daemon, name.decode(errors="surrogateescape")) == 404
    lines = log_lines(daemon)
    for line in lines:
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]{12}Z (debug|info) \w+[ :].*", line)
        assert "\ufffd" not in line and "\x1b" not in line
    assert sum(' request protocol="http"' in line for line in lines) == 40


def test_levels_filter_the_log(serve):
    for flags, is_quiet in [((), False), (("--log-level=warning",), True)]:
        daemon = serve(*flags)
        predict(daemon)
        lines = log_lines(daemon)
        assert (lines == []) == is_quiet
        assert not any(" debug " in line for line in lines)
    assert '"loud" is not one of debug, info, warning, error' in fails("--log-level=loud", status=2)


def test_grpcs_own_messages_join_the_log(start_daemon):
    daemon = start_daemon("--log-format=json", env={"GRPC_VERBOSITY": "debug"})
    assert "grpc" in [json.loads(line)["event"] for line in log_lines(daemon)]
