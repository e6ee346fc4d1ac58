"""The ONNX models that are timed, and what each is fed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from bench import exports
from bench.exports import MODELS, Feeds, Model, noise

# A last bit can move a quantised activation by a whole step.
QUANTISED_TOLERANCE = 0.1


@dataclass(frozen=True)
class Case:
    title: str
    model: Model
    dims: tuple[int, ...] = ()  # those that follow the batch size

    def feeds(self, batch: int) -> Feeds:
        return self.model.feeds(batch, *self.dims)

    @property
    def quantised(self) -> bool:
        return "int8" in self.title

    @property
    def tolerance(self) -> float:
        return QUANTISED_TOLERANCE if self.quantised else exports.TOLERANCE


def features(batch: int, width: int) -> Feeds:
    return {"features": noise(batch, width)}


def full_sentences(batch: int, length: int) -> Feeds:
    return exports.sentences(batch, length) | {"attention_mask": np.ones((batch, length), np.int64)}


def seeded(feeds: Callable[..., Feeds], title: str, folder: str, *dims: int) -> Case:
    return Case(title, Model(folder, feeds), dims)


vision = partial(seeded, exports.images)
text = partial(seeded, exports.tokens)
MINILM = Model("minilm", full_sentences)

TUNED = [
    Case("ResNet-18", MODELS["ResNet-18"]),
    vision("ResNet-50", "resnet50"),
    vision("ResNeXt-50", "resnext50_32x4d"),
    vision("MobileNetV2", "mobilenet_v2"),
    vision("MobileNetV3-small", "mobilenet_v3_small"),
    vision("EfficientNet-B0", "efficientnet_b0"),
    vision("ShuffleNetV2", "shufflenet_v2_x1_0"),
    vision("DenseNet-121", "densenet121"),
    vision("GoogLeNet", "googlenet"),
    vision("DeiT-small", "deit_small"),
    *(Case(f"MiniLM, {length} tokens", MINILM, (length,)) for length in (16, 128, 512)),
    Case("DistilBERT, 128 tokens", MODELS["DistilBERT"], (128,)),
    Case("distilgpt2, step after 128", MODELS["distilgpt2"], (1, 128)),
    Case("Whisper encoder, 30 s", MODELS["Whisper encoder"]),
    Case("Whisper decoder, 16 tokens", MODELS["Whisper decoder"], (16,)),
    text("LSTM 2x256, 100 steps", "lstm", 100),
    text("LSTM 32, 100 steps", "small_lstm", 100),
    text("text CNN, 200 tokens", "text_cnn", 200),
    seeded(features, "MLP", "mlp", 784),
    text("recommender", "recommender", 26),
    vision("ResNet-50 int8", "resnet50_int8"),
    Case("MiniLM int8, 128 tokens", Model("minilm", full_sentences, "quantised.onnx"), (128,)),
]

# No kernel is chosen or changed for the sake of these. One that gets profiled moves to TUNED.
HELD_OUT = [
    vision("SqueezeNet", "squeezenet1_1"),
    vision("MnasNet", "mnasnet1_0"),
    vision("RegNetY-800MF", "regnet_y_800mf"),
    vision("Inception-v3", "inception_v3", 299),
    vision("ConvNeXt-tiny", "convnext_tiny"),
    vision("MobileViT-XS", "mobilevit_xs", 256),
    text("ELECTRA-small, 128 tokens", "electra", 128),
    text("two-way GRU, 60 steps", "gru", 60),
    text("dilated 1-D network, 300 tokens", "tcn", 300),
    seeded(features, "autoencoder", "autoencoder", 2000),
    vision("MobileNetV2 int8", "mobilenet_v2_int8"),
]
