"""Writes the small models that the manual's examples use, in the folder samples/.

pip install onnx
python client/examples/samples.py
"""

import json
from pathlib import Path

import numpy as np
import onnx

WEIGHTS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, -1]], np.float32)
BIAS = np.array([0, 1, 2], np.float32)

CLASSIFIER = """
<ir_version: 9, opset_import: ["": 18]>
classifier (float[N, 4] x) => (float[N, 3] scores, int64[N] label) {
    [multiply] product = MatMul(x, weights)
    [shift] logits = Add(product, bias)
    [normalise] scores = Softmax(logits)
    [choose] label = ArgMax<axis = 1, keepdims = 0>(logits)
}"""

COUNTER = """
<ir_version: 9, opset_import: ["": 18]>
counter (float[N, 4] x, float[N, 4] state) => (float[1, 1] total, float[N, 4] next_state) {
    [add] next_state = Add(state, x)
    [sum] total = ReduceSum(next_state)
}"""


def write_onnx(folder: Path, text: str, **constants: np.ndarray) -> None:
    """Writes NAME.onnx, and the same model as version 1 in the folder models/NAME/."""
    model = onnx.parser.parse_model(text)
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    version = folder / "models" / model.graph.name / "1"
    version.mkdir(parents=True, exist_ok=True)
    onnx.save(model, version / "model.onnx")
    onnx.save(model, folder / f"{model.graph.name}.onnx")


def write_tfjs(folder: Path) -> None:
    """Writes the classifier as a TF.js layers model."""
    layers = [
        ("InputLayer", {"name": "x", "batch_input_shape": [None, 4], "dtype": "float32"}),
        ("Dense", {"name": "logits", "units": 3}),
        ("Softmax", {"name": "scores"}),
    ]
    weights = {"logits/kernel": WEIGHTS, "logits/bias": BIAS}
    config = {"layers": [{"class_name": kind, "config": options} for kind, options in layers]}
    listed = [{"name": name, "shape": w.shape, "dtype": "float32"} for name, w in weights.items()]
    model = {
        "format": "layers-model",
        "modelTopology": {"class_name": "Sequential", "config": {"name": "classifier", **config}},
        "weightsManifest": [{"paths": ["weights.bin"], "weights": listed}],
    }
    folder.mkdir(exist_ok=True)
    (folder / "model.json").write_text(json.dumps(model))
    (folder / "weights.bin").write_bytes(b"".join(w.tobytes() for w in weights.values()))


if __name__ == "__main__":
    samples = Path("samples")
    write_onnx(samples, CLASSIFIER, weights=WEIGHTS, bias=BIAS)
    write_onnx(samples, COUNTER)
    write_tfjs(samples / "tfjs")
    np.save(samples / "x.npy", np.array([[1, 2, 3, 4]], np.float32))
