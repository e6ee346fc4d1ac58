"""Clients that get in each other's way, on a daemon built with ThreadSanitizer: see
docs/robustness.md. A report makes the daemon's exit status 66."""

import itertools
import os
import random
import re
import secrets
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
import pytest
import tensorflow as tf

import graphrun
import small_models
from daemons import BUILD
from faults import NoMemory
from master_wire import Refused, field, graph, node, tensor
from native import ARITHMETIC, MIB, Keep, graph_def, pb, run_request
from protocols import PROTOCOLS, Caller
from repositories import QUICKLY, config, put
from small_models import noise

pytestmark = pytest.mark.full

SECONDS = float(os.environ.get("GRAPHRUN_RACE_SECONDS", 4))
SEED = int(os.environ.get("GRAPHRUN_RACE_SEED", 0))
CLIENTS = 8
QUOTA_BYTES = 24 * MIB
PROGRAM = BUILD.with_name("threads") / "tests/robustness/ordered_daemon"

v1 = tf.compat.v1
FLOAT = "type: DT_FLOAT"
WEIGHTS = noise(256, 256)
ROWS = noise(12, 4)
GONE = "NOT_FOUND", "CANCELLED"


def _shared_graph():
    tf.import_graph_def(ARITHMETIC, name="")
    tf.matmul(v1.placeholder(tf.float32, [None, 256], "wide"), WEIGHTS, name="product")
    size = v1.placeholder(tf.int32, [1], "size")
    tf.gather(tf.fill(size, 7.0), size[0] - 1, name="last")
    tally = tf.Variable(np.zeros((1, 256), np.float32))
    tf.group(tally.initializer, name="reset")
    tf.group(tally.assign_add(tf.ones([1, 256])), name="count")
    tf.identity(tally, "tally")


GRAPH = graph_def(_shared_graph)


@contextmanager
def allowing(*codes):
    try:
        yield
    except grpc.RpcError as error:
        if error.code().name not in codes:
            raise
    except Refused as error:
        if not str(error).startswith(codes):
            raise
    except NoMemory:
        if "RESOURCE_EXHAUSTED" not in codes:
            raise


class World:
    """What the clients of one principal share."""

    numbers = itertools.count(2)

    def __init__(self, daemon, token, models, root):
        self.address, self.token, self.models, self.root = daemon.address, token, models, root
        self.wants = {name: model.want(ROWS) for name, model in models.items()}
        self.counts = []
        with Caller(daemon, token) as caller:
            self.session = caller.open(GRAPH)  # these three are ended and replaced
            self.handle = caller.put(ROWS)
            self.master_session = caller.master.create(*ARITHMETIC.node)
            self.counter = caller.open(GRAPH)
            caller.run(self.counter, "^reset", {})

    def check(self, name, rows, y):
        np.testing.assert_allclose(y, self.wants[name][rows], rtol=1e-4, atol=1e-5)


def some_rows(rng):
    return rng.sample(range(len(ROWS)), rng.randint(1, 3))


def negation(name):
    return node(name, "Neg", "plus", T=FLOAT)


# ---- What a client may do next


def run(world, caller, rng):
    x = np.arange(rng.randint(1, 100), dtype=np.float32)
    with allowing(*GONE):
        assert (caller.run(world.session, "square", {"x": x}) == (x + 1) ** 2).all()


def run_through_a_hatch(world, caller, rng):
    try:
        with (
            graphrun.connect(world.address, token=world.token) as client,
            client.load(ARITHMETIC.SerializeToString()) as session,
        ):
            for x in range(rng.randint(50, 300)):
                assert session.run("plus", {"x": np.float32(x)}) == x + 1
    except graphrun.ResourceExhaustedError as error:
        raise NoMemory from error


def multiply_on_the_pool(world, caller, rng):
    rows = rng.choice([64, 200, 256])
    with allowing(*GONE):
        y = caller.run(world.session, "product", {"wide": np.eye(rows, 256, dtype=np.float32)})
        assert (y == WEIGHTS[:rows]).all()


def give_up(world, caller, rng):
    request = run_request(world.session, "product", {"wide": np.ones((256, 256), np.float32)})
    call = caller.stub.Run.future(request, timeout=rng.uniform(0.001, 0.05))
    time.sleep(rng.uniform(0, 0.02))
    call.cancel()


def extend(world, caller, rng):
    session, name = world.session, f"minus{next(world.numbers)}"
    added = pb.Graph(data=graph([negation(name)]).SerializeToString())
    with allowing(*GONE):
        caller.stub.ExtendSession(pb.ExtendSessionRequest(session=session, graph=added))
        assert (caller.run(session, name, {"x": ROWS}) == -(ROWS + 1)).all()


def describe(world, caller, rng):
    with allowing(*GONE):
        reply = caller.stub.Describe(pb.DescribeRequest(session=world.session, nodes=True))
        assert len(reply.nodes) >= len(GRAPH.node)


def close(world, caller, rng):
    old, world.session = world.session, caller.open(GRAPH)
    with allowing("NOT_FOUND"):
        caller.stub.CloseSession(pb.CloseSessionRequest(session=old))


def feed_handle(world, caller, rng):
    handle = rng.choice([world.handle.id, "saved"])
    with allowing(*GONE):
        kept = caller.run(world.session, Keep("plus"), {"x": {"handle": handle}})
        assert (caller.download(kept.id, release=True) == ROWS + 1).all()


def release(world, caller, rng):
    old, world.handle = world.handle, caller.upload(ROWS, 64)
    with allowing("NOT_FOUND"):
        caller.release(old)


def save(world, caller, rng):
    with allowing("NOT_FOUND"):
        saved = caller.stub.SaveHandle(pb.SaveHandleRequest(handle=world.handle.id, name="saved"))
        assert (caller.read(saved) == ROWS).all()
        if rng.random() < 0.3:
            caller.release(saved)


def count(world, caller, rng):
    least = len(world.counts)
    caller.run(world.counter, "^count", {})
    world.counts.append(1)
    tally = caller.run(world.counter, "tally", {})
    assert least < tally.min() == tally.max()


def run_in_parts(world, caller, rng):
    session = world.session
    request = pb.OpenPartialRunRequest(
        session=session, feeds=["x"], fetches=["plus", "square"], idle_ms=rng.choice([1, 0])
    )
    with allowing("INVALID_ARGUMENT", *GONE):  # the first is for a partial run that has ended
        partial = caller.stub.OpenPartialRun(request).partial_run
        assert (caller.run(session, "plus", {"x": ROWS}, partial_run=partial) == ROWS + 1).all()
        closing = caller.stub.ClosePartialRun.future(pb.ClosePartialRunRequest(partial_run=partial))
        assert (caller.run(session, "square", {}, partial_run=partial) == (ROWS + 1) ** 2).all()
        closing.result()


def lose_lease(world, caller, rng):
    stream = caller.stub.HoldLease(pb.HoldLeaseRequest(grace_ms=1))
    try:
        lifetime = pb.Lifetime(lease=next(stream).lease)
        session = caller.open(lifetime=lifetime)
        caller.run(session, Keep("plus"), {"x": ROWS}, lifetime=lifetime)
    finally:
        stream.cancel()
    closing = caller.stub.CloseLease.future(pb.CloseLeaseRequest(lease=lifetime.lease))
    with allowing(*GONE):
        caller.assert_usable(session)
        closing.result()


def expire(world, caller, rng):
    lifetime = pb.Lifetime(idle_ms=rng.randint(1, 20))
    session, handle = caller.open(lifetime=lifetime), caller.put(ROWS, lifetime=lifetime)
    with allowing(*GONE):
        assert (caller.run(session, "plus", {"x": handle}) == ROWS + 1).all()


def use_tensorflow_session(world, caller, rng):
    session, fed = world.master_session, {"x:0": tensor("dtype: DT_FLOAT float_val: 2")}
    with allowing("ABORTED", *GONE):
        assert caller.master.run(session, ["plus:0"], fed) == {"plus:0": 3}
        if rng.random() < 0.2:
            world.master_session = caller.master.create(*ARITHMETIC.node)
            caller.master.call("CloseSession", field(1, session))


def load(world, caller, rng):
    name, rows = rng.choice(list(world.models)), some_rows(rng)
    request = pb.CreateSessionRequest(model=world.models[name].message())
    session = caller.stub.CreateSession(request).session
    world.check(name, rows, caller.run(session, "y", {"x": ROWS[rows]}))
    caller.stub.CloseSession(pb.CloseSessionRequest(session=session))


def ask_served_model(world, caller, rng):
    name, rows = rng.choice(["graph_def", "saved_model"]), some_rows(rng)
    world.check(name, rows, rng.choice(PROTOCOLS)(caller, name, ROWS[rows]))


def ask_changing_model(world, caller, rng):
    (added,) = rng.choice(PROTOCOLS)(caller, "adder", np.zeros(1, np.float32))
    assert 1 <= added < next(world.numbers)


def add_version(world, caller, rng):
    base = world.root / rng.choice(["left", "right"])
    put(base, next(world.numbers))
    for old in sorted(base.iterdir(), key=lambda path: int(path.name))[:-20]:
        shutil.rmtree(old, ignore_errors=True)


def reload(world, caller, rng):
    caller.reload(config(adder=(world.root / rng.choice(["left", "right"]), "")))


def watch(world, caller, rng):
    assert b"graphrun_" in caller.ask("/metrics")
    assert b"AVAILABLE" in caller.ask("/v1/models/adder")
    assert caller.stub.GetStatus(pb.GetStatusRequest()).sessions
    caller.stub.ListHandles(pb.ListHandlesRequest())


def crowd_memory(world, caller, rng):
    size = np.array([rng.randint(QUOTA_BYTES * 3 // 4, QUOTA_BYTES) // 4], np.int32)
    assert caller.run(world.counter, "last", {"size": size}) == 7


WEIGHTS_OF_ACTIONS = {
    ask_served_model: 8,
    **dict.fromkeys([run, feed_handle, count, ask_changing_model], 4),
    **dict.fromkeys([multiply_on_the_pool, extend, run_in_parts, release, save], 2),
    **dict.fromkeys([give_up, describe, close, lose_lease, expire, use_tensorflow_session], 1),
    **dict.fromkeys([load, add_version, reload, watch, run_through_a_hatch], 1),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return small_models.make_all(tmp_path_factory.mktemp("models"))


def suppressions():
    """ThreadSanitizer sees gRPC and Abseil call malloc(), memcpy() and the like, but not the locks
    and atomics that order those calls. This ignores the calls, and no access that our code makes.
    """
    linked = subprocess.run(["ldd", PROGRAM], capture_output=True, text=True, check=True).stdout
    libraries = re.findall(r"^\s(lib(?:grpc|gpr|absl_\w+)\.so)", linked, re.MULTILINE)
    return "".join(f"called_from_lib:{library}\n" for library in libraries)


@pytest.mark.parametrize("is_crowded", [False, True])
def test_races(is_crowded, models, start_daemon, tmp_path):
    """When it is crowded, caches shrink under the runs, and any call may be refused."""
    (tmp_path / "suppressions").write_text(suppressions())
    for side in "left", "right":
        put(tmp_path / side, 1)
    (tmp_path / "batching").write_text("batch_timeout_micros { value: 5000 }")
    tokens = {name: secrets.token_hex(16) for name in ("ann", "bob")}
    (tmp_path / "tokens").touch(0o600)
    (tmp_path / "tokens").write_text(
        "".join(f"{name} {token} call,graphs,admin\n" for name, token in tokens.items())
    )
    daemon = start_daemon(
        *QUICKLY,
        *("--http=127.0.0.1:0", "--threads=3", f"--tokens={tmp_path}/tokens"),
        *("--enable_batching", f"--batching_parameters_file={tmp_path}/batching"),
        *("--model_name=adder", f"--model_base_path={tmp_path}/left"),
        *(f"--model={name}={models[name].path}" for name in ("graph_def", "saved_model")),
        f"--memory-quota={QUOTA_BYTES if is_crowded else 1024 * MIB}",
        *[f"--state-dir={tmp_path}/state"] * is_crowded,
        program=PROGRAM,
        env={"TSAN_OPTIONS": f"suppressions={tmp_path}/suppressions log_path={tmp_path}/report"},
    )

    def act(number):
        rng = random.Random(f"{SEED} {number}")
        actions = [a for a, weight in WEIGHTS_OF_ACTIONS.items() for _ in range(weight)]
        actions += [crowd_memory] * 2 * is_crowded
        world = worlds[number % len(worlds)]
        with Caller(daemon, world.token) as caller:
            for rounds in itertools.count(1):
                for action in rng.sample(actions, len(actions)):
                    with allowing(*["RESOURCE_EXHAUSTED"] * is_crowded):
                        action(world, caller, rng)
                if time.monotonic() > end:
                    return rounds * len(actions)

    worlds = [World(daemon, token, models, tmp_path) for token in tokens.values()]
    end = time.monotonic() + SECONDS
    with ThreadPoolExecutor(CLIENTS) as pool:
        print(sum(pool.map(act, range(CLIENTS))), "actions")
    for world in worlds:
        with Caller(daemon, world.token) as caller:
            assert is_crowded or (caller.run(world.counter, "tally", {}) == len(world.counts)).all()
    daemon.process.terminate()
    daemon.process.wait()
    assert not "".join(report.read_text() for report in tmp_path.glob("report*"))
