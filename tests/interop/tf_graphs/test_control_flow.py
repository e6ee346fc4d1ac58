"""Functions, conditionals and loops, in both of TensorFlow's forms, against TensorFlow itself."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import control_flow_util

import native
from daemons import PATIENCE_S
from differential import assert_same, case, local_session, remote_session
from native import refused, v1

X = np.array([[1, -2, 3], [0.5, 4, -1]], np.float32)


@pytest.fixture(params=["v1", "v2"], autouse=True)
def form(request, monkeypatch):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", request.param == "v2")
    return request.param


def ranked(x, rank):
    return tf.ensure_shape(x, [None] * rank)


def count_to(n, body, *state, **options):
    def step(i, *rest):
        return i + 1, *tf.nest.flatten(body(i, *rest))

    return tf.while_loop(lambda i, *_: i < n, step, [tf.constant(0), *state], **options)[1:]


def nested_conditions(x, p, q):
    def inner():
        return tf.cond(q, lambda: (x * 2, x), lambda: (x[:1], -x))

    return tf.cond(p, inner, lambda: (tf.exp(x), tf.zeros([7])))


def growing(x, n):
    shapes = [tf.TensorShape([]), tf.TensorShape([None, None])]
    return count_to(
        n, lambda _, y: tf.concat([y, y[:1] + 1], 0), ranked(x, 2), shape_invariants=shapes
    )


def rotating(x, n):
    """A change takes several iterations to reach every variable."""
    state = [tf.constant(float(i)) for i in range(9)]
    return count_to(n, lambda _, *s: (*s[1:], s[0] + tf.reduce_sum(x)), *state)


def nested_loops(x, n):
    def row(i, y):
        def cell(k, z):
            return tf.cond(tf.equal((i + k) % 2, 0), lambda: z + x, lambda: z * 0.5)

        return count_to(i, cell, y)

    return count_to(n, row, x)


def loop_in_branch(x, p):
    return tf.cond(p, lambda: count_to(3, lambda _, y: y * y, x)[0], lambda: x + 1)


def selected(x, index):
    return tf.switch_case(index, [lambda: x, lambda: x + 1, lambda: x * 3])


def called(x):
    @tf.function
    def inner(a):
        return tf.math.top_k(a, 2).indices, tf.unstack(a, 2)[1]

    @tf.function
    def outer(a, b):
        return inner(a + b), inner(a)[1] * b[0], a

    return outer(x, x * 2)


def branch_gradient(x, p):
    return tf.gradients(tf.cond(p, lambda: x * x, lambda: -x), x)


def test_values(check):
    yes_no = [np.bool_(True), np.bool_(False)]
    counts = [np.int32(n) for n in (0, 1, 12)]
    check(
        [case(nested_conditions, X, p, q) for p in yes_no for q in yes_no]
        + [case(f, X, n) for f in (growing, rotating, nested_loops) for n in counts]
        + [case(f, X, p) for f in (loop_in_branch, branch_gradient) for p in yes_no]
        + [case(selected, X, np.int32(i)) for i in (-1, 0, 1, 2, 9)]
        + [case(called, X)]
    )


def random_program(rng, values, depth):
    """A scalar, from random arithmetic, conditions and loops over earlier scalars."""
    a, b = (values[i] for i in rng.integers(len(values), size=2))
    seeds = rng.integers(1 << 30, size=2)

    def part(k, *more):
        return random_program(np.random.default_rng(seeds[k]), [*values, *more], depth - 1)

    match rng.integers(4) if depth else 0:
        case 0:
            return tf.sin(a) + b * 0.5
        case 1:
            return part(0, part(1))
        case 2:
            return tf.cond(a < b, lambda: part(0), lambda: part(1))
    trips = tf.cast(tf.abs(b) * 2, tf.int32) % 4
    return count_to(trips, lambda i, y: part(0, y, y, tf.cast(i, tf.float32)), a)[0]


def test_random_programs(check):
    def program(seed, x):
        values = [*tf.unstack(tf.reshape(x, [3])), tf.constant(1.25)]
        return random_program(np.random.default_rng(seed), values, 4)

    rng = np.random.default_rng(0)
    check(
        [case(program, seed, rng.standard_normal(3, np.float32)).within(1e-4) for seed in range(25)]
    )


# The first fails once the shapes are known, and the second as soon as the ranks are.
@pytest.mark.parametrize(("misfit", "operand"), [(tf.reshape, [5]), (tf.tile, [1])])
def test_an_untaken_branch_never_runs(graphrund, misfit, operand):
    with tf.Graph().as_default():
        p, n = v1.placeholder(tf.bool, []), v1.placeholder(tf.int32, [])
        x = v1.placeholder(tf.float32)
        counter = v1.get_variable("counter", initializer=0, use_resource=True)

        def fails():
            with tf.control_dependencies([counter.assign_add(1)]):
                return misfit(tf.identity(x), operand, "misfit")

        chosen = tf.cond(p, fails, lambda: x)
        looped = count_to(n, lambda _, y: misfit(y, operand, "misfit"), x)
        neither = tf.cond(p, fails, fails)
        with remote_session(graphrund) as session:
            session.run(counter.initializer)
            assert_same(session.run(chosen, {p: False, x: X}), X)
            assert_same(session.run(looped, {n: 0, x: X})[0], X)
            assert session.run(counter) == 0
            for fetch, feeds in [(chosen, {p: True}), (neither, {p: False}), (looped, {n: 1})]:
                with pytest.raises(tf.errors.InvalidArgumentError, match="misfit"):
                    session.run(fetch, {**feeds, x: X})


@pytest.mark.parametrize("resource", [False, True])
def test_variables_in_loops_and_branches(graphrund, form, resource):
    if form == "v2" and not resource:
        pytest.skip("TensorFlow's functions take no reference variables")
    with tf.Graph().as_default():
        total = v1.get_variable("total", initializer=0, use_resource=resource)
        step = v1.get_variable("step", initializer=2, use_resource=resource)

        def body(i, seen):
            added = tf.cond(i % 3 > 0, lambda: v1.assign_add(total, step * i) + 0, lambda: i)
            return seen + added

        seen = count_to(10, body, tf.constant(0), parallel_iterations=1)
        plan = [v1.global_variables_initializer(), seen, total]
        for value in (5, 6, 7, 8):  # the loop folds the step in until it has changed too often
            plan += [v1.assign(step, value), seen, total]
        with local_session() as oracle, remote_session(graphrund) as session:
            assert list(map(session.run, plan)) == list(map(oracle.run, plan))


def test_switches_need_not_pair_with_merges(graphrund):
    with tf.Graph().as_default():
        p, q = v1.placeholder(tf.bool, []), v1.placeholder(tf.bool, [])
        not_p, if_p = tf.raw_ops.Switch(data=1.0, pred=p)
        _, if_q = tf.raw_ops.Switch(data=10.0, pred=q)
        merged = tf.raw_ops.Merge(inputs=[if_p + if_q, not_p])
        with tf.control_dependencies([if_q + 0]):
            after = tf.constant(3.0) * 2
        last = tf.raw_ops.Merge(inputs=[merged[0] * 2, tf.raw_ops.Switch(data=7.0, pred=p)[1]])[0]

        def outcome(session, fetch, feeds):
            try:
                return session.run(fetch, feeds)
            except tf.errors.InvalidArgumentError:
                return "dead"

        with local_session() as oracle, remote_session(graphrund) as session:
            for feeds in ({p: a, q: b} for a in (False, True) for b in (False, True)):
                for fetch in [merged, after, after.op, if_p, *[last] * (not all(feeds.values()))]:
                    assert outcome(session, fetch, feeds) == outcome(oracle, fetch, feeds)


def endless():
    return tf.identity(tf.while_loop(lambda x: x > 0, lambda x: x * 1.0 + 0.0, [1.0])[0], "endless")


def test_an_endless_loop_obeys_deadlines_and_closing(graphrund, stubs):
    session = stubs.open(native.graph_def(endless))
    request = native.run_request(session, "endless", {})
    with refused("DEADLINE_EXCEEDED"):
        stubs.stub.Run(request, timeout=0.05)

    running = stubs.stub.Run.future(request, timeout=4 * PATIENCE_S)
    graphrund.await_computing()
    stubs.stub.CloseSession(native.pb.CloseSessionRequest(session=session))
    with refused("CANCELLED"):
        running.result()


def test_malformed_loops_are_refused(stubs, form):
    if form == "v2":
        pytest.skip("only frames can be wired wrongly")
    sound = native.graph_def(lambda: tf.identity(nested_loops(tf.constant(1.0), 3)[0], "y"))
    with refused("INVALID_ARGUMENT", "inside a loop"):
        stubs.run(stubs.open(sound), "while/add", {})
    with refused("INVALID_ARGUMENT", "fed"):
        stubs.run(stubs.open(sound), "y", {"while/Identity": np.array(1, np.int32)})

    rng, refusals = np.random.default_rng(0), 0
    wired = [node.input[0] for node in sound.node if node.input]
    for _ in range(300):
        damaged = v1.GraphDef.FromString(sound.SerializeToString())
        node = rng.choice([node for node in damaged.node if node.input])
        if rng.random() < 0.3:
            node.op = rng.choice(["Enter", "Exit", "Merge", "Switch", "NextIteration", "LoopCond"])
        else:
            node.input[rng.integers(len(node.input))] = rng.choice(wired)
        try:
            session = stubs.open(damaged)
            stubs.stub.Describe(native.pb.DescribeRequest(session=session, nodes=True))
            stubs.stub.Run(native.run_request(session, "y", {}), timeout=0.05)
        except native.grpc.RpcError as error:
            assert error.code().name in ("INVALID_ARGUMENT", "DEADLINE_EXCEEDED"), error.details()
            refusals += 1
    assert 100 < refusals < 300


def library(calls):
    """A graph whose "y" calls f0, where each f{i} calls the functions that calls[i] lists."""
    graph = native.graph_def(lambda: tf.constant(1.0, name="x"))
    graph.node.add(name="y", op="f0", input=["x"])
    for i, called in enumerate(calls):
        function = graph.library.function.add()
        function.signature.name = f"f{i}"
        function.signature.input_arg.add(name="a", type=1)
        function.signature.output_arg.add(name="b", type=1)
        function.ret["b"] = "a"
        for k, index in enumerate(called):
            function.node_def.add(name=f"n{k}", op=f"f{index}", input=[function.ret["b"]])
            function.ret["b"] = f"n{k}:b:0"
    return graph


def test_calls_are_bounded(stubs, form):
    if form == "v1":
        pytest.skip("the same in both forms")
    assert stubs.run(stubs.open(library([[1, 1], [2], []])), "y", {}) == 1
    with refused("RESOURCE_EXHAUSTED", "may not call itself"):
        stubs.run(stubs.open(library([[1], [0]])), "y", {})
    with refused("RESOURCE_EXHAUSTED", "expand past the limit"):
        stubs.run(stubs.open(library([*([i + 1] * 2 for i in range(60)), []])), "y", {})
    with refused("UNIMPLEMENTED", 'f7 (node "n0")'):
        stubs.run(stubs.open(library([[7]])), "y", {})
