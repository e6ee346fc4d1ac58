"""When each mode runs its ops, what it keeps, and how it fails."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import graphrun
from daemons import races_a_clock

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def client(start_daemon):
    """On a daemon of its own, whose counters nothing else moves."""
    with graphrun.connect(start_daemon().address) as client:
        yield client


@pytest.fixture(params=["eager", "lazy"])
def b(client, request):
    return getattr(client, request.param)()


def test_a_session_picks_up_new_nodes(client):
    with client.graph() as g, g.session() as session:
        x = g.placeholder(np.float32, [None, 3])
        y = x + 1
        np.testing.assert_array_equal(session.run(y, {x: X}), X + 1)
        out = session.run({"z": y * y, "op": g.op("NoOp")}, {y: X})
        np.testing.assert_array_equal(out["z"], X * X)
        assert out["op"] is None
        assert (y.shape, g.placeholder(np.int8).shape) == ((None, 3), None)


def test_reading_in_graph_mode_says_to_run(client):
    y = client.graph().constant(1.0) + 1
    for read in (graphrun.Tensor.numpy, graphrun.Tensor.handle, np.asarray, float, bool):
        with pytest.raises(graphrun.FailedPreconditionError, match="run"):
            read(y)


def nodes_of(graph):
    return {node.name: node for node in tf.compat.v1.GraphDef.FromString(graph.serialize()).node}


def test_scopes_and_control_dependencies(client):
    g = client.graph()
    x, first, second = g.constant(1, name="x"), g.op("NoOp", name="a"), g.op("NoOp", name="b")
    with g.scope("outer"), g.after(first):
        with g.scope("inner"), g.after(second):
            inner = g.negative(x, name="y")
        outer, again = g.negative(x, name="y"), g.negative(x, name="y")
    names = [each.name for each in (first, inner, outer, g.negative(x, name="y"))]
    assert names == ["^a", "outer/inner/y:0", "outer/y:0", "y:0"]
    assert again.name != outer.name
    waits = {name: node.input[1:] for name, node in nodes_of(g).items()}
    assert (waits["outer/inner/y"], waits["outer/y"], waits["y"]) == (["^a", "^b"], ["^a"], [])


def test_every_kind_of_attribute(client):
    value = tf.compat.v1.AttrValue
    kinds = {
        "i": (np.int64(-(2**40)), -(2**40)),
        "f": (0.5, 0.5),
        "b": (True, True),
        "s": ("é\0", "é\0".encode()),
        "type": (np.uint8, tf.uint8.as_datatype_enum),
        "shape": (graphrun.Shape([None, 2]), tf.TensorShape([None, 2]).as_proto()),
        "func": (graphrun.Function("f"), tf.compat.v1.NameAttrList(name="f")),
    }
    cases = [([], value(list={})), ([1, 0.5], value(list={"f": [1, 0.5]}))]
    cases += [(b"\xff", value(s=b"\xff")), (graphrun.Shape(None), value(shape={"unknown_rank": 1}))]
    for field, (ours, theirs) in kinds.items():
        cases += [(ours, value(**{field: theirs})), ([ours] * 2, value(list={field: [theirs] * 2}))]
    g = client.graph()
    g.op("NoOp", name="n", one=X, two=[X, X.T], **{f"a{i}": c[0] for i, c in enumerate(cases)})
    attr = nodes_of(g)["n"].attr
    assert [attr[f"a{i}"] for i in range(len(cases))] == [want for _, want in cases]
    arrays = [tf.make_ndarray(each) for each in (attr["one"].tensor, *attr["two"].list.tensor)]
    np.testing.assert_equal(arrays, [X, X, X.T])


def test_eager_runs_each_op_at_once(client):
    x = client.eager().tensor(X)
    y = (x + x) * x
    assert client.status().runs == 2
    np.testing.assert_array_equal(y.handle().numpy(), 2 * X * X)
    assert client.status().runs == 2


def test_lazy_sends_one_run_when_a_value_is_needed(client):
    b = client.lazy()
    y = b.tensor(X)
    for _ in range(50):
        y = y * 1 + 1
    z = b.transpose(b.concat([y, y]))
    assert (z.shape, z.dtype, len(z)) == ((3, 4), np.float32, 3)
    assert "float32" in repr(z)
    assert (client.status().runs, client.status().handles) == (0, 0)
    np.testing.assert_array_equal(z, np.concatenate([X, X]).T + 50)
    np.testing.assert_array_equal(y, X + 50)
    assert client.status().runs == 1


def test_lazy_keeps_only_what_is_referenced(client):
    with client.lazy() as b:
        kept = b.exp(b.tensor(X) + 1) * 2
        part = b.split(kept - 1, 3, 1)[1]
    status = client.status()
    assert (status.runs, status.handles) == (1, 2)
    assert status.handle_bytes == kept.numpy().nbytes + part.numpy().nbytes


def test_a_repeated_trace_hits_the_caches(client):
    b = client.lazy()

    def step(i):
        y = b.sum(b.relu(b.tensor(X + i) * (i + 0.5))[:, 1:], 1)
        np.testing.assert_allclose(y, ((X + i) * (i + 0.5))[:, 1:].sum(1))
        return client.status()

    before = [step(i) for i in range(2)][-1]
    after = [step(i) for i in range(2, 12)][-1]
    assert (after.program_misses, after.plan_misses) == (before.program_misses, before.plan_misses)
    assert after.program_hits == before.program_hits + 10
    assert after.plan_hits >= before.plan_hits + 10


def test_a_stateful_op_gets_its_inputs_in_one_run(client):
    b = client.lazy()
    x = b.tensor(X)
    pending = [x + 1, x * 2, b.all(x >= 0), x - 3]
    assert isinstance(b.op("Assert", pending[2], pending[:2]), graphrun.Operation)
    runs = client.status().runs
    assert runs in (1, 2), "one for all the inputs, unless the op itself goes with them"
    np.testing.assert_equal([each.numpy() for each in pending[:3]], [X + 1, X * 2, True])
    assert client.status().runs == runs
    checked = b.op("CheckNumerics", pending[3] * 2 + 1, message="m")
    assert client.status().runs == 2 * runs
    np.testing.assert_array_equal(checked, X * 2 - 5)
    assert client.status().runs == 2 * runs


def test_a_stateful_op_fails_at_once(b):
    with pytest.raises(graphrun.InvalidArgumentError, match="all is lost"):
        b.op("Assert", b.constant(1) > 2, ["all is lost"])
    with pytest.raises(graphrun.InvalidArgumentError, match="CheckNumerics"):
        b.op("CheckNumerics", b.log(-1.0), message="m")


def test_errors_name_the_op_and_spare_other_values(b):
    x = b.tensor(X)
    good = x + 1
    with (
        pytest.raises(graphrun.InvalidArgumentError, match="layer/product.*MatMul"),
        b.scope("layer"),
    ):
        (b.matmul(good, x, name="product") + 1).numpy()
    with pytest.raises(graphrun.InvalidArgumentError, match="GatherV2"):
        b.gather(good, [7]).numpy()
    np.testing.assert_array_equal(good, X + 1)


def test_bad_arguments_are_refused(client):
    b = client.lazy()
    x, n = b.tensor(X), b.constant(1, np.uint8)
    invalid = graphrun.InvalidArgumentError
    for error, match, call in [
        (graphrun.Error, "Relux", lambda: b.op("Relux", x)),
        (graphrun.Error, "Relux", lambda: b.op("Relux", 1.0)),
        (invalid, "Relu", lambda: b.op("Relu", x, x)),
        (invalid, "Relu", lambda: b.op("Relu", 1.0, 2.0)),
        (invalid, "AddV2", lambda: x + n),
        (invalid, "AddV2.*uint8", lambda: n + 0.5),
        (invalid, "AddV2.*uint8", lambda: n + 256),
        (invalid, "Mul.*uint8", lambda: n * [-1]),
        (invalid, "an input of Relu", lambda: b.op("Relu", None)),
        (invalid, "builder", lambda: x + client.lazy().tensor(X)),
        (TypeError, "unsupported operand", lambda: x + None),
        (TypeError, "unsupported operand", lambda: pow(x, 2, 3)),
        (invalid, "has no value", lambda: b.relu(b.op("NoOp"))),
        (invalid, '"axis" of Pack', lambda: b.op("Pack", [x], axis={})),
        (invalid, "cannot mix", lambda: b.op("NoOp", a=[1, "x"])),
        (invalid, "after", lambda: b.after(3).__enter__()),
        (TypeError, "no known length", lambda: len(n)),
        (IndexError, "gather", lambda: x[[0, 1]]),
        (IndexError, "gather", lambda: x[x > 0]),
        (IndexError, "ellipsis", lambda: x[..., ...]),
        (ValueError, "zero", lambda: x[::0]),
        (graphrun.FailedPreconditionError, "placeholders", lambda: b.placeholder(np.float32)),
    ]:
        with pytest.raises(error, match=match):
            call()
    assert (x == None) is False  # noqa: E711


def test_conversions(b):
    y = b.tensor(X) + 1
    np.testing.assert_array_equal(np.from_dlpack(y), X + 1)
    assert np.asarray(y, np.int8).dtype == np.int8
    assert (float(y[0, 1] / 4), int(y[1, 2]), bool(y[0, 0] > 1)) == (0.5, 6, False)
    y.numpy()[:] = 0
    np.testing.assert_array_equal(y, X + 1)


def test_handles_pass_in_and_out(client, b):
    doubled = b.tensor(client.put(X)) * 2
    np.testing.assert_array_equal(doubled + client.put(X), X * 3)
    np.testing.assert_array_equal(client.eager().tensor(doubled) + 1, X * 2 + 1)
    handle = doubled.handle()
    del doubled
    (b.constant(1) + 1).numpy()
    np.testing.assert_array_equal(handle.numpy(), X * 2)


def test_a_state_loop_has_constant_memory(client, b):
    state = b.tensor(np.zeros(1024, np.float32))
    seen = []
    for _ in range(300):
        state = state * 1 + 1
        b.flush()
        time.sleep(0.001)  # runs in quick succession would open a hatch, at any point
        seen.append(client.status())
    assert max(status.handles for status in seen) <= 3
    assert max(s.memory_bytes for s in seen[200:]) <= max(s.memory_bytes for s in seen[:100])
    assert float(state[0]) == 300


def test_threads_share_a_builder(b):
    def count(start):
        x = b.constant(start)
        for i in range(200):
            x = x + 1
            if i % 20 == 0:
                x.numpy()
        return int(x)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(4))) == [200, 201, 202, 203]


def test_a_signal_interrupts_a_long_run(client):
    b = client.lazy()
    y = x = b.tensor(np.eye(1024, dtype=np.float32))
    for _ in range(3000):
        y = y @ x
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            y.numpy()
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert client.status().handles <= 1, "the run must not have finished"
    del y
    assert float(b.sum(x)) == 1024


def test_a_closed_client_is_an_error(client, b):
    x = b.tensor(X) + 1
    client.close()
    with pytest.raises(graphrun.Error):
        (x + 1).numpy()


@races_a_clock
def test_other_threads_work_during_a_run(client):
    b = client.lazy()
    y = x = b.tensor(np.eye(1024, dtype=np.float32))
    for _ in range(3000):
        y = y @ x
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(y.numpy, timeout=1)
        assert float(client.lazy().constant(1) + 1) == 2
        assert not reading.done()
        with pytest.raises(graphrun.DeadlineExceededError):
            reading.result()
