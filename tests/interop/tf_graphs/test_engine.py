"""Pruning, simplifying and planning never change an answer. TensorFlow in process is the oracle."""

import numpy as np
import pytest
import tensorflow as tf

from differential import assert_same, case, local_session, remote_session, sample

v1 = tf.compat.v1
CHANNELS = 8


def random_network(rng):
    """A placeholder, and tensors of its rank made by patterns that the passes look for."""

    def weights(*shape):
        return tf.constant(sample(rng, shape) / np.float32(np.sqrt(np.prod(shape[:-1]))))

    def other():
        return tensors[rng.integers(len(tensors))]

    def padded_conv(x):
        x = tf.pad(x, [[0, 0], [1, 1], [2, 0], [0, 0]])
        return tf.nn.conv2d(x, weights(3, 3, CHANNELS, CHANNELS), 1, "VALID")

    def channels_first(x):
        x = tf.transpose(x, [0, 3, 1, 2]) * weights(CHANNELS, 1, 1)
        return tf.transpose(tf.nn.relu(x + tf.transpose(other(), [0, 3, 1, 2])), [0, 2, 3, 1])

    def dense(x):
        rows = tf.matmul(tf.reshape(x, [-1, CHANNELS]), weights(CHANNELS, CHANNELS))
        return tf.reshape(tf.sigmoid(rows + weights(CHANNELS)), tf.shape(x))

    def data_dependent(x):
        found = tf.shape(tf.where(tf.ones_like(x[:, 0, 0, 0]) > 0))[0]
        return tf.reshape(x, tf.concat([[found], tf.shape(other())[1:]], 0))

    steps = [
        lambda x: tf.nn.conv2d(x, weights(1, 1, CHANNELS, CHANNELS), 1, "SAME"),
        lambda x: tf.nn.depthwise_conv2d(x, weights(3, 3, CHANNELS, 1), [1] * 4, "SAME") / 3,
        lambda x: tf.nn.bias_add(x, weights(CHANNELS)),
        lambda x: x * weights(1, 1, 1, CHANNELS) - weights(CHANNELS),
        lambda x: x + other(),
        lambda x: x * tf.sigmoid(x),
        lambda x: x * tf.tanh(tf.reduce_mean(other(), [1, 2], keepdims=True)),
        lambda x: tf.maximum(x, other()),
        lambda x: tf.reverse(x, [1]),
        tf.nn.relu,
        tf.nn.relu6,
        tf.identity,
        *[padded_conv] * 3,
        channels_first,
        dense,
        data_dependent,
    ]
    tensors = [v1.placeholder(tf.float32, [None, None, None, CHANNELS])]
    for _ in range(25):
        source = tensors[-1] if rng.random() < 0.8 else other()
        tensors.append(steps[rng.integers(len(steps))](source))
    return tensors


@pytest.mark.parametrize("seed", range(12))
def test_any_tensor_of_a_random_network_can_be_fed_or_fetched(graphrund, seed):
    rng = np.random.default_rng(seed)
    with tf.Graph().as_default() as graph:
        layers = random_network(rng)
        every = [output for op in graph.get_operations() for output in op.outputs]
        floats = [tensor for tensor in every if tensor.dtype == tf.float32]
        with local_session() as oracle, remote_session(graphrund) as session:
            for extra in range(4):
                fetches = [
                    layers[-1],
                    *(every[i] for i in rng.integers(len(every), size=extra * 2)),
                ]
                fed = [floats[i] for i in rng.integers(len(floats), size=extra)]
                # The first shape comes again, to be answered from the caches.
                for shape in [(1, 5, 4), (3, 2, 7), (1, 5, 4)]:
                    feeds = {layers[0]: sample(rng, (*shape, CHANNELS))}
                    for tensor, value in zip(fed, oracle.run(fed, feeds), strict=True):
                        feeds[tensor] = sample(rng, value.shape) / 4
                    got, want = session.run(fetches, feeds), oracle.run(fetches, feeds)
                    for ours, theirs in zip(got, want, strict=True):
                        assert_same(ours, theirs, 1e-4, 1e-4)


def test_rewrites_keep_what_a_user_could_notice(check):
    ones = np.ones((2, 2), np.float32)
    identity = np.eye(2, dtype=np.float32)
    special = np.float32([[-0.0, np.nan], [np.inf, -np.inf]])

    def biased(x, bias):
        return tf.matmul(x, identity) + bias

    check(
        each.within(0)
        for each in [
            case(lambda x: (1 - x) + 1e-9, ones),
            case(lambda x: biased(x, [-1.0, -1.0]) + 1e-9, ones),
            case(lambda x: biased(x, [-1.0, -1.0]) + np.float32([1e-9, 1e-9]), ones),
            case(lambda x: biased(x, 12582912.0) - 12582912.0, ones * 2.7),
            case(lambda x: biased(x, [-1.0, 0.0]) * [np.inf, np.inf], ones),
            case(lambda x: tf.nn.relu6(biased(x, [0.0, 0.0])), ones * np.nan),
            case(lambda x: x + 0.0, special),
            case(lambda x: x * 0.0, special),
            case(lambda x: x * 1.0, special),
            case(lambda x: x - x, special),
            case(lambda x: tf.cast(tf.cast(x, tf.float16) * 3 + 1, tf.float32), ones / 3),
        ]
    )


def test_a_fused_residual_may_turn_out_to_broadcast(check):
    rng = np.random.default_rng(0)
    weights = sample(rng, (4, 5))
    check(
        case(lambda x, y: tf.nn.relu(tf.matmul(x, weights) + y), sample(rng, a), sample(rng, b))
        for a, b in [((3, 4), (3, 5)), ((1, 4), (3, 5)), ((3, 4), (1, 5)), ((3, 4), (3, 1))]
    )


def test_a_clash_of_shapes_inside_a_fused_chain_names_its_own_node(graphrund):
    with tf.Graph().as_default():
        x, y = v1.placeholder(tf.float32, [None]), v1.placeholder(tf.float32, [None])
        total = tf.tanh(tf.add(tf.exp(x), y, name="culprit"), name="bystander")
        with remote_session(graphrund) as session:
            with pytest.raises(tf.errors.InvalidArgumentError, match=r'"culprit".*\[2\] and \[3\]'):
                session.run(total, {x: [0, 0], y: [1, 2, 3]})
            assert session.run(total, {x: [0], y: [-1, -1]}).tolist() == [0, 0]


def test_a_check_runs_before_the_work_that_it_guards(graphrund):
    with tf.Graph().as_default():
        x = v1.placeholder(tf.float32, [None])
        with tf.control_dependencies([tf.Assert(tf.equal(tf.size(x) % 2, 0), ["needs pairs"])]):
            pairs = tf.reshape(x, [-1, 2])
        with remote_session(graphrund) as session:
            with pytest.raises(tf.errors.InvalidArgumentError, match="needs pairs"):
                session.run(pairs, {x: [1, 2, 3]})
            assert session.run(pairs, {x: [1, 2]}).tolist() == [[1, 2]]


def test_more_shapes_and_fetch_sets_than_the_caches_hold(graphrund):
    with tf.Graph().as_default():
        x = v1.placeholder(tf.int32, [None])
        totals = [tf.reduce_sum(x) + i for i in range(300)]
        with remote_session(graphrund) as session:
            for i in [*range(300), 0, 1]:
                assert session.run(totals[i], {x: [2]}) == 2 + i
                assert session.run(totals[-1], {x: np.ones(i, np.int32)}) == 299 + i
