"""The memory limit, quotas, time-outs and fairness, as clients meet them."""

import http.client
import os
import queue
import resource
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import grpc
import numpy as np
import pytest
import tensorflow as tf
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc

from bench.servers import status_bytes
from daemons import BUILD, PACKAGE, PATIENCE_S, ROOT, races_a_clock, until
from native import (
    MIB,
    Client,
    Keep,
    graph_def,
    pb,
    refused,
    run_request,
    to_array,
    to_message,
    v1,
)

HTTP = ("--http", "127.0.0.1:0")
measured = pytest.mark.skipif(BUILD.name != "release", reason="a sanitizer takes its own memory")


def _work():
    size = v1.placeholder(tf.int32, [], "size")
    tf.reduce_sum(tf.cumsum(tf.ones([size], tf.int32)) % 2, name="odd")
    turns = v1.placeholder(tf.int64, [], "turns")
    count = tf.while_loop(lambda i: tf.not_equal(i, turns), lambda i: [i + 1], [np.int64(0)])
    tf.identity(count[0], "count")
    v1.get_variable("big", initializer=tf.zeros([4 * MIB]), use_resource=True)


WORK = graph_def(_work)


def counting(session, turns):
    """A request for a loop, which is endless if `turns` is negative."""
    return run_request(session, "count", {"turns": np.array(turns, np.int64)})


def status(client):
    return client.stub.GetStatus(pb.GetStatusRequest())


def assert_healthy(client):
    reply = health_pb2_grpc.HealthStub(client.channel).Check(health_pb2.HealthCheckRequest())
    assert reply.status == health_pb2.HealthCheckResponse.SERVING


def get(daemon, path):
    connection = http.client.HTTPConnection(daemon.http_address, timeout=PATIENCE_S)
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    finally:
        connection.close()


def fill(make, limit):
    """Calls `make` until it is refused, and gives what it made."""
    made = []
    with refused("RESOURCE_EXHAUSTED", limit):
        for _ in range(100_000):
            made.append(make())
    return made


def holding(size_bytes):
    return graph_def(lambda: tf.constant(np.arange(size_bytes, dtype=np.uint8), name="held"))


def peak_bytes(daemon):
    with open(f"/proc/{daemon.process.pid}/status") as file:
        return status_bytes(file.read(), "VmHWM")


@contextmanager
def stalling(*first):
    """Requests for a stream that goes silent after these."""
    requests = queue.Queue()
    for request in first:
        requests.put(request)
    try:
        yield iter(requests.get, None)
    finally:
        requests.put(None)


def test_cached_programs_make_way_for_live_state(start_daemon):
    with Client(start_daemon("--memory-limit", "64M").address) as client:
        sessions = [client.open(WORK) for _ in range(2)]
        folded = graph_def(lambda: tf.add(tf.range(MIB // 8), v1.placeholder(tf.int32, [], "x")))
        # Each program keeps half a MiB of folded constants, and together they pass the limit.
        for i in range(160):
            folded.node[1].attr["value"].tensor.int_val[0] = MIB // 8 + i
            graph = folded.SerializeToString()
            got = client.run(
                sessions[i % 2], "Add", {"x": np.array(1, np.int32)}, temporary_graph=graph
            )
            assert np.array_equal(got, np.arange(MIB // 8 + i) + 1)
        assert status(client).memory_bytes > 48 * MIB
        value = np.arange(6 * MIB, dtype=np.float32)
        assert np.array_equal(client.download(client.upload(value).id), value)


def test_a_full_daemon_still_reports_and_lets_go(start_daemon):
    daemon = start_daemon("--memory-limit", "8M", *HTTP)
    with Client(daemon.address) as client:
        handle = client.put(np.zeros(MIB, np.uint8))
        large = holding(MIB // 4)
        sessions = fill(lambda: client.open(large), "memory limit of 8 MiB")
        fill(lambda: client.put(np.zeros(4096, np.uint8)), "memory limit of 8 MiB")
        fill(lambda: client.put(np.zeros(0)), "memory limit of 8 MiB")
        assert_healthy(client)
        assert status(client).sessions == len(sessions)
        assert [get(daemon, path) for path in ["/metrics", "/v2/health/ready"]] == [200, 200]
        client.release(handle)
        client.stub.CloseSession(pb.CloseSessionRequest(session=sessions[0]))
        client.assert_usable(client.open())


@measured
def test_resident_memory_stays_under_the_limit(start_daemon):
    daemon = start_daemon("--memory-limit", "128M")
    with Client(daemon.address) as client:
        value = np.ones(2 * MIB, np.uint8)
        handles = [client.put(value) for _ in range(20)]
        large = holding(MIB)
        fill(lambda: client.open(large), "memory limit of 128 MiB")
        assert peak_bytes(daemon) < 128 * MIB
        assert np.array_equal(client.read(handles[0]), value)


@measured
@pytest.mark.full
def test_a_request_larger_than_the_limit_is_cut_off(start_daemon):
    daemon = start_daemon("--memory-limit", "128M")
    with Client(daemon.address) as bystander, Client(daemon.address) as client:
        lease = bystander.stub.HoldLease(pb.HoldLeaseRequest())
        next(lease)
        with refused("RESOURCE_EXHAUSTED", "memory limit of 128 MiB"):
            client.put(np.zeros(136 * MIB, np.uint8))
        assert lease.is_active()


def test_memory_quota_covers_handles_variables_and_graphs(start_daemon):
    with Client(start_daemon("--memory-quota", "24M").address) as client:
        sessions = [client.open(WORK) for _ in range(2)]
        handles = fill(lambda: client.put(np.zeros(MIB, np.uint8)), "memory quota of 24 MiB")
        assert 20 <= len(handles) < 24
        with refused("RESOURCE_EXHAUSTED", "memory quota"):
            client.run(sessions[0], "big/Assign", {})
        with refused("RESOURCE_EXHAUSTED", "memory quota"):
            client.open(holding(2 * MIB))
        client.release(*handles)
        client.run(sessions[0], "big/Assign", {})
        with refused("RESOURCE_EXHAUSTED", "memory quota"):
            client.put(np.zeros(10 * MIB, np.uint8))
        client.stub.CloseSession(pb.CloseSessionRequest(session=sessions[0]))
        client.put(np.zeros(10 * MIB, np.uint8))


def test_one_principal_leaves_room_for_another(start_daemon, tmp_path):
    tokens = tmp_path / "tokens"
    tokens.write_text("".join(f"{name} {name * 8} call,graphs\n" for name in ["alice", "bob"]))
    tokens.chmod(0o600)
    daemon = start_daemon("--tokens", str(tokens), "--memory-limit", "48M")
    value = np.ones(MIB, np.uint8)

    def put_as(name):
        request = pb.PutHandleRequest(tensor=to_message(value))
        return client.stub.PutHandle(request, metadata=[("authorization", f"Bearer {name * 8}")])

    with Client(daemon.address) as client:
        assert len(fill(lambda: put_as("alice"), "memory quota of 16 MiB")) == 15
        assert all(put_as("bob").id for _ in range(6))


def test_session_quota(start_daemon):
    with Client(start_daemon("--session-quota", "3").address) as client:
        with refused("NOT_FOUND"):
            client.open(lifetime={"lease": "ended"})
        sessions = fill(client.open, "anonymous has reached its quota of 3 sessions")
        assert len(sessions) == 3
        client.stub.CloseSession(pb.CloseSessionRequest(session=sessions[0]))
        client.assert_usable(client.open())


def test_call_quota_spans_protocols(start_daemon):
    daemon = start_daemon("--call-quota", "2", *HTTP)
    with Client(daemon.address) as client:
        leases = [client.stub.HoldLease(pb.HoldLeaseRequest()) for _ in range(2)]
        assert all(next(lease).lease for lease in leases)
        with refused("RESOURCE_EXHAUSTED", "quota of 2 calls in flight"):
            client.open()
        assert [get(daemon, path) for path in ["/v2", "/v2/health/live"]] == [429, 200]
        assert_healthy(client)
        leases[0].cancel()
        until(lambda: get(daemon, "/v2") == 200)


@races_a_clock
def test_slow_clients_time_out_and_idle_ones_do_not(start_daemon):
    daemon = start_daemon("--client-timeout", "1", *HTTP)
    host, port = daemon.http_address.split(":")
    with Client(daemon.address) as client, ExitStack() as stack:
        lease = client.stub.HoldLease(pb.HoldLeaseRequest())
        watch = health_pb2_grpc.HealthStub(client.channel).Watch(health_pb2.HealthCheckRequest())
        requests = queue.Queue()
        stack.callback(requests.put, None)
        inference = service_pb2_grpc.GRPCInferenceServiceStub(client.channel)
        stream = inference.ModelStreamInfer(iter(requests.get, None))
        next(lease), next(watch)

        header = pb.UploadRequest(header={"dtype": pb.UINT8, "shape": [9], "size_bytes": 9})
        stalled = [
            client.stub.Upload.future(stack.enter_context(stalling(header))),
            client.channel.stream_unary("/graphrun.GraphRun/Run").future(
                stack.enter_context(stalling())
            ),
        ]
        sockets = [socket.create_connection((host, int(port)), PATIENCE_S) for _ in range(3)]
        sockets[1].sendall(b"POST /v2/pipeline HTTP/1.1\r\nHost: localhost\r\n")
        sockets[1].sendall(b"Content-Length: 9\r\n\r\n{")
        sockets[2].sendall(b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n")
        with http.client.HTTPResponse(sockets[2]) as reply:
            reply.begin()
            reply.read()
            assert (reply.status, reply.will_close) == (200, False)

        mute = socket.create_connection((host, int(daemon.address.split(":")[1])), PATIENCE_S)

        with mute, suppress(ConnectionResetError):
            while mute.recv(999):  # The server's settings come first.
                pass
        for call in stalled:
            with refused("DEADLINE_EXCEEDED", "did not arrive within the client time-out of 1 s"):
                call.result(PATIENCE_S)
        for each in sockets:
            with each:
                assert each.recv(1) == b""
        requests.put(service_pb2.ModelInferRequest(model_name="absent"))
        assert "absent" in next(stream).error_message
        assert lease.is_active() and watch.is_active()


@pytest.mark.full
def test_a_download_that_is_not_read_times_out(start_daemon):
    daemon = start_daemon("--client-timeout", "1")
    with Client(daemon.address) as client:
        session = client.open(graph_def(lambda: tf.zeros([32 * MIB], name="zeros")))
        handle = client.run(session, Keep("zeros"), {})
        download = client.stub.Download(pb.DownloadRequest(handle=handle.id))
        until(lambda: "the reply was not read within the client time-out" in daemon.log)
        with pytest.raises(grpc.RpcError):
            list(download)


@pytest.mark.parametrize("seats", [4, pytest.param(256, marks=pytest.mark.full)])
def test_endless_loops_leave_room_for_short_runs(start_daemon, seats):
    daemon = start_daemon(f"--grpc_max_threads={seats}", "--threads", "1")
    with Client(daemon.address) as hog, Client(daemon.address) as other:
        endless = counting(hog.open(WORK), -1)
        calls = [hog.stub.Run.future(endless) for _ in range(seats + 40)]
        until(lambda: sum(call.done() for call in calls) >= 40)
        assert_healthy(other)
        assert other.run(other.open(WORK), "odd", {"size": np.array(1000, np.int32)}) == 500
        ended = [call for call in calls if call.done()]
        assert len(ended) == 40
        for call in ended:
            with refused("RESOURCE_EXHAUSTED", f"the limit is {seats} at once"):
                call.result()


def test_paced_loops_all_finish(start_daemon):
    with Client(start_daemon("--threads", "1").address) as client:
        session = client.open(WORK)
        calls = [client.stub.Run.future(counting(session, 100_000 + i)) for i in range(8)]
        counts = [to_array(call.result().tensors[0]) for call in calls]
        assert counts == [100_000 + i for i in range(8)]


@pytest.mark.full
def test_connections_past_the_cap_are_closed(start_daemon):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    daemon = start_daemon("--memory-limit", "128M")
    host, port = daemon.address.split(":")
    with Client(daemon.address) as early, ExitStack() as stack:
        session = early.open()
        for _ in range(1100):
            stack.enter_context(socket.create_connection((host, int(port)), PATIENCE_S))
        until(lambda: "connections and open files" in daemon.log)
        early.assert_usable(session)
    with Client(daemon.address) as late:
        reply = late.stub.GetStatus(pb.GetStatusRequest(), wait_for_ready=True, timeout=PATIENCE_S)
        assert reply.sessions == 1


@measured
@pytest.mark.full
def test_short_soak():
    env = {**os.environ, "PYTHONPATH": f"{ROOT / 'tests'}:{PACKAGE}"}
    subprocess.run([sys.executable, "-m", "soak", "0.25"], env=env, check=True, timeout=600)
