"""How variables behave from one run to the next, and under runs at the same time."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import graphrun
from differential import assert_same, local_session, remote_session

v1 = tf.compat.v1


@pytest.fixture(params=[False, True], ids=["reference", "resource"])
def variable(request):
    """Makes variables in a new graph, under names that no other test has used on the daemon."""
    with tf.Graph().as_default(), tf.name_scope(uuid.uuid4().hex):
        yield lambda value, **options: v1.Variable(value, use_resource=request.param, **options)


@pytest.fixture
def agree(graphrund):
    """Checks that a program, which is given a session, yields the same on both."""

    def run(program, tolerance=None):
        with local_session() as local, remote_session(graphrund) as remote:
            want, got = (tf.nest.flatten(list(program(each))) for each in (local, remote))
        for ours, theirs in zip(got, want, strict=True):
            assert_same(ours, theirs, tolerance, tolerance)

    return run


def test_use_before_initialisation(graphrund, variable):
    w = variable([1.0, 2.0])
    uses = [w, w * 2, w.assign_add([1.0, 1.0]), v1.scatter_add(w, [0], [1.0]), tf.gather(w, 0)]
    uses.append(v1.train.GradientDescentOptimizer(1.0).apply_gradients([(tf.ones(2), w)]))
    with remote_session(graphrund) as session:
        for use in uses:
            with pytest.raises(tf.errors.FailedPreconditionError, match="uninitialized"):
                session.run(use)
        assert not session.run(v1.is_variable_initialized(w))
        session.run(w.initializer)
        assert session.run(v1.is_variable_initialized(w))
        assert session.run(uses[1]).tolist() == [2, 4]


def test_a_reader_sees_every_kind_of_write(agree, variable):
    """A run that only reads is compiled with the value as a constant."""
    w = variable(np.arange(6, dtype=np.float32).reshape(2, 3))
    x = v1.placeholder(tf.float32, [1, 2])
    y = tf.matmul(x, w * 2)
    writes = [
        w.initializer,
        w.assign(tf.ones([2, 3])).op,
        w.assign_add(tf.ones([2, 3])).op,
        v1.scatter_update(w, [1], [[7.0, 8.0, 9.0]]).op,
        w[0, 1:].assign([-1.0, -2.0]).op,
        v1.train.GradientDescentOptimizer(0.5).apply_gradients([(tf.ones([2, 3]), w)]),
    ]

    def program(session):
        for write in writes * 3:
            session.run(write)
            yield [session.run(y, {x: [[1, 2]]}) for _ in range(3)]

    agree(program)


def test_control_dependencies_order_reads_and_writes(agree, variable):
    w = variable(1.0)
    before = w.read_value() + 0.5
    with tf.control_dependencies([before]):
        doubled = w.assign(before * 2).op
    with tf.control_dependencies([doubled]):
        between = w.read_value() + 0.5
    with tf.control_dependencies([between]):
        raised = w.assign_add(10.0).op
    with tf.control_dependencies([raised]):
        after = w.read_value() + 0.5

    def program(session):
        session.run(w.initializer)
        for fetches in [[after, between, before], [before], [between], [before, after]]:
            yield session.run(fetches), session.run(w)

    agree(program)


def test_shape_may_change(agree, variable):
    w = variable([1.0, 2.0], shape=tf.TensorShape(None), validate_shape=False)
    x = v1.placeholder(tf.float32)
    replace, total = v1.assign(w, x, validate_shape=False).op, tf.reduce_sum(w, 0)
    doubled = w.assign_add(w.read_value())

    def program(session):
        session.run(w.initializer)
        for shape in [(2,), (3, 2), (0, 4), (2,)]:
            session.run(replace, {x: np.ones(shape)})
            yield session.run([w, total, tf.shape(w)]), session.run(doubled)

    agree(program)


def test_a_reference_may_leave_its_declared_shape(agree):
    with tf.Graph().as_default():
        w = v1.Variable([1.0, 2.0], use_resource=False, name=uuid.uuid4().hex)
        grow = v1.assign(w, tf.concat([w, w], 0), validate_shape=False)

        def program(session):
            session.run(w.initializer)
            for _ in range(3):
                yield session.run(w), session.run(grow)

        agree(program)


def test_a_failed_update_changes_nothing(graphrund, variable):
    w = variable(np.ones((3, 2), np.float32))
    rows = v1.placeholder(tf.int32, [2])
    gradient = tf.IndexedSlices(tf.ones([2, 2]), rows)
    step = v1.train.MomentumOptimizer(0.5, 0.9).apply_gradients([(gradient, w)])
    with remote_session(graphrund) as session:
        session.run(v1.global_variables_initializer())
        start = session.run(v1.global_variables())
        for update in (step, v1.scatter_add(w, rows, tf.ones([2, 2]))):
            with pytest.raises(tf.errors.InvalidArgumentError, match="index 3"):
                session.run(update, {rows: [0, 3]})
        np.testing.assert_array_equal(session.run(v1.global_variables()), start)


def test_concurrent_runs_tear_nothing_and_lose_nothing(graphrund, variable):
    shape, rounds = (64, 1024), 40
    w, ones = variable(tf.zeros(shape)), tf.ones(shape)
    writes = [
        w.assign_add(ones).op,
        v1.scatter_add(w, tf.range(shape[0]), ones).op,
        v1.train.GradientDescentOptimizer(1.0).apply_gradients([(-ones, w)]),
    ]
    value = -w  # one read, whereas each op that takes a reference reads it anew
    spread = tf.reduce_max(value) - tf.reduce_min(value)
    with remote_session(graphrund) as session, ThreadPoolExecutor(8) as pool:
        session.run(w.initializer)
        answers = pool.map(session.run, writes * rounds)
        spreads = [session.run(spread) for _ in range(rounds)]
        list(answers)
        assert spreads == [0] * rounds
        assert (session.run(w) == 3 * rounds).all()


@pytest.mark.parametrize("optimizer", ["Adam", "RMSProp", "Adagrad"])
def test_training_follows_tensorflow(agree, variable, optimizer):
    rng = np.random.default_rng(0)
    table, w = (variable(rng.standard_normal(s).astype(np.float32)) for s in [(9, 4), (4, 1)])
    ids = v1.placeholder(tf.int32, [None])
    loss = tf.reduce_mean(tf.square(tf.matmul(tf.nn.embedding_lookup(table, ids), w) - 1))
    step = getattr(v1.train, f"{optimizer}Optimizer")(0.05).minimize(loss)
    batches = rng.integers(9, size=(8, 5))

    def program(session):
        session.run(v1.global_variables_initializer())
        for batch in batches:
            session.run(step, {ids: batch})
            yield session.run([loss, table, w], {ids: batch})

    agree(program, 1e-4)


def test_native_sessions_are_isolated_and_handles_never_change(client, variable):
    x = v1.placeholder(tf.float32, [4096], name="x")
    w = variable(x)
    value, bump = w.read_value().name, "^" + w.assign_add(tf.ones(4096)).op.name
    model = v1.get_default_graph().as_graph_def().SerializeToString()
    with client.load(model) as first, client.load(model) as second:
        fed = client.put(np.zeros(4096, np.float32))
        first.run("^" + w.initializer.name, {x.name: fed})
        with pytest.raises(graphrun.FailedPreconditionError):
            second.run(value)
        kept = []
        for _ in range(3):
            first.run(bump)
            kept.append(first.run(graphrun.keep(value)))
            first.run(bump)
        assert [set(each.numpy()) for each in [fed, *kept]] == [{0}, {1}, {3}, {5}]


@pytest.mark.parametrize("mode", ["eager", "lazy"])
def test_builders(client, mode):
    b = getattr(client, mode)()
    kind = {"dtype": np.float32}
    first, second = (b.op("VarHandleOp", shape=graphrun.Shape([2]), **kind) for _ in range(2))
    b.op("AssignVariableOp", first, b.constant([1.0, 2.0]))
    b.op("AssignVariableOp", second, b.constant([7.0, 7.0]))
    reads = []
    for _ in range(3):
        reads.append(b.op("ReadVariableOp", first, **kind))
        b.op("AssignAddVariableOp", first, reads[-1])
    assert [each.numpy().tolist() for each in reads] == [[1, 2], [2, 4], [4, 8]]
    assert b.op("ReadVariableOp", second, **kind).numpy().tolist() == [7, 7]
    assert b.op("VariableShape", first).numpy().tolist() == [2]
