"""Lists, arrays and stacks in loops of both kinds, and in the gradients of those loops."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import control_flow_util

from differential import case, remote_session, sample

RNG = np.random.default_rng(0)
X, W = sample(RNG, (4, 3, 2)), sample(RNG, (2, 2))


@pytest.fixture(autouse=True, params=["v1", "v2"])
def control_flow(request, monkeypatch):
    """v1 has Switch, Merge, TensorArray and Stack; v2 has While, If, TensorList and Optional."""
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", request.param == "v2")


def mapped(x, w):
    return tf.map_fn(lambda row: tf.tanh(row @ w), x)


def scanned(x, w):
    return tf.scan(lambda state, row: tf.tanh(state @ w + row), x, tf.ones([3, 2]), reverse=True)


def folded(x, w):
    return tf.foldl(lambda state, row: tf.sin(state @ w) * row, x)


def nested(x, w):
    return tf.map_fn(lambda rows: tf.scan(lambda a, b: tf.tanh(a * w[0] + b), rows), x)


def branching(x, w):
    def step(state, row):
        return tf.cond(row[0, 0] > 0, lambda: tf.tanh(state @ w) * row, lambda: state + row)

    return tf.scan(step, x, tf.ones([3, 2]))


def growing(x, w):
    """Elements of different lengths, and one that is read at every step."""
    source = tf.TensorArray(tf.float32, 4, clear_after_read=False).unstack(x)
    pieces = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False)

    def step(i, pieces):
        return i + 1, pieces.write(i, (source.read(i) * source.read(0))[: i + 1] @ w)

    return tf.while_loop(lambda i, _: i < 3, step, [0, pieces])[1].concat()


def with_gradients(x, w, program, shape):
    x, w = tf.ensure_shape(x, shape), tf.ensure_shape(w, [2, 2])
    y = program(x, w)
    return y, [tf.convert_to_tensor(g) for g in tf.gradients(tf.reduce_sum(tf.sin(y)), [x, w])]


@pytest.mark.parametrize(
    "program",
    [
        nested,
        branching,
        growing,
        *(pytest.param(p, marks=pytest.mark.full) for p in (mapped, scanned, folded)),
    ],
)
def test_programs_and_their_gradients(check, program):
    check([case(with_gradients, X, W, program, [None, 3, 2]).within(1e-4)])


def test_other_types_and_no_steps(check):
    def counted(x):
        return tf.map_fn(
            lambda row: (row[0], tf.size(row)), x, fn_output_signature=(x.dtype, tf.int32)
        )

    check(
        [
            *(
                case(counted, sample(RNG, (3, 2), dtype))
                for dtype in (np.bool_, np.int64, np.object_)
            ),
            case(lambda x: tf.map_fn(tf.square, tf.ensure_shape(x, [None, 3, 2])), X[:0]),
        ]
    )


def test_a_branch_leaves_alone_a_list_that_is_used_later(check):
    def program(x, a, b):
        def put(items, index, row):
            return tf.raw_ops.TensorListSetItem(input_handle=items, index=index, item=x[row])

        def changed(items):
            return tf.cond(b, lambda: put(put(items, 0, 1), 1, 2), lambda: items)

        first = tf.raw_ops.TensorListFromTensor(tensor=x, element_shape=-1)
        second = tf.cond(a, lambda: changed(first), lambda: put(first, 3, 0))
        third = tf.cond(b, lambda: second, lambda: put(second, 2, 0))
        fourth = tf.cond(a, lambda: put(third, 3, 1), lambda: second)
        return [
            tf.raw_ops.TensorListStack(input_handle=each, element_shape=-1, element_dtype=x.dtype)
            for each in (third, fourth)
        ]

    check(case(program, X, np.bool_(a), np.bool_(b)) for a in (0, 1) for b in (0, 1))


def append(i, array):
    return array.write(array.size(), i)


def append_in_a_branch(i, array):
    return tf.cond(i % 2 > 0, lambda: append(i, append(i - 1, array)), lambda: array)


@pytest.mark.parametrize("step", [append, append_in_a_branch])
def test_many_appends(graphrund, step):
    """Copying the list at each one would move terabytes, and so pass the session's deadline."""
    count = 200_000
    with tf.Graph().as_default():
        start = [0, tf.TensorArray(tf.int32, 0, dynamic_size=True)]
        _, array = tf.while_loop(lambda i, _: i < count, lambda i, a: (i + 1, step(i, a)), start)
        with remote_session(graphrund) as session:
            np.testing.assert_array_equal(session.run(array.stack()), np.arange(count))
