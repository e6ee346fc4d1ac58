"""What the compiler does for gradients: flipped filters, spared broadcasts and known shapes."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import graphrun
from bench import training
from differential import local_session, remote_session, sample

v1 = tf.compat.v1


def kernels_of(client, build, *arrays, batched=False):
    """Checks the result against TensorFlow's. With `batched`, the first array's length is free."""
    with tf.Graph().as_default() as graph:
        shapes = [list(array.shape) for array in arrays]
        if batched:
            shapes[0][0] = None
        inputs = [v1.placeholder(tf.float32, shape) for shape in shapes]
        output = build(*inputs).name
        feeds = {x.name: array for x, array in zip(inputs, arrays, strict=True)}
        with local_session() as session:
            want = session.run(output, feeds)
    with client.load(graph.as_graph_def().SerializeToString()) as session:
        got, steps = session.profile(output, feeds)
    np.testing.assert_allclose(got, want, 1e-5, 1e-5 * np.abs(want).max(), strict=True)
    return [step.kernel for step in steps]


def image_gradient(convolve, shape, gradient, weights):
    image = tf.zeros([tf.shape(gradient)[0], *shape[1:]])
    return tf.gradients(convolve(image, weights), image, gradient)[0]


def conv(strides=1, padding="SAME"):
    return partial(tf.nn.conv2d, strides=strides, padding=padding)


def padded(*spatial):
    return conv(padding=[[0, 0], *spatial, [0, 0]])


DEPTHWISE = partial(tf.nn.depthwise_conv2d, strides=[1] * 4, padding="SAME")
VOLUME = partial(tf.nn.conv3d, strides=[1] * 5, padding="SAME")

# The convolution, its image and filter, and the kernel that gives the image's gradient.
LAYERS = {
    "winograd": (conv(), (2, 9, 11, 17), (3, 3, 17, 26), "Conv"),
    "even": (conv(), (2, 6, 7, 3), (2, 4, 3, 5), "Conv"),
    "valid": (conv(padding="VALID"), (3, 12, 7, 4), (5, 2, 4, 4), "Conv"),
    "uneven_padding": (padded([2, 0], [0, 1]), (2, 5, 6, 3), (3, 2, 3, 4), "Conv"),
    "depthwise": (DEPTHWISE, (2, 6, 7, 5), (3, 2, 5, 1), "Conv"),
    "volume": (VOLUME, (1, 4, 5, 6, 2), (2, 3, 4, 2, 3), "Conv"),
    "padded_past_the_filter": (padded([3, 0], [0, 0]), (2, 5, 6, 3), (3, 2, 3, 4), "ConvTranspose"),
    "far_larger": (conv(padding="VALID"), (2, 6, 9, 1), (3, 9, 1, 4), "ConvTranspose"),
    "strided": (conv([1, 2]), (2, 6, 7, 3), (3, 3, 3, 5), "ConvTranspose"),
    "multiplied": (DEPTHWISE, (2, 6, 7, 5), (3, 2, 5, 2), "ConvTranspose"),
}


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_flipped_filter(client, name, batched):
    convolve, image, filter_shape, kernel = LAYERS[name]
    rng = np.random.default_rng(0)
    with tf.Graph().as_default():
        result = convolve(tf.zeros(image), tf.zeros(filter_shape)).shape
    arrays = sample(rng, result), sample(rng, filter_shape)
    build = partial(image_gradient, convolve, image)
    assert kernels_of(client, build, *arrays, batched=batched)[-1] == kernel


@pytest.mark.parametrize(
    ("declared", "fed"), [([None, 4, 4, 2], [2, 4, 4, 2]), ([3, 4, 4, None], [3, 4, 4, 4])]
)
def test_a_misshapen_gradient_is_refused(client, declared, fed):
    with tf.Graph().as_default() as graph:
        gradient = v1.placeholder(tf.float32, declared, "gradient")
        tf.nn.conv2d_transpose(gradient, tf.ones([3, 3, 6, 2]), [3, 4, 4, 6], 1, name="image")
    with (
        client.load(graph.as_graph_def().SerializeToString()) as session,
        pytest.raises(graphrun.Error, match="image.*" + ",".join(map(str, fed))),
    ):
        session.run("image:0", {"gradient:0": np.ones(fed, np.float32)})


def spread(x):
    return tf.broadcast_to(x, [3, 4, 5])


@pytest.mark.parametrize(
    ("build", "kernels"),
    [
        (lambda row, whole: spread(row) / 3 * whole, ["Div", "Mul"]),
        (lambda row, whole: tf.exp(spread(row) + spread(row[0])), ["Map", "Broadcast"]),
        (lambda row, whole: tf.where(spread(row) > 0, whole, spread(row)), ["Less", "Select"]),
    ],
)
def test_postponed_broadcast(client, build, kernels):
    rng = np.random.default_rng(0)
    found = kernels_of(client, build, sample(rng, [4, 1]), sample(rng, [3, 4, 5]))
    assert found[-len(kernels) :] == kernels


def normalised_mlp(layers, x):
    x = layers.dense(x, 16)
    mean, variance = tf.nn.moments(x, [1], keepdims=True)
    return layers.dense(tf.tanh((x - mean) * tf.math.rsqrt(variance + 1e-3)), training.CLASSES)


def batches(model, sizes):
    return [{x.name: value[:size] for x, value in model.feeds.items()} for size in sizes]


def test_more_batch_sizes_than_are_tailored_to(graphrund):
    model = training.build(normalised_mlp, [12, 6], v1.train.MomentumOptimizer(0.05, 0.9))

    def losses(session):
        session.run(model.initialize)
        steps = batches(model, [*range(1, 13)] * 2)
        return [session.run([model.loss, model.step], feeds)[0] for feeds in steps]

    with (
        model.loss.graph.as_default(),
        local_session() as theirs,
        remote_session(graphrund) as ours,
    ):
        np.testing.assert_allclose(losses(ours), losses(theirs), 1e-4, 1e-5)


def test_only_the_first_batch_sizes_are_tailored_to(client):
    model = training.build(normalised_mlp, [12, 6], v1.train.GradientDescentOptimizer(0.05))
    with client.load(model.loss.graph.as_graph_def().SerializeToString()) as session:
        session.run(model.initialize.name)
        steps = batches(model, [*range(2, 12), 2])
        counts = [len(session.profile(model.step.name, feeds).steps) for feeds in steps]
    few, many = counts[0], counts[8]
    assert few < many
    assert counts == [few] * 8 + [many] * 2 + [few]


def test_a_variable_that_changes_shape_with_the_batch(client):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        v = tf.Variable(tf.zeros([1, 3]), shape=[None, 3])
        with tf.control_dependencies([v.assign(x, read_value=False)]):
            y = tf.einsum("...i,ij->...j", v.read_value(), 2 * tf.eye(3))
        fetches = [y.name, tf.shape(x).name]
    with client.load(graph.as_graph_def().SerializeToString()) as session:
        for rows in 2, 5, 2:
            fed = sample(np.random.default_rng(rows), [rows, 3])
            np.testing.assert_array_equal(session.run(fetches, {"x:0": fed})[0], 2 * fed)


def test_blank_margins_train_as_in_tensorflow(graphrund):
    """There ReLU's input is exactly zero, and every maximum is tied."""
    network = partial(training.cnn, widths=[32, 32])
    model = training.build(network, [4, 48, 48, 1], v1.train.GradientDescentOptimizer(1))
    images = next(iter(model.feeds.values()))
    images[:, :17] = 0
    images[:, :, 29:] = 0.5

    def trained(session):
        session.run(model.initialize)
        model.run_step(session)
        return session.run(model.variables)

    with (
        model.loss.graph.as_default(),
        local_session() as theirs,
        remote_session(graphrund) as ours,
    ):
        for got, want in zip(trained(ours), trained(theirs), strict=True):
            np.testing.assert_allclose(got, want, 1e-4, 1e-5)
