"""To one principal, what another has made does not exist."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import tensorflow as tf
from tritonclient.grpc import service_pb2

import principals
from master_wire import Refused, field, graph
from native import Keep, pb, refused
from principals import STATE, Principal

v1 = tf.compat.v1
X = np.array([[3, 4]], np.float32)
NEGATE = '<ir_version: 9, opset_import: ["": 18]> g (float[N, 2] x) => (float[N, 2] y) {y = Neg(x)}'


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("principals")
    (folder / "saved").mkdir()
    onnx.save(onnx.parser.parse_model(NEGATE), folder / "m.onnx")
    flags = f"--checkpoint-dir={folder}/saved", f"--model=m={folder}/m.onnx", "--enable_batching"
    with principals.start(folder, *flags) as daemon:
        yield SimpleNamespace(daemon=daemon, saved=folder / "saved")


@pytest.fixture
def alice(world):
    with Principal(world.daemon, "alice") as who:
        yield who


@pytest.fixture(params=["bob", "root"])
def other(world, request):
    """Not even an administrator is let in."""
    with Principal(world.daemon, request.param) as who:
        yield who


# ---- The native service


def test_sessions_and_partial_runs(alice, other):
    session, own = alice.open(), other.open()
    partial = alice.open_partial(session, ["x"], ["plus"])
    for attempt in [
        lambda: other.run(session, "plus", {"x": X}),
        lambda: other.run("", "s/plus", {"s/x": X}, pipeline=[{"name": "s", "session": session}]),
        lambda: other.open_partial(session, ["x"], ["plus"]),
        lambda: other.stub.Describe(pb.DescribeRequest(session=session)),
        lambda: other.stub.ExtendSession(pb.ExtendSessionRequest(session=session)),
        lambda: other.stub.CloseSession(pb.CloseSessionRequest(session=session)),
        lambda: other.put(X, lifetime={"lease": session}),
    ]:
        with refused("NOT_FOUND"):
            attempt()
    with refused("INVALID_ARGUMENT", "there is no partial run"):
        other.run(own, "plus", {"x": X}, partial_run=partial)
    other.stub.ClosePartialRun(pb.ClosePartialRunRequest(partial_run=partial))
    assert (alice.run(session, "plus", {"x": X}, partial_run=partial) == X + 1).all()


@pytest.mark.parametrize("made", ["put", "upload", "kept", "saved"])
def test_handles(alice, other, made):
    handle = {
        "put": lambda: alice.put(X),
        "upload": lambda: alice.upload(X),
        "kept": lambda: alice.run(alice.open(), Keep("plus"), {"x": X - 1}),
        "saved": lambda: alice.stub.SaveHandle(
            pb.SaveHandleRequest(handle=alice.put(X).id, name="secret")
        ),
    }[made]()
    own, create = other.open(), other.stub.CreateSession
    for name in filter(None, [handle.id, handle.name]):
        theirs = pb.Handle(id=name)
        infer = service_pb2.ModelInferRequest(
            model_name="m", parameters={"handle:x": {"string_param": name}}
        )
        for call, *arguments in [
            (other.read, theirs),
            (other.release, theirs),
            (other.download, name, True),
            (other.run, own, "plus", {"x": theirs}),
            (other.stub.DescribeHandle, pb.DescribeHandleRequest(handle=name)),
            (other.stub.SaveHandle, pb.SaveHandleRequest(handle=name, name="stolen")),
            (create, pb.CreateSessionRequest(graph={"handle": name})),
            (create, pb.CreateSessionRequest(model={"files": [{"path": "a", "handle": name}]})),
            (other.triton.ModelInfer, infer),
        ]:
            with refused("NOT_FOUND", "there is no"):
                call(*arguments)
        body = {"inputs": [{"name": "x", "parameters": {"handle": name}}]}
        assert "there is no" in other.http("/v2/models/m/infer", body)[1]
        assert other.http("/v2/models/m/infer", {"parameters": {"release": name}})[0] == 200
        other.run(own, "plus", {"x": X}, release=[name])
        assert json.loads(alice.http("/v2/models/m/infer", body)[1])["outputs"][0]["data"] == [
            -3,
            -4,
        ]
    assert (alice.read(handle) == X).all()


def test_each_has_its_own_names(alice, other):
    for who, value in (alice, X), (other, -X):
        who.stub.SaveHandle(pb.SaveHandleRequest(handle=who.put(value).id, name="same"))
    assert (other.read(pb.Handle(id="same")) == -X).all()
    other.release(pb.Handle(id="same"))
    assert (alice.read(pb.Handle(id="same")) == X).all()


def test_leases_trays_and_listings(alice, other):
    def seen():
        status = other.stub.GetStatus(pb.GetStatusRequest())
        listed = [h.id for h in other.stub.ListHandles(pb.ListHandlesRequest()).handles]
        return status.sessions, status.leases, status.handles, status.handle_bytes, listed

    own = other.open()
    before = seen()
    held = alice.stub.HoldLease(pb.HoldLeaseRequest())
    lease = next(held).lease
    handle = alice.put(X, lifetime={"lease": lease})
    alice.open()
    assert seen() == before
    for attempt in [
        lambda: next(other.stub.HoldLease(pb.HoldLeaseRequest(lease=lease))),
        lambda: other.stub.CloseLease(pb.CloseLeaseRequest(lease=lease)),
        lambda: other.open(lifetime={"lease": lease}),
    ]:
        with refused("NOT_FOUND"):
            attempt()
    assert alice.exists(handle)
    held.cancel()
    tray = alice.stub.OpenTray(pb.OpenTrayRequest(size_bytes=4096)).tray
    with refused("ABORTED", "there is no tray"):
        other.run(own, "plus", {"x": X}, tray=tray)


def test_batched_callers_get_their_own_rows(alice, other):
    def call(number):
        who = (alice, other)[number % 2]
        return who.session_run("m", ["y"], {"x": X * number})[0]

    with ThreadPoolExecutor(8) as pool:
        assert (np.array([*pool.map(call, range(64))]) == [-X * n for n in range(64)]).all()


# ---- MasterService


def step(who, session, fetch, **feeds):
    tensors = {name: tf.make_tensor_proto(value) for name, value in feeds.items()}
    return who.master.run(session, [fetch], tensors)[fetch]


def test_shared_variables_and_reset(alice, other):
    mine, theirs = alice.master.create(*STATE.node), other.master.create(*STATE.node)
    step(alice, mine, "set", x=X)
    assert not step(other, theirs, "is_set")
    step(other, theirs, "set", x=-X)
    other.master.call("Reset")
    other.master.call("Reset", field(1, "box"))
    assert not step(other, other.master.create(*STATE.node), "is_set")
    for session in mine, alice.master.create(*STATE.node):
        assert (step(alice, session, "get") == X).all()


def test_tensorflow_sessions_callables_and_handles(alice, other):
    mine, theirs = alice.master.create(*STATE.node), other.master.create(*STATE.node)
    options = field(2, field(2, "is_set:0"))
    callable_ = field(2, (alice.master.call("MakeCallable", field(1, mine), options)[1] or [0])[0])
    for method, *rest in [
        ("RunStep", field(3, "get")),
        ("ExtendSession", field(2, graph([]))),
        ("PartialRunSetup", field(3, "get")),
        ("MakeCallable", options),
        ("RunCallable", callable_),
        ("ReleaseCallable", callable_),
        ("ListDevices",),
        ("CloseSession",),
    ]:
        with pytest.raises(Refused, match="there is no TensorFlow session"):
            other.master.call(method, field(1, mine), *rest)
    assert alice.master.call("RunCallable", field(1, mine), callable_)[1]

    handle = step(alice, mine, "keep", x=X).item()
    for fetch in "kept", "delete":
        with pytest.raises(Refused, match="there is no handle"):
            step(other, theirs, fetch, path=handle)
    assert (step(alice, mine, "kept", path=handle) == X).all()


# ---- Checkpoints


def test_each_has_a_folder_for_checkpoints(world, alice, other):
    def restore(who, path):
        return who.run(who.open(STATE), "restore", {"path": np.array(path.encode(), object)})

    name = other.token.split("-")[0]
    mine, theirs = alice.master.create(*STATE.node), other.master.create(*STATE.node)
    step(alice, mine, "save", path=f"{world.saved}/alice/run/{name}", x=X)
    with refused("NOT_FOUND"):
        restore(other, f"run/{name}")
    step(other, theirs, "save", path=f"run/{name}", x=-X)
    assert (restore(other, f"{world.saved}/{name}/run/{name}") == -X).all()
    assert (tf.train.load_variable(f"{world.saved}/{name}/run/{name}", "x") == -X).all()

    os.symlink("../alice", world.saved / name / "link")
    for folder in "../alice", f"{world.saved}/alice", f"{world.saved}/{name}/../alice", "link":
        with refused("PERMISSION_DENIED", "own folder"):
            restore(other, f"{folder}/run/{name}")
        with pytest.raises(Refused, match="own folder"):
            step(other, theirs, "save", path=f"{folder}/run/{name}", x=-X)
    assert (restore(alice, f"run/{name}") == X).all()
