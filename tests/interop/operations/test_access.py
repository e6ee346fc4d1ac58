"""Tokens and rights, on every protocol."""

import http.client
import json
import signal
import socket

import grpc
import numpy as np
import pytest
import tensorflow as tf
import tritonclient.grpc as triton
import tritonclient.http as triton_http
from google.protobuf import descriptor_pool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc
from tritonclient.utils import InferenceServerException

import command_line
import graphrun
from daemons import PATIENCE_S, Daemon, fails, until
from guarded import MODEL, RIGHTS, TOKENS, bearer, curl, serving_flags, write_tokens
from native import graph_def, pb, run_request, v1

X = np.array([1, -2], np.float32)
OPEN = None
CALL, GRAPHS, ADMIN = {"call"}, {"graphs"}, {"admin"}
ANY = CALL | GRAPHS | ADMIN
# Any one of the rights will do. A method's own row comes before its service's.
METHODS = {
    "graphrun.GraphRun": CALL | GRAPHS,
    "ExtendSession": GRAPHS,
    **dict.fromkeys(["HoldLease", "CloseLease", "ReleaseHandles", "GetStatus", "ListOps"], ANY),
    "grpc.health.v1.Health": OPEN,
    "grpc.reflection.v1.ServerReflection": ANY,
    "grpc.reflection.v1alpha.ServerReflection": ANY,
    "inference.GRPCInferenceService": CALL,
    **dict.fromkeys(["ServerLive", "ServerReady"], OPEN),
    "ServerMetadata": ANY,
    **dict.fromkeys(["RepositoryModelLoad", "RepositoryModelUnload"], ADMIN),
    "tensorflow.MasterService": GRAPHS,
    "tensorflow.serving.ModelService": CALL,
    "HandleReloadConfigRequest": ADMIN,
    "tensorflow.serving.PredictionService": CALL,
    "tensorflow.serving.SessionService": CALL,
}
ROUTES = {
    **{f"POST /v1/models/m:{verb}": CALL for verb in ("predict", "classify", "regress")},
    **{f"GET /v1/models/m{tail}": CALL for tail in ("", "/metadata")},
    **{f"POST /v2/{tail}": CALL for tail in ("models/m/infer", "pipeline", "repository/index")},
    **{f"GET /v2/models/m{tail}": CALL for tail in ("", "/ready", "/config")},
    **{f"GET /v2/health/{tail}": OPEN for tail in ("live", "ready")},
    "GET /v2": ANY,
    "GET /metrics": ADMIN,
    "GET /monitoring/prometheus/metrics": ADMIN,
}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("access")
    (folder / "monitoring").write_text("prometheus_config { enable: true }")
    running = Daemon(
        write_tokens(folder),
        *serving_flags(folder),
        "--listen-as=notebook=127.0.0.1:0",
        "--listen-as=caller=127.0.0.1:0",
        f"--monitoring_config_file={folder}/monitoring",
        "--log-level=debug",
    )
    yield running
    assert "5ecret" not in running.log
    running.stop()


@pytest.fixture
def channel(daemon):
    with grpc.insecure_channel(daemon.address) as opened:
        yield opened


def verdict(name, audience):
    if audience is OPEN or (name and audience & set(RIGHTS[name].split(","))):
        return "admitted"
    return "denied" if name else "unknown"


def knock(channel, path, headers, request=b""):
    """What the gate makes of a call."""
    call = channel.stream_stream(path)(iter([request]), PATIENCE_S, list(headers.items()))
    try:
        next(call, None)
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.UNAUTHENTICATED:
            return "unknown"
        return "denied" if "may not make this call" in error.details() else "admitted"
    call.cancel()
    return "admitted"


def test_every_method(daemon, channel):
    with grpc.insecure_channel(daemon.addresses[1]) as tied:
        database = ProtoReflectionDescriptorDatabase(tied)
        pool = descriptor_pool.DescriptorPool(database)
        services = [pool.FindServiceByName(name) for name in database.get_services()]
    methods = [(service.full_name, each.name) for service in services for each in service.methods]
    assert len(methods) >= 57
    for service, method in methods:
        audience = METHODS[service]
        if service != "tensorflow.MasterService":
            audience = METHODS.get(method, audience)
        for name in (None, *RIGHTS):
            found = knock(channel, f"/{service}/{method}", bearer(name))
            assert found == verdict(name, audience), (service, method, name)


def ask(daemon, route, headers, body=None):
    connection = http.client.HTTPConnection(daemon.http_address, timeout=PATIENCE_S)
    try:
        connection.request(*route.split(), body, headers)
        reply = connection.getresponse()
        return reply.status, reply.headers, reply.read().decode()
    finally:
        connection.close()


def test_every_route(daemon):
    for route, audience in ROUTES.items():
        for name in (None, *RIGHTS):
            status, headers, _ = ask(daemon, route, bearer(name))
            assert status in (200, 400, 401, 403), (route, name)
            found = {401: "unknown", 403: "denied"}.get(status, "admitted")
            assert found == verdict(name, audience), (route, name)
            assert headers["WWW-Authenticate"] == ("Bearer" if status == 401 else None)


def test_only_the_whole_token_will_do(daemon, channel):
    token = TOKENS["root"]
    wrong = ["", "Bearer", "Bearer -", token, f"Basic {token}", f"Bearer {token.upper()}"]
    wrong += [f"Bearer {token[:-1]}", f"Bearer {token}=", f"Bearer {token * 40}"]
    for value in [*wrong, f"bearer  {token}"]:
        headers = {"authorization": value}
        status, _, body = ask(daemon, "GET /v2", headers)
        found = knock(channel, "/graphrun.GraphRun/GetStatus", headers)
        assert (status, found) == ((401, "unknown") if value in wrong else (200, "admitted"))
        assert "5ecret" not in body.lower()


def test_the_refusal_comes_before_the_body(daemon):
    host, port = daemon.http_address.split(":")
    with socket.create_connection((host, int(port)), PATIENCE_S) as connection:
        connection.sendall(
            b"POST /v2/pipeline HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000\r\n"
            b"Expect: 100-continue\r\n\r\n"
        )
        assert connection.recv(1024).startswith(b"HTTP/1.1 401")


def test_a_health_check_is_small(daemon, channel):
    status, _, body = ask(daemon, "GET /v2/health/live", {}, b" " * 2000)
    assert (status, "1024 bytes" in body) == (400, True)
    with pytest.raises(grpc.RpcError, match="1024 bytes"):
        channel.unary_unary("/grpc.health.v1.Health/Check")(bytes(2000), PATIENCE_S)


def test_a_proxy_may_pass_on_its_host(daemon):
    headers = {**bearer("root"), "Host": "a.example"}
    assert ask(daemon, "GET /v2", headers)[0] == 200
    assert ask(daemon, "GET /v2", {**headers, "Origin": "https://a.example"})[0] == 200
    assert ask(daemon, "GET /v2", {**headers, "Origin": "https://b.example"})[0] == 403


def test_a_caller_uses_models_and_handles(daemon):
    with graphrun.connect(daemon.address, token=TOKENS["caller"]) as client:
        session = client.open("m")
        kept = session.run(graphrun.keep("y"), {"x": client.put(X)})
        assert session.run("y", {"x": kept}).tolist() == X.tolist()
        with pytest.raises(graphrun.PermissionDeniedError, match='the right "graphs"'):
            client.load(MODEL)


def test_a_caller_sends_no_graph_in_any_way(daemon, channel):
    def call(method, request, reply=None, name="caller"):
        stub = channel.unary_unary(f"/graphrun.GraphRun/{method}")
        answer = stub(request.SerializeToString(), PATIENCE_S, list(bearer(name).items()))
        return reply and reply.FromString(answer)

    graph = graph_def(lambda: tf.constant(1, name="one")).SerializeToString()
    opened = pb.CreateSessionRequest(served_model="m")
    session = call("CreateSession", opened, pb.CreateSessionResponse).session
    files = [pb.Model.File(path="m.onnx", data=MODEL)]
    for method, request in [
        ("CreateSession", pb.CreateSessionRequest()),
        ("CreateSession", pb.CreateSessionRequest(graph=pb.Graph(data=graph))),
        ("CreateSession", pb.CreateSessionRequest(graph=pb.Graph(handle="uploaded"))),
        ("CreateSession", pb.CreateSessionRequest(model=pb.Model(path="m.onnx", files=files))),
        ("ExtendSession", pb.ExtendSessionRequest(session=session, graph=pb.Graph(data=graph))),
        ("Run", run_request(session, "one", {}, temporary_graph=graph)),
        ("Describe", pb.DescribeRequest(session=session, temporary_graph=graph)),
    ]:
        with pytest.raises(grpc.RpcError, match=r'(?s)PERMISSION_DENIED.*the right "graphs"'):
            call(method, request)
    call("CloseSession", pb.CloseSessionRequest(session=session))

    steps = [pb.PipelineStep(name="a", model="m")]
    for method, request in [
        ("CreateSession", opened),
        ("Run", run_request("", "a/y", {"a/x": X}, pipeline=steps)),
    ]:
        with pytest.raises(grpc.RpcError, match=r'(?s)PERMISSION_DENIED.*the right "call"'):
            call(method, request, name="author")


def test_triton_clients(daemon):
    for module, address in [(triton, daemon.address), (triton_http, daemon.http_address)]:
        with module.InferenceServerClient(address) as client:
            fed = module.InferInput("x", [2], "FP32").set_data_from_numpy(X)
            assert client.is_server_ready()
            result = client.infer("m", [fed], headers=bearer("caller"))
            assert result.as_numpy("y").tolist() == [-1, 2]
            with pytest.raises(InferenceServerException, match="a token is needed"):
                client.infer("m", [fed])


def test_tensorflow_serving_clients(daemon, channel):
    request = predict_pb2.PredictRequest(
        model_spec={"name": "m"}, inputs={"x": tf.make_tensor_proto(X)}
    )
    stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
    reply = stub.Predict(request, PATIENCE_S, list(bearer("caller").items()))
    assert reply.outputs["y"].float_val == [-1, 2]
    url = f"http://{daemon.http_address}/v1/models/m:predict"
    status, body = curl(url, "-d", '{"inputs": [1, -2]}', token="caller")
    assert (status, json.loads(body)) == (200, {"outputs": [-1, 2]})


def test_the_stock_session_needs_a_tied_listener(daemon):
    def run(address):
        with tf.Graph().as_default(), v1.Session(f"grpc://{address}") as session:
            return session.run(tf.constant(20) + 22)

    guarded, as_notebook, as_caller = daemon.addresses
    assert run(as_notebook) == 42
    with pytest.raises(tf.errors.UnauthenticatedError):
        run(guarded)
    with pytest.raises(tf.errors.PermissionDeniedError, match='"caller" may not'):
        run(as_caller)


def test_a_tied_listener_is_its_principal(daemon):
    with (
        graphrun.connect(daemon.addresses[2]) as tied,
        graphrun.connect(daemon.address, token=TOKENS["caller"]) as same,
        graphrun.connect(daemon.address, token=TOKENS["root"]) as other,
    ):
        handle = tied.put(X)
        assert same.handle(handle.id).numpy().tolist() == X.tolist()
        with pytest.raises(graphrun.NotFoundError):
            other.handle(handle.id).numpy()


def test_metrics_count_every_principal(start_daemon, tmp_path):
    daemon = start_daemon(write_tokens(tmp_path), *serving_flags(tmp_path))
    with (
        graphrun.connect(daemon.address, token=TOKENS["caller"]) as caller,
        graphrun.connect(daemon.address, token=TOKENS["author"]) as author,
    ):
        _held = [caller.put(X), author.put(X), caller.open("m"), author.load(MODEL)]
        page = ask(daemon, "GET /metrics", bearer("keeper"))[2].splitlines()
        assert {f"graphrun_{what} 2" for what in ("handles", "sessions", "leases")} <= set(page)


def test_where_our_clients_find_a_token(daemon, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(f"\ufeff{TOKENS['keeper']}\r\n")
    status = ("status", "--server", daemon.address)
    with pytest.raises(graphrun.UnauthenticatedError, match="a token is needed"):
        graphrun.connect(daemon.address)
    assert "--token-file" in command_line.graphrun(*status, code=1)

    monkeypatch.setenv("GRAPHRUN_TOKEN", "a 5ecret with spaces")
    with pytest.raises(graphrun.InvalidArgumentError, match=r"^GRAPHRUN_TOKEN: (?!.*5ecret)"):
        graphrun.connect(daemon.address)
    assert "5ecret" not in command_line.graphrun(*status, "--token", TOKENS["root"], code=2)
    assert "version" in command_line.graphrun(*status, "--token-file", tmp_path / "token")
    graphrun.connect(daemon.address, token_file=tmp_path / "token").close()
    graphrun.connect(tls=True).close()  # a private daemon is shown nothing

    monkeypatch.setenv("GRAPHRUN_TOKEN", TOKENS["author"])
    with graphrun.connect(daemon.address, grace=1000) as client:
        assert client.load(MODEL).run("y", {"x": X}).tolist() == [-1, 2]
        assert "5ecret" not in repr(client) + repr(vars(client))


def test_a_token_leaves_the_machine_in_clear_only_if_asked(daemon):
    """This spelling reaches the daemon on loopback, but is not one of loopback's names."""
    elsewhere = daemon.address.replace("127.0.0.1", "[::ffff:127.0.0.1]")
    with pytest.raises(graphrun.UnavailableError, match="only over TLS"):
        graphrun.connect(elsewhere, token=TOKENS["root"])
    graphrun.connect(elsewhere, token=TOKENS["root"], tls=False).close()


def test_listening_beyond_loopback(daemon, tmp_path):
    """The port is taken, so that nothing ever does listen there."""
    port, tokens = daemon.address.split(":")[1], write_tokens(tmp_path)
    wide, local = f"0.0.0.0:{port}", "--listen=127.0.0.1:0"
    for flag in (f"--listen={wide}", f"--http={wide}", f"--port={port}", f"--rest_api_port={port}"):
        assert "--no-tls" in fails(tokens, local, flag)
        assert "--no-tls" in fails(tokens, local, flag, "--no-auth")
        assert f"{wide}: Address already in use" in fails(tokens, local, flag, "--no-tls")
    tied = f"--listen-as=notebook={wide}"
    assert "pass --no-auth" in fails(tokens, tied, "--no-tls")
    assert "already in use" in fails(tokens, tied, "--no-auth")
    assert 'names "nobody"' in fails(tokens, "--listen-as=nobody=127.0.0.1:0")
    assert "NAME=ADDR" in fails(tokens, "--listen-as=127.0.0.1:0", status=2)
    assert "empty" in fails("--tokens=", status=2)


def test_bad_tokens_files(tmp_path):
    token, path = TOKENS["root"], tmp_path / "tokens"
    flags = (f"--tokens={path}", "--listen=127.0.0.1:0")
    assert f"{path}: No such file" in fails(*flags)
    for text, message in [
        ("# nobody\n", "names nobody"),
        (f"\r\na {token}\r\n", "line 2: expected NAME TOKEN RIGHT"),
        (f"{token}\n", "line 1: expected"),
        ("a 5ecret call", "at least 16"),
        (f"{token} alice call", "at least 16"),
        (f"a call {token}", "a right is not"),
        (f'a "{token}" call', "one word"),
        (f"a/b {token} call", "a principal's name"),
        (f".. {token} call", "a principal's name"),
        (f"anonymous {token} call", "reserved"),
        (f"a {token} call\nb {token} call", "lines 1 and 2 have the same token"),
        (f"a {token} call\na {token}x admin", "line 2: an earlier line"),
        (f"a {token} call\0", "not text"),
        ("".join(f"p{i} - call\n" for i in range(1023)), "the limit is 1022"),
    ]:
        path.write_text(text)
        complaint = fails(*flags)
        assert message in complaint
        assert "5ecret" not in complaint


def test_sighup_reads_the_tokens_again(start_daemon, tmp_path):
    daemon = start_daemon(write_tokens(tmp_path), *serving_flags(tmp_path))

    def replace(text, event, encoding="utf-8"):
        seen = daemon.log.count(event)
        (tmp_path / "tokens").write_bytes(text.encode(encoding))
        daemon.process.send_signal(signal.SIGHUP)
        until(lambda: daemon.log.count(event) > seen)

    def statuses():
        return [ask(daemon, "GET /v2/models/m", bearer(name))[0] for name in RIGHTS]

    with graphrun.connect(daemon.address, token=TOKENS["caller"]) as client:
        client.put(X).save("kept")
    replace(f"caller {TOKENS['author']} call\nbroken", "tokens_refused")
    assert statuses() == [200, 403, 403, 200]

    text = f"# new\r\n\r\n caller\t{TOKENS['author']}  Admin, CALL # note\rz {TOKENS['root']} admin"
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        replace(text, "tokens_read", encoding)
        assert statuses() == [401, 200, 401, 403]
    with graphrun.connect(daemon.address, token=TOKENS["author"]) as client:
        assert client.handle("kept").numpy().tolist() == X.tolist()
    replace("", "tokens_read")
    assert statuses() == [401] * 4
