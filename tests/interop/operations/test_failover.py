"""Losing a replica behind HAProxy, and reconnecting to a daemon that has restarted."""

import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import grpc
import numpy as np
import pytest

import graphrun
import native
from daemons import PATIENCE_S, address_of, reserve, until
from proxies import NUMBERS
from python_graphs import GRAPH
from tallies import SPIN, SPIN_JSON, X, cluster, connect_http, count_on, infer, served

__all__ = ["cluster", "served"]  # fixtures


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
