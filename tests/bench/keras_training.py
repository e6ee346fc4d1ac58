"""Keras models of several kinds, as networks for `training.build`."""

from collections.abc import Callable

import keras
import tensorflow as tf
from keras import layers

from bench.training import CLASSES, Layers, Network, v1

WORDS = 2000

Body = Callable[[keras.KerasTensor], keras.KerasTensor]


def network(body: Body, shape: list[int], dtype: str) -> Network:
    """Keras makes the weights now, and the graph gets variables of its own."""
    keras.utils.set_random_seed(0)
    examples = keras.Input(shape[1:], dtype=dtype)
    model = keras.Model(examples, layers.Dense(CLASSES)(body(examples)))
    trained = [weight.numpy() for weight in model.trainable_variables]
    running = [weight.numpy() for weight in model.non_trainable_variables]

    def apply(graph: Layers, x: tf.Tensor) -> tf.Tensor:
        weights = [graph.variable(value).value() for value in trained]
        statistics = [v1.Variable(value, trainable=False) for value in running]
        y, updated = model.stateless_call(
            weights, [each.value() for each in statistics], x, training=True
        )
        for variable, value in zip(statistics, updated, strict=True):
            v1.add_to_collection(v1.GraphKeys.UPDATE_OPS, variable.assign(value))
        return y

    return apply


def vgg(x: keras.KerasTensor) -> keras.KerasTensor:
    for width in 32, 64, 128:
        for _ in range(2):
            x = layers.Conv2D(width, 3, padding="same", activation="relu")(x)
        x = layers.MaxPooling2D()(x)
    return layers.Dense(128, "relu")(layers.Flatten()(x))


def residual(x: keras.KerasTensor) -> keras.KerasTensor:
    x = layers.Conv2D(16, 3, padding="same")(x)
    for width, stride in (16, 1), (32, 2), (64, 2):
        y = layers.BatchNormalization()(layers.Conv2D(width, 3, stride, "same")(x))
        y = layers.BatchNormalization()(layers.Conv2D(width, 3, 1, "same")(layers.ReLU()(y)))
        x = layers.ReLU()(y + (x if stride == 1 else layers.Conv2D(width, 1, stride)(x)))
    return layers.GlobalAveragePooling2D()(x)


def separable(x: keras.KerasTensor) -> keras.KerasTensor:
    x = layers.Conv2D(32, 3, 2)(x)
    for width, stride in (64, 1), (128, 2), (128, 1):
        for convolution in layers.DepthwiseConv2D(3, stride, "same"), layers.Conv2D(width, 1):
            x = layers.ReLU(6)(layers.BatchNormalization()(convolution(x)))
    return layers.GlobalAveragePooling2D()(x)


def transformer(words: keras.KerasTensor) -> keras.KerasTensor:
    x = layers.Embedding(WORDS, 128)(words)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 32)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(128)(layers.Dense(512, "gelu")(x)))
    return layers.GlobalAveragePooling1D()(x)


def lstm(words: keras.KerasTensor) -> keras.KerasTensor:
    return layers.LSTM(128)(layers.Embedding(WORDS, 64)(words))


# The last of each row is how many words there are, or 0 if the examples are images.
MODELS: list[tuple[str, Body, list[int], int]] = [
    ("Keras VGG on 32x32, batch 32", vgg, [32, 32, 32, 3], 0),
    ("Keras ResNet on 32x32, batch 32", residual, [32, 32, 32, 3], 0),
    ("Keras separable CNN on 64x64, batch 16", separable, [16, 64, 64, 3], 0),
    ("Keras transformer, 64 tokens, batch 16", transformer, [16, 64], WORDS),
    ("Keras LSTM, 50 steps, batch 32", lstm, [32, 50], WORDS),
]
