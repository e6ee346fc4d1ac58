"""A small frozen model of each kind of Keras layer, on the daemon and in TensorFlow."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from bench import frozen
from differential import assert_same, remote_session, sample

STEPS, PICTURE, VOLUME = (6, 4), (7, 6, 4), (5, 4, 5, 2)


def masked(x):
    x = layers.Masking()(x)
    return layers.Concatenate()([layers.Bidirectional(layers.GRU(3))(x), layers.LSTM(4)(x)])


def with_states(x):
    return layers.Concatenate()(layers.LSTM(5, return_state=True, go_backwards=True)(x))


def attending(x):
    return layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True)


def normalised(x):
    kinds = [layers.BatchNormalization(), layers.LayerNormalization(axis=[2, 3])]
    kinds += [layers.GroupNormalization(2), layers.UnitNormalization(), layers.RMSNormalization()]
    kinds += [layers.Normalization(mean=[1, 2, 3, 4], variance=[4, 3, 2, 1])]
    return layers.Concatenate()([kind(x) for kind in kinds])


LOOPS = {
    "lstm": (STEPS, lambda x: layers.LSTM(5, return_sequences=True)(x)),
    "lstm_states": (STEPS, with_states),
    "gru": (STEPS, lambda x: layers.GRU(5)(x)),
    "simple_rnn": (STEPS, lambda x: layers.SimpleRNN(5, return_sequences=True)(x)),
    "bidirectional": (STEPS, lambda x: layers.Bidirectional(layers.LSTM(3), "sum")(x)),
    "masking": (STEPS, masked),
    "conv_lstm": (VOLUME, lambda x: layers.ConvLSTM2D(3, 2, padding="same")(x)),
}
QUICK = ("lstm", "masking")
STRAIGHT = {
    "multi_head_attention": (STEPS, attending),
    "attention": (STEPS, lambda x: layers.Attention(use_scale=True)([x, x])),
    "additive_attention": (STEPS, lambda x: layers.AdditiveAttention()([x, x])),
    "conv_1d": (STEPS, lambda x: layers.Conv1D(3, 2, padding="causal", dilation_rate=2)(x)),
    "conv_3d": (VOLUME, lambda x: layers.MaxPool3D()(layers.Conv3D(3, 2, padding="same")(x))),
    "separable_1d": (STEPS, lambda x: layers.SeparableConv1D(3, 3)(x)),
    "separable_2d": (PICTURE, lambda x: layers.SeparableConv2D(3, 3, 2, depth_multiplier=2)(x)),
    "transposed_1d": (STEPS, lambda x: layers.Conv1DTranspose(3, 3, 2)(x)),
    "transposed_2d": (PICTURE, lambda x: layers.Conv2DTranspose(3, 3, 2, "same")(x)),
    "transposed_3d": (VOLUME, lambda x: layers.Conv3DTranspose(3, 2, 2)(x)),
    "normalisations": (PICTURE, normalised),
}


def compare(daemon, shape, body, v1_control_flow):
    rng = np.random.default_rng(0)
    x = keras.Input(shape)
    model = keras.Model(x, body(x))
    for weight in model.weights:
        value = sample(rng, weight.shape) / 2
        weight.assign(np.abs(value) if "variance" in weight.name else value)
    graph = frozen.freeze(model, [None, *shape], v1_control_flow)
    with graph.as_default(), remote_session(daemon) as ours, tf.compat.v1.Session() as oracle:
        for batch in (1, 3):
            value = sample(rng, (batch, *shape))
            value[0, -2:] = value[-1, 1] = 0  # steps to mask
            got, want = (s.run(frozen.OUTPUT, {frozen.INPUT: value}) for s in (ours, oracle))
            assert want.std() > 0.01
            assert_same(got, want, 1e-4)
    whole = graph.as_graph_def()
    bodies = [whole.node, *(function.node_def for function in whole.library.function)]
    return {node.op for nodes in bodies for node in nodes}


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.full] * (name not in QUICK)) for name in LOOPS]
)
@pytest.mark.filterwarnings("ignore:.*destroy the mask")  # after the layer has used it
def test_recurrent_layers(graphrund, name, version):
    ops = compare(graphrund, *LOOPS[name], version == "v1")
    assert ("Enter" in ops) == (version == "v1")
    assert name != "masking" or "SelectV2" in ops


@pytest.mark.parametrize("name", STRAIGHT)
def test_other_layers(graphrund, name):
    compare(graphrund, *STRAIGHT[name], v1_control_flow=False)
