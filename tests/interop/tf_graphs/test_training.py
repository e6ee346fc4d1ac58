"""Models train through the stock client as they do in TensorFlow."""

import itertools
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops import control_flow_util

from bench import training
from differential import local_session, remote_session

STEPS = 12
WORDS = 30
train = tf.compat.v1.train


def bag_of_words(layers, words):
    vectors = tf.nn.embedding_lookup(layers.weights(WORDS, 8), words)
    pooled = tf.concat([tf.reduce_mean(vectors, 1), vectors[:, 0]], 1)
    return layers.dense(tf.tanh(pooled), training.CLASSES)


def lstm(layers, x, units=12):
    weights = layers.weights(x.shape[2] + units, 4 * units)
    bias = layers.variable(np.zeros(4 * units))
    length = tf.shape(x)[1]
    inputs = tf.TensorArray(tf.float32, length).unstack(tf.transpose(x, [1, 0, 2]))

    def step(t, h, c, outputs):
        i, f, g, o = tf.split(tf.concat([inputs.read(t), h], 1) @ weights + bias, 4, 1)
        c = tf.sigmoid(f + 1) * c + tf.sigmoid(i) * tf.tanh(g)
        h = tf.sigmoid(o) * tf.tanh(c)
        return t + 1, h, c, outputs.write(t, h)

    zeros = tf.zeros([tf.shape(x)[0], units])
    start = (0, zeros, zeros, tf.TensorArray(tf.float32, length))
    _, last, _, outputs = tf.while_loop(lambda t, *_: t < length, step, start)
    return layers.dense(last + tf.reduce_mean(outputs.stack(), 0), training.CLASSES)


MODELS = {
    "mlp": partial(training.build, partial(training.mlp, widths=[24, 16]), [16, 20]),
    "cnn": partial(
        training.build, partial(training.cnn, widths=[6, 16], normalised=True), [8, 12, 12, 2]
    ),
    "embedding": partial(training.build, bag_of_words, [16, 5], words=WORDS),
    "lstm_v1": partial(training.build, lstm, [8, 5, 6]),
    "lstm_v2": partial(training.build, lstm, [8, 5, 6]),
}
OPTIMIZERS = {
    "sgd": partial(train.GradientDescentOptimizer, 0.05),
    "momentum": partial(train.MomentumOptimizer, 0.02, 0.9),
    "rmsprop": partial(train.RMSPropOptimizer, 0.02, momentum=0.5),
    "adam": partial(train.AdamOptimizer, 0.01, epsilon=1e-4),
}
QUICK = {
    ("mlp", "adam", "resource"),
    ("mlp", "sgd", "reference"),
    ("cnn", "momentum", "reference"),
    ("embedding", "rmsprop", "resource"),
    ("lstm_v1", "adam", "reference"),
    ("lstm_v2", "sgd", "resource"),
}


def history(model, session):
    """The loss at each step, and the variables at the end."""
    session.run(model.initialize)
    return [model.run_step(session) for _ in range(STEPS)], session.run(model.variables)


@pytest.mark.parametrize(
    ("name", "optimizer", "variables"),
    [
        pytest.param(*each, marks=[pytest.mark.full] * (each not in QUICK))
        for each in itertools.product(MODELS, OPTIMIZERS, ("resource", "reference"))
    ],
)
def test_loss_curve(graphrund, monkeypatch, name, optimizer, variables):
    monkeypatch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", name != "lstm_v1")
    model = MODELS[name](OPTIMIZERS[optimizer](), variables == "resource")
    kinds = {op.type for op in model.loss.graph.get_operations()}
    assert ("NextIteration" in kinds) == (name == "lstm_v1")
    assert ("VariableV2" in kinds) == (variables == "reference")

    with model.loss.graph.as_default():
        with local_session() as session:
            wanted_losses, wanted = history(model, session)
        with remote_session(graphrund) as session:
            losses, trained = history(model, session)
    assert wanted_losses[-1] < wanted_losses[0]
    np.testing.assert_allclose(losses, wanted_losses, 1e-4, 1e-5)
    for variable, got, want in zip(model.variables, trained, wanted, strict=True):
        np.testing.assert_allclose(got, want, 1e-3, 1e-4, err_msg=variable.name)
