"""Replicas behind HAProxy: spreading, routing keys, losing a replica, and reconnecting."""

import http.client
import json
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial

import grpc
import numpy as np
import pytest
import tensorflow as tf

import command_line
import graphrun
import native
from daemons import PATIENCE_S, until
from native import pb, v1
from proxies import NUMBERS, Cluster, address_of, reserve
from python_graphs import GRAPH

X = np.array([1, 2], np.float32)
KEY = "graphrun-replica"
SPIN = native.run_request(
    "", "a/count", {}, pipeline=[{"name": "a", "model": "m", "signature": "add_and_spin"}]
)
SPIN_JSON = json.dumps({"signature_name": "add_and_spin", "inputs": {}})


class Tally(tf.Module):
    def __init__(self):
        self.count = tf.Variable(0)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32, "x")])
    def plus(self, x):
        return {"y": x + 1}

    @tf.function(input_signature=[])
    def read(self):
        return {"count": self.count + 0}

    @tf.function(input_signature=[])
    def add(self):
        return {"count": self.count.assign_add(1)}

    @tf.function(input_signature=[])
    def add_and_spin(self):
        """Counts, and then takes hours."""
        with tf.control_dependencies([self.count.assign_add(1)]):
            start = tf.cast(self.count, tf.int64)
        return {"count": tf.while_loop(lambda i: i < 1 << 40, lambda i: [i + 1], [start])[0]}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The flags that serve a Tally as "m"."""
    folder, tally = tmp_path_factory.mktemp("tally"), Tally()
    signatures = {name: getattr(tally, name) for name in ("read", "add", "add_and_spin")}
    tf.saved_model.save(tally, folder, {"serving_default": tally.plus, **signatures})
    return "--model", f"m={folder}"


@pytest.fixture(scope="module")
def shared(served):
    """For the tests that harm no replica."""
    with Cluster(*served, "--leave-seconds", "0") as running:
        yield running


@pytest.fixture
def cluster(served):
    with Cluster(*served, "--leave-seconds", "0") as running:
        yield running


def runs_on(cluster):
    counts = []
    for number in NUMBERS:
        with graphrun.connect(cluster.replicas[number].address) as client:
            counts.append(client.status().runs)
    return np.array(counts)


def count_on(daemon):
    with graphrun.connect(daemon.address) as client:
        return int(client.open("m").run("read/count"))


def connect_http(address):
    return closing(http.client.HTTPConnection(address, timeout=PATIENCE_S))


def infer(connection, x=None, key=None, **output):
    """Gives the status, the replica that answered, and the reply. `x` may be a handle's id."""
    given = (
        {"parameters": {"handle": x}} if x else {"datatype": "FP32", "shape": [2], "data": [1, 2]}
    )
    body = {"inputs": [{"name": "x", **given}], "outputs": [{"name": "y", "parameters": output}]}
    connection.request("POST", "/v2/models/m/infer", json.dumps(body), {KEY: key} if key else {})
    reply = connection.getresponse()
    return reply.status, reply.headers[KEY], json.load(reply)


def metrics_of(cluster, number):
    with connect_http(cluster.places[f"GRAPHRUN_HTTP_{number:02}"]) as connection:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()


# ---- Spreading


def test_requests_on_one_connection_are_spread(shared):
    with connect_http(shared.http) as connection:
        answers = [infer(connection) for _ in range(12)]
    assert all(reply["outputs"][0]["data"] == [2, 3] for _, _, reply in answers)
    assert {replica for _, replica, _ in answers} == {"01", "02", "03"}

    with native.Client(shared.address) as client:
        calls = [client.stub.GetStatus.with_call(pb.GetStatusRequest())[1] for _ in range(12)]
    assert {dict(call.initial_metadata())[KEY] for call in calls} == {"01", "02", "03"}


def test_a_served_model_is_spread_until_a_run_changes_its_state(shared):
    with graphrun.connect(shared.address) as client:
        model = client.open("m")
        before = runs_on(shared)
        for _ in range(12):
            assert model.execute([X], "y").tolist() == [2, 3]
        spread = runs_on(shared) - before
        assert spread.sum() == 12
        assert spread.all()

        counts = [count_on(shared.replicas[number]) for number in NUMBERS]
        for _ in range(4):
            counts[client.replica - 1] += 1
            assert model.run("add/count") == counts[client.replica - 1]
            assert model.run("read/count") == counts[client.replica - 1]
        assert [count_on(shared.replicas[number]) for number in NUMBERS] == counts


@pytest.mark.parametrize("count", [1 << 16, pytest.param(17 << 20, marks=pytest.mark.full)])
def test_large_tensors_pass_the_proxy_with_no_tray(shared, count):
    x = np.arange(count, dtype=np.float32)
    with graphrun.connect(shared.address) as client:
        for session, fetch in ((client.open("m"), "y"), (client.load(GRAPH), "plus")):
            for _ in range(3):
                assert np.array_equal(session.run(fetch, {"x": x}), x + 1)
    assert not any("OpenTray" in metrics_of(shared, number) for number in NUMBERS)


# ---- Keys


def test_sessions_and_handles_stay_on_their_replica(shared):
    with ExitStack() as stack:
        clients = [stack.enter_context(graphrun.connect(shared.address)) for _ in range(6)]
        assert {client.replica for client in clients} == set(NUMBERS)
        for client in clients:
            session, model, state = client.load(GRAPH), client.open("m"), client.put(X)
            for _ in range(3):
                state = session.run(graphrun.keep("plus"), {"x": graphrun.consume(state)})
                state = model.run(graphrun.keep("y"), {"x": state})
            assert state.numpy().tolist() == [7, 8]
            assert state.replica == client.replica
            assert (client.eager().constant(X) + 1).numpy().tolist() == [2, 3]


def test_another_client_follows_a_handle_to_its_replica(shared):
    connect = partial(graphrun.connect, shared.address)
    with connect(replica=2) as owner, connect() as other:
        kept = owner.put(X)
        borrowed = other.handle(kept.id)
        assert borrowed.numpy().tolist() == [1, 2]
        result = other.open("m").run(graphrun.keep("y"), {"x": borrowed})
        assert (result.replica, result.numpy().tolist()) == (2, [2, 3])

        with connect(replica=3) as third:
            session = third.load(GRAPH)
            with pytest.raises(graphrun.NotFoundError, match="to replica 2, and this is replica 3"):
                session.run("plus", {"x": third.handle(kept.id)})
        borrowed.release()
        with pytest.raises(graphrun.NotFoundError, match="was released"):
            kept.numpy()
    with pytest.raises(graphrun.UnavailableError, match=r"replica 4 does not answer.*unknown"):
        connect(replica=4)
    with pytest.raises(graphrun.InvalidArgumentError, match="from 1 to 99"):
        connect(replica=100)


def test_the_command_line_follows_handles(shared, tmp_path):
    (tmp_path / "graph.pb").write_bytes(GRAPH)
    server = "--server", shared.address
    put = command_line.report("handles", "put", "[1.0,2.0]", *server, "--replica", "3")
    run = partial(command_line.report, "run", tmp_path / "graph.pb", "--fetch", "plus", *server)
    for _ in NUMBERS:
        assert run("--feed", f"x=handle:{put['id']}")["outputs"][0]["values"] == [2, 3]
    command_line.report("handles", "save", put["id"], "pair", *server)
    assert run("--feed", "x=handle:pair", "--replica", "3")["outputs"][0]["values"] == [2, 3]
    complaint = command_line.graphrun("handles", "show", "pair", *server, "--replica", "1", code=1)
    assert "each replica has its own names, and this is replica 1" in complaint


def test_stock_clients_send_an_id_as_the_key(shared):
    with connect_http(shared.http) as connection:
        _, replica, reply = infer(connection, keep=True)
        handle = reply["outputs"][0]["parameters"]["handle"]
        for key in (handle, replica) * 2:
            assert infer(connection, handle, key)[2]["outputs"][0]["data"] == [3, 4]
        status, _, reply = infer(connection, handle, f"{int(replica) % 3 + 1:02}")
        assert status == 404
        assert f"belongs to replica {int(replica)}" in reply["error"]

    with native.Client(shared.address) as client:
        session = client.open()
        for _ in NUMBERS:
            reply = client.stub.Run(
                native.run_request(session, "plus", {"x": X}), metadata=[(KEY, session)]
            )
            assert native.to_array(reply.tensors[0]).tolist() == [2, 3]


def test_a_tensorflow_session_needs_no_key(shared):
    with tf.Graph().as_default():
        count = v1.Variable(0)
        step = count.assign_add(1)
        with v1.Session(f"grpc://{shared.address}") as session:
            session.run(count.initializer)
            assert [session.run(step) for _ in range(6)] == [1, 2, 3, 4, 5, 6]


def test_a_lease_ends_once_its_stream_to_the_proxy_has(shared):
    with native.Client(shared.address) as client:
        stream = client.stub.HoldLease(pb.HoldLeaseRequest(grace_ms=200))
        lease = next(stream).lease
        key = [(KEY, lease)]
        request = pb.PutHandleRequest(tensor=native.to_message(X), lifetime={"lease": lease})
        handle = client.stub.PutHandle(request, metadata=key).id
        stream.cancel()
        listed = partial(client.stub.ListHandles, pb.ListHandlesRequest(), metadata=key)
        until(lambda: handle not in [each.id for each in listed().handles])


def test_a_client_that_leaves_stops_its_run(shared):
    def is_cancelled(protocol):
        lines = metrics_of(shared, 1).splitlines()
        return any(f'protocol="{protocol}"' in line and "CANCELLED" in line for line in lines)

    daemon = shared.replicas[1]
    with native.Client(shared.address) as client:
        before = count_on(daemon)
        running = client.stub.Run.future(SPIN, metadata=[(KEY, "01")])
        until(lambda: count_on(daemon) > before)
        running.cancel()
        until(lambda: is_cancelled("grpc"))
    with connect_http(shared.http) as connection:
        connection.request("POST", "/v1/models/m:predict", SPIN_JSON, {KEY: "01"})
        until(lambda: count_on(daemon) > before + 1)
    until(lambda: is_cancelled("http"))


def test_a_replica_with_the_wrong_number_is_refused(cluster):
    cluster.stop(2)
    cluster.start(2, "--replica", "5")
    with pytest.raises(graphrun.FailedPreconditionError, match="not started with --replica 2"):
        graphrun.connect(cluster.address, replica=2)


# ---- Losing a replica


def test_keys_outlast_the_comings_and_goings_of_replicas(cluster):
    connect = partial(graphrun.connect, cluster.address)
    with connect() as client, connect(replica=client.replica) as pinned:
        home = client.replica
        other = home % 3 + 1
        session, model, kept = client.load(GRAPH), client.open("m"), client.put(X)
        cluster.kill(other)
        assert session.run("plus", {"x": kept}).tolist() == [2, 3]
        cluster.start(other)
        assert session.run("plus", {"x": kept}).tolist() == [2, 3]

        cluster.kill(home)
        cluster.await_state(home, "DOWN")
        for stale in (kept.numpy, partial(session.run, "plus", {"x": X}), partial(pinned.put, X)):
            with pytest.raises(graphrun.UnavailableError, match=f"replica {home} does not answer"):
                stale()
        with connect_http(cluster.http) as connection:
            assert infer(connection, key=kept.id)[::2] == (
                503,
                {"error": "the replica is down or unknown"},
            )
        assert model.execute([X], "y").tolist() == [2, 3]
        moved = model.run(graphrun.keep("y"), {"x": X})
        assert moved.replica == client.replica != home
        assert client.load(GRAPH).run("plus", {"x": moved}).tolist() == [3, 4]

        cluster.start(home)
        for stale in (kept.numpy, partial(session.run, "plus", {"x": X})):
            with pytest.raises(graphrun.NotFoundError, match=f"lost when replica {home} restarted"):
                stale()
        assert pinned.put(X).replica == home
        assert client.put(X).replica == moved.replica


def test_a_drained_replica_keeps_its_clients(cluster):
    with graphrun.connect(cluster.address, replica=1) as client:
        session = client.load(GRAPH)
        cluster.tell("set server http_any/01 state drain")
        with connect_http(cluster.http) as connection:
            assert {infer(connection)[1] for _ in range(6)} == {"02", "03"}
        for _ in NUMBERS:
            with graphrun.connect(cluster.address) as newcomer:
                assert newcomer.replica != 1
        assert session.run("plus", {"x": X}).tolist() == [2, 3]


@pytest.mark.parametrize("caller", ["ours", "grpc", "http"])
def test_a_stateful_run_is_never_repeated(cluster, caller):
    def over_http():
        with connect_http(cluster.http) as connection:
            connection.request("POST", "/v1/models/m:predict", SPIN_JSON)
            reply = connection.getresponse()
            raise ConnectionError(reply.status, reply.read())

    def counts():
        return {number: count_on(daemon) for number, daemon in cluster.replicas.items()}

    with (
        ThreadPoolExecutor() as pool,
        graphrun.connect(cluster.address) as client,
        native.Client(cluster.address) as stock,
    ):
        calls = {
            "ours": partial(client.open("m").run, "add_and_spin/count", timeout=PATIENCE_S),
            "grpc": partial(stock.stub.Run, SPIN, PATIENCE_S),
            "http": over_http,
        }
        running = pool.submit(calls[caller])
        until(lambda: any(counts().values()) or running.done())
        (victim,) = (number for number, count in counts().items() if count)
        cluster.kill(victim)
        failure = running.exception()
        wanted = {
            "ours": f"replica {victim} does not answer",
            "grpc": "UNAVAILABLE",
            "http": "the replica was lost during the call",
        }
        assert wanted[caller] in str(failure)
        assert set(counts().values()) == {0}


@dataclass
class Worker:
    """Makes calls until it is stopped, and starts afresh after an error."""

    kind: str
    calls: int = 0
    home: int = 0  # before the loss, if it keeps state
    failures: list = field(default_factory=list)  # when each call began, and its error

    def work(self, cluster, stopping):
        with getattr(self, self.kind)(cluster) as call:
            while not stopping.is_set():
                began = time.monotonic()
                try:
                    call()
                except (graphrun.Error, grpc.RpcError, ConnectionError) as error:
                    self.failures.append((began, error))
                self.calls += 1

    @contextmanager
    def rest(self, cluster):
        def call():
            status, _, reply = infer(connection)
            if status != 200:
                raise ConnectionError(status, reply)
            assert reply["outputs"][0]["data"] == [2, 3]

        with connect_http(cluster.http) as connection:
            yield call

    @contextmanager
    def stubs(self, cluster):
        def call():
            assert native.to_array(client.stub.Run(request).tensors[0]).tolist() == [2, 3]

        request = native.run_request("", "a/y", {"a/x": X}, pipeline=[{"name": "a", "model": "m"}])
        with native.Client(cluster.address) as client:
            yield call

    @contextmanager
    def served(self, cluster):
        def call():
            assert model.execute([X], "y").tolist() == [2, 3]

        with graphrun.connect(cluster.address) as client, client.open("m") as model:
            yield call

    @contextmanager
    def stateful(self, cluster):
        def call():
            session, state, steps = held.pop() if held else (client.load(GRAPH), client.put(X), 0)
            state, value = session.run((graphrun.keep("plus"), "plus"), {"x": state})
            assert value[0] == steps + 2
            held.append((session, state, steps + 1))

        held = []
        with graphrun.connect(cluster.address) as client:
            self.home = client.replica
            yield call


@contextmanager
def mixed_load(cluster, each, rounds):
    """Yields the workers, and a function that waits for `rounds` more calls from each."""

    def passed(marks):
        ahead = (worker.calls > mark for worker, mark in zip(workers, marks, strict=True))
        return all(ahead) or any(future.done() for future in futures)

    def advance():
        for _ in range(rounds):
            until(partial(passed, [worker.calls for worker in workers]))

    workers = [
        Worker(kind) for kind in ("stateful", "served", "stubs", "rest") for _ in range(each)
    ]
    stopping = threading.Event()
    with ThreadPoolExecutor(len(workers)) as pool:
        futures = [pool.submit(worker.work, cluster, stopping) for worker in workers]
        try:
            advance()
            yield workers, advance
            advance()
        finally:
            stopping.set()
        for future in futures:
            future.result()
    for kind, count in Counter(worker.kind for worker in workers).items():
        alike = [worker for worker in workers if worker.kind == kind]
        made, failed = sum(w.calls for w in alike), sum(len(w.failures) for w in alike)
        print(f"{count} {kind} clients: {made} calls, {failed} failed")


def assert_only_its_own_lost_state(workers, victim):
    for worker in workers:
        if worker.kind in ("stateful", "served"):
            assert bool(worker.failures) == (worker.home == victim), worker
    print(sum(worker.home == victim for worker in workers), "stateful clients were on the victim")


SIZES = [(3, 8), pytest.param(8, 60, marks=pytest.mark.full)]


@pytest.mark.parametrize(("each", "rounds"), SIZES)
def test_a_kill_fails_only_its_stateful_clients_and_calls_in_flight(cluster, each, rounds):
    with mixed_load(cluster, each, rounds) as (workers, _):
        victim = workers[0].home
        cluster.kill(victim)
        killed_at = time.monotonic()
        cluster.await_state(victim, "DOWN")
        noticed_at = time.monotonic()
    assert_only_its_own_lost_state(workers, victim)
    failures = [each for worker in workers if not worker.home for each in worker.failures]
    print(sum(began > killed_at for began, _ in failures), "failed calls began after the death")
    for began, error in failures:
        assert began < noticed_at
        assert "is down" not in str(error)


@pytest.mark.parametrize(("each", "rounds"), SIZES)
def test_a_graceful_stop_fails_no_stateless_call(cluster, each, rounds):
    for number in NUMBERS:
        cluster.stop(number)
        cluster.start(number, "--leave-seconds", "3600")
    try:
        with mixed_load(cluster, each, rounds) as (workers, advance):
            victim = workers[0].home
            leaving = cluster.replicas[victim].process
            leaving.send_signal(signal.SIGTERM)
            cluster.await_state(victim, "DOWN")
            advance()
            assert not any(worker.failures for worker in workers)
            leaving.send_signal(signal.SIGINT)
            leaving.wait(PATIENCE_S)
    finally:
        for daemon in cluster.replicas.values():
            daemon.process.send_signal(signal.SIGINT)
    assert_only_its_own_lost_state(workers, victim)
    assert not [worker for worker in workers if worker.failures and not worker.home]


@pytest.mark.full
def test_new_work_leaves_a_frozen_replica(cluster):
    with graphrun.connect(cluster.address) as client:
        home, kept = client.replica, client.put(X)
        with cluster.replicas[home].frozen():
            cluster.tell(
                f"set server http_any/{home:02} health down; disable health http_any/{home:02}"
            )
            assert client.load(GRAPH).run("plus", {"x": X}).tolist() == [2, 3]
            assert client.replica != home
        assert kept.numpy().tolist() == [1, 2]


# ---- One daemon


@pytest.mark.parametrize("first", ["load", "open", "put", "status", "stale"])
def test_a_client_outlives_its_daemon(start_daemon, served, first):
    with reserve() as port:
        start = partial(start_daemon, "--listen", address_of(port), *served)
        daemon = start()
        with graphrun.connect(daemon.address) as client:
            session, kept = client.open("m"), client.put(X)
            daemon.kill()
            if first == "stale":
                for _ in range(2):
                    with pytest.raises(graphrun.UnavailableError):
                        session.run("add/count")
            daemon = start()
            work = {
                "load": lambda: client.load(GRAPH).run("plus", {"x": X}).tolist() == [2, 3],
                "open": lambda: client.open("m").run("y", {"x": X}).tolist() == [2, 3],
                "put": lambda: client.put(X).numpy().tolist() == [1, 2],
                "status": lambda: client.status().leases == 1,
            }
            if first in work:
                assert work[first]()
            else:
                until(lambda: succeeds(client.status))
            assert all(step() for step in work.values())
            for stale in (kept.numpy, partial(session.run, "add/count")):
                with pytest.raises(graphrun.NotFoundError, match="before it restarted"):
                    stale()
            assert count_on(daemon) == 0


def succeeds(call):
    try:
        call()
    except graphrun.UnavailableError:
        return False
    return True


def test_a_deadline_ends_a_call_that_is_half_sent_to_a_frozen_daemon(start_daemon):
    daemon = start_daemon()
    x = np.ones(15 << 20, np.float32)
    with graphrun.connect(daemon.address) as client:
        session = client.load(GRAPH)
        # This opens HTTP/2's window wider than the socket's buffers.
        for _ in range(2):
            client.put(x)
        with daemon.frozen():
            for feed in (x, X):
                with pytest.raises(graphrun.DeadlineExceededError):
                    session.run("plus", {"x": feed}, timeout=0.2)
            x[:] = 0
        assert session.run("plus", {"x": X}).tolist() == [2, 3]
