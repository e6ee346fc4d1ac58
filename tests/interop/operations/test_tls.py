"""TLS and mutual TLS, on gRPC and HTTP."""

import json
import ssl
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
import tensorflow as tf
import tritonclient.grpc as triton
import tritonclient.http as triton_http
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

import command_line
import graphrun
from daemons import PATIENCE_S, Daemon, fails
from guarded import (
    MODEL,
    TOKENS,
    bearer,
    certify,
    curl,
    openssl,
    serving_flags,
    write_tokens,
)

X = np.array([1, -2], np.float32)


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    ca, other = certify(folder / "ca", "authority"), certify(folder / "other", "authority")
    server = certify(folder / "server", "server", ca, "subjectAltName=IP:127.0.0.1,DNS:localhost")
    return SimpleNamespace(
        folder=folder,
        ca=ca,
        other=other,
        server=server,
        flags=(f"--tls-cert={server.cert}", f"--tls-key={server.key}"),
        caller=certify(folder / "caller", "caller", ca),
        unlisted=certify(folder / "unlisted", "unlisted", ca),
        spaced=certify(folder / "spaced", "A Name", ca),
        foreign=certify(folder / "foreign", "caller", other),
        for_servers=certify(folder / "servers", "caller", ca, "extendedKeyUsage=serverAuth"),
    )


@pytest.fixture(scope="module")
def secure(pki):
    with Daemon(*pki.flags, write_tokens(pki.folder), *serving_flags(pki.folder)) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def mutual(pki):
    daemon = Daemon(
        *pki.flags,
        f"--tls-client-ca={pki.ca.cert}",
        write_tokens(pki.folder),
        *serving_flags(pki.folder),
        "--listen-as=notebook=127.0.0.1:0",
    )
    yield daemon
    daemon.stop()


def connect(daemon, pki, identity=None, **options):
    shown = {"tls_cert": identity.cert, "tls_key": identity.key} if identity else {}
    return graphrun.connect(daemon.address, tls_ca=pki.ca.cert, **shown, **options)


def fetch(daemon, pki, path, identity=None, token=None):
    shown = ("--cert", identity.cert, "--key", identity.key) if identity else ()
    url = f"https://{daemon.http_address}{path}"
    return curl(url, "--cacert", pki.ca.cert, *shown, token=token)


def test_our_clients(secure, pki):
    large = np.arange(1 << 20, dtype=np.float32)
    with connect(secure, pki, token=TOKENS["caller"]) as client:
        np.testing.assert_array_equal(client.open("m").run("y", {"x": large}), -large)
    for options in [{}, {"tls": True}, {"tls_ca": pki.other.cert}]:
        with pytest.raises(graphrun.UnavailableError):
            graphrun.connect(secure.address, token=TOKENS["caller"], **options)
    with pytest.raises(graphrun.InvalidArgumentError, match=r"ca\.key: it has no certificate"):
        graphrun.connect(secure.address, tls_ca=pki.ca.key)
    with pytest.raises(graphrun.InvalidArgumentError, match="go together"):
        graphrun.connect(secure.address, tls_cert=pki.caller.cert)


def test_curl(secure, pki):
    assert fetch(secure, pki, "/v2/models/m", token="caller")[0] == 200
    assert fetch(secure, pki, "/v2/models/m")[0] == 401
    assert curl(f"http://{secure.http_address}/v2/health/live")[0] == 0


def test_triton_clients(secure, pki):
    over_grpc = triton.InferenceServerClient(
        secure.address, ssl=True, root_certificates=pki.ca.cert
    )
    over_http = triton_http.InferenceServerClient(
        secure.http_address,
        ssl=True,
        ssl_options={"ca_certs": str(pki.ca.cert), "cert_reqs": ssl.CERT_REQUIRED},
    )
    for module, client in [(triton, over_grpc), (triton_http, over_http)]:
        with client:
            fed = module.InferInput("x", [2], "FP32").set_data_from_numpy(X)
            result = client.infer("m", [fed], headers=bearer("caller"))
            assert result.as_numpy("y").tolist() == [-1, 2]


def test_a_certificate_names_its_principal(mutual, pki):
    with connect(mutual, pki, pki.caller) as client:
        assert client.open("m").run("y", {"x": X}).tolist() == [-1, 2]
        with pytest.raises(graphrun.PermissionDeniedError, match='"caller" may not'):
            client.load(MODEL)
    assert fetch(mutual, pki, "/v2/models/m", pki.caller)[0] == 200
    assert fetch(mutual, pki, "/metrics", pki.caller)[0] == 403
    shown = ("--tls-ca", pki.ca.cert, "--tls-cert", pki.caller.cert, "--tls-key", pki.caller.key)
    assert "version" in command_line.graphrun("status", "--server", mutual.address, *shown)

    with pytest.raises(graphrun.UnauthenticatedError, match='"unlisted"'):
        connect(mutual, pki, pki.unlisted)
    assert fetch(mutual, pki, "/v2", pki.unlisted)[0] == 401


def test_a_token_outranks_a_certificate_but_does_not_replace_it(mutual, pki):
    with connect(mutual, pki, pki.unlisted, token=TOKENS["author"]) as client:
        assert client.load(MODEL).run("y", {"x": X}).tolist() == [-1, 2]
    assert fetch(mutual, pki, "/metrics", pki.caller, "keeper")[0] == 200
    for identity in (None, pki.foreign, pki.for_servers):
        with pytest.raises(graphrun.UnavailableError):
            connect(mutual, pki, identity, token=TOKENS["root"])
        assert fetch(mutual, pki, "/v2", identity, "root")[0] == 401
    assert fetch(mutual, pki, "/v2/health/ready")[0] == 200


def test_a_tied_listener_has_no_tls(mutual):
    with graphrun.connect(mutual.addresses[1]) as client:
        assert client.load(MODEL).run("y", {"x": X}).tolist() == [-1, 2]


def ssl_config(path, pki, verify):
    files = {"server_key": pki.server.key, "server_cert": pki.server.cert, "custom_ca": pki.ca.cert}
    lines = [f"{field}: {json.dumps(file.read_text())}\n" for field, file in files.items()]
    path.write_text("".join(lines) + f"client_verify: {verify}\n")
    return f"--ssl_config_file={path}"


def test_ssl_config_file(start_daemon, pki, tmp_path):
    """With no tokens file, every certificate may call."""
    daemon = start_daemon(ssl_config(tmp_path / "ssl", pki, "true"), *serving_flags(tmp_path))
    pems = (file.read_bytes() for file in (pki.ca.cert, pki.unlisted.key, pki.unlisted.cert))
    request = predict_pb2.PredictRequest(
        model_spec={"name": "m"}, inputs={"x": tf.make_tensor_proto(X)}
    )
    with grpc.secure_channel(daemon.address, grpc.ssl_channel_credentials(*pems)) as channel:
        stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
        assert stub.Predict(request, PATIENCE_S).outputs["y"].float_val == [-1, 2]
    assert fetch(daemon, pki, "/v1/models/m", pki.caller)[0] == 200
    assert fetch(daemon, pki, "/metrics", pki.caller)[0] == 403
    assert fetch(daemon, pki, "/v1/models/m")[0] == 401
    status, body = fetch(daemon, pki, "/v1/models/m", pki.spaced)
    assert (status, "A Name" in body) == (401, True)


def test_tls_alone_is_not_authentication(secure, pki, tmp_path):
    """The port is taken, so that nothing ever does listen beyond loopback."""
    port = secure.address.split(":")[1]
    wide, taken = f"--listen=0.0.0.0:{port}", f"0.0.0.0:{port}: Address already in use"
    assert "pass --no-auth" in fails(wide, *pki.flags)
    assert "pass --no-auth" in fails(wide, ssl_config(tmp_path / "ssl", pki, "false"))
    assert taken in fails(f"--port={port}", ssl_config(tmp_path / "ssl", pki, "true"))
    assert taken in fails(f"--port={port}", *pki.flags, write_tokens(tmp_path))


def test_bad_files(pki, tmp_path):
    cert, key = pki.server.cert, pki.server.key
    locked, expired, cut = tmp_path / "locked", tmp_path / "expired", tmp_path / "cut"
    openssl("pkey", "-in", key, "-aes128", "-passout", "pass:word", "-out", locked)
    openssl("x509", "-in", cert, "-key", key, "-days", "-1", "-out", expired)
    cut.write_text(cert.read_text() + cert.read_text()[:200])
    local = "--listen=127.0.0.1:0"
    for given, message in [
        ((cert, tmp_path / "absent"), "absent: No such file"),
        ((cert, tmp_path), "Is a directory"),
        ((key, cert), "server.key: it has no certificate"),
        ((cert, cert), "server.crt: it has no private key"),
        ((cert, pki.ca.key), "ca.key: the key is not the certificate's"),
        ((cert, locked), "passphrase"),
        ((expired, key), "expired: the certificate has expired"),
        ((cut, key), "cut: a certificate in it is damaged"),
        ((cert, key, pki.ca.key), "ca.key: it has no certificate"),
        ((cert,), "both --tls-cert and --tls-key"),
    ]:
        names = ("--tls-cert", "--tls-key", "--tls-client-ca")
        flags = [f"{name}={path}" for name, path in zip(names, given, strict=False)]
        assert message in fails(local, *flags)

    config = ssl_config(tmp_path / "ssl", pki, "true")
    assert "cannot go with" in fails(local, config, *pki.flags)
    for text, message in [
        ("client_verify: true", "custom_ca: it has no certificate"),
        ("", "server_cert: it has no certificate"),
        ("\nMIGsecret", "line 2, column 1: expected server_key"),
    ]:
        (tmp_path / "ssl").write_text(text)
        complaint = fails(local, config)
        assert message in complaint
        assert "MIGsecret" not in complaint
