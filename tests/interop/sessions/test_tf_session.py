"""Sessions and tensor handles, as TensorFlow's own client uses them."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

from differential import DTYPES, assert_same, endless, remote_session, sample

v1 = tf.compat.v1


@pytest.fixture
def session(graphrund):
    with tf.Graph().as_default(), remote_session(graphrund) as session:
        yield session


def assert_usable(session):
    assert session.run(tf.constant(20) + 22) == 42


def test_nested_fetches(session):
    x = v1.placeholder(tf.float32, [None])
    y = x + 1
    got = session.run({"y": y, "rest": [x, (y, tf.no_op(), y.name)]}, {x: [1, 2]})
    fed, (again, nothing, by_name) = got["rest"]
    assert [a.tolist() for a in (got["y"], again, by_name, fed)] == [[2, 3]] * 3 + [[1, 2]]
    assert nothing is None


def test_graph_grows_between_runs(session):
    total = tf.constant(0)
    for i in range(1, 6):
        total += i
        assert session.run(total) == i * (i + 1) // 2


def test_any_tensor_can_be_fed(session):
    x = v1.placeholder(tf.float32, name="x")
    weight = tf.constant(3.0)
    product = x * weight
    y = tf.nn.relu(product + 1)
    assert session.run(y, {x: 2}) == 7
    assert session.run(y, {x: 2, weight: 5}) == 11
    assert session.run(y, {product: -4}) == 0
    assert session.run([y, product], {x: 2}) == [7, 6]


def test_one_output_of_several_can_be_fed(session):
    a, b = tf.identity_n([tf.constant(1), tf.constant(2.5)])
    assert session.run([a + 1, b + 1], {b: 7}) == [2, 8]


def test_placeholder_with_default(session):
    x = v1.placeholder_with_default([1, 2], [None])
    assert session.run(x * 2).tolist() == [2, 4]
    assert session.run(x * 2, {x: [5, 6, 7]}).tolist() == [10, 12, 14]


def test_control_inputs_run(session):
    x = v1.placeholder(tf.float32, name="x")
    with tf.control_dependencies(
        [x, tf.raw_ops.Assert(condition=x > 0, data=["not positive:", x])]
    ):
        y = tf.constant(1.0) + 1
    assert session.run(y, {x: 1}) == 2
    with pytest.raises(tf.errors.InvalidArgumentError, match="not positive"):
        session.run(y, {x: -1})


def test_callable(session):
    x = v1.placeholder(tf.int32)
    double = session.make_callable(x * 2, [x])
    assert [double(3), double(4)] == [6, 8]


def test_devices_are_listed_and_pins_ignored(session):
    [device] = session.list_devices()
    assert (device.name, device.device_type) == (
        "/job:localhost/replica:0/task:0/device:CPU:0",
        "CPU",
    )
    with tf.device("/job:worker/device:GPU:3"):
        assert_usable(session)


def test_large_tensors(session):
    value = sample(np.random.default_rng(0), (2048, 1024))
    x = v1.placeholder(tf.float32)
    assert_same(session.run(x + tf.constant(value), {x: value}), value + value, 0, 0)


def test_unfed_placeholder_is_traced_to_its_op(session):
    x = v1.placeholder(tf.float32, [None, 3], name="pixels")
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        session.run(x + 1)
    wanted = "You must feed a value for placeholder tensor 'pixels' with dtype float32 and shape"
    assert f"{wanted} [?,3]" in caught.value.message
    assert caught.value.op is x.op
    assert_usable(session)


def test_clashing_shapes_are_traced_to_their_op(session):
    a, b = v1.placeholder(tf.float32), v1.placeholder(tf.float32)
    product = tf.raw_ops.MatMul(a=a, b=b, name="fc1")
    y = tf.nn.relu(product + 1)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r'"fc1" \(MatMul\).*3.*4') as caught:
        session.run(y, {a: np.ones((2, 3)), b: np.ones((4, 5))})
    assert caught.value.op is product.op
    assert session.run(y, {a: [[2]], b: [[3]]}) == 7


def test_unsupported_ops_matter_only_when_needed(session):
    queue = tf.queue.FIFOQueue(1, tf.float32, shapes=[()])
    item, called = queue.dequeue(), v1.py_func(lambda: np.float32(1), [], tf.float32)
    total = item + called
    with pytest.raises(tf.errors.UnimplementedError) as caught:
        session.run(total)
    assert all(op in caught.value.message for op in ("FIFOQueueV2", "QueueDequeueV2", "PyFunc"))
    assert session.run(total, {item: 1, called: 2}) == 3


def test_unsupported_types_matter_only_when_needed(session):
    z = tf.constant([1j, 2j], tf.complex64)
    with pytest.raises(tf.errors.UnimplementedError, match="complex64"):
        session.run(z + z)
    q = v1.placeholder(tf.complex128)
    with pytest.raises(tf.errors.UnimplementedError, match="complex128"):
        session.run(tf.identity(q), {q: 1j})
    assert_usable(session)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: tf.queue.FIFOQueue(1, tf.int32).size(), "FIFOQueueV2"),
        (lambda: v1.py_func(lambda: 1, [], tf.int64), "PyFunc"),
        (lambda: tf.io.read_file("notes.txt"), "ReadFile"),
    ],
)
def test_queues_python_and_files_are_refused_by_name(session, build, name):
    with pytest.raises(tf.errors.UnimplementedError, match=name):
        session.run(build())
    assert_usable(session)


def test_runs_overlap_extends(session):
    x = v1.placeholder(tf.float32, [None, 64])
    y = tf.matmul(x, np.eye(64, dtype=np.float32) * 2)

    def work(seed):
        rng = np.random.default_rng(seed)
        for i in range(25):
            value = sample(rng, (rng.integers(1, 9), 64))
            with session.graph.as_default():
                z = y + float(i) if i % 5 == 0 else y
            assert_same(session.run(z, {x: value}), value * 2 + (i if i % 5 == 0 else 0))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


def test_run_timeout(session):
    with pytest.raises(tf.errors.DeadlineExceededError):
        session.run(*endless(), options=v1.RunOptions(timeout_in_ms=200))
    assert_usable(session)


def test_session_timeout(graphrund):
    config = v1.ConfigProto(operation_timeout_in_ms=500)
    with (
        tf.Graph().as_default(),
        v1.Session(graphrund.target, config=config) as session,
        pytest.raises(tf.errors.DeadlineExceededError),
    ):
        session.run(*endless())


def test_close_cancels_a_run_that_stalls_no_other(graphrund, session):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(session.run, *endless())
        graphrund.await_computing()
        with tf.Graph().as_default(), remote_session(graphrund) as other:
            assert_usable(other)
        assert not running.done()
        session.close()
        with pytest.raises(tf.errors.CancelledError):
            running.result()


def test_handles_of_every_type(session):
    rng = np.random.default_rng(1)
    values = [sample(rng, (2, 3), dtype) for dtype in DTYPES]
    handles = session.run([v1.get_session_handle(tf.constant(value)) for value in values])
    for handle, value in zip(handles, values, strict=True):
        assert_same(handle.eval(), value, 0, 0)


def test_handle_is_read_by_get_session_tensor(session):
    handle = session.run(v1.get_session_handle(tf.constant([1, 2]) * 5))
    holder, value = v1.get_session_tensor(handle.handle, tf.int32)
    assert session.run(value + 1, {holder: handle.handle}).tolist() == [6, 11]

    holder, value = v1.get_session_tensor(handle.handle, tf.float32)
    with pytest.raises(tf.errors.InvalidArgumentError, match="int32.*float32|float32.*int32"):
        session.run(value, {holder: handle.handle})


def test_handle_carries_state_between_runs(session):
    x = v1.placeholder(tf.float32, [2])
    step = v1.get_session_handle(x * 2)
    first = state = session.run(step, {x: [1, 3]})
    for _ in range(4):
        state = session.run(step, {x: state})
    assert state.eval().tolist() == [32, 96]
    assert first.eval().tolist() == [2, 6]


def test_fed_handle_is_checked(session):
    handle = session.run(v1.get_session_handle(tf.constant([1.0, 2.0])))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\[2\].*\[3\]"):
        session.run((x := v1.placeholder(tf.float32, [3])) + 1, {x: handle})
    with pytest.raises(tf.errors.InvalidArgumentError, match="float32.*int32"):
        session.run((x := v1.placeholder(tf.int32)) + 1, {x: handle})


def read(session, name):
    holder = v1.placeholder(tf.string)
    return session.run(tf.raw_ops.GetSessionTensor(handle=holder, dtype=tf.int32), {holder: name})


def test_deleted_handle_is_stale(session):
    handle = session.run(v1.get_session_handle(tf.constant(7)))
    assert read(session, handle.handle) == 7
    handle.delete()
    x = v1.placeholder(tf.int32)
    holder, deleter = v1.delete_session_tensor(handle.handle)
    for use in (
        lambda: read(session, handle.handle),
        lambda: session.run(x + 1, {x: handle}),
        lambda: session.run(deleter, {holder: handle.handle}),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match="handle.*released"):
            use()
    assert_usable(session)


def test_dropped_handles_are_collected(session):
    keep = v1.get_session_handle(tf.constant(7))
    names = [session.run(keep).handle for _ in range(10)]
    gc.collect()
    assert len(set(names)) == 10
    for name in names:
        with pytest.raises(tf.errors.InvalidArgumentError, match="released"):
            read(session, name)


def test_handle_is_shared_until_its_session_closes(graphrund, session):
    with tf.Graph().as_default(), remote_session(graphrund) as owner:
        name = owner.run(v1.get_session_handle(tf.constant(7))).get_raw_handle()
        with session.graph.as_default():
            assert read(session, name) == 7
            assert read(session, name.split(";")[1]) == 7
    with pytest.raises(tf.errors.InvalidArgumentError, match="handle"):
        read(session, name)


@pytest.mark.parametrize("name", [b"", b";", b"a;b;c", b"x;" + b"0" * 33, b"\xff\0" * 200])
def test_malformed_handle(session, name):
    with pytest.raises(tf.errors.InvalidArgumentError, match="is not a tensor handle"):
        read(session, name)


def test_failed_run_keeps_nothing(start_daemon):
    daemon = start_daemon("--memory-limit", "64M")
    with tf.Graph().as_default(), remote_session(daemon) as session:
        size, sound = v1.placeholder(tf.int32, [1]), v1.placeholder(tf.bool, [])
        keep = v1.get_session_handle(tf.fill(size, 1.0))
        with tf.control_dependencies([keep]):
            fail = tf.raw_ops.Assert(condition=sound, data=["unsound"])
        for _ in range(8):
            with pytest.raises(tf.errors.InvalidArgumentError, match="unsound"):
                session.run([keep, fail], {size: [2 << 20], sound: False})
        with pytest.raises(tf.errors.ResourceExhaustedError):
            _ = [session.run(keep, {size: [2 << 20]}) for _ in range(8)]
