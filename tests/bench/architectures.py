"""Exports one model with seeded weights, as its users would: architectures.py NAME FOLDER.

Speed does not depend on what a model has learnt. This runs where exporter.py does.
"""

import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import torchvision
from onnxruntime import quantization
from torch import nn

Inputs = dict[str, torch.Tensor]


def export(model: nn.Module, inputs: Inputs, path: Path, free_axes: int = 1) -> None:
    # Batch norm takes the statistics of one batch, which keeps the activations alive.
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(*inputs.values())
    free = dict(enumerate(["batch", "length"][:free_axes]))
    torch.onnx.export(
        model.eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=["output"],
        dynamic_axes=dict.fromkeys(inputs, free),
        opset_version=17,
        dynamo=False,
    )


class Samples(quantization.CalibrationDataReader):
    def __init__(self, images: torch.Tensor) -> None:
        self.images = iter(images.split(1))

    def get_next(self) -> dict[str, Any] | None:
        image = next(self.images, None)
        return None if image is None else {"images": image.numpy()}


def classifier(make: Callable[[], nn.Module], folder: Path, side: int = 224) -> None:
    model = make()
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(module.weight)
    export(model, {"images": torch.randn(2, 3, side, side)}, folder / "model.onnx")


def quantised(make: Callable[[], nn.Module], folder: Path) -> None:
    """By ONNX Runtime's static quantiser, in the form and types that it advises for x86."""
    classifier(make, folder)
    path = folder / "model.onnx"
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
    samples = Samples(torch.randn(4, 3, 224, 224))
    types = {"activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(path, path, samples, per_channel=True, **types)


def perceptron(*widths: int, between: Callable[[], nn.Module] = nn.ReLU) -> nn.Sequential:
    layers = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), between())]
    return nn.Sequential(*layers[:-1])


def dense(widths: tuple[int, ...], between: Callable[[], nn.Module], folder: Path) -> None:
    model = perceptron(*widths, between=between)
    export(model, {"features": torch.randn(2, widths[0])}, folder / "model.onnx")


class Tagger(nn.Module):
    def __init__(self, cell: Callable[..., nn.Module], units: int, **options: Any) -> None:
        super().__init__()
        self.embed = nn.Embedding(20_000, units)
        self.recur = cell(units, units, batch_first=True, **options)
        self.label = nn.Linear(units * (1 + options.get("bidirectional", False)), 17)

    def forward(self, ids: torch.Tensor) -> Any:
        return self.label(self.recur(self.embed(ids))[0])


class Recommender(nn.Module):
    """An embedding for each field, their dot products, and a perceptron on those."""

    FIELDS = 26

    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(20_000, 32) for _ in range(self.FIELDS))
        self.top = perceptron(self.FIELDS**2, 512, 256, 1)

    def forward(self, ids: torch.Tensor) -> Any:
        rows = torch.stack([table(ids[:, i]) for i, table in enumerate(self.tables)], 1)
        return self.top((rows @ rows.transpose(1, 2)).flatten(1) / 32).sigmoid()


class TextConvolver(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(20_000, 300)
        self.filters = nn.ModuleList(nn.Conv1d(300, 100, width) for width in (3, 4, 5))
        self.label = nn.Linear(300, 5)

    def forward(self, ids: torch.Tensor) -> Any:
        words = self.embed(ids).transpose(1, 2)
        return self.label(torch.cat([each(words).relu().amax(2) for each in self.filters], 1))


class TemporalConvolver(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(20_000, 150)
        self.filters = nn.ModuleList(
            nn.Conv1d(150, 150, 3, padding=2**level, dilation=2**level) for level in range(6)
        )
        self.label = nn.Conv1d(150, 17, 1)

    def forward(self, ids: torch.Tensor) -> Any:
        x = self.embed(ids).transpose(1, 2)
        for each in self.filters:
            x = (x + each(x)).relu()
        return self.label(x)


class Encoder(nn.Module):
    """One of Hugging Face's, from its configuration."""

    def __init__(self, kind: str, **config: Any) -> None:
        import transformers

        super().__init__()
        self.model = transformers.AutoModel.from_config(
            transformers.AutoConfig.for_model(kind, **config)
        )

    def forward(self, ids: torch.Tensor) -> Any:
        return self.model(ids).last_hidden_state


def reader(make: Callable[[], nn.Module], folder: Path, free_axes: int = 2) -> None:
    ids = torch.randint(20_000, (2, Recommender.FIELDS))
    export(make(), {"input_ids": ids}, folder / "model.onnx", free_axes)


def timm_model(name: str) -> nn.Module:
    import timm

    return timm.create_model(name)


def vision(name: str, **options: Any) -> Callable[[], nn.Module]:
    return partial(torchvision.models.get_model, name, **options)


PLAIN = {"aux_logits": False, "init_weights": False}
MAKERS: dict[str, Callable[[Path], None]] = {
    "googlenet": partial(classifier, vision("googlenet", **PLAIN)),
    "inception_v3": partial(classifier, vision("inception_v3", **PLAIN), side=299),
    "resnet50_int8": partial(quantised, vision("resnet50")),
    "mobilenet_v2_int8": partial(quantised, vision("mobilenet_v2")),
    "deit_small": partial(classifier, partial(timm_model, "deit_small_patch16_224")),
    "mobilevit_xs": partial(classifier, partial(timm_model, "mobilevit_xs"), side=256),
    "mlp": partial(dense, (784, 512, 256, 10), nn.ReLU),
    "autoencoder": partial(dense, (2000, 1024, 128, 1024, 2000), nn.Tanh),
    "lstm": partial(reader, partial(Tagger, nn.LSTM, 256, num_layers=2)),
    "small_lstm": partial(reader, partial(Tagger, nn.LSTM, 32)),
    "gru": partial(reader, partial(Tagger, nn.GRU, 192, bidirectional=True)),
    "recommender": partial(reader, Recommender, free_axes=1),
    "text_cnn": partial(reader, TextConvolver),
    "tcn": partial(reader, TemporalConvolver),
    "electra": partial(reader, partial(Encoder, "electra")),
}

if __name__ == "__main__":
    torch.manual_seed(0)
    # Any other name is torchvision's.
    MAKERS.get(sys.argv[1], partial(classifier, vision(sys.argv[1])))(Path(sys.argv[2]))
