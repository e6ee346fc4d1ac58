"""Saved names with --state-dir: restarts, every protocol, quotas and memory."""

import json
import random
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import onnx
import pytest
import tensorflow as tf
import tritonclient.grpc as triton

import command_line
import graphrun
import native
from daemons import PATIENCE_S, fails
from native import MIB, pb
from serving_clients import OPENER
from state_folders import assert_same

X = np.arange(6, dtype=np.float32).reshape(2, 3)
NEGATE = '<ir_version: 9, opset_import: ["": 18]> g (float[2,3] x) => (float[2,3] y) { y = Neg(x) }'


def filled(value, size_bytes):
    return np.full(size_bytes, value, np.uint8)


def test_the_reply_says_whether_a_name_is_durable(state, start_daemon):
    for daemon, durable in (start_daemon(), False), (state.start() and state.daemon, True):
        with graphrun.connect(daemon.address) as client:
            handle = client.put(X)
            assert not handle.durable
            assert handle.save("x").durable is durable
            assert client.handle("x").durable is durable
        server = ("--server", daemon.address)
        assert command_line.report("handles", "save", "x", "y", *server)["durable"] is durable
        row = command_line.graphrun("handles", "list", *server).splitlines()[1]
        assert row.split()[-1] == ("yes" if durable else "no")


def test_a_save_replaces_and_a_delete_lasts(state):
    client = state.start()
    first = state.save("x", X)
    state.save("x", X + 1)
    with pytest.raises(graphrun.NotFoundError):
        first.numpy()
    state.save("gone", X).release()
    old_id = client.handle("x").id
    client = state.start()
    assert state.names() == ["x"]
    assert_same(state.read("x"), X + 1)
    with pytest.raises(graphrun.Error, match=old_id):
        client.handle(old_id)


def test_every_protocol_loads_a_name_when_it_first_uses_it(state, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(NEGATE), "negate.onnx")
    state.start()
    for name in "run", "read", "download", "tf", "kserve", "http", "cli", "copy":
        state.save(name, X)
    state.save("graph", np.frombuffer(native.ARITHMETIC.SerializeToString(), np.uint8))
    state.start("--model", "negate=negate.onnx", "--http", "127.0.0.1:0")
    address = state.daemon.address

    with native.Client(address) as stubs:
        request = pb.CreateSessionRequest(graph=pb.Graph(handle="graph"))
        session = stubs.stub.CreateSession(request).session
        assert_same(stubs.run(session, "plus", {"x": {"handle": "run", "consume": True}}), X + 1)
        assert_same(stubs.read(pb.Handle(id="read")), X)
        assert_same(stubs.download("download", release=True), X)
        assert stubs.stub.SaveHandle(pb.SaveHandleRequest(handle="copy", name="copied")).durable

    with tf.Graph().as_default(), tf.compat.v1.Session(state.daemon.target) as session:
        read = tf.raw_ops.GetSessionTensor(handle="tf", dtype=tf.float32)
        assert_same(session.run(read), X)
        session.run(tf.raw_ops.DeleteSessionTensor(handle="tf"))

    with triton.InferenceServerClient(address) as client:
        result = client.infer("negate", [], parameters={"handle:x": "kserve", "release": "kserve"})
        assert_same(result.as_numpy("y"), -X)
    http = state.daemon.http_address
    body = json.dumps({"inputs": [], "parameters": {"handle:x": "http"}}).encode()
    with OPENER.open(f"http://{http}/v2/models/negate/infer", body, PATIENCE_S) as reply:
        assert json.load(reply)["outputs"][0]["data"] == (-X).ravel().tolist()

    words = ("--server", address, "--feed", "x=handle:cli", "--save", "y=cli")
    assert command_line.graphrun("run", "negate.onnx", *words).endswith("handle:cli, on disk\n")

    state.start()
    assert state.names() == ["cli", "copied", "copy", "graph", "http", "read"]
    assert_same(state.read("cli"), -X)
    assert_same(state.read("copied"), X)


def test_the_command_line_lists_and_deletes_a_damaged_file(state):
    state.plant("torn", b"half")
    state.start()
    server = ("--server", state.daemon.address)
    assert "its file is damaged" in command_line.graphrun("handles", "list", *server)
    command_line.graphrun("handles", "delete", "torn", *server)
    assert not state.file("torn").exists()


def test_an_object_is_refused(state):
    state.start()
    graph = native.graph_def(lambda: tf.raw_ops.OptionalNone(name="none"))
    with native.Client(state.daemon.address) as stubs:
        handle = stubs.run(stubs.open(graph), native.Keep("none"), {})
        with native.refused("UNIMPLEMENTED", 'saving "x": a variant cannot be written'):
            stubs.stub.SaveHandle(pb.SaveHandleRequest(handle=handle.id, name="x"))


def test_more_can_be_saved_than_fits_in_memory(state):
    count, flags = 12, ("--memory-limit", "32M")
    state.start(*flags)
    for i in range(count):
        state.save(f"t{i}", filled(i, 4 * MIB))
    client = state.start(*flags)
    assert [handle.nbytes for handle in client.handles()] == [4 * MIB] * count
    with native.Client(state.daemon.address) as stubs:
        assert stubs.stub.GetStatus(pb.GetStatusRequest()).memory_bytes < 4 * MIB
    for i in [*range(count), 0]:
        assert_same(state.read(f"t{i}"), filled(i, 4 * MIB))
    held = [client.put(filled(i, 5 * MIB)) for i in range(3)]  # so the loaded copies give way
    assert_same(held[0].numpy(), filled(0, 5 * MIB))


def test_a_full_disk_fails_the_save_and_keeps_the_old_value(state):
    state.start()
    state.save("x", X)
    resource.prlimit(state.daemon.process.pid, resource.RLIMIT_FSIZE, (MIB, MIB))
    with native.Client(state.daemon.address) as stubs:
        large = stubs.put(filled(1, 2 * MIB))
        for name in "x", "new":
            with native.refused("RESOURCE_EXHAUSTED", f'saving "{name}"'):
                stubs.stub.SaveHandle(pb.SaveHandleRequest(handle=large.id, name=name))
    assert list(state.files.iterdir()) == [state.file("x")]
    for _ in "before", "and after a restart":
        assert state.names() == ["x"]
        assert_same(state.read("x"), X)
        state.start()


@pytest.mark.parametrize("flag", ["--state-limit", "--principal-state-limit"])
def test_a_quota(state, flag):
    state.start(flag, "1M")
    state.save("a", filled(1, 600_000))
    state.save("a", filled(2, 700_000))
    state.start(flag, "1M")
    for name, size_bytes in ("b", 400_000), ("a", MIB):
        with pytest.raises(graphrun.ResourceExhaustedError, match=rf"limit of 1 MiB \({flag}\)"):
            state.save(name, filled(3, size_bytes))
    assert_same(state.read("a"), filled(2, 700_000))
    state.save("a", filled(4, 600_000))
    state.save("b", filled(5, 400_000))
    state.client.delete("a")
    state.save("c", filled(6, 600_000))

    state.start()
    state.save("b", filled(7, 2 * MIB))
    state.start(flag, "1M")  # past its limit, a folder can still be read and can shrink
    state.save("b", state.read("b")[:-MIB])
    assert state.names() == ["b", "c"]


def test_each_principal_has_its_own_names_and_quota(state, tmp_path):
    tokens = {"alice": "a" * 32, "bob": "b" * 32}
    (file := tmp_path / "tokens").touch(0o600)
    file.write_text("".join(f"{name} {token} call,graphs\n" for name, token in tokens.items()))
    flags = ("--tokens", str(file), "--state-limit", "2M")
    for value, token in enumerate(tokens.values()):
        state.start(*flags, token=token)
        assert not state.names()
        state.save("x", filled(value, 600_000))
        with pytest.raises(graphrun.ResourceExhaustedError, match="--principal-state-limit"):
            state.save("y", filled(value, 600_000))
    bobs = state.start(*flags, token=tokens["bob"]).handle("x")
    with graphrun.connect(state.daemon.address, token=tokens["alice"]) as alice:
        for use in alice.handle, alice.delete:
            with pytest.raises(graphrun.NotFoundError):
                use(bobs.id)
        assert_same(alice.handle("x").numpy(), filled(0, 600_000))
        alice.delete("x")
    assert_same(bobs.numpy(), filled(1, 600_000))
    assert list(state.path.rglob("x.*")) == [state.path / "handles/bob/x.safetensors"]


def test_two_daemons_cannot_share_a_folder(state, tmp_path):
    state.start()
    state.save("x", X)
    unfinished = state.files / "y.safetensors.tmp"
    unfinished.touch()
    (tmp_path / "alias").symlink_to(state.path)
    assert "in use by another daemon" in fails("--state-dir", tmp_path / "alias")
    assert unfinished.exists()


def test_only_its_own_leftovers_are_cleaned(state):
    state.plant("x", b"")
    others = [state.path / "x.safetensors.tmp", state.files / "notes.tmp", state.files / "../notes"]
    for path in others:
        path.touch()
    state.file("x").rename(state.files / "x.safetensors.tmp")
    assert not state.start().handles()
    assert not (state.files / "x.safetensors.tmp").exists()
    assert all(path.exists() for path in others)


@pytest.mark.parametrize(
    ("flags", "status", "complaint"),
    [
        (["--state-dir", ""], 2, "the path is empty"),
        (["--state-limit", "1G"], 2, "needs --state-dir"),
        (["--state-dir", __file__], 1, "Not a directory"),
    ],
)
def test_bad_flags(flags, status, complaint):
    assert complaint in fails(*flags, status=status)


def test_racing_saves_and_deletes_leave_memory_and_disk_agreed(state):
    names = ["a", "b", "c"]

    def contents():
        return {name: state.read(name).tobytes() for name in state.names()}

    def race(seed):
        rng = random.Random(seed)
        with graphrun.connect(state.daemon.address, timeout=PATIENCE_S) as client:
            for _ in range(25):
                name, action, value = rng.choice(names), rng.random(), rng.randrange(1, 256)
                with suppress(graphrun.NotFoundError):
                    if action < 0.5:
                        client.put(filled(value, 100 * value)).save(name)
                    elif action < 0.7:
                        client.delete(name)
                    else:
                        got = client.handle(name).numpy()
                        assert_same(got, filled(got[0], 100 * int(got[0])))

    state.start("--state-limit", "1M")
    for lap in range(3):
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(race, range(6 * lap, 6 * lap + 6)))
        in_memory = contents()
        assert sorted(state.files.iterdir()) == [state.file(name) for name in in_memory]
        if lap < 2:
            state.start("--state-limit", "1M")
            assert contents() == in_memory
    for name in in_memory:
        state.client.delete(name)
    state.save("all", filled(0, MIB - 1024))  # so no part of the quota has leaked
