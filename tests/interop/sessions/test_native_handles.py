"""Handles through the native protocol: transfers, lifetimes and the memory limit."""

import socket
import threading
import time
from contextlib import suppress

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

from daemons import until
from differential import DTYPES, sample
from native import MIB, Client, Keep, graph_def, pb, refused, run_request, to_array

X = np.array([1, 2, 3], np.float32)
HOUR_MS = 3_600_000


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (2, 0), (3, 5), (5000,)])
def test_every_way_in_and_out(stubs, dtype, shape):
    array = sample(np.random.default_rng(0), shape, dtype)
    handles = [stubs.put(array), stubs.upload(array, 7 + array.size)]
    for handle in handles:
        assert tuple(handle.shape) == shape
        assert_array_equal(stubs.read(handle), array, strict=True)
        assert_array_equal(stubs.download(handle.id), array, strict=True)
    stubs.release(*handles)
    assert not any(map(stubs.exists, handles))


def test_strings_across_chunks(stubs):
    rng = np.random.default_rng(0)
    sizes = [0, 3 * MIB + 1, 19, 5000, *rng.integers(0, 4, 140_000), 0]
    text = rng.bytes(4 * MIB)
    array = np.array([text[i : i + size] for i, size in enumerate(sizes)], object)
    assert_array_equal(stubs.download(stubs.put(array).id, release=True), array)
    assert_array_equal(stubs.read(stubs.upload(array, 100_003)), array)


def test_a_handle_feeds_another_session_over_another_connection(graphrund, stubs, session):
    with Client(graphrund.address) as other:
        kept = other.run(other.open(), Keep("plus"), {"x": X})
    assert (kept.dtype, kept.shape) == (pb.FLOAT32, [3])
    assert_array_equal(stubs.run(session, "plus", {"x": kept}), X + 2)


def test_each_keep_has_its_own_handle(stubs, session):
    first, second = stubs.run(session, [Keep("plus"), Keep("plus")], {"x": X})
    stubs.release(first)
    assert_array_equal(stubs.read(second), X + 1)


def test_release_goes_on_past_an_unknown_handle(stubs):
    before, after = stubs.put(X), stubs.put(X)
    with refused("NOT_FOUND", '"first"'):
        stubs.release(before, pb.Handle(id="first"), pb.Handle(id="second"), after)
    assert not stubs.exists(before) and not stubs.exists(after)


def test_a_consumed_feed_survives_only_a_failed_run(stubs, session):
    state = stubs.put(X)
    feeds = {"x": {"handle": state.id, "consume": True}}
    with refused("INVALID_ARGUMENT"):
        stubs.run(session, [Keep("plus"), Keep("op")], feeds)
    assert_array_equal(stubs.read(state), X)
    assert_array_equal(stubs.read(stubs.run(session, Keep("plus"), feeds)), X + 1)
    assert not stubs.exists(state)


def test_releases_ride_along(stubs, session):
    fed, other = stubs.put(X), stubs.put(X)
    assert_array_equal(stubs.run(session, "plus", {"x": fed}, release=["?", fed.id]), X + 1)
    with refused("NOT_FOUND"):
        stubs.run(session, "plus", {"x": fed}, release=[other.id])
    assert not stubs.exists(fed) and not stubs.exists(other)


def test_results_that_do_not_fit_come_as_handles(stubs, session):
    fetch = ["plus", "square", "square", "pair"]
    feeds = {"x": X, "pair": X[:2]}
    plus, square, pair = stubs.stub.Run(
        run_request(session, fetch, feeds, max_inline_bytes=20)
    ).tensors
    assert_array_equal(to_array(plus), X + 1)
    assert_array_equal(to_array(pair), X[:2])
    assert (square.dtype, square.shape, square.data) == (pb.FLOAT32, [3], b"")
    assert_array_equal(stubs.download(square.overflow_handle, release=True), (X + 1) ** 2)
    with refused("NOT_FOUND"):
        stubs.download(square.overflow_handle)


def open_uploaded(client, handle):
    request = pb.CreateSessionRequest(graph=pb.Graph(handle=handle.id))
    session = client.stub.CreateSession(request).session
    client.release(handle)
    return session


def test_an_uploaded_graph(stubs):
    weights = np.arange(600_000, dtype=np.float32)
    data = graph_def(lambda: tf.constant(weights, name="w")).SerializeToString()
    session = open_uploaded(stubs, stubs.upload(np.frombuffer(data, np.uint8)))
    assert_array_equal(stubs.run(session, "w", {}), weights)


def lengths(*values):
    return np.array(values, "<u8").tobytes()


@pytest.mark.parametrize(
    ("header", "chunks", "fragment"),
    [
        (None, [], "no header"),
        ({"dtype": pb.INT32, "shape": [2]}, [b"1234"], "needs 8 bytes, but has 4"),
        ({"dtype": pb.INT32}, [b"12", b"345"], "more than the tensor's 4 bytes"),
        ({"dtype": pb.INT32, "size_bytes": 5}, [], "needs 4 bytes, but has 5"),
        ({"dtype": pb.INT32, "shape": [1 << 62]}, [], "overflows"),
        ({"dtype": pb.BOOL}, [b"\xff"], "other than 0 or 1"),
        ({"dtype": pb.STRING, "shape": [2], "size_bytes": 15}, [], "16 bytes for its lengths"),
        ({"dtype": pb.STRING, "size_bytes": 10}, [lengths(1), b"ab"], "do not add up"),
        ({"dtype": pb.STRING, "shape": [2], "size_bytes": 16}, [lengths(2**64 - 1, 1)], "add up"),
    ],
)
def test_bad_uploads(stubs, header, chunks, fragment):
    with refused("INVALID_ARGUMENT", fragment):
        stubs.upload_chunks(header, chunks)


def test_other_bad_requests(stubs):
    with refused("INVALID_ARGUMENT", "only the first message"):
        stubs.stub.Upload(iter([pb.UploadRequest(header={"dtype": pb.INT8})] * 2))
    with refused("RESOURCE_EXHAUSTED"):
        stubs.upload_chunks({"dtype": pb.STRING, "size_bytes": 2**64 - 1}, [])
    with refused("INVALID_ARGUMENT", "no tensor"):
        stubs.stub.PutHandle(pb.PutHandleRequest())
    for idle_ms in (0, -1, 2**63 - 1):
        with refused("INVALID_ARGUMENT", "idle_ms"):
            stubs.put(X, lifetime={"idle_ms": idle_ms})
    with refused("INVALID_ARGUMENT", "grace_ms"):
        hold(stubs, grace_ms=-1)


def test_the_reply_states_the_lifetime(stubs, session):
    assert stubs.put(X).lifetime.idle_ms == HOUR_MS
    assert stubs.stub.CreateSession(pb.CreateSessionRequest()).lifetime.idle_ms == HOUR_MS
    asked = pb.Lifetime(idle_ms=99_000)
    assert stubs.upload(X, lifetime=asked).lifetime == asked
    assert stubs.run(session, Keep("x"), {"x": X}, lifetime=asked).lifetime == asked


def test_unused_things_expire(stubs):
    session = stubs.open(lifetime={"idle_ms": 1})
    handle = stubs.put(X, lifetime={"idle_ms": 1})
    until(lambda: not stubs.exists(handle))
    with refused("NOT_FOUND", session):
        stubs.assert_usable(session)


def hold(client, **fields):
    stream = client.stub.HoldLease(pb.HoldLeaseRequest(**fields))
    return stream, next(stream)


def test_a_lease_owns_things_while_its_client_is_there(graphrund, stubs):
    with Client(graphrund.address) as owner:
        _stream, reply = hold(owner, grace_ms=100)
        lifetime = pb.Lifetime(lease=reply.lease)
        session = owner.open(lifetime=lifetime)
        handles = [
            owner.put(X, lifetime=lifetime),
            owner.upload(X, lifetime=lifetime),
            owner.run(session, Keep("plus"), {"x": X}, lifetime=lifetime),
        ]
        time.sleep(0.4)
        assert all(h.lifetime == lifetime and stubs.exists(h) for h in handles)
    until(lambda: not any(map(stubs.exists, handles)))
    with refused("NOT_FOUND", session):
        stubs.assert_usable(session)
    with refused("NOT_FOUND", reply.lease):
        stubs.put(X, lifetime=lifetime)
    with refused("NOT_FOUND", reply.lease):
        hold(stubs, lease=reply.lease)


def test_a_lease_rides_out_a_reconnect_and_can_be_closed(graphrund, stubs):
    with Client(graphrund.address) as owner:
        _stream, reply = hold(owner)
        handle = owner.put(X, lifetime={"lease": reply.lease})
    assert reply.grace_ms == 30_000
    stream, resumed = hold(stubs, lease=reply.lease)
    assert resumed.lease == reply.lease and stubs.exists(handle)
    stubs.stub.CloseLease(pb.CloseLeaseRequest(lease=reply.lease))
    assert not stubs.exists(handle)
    stream.cancel()


@pytest.mark.full
def test_the_lease_of_a_vanished_client_ends(graphrund, stubs):
    """The client talks through a relay that falls silent and closes nothing."""
    silent = threading.Event()

    def relay(source, sink):
        with suppress(OSError):
            while (data := source.recv(MIB)) and not silent.is_set():
                sink.sendall(data)

    host, port = graphrund.address.split(":")
    with (
        socket.create_server((host, 0)) as listener,
        Client(f"{host}:{listener.getsockname()[1]}") as owner,
        socket.create_connection((host, port)) as far,
    ):
        stream = owner.stub.HoldLease(pb.HoldLeaseRequest(grace_ms=100))
        with listener.accept()[0] as near:
            for ends in ((near, far), (far, near)):
                threading.Thread(target=relay, args=ends, daemon=True).start()
            handle = stubs.put(X, lifetime={"lease": next(stream).lease})
            silent.set()
            until(lambda: not stubs.exists(handle), patience_s=90)


def test_memory_limit(start_daemon):
    with Client(start_daemon("--memory-limit", "64M").address) as client:
        session = client.open()
        x = np.ones((10 * MIB // 8, 2), np.float32)
        first = client.upload(x)
        feeds = {"x": first, "pair": np.ones(2, np.float32)}

        # The third handle would take handles past half of the limit. The others must not remain.
        with refused("RESOURCE_EXHAUSTED", "limit of 32 MiB"):
            client.run(session, [Keep("plus"), Keep("square"), Keep("sum")], feeds)
        rest = [client.upload(x), client.upload(x)]
        with refused("RESOURCE_EXHAUSTED", "limit of 32 MiB"):
            client.put(x)
        with refused("RESOURCE_EXHAUSTED", "limit of 64 MiB"):
            client.upload_chunks({"dtype": pb.INT8, "shape": [40 * MIB]}, [])
        with refused("RESOURCE_EXHAUSTED"):
            client.put(np.zeros(100 * MIB, np.int8))

        client.release(*rest)
        assert_array_equal(client.run(session, "plus", {"x": first}), x + 1)


def test_abandoned_transfers_give_their_memory_back(start_daemon):
    with Client(start_daemon("--memory-limit", "64M").address) as client:
        x = np.ones(24 * MIB, np.int8)
        for _ in range(4):
            handle = client.upload(x)
            download = client.stub.Download(pb.DownloadRequest(handle=handle.id, release=True))
            next(download)
            download.cancel()
            client.run(client.open(), [], {}, release=[handle.id])
            with refused("INVALID_ARGUMENT"):
                client.upload_chunks({"dtype": pb.INT8, "shape": x.shape}, [b"only a start"])


@pytest.mark.full
def test_a_tensor_above_2_gib(stubs, session):
    block, blocks = np.arange(MIB // 4, dtype=np.float32), 2100
    header = {"dtype": pb.FLOAT32, "shape": [blocks, block.size]}
    handle = stubs.upload_chunks(header, ((block + i).tobytes() for i in range(blocks)))
    with refused("OUT_OF_RANGE", "use Download"):
        stubs.read(handle)

    (plus,) = stubs.stub.Run(
        run_request(session, "plus", {"x": handle}, release=[handle.id])
    ).tensors
    replies = stubs.stub.Download(pb.DownloadRequest(handle=plus.overflow_handle, release=True))
    assert next(replies).header.size_bytes == blocks * MIB
    for i, reply in zip(range(blocks), replies, strict=True):
        assert reply.chunk == (block + i + 1).tobytes()


@pytest.mark.full
def test_a_graph_above_2_gib(stubs):
    """Serialised graphs that follow each other are one graph."""
    weights, count = np.arange(MIB // 4, dtype=np.float32), 2100
    graph = graph_def(lambda: tf.constant(weights))

    def part(i):
        graph.node[0].name = f"w{i:04}"
        graph.node[0].attr["value"].tensor.tensor_content = (weights + i).tobytes()
        return type(graph)(node=graph.node).SerializeToString()

    header = {"dtype": pb.UINT8, "shape": [count * len(part(0))]}
    chunks = map(part, range(count))
    session = open_uploaded(stubs, stubs.upload_chunks(header, chunks))
    assert_array_equal(stubs.run(session, ["w0000", "w2099"], {}), [weights, weights + 2099])
    stubs.stub.CloseSession(pb.CloseSessionRequest(session=session))
