"""Partial runs, through TensorFlow's client and through the Python package."""

import random

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import control_flow_util

import graphrun
import native
from daemons import until
from differential import assert_same, local_session, remote_session, sample
from master_wire import Refused, field, node
from python_graphs import loaded

__all__ = ["loaded"]  # fixtures

v1 = tf.compat.v1
X = np.array([1, 2], np.float32)


@pytest.fixture
def session(graphrund):
    with tf.Graph().as_default(), remote_session(graphrund) as session:
        yield session


def scalars(count, dtype=tf.float32):
    return [v1.placeholder(dtype, []) for _ in range(count)]


def in_steps(session, steps, targets=()):
    """Takes (fetches, feeds) for each step."""
    fetches = tf.nest.flatten([fetches for fetches, _ in steps])
    handle = session.partial_run_setup([*fetches, *targets], [x for _, fed in steps for x in fed])
    return [session.partial_run(handle, *step) for step in steps]


def assert_as_one_run(session, steps):
    fetches = [fetches for fetches, _ in steps]
    with local_session() as local:
        want = local.run(fetches, {x: fed[x] for _, fed in steps for x in fed})
    got = in_steps(session, steps)
    for ours, theirs in zip(tf.nest.flatten(got), tf.nest.flatten(want), strict=True):
        assert_same(ours, theirs)


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_in_random_steps(session, seed):
    rng, values = random.Random(seed), np.random.default_rng(seed)
    known, steps = [tf.constant(X)], []
    for _ in range(5):
        fed = {v1.placeholder(tf.float32): sample(values, [2]) for _ in range(rng.randrange(3))}
        known += fed
        for _ in range(6):
            a, b = rng.choices(known, k=2)
            with tf.control_dependencies(rng.sample(known, rng.randrange(2))):
                known += rng.choice([[a + b], [tf.tanh(a * b)], tf.unstack(tf.stack([a, b]), 2)])
        spent = {x.name for fetches, _ in steps for x in fetches}
        fresh = [x for x in known if x.name not in spent and x.op.type != "Placeholder"]
        steps.append((rng.sample(fresh, rng.randrange(not fed, 3)), fed))
    steps.append(([known[-1] + 1], {}))
    assert_as_one_run(session, steps)


def test_random_numbers_are_drawn_once(session):
    (x,) = scalars(1)
    noise = tf.random.normal([5])
    first, second = in_steps(session, [(noise * 2, {}), (noise * x, {x: 2})])
    assert_same(first, second, 0)


@pytest.mark.parametrize("resource", [False, True])
def test_updates_happen_once(session, resource):
    x, y, z = scalars(3)
    total = v1.Variable(0.0, use_resource=resource)
    added = total.assign_add(x)
    with tf.control_dependencies([added]):
        first, second = x + 0, total.assign_add(y) + 0
    third = added * 0 + z
    session.run(total.initializer)
    steps = [(first, {x: 1}), (second, {y: 10}), (third, {z: 5})]
    assert in_steps(session, steps) == [1, 11, 5]
    assert session.run(total) == 11


def test_a_reference_stays_one_across_steps(session):
    x, y = scalars(2)
    total = v1.Variable(0.0, use_resource=False)
    assigned = v1.assign(total, x)
    assert in_steps(session, [(assigned + 0, {x: 1}), (v1.assign_add(assigned, y), {y: 2})]) == [
        1,
        3,
    ]
    assert session.run(total) == 3


def test_targets_run_once_all_is_fed(session):
    x, y = scalars(2)
    total = v1.Variable(0.0)
    session.run(total.initializer)
    in_steps(session, [(x + 1, {x: 1}), ([], {y: 2}), (y + 1, {})], [total.assign_add(x + y).op])
    assert session.run(total) == 3


@pytest.mark.parametrize("taken", [False, True])
def test_a_dead_value_stays_dead(session, taken):
    (chosen,), (x, y) = scalars(1, tf.bool), scalars(2)
    no, yes = tf.raw_ops.Switch(data=x, pred=chosen)
    no, yes = no - 1, yes + 1
    with tf.control_dependencies([yes]):
        guarded = tf.identity(y)
    merged = [tf.raw_ops.Merge(inputs=pair)[0] for pair in ([no, yes], [no * y, guarded])]
    assert_as_one_run(session, [(merged[0], {chosen: taken, x: 3}), (merged[1], {y: 5})])


@pytest.mark.parametrize("frames", [False, True])
def test_a_loop_runs_once(session, frames, monkeypatch):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", not frames)
    x, y = scalars(2)
    turns = v1.Variable(0, use_resource=True)

    def body(i, power):
        with tf.control_dependencies([turns.assign_add(1)]):
            return i + 1, power * x

    count, power = v1.while_loop(lambda i, _: i < 4, body, [0, 1.0])
    session.run(turns.initializer)
    assert in_steps(session, [(count, {x: 2}), (power + y, {y: 1})]) == [4, 17]
    assert session.run(turns) == 4


@pytest.mark.parametrize("frames", [False, True])
def test_a_later_step_takes_the_gradient_of_a_loop(session, frames, monkeypatch):
    """Lists, tensor arrays and stacks pass from the first step to the second."""
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", not frames)
    x, upstream = (v1.placeholder(tf.float32, [3, 2]) for _ in range(2))
    y = tf.scan(lambda state, row: tf.tanh(state * row), x, tf.ones([2]))
    rng = np.random.default_rng(0)
    backward = tf.gradients(y, x, upstream), {upstream: sample(rng, [3, 2])}
    assert_as_one_run(session, [(y, {x: sample(rng, [3, 2])}), backward])


def test_misuse_gets_tensorflows_error_and_changes_nothing(session):
    x, y, other = scalars(3)
    first, second, unlisted = x + 1, x * y, x - 1
    with v1.Session() as local:
        for each in local, session:
            handle = each.partial_run_setup([first, second], [x, y])

            def refused(message, *step, each=each, handle=handle):
                with pytest.raises(tf.errors.InvalidArgumentError, match=message):
                    each.partial_run(handle, *step)

            refused("was not specified", first, {other: 1})
            refused("was not specified", unlisted, {x: 1})
            refused("can't be computed from the feeds", second, {x: 1})
            assert each.partial_run(handle, first, {x: 2}) == 3
            refused("already been fed", second, {x: 1, y: 1})
            refused("already been fetched", first)
            assert each.partial_run(handle, second, {y: 4}) == 8
            refused("partial.run", second)


def test_failure_ends_it(session):
    x, y = scalars(2)
    checked, later = tf.debugging.check_numerics(x, "bad x"), y + 1
    handle = session.partial_run_setup([checked, later], [x, y])
    with pytest.raises(tf.errors.InvalidArgumentError, match="bad x"):
        session.partial_run(handle, checked, {x: np.nan})
    with pytest.raises(tf.errors.InvalidArgumentError, match="there is no partial run"):
        session.partial_run(handle, later, {y: 1})


def test_it_belongs_to_one_session(master):
    one, other = (master.create(node("nothing", "NoOp")) for _ in range(2))
    handle = master.call("PartialRunSetup", field(1, one), field(4, "nothing"))[1][0]
    with pytest.raises(Refused, match=r"INVALID_ARGUMENT: .*another session"):
        master.run(other, [], {}, field(6, handle))
    assert master.run(one, [], {}, field(6, handle)) == {}


def test_native_steps_take_nests_and_handles(client, loaded):
    later = {"square": graphrun.keep("square"), "rest": ("op", ["float32_out"])}
    with loaded.partial(["plus", later], ["x", "float32"]) as partial:
        assert partial.run(feeds={"x": client.put(X)}) == ()
        assert_same(partial.run("plus:0"), X + 1)
        with pytest.raises(graphrun.InvalidArgumentError, match="is int32"):
            partial.run(later, {"float32": np.int32(1)})
        out = partial.run(later, {"float32": [7]})
        assert_same(out["square"].numpy(), (X + 1) ** 2)
        assert out["rest"] == (None, [7])
    with pytest.raises(graphrun.FailedPreconditionError, match="closed"):
        partial.run()


def test_native_setup_is_checked(loaded):
    with pytest.raises(graphrun.NotFoundError, match='"plus"'):
        loaded.partial("pluss", ["x"])
    with pytest.raises(graphrun.InvalidArgumentError, match="at least one fetch"):
        loaded.partial([], ["x"])


@pytest.mark.parametrize("ending", ["finished", "closed", "session"])
def test_what_it_holds_is_charged_and_freed(start_daemon, ending):
    with tf.Graph().as_default() as graph:
        tf.reduce_sum(v1.placeholder(tf.uint8, name="x"), name="sum")
    with graphrun.connect(start_daemon().address) as client:
        session = client.load(graph.as_graph_def().SerializeToString())
        before = client.status().memory_bytes
        # Blocks this small are not kept for reuse.
        partials = [session.partial("sum", ["x"]) for _ in range(100)]
        for partial in partials:
            partial.run(feeds={"x": np.zeros(30_000, np.uint8)})
        assert client.status().memory_bytes > before + 3_000_000
        for partial in partials:
            if ending == "finished":
                partial.run("sum")
            elif ending == "closed":
                partial.close()
        if ending == "session":
            session.close()
        until(lambda: client.status().memory_bytes < before + 1_000_000)


def test_it_ends_when_idle(stubs):
    session = stubs.open()
    request = native.pb.OpenPartialRunRequest(
        session=session, feeds=["x"], fetches=["plus"], idle_ms=50
    )
    opened = stubs.stub.OpenPartialRun(request)
    # Asking after the run would count as using it, and listing a handle does not.
    younger = stubs.put(X, lifetime={"idle_ms": 50}).id
    listing = native.pb.ListHandlesRequest()
    until(lambda: younger not in [each.id for each in stubs.stub.ListHandles(listing).handles])
    with native.refused("INVALID_ARGUMENT", "there is no partial run"):
        stubs.run(session, "plus", {"x": X}, partial_run=opened.partial_run)
    stubs.run(session, "plus", {"x": X})
