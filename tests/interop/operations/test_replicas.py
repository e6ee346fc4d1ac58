"""Replicas behind HAProxy: spreading calls, and routing them by their keys."""

from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import command_line
import graphrun
import native
from daemons import until
from native import pb, v1
from proxies import NUMBERS, Cluster
from python_graphs import GRAPH
from tallies import KEY, SPIN, SPIN_JSON, X, cluster, connect_http, count_on, infer, served

__all__ = ["cluster", "served"]  # fixtures


@pytest.fixture(scope="module")
def shared(served):
    """For the tests that harm no replica."""
    with Cluster(*served, "--leave-seconds", "0") as running:
        yield running


def runs_on(cluster):
    counts = []
    for number in NUMBERS:
        with graphrun.connect(cluster.replicas[number].address) as client:
            counts.append(client.status().runs)
    return np.array(counts)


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
