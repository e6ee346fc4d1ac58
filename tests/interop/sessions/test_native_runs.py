"""Sessions and runs through the native protocol: fetch trees, and bad input of every kind."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal, assert_equal

from native import ARITHMETIC, Client, Keep, graph_def, pb, refused, run_request, v1

X = np.array([1, 2, 3], np.float32)


def test_reply_has_the_structure_of_the_fetches(stubs, session):
    fetch = {"z": "plus", "a": ["square:0", ("op", "^plus", {})], "kept": Keep("square"), "e": []}
    out = stubs.run(session, fetch, {"x": X})
    assert list(out) == ["z", "a", "kept", "e"]
    assert_array_equal(stubs.read(out.pop("kept")), (X + 1) ** 2, strict=True)
    assert_equal(out, {"z": X + 1, "a": [(X + 1) ** 2, (None, None, {})], "e": []})
    assert (type(out["a"]), type(out["a"][1])) == (list, tuple)


def test_nothing_to_fetch(stubs, session):
    assert stubs.run(session, ([], {}), {}) == ([], {})


@pytest.mark.parametrize("seed", range(10))
def test_random_trees_match_tensorflow(stubs, session, seed):
    rng = np.random.default_rng(seed)

    def grow(depth):
        kind = rng.integers(4) if depth else 3
        if kind == 3:
            return str(rng.choice(["x:0", "plus:0", "square:0", "column:0", "op"]))
        items = [grow(depth - 1) for _ in range(rng.integers(1, 4))]
        return [items, tuple(items), {f"k{-i}": item for i, item in enumerate(items)}][kind]

    fetch = [grow(4), grow(4)]
    with v1.Session(graph=tf.Graph()) as oracle:
        tf.import_graph_def(ARITHMETIC, name="")
        want = oracle.run(fetch, {"x:0": X})
    got = stubs.run(session, fetch, {"x": X})
    tf.nest.assert_same_structure(got, want)
    assert_equal(got, want)


def test_repeated_fetches_are_sent_once(stubs, session):
    fetch = ["plus", "column", "plus:0", {"again": "plus"}, "column"]
    reply = stubs.stub.Run(run_request(session, fetch, {"x": X}))
    assert [list(tensor.shape) for tensor in reply.tensors] == [[3], [3, 1]]
    items = reply.result.list.items
    assert [items[i].tensor for i in (0, 1, 2, 4)] == [0, 1, 0, 1]


def test_a_fed_fetch_returns_the_feed(stubs, session):
    assert_equal(stubs.run(session, ["plus", "square"], {"plus": X}), [X, X * X])
    assert_equal(stubs.run(session, "plus", {"plus": stubs.put(X)}), X)


@pytest.mark.parametrize("wrap", [lambda tree: [tree], lambda tree: {"k": tree}])
def test_depth_limit(stubs, session, wrap):
    fetch = Keep("plus")
    for _ in range(32):
        fetch = wrap(fetch)
    assert_equal(stubs.read(*tf.nest.flatten(stubs.run(session, fetch, {"x": X}))), X + 1)
    with refused("INVALID_ARGUMENT", "the limit is 32"):
        stubs.run(session, [fetch], {"x": X})


def test_extend_and_close(stubs):
    session = stubs.stub.CreateSession(pb.CreateSessionRequest()).session

    def extend(graph):
        source = pb.Graph(data=graph.SerializeToString())
        return stubs.stub.ExtendSession(pb.ExtendSessionRequest(session=session, graph=source))

    more = v1.GraphDef()
    more.node.add(name="minus", op="Neg", input=["plus"]).attr["T"].type = 1
    assert [extend(ARITHMETIC).version, extend(more).version] == [1, 2]
    with refused("INVALID_ARGUMENT", "minus"):
        extend(more)
    kept = stubs.run(session, Keep("minus"), {"x": X})

    stubs.stub.CloseSession(pb.CloseSessionRequest(session=session))
    assert_equal(stubs.read(kept), -(X + 1))
    with refused("NOT_FOUND", session):
        stubs.assert_usable(session)
    with refused("NOT_FOUND", session):
        extend(more)
    with refused("NOT_FOUND", session):
        stubs.stub.CloseSession(pb.CloseSessionRequest(session=session))


def fed(dtype=pb.FLOAT32, **fields):
    return {"x": pb.Tensor(dtype=dtype, **fields)}


@pytest.mark.parametrize(
    ("fetch", "feeds", "code", "fragment"),
    [
        ("sqare", {"x": X}, "NOT_FOUND", "square"),
        ("plus", {"x": X, "piar": X}, "NOT_FOUND", "pair"),
        ("plus:1", {"x": X}, "INVALID_ARGUMENT", "plus"),
        ("plus", {}, "INVALID_ARGUMENT", '"x"'),
        ("plus", {"x": X, "x:0": X}, "INVALID_ARGUMENT", "x"),
        ("plus", {"x": X.astype(np.int32)}, "INVALID_ARGUMENT", "int32"),
        ("sum", {"x": X, "pair": X}, "INVALID_ARGUMENT", "[3]"),
        ("sum", {"x": X, "pair": X[:2]}, "INVALID_ARGUMENT", '"sum"'),
        (Keep("op"), {"x": X}, "INVALID_ARGUMENT", 'fetch "op": it is an op'),
        ("pl\0us", {"x": X}, "INVALID_ARGUMENT", "Fetch.name holds a NUL"),
        ("plus", {"x": {}}, "INVALID_ARGUMENT", 'feed "x": it has neither'),
        ("plus", {"x": {"handle": "stale"}}, "NOT_FOUND", 'feed "x": there is no handle "stale"'),
        ("plus", {"x": {"tensor": {}, "consume": True}}, "INVALID_ARGUMENT", "only a handle"),
        ("plus", fed(0), "INVALID_ARGUMENT", "dtype 0"),
        ("plus", fed(-7), "INVALID_ARGUMENT", "dtype -7"),
        ("plus", fed(shape=[2], data=b"1234"), "INVALID_ARGUMENT", "needs 8 bytes, but has 4"),
        ("plus", fed(shape=[-1]), "INVALID_ARGUMENT", "negative"),
        ("plus", fed(shape=[1 << 32, 1 << 32]), "INVALID_ARGUMENT", "overflows"),
        ("plus", fed(shape=[1] * 11), "INVALID_ARGUMENT", "rank 11"),
        ("plus", fed(strings=[b"1234"]), "INVALID_ARGUMENT", "belong in `data`"),
        ("plus", fed(overflow_handle="h"), "INVALID_ARGUMENT", "overflow_handle"),
        ("plus", fed(pb.STRING, data=b"a"), "INVALID_ARGUMENT", "belong in `strings`"),
        ("plus", fed(pb.STRING, shape=[1 << 40]), "INVALID_ARGUMENT", "strings, but has 0"),
        ("plus", fed(pb.BOOL, data=b"\2"), "INVALID_ARGUMENT", "other than 0 or 1"),
    ],
)
def test_bad_runs(stubs, session, fetch, feeds, code, fragment):
    with refused(code, fragment):
        stubs.run(session, fetch, feeds)
    stubs.assert_usable(session)


@pytest.mark.parametrize("fetch", [None, {}, {"dict": {"entries": [{"key": "no value"}]}}])
def test_missing_fetches(stubs, session, fetch):
    with refused("INVALID_ARGUMENT", "missing or empty"):
        stubs.stub.Run(pb.RunRequest(session=session, fetch=fetch))


def test_bad_graphs(stubs, session):
    cycle = v1.GraphDef()
    cycle.node.add(name="a", op="Neg", input=["b"])
    cycle.node.add(name="b", op="Neg", input=["a"])
    whole = graph_def(lambda: tf.constant(1, name="one")).node[0].SerializeToString()
    for graph, code, fragment in [
        (pb.Graph(data=cycle.SerializeToString()), "INVALID_ARGUMENT", "cycle"),
        (pb.Graph(data=field(1, whole)[:-1]), "INVALID_ARGUMENT", "GraphDef.node is truncated"),
        (pb.Graph(format=9), "INVALID_ARGUMENT", "format 9"),
        (pb.Graph(handle="stale"), "NOT_FOUND", "stale"),
        (pb.Graph(handle=stubs.put(X).id), "INVALID_ARGUMENT", "must hold uint8"),
    ]:
        with refused(code, fragment):
            stubs.stub.CreateSession(pb.CreateSessionRequest(graph=graph))
        with refused(code, fragment):
            stubs.stub.ExtendSession(pb.ExtendSessionRequest(session=session, graph=graph))
    stubs.assert_usable(session)


def field(number, contents):
    """A length-delimited field, with its length padded to four bytes."""
    size = len(contents)
    length = [size & 127 | 128, size >> 7 & 127 | 128, size >> 14 & 127 | 128, size >> 21]
    return bytes([number << 3 | 2, *length]) + contents


def test_bad_messages(stubs, session):
    run = stubs.channel.unary_unary("/graphrun.GraphRun/Run")
    whole = run_request(session, "plus", {"x": X}).SerializeToString()
    for size in range(len(whole)):
        with refused("INVALID_ARGUMENT"):
            run(whole[:size])
    with refused("INVALID_ARGUMENT", "RunRequest.fetch is truncated"):
        run(whole[:-1])

    nested = b""
    for _ in range(5000):
        nested = field(3, field(1, nested))
    with refused("INVALID_ARGUMENT", "nested too deeply"):
        run(field(3, nested))

    with refused("INVALID_ARGUMENT", "no request"):
        stubs.channel.stream_unary("/graphrun.GraphRun/Run")(iter([]))
    assert run(whole + field(15, bytes(1000)), compression=grpc.Compression.Gzip) == run(whole)
    assert run(whole + field(15, b"unknown")) == run(whole)


@pytest.mark.parametrize("path", ["/graphrun.GraphRun/Runs", "/graphrun.GraphRun", "/other/Run"])
def test_unknown_methods(stubs, path):
    with refused("UNIMPLEMENTED", f"no method {path}"):
        stubs.channel.unary_unary(path)(b"")


def test_many_clients(graphrund, session):
    def work(seed):
        rng = np.random.default_rng(seed)
        with Client(graphrund.address) as client:
            for own in (session, client.open()) * 5:
                x = rng.random(rng.choice([4, 3000, 200_000]), np.float32)
                value, kept = client.run(own, ["plus", Keep("x")], {"x": x})
                assert_array_equal(value, x + 1)
                assert_array_equal(client.download(kept.id, release=True), x)

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(work, range(32)))
