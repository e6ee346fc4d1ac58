"""What MasterService's sessions share, and Reset, callables and traces."""

import json
import time

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tensorflow.python.client import timeline

import graphrun
from differential import assert_same, endless, local_session, remote_session, sample
from master_wire import Refused, field, node
from native import refused

v1 = tf.compat.v1
UNSET = tf.errors.FailedPreconditionError


@pytest.fixture(autouse=True)
def _graph():
    with tf.Graph().as_default():
        yield


@pytest.fixture
def session(graphrund):
    with remote_session(graphrund) as session:
        yield session


def make_callable(session, **options):
    return session._make_callable_from_options(CallableOptions(**options))


@pytest.mark.parametrize("resource", [False, True])
def test_variables_outlive_sessions_unless_isolated(start_daemon, resource):
    daemon = start_daemon()
    count = v1.Variable(1, name="count", use_resource=resource)
    bump = count.assign_add(1)
    with remote_session(daemon, isolated=False) as first:
        first.run(count.initializer)
    with remote_session(daemon) as apart:
        with pytest.raises(UNSET):
            apart.run(bump)
        apart.run(count.initializer)
        assert [apart.run(bump) for _ in range(3)] == [2, 3, 4]
    with remote_session(daemon, isolated=False) as second:
        assert second.run(bump) == 2


def test_reset_closes_sessions_and_clears_the_named_containers(start_daemon):
    daemon = start_daemon()
    plain = v1.Variable(1)
    with v1.container("box"):
        boxed = v1.Variable(2)
    reads = [tf.identity(plain, name="plain"), tf.identity(boxed)]
    initialize = v1.global_variables_initializer()

    with graphrun.connect(daemon.address) as client:
        native = client.load(v1.get_default_graph().as_graph_def().SerializeToString())
        native.run(initialize.name)
        for containers, (gone, kept) in ([b"box"], reads[::-1]), ([], reads):
            closed = v1.Session(daemon.target)
            closed.run(initialize)
            v1.Session.reset(daemon.target, containers)
            with pytest.raises(tf.errors.AbortedError):
                closed.run(kept)
            with remote_session(daemon, isolated=False) as fresh:
                assert fresh.run(kept) == reads.index(kept) + 1
                with pytest.raises(UNSET):
                    fresh.run(gone)
        assert native.run("plain") == 1
        assert client.status().sessions == 1


def test_protocols_cannot_reach_each_others_sessions(master, stubs):
    ours, theirs = stubs.open(), master.create(node("nothing", "NoOp"))
    for method in ("RunStep", "ExtendSession", "CloseSession", "PartialRunSetup", "MakeCallable"):
        with pytest.raises(Refused, match="ABORTED: there is no TensorFlow session"):
            master.call(method, field(1, ours))
    with refused("NOT_FOUND", "there is no session"):
        stubs.run(theirs, "nothing", {})
    assert master.run(theirs, [], {}, field(4, "nothing")) == {}


def test_callables_match_tensorflow(session):
    x, y = (v1.placeholder(tf.float32, [None], name) for name in "xy")
    total = v1.Variable(0.0)
    options = {
        "feed": ["y", "x:0"],
        "fetch": [(x - y).name, (x * y).op.name, (x - y).name, tf.constant("text").name],
        "target": [total.assign_add(tf.reduce_sum(x)).op.name],
    }
    answers = []
    with local_session() as local:
        for each in session, local:
            rng = np.random.default_rng(0)
            each.run(total.initializer)
            call = make_callable(each, **options)
            steps = [call(sample(rng, [n]), sample(rng, [n])) for n in (3, 0, 5)]
            answers.append([*tf.nest.flatten(steps), each.run(total)])
    for got, want in zip(*answers, strict=True):
        assert_same(got, want)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"feed": ["x"]}, tf.errors.InvalidArgumentError, "at least one fetch"),
        ({"fetch": ["z:0"]}, tf.errors.NotFoundError, '"z'),
        ({"fetch": ["y:0"], "feed": ["z:0"]}, tf.errors.NotFoundError, '"z'),
        ({"target": ["z"]}, tf.errors.NotFoundError, "z"),
        ({"fetch": ["y:1"]}, tf.errors.InvalidArgumentError, "no output 1"),
        ({"fetch": ["y:0"], "feed": ["x", "x:0"]}, tf.errors.InvalidArgumentError, "fed twice"),
        (
            {"fetch": ["y:0"], "tensor_connection": [{"from_tensor": "x:0", "to_tensor": "y:0"}]},
            tf.errors.UnimplementedError,
            "tensor_connection",
        ),
    ],
)
def test_bad_callable_is_refused_when_made(session, options, error, message):
    tf.identity(v1.placeholder(tf.float32, name="x"), name="y")
    with pytest.raises(error, match=message):
        make_callable(session, **options)


def test_callable_is_checked_and_released(master):
    session = field(1, master.create(node("nothing", "NoOp")))
    made = master.call("MakeCallable", session, field(2, CallableOptions(target=["nothing"])))
    handle = field(2, (made[1] or [0])[0])
    assert not master.call("RunCallable", session, handle)
    with pytest.raises(Refused, match=r"INVALID_ARGUMENT: .*0 feeds, but was given 1"):
        master.call("RunCallable", session, handle, field(3, tf.make_tensor_proto(1)))
    master.call("ReleaseCallable", session, handle)
    with pytest.raises(Refused, match="INVALID_ARGUMENT: there is no callable"):
        master.call("RunCallable", session, handle)


@pytest.mark.full
def test_callables_are_bounded(master):
    session = field(1, master.create(node("nothing", "NoOp")))
    request = session, field(2, CallableOptions(target=["nothing"]))
    for _ in range(16384):
        master.call("MakeCallable", *request)
    with pytest.raises(Refused, match="RESOURCE_EXHAUSTED"):
        master.call("MakeCallable", *request)
    master.call("ReleaseCallable", session, field(2, 7))
    master.call("MakeCallable", *request)
    master.call("CloseSession", session)


def test_callable_timeout(session):
    slow, feeds = endless()
    names = {"fetch": [slow.name], "feed": [x.name for x in feeds]}
    call = make_callable(session, **names, run_options={"timeout_in_ms": 50})
    with pytest.raises(tf.errors.DeadlineExceededError, match="passed its deadline"):
        call(*feeds.values())


def test_session_timeout_holds_with_no_help_from_the_client(master):
    slow, feeds = endless()
    config = v1.ConfigProto(operation_timeout_in_ms=50)
    graph = v1.get_default_graph().as_graph_def()
    session = master.call("CreateSession", field(1, graph), field(2, config))[1][0]
    with pytest.raises(Refused, match=r"DEADLINE_EXCEEDED: .*passed its deadline"):
        master.run(session, [slow.name], {x.name: tf.make_tensor_proto(feeds[x]) for x in feeds})


@pytest.mark.parametrize("as_callable", [False, True])
def test_timeline_reads_a_full_trace(session, master, as_callable):
    x = v1.placeholder(tf.float32, [200, 200], "x")
    y = tf.nn.softmax(tf.matmul(x, x, name="product"), name="scores")
    value, metadata = np.ones((200, 200), np.float32), v1.RunMetadata()
    session.run(y, {x: value}, run_metadata=metadata)
    assert not metadata.step_stats.dev_stats

    options = v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)
    began = time.time() * 1e6
    if as_callable:  # whose metadata TensorFlow's client drops
        raw = field(1, master.create(*session.graph_def.node))
        names = CallableOptions(feed=["x"], fetch=[y.name], run_options=options)
        master.call("MakeCallable", raw, field(2, names))
        reply = master.call("RunCallable", raw, field(3, tf.make_tensor_proto(value)))
        metadata.ParseFromString(reply[2][0])
    else:
        session.run(y, {x: value}, options, metadata)
    drawn = timeline.Timeline(metadata.step_stats).generate_chrome_trace_format(show_memory=True)
    events = [event for event in json.loads(drawn)["traceEvents"] if event["ph"] == "X"]
    assert [(event["args"]["name"], event["name"]) for event in events] == [
        ("product", "MatMul"),
        ("scores", "Softmax"),
    ]
    product, scores = events
    assert began <= product["ts"] < product["ts"] + product["dur"] <= scores["ts"]
    assert scores["ts"] <= time.time() * 1e6
